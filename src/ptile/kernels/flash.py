"""Attention, a tile of keys at a time, with a running softmax: the scores never exist as a whole."""

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

import ptile as pt
from ptile.ir.arrays import Array
from ptile.ir.expr import ceil_div
from ptile.kernels.operands import INDICES, keep_apart, merged, number, operand, output, refuse, shaped, within
from ptile.kernels.operation import LaunchPlan, Operation, blocks_for
from ptile.kernels.products import Factor, cube_tile, multiply
from ptile.kernels.staging import PerRow, Staging, fitting
from ptile.tileop.loops import split_index

LARGEST_HEAD = 512  # on a device, where sixteen f32 queries of twice this size would fill a side of the cube
_LOWEST = float(np.finfo(np.float32).min)
_SPLIT = pt.TileSplitAxis.TILE_UP_DOWN


class _OneCore:
    """The data paths of attention on `generic`. Any two buffers are connected there, so one core does the work of all
    three.
    """

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.cube = self.vector = nullcontext
        self.rows = shape[0]
        self.weights = cube_tile(pt.f32, shape[:2], "Left")

    def divide(self, queries: Any) -> tuple[Any, Any, Any]:
        """The rows of the cube's tiles, the first of them that this vector core has, and how many it has."""
        return queries, 0, queries

    def to_vector(self, tile: pt.Tile, acc: pt.Tile) -> None:
        pt.tmov(tile, acc)

    def release(self) -> None:
        """The vector cores have finished with the tile that they were last given."""

    def to_cube(self, tile: pt.Tile, height: Any, width: Any) -> None:
        pt.set_valid(self.weights, height, width)
        pt.tmov(self.weights, tile)


