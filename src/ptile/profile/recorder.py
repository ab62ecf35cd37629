"""Turns a launch into events. Only the arithmetic that an index or a branch needs is done."""

from contextlib import suppress
from typing import Any

from ptile.check.checks import Outgrown, allowance, chosen_checker
from ptile.check.endless import OverBudget
from ptile.check.memories import global_memories, restoring
from ptile.check.relevance import relevant_steps
from ptile.errors import PtileError
from ptile.ir.program import Program, Stmt, walk
from ptile.ir.ranks import Communication
from ptile.ir.steps import Await, ExpandedCall, Order, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.isa import costs
from ptile.machine.enums import Pipe
from ptile.profile.events import TimedEvent, meeting_of, simulate
from ptile.profile.needless_flags import FlagKnowledge, Purposes, Verdicts
from ptile.profile.timeline import OPERAND_VALUES, PreparedOrder, PreparedWork, Timeline
from ptile.reference.core import CoreState
from ptile.reference.interpreter import Interpreter
from ptile.reference.observer import Observer
from ptile.reference.scalars import ScalarEvaluator
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId

MAX_EVENTS = 10_000_000
_CORES_OF_A_BLOCK = 3


class Recording:
    """A launch, recorded and timed. `cores` is in the order of the blocks.

    As with a check, an observer of the interpreter begins, and a launch that outgrows it starts again in native code.
    """

    def __init__(self, lowered: tuple[Program, ...], launch: Launch) -> None:
        self.launch, self._lowered, self._interpreter = launch, lowered, Interpreter(lowered)
        self.memories = {param: memory for param, (memory, _) in global_memories(launch.arrays()).items()}
        self.relevant = relevant_steps(lowered, self.memories)
        self.prepared: dict[Step, tuple[PreparedWork, ScalarEvaluator] | None] = {}
        self._logging: Any = None
        self.is_from_log = False
        self._record()
        pipes = {stmt.pipe for program in lowered for stmt in walk(program.body) if isinstance(stmt, ExpandedCall)}
        on_device = costs.CORES["cube" if len(lowered) > 1 or Pipe.M in pipes else "vector"]
        self.concurrent = launch.blocks if self._interpreter.plan.joins_blocks else min(launch.blocks, on_device)
        per_block = len(self.cores) // launch.blocks
        for position, core in enumerate(self.cores[self.concurrent * per_block :]):  # it takes over an earlier block's
            first = position - position % per_block
            core.events[0].sources = [earlier.events[-1] for earlier in self.cores[first : first + per_block]]
        for core in self.cores:
            simulate(core.events)
        for wait in self._at_meetings:  # of all the signals, the last one stands for the rest
            wait.sources = [meeting.cause or (meeting.sources or ())[0] for meeting in wait.sources or ()]

    def _record(self) -> None:
        written = {access.space for step in self.relevant for access in step.writes}
        arrays = [array for param, array in self.launch.arrays().items() if param in written]
        events = {"observer": None, "compiled": 0}.get(chosen_checker(), allowance(self._lowered))
        with suppress(Outgrown), restoring(arrays, only_after=Outgrown):
            self._observe(events)
            return
        with suppress(Outgrown), restoring(arrays, only_after=Outgrown):
            self._read_log()
            return
        self._observe(None)

    def _begin(self, allowance: int | None) -> None:
        self.cores: list[Timeline] = []
        self.verdicts, self._events, self._allowance = Verdicts(), 0, allowance
        self._meetings: dict[TimedEvent, TimedEvent] = {}
        self._at_meetings: list[TimedEvent] = []

    def _observe(self, allowance: int | None) -> None:
        self._begin(allowance)
        self._interpreter.scheduler(self.launch, lambda who, core: Recorder(core, who, self)).run()

    def _read_log(self) -> None:
        """Whatever goes wrong here is left to the observer, which can word it or get past it."""
        from ptile.check.fast.recording import Doubt
        from ptile.profile.from_log import LogReader

        self._begin(None)
        try:
            LogReader(self._logging, self).run()
        except (Doubt, PtileError) as error:
            if isinstance(error, OverBudget) or self._events > MAX_EVENTS:
                raise
            raise Outgrown from None
        self.is_from_log = True

    def count_events(self, count: int) -> None:
        self._events += count
        if self._events > MAX_EVENTS:
            raise PtileError("limit", f"the run has more than {MAX_EVENTS} events", "profile a smaller size")
        if self._allowance is not None and self._events > self._allowance:
            from ptile.check.fast.recording import Doubt
            from ptile.profile.from_log import ProfileLogging

            self._allowance = None
            with suppress(Doubt):
                self._logging = ProfileLogging(self._lowered, self.launch)
                raise Outgrown

    def signal(self, timeline: Timeline, issue: ExpandedCall, step: Signal, number: int) -> TimedEvent:
        self.count_events(1)
        self.verdicts.needed.add(issue)  # syncall's own barrier
        return timeline.cross(issue, step, number)

    def awaited(
        self, timeline: Timeline, issue: ExpandedCall, step: Await, number: int, signals: list[TimedEvent]
    ) -> None:
        """Many cores that meet share one event for it, so that the cost is linear in their number."""
        self.count_events(1)
        wait = timeline.cross(issue, step, number)
        wait.sources = signals
        if len(signals) > _CORES_OF_A_BLOCK:
            wait.sources = [
                self._meetings.get(signals[0]) or self._meetings.setdefault(signals[0], meeting_of(signals))
            ]
            self._at_meetings.append(wait)


