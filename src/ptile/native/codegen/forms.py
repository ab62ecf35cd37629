"""The form of a step: all that its routine depends on. Steps of one form share a routine, which is written once."""

from collections.abc import Callable, Hashable
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from ptile.ir.access import Access
from ptile.ir.expr import Expr, Value, same
from ptile.ir.formulas import Formula
from ptile.ir.indexed_steps import Scatter
from ptile.ir.steps import Map, Step
from ptile.native.codegen.llvm import LlvmFunction
from ptile.native.codegen.routine import Ahead
from ptile.native.tuning.steps import Hinted

Source = Value | Access | Ahead  # what a caller passes for a routine's parameter


class Callee(NamedTuple):
    """A step, with the name of the routine that carries it out, and that routine's `Routine.parameters` and hints."""

    step: Step
    name: str
    parameters: list[tuple[str, Source]]
    hints: Hinted

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, _ in self.parameters]

    @property
    def is_atomic(self) -> bool:
        return isinstance(self.step, Map | Scatter) and self.step.atomic


Maker = Callable[[LlvmFunction, str, Callee, list[str]], None]  # emits a call, given the frame and the arguments


class StepForm:
    """The structure of a step, by which steps that can share a routine are recognised.

    `key` is equal for steps that differ only in their `operands`: the addresses and the run-time values.
    """

    def __init__(self, *parts: object) -> None:
        self.operands: list[Expr | Access] = []
        self.key: Hashable = self._key(parts)

    def _position(self, operand: Expr | Access) -> int | None:
        alike = (k for k, other in enumerate(self.operands) if other is operand or same(other, operand))
        return next(alike, None)

    def _key(self, item: Any) -> Any:
        if item is None:
            return None
        if isinstance(item, (int, float)):
            return repr(item)
        if isinstance(item, tuple):
            return tuple(map(self._key, item))
        if isinstance(item, (Expr, Access)):
            if (position := self._position(item)) is not None:
                return position
            self.operands.append(item)
            if isinstance(item, Expr):
                return item.kind
            space = item.space if isinstance(item.space, str) else None
            return space, item.dtype, self._key(item.rows), self._key(item.cols)
        if isinstance(item, Formula):
            numbers = {node: number for number, node in enumerate(item.nodes)}
            return tuple([(n.op, n.dtype, self._key(n.data), *[numbers[arg] for arg in n.args]) for n in numbers])
        if is_dataclass(item):
            return type(item), *[self._key(getattr(item, name)) for name in item.__dataclass_fields__]
        return item

    def counterpart(self, source: Source, model: "StepForm") -> Source | None:
        """What stands here for a source of another step of this form. None if it is not one of that step's operands."""
        if isinstance(source, Ahead):
            access = self.counterpart(source.access, model)
            return Ahead(access) if isinstance(access, Access) else None
        if not isinstance(source, Expr | Access):
            return source
        position = model._position(source)
        return None if position is None else self.operands[position]