class _ThreeCores:
    """The data paths of attention on a device. Products come to the vector cores through one FIFO, and the weights go
    back through another.
    """

    def __init__(self, shape: tuple[int, int, int], dtype: Any, workspace: Any) -> None:
        self.cube, self.vector = pt.cube, pt.vector
        self.rows, keys = shape[0] // 2, shape[1]
        rings = (None, None) if workspace is None else (workspace[pt.block_idx(), 0], workspace[pt.block_idx(), 1])
        self.down = pt.Fifo(0, "DIR_C2V", _slot_size(shape), 1, gm=rings[0], local_slot_num=1)
        self.narrow = None if dtype == pt.f32 else pt.Tile(dtype, (self.rows, keys))
        self.boxed, height = None, shape[0]
        if workspace is None:  # A5 pushes straight into L1, so the vector cores must make the fractals
            height = max(height, 32)
            self.boxed = pt.Tile(dtype, (height // 2, keys), blayout="ColMajor", slayout="RowMajor")
        self.up = pt.Fifo(2, "DIR_V2C", height * keys * dtype.itemsize, 1, gm=rings[1], local_slot_num=1)
        self.staged, self.weights = pt.Tile(dtype, (height, keys), loc="Mat"), cube_tile(dtype, shape[:2], "Left")

    def divide(self, queries: Any) -> tuple[Any, Any, Any]:
        """A FIFO splits its item in equal halves, so an odd number of queries gains a row that is never stored."""
        half = ceil_div(queries, 2)
        return 2 * half, pt.subblock_idx() * half, half

    def to_vector(self, tile: pt.Tile, acc: pt.Tile) -> None:
        with pt.cube():
            pt.tpush(self.down, acc, split=_SPLIT)
        with pt.vector():
            pt.tpop(self.down, tile, split=_SPLIT)

    def release(self) -> None:
        with pt.vector():
            pt.tfree(self.down, split=_SPLIT)

    def to_cube(self, tile: pt.Tile, height: Any, width: Any) -> None:
        with pt.vector():
            if self.narrow is not None:
                pt.set_valid(self.narrow, *tile.valid)
                pt.tcvt(self.narrow, tile)
            if self.boxed is not None:
                # The move takes its pitch from the valid rows, and the push from the shape.
                pt.set_valid(self.boxed, self.boxed.shape[0], tile.valid[1])
                pt.tmov(self.boxed, self.narrow or tile)
                pt.set_valid(self.boxed, *tile.valid)
            pt.tpush(self.up, self.boxed or self.narrow or tile, split=_SPLIT)
        with pt.cube():
            pt.set_valid(self.staged, height, width)
            pt.set_valid(self.weights, height, width)
            pt.tpop(self.up, self.staged, split=_SPLIT)
            pt.textract(self.weights, self.staged)
            pt.tfree(self.up, split=_SPLIT)


def _slot_size(shape: tuple[int, int, int]) -> int:
    return 4 * shape[0] * max(shape[1:])


class _Softmax:
    """The running softmax of a vector core's rows: the largest score so far, and the sums of the weights and of the
    weighted values.
    """

    def __init__(self, rows: int, keys: int, head: int) -> None:
        self.scores, self.limits = pt.Tile(pt.f32, (rows, keys)), pt.Tile(pt.f32, (rows, keys))
        self.scratch = self.limits if pt.target() == "a2a3" else None
        self.update, self.sums = pt.Tile(pt.f32, (rows, head)), pt.Tile(pt.f32, (rows, head))
        self.peak, self.total, self.latest, self.decay = PerRow(rows), PerRow(rows), PerRow(rows), PerRow(rows)

    def begin(self, rows: Any, head: Any) -> None:
        for values in (self.peak, self.total, self.latest, self.decay):
            values.resize(rows)
        pt.set_valid(self.update, rows, head)
        pt.set_valid(self.sums, rows, head)
        pt.texpands(self.peak.row, _LOWEST)
        pt.texpands(self.total.row, 0)
        pt.texpands(self.sums, 0)

    def hide_beyond(self, diagonal: Any) -> None:
        """Row i keeps its scores up to column `i + diagonal`. The others become -inf."""
        pt.set_valid(self.limits, *self.scores.valid)
        pt.ttri(self.limits, diagonal)
        pt.tadds(self.limits, self.limits, -0.5)
        pt.tmuls(self.limits, self.limits, math.inf)
        pt.tmin(self.scores, self.scores, self.limits)

    def weigh(self) -> None:
        """Turns the scores into weights. Earlier ones were relative to a lower peak, and `decay` corrects that."""
        pt.trowmax(self.latest.column, self.scores, self.scratch)
        pt.tmax(self.latest.row, self.latest.row, self.peak.row)
        pt.tsub(self.decay.row, self.peak.row, self.latest.row)
        pt.texp(self.decay.row, self.decay.row)
        pt.tmov(self.peak.row, self.latest.row)
        pt.trowexpandexpdif(self.scores, self.scores, self.peak.column)
        pt.trowsum(self.latest.column, self.scores, self.scratch)
        pt.tmul(self.total.row, self.total.row, self.decay.row)
        pt.tadd(self.total.row, self.total.row, self.latest.row)

    def accumulate(self) -> None:
        pt.trowexpandmul(self.sums, self.sums, self.decay.column)
        pt.tadd(self.sums, self.sums, self.update)

    def finish(self, rows: Any) -> pt.Tile:
        pt.set_valid(self.sums, rows, self.sums.valid[1])
        self.total.resize(rows)
        pt.trowexpanddiv(self.sums, self.sums, self.total.column)
        return self.sums


@pt.kernel(target="generic", sync="auto")
def attend(
    out: Any,
    q: Any,
    k: Any,
    v: Any,
    pages: Any,
    lengths: Any,
    workspace: Any,
    scale: Any,
    causal: pt.Const,
    shape: pt.Const,
) -> None:
    """The kernel of `attention` and `paged_attention`.

    `shape` is a tile's queries, keys and head size. With `pages`, `k` and `v` are caches; else they are like `q`.
    """
    rows, keys, head = shape
    cores = _OneCore(shape) if pt.target() == "generic" else _ThreeCores(shape, v.dtype, workspace)
    queries = Factor(q.dtype, (rows, head), "Left")
    key_columns = Factor(k.dtype, (head, keys), "Right", flipped=True)
    value_rows = Factor(v.dtype, (keys, head), "Right")
    scores, update = cube_tile(pt.f32, (rows, keys), "Acc"), cube_tile(pt.f32, (rows, head), "Acc")
    softmax, writer = _Softmax(cores.rows, keys, head), Staging(out.dtype, (cores.rows, head))

    *outer, heads, tokens, _ = q.shape
    grid = (*outer, heads, ceil_div(tokens, rows))
    # Later queries see more keys, so blocks take turns and do not each take a run.
    for item in range(pt.block_idx(), math.prod(grid), pt.block_num()):
        *batch, which, band = split_index(item, grid)
        top = band * rows
        asking = 1 if rows == 1 else min(rows, tokens - top)
        height, first, own = cores.divide(asking)
        shared = which // (heads // k.shape[-3 if pages is None else -2])
        length = k.shape[-2] if pages is None else lengths[batch[0]]
        position = length - tokens + top  # of the first query, among the keys
        end = position + asking if causal else length
        with cores.cube():
            queries.load(q[*batch, which, top : top + asking], height)
        with cores.vector():
            softmax.begin(own, v.shape[-1])

        start = 0
        while start < end:
            # The keys that only some queries see get tiles of their own, since hiding scores is extra work.
            width = min(keys, (position if causal and asking > 1 and start < position else end) - start)
            if pages is None:
                where: tuple[Any, ...] = (*batch, shared, slice(start, start + width))
            else:
                offset = start % k.shape[1]
                width = min(width, k.shape[1] - offset)
                where = (pages[batch[0], start // k.shape[1]], slice(offset, offset + width), shared)
            with cores.cube():
                key_columns.load(k[where].T)
                pt.set_valid(scores, height, width)
                multiply(scores, queries.tile, key_columns.tile)
            with cores.vector():
                pt.set_valid(softmax.scores, own, width)
            cores.to_vector(softmax.scores, scores)
            with cores.vector():
                pt.tmuls(softmax.scores, softmax.scores, scale)
                if causal and rows > 1 and start + width > position + 1:
                    softmax.hide_beyond(position + first - start)
                softmax.weigh()
            cores.to_cube(softmax.scores, height, width)
            cores.release()
            with cores.cube():
                value_rows.load(v[where])
                pt.set_valid(update, height, v.shape[-1])
                multiply(update, cores.weights, value_rows.tile)
            cores.to_vector(softmax.update, update)
            with cores.vector():
                softmax.accumulate()
            cores.release()
            start += width

        with cores.vector():
            real = min(own, asking - first)
            if real > 0:
                writer.store(out[*batch, which, top + first : top + first + real], softmax.finish(real))


def _tile_shape(tokens: int, head: int, itemsize: int, target: str) -> tuple[int, int, int]:
    if target == "generic":
        return 1 if tokens == 1 else 96, 192, fitting(head, 64, 2 * head + 64)
    if head > LARGEST_HEAD:
        message = f"a head has {head} elements, and on {target} at most {LARGEST_HEAD}"
        raise pt.PtileError("limit", message, 'use target="generic"')
    head = fitting(head, 64, LARGEST_HEAD)
    side = min(64, 8192 // head)
    return side, side, head


def _plan(
    result: Any, arrays: list[Array], paging: tuple[Any, Any], keys: int, causal: bool, scale: Any, target: str
) -> LaunchPlan:
    out, q, k, v = arrays
    factor = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else number("scale", scale)
    shape = _tile_shape(q.shape[-2], max(q.shape[-1], v.shape[-1]), q.itemsize, target)
    blocks = blocks_for(out.size * keys // 4)
    workspace = np.empty((blocks, 2, _slot_size(shape)), np.uint8) if target == "a2a3" else None
    return LaunchPlan(
        attend, (out, q, k, v, *paging, workspace, factor, bool(causal), shape), result, blocks, repeats=True
    )


def _check_heads(q: Array, k: Array, v: Array, heads: int, shared: int, target: str) -> None:
    if k.shape[:-1] != v.shape[:-1] or q.shape[-1] != k.shape[-1]:
        message = f"the queries have the shape {q.shape}, the keys {k.shape} and the values {v.shape}"
        refuse(message, "give keys and values one shape but for the last axis, and queries the last axis of the keys")
    if not shared or heads % shared:
        refuse(f"there are {heads} heads of queries and {shared} of keys", "make the first a multiple of the second")
    if target != "generic" and not q.dtype == k.dtype == v.dtype:
        message = f"the queries are {q.dtype}, the keys {k.dtype} and the values {v.dtype}"
        refuse(message, 'give them one dtype, or use target="generic"')


@Operation
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
    target: str = "generic",
) -> LaunchPlan:
    """`softmax(q @ k.T * scale) @ v`, on arrays of (..., heads, tokens, head size).

    `scale` is one over the root of the head size by default. Neighbouring heads of `q` may share a head of `k` and `v`.
    If `causal`, the queries are the last tokens of the keys, and each sees the keys up to its own.
    """
    queries, keys, values = operand("q", q, rank=2), operand("k", k, rank=2), operand("v", v, rank=2)
    if queries.ndim != keys.ndim or queries.shape[:-3] != keys.shape[:-3]:
        message = f"`q` has the shape {queries.shape} and `k` {keys.shape}"
        refuse(message, "give both the same dimensions before (heads, tokens, head size)")
    _check_heads(queries, keys, values, math.prod(queries.shape[-3:-2]), math.prod(keys.shape[-3:-2]), target)
    tokens, length = queries.shape[-2], keys.shape[-2]
    if length < (tokens if causal else min(tokens, 1)):
        refuse(f"there are {tokens} queries and {length} keys", "pass a key for every query to see")
    result, into = output(out, q, queries.shape[:-1] + values.shape[-1:], queries.dtype)
    keep_apart(into, q=queries, k=keys, v=values)
    arrays = merged([x[None] if x.ndim == 2 else x for x in (into, queries, keys, values)], keep=3, least=4)
    return _plan(result, arrays, (None, None), length, causal, scale, target)


@Operation
def paged_attention(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    pages: Any,
    lengths: Any,
    *,
    scale: float | None = None,
    out: Any = None,
    target: str = "generic",
) -> LaunchPlan:
    """Causal attention to the keys and values in caches of (pages, page size, heads, head size).

    Sequence b has `lengths[b]` tokens, in the pages that `pages[b]` lists. `q` holds its last ones: it is (batch,
    heads, tokens, head size), or (batch, heads, head size) for one token.
    """
    queries, keys, values = operand("q", q, rank=3), operand("k_cache", k_cache), operand("v_cache", v_cache)
    table = operand("pages", pages, INDICES)
    if queries.ndim > 4 or keys.ndim != 4 or table.shape[:-1] != queries.shape[:1]:
        message = f"`q` has the shape {queries.shape}, `k_cache` {keys.shape} and `pages` {table.shape}"
        refuse(message, "pass (batch, heads, tokens, head size), (pages, page size, heads, head size) and (batch, n)")
    _check_heads(queries, keys, values, queries.shape[1], keys.shape[2], target)
    counts = shaped("lengths", lengths, queries.shape[:1], INDICES)
    result, into = output(out, q, queries.shape[:-1] + values.shape[-1:], queries.dtype)
    keep_apart(into, q=queries, k_cache=keys, v_cache=values, pages=table, lengths=counts)
    if queries.ndim == 3:
        into, queries = into[:, :, None], queries[:, :, None]
    (test := partial(_test_paging, table, counts, queries.shape[2], *keys.shape[:2]))()
    longest = table.shape[1] * keys.shape[1]
    return _plan(result, [into, queries, keys, values], (table, counts), longest, True, scale, target)._replace(
        tests=(test,)
    )


def _test_paging(table: Array, counts: Array, tokens: int, pages: int, size: int) -> None:
    within("lengths", counts, tokens, table.shape[1] * size)
    for row, length in zip(table, counts.tolist()):
        within("pages", row[: length and ceil_div(length, size)], 0, pages - 1)
