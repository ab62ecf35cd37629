"""Questions about a program that several layers ask."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cache
from operator import attrgetter, methodcaller
from types import NoneType
from typing import Any, TypeVar

from ptile.errors import Location
from ptile.ir.expr import Expr, Op, Value, Var
from ptile.ir.fifo import Fifo
from ptile.ir.formulas import Formula
from ptile.ir.program import Assign, Body, Call, For, Program, Stmt, every
from ptile.ir.ranks import Notify, Poll
from ptile.ir.steps import ExpandedCall, Read, Step
from ptile.ir.tensor import ArrayParam, GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine.dtypes import DType

T = TypeVar("T")
WITHOUT_VALUES = int, str, NoneType, Stmt, ArrayParam, DType, Location  # a nested statement answers for itself


@cache
def _opener(kind: type) -> Callable[[Any], Iterable[Any]] | None:
    """What gives the things that an object of this class holds. None if there can be no value among them."""
    if issubclass(kind, WITHOUT_VALUES):
        return None
    if issubclass(kind, tuple):
        return iter
    if issubclass(kind, Formula):
        return lambda formula: [part.data for part in formula.nodes]
    if issubclass(kind, Tile | GlobalTensor):
        return (lambda tile: (tile.which,)) if issubclass(kind, Tile) else lambda tensor: (tensor.view,)
    if fields := getattr(kind, "__dataclass_fields__", None):
        return attrgetter("__doc__", *fields)  # it gives a tuple only for several names
    return methodcaller("values") if issubclass(kind, Mapping) else None


def values_in(node: Any) -> list[Expr]:
    """The run-time values that a statement, step or operand holds itself, leaving out nested statements."""
    stack, found = list(vars(node).values()) if isinstance(node, Stmt) else [node], []
    while stack:
        item = stack.pop()
        kind: type = type(item)
        if kind is int:
            continue
        if kind is tuple:
            stack += item
        elif isinstance(item, Expr):
            found.append(item)
        elif opener := _opener(kind):
            stack += opener(item)
    return found


def parts_of(node: Any) -> Iterator[Expr]:
    """Those values and all their operands."""
    stack: list[Value] = [*values_in(node)]
    while stack:
        if isinstance(value := stack.pop(), Expr):
            yield value
            if type(value) is Op:
                stack += value.args


def variables_in(node: Any) -> Iterator[Var]:
    return (part for part in parts_of(node) if isinstance(part, Var))


def steps_in(*parts: Program | Body) -> Iterator[Step]:
    return (step for call in every(ExpandedCall, *parts) for step in call.steps)


def targets_of(step: Step) -> tuple[Var, ...]:
    """The variables that a step sets. One that an engine adds has them in `targets`."""
    if isinstance(step, Read | Poll | Notify):
        return () if step.target is None else (step.target,)
    return getattr(step, "targets", ())


def variables_set(stmt: Stmt) -> tuple[Var, ...]:
    """The variables that a statement sets itself, leaving out nested statements."""
    if isinstance(stmt, Assign | For):
        return stmt.targets if isinstance(stmt, Assign) else (stmt.var,)
    if isinstance(stmt, ExpandedCall):
        return tuple(var for step in stmt.steps for var in targets_of(step))
    return (stmt.result,) if isinstance(stmt, Call) and stmt.result is not None else ()


def assignments(*parts: Program | Body) -> defaultdict[Var, list[Value]]:
    """For each variable, the values that `Assign` statements give it."""
    values = defaultdict(list)
    for stmt in every(Assign, *parts):
        for target, value in zip(stmt.targets, stmt.values):
            values[target].append(value)
    return values


def reachable(start: Iterable[T], successors: Callable[[T], Iterable[T]]) -> set[T]:
    """The nodes of a graph that some path from `start` leads to, with those of `start`."""
    pending = list(found := set(start))
    while pending:
        pending += (new := set(successors(pending.pop())) - found)
        found |= new
    return found


def with_sources(variables: Iterable[Var], values: Mapping[Var, list[Value]]) -> set[Var]:
    """These variables and all that they are computed from, given the program's `assignments`."""
    return reachable(variables, lambda var: variables_in(tuple(values[var])))


def written_arrays(*parts: Program | Body) -> dict[ArrayParam, Location | None]:
    """The arguments that an expanded program may write, each with the first line that does."""
    written: dict[ArrayParam, Location | None] = {}
    for call in every(ExpandedCall, *parts):
        for access in (access for step in call.steps for access in step.writes):
            if isinstance(access.space, ArrayParam):
                written.setdefault(access.space, call.location)
    return written


def tiles_of(call: Call) -> Iterator[tuple[str, Tile]]:
    """The tiles that a call uses, each with the name of its operand."""
    for name, operand in call.arguments.items():
        for tile in (operand.c2v, operand.v2c) if isinstance(operand, Fifo) else (operand,):
            if isinstance(tile, Tile):
                yield name, tile


class TileChoices:
    """Which tiles a `Tile` may be, when it is chosen at run time. Called with one, it gives their numbers."""

    def __init__(self, body: Body) -> None:
        self._assigned = assignments(body)

    def __call__(self, tile: Tile) -> list[int]:
        values: Iterable[Value] = (tile.which,)
        values = values if isinstance(tile.which, int) else reachable(values, self._options)
        return sorted([value for value in values if isinstance(value, int)])

    def _options(self, value: Value) -> Iterable[Value]:
        if isinstance(value, Op):  # in a select or a pick, the first operand only chooses
            return value.args[:1] if value.name == "defined" else value.args[1:]
        return self._assigned[value] if isinstance(value, Var) else ()

    def among(self, calls: Iterable[Call], operands: Container[str] | None = None) -> set[int]:
        """The tiles that these calls may use as the named operands, or as any."""
        tiles = (tile for call in calls for name, tile in tiles_of(call) if operands is None or name in operands)
        return {number for tile in tiles for number in self(tile)}
