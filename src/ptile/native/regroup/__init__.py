"""The pass `regroup`: runs a kernel of narrow tiles as if it had been written with tiles that suit the processor.

It applies where every step works on each column by itself, or every step on each row. Those are the *lanes*. No lane
depends on another, so they can be grouped anew without changing a bit. For a launch's sizes, `survey` lists the calls,
`strands` finds which of them depend on one another, and `plans` joins the strands that lie side by side, whichever
blocks they were in. `replay` then makes the wider calls. `keeping` holds on to the plan, so a later launch of those
sizes does nothing for each tile.

Where that fails, as when both rows and columns are folded, `schedule` puts the calls in the order of memory, and
`batches` joins the neighbours that each step allows.

A program that only maps arrays to arrays needs no strands, and `joins` plans it quickly enough for every launch.
A kernel with long tables that gets no plan may still have its trips dealt out anew, by `turns`.

The survey makes every check of the launch, and writes no argument. If it meets a fault there is no plan, and the
kernel's own code runs as far as that fault.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property, partial

from ptile.errors import PtileError
from ptile.ir.analysis import steps_in
from ptile.ir.arrays import Array, HostArray
from ptile.ir.steps import Map, Read, Reduce
from ptile.native import pool
from ptile.native.engine import NativeCode
from ptile.native.jobs import Job
from ptile.native.regroup.joins import CallJoiner, is_direct
from ptile.native.regroup.keeping import PlanKeeper, Planners
from ptile.native.regroup.plans import LEAST_GAIN, GroupPlan, PlanStyle, best_plan
from ptile.native.regroup.records import SHAPE, is_recordable
from ptile.native.regroup.replay import replaying
from ptile.native.regroup.survey import CallSurvey
from ptile.native.regroup.transposing import row_major
from ptile.native.regroup.turns import RunsOfTrips
from ptile.native.tuning import Tuned
from ptile.native.tuning.flow import INERT
from ptile.native.tuning.steps import Hinted, Idle, Skipped
from ptile.passes.collection import without_collection
from ptile.runtime.launch import Launch

_MOST_FORMS = 64  # each is a branch in the code that replays
_MOST_JOINING = 16  # steps; the code that joins each would make a longer survey slow to compile
_EAGER_PLANS = 16  # sizes that are planned at their first launch
_EAGER_WITH_TABLES = 2  # the same for a program with tables, which often change at every launch
_SMALL_TABLE = 4096  # bytes. The contents of such a table are copied into the key of every launch
_LONG_TABLES, _MOST_WAITING = 16 << 10, 4  # a dry run pays from so many bytes of tables, and up to so many threads
_FEWEST_ROWS = 1 << 16  # of tiles. Fewer repay neither a plan for one launch, nor compiling a survey that joins
_QUEUED_ROW = 256  # bytes. With rows of tiles so long, prefetching for the queue is about as quick as a plan
_SURVEYED_PER_ROW = 3  # calls that are surveyed in the time that a narrow tile takes for each of its rows
_LEAST_ROOM, _MOST_ROOM = 1 << 20, 64 << 20  # bytes for records. Between these, it goes by those of the arrays


def _spans(launch: Launch) -> list[int]:
    return [array.span[1] - array.span[0] for array in launch.arguments if isinstance(array, HostArray)]


def _room(size: int) -> int:
    return min(max(size, _LEAST_ROOM), _MOST_ROOM)


class Regrouper:
    """Makes the plans of one tuned program, and the jobs that carry them out.

    Its lanes may lie along each of `axes`. `tables` are the positions of the arrays that it reads scalars from.
    """

    def __init__(self, tuned: Tuned, survey: CallSurvey, axes: list[int], tables: list[int]) -> None:
        self._tuned, self._survey, self._axes, self._tables = tuned, survey, axes, tables
        self._keeper = PlanKeeper(_EAGER_WITH_TABLES if tables else _EAGER_PLANS)
        self._codes: dict[PlanStyle, NativeCode] = {}
        skipped = (step.step for step in steps_in(tuned.program) if isinstance(step, Skipped))
        tiles = (access.tile.spec for step in skipped for access in step.writes if access.tile)
        self._row_bytes = min((tile.cols * tile.dtype.bits // 8 for tile in tiles), default=1)
        is_short = sum(isinstance(step, Hinted) for step in steps_in(tuned.program)) <= _MOST_JOINING
        self._joiner = CallJoiner(survey.layout) if is_short and is_direct(survey.layout) else None

    @staticmethod
    def of(tuned: Tuned) -> Regrouper | None:
        """None if the program does more than maps and reductions, or its scalars depend on what it computes."""
        tuned = replace(tuned, program=row_major(tuned.program))
        working = [step for step in steps_in(tuned.program) if not isinstance(step, (Idle, Read, *INERT))]
        steps = [step.step if isinstance(step, Hinted) else None for step in working]
        if not steps or not all(isinstance(step, Map | Reduce) and is_recordable(step) for step in steps):
            return None
        layout = (survey := CallSurvey(tuned)).layout
        read = {access.space for step in steps_in(tuned.program) if isinstance(step, Read) for access in step.reads}
        if len(layout.forms) > _MOST_FORMS or not tuned.setting.overlapping.isdisjoint([*layout.spaces, *read]):
            return None
        tables = [k for k, param in enumerate(tuned.program.params) if param in read - layout.written]
        axes = [axis for axis in (1, 0) if layout.has_lanes(axis)]
        return Regrouper(tuned, survey, axes, tables) if len(tables) == len(read) else None

    def job(self, launch: Launch, threads: int | None) -> Job | None:
        """None if the launch is best left to the kernel's own code."""
        key: list[Hashable] = [launch.blocks]
        for k in self._survey.deciding:  # every launch pays for this, and plain loops start sooner than comprehensions
            argument = launch.arguments[k]
            key.append(argument.geometry if isinstance(argument, HostArray) else repr(argument))
        large = []
        for k in self._tables:
            if len(table := launch.arguments[k].bytes) <= _SMALL_TABLE:
                key.append(table.tobytes())
            else:
                large.append(table)
        try:
            coefficients = self._survey.coefficients.of(launch)
        except PtileError:
            return None
        sharing = min(threads := threads or pool.cores(), launch.blocks)
        if (plan := self._keeper.plans.get(tuple(key), ...)) is ...:
            plan = self._sought(tuple(key), large, launch, sharing)
        if plan is None or sharing > plan.most_threads:
            pays = sharing <= _MOST_WAITING and launch.blocks > 1 and sum(map(len, large)) >= _LONG_TABLES
            return self._runs.job(launch, threads) if pays and self._runs else None
        tasks, arguments = plan.tasks(threads)
        code = self._codes.get(plan.style) or self._compiled(plan.style)
        replay = Launch(launch.program, (*launch.arguments, *coefficients, *arguments), len(tasks))
        return Job(code, replay, lasts=not self._tables, plan=plan)

    @cached_property
    @without_collection()
    def _runs(self) -> RunsOfTrips | None:
        return RunsOfTrips.of(self._tuned)

    def _sought(self, key: tuple[Hashable, ...], large: list[Array], launch: Launch, sharing: int) -> GroupPlan | None:
        """For a launch whose key has no plan yet.

        Listing all the calls of a large table takes long. That gains nothing if they are too scattered for the joiner,
        or if their rows are long.
        """
        is_in_vain = large and (self._joiner is not None or self._row_bytes >= _QUEUED_ROW)
        planners = Planners(
            partial(self._joined, launch, sharing), None if is_in_vain else partial(self._listed, launch)
        )
        return self._keeper.sought(key, large, (sharing, *map(int.bit_length, _spans(launch))), planners)

    def _joined(self, launch: Launch, sharing: int) -> GroupPlan | None:
        """The plan of a direct program.

        With tables, it may serve only this launch. So the survey, which has one thread, must cost less than it saves
        the `sharing` threads that would have run the kernel's own code.
        """
        if self._joiner is None or max(spans := _spans(launch)) < _FEWEST_ROWS * self._row_bytes:
            return None
        room = _room(sum(spans) // (8 if self._tables else 1))
        records, count = self._survey.records(launch, room, self._joiner)
        if records is None or not 0 < LEAST_GAIN * len(records) <= count:
            return None
        rows = records[0, SHAPE]
        if self._tables and (count * rows < _FEWEST_ROWS or sharing > _SURVEYED_PER_ROW * rows):
            return None
        return self._joiner.plan(records, PlanStyle(1, queued=bool(self._tables)))

    @without_collection()
    def _listed(self, launch: Launch, recurs: bool) -> tuple[GroupPlan | None, bool]:
        """The plan that is made from a list of every call, and whether there is such a list."""
        records, _ = self._survey.records(launch, _room(sum(_spans(launch)) // (1 if recurs else 2)))
        return (None, False) if records is None else (best_plan(records, self._survey.layout, self._axes), True)

    @without_collection()
    def _compiled(self, style: PlanStyle) -> NativeCode:
        coefficients = tuple(self._survey.coefficients.values)
        self._codes[style] = code = NativeCode(replaying(self._tuned, self._survey.layout, style, coefficients))
        return code
