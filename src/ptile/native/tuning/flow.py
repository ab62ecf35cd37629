"""Reaching definitions for on-chip memory: finds which writes each read can see.

The walk keeps a list of visible writes. A write leaves the list only when a later one is proved to cover it, and the
writes of a loop's body count as visible from the loop's start. So the readers that are found for a write include all
its true readers, which is what makes it safe to remove a write that has none.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ptile.analysis.inequalities import Sum, Symbols, value_of
from ptile.analysis.intervals import Bounds
from ptile.ir import steps
from ptile.ir.access import Access
from ptile.ir.expr import Value, Var, cast
from ptile.ir.program import Assign, Body, For, If, Program, Stmt, While, bodies, walk
from ptile.ir.steps import ExpandedCall, Step
from ptile.ir.tensor import ArrayParam
from ptile.native.tuning.regions import Region, Window

INERT = (steps.Order, steps.Flush, steps.Scratch, steps.Reach, steps.Inspection)  # they move no data in an engine
COMPUTING = (steps.Map, steps.Reduce, steps.Matmul)  # they write all of their destination, and do nothing else
_COMPARED = 6  # of the newest writes that an access may meet; older ones are judged by their constant bounds alone


class VisibleRead(NamedTuple):
    """A read that can see a write. If `origin` is set, it sees no other write, and reads the window at that row and
    column.
    """

    reader: FlowEvent
    region: Region
    origin: tuple[Value, Value] | None = None
    transposed: bool = False


@dataclass(eq=False)
class FlowEvent:
    """A step, or else an assignment or the edge of a loop. `position` counts events in source order."""

    position: int
    loops: tuple[FlowLoop, ...]
    issue: ExpandedCall | None = None
    step: Step | None = None
    assigns: frozenset[Var] = frozenset()
    is_edge: bool = False
    reads: list[Region] = field(default_factory=list)
    writes: list[Region] = field(default_factory=list)
    uses: list[VisibleRead] = field(default_factory=list)
    values: dict[Var, Sum] = field(default_factory=dict)


class Visible(NamedTuple):
    """A write that may not have been overwritten yet. A `stale` one is from an earlier iteration, so its variables have
    changed.
    """

    event: FlowEvent
    region: Region
    certain: bool
    stale: bool = False


@dataclass(eq=False)
class FlowLoop:
    """A loop, as the events in it. It may be left after `head` as well as after `body`."""

    head: list[Item] = field(default_factory=list)
    body: list[Item] = field(default_factory=list)
    end: int = 0

    @cached_property
    def lasting(self) -> list[Visible]:
        """The writes that can outlast an iteration."""
        after_head = _follow(self.head, [], None)
        found = {seen.region: seen.event for seen in after_head + _follow(self.body, after_head, None)}
        return [Visible(event, region, certain=False, stale=True) for region, event in found.items()]


class FlowBranch(NamedTuple):
    """An `if`, as the events in each of its arms."""

    arms: tuple[list[Item], ...]


Item = FlowEvent | FlowLoop | FlowBranch


def _targets(step: Step) -> tuple[Var, ...]:
    """A step that sets a variable, as a `Read` does, has it in `target`."""
    return (target,) if isinstance(target := getattr(step, "target", None), Var) else ()


def _assigned(stmt: Stmt) -> Iterator[Var]:
    for inner in walk((stmt,)):
        if isinstance(inner, ExpandedCall):
            yield from (var for step in inner.steps for var in _targets(step))
        elif isinstance(inner, Assign | For):
            yield from inner.targets if isinstance(inner, Assign) else (inner.var,)


class DataFlow:
    """The events of one program, each with the reads that can see what it writes.

    `unwritten` has the reads that may see a buffer's contents from before the block started.
    """

    def __init__(self, program: Program, twins: Mapping[ArrayParam, ArrayParam]) -> None:
        self.events: list[FlowEvent] = []
        self.unwritten: list[VisibleRead] = []
        self._symbols, self._twins = Symbols(Bounds(program)), twins
        for twin, array in twins.items():
            own, model = (*twin.shape, *twin.strides), (*array.shape, *array.strides)
            self._symbols.values.update(zip(own, [*map(self._symbols, model)]))
        self._loops: tuple[FlowLoop, ...] = ()
        _follow(self._items(program.body), [], self)

    def _event(self, assigns: frozenset[Var] = frozenset(), is_edge: bool = False) -> FlowEvent:
        self.events.append(FlowEvent(len(self.events), self._loops, assigns=assigns, is_edge=is_edge))
        return self.events[-1]

    def _items(self, body: Body) -> list[Item]:
        symbols = self._symbols
        items: list[Item] = []
        for stmt in body:
            if isinstance(stmt, ExpandedCall):
                for check in stmt.checks:
                    symbols.assume(check.condition)
                items += [self._step(stmt, step) for step in stmt.steps if not isinstance(step, INERT)]
            elif isinstance(stmt, Assign):
                symbols.values |= {t: symbols(cast(v, t.kind)) for t, v in zip(stmt.targets, stmt.values)}
                self._event(frozenset(stmt.targets))
            elif isinstance(stmt, If):
                items.append(self._branch(stmt))
            else:
                assert isinstance(stmt, For | While)
                items.append(self._loop(stmt))
        return items

    def _step(self, issue: ExpandedCall, step: Step) -> FlowEvent:
        symbols, event = self._symbols, self._event()
        event.issue, event.step = issue, step
        event.reads, event.writes = ([*map(self._region, side)] for side in (step.reads, step.writes))
        event.values = dict(symbols.values)
        event.assigns = frozenset(_targets(step))
        for var in event.assigns:
            symbols.forget(var)
        return event

    def _region(self, access: Access) -> Region:
        region = Region(access, self._symbols)
        if isinstance(access.space, ArrayParam):
            region.space = self._twins.get(access.space, access.space)
        return region

    def _branch(self, stmt: If) -> FlowBranch:
        symbols, changed = self._symbols, dict.fromkeys(_assigned(stmt))
        before, facts = {var: symbols(var) for var in changed}, symbols.facts
        arms, results = [], []
        symbols.assume(stmt.condition)
        for body in bodies(stmt):
            arms.append(self._items(body))
            results.append({var: symbols(var) for var in changed})
            symbols.values |= before
            symbols.facts = facts
        for var in changed:
            symbols.forget(var, tuple(result[var] for result in results))
        return FlowBranch(tuple(arms))

    def _loop(self, stmt: For | While) -> FlowLoop:
        symbols, loop, changed = self._symbols, FlowLoop(), dict.fromkeys(_assigned(stmt))
        limits = [symbols(value) for value in (stmt.start, stmt.stop, stmt.step)] if isinstance(stmt, For) else []
        facts, outer = symbols.facts, self._loops
        self._loops = (*outer, loop)
        self._event(frozenset(changed), is_edge=True)
        for var in changed:
            symbols.forget(var)
        if isinstance(stmt, While):
            loop.head = self._items(stmt.head)
            symbols.assume(stmt.condition)
        elif (step := limits[2].constant or 0) > 0:
            start, span = limits[0], limits[1] - limits[0] - 1
            last = start + (span if span.varies else span.offset // step * step)
            symbols.know(symbols(stmt.var) - start, last - symbols(stmt.var))
        loop.body = self._items(stmt.body)
        loop.end = self._event(is_edge=True).position
        symbols.facts, self._loops = facts, outer
        for var in changed:
            symbols.forget(var)
        return loop

    def look(self, reader: FlowEvent, region: Region, visible: list[Visible]) -> None:
        """Goes from the newest write back to one that covers the read."""
        facts, alone = region.facts, True
        for age, seen in enumerate(seen for seen in reversed(visible) if seen.region.may_meet(region)):
            compared = age < _COMPARED and not seen.stale
            window = seen.region.window_of(region, facts) if compared and seen.certain else None
            if compared and not window and _apart(seen.region, region):
                continue
            origin = self._origin(reader, window) if window and alone else None
            seen.event.uses.append(VisibleRead(reader, region, origin, bool(window and window.transposed)))
            if window or (seen.certain and seen.region.fills(region)):
                return
            alone = False
        self.unwritten.append(VisibleRead(reader, region))

    def _origin(self, reader: FlowEvent, window: Window) -> tuple[Value, Value] | None:
        """The window's corner, in variables that still have the right values at the reader."""
        self._symbols.values = reader.values
        row, col = value_of(window.row), value_of(window.col)
        return (row, col) if (self._symbols(row), self._symbols(col)) == window[:2] else None


