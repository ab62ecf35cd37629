"""Joins the neighbouring calls of each run of a schedule into calls that go along the rows of the arrays.

Calls whose operands lie side by side become one wider call, if they work on each column by itself.

The rest are sorted into *batches*, which are calls that differ only in evenly spaced addresses. If they work on each
row by itself, a batch may be *turned*: the first rows of all its calls make one new call, the second rows the next, and
so on. A routine takes its rows in order, so a total that each call updates in place still gets its terms in order.

Such an update waits for the one before it, and one row of an array is not read as quickly as several. A turned map that
updates a tile from an array or two is therefore *woven*: it takes `WOVEN` rows of the first call, then of the second.
So each new record ends with one more word for each operand, the distance from one such group of rows to the next.

When many blocks each have a total, those lie side by side, and the widened calls have long rows. These are not woven.
The run then goes *row by row*: every batch does one row before any does the next.
"""

import numpy as np
from numpy.typing import NDArray

from ptile.ir.steps import Map, Reduce
from ptile.ir.tensor import ArrayParam
from ptile.native.regroup.records import (
    BLOCK,
    FORM,
    HEIGHT,
    SHAPE,
    RecordLayout,
    Words,
    period_of,
    varying_axes,
    works_by,
)
from ptile.native.regroup.schedule import BandSchedule
from ptile.native.tuning.steps import NARROW_ROW, identical, repeats
from ptile.runtime.buffers import HOST_CACHE_LINE, HOST_PAGE

Truths = NDArray[np.bool_]
_RUN, _ROWS, _COLS = BLOCK, SHAPE, SHAPE + 1
_LEAST_TURNED, _LONG_ROW = 8, 256  # rows of a turned call, or else elements
_MOST_GROWTH = 1 / 4  # the bytes of records that turning may add, for each byte of the chief array
WOVEN = 4  # rows


def may_weave(step: Map | Reduce) -> bool:
    arrays = sum(isinstance(access.space, ArrayParam) for access in step.reads)
    updates = isinstance(step, Map) and any(identical(access, step.dst) for access in step.reads)
    return updates and arrays in (1, 2) and not isinstance(step.dst.space, ArrayParam)


