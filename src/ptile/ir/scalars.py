"""What each operation on run-time scalars means: Python's meaning, within 64 bits."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ptile.errors import PtileError

INT_MIN, INT_MAX = -(1 << 63), (1 << 63) - 1

# `.pto` files compute in narrower types. Each is also an operation, which wraps or rounds a value to that type.
NARROW_INTS = {"i8": 8, "i16": 16, "i32": 32}
NARROW_FLOATS = {"f16": (11, 15), "bf16": (8, 127), "f32": (24, 127)}  # significant bits, and the largest exponent


class Overflow(PtileError):
    def __init__(self, what: object) -> None:
        message = f"the integer {what} overflows 64 bits"
        super().__init__("limit", message, "keep offsets, sizes and counters between -2**63 and 2**63 - 1")

    def of_address(self) -> PtileError:
        """The same fault, where the number was to be an offset."""
        return PtileError("out-of-bounds", self.message, self.fix, self.location)


def fit(value: Any) -> Any:
    if type(value) is int and not INT_MIN <= value <= INT_MAX:
        raise Overflow(value)
    return value


def _dividing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def divide(a: Any, b: Any) -> Any:
        if b == 0:
            raise PtileError("operand", f"{a} is divided by zero", "test the divisor with `if` first")
        return fit(function(a, b))

    return divide


def _count(count: int) -> int:
    if count < 0:
        raise PtileError("operand", f"the shift count {count} is negative", "shift the other way")
    return min(count, 64)


def _to_int(value: float) -> int:
    if not math.isfinite(value):
        raise PtileError("operand", f"{value} has no integer value", "test for it with `if` first")
    return int(fit(int(value)))


def _power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (ValueError, OverflowError):
        raise PtileError("operand", f"{base} ** {exponent} has no finite real value", "test the base first") from None


def _defined(value: Any, assigned: bool) -> Any:
    if not assigned:
        message = "a variable is read that no branch or loop iteration has assigned"
        raise PtileError("uninitialized", message, "give it a value before the `if` or the loop")
    return value


def _rounding(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


def _quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _wrapped(bits: int, value: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def _rounded(digits: int, top: int, value: float) -> float:
    size = min(abs(value), 2.0 ** (top + 1))
    if not math.isnan(size):
        unit = 2.0 ** (max(math.frexp(size)[1], 2 - top) - digits)
        size = round(size / unit) * unit
    return math.copysign(math.inf if size >= 2.0 ** (top + 1) else size, value)


# `select` and `pick` evaluate only the operand that they choose, so the engines handle those two themselves.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: fit(a + b),
    "sub": lambda a, b: fit(a - b),
    "mul": lambda a, b: fit(a * b),
    "floordiv": _dividing(operator.floordiv),
    "mod": _dividing(operator.mod),
    "truncdiv": _dividing(_quotient),  # as in C
    "truncmod": _dividing(lambda a, b: a - _quotient(a, b) * b),
    "truediv": _dividing(operator.truediv),
    "pow": _power,
    "sqrt": lambda a: _power(a, 0.5) if a < 0 else math.sqrt(a),
    "neg": lambda a: fit(-a),
    "abs": lambda a: fit(abs(a)),
    "min": min,
    "max": max,
    "shl": lambda a, b: fit(a << _count(b)),
    "shr": lambda a, b: a >> _count(b),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.not_,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "floor": _rounding(math.floor),
    "rint": _rounding(round),
    "int": _to_int,
    "float": float,
    "defined": _defined,
    **{name: partial(_wrapped, bits) for name, bits in NARROW_INTS.items()},
    **{name: partial(_rounded, *format) for name, format in NARROW_FLOATS.items()},
}
