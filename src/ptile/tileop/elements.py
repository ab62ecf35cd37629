"""Arithmetic on single elements, on the scalar pipe. Integers wrap, although a run-time scalar may not overflow."""

from typing import Any

from ptile.ir.expr import apply
from ptile.machine.dtypes import DType


def wrapped(value: Any, dtype: DType) -> Any:
    """A scalar result as an element can take it: an integer keeps its low bits."""
    return value & (1 << dtype.bits) - 1 if dtype.is_integer and dtype.bits < 64 else value


def plus(a: Any, b: Any, dtype: DType) -> Any:
    return wrapped(apply("wadd", a, b), dtype) if dtype.is_integer else a + b


def times(a: Any, b: Any, dtype: DType) -> Any:
    return wrapped(apply("wmul", a, b), dtype) if dtype.is_integer else a * b
