"""Each mistake is reported on the user's line, with the values at fault, and nothing else is touched."""

import numpy as np
import pytest

import ptile as pt
from tests.support.common import refused


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pt.kernel
def store_rows(out, row):
    tile = pt.Tile(pt.f32, (4, 8))
    pt.texpands(tile, 1.0)
    pt.tstore(out[row : row + 4], tile)


@pt.kernel(target="generic")
def store_raw(out, offset, stride):
    tile = pt.Tile(pt.f32, (5, 8))
    pt.texpands(tile, 1.0)
    pt.tstore(pt.GlobalTensor(out, (5, 8), (stride, 1), offset=offset), tile)


@pytest.mark.parametrize("row", [-1, -8, 5, 8, 2**40, 2**61, 2**63 - 1, -(2**63)])
def test_a_slice_outside_its_tensor(row, engine):
    whole = zeros(24, 8)
    with refused("out-of-bounds", at="pt.tstore"):
        store_rows.run(whole[8:16], row, engine=engine)
    assert not whole.any()


@pytest.mark.parametrize(
    ("offset", "stride"),
    [(-1, 8), (25, 8), (0, 15), (0, -1), (2**62, 8), (0, 2**62), (0, 2**60), (2**63 - 1, 1), (-(2**62), 8)],
)
def test_a_view_outside_its_argument(offset, stride, engine):
    whole = zeros(192)
    with refused("out-of-bounds", at="pt.tstore"):
        store_raw.run(whole[64:128], offset, stride, engine=engine)
    assert not whole.any()


def test_the_message_has_the_values_and_the_first_block(engine):
    @pt.kernel
    def rows(out):
        tile = pt.Tile(pt.f32, (64, 512))
        for _ in range(20):
            pt.texp(tile, tile)
        pt.tstore(out[pt.block_idx() * 64 : pt.block_idx() * 64 + 64], tile)

    with refused("out-of-bounds", "128:192", "`out`", "size 130", at="pt.tstore") as caught:
        rows.run(zeros(130, 512), blocks=16, engine=engine, threads=3)
    assert "in block 2" in str(caught.value)


def test_a_column_slice_may_not_run_into_the_next_row(engine):
    @pt.kernel
    def columns(x, col):
        pt.tload(pt.Tile(pt.f32, (2, 8)), x[:4][:2, col : col + 8])

    with refused("out-of-bounds", "12:20", "axis 1"):
        columns.run(zeros(4, 16), 12, engine=engine)


def tile(shape=(16, 16), dtype=pt.f32, **options):
    return pt.Tile(dtype, shape, **options)


def short_matmul(x, n):
    left = tile((64, 16), loc="Left", valid=(n * 4, 16))
    pt.tmatmul(acc := tile((64, 64), loc="Acc", valid=(n * 4, 64)), left, tile((16, 64), loc="Right"))
    pt.tmov(pt.Tile(pt.f16, (64, 64), loc="Mat"), acc)


def too_many_tiles(x, n):
    a, b, c = (tile((128, 160)) for _ in range(3))
    for each in (a, b, c):
        pt.texpands(each, 1)
    pt.tadd(a, a, b)
    pt.tadd(a, a, c)


