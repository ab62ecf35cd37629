"""Printing."""

import sys
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ptile.ir.steps import Host, Order
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import stage
from ptile.isa.declare.spelling import PtoSpelling
from ptile.isa.declare.table import instruction, on
from ptile.isa.declare.views import global_access
from ptile.machine.dtypes import EVERY, INTS, DType, F, listed
from ptile.machine.enums import Pipe, PrintFormat, TileType

_DIGITS: dict[str, tuple[int, int]] = {
    PrintFormat.Width8_Precision4: (8, 4),
    PrintFormat.Width8_Precision2: (8, 2),
    PrintFormat.Width10_Precision6: (10, 6),
}


def _show(title: str, dtype: DType, format: str, elements: NDArray[Any]) -> None:
    width, precision = _DIGITS[format]
    as_floats = dtype.is_float and dtype.numpy_name
    rows = elements.view(dtype.array).astype(float) if as_floats else elements
    spelling = f"{width}.{precision}f" if as_floats else f"{width}d"
    lines = [" ".join(f"{value:{spelling}}" for value in row) for row in rows.tolist()]
    heading = f"{title}: {dtype} {elements.shape[0]}x{elements.shape[1]}"
    sys.stdout.write("\n".join([heading, *lines, ""]))  # in one piece, as other blocks may be printing too


@PtoSpelling("src ->", format="ins(%:) {}")
@instruction(pipe=Pipe.S, dtypes=on(F | INTS, generic=EVERY))
def tprint(
    op: CallContext,
    src: Tile | GlobalTensor,
    tmp: GlobalTensor | None = None,
    *,
    format: PrintFormat | str = "Width8_Precision4",
) -> None:
    """Drains every pipe, and prints the valid region of a tile, or a view of global memory.

    hif8 and fp4 are shown as their codes. A device prints only in a debug build, takes `Mat` and `Acc` tiles through
    `tmp`, which has room for the whole tile, and on A5 cannot print a `Mat`.
    """
    if isinstance(src, Tile):
        op.dtype(src)
        places = ("Vec", "Acc", "Mat") if op.on_a2a3 else ("Vec", "Acc")
        if op.on_device and (src.loc not in places or (src.loc != TileType.Vec and tmp is None)):
            fix = f"print a tile in {' or '.join(places)}; all but Vec need a tensor as `tmp`"
            op.refuse("{} cannot print {}, a {} tile, like this", op.target, src, src.loc, fix=fix)
        region, title = op.region(src), op.state.name(src)
    else:
        region, title = global_access(op, src.view, src.layout), src.view.source.name
        if op.on_device and region.dtype not in F | INTS:
            op.refuse("{} cannot print {}", op.target, region.dtype, fix=f"use one of: {listed(F | INTS)}")
    op.steps.append(Order("barrier", (Pipe.ALL,)))
    if op.on_device and tmp is not None and isinstance(src, Tile) and src.loc != TileType.Vec:
        stage(op, tmp, src)
    op.steps.append(Host(partial(_show, title, region.dtype, format), (), (region,)))
