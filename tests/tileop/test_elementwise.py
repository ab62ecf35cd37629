"""TileOps on one and two tensors, against NumPy and torch."""

import math
from functools import partial

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same, random, refused
from tests.support.tileop import DEVICES, edgy, run

on_devices = pytest.mark.parametrize("target", DEVICES)
MAGNITUDES = np.concatenate([np.logspace(-30, 38, 100), np.linspace(0, 11, 353), np.linspace(11, 200, 58), [np.inf]])
REALS = np.concatenate([MAGNITUDES, -MAGNITUDES]).astype(np.float32).reshape(16, 64)
REALS[0, 0] = np.nan
FUNCTIONS = {
    **{name: getattr(np, name) for name in "exp2 expm1 log1p sin cos tan asin acos atan sinh cosh tanh".split()},  # noqa: SIM905
    **{"asinh": np.asinh, "acosh": np.acosh, "atanh": np.atanh, "erf": np.vectorize(math.erf)},
    **{"erfc": np.vectorize(math.erfc), "exp": np.exp, "log": np.log, "sqrt": np.sqrt},
    **{"rsqrt": lambda x: 1 / np.sqrt(x), "reciprocal": np.reciprocal},
}


def assert_within_ulps(got, want, ulps):
    with np.errstate(over="ignore"):
        want = want.astype(got.dtype)
    limits = np.finfo(got.dtype)
    np.testing.assert_allclose(got, want, rtol=ulps * limits.eps, atol=2 * limits.smallest_subnormal)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_reals(name):
    with np.errstate(all="ignore"):
        want = FUNCTIONS[name](REALS.astype(float))
    for target, engine in (("a2a3", "check"), ("a5", "native" if name in ("exp2", "sin", "erfc", "asin") else "check")):
        assert_within_ulps(run(getattr(tileop, name), REALS, REALS, target=target, engine=engine), want, 4)


@on_devices
def test_narrow_floats_are_rounded_once(target):
    x = edgy((2, 3, 20), np.float16) * np.float16(2)
    with np.errstate(over="ignore"):
        assert_within_ulps(run(tileop.cosh, x, x, target=target), np.cosh(x.astype(float)), 0.6)
    x = edgy((3, 20), pt.bf16)
    assert_same(run(tileop.floor, x, x, target=target), np.floor(x))


@pytest.mark.parametrize("name", ["atan2", "hypot"])
@on_devices
def test_functions_of_a_point(name, target):
    edges = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 3e38, 1e-30, -2.5, 7, 1e20])
    y, x = (np.concatenate([grid, random((12, 12), seed=k)]) for k, grid in enumerate(np.meshgrid(edges, edges)))
    want = getattr(np, name)(y.astype(float), x.astype(float))
    assert_within_ulps(run(getattr(tileop, name), x, y, x, target=target), want, 4)


EXACT_UNARY = [
    (tileop.abs, np.abs, pt.f16),
    (tileop.relu, lambda x: np.maximum(x, 0), pt.i32),
    (tileop.bitwise_not, np.invert, pt.u16),
    (tileop.ceil, np.ceil, pt.f32),
    (tileop.trunc, np.trunc, pt.f16),
    (tileop.round, np.round, pt.f32),
    (partial(tileop.round, decimals=2), partial(np.round, decimals=2), pt.f32),
    (partial(tileop.round, decimals=-1), partial(np.round, decimals=-1), pt.f32),
    (tileop.sign, lambda x: (x > 0).astype(x.dtype) - (x < 0), pt.f16),
    (tileop.sign, np.sign, pt.i16),
    (tileop.signbit, np.signbit, pt.f16),
    (tileop.is_nan, np.isnan, pt.f32),
    (tileop.is_finite, np.isfinite, pt.bf16),
    (tileop.logical_not, np.logical_not, pt.i8),
    (tileop.cast, lambda x: x.astype(bool), pt.f32),
    (tileop.cast, lambda x: x.astype(np.int16), pt.i32),
    (lambda dst, x: tileop.compare_scalar(dst, x, -1, "GE"), lambda x: x >= -1, pt.i16),
    (lambda dst, x: tileop.compare_scalar(dst, x, 2**31 - 1, "LT"), lambda x: x < 2**31 - 1, pt.i32),
    (lambda dst, x: tileop.bitlshifts(dst, x, 16), lambda x: x << 16, pt.i16),
    (lambda dst, x: tileop.bitrshifts(dst, x, 5), lambda x: x >> 5, pt.u32),
    (lambda dst, x: tileop.sbitlshift(dst, 3, x), lambda x: 3 << x, pt.u16),
    (lambda dst, x: tileop.sbitrshift(dst, -999, x), lambda x: -999 >> x, pt.i32),
]


