"""Turns a run of the interpreter into events. Only the arithmetic that an index or a branch needs is done."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ptile.check.memories import global_memories
from ptile.check.relevance import relevant_steps
from ptile.errors import PtileError
from ptile.ir.access import Access
from ptile.ir.expr import Value, maximum, minimum
from ptile.ir.indexed_steps import Verify
from ptile.ir.program import Program, Stmt, walk
from ptile.ir.ranks import Communication, Stage
from ptile.ir.steps import Await, ExpandedCall, Mode, Order, Scratch, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.isa import costs
from ptile.machine.enums import Phase, Pipe, TileType
from ptile.machine.targets import CACHE_LINE
from ptile.profile.events import Kind, TimedEvent, simulate
from ptile.profile.needless_flags import FlagKnowledge, Purposes, Verdicts
from ptile.profile.pricing import Price, pricer
from ptile.reference.core import CoreState
from ptile.reference.interpreter import Interpreter
from ptile.reference.observer import Observer
from ptile.reference.scalars import ScalarEvaluator
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId

MAX_EVENTS = 10_000_000


@dataclass
class BufferUse:
    """The bytes of a buffer that a tile used, from its first event to its last."""

    low: int
    high: int
    first: TimedEvent
    last: TimedEvent


class _Operand(NamedTuple):
    access: Access
    writes: bool
    where: ScalarEvaluator  # the first byte, the one past the last, and the tile's number


class _Prepared(NamedTuple):
    price: Callable[[CoreState], Price] | None
    operands: list[_Operand]


def _bounds(access: Access, mode: Mode) -> tuple[Value, Value]:
    if mode == "line":
        return access.base - CACHE_LINE, access.base + CACHE_LINE
    if not isinstance(access.space, ArrayParam):
        return access.base, access.end()
    low = high = access.base
    for axis in (access.rows, access.cols):
        for size, stride in zip((*axis.sizes, axis.start + axis.count), axis.strides):
            reach = (size - 1) * stride * max(access.dtype.bits // 8, 1)
            low, high = low + minimum(reach, 0), high + maximum(reach, 0)
    return low, high + max(access.dtype.bits // 8, 1)


class Recording:
    """A launch, recorded and timed. `cores` is in the order of the blocks."""

    def __init__(self, lowered: tuple[Program, ...], launch: Launch) -> None:
        self.launch, self.verdicts, self.events_left = launch, Verdicts(), MAX_EVENTS
        self.memories = {param: memory for param, (memory, _) in global_memories(launch.arrays()).items()}
        self.relevant = relevant_steps(lowered, self.memories)
        self.prepared: dict[Step, _Prepared] = {}
        self.cores: list[Recorder] = []
        interpreter = Interpreter(lowered)
        interpreter.scheduler(launch, self._observe).run()
        pipes = {stmt.pipe for program in lowered for stmt in walk(program.body) if isinstance(stmt, ExpandedCall)}
        on_device = costs.CORES["cube" if len(lowered) > 1 or Pipe.M in pipes else "vector"]
        self.concurrent = launch.blocks if interpreter.plan.joins_blocks else min(launch.blocks, on_device)
        per_block = len(self.cores) // launch.blocks
        for position, core in enumerate(self.cores[self.concurrent * per_block :]):  # it takes over an earlier block's
            first = position - position % per_block
            core.events[0].sources = [earlier.events[-1] for earlier in self.cores[first : first + per_block]]
        simulate(event for core in self.cores for event in core.events)

    def _observe(self, who: CoreId, core: CoreState) -> "Recorder":
        self.cores.append(Recorder(core, who, self))
        return self.cores[-1]

    def prepare(self, issue: ExpandedCall, step: Step) -> _Prepared:
        operands = [
            _Operand(
                access,
                mode != "read",
                ScalarEvaluator((*_bounds(access, mode), access.tile.which if access.tile else -1, access.is_empty)),
            )
            for access, mode in step.accesses()
        ]
        priced = operands and not isinstance(step, Scratch | Verify | Stage)
        self.prepared[step] = _Prepared(pricer(issue, step, self.launch.program.target) if priced else None, operands)
        return self.prepared[step]


class Recorder(Observer):
    def __init__(self, core: CoreState, who: CoreId, recording: Recording) -> None:
        super().__init__(core)
        self.who, self.recording = who, recording
        self.events: list[TimedEvent] = []
        self.uses: dict[tuple[str, int], list[BufferUse]] = defaultdict(
            list
        )  # by buffer and tile; of the first block only
        self._purposes = Purposes(recording.launch.program.target, recording.verdicts)
        self._last: dict[Pipe, TimedEvent] = {}
        self._work: TimedEvent | None = None
        self._raised: dict[Hashable, deque[tuple[TimedEvent, FlagKnowledge]]] = defaultdict(deque)
        self._waiting: dict[Hashable, deque[TimedEvent]] = defaultdict(deque)
        self._accumulators: dict[int, TimedEvent] = {}
        self._add("edge", Pipe.S, None)

    def _add(self, kind: Kind, pipe: Pipe, issue: ExpandedCall | None) -> TimedEvent:
        self.recording.events_left -= 1
        if self.recording.events_left < 0:
            raise PtileError("limit", f"the run has more than {MAX_EVENTS} events", "profile a smaller size")
        event = self._last[pipe] = TimedEvent(kind, pipe, issue, self._last.get(pipe), self._last.get(Pipe.S))
        self.events.append(event)
        self._purposes.advance()
        self._work = None
        return event

    def _drain(self, kind: Kind, issue: ExpandedCall | None) -> None:
        sources = list(self._last.values())
        self._add(kind, Pipe.S, issue).sources = sources

    def statement(self, stmt: Stmt) -> None:
        self._work = None

    def revisit(self, bookmark: Any) -> None:
        self._work = None

    def step(self, issue: ExpandedCall, step: Step) -> None:
        if isinstance(step, Order):
            self._order(issue, step)
            return
        recording = self.recording
        price, operands = recording.prepared.get(step) or recording.prepare(issue, step)
        if isinstance(step, Communication):  # priced as local copies, since no figures for the links are published
            self._work = self._add("work", step.pipe, issue)
            recording.verdicts.needed.add(issue)
        if operands:
            event = self._work = self._work or self._add("work", issue.pipe, issue)
            if price:
                head, busy, tail = price(self.core)
                event.head, event.busy, event.tail = event.head or head, event.busy + busy, max(event.tail, tail)
            for operand in operands:
                self._touch(event, issue, operand)
        if step in recording.relevant:
            self.core.execute(step)

    def _touch(self, event: TimedEvent, issue: ExpandedCall, operand: _Operand) -> None:
        low, high, tile, empty = operand.where(self.core)
        space = operand.access.space
        if empty:
            return
        if isinstance(space, ArrayParam):
            address = self.core.arrays[space].address
            self._purposes.touch(
                issue.pipe, self.recording.memories[space], (address + low, address + high), operand.writes
            )
            return
        self._purposes.touch(event.pipe, space, (low, high), operand.writes)
        if space == TileType.Acc and issue.call.arguments.get("phase", Phase.Unspecified) != Phase.Unspecified:
            other = self._accumulators.get(low)  # unit flags order the cube and FIX through the accumulator itself
            if other and other.pipe != issue.pipe:
                event.sources = [other]
            self._accumulators[low] = event
        if tile >= 0 and self.who.block == 0:
            uses = self.uses[space, tile]
            use = next((use for use in uses if use.low <= high and low <= use.high), None)
            if use:
                use.low, use.high, use.last = min(use.low, low), max(use.high, high), event
            else:
                uses.append(BufferUse(low, high, event, event))

    def _order(self, issue: ExpandedCall, step: Order) -> None:
        if step.action == "handshake":  # part of its instruction's price
            return
        pipe = step.pipes[step.action == "wait"]
        if step.action == "barrier":
            self._drain("barrier", issue) if pipe == Pipe.ALL else self._add("barrier", pipe, issue)
            self._purposes.barrier(issue, pipe)
            return
        is_token = step.action in ("get_buf", "rls_buf")
        key = (() if is_token else step.pipes), self.core.value(step.id)
        if step.action in ("set", "rls_buf"):
            event = self._add("set", pipe, issue)
            sent = self._purposes.set(issue, pipe)
            if self._waiting[key]:
                wait = self._waiting[key].popleft()
                wait.sources = [event]
                self._purposes.pair(issue, wait.issue or issue)
            else:
                self._raised[key].append((event, sent))
        else:
            event = self._add("wait", pipe, issue)
            if self._raised[key]:
                source, sent = self._raised[key].popleft()
                event.sources = [source]
                self._purposes.wait(issue, pipe, sent)
            elif is_token:  # a token starts free
                event.sources = ()
            else:
                self._waiting[key].append(event)
                self._purposes.wait(issue, pipe, None)
        if is_token:
            self.recording.verdicts.needed.add(issue)

    def signal(self, issue: ExpandedCall, step: Signal, number: int) -> TimedEvent:
        self._purposes.signal(step.pipe)
        self.recording.verdicts.needed.add(issue)  # syncall's own barrier
        return self._add("set", step.pipe, issue)

    def awaited(self, issue: ExpandedCall, step: Await, number: int, tokens: list[Any]) -> None:
        self._add("wait", step.pipe, issue).sources = tokens
        self._purposes.awaited(step.pipe)

    def finish(self) -> None:
        self._drain("edge", None)
        del self.core, self._purposes  # their memory is not needed for the timing