MISTAKES = {
    "too large": (lambda x, n: tile((256, 256)), "capacity", "262144 bytes", "196608"),
    "past the end": (lambda x, n: tile(addr=196608 - 32), "capacity", "196576"),
    "too many": (too_many_tiles, "capacity", "245760"),
    "moved past the end": (lambda x, n: pt.tassign(tile(), n * 65536), "out-of-bounds", "262144"),
    "address": (lambda x, n: tile(addr=16), "alignment", "16", "32"),
    "run-time address": (lambda x, n: pt.tassign(tile(), n), "alignment", "address 4"),
    "short rows": (lambda x, n: tile((4, 5)), "alignment", "20 bytes", "(4, 8)"),
    "part of a fractal": (lambda x, n: tile((20, 16), loc="Mat"), "alignment", "16x8"),
    "valid size": (lambda x, n: pt.set_valid(tile(), n * 5, 16), "out-of-bounds", "20x16"),
    "run-time shape": (lambda x, n: tile((n, 16)), "operand", "pt.Const"),
    "mixed dtypes": (lambda x, n: pt.tadd(tile(), tile(), tile(dtype=pt.f16)), "operand", "f32", "f16"),
    "dtype of another target": (lambda x, n: pt.texp(*[tile(dtype=pt.bf16)] * 2), "operand", "bf16", "f16 f32"),
    "element size": (lambda x, n: pt.tload(tile(dtype=pt.f16), x), "operand", "f16", "f32"),
    "conversion": (lambda x, n: pt.tcvt(tile((16, 32), pt.i8), tile((16, 32))), "operand", "f32 to i8"),
    "valid sizes differ": (lambda x, n: pt.tadd(tile(), tile(), tile(valid=(n, 16))), "operand", "4x16", "16x16"),
    "view's shape": (lambda x, n: pt.tload(tile(), x[:n]), "operand", "4x16", "16x16"),
    "layout": (lambda x, n: pt.tabs(*[tile(blayout="ColMajor")] * 2), "operand", "DN", "ND"),
    "layouts of a load": (lambda x, n: pt.tload(tile(blayout="ColMajor"), x), "operand", "DN", "ND"),
    "ignored stride": (lambda x, n: pt.tload(tile((16, 8)), x[:, ::2]), "operand", "stride 2"),
    "place": (lambda x, n: pt.tload(tile(loc="Left"), x), "operand", "Left"),
    "route": (lambda x, n: pt.tmov(tile(), tile(loc="Acc")), "operand", "Acc", "Vec"),
    "overlap": (lambda x, n: pt.tscatter(tile(addr=0), tile((16, 8), addr=64), mask_pattern="P0101"), "operand", "64"),
    "window": (lambda x, n: pt.textract(tile((8, 8)), tile(), n * 3, 0), "out-of-bounds", "(12, 0)"),
    "element": (lambda x, n: tile()[n * 4, 0], "out-of-bounds", "(16, 0)"),
    "list index": (lambda x, n: pt.tabs(*[[tile(), tile()][n]] * 2), "out-of-bounds", "4", "2"),
    "accumulator pitch": (short_matmul, "operand", "another pitch", "compact"),
    "event id": (lambda x, n: pt.set_flag("V", "MTE3", n * 2), "flag", "8"),
    "pipe": (lambda x, n: pt.pipe_barrier("VEC"), "operand", "'VEC'", "MTE2"),
    "operand count": (lambda x, n: pt.tadd(tile(), tile()), "operand", "src1", "tadd(dst, src0, src1"),
    "operand kind": (lambda x, n: pt.tadd(tile(), tile(), 1.0), "operand", "`src1` must be a Tile"),
    "fraction": (lambda x, n: pt.texpands(tile(dtype=pt.i32), n / 8), "operand", "0.5"),
    "division by zero": (lambda x, n: x[n // (n - 4), 0], "operand", "divided by zero"),
    "float index": (lambda x, n: x[n / 2], "operand", "//"),
    "captured array": (lambda x, n: pt.tload(tile(), zeros(16, 16)), "operand", "not an argument"),
}  # fmt: skip


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_in_a_kernel(name, engine):
    body, kind, *mentions = MISTAKES[name]

    @pt.kernel
    def mistaken(x, n):
        body(x, n)

    with refused(kind, *mentions) as caught:
        mistaken.run(zeros(16, 16), 4, engine=engine)
    assert list(caught.value.location.chain())[-1].text == "body(x, n)"


def test_a_read_only_output(engine):
    out = zeros(4, 8)
    out.flags.writeable = False
    with refused("operand", "`out`", "read-only", at="pt.tstore"):
        store_rows.run(out, 0, engine=engine)
    assert not out.any()


@pytest.mark.parametrize(
    ("args", "options", "kind", "mention"),
    [
        ((zeros(4, 8),), {}, "operand", "takes 2 arguments and got 1"),
        ((zeros(4, 8), 0, 0), {}, "operand", "(out, row)"),
        (([1.0], 0), {}, "operand", "`out`"),
        ((object(), 0), {}, "operand", "`out`"),
        ((zeros(4, 8, dtype=complex), 0), {}, "operand", "complex128"),
        ((zeros(4, 8, dtype=">f4"), 0), {}, "operand", "byte order"),
        ((zeros(1, 1, 1, 1, 4, 8), 0), {}, "operand", "6 dimensions"),
        ((zeros(4, 8), 2**64), {}, "limit", "64 bits"),
        ((zeros(4, 8), 0), {"blocks": 0}, "operand", "blocks=0"),
        ((zeros(4, 8), 0), {"blocks": 2**40}, "limit", "blocks"),
        ((zeros(4, 8), 0), {"threads": 1.5}, "operand", "threads=1.5"),
        ((zeros(4, 8), 0), {"engine": "fast"}, "operand", "reference"),
        ((zeros(4, 8), 0), {"target": "a4"}, "operand", "a2a3"),
    ],
)
def test_mistakes_in_a_launch(args, options, kind, mention):
    with refused(kind, mention, at="store_rows.run"):
        store_rows.run(*args, **options)


def test_mistakes_with_a_core():
    with refused("syntax", "pt.Core"):
        tile()
    with pt.Core() as core:
        old = tile()
        with refused("operand", "(2, 2)", "(16, 16)"):
            core.write(old, zeros(2, 2))
        with refused("out-of-bounds", at="pt.tload"):
            pt.tload(old, pt.GlobalTensor(zeros(16, 16), (16, 16), (17, 1)))
    with pt.Core(), refused("operand", "another kernel or core"):
        pt.tabs(old, old)