def _apart(earlier: Region, later: Region) -> bool:
    return earlier.lies_beside(later, later.facts) or later.lies_beside(earlier, later.facts)


def _hidden_by(region: Region, visible: list[Visible]) -> Iterator[Visible]:
    for age, seen in enumerate(seen for seen in reversed(visible) if seen.region.may_meet(region)):
        compared = age < _COMPARED and not seen.stale
        if region.fills(seen.region) or (compared and region.window_of(seen.region, region.facts)):
            yield seen


def _follow(items: list[Item], visible: list[Visible], flow: DataFlow | None) -> list[Visible]:
    """The writes that are visible afterwards, oldest first. With `flow`, the reads on the way are recorded there."""
    for item in items:
        if isinstance(item, FlowLoop):
            visible = visible + item.lasting
            if flow:
                _follow(item.head + item.body, visible, flow)
        elif isinstance(item, FlowBranch):
            old, after = set(visible), [seen for arm in item.arms for seen in _follow(arm, visible, flow)]
            kept = set(after)
            visible = [s for s in visible if s in kept] + [s._replace(certain=False) for s in after if s not in old]
        else:
            for region in item.reads:
                if flow and not isinstance(region.space, ArrayParam):
                    flow.look(item, region, visible)
            for region in item.writes:
                if not isinstance(region.space, ArrayParam):
                    certain = isinstance(item.step, COMPUTING) and not region.repeats
                    hidden = set(_hidden_by(region, visible)) if certain else set()
                    visible = [seen for seen in visible if seen not in hidden]
                    visible.append(Visible(item, region, certain))
    return visible
