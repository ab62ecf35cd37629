"""TileOps that read by index. From global memory they run on MTE2, after earlier work on MTE2 and V."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import ptile as pt
from ptile.ir.expr import Value
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile_tensor import Coord, TileTensor
from ptile.machine.dtypes import signed
from ptile.tileop.families import Tmp
from ptile.tileop.indexed import INDICES, await_operands, index_at, part_at, same_dtype
from ptile.tileop.loops import bits_of, for_each, gather_by_mask, handoff, on_scalar_pipe, position_of, replaced, row_of
from ptile.tileop.operands import (
    as_dtype,
    axis_of,
    coordinate,
    element,
    global_tensor,
    has_shape,
    has_valid,
    local,
    one_dtype,
    options,
    padded,
    refuse,
    require,
    tileop,
    window,
)
from ptile.tileop.transfer import each_block


@tileop
def gather_element(dst: TileTensor, src: TileTensor, index: TileTensor, axis: int, tmp: Tmp = None) -> None:
    """`np.take_along_axis(src, index, axis)`. `index` has the valid shape of `dst`."""
    one_dtype(dst=dst, src=src)
    one_dtype(INDICES, index=index)
    options(tmp, dst, src, index)
    along, valid = axis_of(src, axis), padded(dst.valid)
    has_valid("index", index, dst.valid)
    has_valid("src", src, replaced(valid, along, 1)[-dst.ndim :], at_least=True)
    out, source = bits_of(dst), bits_of(src)

    def one(*at: Value) -> None:
        found = replaced(at, along, index_at(index, at, padded(src.valid)[along]))
        out[position_of(dst, at)] = source[position_of(src, found)]

    on_scalar_pipe(valid, one)


@tileop
def gather_mask(dst: TileTensor, src: TileTensor, pattern: str) -> None:
    """The positions of the last axis that a `pt.MaskPattern` selects."""
    one_dtype(dst=dst, src=src)
    mask = pt.MaskPattern.parse(pattern)
    has_valid("dst", dst, (*src.valid[:-1], (src.valid[-1] - mask.phase - 1) // mask.period + 1))
    for_each(padded(src.valid)[:4], lambda *at: gather_by_mask(row_of(dst, at), row_of(src, at), mask))


@tileop
def gather(dst: TileTensor, tensor: Any, index: Any, axis: int, coord: Coord = None) -> None:
    """`np.take(tensor, index, axis)`, from global memory, where `index` may lie too. The axes start at `coord`."""
    source = global_tensor(tensor)
    local(dst=dst)
    index, extents = _indices("index", index)
    same_dtype(source, dst)
    before = axis_of(source, axis) - (5 - source.ndim)
    after, start = before + index.ndim, coordinate(source, coord)[-source.ndim :]
    if dst.ndim != source.ndim + index.ndim - 1:
        refuse(f"`dst` has {dst.ndim} dimensions", "give it the tensor's, with the axis replaced by the index's")
    has_shape("index", extents, dst.valid[before:after])

    def one(*at: Value) -> None:
        found = index_at(index, at[before:], source.shape[before] - start[before])
        corner = [a + b for a, b in zip(start, (*at[:before], found, 0, 0, 0, 0))]
        part = window(source, corner, dst.valid[after:] or (1,))
        if after < dst.ndim:
            each_block(part_at(dst, at), part, pt.tload)
        else:
            bits_of(dst)[position_of(dst, at)] = as_dtype(part, signed(element(dst).bits))[0, 0, 0, 0, 0]

    await_operands()
    for_each(dst.valid[:after], one)
    handoff("S", "MTE2")


def _indices(role: str, indices: Any) -> tuple[TileTensor | GlobalTensor, Sequence[Value]]:
    """Integers in either memory, and their shape."""
    if isinstance(indices, TileTensor):
        one_dtype(INDICES, **{role: indices})
        return indices, indices.valid
    tensor = global_tensor(indices)
    if tensor.view.dtype not in INDICES:
        refuse(f"`{role}` is {tensor!r:.80}", "give integers")
    return tensor, tensor.shape


def _index_list(role: str, indices: Any) -> tuple[TileTensor | GlobalTensor, Value]:
    """Indices along one axis, and their number."""
    tensor, shape = _indices(role, indices)
    has_shape(role, shape, shape[-1:])
    return tensor, shape[-1]


def each_paged_row(tensor: Any, index: Any, table: Any, page: int, shape: Sequence[Value], load: Any) -> None:
    """Calls `load(position, row)` with the row of a paged matrix that each of the first `shape[0]` indices names."""
    source = global_tensor(tensor)
    (tokens, count), (pages, page_count) = _index_list("index", index), _index_list("block_table", table)
    message, fix = "{} rows are valid, and there are {} indices", "give an index for each row"
    require(shape[0] <= count, "operand", message, shape[0], count, fix=fix)
    if source.ndim != 2 or not isinstance(page, Integral) or page < 1:
        refuse("it takes a matrix and a constant `block_size`", "pass the cache as [pages * block_size, width]")

    def one(position: Value) -> None:
        token = index_at(tokens, (position,), page_count * page)
        row = index_at(pages, (token // page,), source.shape[0] // page) * page + token % page
        load(position, window(source, (row, 0), (1, shape[1])))

    if isinstance(tokens, TileTensor) or isinstance(pages, TileTensor):
        await_operands()
    for_each(shape[:1], one)


@tileop
def gather_in_ub(dst: TileTensor, tensor: Any, index: Any, block_table: Any, block_size: int) -> None:
    """Row k of `dst` is row `block_table[v // block_size] * block_size + v % block_size` of a matrix, for `index[k]`.

    The two lists are TileTensors or global tensors.
    """
    local(dst=dst)
    shape = padded(dst.valid)[-2:]
    has_valid("dst", dst, shape)

    def load(position: Value, row: GlobalTensor) -> None:
        pt.tload(row_of(dst, (0, 0, 0, position)), row)

    each_paged_row(tensor, index, block_table, block_size, shape, load)
