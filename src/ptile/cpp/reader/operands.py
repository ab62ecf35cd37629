"""The operands that ptile's headers describe with markers: tiles, views, enumerators and template arguments."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from ptile.cpp.reader.llvm_types import LlvmType
from ptile.cpp.reader.memory import LiftedMemory
from ptile.cpp.reader.state import LiftState
from ptile.cpp.reader.values import Base, Datum
from ptile.cpp.reader.vocabulary import ENUMERATIONS
from ptile.ir.expr import Expr, Value, Var, kind_of
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.declare.spelling import Handlers
from ptile.machine import dtypes
from ptile.machine.enums import Choice, Layout

WORD = LlvmType("i64")

MAKERS = Handlers[Callable[..., Any]]()  # of operands, by the kind that `make` is given
HANDLERS = Handlers[Callable[..., Any]]()  # of the calls that are not simply an instruction of the table


@dataclass
class CallScope:
    """What a call's handler works with. `site` names the call, the same each time that it is lifted.

    `objects` has what the handlers note of the library's objects, and `registers` the core's state that C++ can change.
    """

    state: LiftState
    memory: LiftedMemory
    site: str = ""
    objects: dict[Hashable, Any] = field(default_factory=dict)
    registers: dict[Hashable, Datum] = field(default_factory=dict)

    def constant(self, datum: Datum, what: str) -> int:
        if isinstance(datum.value, Expr):
            self.state.refuse(f"{what} that is known only at run time", "make it a constant or a template argument")
        return datum.value

    def add_register(self, key: Hashable) -> None:
        """It is kept as a variable in memory, so the lifter knows its value wherever it would know a variable's."""
        self.registers[key] = self.memory.allocate(f"register{len(self.registers)}", WORD)
        self.write(key, 0)

    def read(self, key: Hashable) -> Value:
        return self.memory.load(self.registers[key], WORD).value if key in self.registers else 0

    def write(self, key: Hashable, value: Value) -> None:
        self.memory.store(self.registers[key], Datum(value, "i64"), WORD)


@dataclass
class Alternatives:
    """An operand that the IR needs at compile time, and that C++ chooses at run time. The call is made for each.

    An option that gives None has reported a fault instead.
    """

    options: list[tuple[Value, Callable[[], Any]]] = field(default_factory=list)


def for_each_choice(scope: CallScope, call: Callable[[Sequence[Any]], Any], operands: Sequence[Any]) -> Any:
    """Makes the call with no `Alternatives` left among its operands, and returns its result."""
    k = next((k for k, operand in enumerate(operands) if isinstance(operand, Alternatives)), None)
    if k is None:
        return call(operands)
    result = None
    for condition, make in operands[k].options:
        with scope.state.when(condition):
            if (operand := make()) is not None:
                value = for_each_choice(scope, call, [*operands[:k], operand, *operands[k + 1 :]])
                if condition is True:
                    return value
                if isinstance(value, Datum):
                    scope.state.refuse("a copy of a tile whose SetKAligned is decided at run time", "copy it before")
                if value is not None:
                    result = Var("", kind_of(value)) if result is None else result
                    scope.state.assign([(result, value)])
    return result


class TemplateArgument(NamedTuple):
    """A value among the template arguments of a call."""

    value: Any


class SpelledType(NamedTuple):
    """A type among the template arguments. `fits` has a bit for each operand that has that type."""

    fits: int


class TileOperand:
    """A tile as C++ hands it over. What a call needs of it depends on the call."""

    def resolved(self, scope: CallScope, call: str, operands: Sequence[Any]) -> Tile:
        """The IR's tile. This may add statements before the call."""
        raise NotImplementedError

    @property
    def is_set(self) -> bool:
        """Whether it certainly has its address and its valid size."""
        raise NotImplementedError

    def require_set(self, scope: CallScope, only_address: bool = False) -> bool:
        """Reports what the kernel has not given the tile by now. Returns False if the report is certain."""
        raise NotImplementedError


@MAKERS.of("option")
def _option(scope: CallScope, value: Any) -> TemplateArgument:
    return TemplateArgument(value)


@MAKERS.of("spelled_type")
def _spelled_type(scope: CallScope, fits: Datum) -> SpelledType:
    return SpelledType(int(fits.value))


@MAKERS.of("nothing")
def _nothing(scope: CallScope) -> None:
    return None


@MAKERS.of("words")
def _words(scope: CallScope, *words: Datum) -> tuple[Value, ...]:
    return tuple(word.value for word in words)


@cache
def _members(type: str) -> tuple[dict[int, str], dict[int, Choice]]:
    """By its number, the name of each member of a C++ enumeration, and ptile's own member if it has one."""
    choice, numbers, *_ = ENUMERATIONS[type]
    names = {number: name.removeprefix("PIPE_") for name, number in reversed(numbers.items())}
    return names, {number: choice(name) for number, name in sorted(names.items()) if name in choice._value2member_map_}


@MAKERS.of("enumerator")
def _enumerator(scope: CallScope, type: str, number: Datum) -> Choice | Alternatives:
    names, members = _members(type)
    if isinstance(number.value, Expr):
        known = [number.value == value for value in members]
        scope.state.check(
            sum(known) == 1, "operand", f"{{}} is not a {type.lstrip(':')}", number.value, fix="use one of its members"
        )
        return Alternatives([(test, lambda member=member: member) for test, member in zip(known, members.values())])  # type: ignore[misc]
    if number.value not in members:
        fix = f"use one of: {', '.join(ENUMERATIONS[type].choice)}"
        scope.state.refuse(f"{type.lstrip(':')}::{names.get(number.value, number.value)}", fix)
    return members[number.value]


@MAKERS.of("view")
def view(scope: CallScope, pointer: Datum, dtype: str, layout: Layout = Layout.ND, *sizes: Datum) -> Alternatives:
    """`sizes` has the shape and then the strides. Without them, the view is of one element."""
    values = [size.value for size in sizes]
    shape, strides = values[: len(values) // 2], values[len(values) // 2 :]

    def into(base: Base) -> Callable[[], GlobalTensor | None]:
        return lambda: scope.state.tensor(base, pointer.value, dtypes.BY_NAME[dtype], shape, strides, layout)

    return Alternatives([(condition, into(base)) for condition, base in scope.state.alternatives(pointer)])
