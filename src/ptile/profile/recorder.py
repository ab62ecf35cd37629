"""Turns a launch into events. Only the arithmetic that an index or a branch needs is done."""

from array import array
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from ptile.check.checks import Outgrown, chosen_checker
from ptile.check.endless import MAX_STEPS
from ptile.check.fast import structs
from ptile.check.fast.cores import LoggingCode, LoggingCore, at_stop
from ptile.check.fast.recording import CURSOR, Doubt, require_known, waits_in_memory
from ptile.check.memories import global_memories, restoring, unwritten_arrays
from ptile.ir.program import Program, walk
from ptile.ir.steps import Await, ExpandedCall, Host, Signal, Step
from ptile.isa import costs
from ptile.machine.enums import Pipe
from ptile.native.subset import WORD
from ptile.profile.bookkeeping import Books
from ptile.profile.records import ProfileLogging
from ptile.reference.core import CoreState
from ptile.reference.interpreter import Interpreter
from ptile.reference.observer import Observer
from ptile.reference.scalars import ScalarEvaluator
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, Deadlock, Request, Running, Scheduler

_EVENTS_TO_COMPILE = 30  # what compiling a source of records costs, in events on the interpreter
_BATCH = 1 << 10  # words that the interpreter logs before they are read


class Recording:
    """A launch that has been run for its events, with their times, their critical path and the buffers' uses.

    Its cores are in the order of the blocks, of which so many are `concurrent`.

    As with a check, an observer of the interpreter begins, and a launch that outgrows it starts again in native code.
    Both write the same log. `busy` has, for each core and pipe, 1 more than the ticks for which it works, if it does.
    """

    def __init__(self, lowered: tuple[Program, ...], launch: Launch) -> None:
        self.launch, self._lowered, self._interpreter = launch, lowered, Interpreter(lowered)
        self._memories = global_memories(launch.arrays())
        self.logging = ProfileLogging(lowered, self._memories)
        pipes = {stmt.pipe for program in lowered for stmt in walk(program.body) if isinstance(stmt, ExpandedCall)}
        on_device = costs.CORES["cube" if len(lowered) > 1 or Pipe.M in pipes else "vector"]
        self.concurrent = launch.blocks if self._interpreter.plan.joins_blocks else min(launch.blocks, on_device)
        self.is_native = False
        self.evaluators: dict[tuple[ExpandedCall, Step], ScalarEvaluator] = {}
        self.allowance = {"observer": None, "compiled": 0}.get(
            chosen_checker(), _EVENTS_TO_COMPILE * len(self.logging.sources)
        )
        try:
            require_known(lowered)
        except Doubt:
            self.allowance = None
        if waits_in_memory(lowered, unwritten_arrays(lowered, self._memories)):
            self.allowance = None
        if any(isinstance(step, Host) for step in self.logging.issues):  # it must print only once
            self.allowance = None
        for way in (self._observe, self._run_natively, self._observe):
            with suppress(Outgrown):
                self._record(way)
                break
            self.allowance = None

    def _record(self, way: Callable[[], None]) -> None:
        written = {access.space for step in self.logging.computed for access in step.writes}
        arrays = [host for param, host in self.launch.arrays().items() if param in written]
        self.books = books = Books(self.logging, self._memories, self.launch.program.target)
        with closing(books), restoring(arrays, only_after=Outgrown):
            way()
            per_block = len(books.cores) // self.launch.blocks
            for position, edges in enumerate(books.edges[self.concurrent * per_block :]):  # it follows an earlier block
                first = position - position % per_block
                books.require(edges[0], [earlier[-1] for earlier in books.edges[first : first + per_block]])
            self.events, self.busy = books.timed()
            self.path, self.verdicts, self.uses = (
                books.critical_path(),
                books.verdicts(self.events),
                books.buffer_uses(),
            )

    def _observe(self) -> None:
        self._interpreter.scheduler(self.launch, lambda who, core: Recorder(core, who, self)).run()

    def _run_natively(self) -> None:
        """Cores that all wait are left to the interpreter, which may get past that."""
        code = LoggingCode(self.logging.programs, self.logging.sources)
        log = code.new_log()

        def start(who: CoreId, buffers: Buffers) -> Running:
            core = LoggingCore(code, self.launch, who, buffers, log.ctypes.data, MAX_STEPS)
            return _turns(core, Recorder(core.state, who, self), log.ctypes.data)

        try:
            Scheduler(code.schedule, self.launch.blocks, start).run()
        except Deadlock:
            raise Outgrown from None
        self.is_native = True


class Recorder(Observer):
    """The observer that logs one core's signals, and on the interpreter all its other steps too."""

    def __init__(self, core: CoreState, who: CoreId, recording: Recording) -> None:
        super().__init__(core)
        self.recording, self.books, self._logging = recording, recording.books, recording.logging
        self.number, self._words = self.books.begin(who), array("q")

    def revisit(self, bookmark: Any) -> None:
        self._words.append(self._logging.boundary)

    def _log(self, issue: ExpandedCall, step: Step) -> None:
        evaluators = self.recording.evaluators
        if (issue, step) not in evaluators:
            logs = self._logging.logs[issue, step]
            evaluators[issue, step] = ScalarEvaluator(value for log in logs for value in log.values)
        self._words.extend(evaluators[issue, step](self.core))

    def _flush(self) -> int:
        """Returns the latest event."""
        start, count = self._words.buffer_info()
        self.books.read(self.number, start, start + WORD * count)
        del self._words[:]
        if self.recording.allowance is not None and self.books.event_count >= self.recording.allowance:
            raise Outgrown
        return self.books.event_count

    def step(self, issue: ExpandedCall, step: Step) -> None:
        self._log(issue, step)
        if len(self._words) > _BATCH:
            self._flush()
        if step in self._logging.computed:
            self.core.execute(step)

    def _cross(self, issue: ExpandedCall, step: Signal | Await, number: int) -> int:
        self._words.extend((self._logging.logs[issue, step][0].values[0], number))  # type: ignore[arg-type]
        return self._flush()

    def signal(self, issue: ExpandedCall, step: Signal, number: int) -> int:
        return self._cross(issue, step, number)

    def awaited(self, issue: ExpandedCall, step: Await, number: int, tokens: list[Any]) -> None:
        self._cross(issue, step, number)
        self.books.take_signals(tokens)

    def finish(self) -> None:
        self._flush()
        self.books.finish(self.number)


def _turns(core: LoggingCore, recorder: Recorder, log: int) -> Running:
    """Runs a core's logging program."""
    code, frame, number = core.worker.code, core.worker.frame, 0
    issues = recorder.recording.logging.issues
    while True:
        site = code.sites[number := code.function(frame.address, number)]
        recorder.books.read(recorder.number, log, frame[CURSOR])
        frame[CURSOR], stop = log, at_stop(site, prints=True)
        if stop == structs.DONE:
            break
        if isinstance(step := site.step, Signal | Await):
            issue, flag = issues[step], core.state.value(step.id)
            if isinstance(step, Signal):
                yield Request(step, flag, issue, recorder.signal(issue, step, flag))
            else:
                recorder.awaited(issue, step, flag, (yield Request(step, flag, issue)) or [])
        else:
            core.serve(site)
            if stop == structs.MAKE_WAY:
                yield None
        core.worker.find_buffers()  # another core of the block may have grown one
    recorder.finish()
