"""Reaching definitions for on-chip memory: finds which writes each read can see.

The walk keeps a list of visible writes. A write leaves the list only when a later one is proved to cover it, and the
writes of a loop's body count as visible from the loop's start. So the readers that are found for a write include all
its true readers, which is what makes it safe to remove a write that has none.

The list's length is limited, so that the cost is linear. Writes that are pushed out of it are `lost`: they are never
removed, and one write that may be anywhere stands for them.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from ptile.analysis.inequalities import Sum, Symbols, value_of
from ptile.analysis.intervals import Bounds
from ptile.analysis.value_sets import value_sets
from ptile.ir import steps
from ptile.ir.access import Access
from ptile.ir.analysis import steps_in, targets_of, variables_in, variables_set
from ptile.ir.expr import Expr, Value, Var, cast
from ptile.ir.program import Assign, Body, For, If, Program, While, bodies, walk
from ptile.ir.records import Mutable
from ptile.ir.steps import ExpandedCall, Step
from ptile.ir.tensor import ArrayParam
from ptile.native.tuning.regions import Anywhere, Region, Window

INERT = (steps.Order, steps.Flush, steps.Scratch, steps.Reach, steps.Inspection)  # they move no data in an engine
COMPUTING = (steps.Map, steps.Reduce, steps.Matmul)  # they write all of their destination, and do nothing else
_MOST_VISIBLE = 200
_COMPARED = 6  # of the newest writes that an access may meet; older ones are judged by their constant bounds alone


class VisibleRead(NamedTuple):
    """A read that can see a write. If `origin` is set, it sees no other write, and reads the window at that row and
    column.
    """

    reader: FlowEvent
    region: Region
    origin: tuple[Value, Value] | None = None
    transposed: bool = False


class FlowEvent(Mutable):
    """A step, or else an assignment or the edge of a loop. `position` counts events in source order.

    `uses` has the reads that can see its write, and `sees` the writes that each of its reads can see, newest first.
    The passes put the steps of `before` and `after` round it.
    """

    position: int
    loops: tuple[FlowLoop, ...]
    issue: ExpandedCall | None = None
    step: Step | None = None
    assigns: frozenset[Var] = frozenset()
    is_edge: bool = False
    reads: list[Region] = field(default_factory=list)
    writes: list[Region] = field(default_factory=list)
    uses: list[VisibleRead] = field(default_factory=list)
    sees: dict[Region, list[Visible]] = field(default_factory=dict)
    lost: bool = False
    before: list[Step] = field(default_factory=list)
    after: list[Step] = field(default_factory=list)


class Visible(NamedTuple):
    """A write that may not have been overwritten yet. A `stale` one is from an earlier iteration, so its variables have
    changed.
    """

    event: FlowEvent
    region: Region
    certain: bool
    stale: bool = False


class FlowLoop(Mutable):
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


def assigned_in(body: Body) -> Iterator[Var]:
    return (var for stmt in walk(body) for var in variables_set(stmt))


class _Timeline(Symbols):
    """Symbols that remember what each variable held at each of `events`, which grows as the walk goes on."""

    def __init__(self, program: Program, events: list[FlowEvent]) -> None:
        bounds, accesses = Bounds(program), (a for step in steps_in(program) for a in (*step.reads, *step.writes))
        tiles_move = any(isinstance(access.space, str) and isinstance(access.base, Expr) for access in accesses)
        super().__init__(bounds, value_sets(program, bounds) if tiles_move else None)
        self._events = events
        self._history: dict[Var, list[tuple[int, Sum | None]]] = defaultdict(list)

    def assign(self, var: Var, value: Sum | None) -> None:
        super().assign(var, value)
        self._history[var].append((len(self._events), value))

    def at(self, event: FlowEvent, value: Value) -> Sum:
        """A value's polynomial just before an event. This ends the walk."""
        for var in variables_in(value):
            history = self._history[var]
            changes = bisect.bisect_right(history, event.position, key=lambda change: change[0])
            super().assign(var, history[changes - 1][1] if changes else None)
        return self(value)


