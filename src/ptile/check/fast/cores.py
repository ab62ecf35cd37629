"""Runs logging programs on the native engine, as far as each place where Python has something to do."""

from collections.abc import Iterator

import numpy as np

from ptile.check.endless import OverBudget
from ptile.check.fast.recording import BUDGET, CURSOR, LOG_END, STEPS, LoggingPrograms, Pause
from ptile.ir.program import SUBBLOCK_IDX, SUBBLOCK_NUM
from ptile.ir.steps import Await, Signal
from ptile.native.codegen.entry import StopSite
from ptile.native.engine import NativeCode, Worker
from ptile.native.subset import WORD
from ptile.native.tuning import Tuned
from ptile.native.tuning.assumptions import Setting
from ptile.reference.core import CoreState
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, SchedulePlan

_LOG_WORDS = 1 << 13  # that are written before they are read, so that they stay in the processor's cache
_FUEL = 10_000_000


class LoggingCode:
    """A kernel's logging programs as machine code, one for each kind of core."""

    def __init__(self, logging: LoggingPrograms) -> None:
        self.logging, self.schedule = logging, SchedulePlan(logging.programs)
        self.codes = {each.core: NativeCode(Tuned(each, Setting())) for each in logging.programs}

    def new_log(self) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        """No source writes twice between two pauses, so that much room past the log's end is enough."""
        return np.empty(_LOG_WORDS + sum(1 + source.fields["length"] for source in self.logging.sources), np.int64)


class LoggingCore:
    """A core that runs the blocks from `who.block` to before `end`. Cores can share a log that each empties."""

    def __init__(
        self, code: LoggingCode, launch: Launch, who: CoreId, end: int, buffers: Buffers | None, log: int, budget: int
    ) -> None:
        self._launch, self._log, self._budget = launch, log, budget
        self._worker = worker = Worker(code.codes[who.kind], buffers)
        worker.counter.value = who.block
        worker.begin(launch, worker.counter, end, _FUEL)
        given = {SUBBLOCK_IDX: who.subblock, SUBBLOCK_NUM: who.subblocks, BUDGET: budget}
        for variable, value in (given | {CURSOR: log, LOG_END: log + WORD * _LOG_WORDS}).items():
            worker.set(variable, value)
        self.frame, self.state = worker.frame, CoreState(worker.frame, worker.buffers, launch.arrays())

    def stops(self) -> Iterator[StopSite]:
        """Its pauses, signals and waits, and the sites where it refuels. The log must be emptied at each."""
        worker, code, number = self._worker, self._worker.code, 0
        while number := code.function(worker.frame.address, number):
            site = code.sites[number]
            if not (is_own := isinstance(site.step, Pause | Signal | Await)):
                worker.serve(site, self._launch)
            if is_own or site.kind == "refuel":
                yield site
            if isinstance(site.step, Pause) and site.step.trips and self.frame[STEPS] > self._budget:
                raise OverBudget({loop: self.frame[trips] for loop, trips in site.step.trips}, self._budget)
            worker.find_buffers()  # another core of the block may have grown one

    def take_log(self) -> int:
        """The address at which the records end. The next ones will overwrite them."""
        slot, ints = self.frame.slots[CURSOR], self.frame.ints
        end, ints[slot] = ints[slot], self._log
        return int(end)
