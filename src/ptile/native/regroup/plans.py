"""Joins strands that lie side by side into groups, and cuts the groups into tasks of the width that runs best."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ptile.ir.arrays import address_of
from ptile.ir.expr import ceil_div
from ptile.machine.layouts import round_up
from ptile.native.regroup.batches import BatchedCalls
from ptile.native.regroup.records import BLOCK, FORM, SHAPE, RecordLayout, Words
from ptile.native.regroup.schedule import BAND, BandSchedule
from ptile.native.regroup.slices import SLICE, aim_prefetches, hoist_folds, share_rows
from ptile.native.regroup.strands import Entangled, Strands
from ptile.runtime.buffers import HOST_PAGE

SCRATCH = 2 << 20  # bytes for the tiles of a task. Whole rows of the arrays matter more than a fit in the second cache
PADDING = 16  # columns, so that the rows of a tile do not all fall in the same sets of the cache
MOST_COLUMNS = 1 << 16
_LEAST_SHARED = 128  # lanes; a group is not cut narrower than this to give each thread a part
_STACKED_BYTES = 1 << 14  # of an operand whose rows adjoin
_SLICED_ROW = 512  # bytes; longer rows are read quickly enough a tile at a time
_MOST_USUAL = 512  # columns that a routine is compiled for
_SLICED_CALLS = 512  # about, in a task that goes through several short groups
LEAST_GAIN = 2  # calls that become one, on average
_MOST_BANDED = 1 << 18  # calls. A plan without lanes for more would take a second, and hundreds of megabytes
_SAMPLE = 1024  # calls
_MOST_SCRATCH = 32 << 20  # bytes, for a plan without lanes
_QUICK_ROW = 256  # bytes; tiles with shorter rows are slower than a plan by about as many times as they are shorter


class PlanStyle(NamedTuple):
    """All that the code for a plan depends on. Its lanes lie along `axis`, or it has none.

    It `prefetches` unless it goes along a few long rows at once, which the processor follows better by itself. Outside
    slices, a step that works by rows goes along just one, so that prefetches in any case.

    The calls of a plan that goes along a few rows at a time are very short, and quicker if their routines know their
    size. So `usual_columns` has the numbers of forms that get a second routine, each with the columns for that.

    A task's tiles take at most `scratch` bytes. Its calls are `queued` if their addresses come from a table.
    """

    axis: int | None
    prefetches: bool = True
    usual_columns: tuple[tuple[int, int], ...] = ()
    scratch: int = SCRATCH
    queued: bool = False


class GroupPlan:
    """The calls that a launch makes in place of its own.

    `calls` has the records of one strand of each group, with the lanes of the whole group, and with the slot of each
    tile for its address. `begins` has the first call of each group, and `order` says which group is to run when. A task
    makes the calls of one group for at most `width` of its lanes. In a plan without lanes, a group counts as one.

    With more than `most_threads`, the kernel's own blocks are quicker.
    """

    most_threads = math.inf

    def __init__(self, style: PlanStyle, calls: Words, begins: Words, order: Words, width: int) -> None:
        self.style, self.calls, self._width = style, calls, width
        ends, lanes = np.append(begins[1:], len(calls)), np.ones_like(begins)
        if style.axis is not None:
            lanes = np.maximum.reduceat(calls[:, SHAPE + style.axis], begins)
        self._groups = begins[order] * calls.strides[0], ends[order] * calls.strides[0], lanes[order]
        self._tasks: dict[int, tuple[Words, tuple[int, int, int]]] = {}

    def tasks(self, threads: int) -> tuple[Words, tuple[int, int, int]]:
        """For each task, the bytes into `calls` at which it begins and ends, and its first lane.

        With them come the last arguments of the replay: the addresses of the calls and the tasks, and a task's width.
        """
        if threads not in self._tasks:
            begins, ends, lanes = self._groups
            width = min(self._width, round_up(ceil_div(int(lanes.sum()), threads), _LEAST_SHARED))
            counts = ceil_div(lanes, width)
            first = (np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)) * width
            tasks = np.stack([begins.repeat(counts), ends.repeat(counts), first], 1)
            addresses = address_of(self.calls), address_of(tasks)
            self._tasks.setdefault(threads, (tasks, (*addresses, width)))  # another thread may be using the first
        return self._tasks[threads]


def best_plan(records: Words, layout: RecordLayout, axes: list[int]) -> GroupPlan | None:
    """The first that is better than the kernel's own calls: with lanes along one of these axes, or else without."""
    for axis in (*axes, None):
        with suppress(Entangled):
            Strands(records[:_SAMPLE], layout, axis)  # most entangled launches show it early
            if plan := _by_bands(records, layout) if axis is None else _plan(records, layout, axis):
                return plan
    return None


