"""C's scalar types, for front ends whose scalars have a width: integers that wrap, narrow floats and bit casts.

The IR itself has only `bool`, `int` (64 bits, signed) and `float` (f64). A narrower value is held exactly in one of
those, and each function here ends with the operation that wraps or rounds its result to the type.

Types are named as in MLIR: `i1`, `i8` to `i64`, `ui8` to `ui64`, `f16`, `bf16`, `f32` and `f64`. An integer is held
with its sign unless its type starts with `u`, and a `ui64` as the signed number with the same bits. As in LLVM, it is
the operation that says whether it reads its operands as signed. `index` has 64 bits and does not wrap: its overflow
is an error.
"""

import math
from typing import NamedTuple

from ptile.ir.expr import Float, Kind, Value, Var, all_of, apply, cast, kind_of, select
from ptile.ir.scalars import FLOAT_FORMATS, INT_MAX, INT_MIN, NARROW_FLOATS, NARROW_INTS, WRAPPING, wrapped

FLOAT_TYPES = tuple(FLOAT_FORMATS)
INTEGER_BITS = {"index": 64} | {f"{sign}{bits}": bits for sign in ("i", "si", "ui") for bits in (8, 16, 32, 64)}
_WRAPPING_FORMS = {plain: name for name, plain in WRAPPING.items()}
_SIGNED = {"sdiv": "truncdiv", "srem": "truncmod", "ashr": "shr", "smin": "min", "smax": "max"}
_UNSIGNED = {"udiv": "floordiv", "urem": "mod", "lshr": "shr", "umin": "min", "umax": "max"}


def kind_of_type(type: object) -> Kind | None:
    return "bool" if type == "i1" else "float" if type in FLOAT_TYPES else "int" if type in INTEGER_BITS else None


def width(type: str) -> int:
    """The number of bits of a scalar type."""
    return 1 if type == "i1" else int(type[-2:]) if type in FLOAT_TYPES else INTEGER_BITS.get(type, 64)


class Size(NamedTuple):
    """Names a size or a stride of one of a kernel's arrays, by the array's position and an axis."""

    of: str
    position: int
    axis: int


class TypedVar(Var):
    """A parameter, or a value that a loop or branch carries, with the type that its source gave it.

    Whoever sets one must keep its value inside that type: the analysis of integers relies on it for parameters.
    """

    __slots__ = ("size_of", "type")

    def __init__(self, name: str, type: str, size_of: Size | None = None) -> None:
        super().__init__(name, kind_of_type(type) or "int")
        self.type, self.size_of = type, size_of


def narrowed(value: Value, type: str) -> Value:
    """The value, wrapped or rounded as a scalar of this type holds it."""
    if type == "i1":
        return cast(value & 1, "bool") if kind_of(value) == "int" else value
    name = type.removeprefix("s")
    if name in NARROW_INTS or name in NARROW_FLOATS:
        return apply(name, value)
    if INTEGER_BITS.get(type, 64) < 64:
        return value & (1 << INTEGER_BITS[type]) - 1
    return wrapped(64, value) if isinstance(value, int) and value > INT_MAX else value


# Integers


def signed(value: Value, type: str) -> Value:
    """Sign extension: the value's bits, read as a number with a sign."""
    if type == "i1":
        return select(value, -1, 0)
    return narrowed(value, type[1:]) if type[0] == "u" else value


def unsigned(value: Value, type: str) -> Value:
    """Zero extension: the value's bits, read as a number without a sign. A 64-bit value stays as it is."""
    return cast(value, "int") if type == "i1" or type[0] == "u" else narrowed(value, f"ui{width(type)}")


def arithmetic(name: str, a: Value, b: Value, type: str) -> Value:
    """One of LLVM's integer operations, such as `add`, `sdiv`, `urem`, `lshr` or `umin`. The result wraps."""
    bits = width(type)
    if name in ("and", "or", "xor"):
        return apply(name, a, b)
    if name in _SIGNED:
        result = apply(_SIGNED[name], signed(a, type), signed(b, type))
        return narrowed(result, type) if type == "i1" or type[0] == "u" else result
    if name in _UNSIGNED and bits < 64:
        return narrowed(apply(_UNSIGNED[name], unsigned(a, type), unsigned(b, type)), type)
    if name in ("umin", "umax"):
        return select(compare("ult" if name == "umin" else "ugt", b, a, type), b, a)
    if name in _UNSIGNED:
        return apply({"urem": "umod", "lshr": "ushr"}.get(name, name), a, b)
    may_overflow = (bits == 64 and type != "index") or (name, type) == ("mul", "ui32")
    return narrowed(apply(_WRAPPING_FORMS[name] if may_overflow else name, a, b), type)


def compare(test: str, a: Value, b: Value, type: str) -> Value:
    """One of LLVM's integer tests: `eq`, `ne`, or `lt`, `le`, `gt` or `ge` after an `s` or a `u`."""
    if test[0] == "s":
        a, b = signed(a, type), signed(b, type)
    elif test[0] == "u":  # flipping the top bit of both turns the unsigned order into the signed one
        a, b = (x ^ INT_MIN if width(type) == 64 else unsigned(x, type) for x in (a, b))
    return related(test[-2:], a, b)


def related(relation: str, a: Value, b: Value) -> Value:
    """`a` compared with `b` by `eq`, `ne`, `lt`, `le`, `gt` or `ge`."""
    return apply(relation.replace("g", "l"), b, a) if relation[0] == "g" else apply(relation, a, b)


# Conversions


def to_float(value: Value, type: str, is_u64: bool = False) -> Value:
    """An integer as a float of this type. With `is_u64`, a negative one stands for a number of 2**63 or more."""

    def converted(number: Value) -> Value:
        return apply("float32", number) if type == "f32" else narrowed(cast(number, "float"), type)

    if not is_u64:
        return converted(value)
    half = converted(apply("ushr", value, 1) | value & 1)  # the lowest bit stays, so that a tie is still told apart
    return select(value < 0, narrowed(half + half, type), converted(value))


def truncated(x: Value) -> Value:
    """A float as an integer. A compiler may compute it where a `select` drops it, so one out of range is no error."""
    return cast(select(all_of(x >= -(2.0**63), x < 2.0**63), x, Float(0.0)), "int")


def to_integer(x: Value, type: str, is_unsigned: bool = False) -> Value:
    """A float as an integer of this type, rounded toward zero."""
    if is_unsigned and width(type) == 64:  # the difference is exact in f32 too
        return select(x >= 2.0**63, truncated(apply("sub", x, 2.0**63)) ^ INT_MIN, truncated(x))
    return narrowed(truncated(x), type)


def bit_cast(value: Value, source: str, type: str) -> Value:
    """The same bits as another type of the same width."""
    bits = apply(f"{source}_bits", value) if source in FLOAT_TYPES else value
    if type in FLOAT_TYPES:
        return apply(f"{type}_from_bits", bits)
    return bits if source in FLOAT_TYPES and type[0] != "u" else narrowed(bits, type)


# Floats. The caller rounds each result with `narrowed`.


def ratio(a: Value, b: Value) -> Value:
    """C's division of floats: dividing by zero gives an infinity or a NaN."""
    by_zero = apply("eq", b, 0)
    infinite = apply("mul", a, select(apply("f64_bits", b) < 0, Float(-math.inf), Float(math.inf)))
    return infinite if by_zero is True else select(by_zero, infinite, apply("truediv", a, b))


def root(x: Value) -> Value:
    """C's `sqrt`, which gives NaN for a negative number."""
    return apply("sqrt", select(apply("lt", x, 0), Float(math.nan), x))
