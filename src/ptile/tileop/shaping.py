"""TileOps that fill, pad and rearrange tensors. They run on V."""

from typing import Any

import numpy as np

import ptile as pt
from ptile.ir.expr import Number, Value, constant, integer, same
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor, subview, view_tile
from ptile.isa.declare.table import on
from ptile.machine.dtypes import (
    ARITHMETIC,
    FLOATS,
    STANDARD,
    WIDE,
    boolean,
    f64,
    i32,
    i64,
    signed,
    sized,
    u8,
    u64,
    unsigned,
)
from ptile.tileop.conversions import as_real, converted, from_i32, narrowed
from ptile.tileop.families import Tmp, broadcasts, dtypes_of
from ptile.tileop.loops import (
    LONG_COLUMNS,
    ScratchPool,
    barrier,
    flat_index,
    for_each,
    on_scalar_pipe,
    piece_of,
    plane,
    position_of,
    row_of,
    starts,
    step,
    sweep,
)
from ptile.tileop.operands import (
    element,
    has_valid,
    held,
    is_empty,
    local,
    number,
    one_dtype,
    options,
    padded,
    refuse,
    target,
    tileop,
    whole_number,
)
from ptile.tileop.terms import Term, compute, evaluate

_COUNTABLE = on(ARITHMETIC | FLOATS, ARITHMETIC | FLOATS | {i64}, frozenset({f64}))
SEQUENCE_SCRATCH = 192  # words that A2A3 needs to count on V


@tileop
def vec_dup(dst: TileTensor, scalar: Number) -> None:
    """Fills the valid region with a scalar."""
    dtype, value = one_dtype(dst=dst), number(scalar)
    sweep((dst,), lambda _, out: pt.texpands(out, value != 0 if dtype is boolean else value))


@tileop
def expand(dst: TileTensor, src: TileTensor, tmp: Tmp = None, *, last_use: Any = None) -> None:
    """Copies `src`, repeating it along each axis where its valid extent is the constant 1."""
    one_dtype(dst=dst, src=src)
    broadcasts(dst, src=src)
    compute(dst, lambda x: x, src, tmp=options(tmp, dst, src, last_use=last_use), broadcast=True)


@tileop
def brcb(dst: TileTensor, src: TileTensor, *, last_use: Any = None) -> None:
    """Fills row i of each plane of `dst`, usually a 32-byte block, with element i of a plane of one row or column."""
    dtype = held(one_dtype(dst=dst, src=src))
    options(None, last_use=last_use)
    *outer, rows, _ = padded(dst.valid)
    is_column = src.shape[-1] == 1 or same(src.valid[-1], 1)
    has_valid("src", src, (*outer, rows, 1) if is_column else (*outer, 1, rows))

    def one(*at: Value) -> None:
        column = plane(src, at)
        if not is_column and target().name == "a2a3":  # its TROWEXPAND takes no column-major source
            column = ScratchPool(None, (padded(dst.shape)[3], 1), (rows, 1))(dtype)
            step(pt.ttrans, column, plane(src, at), None)
        elif not is_column:
            column = view_tile(dtype, (src.shape[-1], 1), (rows, 1), blayout="ColMajor")
            pt.tsubview(column, src.storage, *position_of(src, (*at, 0, 0)))
        step(pt.trowexpand, plane(dst, at), column)

    if not is_empty(dst):
        for_each(outer, one)


def as_bytes(tensor: TileTensor) -> TileTensor:
    size = element(tensor).bits // 8
    if not size:
        refuse(f"an element of {element(tensor)} is less than a byte", "use a dtype of whole bytes")
    shape = tensor.storage.shape[0], tensor.shape[-1] * size
    storage = subview(tensor.storage, shape, shape, 0, 0, u8)
    return TileTensor.of(storage, (*tensor.shape[:-1], shape[1]), (*tensor.valid[:-1], tensor.valid[-1] * size))


@tileop
def pack(dst: TileTensor, src: TileTensor) -> None:
    """The bytes of each row of `src`, as u8."""
    local(src=src)
    one_dtype(frozenset({u8}), dst=dst)
    octets = as_bytes(src)
    has_valid("dst", dst, octets.valid)
    compute(dst, lambda x: x, octets)


