"""What each operation on run-time scalars means: Python's meaning within 64 bits, and the operations that C adds."""

import math
import operator
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from ptile.errors import PtileError

INT_MIN, INT_MAX = -(1 << 63), (1 << 63) - 1

# C and `.pto` files compute in narrower types. Each is also an operation, which wraps or rounds a value to that type.
NARROW_INTS = {"i8": 8, "i16": 16, "i32": 32}
NARROW_FLOATS = {"f16": (11, 15), "bf16": (8, 127), "f32": (24, 127)}  # significant bits, and the largest exponent
FLOAT_FORMATS = NARROW_FLOATS | {"f64": (53, 1023)}
WRAPPING = {"wadd": "add", "wsub": "sub", "wmul": "mul", "wshl": "shl"}  # modulo 2**64, and a shift's count modulo 64
_U64 = (1 << 64) - 1


class Overflow(PtileError):
    """The error for an integer that does not fit 64 bits."""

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


def wrapped(bits: int, value: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def _rounded(digits: int, top: int, value: float) -> float:
    size = min(abs(value), 2.0 ** (top + 1))
    if not math.isnan(size):
        unit = 2.0 ** (max(math.frexp(size)[1], 2 - top) - digits)
        size = round(size / unit) * unit
    return math.copysign(math.inf if size >= 2.0 ** (top + 1) else size, value)


def _single(value: float) -> float:
    return _rounded(*NARROW_FLOATS["f32"], value)


def _to_single(value: int) -> float:
    """One rounding. Bits that f64 would lose are gathered into one that it keeps, which settles ties."""
    size = abs(value)
    if size >> 53:
        size = (size >> 11 | bool(size & 0x7FF)) << 11
    return _single(math.copysign(size, value))


def _floor_divided_single(a: float, b: float) -> float:
    """Python's way, with each step rounded. It differs from the rounded f64 result once the quotient is large."""
    rest = _fmod(a, b)
    whole = _single(_rounding(round)(_single(_single(a - rest) / b)) - (rest != 0 and (rest < 0) != (b < 0)))
    return whole or math.copysign(0, a / b)


def _fmod(a: float, b: float) -> float:
    return math.fmod(a, b) if b and not math.isinf(a) else math.nan


def magnitude_bits(digits: int, top: int) -> int:
    """How many bits of a float format are not its sign."""
    return digits + top.bit_length()


def _bits_of(digits: int, top: int, value: float) -> int:
    """Scaled by the difference of the two biases, an f64 has the format's exponent and fraction, even if subnormal."""
    scaled, size = value * 2.0 ** (top - 1023) if math.isfinite(value) else value, magnitude_bits(digits, top)
    raw: int = struct.unpack("q", struct.pack("d", scaled))[0]
    return raw >> 53 - digits & (1 << size) - 1 | (raw >> 63 << size)


def _from_bits(digits: int, top: int, bits: int) -> float:
    size = magnitude_bits(digits, top)
    magnitude = bits & (1 << size) - 1
    is_finite = magnitude >> digits - 1 <= 2 * top
    raw = (bits >> size & 1) << 63 | magnitude << 53 - digits | (0 if is_finite else 0x7FF << 52)
    value: float = struct.unpack("d", struct.pack("Q", raw))[0]
    return value * 2.0 ** (1023 - top) if is_finite else value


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
    "wadd": lambda a, b: wrapped(64, a + b),
    "wsub": lambda a, b: wrapped(64, a - b),
    "wmul": lambda a, b: wrapped(64, a * b),
    "wshl": lambda a, b: wrapped(64, a << (b & 63)),
    "udiv": _dividing(lambda a, b: wrapped(64, (a & _U64) // (b & _U64))),  # these read 64 bits without a sign
    "umod": _dividing(lambda a, b: wrapped(64, (a & _U64) % (b & _U64))),
    "ushr": lambda a, b: wrapped(64, (a & _U64) >> (b & 63)),
    "fmod": _fmod,
    "float32": _to_single,  # these three are computed in f32 throughout
    "floordiv32": _dividing(_floor_divided_single),
    "mod32": _dividing(lambda a, b: _single(a % b)),
    **{f"{name}_bits": partial(_bits_of, *format) for name, format in FLOAT_FORMATS.items()},
    **{f"{name}_from_bits": partial(_from_bits, *format) for name, format in FLOAT_FORMATS.items()},
    **{name: partial(wrapped, bits) for name, bits in NARROW_INTS.items()},
    **{name: partial(_rounded, *format) for name, format in NARROW_FLOATS.items()},
}
