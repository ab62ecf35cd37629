"""The largest elements of each row.

A first pass finds a value that `k` elements reach. The second gathers the few elements that reach it too, sorts those
in batches, and merges each batch into the best so far.
"""

import math
from typing import Any

import numpy as np

import ptile as pt
from ptile.ir.indexed_steps import SORT_GROUP
from ptile.kernels.operands import keep_apart, merged, operand, output, refuse
from ptile.kernels.operation import LaunchPlan, Operation, blocks_for
from ptile.kernels.staging import PerRow, Staging, fitting
from ptile.kernels.tiling import power_of_two, share
from ptile.machine.option_names import MaskPatternName
from ptile.tileop.loops import split_index

LARGEST_K = {"a2a3": 4096, "a5": 4096, "generic": 32767}  # what the vector buffer holds; the longest list of a merge
_RUN = 4 * SORT_GROUP  # groups are merged four at a time
_BATCH = 3 * _RUN  # and then up to three such runs are merged with the best
_PIECE = {"a2a3": 2048, "a5": 2048, "generic": 8192}  # the elements of a row that a tile holds


def _records(number: int) -> pt.Tile:
    """A record is an f32 and its index, so it takes two elements."""
    return pt.Tile(pt.f32, (1, 2 * number))


def _part(tile: pt.Tile, start: Any, length: Any, most: int) -> pt.Tile:
    part = pt.Tile(tile.dtype, (1, most), valid=(1, length))
    pt.tsubview(part, tile, 0, start)
    return part


class _Ranking:
    """The best `k` of a row so far, as sorted records."""

    def __init__(self, capacity: int, k: Any) -> None:
        self.k, self.best, self.joined = k, _records(capacity), _records(capacity)
        self.scratch = _records(capacity + _BATCH)

    def add(self, ranked: Any, piece: pt.Tile, columns: pt.Tile, count: Any, start: Any) -> Any:
        """Sorts the elements at the first `count` of the `columns` of a piece into the `ranked` best, and returns how
        many of those there are now. The piece begins at column `start` of its row.
        """
        done = 0
        while done < count:
            size = min(count - done, _BATCH if ranked > 0 else _RUN)
            runs = self._sorted(piece, _part(columns, done, size, _BATCH), start)
            self._merge(ranked, runs, size)
            ranked, done = min(self.k, ranked + size), done + size
        return ranked

    def _sorted(self, piece: pt.Tile, columns: pt.Tile, start: Any) -> pt.Tile:
        """Runs of records. The last is filled up with ones that lose every tie."""
        size, groups, runs = columns.valid[1], _records(_BATCH), _records(_BATCH)
        whole = SORT_GROUP if size <= SORT_GROUP else (size + _RUN - 1) // _RUN * _RUN
        values, places = (pt.Tile(dtype, (1, _BATCH), valid=(1, whole)) for dtype in (pt.f32, pt.i32))
        pt.texpands(values, -math.inf)
        pt.texpands(places, 2**31 - 1)
        pt.tgather(_part(values, 0, size, _BATCH), piece, columns, pt.Tile(pt.i32, (1, _BATCH), valid=(1, size)))
        pt.tadds(_part(places, 0, size, _BATCH), columns, start)
        unsigned = pt.Tile(pt.u32, (1, _BATCH), valid=(1, whole))
        pt.treshape(unsigned, places)
        pt.set_valid(groups, 1, 2 * whole)
        pt.set_valid(runs, 1, 2 * whole)
        if whole == SORT_GROUP:
            pt.tsort32(runs, values, unsigned)
        else:
            pt.tsort32(groups, values, unsigned)
            pt.tmrgsort(runs, groups, 2 * SORT_GROUP)
        return runs

    def _merge(self, ranked: Any, runs: pt.Tile, size: Any) -> None:
        def run(number: int) -> pt.Tile:
            return _part(runs, 2 * number * _RUN, 2 * min(size - number * _RUN, _RUN), 2 * _RUN)

        total = min(self.k, ranked + size)
        if ranked == 0:
            first = _part(self.best, 0, 2 * total, min(2 * _RUN, self.best.shape[1]))
            pt.tmov(first, _part(runs, 0, 2 * total, first.shape[1]))
        else:
            pt.set_valid(self.joined, 1, 2 * total)
            for count in pt.unroll(1, 4):
                if (size + _RUN - 1) // _RUN == count:
                    pt.tmrgsort(self.joined, None, self.scratch, self.best, *map(run, range(count)))
            pt.set_valid(self.best, 1, 2 * total)
            pt.tmov(self.best, self.joined)
        pt.set_valid(self.best, 1, 2 * total)