@tileop
def un_pack(dst: TileTensor, src: TileTensor) -> None:
    """The inverse of `pack`."""
    local(dst=dst)
    one_dtype(frozenset({u8}), src=src)
    octets = as_bytes(dst)
    has_valid("src", src, octets.valid)
    compute(octets, lambda x: x, src)


@tileop
def pad(dst: TileTensor, src: TileTensor, value: Number = 0) -> None:
    """Copies `src` to the corner of `dst`, and fills the rest of the valid region of `dst`, along every axis."""
    one_dtype(dst=dst, src=src)
    if same(dst.storage.which, src.storage.which):
        refuse("`dst` is `src`", "pad in place with fill_pad")
    has_valid("dst", dst, src.valid, at_least=True)
    vec_dup(dst, value)
    barrier()
    compute(dst.with_valid(*padded(src.valid)[-dst.ndim :]), lambda x: x, src)
    *rows, width = padded(src.valid)

    def mend(*at: Value) -> None:
        dst.storage[position_of(dst, (*at, width))] = value != 0 if element(dst) is boolean else value

    if target().name == "a2a3" and element(dst).bits == 8 and width % 2 and width < dst.valid[-1]:
        on_scalar_pipe(rows, mend)  # it copies bytes in pairs


@tileop
def fill_pad(dst: TileTensor, src: TileTensor, value: int | float = 0) -> None:
    """Copies each plane of `src`, and fills the rest of the capacity of that plane of `dst`. It works in place."""
    dtype, known = one_dtype(STANDARD, dst=dst, src=src), constant(number(value))
    if known is None or not (dtype.is_float or (known % 1 == 0 and dtype.lowest <= known <= dtype.highest)):
        refuse(f"the value {value} is not a constant of {dtype}", "use pad for a run-time value")
    has_valid("dst", dst, (*src.valid[:-2], 1, 1), at_least=True)
    bits = int(np.array(known).astype(dtype.array).view(unsigned(dtype.bits).array))
    *planes, rows, cols = padded(dst.shape)
    height, width = padded(src.shape)[-2:]
    if height > rows or width > cols:  # the instruction cannot shrink a capacity
        corner = dst.with_valid(*padded(src.valid)[-dst.ndim :])
        compute(corner, lambda x: x, src)
        barrier()
        src = corner
    in_place = same(dst.storage.which, src.storage.which)
    mode = "InPlace" if in_place else "Normal" if (height, width) == (rows, cols) else "Expand"

    def one(*at: Value) -> None:
        out = view_tile(dtype, (rows, cols), pad_bits=bits)
        pt.tsubview(out, dst.storage, flat_index(at, planes) * rows, 0)
        pt.tfillpad(out, plane(src, at), mode=pt.FillPadMode.parse(mode))

    for_each(padded(src.valid)[:3], one)


@tileop
def range(dst: TileTensor, start: Number = 0, step: Number = 1, tmp: Tmp = None) -> None:
    """`start + step * j` at position j of the last axis."""
    dtype = one_dtype(_COUNTABLE[target().name], dst=dst)
    first, stride, room = number(start), number(step), options(tmp, dst)

    def formula(position: Term) -> Term:
        if dtype is f64 or not dtype.is_float:
            return converted(position, dtype) * stride + first
        return narrowed(as_real(position) * stride + first, dtype)

    def fill(out: Tile, first_position: int) -> None:
        scratch = ScratchPool(room, out.shape, (1, out.valid[1]))
        positions = scratch(i32)
        pt.tci(positions, first_position, scratch(i32, (1, SEQUENCE_SCRATCH)))
        barrier()
        evaluate(scratch, out, formula, positions)

    def row(*at: Value) -> None:
        whole = row_of(dst, at)
        if target().name != "a5" or dtype.bits < 64:
            fill(whole, 0)
            return
        for column in starts(whole, LONG_COLUMNS):
            fill(piece_of(whole, 0, column, LONG_COLUMNS), column)

    for_each(padded(dst.valid)[:4], row)


