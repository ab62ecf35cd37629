"""Writes rows into a KV cache, at places that an index tensor gives."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import ptile as pt
from ptile.ir.expr import Value, all_of, any_of, negate, product, same
from ptile.ir.tensor import GlobalTensor, dense_strides
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import Coord, TileTensor, subview
from ptile.machine.dtypes import INTS, i64
from ptile.tileop.loops import flat_index, for_each, handoff, split_index
from ptile.tileop.operands import (
    coordinate,
    element,
    five_dimensional,
    global_tensor,
    is_empty,
    local,
    one_dtype,
    padded,
    refuse,
    require,
    restrided,
    tileop,
)

INDEX_FIX = "keep each index below that, or make it negative to skip the row"


@tileop
def index_outcast(
    tensor: Any, src: TileTensor, index: TileTensor, coord: Coord = None, cache_mode: int = 2, block_size: int = 128
) -> None:
    """Writes row k of `src` to the row of the cache `tensor` that `index[..., k]` names.

    A negative index skips its row, and of equal indices the last wins. It waits for earlier work on MTE2 and V, and
    then runs on MTE3.

    - Mode 0 (rows): `src` is `[b, n, s, d]` and `index` is `[b, s]`. Each plane of `src` goes to the next plane of the
      cache, from `coord` on.
    - Mode 1 (paged NZ): the same, into pages of `block_size` rows. A page holds the first 32 bytes of each of its
      rows, then the second 32 bytes, and so on.
    - Mode 2 (paged BSND): `src` is `[b, s, n, d]`. The whole cache counts as slots of `n * d` elements.
    """
    cache = global_tensor(tensor)
    local(src=src, index=index)
    one_dtype(INTS | {i64}, index=index)
    _check_options(cache, src, index, cache_mode, block_size)
    start = coordinate(cache, coord)
    if cache_mode == 2:
        message, fix = "mode 2 addresses the whole cache, so it takes no coordinate", "add the offset to the indices"
        require(all_of(*[offset == 0 for offset in start]), "operand", message, fix=fix)
    if negate(any_of(is_empty(src), is_empty(index))):
        handoff("MTE2", "S")
        handoff("V", "S", "MTE3")
        if cache_mode == 2:
            _into_slots(five_dimensional(cache), src, index)
        else:
            _into_planes(five_dimensional(cache), src, index, start, int(block_size) if cache_mode else None)


def _check_options(cache: GlobalTensor, src: TileTensor, index: TileTensor, mode: object, block_size: object) -> None:
    if not isinstance(mode, Integral) or int(mode) not in (0, 1, 2):
        refuse(f"there is no cache mode {mode!r}", "use the constant 0 (rows), 1 (paged NZ) or 2 (paged BSND)")
    if not isinstance(block_size, Integral) or int(block_size) < (1 if int(mode) == 1 else 0):
        refuse(f"`block_size` is {block_size!r}", "give the rows of a page, as a positive constant")
    if cache.view.dtype is not element(src):
        message = f"the cache is {cache.view.dtype} and `src` is {element(src)}, but they must have the same dtype"
        refuse(message, "convert `src` with tileop.cast")
    for role, extents, rank in (("src", padded(src.valid)[:1], 4), ("index", padded(index.valid)[:3], 2)):
        message, fix = f"`{role}` has more than {rank} axes in use", "loop over the outer ones"
        require(all_of(*[extent <= 1 for extent in extents]), "operand", message, fix=fix)


def _each_index(index: TileTensor, batch: Value, room: Value, unit: str, write: Callable[[Value, Value], None]) -> None:
    """Calls `write(position, value)` along one row of indices, each of which names one of `room` slots or rows."""

    def one(position: Value) -> None:
        value = index.storage[batch, position]
        if value >= 0:
            message = f"the index {{}} is outside a cache of {{}} {unit}"
            require(value < room, "out-of-bounds", message, value, room, fix=INDEX_FIX)
            write(position, value)
            pt.pipe_barrier("MTE3")  # stores may otherwise finish in any order

    for_each(index.valid[-1:], one)


def _covers(what: str, have: Value, needed: Value) -> None:
    message = f"{{}} {what} are called for, and there are {{}}"
    require(have >= needed, "operand", message, needed, have, fix="give `src` and `index` matching valid shapes")


def _into_slots(cache: GlobalTensor, src: TileTensor, index: TileTensor) -> None:
    batches, count = padded(index.valid, 2)[-2:]
    shape, valid = padded(src.shape, 4)[-4:], padded(src.valid, 4)[-4:]
    if src.ndim == 2 or (src.ndim == 3 and shape[2] > 1 and index.ndim > 1):  # there is no axis of heads
        shape, valid = (*shape[1:3], 1, shape[3]), (*valid[1:3], 1, valid[3])
    heads, width = valid[2:]
    if src.ndim == 2:
        _covers("rows of `src`", valid[1], batches * count)
    else:
        _covers("batches of `src`", valid[0], batches)
        _covers("tokens of `src`", valid[1], count)
    axes = zip(cache.shape, cache.stride, dense_strides(cache.shape))
    slots, dense = cache.size // (heads * width), all_of(*[any_of(n == 1, have == want) for n, have, want in axes])
    message, fix = "the cache has gaps, and its rows of {} are not those of `src`, {}", "pass a contiguous cache"
    require(any_of(dense, cache.shape[4] == width), "operand", message, cache.shape[4], width, fix=fix)

    def batch(number: Value) -> None:
        def write(position: Value, slot: Value) -> None:
            first = (number * (count if src.ndim == 2 else shape[1]) + position) * shape[2]

            def head(row: Value) -> None:
                tile = subview(src.storage, (1, shape[3]), (1, width), first + row)
                pt.tstore(cache[split_index(slot * heads + row, cache.shape[:4])], tile)

            if dense:
                tile = subview(src.storage, shape[2:], (heads, width), first)
                pt.tstore(restrided(cache, slot * heads * width, (heads, width), (width, 1)), tile)
            else:
                for_each((heads,), head)

        _each_index(index, number, slots, "slots", write)

    for_each((batches,), batch)


def _into_planes(
    cache: GlobalTensor, src: TileTensor, index: TileTensor, start: tuple[Value, ...], page: int | None
) -> None:
    _, batches, heads, rows, width = padded(src.valid)
    index_rows, count = padded(index.valid)[-2:]
    per_plane = src.ndim == 3 and not same(index_rows, 1)  # then its planes are the batches
    _covers("rows of `src`", rows, count)
    _covers("rows of `index`", index_rows, batches if not per_plane else heads if index_rows > 1 else 1)
    first, planes = flat_index(start[:3], cache.shape), product(cache.shape[:3])
    inside = all_of(*[all_of(at >= 0, at < size) for at, size in zip(start, cache.shape[:4])], start[4] >= 0)
    message = "{} planes at ({}, {}, {}, {}, {}) do not lie inside a cache of ({}, {}, {}, {}, {})"
    values, fix = (batches * heads, *start, *cache.shape), "move the coordinate, or write fewer batches"
    require(all_of(inside, first + batches * heads <= planes), "out-of-bounds", message, *values, fix=fix)
    room = _check_plane(cache, src, start, page)

    def plane(batch: Value, head: Value) -> None:
        into = cache[split_index(first + batch * heads + head, cache.shape[:3])]

        def write(position: Value, row: Value) -> None:
            source = flat_index((batch, head, position), padded(src.shape)[1:])
            if page is None:
                tile = subview(src.storage, (1, src.shape[-1]), (1, width), source)
                pt.tstore(into[start[3] + row, start[4] : start[4] + width], tile)
            else:
                offset = (start[3] + row // page * page) * into.shape[1] + start[4]
                _store_blocks(into, offset + row % page * element(src).per_block, page, src.storage, source, width)

        _each_index(index, (head if index_rows > 1 else 0) if per_plane else batch, room, "rows", write)

    for_each((batches, heads), plane)


def _check_plane(cache: GlobalTensor, src: TileTensor, start: tuple[Value, ...], page: int | None) -> Value:
    """Returns how many rows of a plane an index can name."""
    (height, pitch), width, block = cache.shape[3:], src.valid[-1], element(src).per_block
    rows: Value = height - start[3]
    message, fix = "rows of {} elements at column {} do not fit the cache's rows of {}", "use a wider cache"
    if page is None:
        require(start[4] + width <= pitch, "out-of-bounds", message, width, start[4], pitch, fix=fix)
        return rows
    last = (width - 1) // block * page * block + (page - 1) * block + (width - 1) % block
    fix = f"give the cache rows of a multiple of {block} elements, at least as wide as `src`"
    require(start[4] + last < page * pitch, "out-of-bounds", message, width, start[4], pitch, fix=fix)
    dense = any_of(height == 1, cache.stride[3] == pitch * cache.stride[4])
    require(dense, "operand", "the cache has gaps between rows, which NZ pages cannot", fix="make it contiguous")
    return rows // page * page


def _store_blocks(plane: GlobalTensor, offset: Value, page: int, src: Tile, row: Value, width: Value) -> None:
    """Spreads the 32-byte blocks of one row over a page."""
    block, step = src.spec.dtype.per_block, plane.stride[1]
    whole, rest = width // block, width % block
    if src.spec.cols >= block:
        tile = subview(src, (src.spec.cols // block, block), (whole, block), row)
        pt.tstore(restrided(plane, offset * step, (whole, block), (page * block * step, step)), tile)
    if rest > 0:
        tile = subview(src, (1, min(block, src.spec.cols)), (1, rest), row, whole * block)
        pt.tstore(restrided(plane, (offset + whole * page * block) * step, (rest,), (step,)), tile)
