"""Arithmetic on single elements, on the scalar pipe. Integers wrap, although a run-time scalar may not overflow."""

from typing import Any

from ptile.machine.dtypes import DType

_WORD = (1 << 32) - 1


def wrapped(value: Any, dtype: DType) -> Any:
    """A scalar result as an element can take it: an integer keeps its low bits."""
    return value & (1 << dtype.bits) - 1 if dtype.is_integer and dtype.bits < 64 else value


def _signed_word(value: Any) -> Any:
    return (value & _WORD ^ 1 << 31) - (1 << 31)


def _joined(high: Any, low: Any) -> Any:
    """`high * 2**32 + low`, wrapped to 64 bits."""
    return _signed_word(high + (low >> 32)) * (1 << 32) + (low & _WORD)


def plus(a: Any, b: Any, dtype: DType) -> Any:
    if not dtype.is_integer or dtype.bits < 64:
        return wrapped(a + b, dtype)
    return _joined((a >> 32) + (b >> 32), (a & _WORD) + (b & _WORD))


def times(a: Any, b: Any, dtype: DType) -> Any:
    if not dtype.is_integer or dtype.bits < 64:
        return wrapped((_signed_word(a) if dtype.is_integer and dtype.bits == 32 else a) * b, dtype)
    a_low, b_low = a & _WORD, b & _WORD
    middle = a_low * (b_low >> 16)
    high = ((a >> 32) * b_low & _WORD) + ((b >> 32) * a_low & _WORD) + (middle >> 16)
    return _joined(high, a_low * (b_low & 0xFFFF) + ((middle & 0xFFFF) << 16))