class DataFlow:
    """The events of one program, each with the reads that can see what it writes.

    `unwritten` has the reads that may see a buffer's contents from before the block started.
    """

    def __init__(self, program: Program, twins: Mapping[ArrayParam, ArrayParam], equals: Mapping[Var, Var]) -> None:
        self.events: list[FlowEvent] = []
        self.unwritten: list[VisibleRead] = []
        self._symbols, self._twins = _Timeline(program, self.events), twins
        sizes = (zip((*twin.shape, *twin.strides), (*array.shape, *array.strides)) for twin, array in twins.items())
        for var, model in chain(*sizes, equals.items()):
            self._symbols.assign(var, self._symbols(model))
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
                for var, value in [(t, symbols(cast(v, t.kind))) for t, v in zip(stmt.targets, stmt.values)]:
                    symbols.assign(var, value)
                self._event(frozenset(stmt.targets))
            elif isinstance(stmt, If):
                items.append(self._branch(stmt))
            else:
                assert isinstance(stmt, For | While)
                items.append(self._loop(stmt))
        return items

    def _step(self, issue: ExpandedCall, step: Step) -> FlowEvent:
        reads, writes = ([*map(self._region, side)] for side in (step.reads, step.writes))
        event = self._event(frozenset(targets_of(step)))
        event.issue, event.step, event.reads, event.writes = issue, step, reads, writes
        for var in event.assigns:
            self._symbols.assign(var, None)
        return event

    def _region(self, access: Access) -> Region:
        region = Region(access, self._symbols)
        if isinstance(access.space, ArrayParam):
            region.space = self._twins.get(access.space, access.space)
        return region

    def _branch(self, stmt: If) -> FlowBranch:
        symbols, changed = self._symbols, dict.fromkeys(assigned_in((stmt,)))
        before, facts = {var: symbols.values.get(var) for var in changed}, symbols.facts
        arms, results = [], []
        for body, holds in zip(bodies(stmt), (True, False)):
            if body:
                symbols.assume(stmt.condition, holds)
            arms.append(self._items(body))
            results.append([symbols.values.get(var) for var in changed])
            for var, value in before.items():
                symbols.assign(var, value)
            symbols.facts = facts
        for var, first, second in zip(changed, *results):
            if first is None or second is None:
                symbols.assign(var, None)
            else:
                symbols.forget(var, (first, second))
        return FlowBranch(tuple(arms))

    def _loop(self, stmt: For | While) -> FlowLoop:
        symbols, loop, changed = self._symbols, FlowLoop(), dict.fromkeys(assigned_in((stmt,)))
        limits = [symbols(value) for value in (stmt.start, stmt.stop, stmt.step)] if isinstance(stmt, For) else []
        facts, outer = symbols.facts, self._loops
        self._loops = (*outer, loop)
        self._event(frozenset(changed), is_edge=True)
        for var in changed:
            symbols.assign(var, None)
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
            symbols.assign(var, None)
        return loop

    def look(self, reader: FlowEvent, region: Region, visible: list[Visible]) -> None:
        """Goes from the newest write back to one that covers the read."""
        facts, found = region.facts, reader.sees.setdefault(region, [])
        for age, seen in enumerate(seen for seen in reversed(visible) if seen.region.may_meet(region)):
            compared = age < _COMPARED and not seen.stale
            window = seen.region.window_of(region, facts) if compared and seen.certain else None
            if compared and not window and _apart(seen.region, region):
                continue
            origin = self._origin(reader, window) if window and not found else None
            seen.event.uses.append(VisibleRead(reader, region, origin, bool(window and window.transposed)))
            found.append(seen)
            if window or (seen.certain and seen.region.fills(region)):
                return
        self.unwritten.append(VisibleRead(reader, region))

    def _origin(self, reader: FlowEvent, window: Window) -> tuple[Value, Value] | None:
        """The window's corner, in variables that still have the right values at the reader."""
        row, col = value_of(window.row), value_of(window.col)
        return (row, col) if (self._symbols.at(reader, row), self._symbols.at(reader, col)) == window[:2] else None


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
                    visible = [seen for seen in visible if seen not in hidden] if hidden else visible
                    visible = [*visible, Visible(item, region, certain)]
        if len(visible) > _MOST_VISIBLE:
            for seen in visible[: -_MOST_VISIBLE // 2]:
                seen.event.lost = True
            visible = [Visible(FlowEvent(-1, ()), Anywhere(), False, stale=True), *visible[-_MOST_VISIBLE // 2 :]]
    return visible
