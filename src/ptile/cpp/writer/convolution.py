"""A `ConvTile` in C++, which holds most of its settings in the object and not in its type."""

from collections.abc import Sequence
from dataclasses import replace

from ptile.cpp.writer.operands import Operands
from ptile.cpp.writer.scalars import Binding
from ptile.errors import PtileError
from ptile.ir.expr import Value, lift, product, same
from ptile.ir.program import Call
from ptile.ir.tensor import MAX_RANK, View
from ptile.ir.tile import Tile
from ptile.isa.cube.conv_tiles import convolution, rearranges
from ptile.machine.convolution import FEATURE_MAPS, FRACTAL_ROWS, Convolution
from ptile.machine.enums import Layout, TileType

_SETTERS = {"transpose": "Transpose", "repeat_time": "RepeatTime", "repeat_stride": "RepeatStride"}
_SETTERS |= {"repeat_mode": "RepeatMode", "dst_m_position": "DstMposition"}


def configure(out: Operands, number: int, name: str) -> None:
    """Gives a tile what it is declared with."""
    spec = out.export.program.tiles[number].spec
    conv = spec.conv
    assert conv is not None
    if spec.loc != TileType.Mat:
        return
    adjust(out, name, conv, conv.shape, None, dynamic=out.export.valid[number] is None)
    if conv.layout not in FEATURE_MAPS:
        return
    for setting, (height, width) in {"Filter": conv.filter, "Stride": conv.stride, "Dilation": conv.dilation}.items():
        if (height, width) != (1, 1):
            out.line(f"{name}.Set{setting}H({height});")
            out.line(f"{name}.Set{setting}W({width});")
    if any(conv.padding) or out.export.valid[number] is None:
        adjust(out, name, conv, None, conv.padding)
    if not same(conv.pad_value, 0):
        out.line(f"{name}.SetPadValue({out.scalars.element(lift(conv.pad_value), spec.dtype)});")
    for setting, value in conv.rare.items():
        out.line(f"{name}.Set{_SETTERS[setting]}({value});")


def adjust(
    out: Operands,
    name: str,
    conv: Convolution,
    shape: Sequence[Value] | None,
    padding: Sequence[Value] | None,
    dynamic: bool = True,
) -> None:
    sizes = dict(zip(conv.axes, shape or ()))
    if sizes and dynamic:
        values = (f"int64_t({out.scalars(size)})" for axis, size in sizes.items() if axis in conv.adjustable)
        out.call(f"{name}.SetDynamicShape", *values)
    if sizes and conv.layout in FEATURE_MAPS:
        channels = product(sizes.get(axis, 1) for axis in ("D", "C1", "C0"))
        for setting, value in {"FmapH": sizes["H"], "FmapW": sizes["W"], "ChannelSize": channels}.items():
            out.call(f"{name}.Set{setting}", out.scalars(value))
    for side, size in enumerate(padding or ()):
        out.call(f"{name}.SetPadList", str(side), out.scalars(size))


def result_pitch(out: Operands, call: Call) -> str:
    """The height of the matrix that a `timg2col` writes, in fractals. The cube takes it from M, not the capacity."""
    dst, conv = call.arguments["dst"], convolution(call.arguments["src"])
    numbers = set(out.choices(dst))
    if numbers & out.unfolded_in_parts:
        return str(-(-dst.spec.rows // FRACTAL_ROWS))
    axis = int(conv.transpose)
    repeats = conv.repeat_time if conv.repeat_mode == axis else 1
    if valid := out.export.valid[min(numbers)]:
        return str(-(-valid[axis] // FRACTAL_ROWS) * repeats)
    size = f"{out.tile(dst).within(Binding.ATOM)}.GetValid{'Col' if axis else 'Row'}()"
    return f"({size} + {FRACTAL_ROWS - 1}) / {FRACTAL_ROWS}" + f" * {repeats}" * (repeats != 1)


def conv_view(out: Operands, call: Call, view: View, tile: Tile) -> tuple[View, str]:
    """The view that a `ConvTile` is transferred through, and its layout. PTO wants constants for N0 and C0."""
    conv = convolution(tile)
    if call.op != "tload" and out.target.is_device:
        raise PtileError("operand", f"{call.op}: C++ takes no ConvTile here", "treshape a plain tile onto it")
    if rearranges(view, tile) or view.layout == Layout.NDC1HWC0:
        return view, view.layout
    shape, strides = view.padded(max(len(conv.shape), MAX_RANK))
    fixed = [size for axis, size in conv.extents.items() if axis not in conv.adjustable]
    shape = (*shape[: len(shape) - len(fixed)], *fixed)
    return replace(view, shape=shape[:MAX_RANK], strides=strides[:MAX_RANK]), conv.layout
