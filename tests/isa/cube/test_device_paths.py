"""Moves and products for which a device takes a path that one would not expect."""

import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random

COLUMN = "!pto.tile_buf<loc=vec, dtype=f32, rows=16, cols=1, v_row=16, v_col=1, blayout=col_major, slayout=none_box, \
fractal=512, pad=0>"


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_move_within_vec_copies_bits(target):
    values = random((8, 8), np.float32)
    with pt.Core(target, "reference") as core:
        core.write(src := pt.Tile(pt.f32, (8, 8)), values)
        pt.tmov(dst := pt.Tile(pt.i32, (8, 8)), src)
        assert_same(core.read(dst), values.view(np.int32))


@pytest.mark.parametrize(("target", "first"), [("a2a3", 16), ("a5", 16), ("generic", 0)])
def test_the_words_of_an_extract_start_at_its_column(target, first):
    scales = np.arange(32, dtype=np.float32)
    with pt.Core(target, "reference") as core:
        core.write(acc := pt.Tile(pt.i32, (16, 32), loc="Acc"), 1)
        core.write(words := pt.Tile(pt.u64, (1, 32), loc="Scaling"), scales.view(np.uint32)[None])
        pt.textract_fp(dst := pt.Tile(pt.f16, (16, 16), loc="Mat"), acc, words, 0, 16)
        assert (core.read(dst) == scales[first : first + 16]).all()


def test_a5_extracts_with_the_overload_that_keeps_the_relu():
    @pt.kernel(target="a5")
    def kernel():
        pt.textract(pt.Tile(pt.f32, (16, 16)), pt.Tile(pt.f32, (32, 32), loc="Acc"), relu="NormalRelu")

    assert "AccToVecMode::SingleModeVec0, ReluPreMode::NormalRelu>" in kernel.emit("cpp")


def test_a_file_may_move_a_column_on_a5_because_ptoas_mends_that(tmp_path):
    (path := tmp_path / "column.pto").write_text(f"""
        module {{
          func.func @column() {{
            %a = pto.alloc_tile : {COLUMN}
            %b = pto.alloc_tile : {COLUMN}
            pto.tmov ins(%a : {COLUMN}) outs(%b : {COLUMN})
            return
          }}
        }}""")
    kernel = pt.load(path, target="a5")
    assert kernel.check().ok
    assert kernel.emit("cpp").count("TRESHAPE(") == 2


@pytest.mark.parametrize(("rows", "sound"), [(1, True), (16, False)])
def test_a_gemv_reads_one_dense_row(rows, sound):
    @pt.kernel(sync="auto")
    def kernel():
        layout = {"blayout": "RowMajor", "slayout": "NoneBox"} if rows == 1 else {}
        pt.tmov(left := pt.Tile(pt.f16, (rows, 256), loc="Left"), pt.Tile(pt.f16, (rows, 256), loc="Mat", **layout))
        pt.tgemv(pt.Tile(pt.f32, (16, 16), loc="Acc"), left, pt.Tile(pt.f16, (256, 16), loc="Right"))

    assert kernel.check().ok == sound
