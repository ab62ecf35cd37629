"""The largest elements of each row, by sorting pieces of it and merging them into the best so far."""

import math
from typing import Any

import numpy as np

import ptile as pt
from ptile.ir.indexed_steps import SORT_GROUP
from ptile.kernels.operands import keep_apart, merged, operand, output, refuse
from ptile.kernels.operation import LaunchPlan, Operation, blocks_for
from ptile.kernels.staging import PerRow, Staging, fitting
from ptile.kernels.tiling import share
from ptile.machine.option_names import MaskPatternName
from ptile.tileop.loops import split_index

LARGEST_K = {"a2a3": 4096, "a5": 4096, "generic": 32767}  # what the vector buffer holds; the longest list of a merge
_PIECE = 16 * SORT_GROUP  # groups are merged four at a time, twice
_LONG = 4 * _PIECE  # from here on, a first pass over the row saves more sorting than it costs


def _records(number: int) -> pt.Tile:
    """A record is an f32 and its index, so it takes two elements."""
    return pt.Tile(pt.f32, (1, 2 * number))


class _Ranking:
    """The best `k` of a row so far, and groups of candidates that wait to be sorted into them."""

    def __init__(self, capacity: int, k: Any) -> None:
        self.k, self.best, self.joined = k, _records(capacity), _records(capacity)
        self.scratch = _records(capacity + _PIECE)
        self.waiting, self.places = pt.Tile(pt.f32, (1, _PIECE)), pt.Tile(pt.i32, (1, _PIECE))

    def enter(self, slot: Any, piece: pt.Tile, start: Any, offset: Any) -> None:
        """The group at `offset` in the piece, which begins at column `start`, waits at `slot`."""
        values, places = pt.Tile(pt.f32, (1, SORT_GROUP)), pt.Tile(pt.i32, (1, SORT_GROUP))
        pt.textract(values, piece, 0, offset)
        pt.tinsert(self.waiting, values, 0, slot)
        pt.tci(places, start + offset, self.scratch)
        pt.tinsert(self.places, places, 0, slot)

    def clear(self) -> None:
        pt.texpands(self.waiting, -math.inf)
        pt.texpands(self.places, 2**31 - 1)

    def sort_waiting(self, records: pt.Tile, count: Any) -> None:
        """Only as many groups are sorted as the merges of `count` candidates take."""
        runs, places, quarter = _records(_PIECE), pt.Tile(pt.u32, (1, _PIECE)), _PIECE // 4
        pt.treshape(places, self.places)
        if count > quarter:
            pt.tsort32(records, self.waiting, places)
            pt.tmrgsort(runs, records, 2 * SORT_GROUP)
            pt.tmrgsort(records, runs, 8 * SORT_GROUP)
        else:
            few, their_places = pt.Tile(pt.f32, (1, quarter)), pt.Tile(pt.u32, (1, quarter))
            pt.tsubview(few, self.waiting, 0, 0)
            pt.tsubview(their_places, places, 0, 0)
            pt.set_valid(runs, 1, 2 * quarter)
            pt.set_valid(records, 1, 2 * quarter)
            pt.tsort32(runs, few, their_places)
            pt.tmrgsort(records, runs, 2 * SORT_GROUP)
        pt.set_valid(records, 1, 2 * count)

    def floor(self, reader: Staging, piece: pt.Tile, row: Any) -> Any:
        """A value that `k` elements reach: the kth of the maxima of each position in the row's whole pieces."""
        records = _records(_PIECE)
        for start in range(0, row.shape[1] - _PIECE + 1, _PIECE):
            reader.load(piece, row[:, start : start + _PIECE])
            pt.tmax(self.waiting, self.waiting, piece)
        self.sort_waiting(records, _PIECE)
        self.clear()
        return records[0, 2 * self.k - 2]

    def merge(self, ranked: Any, count: Any) -> Any:
        """Sorts `count` candidates into the `ranked` best, and returns how many of those there are now."""
        records, total = _records(_PIECE), min(self.k, ranked + count)
        self.sort_waiting(records, count)
        pt.set_valid(self.joined, 1, 2 * total)
        if ranked > 0:
            pt.tmrgsort(self.joined, None, self.scratch, self.best, records)
        else:
            pt.set_valid(records, 1, 2 * total)
            (pt.tinsert if self.joined.shape[1] > records.shape[1] else pt.textract)(self.joined, records)
        pt.set_valid(self.best, 1, 2 * total)
        pt.tmov(self.best, self.joined)
        self.clear()
        return total


