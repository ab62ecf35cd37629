"""Joins the neighbouring calls of each run of a schedule into calls that go along the rows of the arrays.

Calls whose operands lie side by side become one wider call, if they work on each column by itself. What is left may be
*turned*, if it works on each row by itself: of many calls whose operands are evenly spaced, the first rows make one
call, the second rows the next, and so on. A routine takes its rows in order, so a total that each call updates in place
still gets its terms in order.

Such an update waits for the one before it, and one row of an array is not read as quickly as several. So a map that
updates a tile from one array is *woven*: it takes `WOVEN` rows of the first call, then those of the second, and so on.
Each new record ends with one more word for each operand, which is the distance from one such group of rows to the next.
"""

import numpy as np
from numpy.typing import NDArray

from ptile.ir.steps import Map, Reduce
from ptile.ir.tensor import ArrayParam
from ptile.native.regroup.records import FORM, SHAPE, RecordLayout, Words, period_of, varying_axes, works_by
from ptile.native.regroup.schedule import BandSchedule
from ptile.native.tuning.steps import identical, repeats

_ROWS, _COLS = SHAPE, SHAPE + 1
_LEAST_TURNED, _LONG_ROW = 8, 1024  # calls, or else columns in all of them
WOVEN = 4  # rows


def is_woven(step: Map | Reduce) -> bool:
    arrays = [access for access in (*step.reads, step.dst) if isinstance(access.space, ArrayParam)]
    updates = isinstance(step, Map) and any(identical(access, step.dst) for access in step.reads)
    return updates and len(arrays) == 1 and arrays[0] is not step.dst


def batched(schedule: BandSchedule, layout: RecordLayout) -> tuple[Words, Words]:
    """The new calls, and for each the first of the schedule's that it comes from."""
    batcher = _Batcher(layout)
    wide, firsts = batcher.widened(schedule.calls, schedule.waits)
    calls, origins = batcher.turned(wide, schedule.waits[firsts])
    return calls, firsts[origins]


class _Batcher:
    """Its tables have a row for each form, and some have a column for each operand."""

    def __init__(self, layout: RecordLayout) -> None:
        self._bases, self._pitches, count = layout.bases, layout.pitches, len(layout.forms) + 1
        self._works_by = np.array([(False, False), *([works_by(f.step, k) for k in (0, 1)] for f in layout.forms)])
        self._is_woven = np.array([False, *(is_woven(form.step) for form in layout.forms)])
        self._size, self._period = np.ones((2, count, layout.operands), np.int64)
        self._moves, self._is_matrix = np.zeros((2, count, layout.operands), bool)
        for number, (step, _, _) in enumerate(layout.forms, 1):
            for k, access in layout.placed(step):
                self._size[number, k], self._period[number, k] = access.dtype.bits // 8, period_of(access) or 1
                self._moves[number, k] = access is step.dst or not (repeats(access.cols) or period_of(access))
                in_array = isinstance(access.space, ArrayParam)
                self._is_matrix[number, k] = in_array and all(varying_axes(step, access, None))

    def widened(self, calls: Words, waits: NDArray[np.bool_]) -> tuple[Words, Words]:
        """The new calls, and the first old one of each. A call that `waits` starts a new one."""
        form, cols, expected = calls[:-1, FORM], calls[:-1, _COLS, None], calls[:-1].copy()
        expected[:, self._bases] += (self._size * self._moves)[form] * cols
        expected[:, _COLS] = calls[1:, _COLS]
        may_grow = self._works_by[form, 1] & (cols % self._period[form] == 0).all(1)
        firsts = np.flatnonzero(np.append(True, waits[1:] | ~may_grow | (expected != calls[1:]).any(1)))
        wide = calls[firsts]
        wide[:, _COLS] = np.add.reduceat(calls[:, _COLS], firsts)
        return wide, firsts

    def turned(self, calls: Words, waits: NDArray[np.bool_]) -> tuple[Words, Words]:
        firsts, steps = self._evenly_spaced(calls, waits)
        counts = np.diff(firsts, append=len(calls))
        turns = self._pays(calls[firsts], counts, steps)
        heights = np.where(self._is_woven[calls[firsts, FORM]] & (calls[firsts, _ROWS] % WOVEN == 0), WOVEN, 1)
        copies = np.repeat(~turns, counts).astype(np.int64)
        copies[firsts[turns]] = (calls[firsts, _ROWS] // heights)[turns]
        origins = np.arange(len(calls)).repeat(copies)
        made, batch = calls[origins], np.searchsorted(firsts, origins, "right") - 1
        size, row = self._size[made[:, FORM]], np.arange(len(made)) - (copies.cumsum() - copies)[origins]
        is_turned, height, step = turns[batch, None], heights[batch, None], steps[batch] // size
        made[:, self._bases] += row[:, None] * height * made[:, self._pitches] * size
        made[:, _ROWS] = np.where(turns[batch], (counts * heights)[batch], made[:, _ROWS])
        made[:, self._pitches] = pitch = np.where(is_turned & (height == 1), step, made[:, self._pitches])
        return np.hstack([made, np.where(is_turned & (height > 1), step, WOVEN * pitch)]), origins

    def _evenly_spaced(self, calls: Words, waits: NDArray[np.bool_]) -> tuple[Words, Words]:
        """The first of each batch of calls that differ only in their addresses, and the step of each address.

        A step counts once it has been taken twice running, so that the jump between two batches starts none.
        """
        changes = np.diff(calls, axis=0, prepend=calls[:1] - 1)
        steps, changes[:, self._bases] = changes[:, self._bases].copy(), 0
        is_alike = ~(waits | changes.any(1))
        keeps_step = np.append(False, is_alike[1:] & is_alike[:-1] & (steps[1:] == steps[:-1]).all(1))
        is_even = keeps_step | np.roll(keeps_step, -1)
        firsts = np.flatnonzero(~(keeps_step | (is_even & ~np.roll(is_even, 1))))
        return firsts, np.roll(steps, -1, 0)[firsts]

    def _pays(self, calls: Words, counts: Words, steps: Words) -> NDArray[np.bool_]:
        """Whether so many calls from each of these can be turned, and are then fewer or nearer the order of memory.

        The routine of a single column takes several rows at once, so that cannot update one element again and again.
        """
        form, rows, cols = calls[:, FORM], calls[:, _ROWS], calls[:, _COLS]
        size, is_matrix = self._size[form], self._is_matrix[form]
        can = self._works_by[form, 0] & (steps % size == 0).all(1) & ((cols > 1) | (steps[:, -1] != 0))
        is_nearer = abs(steps) < abs(calls[:, self._pitches]) * size
        are_enough = counts >= np.clip(_LONG_ROW // cols, 2, _LEAST_TURNED)
        in_arrays = (is_nearer | ~is_matrix).all(1) & are_enough
        return can & np.where(is_matrix.any(1) & (rows > 1), in_arrays, counts > rows)  # type: ignore[no-any-return]
