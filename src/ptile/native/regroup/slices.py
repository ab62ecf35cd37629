"""The order and the prefetching of a sliced plan, whose tasks take a few rows through all the tiles of a band."""

import numpy as np

from ptile.ir.tensor import ArrayParam
from ptile.native.regroup.records import AHEAD, RecordLayout, Words
from ptile.native.regroup.strands import Strands

SLICE = 8  # rows; those that lie far apart may each need a way of the first cache


def share_rows(kept: Words, strands: Strands) -> bool:
    """Whether most tiles with gaps between their rows lie beside the last of their array. Or slices only add calls."""
    is_matrix = (strands.in_array & strands.is_wide & (abs(strands.pitch) > strands.length))[kept]
    space, base, pitch = (part[kept][is_matrix] for part in (strands.space, strands.base, strands.pitch))
    moves = (abs(np.diff(base[space == each]) / pitch[space == each][1:]) for each in np.unique(space))  # in rows
    return all(2 * (rows >= 1).sum() <= np.count_nonzero(rows) for rows in moves)


def hoist_folds(calls: Words, kept: Words, groups: Words, strands: Strands, layout: RecordLayout, room: int) -> None:
    """Moves the folds of each group to its start, from left to right, if the kernel has them in another order.

    Blocks that take tiles in turn add their sums in an order that must stay. But a call that reads only unwritten
    arrays, and writes one column of a tile, can run at any earlier time if that column has a slot of its own. `calls`
    and `kept`, their numbers in `strands`, are changed in place. A lane has `room` bytes for slots.
    """
    space, base, source, in_array = (p[kept] for p in (strands.space, strands.base, strands.source, strands.in_array))
    is_steady = np.array([True, *(isinstance(s, ArrayParam) and s not in layout.written for s in layout.spaces)])
    is_fold = is_steady[space[:, :-1]].all(1) & in_array[:, 0] & ~in_array[:, -1] & ~strands.is_wide[kept, -1]
    reads_tile = (space > 0) & ~in_array & (np.arange(layout.operands) < layout.operands - 1)
    in_place = reads_tile & strands.in_place[kept]  # two operands that may share one word
    is_fold &= ~np.isin(kept, source[in_place])
    folds = np.flatnonzero(is_fold)
    group, size = groups[folds], int(strands.size.max())
    slots = strands.lane_bytes + size * (np.arange(len(folds)) - np.searchsorted(group, group))
    if not folds.size or slots.max() + size > room or _go_right(base[folds, 0], group, space[folds, 0]):
        return
    moved = np.full(len(strands.first), -1)
    moved[kept[folds]] = calls[folds, layout.bases.stop - 1] = slots
    calls[:, layout.bases] = np.where(reads_tile & (moved[source] >= 0), moved[source], calls[:, layout.bases])
    order = np.lexsort((base[:, 0] * is_fold, ~is_fold, groups))
    calls[:], kept[:] = calls[order], kept[order]


def aim_prefetches(calls: Words, kept: Words, groups: Words, strands: Strands) -> bool:
    """Sets how far past its first matrix each call prefetches, and says whether the calls go from left to right.

    A slice's calls take a line or two from each row, which memory serves slowly. So between them they prefetch the
    next slice from its first byte to its last, each as many bytes as it takes itself.
    """
    is_matrix = (strands.in_array & strands.is_wide)[kept]
    chosen = np.flatnonzero(is_matrix.any(1))
    operands = kept[chosen], is_matrix[chosen].argmax(1)
    order = np.lexsort((strands.space[operands], groups[chosen]))
    parts = strands.space, strands.base, strands.pitch, strands.length
    chosen, (space, base, pitch, length) = chosen[order], (part[operands][order] for part in parts)
    starts, run = _runs(groups[chosen], space)
    before = length.cumsum() - length
    low, high = np.minimum.reduceat(base, starts)[run], np.maximum.reduceat(base + length, starts)[run]
    row, col = np.divmod(SLICE * (before - before[starts][run]), high - low)
    calls[chosen, AHEAD] = low + (SLICE + row % SLICE) * pitch + col - base
    return _go_right(base, groups[chosen], space)


def _runs(group: Words, space: Words) -> tuple[Words, Words]:
    """Where each run of operands of one group and one array starts, and the run of each operand."""
    is_new = np.diff([group, space], prepend=-1).any(0)
    return np.flatnonzero(is_new), is_new.cumsum() - 1


def _go_right(base: Words, group: Words, space: Words) -> bool:
    """Whether the addresses of each run only ever go back to its first."""
    starts, run = _runs(group, space)
    return bool(((base == base[starts][run]) | (np.diff(base, prepend=0) >= 0)).all())
