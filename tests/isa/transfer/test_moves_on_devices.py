"""Moves between tiles that only some devices take, and what the devices write beside the valid region."""

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean
from tests.support.common import assert_same, random

NZ, ZN = {"blayout": "ColMajor", "slayout": "RowMajor"}, {"blayout": "RowMajor", "slayout": "ColMajor"}


def test_a5_inserts_the_transpose_of_an_nz_tile_into_a_zn_tile(engine):
    x = random((16, 32), np.float16)
    with pt.Core("a5", engine) as core:
        core.write(src := pt.Tile(pt.f16, (16, 32), **NZ), x)
        core.write(dst := pt.Tile(pt.f16, (64, 32), loc="Mat", **ZN), -1)
        pt.tinsert(dst, src, 16, 32)
        want = np.full((64, 32), -1, np.float16)
        want[32:, 16:] = x.T
        assert_same(core.read(dst), want)


@pytest.mark.parametrize(("cols", "is_spoiled"), [(8, True), (16, False)])
def test_a5_inserts_an_nz_tile_in_whole_blocks(cols, is_spoiled):
    @pt.kernel(sync="auto")
    def kernel(out, x):
        src, dst = pt.Tile(pt.f16, (16, 16), **NZ), pt.Tile(pt.f16, (16, 32), **NZ)
        rows = pt.Tile(pt.f16, (16, 32))
        pt.tload(rows, x)
        pt.tmov(dst, rows)
        pt.set_valid(rows, 16, 16)
        pt.tmov(src, rows)
        pt.set_valid(src, 16, cols)
        pt.tinsert(dst, src, 0, 0)
        pt.tstore(pt.GlobalTensor(out, (1, 2, 1, 16, 16), (512, 256, 256, 16, 1), layout="NZ"), dst)

    report = kernel.check(np.zeros(512, np.float16), random((16, 32), np.float16), target="a5")
    assert [finding.kind for finding in report.findings] == ["uninitialized"] * is_spoiled


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_column_is_pushed_through_global_memory(target):
    @pt.kernel(sync="auto")
    def kernel(ring, x):
        fifo = pt.Fifo(0, "DIR_V2C_GM", 1024, 2, gm=ring)
        with pt.vector():
            row, column = pt.Tile(pt.f32, (1, 8)), pt.Tile(pt.f32, (8, 1), blayout="ColMajor")
            pt.tload(row, x[pt.subblock_idx()])
            pt.treshape(column, row)
            pt.tpush(fifo, column, split="TILE_UP_DOWN")
        with pt.cube():
            pt.tpop(fifo, pt.Tile(pt.f32, (16, 16), loc="Mat", valid=(16, 1)), split="TILE_UP_DOWN")
            pt.tfree(fifo, split="TILE_UP_DOWN")

    ring, x = np.zeros(512, np.float32), random((2, 8))
    assert_clean(kernel.check(ring, x, target=target))
    assert_same(ring[:16], x.ravel())
