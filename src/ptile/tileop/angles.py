"""Takes whole right angles off a float, for the sine, the cosine and the tangent.

There is no branch for small angles: kernels compute on padding, and a branch would depend on its undefined values.
"""

import math

from ptile.machine.dtypes import f16, f32, i32, u32
from ptile.tileop.conversions import as_real, converted, rounded
from ptile.tileop.terms import Term, where

_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB  # times 2**224
_WORDS = [_TWO_OVER_PI >> 217 - 32 * k & 0xFFFFFFFF for k in range(7)]  # from the one that a magnitude of 1 starts at
_ONE = 127 << 23
_LIMB = 26  # bits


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


def _of_any_size(size: Term) -> tuple[Term, Term]:
    """Payne and Hanek's method, in 32-bit integers.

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
    fine = converted(whole * middle - (carry << _LIMB), f32) + scaled * converted(last, f32)
    rest = (converted(coarse << 2, f32) + fine * 2.0 ** (2 - _LIMB)) * (math.pi / 2**33)
    is_small = size < 1
    return where(is_small, 0, coarse + (1 << 29)), where(is_small, size, rest + size * 0)  # NaN for an infinity


def _of_16_bits(size: Term) -> tuple[Term, Term]:
    """The right angle is a sum whose first parts have 8 bits, so that their multiples are exact."""
    parts = [math.floor(math.pi / 2 % 2.0 ** (1 - 8 * k) * 2 ** (7 + 8 * k)) / 2 ** (7 + 8 * k) for k in range(3)]
    count, rest = rounded(size * (2 / math.pi), "CAST_RINT"), size
    for part in (*parts, math.pi / 2 - sum(parts)):
        rest = rest - count * part
    return converted(count, i32) << 30, rest


def right_angles(x: Term) -> tuple[Term, Term]:
    """Splits the magnitude of an angle into whole right angles and a rest.

    The count is taken modulo 4, and lies in the top two bits of an i32. The rest is an f32 of at most 1.
    """
    return (_of_16_bits if x.dtype is f16 else _of_any_size)(abs(as_real(x)))
