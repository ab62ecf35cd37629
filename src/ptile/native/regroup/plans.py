"""Joins strands that lie side by side into groups, and cuts the groups into tasks of the width that runs best."""

import numpy as np

from ptile.native.regroup.records import BLOCK, SHAPE, WORD, RecordLayout
from ptile.native.regroup.strands import Entangled, Strands, Words
from ptile.native.tuning.steps import NARROW_ROW
from ptile.runtime.processor import cache_sizes

SCRATCH = cache_sizes().second // 2  # bytes that the tiles of a task may take
_MOST_COLUMNS = 1 << 16
_LEAST_SHARED = 128  # lanes; a group is not cut narrower than this to give each thread a part
LEAST_LANES = 8  # rows that lie far apart, and yet can be read side by side: each may need a way of the first cache
_STACKED_BYTES = 1 << 14  # of an operand whose rows adjoin
_LONG = 8  # calls in a strand that goes along its rows
_LEAST_GAIN = 2  # calls that become one, on average


class GroupPlan:
    """The calls that a launch makes in place of its own.

    `calls` has the records of one strand of each group, with the lanes of the whole group, and with the slot of each
    tile for its address. A task makes the calls of one group for at most `most_lanes` of those lanes.
    """

    def __init__(self, records: Words, layout: RecordLayout, axis: int) -> None:
        self.axis = axis
        strands = Strands(records, layout, axis)
        order, counts, beginnings = _side_by_side(strands)
        starts, lanes = counts.cumsum() - counts, records[order, SHAPE + axis]
        is_first = ~_adjoining(records, layout, strands, order, counts, axis)
        is_last, firsts = np.append(is_first[1:], True), np.flatnonzero(is_first)
        kept, before = order[is_first.repeat(counts)], lanes[starts].cumsum() - lanes[starts]
        self.calls = records[kept]
        self.calls[:, layout.bases] = np.where(strands.in_array[kept], strands.base[kept], strands.slot[kept])
        joined = (before[is_last] - before[is_first]).repeat(counts[firsts]) + lanes[is_last.repeat(counts)]
        self.calls[:, SHAPE + axis] = joined
        ends = counts[firsts].cumsum()
        begins = ends - counts[firsts]
        groups = np.stack([begins, ends, np.maximum.reduceat(joined, begins)])
        self._groups = groups[:, np.minimum.reduceat(beginnings, firsts).argsort()]
        self._tasks: dict[int, tuple[Words, int]] = {}
        self.most_lanes, self.pays = self._width(strands, kept, len(order), int(lanes.max()))

    def _width(self, strands: Strands, kept: Words, count: int, lanes: int) -> tuple[int, bool]:
        """The most lanes for a task, and whether that is better than the kernel's own `count` calls of so many."""
        fitting = 1 << max(SCRATCH // max(strands.lane_bytes, 1), 1).bit_length() - 1
        joins = len(kept) * _LEAST_GAIN <= count
        if self.axis:
            most = min(fitting, _MOST_COLUMNS)
            return most, joins and most >= max(_LEAST_GAIN * lanes, LEAST_LANES)
        is_matrix = (strands.in_array & strands.is_wide)[kept]
        pitch = int(abs(strands.pitch[kept][is_matrix]).max(initial=1))
        if pitch >= NARROW_ROW:
            return LEAST_LANES, min(fitting, lanes - 1) >= LEAST_LANES and len(kept) >= _LONG * self._groups.shape[1]
        most = min(fitting, _STACKED_BYTES // pitch)
        return most, joins and most >= max(_LEAST_GAIN * lanes, LEAST_LANES)

    def tasks(self, threads: int) -> tuple[Words, int]:
        """For each task, the bytes into `calls` at which it begins and ends, and its first lane; and their width."""
        if threads not in self._tasks:
            begins, ends, lanes = self._groups
            share = -(-int(lanes.sum()) // (threads * _LEAST_SHARED)) * _LEAST_SHARED
            width = min(self.most_lanes, share)
            counts, size = -(-lanes // width), WORD * self.calls.shape[1]
            first = (np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)) * width
            self._tasks[threads] = np.stack([begins.repeat(counts) * size, ends.repeat(counts) * size, first], 1), width
        return self._tasks[threads]


def best_plan(records: Words, layout: RecordLayout, axes: list[int]) -> GroupPlan | None:
    """With lanes along the first of these axes for which a plan pays."""
    try:
        return next((plan for axis in axes if (plan := GroupPlan(records, layout, axis)).pays), None)
    except Entangled:
        return None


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
