"""A guided pass: the scheduler takes the cores in turn, Python attends to their cues, and the judge does the rest.

It serves what the judge's own `turns` cannot: polling, ranks, cores that go on past a wait, and launches that never
end. All that is decided by the observer's code, in the observer's order.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from ptile.check.accesses import MemoryAccess, Visit
from ptile.check.cross_core import SentSignal
from ptile.check.fast import errands, queues, structs, turns
from ptile.check.fast.cues import ATTENTION, EVERY_PIPE, LOOPS, GuidedLogging
from ptile.check.fast.proxies import IssuedActions, JudgedAccess, JudgedPipes
from ptile.check.fast.recording import STEPS, Cue
from ptile.check.fast.runner import Judging
from ptile.check.fast.wording import cells_from
from ptile.check.memories import Memory
from ptile.check.pipes import NUMBERS, Token
from ptile.check.ranks import far_operands
from ptile.check.watching import CoreWatcher, WatchedLaunch
from ptile.errors import PtileError
from ptile.ir.program import Program, While
from ptile.ir.ranks import Communication
from ptile.ir.scalars import INT_MAX
from ptile.ir.steps import Await, ExpandedCall, Map, Signal, Step
from ptile.native.subset import WORD, view, words_at
from ptile.native.tuning.steps import Log
from ptile.reference.held_pipes import HeldPipes
from ptile.reference.interpreter import located, take_turn
from ptile.reference.ranks import SymmetricArray
from ptile.reference.scalars import ScalarEvaluator
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, Running, Scheduler, may_poll

CUE_STEPS = 100  # that a cue takes from its core's budget, as it takes about as long


class GuidedLaunch(WatchedLaunch):
    """`guides` has the cores that are under way, and `idle` the berths of each rank whose blocks are over."""

    def __init__(self, lowered: tuple[Program, ...], judging: Judging, report_unwritten: Callable[[], None]) -> None:
        super().__init__(lowered, judging.shared.ranks, judging.shared.memories, judging.wording.findings)
        assert isinstance(judging.kernel.logging, GuidedLogging)
        self.judging, self.logging, self._unwritten = judging, judging.kernel.logging, report_unwritten
        self.calls = judging.calls = IssuedActions(judging)
        self.guides: dict[CoreId, Guide] = {}
        self.idle: dict[int | None, list[int]] = defaultdict(list)
        self.evaluators: dict[tuple[ExpandedCall, Step], ScalarEvaluator] = {}
        self.polling_loops = {loop for loop in self.loops if may_poll(loop)}
        self._berth = 0  # of the block that is starting
        judging.do(turns.prepare)

    def _scheduler(self, launch: Launch) -> Scheduler:
        return Scheduler(self.plan, launch.blocks, partial(self._start, launch))

    def _start(self, launch: Launch, who: CoreId, buffers: Buffers) -> Running:
        if not who.number:
            self._berth = idle.pop() if (idle := self.idle[who.rank]) else self.judging.new_berth(who.rank)
            view(structs.Berth, self._berth).running = self.cores
        runner = self.judging.seat(self._berth, launch, who, buffers)
        self.guides[who] = Guide(self, who, runner)
        return self.guides[who].run()

    def _watcher(self, who: CoreId) -> Guide:
        return self.guides[who]

    def _report_blocked(self, notes: list[str]) -> None:
        self.judging.wording.report_blocked(notes)

    def _report_unwritten(self) -> None:
        self._unwritten()


@dataclass(eq=False)
class _Bookmark:
    """The addresses of an instruction's occasion, and of the clock that S had when it issued one of its steps."""

    occasion: int
    stamp: int


