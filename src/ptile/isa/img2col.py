"""Unfolding a feature map into the left operand of a matrix product, and the registers that configure it."""

from typing import TYPE_CHECKING
from zlib import crc32

from ptile.ir import lanes
from ptile.ir.expr import Value, all_of, ceil_to, maximum
from ptile.ir.lanes import ROW, Lane, where
from ptile.ir.tile import Tile
from ptile.isa.indexing import gather, in_blocks
from ptile.isa.op import Op
from ptile.isa.table import declared_in, instruction, on
from ptile.machine.dtypes import FLOATS, STANDARD, i8, i64
from ptile.machine.enums import Pipe, SetFmatrixMode, TileType
from ptile.machine.layouts import Convolution

_REGISTERS = ("setfmatrix", "set_img2col_rpt", "set_img2col_padding")


def _convolution(op: Op, tile: Tile) -> Convolution:
    if tile.spec.conv is None or tile.loc != TileType.Mat or tile.spec.conv.layout != "NC1HWC0":
        op.refuse("{} does not describe a feature map in Mat", tile, fix="declare it with pt.ConvTile")
    return tile.spec.conv


def _setting(op: Op, register: str, tile: Tile, mode: str) -> tuple[tuple[str, bool], int]:
    """Which register it is, and a number other than 0 for what the tile would put there."""
    conv = _convolution(op, tile)
    contents = {"setfmatrix": (conv.shape[2:], conv.padding), "set_img2col_padding": conv.pad_value}.get(register)
    second = register == "setfmatrix" and "_B_" in mode  # only that register exists twice
    return (register, second), crc32(repr(contents).encode()) + 1


def _latch(op: Op, src: Tile, mode: str) -> None:
    key, value = _setting(op, op.name, src, mode)
    if mode.endswith("MANUAL"):
        op.state.register(key, value)


@instruction(pipe=Pipe.S)
def setfmatrix(op: Op, src: Tile, *, mode: SetFmatrixMode | str = "FMATRIX_A_MANUAL") -> None:
    """Latches the height, width and padding of a `ConvTile` for `timg2col`. An AUTO mode does nothing."""
    _latch(op, src, mode)


@instruction(pipe=Pipe.S)
def set_img2col_rpt(op: Op, src: Tile, *, mode: SetFmatrixMode | str = "FMATRIX_A_MANUAL") -> None:
    """Latches the repeat settings of a `ConvTile` for `timg2col`. ptile has only a single repeat."""
    _latch(op, src, mode)


@instruction(pipe=Pipe.S)
def set_img2col_padding(op: Op, src: Tile, *, mode: SetFmatrixMode | str = "FMATRIX_A_MANUAL") -> None:
    """Latches the pad value of a `ConvTile` for `timg2col`."""
    _latch(op, src, mode)


def _divided(number: Lane, *sizes: int | Lane) -> list[Lane]:
    """The digits of a number that is not negative, outermost first. The outermost has no size."""
    digits = []
    for size in reversed(sizes):
        rest = number / size
        digits.append(number - rest * size)
        number = rest
    return [number, *reversed(digits)]


@instruction(pipe=Pipe.MTE1, dtypes=on(FLOATS | {i8}, STANDARD))
def timg2col(
    op: Op, dst: Tile, src: Tile, pos_m: Value = 0, pos_k: Value = 0, *, mode: SetFmatrixMode | str = "FMATRIX_A_MANUAL"
) -> None:
    """Fills a `Left` tile from (`pos_m`, `pos_k`) of the unfolded feature map of a `pt.ConvTile`.

    A row is an output position (n, oh, ow), and a column is (c1, kh, kw, c0). Whatever lies outside the map reads
    the pad value. Columns are filled to a whole block. In a MANUAL mode, a device needs `setfmatrix`,
    `set_img2col_rpt` and `set_img2col_padding` first. The meaning follows upstream's CPU simulator.
    """
    conv, dtype = _convolution(op, src), op.dtype(dst, src)
    op.placed(dst, TileType.Left, op.target.left_layout)
    width = dtype.per_block
    if dst.spec.layout not in ("ND", "NZ", "ZZ") or dst.spec.box[1] not in (1, width):
        op.refuse("{} is {}, whose rows are not in blocks", dst, dst.spec, fix="use the usual layout of Left")
    for register in _REGISTERS:
        key, value = _setting(op, register, src, mode)
        if mode.endswith("AUTO"):
            op.state.register(key, value)
        elif op.on_device:
            message = "{} would use what {} last latched, which is not the configuration of {}"
            fix = f'call pt.{register} on the tile first, or use mode="FMATRIX_A_AUTO"'
            op.require(op.state.register(key) == value, "operand", message, op.target, register, src, fix=fix)
    message = "the position ({}, {}) is outside 0 to 65535"
    inside = all_of(pos_m >= 0, pos_k >= 0, pos_m < 1 << 16, pos_k < 1 << 16)
    op.require(inside, "out-of-bounds", message, pos_m, pos_k, fix="split the feature map")
    message = "the column {} is not a multiple of {}"
    op.require(pos_k % width == 0, "alignment", message, pos_k, width, fix="start at a whole block")
    rows, cols = op.valid(dst)
    count = ceil_to(cols, width) // width

    row, block = _divided(ROW.convert(i64), lanes.scalar(maximum(count, 1)))
    image, *output = _divided(row + lanes.scalar(pos_m), *conv.output)
    channel, *tap = _divided(block + lanes.scalar(pos_k // width), *conv.filter)
    index, found = image * conv.shape[1] + channel, (image < conv.shape[0]) & (channel < conv.shape[1])
    for axis, before in enumerate((conv.padding[2], conv.padding[0])):
        position, size = (
            output[axis] * conv.stride[axis] + tap[axis] * conv.dilation[axis] - before,
            conv.shape[2 + axis],
        )
        index, found = index * size + position, found & (position >= 0) & (position < size)
    out = in_blocks(op.part(dst, rows, count * width), width, count)
    gather(op, out, op.whole(src), where(found, index, -1), None, op.scalar(conv.pad_value, dtype))


if not TYPE_CHECKING:
    __all__ = declared_in(__name__)
