"""What the observer shares with a guided pass of the compiled checker.

Both run a launch's cores on the scheduler, follow its `while` loops and its signals in global memory, and say how it
ended.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from ptile.check.accesses import MemoryAccess, Visit
from ptile.check.cross_core import STALL_NOTE, Meetings, awaited_flag, most_blocks, report_wrong_id
from ptile.check.endless import Loop, LoopWatch, loops_of
from ptile.check.memories import Memories, Memory, constant_arrays
from ptile.check.overtaking import may_overtake
from ptile.check.pipes import SLOTS, Pipes, Queue, Stalled, Token, Wait
from ptile.check.polling import Polls
from ptile.check.ranks import RankObserver, Words
from ptile.check.report import Enough, Finding, Findings
from ptile.check.wait_loops import wait_loops
from ptile.errors import PtileError
from ptile.ir.program import Program
from ptile.ir.ranks import Communication, Poll
from ptile.ir.steps import Await, ExpandedCall, Step
from ptile.reference.core import CoreState
from ptile.reference.observer import Observer
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, Deadlock, SchedulePlan, Scheduler, Spin, run_together

Ranks = Mapping[int | None, Launch]  # the launch of each rank. Outside a world, the only one has the key None.


class WatchedLaunch(ABC):
    """One checked launch. Blocks are numbered through all its ranks."""

    def __init__(
        self, lowered: tuple[Program, ...], ranks: Ranks, memories: Mapping[int | None, Memories], findings: Findings
    ) -> None:
        self.lowered, self.ranks, self.memories, self.findings = lowered, ranks, memories, findings
        self.launch, self.plan = next(iter(ranks.values())), SchedulePlan(lowered)
        self.loops = loops_of(tuple(stmt for program in lowered for stmt in program.body))
        self.cores = len(self.plan.cores(0))
        self.constant = constant_arrays(lowered, next(iter(memories.values())))
        waits = [loop for program in lowered for loop in wait_loops(program, self.constant)]
        polled = {each[param][0] for each in memories.values() for loop in waits for param in loop.arrays}
        self.polls, self.words = Polls(waits, polled) if waits else None, Words()
        self.meetings = Meetings(len(ranks) * self.launch.blocks * self.cores * SLOTS, findings)
        self.has_overtaking = any(map(may_overtake, lowered))

    @cached_property
    def most_blocks(self) -> int:
        return most_blocks(self.launch)

    def block_of(self, who: CoreId) -> int:
        return (who.rank or 0) * self.launch.blocks + who.block

    @abstractmethod
    def _scheduler(self, launch: Launch) -> Scheduler: ...

    @abstractmethod
    def _watcher(self, who: CoreId) -> CoreWatcher: ...

    @abstractmethod
    def _report_blocked(self, notes: list[str]) -> None:
        """Reports the pipes that still wait."""

    @abstractmethod
    def _report_unwritten(self) -> None: ...

    def watch(self) -> Findings:
        with suppress(Enough):
            self._run()
        return self.findings

    def _run(self) -> None:
        schedulers = []
        for rank, launch in self.ranks.items():
            schedulers.append(self._scheduler(launch))
            schedulers[-1].rank, schedulers[-1].runs_ahead = rank, self.has_overtaking
        try:
            with np.errstate(all="ignore"):
                run_together(schedulers)
        except Deadlock as deadlock:
            for who, request in deadlock.waits.items():
                assert isinstance(request.step, Await)
                self._watcher(who).wait_forever(request.step, request.id)
            raised = {flag: counts[0][0] for each in schedulers for flag, counts in each.flags.items() if counts}
            waits = [(self._watcher(who).visit, request) for who, request in deadlock.waits.items()]
            if not report_wrong_id(self.findings, waits, raised):
                self._report_blocked(deadlock.notes)
        except Stalled:
            self._report_blocked([STALL_NOTE])
        except PtileError as error:
            self.findings.add(error, partial(Finding.of, error, "the check stopped here"))
        else:
            self._report_blocked([])
            for scheduler in schedulers:
                self.meetings.left_over(scheduler.flags)
            self._report_unwritten()


class CoreWatcher(Observer, ABC):
    """The observer of one core of a checked launch. A subclass keeps its `pipes`, and the history of each memory."""

    pipes: Pipes
    visit: Visit

    def __init__(self, core: CoreState, who: CoreId, watched: WatchedLaunch, budget: int) -> None:
        super().__init__(core)
        self.who, self.watched = who, watched
        self.rank_observer, self.loops = RankObserver(self), LoopWatch(core, watched.loops, budget)

    def trip(self, loop: Loop, number: int) -> Spin | None:
        return self.loops.trip(loop, number)

    def leave(self, loop: Loop) -> None:
        self.loops.leave(loop)
        if self.watched.polls:
            self.watched.polls.leave(self, loop)

    def awaited(self, issue: ExpandedCall, step: Await, number: int, tokens: list[Any]) -> None:
        if isinstance(step, Poll):
            self.rank_observer.polled(step)
        else:
            self.receive(issue, step, number, tokens)

    def wait_forever(self, step: Await, number: int) -> None:
        self.pipes.issue(step.pipe, Queue.acquire, Wait(Token(), self.visit, awaited_flag(step, number)))

    @abstractmethod
    def receive(self, issue: ExpandedCall, step: Await, number: int, tokens: list[Any]) -> None:
        """A wait for a cross-core flag has ended."""

    @abstractmethod
    def computes(self, step: Step) -> bool:
        """Whether the check needs the step's values."""

    @abstractmethod
    def communicate(self, issue: ExpandedCall, step: Communication) -> None:
        """Judges the step's `far_operands`."""

    @abstractmethod
    def read_again(self, reads: list[MemoryAccess]) -> None:
        """Judges the reads of a wait loop once more, on S, and now as ones that can race with other cores."""

    @abstractmethod
    def flush_line(self, memory: Memory, byte: int) -> None: ...

    @abstractmethod
    def has_undefined(self, memory: Memory, start: int, stop: int) -> bool: ...
