"""Small `.pto` programs for tests."""

import numpy as np

from tests.support.common import ROOT, assert_same

SAMPLES = ROOT / "tests" / "data" / "pto"
ADD_ROWS = (SAMPLES / "add_rows.pto").read_text()
MATMUL_RELU = (SAMPLES / "matmul_relu.pto").read_text()

PRELUDE = """!t = !pto.tile_buf<vec, 8x8xf32>
!m = memref<8x8xf32, #pto.address_space<gm>>
"""
CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 2, 3, 4, 8))


def function(body, parameters="%out: !m, %x: !m", target="a2a3"):
    """A file in which `!t` is an 8x8 tile, `!m` an 8x8 array, and `%c0` and a few more are constants."""
    heading = f'module attributes {{pto.target_arch = "{target}"}} {{\nfunc.func @kernel({parameters}) {{\n'
    return f"{PRELUDE}{heading}{CONSTANTS}{body}\nreturn\n}}\n}}\n"


def assert_round_trip(load, kernel, *args, examples=None, engine="reference", **options):
    """The kernel's `.pto` text reads back as the same text, and gives the same bytes. Returns the text."""
    text = kernel.emit("pto", *(examples or args), **options)
    again = load(text, sync="manual")
    assert again.emit("pto") == text
    want, got = ([x.copy() if isinstance(x, np.ndarray) else x for x in args] for _ in range(2))
    kernel.run(*want, *(examples or args)[len(args) :], engine=engine, **options)
    again.run(*got, engine=engine)
    for a, b in zip(got, want):
        if isinstance(a, np.ndarray):
            assert_same(a, b)
    return text


def view(shape):
    """The type of a view of global memory, from such as `8x8xf32`."""
    return f"!pto.partition_tensor_view<{shape}>"