@pytest.mark.parametrize(("operation", "meaning", "dtype"), EXACT_UNARY)
@on_devices
def test_exact_operations_on_one_tensor(operation, meaning, dtype, target):
    x = edgy((2, 3, 21), dtype)
    with np.errstate(invalid="ignore"):
        want = meaning(x)
    assert_same(run(operation, np.ones_like(want), x, target=target), want)


def compare(mode):
    return lambda dst, a, b: tileop.compare(dst, a, b, mode)


def small(meaning):
    """For operands that A2A3 takes through f32."""
    return meaning, lambda x: (x % 1000 - 500) | 1


EXACT_BINARY = [
    (tileop.add, np.add, pt.f16),
    (tileop.sub, np.subtract, pt.i32),
    (tileop.mul, np.multiply, pt.i16),
    (tileop.div, np.divide, pt.f32),
    (tileop.max, np.maximum, pt.i32),
    (tileop.min, np.minimum, pt.i16),
    (tileop.bitwise_and, np.bitwise_and, pt.u8),
    (tileop.bitwise_or, np.bitwise_or, pt.i16),
    (tileop.bitwise_xor, np.bitwise_xor, pt.u32),
    (tileop.gcd, np.gcd, pt.i32),
    (tileop.mod, lambda a, b: a - np.trunc(a / b) * b, pt.f32),
    (tileop.remainder, small(np.remainder), pt.i32),
    (tileop.floor_div, small(np.floor_divide), pt.i32),
    (tileop.floor_div, lambda a, b: np.floor(a.astype(np.float32) / b).astype(a.dtype), pt.f16),
    (tileop.pow, np.power, pt.u8),
    (tileop.copysign, np.copysign, pt.f16),
    (tileop.prelu, lambda x, w: np.where(x > 0, x, x * w), pt.f32),
    (tileop.bitlshift, np.left_shift, pt.i32),
    (tileop.bitrshift, np.right_shift, pt.u16),
    (tileop.logical_and, np.logical_and, pt.f16),
    (compare("LT"), np.less, pt.f32),
    (compare("LE"), np.less_equal, pt.i32),
    (compare("GT"), np.greater, pt.i32),
    (compare("GE"), np.greater_equal, pt.u16),
    (compare("EQ"), np.equal, pt.i8),
    (compare("NE"), np.not_equal, pt.bf16),
]
SHAPE_PAIRS = [
    ((2, 3, 21), (2, 3, 21)),
    ((2, 3, 21), (21,)),
    ((2, 3, 1), (1, 3, 21)),
    ((2, 1, 2, 3, 9), (2, 1, 1, 1)),
    ((3, 1, 21), (3, 2, 1)),
]


@pytest.mark.parametrize("number", range(len(EXACT_BINARY)))
@on_devices
def test_exact_operations_on_two_tensors_with_broadcasting(number, target):
    operation, meaning, dtype = EXACT_BINARY[number]
    meaning, prepare = meaning if isinstance(meaning, tuple) else (meaning, np.asarray)
    shapes = SHAPE_PAIRS[(number + (target == "a5")) % len(SHAPE_PAIRS)]
    a, b = (prepare(edgy(shape, dtype, seed)) for seed, shape in enumerate(shapes))
    with np.errstate(all="ignore"):
        want = meaning(a, b)
    assert_same(run(operation, np.ones_like(want), a, b, target=target), want)