def _by_bands(records: Words, layout: RecordLayout) -> GroupPlan | None:
    """A plan without lanes.

    It pays if most of the chief array is read by calls that each stand for several of the kernel's. The longer the rows
    of its tiles, the more they must stand for. For very short rows, it is enough that they come in the order of memory.

    Tiles with long rows gain only if they are folded, and would lose that if a whole band waited in scratch memory.
    """
    if len(records) > _MOST_BANDED:
        return None
    schedule = BandSchedule(records, layout, Strands(records, layout, None))
    if schedule.scratch > _MOST_SCRATCH or not (schedule.row_bytes <= _SLICED_ROW or 0 < schedule.scratch <= BAND):
        return None
    batched = BatchedCalls(schedule, layout)
    calls, origins = batched.calls, batched.origins
    sizes, is_joined = (
        calls[:, SHAPE] * calls[:, SHAPE + 1],
        batched.counts >= LEAST_GAIN + schedule.row_bytes // _QUICK_ROW,
    )
    read, is_order_enough = sizes * schedule.leads[origins], schedule.is_scattered and schedule.row_bytes < _QUICK_ROW
    if read[is_joined].sum() <= read[~is_joined].sum() and not is_order_enough:
        return None
    style = PlanStyle(None, False, _usual_columns(calls), max(1 << schedule.scratch.bit_length(), SCRATCH))
    begins = np.searchsorted(origins, schedule.parts)
    plan = GroupPlan(style, calls, begins, np.arange(len(begins)), 1)
    shares = sizes.sum() / np.add.reduceat(sizes, begins).max()
    plan.most_threads = shares * max(_QUICK_ROW / schedule.row_bytes, 1)
    return plan


def _usual_columns(calls: Words) -> tuple[tuple[int, int], ...]:
    """Each form with the columns that most of its elements come in, if those are few and a power of two."""
    elements = np.zeros((calls[:, FORM].max() + 1, _MOST_USUAL + 2), np.int64)
    cols = calls[:, SHAPE + 1]
    np.add.at(elements, (calls[:, FORM], np.minimum(cols, _MOST_USUAL + 1)), calls[:, SHAPE] * cols)
    return tuple((form, most) for form, most in enumerate(elements.argmax(1).tolist()) if most.bit_count() == 1)


