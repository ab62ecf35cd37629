"""Questions about a program that several layers ask."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

from ptile.errors import Location
from ptile.ir.expr import Expr, Op, Value, Var
from ptile.ir.fifo import Fifo
from ptile.ir.formulas import Formula
from ptile.ir.program import Assign, Body, Call, Stmt, walk
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam, GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine.dtypes import DType


def values_in(node: Any) -> Iterator[Expr]:
    """The run-time values that a statement, step or operand holds itself, leaving out nested statements."""
    stack = [tuple(vars(node).values()) if isinstance(node, Stmt) else node]
    while stack:
        item = stack.pop()
        if isinstance(item, Expr):
            yield item
        elif item is None or isinstance(item, int | str | Stmt | ArrayParam | DType | Location):
            continue
        elif isinstance(item, tuple):
            stack += item
        elif isinstance(item, Formula):
            stack += [part.data for part in item.nodes]
        elif isinstance(item, Tile):
            stack.append(item.which)
        elif isinstance(item, GlobalTensor):
            stack.append(item.view)
        elif isinstance(item, Mapping):
            stack += item.values()
        elif is_dataclass(item):
            stack += [getattr(item, name) for name in item.__dataclass_fields__]


def parts_of(node: Any) -> Iterator[Expr]:
    """Those values and all their operands."""
    stack = list(values_in(node))
    while stack:
        yield (value := stack.pop())
        if isinstance(value, Op):
            stack += [arg for arg in value.args if isinstance(arg, Expr)]


def variables_in(node: Any) -> Iterator[Var]:
    return (part for part in parts_of(node) if isinstance(part, Var))


def written_arrays(body: Body) -> dict[ArrayParam, Location | None]:
    """The arguments that an expanded program may write, each with the first line that does."""
    written: dict[ArrayParam, Location | None] = {}
    for stmt in walk(body):
        for step in stmt.steps if isinstance(stmt, ExpandedCall) else ():
            for access in step.writes:
                if isinstance(access.space, ArrayParam):
                    written.setdefault(access.space, stmt.location)
    return written


def tiles_of(call: Call) -> Iterator[tuple[str, Tile]]:
    """The tiles that a call uses, each with the name of its operand."""
    for name, operand in call.arguments.items():
        for tile in (operand.c2v, operand.v2c) if isinstance(operand, Fifo) else (operand,):
            if isinstance(tile, Tile):
                yield name, tile


class TileChoices:
    """Which tiles a `Tile` may be, when it is chosen at run time."""

    def __init__(self, body: Body) -> None:
        self._assigned: dict[Var, list[Value]] = {}
        for stmt in walk(body):
            if isinstance(stmt, Assign):
                for target, value in zip(stmt.targets, stmt.values):
                    self._assigned.setdefault(target, []).append(value)

    def __call__(self, tile: Tile) -> list[int]:
        numbers: set[int] = set()
        seen: set[Expr] = set()
        stack = [tile.which]
        while stack:
            value = stack.pop()
            if not isinstance(value, Expr):
                numbers.add(value)
            elif value not in seen:
                seen.add(value)
                if isinstance(value, Var):
                    stack += self._assigned[value]
                elif isinstance(value, Op):  # in a select or a pick, the first operand only chooses
                    stack += value.args[:1] if value.name == "defined" else value.args[1:]
        return sorted(numbers)