class BatchedCalls:
    """The new `calls` of a schedule. Each does work of consecutive old ones: `origins` has the first of those, and
    `counts` their number.

    Its private tables have a row for each form, and some have a column for each operand.
    """

    def __init__(self, schedule: BandSchedule, layout: RecordLayout) -> None:
        self._bases, self._pitches, count = layout.bases, layout.pitches, len(layout.forms) + 1
        self._works_by = np.array([(False, False), *([works_by(f.step, k) for k in (0, 1)] for f in layout.forms)])
        self._may_weave = np.array([False, *(may_weave(form.step) for form in layout.forms)])
        self._size, self._period = np.ones((2, count, layout.operands), np.int64)
        self._moves, self._is_matrix = np.zeros((2, count, layout.operands), bool)
        for number, (step, _, _) in enumerate(layout.forms, 1):
            for k, access in layout.placed(step):
                self._size[number, k], self._period[number, k] = access.dtype.bits // 8, period_of(access) or 1
                self._moves[number, k] = access is step.dst or not (repeats(access.cols) or period_of(access))
                in_array = isinstance(access.space, ArrayParam)
                self._is_matrix[number, k] = in_array and all(varying_axes(step, access, None))
        wide, firsts = self._widened(schedule.calls, schedule.waits)
        self.calls, begins, ends = self._turned(wide, schedule.waits[firsts], schedule.array_bytes)
        self.origins = firsts[begins]
        self.counts = np.append(firsts, len(schedule.calls))[ends] - self.origins

    def _widened(self, calls: Words, waits: Truths) -> tuple[Words, Words]:
        """The new calls, and the first old one of each. A call that `waits` starts a new one."""
        form, cols, expected = calls[:-1, FORM], calls[:-1, _COLS, None], calls[:-1].copy()
        expected[:, self._bases] += (self._size * self._moves)[form] * cols
        expected[:, _COLS] = calls[1:, _COLS]
        may_grow = self._works_by[form, 1] & (cols % self._period[form] == 0).all(1)
        firsts = np.flatnonzero(np.append(True, waits[1:] | ~may_grow | (expected != calls[1:]).any(1)))
        wide = calls[firsts]
        wide[:, _COLS] = np.add.reduceat(calls[:, _COLS], firsts)
        return wide, firsts

    def _turned(self, calls: Words, waits: Truths, array_bytes: int) -> tuple[Words, Words, Words]:
        """The new calls, and where the old ones of each begin and end.

        A turned batch has a record for each of its rows. Nothing is turned if those would be many beside the array, as
        when its rows are short, or when the kernel goes over it again and again.
        """
        firsts, steps = self._batches(calls, waits)
        counts = np.diff(firsts, append=len(calls))
        heights, by_rows = self._heights(calls[firsts], counts, steps, waits[firsts])
        turns, heights = heights > 0, np.maximum(heights, 1)
        added = (calls[firsts, _ROWS] // heights - counts)[turns].sum()
        if added * calls.strides[0] > _MOST_GROWTH * array_bytes:
            turns[:], heights[:] = False, 1
        copies = np.repeat(~turns, counts).astype(np.int64)
        copies[firsts[turns]] = (calls[firsts, _ROWS] // heights)[turns]
        origins = np.arange(len(calls)).repeat(copies)
        made, batch = calls[origins], np.searchsorted(firsts, origins, "right") - 1
        size, row = self._size[made[:, FORM]], np.arange(len(made)) - (copies.cumsum() - copies)[origins]
        order = np.lexsort((row * by_rows[batch], made[:, _RUN]))
        height, step, members = heights[batch], steps[batch] // size, np.where(turns, counts, 1)[batch]
        made[:, self._bases] += (row * height)[:, None] * made[:, self._pitches] * size
        made[:, _ROWS], made[:, HEIGHT] = np.where(turns[batch], members * height, made[:, _ROWS]), height
        made[:, self._pitches] = np.where((turns[batch] & (height == 1))[:, None], step, made[:, self._pitches])
        return np.hstack([made, step])[order], origins[order], (origins + members)[order]

    def _batches(self, calls: Words, waits: Truths) -> tuple[Words, Words]:
        """The first of each batch of calls that differ only in their addresses, and the step of each address.

        In arrays they must lie beside one another. A step counts if it is the first among calls that are alike, or is
        taken twice running, so that the jump between two batches starts none.
        """
        form, changes = calls[:, FORM], np.diff(calls, axis=0, prepend=calls[:1] - 1)
        steps, changes[:, self._bases] = changes[:, self._bases].copy(), 0
        is_beside = abs(steps) < abs(calls[:, self._pitches]) * self._size[form]
        is_alike = ~(waits | changes.any(1)) & ((is_beside | ~self._is_matrix[form]).all(1) | (calls[:, _ROWS] == 1))
        is_alike &= (steps % self._size[form] == 0).all(1)
        keeps_step = np.append(False, is_alike[1:] & is_alike[:-1] & (steps[1:] == steps[:-1]).all(1))
        is_even = keeps_step | np.roll(keeps_step, -1) | (is_alike & ~np.roll(is_alike, 1))
        firsts = np.flatnonzero(~(keeps_step | (is_even & ~np.roll(is_even, 1))))
        return firsts, np.roll(steps, -1, 0)[firsts]

    def _heights(self, calls: Words, counts: Words, steps: Words, waits: Truths) -> tuple[Words, Truths]:
        """For batches that start with these calls: the rows to take from each call at a time, or 0 not to turn it; and
        whether its run goes row by row.

        The routine of a single column takes several rows at once, so that cannot update one element again and again.
        """
        form, rows, cols = calls[:, FORM], calls[:, _ROWS], calls[:, _COLS]
        size, is_matrix = self._size[form], self._is_matrix[form] & (rows > 1)[:, None]
        can = self._works_by[form, 0] & ((cols > 1) | (steps[:, -1] != 0))
        pays = np.where(is_matrix.any(1), (counts >= _LEAST_TURNED) | (counts * cols >= _LONG_ROW), counts > rows)
        is_far, length = (is_matrix & (abs(calls[:, self._pitches]) * size >= HOST_PAGE)).any(1), cols * size[:, -1]
        suits = is_far & ((length > HOST_CACHE_LINE) | (is_matrix.sum(1) == 1))  # eight streams of lines are too many
        weaves = self._may_weave[form] & (rows % WOVEN == 0) & (suits | ~pays)
        run = calls[:, _RUN]
        by_rows = np.bincount(run, length >= NARROW_ROW) > 0
        by_rows = (by_rows & (np.bincount(run, waits | ~(can & is_far & self._may_weave[form])) == 0))[run]
        return np.where(by_rows, 1, np.where(weaves, WOVEN, pays) * (can & (counts > 1))), by_rows
