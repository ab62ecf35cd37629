"""Gathers and scatters. The scalar pipe reads the indices, and one outside its axis is an `out-of-bounds` error.

Those within the vector buffer are work on V to flags. The others wait for earlier work on MTE2 and V, and then run on
MTE2 if they load and on MTE3 if they store.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import ptile as pt
from ptile.ir.context import require
from ptile.ir.expr import Number, Value, all_of
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile_tensor import TileTensor, subview
from ptile.machine.dtypes import INTS, DType, i64, signed
from ptile.tileop.families import Tmp, dtypes_of
from ptile.tileop.loops import (
    Scratch,
    bits_of,
    flat_index,
    for_each,
    handoff,
    on_scalar_pipe,
    position_of,
    replaced,
    row_of,
)
from ptile.tileop.operands import (
    as_dtype,
    axis_of,
    coordinate,
    element,
    global_tensor,
    has_valid,
    local,
    number,
    one_dtype,
    options,
    padded,
    refuse,
    target,
    tileop,
    whole_number,
    window,
    wrapped,
)
from ptile.tileop.shaping import vec_dup
from ptile.tileop.terms import evaluate
from ptile.tileop.transfer import each_block

INDICES = INTS | {i64}
_COMBINE: dict[str, Callable[[Any, Any], Any]] = {"add": lambda a, b: a + b, "multiply": lambda a, b: a * b}


def index_at(name: str, index: TileTensor | GlobalTensor, at: Sequence[Value], extent: Value) -> Value:
    value: Value = index.storage[position_of(index, at)] if isinstance(index, TileTensor) else index[at]
    message, fix = "the index {} is outside an axis of {}", "keep each index from 0 to below that"
    require(all_of(value >= 0, value < extent), "out-of-bounds", name, message, value, extent, fix=fix)
    return value


def await_operands() -> None:
    handoff("MTE2", "S")
    handoff("V", "S")


def one_axis(name: str, **indices: TileTensor) -> None:
    for role, index in indices.items():
        one_dtype(name, INDICES, **{role: index})
        has_valid(name, role, index, index.valid[-1:])


def _same_dtype(name: str, tensor: GlobalTensor, other: TileTensor) -> None:
    if tensor.view.dtype is not element(other):
        message = f"the global tensor is {tensor.view.dtype} and the TileTensor {element(other)}"
        refuse(name, message, "give both the same dtype")


def _inner(tensor: TileTensor, outer: Sequence[Value]) -> TileTensor:
    """The part at these first indices."""
    shape, valid = tensor.shape[len(outer) :], tensor.valid[len(outer) :]
    size = math.prod(shape[:-1]), shape[-1]
    return TileTensor.of(subview(tensor.storage, size, size, flat_index(outer, tensor.shape) * size[0]), shape, valid)


@tileop
def gather_element(dst: TileTensor, src: TileTensor, index: TileTensor, axis: int) -> None:
    """`np.take_along_axis(src, index, axis)`. `index` has the valid shape of `dst`."""
    one_dtype("gather_element", dst=dst, src=src)
    one_dtype("gather_element", INDICES, index=index)
    along, valid = axis_of("gather_element", src, axis), padded(dst.valid)
    has_valid("gather_element", "index", index, dst.valid)
    has_valid("gather_element", "src", src, replaced(valid, along, 1)[-dst.ndim :], at_least=True)
    out, source = bits_of(dst), bits_of(src)

    def one(*at: Value) -> None:
        found = replaced(at, along, index_at("gather_element", index, at, padded(src.valid)[along]))
        out[position_of(dst, at)] = source[position_of(src, found)]

    on_scalar_pipe(valid, one)


@tileop
def gather_mask(dst: TileTensor, src: TileTensor, pattern: str) -> None:
    """The positions of the last axis that a `pt.MaskPattern` selects."""
    one_dtype("gather_mask", dst=dst, src=src)
    mask = pt.MaskPattern.parse(pattern)
    has_valid("gather_mask", "dst", dst, (*src.valid[:-1], (src.valid[-1] - mask.phase - 1) // mask.period + 1))
    for_each(padded(src.valid)[:4], lambda *at: pt.tgather(row_of(dst, at), row_of(src, at), mask_pattern=mask))


def _scatter(name: str, dst: TileTensor, index: TileTensor, value: Any, axis: int, mode: str) -> None:
    one_dtype(name, INDICES, index=index)
    if mode not in ("set", *_COMBINE):
        refuse(name, f"there is no mode {mode!r}", 'use "set", "add" or "multiply"')
    along, valid, dtype = axis_of(name, dst, axis), padded(index.valid), element(dst)
    has_valid(name, "dst", dst, replaced(valid, along, 1)[-index.ndim :], at_least=True)
    moves_bits = mode == "set" and isinstance(value, TileTensor)
    out = bits_of(dst) if moves_bits else dst.storage
    source = bits_of(value) if moves_bits else value.storage if isinstance(value, TileTensor) else None

    def one(*at: Value) -> None:
        place = position_of(dst, replaced(at, along, index_at(name, index, at, padded(dst.valid)[along])))
        new = value if source is None else source[position_of(value, at)]
        out[place] = new if mode == "set" else wrapped(_COMBINE[mode](out[place], new), dtype)

    on_scalar_pipe(valid, one)


@tileop
def scatter(dst: TileTensor, index: TileTensor, src: TileTensor, axis: int, mode: str = "set") -> None:
    """`np.put_along_axis(dst, index, src, axis)`, in order. The modes `"add"` and `"multiply"` combine instead."""
    one_dtype("scatter", dst=dst, src=src)
    local("scatter", index=index)
    has_valid("scatter", "src", src, index.valid, at_least=True)
    _scatter("scatter", dst, index, src, axis, mode)


@tileop
def scatter_element_s(dst: TileTensor, index: TileTensor, scalar: Number, axis: int, mode: str = "set") -> None:
    """`scatter` of one scalar."""
    dtype = one_dtype("scatter_element_s", dst=dst)
    _scatter("scatter_element_s", dst, index, _scalar("scatter_element_s", scalar, dtype), axis, mode)


def _scalar(name: str, scalar: Number, dtype: DType) -> Value:
    return whole_number(name, scalar, dtype) if dtype.is_integer else number(name, scalar)


@tileop
def one_hot(dst: TileTensor, index: TileTensor) -> None:
    """Zeros, with a 1 at each index along the last axis of `dst`, which has one axis more than `index`."""
    local("one_hot", dst=dst)
    one_dtype("one_hot", INDICES, index=index)
    has_valid("one_hot", "index", index, dst.valid[:-1])
    vec_dup(dst, 0)

    def one(*at: Value) -> None:
        dst.storage[position_of(dst, (*at, index_at("one_hot", index, at, dst.valid[-1])))] = 1

    on_scalar_pipe(dst.valid[:-1], one)


@tileop
def gather(dst: TileTensor, tensor: Any, index: TileTensor, axis: int, coord: Sequence[Value] | None = None) -> None:
    """`np.take(tensor, index, axis)`, from global memory. The other axes start at `coord`."""
    source = global_tensor("gather", tensor)
    local("gather", dst=dst)
    one_dtype("gather", INDICES, index=index)
    _same_dtype("gather", source, dst)
    before = axis_of("gather", source, axis) - (5 - source.ndim)
    after, start = before + index.ndim, coordinate("gather", source, coord)[-source.ndim :]
    if dst.ndim != source.ndim + index.ndim - 1:
        refuse(
            "gather", f"`dst` has {dst.ndim} dimensions", "give it the tensor's, with the axis replaced by the index's"
        )
    has_valid("gather", "index", index, dst.valid[before:after])

    def one(*at: Value) -> None:
        found = index_at("gather", index, at[before:], source.shape[before] - start[before])
        corner = [a + b for a, b in zip(start, (*at[:before], found, 0, 0, 0, 0))]
        part = window("gather", source, corner, dst.valid[after:] or (1,))
        if after < dst.ndim:
            each_block(_inner(dst, at), part, pt.tload)
        else:
            bits_of(dst)[position_of(dst, at)] = as_dtype(part, signed(element(dst).bits))[0, 0, 0, 0, 0]

    await_operands()
    for_each(dst.valid[:after], one)
    handoff("S", "MTE2")


def _index_list(name: str, role: str, indices: Any) -> tuple[TileTensor | GlobalTensor, Value]:
    """Indices along one axis, in either memory, and their number."""
    if isinstance(indices, TileTensor):
        one_axis(name, **{role: indices})
        return indices, indices.valid[-1]
    tensor = global_tensor(name, indices)
    if tensor.ndim != 1 or tensor.view.dtype not in INDICES:
        refuse(name, f"`{role}` is {tensor!r:.80}", "give integers along one axis")
    return tensor, tensor.shape[0]


def each_paged_row(
    name: str, tensor: Any, index: Any, table: Any, page: int, shape: Sequence[Value], load: Any
) -> None:
    """Calls `load(position, row)` with the row of a paged matrix that each of the first `shape[0]` indices names."""
    source = global_tensor(name, tensor)
    (tokens, count), (pages, page_count) = _index_list(name, "index", index), _index_list(name, "block_table", table)
    message, fix = "{} rows are valid, and there are {} indices", "give an index for each row"
    require(shape[0] <= count, "operand", name, message, shape[0], count, fix=fix)
    if source.ndim != 2 or not isinstance(page, Integral) or page < 1:
        refuse(name, "it takes a matrix and a constant `block_size`", "pass the cache as [pages * block_size, width]")

    def one(position: Value) -> None:
        token = index_at(name, tokens, (position,), page_count * page)
        row = index_at(name, pages, (token // page,), source.shape[0] // page) * page + token % page
        load(position, window(name, source, (row, 0), (1, shape[1])))

    if isinstance(tokens, TileTensor) or isinstance(pages, TileTensor):
        await_operands()
    for_each(shape[:1], one)


@tileop
def gather_in_ub(dst: TileTensor, tensor: Any, index: Any, block_table: Any, block_size: int) -> None:
    """Row k of `dst` is row `block_table[v // block_size] * block_size + v % block_size` of a matrix, for `index[k]`.

    The two lists are TileTensors or global tensors.
    """
    local("gather_in_ub", dst=dst)
    shape = padded(dst.valid)[-2:]
    has_valid("gather_in_ub", "dst", dst, shape)

    def load(position: Value, row: GlobalTensor) -> None:
        pt.tload(row_of(dst, (0, 0, 0, position)), row)

    each_paged_row("gather_in_ub", tensor, index, block_table, block_size, shape, load)


@tileop
def index_put(tensor: Any, src: TileTensor, indices: Sequence[TileTensor], *, accumulate: bool = False) -> None:
    """`tensor[indices] = src`, in order; or adds there. Each index tensor has one axis, and the last axis has none."""
    into = global_tensor("index_put", tensor)
    local("index_put", src=src)
    _same_dtype("index_put", into, src)
    if not isinstance(indices, tuple | list) or not 0 < len(indices) == into.ndim - src.ndim + 1 < into.ndim:
        fix = "give a tuple with an index tensor for each leading axis, and `src` one axis for them and then the rest"
        refuse("index_put", f"the indices do not lead from {src.ndim} dimensions to {into.ndim}", fix)
    for index in indices:
        one_axis("index_put", index=index)
        has_valid("index_put", "index", index, src.valid[:1])

    def move(tile: pt.Tile, view: GlobalTensor) -> None:
        pt.tstore(view, tile, atomic="AtomicAdd" if accumulate else "AtomicNone")

    def one(position: Value) -> None:
        found = [index_at("index_put", index, (position,), n) for index, n in zip(indices, into.shape)]
        corner = (*found, *[0] * (src.ndim - 1))
        each_block(_inner(src, (position,)), window("index_put", into, corner, src.valid[1:]), move)
        pt.pipe_barrier("MTE3")

    await_operands()
    handoff("S", "MTE3")
    for_each(src.valid[:1], one)


def _prepare_add(name: str, src: TileTensor, index: TileTensor, axis: int, alpha: Number) -> tuple[int, Value]:
    along = axis_of(name, src, axis)
    one_axis(name, index=index)
    has_valid(name, "index", index, padded(src.valid)[along : along + 1])
    return along, _scalar(name, alpha, element(src))


@tileop
def index_add_ub(
    dst: TileTensor, src: TileTensor, index: TileTensor, axis: int, alpha: Number = 1, tmp: Tmp = None
) -> None:
    """`dst[..., index[i], ...] += alpha * src[..., i, ...]` along an axis, in order."""
    dtype = one_dtype("index_add_ub", dtypes_of(pt.tmuls)[target().name], dst=dst, src=src)
    (along, factor), valid = _prepare_add("index_add_ub", src, index, axis, alpha), padded(src.valid)
    has_valid("index_add_ub", "dst", dst, replaced(valid, along, 1)[-src.ndim :], at_least=True)
    room = options("index_add_ub", tmp, dst, src, index)

    def one(*at: Value) -> None:
        found = replaced(at, along, index_at("index_add_ub", index, (at[along],), padded(dst.valid)[along]))
        if along == 4:
            place = position_of(dst, found)
            dst.storage[place] = wrapped(dst.storage[place] + factor * src.storage[position_of(src, at)], dtype)
        else:
            out, scratch = row_of(dst, found, valid[4]), Scratch(room, (1, src.shape[-1]), (1, valid[4]))
            evaluate(scratch, out, lambda total, x: total + x * factor, out, row_of(src, at))

    on_scalar_pipe(valid[: max(along + 1, 4)], one)


@tileop
def index_add(
    tensor: Any,
    src: TileTensor,
    index: TileTensor,
    axis: int,
    alpha: Number = 1,
    coord: Sequence[Value] | None = None,
    tmp: Tmp = None,
) -> None:
    """`index_add_ub` into global memory from `coord` on, with atomic adds: several blocks may add to one tensor."""
    into = global_tensor("index_add", tensor)
    dtype = one_dtype("index_add", dtypes_of(pt.tmuls)[target().name], src=src)
    _same_dtype("index_add", into, src)
    (along, factor), valid = _prepare_add("index_add", src, index, axis, alpha), padded(src.valid)
    start, room = coordinate("index_add", into, coord), options("index_add", tmp, src, index)
    width = (1, 1) if along == 4 else (src.shape[-1], valid[4])

    def one(*at: Value) -> None:
        found = index_at("index_add", index, (at[along],), padded(into.shape)[along] - start[along])
        corner = [a + b for a, b in zip(start, (*replaced(at, along, found), 0))]
        scaled = Scratch(room, (1, width[0]), (1, width[1]))(dtype)
        if along == 4:
            scaled[0, 0] = wrapped(factor * src.storage[position_of(src, at)], dtype)
        else:
            pt.tmuls(scaled, row_of(src, at), factor)
        handoff("S" if along == 4 else "V", "MTE3")
        pt.tstore(window("index_add", into, corner, width[1:]), scaled, atomic="AtomicAdd")
        handoff("MTE3", "S")

    await_operands()
    for_each(valid[: max(along + 1, 4)], one)
