"""Traces run-time branches and loops: each body runs once, and the variables that it assigns are merged."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import CellType, FunctionType, ModuleType
from typing import Any

from ptile.errors import PtileError
from ptile.ir.builder import Builder
from ptile.ir.expr import Expr, Value, Var, any_of, cast, defined, is_number, kind_of, same, select, widest
from ptile.ir.join_values import Mismatch, zipped
from ptile.ir.program import Assign, Body, If, Stmt
from ptile.ir.tensor import GlobalTensor

MISSING: Any = object()  # a variable without a value
UNSET: Any = object()  # the result of a function that has not returned yet; it merges with anything


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class Cells:
    """The variables that a region may assign."""

    def __init__(self, mention: Callable[[], Any]) -> None:
        self.cells = dict(zip(mention.__code__.co_freevars, mention.__closure__ or ()))

    def get(self) -> dict[str, Any]:
        return {name: contents(cell) for name, cell in self.cells.items()}

    def set(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self.cells[name].cell_contents = value
            if value is MISSING:
                del self.cells[name].cell_contents


class TracedRegion:
    """A run-time branch or loop, while its body is traced. It knows which Python objects are older than itself."""

    def __init__(self, body: Callable[..., Any]) -> None:
        self._cells = {id(cell): contents(cell) for cell in body.__closure__ or ()}
        self._globals = body.__globals__

    @cached_property
    def _older(self) -> set[int]:
        seen = {id(value) for value in self._globals.values()}
        stack = [*self._cells.values()]
        visited: set[int] = set()
        while stack:
            item = stack.pop()
            if id(item) in visited or isinstance(item, type | ModuleType):
                continue
            visited.add(id(item))
            if isinstance(item, FunctionType):
                stack += [self._cells.get(id(cell), contents(cell)) for cell in item.__closure__ or ()]
            elif isinstance(item, dict):
                stack += item.values()
            elif isinstance(item, list | tuple | set):
                stack += item
            elif not type(item).__module__.startswith(("ptile.ir", "ptile.python")):
                stack += getattr(item, "__dict__", {}).values()
        return seen | visited

    def predates(self, item: object) -> bool:
        return id(item) in self._older


@dataclass
class EndAssignments:
    """Assignments that end a branch or an iteration."""

    targets: list[Var] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)

    def add(self, target: Var, value: Value) -> Var:
        self.targets.append(target)
        self.values.append(cast(value, target.kind))
        return target

    def after(self, body: list[Stmt], builder: Builder) -> Body:
        last = [Assign(tuple(self.targets), tuple(self.values), location=builder.locate())] if self.targets else []
        return (*body, *last)


class Tracer:
    """`dropped` says why a variable has no value, for when it is read."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.regions: list[TracedRegion] = []
        self.dropped: dict[str, str] = {}
        self._unsure: dict[int, tuple[Any, Any, Value]] = {}

    @contextmanager
    def region(self, body: Callable[..., Any]) -> Iterator[list[Stmt]]:
        self.regions.append(TracedRegion(body))
        try:
            with self.builder.block() as statements:
                yield statements
        finally:
            self.regions.pop()

    # A variable that only some paths assign holds a value that is an error to use on the others.

    def _guard(self, value: Any, assigned: Value) -> Any:
        guarded = zipped(
            value, value, lambda x, _: defined(x, assigned) if isinstance(x, Expr) or is_number(value) else x
        )
        if guarded is not value:
            self._unsure[id(guarded)] = guarded, value, assigned
        return guarded

    def _unguard(self, value: Any) -> tuple[Any, Value]:
        if value is MISSING or value is UNSET:
            return value, value is UNSET
        return self._unsure.get(id(value), (None, value, True))[1:]

    def branch(self, condition: Value, arms: tuple[Callable[[], Any], Callable[[], Any]], cells: Cells) -> Any:
        """Returns the merged results of the arms."""
        before, bodies, states = cells.get(), [], []
        for arm in arms:
            cells.set(before)
            with self.region(arm) as statements:
                result = arm()
            bodies.append(statements)
            states.append(cells.get() | {"": result})
        transfers = EndAssignments(), EndAssignments()
        merged = {}
        for name in states[0]:
            try:
                merged[name] = self._merge(name, states[0][name], states[1][name], condition, transfers, any(bodies))
            except Mismatch as mismatch:
                if not name:
                    raise PtileError(
                        "operand", f"a run-time condition cannot choose this: {mismatch}", MERGE_FIX
                    ) from None
                merged[name], self.dropped[name] = MISSING, str(mismatch)
        result = merged.pop("")
        cells.set(merged)
        if any(bodies):
            body, orelse = (t.after(statements, self.builder) for t, statements in zip(transfers, bodies))
            self.builder.emit(If(condition, body, orelse, location=self.builder.locate()))
        return result

    def _merge(
        self, name: str, a: Any, b: Any, condition: Value, ends: tuple[EndAssignments, EndAssignments], real: bool
    ) -> Any:
        """Where the arms hold no statements (`real` is false), a `select` does instead of a branch."""
        if a is b:
            return a
        (a, a_assigned), (b, b_assigned) = self._unguard(a), self._unguard(b)
        absent = [value is MISSING or value is UNSET for value in (a, b)]
        if all(absent):
            return MISSING

        def join(x: Value, y: Value) -> Value:
            if any(absent) and not real:
                return x
            if same(x, y) and kind_of(x) == kind_of(y) and (isinstance(x, int) or not any(absent)):
                return x
            if not real:
                return select(condition, x, y)
            var = Var(name, widest(kind_of(x), kind_of(y)))
            for end, value, gone in zip(ends, (x, y), absent):
                if not gone:
                    end.add(var, value)
            return var

        value = zipped(b if absent[0] else a, a if absent[1] else b, join)
        absent = [False, False]
        assigned = join(a_assigned, b_assigned)
        return value if assigned is True else self._guard(value, assigned)

    def loop(
        self, body: Callable[[], None], anchor: Callable[..., Any], cells: Cells, stop: str | None
    ) -> tuple[Body, Value]:
        """Traces `body`, with a variable in place of each value that it may change, and emits their first values.

        Returns the statements, and the flag that ends the loop early. If a variable turns out to change its type,
        as with `total = 0` and then `total += 0.5`, the body is traced again.
        """
        entry = {name: MISSING if id(value) in self._unsure else value for name, value in cells.get().items()}
        tiles = len(self.builder.tiles)
        while True:
            start, end = EndAssignments(), EndAssignments()
            carried = {name: self._carry(name, value, start) for name, value in entry.items()}
            cells.set(carried)
            with self.region(anchor) as statements:
                body()
            last = cells.get()
            revised = {name: self._close(name, entry[name], carried[name], last[name], end) for name in entry}
            if all(revised[name] is entry[name] for name in entry):
                break
            entry = revised
            del self.builder.tiles[tiles:]
        for name, value in entry.items():
            if value is MISSING or value is UNSET:
                carried[name] = self._export(name, last[name], value is UNSET, start, end)
        cells.set(carried)
        self.builder.assign(start.targets, start.values)
        return end.after(statements, self.builder), carried[stop] if stop else False

    def _carry(self, name: str, value: Any, start: EndAssignments) -> Any:
        if value is MISSING:
            self.dropped.setdefault(name, "it gets its first value inside a run-time loop")
        return zipped(value, value, lambda x, _: start.add(Var(name, kind_of(x)), x))

    def _close(self, name: str, first: Any, carried: Any, last: Any, end: EndAssignments) -> Any:
        """Hands `last` to the next iteration. Returns `first`, or what the variable must start as for that to work."""
        if first is MISSING or first is UNSET:
            return first
        widened = False

        def join(var: Value, value: Value) -> Value:
            nonlocal widened
            assert isinstance(var, Var)
            widened |= widest(var.kind, kind_of(value)) != var.kind
            return end.add(var, value)

        try:
            merged = zipped(carried, last, join)
        except Mismatch as mismatch:
            self.dropped[name] = str(mismatch)
            return MISSING
        if widened or _forms(merged) != _forms(carried):
            return zipped(first, last, lambda x, y: cast(x, widest(kind_of(x), kind_of(y))))
        return first

    def _export(self, name: str, last: Any, is_result: bool, start: EndAssignments, end: EndAssignments) -> Any:
        """What a variable that is new in the loop holds after it."""
        value, assigned = self._unguard(last)
        if value is MISSING or value is UNSET:
            return value

        def join(x: Value, _: Value) -> Value:
            if isinstance(x, int) and assigned is True:
                return x
            var = Var(name, kind_of(x))
            return end.add(var, select(assigned, x, var))

        ever = start.add(Var(f"{name}_assigned", "bool"), False)
        end.add(ever, any_of(ever, assigned))
        exported = zipped(value, value, join)
        return exported if is_result else self._guard(exported, ever)


MERGE_FIX = "only numbers, tiles of one type, views of one array, and tuples of those can depend on a run-time path"


def _forms(value: Any) -> Any:
    """What `zipped` may loosen in a value."""
    if isinstance(value, GlobalTensor):
        return value.view.raw, len(value.view.limits)
    return [_forms(item) for item in value] if isinstance(value, tuple | list) else None
