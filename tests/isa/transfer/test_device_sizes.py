"""Which of its operands' sizes a device goes by, and what it leaves beside them."""

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import found
from tests.support.common import assert_same, random, refused

COLUMNS = {"blayout": "ColMajor"}
MAT, ZN = {"loc": "Mat"}, {"loc": "Mat", "blayout": "RowMajor", "slayout": "ColMajor"}


def loaded(target, engine, shape, valid, by_column=False, **options):
    """A 32x32 tile of -1 after a load, and the source."""
    x = random(shape)
    with pt.Core(target, engine) as core:
        core.write(tile := pt.Tile(pt.f32, (32, 32), **options), -1)
        pt.set_valid(tile, *valid)
        stored = x.T.copy() if by_column else x
        pt.tload(tile, pt.GlobalTensor(stored, shape, (1, shape[0]), layout="DN") if by_column else stored)
        pt.set_valid(tile, 32, 32)
        return core.read(tile), x


@pytest.mark.parametrize(
    ("target", "shape", "by_column", "options", "moved"),
    [
        ("a5", (8, 24), False, MAT | {"blayout": "RowMajor", "slayout": "NoneBox"}, (8, 16)),
        ("a5", (24, 24), True, COLUMNS, (16, 24)),
        ("a5", (24, 24), False, MAT, (24, 16)),
        ("a5", (24, 24), True, MAT, (24, 16)),
        ("a5", (24, 8), True, ZN, (16, 8)),
        ("a2a3", (24, 8), False, MAT, (24, 8)),
        ("a2a3", (8, 24), True, ZN, (8, 24)),
    ],
)
def test_a_load_moves_what_the_device_would(engine, target, shape, by_column, options, moved):
    got, x = loaded(target, engine, shape, (16, 16), by_column, **options)
    want, part = np.full((32, 32), -1, np.float32), np.s_[: moved[0], : moved[1]]
    want[part] = x[part]
    assert_same(got, want)


@pytest.mark.parametrize(
    ("target", "shape", "options", "kind"),
    [
        ("a2a3", (24, 16), {}, "operand"),
        ("a5", (16, 8), {}, "operand"),
        ("a5", (40, 16), {}, "out-of-bounds"),
        ("a2a3", (16, 40), MAT, "out-of-bounds"),
    ],
)
def test_a_load_stays_within_the_view_the_tile_and_the_assertions(target, shape, options, kind):
    with refused(kind, f"{shape[0]}x{shape[1]}"):
        loaded(target, "reference", shape, (16, 16), **options)


def test_a5_loads_the_valid_columns_of_a_view_of_run_time_size():
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, x):
        pt.tload(tile := pt.Tile(pt.f32, (8, 16), valid=(4, 8)), x)
        pt.tstore(out, tile)

    out, x = np.zeros((4, 8), np.float32), random((6, 16))
    kernel.run(out, x)
    assert_same(out, x[:4, :8])
    found(kernel.check(out, x[:3]), ("uninitialized", "tstore"))


def test_a5_stores_only_the_valid_rows_of_an_accumulator(engine):
    out = np.zeros((16, 16), np.float32)
    with pt.Core("a5", engine) as core:
        core.write(tile := pt.Tile(pt.f32, (16, 16), loc="Acc", valid=(5, 16)), 1)
        pt.tstore(out, tile)
    assert_same(out.sum(axis=1), np.float32([16] * 5 + [0] * 11))


def test_a5_pads_the_lines_of_a_mat_tile(engine):
    got, _ = loaded("a5", engine, (2, 5), (2, 5), loc="Mat", blayout="RowMajor", slayout="NoneBox", pad="Max")
    assert_same(got[1, 5:9], np.float32([np.inf] * 3 + [-1]))


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_prefetch_takes_any_view_and_packs_its_rows(target):
    @pt.kernel(target=target, sync="auto")
    def kernel(out, x):
        pt.texpands(tile := pt.Tile(pt.f32, (4, 16)), 0)
        pt.tprefetch(tile, x)
        pt.tstore(out, tile)

    out = np.zeros((4, 16), np.float32)
    found(kernel.check(out, random((4, 16))))
    assert "32 of 64" in str(found(kernel.check(out, random((4, 8))), ("uninitialized", "tstore")))
    assert "64 of 64" in str(found(kernel.check(out, random((99, 64))), ("uninitialized", "tstore")))


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_conversion_goes_by_the_valid_size_of_its_result(engine, target):
    x = random((8, 32))
    with pt.Core(target, engine) as core:
        core.write(src := pt.Tile(pt.f32, (8, 32)), x)
        pt.tcvt(dst := pt.Tile(pt.f16, (8, 32), valid=(3, 20)), src)
        assert_same(core.read(dst)[:3, :20], x[:3, :20].astype(np.float16))


