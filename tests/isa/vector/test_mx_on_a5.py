"""What A5's loops for MX quantisation give and overwrite, beyond the definition of the format."""

import ml_dtypes
import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean
from tests.support.common import assert_same, random


def by_definition(x):
    """The e4m3 codes, the biased exponents and the factors of the groups of 32 along each row."""
    groups = x.astype(np.float32).reshape(len(x), -1, 32)
    powers = np.floor(np.log2(np.abs(groups).max(-1))) - 8
    codes = np.clip(groups * 2 ** -powers[..., None], -448, 448).astype(ml_dtypes.float8_e4m3fn)
    return codes.view(np.uint8).reshape(x.shape), (powers + 127).astype(np.uint8).reshape(1, -1), 2 ** -powers.ravel()


def quantised(engine, x, dst_shape, valid=None):
    dtype = {np.float16: pt.f16, np.float32: pt.f32}[x.dtype.type]
    with pt.Core("a5", engine) as core:
        core.write(src := pt.Tile(dtype, x.shape), x)
        pt.set_valid(src, *(valid or x.shape))
        dst, exp = pt.Tile(pt.u8, dst_shape), pt.Tile(pt.u8, (1, 32))
        peaks, factors = pt.Tile(dtype, (1, 32)), pt.Tile(dtype, (1, 32))
        pt.tquant(dst, src, exp, peaks, factors, quant_type="MXFP8")
        groups = x.size // 32
        return core.read(dst), core.read(exp)[:, :groups], core.read(factors)[0, :groups]


def test_a_destination_of_one_row_takes_all_the_rows(engine):
    x = random((4, 64))
    codes, exponents, factors = quantised(engine, x, (1, 256))
    want = by_definition(x)
    assert_same(codes, want[0].reshape(1, 256))
    assert_same(exponents, want[1])
    assert_same(factors, want[2].astype(np.float32))


def test_the_factors_of_f16_are_bf16_whatever_their_tile_says(engine):
    x = random((4, 64), np.float16)
    codes, _, factors = quantised(engine, x, (4, 64))
    assert_same(codes, by_definition(x)[0])
    assert_same(factors.view(ml_dtypes.bfloat16).astype(np.float32), by_definition(x)[2].astype(np.float32))


@pytest.mark.parametrize(("dtype", "padding"), [(np.float16, 0), (np.float32, 1000)])
def test_the_padding_of_a_group_counts_unless_the_device_zeroes_it(engine, dtype, padding):
    x = random((4, 64), dtype)
    x[:, 40:] = 1000
    _, exponents, _ = quantised(engine, x, (4, 64), valid=(4, 40))
    x[:, 40:] = padding
    assert_same(exponents, by_definition(x)[1])


@pt.kernel(sync="auto")
def quantise_beside(out, x, addr: pt.Const):
    """Keeps a tile across the quantisation of 2,048 f32, for which the device writes each of the 64 factors twice."""
    src, dst, exp = pt.Tile(pt.f32, (16, 128)), pt.Tile(pt.f8e4m3, (16, 128)), pt.Tile(pt.u8, (1, 64))
    peaks, factors, kept = (pt.Tile(pt.f32, (1, 64)) for _ in range(3))
    if addr:
        pt.tassign(factors, 0)
        pt.tassign(kept, addr)
    pt.texpands(kept, 1)
    pt.tload(src, x)
    pt.tquant(dst, src, exp, peaks, factors, quant_type="MXFP8")
    pt.tstore(out, kept)


def test_the_doubled_factors_need_room_after_their_tile():
    out, x = np.zeros((1, 64), np.float32), random((16, 128))
    assert_clean(quantise_beside.check(out, x, 0, target="a5"))
    assert_clean(quantise_beside.check(out, x, 512, target="a5"))
    assert "clobber" in [finding.kind for finding in quantise_beside.check(out, x, 256, target="a5").findings]