def _unpacked(records: pt.Tile, dtype: Any, pattern: MaskPatternName) -> pt.Tile:
    tile = pt.Tile(dtype, (1, records.shape[1] // 2))
    pt.tgather(tile, records, mask_pattern=pattern)
    pt.set_valid(tile, 1, records.valid[1] // 2)
    return tile


def _is_out(peak: Any, floor: Any, bar: Any) -> Any:
    """`bar` is the kth of the earlier elements, which win ties. A NaN on either side rules out nothing."""
    return peak < floor or peak <= bar


@pt.kernel(target="generic", sync="auto")
def largest(values: Any, indices: Any, x: Any, capacity: pt.Const) -> None:
    cols, k = x.shape[-1], values.shape[-1]
    ranking, reader, peaks = _Ranking(capacity, k), Staging(x.dtype, (1, _PIECE)), PerRow(_PIECE // SORT_GROUP)
    piece, padded = pt.Tile(pt.f32, (1, _PIECE)), pt.Tile(pt.f32, (1, _PIECE), pad="Min")
    groups, best = pt.Tile(pt.f32, (_PIECE // SORT_GROUP, SORT_GROUP)), ranking.best
    pt.treshape(groups, padded)
    top = PerRow(1)
    top.resize(1)
    ranking.clear()
    for item in share(math.prod(x.shape[:-1])):
        index = split_index(item, x.shape[:-1])
        row, ranked, waiting, floor, bar = x[*index, None], 0, 0, -math.inf, math.nan
        if k <= _PIECE and cols >= _LONG:
            floor = ranking.floor(reader, piece, row)
        for start in range(0, cols, _PIECE):
            width = min(_PIECE, cols - start)
            reader.load(piece, row[:, start : start + width])
            pt.trowmax(top.column, piece, ranking.scratch)
            if _is_out(top.column[0, 0], floor, bar):  # in a long row, so are most pieces, and most groups of the rest
                continue
            pt.tfillpad(padded, piece)
            pt.trowmax(peaks.column, groups, ranking.scratch)
            for offset in range(0, width, SORT_GROUP):
                if _is_out(peaks.column[offset // SORT_GROUP, 0], floor, bar):
                    continue
                ranking.enter(waiting, padded, start, offset)
                waiting += min(SORT_GROUP, width - offset)
                if waiting == _PIECE:
                    ranked, waiting = ranking.merge(ranked, waiting), 0
                    if ranked == k:
                        bar = best[0, 2 * k - 2]
        if waiting > 0:
            ranking.merge(ranked, waiting)

        Staging(values.dtype, (1, capacity)).store(values[*index, None], _unpacked(best, pt.f32, "P0101"))
        positions = _unpacked(best, pt.i32, "P1010")
        if indices.dtype == pt.i64:
            wide = pt.Tile(pt.i64, (1, capacity), valid=(1, k))
            pt.tcvt(wide, positions)
            positions = wide
        pt.tstore(indices[*index, None], positions)


@Operation
def topk(x: Any, k: int, *, out: tuple[Any, Any] | None = None, target: str = "generic") -> LaunchPlan:
    """The `k` largest values along the last axis, in falling order, and their indices, as i64 unless `out` has i32.

    NaN is the largest value, and of equal ones the earlier comes first.
    """
    source = operand("x", x, rank=1)
    cols = source.shape[-1]
    if not isinstance(k, int | np.integer) or not 0 <= k <= cols:
        refuse(f"`k` is {k!r:.60}, and the rows have {cols} elements", f"pass an integer from 0 to {cols}")
    if k > (most := LARGEST_K.get(target, k)) or cols >= 1 << 31:
        message = f"`k` is {k} of {cols}, and on {target} at most {most} of {(1 << 31) - 1}"
        raise pt.PtileError("limit", message, "sort the array with its own library")
    if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
        refuse("`out` is not a pair", "pass (values, indices)")
    shape, given = (*source.shape[:-1], int(k)), out or (None, None)
    values, into = output(given[0], x, shape, source.dtype)
    indices, positions = output(given[1], x, shape, np.dtype(np.int64), ("i32", "i64"))
    keep_apart(into, x=source, indices=positions)
    keep_apart(positions, x=source)
    arrays = merged((into, positions, source), keep=1, least=2)
    if not k:
        arrays = [array[..., :0, :] for array in arrays]
    return LaunchPlan(largest, (*arrays, fitting(int(k), 64, 1 << 15)), (values, indices), blocks_for(4 * source.size))
