"""Conversions between element types, as formulas."""

from collections.abc import Callable
from typing import NamedTuple

from ptile.ir.formulas import Formula, maximum, minimum, where
from ptile.isa.numerics.minifloats import HIF8_LARGEST, Minifloat, decode_e8m0, decode_hif8, encode_e8m0, encode_hif8
from ptile.machine.dtypes import (
    DType,
    bf16,
    bit,
    boolean,
    f4e1m2x2,
    f4e2m1x2,
    f8e4m3,
    f8e5m2,
    f8e8m0,
    f16,
    f32,
    f64,
    hif8,
    i4,
    i8,
    i64,
    u8,
    u64,
    unsigned,
)
from ptile.machine.enums import RoundMode


class Codec(NamedTuple):
    """A float format narrower than f32. `encode` rounds to nearest, and overflows to the code after `largest`."""

    decode: Callable[[Formula], Formula]
    encode: Callable[[Formula], Formula]
    largest: int


_MINIFLOATS = (
    Minifloat(f8e4m3, fraction=3, bias=7, largest=0x7E, nan=0x7F),
    Minifloat(f8e5m2, fraction=2, bias=15, largest=0x7B, infinity=0x7C, nan=0x7E),
    Minifloat(f4e2m1x2, fraction=1, bias=1, largest=7),
    Minifloat(f4e1m2x2, fraction=2, bias=1, largest=7),
)
CODECS = {
    f16: Codec(lambda x: x.convert(f32), lambda x: x.convert(f16), 0x7BFF),
    bf16: Codec(lambda x: x.convert(f32), lambda x: where(x.ne(x), float("nan"), x).convert(bf16), 0x7F7F),
    hif8: Codec(decode_hif8, encode_hif8, HIF8_LARGEST),
    f8e8m0: Codec(decode_e8m0, encode_e8m0, 0xFE),
    **{form.dtype: Codec(form.decode, form.encode, form.largest) for form in _MINIFLOATS},
}
_ONE_ROUNDING = (hif8, f8e8m0)  # whatever mode is asked for
_FP4_LIMITS = {f4e2m1x2: 6.0, f4e1m2x2: 1.75}


def widen(x: Formula) -> Formula:
    """Exactly, to the type that arithmetic uses: f32 for the narrow floats, i8 for i4, and u8 for bool."""
    if x.dtype is i4:
        return x.bitcast(i8) << 4 >> 4
    if x.dtype.is_float and x.dtype.bits < 32:
        return CODECS[x.dtype].decode(x)
    return x.bitcast(u8) if x.dtype is boolean else x


def rounded(x: Formula, dtype: DType) -> Formula:
    """An intermediate result, as it would be after a trip through a tile of the type."""
    return widen(convert(x, dtype))


def convert(x: Formula, dtype: DType) -> Formula:
    """By value. Floats round to even once; a float truncates and saturates to an integer; integers wrap."""
    if x.dtype is dtype:
        return x
    x = widen(x)
    if dtype is i4:
        return cast(x, i4, RoundMode.CAST_TRUNC, saturate=x.dtype.is_float)
    if dtype.kind == "bool":
        truth = x if x.dtype is bit else x.ne(0)
        return truth if dtype is bit else truth.convert(u8).bitcast(dtype)
    if dtype.is_integer:
        return _saturate_float(x, dtype) if x.dtype.is_float else x.convert(dtype)
    if dtype.bits >= 32:
        return x.convert(dtype)
    if x.dtype.bits > 16 and x.dtype is not f32:  # rounding to odd first keeps the second rounding exact
        x = _narrow(_as_f64(x), f32, RoundMode.CAST_ODD)
    return CODECS[dtype].encode(x.convert(f32))


