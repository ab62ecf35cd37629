"""The moves and transfers that a device refuses, and what it writes beside the valid region."""

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import found
from tests.support.common import assert_same, random, refused, tagged

TILE_LAYOUTS = {"ND": ("RowMajor", "NoneBox"), "ZN": ("RowMajor", "ColMajor"), "NZ": ("ColMajor", "RowMajor")}


def matrix(dtype, shape, loc, layout=None, **options):
    blayout, slayout = {None: (None, None), **TILE_LAYOUTS}[layout]
    return pt.Tile(dtype, shape, loc=loc, blayout=blayout, slayout=slayout, **options)


def nz_view(dtype, rows, c0):
    return tagged(np.zeros((1, 32 // c0, 32 // rows, rows, c0), dtype), "NZ")


BEYOND_A_DEVICE = {
    "unequal shapes": ("a2a3", "shapes are equal", lambda: pt.tmov(pt.Tile(pt.f32, (8, 16)), pt.Tile(pt.f32, (8, 8)))),
    "unequal shapes from Mat": (
        "a5",
        "shapes are equal",
        lambda: pt.tmov(matrix(pt.f16, (16, 16), "Left"), matrix(pt.f16, (32, 16), "Mat")),
    ),
    "half a square": (
        "a5",
        "squares of 16",
        lambda: pt.textract(matrix(pt.f32, (16, 16), "Right"), matrix(pt.f32, (16, 32), "Mat"), 0, 8),
    ),
    "short lines in Mat": (
        "a2a3",
        "whole blocks",
        lambda: pt.tload(matrix(pt.f16, (4, 16), "Mat", "ND", valid=(4, 9)), np.zeros((4, 9), np.float16)),
    ),
    "64 bits in fractals": (
        "a2a3",
        "only as ND or DN",
        lambda: pt.tload(matrix(pt.i64, (16, 16), "Mat"), np.zeros((16, 16), np.int64)),
    ),
    "narrow fractals": ("a5", "C0 = 8", lambda: pt.tload(matrix(pt.f16, (32, 32), "Mat"), nz_view(np.float16, 16, 8))),
    "low fractals": ("a5", "of 8 rows", lambda: pt.tload(matrix(pt.f16, (32, 32), "Mat"), nz_view(np.float16, 8, 16))),
    "split i32": ("a2a3", "C0 = 8", lambda: pt.tstore(nz_view(np.int32, 16, 8), matrix(pt.i32, (32, 32), "Acc"))),
    "a long column stride": (
        "a2a3",
        "column stride",
        lambda: pt.tload(
            matrix(pt.f16, (16, 16), "Mat", "ZN"),
            pt.GlobalTensor(np.zeros(1 << 20, np.float16), (16, 16), (1, 1 << 16), layout="DN"),
        ),
    ),
    "hif8 by another fp8": (
        "a5",
        "same dtype",
        lambda: pt.tmatmul(
            matrix(pt.f32, (16, 16), "Acc"), matrix(pt.hif8, (16, 32), "Left"), matrix(pt.f8e4m3, (32, 16), "Right")
        ),
    ),
}


@pytest.mark.parametrize("name", BEYOND_A_DEVICE)
def test_generic_takes_what_a_device_does_not(name):
    target, reason, call = BEYOND_A_DEVICE[name]
    with pt.Core("generic", "reference"):
        call()
    with pt.Core(target, "reference"), pytest.raises(pt.PtileError, match=reason):
        call()


@pytest.mark.parametrize("compact", [False, True])
def test_a_device_writes_all_of_an_operand_unless_it_is_compact(compact):
    @pt.kernel(target="a2a3")
    def kernel():
        left = matrix(pt.f16, (32, 16), "Left", valid=(16, 16), addr=0, compact=compact)
        lower, right = matrix(pt.f16, (16, 16), "Left", addr=512), matrix(pt.f16, (16, 16), "Right")
        pt.tmatmul(matrix(pt.f32, (16, 16), "Acc"), lower, right)
        pt.textract(left, matrix(pt.f16, (32, 32), "Mat"))

    found(kernel.check(), *[("race", "tmatmul", "textract")] * (not compact))


def test_row_aligned_padding_ends_with_the_valid_fractals(engine):
    with pt.Core("a2a3", engine) as core:
        core.write(tile := matrix(pt.f16, (48, 48), "Mat", valid=(20, 32), compact="RowAlignedPadding"), 1)
        pt.tfillpad(tile, tile)
        want = np.ones((48, 48), np.float16)
        want[20:32, :32] = 0
        assert_same(core.read(tile), want)


def test_a2a3_transposes_in_place_through_its_scratch(engine):
    x = random((16, 16))
    with pt.Core("a2a3", engine) as core:
        core.write(tile := pt.Tile(pt.f32, (16, 16)), x)
        pt.ttrans(tile, tile, pt.Tile(pt.f32, (16, 16)))
        assert_same(core.read(tile), x.T)
        pt.set_valid(tile, 16, 9)
        with refused("operand", "needs 1024"):
            pt.ttrans(tile, tile, pt.Tile(pt.f32, (9, 16)))


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_load_without_a_pad_value_spoils_the_rest_of_a_block(target):
    @pt.kernel(target=target, sync="auto")
    def kernel(out, x, pad: pt.Const):
        pt.texpands(tile := pt.Tile(pt.f32, (4, 16), pad=pad), 0)
        pt.set_valid(tile, *x.shape)
        pt.tload(tile, x)
        pt.set_valid(tile, 4, 16)
        pt.tstore(out, tile)

    out = np.zeros((4, 16), np.float32)
    found(kernel.check(out, random((4, 8)), "Null"))
    found(kernel.check(out, random((4, 5)), "Zero"))
    assert "12 of 64" in str(found(kernel.check(out, random((4, 5)), "Null"), ("uninitialized", "tstore")))


@pytest.mark.parametrize("cols", [31, 32])
def test_an_odd_number_of_bytes_is_extracted_through_the_hidden_scratch(cols):
    @pt.kernel(sync="auto")
    def kernel(out):
        pt.texpands(top := pt.Tile(pt.f32, (1, 8), addr=184 * 1024), 7)
        halves = [matrix(pt.i8, (16, 32), "Vec", "NZ", valid=(16, cols)) for _ in range(2)]
        pt.textract(*halves, pt.Tile(pt.i8, (32, 32)), 0, 0, 16, 0)
        pt.tstore(out, top)

    assert ("hidden scratch" in str(kernel.check(np.zeros(8, np.float32)))) == (cols == 31)
