"""Compiled: the exact bytes of a gather or a scatter, which the observer gets from `reference.indexed_steps.picked`.

Just before such a step, the logging program leaves its indices in `judge.indices`: the row of each position, and after
all those the column of each.
"""

from __future__ import annotations

from typing import cast

from ptile.check.fast import structs
from ptile.check.fast.cells import new
from ptile.check.fast.structs import BY_ROW, IN_TURN, Judge, Part, PickedPart, Plan
from ptile.machine.targets import CACHE_LINE
from ptile.native.heap import allocate, copy
from ptile.native.subset import NULL, WORD, Array, calloc

_MIXER = 0x2545F4914F6CDD1D


def measure(judge: Judge, part: Part) -> None:
    """Fills in what follows from a part's runs. Threads that share the part store the same values."""
    size, mixed = 0, 0
    for k in range(2 * part.run_count):
        size, mixed = part.runs[k] - size, (mixed ^ mixed >> 29) * _MIXER + part.runs[k]
    span = part.span = part.runs[2 * part.run_count - 1]
    part.fingerprint = 0 if part.is_superset else mixed or 1
    part.is_long = span == size and size >= judge.long_vector
    part.outlasts = part.mode == structs.WRITE and not part.is_scratch and size >= judge.outlasting_vector


def picked_part(judge: Judge, plan: Plan, model: Part, base: int, is_exact: bool) -> PickedPart:
    """A copy of the model with the runs that this step picks, or null if there are none. `base` is the access's.

    Unless it `is_exact`, it has all the bytes from the first that is picked to the last.
    """
    count = _find_runs(judge, plan, model, base)
    if not count:
        return cast(PickedPart, NULL)
    count = count if is_exact else _enclose(judge.sorting, count)
    runs = _sorted(judge.sorting, judge.sorting[2 * count :], count)
    count, first = _merge(runs, count), runs[0]
    picked: PickedPart = new(judge, structs.PICKED)
    words = picked.own_part = calloc(Part.WORDS + 2 * count, WORD)
    part: Part = words
    assert part, "compiled code has run out of memory"
    copy(part, model, Part.WORDS)
    part.model, part.lead, part.run_count, part.runs = model, first - base, count, words[Part.WORDS :]
    for k in range(2 * count):
        part.runs[k] = runs[k] - first
    part.is_superset = not is_exact
    measure(judge, part)
    judge.debt += 2 * count
    return picked


def _find_runs(judge: Judge, plan: Plan, part: Part, base: int) -> int:
    """Leaves a start and a stop in `judge.sorting` for each run, in the order of the positions, and counts them."""
    rows, cols, indices, count = plan.pick_rows, plan.pick_cols, judge.indices, 0
    assert rows * cols <= judge.index_room, "a step picks too many elements"
    if 4 * rows * cols > judge.sorting_room:
        judge.sorting, judge.sorting_room = allocate(judge.heap, 8 * rows * cols), 8 * rows * cols
    is_dense = plan.picking == BY_ROW and part.col_axis[2] == 0 and part.col_axis[3] == 1
    width = min(cols, plan.table_cols) if is_dense else 1  # of the stretches that are picked as a whole
    for r in range(rows if width > 0 and cols > 0 else 0):
        kept = 0
        for c in range(1 if is_dense else cols):
            if plan.picking == BY_ROW:
                row, col = indices[r], c
            elif plan.picking == IN_TURN:
                row, col, kept = r, kept if indices[r * cols + c] else -1, kept + indices[r * cols + c]
            else:
                row, col = indices[r * cols + c], indices[(rows + r) * cols + c]
            if row >= 0 and row < plan.table_rows and col >= 0 and col < plan.table_cols:
                if part.by_position:
                    row, col = r, c
                offset = _offset(part.row_axis, row) + _offset(part.col_axis, col)
                start, stop = base + (offset * part.bits >> 3), base + ((offset + width) * part.bits + 7 >> 3)
                if part.mode == structs.LINE:
                    start, stop = start & -CACHE_LINE, stop + CACHE_LINE - 1 & -CACHE_LINE
                count = _append(judge.sorting, count, start, stop)
    return count


def _offset(axis: Array[int], position: int) -> int:
    """`ConcreteAxis.offsets_at`. An axis of one element serves every position."""
    position, total = axis[1] + (position if axis[0] > 1 else 0), 0
    for k in range(axis[2]):
        position, total = position // axis[4 + 2 * k], total + position % axis[4 + 2 * k] * axis[3 + 2 * k]
    return total + position * axis[3 + 2 * axis[2]]


def _append(runs: Array[int], count: int, start: int, stop: int) -> int:
    """A run that starts within the last one, or at its end, becomes part of it. Returns the new count."""
    if count and start >= runs[2 * count - 2] and start <= runs[2 * count - 1]:
        runs[2 * count - 1] = max(runs[2 * count - 1], stop)
        return count
    runs[2 * count], runs[2 * count + 1] = start, stop
    return count + 1


def _enclose(runs: Array[int], count: int) -> int:
    for k in range(count):
        runs[0], runs[1] = min(runs[0], runs[2 * k]), max(runs[1], runs[2 * k + 1])
    return 1


def _merge(runs: Array[int], count: int) -> int:
    kept = 0
    for k in range(count):
        kept = _append(runs, kept, runs[2 * k], runs[2 * k + 1])
    return kept


def _sorted(runs: Array[int], spare: Array[int], count: int) -> Array[int]:
    """A merge sort by the starts. The result is in one of the two arrays."""
    width = 2  # words of each stretch that is in order
    while width < 2 * count:
        out = 0
        while out < 2 * count:
            a, middle, end = out, min(out + width, 2 * count), min(out + 2 * width, 2 * count)
            b = middle
            while out < end:
                takes_b = b < end and (a == middle or runs[b] < runs[a])
                at = b if takes_b else a
                spare[out], spare[out + 1] = runs[at], runs[at + 1]
                a, b, out = a + 2 - 2 * takes_b, b + 2 * takes_b, out + 2
        runs, spare, width = spare, runs, 2 * width
    return runs
