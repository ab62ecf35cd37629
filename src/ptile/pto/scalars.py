"""What the reader and the writer both know about scalars."""

import math
from typing import NamedTuple

from ptile.ir.expr import Float, Kind, Op, Value, Var, all_of, apply, cast, constant, kind_of, same, select
from ptile.ir.program import IDENTITY
from ptile.ir.scalars import NARROW_FLOATS, NARROW_INTS

FLOAT_TYPES = (*NARROW_FLOATS, "f64")
INTEGER_BITS = {"index": 64} | {f"{sign}{bits}": bits for sign in ("i", "si", "ui") for bits in (8, 16, 32, 64)}
SESSION, EVENT = "!pto.async_session", "!pto.async_event"
INTEGER_BITS |= {SESSION: 64, EVENT: 64}  # in the IR, these handles are integers
WIDEST: dict[Kind, str] = {"bool": "i1", "int": "index", "float": "f64"}
PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}  # Python's comparisons of floats


def kind_of_type(type: object) -> Kind | None:
    return "bool" if type == "i1" else "float" if type in FLOAT_TYPES else "int" if type in INTEGER_BITS else None


def narrowed(value: Value, type: str) -> Value:
    """The value as a scalar of this type holds it: integers are signed unless their type says otherwise."""
    if type == "i1":
        return cast(value & 1, "bool") if kind_of(value) == "int" else value
    name = type.removeprefix("s")
    if name in NARROW_INTS or name in NARROW_FLOATS:
        return apply(name, value)
    return value & (1 << INTEGER_BITS[type]) - 1 if INTEGER_BITS.get(type, 64) < 64 else value


def ratio(a: Value, b: Value) -> Value:
    """`arith.divf`: dividing by zero gives an infinity or a NaN."""
    by_zero, infinite = apply("eq", b, 0), apply("mul", a, math.inf)
    return infinite if by_zero is True else select(by_zero, infinite, apply("truediv", a, b))


def truncated(x: Value) -> Value:
    """`arith.fptosi`. MLIR computes it even where a `select` drops it, so a float out of range is no error."""
    return cast(select(all_of(x >= -(2.0**63), x < 2.0**63), x, Float(0.0)), "int")


def root(x: Value) -> Value:
    """`math.sqrt`, which gives NaN for a negative number."""
    return apply("sqrt", select(apply("lt", x, 0), Float(math.nan), x))


def unguarded(node: Op) -> Op:
    """The plain operation, if this is what `ratio`, `truncated` or `root` makes of one."""
    inner = node.args[-1]
    if not isinstance(inner, Op):
        return node
    if (node.name, inner.name) == ("select", "truediv"):
        return inner if same(node, ratio(*inner.args)) else node
    if inner.name == "select" and node.name in ("int", "sqrt"):
        operand, guarded = (inner.args[1], truncated) if node.name == "int" else (inner.args[2], root)
        return Op(node.name, (operand,), node.kind) if same(node, guarded(operand)) else node
    return node


class Size(NamedTuple):
    """`shape[axis]` or `strides[axis]` of the kernel's array at this position."""

    of: str
    position: int
    axis: int


class TypedVar(Var):
    """A parameter, or a value that a loop or branch carries, with the type that its file gave it."""

    __slots__ = ("size_of", "type")

    def __init__(self, name: str, type: str, size_of: Size | None = None) -> None:
        super().__init__(name, kind_of_type(type) or "int")
        self.type, self.size_of = type, size_of


class Signs:
    """Knows which integers cannot be negative. For those, C's division is Python's."""

    def __init__(self) -> None:
        self._known: set[Var] = set(IDENTITY)

    def learn(self, var: Var, *sources: Value) -> None:
        """The variable is not negative if none of these is."""
        if all(map(self.holds, sources)):
            self._known.add(var)

    def holds(self, value: Value) -> bool:
        if not isinstance(value, Op):
            number = constant(value)
            return value in self._known if number is None else number >= 0
        if value.name in ("add", "mul", "min", "floordiv", "truncdiv", "or", "xor", "shl", "shr"):
            return all(map(self.holds, value.args))
        if value.name in ("max", "and"):
            return any(map(self.holds, value.args))
        if value.name in ("mod", "select"):
            return all(map(self.holds, value.args[1:]))
        return value.name == "truncmod" and self.holds(value.args[0])
