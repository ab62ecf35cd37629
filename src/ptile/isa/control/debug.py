"""Printing."""

import math
import re
import sys
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ptile.ir.expr import Number, lift
from ptile.ir.steps import Host, Order
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import stage
from ptile.isa.declare.rules import DEVICES, Rule
from ptile.isa.declare.spelling import NO_FUNCTION, Attribute, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on
from ptile.isa.declare.views import global_access
from ptile.machine.dtypes import EVERY, INTS, DType, F
from ptile.machine.enums import Pipe, PrintFormat, TileType
from ptile.machine.option_names import PrintFormatName

_DIGITS: dict[str, tuple[int, int]] = {
    PrintFormat.Width8_Precision4: (8, 4),
    PrintFormat.Width8_Precision2: (8, 2),
    PrintFormat.Width10_Precision6: (10, 6),
}
_CONVERSION = re.compile(r"%%|(%[-+ #0]{0,5}\d{0,2}(?:\.\d{0,2})?)(hh?|ll?|z)?([diuxXofFeEgG])|%")


def _show(title: str, dtype: DType, format: str, elements: NDArray[Any]) -> None:
    width, precision = _DIGITS[format]
    as_floats = dtype.is_float and dtype.numpy_name
    rows = elements.view(dtype.array).astype(float) if as_floats else elements
    spelling = f"{width}.{precision}f" if as_floats else f"{width}d"
    lines = [" ".join(f"{value:{spelling}}" for value in row) for row in rows.tolist()]
    heading = f"{title}: {dtype} {elements.shape[0]}x{elements.shape[1]}"
    sys.stdout.write("\n".join([heading, *lines, ""]))  # in one piece, as other blocks may be printing too


_PRINTABLE = (
    Rule(
        DEVICES,
        "npu/a2a3/TPrint.hpp",
        "A tile is in `Vec`. With `tmp`, it may also be in `Acc`, or on A2A3 in `Mat`.",
        "pass a tensor as `tmp`, or move the tile",
        lambda op, src, tmp: (
            not isinstance(src, Tile)
            or src.loc == TileType.Vec
            or (tmp is not None and src.loc in ("Acc", "Mat" if op.on_a2a3 else "Acc"))
        ),
    ),
    Rule(
        DEVICES,
        "npu/a2a3/TPrint.hpp",
        "A view is ND, DN or NZ, and holds f32, f16 or integers of up to 32 bits.",
        "print another view of the same bytes",
        lambda op, src: isinstance(src, Tile) or (src.view.dtype in F | INTS and src.layout in ("ND", "DN", "NZ")),
    ),
)


@obeying(*_PRINTABLE)
@PtoSpelling("src tmp? ->", (Attribute("printFormat", "format", "#pto<print_format {}>"),), "ins(%:) {}", "%ins %ins*")
@instruction(pipe=Pipe.S, dtypes=on(F | INTS, generic=EVERY))
def tprint(
    op: CallContext,
    src: Tile | GlobalTensor,
    tmp: GlobalTensor | None = None,
    *,
    format: PrintFormatName = "Width8_Precision4",
) -> None:
    """Drains every pipe, and prints the valid region of a tile, or a view of global memory.

    hif8 and fp4 are shown as their codes. A device prints only in a debug build, takes `Mat` and `Acc` tiles through
    `tmp`, which has room for the whole tile, and on A5 cannot print a `Mat`.
    """
    if isinstance(src, Tile):
        op.dtype(src)
        region, title = op.region(src), op.state.name(src)
    else:
        region, title = replace(global_access(op, src.view, src.layout), cached=op.on_device), src.view.source.name
    op.steps.append(Order("barrier", (Pipe.ALL,)))
    if op.on_device and tmp is not None and isinstance(src, Tile) and src.loc != TileType.Vec:
        stage(op, tmp, src)
    op.steps.append(Host(partial(_show, title, region.dtype, format), (), (region,)))


def conversion_of(format: str) -> re.Match[str] | None:
    """The one conversion in a format of C's `printf`: its flags and sizes, its length, and its letter."""
    found = [match for match in _CONVERSION.finditer(format) if match[0] != "%%"]
    return found[0] if len(found) == 1 and found[0][3] else None


def _show_scalar(conversion: re.Match[str], value: float) -> None:
    flags, length, letter = conversion.groups()
    if letter in "diuxXo":
        bits, whole = 64 if length in ("l", "ll", "z") else 32, int(value) if math.isfinite(value) else 0
        value = whole if letter in "di" else whole % (1 << bits)
    before, after = conversion.string[: conversion.start()], conversion.string[conversion.end() :]
    sys.stdout.write(f"{before}{flags}{letter}{after}" % value)


@NO_FUNCTION
@instruction(pipe=Pipe.S)
def print_scalar(op: CallContext, value: Number, *, format: str = "%f") -> None:
    """Prints a run-time number, by a format of C's `printf` that has one conversion. It adds no line break.

    A device prints only in a debug build.
    """
    if (conversion := conversion_of(format)) is None:
        op.refuse("the format {} is not for one number", repr(format[:60]), fix="give it one %d, %u, %x, %f, %e or %g")
    op.steps.append(Host(partial(_show_scalar, conversion), (), (), (lift(value),)))
