"""The pass `regroup`: runs a kernel of narrow tiles as if it had been written with tiles that suit the processor.

It applies where every step works on each column by itself, or every step on each row. Those are the *lanes*. No lane
depends on another, so they can be grouped anew without changing a bit. For a launch's sizes, `survey` lists the calls,
`strands` finds which of them depend on one another, and `plans` joins the strands that lie side by side, whichever
blocks they were in. `replay` then makes the wider calls. The plan is kept, so a later launch of those sizes does
nothing for each tile.

The survey makes every check of the launch, and writes no argument. If it meets a fault there is no plan, and the
kernel's own code runs as far as that fault.
"""

from __future__ import annotations

from collections.abc import Hashable

from ptile.errors import PtileError
from ptile.ir.analysis import steps_in
from ptile.ir.arrays import HostArray, address_of
from ptile.ir.steps import Map, Reduce
from ptile.native import pool
from ptile.native.engine import NativeCode
from ptile.native.regroup.plans import GroupPlan, best_plan
from ptile.native.regroup.records import is_recordable
from ptile.native.regroup.replay import replaying
from ptile.native.regroup.survey import CallSurvey
from ptile.native.tuning import Tuned
from ptile.native.tuning.flow import INERT
from ptile.native.tuning.steps import Hinted, Idle
from ptile.runtime.launch import Launch

_MOST_FORMS = 64  # each is a branch in the code that replays
_MOST_PLANS = 32
_EAGER_PLANS = 8  # after so many, sizes are planned only when they come a second time
_RECORDS_SHARE = 4  # the records of a launch may take a quarter of the bytes of its arrays,
_LEAST_ROOM = 1 << 20  # or this many


class Regrouper:
    """Makes, keeps and carries out the plans of one tuned program."""

    def __init__(self, tuned: Tuned, survey: CallSurvey, axes: list[int]) -> None:
        self._tuned, self._survey, self._axes = tuned, survey, axes
        self._plans: dict[Hashable, GroupPlan | None] = {}
        self._seen: set[Hashable] = set()
        self._codes: dict[int, NativeCode] = {}
        self._count = 0

    @staticmethod
    def of(tuned: Tuned) -> Regrouper | None:
        """None if the program has no lanes."""
        working = [step for step in steps_in(tuned.program) if not isinstance(step, (Idle, *INERT))]
        steps = [step.step if isinstance(step, Hinted) else None for step in working]
        if not steps or not all(isinstance(step, Map | Reduce) and is_recordable(step) for step in steps):
            return None
        layout = (survey := CallSurvey(tuned)).layout
        if len(layout.forms) > _MOST_FORMS or not tuned.setting.overlapping.isdisjoint(layout.spaces):
            return None
        axes = [axis for axis in (1, 0) if layout.has_lanes(axis)]
        return Regrouper(tuned, survey, axes) if axes else None

    def run(self, launch: Launch, threads: int | None) -> bool:
        """Whether there is a plan for the launch. If not, nothing has been written."""
        if (plan := self._plan(launch)) is None:
            return False
        try:
            coefficients = self._survey.coefficients.of(launch)
        except PtileError:
            return False
        tasks, width = plan.tasks(threads or pool.cores())
        arguments = (*launch.arguments, *coefficients, address_of(plan.calls), address_of(tasks), width)
        code = self._codes.get(plan.axis) or self._compiled(plan.axis)
        code.run(Launch(launch.program, arguments, len(tasks)), threads)
        return True

    def _plan(self, launch: Launch) -> GroupPlan | None:
        deciding = map(launch.arguments.__getitem__, self._survey.deciding)
        sizes = launch.blocks, *[a.geometry if isinstance(a, HostArray) else repr(a) for a in deciding]
        try:
            return self._plans[sizes]
        except KeyError:
            pass
        if len(self._seen) >= _MOST_PLANS:
            self._seen.clear()
            self._plans.clear()
        self._count += 1
        if self._count > _EAGER_PLANS and sizes not in self._seen:
            self._seen.add(sizes)
            return None
        self._seen.add(sizes)
        spans = sum(array.span[1] - array.span[0] for array in launch.arrays().values())
        records = self._survey.records(launch, max(spans // _RECORDS_SHARE, _LEAST_ROOM))
        self._plans[sizes] = plan = None if records is None else best_plan(records, self._survey.layout, self._axes)
        return plan

    def _compiled(self, axis: int) -> NativeCode:
        coefficients = tuple(self._survey.coefficients.values)
        self._codes[axis] = code = NativeCode(replaying(self._tuned, self._survey.layout, axis, coefficients))
        return code