def test_exact_floor_division_of_two_tensors():
    a, b = edgy((40, 1), np.int32), edgy((1, 40), np.int32, 1)
    with np.errstate(all="ignore"):
        want = np.where(b == 0, np.where(a < 0, -2147450752, 2147450751), a // b).astype(np.int32)
    assert_same(run(tileop.floor_div, want * 0, a, b, target="a5", engine="native"), want)


@on_devices
def test_axpy_and_exp_dif(target):
    a, b = random((3, 20)), random((3, 1), np.float16, 1)
    assert_same(run(tileop.axpy, a, b, 0.5, target=target), a + np.float32(0.5) * b)
    b = b.astype(np.float32)
    assert_within_ulps(run(tileop.expand_exp_dif, a, a, b, target=target), np.exp((a - b).astype(float)), 2)


@on_devices
def test_where_takes_tensors_and_scalars(target):
    truths, a, b = random((2, 5, 1)) > 0, edgy((2, 5, 70), np.int16), edgy((70,), np.int16)
    for x, y in ((a, b), (a, 7), (-3, b), (1, 2)):
        want = np.broadcast_to(np.where(truths, x, y), a.shape).astype(np.int16)
        assert_same(run(tileop.where, a, truths, x, y, target=target), want)


def test_a_long_row_of_mixed_widths_is_cut_and_broadcast():
    a, b = random((2, 4001)), random((2, 1), seed=1)
    assert_same(run(compare("GT"), a < b, a, b, target="a2a3"), a > b)


@on_devices
def test_packed_comparisons(target):
    a, b = edgy((2, 3, 77), np.int32), edgy((2, 3, 77), np.int32, 1)
    want = np.packbits(a < b, -1, "little")
    assert_same(run(partial(tileop.compare, mode="LT", packed=True), ~want, a, b, target=target), want)


@on_devices
def test_casts_round_and_saturate_as_asked(target):
    x = np.float32([[-2.5, 2.5, 3.5, 70000, -1e9]])
    nearest = partial(tileop.cast, mode="CAST_RINT", saturation="ON")
    assert run(nearest, np.zeros((1, 5), np.int16), x, target=target).tolist() == [[-2, 2, 4, 32767, -32768]]
    assert run(tileop.cast, x, x > 0, target=target).tolist() == [[0, 1, 1, 1, 0]]


def test_a_formula_works_in_place_in_bands_and_in_the_callers_scratch():
    def twice(x, tmp):
        tileop.tanh(x, x)
        pt.pipe_barrier("V")
        tileop.tanh(x, x, tmp)

    x = random((3, 23, 100))
    got = run(twice, x, np.zeros((8, 512), np.float32), target="a2a3", engine="native")
    assert_within_ulps(got, np.tanh(np.tanh(x.astype(float))), 6)


def test_bad_operands_are_refused():
    with pt.Core("a2a3", "reference"):
        x, whole, flags = (pt.TileTensor(dtype, (4, 32)) for dtype in (pt.f32, pt.i32, np.bool_))
        for mention, call in {
            "(2, 32), where (4, 32)": lambda: tileop.add(x, x, x.with_valid(2, 32)),
            "same dtype": lambda: tileop.add(x, x, whole),
            "`dst` is i32": lambda: tileop.sin(whole, whole),
            "use one of: bool u8": lambda: tileop.is_nan(x, x),
            "CmpMode": lambda: tileop.compare(flags, x, x, "<"),
            "`condition` is f32": lambda: tileop.where(x, x, 1, 2),
            "must be a number": lambda: tileop.where(x, flags, "a", 2),
            "`decimals`": lambda: tileop.round(x, x, 0.5),
            "two steps": lambda: tileop.cast(pt.TileTensor(pt.i8, (4, 32)), x),
        }.items():
            with refused("operand", mention, at="lambda: tileop."):
                call()
