"""Pad values, and the instructions that fill a tile with them."""

from typing import TYPE_CHECKING

from ptile.ir.expr import Value, ceil_to, maximum, minimum
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import DEVICES, Rule
from ptile.isa.declare.table import declared_in, instruction, obeying, on
from ptile.machine.dtypes import EVERY, bf16, f16, f32, f64, sized
from ptile.machine.enums import CompactMode, FillPadMode, PadValue, Pipe, TileType
from ptile.machine.layouts import TileSpec

_INFINITY = {f16: 0x7C00, bf16: 0x7F80, f32: 0x7F80 << 16, f64: 0x7FF << 52}
PADDABLE = on(sized(8, 16, 32), generic=EVERY)
NO_SMALLER = Rule(
    DEVICES,
    "npu/{}/TFillPad.hpp",
    "`dst` has at least as many rows and columns as `src`.",
    "declare `dst` with a shape that is no smaller",
    lambda op, dst, src: dst.spec.rows >= src.spec.rows and dst.spec.cols >= src.spec.cols,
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


@obeying(NO_SMALLER)
@instruction(pipe=None, dtypes=PADDABLE)
def tfillpad(op: CallContext, dst: Tile, src: Tile, *, mode: FillPadMode | str = "Normal") -> None:
    """Copies the valid region of `src`, and fills the rest of `dst` with its pad value.

    A2A3 pads rows only as far as the valid rows of `dst`. A `Mat` tile is padded in place, with zeros, and with
    `compact="RowAlignedPadding"` only to the end of its valid fractals. In `Mat`, and in place on A2A3 where both tiles
    have one pad value, a device counts on `tload` to have padded the rest of each row's last 32 bytes.
    """
    in_l1 = dst.loc == TileType.Mat
    op.pipe = Pipe.MTE2 if in_l1 else Pipe.V
    op.dtype(dst)
    if dst.spec.dtype.bits != src.spec.dtype.bits:
        op.dtype(dst, src)
    if dst.spec.pad == PadValue.Null and not in_l1:
        op.refuse("{} has no pad value", dst, fix='declare it with pad="Zero", "Min" or "Max"')
    if op.on_device:
        _check_device(op, dst, src, FillPadMode(mode))
    (rows, cols), (height, width) = op.valid(src), op.capacity(dst)
    op.copy(op.part(dst, rows, cols), op.region(src))
    last: Value = maximum(op.valid(dst)[0], rows) if op.on_a2a3 and not in_l1 else height
    if in_l1 and dst.spec.compact == CompactMode.RowAlignedPadding:
        last, width = minimum(ceil_to(rows, 16), height), minimum(ceil_to(cols, dst.spec.box[1]), width)
    op.fill(op.region(dst).window(0, cols, rows, width - cols), pad_bits(dst.spec))
    op.fill(op.region(dst).window(rows, 0, last - rows, width), pad_bits(dst.spec))


def _check_device(op: CallContext, dst: Tile, src: Tile, mode: FillPadMode) -> None:
    in_l1 = dst.loc == TileType.Mat
    for tile in (dst, src):
        op.placed(tile, *((TileType.Mat, "NZ") if in_l1 else (TileType.Vec, "ND")))
    if in_l1 and pad_bits(dst.spec):
        op.refuse("{} pads the Mat tile {} only with zeros", op.target, dst, fix='declare it with pad="Zero"')
    if mode != FillPadMode.Expand and dst.shape != src.shape:
        op.refuse("{} is {} and {} is {}", dst, dst.shape, src, src.shape, fix="use tfillpad_expand")
    if in_l1 or mode == FillPadMode.InPlace:
        message = "{} pads in place, but {} is at {} and {} at {}"
        values = (op.target, dst, op.addr(dst), src, op.addr(src))
        op.require(op.addr(dst) == op.addr(src), "operand", message, *values, fix="give them one address")


@instruction(pipe=None, dtypes=PADDABLE)
def tfillpad_inplace(op: CallContext, dst: Tile, src: Tile) -> None:
    """`tfillpad` where `dst` and `src` are the same bytes."""
    tfillpad.forms[0].meaning(op, dst, src, mode=FillPadMode.InPlace)


@obeying(NO_SMALLER)
@instruction(pipe=None, dtypes=PADDABLE)
def tfillpad_expand(op: CallContext, dst: Tile, src: Tile) -> None:
    """`tfillpad` into a larger tile."""
    tfillpad.forms[0].meaning(op, dst, src, mode=FillPadMode.Expand)


if not TYPE_CHECKING:
    __all__ = declared_in(__name__)
