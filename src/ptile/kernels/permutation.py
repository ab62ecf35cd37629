"""Transposes of whole arrays."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import ptile as pt
from ptile import tileop
from ptile.errors import PtileError
from ptile.kernels.operation import Operation, Plan, as_numpy, blocks_for, result_like
from ptile.kernels.tiling import as_bits, clear_of, each_tile, power_of_two, row_capacity, simplified

TILE_BYTES = 64 * 1024
SIDE_BYTES = 512


@pt.kernel(target="generic", sync="auto")
def permute_kernel(out: Any, x: Any, axes: pt.Const, capacity: pt.Const) -> None:
    """`axes` is its own inverse."""
    buffer = pt.TileTensor(x.dtype, capacity)

    def move(coord: Any, valid: Any) -> None:
        tile = buffer.with_valid(*valid)
        tileop.permute(tile, x, axes, [coord[axis] for axis in axes])
        tileop.store(out, tile, coord)

    each_tile(out.shape, capacity, move)


@Operation
def permute(x: Any, axes: Sequence[int], *, out: Any = None, target: str = "generic") -> Plan:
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

    # A tile spans the last axis of the result and the axis that the source runs along, or next runs along.
    *outer, last = range(dst.ndim)
    along = min(outer, key=lambda axis: abs(src.strides[axis]))
    turns = src.shape[along] > 1 and 0 < abs(src.strides[along]) < abs(src.strides[last])
    order = [axis for axis in outer if axis != along] + [along, last]
    dst, src, size = dst.transpose(order), src.transpose(order), dst.itemsize
    cols = row_capacity(dst.shape[-1], size, SIDE_BYTES if turns else TILE_BYTES)
    rows = power_of_two(dst.shape[-2], TILE_BYTES // (cols * size))
    if turns:
        cols = row_capacity(dst.shape[-1], size, TILE_BYTES // rows)
        src, axes = src.swapaxes(-1, -2), (*outer[:-1], last, outer[-1])
    else:
        axes = (*outer, last)
    capacity = (*[1] * dst.ndim, TILE_BYTES // (rows * cols * size), rows, cols)[-dst.ndim :]
    return Plan(permute_kernel, (dst, src, axes, capacity), result, blocks_for(dst.nbytes))
