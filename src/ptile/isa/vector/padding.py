"""Pad values, and the instructions that fill a tile with them."""

from dataclasses import replace

from ptile.ir.expr import Value, all_of, any_of, ceil_to, maximum, minimum, select
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.handshakes import handshakes, in_vec
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.declare.spelling import PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on
from ptile.machine.dtypes import EVERY, FP4, bf16, f16, f32, f64, sized
from ptile.machine.enums import CompactMode, FillPadMode, PadValue, Pipe, TileType
from ptile.machine.layouts import TileSpec
from ptile.machine.option_names import FillPadModeName

_INFINITY = {f16: 0x7C00, bf16: 0x7F80, f32: 0x7F80 << 16, f64: 0x7FF << 52}
PADDABLE = on(sized(8, 16, 32), generic=EVERY)
_HEADER = "npu/{}/TFillPad.hpp"


def _has_one_pad(dst: Tile, src: Tile) -> bool:
    return (dst.spec.pad, dst.spec.pad_bits) == (src.spec.pad, src.spec.pad_bits)


def _is_in_place(dst: Tile, mode: str) -> bool:
    return dst.loc == TileType.Mat or mode == FillPadMode.InPlace


def _ends_of_blocks_fit(op: CallContext, dst: Tile, src: Tile) -> Value:
    if dst.loc == TileType.Mat or _has_one_pad(dst, src) or src.spec.dtype.bits == 8 or src.spec.rows <= 510:
        return True
    rows, cols = op.valid(src)
    return any_of(rows <= 510, cols % src.spec.dtype.per_block == 0)


def _is_one_mat_tile(op: CallContext, dst: Tile, src: Tile) -> Value:
    if dst.loc != TileType.Mat:
        return True
    one_type = dst.spec == src.spec and op.has_static_valid(dst) == op.has_static_valid(src)
    return all_of(one_type, op.same_valid(dst, src))


NO_SMALLER = Rule(
    DEVICES,
    _HEADER,
    "`dst` has at least as many rows and columns as `src`.",
    "declare `dst` with a shape that is no smaller",
    lambda op, dst, src: dst.spec.rows >= src.spec.rows and dst.spec.cols >= src.spec.cols,
)
ONE_SHAPE = Rule(
    DEVICES,
    _HEADER,
    "Except in the mode `Expand`, `dst` and `src` have one shape.",
    "use tfillpad_expand",
    lambda op, dst, src: dst.shape == src.shape,
)
ONE_ADDRESS = Rule(
    DEVICES,
    _HEADER,
    "To be padded in place, as a `Mat` tile always is, `dst` and `src` have one address.",
    "give them one address",
    lambda op, dst, src: op.addr(dst) == op.addr(src),
)
BY_MODE = (
    replace(ONE_SHAPE, holds=lambda op, dst, src, mode: mode == FillPadMode.Expand or dst.shape == src.shape),
    replace(
        ONE_ADDRESS,
        holds=lambda op, dst, src, mode: not _is_in_place(dst, mode) or op.addr(dst) == op.addr(src),
    ),
)
IN_VEC = (
    Rule(
        A5,
        _HEADER,
        "`dst` has at least as many valid rows as `src`, because the difference is taken as unsigned.",
        "make all rows of `dst` valid",
        lambda op, dst, src: op.valid(dst)[0] >= op.valid(src)[0],
    ),
    Rule(
        A2A3,
        _HEADER,
        "Where the pad values differ and rows of 16- or 32-bit elements end inside a block of 32 bytes, `src` has at "
        "most 510 valid rows.",
        "pad the rows in parts, or give both tiles one pad value and fill `src` with tload",
        _ends_of_blocks_fit,
    ),
)
NOT_IN_MAT = Rule(
    DEVICES,
    "common/pto_instr.hpp",
    "The modes `InPlace` and `Expand` take only `Vec` tiles.",
    "pad a Mat tile with tfillpad(tile, tile)",
    lambda op, dst: dst.loc != TileType.Mat,
)
IN_MAT = (
    replace(NOT_IN_MAT, holds=lambda op, dst, mode: dst.loc != TileType.Mat or mode == FillPadMode.Normal),
    Rule(
        DEVICES,
        _HEADER,
        "In `Mat`, both operands have one type and one valid size.",
        "pass one tile as both operands",
        _is_one_mat_tile,
    ),
    Rule(
        DEVICES,
        _HEADER,
        "A `Mat` tile is padded only with zeros.",
        'declare it with pad="Zero"',
        lambda op, dst: dst.loc != TileType.Mat or not pad_bits(dst.spec),
    ),
    Rule(
        A5,
        _HEADER,
        "Only `Mat` tiles can have 4-bit elements.",
        "view the tile as bytes with treshape",
        lambda op, dst: dst.loc == TileType.Mat or dst.spec.dtype not in FP4,
    ),
)


