"""Judges a launch, and leaves its arguments as they were.

A coarse pass comes first, on several threads and in little memory. It ends as soon as anything might be found. Only
then does a blind pass see whether the launch ends, and an exact one follow it in the observer's order, so as to find
and count what that would.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from ptile.check.allocated import AllocatedArray
from ptile.check.byte_maps import Offsets, Runs, meet, merged, rectangle
from ptile.check.checker import Limits
from ptile.check.coverage import report_unwritten
from ptile.check.cross_core import STALL_NOTE
from ptile.check.endless import OverBudget
from ptile.check.fast import asking, contents, queues, shadow, structs, turns
from ptile.check.fast.recording import MODES, Doubt
from ptile.check.fast.records import Variety
from ptile.check.fast.runner import Judging, LaunchPass, LoggingKernel
from ptile.check.fast.wording import KeyedFindings, NeedsValues, Suspect
from ptile.check.memories import Memories, Memory, constant_arrays, global_memories, restoring, unwritten_arrays
from ptile.check.report import Enough, Finding
from ptile.ir.arrays import HostArray
from ptile.ir.program import Program, Stmt
from ptile.ir.steps import CONFLICTS
from ptile.native import pool
from ptile.runtime.buffers import Bytes
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import MAX_WAITING_BLOCKS, SchedulePlan

_PAGES_AT_ONCE = 1 << 11
_NOTHING: Runs = np.zeros(0, np.int64), np.zeros(0, np.int64)


@dataclass
class Judgement:
    """The compiled checker's verdict on one launch: the observer's findings, unless there is a `doubt`.

    `overrun` is set if a core used up its steps, and `ends` if the launch is known not to.
    """

    findings: list[Finding] = field(default_factory=list)
    executed: set[Stmt] = field(default_factory=set)
    doubt: str | None = None
    overrun: OverBudget | None = None
    ends: bool = True


class FastChecker:
    """The compiled checker of one expanded kernel, which serves all its launches."""

    def __init__(self, lowered: tuple[Program, ...]) -> None:
        self.lowered = lowered
        self._kernels: dict[Variety, LoggingKernel | str] = {}

    def trial(self, launch: Launch, values: bool, limits: Limits) -> Trial | str:
        """Or the reason why there can be none."""
        if any(type(array) not in (HostArray, AllocatedArray) for array in launch.arrays().values()):
            return "an argument carries more than its elements"
        if launch.blocks > MAX_WAITING_BLOCKS and SchedulePlan(self.lowered).joins_blocks:
            return "too many blocks meet"
        memories = global_memories(launch.arrays())
        first = {memories[param][0]: param for param in reversed(launch.arrays())}
        groups = tuple((param, first[memories[param][0]]) for param in launch.arrays())
        sorts = unwritten_arrays(self.lowered, memories), constant_arrays(self.lowered, memories)
        kernel = self.kernel(launch.program, Variety(groups, *sorts))
        return kernel if isinstance(kernel, str) else Trial(self, kernel, launch, memories, values, limits)

    def kernel(self, program: Program, variety: Variety) -> LoggingKernel | str:
        if variety not in self._kernels:
            try:
                self._kernels[variety] = LoggingKernel(program, self.lowered, variety)
            except Doubt as doubt:
                self._kernels[variety] = str(doubt)
        return self._kernels[variety]


class Trial:
    """The passes over one launch. `values` is whether the check computes them, as the observer then knows more."""

    def __init__(
        self,
        checker: FastChecker,
        kernel: LoggingKernel,
        launch: Launch,
        memories: Memories,
        values: bool,
        limits: Limits,
    ) -> None:
        self._checker, self._kernel, self._launch, self._memories = checker, kernel, launch, memories
        self._values, self._limits, self._arrays = values, limits, launch.arrays()
        self._executed: set[Stmt] = set()  # in the latest pass
        self._blanks = {memory: self._undefined(memory) for memory, _ in memories.values()}
        self._lent = {memories[p][0] for p, array in self._arrays.items() if isinstance(array, AllocatedArray)}

    def _undefined(self, memory: Memory) -> Offsets:
        """A row for each byte from which on other bits start undefined."""
        if memory.starts_undefined and not memory.marked:
            edges = np.append(0, np.flatnonzero(memory.defined[1:] != memory.defined[:-1]) + 1)
            return np.stack([edges, ~memory.defined[edges]], axis=1)
        starts, stops = _union([_NOTHING, *(_bytes_of(array, origin) for array, origin in memory.marked)])
        edges = np.append(0, np.stack([starts, stops], axis=1))
        return np.stack([edges, np.arange(len(edges)) % 2 * structs.ALL_BITS], axis=1)

    def judge(self) -> Judgement:
        ends = False
        try:
            had_partial_tables = self._kernel.has_partial_tables
            with suppress(Suspect):
                return self._coarse()
            if self._kernel.has_partial_tables != had_partial_tables:
                return self.judge()
            with self._pass(structs.BLIND) as judges:
                ends = judges[0].run() != turns.DEADLOCK
            with suppress(NeedsValues):
                return self._exact()
            variety = self._kernel.variety._replace(watching=True, values=self._values)
            if isinstance(kernel := self._checker.kernel(self._launch.program, variety), str):
                raise Doubt(kernel)
            self._kernel = kernel
            return self._exact()
        except OverBudget as overrun:
            return Judgement([], self._executed, "a loop may not end", overrun)
        except (Doubt, NeedsValues) as doubt:
            return Judgement(doubt=str(doubt) or asking.NEEDS_VALUES, ends=ends)

    def print(self) -> None:
        """Prints what the kernel does. No other pass has."""
        with self._pass(structs.BLIND, prints=True) as judges:
            judges[0].run()

    @contextmanager
    def _pass(self, closeness: int, prints: bool = False) -> Iterator[list[Judging]]:
        """Gives a list with one judge. Those that are added to it are closed too."""
        shared = LaunchPass(
            self._kernel, self._launch, self._memories, self._blanks, closeness, self._values, self._limits.steps
        )
        shared.prints = prints
        judges = [Judging(shared, KeyedFindings(closeness == structs.EXACT, self._limits.stop_at_error))]
        try:
            with restoring(self._arrays[param] for param in self._kernel.written), np.errstate(all="ignore"):
                yield judges
        finally:
            self._executed = {stmt for judging in judges for stmt in judging.executed()}
            for judging in judges:
                judging.close()

    def _coarse(self) -> Judgement:
        with self._pass(structs.COARSE) as judges:
            is_divisible = not (self._kernel.written or self._kernel.schedule.joins_blocks)
            _Jury(judges, min(pool.cores(), self._launch.blocks) if is_divisible else 1).run()
            written = {self._memories[param][0] for param in self._arrays.keys() - self._kernel.variety.unwritten}
            for memory in written if len(judges) > 1 else ():
                _require_apart(judges, memory)
            if not self._outputs_are_written(judges):
                raise Suspect
            self._hand_back(judges, self._lent)
        return Judgement([], self._executed)

    def _exact(self) -> Judgement:
        with self._pass(structs.EXACT) as judges:
            judging, wording = judges[0], judges[0].wording
            with suppress(Enough):
                self._conclude(judging, judging.run())
            wording.count_repeats()
            self._hand_back(judges, self._lent)
        return Judgement(list(wording.findings.by_key.values()), self._executed)

    def _conclude(self, judging: Judging, reason: str) -> None:
        """`Checker._run`."""
        wording, fault = judging.wording, judging.fault
        if reason == turns.FAULT and fault:
            wording.findings.add(fault, lambda: Finding.of(fault, "the check stopped here"))
        elif reason == queues.STALLED:
            wording.report_blocked([STALL_NOTE])
        elif reason == asking.NEEDS_VALUES:
            raise NeedsValues
        elif reason:
            raise Doubt(reason)
        else:
            wording.report_blocked([])
            wording.report_left_over()
            if not self._outputs_are_written([judging]):
                wording.require_certainty()
                self._hand_back([judging], {memory for memory in self._blanks if memory.marked})
                report_unwritten(wording.findings, self._launch, self._checker.lowered, self._memories)

    def _outputs_are_written(self, judges: list[Judging]) -> bool:
        for param, array in self._arrays.items():
            if array.role == "output":
                memory, origin = self._memories[param]
                starts, stops = _union([judging.runs(memory, shadow.DEFINED) for judging in judges])
                if meet((np.append(-1, stops), np.append(starts, memory.size + 1)), _bytes_of(array, origin)):
                    return False
        return True

    def _hand_back(self, judges: list[Judging], memories: set[Memory]) -> None:
        """Leaves in memories what the observer would have."""
        for memory in memories:
            memory.judged = {name: _union([each.runs(memory, mode) for each in judges]) for name, mode in MODES.items()}
            for judging in judges:
                _fill(memory.defined, judging.runs(memory, shadow.DEFINED), 0xFF)
                _fill(memory.defined, judging.runs(memory, shadow.SPOILT), 0)


class _Jury:
    """The threads of a coarse pass. Each has its own judge and blocks. The first calls the rest if it takes long."""

    def __init__(self, judges: list[Judging], threads: int) -> None:
        self._judges, self._shared, self._uncalled = judges, judges[0].shared, min(threads, pool.MAX_THREADS) - 1
        self._futures: list[Future[None]] = []
        self._is_over = False
        self._shared.on_pulse = self._pulse

    def run(self) -> None:
        try:
            self._sit(self._judges[0])
            for future in self._futures:
                future.result()
        except OverBudget:
            if self._futures:  # which block comes to it first is then chance
                raise Suspect from None
            raise
        except Doubt:
            raise Suspect from None
        finally:
            self._is_over = True
            wait(self._futures)

    def _sit(self, judging: Judging) -> None:
        try:
            with np.errstate(all="ignore"):
                if reason := judging.run():
                    self._shared.kernel.has_partial_tables |= reason == contents.PARTLY_UNDEFINED
                    raise Suspect
            judging.wording.report_blocked([])
            judging.wording.report_left_over()
        except BaseException:
            self._is_over = True
            raise

    def _pulse(self) -> None:
        if self._is_over:
            raise Suspect
        helpers, self._uncalled = self._uncalled, 0
        for _ in range(helpers):
            self._judges.append(Judging(self._shared, KeyedFindings(False)))
            self._futures.append(pool.helpers().submit(self._sit, self._judges[-1]))


def _require_apart(judges: list[Judging], memory: Memory) -> None:
    """Blocks that never meet have no order, so the threads' accesses must not conflict at all."""
    for first in range(0, memory.size // shadow.PAGE + 2, _PAGES_AT_ONCE):
        earlier = dict.fromkeys(MODES, _NOTHING)
        for judging in judges:
            own = {name: judging.runs(memory, mode, (first, first + _PAGES_AT_ONCE)) for name, mode in MODES.items()}
            if any(meet(own[mode], earlier[other]) for mode in MODES for other in CONFLICTS[mode]):
                raise Suspect
            if judging is not judges[-1]:
                earlier = {mode: _union([earlier[mode], own[mode]]) for mode in MODES}


def _union(sets: list[Runs]) -> Runs:
    return merged(np.concatenate([runs[0] for runs in sets]), np.concatenate([runs[1] for runs in sets]))


def _fill(bits: Bytes, runs: Runs, value: int) -> None:
    if runs[0].size:
        edges = np.stack(runs, axis=1).ravel()
        bits[edges[0] : edges[-1]][np.repeat(np.arange(len(edges) - 1) % 2 == 0, np.diff(edges))] = value


def _bytes_of(array: HostArray, origin: int) -> Runs:
    """The runs of an argument's bytes, if its first element lies at `origin`."""
    if 0 in array.shape:
        return _NOTHING
    if array.dense:
        return np.array([origin + array.span[0]]), np.array([origin + array.span[1]])
    *outer, (length, stride) = (1, 0), *zip(array.shape, array.strides)
    sizes, strides = zip(*reversed(outer))
    rows = array.array.size // length, strides, sizes[:-1], 0
    pattern = rectangle(8 * array.array.itemsize, *rows, length, (stride,), (), 0)
    assert pattern
    return origin + pattern.first + pattern.starts, origin + pattern.first + pattern.stops
