"""What the lifter knows of an LLVM value, and the variables that carry such a value across joins and round loops."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from ptile.ir.c_types import TypedVar, kind_of_type, narrowed
from ptile.ir.expr import Expr, Op, Value, Var, all_of, any_of, apply, cast, pick, same, select
from ptile.ir.records import Frozen
from ptile.ir.scalars import NARROW_INTS


class Base(NamedTuple):
    """What a pointer points into: an array argument, a variable in memory, a tile, or for a plain number nothing.

    `key` tells it from others of its kind, and is the same each time that a function is lifted.
    """

    kind: Literal["number", "argument", "object", "tile"]
    key: str = ""


NUMBER = Base("number")
NO_BASE = -1  # the `which` of a plain number


class Outline(NamedTuple):
    """What is known of a `Datum` before the kernel runs."""

    bases: frozenset[Base] = frozenset()
    offsets: range | None = None
    may_be_unset: bool = False

    def joined(self, other: "Outline") -> "Outline":
        spans = [span for span in (self.offsets, other.offsets) if span]
        offsets = None
        if spans:
            low, high = min(span[0] for span in spans), max(span[-1] for span in spans)
            step = math.gcd(*(span[0] - low for span in spans), *(span.step for span in spans if len(span) > 1))
            offsets = range(low, high + 1, step or 1)
        return Outline(self.bases | other.bases, offsets, self.may_be_unset or other.may_be_unset)


class Datum(Frozen):
    """A number or a pointer. `value` is held as the `type` of `ir.c_types`; for a pointer it is an offset in bytes.

    A pointer points into one of `bases`, and `which` is the number of that one. An integer that was made from a pointer
    keeps them, so it can become that pointer again. `offsets` has every offset that a pointer to a variable may have.
    `assigned` is false where the program has not set the value. That is harmless until something computes with it.
    """

    value: Value
    type: str
    bases: frozenset[Base] = frozenset({NUMBER})
    which: Value = NO_BASE
    offsets: range | None = None
    assigned: Value = True

    @staticmethod
    def unset(type: str) -> "Datum":
        return Datum(zero(type), type, frozenset(), assigned=False)

    @property
    def is_number(self) -> bool:
        return self.bases <= {NUMBER}

    @property
    def outline(self) -> Outline:
        return Outline(self.bases, self.offsets, self.assigned is not True)

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(part, Var | Op) for part in (self.value, self.which, self.assigned))

    def held_as(self, type: str) -> "Datum":
        """The same bits, with or without a sign."""
        return self if type == self.type else replace(self, value=narrowed(self.value, type), type=type)


def zero(type: str) -> Value:
    return cast(0, kind_of_type(type) or "int")


def _outline(data: Iterable[Datum]) -> Outline:
    outline = Outline()
    for datum in data:
        outline = outline.joined(datum.outline)
    return outline


def chosen(index: Value, options: Sequence[Datum]) -> Datum:
    """`options[index]`, where the index lies in range. A bool chooses the second of two when it is true."""

    def one(values: list[Value]) -> Value:
        is_condition = isinstance(index, Expr) and index.kind == "bool"
        return select(index, values[1], values[0]) if is_condition else pick(index, values)

    model = max(options, key=lambda option: (bool(option.bases), isinstance(option.value, Expr)))
    outline = _outline(options)
    value = one([option.held_as(model.type).value for option in options])
    which = one([option.which if option.bases else model.which for option in options])
    return Datum(value, model.type, outline.bases, which, outline.offsets, one([option.assigned for option in options]))


def either(condition: Value, then: Datum, otherwise: Datum) -> Datum:
    """`condition ? then : otherwise`. The analyses know the bounds of a minimum or a maximum, so it is made one."""
    result = chosen(condition, [otherwise, then])
    test = condition.definition if isinstance(condition, Var) else condition
    if result.type == "i1" and (then.value is True or otherwise.value is False):
        both = any_of(condition, otherwise.value) if then.value is True else all_of(condition, then.value)
        return replace(result, value=both)
    if isinstance(test, Op) and test.name in ("lt", "le") and result.is_number and kind_of_type(result.type) == "int":
        for type in (result.type.removeprefix("u"), without_sign(result.type)):
            pair = then.held_as(type).value, otherwise.held_as(type).value
            if same(test.args, pair) or same(test.args, pair[::-1]):
                return replace(result, value=apply("min" if same(test.args, pair) else "max", *pair), type=type)
    return result


def without_sign(type: str) -> str:
    return f"u{type}" if type in ("i8", "i16", "i32") else type


class Carrier:
    """The variables that hold one phi or one cell of memory. Those that nothing reads are pruned later."""

    def __init__(self, name: str, type: str) -> None:
        self.type, self.value = type, TypedVar(name, type)
        self.which, self.assigned = Var(f"{name}_base"), Var(f"{name}_set", "bool")

    def assignments(self, datum: Datum) -> list[tuple[Var, Value]]:
        pairs: list[tuple[Var, Value]] = [(self.value, datum.held_as(self.type).value), (self.assigned, datum.assigned)]
        return [*pairs, (self.which, datum.which)] if datum.bases and self.type == "i64" else pairs

    def read(self, outline: Outline) -> Datum:
        which = NO_BASE if outline.bases <= {NUMBER} else self.which
        assigned = self.assigned if outline.may_be_unset else True
        return Datum(self.value, self.type, outline.bases, which, outline.offsets, assigned)

    def merged(self, data: Sequence[Datum]) -> Datum:
        """The value after a join, where each way in has assigned one of these. A constant that all share stays one."""
        datum = self.read(_outline(data))
        values = [other.held_as(self.type).value for other in data if other.bases]
        if values and not isinstance(values[0], Var | Op) and all(same(values[0], value) for value in values):
            return replace(datum, value=values[0])
        return datum


def exact_quotient(value: Value, divisor: int) -> Value | None:
    """`value / divisor`, if the form of the value shows that it is a multiple."""
    if divisor == 1:
        return value
    if not isinstance(value, Expr):
        return None if value % divisor else value // divisor
    if isinstance(value, Var):
        return None if value.definition is None else exact_quotient(value.definition, divisor)
    if isinstance(value, Op) and value.name in ("add", "sub"):
        a, b = (exact_quotient(arg, divisor) for arg in value.args)
        return None if a is None or b is None else a + b if value.name == "add" else a - b
    if isinstance(value, Op) and value.name == "mul":
        a, b = sorted(value.args, key=lambda arg: isinstance(arg, Expr))
        common = 1 if isinstance(a, Expr) else math.gcd(a, divisor)
        rest = exact_quotient(b, divisor // common)
        return None if rest is None else rest * (a // common)
    return None


def known_bits(value: Value, mask: int) -> int | None:
    """`value & mask`, if the form of the value shows what that is."""
    if not isinstance(value, Expr):
        return value & mask
    if isinstance(value, Var):
        return None if value.definition is None else known_bits(value.definition, mask)
    if not isinstance(value, Op):
        return None
    first, last, low = value.args[0], value.args[-1], (1 << mask.bit_length()) - 1
    if mask.bit_length() < NARROW_INTS.get(value.name, 0):
        return known_bits(first, mask)
    if value.name in ("shl", "wshl", "and") and not isinstance(last, Expr):
        kept = mask & last if value.name == "and" else mask >> last
        inner = known_bits(first, kept) if kept else 0
        return None if inner is None else inner << last * (value.name != "and")
    if value.name in ("or", "add", "wadd"):  # a sum's carries come from all the bits below
        a, b = (known_bits(arg, mask if value.name == "or" else low) for arg in value.args)
        return None if a is None or b is None else (a | b if value.name == "or" else a + b) & mask
    return None
