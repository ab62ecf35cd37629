"""The operands that ptile's headers describe with markers: tiles, views, enumerators and template arguments."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ptile.cpp.reader.memory import LiftedMemory
from ptile.cpp.reader.state import LiftState
from ptile.cpp.reader.values import Datum
from ptile.cpp.reader.vocabulary import ENUMERATIONS
from ptile.ir.expr import Expr, Value
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine import dtypes
from ptile.machine.enums import Choice, Layout


@dataclass
class CallScope:
    """What a call's handler works with. `site` names the call, the same each time that it is lifted."""

    state: LiftState
    memory: LiftedMemory
    site: str = ""

    def constant(self, datum: Datum, what: str) -> int:
        if isinstance(datum.value, Expr):
            self.state.refuse(f"{what} that is known only at run time", "make it a constant or a template argument")
        return datum.value


@dataclass
class Alternatives:
    """An operand that the IR needs at compile time, and that C++ chooses at run time. The call is made for each."""

    options: list[tuple[Value, Callable[[], Any]]] = field(default_factory=list)


class TemplateArgument(NamedTuple):
    value: Any


MAKERS: dict[str, Callable[..., Any]] = {}


def _maker(function: Callable[..., Any]) -> Callable[..., Any]:
    MAKERS[function.__name__.lstrip("_")] = function
    return function


@_maker
def _option(scope: CallScope, value: Any) -> TemplateArgument:
    return TemplateArgument(value)


@_maker
def _enumerator(scope: CallScope, type: str, number: Datum) -> Choice | Alternatives:
    choice, numbers, *_ = ENUMERATIONS[type]
    names = {number: name.removeprefix("PIPE_") for name, number in reversed(numbers.items())}
    members = {number: choice(name) for number, name in sorted(names.items()) if name in choice._value2member_map_}
    if isinstance(number.value, Expr):
        known = [number.value == value for value in members]
        scope.state.check(
            sum(known) == 1, "operand", f"{{}} is not a {type.lstrip(':')}", number.value, fix="use one of its members"
        )
        return Alternatives([(test, lambda member=member: member) for test, member in zip(known, members.values())])  # type: ignore[misc]
    if number.value not in members:
        scope.state.refuse(
            f"{type.lstrip(':')}::{names.get(number.value, number.value)}", f"use one of: {', '.join(choice)}"
        )
    return members[number.value]


@_maker
def _tile(scope: CallScope, handle: Datum) -> Tile:
    numbers = [scope.state.numbers[base] for _, base in scope.state.alternatives(handle) if base.kind == "tile"]
    specs = {scope.state.builder.tiles[number].spec for number in numbers}
    if len(specs) != 1:
        scope.state.refuse("a tile that is reached through a cast, or before it is made", "use the tile itself")
    return Tile.numbered(specs.pop(), numbers[0] if len(numbers) == 1 else handle.which)


@_maker
def _view(scope: CallScope, pointer: Datum, dtype: str, layout: Layout, *sizes: Datum) -> Alternatives:
    shape, strides = [size.value for size in sizes[:5]], [size.value for size in sizes[5:]]

    def view(base: Any) -> Callable[[], GlobalTensor | None]:
        return lambda: scope.state.tensor(base, pointer.value, dtypes.BY_NAME[dtype], shape, strides, layout)

    return Alternatives([(condition, view(base)) for condition, base in scope.state.alternatives(pointer)])