def _unpacked(records: pt.Tile, dtype: Any, pattern: MaskPatternName) -> pt.Tile:
    tile = pt.Tile(dtype, (1, records.shape[1] // 2))
    pt.tgather(tile, records, mask_pattern=pattern)
    pt.set_valid(tile, 1, records.valid[1] // 2)
    return tile


def _above(columns: pt.Tile, piece: pt.Tile, bar: Any) -> Any:
    """Lists the columns of the piece's elements that exceed the bar, and counts them. A NaN on either side counts."""
    width = piece.valid[1]
    flags, scratch = (pt.Tile(pt.f32, piece.shape, valid=(1, width)) for _ in range(2))
    mask, total = pt.Tile(pt.u8, (1, piece.shape[1] // 8), valid=(1, (width + 7) // 8)), PerRow(1)
    zero, unused = (pt.Tile(pt.u32, (1, 8), valid=(1, 1)) for _ in range(2))
    pt.tcmps(mask, piece, bar, "LE")
    pt.texpands(flags, 0)
    pt.tsels(flags, mask, flags, scratch, 1)
    total.resize(1)
    pt.trowsum(total.column, flags, scratch)
    pt.texpands(zero, 0)
    pt.tgather(columns, flags, zero, unused, pt.Tile(pt.u8, (1, piece.shape[1] // 8)))
    return int(total.column[0, 0])


@pt.kernel(target="generic", sync="auto")
def largest(values: Any, indices: Any, x: Any, capacity: pt.Const, most: pt.Const, lanes: int) -> None:
    """With `lanes`, the first pass ranks the maxima of every so manyth element. `k` elements reach the kth of those."""
    cols, k = x.shape[-1], values.shape[-1]
    ranking, reader = _Ranking(capacity, k), Staging(x.dtype, (1, most))
    piece, following, columns = pt.Tile(pt.f32, (1, most)), pt.Tile(pt.f32, (1, most)), pt.Tile(pt.i32, (1, most))
    best = ranking.best
    for item in share(math.prod(x.shape[:-1])):
        index = split_index(item, x.shape[:-1])
        row, ranked, bar = x[*index, None], 0, math.nan
        for start in range(-most if lanes else 0, cols, most):
            reader.load(piece, row[:, max(start, 0) : lanes if start < 0 else min(start + most, cols)])
            if start < 0:
                for first in range(lanes, cols - lanes + 1, lanes):
                    reader.load(following, row[:, first : first + lanes])
                    pt.tmax(piece, piece, following)
            ranked = ranking.add(ranked, piece, columns, _above(columns, piece, bar), max(start, 0))
            if ranked == k:
                kth = best[0, 2 * k - 2]
                if start < 0:  # the bar must let the kth itself through
                    ranked, bar = 0, kth - abs(kth) * 2**-20 - 2**-100 if kth > -math.inf else math.nan
                elif not kth < bar:  # earlier elements win ties
                    bar = kth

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
    piece, lanes = (
        _PIECE.get(target, 2048),
        max(fitting(2 * int(k), SORT_GROUP, 1 << 16), power_of_two(cols // 64, 512)),
    )
    constants = fitting(int(k), 64, 1 << 15), piece, lanes if lanes <= min(piece, cols // 2) else 0
    return LaunchPlan(largest, (*arrays, *constants), (values, indices), blocks_for(4 * source.size))
