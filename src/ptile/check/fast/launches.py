"""Judges a launch, and leaves its arguments as they were."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ptile.check.byte_maps import Offsets, rectangle
from ptile.check.endless import OverBudget
from ptile.check.fast.blocks import Turns, run_in_order
from ptile.check.fast.plans import runs_of
from ptile.check.fast.recording import Doubt
from ptile.check.fast.runner import Judging, LoggingKernel
from ptile.check.memories import constant_arrays, global_memories, restoring
from ptile.check.report import Finding, Findings
from ptile.errors import PtileError
from ptile.ir.analysis import written_arrays
from ptile.ir.arrays import HostArray
from ptile.ir.program import Program, Stmt
from ptile.runtime.launch import Launch


@dataclass
class Judgement:
    """The compiled checker's verdict on one launch.

    Without a `doubt`, the observer would find only the `warnings` and the `clobbers`, which are counted by places.

    `overrun` is set if a core used up its steps, with or without a doubt before that.
    """

    doubt: str | None
    overrun: OverBudget | None = None
    executed: set[Stmt] = field(default_factory=set)
    warnings: list[Finding] = field(default_factory=list)
    clobbers: dict[tuple[str, str], int] = field(default_factory=dict)


class FastChecker:
    """The compiled checker of one expanded kernel, which serves all its launches."""

    def __init__(self, lowered: tuple[Program, ...]) -> None:
        self._lowered = lowered
        self._kernels: dict[Hashable, LoggingKernel | str] = {}

    def kernel(self, launch: Launch) -> LoggingKernel | str:
        """The code for these arguments, or the reason why there is none."""
        if any(type(array) is not HostArray for array in launch.arrays().values()):
            return "an argument carries more than its elements"
        memories = global_memories(launch.arrays())
        constant, first = constant_arrays(self._lowered, memories), {memory: p for p, (memory, _) in memories.items()}
        groups = {param: first[memories[param][0]] for param in launch.arrays()}
        key = frozenset(frozenset(p for p in groups if groups[p] is group) for group in first.values()), constant
        if key not in self._kernels:
            try:
                self._kernels[key] = LoggingKernel(launch.program, self._lowered, groups, constant)
            except Doubt as doubt:
                self._kernels[key] = str(doubt)
        return self._kernels[key]

    def judge(self, kernel: LoggingKernel, launch: Launch, values: bool, budget: int) -> Judgement:
        """`values` is that of the check, which decides only what the observer would make of a `tsel`."""
        arrays, findings = launch.arrays(), Findings()
        memories = global_memories(arrays)
        judging = Judging(kernel, launch, {param: memories[param] for param in arrays}, values, budget)
        written = written_arrays(tuple(stmt for program in kernel.logging.programs for stmt in program.body))
        try:
            with restoring(arrays[param] for param in written), np.errstate(all="ignore"):
                Turns(judging, findings).run() if kernel.is_scheduled else run_in_order(judging)
            for param, array in arrays.items():
                if array.role == "output" and not judging.doubt:
                    judging.require_defined(param, memories[param][1] + _bytes_of(array))
            warnings = list(findings.by_key.values())
            if any(finding.severity == "error" for finding in warnings):
                return Judgement("the cores' signals do not match")
            overflows = any(isinstance(key, tuple) and key[0] == "overflow" for key in findings.by_key)
            if overflows and any(source.fields.get("phased") for source in kernel.logging.sources):
                return Judgement("a cross-core flag may overflow")  # clocks know less after a unit flag
            return Judgement(judging.doubt, None, judging.executed, warnings, judging.clobbers())
        except OverBudget as overrun:
            return Judgement(judging.doubt or "a loop may not end", overrun, judging.executed)
        except PtileError:
            return Judgement("the launch stops at a fault")
        finally:
            judging.close()


def _bytes_of(array: HostArray) -> Offsets:
    """The runs of an argument's bytes, from its first element."""
    if array.dense or 0 in array.shape:
        return np.array(array.span)
    *outer, (length, stride) = (1, 0), *zip(array.shape, array.strides)
    sizes, strides = zip(*reversed(outer))
    rows = array.array.size // length, strides, sizes[:-1], 0
    pattern = rectangle(8 * array.array.itemsize, *rows, length, (stride,), (), 0)
    assert pattern
    return runs_of(pattern) + pattern.first