@pytest.mark.parametrize(("target", "rows"), [("a2a3", 1), ("a5", 1), ("generic", 2)])
def test_a_device_sorts_the_valid_rows_of_its_result(target, rows):
    with pt.Core(target, "reference") as core:
        core.write(src := pt.Tile(pt.f32, (2, 32)), np.arange(1, 65).reshape(2, 32))
        core.write(dst := pt.Tile(pt.f32, (2, 64)), 0)
        core.write(idx := pt.Tile(pt.u32, (1, 32)), 0)
        pt.set_valid(dst, 1, 64)
        pt.tsort32(dst, src, idx)
        pt.set_valid(dst, 2, 64)
        assert core.read(dst)[:, 0].tolist() == [32, 64 * (rows - 1)]


@pytest.mark.parametrize(("target", "layout"), [("a2a3", COLUMNS), ("a5", {})])
def test_a_row_is_transposed_into_a_column_of_another_dtype(engine, target, layout):
    x = random((1, 8))
    with pt.Core(target, engine) as core:
        core.write(src := pt.Tile(pt.f32, (1, 8)), x)
        pt.ttrans(dst := pt.Tile(pt.i32, (8, 1 if layout else 8), valid=(8, 1), **layout), src)
        assert_same(core.read(dst)[:, 0], x[0].view(np.int32))


@pytest.mark.parametrize(("cols", "spoiled"), [(60, False), (72, True)])
def test_a5_dequantises_a_long_row_in_whole_vectors(cols, spoiled):
    @pt.kernel(target="a5", sync="auto")
    def kernel(out):
        tiles = pt.Tile(pt.f32, (1, 128)), pt.Tile(pt.i16, (1, 128), valid=(1, cols)), pt.Tile(pt.f32, (1, 8))
        for tile in tiles:
            pt.texpands(tile, 1)
        pt.set_valid(tiles[0], 1, cols)
        pt.tdequant(*tiles, tiles[2])
        pt.set_valid(tiles[0], 1, 128)
        pt.tstore(out, tiles[0])

    found(kernel.check(np.zeros(128, np.float32)), *[("uninitialized", "tstore")] * spoiled)


def test_pto_for_a5_may_load_from_a_larger_view(tmp_path):
    tile, view = "!pto.tile_buf<vec, 4x16xf32, valid=2x8>", "!pto.partition_tensor_view"
    whole = "!pto.tensor_view<?x?xf32>"
    (path := tmp_path / "corner.pto").write_text(f"""
    func.func @corner(%out: !pto.ptr<f32>, %x: !pto.ptr<f32>) {{
      {" ".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 4, 8, 16))}
      %a = pto.make_tensor_view %x, shape = [%c4, %c16], strides = [%c16, %c1] : {whole}
      %b = pto.make_tensor_view %out, shape = [%c2, %c8], strides = [%c8, %c1] : {whole}
      %from = pto.partition_view %a, offsets = [%c0, %c0], sizes = [%c4, %c16] : {whole} -> {view}<4x16xf32>
      %to = pto.partition_view %b, offsets = [%c0, %c0], sizes = [%c2, %c8] : {whole} -> {view}<2x8xf32>
      %tile = pto.alloc_tile : {tile}
      pto.tload ins(%from : {view}<4x16xf32>) outs(%tile : {tile})
      pto.tstore ins(%tile : {tile}) outs(%to : {view}<2x8xf32>)
      return
    }}""")
    out, x = np.zeros((2, 8), np.float32), random((4, 16))
    pt.load(path, target="a5").run(out, x)
    assert_same(out, x[:2, :8])