class Guide(CoreWatcher):
    """Runs one core's logging program from cue to cue. It writes the records of a step that has stopped."""

    def __init__(self, guided: GuidedLaunch, who: CoreId, runner: int) -> None:
        self._guided, self._judging, self._logging = guided, guided.judging, guided.logging
        self._address, self._runner = runner, view(structs.Runner, runner)
        self._worker = self._judging.cores[runner].worker
        super().__init__(self._judging.cores[runner].state, who, guided, INT_MAX)  # the program counts its own steps
        for param, array in self.core.arrays.items():
            rank, size = (array.rank, array.window.size) if isinstance(array, SymmetricArray) else (0, 1)
            for variable, hop in zip(self._logging.hops[param], (-rank, size - 1 - rank)):
                self._worker.set(variable, hop)

    @cached_property
    def _judged(self) -> Any:
        return view(structs.JudgedCore, self._runner.judged)

    @cached_property
    def pipes(self) -> JudgedPipes:  # type: ignore[override]
        return JudgedPipes(self._guided.calls, self._runner.judged)

    @property
    def visit(self) -> Visit:  # type: ignore[override]
        return self._judging.wording.visit(self._judged.occasion)

    def run(self) -> Running:
        held, worker = HeldPipes(self), self._worker
        while True:
            worker.find_buffers()  # another core of the block may have grown one
            worker.set(ATTENTION, self._attention(held))
            self._judging.do(turns.turn, self._address)
            if not isinstance(cue := worker.code.sites[self._runner.site].step, Cue):
                break
            worker.frame[STEPS] += CUE_STEPS
            try:
                yield from self._attend(cue, held)
            except PtileError as error:
                raise located(error, cue.stmt, self.core) if cue.stmt else error from None
        del self._guided.guides[self.who]
        berth = self._runner.berth
        if not view(structs.Berth, berth).running and view(structs.JudgedBlock, self._judged.block).is_retired:
            self._guided.idle[self.who.rank].append(berth)

    def _attention(self, held: HeldPipes) -> int:
        """A probe of a loop's state must see each trip, and each step too if memory is part of that state."""
        probes = self.loops.probes.values()
        if any(probe.in_memory and probe.conclusive for probe in probes):
            return EVERY_PIPE
        return sum(1 << NUMBERS[pipe] for pipe in held.queues) + LOOPS * bool(probes)

    def _attend(self, cue: Cue, held: HeldPipes) -> Running:
        """What `interpreter.run_body` does at the same place."""
        stmt = cue.stmt
        if cue.step:
            assert isinstance(stmt, ExpandedCall)
            if isinstance(cue.step, Signal | Await) or held.queues:
                yield from take_turn(stmt, cue.step, self, held)
            else:
                self.step(stmt, cue.step)
        elif cue.kind == "enter":
            assert self.watched.polls and stmt
            self.watched.polls.statement(self, stmt)
        elif cue.kind == "leave":
            assert isinstance(stmt, While)
            self.leave(stmt)
        elif held.queues:
            yield from held.drain(may_pass=cue.kind == "trip")
        if cue.trips is not None:
            assert isinstance(stmt, While)
            if (spin := self.trip(stmt, self.core.value(cue.trips))) or stmt in self._guided.polling_loops:
                yield spin

    def _record(self, issue: ExpandedCall, step: Step) -> None:
        parts, evaluators = self._logging.parts[issue, step], self._guided.evaluators
        if (issue, step) not in evaluators:
            evaluators[issue, step] = ScalarEvaluator(v for log in parts if isinstance(log, Log) for v in log.values)
        for part in parts:
            if isinstance(part, Map) and part is not step:  # it leaves the step's indices for the judge
                self.core.execute(part)
        words, log = evaluators[issue, step](self.core), self._judging.state.log
        words_at(log, len(words))[:] = words
        self._judging.do(errands.read_step, self._address, log + WORD * len(words))

    def step(self, issue: ExpandedCall, step: Step) -> None:
        if self.loops.probes:
            self.loops.note(step)
        if isinstance(step, Communication):
            self.rank_observer.step(issue, step)
            return
        self._record(issue, step)
        polls, change = self.watched.polls, None
        if polls and step in self._logging.polled:
            deeds = [link.held for link in cells_from(self._judging.state.polled_deeds)]
            change = polls.before(self, step, [JudgedAccess(self._judging, deed) for deed in reversed(deeds)])
        if self.computes(step):
            self.core.execute(step)
        if polls and change:
            polls.after(self, issue.pipe, change)

    def computes(self, step: Step) -> bool:
        return step in self._logging.computed

    def signal(self, issue: ExpandedCall, step: Signal, number: int) -> SentSignal:
        self._record(issue, step)
        return SentSignal(Token(), self.visit, step, self._judged.base)

    def receive(self, issue: ExpandedCall, step: Await, number: int, tokens: list[Any]) -> None:
        self._record(issue, step)

    def communicate(self, issue: ExpandedCall, step: Communication) -> None:
        for far, _ in far_operands(step):
            self.rank_observer.rank_of(far)
        self._record(issue, step)

    def read_again(self, reads: list[MemoryAccess]) -> None:
        deeds = (ctypes.c_int64 * len(reads))(*(read.address for read in reads if isinstance(read, JudgedAccess)))
        self._judging.do(errands.read_again, self._runner.judged, ctypes.addressof(deeds), len(deeds))

    def flush_line(self, memory: Memory, byte: int) -> None:
        self._judging.do(queues.issue_flush, self._runner.judged, self._judging.shadows[memory], byte)

    def has_undefined(self, memory: Memory, start: int, stop: int) -> bool:
        self._judging.do(errands.find_undefined, self._judging.shadows[memory], start, stop)
        return bool(self._judging.state.result)

    def bookmark(self) -> _Bookmark:
        self._judging.do(errands.stamp_issue, self._runner.judged)
        bookmark = _Bookmark(self._judged.occasion, self._judging.state.result)
        self._judging.pinned[bookmark] = bookmark.occasion, bookmark.stamp
        return bookmark

    def revisit(self, bookmark: _Bookmark | None) -> None:
        core = self._judged
        if not core.issued_at:
            core.latest_occasion = core.occasion
        core.occasion, core.issued_at = (bookmark.occasion, bookmark.stamp) if bookmark else (core.latest_occasion, 0)
