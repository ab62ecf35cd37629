"""Chooses between the two checkers, so that a launch gets the observer's findings at the least cost."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ptile.check.checker import DEFAULT_LIMITS, Checker, Limits
from ptile.check.endless import OBSERVED_STEPS, OverBudget
from ptile.check.memories import printing_on_success, restoring
from ptile.check.report import Finding, Report
from ptile.check.watching import Ranks
from ptile.errors import PtileError, printable
from ptile.ir.analysis import steps_in, written_arrays
from ptile.ir.arrays import HostArray
from ptile.ir.program import Program, Stmt, walk
from ptile.ir.steps import ExpandedCall, Host
from ptile.runtime.launch import Launch

if TYPE_CHECKING:
    from ptile.check.fast.launches import FastChecker, Judgement

_STEPS_TO_LOAD, _STEPS_TO_COMPILE = 2000, 10  # what LLVM costs in steps of the observer: once, and for each instruction
_LARGE_OUTPUTS = 16 << 20  # bytes. A launch that has more is not begun on the observer, as that needs a copy of them.
_SILENT_STEPS = 10_000  # that the observer takes in the compiled checker's place without a word: about a second
_BEFORE_OVERRUN = 100_000  # steps of each core that the observer follows, if the launch is known to use up its budget


class Checked(NamedTuple):
    """The result of checking a launch: its report, and the statements that ran."""

    report: Report
    executed: set[Stmt]


class Outgrown(Exception):
    """The observer has used up its allowance."""


def allowance(lowered: tuple[Program, ...]) -> int:
    """The steps that take the observer about as long as compiling the kernel would."""
    instructions = sum(isinstance(stmt, ExpandedCall) for program in lowered for stmt in walk(program.body))
    return _STEPS_TO_LOAD + _STEPS_TO_COMPILE * instructions


def chosen_checker() -> str:
    choice = os.environ.get("PTILE_CHECKER", "")
    if choice not in ("", "observer", "compiled"):
        raise PtileError("operand", f"PTILE_CHECKER={choice!r} names no checker", 'use "observer" or "compiled"')
    return choice


class Checks:
    """Checks the launches of one expanded kernel.

    The observer has an allowance of steps for all of them together, so a few small launches never load LLVM. The launch
    that exceeds it starts again on the compiled checker, as all later ones do. That hands back to the observer whatever
    it cannot vouch for. `PTILE_CHECKER=observer` or `PTILE_CHECKER=compiled` makes the allowance endless or nothing.
    """

    def __init__(self, lowered: tuple[Program, ...]) -> None:
        self._lowered, self._allowance = lowered, allowance(lowered)
        self._written = written_arrays(tuple(stmt for program in lowered for stmt in program.body))
        self._prints = any(isinstance(step, Host) for step in steps_in(*lowered))

    @cached_property
    def _fast(self) -> FastChecker:
        from ptile.check.fast.launches import FastChecker

        return FastChecker(self._lowered)

    def check(
        self,
        launch: Launch,
        compute: Callable[[int | None], None] | None,
        world: Sequence[Launch] = (),
        limits: Limits = DEFAULT_LIMITS,
    ) -> Checked:
        """`compute` runs the launch on the native engine, on so many threads. Without it, values are not wanted.

        `world` has the launch of each rank, if there are ranks.
        """
        choice, values = chosen_checker(), compute is not None
        ranks: Ranks = dict(enumerate(world)) if world else {None: launch}
        slow = limits._replace(steps=min(limits.steps, OBSERVED_STEPS))
        if choice == "observer":
            return _observed(Checker(self._lowered, ranks, values, slow), "PTILE_CHECKER asks for it")
        is_large = sum(output.array.nbytes for output in self._outputs(ranks)) > _LARGE_OUTPUTS
        if choice != "compiled" and self._allowance > 0 and not is_large:
            with suppress(Outgrown):
                return self._within_allowance(ranks, values, slow)
        judgement = self._fast.judge(ranks, values, limits, self._prints)
        if judgement.overrun:
            return self._with_overrun(ranks, values, limits, judgement)
        if judgement.doubt:
            return self._slowly(ranks, values, limits if judgement.ends else slow, judgement.doubt)
        findings = judgement.findings
        try:
            if compute and not judgement.has_values:  # one thread keeps the order of what races or prints
                compute(1 if self._prints or any(finding.kind == "block-race" for finding in findings) else None)
        except PtileError as error:  # unless it is known, it lies in arithmetic that no index or branch depends on
            if not any(finding.is_fatal or finding.kind in ("deadlock", error.kind) for finding in findings):
                findings.append(Finding.of(error, "the check stopped here"))
        return Checked(Report(findings), judgement.executed)

    def _outputs(self, ranks: Ranks) -> list[HostArray]:
        return [array for each in ranks.values() for param, array in each.arrays().items() if param in self._written]

    def _within_allowance(self, ranks: Ranks, values: bool, limits: Limits) -> Checked:
        def spend(steps: int) -> None:
            self._allowance -= steps
            if self._allowance <= 0:
                raise Outgrown

        observer = Checker(self._lowered, ranks, values, limits)
        observer.on_work = spend
        with restoring(self._outputs(ranks), Outgrown), printing_on_success(self._prints):
            return _observed(observer, "the launch is small")

    def _slowly(self, ranks: Ranks, values: bool, limits: Limits, reason: str) -> Checked:
        """The observer takes a launch that the compiled checker cannot, and says so if that takes long."""
        observer, left = Checker(self._lowered, ranks, values, limits), _SILENT_STEPS

        def spend(steps: int) -> None:
            nonlocal left
            if 0 < left <= steps:
                note = f"ptile: checking {observer.launch.program.name} is slow. It needs the observer, as {reason}."
                print(printable([note]), file=sys.stderr)
            left -= steps

        observer.on_work = spend
        return _observed(observer, reason)

    def _with_overrun(self, ranks: Ranks, values: bool, limits: Limits, judgement: Judgement) -> Checked:
        """The observer looks at how the launch begins, which may show why it does not end."""
        assert judgement.overrun
        observer = Checker(self._lowered, ranks, values, limits._replace(steps=min(limits.steps, _BEFORE_OVERRUN)))
        observer.watch()
        for key in [key for key in observer.findings.by_key if isinstance(key, OverBudget)]:
            observer.findings.by_key[key] = Finding.of(judgement.overrun, "the check stopped here")
        report = observer.findings.report()
        report.observed_because = judgement.doubt
        return Checked(report, observer.executed | judgement.executed)


def _observed(observer: Checker, reason: str | None) -> Checked:
    report = observer.watch().report()
    report.observed_because = reason
    return Checked(report, observer.executed)
