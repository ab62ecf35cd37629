"""The float formats of 8 and 4 bits, as formulas between their codes and f32."""

import math

from ptile.ir.formulas import Formula, const, minimum, where
from ptile.ir.records import Frozen
from ptile.machine.dtypes import DType, f8e8m0, f32, hif8, i32, u8

_FRACTION, _BIAS = 23, 127  # of f32
_MAGNITUDE = 0x7FFFFFFF


def _codes(x: Formula) -> Formula:
    return x.bitcast(u8).convert(i32)


def _from_codes(codes: Formula, dtype: DType) -> Formula:
    return codes.convert(u8).bitcast(dtype)


class Minifloat(Frozen):
    """A sign, a biased exponent and `fraction` bits. A format with no code above `largest` saturates."""

    dtype: DType
    fraction: int
    bias: int
    largest: int
    infinity: int | None = None
    nan: int | None = None

    @property
    def _sign(self) -> int:
        return self.dtype.bits - 1

    @property
    def _step(self) -> float:
        """Between subnormal values."""
        return 2.0 ** (1 - self.bias - self.fraction)

    def decode(self, x: Formula) -> Formula:
        codes = _codes(x)
        size = codes & (1 << self._sign) - 1
        normal = (size << _FRACTION - self.fraction) + (_BIAS - self.bias << _FRACTION)
        value = where(size < 1 << self.fraction, size.convert(f32) * self._step, normal.bitcast(f32))
        if self.nan is not None:
            value = where(size > self.largest, math.nan, value)
        if self.infinity is not None:
            value = where(size.eq(self.infinity), math.inf, value)
        return (value.bitcast(i32) | codes >> self._sign << 31).bitcast(f32)

    def encode(self, x: Formula) -> Formula:
        dropped, bits = _FRACTION - self.fraction, x.bitcast(i32)
        size = minimum(bits & _MAGNITUDE, 0x7F800000)
        nearest = size + (1 << dropped - 1) - 1 + (size >> dropped & 1) >> dropped
        normal = minimum(nearest - (_BIAS - self.bias << self.fraction), self.largest + (self.nan is not None))
        tiny = abs(x) < self._step * (1 << self.fraction)
        code = where(tiny, (where(tiny, abs(x), 0) * (1 / self._step)).rint().convert(i32), normal)
        code = code | (bits >> 31 & 1 << self._sign)
        return _from_codes(where(x.ne(x), self.nan or self.largest, code), self.dtype)


def decode_e8m0(x: Formula) -> Formula:
    """A power of two, 2 ** (code - 127), or NaN for 255."""
    codes = _codes(x)
    value = where(codes.eq(0), 1 << _FRACTION - 1, codes << _FRACTION).bitcast(f32)
    return where(codes.eq(255), math.nan, value)


def encode_e8m0(x: Formula) -> Formula:
    """To the nearest power of two, upwards on a tie. What is not positive and finite becomes NaN."""
    bits = x.bitcast(i32)
    nearest = where(bits < 3 << _FRACTION - 2, 0, minimum(bits + (1 << _FRACTION - 1) >> _FRACTION, 254))
    return _from_codes(where((x > 0) & (x < math.inf), nearest, 255), f8e8m0)


# HiF8 trades fraction for range. After the sign, a prefix tells how many exponent bits follow: the exponent's sign, and
# its size without the leading 1. Each row is the smallest size of exponent, the prefix, and the bits of the fraction.
_HIF8_TIERS = ((1, 0x10, 3), (2, 0x20, 3), (4, 0x40, 2), (8, 0x60, 1))
_HIF8_UNIT = 0x08  # the prefix for an exponent of 0; the codes below it are the powers 2 ** (code - 23)
HIF8_LARGEST, _HIF8_NAN = 0x6E, 0x80


def decode_hif8(x: Formula) -> Formula:
    codes = _codes(x)
    size = codes & 0x7F
    bits = where(size < _HIF8_UNIT, size - 23 << _FRACTION, (size & 7) << _FRACTION - 3)
    for least, prefix, fraction in _HIF8_TIERS:
        field = size - prefix >> fraction
        exponent = (field & least - 1) + least
        exponent = where((field & least).ne(0), -exponent, exponent)
        tier = (exponent << _FRACTION) + ((size & (1 << fraction) - 1) << _FRACTION - fraction)
        bits = where(size >= prefix, tier, bits)
    value = where(size.eq(HIF8_LARGEST + 1), math.inf, (bits + (_BIAS << _FRACTION)).bitcast(f32))
    value = (value.bitcast(i32) | codes >> 7 << 31).bitcast(f32)
    return where(codes.eq(0), 0, where(codes.eq(_HIF8_NAN), math.nan, value))


def encode_hif8(x: Formula) -> Formula:
    """Ties go away from zero, which is the only rounding that A5 has for it."""
    bits = x.bitcast(i32)
    size = minimum(bits & _MAGNITUDE, 0x47400000)  # infinity has the place of 1.5 * 2 ** 15
    exponent, half = (size >> _FRACTION) - _BIAS, const(1 << _FRACTION - 4, i32)
    for least, _, fraction in _HIF8_TIERS[2:]:
        half = where(abs(exponent) >= least, 1 << _FRACTION - 1 - fraction, half)
    size = size + where(exponent < -15, 1 << _FRACTION - 1, half) & -where(exponent < -15, 1 << _FRACTION, half + half)
    exponent, rest = (size >> _FRACTION) - _BIAS, size & (1 << _FRACTION) - 1
    code = rest >> _FRACTION - 3 | _HIF8_UNIT
    for least, prefix, fraction in _HIF8_TIERS:
        field = abs(exponent) - least | (exponent >> 31 & least)
        code = where(abs(exponent) >= least, (field << fraction) + prefix | rest >> _FRACTION - fraction, code)
    code = where(exponent < -22, 1, where(exponent < -15, exponent + 23, code)) | (bits >> 31 & 0x80)
    return _from_codes(where(x.ne(x), _HIF8_NAN, where(abs(x) < 2.0**-23, 0, code)), hif8)
