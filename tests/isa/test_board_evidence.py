"""What upstream's tests on boards show a device to do."""

import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random

DEVICES = ["a2a3", "a5"]


@pytest.mark.parametrize("target", [*DEVICES, "generic"])
@pytest.mark.parametrize("instruction", [pt.tmuladddst, pt.tfusedmuladd, pt.tfusedmuladdrelu])
def test_a_device_rounds_the_product_of_a_multiply_add(instruction, target, engine):
    """(1 + 2^-10)^2 is 1 + 2^-9 + 2^-20, and f16 drops the last term."""
    factor, term = 1 + 2**-10, -(1 + 2**-9)
    with pt.Core(target, engine) as core:
        tiles = [pt.Tile(pt.f16, (1, 16)) for _ in range(3)]
        for tile, value in zip(tiles, [term, factor, factor][:: 1 if instruction is pt.tmuladddst else -1]):
            core.write(tile, value)
        instruction(*tiles)
        assert (core.read(tiles[0]) == (2**-20 if target == "generic" else 0)).all()


@pytest.mark.parametrize("target", DEVICES)
def test_an_accumulator_goes_to_an_nz_tile_in_whole_fractals(target):
    values = random((32, 48), np.float16)
    with pt.Core(target, "reference") as core:
        core.write(acc := pt.Tile(pt.f32, (32, 48), loc="Acc"), values.astype(np.float32))
        core.write(dst := pt.Tile(pt.f16, (32, 48), loc="Mat"), 0)
        pt.set_valid(acc, 13, 19)
        pt.tmov(dst, acc)
        assert_same(core.read(dst), np.where(np.arange(48) < 32, values, np.float16(0)))


@pytest.mark.parametrize("is_only_scratch", [True, False])
def test_scratch_may_have_any_valid_size(tmp_path, is_only_scratch):
    (path := tmp_path / "k.cpp").write_text("""
        #include <pto/pto-inst.hpp>
        using namespace pto;
        __global__ AICORE void k() {
            Tile<TileType::Vec, float, 8, 64> src;
            Tile<TileType::Vec, float, 8, 1, BLayout::ColMajor> dst;
            Tile<TileType::Vec, float, 8, 32, BLayout::RowMajor, -1, -1> tmp(8, 64);
            TASSIGN(src, 0), TASSIGN(dst, 4096), TASSIGN(tmp, 8192);
            TROWMAX(dst, src, tmp);
            if (USED) TEXPANDS(tmp, 0.0f);
        }""")
    kernel = pt.load(path, define={"USED": not is_only_scratch})
    if is_only_scratch:
        assert kernel.check().ok
    else:
        with pytest.raises(pt.PtileError, match="the valid size 8x64 does not fit `tmp`"):
            kernel.check()
