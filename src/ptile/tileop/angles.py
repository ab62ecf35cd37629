"""Takes whole right angles off a float, for the sine, the cosine and the tangent.

Ordinary angles take a cheap method, and large ones an exact one. A select chooses, and no branch: kernels compute on
padding, and a branch would depend on its undefined values. The native engine skips the method that no element needs.
"""

import math
from fractions import Fraction
from itertools import pairwise

from ptile.machine.dtypes import f16, f32, i32, u32
from ptile.tileop.conversions import as_real, converted
from ptile.tileop.terms import Term, where

_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB  # times 2**224
_WORDS = [_TWO_OVER_PI >> 217 - 32 * k & 0xFFFFFFFF for k in range(7)]  # from the one that a magnitude of 1 starts at
_RIGHT_ANGLE = Fraction(1 << 224, _TWO_OVER_PI)
_ONE = 127 << 23
_LIMB = 26  # bits
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ORDINARY = 6400  # a smaller angle has fewer than 2**12 right angles


def _down(x: Term, count: Term | int) -> Term:
    """A shift that brings in zeros."""
    return (x.bits_as(u32) >> (count.bits_as(u32) if isinstance(count, Term) else count)).bits_as(i32)


def _window(exponent: Term) -> list[Term]:
    """Three words of 2/pi, for an exponent from 0 to 127."""
    far, near = exponent << 25 >> 31, (exponent & 32).eq(0)
    five = [(far & (later - word) % 2**32) + word for word, later in zip(_WORDS, _WORDS[2:])]
    four = [where(near, five[k], five[k + 1]) for k in range(4)]
    left, right = exponent & 31, ~exponent & 31
    return [four[k] << left | _down(_down(four[k + 1], 1), right) for k in range(3)]


def _of_any_size(size: Term, step: int, phase: int) -> tuple[Term, Term]:
    """Payne and Hanek's method, in 32-bit integers, for a magnitude of 1 or more.

    A magnitude is a 24-bit integer times a power of two. Its exponent picks the bits of 2/pi that matter: those before
    them only add whole turns, and those after them are too small. No f32 comes closer to a right angle than 2**-30 of
    one, so the product is taken to 56 bits after the point.
    """
    bits = size.bits_as(i32)
    first, second, third = _window(bits - _ONE >> 23)
    middle, last = _down(second, 32 - _LIMB), (second & 63) << 20 | _down(third, 12)
    fraction = bits & (1 << 23) - 1
    whole, scaled = fraction | 1 << 23, (fraction | _ONE - (_LIMB - 23 << 23)).bits_as(f32)
    # No instruction gives the high half of a product. Floats estimate it, and the low half has what they missed.
    carry = converted(scaled * converted(middle, f32), i32)
    coarse = whole * first + carry
    coarse, shift = coarse + (phase << 30) if phase else coarse, 3 - step
    fine = converted(whole * middle - (carry << _LIMB), f32) + scaled * converted(last, f32)
    rest = (converted(coarse << shift, f32) + fine * 2.0 ** (shift - _LIMB)) * (math.pi / 2 ** (31 + shift))
    return coarse + (step << 29), rest + size * 0  # NaN for an infinity


def _of_limited_size(size: Term, step: int, phase: int, bits: int) -> tuple[Term, Term]:
    """Cody and Waite's method, for fewer than `2 ** (24 - bits)` right angles.

    The right angle is a sum whose first parts have so many bits, which makes their multiples exact.
    """
    cuts = [_RIGHT_ANGLE - _RIGHT_ANGLE % Fraction(2, 2 ** (bits * k)) for k in range(4)]
    shifted = size * (2 / math.pi / step)
    shifted = (shifted + phase / step if phase else shifted) + _ROUNDER
    count, rest = shifted - _ROUNDER, size
    count = count - phase / step if phase else count
    for earlier, later in pairwise([*cuts, _RIGHT_ANGLE]):
        rest = rest - count * float(step * (later - earlier))
    return shifted.bits_as(i32) << 29 + step, rest


def right_angles(x: Term, step: int, phase: int = 0) -> tuple[Term, Term]:
    """Splits the magnitude of an angle, plus `phase` right angles, into the nearest multiple of `step` right angles,
    which is 1 or 2, and an f32 rest.

    The count of right angles is taken modulo 4. It lies in the top two bits of an i32, or if it is even in the top one.
    """
    size = abs(as_real(x))
    if x.dtype is f16:
        return _of_limited_size(size, step, phase, 8)
    large, ordinary = _of_any_size(size, step, phase), _of_limited_size(size, step, phase, 12)
    is_ordinary = size < _ORDINARY
    return where(is_ordinary, ordinary[0], large[0]), where(is_ordinary, ordinary[1], large[1])
