"""Conversions between the dtypes of terms, in the steps that a device has instructions for."""

import ptile as pt
from ptile.ir.tile import Tile
from ptile.isa.vector.convert import PAIRS
from ptile.machine.dtypes import DType, boolean, f16, f32, f64, i8, i16, i32, u8, u16, u32
from ptile.tileop.operands import target
from ptile.tileop.terms import Term


def is_direct(source: DType, dtype: DType) -> bool:
    return not target().is_device or (source, dtype) in PAIRS[target().name]


def _convert(dst: Tile, src: Tile, mode: str, saturation: str | None) -> None:
    """A2A3 heeds `OFF` for most dtypes only in the form with scratch, which it uses only for narrow signed results."""
    needs_form = target().name == "a2a3" and saturation == "OFF" and dst.spec.dtype not in (i8, i16)
    pt.tcvt(
        dst,
        src,
        *([dst] if needs_form else []),
        pt.RoundMode.parse(mode),
        None if saturation is None else pt.SaturationMode.parse(saturation),
    )


def converted(x: Term, dtype: DType, mode: str = "CAST_RINT", saturation: str | None = None) -> Term:
    """One TCVT, if the dtypes differ."""
    return x if x.dtype is dtype else Term(dtype, _convert, (x, mode, saturation))


def rounded(x: Term, mode: str) -> Term:
    """A float as a whole number."""
    return x.then(pt.tcvt, mode)


def as_real(x: Term) -> Term:
    """The term as f32, or f64 if it is that. This is exact for floats, and for integers up to 2**24."""
    if x.dtype is boolean:
        x = x.bits_as(u8)
    if x.dtype is f64 or x.dtype is f32 or is_direct(x.dtype, f32):
        return x if x.dtype is f64 else converted(x, f32)
    if x.dtype is u32:
        return converted((x >> 16).bits_as(i32), f32) * 65536 + converted(x.bits_as(i32) & 0xFFFF, f32)
    return converted(as_i32(x) if x.dtype is u16 else converted(x, f16), f32)


def narrowed(x: Term, dtype: DType) -> Term:
    """A real as a float dtype. What is too large becomes infinite."""
    return converted(x, dtype, saturation="OFF")


def as_i32(x: Term) -> Term:
    """An integer of up to 16 bits by value, and one of 32 by its bits."""
    if x.dtype.bits == 32:
        return x.bits_as(i32)
    if is_direct(x.dtype, i32):
        return converted(x, i32)
    if x.dtype is u16:
        return as_i32(x.bits_as(i16)) & 0xFFFF
    return converted(converted(x, f16 if x.dtype.bits == 8 else f32), i32)


def from_i32(x: Term, dtype: DType) -> Term:
    """The low bits."""
    if dtype.bits == 32:
        return x.bits_as(dtype)
    if dtype.bits == 16:
        return converted(x, i16, saturation="OFF").bits_as(dtype)
    if is_direct(i32, u8):
        return converted(x, u8, saturation="OFF").bits_as(dtype)
    return converted(converted(converted(x & 0xFF, f32), f16), u8).bits_as(dtype)