def _plan(records: Words, layout: RecordLayout, axis: int) -> GroupPlan | None:
    strands = Strands(records, layout, axis)
    order, counts, beginnings = _side_by_side(strands)
    is_first = ~_adjoining(records, layout, strands, order, counts, axis)
    is_last, lanes = np.append(is_first[1:], True), records[order, SHAPE + axis]
    widths, kept, sizes = lanes[counts.cumsum() - counts], order[is_first.repeat(counts)], counts[is_first]
    calls, before, begins = records[kept], widths.cumsum() - widths, sizes.cumsum() - sizes
    calls[:, layout.bases] = np.where(strands.in_array[kept], strands.base[kept], strands.slot[kept])
    calls[:, SHAPE + axis] = (before[is_last] - before[is_first]).repeat(sizes) + lanes[is_last.repeat(counts)]
    width = min(SCRATCH // max(strands.lane_bytes, 1) - PADDING, MOST_COLUMNS)
    if not axis:
        is_matrix = (strands.in_array & strands.is_wide)[kept]
        pitches, lengths = abs(strands.pitch[kept][is_matrix]), strands.length[kept][is_matrix]
        if (pitches >= 2 * lengths).any():
            pays = width >= SLICE and lengths.max() <= _SLICED_ROW and calls[:, SHAPE].max() >= SLICE
            if not (pays and share_rows(kept, strands)):
                return None
            groups = np.arange(len(sizes)).repeat(sizes)
            hoist_folds(calls, kept, groups, strands, layout, SCRATCH // SLICE)
            in_order = aim_prefetches(calls, kept, groups, strands)
            return _sliced(calls, begins, prefetches=not (in_order and pitches.max() >= HOST_PAGE))
        width = min(width, _STACKED_BYTES // int(pitches.max(initial=1)))
    if len(kept) * LEAST_GAIN > len(order) or width < LEAST_GAIN * max(lanes.max(), SLICE):
        return None
    longest = calls[:, SHAPE + 1].max() * strands.size.max()
    if axis and 2 * longest <= min(HOST_PAGE, abs(strands.pitch[kept]).max()) and share_rows(kept, strands):
        with suppress(Entangled):  # the rows are still short, as when only the blocks' totals were joined
            if plan := _by_bands(records, layout):
                return plan
    turns = np.minimum.reduceat(beginnings, np.flatnonzero(is_first)).argsort()
    is_long = axis and longest >= HOST_PAGE
    return GroupPlan(PlanStyle(axis, not is_long), calls, begins, turns, 1 << width.bit_length() - 1)


def _sliced(calls: Words, begins: Words, prefetches: bool) -> GroupPlan:
    """For rows that go on through many tiles. Short groups that follow one another in memory count as one."""
    begins = begins[np.unique(begins // _SLICED_CALLS, return_index=True)[1]]
    return GroupPlan(PlanStyle(0, prefetches, _usual_columns(calls)), calls, begins, np.arange(len(begins)), SLICE)


def _side_by_side(strands: Strands) -> tuple[Words, Words, Words]:
    """The calls, strand after strand, in the order of the strands' first stores to arrays; and the length and the first
    call of each strand. One that stores nothing is left out.
    """
    stores = np.flatnonzero(strands.in_array[:, -1])
    if not stores.size:
        raise Entangled
    beginnings, first = np.unique(strands.first[stores], return_index=True)
    beginnings = beginnings[np.lexsort((strands.base[stores[first], -1], strands.space[stores[first], -1]))]
    rank = np.zeros(len(strands.first), np.int64)
    rank[beginnings] = 1 + np.arange(len(beginnings))
    rank = rank[strands.first]
    counts = np.bincount(rank)
    return rank.argsort(kind="stable")[counts[0] :], counts[1:], beginnings


def _adjoining(records: Words, layout: RecordLayout, strands: Strands, order: Words, counts: Words, axis: int) -> Words:
    """Whether each strand is the one before it again, on the lanes that follow. Only the last of a group may have calls
    of different widths.
    """
    starts, here = counts.cumsum() - counts, np.arange(len(order))
    before = np.maximum(here - counts.repeat(counts), 0)
    position = np.zeros(len(records), np.int64)
    position[order] = here - starts.repeat(counts)
    words, in_array = records.take(order, 0), strands.in_array.take(order, 0)
    lanes = words[:, SHAPE + axis].copy()
    is_read = (strands.space.take(order, 0) > 0) & (np.arange(layout.operands) < layout.operands - 1)
    words[:, BLOCK] = words[:, SHAPE + axis] = 0
    words[:, layout.bases] = np.where(in_array, words[:, layout.bases], position[strands.source[order]] * is_read)
    advance = (strands.size * strands.is_wide if axis else strands.pitch).take(order, 0) * in_array
    expected = words.take(before, 0)
    expected[:, layout.bases] += advance * lanes[before, None]
    is_even = lanes == lanes[starts].repeat(counts)
    follows = np.logical_and.reduceat((words == expected).all(1) & is_even[before], starts)
    return follows & np.append(False, counts[1:] == counts[:-1])  # type: ignore[no-any-return]
