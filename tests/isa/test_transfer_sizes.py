"""Which of the view's shape and the tile's valid size a device goes by, and what it leaves beside them."""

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
