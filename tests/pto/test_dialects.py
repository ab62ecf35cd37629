"""What changed between the dialects of April and August 2026, and how a file's age is told.

`data/pto/first_release` has small files that the release 81fbaa3 wrote. Only `tall_gemv.pto` names ptile.
"""

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import ptile as pt
from ptile.cli import app
from tests.support.common import assert_same, refused
from tests.support.pto import SAMPLES, assert_round_trip, function, view

RELEASED = SAMPLES / "first_release"
HALF = "!pto.tile_buf<vec, 1x16xf16>"
NARROWING = function(
    f"""%wide = pto.alloc_tile : !pto.tile_buf<vec, 1x16xf32>  %half = pto.alloc_tile : {HALF}
    pto.tload ins(%x : <1x16xf32>) outs(%wide : <vec, 1x16xf32>)
    pto.tcvt ins(%wide OPTIONS : <vec, 1x16xf32>) outs(%half : {HALF})
    pto.tstore ins(%half : {HALF}) outs(%out : <1x16xf16>)""",
    f"%out: {view('1x16xf16')}, %x: {view('1x16xf32')}",
    "a5",
)


def narrowed(kernel):
    kernel.run(out := np.zeros(16, np.float16), np.full(16, 1e6, np.float32), engine="reference")
    return out[0]


@pytest.mark.parametrize(
    ("options", "dialect", "expected"),
    [
        ("", None, np.inf),
        ("", "2026-04", 65504),
        ("{satmode = #pto<saturation_mode ON>}", None, 65504),
        ("{sat_mode = #pto<saturation_mode OFF>}", "2026-04", np.inf),
    ],
)
def test_a_conversion_no_longer_saturates_by_default(options, dialect, expected, load):
    kernel = load(NARROWING.replace("OPTIONS", options), dialect=dialect)
    assert narrowed(kernel) == narrowed(load(text := kernel.emit("pto"))) == expected
    assert "sat_mode = " in text and 'ptile.dialect = "2026-08"' in text


def test_the_dialect_on_the_command_line_and_in_the_file(load, tmp_path):
    (path := tmp_path / "old.pto").write_text(text := NARROWING.replace("OPTIONS", ""))
    result = CliRunner().invoke(app, ["emit", str(path), "--format", "pto", "--dialect", "2026-04"])
    assert "saturation_mode ON" in result.output
    assert narrowed(load(text.replace('"a5"', '"a5", ptile.dialect = "2026-04"'))) == 65504
    with refused("operand", "2027-01", "later ptile"):
        load(text.replace('"a5"', '"a5", ptile.dialect = "2027-01"'))


def test_an_operation_that_is_gone_shows_the_age_of_the_whole_file(load):
    text = NARROWING.replace("OPTIONS", "").replace(
        "return", f"%part = pto.subset %half[%c0, %c0] sizes [1, 16] : {HALF}\nreturn"
    )
    assert narrowed(load(text)) == 65504
    with refused("syntax", "no longer has `pto.subset`", "2026-04"):
        load(text, dialect="2026-08")


@pytest.mark.parametrize("saved", [str, lambda text: "// kept\r\n" + text.replace("\n", "\r\n\r\n").replace(" ", "\t")])
def test_a_released_file_is_known_by_its_manner(saved, load):
    text = saved((RELEASED / "narrow.pto").read_text())
    assert "ptile" not in text and narrowed(load(text)) == 65504
    assert narrowed(load(text.replace("%x_view", "%whole"))) == np.inf  # as someone else might write it today


def test_a_released_file_runs_though_it_breaks_a_later_rule():
    fill, product = pt.load(RELEASED / "fill.pto"), pt.load(RELEASED / "rows_to_cube.pto")
    a = (np.arange(1024).reshape(32, 32) % 7).astype(np.float16)
    launches = [
        (fill, (np.zeros((3, 16), np.float16),), np.full((3, 16), 2, np.float16)),
        (product, (np.zeros((32, 32), np.float32), a), a.astype(np.float32) @ a.astype(np.float32)),
    ]
    for kernel, arguments, expected in launches:
        kernel.run(*arguments, engine="reference")
        assert_same(arguments[0], expected)
        with refused("operand", "breaks a rule"):
            kernel.check(*arguments)
        with refused("operand", "breaks a rule"):
            kernel.emit("cpp")


PAIRS = "!pto.tile_buf<vec, 2x32x!pto.f4E2M1x2>"
PACKING = function(
    f"""%c32 = arith.constant 32 : index
    %wide = pto.alloc_tile : !pto.tile_buf<vec, 2x64xbf16>  %packed = pto.alloc_tile : {PAIRS}
    pto.tload ins(%x : <2x64xbf16>) outs(%wide : <vec, 2x64xbf16>)
    pto.tcvt ins(%wide : <vec, 2x64xbf16>) outs(%packed : {PAIRS})
    %all = pto.make_tensor_view %out, shape = [%c3, %c32], strides = [%c32, %c1] : !pto.tensor_view<?x?x!pto.f4E2M1x2>
    %rows = pto.partition_view %all, offsets = [%c1, %c0], sizes = [%c2, %c32] : !pto.tensor_view<?x?x!pto.f4E2M1x2>
    pto.tstore ins(%packed : {PAIRS}) outs(%rows : !pto.partition_tensor_view<2x32x!pto.f4E2M1x2>)""",
    f"%out: !pto.ptr<!pto.f4E2M1x2>, %x: {view('2x64xbf16')}",
    "a5",
)


