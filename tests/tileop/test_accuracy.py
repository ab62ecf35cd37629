"""Functions of one real number over the whole range of each float, against torch in f64."""

import ml_dtypes
import numpy as np
import pytest
import torch

import ptile as pt
from ptile import tileop
from tests.support.tileop import TARGETS

# The most error in f32, in units in the last place, as docs/tileops.md states it
BOUNDS = {
    **dict.fromkeys(("ceil", "floor", "trunc", "round", "abs"), 0),
    **dict.fromkeys(("sqrt", "reciprocal"), 0.5),
    **dict.fromkeys(("exp2", "expm1"), 2),
    **dict.fromkeys(("exp", "log", "rsqrt"), 3),
    **dict.fromkeys(("sin", "cos", "log1p", "acos", "atan", "cosh", "tanh", "asinh", "acosh", "atanh", "erf"), 4),
    **dict.fromkeys(("tan", "asin", "sinh", "erfc"), 6),
}
INSTRUCTIONS = ("abs", "sqrt", "reciprocal", "exp", "log", "rsqrt")  # a device has these for f16 and f32 only
NEAREST_TO_RIGHT_ANGLES = [
    16367173 * 2.0**72,
    10741887 * 2.0**11,
    16573937 * 2.0**-16,
    np.pi / 2,
    np.pi,
    355,
    6399.6,
    6400,
]


@pt.kernel(sync="auto")
def apply(out, x, operation: pt.Const):
    part, result = (pt.TileTensor(x.dtype, (16, 256)) for _ in range(2))
    tmp = pt.TileTensor(pt.f32, (144, 256))  # for long bands, which the reference engine is quicker on
    for row in range(0, x.shape[0], 16):
        tileop.load(part, x, (row, 0))
        operation(result, part, tmp=tmp)
        tileop.store(out, result, (row, 0))


def whole_range(dtype):
    """Each exponent and sign, with the power of two and other fractions; and in f32 many ordinary values."""
    if dtype != pt.f32:
        return (np.arange(0, 1 << 16, 8) + np.arange(1 << 13) % 8).astype(np.uint16).view(dtype).reshape(-1, 256)
    rng = np.random.default_rng(0)
    x = (np.arange(512, dtype=np.uint32)[:, None] << 23 | rng.integers(0, 1 << 23, (512, 24), np.uint32)).view(dtype)
    x.view(np.uint32)[:, 0] &= 0xFF800000
    x[:, 1:9] = rng.normal(0, 4, (512, 8))
    x[: len(NEAREST_TO_RIGHT_ANGLES), 1] = NEAREST_TO_RIGHT_ANGLES
    return x.reshape(-1, 256)


def assert_accurate(name, dtype, target, engine):
    x, limits = whole_range(dtype), ml_dtypes.finfo(dtype)
    apply.run(out := np.empty_like(x), x, getattr(tileop, name), target=target, engine=engine)
    with np.errstate(all="ignore"):
        got, exact = out.astype(float), getattr(torch, name)(torch.from_numpy(x.astype(float))).numpy()
        rounded = exact.astype(dtype).astype(float)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(got[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    unit = 2.0 ** (np.maximum(np.frexp(exact[~special])[1] - 1, limits.minexp) - limits.nmant)
    errors = np.abs(got[~special] - exact[~special]) / unit
    assert errors.max() <= (BOUNDS[name] if dtype == pt.f32 else min(BOUNDS[name], 0.51)), x[~special][errors.argmax()]


@pytest.mark.parametrize(("number", "name"), list(enumerate(BOUNDS)))
def test_over_the_whole_range(number, name):
    narrow = pt.f16 if number % 2 or name in INSTRUCTIONS else pt.bf16
    assert_accurate(name, pt.f32, TARGETS[number % 3], "reference")
    assert_accurate(name, narrow, TARGETS[(number + 1) % 3], "reference")


def test_sine_and_cosine_reach_1_and_do_not_pass_it():
    x = (np.pi / 2 * np.arange(16)[:, None] + np.linspace(0, 1e-3, 256)).astype(np.float32)
    for operation, peaks in ((tileop.cos, slice(0, None, 2)), (tileop.sin, slice(1, None, 2))):
        apply.run(out := np.empty_like(x), x, operation, engine="reference")
        assert abs(out).max() == abs(out[peaks][0, 0]) == 1


@pytest.mark.parametrize(
    ("name", "dtype"), [("sin", pt.f32), ("cos", pt.bf16), ("tan", pt.f16), ("exp2", pt.f32), ("erfc", pt.f32)]
)
def test_natively(name, dtype):
    assert_accurate(name, dtype, "a2a3", "native")
