"""Recognises a loop that counts, so that it can be a `For`. The native passes and the writers make most of those."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from ptile.analysis.differences import difference
from ptile.cpp.reader.state import LiftState
from ptile.cpp.reader.tidy import flipped
from ptile.cpp.reader.values import Carrier, Datum
from ptile.ir.analysis import variables_in, variables_set
from ptile.ir.c_types import TypedVar, unsigned, width
from ptile.ir.early_exits import lower_exits
from ptile.ir.expr import Expr, Op, Value, Var, apply, same, select
from ptile.ir.program import Assign, Call, For, Stmt, walk
from ptile.ir.scalars import NARROW_INTS, WRAPPING

_NEVER_FAILING = frozenset({"add", "sub", "mul", "and", "or", "xor", "min", "max", "int", *NARROW_INTS, *WRAPPING})


class LoopParts(NamedTuple):
    """A loop that has been lifted and not yet emitted. Its phis start as `first`, and go round again as `following`."""

    carriers: Sequence[Carrier]
    first: Sequence[Datum]
    following: Sequence[Datum]
    head: Sequence[Stmt]
    condition: Value
    body: Sequence[Stmt]
    has_other_exits: bool


class Counting(NamedTuple):
    """The course of a loop that counts, as `range(start, stop, step)`.

    It is the true one provided that `before` holds on entry, and `each` after every trip. They fail only where the
    counter runs the wrong way, or wraps and starts again.
    """

    stop: Value
    step: Value
    before: Value
    each: Value


def as_counted(state: LiftState, loop: LoopParts) -> bool:
    """Emits the loop as a `For`, if it is one. What its head computes is moved before the loop, or into its body."""
    inside = {var for one in loop.carriers for var in (one.value, one.which, one.assigned)}
    inside |= {var for stmt in walk(lower_exits(tuple(loop.body))[0]) for var in variables_set(stmt)}
    early: list[Stmt] = []
    late: list[Stmt] = []
    for stmt in loop.head:
        is_named_value = isinstance(stmt, Assign) and all(var.definition is not None for var in stmt.targets)
        varies = not inside.isdisjoint(variables_in(stmt))
        if not (is_named_value or (isinstance(stmt, Call) and stmt.op == "check_that" and not varies)):
            return False
        (late if varies else early).append(stmt)
        inside.update(variables_set(stmt) if varies else ())
    for carrier, first, following in zip(loop.carriers, loop.first, loop.following):
        start, after = first.held_as(carrier.type).value, following.held_as(carrier.type).value
        if first.is_number and (found := _counting(carrier.value, start, loop, after, inside)):
            break
    else:
        return False
    # The counter belongs to the `For`. Its last value, which code after the loop may read, is kept beside it.
    counter, carrier.value = carrier.value, TypedVar(f"{carrier.value.name}_end", carrier.type)
    state.carry(loop.carriers, loop.first)
    state.builder.include(early)
    message = "the loop never reaches its bound: its step is 0 or has the wrong sign, or the bound has wrapped below 0"
    state.check(found.before, "operand", message, fix="test them before the loop")
    with state.builder.block() as tail:
        state.check(
            found.each, "operand", "the loop's counter wraps before it ends the loop", fix="give it a wider type"
        )
        state.carry(loop.carriers, loop.following)
    body = (*late, *loop.body, *tail)
    state.builder.emit(For(counter, start, found.stop, found.step, body, location=state.draft.here))
    return True


def _looked_through(value: Value, inside: Container[Var]) -> Value:
    while isinstance(value, Var) and value in inside and value.definition is not None:
        value = value.definition
    return value


def _is_mask(value: Value) -> bool:
    return isinstance(value, Op) and value.name == "and" and any(same(value.args[1], (1 << n) - 1) for n in (8, 16, 32))


def _unwrapped(value: Value, counter: TypedVar, inside: Container[Var]) -> Value:
    """A sum that is equal to the value modulo the counter's range, as long as each wrap is no narrower than that."""
    value = _looked_through(value, inside)
    if isinstance(value, Op):
        bits = NARROW_INTS.get(value.name) or (_is_mask(value) and int(value.args[1]).bit_length())
        if bits and bits >= width(counter.type):
            return _unwrapped(value.args[0], counter, inside)
        if (name := WRAPPING.get(value.name, value.name)) in ("add", "sub"):
            return apply(name, *(_unwrapped(arg, counter, inside) for arg in value.args))
    return value


def _invariant(value: Value, inside: Container[Var]) -> Value | None:
    """The value in terms of what is known before the loop, if it can safely be computed there."""
    value = _looked_through(value, inside)
    if not isinstance(value, Op):
        return None if isinstance(value, Var) and value in inside else value
    args = [_invariant(arg, inside) for arg in value.args]
    is_safe = value.name in _NEVER_FAILING and all(arg is not None for arg in args)
    return Op(value.name, tuple(arg for arg in args if arg is not None), value.kind) if is_safe else None


def _counting(
    counter: TypedVar, start: Value, loop: LoopParts, following: Value, inside: Container[Var]
) -> Counting | None:
    """`following` is the counter's next value, and `inside` has the variables that the loop assigns."""
    condition, has_other_exits = _looked_through(loop.condition, inside), loop.has_other_exits
    if not isinstance(condition, Op) or condition.name not in ("lt", "le") or counter.kind != "int":
        return None
    sides = [_looked_through(side, inside) for side in condition.args]
    is_u64 = any(isinstance(side, Expr) and flipped(side) is not None for side in sides)
    if is_u64:
        sides = [_looked_through(side, inside) for side in map(flipped, sides) if side is not None]
    is_widened = not is_u64 and counter.type == "i32" and same(sides[0], unsigned(counter, "i32"))
    if len(sides) != 2 or not (is_widened or any(side is counter for side in sides)):
        return None
    step = _invariant(difference(_unwrapped(following, counter, inside), counter), inside)
    if step is None:
        return None
    if not isinstance(step, Expr) and step >= 1 << width(counter.type) - 1:
        step -= 1 << width(counter.type)
    if is_widened and not isinstance(step, Expr) and step > 0 and not isinstance(start, Expr) and start >= 0:
        sides[0] = counter  # it is never negative
    if not any(side is counter for side in sides):
        return None
    direction = 1 if sides[0] is counter else -1
    bound = sides[direction == 1]
    if (fixed := _invariant(bound, inside)) is None or (not isinstance(step, Expr) and step * direction <= 0):
        return None
    stop = fixed + direction * (condition.name == "le")
    is_narrow = width(counter.type) < 32
    if (has_other_exits and (isinstance(step, Expr) or is_narrow or (is_u64 and isinstance(stop, Expr)))) or (
        is_narrow and not same(step, 1)
    ):
        return None
    if is_u64:
        if direction < 0 or (not isinstance(stop, Expr) and stop < 0):
            return None
        before = fixed >= 0
        stop = select(start < 0, start, stop)
    else:
        before = True
    if isinstance(step, Expr):
        before &= (step * direction > 0) | (start * direction >= stop * direction)
        step = apply("max" if direction > 0 else "min", step, direction)
    is_exact = same(difference(_looked_through(following, inside), counter), step)
    return Counting(stop, step, before, is_exact or following == counter + step)
