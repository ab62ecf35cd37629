"""Operations as they are written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ptile.errors import PtileError
from ptile.pto.syntax.types import Type

T = TypeVar("T")
_KINDS = {int: "an integer", bool: "true or false", list: "a list", dict: "a dictionary"}


@dataclass(slots=True, eq=False)
class ValueUse:
    """`%name`, and the type that is written for it."""

    name: str
    offset: int
    type: Type | None = None


class Argument(NamedTuple):
    """An argument of a region, such as a function's parameter or a loop's variable."""

    name: str
    type: Type


@dataclass(slots=True, eq=False)
class SyntaxRegion:
    """The body of a function, a loop or a branch."""

    arguments: list[Argument]
    operations: list[SyntaxOperation]


@dataclass(slots=True, eq=False)
class SyntaxOperation:
    """One MLIR operation, as it is written.

    `operands` are grouped by role. Where the syntax allows it, an integer stands for itself.
    """

    name: str
    offset: int
    results: list[str]
    types: list[Type] = field(default_factory=list)
    operands: dict[str, list[ValueUse | int]] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[SyntaxRegion] = field(default_factory=list)
    is_generic: bool = False  # it is written in MLIR's generic form

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """An attribute, which is required unless it has a default."""
        value = self.attributes.get(key, default)
        if not isinstance(value, kind):
            problem = f"needs the attribute `{key}`" if value is None else f"cannot take `{key} = {value!s:.60}`"
            raise PtileError("syntax", f"`{self.name}` {problem}", f"give it as {_KINDS.get(kind, 'a name')}")
        return value

    def uses(self, *roles: str) -> list[ValueUse]:
        """The values among the operands of these roles, or among all operands."""
        groups = [self.operands.get(role, ()) for role in roles] if roles else self.operands.values()
        return [use for group in groups for use in group if isinstance(use, ValueUse)]

    def walk(self) -> Iterator[SyntaxOperation]:
        """This operation and all inside it, in order."""
        stack = [self]
        while stack:
            yield (operation := stack.pop())
            for region in reversed(operation.regions):
                stack += reversed(region.operations)
