"""Takes the judge through the blocks of a launch: one after another, or in turns where cores signal one another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from ptile.check.accesses import Visit
from ptile.check.cross_core import Counters, Meetings, SentSignal, awaited_flag, most_blocks
from ptile.check.fast.clocks import KEPT_MEETINGS
from ptile.check.fast.runner import Judging
from ptile.check.fifos import FifoLedger
from ptile.check.pipes import NUMBERS, SLOTS, Clock, Token
from ptile.check.report import Findings
from ptile.ir.steps import Await, ExpandedCall, Signal
from ptile.machine.targets import A2A3
from ptile.native.subset import words_at
from ptile.runtime.buffers import Buffers
from ptile.runtime.scheduler import CoreId, Request, Running, Scheduler


def run_in_order(judging: Judging) -> None:
    running, [core] = judging.core(CoreId(0, None), judging.launch.blocks, None), judging.new_block()
    for site in running.stops():
        judging.read_log(running, core, site.step)
    judging.finish(running, core)


class _JudgedBlock:
    """The cores of one block, how many of them still run, and what its FIFOs hold."""

    def __init__(self, cores: list[int]) -> None:
        self.cores, self.running, self.fifos = cores, len(cores), FifoLedger()


class Turns:
    """Cores that signal one another. Signals are few, so the observer's own code judges them."""

    def __init__(self, judging: Judging, findings: Findings) -> None:
        self.judging, self.findings, self.launch = judging, findings, judging.launch
        self.meetings = Meetings(self.launch.blocks * judging.slots, findings)
        self._letter = words_at(judging.state.letter, judging.slots + 1)
        self._far: dict[int, Any] = {}  # the clocks of the latest meetings, by their numbers
        self._blocks: dict[int, _JudgedBlock] = {}
        self._idle: list[list[int]] = []
        self._has_room = self.launch.blocks <= most_blocks(self.launch)

    def run(self) -> None:
        scheduler = Scheduler(self.judging.kernel.schedule, self.launch.blocks, self._start)
        scheduler.run()
        self.meetings.left_over(scheduler.flags)

    def _start(self, who: CoreId, buffers: Buffers) -> Running:
        judging = self.judging
        if not who.number:
            self._blocks[who.block] = _JudgedBlock(self._idle.pop() if self._idle else judging.new_block())
        block, counters = self._blocks[who.block], Counters(self.findings)
        running, core = judging.core(who, who.block + 1, buffers), block.cores[who.number]
        visits: dict[str, Iterator[int]] = defaultdict(count)
        for site in running.stops():
            judging.read_log(running, core, step := site.step)
            if isinstance(step, Signal | Await):
                place, flag = judging.kernel.logging.signalling[step], running.state.value(step.id)
                issue = place.stmt
                assert isinstance(issue, ExpandedCall)
                visit = Visit(
                    place, who, [running.frame[variable] for variable in place.loops], next(visits[place.key])
                )
                if isinstance(step, Signal):
                    yield Request(step, flag, issue, self._send(core, step, visit, block.fifos))
                else:
                    signals = yield Request(step, flag, issue)
                    self._receive(core, step, (signals or [], visit, awaited_flag(step, flag)), counters)
            elif site.kind == "refuel":
                yield None
        judging.finish(running, core)
        block.running -= 1
        if not block.running:
            if self.launch.program.target is A2A3:
                block.fifos.report_missing_credits(judging.kernel.schedule.cores(who.block), self.findings)
            self._idle.append(self._blocks.pop(who.block).cores)

    def _send(self, core: int, step: Signal, visit: Visit, fifos: FifoLedger) -> SentSignal:
        judging = self.judging
        if visit.site.fifo and self.launch.program.target is A2A3:  # where a push has one signal, and only pushes count
            fifos.count(visit)
            fifos.signalled(visit, step)
        elif step.audience in ("kind", "all") and not self._has_room:
            judging.doubt = "more blocks meet than the device holds"
        if not judging.doubt:
            judging.heed(judging.code.send(judging.address, core, NUMBERS[step.pipe]))
        return SentSignal(Token(Clock(self._letter[:])), visit, step, visit.core.block * judging.slots)

    def _receive(
        self, core: int, step: Await, wait: tuple[list[SentSignal], Visit, tuple[str, int]], counters: Counters
    ) -> None:
        judging, (signals, visit, _) = self.judging, wait
        if judging.doubt:
            return
        audience = signals[0].step.audience
        if audience in ("kind", "all"):
            signals[0].meeting = signals[0].meeting or self._meet(signals)
            clocks = [_words(signals[0].meeting)]
        else:
            clocks = [_words(sent.token) for sent in signals]
        self._letter[:] = clocks[0] if len(clocks) == 1 else list(map(max, *clocks))
        counted = audience in ("peer", "partners") and not signals[0].step.credit
        judging.heed(judging.code.receive(judging.address, core, NUMBERS[step.pipe], counted))
        if counted:
            counters.taken(visit.core.number * SLOTS + NUMBERS[step.pipe], self._letter[0], wait)

    def _meet(self, signals: list[SentSignal]) -> Token:
        state, slots = self.judging.state, self.judging.slots
        far = np.zeros(self.meetings.slots, np.int64)
        for earlier in {_words(sent.token)[-1] for sent in signals} & self._far.keys():
            np.maximum(far, self._far[earlier], out=far)
        for sent in signals:
            np.maximum(part := far[sent.first : sent.first + slots], _words(sent.token)[:-1], out=part)
        state.meetings += 1
        self._far[state.meetings], words_at(state.far, KEPT_MEETINGS)[state.meetings % KEPT_MEETINGS] = (
            far,
            far.ctypes.data,
        )
        self._far.pop(state.meetings - KEPT_MEETINGS, None)
        return Token(Clock([0] * slots + [state.meetings]))


def _words(token: Token) -> list[int]:
    """A clock as the judge has it: the block's slots, and then the number of a meeting."""
    assert token.clock
    return token.clock.near
