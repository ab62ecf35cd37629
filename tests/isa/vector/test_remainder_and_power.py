"""TFMOD, TREM, TPOW and TTRANS: each target's values and rules."""

import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random, refused

SPECIAL = np.array([0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, np.inf, -np.inf, np.nan, 1e-45, 3e38, 2.5], np.float32)
GRID = np.meshgrid(SPECIAL, SPECIAL, indexing="ij")


def apply(instruction, a, b, target, engine, **options):
    """The result, and what the tile operands hold afterwards."""
    with pt.Core(target, engine) as core:
        dst, *tiles = (pt.Tile(a.dtype, a.shape) for _ in range(2 + isinstance(b, np.ndarray)))
        for tile, values in zip(tiles, (a, b)):
            core.write(tile, values)
        instruction(dst, *[*tiles, b][:2], **options)
        return [core.read(tile) for tile in (dst, *tiles)]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int32, np.uint16, np.int64, np.uint64])
def test_generic_remainders_are_exact_for_any_bits(dtype, engine):
    a, b = (random((64, 64), f"u{np.dtype(dtype).itemsize}", seed).view(dtype) for seed in (1, 2))
    with np.errstate(all="ignore"):
        if a.dtype.kind == "f":
            a[:16, :16], b[:16, :16] = GRID
        else:
            b[:8] >>= a.itemsize * 8 - 3
            a[0] = np.iinfo(dtype).min
        assert_same(apply(pt.tfmod, a, b, "generic", engine)[0], np.fmod(a, b))
        assert_same(apply(pt.trem, a, b, "generic", engine)[0], np.remainder(a, b))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint16, np.int32, np.uint32])
def test_native_division_by_one_scalar_is_exact_around_its_multiples(dtype):
    @pt.kernel(target="generic", sync="auto")
    def divide(out, x, divisors):
        tile = pt.Tile(x.dtype, (1, 512))
        for k in range(x.shape[0]):
            pt.tload(tile, x[k])
            pt.tdivs(tile, tile, divisors[k])
            pt.tstore(out[k], tile)

    bits = np.dtype(dtype).itemsize * 8
    divisors = random(512, dtype) >> (np.arange(512) % bits).astype(dtype)
    divisors[divisors == 0] = 1
    s, x = divisors.astype(np.int64)[:, None], random((512, 512), dtype, 1).astype(np.int64)
    x = (x // s * s + np.arange(512) % 3 - 1).astype(dtype)
    out = np.zeros_like(x)
    divide.run(out, x, divisors)
    assert_same(out, ((x - np.fmod(x, s)) // s).astype(dtype))


def test_devices_round_each_step(engine):
    a, b = random((8, 64)) * np.float32(1e9), random((8, 64), seed=1)
    stepwise = a - np.floor(a / b) * b
    assert not np.array_equal(stepwise, np.remainder(a, b))
    for target in ("a2a3", "a5"):
        assert_same(apply(pt.tfmod, a, b, target, engine)[0], a - np.trunc(a / b) * b)
        assert_same(apply(pt.trem, a, b, target, engine)[0], np.where(stepwise * b < 0, stepwise + b, stepwise))
    assert_same(apply(pt.trem, a, b, "a5", engine, precision="HIGH_PRECISION")[0], np.remainder(a, b))


def test_only_a2a3_corrects_the_sign_of_a_scalar_remainder(engine):
    a, s = random((8, 64)) * np.float32(1e8), np.float32(0.7)
    stepwise = a - np.floor(a / s) * s
    assert (stepwise < 0).any()
    assert_same(apply(pt.trems, a, s, "a5", engine)[0], stepwise)
    assert_same(apply(pt.trems, a, s, "a2a3", engine)[0], np.where(stepwise < 0, stepwise + s, stepwise))


def test_a5_narrows_f16_toward_zero_and_truncates_64_bit_remainders(engine):
    tiny = np.full((1, 16), -1e-4, np.float16)
    assert apply(pt.trems, tiny, 1, "a5", engine)[0][0, 0] == 1 - 2**-11
    assert apply(pt.trems, tiny, 1, "generic", engine)[0][0, 0] == 1
    a, b = np.array([[-7, 7, 7, -7]]), np.array([[3, -3, 0, -3]])
    assert apply(pt.trem, a, b, "a5", engine)[0].tolist() == [[-1, 1, 0, -1]]


def test_a2a3_takes_an_i32_remainder_through_f32_and_rewrites_its_sources(engine):
    a = np.array([[-7, 7, 2**24, 2**24 + 1, 0, -9, 100, 2**24 + 3]], np.int32)
    b = np.array([[3, -3, 10, 10, 5, -4, 7, 2]], np.int32)
    result, dividend, divisor = apply(pt.trem, a, b, "a2a3", engine)
    assert result.tolist() == [[2, -2, 6, 6, 0, -1, 2, 0]]
    assert_same(dividend, a.astype(np.float32).astype(np.int32))
    assert_same(divisor.view(np.float32), b.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32])
def test_integer_powers_wrap(dtype, engine):
    a, b = random((4, 32), dtype), random((4, 32), dtype, 1)
    a[0], a[1, :8], b[1, :8] = (np.arange(32) % 5 - 2).astype(dtype), 0, 0
    modulus = 1 << 8 * a.itemsize
    want = [
        pow(x, abs(n), modulus) if n >= 0 or abs(x) == 1 else 0 for x, n in zip(a.ravel().tolist(), b.ravel().tolist())
    ]
    assert_same(apply(pt.tpow, a, b, "a2a3", engine)[0], np.array(want).astype(dtype).reshape(a.shape))


@pytest.mark.parametrize("target", ["generic", "a5", "a2a3"])
def test_float_powers_at_zeros_infinities_and_nan(target, engine):
    a, b = GRID
    with np.errstate(all="ignore"):
        want = np.power(a.astype(float), b).astype(np.float32)
    if target != "generic":
        want[(a == -np.inf) & (b != np.floor(b))] = np.nan
    if target == "a2a3":
        want[(a == 0) & (b != 0)] = np.where(b > 0, 0, np.inf)[(a == 0) & (b != 0)]
        want[(a == 1) & ~np.isfinite(b)] = np.nan
    got = apply(pt.tpow, a, b, target, engine)[0]
    np.testing.assert_allclose(got, want, rtol=0 if target == "generic" else 2e-5)
    assert (np.signbit(got) == np.signbit(want))[want == want].all()


def test_device_rules():
    with pt.Core("a2a3", "reference"):
        x, y, small = pt.Tile(pt.f32, (16, 64)), pt.Tile(pt.f32, (64, 16)), pt.Tile(pt.f32, (1, 64))
        z = pt.Tile(pt.f32, (16, 64))
        for instruction in (pt.tfmods, pt.trems, pt.tpows):
            with refused("operand", "overlaps"):
                instruction(x, x, 2)
        pt.trems(z, x, 2, small)
        with refused("operand", "256 bytes", "264"):
            pt.trem(z, x, x, small)
        with refused("operand", "4096"):
            pt.ttrans(y, x, small)
        with refused("out-of-bounds", "64x16"):
            pt.ttrans(z, x)
        with refused("alignment"):
            pt.tsubview(small, x, 1, 2)
        with refused("out-of-bounds", "(16, 0)"):
            pt.tsubview(small, x, 16, 0)
    with pt.Core("a5", "reference"), refused("operand", "HIGH_PRECISION"):
        pt.tpows(pt.Tile(pt.bf16, (1, 16)), pt.Tile(pt.bf16, (1, 16)), 2)
