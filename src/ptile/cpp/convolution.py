"""The settings of a `ConvTile`, which C++ holds in the object and not in its type."""

from ptile.cpp.operands import Operands
from ptile.ir.expr import lift
from ptile.ir.program import Call, walk


def configure(out: Operands, number: int, name: str) -> None:
    program = out.export.program
    spec = program.tiles[number].spec
    conv = spec.conv
    assert conv is not None
    pairs = {"Fmap": conv.shape[2:], "Filter": conv.filter, "Stride": conv.stride, "Dilation": conv.dilation}
    for setting, (height, width) in pairs.items():
        if setting == "Fmap" or (height, width) != (1, 1):
            out.line(f"{name}.Set{setting}H({height});")
            out.line(f"{name}.Set{setting}W({width});")
    for side, size in enumerate(conv.padding):
        if size:
            out.line(f"{name}.SetPadList({side}, {size});")
    out.line(f"{name}.SetChannelSize({conv.shape[1] * spec.cols});")
    if conv.pad_value:
        out.line(f"{name}.SetPadValue({out.scalars.element(lift(conv.pad_value), spec.dtype)});")
    if program.target.name == "a5":  # it is told the pitch of the destination, in fractals
        uses = (stmt.arguments for stmt in walk(program.body) if isinstance(stmt, Call) and stmt.op == "timg2col")
        if dst := next((use["dst"] for use in uses if number in out.choices(use["src"])), None):
            out.line(f"{name}.SetDstStride({-(-dst.spec.rows // 16)});")