class Recorder(Observer):
    """The observer of one core, which turns its steps and signals into timed events."""

    def __init__(self, core: CoreState, who: CoreId, recording: Recording) -> None:
        super().__init__(core)
        self.recording, self.timeline = recording, Timeline(who)
        recording.cores.append(self.timeline)
        self._purposes = Purposes(recording.launch.program.target, recording.verdicts)
        self._sent: dict[TimedEvent, FlagKnowledge] = {}
        self._catch_up()

    def _catch_up(self) -> None:
        self.recording.count_events(len(self.timeline.events) - self._purposes.position)
        self._purposes.position = len(self.timeline.events)

    def statement(self, stmt: Stmt) -> None:
        self.timeline.open_work = None

    def revisit(self, bookmark: Any) -> None:
        self.timeline.open_work = None

    def step(self, issue: ExpandedCall, step: Step) -> None:
        recording, timeline = self.recording, self.timeline
        if isinstance(step, Order):
            if step.action != "handshake":  # that is part of its instruction's price
                self._order(PreparedOrder.of(issue, step), self.core.value(step.id))
            return
        if step not in recording.prepared:
            work = PreparedWork(issue, step, recording.launch.program.target) if step.accesses() else None
            recording.prepared[step] = (work, ScalarEvaluator(work.values)) if work else None
        if isinstance(step, Communication):  # priced as local copies, since no figures for the links are published
            timeline.open_work = timeline.add("work", step.pipe, issue)
            recording.verdicts.needed.add(issue)
        if prepared := recording.prepared[step]:
            self._work(prepared[0], prepared[1](self.core))
        self._catch_up()
        if step in recording.relevant:
            self.core.execute(step)

    def _work(self, work: PreparedWork, values: list[int]) -> None:
        self.timeline.work(work, tuple(values[: work.key_length]))
        self._catch_up()
        for (access, mode), at in zip(work.operands, range(work.size_count, len(values), OPERAND_VALUES)):
            low, high, _, empty = values[at : at + OPERAND_VALUES]
            if empty:
                continue
            if isinstance(space := access.space, ArrayParam):
                address, memory = self.core.arrays[space].address, self.recording.memories[space]
                self._purposes.touch(work.issue.pipe, memory, (address + low, address + high), mode != "read")
            else:
                self._purposes.touch(self.timeline.events[-1].pipe, space, (low, high), mode != "read")

    def _order(self, order: PreparedOrder, number: int) -> None:
        (issue, kind, pipe, flags, _), purposes = order, self._purposes
        partner = self.timeline.order(order, number)
        self._catch_up()
        self.recording.verdicts.pair(issue, partner.issue if partner else None)
        if kind == "barrier":
            purposes.barrier(issue, pipe)
        elif kind == "set" and not partner:
            self._sent[self.timeline.events[-1]] = purposes.set(pipe)
        elif kind == "wait" and (partner or flags):
            purposes.wait(issue, pipe, self._sent.pop(partner) if partner else None)
        if kind != "barrier" and not flags:
            self.recording.verdicts.needed.add(issue)

    def signal(self, issue: ExpandedCall, step: Signal, number: int) -> TimedEvent:
        self._purposes.signal(step.pipe)
        self._purposes.position += 1
        return self.recording.signal(self.timeline, issue, step, number)

    def awaited(self, issue: ExpandedCall, step: Await, number: int, tokens: list[Any]) -> None:
        self.recording.awaited(self.timeline, issue, step, number, tokens)
        self._purposes.position += 1
        self._purposes.awaited(step.pipe)

    def finish(self) -> None:
        self.timeline.drain("edge", None)
