"""Judges a launch, and leaves its arguments as they were.

A coarse pass comes first, on several threads and in little memory. It ends as soon as anything might be found. Only
then does a blind pass see whether the launch ends, and an exact one follow it in the observer's order, so as to find
and count what that would. A launch that polls, communicates or gets stuck has a guided pass instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from ptile.check.allocated import AllocatedArray
from ptile.check.byte_maps import Offsets, Runs, meet, merged, rectangle
from ptile.check.checker import Limits
from ptile.check.coverage import report_unwritten
from ptile.check.cross_core import STALL_NOTE
from ptile.check.endless import OverBudget
from ptile.check.fast import contents, shadow, structs, turns
from ptile.check.fast.recording import MODES, Doubt, waits_in_memory
from ptile.check.fast.records import Variety
from ptile.check.fast.runner import Judging, LaunchPass, LoggingKernel, Stuck
from ptile.check.fast.wording import KeyedFindings, NeedsValues, Suspect
from ptile.check.memories import (
    Memories,
    Memory,
    constant_arrays,
    global_memories,
    printing_on_success,
    restoring,
    unwritten_arrays,
)
from ptile.check.pipes import Stalled
from ptile.check.report import Enough, Finding
from ptile.check.watching import Ranks
from ptile.errors import PtileError
from ptile.ir.arrays import HostArray
from ptile.ir.program import Program, Stmt
from ptile.ir.steps import CONFLICTS
from ptile.native import pool
from ptile.runtime.buffers import Bytes
from ptile.runtime.scheduler import MAX_WAITING_BLOCKS, SchedulePlan

_PAGES_AT_ONCE = 1 << 11
_NOTHING: Runs = np.zeros(0, np.int64), np.zeros(0, np.int64)


@dataclass
class Judgement:
    """The compiled checker's verdict on one launch: the observer's findings, unless there is a `doubt`.

    `overrun` is set if a core used up its steps, and `ends` if the launch is known not to. If it `has_values`, the
    outputs have been written.
    """

    findings: list[Finding] = field(default_factory=list)
    executed: set[Stmt] = field(default_factory=set)
    doubt: str | None = None
    overrun: OverBudget | None = None
    ends: bool = True
    has_values: bool = False


class FastChecker:
    """The compiled checker of one expanded kernel, which serves all its launches."""

    def __init__(self, lowered: tuple[Program, ...]) -> None:
        self.lowered = lowered
        self._kernels: dict[Variety, LoggingKernel] = {}
        self._needs_guide = cache(partial(waits_in_memory, lowered))

    def judge(self, ranks: Ranks, values: bool, limits: Limits, prints: bool) -> Judgement:
        """`prints` is whether the kernel does."""
        launch = next(iter(ranks.values()))
        if launch.blocks > MAX_WAITING_BLOCKS and SchedulePlan(self.lowered).joins_blocks:
            return Judgement(doubt="too many blocks meet")
        memories = {rank: global_memories(each.arrays()) for rank, each in ranks.items()}
        own = next(iter(memories.values()))
        first = {own[param][0]: param for param in reversed(launch.arrays())}
        groups = tuple((param, first[own[param][0]]) for param in launch.arrays())
        variety = Variety(groups, unwritten_arrays(self.lowered, own), constant_arrays(self.lowered, own))
        trial = Trial(self, variety, ranks, memories, values, limits, prints)
        return trial.judge(is_guided=None not in ranks or self._needs_guide(variety.unwritten))

    def kernel(self, program: Program, variety: Variety) -> LoggingKernel:
        if variety not in self._kernels:
            self._kernels[variety] = LoggingKernel(program, self.lowered, variety)
        return self._kernels[variety]


class Trial:
    """The passes over one launch. `values` is whether the check computes them, as the observer then knows more."""

    def __init__(
        self,
        checker: FastChecker,
        variety: Variety,
        ranks: Ranks,
        memories: Mapping[int | None, Memories],
        values: bool,
        limits: Limits,
        prints: bool,
    ) -> None:
        self._checker, self._variety, self._ranks, self._memories = checker, variety, ranks, memories
        self._values, self._limits, self._prints = values, limits, prints
        self._launch = next(iter(ranks.values()))
        self._arrays = [
            (param, array, *memories[rank][param]) for rank in ranks for param, array in ranks[rank].arrays().items()
        ]
        self._executed: set[Stmt] = set()  # in the latest pass
        self._ends = False  # whether the launch is known to
        self._blanks = {memory: self._undefined(memory) for _, _, memory, _ in self._arrays}
        self._lent = {memory for _, array, memory, _ in self._arrays if isinstance(array, AllocatedArray)}

    @property
    def _kernel(self) -> LoggingKernel:
        return self._checker.kernel(self._launch.program, self._variety)

    def _undefined(self, memory: Memory) -> Offsets:
        """A row for each byte from which on other bits start undefined."""
        if memory.starts_undefined and not memory.marked:
            edges = np.append(0, np.flatnonzero(memory.defined[1:] != memory.defined[:-1]) + 1)
            return np.stack([edges, ~memory.defined[edges]], axis=1)
        starts, stops = _union([_NOTHING, *(_bytes_of(array, origin) for array, origin in memory.marked)])
        edges = np.append(0, np.stack([starts, stops], axis=1))
        return np.stack([edges, np.arange(len(edges)) % 2 * structs.ALL_BITS], axis=1)

    def judge(self, is_guided: bool) -> Judgement:
        try:
            with suppress(Stuck):
                if not is_guided:
                    return self._unguided()
            self._variety = self._variety._replace(guided=True, values=self._values)
            return self._with_values_if_needed(self._guided)
        except OverBudget as overrun:
            return Judgement([], self._executed, "a loop may not end", overrun)
        except Doubt as doubt:
            return Judgement(doubt=str(doubt), ends=self._ends)

    def _unguided(self) -> Judgement:
        judgement = self._coarse()
        if not judgement:
            with self._pass(structs.BLIND) as judges:
                if judges[0].run() == turns.DEADLOCK:
                    raise Stuck
            self._ends = True
            judgement = self._with_values_if_needed(self._exact)
        if self._prints and not self._values:  # no other pass has
            with self._pass(structs.BLIND, prints=True) as judges:
                judges[0].run()
        return judgement

    def _with_values_if_needed(self, judged: Callable[[], Judgement]) -> Judgement:
        with suppress(NeedsValues):
            return judged()
        self._variety = self._variety._replace(watching=True, values=self._values)
        return judged()

    @contextmanager
    def _pass(self, closeness: int, prints: bool = False) -> Iterator[list[Judging]]:
        """Gives a list with one judge. Those that are added to it are closed too."""
        kernel, steps = self._kernel, self._limits.steps
        shared = LaunchPass(kernel, self._ranks, self._memories, self._blanks, closeness, self._values, steps, prints)
        judges = [Judging(shared, KeyedFindings(closeness == structs.EXACT, self._limits.stop_at_error))]
        written = (array for param, array, *_ in self._arrays if param in kernel.written)
        keeps_values = self._variety.guided and self._values
        try:
            with restoring(written, Doubt if keeps_values else None), np.errstate(all="ignore"):
                yield judges
        finally:
            self._executed = {stmt for judging in judges for stmt in judging.executed()}
            for judging in judges:
                judging.close()

    def _coarse(self) -> Judgement | None:
        """None if anything might be found."""
        kernel = self._kernel
        had_partial_tables = kernel.has_partial_tables
        try:
            with self._pass(structs.COARSE) as judges:
                is_divisible = not (kernel.written or kernel.schedule.joins_blocks)
                _Jury(judges, min(pool.cores(), self._launch.blocks) if is_divisible else 1).run()
                written = {memory for param, _, memory, _ in self._arrays if param not in self._variety.unwritten}
                for memory in written if len(judges) > 1 else ():
                    _require_apart(judges, memory)
                if not self._outputs_are_written(judges):
                    raise Suspect
                self._hand_back(judges, self._lent)
        except Suspect:
            return None if kernel.has_partial_tables == had_partial_tables else self._coarse()
        return Judgement([], self._executed)

    def _exact(self) -> Judgement:
        with self._pass(structs.EXACT) as judges:
            with suppress(Enough):
                self._conclude(judges[0])
            findings = self._findings(judges[0])
        return Judgement(findings, self._executed)

    def _guided(self) -> Judgement:
        from ptile.check.fast.guide import GuidedLaunch  # few kernels need it

        with self._pass(structs.EXACT, prints=True) as judges, printing_on_success(self._prints):
            GuidedLaunch(self._checker.lowered, judges[0], partial(self._report_unwritten, judges[0])).watch()
            findings = self._findings(judges[0])
        return Judgement(findings, self._executed, has_values=True)

    def _findings(self, judging: Judging) -> list[Finding]:
        judging.wording.count_repeats()
        self._hand_back([judging], self._lent)
        return list(judging.wording.findings.by_key.values())

    def _conclude(self, judging: Judging) -> None:
        """`WatchedLaunch._run`."""
        wording = judging.wording
        try:
            judging.do(turns.run_launch)
        except Stalled:
            wording.report_blocked([STALL_NOTE])
        except PtileError as error:
            wording.findings.add(error, partial(Finding.of, error, "the check stopped here"))
        else:
            wording.report_blocked([])
            wording.report_left_over()
            self._report_unwritten(judging)

    def _report_unwritten(self, judging: Judging) -> None:
        if not self._outputs_are_written([judging]):
            judging.wording.require_certainty()
            self._hand_back([judging], {memory for memory in self._blanks if memory.marked})
            for rank, launch in self._ranks.items():
                report_unwritten(judging.wording.findings, launch, self._checker.lowered, self._memories[rank], rank)

    def _outputs_are_written(self, judges: list[Judging]) -> bool:
        for _, array, memory, origin in self._arrays:
            if array.role == "output":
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
        self._shared.on_pulse, self._shared.threads = self._pulse, self._uncalled + 1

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
        edges = np.minimum(np.stack(runs, axis=1).ravel(), len(bits))  # the last page may reach past the memory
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
