"""The values that meet where the paths of a run do: after a branch, at the top of a loop, or at a later block."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ptile.errors import PtileError
from ptile.ir.c_types import TypedVar
from ptile.ir.early_exits import Handover
from ptile.ir.expr import Value, Var, same, select
from ptile.ir.join_values import Join, Mismatch, joined
from ptile.ir.program import Body, If
from ptile.ir.tensor import GlobalTensor, View
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.tree import Argument
from ptile.pto.syntax.types import Type

if TYPE_CHECKING:
    from ptile.pto.reader.state import Reader

_CHOICE_FIX = "only numbers, tiles of one type, and views of one layout can depend on a run-time path"


@dataclass(frozen=True)
class ChosenView:
    """A pointer or a view into whichever of several arrays the run has chosen.

    The IR has none, so an operation on one is read once for each array, in a branch. `which` is the chosen one's place
    in `Reader.arrays`, `options` are the places that it may be, and the source of `view` means nothing.
    """

    which: Value
    options: tuple[int, ...]
    view: View


def options_of(r: Reader, values: Iterable[Any]) -> tuple[int, ...]:
    """The arrays that any of these values may point into."""
    views = (_as_chosen(r, value) for value in values if isinstance(value, GlobalTensor | ChosenView))
    return tuple(sorted({option for view in views for option in view.options}))


def _as_chosen(r: Reader, value: GlobalTensor | ChosenView) -> ChosenView:
    if isinstance(value, ChosenView):
        return value
    number = r.arrays.index(value.view.source)
    return ChosenView(number, (number,), value.view)


def in_array(r: Reader, view: View, number: int) -> GlobalTensor:
    return GlobalTensor.of(replace(view, source=r.arrays[number]))


def merged(r: Reader, values: Sequence[Any], join: Join) -> Any:
    """A value like all of these, in which the numbers at each position are replaced with their `join`."""
    are_views = all(isinstance(value, GlobalTensor | ChosenView) for value in values)
    try:
        if not are_views or len(options := options_of(r, values)) == 1:
            return joined(values, join)
        view = joined([in_array(r, value.view, options[0]) for value in values], join).view
        return ChosenView(join(*(_as_chosen(r, value).which for value in values)), options, view)
    except Mismatch as mismatch:
        raise PtileError("operand", f"a run-time path cannot choose this: {mismatch}", _CHOICE_FIX) from None


def variable(name: str, type: Type) -> Var:
    name = "" if name[:1].isdigit() else name.replace("#", "_")
    return TypedVar(name, type) if isinstance(type, str) and kind_of_type(type) else Var(name)


def met(r: Reader, argument: Argument, values: Sequence[Any], ends: Sequence[Handover]) -> Any:
    """One value from each path. Each number that differs becomes a variable, which the path's end sets."""

    def join(*numbers: Value) -> Value:
        if all(same(numbers[0], other) for other in numbers[1:]):
            return numbers[0]
        var = variable(*argument)
        r.bounds.learn(var, *numbers)
        for end, number in zip(ends, numbers):
            end.add(var, number)
        return var

    return merged(r, values, join)


def branch(
    r: Reader, condition: Value, arms: Sequence[Callable[[], Sequence[Any]]], results: list[Argument]
) -> list[Any]:
    """Reads both arms, and joins what they give. `results` is looked at only after they have been read."""
    place, bodies, given = r.location, [], []
    for arm in arms:
        with r.builder.block() as body:
            given.append(arm())
        bodies.append(body)
    if not any(bodies):
        return [merged(r, pair, partial(select, condition)) for pair in zip(*given)]
    ends = Handover(), Handover()
    values = [met(r, result, pair, ends) for result, pair in zip(results, zip(*given))]
    then, orelse = ((*body, *end.statements(place)) for body, end in zip(bodies, ends))
    r.builder.emit(If(condition, then, orelse, location=place))
    return values


def carried(r: Reader, arguments: Sequence[Argument], first: Sequence[Any], fixed: Sequence[bool] = ()) -> list[Any]:
    """A loop's values, with a variable for each number that may change. Gives those their first values."""
    start = Handover()

    def begin(argument: Argument, value: Value) -> Value:
        return start.add(variable(*argument), value)

    values = []
    for position, (argument, value) in enumerate(zip(arguments, first)):
        if position >= len(fixed) or not fixed[position]:
            if isinstance(value, GlobalTensor | ChosenView):
                value = _loosened(r, value, options_of(r, (value, *r.origins(argument.name))))
            value = merged(r, [value], partial(begin, argument))
        values.append(value)
    r.builder.include(start.statements(r.location))
    return values


def _loosened(r: Reader, value: GlobalTensor | ChosenView, options: tuple[int, ...]) -> GlobalTensor | ChosenView:
    """A view that can stand for any other of its type in these arrays."""
    view = replace(value.view, limits=(), raw=True)
    return GlobalTensor.of(view) if len(options) == 1 else ChosenView(_as_chosen(r, value).which, options, view)


def next_trip(r: Reader, values: Sequence[Any], last: Sequence[Any]) -> Body:
    """The assignments that give a loop's `values` what one trip has left."""
    end = Handover()
    for old, new in zip(values, last):
        if options_of(r, (old, new)) != options_of(r, (old,)):
            message = "a loop hands on a view that is not made of the pointers before it"
            raise PtileError("operand", message, "carry an offset, and make the view inside the loop")
        if old is not new:
            merged(r, (old, new), lambda var, value: var if same(var, value) else end.add(var, value))
    return end.statements(r.location)
