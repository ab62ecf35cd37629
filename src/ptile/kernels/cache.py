"""Updates of a whole KV cache."""

import math
from functools import partial
from numbers import Integral
from typing import Any, NoReturn

import ptile as pt
from ptile import tileop
from ptile.errors import PtileError
from ptile.ir.arrays import Array
from ptile.kernels.operands import extremes
from ptile.kernels.operation import LaunchPlan, Operation, as_numpy
from ptile.kernels.tiling import as_bits, clear_of, each_tile, power_of_two, row_capacity
from ptile.machine.targets import BLOCK

_TILE_BYTES = 64 * 1024


@pt.kernel(target="generic", sync="auto")
def cache_kernel(cache: Any, values: Any, index: Any, mode: pt.Const, page: pt.Const, capacity: pt.Const) -> None:
    """Writes tokens into a KV cache.

    `values` has four axes and `index` two, as in `tileop.index_outcast`. It runs as one block, to keep the order.
    """
    tokens = 1 if mode == 2 else 2  # their axis
    buffer = pt.TileTensor(values.dtype, capacity)
    indices = pt.TileTensor(index.dtype, (1, max(capacity[tokens], BLOCK)))

    def write(coord: Any, valid: Any) -> None:
        src, slots = buffer.with_valid(*valid), indices.with_valid(1, valid[tokens])
        tileop.load(slots, index, (coord[0], coord[tokens]))
        tileop.load(src, values, coord)
        if mode == 2:
            part = cache[..., coord[2] : coord[2] + valid[2], coord[3] : coord[3] + valid[3]]
            tileop.index_outcast(part, src, slots, cache_mode=2)
        else:
            corner = coord[0], coord[1], 0, coord[3] * page
            tileop.index_outcast(cache, src, slots, corner, cache_mode=mode, block_size=page)

    each_tile(values.shape, capacity, write)


def _mismatch(cache: Array, values: Array, index: Array, wanted: str) -> NoReturn:
    message = f"the cache {cache.shape}, the values {values.shape} and the index {index.shape} do not go together"
    raise PtileError("operand", message, f"give {wanted}")


def _as_slots(cache: Array, values: Array, index: Array) -> tuple[Array, Array, int]:
    token = values.shape[index.ndim :]
    fits = values.shape[: index.ndim] == index.shape and len(token) in (1, 2) and cache.shape[-len(token) :] == token
    if not fits or not 1 <= cache.ndim - len(token) <= 3:
        _mismatch(cache, values, index, "a cache [pages, block, heads, d], values [b, s, heads, d] and an index [b, s]")
    if len(token) == 1:
        cache, values = cache[..., None, :], values[..., None, :]
    elif all(x.strides[-2] == x.strides[-1] * token[1] for x in (cache, values)):  # a token is one run of elements
        cache, values = (x.reshape(*x.shape[:-2], 1, math.prod(token)) for x in (cache, values))
    return cache, values[(None,) * (4 - values.ndim)], math.prod(cache.shape[:-2])


def _as_planes(cache: Array, values: Array, index: Array, page: int) -> tuple[Array, Array, int]:
    fits = (
        2 <= cache.ndim == values.ndim <= 4
        and cache.shape[:-2] + cache.shape[-1:] == values.shape[:-2] + values.shape[-1:]
    )
    if not fits or index.shape != values.shape[:-2][:1] + values.shape[-2:-1]:
        _mismatch(cache, values, index, "a cache [b, heads, rows, d], values [b, heads, s, d] and an index [b, s]")
    new_axes = {2: (None, None), 3: (slice(None), None), 4: ()}[cache.ndim]
    return cache[new_axes], values[new_axes], cache.shape[-2] // page * page


def _test_index(index: Array, room: int) -> None:
    """Before the launch, so that nothing is written."""
    if (largest := max(extremes(index), default=-1)) >= room:
        fix = "keep each index below that, or make it negative to skip the token"
        raise PtileError("out-of-bounds", f"the index {largest} is outside a cache of {room} rows", fix)


@Operation
def update_kv_cache(
    cache: Any, values: Any, index: Any, *, cache_mode: int = 2, block_size: int = 128, target: str = "generic"
) -> LaunchPlan:
    """Writes the tokens `values` into `cache` at `index`, in place, and returns the cache.

    A negative index skips its token, and of equal indices the last wins.

    - Mode 2: `cache` is `[pages, block, heads, d]`, `values` is `[b, s, heads, d]` and `index` is `[b, s]`, counting
      slots through all pages. The axes b and heads may be left out.
    - Mode 0: `cache[i, h, index[i, k]] = values[i, h, k]`. The axis h, or both i and h, may be left out.
    - Mode 1: as mode 0, with each page of `block_size` rows laid out as NZ.
    """
    into, source, slots = as_numpy(cache), as_numpy(values), as_numpy(index)
    if not isinstance(cache_mode, int | Integral) or cache_mode not in (0, 1, 2):
        raise PtileError("operand", f"there is no cache mode {cache_mode!r}", "use 0 (rows), 1 (NZ) or 2 (BSND)")
    page = block_size if cache_mode == 1 else 1
    if not isinstance(page, int | Integral) or page < 1:
        raise PtileError("operand", f"`block_size` is {page!r}", "give the rows of a page, as a positive integer")
    if source.dtype != into.dtype:
        raise PtileError("operand", f"the cache is {into.dtype} and the values {source.dtype}", "convert the values")
    if slots.dtype.kind not in "iu" or slots.dtype == "u8" or slots.ndim > 2:
        message = f"the index is {slots.dtype} {slots.shape}"
        raise PtileError("operand", message, "give signed integers, in at most two dimensions")
    into, source = as_bits(into), as_bits(clear_of(into, source))
    into, source, room = _as_slots(into, source, slots) if cache_mode == 2 else _as_planes(into, source, slots, page)
    (test := partial(_test_index, slots, room))()
    cols = row_capacity(source.shape[3], source.itemsize, _TILE_BYTES)
    rows = _TILE_BYTES // (cols * source.itemsize)
    heads = power_of_two(source.shape[2], rows)
    capacity = (1, rows // heads, heads, cols) if cache_mode == 2 else (1, 1, rows, cols)
    slots = clear_of(into, slots)[(None,) * (2 - slots.ndim)]
    arguments = into, source, slots, int(cache_mode), int(page), capacity
    return LaunchPlan(cache_kernel, arguments, cache, repeats=True, tests=(test,))