def pad_bits(spec: TileSpec) -> int:
    """Max and Min are the infinities or the integer limits. For 64-bit integers, fp8 and fp4, PTO has only zero."""
    dtype = spec.dtype
    if spec.pad == PadValue.Custom:  # a bf16 pad may be given as the f32 that it is the top half of
        return spec.pad_bits >> 16 if dtype is bf16 and spec.pad_bits >> 16 else spec.pad_bits
    if spec.pad not in (PadValue.Max, PadValue.Min):
        return 0
    if dtype in _INFINITY:
        return _INFINITY[dtype] | (spec.pad == PadValue.Min) << dtype.bits - 1
    if dtype.is_integer and dtype.bits < 64:
        return dtype.highest if spec.pad == PadValue.Max else dtype.lowest
    return 0


_PADS_BYTES_BY_SCALAR = handshakes(
    A2A3,
    "npu/a2a3/TFillPad.hpp",
    "On bytes in Vec, where the two tiles have different pad values",
    lambda op, dst, src: in_vec(dst) and dst.spec.dtype.bits == 8 and dst.spec.pad != src.spec.pad,
    amid="V->S",
)


@obeying(*BY_MODE, NO_SMALLER, *IN_VEC, *IN_MAT, _PADS_BYTES_BY_SCALAR)
@instruction(pipe="V; MTE2 for Mat", dtypes=on(sized(8, 16, 32), sized(8, 16, 32) | FP4, EVERY))
def tfillpad(op: CallContext, dst: Tile, src: Tile, *, mode: FillPadModeName = "Normal") -> None:
    """Copies the valid region of `src`, and fills the rest of `dst` with its pad value.

    The devices have these limits:

    - Only the valid rows of `dst` are padded. To add rows in place, use two tiles at one address.
    - A `Mat` tile is padded in place, with zeros, over its whole shape. With `compact="RowAlignedPadding"`, it is
      padded only to the end of its valid fractals.
    - If a valid row ends inside a block of 32 bytes, the rest of that block is not padded in two cases: in `Mat`, and
      on A2A3 if both tiles have the same pad value. PTO expects that `tload` has already padded those bytes of `src`.
    - A2A3 does nothing if `dst` is empty.
    """
    in_l1 = dst.loc == TileType.Mat
    op.pipe = Pipe.MTE2 if in_l1 else Pipe.V
    op.dtype(dst)
    if dst.spec.dtype.bits != src.spec.dtype.bits:
        op.dtype(dst, src)
    if dst.spec.pad == PadValue.Null and not in_l1:
        op.refuse("{} has no pad value", dst, fix='declare it with pad="Zero", "Min" or "Max"')
    for tile in (dst, src):
        op.placed(tile, *((TileType.Mat, "NZ") if in_l1 else (TileType.Vec, "ND")))
    (rows, cols), (height, width) = op.valid(src), op.capacity(dst)
    op.part(dst, rows, cols)
    if op.on_device and (in_l1 or (op.on_a2a3 and _has_one_pad(dst, src))):
        cols = minimum(ceil_to(cols, src.spec.dtype.per_block), width)
    if op.on_a2a3 and not in_l1:
        rows, height = (select(op.region(dst).is_empty, 0, count) for count in (rows, op.valid(dst)[0]))
    elif op.on_device and not in_l1:
        height = op.valid(dst)[0]
    elif in_l1 and dst.spec.compact == CompactMode.RowAlignedPadding:
        height, width = minimum(ceil_to(rows, 16), height), minimum(ceil_to(cols, dst.spec.box[1]), width)
    if not (op.on_device and _is_in_place(dst, mode)):
        op.copy(op.region(dst).sized(rows, cols), op.region(src).sized(rows, cols))
    op.fill(op.region(dst).window(0, cols, rows, maximum(width - cols, 0)), pad_bits(dst.spec))
    op.fill(op.region(dst).window(rows, 0, maximum(height - rows, 0), width), pad_bits(dst.spec))


@PtoSpelling(name="tfillpad")
@obeying(ONE_SHAPE, ONE_ADDRESS, *IN_VEC, NOT_IN_MAT, _PADS_BYTES_BY_SCALAR)
@instruction(pipe="V; MTE2 for Mat", dtypes=PADDABLE)
def tfillpad_inplace(op: CallContext, dst: Tile, src: Tile) -> None:
    """`tfillpad` where `dst` and `src` are the same bytes."""
    tfillpad.forms[0].meaning(op, dst, src, mode=FillPadMode.InPlace)


@PtoSpelling(name="tfillpad")
@obeying(NO_SMALLER, *IN_VEC, NOT_IN_MAT, _PADS_BYTES_BY_SCALAR)
@instruction(pipe="V; MTE2 for Mat", dtypes=PADDABLE)
def tfillpad_expand(op: CallContext, dst: Tile, src: Tile) -> None:
    """`tfillpad` into a larger tile."""
    tfillpad.forms[0].meaning(op, dst, src, mode=FillPadMode.Expand)