def cast(x: Formula, dtype: DType, mode: RoundMode, saturate: bool) -> Formula:
    """TCVT's conversion."""
    source, x = x.dtype, widen(x)
    if dtype is i4:
        byte = cast(x, i8, mode, saturate)
        return ((clamp(byte, i4) if saturate else byte) & 15).bitcast(i4)
    if not x.dtype.is_float and not dtype.is_float:
        return (clamp(x, dtype) if saturate else x).convert(dtype)
    if not dtype.is_float:
        whole = to_whole(x, mode)
        return convert(whole, dtype) if saturate else convert(whole, i64).convert(dtype)
    if source is dtype:
        return convert(x if mode == RoundMode.CAST_NONE else to_whole(x, mode), dtype)
    nearest = mode in (RoundMode.CAST_NONE, RoundMode.CAST_RINT) or dtype in _ONE_ROUNDING
    if nearest or (x.dtype.is_float and dtype.bits >= x.dtype.bits):
        result = convert(x, dtype)
    else:
        wide = x if x.dtype.is_float else _as_f64(x)
        if limit := _FP4_LIMITS.get(dtype):  # there is no code to overflow to
            wide = minimum(maximum(wide, -limit), limit)
        result = _narrow(wide, dtype, mode)
    return finite(result, x) if saturate and dtype in CODECS else result


def clamp(x: Formula, dtype: DType) -> Formula:
    """An integer, held to the range of another integer type."""
    if x.dtype.lowest < dtype.lowest:
        x = where(x < dtype.lowest, dtype.lowest, x)
    return where(x > dtype.highest, dtype.highest, x) if x.dtype.highest > dtype.highest else x


def finite(result: Formula, x: Formula) -> Formula:
    """Where narrowing a finite `x` overflowed, the largest value of that sign."""
    codes = result.bitcast(unsigned(result.dtype.bits))
    sign, largest = 1 << result.dtype.bits - 1, CODECS[result.dtype].largest
    overflow = (codes & sign - 1).eq(largest + 1)
    if x.dtype.is_float:
        overflow = overflow & (abs(x) < float("inf"))
    return where(overflow, codes & sign | largest, codes).bitcast(result.dtype)


def to_whole(x: Formula, mode: RoundMode) -> Formula:
    if mode == RoundMode.CAST_RINT:
        return x.rint()
    if mode in (RoundMode.CAST_FLOOR, RoundMode.CAST_CEIL):
        return x.floor() if mode == RoundMode.CAST_FLOOR else x.ceil()
    inner = x.trunc()
    outer = inner + where(x < 0, x.like(-1), 1)
    if mode == RoundMode.CAST_ROUND:
        return where(abs(x - inner) >= 0.5, outer, inner)
    if mode == RoundMode.CAST_ODD:
        return where(x.ne(inner) & (inner * 0.5).trunc().eq(inner * 0.5), outer, inner)
    return inner


def _saturate_float(x: Formula, dtype: DType) -> Formula:
    inside = where(x.ne(x), 0, x).convert(dtype)
    return where(x >= dtype.highest + 1, dtype.highest, where(x <= dtype.lowest, dtype.lowest, inside))


def _as_f64(x: Formula) -> Formula:
    """Exactly, or for a large 64-bit integer rounded to odd, so that narrowing it further rounds correctly."""
    if x.dtype in (i64, u64):
        large = abs(x).bitcast(u64) >= 1 << 53
        x = where(large & (x & 0x7FF).ne(0), x & ~0x7FF | 0x800, x)
    return x.convert(f64)


def _narrow(x: Formula, dtype: DType, mode: RoundMode) -> Formula:
    """Directed rounding, by moving the nearest code: in sign and magnitude, the next code up lies further from 0."""
    code_type = unsigned(dtype.bits)

    def value(code: Formula) -> Formula:
        return abs(widen(code.bitcast(dtype)).convert(x.dtype))

    nearest, size = convert(x, dtype).bitcast(code_type), abs(x)
    inner = where(value(nearest) <= size, nearest, where(x.ne(x), nearest, nearest - 1))
    inexact = value(inner) < size
    if mode == RoundMode.CAST_ROUND:
        code = where(inexact & (size - value(inner)).eq(value(inner + 1) - size), inner + 1, nearest)
    elif mode == RoundMode.CAST_ODD:
        code = where(inexact, inner | 1, inner)
    elif mode == RoundMode.CAST_TRUNC:
        code = inner
    else:
        code = where(inexact & (x < 0 if mode == RoundMode.CAST_FLOOR else x > 0), inner + 1, inner)
    return code.bitcast(dtype)
