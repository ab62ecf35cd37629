"""Loads that put the axes of a tensor in another order."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import ptile as pt
from ptile.ir.expr import Value, ceil_div, minimum
from ptile.ir.tensor import MAX_RANK, GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import Coord, TileTensor, subview
from ptile.machine.dtypes import DType, boolean, f16, signed, u64
from ptile.machine.layouts import round_up
from ptile.tileop.elements import wrapped
from ptile.tileop.loops import ScratchPool, bits_of, flat_index, for_each, handoff, position_of, step
from ptile.tileop.operands import (
    as_dtype,
    axis_of,
    element,
    global_tensor,
    local,
    options,
    padded,
    refuse,
    target,
    tileop,
    window,
)
from ptile.tileop.transfer import each_block

_SQUARE = 32  # rows and columns that one TTRANS takes


def _reordered(dst: TileTensor, tensor: Any, axes: Sequence[int], coord: Any) -> tuple[GlobalTensor, int]:
    """The part of the tensor that `dst` is to hold, with its five axes in order; and where its last axis went."""
    local(dst=dst)
    source, rank = global_tensor(tensor), dst.ndim
    if source.ndim != rank:
        refuse(f"`dst` has {rank} dimensions and the tensor {source.ndim}", "give both the same number")
    known = isinstance(axes, tuple | list) and all(isinstance(axis, Integral) for axis in axes)
    if not known or sorted([axis + rank * (axis < 0) for axis in axes]) != list(range(rank)):
        fix = f"name each of 0 to {rank - 1} once, in a tuple of constants"
        refuse(f"{axes!r:.80} is not a permutation of {rank} axes", fix)
    order = [int(axis) % rank for axis in axes]
    part = window(source, coord, [dst.valid[order.index(axis)] for axis in tuple(range(rank))])
    missing = MAX_RANK - rank
    return part.transpose(*range(missing), *[axis + missing for axis in order]), order.index(rank - 1) + missing


@tileop
def permute(
    dst: TileTensor, tensor: Any, axes: Sequence[int], coord: Coord = None, tmp: TileTensor | Tile | None = None
) -> None:
    """Fills the valid region of `dst` from `tensor.transpose(axes)`, copying bits. `coord` is in the tensor's order.

    To flags it is work on MTE2. A device moves whole rows if the last axis stays last, transposes blocks on V if that
    axis ends up next to last, and else moves single elements on S.
    """
    (part, inner), dtype = _reordered(dst, tensor, axes, coord), element(dst)
    room = options(tmp, dst)
    if part.view.dtype.bits != dtype.bits:
        refuse(f"`dst` is {dtype} and the tensor {part.view.dtype}", "convert with permute_elewise")
    part = as_dtype(part, dtype)
    if inner == 4 or not target().is_device:
        each_block(dst, part, pt.tload)
    elif inner == 3 and dtype.bits <= 32:
        _transpose_blocks(dst, part, room)
    else:
        handoff("MTE2", "S")
        _move_bits(dst, part)
        handoff("S", "MTE2")


def _transpose_blocks(dst: TileTensor, part: GlobalTensor, tmp: Tile | None) -> None:
    dtype, (*outer, rows, cols) = signed(element(dst).bits), padded(dst.valid)
    *planes, most_rows, most_cols = padded(dst.shape)
    height, width = (min(_SQUARE, round_up(n, dtype.per_square)) for n in (most_rows, most_cols))
    part = as_dtype(part, dtype).transpose(0, 1, 2, 4, 3)
    # A2A3 inserts bytes only in pairs, and of the integers A5 inserts only i8 and i32.
    unit = f16 if dtype.bits == 16 or (dtype.bits == 8 and target().name == "a2a3") else dtype
    pair = unit.bits // dtype.bits

    def block(*index: Value) -> None:
        row, col = index[3] * height, index[4] * width
        size = minimum(height, rows - row), minimum(width, cols - col)
        scratch = ScratchPool(tmp, (height, width), size)
        pairs = ceil_div(size[1], pair)
        loaded = filled = scratch(dtype, (width, height), (pairs * pair, size[0]))
        turned = scratch(dtype, (height, min(width, most_cols)), (size[0], pairs * pair))
        if pair > 1:  # the byte that completes an odd row must be defined too
            step(pt.texpands, subview(loaded, (width, height // 2), (width, height // 2), 0, 0, unit), 0)
            handoff("V", "MTE2")
            filled = subview(loaded, (width, height), size[::-1], 0)
        pt.tload(filled, part[index[:3]][col : col + size[1], row : row + size[0]])
        handoff("MTE2", "V")
        step(pt.ttrans, turned, loaded, scratch(dtype))
        first = flat_index(index[:3], planes) * most_rows
        whole = subview(dst.storage, (most_rows, most_cols // pair), (rows, ceil_div(cols, pair)), first, 0, unit)
        shape = min(height, most_rows), turned.shape[1] // pair  # TINSERT compares capacities
        fitting = subview(turned, shape, (size[0], pairs), 0, 0, unit)
        step(pt.tinsert, whole, fitting, row, col // pair)
        handoff("V", "MTE2")

    handoff("V", "MTE2")  # the scratch may have been another TileOp's
    for_each((*outer, (rows + height - 1) // height, (cols + width - 1) // width), block)


def _move_elements(into: Tile, dst: TileTensor, part: GlobalTensor, convert: Callable[[Any], Any]) -> None:
    def one(*index: Value) -> None:
        into[position_of(dst, index)] = convert(part[index])

    for_each(padded(dst.valid), one)


def _move_bits(dst: TileTensor, part: GlobalTensor) -> None:
    _move_elements(bits_of(dst), dst, as_dtype(part, signed(element(dst).bits)), lambda value: value)


def _by_value(value: Any, source: DType, dtype: DType) -> Any:
    """A scalar as `dtype` is to hold it. Scalars have 64 bits, so the upper half of u64 is spelled as negative."""
    if dtype is boolean:
        return value != 0
    if dtype.is_float:
        return (
            (float(value >> 1 & (1 << 63) - 1 | value & 1) * 2 if value < 0 else float(value))
            if source is u64
            else value
        )
    if not source.is_float:
        return wrapped(value, dtype)
    if value != value:
        return 0
    if value >= float(dtype.highest + 1):
        return -1 if dtype is u64 else dtype.highest
    return int(value - 2.0**64 if value >= 2.0**63 else max(value, float(dtype.lowest)))


@tileop
def permute_elewise(dst: TileTensor, tensor: Any, axes: Sequence[int], coord: Coord = None) -> None:
    """`permute` by single elements, which takes any strides and converts between dtypes by value.

    Floats round to even. Integers wrap; a float truncates and saturates to an integer, and NaN gives 0. It runs on S,
    after earlier work on MTE2, and later work on MTE2 follows it.
    """
    part, _ = _reordered(dst, tensor, axes, coord)
    source, dtype = part.view.dtype, element(dst)
    handoff("MTE2", "S")
    if source is dtype:
        _move_bits(dst, part)
    else:
        _move_elements(dst.storage, dst, part, lambda value: _by_value(value, source, dtype))
    handoff("S", "MTE2")


def _swapped(tensor: TileTensor, axis0: int, axis1: int) -> list[int]:
    local(**{"the TileTensor": tensor})
    a, b = (axis_of(tensor, axis) - MAX_RANK + tensor.ndim for axis in (axis0, axis1))
    return [{a: b, b: a}.get(axis, axis) for axis in range(tensor.ndim)]


@tileop
def trans_move_in(dst: TileTensor, tensor: Any, axis0: int, axis1: int, coord: Coord = None) -> None:
    """`permute` that swaps two axes."""
    permute(dst, tensor, _swapped(dst, axis0, axis1), coord)


@tileop
def trans_move_out(tensor: Any, src: TileTensor, axis0: int, axis1: int, coord: Coord = None) -> None:
    """`store` that swaps two axes; `coord` is in the tensor's order. On a device the last axis stays last."""
    part, _ = _reordered(src, tensor, _swapped(src, axis0, axis1), coord)
    each_block(src, part, lambda tile, view: pt.tstore(view, tile))
