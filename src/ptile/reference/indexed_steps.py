"""The steps of `ir.indexed_steps`, in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ptile.errors import PtileError
from ptile.ir.arrays import Array
from ptile.ir.formulas import Formula
from ptile.ir.indexed_steps import COUNT_BITS, SORT_GROUP, Gather, Indexed, Lookup, Merge, Pack, Scatter, Sort, Verify
from ptile.ir.steps import Step

if TYPE_CHECKING:
    from ptile.reference.core import CoreState


def _shape(core: CoreState, step: Indexed | Verify) -> tuple[int, int]:
    return core.value(step.shape[0]), core.value(step.shape[1])


def _everywhere(core: CoreState, formula: Formula, shape: tuple[int, int]) -> Array:
    return np.broadcast_to(core.formula(formula, shape), shape)


def picked(core: CoreState, step: Indexed) -> tuple[Array, Array]:
    """Which positions pick an element; and for those, in row-major order, its offset from the table's base."""
    shape, table = _shape(core, step), core.place(step.table)
    if 0 in shape:
        return np.zeros(shape, bool), np.zeros(0, np.int64)
    if isinstance(step, Lookup):
        row = _everywhere(core, step.row, (shape[0], 1) if step.col is None else shape)
        col = np.arange(shape[1]) if step.col is None else core.formula(step.col, shape)
    else:
        assert isinstance(step, Pack)
        keep = _everywhere(core, step.keep, shape)
        row, col = np.arange(shape[0])[:, None], np.where(keep, keep.cumsum(axis=1) - 1, -1)
    row, col = np.broadcast_arrays(row, col)
    inside = (row >= 0) & (row < table.shape[0]) & (col >= 0) & (col < table.shape[1])
    return inside, table.rows.offsets_at(row[inside]) + table.cols.offsets_at(col[inside])


def _verify(core: CoreState, step: Verify) -> None:
    shape, limit = _shape(core, step), core.value(step.limit)
    if 0 in shape:
        return
    index = _everywhere(core, step.index, shape)
    if (outside := (index < 0) | (index >= limit)).any():
        from string import Template

        row, col = np.unravel_index(outside.argmax(), shape)
        position = f"position {row}" if shape[1] == 1 else f"({row}, {col})"
        message = Template(step.message).safe_substitute(index=index[row, col], position=position, limit=limit)
        raise PtileError("out-of-bounds", message, step.fix)


def _gather(core: CoreState, step: Gather) -> None:
    inside, offsets = picked(core, step)
    values = _everywhere(core, step.otherwise, _shape(core, step)).copy()
    if offsets.size:
        elements, first = core.place(step.table).elements()
        values[inside] = elements[first + offsets]
    core.place(step.dst).write(values)


def _scatter(core: CoreState, step: Scatter | Pack) -> None:
    inside, offsets = picked(core, step)
    if not offsets.size:
        return
    values = _everywhere(core, step.value, _shape(core, step))[inside]
    elements, first = core.place(step.table).elements()
    order = np.argsort(offsets, kind="stable")
    index, values = first + offsets[order], values[order]
    starts = np.flatnonzero(np.diff(index, prepend=-1))
    stops = np.append(starts[1:], len(index))
    if isinstance(step, Pack) or step.combine is None:
        elements[index[starts]] = values[stops - 1]
        return
    while starts.size:  # each round applies the next update of every element that has one
        old, new = elements[index[starts]][None], values[starts][None]
        elements[index[starts]] = core.formula(step.combine, (1, starts.size), old=old, new=new)[0]
        starts, stops = starts[starts + 1 < stops] + 1, stops[starts + 1 < stops]


def _sort(core: CoreState, step: Sort) -> None:
    dst = core.place(step.dst)
    if 0 in dst.shape:
        return
    group = np.broadcast_to(np.arange(dst.shape[1]) // SORT_GROUP, dst.shape)
    order = np.lexsort((~_everywhere(core, step.key, dst.shape), group))
    dst.write(np.take_along_axis(_everywhere(core, step.value, dst.shape), order, axis=1))


def _merge(core: CoreState, step: Merge) -> None:
    dst, lists = core.place(step.dst), [core.place(access).read() for access in step.lists]
    lengths = [elements.shape[1] for elements in lists]
    # An element cannot leave before those ahead of it in its list, so the least key so far decides, sorted or not.
    keys = [np.minimum.accumulate(core.formula(step.key, dst.shape, element=x), axis=1) for x in lists]
    orders = np.argsort(~np.hstack(keys), axis=1, kind="stable")
    merged = np.take_along_axis(np.hstack(lists), orders, axis=1)
    origin, counts = np.repeat(np.arange(len(lists)), lengths), np.zeros(len(lists), np.int64)
    for row, order in enumerate(orders):
        total = len(order)
        if step.stops_early:
            total = int(np.isin(order, np.cumsum(lengths) - 1).argmax()) + 1 if all(lengths) else 0
        counts = np.bincount(origin[order[:total]], minlength=len(lists))
        kept = min(total, dst.shape[1])
        dst.row(row)._replace(cols=dst.cols._replace(length=kept)).write(merged[row : row + 1, :kept])
    if step.taken is not None:
        core.place(step.taken).write((counts << COUNT_BITS * np.arange(len(lists))).sum(keepdims=True).view(np.uint64))


ACTIONS: dict[type[Step], Callable[[CoreState, Any], None]] = {
    Verify: _verify,
    Gather: _gather,
    Scatter: _scatter,
    Pack: _scatter,
    Sort: _sort,
    Merge: _merge,
}
