"""Functions of real numbers that no instruction computes, as formulas over f32 terms."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

import ptile as pt
from ptile.machine.dtypes import f32, i32, unsigned
from ptile.tileop.angles import right_angles
from ptile.tileop.conversions import as_real, converted, rounded
from ptile.tileop.terms import Term, where

_ERFC_END = 10.1  # beyond this it is 0 in f32
_HUGE = 1e9  # where a square may overflow, and adding 1 changes nothing
# Minimax fits, with the constant first: of (sin(x) - x) / x**3 in x**2, up to a right angle; and of
# (expm1(x) - x) / x**2 up to `_TANH_END`, with the errors weighted by their effect on tanh(x).
_SINE = (-0.1666666, 0.008333068, -0.00019809665, 2.605777e-06)
_GROWTH = (0.5000013, 0.16664667, 0.04176586, 0.008105815, 0.001666483, 6.986181e-06, 0.00010012093, -1.3357524e-05,
           1.8496281e-06)  # fmt: skip
_TANH_END = 9.5  # beyond this it is 1 in f32


def exp(x: Term) -> Term:
    return x.then(pt.texp)


def log(x: Term) -> Term:
    return x.then(pt.tlog)


def sqrt(x: Term) -> Term:
    return x.then(pt.tsqrt)


def copysign(size: Term, sign: Term) -> Term:
    bits, top = unsigned(size.dtype.bits), 1 << size.dtype.bits - 1
    return (size.bits_as(bits) & top - 1 | sign.bits_as(bits) & top).bits_as(size.dtype)


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The constant comes first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _series(first: int, step: int, count: int, sign: int = 1) -> list[float]:
    """Every `step`th reciprocal factorial."""
    return [sign**k / math.factorial(first + step * k) for k in range(count)]


def exp2(x: Term) -> Term:
    """Whole powers are exact. Scaling in two steps gets subnormal and infinite results right."""
    x = x.max(-160).min(130)
    whole = rounded(x, "CAST_RINT")
    exponent = converted(whole, i32)
    half = exponent >> 1
    first, second = ((part + 127 << 23).bits_as(f32) for part in (half, exponent - half))
    return exp((x - whole) * math.log(2)) * first * second


def expm1(x: Term) -> Term:
    return where(abs(x) < 0.5, _polynomial(x, _series(1, 1, 9)) * x, exp(x) - 1)


def log1p(x: Term) -> Term:
    """What the sum loses is added back, as the first term of a series."""
    total = x + 1
    plain = log(total)
    return where(abs(x) < 0.5, copysign(plain + (x - (total - 1)) / total, x), plain)


def _halves(x: Term) -> tuple[Term, Term]:
    """Half of `exp(abs(x))` and of its inverse, the first without overflowing early."""
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root, 0.5 / root / root


def sinh(x: Term) -> Term:
    large, small = _halves(x)
    return where(abs(x) < 1, _polynomial(x * x, _series(1, 2, 6)) * x, copysign(large - small, x))


def cosh(x: Term) -> Term:
    large, small = _halves(x)
    return large + small


def tanh(x: Term) -> Term:
    """With `g = expm1(x)`, `expm1(2 * x)` is `g * g + 2 * g`. The larger `g` is, the less its error matters."""
    size = abs(x).min(_TANH_END)
    root = _polynomial(size, _GROWTH) * size * size + size
    grown = root * root + (root + root)
    return _flipped(grown / (grown + 2), x.bits_as(i32))


def asinh(x: Term) -> Term:
    size, square = abs(x), x * x
    return copysign(where(size > _HUGE, log(size) + math.log(2), log1p(size + square / (sqrt(square + 1) + 1))), x)


def acosh(x: Term) -> Term:
    excess = x - 1
    return where(x > _HUGE, log(x) + math.log(2), log1p(excess + sqrt(excess) * sqrt(x + 1)))


def atanh(x: Term) -> Term:
    size = abs(x)
    return copysign(log1p(size * 2 / (1 - size)) * 0.5, x)


def _ratio(a: Term, b: Term) -> Term:
    """The smaller of two magnitudes over the larger. Two zeros give 0, and two infinities 1."""
    return where(a.eq(b), where(a.eq(0), a, 1), a.min(b) / a.max(b))


def hypot(x: Term, y: Term) -> Term:
    a, b = abs(x), abs(y)
    ratio = _ratio(a, b)
    return where(a.eq(math.inf), a, where(b.eq(math.inf), b, a.max(b) * sqrt(ratio * ratio + 1)))


def atan2(y: Term, x: Term) -> Term:
    """The series is taken at half the angle to the nearer axis."""
    height, width = abs(y), abs(x)
    ratio = _ratio(height, width)
    halving = sqrt(ratio * ratio + 1) + 1
    half = ratio / halving
    angle = _polynomial(half * half, [2 * (-1) ** k / (2 * k + 1) for k in range(9)]) / halving * ratio
    angle = where(height > width, math.pi / 2 - angle, angle)
    return copysign(where(copysign(x.like(1), x) < 0, math.pi - angle, angle), y)


def atan(x: Term) -> Term:
    return atan2(x, x.like(1))


def asin(x: Term) -> Term:
    return atan2(x, sqrt((1 - x) * (x + 1)))


def acos(x: Term) -> Term:
    return atan2(sqrt((1 - x) * (x + 1)), x)


def _flipped(x: Term, word: Term) -> Term:
    """Negated where the top bit of the word is set."""
    return (x.bits_as(i32) + (word & i32.lowest)).bits_as(f32)


def _odd(value: Term, x: Term) -> Term:
    return _flipped(value, as_real(x).bits_as(i32))


def _sine(rest: Term) -> Term:
    square = rest * rest
    return _polynomial(square, _SINE) * (square * rest) + rest


# Unlike the rest, these three take `x` in its own dtype.


def sin(x: Term) -> Term:
    turns, rest = right_angles(x, 2)
    return _odd(_flipped(_sine(rest), turns), x)


def cos(x: Term) -> Term:
    turns, rest = right_angles(x, 2, phase=1)
    return _flipped(_sine(rest), turns)


def tan(x: Term) -> Term:
    turns, rest = right_angles(x, 1)
    sine, cosine, even = _sine(rest), _polynomial(rest * rest, _series(0, 2, 6, -1)), (turns & 1 << 30).eq(0)
    return _odd(_flipped(where(even, sine, cosine) / where(even, cosine, sine), turns << 1), x)


@cache
def _erfc_coefficients() -> list[float]:
    """Of `erfc(x) * exp(x**2) * (x + 2)`, which is smooth in `(x - 2) / (x + 2)`."""
    last = (_ERFC_END - 2) / (_ERFC_END + 2)
    points = (np.polynomial.chebyshev.chebpts1(12) + 1) / 2 * (last + 1) - 1
    values = [math.erfc(x) * math.exp(x * x) * (x + 2) for x in 2 * (1 + points) / (1 - points)]
    return [float(c) for c in np.polynomial.polynomial.polyfit(points, values, len(points) - 1)]


def _tail(x: Term) -> Term:
    """`erfc(abs(x))`. The square is taken in two parts, of which the large one is exact."""
    size = abs(x).min(_ERFC_END)
    coarse, shifted = rounded(size * 64, "CAST_RINT") * (1 / 64), size + 2
    smooth = _polynomial((size - 2) / shifted, _erfc_coefficients()) / shifted
    return smooth * exp((coarse - size) * (coarse + size)) * exp(-coarse * coarse)


def erfc(x: Term) -> Term:
    tail = _tail(x)
    return where(x < 0, 2 - tail, tail)


def erf(x: Term) -> Term:
    series = [c / (2 * k + 1) * 2 / math.sqrt(math.pi) for k, c in enumerate(_series(0, 1, 11, -1))]
    return where(abs(x) < 1, _polynomial(x * x, series) * x, copysign(1 - _tail(x), x))
