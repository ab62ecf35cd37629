"""Compares an integer with a float as Python does, exactly, where the IR would first convert the integer."""

import math
import operator
from typing import Any

from ptile.ir.context import require
from ptile.ir.expr import Expr, Value, cast, constant, kind_of, lift, select

COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_BEYOND = 2.0**63  # the least float that is no 64-bit integer
_ALWAYS_EXACT = 1 << 24  # in f32 too


def compared(name: str, first: Any, second: Any) -> Value:
    """One operand is an integer and the other a float.

    A constant float has an integer that can stand in for it. With one that only the run knows, converting the integer
    can change the result only if it rounds to that very float, and then the run stops.
    """
    whole, real = lift(first), lift(second)
    if kind_of(whole) == "float":
        whole, real, name = real, whole, _MIRRORED[name]
    compare = COMPARISONS[name]
    if (known := constant(real)) is not None:
        if not -_BEYOND <= known < _BEYOND or (name in ("eq", "ne") and known % 1):
            return bool(compare(0, known))
        return compare(whole, math.ceil(known) if name in ("lt", "ge") else math.floor(known))  # type: ignore[no-any-return]
    if isinstance(whole, Expr) or abs(whole) > _ALWAYS_EXACT:
        is_exact = select(real < _BEYOND, cast(real, "int") == whole, False)
        message, fix = "{} cannot be told from the float that it is compared with", "convert one with int() or float()"
        require(select(cast(whole, "float") == real, is_exact, True), "operand", "comparison", message, whole, fix=fix)
    return compare(cast(whole, "float"), real)  # type: ignore[no-any-return]
