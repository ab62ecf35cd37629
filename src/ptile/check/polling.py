"""Takes a loop that polls global memory as a wait for the writes without which it could not end.

The loop's reads do not race with other cores. When it ends, it is run again on memory from which some writes have been
taken back. If it then goes round for ever, it needs those writes, and its core follows all that they followed. So a
wait for one count of three gives no order with any one sender, and neither does a loop that gives up after some trips.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ptile.check.accesses import UNFLUSHED, MemoryAccess
from ptile.check.byte_maps import Footprint, meet
from ptile.check.cross_core import SentSignal
from ptile.check.endless import Loop, LoopWatch
from ptile.check.pipes import SLOTS, Queue, Token
from ptile.check.races import follows_access
from ptile.check.report import Finding
from ptile.check.wait_loops import WaitLoop
from ptile.errors import PtileError
from ptile.ir.analysis import steps_in, variables_in
from ptile.ir.expr import Var
from ptile.ir.program import Stmt, walk
from ptile.ir.steps import Await, ExpandedCall, Signal, Step
from ptile.machine.enums import Pipe
from ptile.reference.core import CoreState
from ptile.reference.interpreter import run_body
from ptile.reference.memory import Place
from ptile.reference.observer import Observer
from ptile.runtime.buffers import Buffers
from ptile.runtime.scheduler import Spin

if TYPE_CHECKING:
    from ptile.check.watching import CoreWatcher

_REPLAY_STEPS = 20_000
_TO_ANY_CORE, _ON_S = Signal("all", Pipe.S, -1), Await(False, Pipe.S, -1)


@dataclass(eq=False)
class Change:
    """A write to memory that some loop polls. `started` has what its pipe followed, once that has come to it.

    Atomic adds of the same amounts to the same bytes have one `effect`.
    """

    touches: list[MemoryAccess]
    place: Place
    before: Any
    after: Any = None
    started: Token = field(default_factory=Token)
    queue: Queue | None = None
    effect: Hashable = None
    dependents: list[Change] = field(default_factory=list)  # the later ones that follow it, of the first `compared`
    compared: int = 0

    def follows(self, other: Change) -> bool:
        if self.touches[-1].visit.core == other.touches[-1].visit.core:
            return True
        return self.queue is not None and follows_access(self.queue, other.touches[-1], self.started.clock)


@contextmanager
def _taken_back(changes: list[Change]) -> Iterator[None]:
    present = [change.place.read().copy() for change in changes]
    for change in reversed(changes):
        adds = change.touches[-1].mode == "add"
        change.place.write(change.place.read() - (change.after - change.before) if adds else change.before)
    try:
        yield
    finally:
        for change, values in zip(changes, present):
            change.place.write(values)


def _meet(a: Footprint, b: Footprint) -> bool:
    shift = b.start - a.start
    if a.pattern.size == a.pattern.span and b.pattern.size == b.pattern.span:
        return -b.pattern.span < shift < a.pattern.span
    return meet((a.pattern.starts, a.pattern.stops), (b.pattern.starts + shift, b.pattern.stops + shift))


class _Replay(Observer):
    """The observer of a wait loop that is run again. It checks nothing, and only notices whether the loop spins."""

    def __init__(self, core: CoreState, watcher: CoreWatcher) -> None:
        super().__init__(core)
        self.loops = LoopWatch(core, watcher.watched.loops, _REPLAY_STEPS, first_probe=2)

    def step(self, issue: ExpandedCall, step: Step) -> None:
        self.loops.note(step)
        self.core.execute(step)

    def trip(self, loop: Loop, number: int) -> Spin | None:
        return self.loops.trip(loop, number)


@dataclass(eq=False)
class Polling:
    """One run of a wait loop: the variables that it began with, what it read, and the writes that it `needs`."""

    watcher: CoreWatcher
    loop: WaitLoop
    variables: dict[Var, Any]
    reads: dict[object, MemoryAccess] = field(default_factory=dict)
    needs: set[Change] = field(default_factory=set)
    ended: tuple[int, int] | None = None  # a slot and a tick

    def sees(self, change: Change) -> bool:
        write = change.touches[-1]
        return write.visit.core != self.watcher.who and any(
            read.memory is write.memory and _meet(read.footprint, write.footprint) for read in self.reads.values()
        )

    @cached_property
    def state(self) -> Hashable:
        """Runs with equal states do the same on the same global memory."""
        uses_tiles = any(access.tile for step in steps_in(self.loop.statements) for access in step.reads)
        used = {variable for stmt in walk(self.loop.statements) for variable in variables_in(stmt)}
        values = frozenset((variable, repr(self.variables.get(variable))) for variable in used)
        return self.loop.statements[-1], self.watcher.who.rank, self if uses_tiles else values

    def is_stuck_without(self, changes: list[Change]) -> bool:
        own = self.watcher.core
        core = CoreState(
            dict(self.variables), Buffers({space: data.copy() for space, data in own.buffers.items()}), own.arrays
        )
        with _taken_back(changes):
            try:
                return any(run_body(self.loop.statements, core, _Replay(core, self.watcher)))
            except PtileError:
                return False


class Polls:
    """The wait loops of a launch, and the `changes` of the memories that they poll."""

    def __init__(self, loops: list[WaitLoop], memories: Container[object]) -> None:
        self._starts, self._memories = {loop.statements[0]: loop for loop in loops}, memories
        self.changes: list[Change] = []
        self._running: dict[CoreWatcher, Polling] = {}
        self._ended: dict[tuple[CoreWatcher, Stmt], Polling] = {}
        self._unseen: dict[CoreWatcher, tuple[list[Change], int]] = {}  # of so many changes, those S may not follow
        self._replays: dict[Hashable, bool] = {}  # since the latest change

    def _is_stuck_without(self, polling: Polling, changes: list[Change]) -> bool:
        """The cores at a barrier ask the same, and its adds are all alike, so a few replays serve them all."""
        key = polling.state, *(change.effect for change in changes)
        if key not in self._replays:
            self._replays[key] = polling.is_stuck_without(changes)
        return self._replays[key]

    def _with_dependents(self, change: Change) -> list[Change]:
        """Whether a change follows another is settled once its pipe has started it."""
        while change.compared < len(self.changes) and (later := self.changes[change.compared]).queue:
            change.dependents += [later] * later.follows(change)
            change.compared += 1
        return [
            change,
            *change.dependents,
            *(later for later in self.changes[change.compared :] if later.follows(change)),
        ]

    def statement(self, watcher: CoreWatcher, stmt: Stmt) -> None:
        if stmt in self._starts and watcher not in self._running:
            self._running[watcher] = Polling(watcher, self._starts[stmt], dict(watcher.core.variables))

    def before(self, watcher: CoreWatcher, step: Step, touches: list[MemoryAccess]) -> Change | None:
        """Called before a step runs. If the result is a change, `after` is to be called with it."""
        if (polling := self._running.get(watcher)) and step in polling.loop.polls:
            for touch in touches:
                if touch.access.space in polling.loop.arrays:
                    touch.polls, polling.reads[touch.memory, touch.footprint] = True, touch
        if not touches or (last := touches[-1]).mode == "read" or last.scratch or last.memory not in self._memories:
            return None
        place = watcher.core.place(step.writes[-1])
        return Change([touch for touch in touches if touch.mode != "read"], place, place.read().copy())

    def after(self, watcher: CoreWatcher, pipe: Pipe, change: Change) -> None:
        change.after = change.place.read().copy()
        adds, place = change.touches[-1].mode == "add", change.touches[-1]
        change.effect = (place.memory, place.footprint, (change.after - change.before).tobytes()) if adds else change
        self.changes.append(change)
        change.compared = len(self.changes)
        self._replays.clear()
        watcher.pipes.issue(pipe, self._start, (change, pipe in watcher.watched.launch.program.target.in_order))

    def _start(self, queue: Queue, work: tuple[Change, bool]) -> None:
        """Whoever sees a write knows that it has started. Earlier work of its pipe may yet be under way."""
        change, in_order = work
        change.queue = queue
        queue.release(change.started)
        if not in_order:
            change.started.clock = queue.clock
        overtaken = [p for p in self._ended.values() if p.ended and not queue.follows(*p.ended) and p.sees(change)]
        others = {other for other in set().union(*(each.needs for each in overtaken)) if not change.follows(other)}
        for polling in overtaken:
            self._check_late(polling, change, others & polling.needs)

    def _check_late(self, polling: Polling, late: Change, others: set[Change]) -> None:
        """On a device, this write may come before the loop has ended, and before `others` that the loop needs."""
        if self._is_stuck_without(polling, []):
            problem = "may take away what a loop on another core polls for, before that has seen it"
        elif any(not self._is_stuck_without(polling, self._with_dependents(change)) for change in others):
            problem = "may end a loop that polls on another core, before the write that ended it here"
        else:
            return
        read, write = next(iter(polling.reads.values())), late.touches[-1]
        fix = "give each signal a word of its own, and reset it only once every core that polls it has gone on"
        finding = Finding(
            "block-race", f"{write.op} {problem}", [read.label(), write.label()], fix, pipes=(read.pipe, write.pipe)
        )
        polling.watcher.watched.findings.add(("polled", read.visit.site.key, write.visit.site.key), lambda: finding)

    def leave(self, watcher: CoreWatcher, loop: Loop) -> None:
        if (polling := self._running.get(watcher)) is None or loop is not polling.loop.statements[-1]:
            return
        self._ended[watcher, loop] = self._running.pop(watcher)
        unseen, count = self._unseen.get(watcher, ([], 0))
        unseen = [c for c in unseen + self.changes[count:] if not follows_access(watcher.pipes.scalar, c.touches[-1])]
        self._unseen[watcher] = unseen, len(self.changes)
        unordered = dict.fromkeys(filter(polling.sees, unseen))
        if unordered and self._is_stuck_without(polling, list(unordered)):
            taken_back = {c: [each for each in self._with_dependents(c) if each in unordered] for c in unordered}
            polling.needs = {c for c, changes in taken_back.items() if self._is_stuck_without(polling, changes)}
        visible = [c for c in unordered if c in polling.needs and c.touches[-1].tick != UNFLUSHED]
        signals = [SentSignal(c.started, c.touches[-1].visit, _TO_ANY_CORE, _first_slot(c, watcher)) for c in visible]
        if signals:
            watcher.watched.meetings.receive(watcher.pipes, _ON_S, -1, signals, watcher.visit)
        watcher.pipes.issue(Pipe.S, _end, (polling, visible))
        if polling.reads and (polling.loop.leaks or len(visible) < len(polling.needs)):  # what it read must be settled
            watcher.read_again(list(polling.reads.values()))


def _first_slot(change: Change, watcher: CoreWatcher) -> int:
    return watcher.watched.block_of(change.touches[-1].visit.core) * watcher.watched.cores * SLOTS


def _end(queue: Queue, work: tuple[Polling, list[Change]]) -> None:
    polling, seen = work
    polling.ended = queue.start(writes=False), queue.tick
    for change in seen:
        for touch in change.touches:
            touch.see(*polling.ended)
