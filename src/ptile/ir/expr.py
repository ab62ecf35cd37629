"""Run-time scalars.

A `Value` is a Python int (or bool) where it is known at compile time and an `Expr` where it is not. Both take Python's
operators, so the same arithmetic serves either, and what is constant folds by itself. `==` builds an expression too:
compare structure with `same`.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, Literal, NoReturn, TypeAlias, TypeGuard

import numpy as np

from ptile.errors import PtileError
from ptile.ir.context import active, require
from ptile.ir.scalars import FLOAT_FORMATS, OPERATIONS, fit

Kind = Literal["bool", "int", "float"]
_LARGEST_TREE = 400  # nodes; a larger expression is computed into a variable, so that cost stays linear
_DEEPEST_TREE = 40


def _operator(name: str, swap: bool = False) -> Callable[[Expr, Number], Value]:
    def method(self: Expr, other: Number) -> Value:
        if not is_number(other):
            return NotImplemented  # type: ignore[no-any-return]
        return apply(name, other, self) if swap else apply(name, self, other)

    return method


class Expr:
    """A scalar that is known only when the kernel runs."""

    __slots__ = ("kind",)
    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators
    __hash__ = object.__hash__
    kind: Kind
    size = depth = 1

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]

    def __pow__(self, exponent: Number) -> Value:
        if isinstance(exponent, int) and 0 <= exponent <= 64 and self.kind != "float":
            return product([self] * exponent)
        return _power(self, exponent) if is_number(exponent) else NotImplemented

    def __rpow__(self, base: Number) -> Value:
        return apply("shl", 1, self) if same(base, 2) and self.kind != "float" else _power(base, self)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __pos__(self) -> Value:
        return self + 0

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __invert__(self) -> Value:
        return self ^ -1

    def __divmod__(self, other: Number) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self, other: Number) -> tuple[Value, Value]:
        return apply("floordiv", other, self), apply("mod", other, self)

    def __floor__(self) -> Value:
        return cast(apply("floor", self) if self.kind == "float" else self, "int")

    def __ceil__(self) -> Value:
        return -cast(apply("floor", -self), "int") if self.kind == "float" else cast(self, "int")

    def __trunc__(self) -> Value:
        return cast(self, "int")

    def __round__(self) -> Value:
        return cast(apply("rint", self) if self.kind == "float" else self, "int")

    def __bool__(self) -> NoReturn:
        message = f"`{self}` is known only at run time, and this code needs its truth at compile time"
        fix = "test it with `if`, `while`, `and`, `or` or `not` in a function whose source ptile can read"
        raise PtileError("syntax", message, fix)

    def __index__(self) -> NoReturn:
        message = f"`{self}` is known only at run time, and this code needs its value at compile time"
        raise PtileError("syntax", message, "use a constant or a parameter annotated pt.Const, or loop with `for`")

    __float__ = __index__


Value: TypeAlias = int | Expr
Number: TypeAlias = int | float | Expr


class Var(Expr):
    """A scalar variable. One with a `definition` is assigned once; others carry values round loops and out
    of branches.
    """

    __slots__ = ("definition", "name")

    def __init__(self, name: str, kind: Kind = "int", definition: Expr | None = None) -> None:
        self.name, self.kind, self.definition = name, kind, definition

    def __repr__(self) -> str:
        return self.name or "value"


class Float(Expr):
    """A floating-point constant."""

    __slots__ = ("value",)

    def __init__(self, value: float) -> None:
        self.value, self.kind = value, "float"

    def __repr__(self) -> str:
        return repr(self.value)


class Op(Expr):
    """An operation on scalars: one of `scalars.OPERATIONS`, `select(condition, a, b)` or `pick(index, *options)`."""

    __slots__ = ("args", "depth", "name", "size")

    def __init__(self, name: str, args: tuple[Value, ...], kind: Kind) -> None:
        self.name, self.args, self.kind = name, args, kind
        self.size = self.depth = 1
        for arg in args:
            if isinstance(arg, Expr):
                self.size += arg.size
                self.depth = arg.depth + 1 if arg.depth >= self.depth else self.depth

    def __repr__(self) -> str:
        if self.name in SYMBOLS:
            return f" {SYMBOLS[self.name]} ".join(f"({arg})" if isinstance(arg, Op) else f"{arg}" for arg in self.args)
        return f"{self.name}({', '.join(map(repr, self.args))})"


SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%", "truediv": "/", "shl": "<<", "shr": ">>"}
SYMBOLS |= {"and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_COMPARISONS = ("lt", "le", "eq", "ne")
_RESULTS: dict[str, Kind] = {"float32": "float", **dict.fromkeys(_COMPARISONS, "bool")}  # unlike their operands
_RESULTS |= {f"{name}_bits": "int" for name in FLOAT_FORMATS}
_RESULTS |= {f"{name}_from_bits": "float" for name in FLOAT_FORMATS}
_BITWISE = ("and", "or", "xor")
_OF_TWO_INTEGERS = {name: _RESULTS.get(name, "int") for name in (*SYMBOLS, "min", "max") if name != "truediv"}
_NUMBERS = int, Expr, numbers.Real, np.bool_  # the abstract class is slow to test


def is_number(value: object) -> bool:
    if isinstance(value, _NUMBERS):
        return True
    return isinstance(value, np.generic) and type(value).__module__ == "ml_dtypes"


def lift(value: Any) -> Value:
    """Any Python or NumPy number as a `Value`."""
    if type(value) is int or type(value) is bool or isinstance(value, Expr):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    return int(value) if isinstance(value, numbers.Integral) else Float(float(value))


def integer(value: object, what: str) -> Value:
    if is_number(value) and kind_of(lifted := lift(value)) != "float":
        return cast(lifted, "int")
    raise PtileError("operand", f"{what} must be an integer, not {value!r}", "divide with // or convert with int()")


def kind_of(value: Value) -> Kind:
    return value.kind if isinstance(value, Expr) else "bool" if isinstance(value, bool) else "int"


def widest(*kinds: Kind) -> Kind:
    return "float" if "float" in kinds else "int" if "int" in kinds else "bool"


def constant(value: Value) -> int | float | None:
    return value.value if isinstance(value, Float) else None if isinstance(value, Expr) else value


def cast(value: Value, kind: Kind) -> Value:
    if kind_of(value) == kind:
        return value
    return apply("ne", value, 0) if kind == "bool" else _build(kind, (value,), kind)


def same(a: object, b: object) -> bool:
    """Whether two values, or tuples of them, are certain to be equal."""
    if type(a) is int and type(b) is int:
        return a == b
    if isinstance(a, Op) and isinstance(b, Op):
        return a is b or (a.name == b.name and a.size == b.size and same(a.args, b.args))
    if isinstance(a, Float) and isinstance(b, Float):
        return a.value.hex() == b.value.hex()
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return a is b or (not isinstance(a, Expr) and not isinstance(b, Expr) and a == b)


def evaluated(get: Callable[[Var, int], Any], value: Value) -> Any:
    """The number that a value has. `get` gives that of a variable, and is called like a dict's, with the default 0."""
    if isinstance(value, Var):
        return get(value, 0)
    if type(value) is not Op:
        return value.value if type(value) is Float else value
    args = value.args
    if value.name == "select":
        return evaluated(get, args[1] if evaluated(get, args[0]) else args[2])
    if value.name == "pick":
        return evaluated(get, args[1 + evaluated(get, args[0])])
    if len(args) == 2:
        return OPERATIONS[value.name](evaluated(get, args[0]), evaluated(get, args[1]))
    return OPERATIONS[value.name](evaluated(get, args[0]))