def test_fp4_sizes_count_pairs(load):
    x, out = np.resize([1, 2], 128).astype(ml_dtypes.bfloat16), np.zeros(96, np.uint8)
    (kernel := load(PACKING)).run(out, x, engine="reference")
    assert_same(out, np.uint8([0] * 32 + [0x42] * 64))  # the codes of 1 and 2, low four bits first
    assert "2x32x!pto.f4E2M1x2" in (text := assert_round_trip(load, kernel, np.zeros_like(out), x))
    assert "!ptile." not in text


def test_a_released_gemv_for_a_device_takes_one_row_of_a_taller_operand():
    a, b = np.random.default_rng(0).integers(-8, 8, (2, 64, 64), np.int8)
    out = np.zeros(64, np.float32)
    pt.load(RELEASED / "tall_gemv.pto").run(out, a, b, np.zeros(1, np.uint64), engine="reference")
    assert_same(out.view(np.int32)[:48], a[0, :2].astype(np.int32) @ b[:2, :48])


def test_fp4_sizes_counted_values_in_a_released_file():
    x, out = np.resize([1, 2], 64).astype(ml_dtypes.bfloat16), np.zeros(32, np.uint8)
    (kernel := pt.load(RELEASED / "nibbles.pto")).run(out, x, engine="reference")
    assert (out == 0x42).all() and "1x32x!pto.f4E2M1x2" in kernel.emit("pto")


def signalling(cube, vector):
    return function(f"pto.section.cube {{ {cube} }}\npto.section.vector {{ {vector} }}", "", "a5")


def test_a5_signals_are_cross_core_flags_and_were_intra_block_ones(load):
    text = signalling("pto.sync.set <PIPE_FIX>, 3", "pto.sync.wait <PIPE_V>, 3")
    today, april = load(text), load(text, dialect="2026-04")
    assert today.check().ok and april.check().ok
    assert "cross_core" in today.emit("cpp") and "intra_block" not in today.emit("cpp")
    assert all(f"set_intra_block <PIPE_FIX>, {number}" in april.emit("pto") for number in (3, 19))
    # An intra-block flag of today reaches one core, so the other waits for ever.
    named = signalling("pto.set_intra_block <PIPE_FIX>, 3", "pto.wait_intra_block <PIPE_V>, 3")
    assert "deadlock" in [finding.kind for finding in load(named).check().findings]
    assert load(named, target="a2a3").check().ok
    # Today's PTOAS takes no id from 16 here, so this file is an old one.
    assert "intra_block" in load(signalling("pto.sync.set <PIPE_MTE1>, 19", "")).emit("cpp")


def test_a_constant_depth_of_an_fp8_operand_is_widened(load):
    left = "!pto.tile_buf<left, 16x64xf8E4M3FN, valid=16x32, blayout=col_major, slayout=row_major>"
    mat = "!pto.tile_buf<mat, 16x64xf8E4M3FN, blayout=col_major, slayout=row_major>"
    body = f"""%mat = pto.alloc_tile : {mat}  %left = pto.alloc_tile : {left}
    pto.textract ins(%mat, %c0, %c0 : {mat}, index, index) outs(%left : {left})"""
    text = function(body, "", "a5")
    assert "valid=" not in load(text).emit("pto")
    assert "valid_col = %c32" in load(text, dialect="2026-04").emit("pto")


def test_padding_takes_its_mode_from_its_operands(load):
    large = "!pto.tile_buf<vec, 8x16xf32, pad=1>"
    body = f"""%a = pto.alloc_tile : !t  %b = pto.alloc_tile : {large}
    pto.tload ins(%x : !m) outs(%a : !t)  pto.OPERATION ins(%a : !t) outs(%b : {large})
    pto.tstore ins(%b : {large}) outs(%out : <8x16xf32>)"""
    text, x = function(body, f"%out: {view('8x16xf32')}, %x: !m"), np.ones((8, 8), np.float32)
    for name in ("tfillpad", "tfillpad_expand"):
        (kernel := load(text.replace("OPERATION", name))).run(
            out := np.ones((8, 16), np.float32), x, engine="reference"
        )
        assert_same(out, np.pad(x, ((0, 0), (0, 8))))
        assert "pto.tfillpad ins" in kernel.emit("pto")
    with refused("operand", "one shape"):
        load(text.replace("OPERATION", "tfillpad"), dialect="2026-04")


def test_a_generic_kernel_is_not_passed_off_as_a_devices(load):
    text = load(NARROWING.replace("OPTIONS", ""), target="generic").emit("pto")
    assert text.startswith("// This kernel is for the generic target") and "target_arch" not in text
    assert load(text).emit("pto") == text


def test_emit_says_what_ptoas_cannot_read():
    @pt.kernel(target="a2a3", sync="auto")
    def kernel(x):
        tile = pt.Tile(pt.f32, (8, 8))
        pt.tload(tile, x)
        pt.tsubrelu(tile, tile, tile)

    first, second, *_ = kernel.emit("pto", np.zeros((8, 8), np.float32)).splitlines()
    assert "PTOAS cannot read" in first and "ptile.tsubrelu" in first
    assert "PTOAS ignores" in second and "ptile.shape" in second
