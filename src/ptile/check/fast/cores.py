"""Logging programs as machine code, and the frames in which they run."""

import ctypes
from functools import cache

import numpy as np

from ptile.check.endless import OverBudget, deciding_state
from ptile.check.fast import structs
from ptile.check.fast.recording import BUDGET, CURSOR, FIRST_LOOK, LOG_END, LOOK_PERIOD, STEPS, Cue, LogSource, Pause
from ptile.ir.analysis import steps_in, written_arrays
from ptile.ir.expr import Var
from ptile.ir.program import SUBBLOCK_IDX, SUBBLOCK_NUM, Program, While
from ptile.ir.steps import Await, Host, Signal
from ptile.native.codegen.entry import StopSite
from ptile.native.engine import NativeCode, Worker
from ptile.native.frame import END_BLOCK
from ptile.native.subset import WORD
from ptile.native.tuning import Tuned
from ptile.native.tuning.assumptions import Setting
from ptile.reference.core import CoreState
from ptile.runtime.buffers import Buffers, Bytes
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, SchedulePlan

_LOG_WORDS = 1 << 12  # that are written before they are read, so that they stay in the processor's cache
_FUEL = 10_000_000


class LoggingCode:
    """A kernel's logging programs as machine code, one for each kind of core."""

    def __init__(self, programs: tuple[Program, ...], sources: list[LogSource]) -> None:
        self.schedule = SchedulePlan(programs)
        self.codes = {each.core: NativeCode(Tuned(each, Setting())) for each in programs}
        self.deciding = cache(deciding_state)
        self._words = _LOG_WORDS + sum(1 + source.fields["length"] for source in sources)

    def new_log(self) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        """No source writes twice between two pauses, so that much room past the log's end is enough."""
        return np.empty(self._words, np.int64)


def at_stop(site: StopSite, prints: bool, runs_ahead: bool = False) -> int:
    """What is to be done where a logging program stops. `runs_ahead` is as for a `Scheduler`."""
    if isinstance(site.step, Pause) and site.step.trips:
        return structs.MAKE_WAY if site.step.makes_way else structs.CHECK_BUDGET
    if isinstance(site.step, Pause) and site.step.probed:
        return structs.SERVE
    if isinstance(site.step, Pause | Await) or (isinstance(site.step, Host) and not prints):
        return structs.READ_ON
    if isinstance(site.step, Cue):
        return structs.END_TURN
    if isinstance(site.step, Signal):
        return structs.READ_ON if runs_ahead else structs.END_TURN
    return structs.DONE if site.kind == "done" else structs.SERVE


class LoggingCore:
    """A core that runs its own block, or those that it is told to `take`. Cores can share a log that each empties."""

    def __init__(
        self,
        code: LoggingCode,
        launch: Launch,
        who: CoreId,
        buffers: Buffers | None,
        log: int,
        budget: int,
    ) -> None:
        self._launch, self._budget, self._counter = launch, budget, ctypes.c_int64(who.block)
        self.worker = worker = Worker(code.codes[who.kind], buffers)
        worker.begin(launch, self._counter, who.block + 1, _FUEL)
        given = {SUBBLOCK_IDX: who.subblock, SUBBLOCK_NUM: who.subblocks, BUDGET: budget}
        for variable, value in (given | {CURSOR: log, LOG_END: log + WORD * _LOG_WORDS}).items():
            worker.set(variable, value)
        self._deciding = code.deciding
        self._probe: tuple[list[str] | None, list[Bytes] | None] = None, None
        self.state = CoreState(worker.frame, worker.buffers, launch.arrays())

    def take(self, blocks: range) -> None:
        self._counter.value = blocks.start
        self.worker.set(END_BLOCK, blocks.stop)

    def lend(self, space: str, memory: Bytes) -> None:
        """Gives the core one more buffer."""
        self.worker.buffers[space] = memory
        self.worker.set(space, memory.ctypes.data)

    def address(self, variable: Var) -> int:
        return self.worker.frame.address + WORD * self.worker.frame.slots[variable]

    def serve(self, site: StopSite) -> None:
        """Raises the error if the core has stopped at a fault, or at the end of a trip beyond its budget."""
        frame = self.worker.frame
        if not isinstance(site.step, Pause):
            self.worker.serve(site, self._launch)
        elif site.step.trips and frame[STEPS] > self._budget:
            raise OverBudget({loop: frame[trips] for loop, trips in site.step.trips}, self._budget)

    def repeats(self, loop: While, trips: Var) -> bool:
        """Whether a loop is as it was when its probe began. Memory is compared once the variables have repeated."""
        (variables, in_memory), frame = self._deciding(loop), self.worker.frame
        values = [repr(frame.get(variable)) for variable in variables]
        if frame[trips] % LOOK_PERIOD == FIRST_LOOK:
            self._probe = values, None
            return False
        if values != self._probe[0] or not in_memory:
            return values == self._probe[0]
        memory = [*self.state.buffers.values(), *(self.state.arrays[param].bytes for param in written_arrays((loop,)))]
        if self._probe[1] is None:
            self._probe = values, [each.copy() for each in memory]
            return False
        earlier, self._probe = self._probe[1], (None, None)
        meets = any(isinstance(step, Signal | Await) for step in steps_in((loop,)))
        return not meets and all(map(np.array_equal, earlier, memory))