def _is_integer(value: Number) -> TypeGuard[Value]:
    return type(value) is int or (isinstance(value, Expr) and value.kind == "int")


def apply(name: str, *operands: Number) -> Value:
    """An operation of `scalars.OPERATIONS`, with Python's promotion of bool to int to float."""
    if name in _OF_TWO_INTEGERS and _is_integer(a := operands[0]) and _is_integer(b := operands[1]):  # most are
        simpler = _simplify(name, a, b)
        return _build(name, (a, b), _OF_TWO_INTEGERS[name]) if simpler is None else simpler
    args = tuple(map(lift, operands))
    kind = widest(*(kinds := [*map(kind_of, args)]))
    if name in ("truediv", "pow"):
        kind = "float"
    elif kind == "float" and name in (*_BITWISE, "shl", "shr"):
        raise PtileError("operand", f"`{SYMBOLS[name]}` needs integers, not a float", "convert it with int()")
    elif kind == "bool" and name not in _BITWISE:
        kind = "int"
    if kinds.count(kind) < len(kinds):
        args = tuple(cast(arg, kind) for arg in args)
    if kind != "float" and len(args) == 2 and (simpler := _simplify(name, *args)) is not None:
        return simpler
    return _build(name, args, _RESULTS.get(name, kind))


def _power(*operands: Number) -> Value:
    """It is exact for integers. A negative exponent makes Python's result a float, so it must be a constant."""
    base, exponent = map(lift, operands)
    if "float" in (kind_of(base), kind_of(exponent)) or (isinstance(exponent, int) and exponent < 0):
        return apply("pow", base, exponent)
    fix = "make the base a float, as in 10.0 ** n"
    require(exponent >= 0, "operand", "**", "an integer is raised to the negative power {}", exponent, fix=fix)
    bits = minimum(exponent, 64 + exponent % 2)  # only 0, 1 and -1 have higher powers that fit
    result: Value = 1
    for bit in range(7):  # a square is taken only if a higher bit needs it, so nothing overflows unless the result does
        result, base = result * select(bits >> bit & 1, base, 1), base * select(bits >> bit + 1, base, 1)
        if isinstance(base, Op) and (context := active.get()):
            base = context.hold(base)
    return result


