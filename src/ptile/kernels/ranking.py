"""The largest elements of each row, by sorting pieces of it and merging them into the best so far."""

import math
from typing import Any

import numpy as np

import ptile as pt
from ptile.kernels.operands import keep_apart, merged, operand, output, refuse
from ptile.kernels.operation import Operation, Plan, blocks_for
from ptile.kernels.staging import PerRow, Transfer, fitting, share
from ptile.tileop.loops import split_index

LARGEST_K = {"a2a3": 4096, "a5": 4096, "generic": 32767}  # what the vector buffer holds; the longest list of a merge
_PIECE = 512  # groups of 32, merged four at a time, twice


def _records(number: int) -> pt.Tile:
    """A record is an f32 and its index, so it takes two elements."""
    return pt.Tile(pt.f32, (1, 2 * number))


def _sorted(piece: pt.Tile, start: Any) -> pt.Tile:
    padded, indices = pt.Tile(pt.f32, piece.shape, pad="Min"), pt.Tile(pt.u32, piece.shape)
    records, runs = _records(_PIECE), _records(_PIECE)
    pt.tfillpad(padded, piece)
    pt.tci(indices, start, runs)
    pt.tsort32(records, padded, indices)
    pt.tmrgsort(runs, records, 2 * 32)
    pt.tmrgsort(records, runs, 2 * 128)
    pt.set_valid(records, 1, 2 * piece.valid[1])
    return records


def _unpacked(records: pt.Tile, dtype: Any, pattern: str) -> pt.Tile:
    tile = pt.Tile(dtype, (1, records.shape[1] // 2), valid=(1, records.valid[1] // 2))
    pt.tgather(tile, records, mask_pattern=pattern)
    return tile


@pt.kernel(target="generic", sync="auto")
def largest(values: Any, indices: Any, x: Any, capacity: pt.Const) -> None:
    cols, k = x.shape[-1], values.shape[-1]
    piece, reader, peak = pt.Tile(pt.f32, (1, _PIECE)), Transfer(x.dtype, (1, _PIECE)), PerRow(1)
    best, joined, scratch = _records(capacity), _records(capacity), _records(capacity + _PIECE)
    peak.resize(1)
    for item in share(math.prod(x.shape[:-1])):
        index = split_index(item, x.shape[:-1])
        for start in range(0, cols, _PIECE):
            stop = start + min(_PIECE, cols - start)
            reader.load(piece, x[*index, None, start:stop])
            if start >= k:  # in a long row, most pieces have nothing that beats the last of the best
                pt.trowmax(peak.column, piece, scratch)
                if peak.column[0, 0] <= best[0, 2 * k - 2]:
                    continue
            newcomers = _sorted(piece, start)
            if start > 0:
                pt.set_valid(joined, 1, 2 * min(k, stop))
                pt.tmrgsort(joined, None, scratch, best, newcomers)
            pt.set_valid(best, 1, 2 * min(k, stop))
            if start > 0:
                pt.tmov(best, joined)
            else:
                pt.textract(best, newcomers)

        Transfer(values.dtype, (1, capacity)).store(values[*index, None], _unpacked(best, pt.f32, "P0101"))
        positions = _unpacked(best, pt.i32, "P1010")
        if indices.dtype == pt.i64:
            wide = pt.Tile(pt.i64, (1, capacity), valid=(1, k))
            pt.tcvt(wide, positions)
            positions = wide
        pt.tstore(indices[*index, None], positions)


@Operation
def topk(x: Any, k: int, *, out: tuple[Any, Any] | None = None, target: str = "generic") -> Plan:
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
    return Plan(largest, (*arrays, fitting(int(k), 64, 1 << 15)), (values, indices), blocks_for(4 * source.size))
