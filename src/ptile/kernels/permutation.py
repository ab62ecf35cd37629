"""Transposes of whole arrays."""

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import ptile as pt
from ptile import tileop
from ptile.errors import PtileError
from ptile.kernels.operation import LaunchPlan, Operation, as_numpy, blocks_for, result_like
from ptile.kernels.tiling import as_bits, clear_of, each_tile, power_of_two, row_capacity, simplified

_TILE_BYTES = 64 * 1024
_SIDE_BYTES = 512  # of a row, in a tile that is transposed
_LARGE_BYTES, _LARGE_SIDE_BYTES = 16 << 20, 64  # past the cache, it pays to read few rows at a time
_RUN_BYTES = 2048  # of the result, that are written at a time where whole rows move


@pt.kernel(target="generic", sync="auto")
def permute_kernel(out: Any, x: Any, axes: pt.Const, capacity: pt.Const) -> None:
    """Copies `x` to `out` with its axes permuted. `axes` must be its own inverse."""
    buffer = pt.TileTensor(x.dtype, capacity)

    def move(coord: Any, valid: Any) -> None:
        tile = buffer.with_valid(*valid)
        tileop.permute(tile, x, axes, [coord[axis] for axis in axes])
        tileop.store(out, tile, coord)

    each_tile(out.shape, capacity, move)


@lru_cache(maxsize=256)
def _tiling(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[list[int], tuple[int, ...], bool]:
    """An order of the axes, a tile in that order, and whether the source runs along the tile's columns.

    `strides` are the source's. A tile spans the inner axes of both arrays, so that each is touched in long runs.
    """
    *outer, last = range(len(shape))
    along = min(outer, key=lambda axis: abs(strides[axis]))
    turns = shape[along] > 1 and 0 < abs(strides[along]) < abs(strides[last])
    inner = [along, last] if turns or along == outer[-1] else [along, outer[-1], last]
    order = [axis for axis in outer if axis not in inner] + inner
    side = _SIDE_BYTES if math.prod(shape) * size < _LARGE_BYTES else _LARGE_SIDE_BYTES
    cols = row_capacity(shape[last], size, side if turns else _TILE_BYTES)
    rows = power_of_two(shape[order[-2]], (_TILE_BYTES if len(inner) == 2 else _RUN_BYTES) // (cols * size))
    if turns:
        cols = row_capacity(shape[last], size, _TILE_BYTES // rows)
    planes = _TILE_BYTES // (rows * cols * size)
    return order, (*[1] * len(shape), planes, rows, cols)[-len(shape) :], turns


@Operation
def permute(x: Any, axes: Sequence[int], *, out: Any = None, target: str = "generic") -> LaunchPlan:
    """`x.transpose(axes)`, as a new contiguous array or in `out`."""
    source = as_numpy(x)
    rank = source.ndim
    known = isinstance(axes, tuple | list) and all(isinstance(axis, int | Integral) for axis in axes)
    if not known or sorted(axis + rank * (axis < 0) for axis in axes) != list(range(rank)):
        message = f"{axes!r:.80} is not a permutation of {rank} axes"
        raise PtileError("operand", message, f"name each of 0 to {rank - 1} once")
    result = result_like(x, tuple([source.shape[axis] for axis in axes]), out)
    dst = as_numpy(result)
    dst, src = simplified(as_bits(dst), as_bits(clear_of(dst, source)).transpose(axes))

    order, capacity, turns = _tiling(dst.shape, src.strides, dst.itemsize)
    dst, src, swap = dst.transpose(order), src.transpose(order), tuple(range(dst.ndim))
    if turns:
        src, swap = src.swapaxes(-1, -2), (*swap[:-2], swap[-1], swap[-2])
    return LaunchPlan(permute_kernel, (dst, src, swap, capacity), result, blocks_for(dst.nbytes))