def _build(name: str, args: tuple[Value, ...], kind: Kind) -> Value:
    known = [*map(constant, args)]
    if name in OPERATIONS and None not in known:
        return lift(OPERATIONS[name](*known))
    node = Op(name, tuple(map(fit, args)), kind)
    if (node.size > _LARGEST_TREE or node.depth > _DEEPEST_TREE) and (context := active.get()):
        return context.hold(node)
    return node


def _simplify(name: str, a: Value, b: Value) -> Value | None:
    if name in ("add", "mul", "and", "or") and not isinstance(a, Expr):
        a, b = b, a
    if isinstance(b, bool):
        return {"and": a if b else False, "or": True if b else a}.get(name)
    if isinstance(b, int):
        if (name, b) in (("add", 0), ("sub", 0), ("mul", 1), ("floordiv", 1)):
            return a
        return 0 if (name, b) in (("mul", 0), ("mod", 1)) else None
    if name in (*_COMPARISONS, "min", "max") and same(a, b):
        return name in ("le", "eq") if name in _COMPARISONS else a
    return None


def negate(condition: Value) -> Value:
    return _build("not", (cast(condition, "bool"),), "bool")


def select(condition: Value, a: Value, b: Value) -> Value:
    if not isinstance(condition, Expr):
        return a if condition else b
    kind = widest(kind_of(a), kind_of(b))
    a, b = cast(a, kind), cast(b, kind)
    return a if same(a, b) else _build("select", (cast(condition, "bool"), a, b), kind)


def pick(index: Value, options: Sequence[Value]) -> Value:
    """`options[index]`, where the index is known to lie in range."""
    if not isinstance(index, Expr):
        return options[index]
    kind = widest(*map(kind_of, options))
    options = [cast(option, kind) for option in options]
    return options[0] if all(same(options[0], o) for o in options) else _build("pick", (index, *options), kind)


def defined(value: Value, assigned: Value) -> Value:
    """A value that it is an error to use unless `assigned` holds."""
    return value if assigned is True else Op("defined", (value, assigned), kind_of(value))


def minimum(*values: Number) -> Value:
    return reduce(lambda a, b: apply("min", a, b), map(lift, values))


def maximum(*values: Number) -> Value:
    return reduce(lambda a, b: apply("max", a, b), map(lift, values))


def product(values: Iterable[Value]) -> Value:
    return reduce(lambda a, b: a * b, (1, *values))


def all_of(*conditions: Value) -> Value:
    return reduce(lambda a, b: apply("and", a, b), [True, *[each for each in conditions if each is not True]])


def any_of(*conditions: Value) -> Value:
    return reduce(lambda a, b: apply("or", a, b), [False, *[each for each in conditions if each is not False]])


def ceil_div(value: Any, unit: Any) -> Any:
    return (value + (unit - 1)) // unit


def ceil_to(value: Value, unit: int) -> Value:
    count: Value = ceil_div(value, unit)
    return count * unit
