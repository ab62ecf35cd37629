"""TileOps that write by index. To global memory they run on MTE3, after earlier work on MTE2 and V."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ptile as pt
from ptile.ir.expr import Number, Value
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import Coord, TileTensor, subview
from ptile.machine.dtypes import BYTES, STANDARD, DType, signed, u16, u32
from ptile.tileop.conversions import as_i32, as_real, from_i32, narrowed
from ptile.tileop.elements import plus, times
from ptile.tileop.families import Tmp, dtypes_of
from ptile.tileop.indexed import INDICES, await_operands, index_at, one_axis, part_at, same_dtype
from ptile.tileop.loops import ScratchPool, bits_of, for_each, handoff, on_scalar_pipe, position_of, replaced, row_of
from ptile.tileop.operands import (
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
)
from ptile.tileop.shaping import as_bytes, vec_dup
from ptile.tileop.terms import Term, evaluate
from ptile.tileop.transfer import each_block

_COMBINE = {"add": plus, "multiply": times}


def _scatter(dst: TileTensor, index: TileTensor, value: Any, axis: int, mode: str) -> None:
    one_dtype(INDICES, index=index)
    if mode not in ("set", *_COMBINE):
        refuse(f"there is no mode {mode!r}", 'use "set", "add" or "multiply"')
    along, valid, dtype = axis_of(dst, axis), padded(index.valid), element(dst)
    has_valid("dst", dst, replaced(valid, along, 1)[-index.ndim :], at_least=True)
    moves_bits = mode == "set" and isinstance(value, TileTensor)
    out = bits_of(dst) if moves_bits else dst.storage
    source = bits_of(value) if moves_bits else value.storage if isinstance(value, TileTensor) else None

    def one(*at: Value) -> None:
        place = position_of(dst, replaced(at, along, index_at(index, at, padded(dst.valid)[along])))
        new = value if source is None else source[position_of(value, at)]
        out[place] = new if mode == "set" else _COMBINE[mode](out[place], new, dtype)

    on_scalar_pipe(valid, one)


@tileop
def scatter(dst: TileTensor, index: TileTensor, src: TileTensor, axis: int, mode: str = "set", tmp: Tmp = None) -> None:
    """`np.put_along_axis(dst, index, src, axis)`, in order. The modes `"add"` and `"multiply"` combine instead."""
    one_dtype(dst=dst, src=src)
    local(index=index)
    options(tmp, dst, index, src)
    has_valid("src", src, index.valid, at_least=True)
    _scatter(dst, index, src, axis, mode)


@tileop
def scatter_element_s(dst: TileTensor, index: TileTensor, scalar: Number, axis: int, mode: str = "set") -> None:
    """`scatter` of one scalar."""
    dtype = one_dtype(dst=dst)
    _scatter(dst, index, _scalar(scalar, dtype), axis, mode)


def _scalar(scalar: Number, dtype: DType) -> Value:
    return whole_number(scalar, dtype) if dtype.is_integer else number(scalar)


@tileop
def one_hot(dst: TileTensor, index: TileTensor) -> None:
    """Zeros, with a 1 at each index along the last axis of `dst`, which has one axis more than `index`."""
    local(dst=dst)
    one_dtype(INDICES, index=index)
    has_valid("index", index, dst.valid[:-1])
    vec_dup(as_bytes(dst) if element(dst).bits == 64 else dst, 0)  # A2A3 has no vectors of 64 bits

    def one(*at: Value) -> None:
        dst.storage[position_of(dst, (*at, index_at(index, at, dst.valid[-1])))] = 1

    on_scalar_pipe(dst.valid[:-1], one)


@tileop
def index_put(
    tensor: Any, src: TileTensor, indices: Sequence[TileTensor], coord: Coord = None, *, accumulate: bool = False
) -> None:
    """`tensor[indices] = src`, in order; or adds there. Each index tensor has one axis. The axes start at `coord`."""
    into = global_tensor(tensor)
    local(src=src)
    same_dtype(into, src)
    if not isinstance(indices, tuple | list) or not 0 < len(indices) == into.ndim - src.ndim + 1:
        fix = "give a tuple with an index tensor for each leading axis, and `src` one axis for them and then the rest"
        refuse(f"the indices do not lead from {src.ndim} dimensions to {into.ndim}", fix)
    for index in indices:
        one_axis(index=index)
        has_valid("index", index, src.valid[:1])
    start, bits = coordinate(into, coord)[-into.ndim :], signed(max(element(src).bits, 8))

    def move(tile: pt.Tile, view: GlobalTensor) -> None:
        pt.tstore(view, tile, atomic="AtomicAdd" if accumulate else "AtomicNone")

    def one(position: Value) -> None:
        found = [index_at(index, (position,), n - first) for index, n, first in zip(indices, into.shape, start)]
        corner = [a + b for a, b in zip(start, (*found, 0, 0, 0, 0))]
        part = window(into, corner, src.valid[1:] or (1,))
        if src.ndim > 1:
            each_block(part_at(src, (position,)), part, move)
            pt.pipe_barrier("MTE3")
            return
        lone = ScratchPool(None, (1, 1))(element(src))  # a transfer starts at a whole block
        subview(lone, lone.shape, (1, 1), 0, 0, bits)[0, 0] = bits_of(src)[0, position]
        handoff("S", "MTE3")
        move(lone, part)
        handoff("MTE3", "S")

    await_operands()
    handoff("S", "MTE3")
    for_each(src.valid[:1], one)
    if src.ndim == 1:
        handoff("S", "V")  # the scratch may be another TileOp's next


def _prepare_add(src: TileTensor, index: TileTensor, axis: int, alpha: Number) -> tuple[int, Value]:
    dtype = one_dtype(dtypes_of(pt.tmuls)[target().name] | STANDARD - {u16, u32}, src=src)
    along = axis_of(src, axis)
    one_axis(index=index)
    has_valid("index", index, padded(src.valid)[along : along + 1])
    return along, _scalar(alpha, dtype)


def _in_kind(formula: Callable[[Term, Term], Term], a: Term, b: Any) -> Term:
    """A sum or a product. A dtype that the target has no arithmetic for is widened, and then rounded or wrapped."""
    if a.dtype in dtypes_of(pt.tmuls)[target().name]:
        return formula(a, b)
    if a.dtype in BYTES:
        return from_i32(formula(as_i32(a), as_i32(a.like(b))), a.dtype)
    return narrowed(formula(as_real(a), as_real(a.like(b))), a.dtype)


def _scaled_row(src: TileTensor, at: Sequence[Value], factor: Value, scratch: ScratchPool) -> Tile:
    scaled = scratch(element(src))
    evaluate(scratch, scaled, lambda x: _in_kind(operator.mul, x, factor), row_of(src, at))
    return scaled


@tileop
def index_add_ub(
    dst: TileTensor, src: TileTensor, index: TileTensor, axis: int, alpha: Number = 1, tmp: Tmp = None
) -> None:
    """`dst[..., index[i], ...] += alpha * src[..., i, ...]` along an axis, in order. Each step is rounded."""
    dtype = one_dtype(dst=dst, src=src)
    (along, factor), valid = _prepare_add(src, index, axis, alpha), padded(src.valid)
    has_valid("dst", dst, replaced(valid, along, 1)[-src.ndim :], at_least=True)
    room = options(tmp, dst, src, index)

    def goal(at: Sequence[Value]) -> tuple[Value, ...]:
        return replaced(at, along, index_at(index, (at[along],), padded(dst.valid)[along]))

    def row(*at: Value) -> None:
        scratch = ScratchPool(room, (1, src.shape[-1]), (1, valid[4]))
        scaled = _scaled_row(src, at, factor, scratch)

        def one(col: Value) -> None:
            place = position_of(dst, goal((*at, col)))
            dst.storage[place] = plus(dst.storage[place], scaled[0, col], dtype)

        if along == 4:
            on_scalar_pipe(valid[4:], one)
        else:
            out = row_of(dst, goal(at), valid[4])
            evaluate(scratch, out, partial(_in_kind, operator.add), out, scaled)

    on_scalar_pipe(valid[:4], row)


@tileop
def index_add(
    tensor: Any, src: TileTensor, index: TileTensor, axis: int, alpha: Number = 1, coord: Coord = None, tmp: Tmp = None
) -> None:
    """`index_add_ub` into global memory from `coord` on, with atomic adds: several blocks may add to one tensor."""
    into = global_tensor(tensor)
    (along, factor), valid = _prepare_add(src, index, axis, alpha), padded(src.valid)
    same_dtype(into, src)
    start, room = coordinate(into, coord), options(tmp, src, index)

    def add(tile: Tile, at: Sequence[Value], width: Value, writer: str) -> None:
        found = index_at(index, (at[along],), padded(into.shape)[along] - start[along])
        corner = [a + b for a, b in zip(start, replaced(at, along, found))]
        handoff(writer, "MTE3")
        pt.tstore(window(into, corner, (width,)), tile, atomic="AtomicAdd")
        handoff("MTE3", "S")

    def row(*at: Value) -> None:
        scratch = ScratchPool(room, (1, src.shape[-1]), (1, valid[4]))
        scaled = _scaled_row(src, at, factor, scratch)
        if along < 4:
            add(scaled, (*at, 0), valid[4], "V")
            return
        lone = scratch(element(src), (1, 1))
        handoff("V", "S")
        for col in range(valid[4]):
            lone[0, 0] = scaled[0, col]
            add(lone, (*at, col), 1, "S")

    await_operands()
    for_each(valid[:4], row)