@tileop
def uniform(
    dst: TileTensor, key: Value, counter0: Value = 0, counter1: Value = 0, tmp: Tmp = None, *, rounds: int = 10
) -> None:
    """Fills a tensor of one axis from [0, 1), with the low bits of `pt.trandom`. A2A3 does not have it.

    The key and the two halves of the counter, the low one first, have 64 bits each.
    """
    dtype = one_dtype(FLOATS, dst=dst)
    if dst.ndim != 1:
        refuse(f"`dst` has {dst.ndim} axes", "give it one axis")
    longs = [whole_number(value, u64) for value in (key, counter0, counter1)]
    words = tuple([value >> shift & 0xFFFFFFFF for value in longs for shift in (0, 32)])
    one = int(np.ones((), dtype.array).view(signed(dtype.bits).array))
    fraction = (one & -one) - 1  # the bits below the exponent
    scratch = ScratchPool(options(tmp, dst), (1, dst.shape[0]), (1, dst.valid[0]))
    bits = scratch(i32)
    step(pt.trandom, bits, words[:2], words[2:], rounds=rounds)
    evaluate(scratch, row_of(dst, (0, 0, 0, 0)), lambda x: from_i32(x & fraction | one, dtype) - 1, bits)


@tileop
def tri_ul(dst: TileTensor, src: TileTensor, diagonal: Value = 0, tmp: Tmp = None, *, upper: bool = False) -> None:
    """Keeps the lower triangle of each plane, or the upper one, as `np.tril` and `np.triu` do, and zeroes the rest."""
    dtype = one_dtype(WIDE & sized(16, 32) if target().is_device else WIDE | {f64}, dst=dst, src=src)
    has_valid("src", src, dst.valid)
    bits, edge, room = signed(dtype.bits), integer(diagonal, "`diagonal`"), options(tmp, dst, src)

    def row(*at: Value) -> None:
        scratch = ScratchPool(room, (1, dst.shape[-1]), (1, dst.valid[-1]))
        inside = scratch(bits)
        pt.ttri(inside, edge + at[3], upper=upper)
        barrier()
        evaluate(scratch, row_of(dst, at, dtype=bits), lambda x, one: x * one, row_of(src, at, dtype=bits), inside)

    for_each(padded(dst.valid)[:4], row)


@tileop
def trans(dst: TileTensor, src: TileTensor, tmp: Tmp = None) -> None:
    """Swaps the last two axes."""
    one_dtype(dtypes_of(pt.ttrans)[target().name], dst=dst, src=src)
    *outer, rows, cols = padded(src.valid)
    has_valid("dst", dst, (*outer, cols, rows)[-max(src.ndim, 2) :])
    room = options(tmp, dst, src)
    for_each(outer, lambda *at: step(pt.ttrans, plane(dst, at), plane(src, at), room))


def _zip(instruction: Any, dst0: TileTensor, dst1: TileTensor, **sources: TileTensor) -> None:
    one_dtype(dst0=dst0, dst1=dst1, **sources)
    has_valid("dst1", dst1, dst0.valid)
    for role, source in sources.items():
        has_valid(role, source, (*dst0.valid[:-1], dst0.valid[-1] * (2 // len(sources))))
    groups, valid = ((dst1, dst0), tuple(reversed(sources.values()))), padded(dst0.valid)
    by_planes = all(len({padded(x.shape)[-2:] for x in group}) == 1 for group in groups)

    def parts(group: tuple[TileTensor, ...], at: tuple[Value, ...]) -> list[pt.Tile]:
        """The two results need one type, as do two sources. Single rows have one whatever the capacities."""
        shape = padded(group[0].shape)[-2:] if by_planes else (1, min(x.shape[-1] for x in group))
        size = valid[3] if by_planes else 1, group[0].valid[-1]
        return [subview(x.storage, shape, size, flat_index((*at, 0)[:4], padded(x.shape))) for x in group]

    for_each(valid[: 3 if by_planes else 4], lambda *at: instruction(*parts(groups[0], at), *parts(groups[1], at)))


@tileop
def interleave(dst0: TileTensor, dst1: TileTensor, src0: TileTensor, src1: TileTensor) -> None:
    """Zips the last axes of the sources, into `dst0` and on into `dst1`. The width is even. A2A3 does not have it."""
    _zip(pt.tinterleave, dst0, dst1, src0=src0, src1=src1)


@tileop
def de_interleave(dst0: TileTensor, dst1: TileTensor, src0: TileTensor, src1: TileTensor | None = None) -> None:
    """The inverse of `interleave`. A lone source is twice as wide as the results."""
    _zip(pt.tdeinterleave, dst0, dst1, src0=src0, **({} if src1 is None else {"src1": src1}))
