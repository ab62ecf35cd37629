"""Transposition."""

from typing import TYPE_CHECKING

from ptile.ir.expr import ceil_to
from ptile.ir.tile import Tile
from ptile.isa.op import Op
from ptile.isa.table import declared_in, instruction, on
from ptile.machine.dtypes import EVERY, FP4, sized
from ptile.machine.enums import Pipe
from ptile.machine.targets import BLOCK

_LONGEST_ROW = 255 * BLOCK  # in bytes, that A2A3 transposes with vector operations


@instruction(pipe=Pipe.V, dtypes=on(sized(8, 16, 32), generic=EVERY - FP4))
def ttrans(op: Op, dst: Tile, src: Tile, tmp: Tile | None = None) -> None:
    """`dst[j, i] = src[i, j]`, over the valid region of `src`. On a device it does not work in place.

    On A2A3, `tmp` holds the result with its rows rounded up to 16 elements, or to 32 bytes. If the rows of `dst` are
    no multiple of that, the device copies single elements instead, and needs no `tmp`.
    """
    dtype, (rows, cols) = op.vector(dst, src), op.valid(src)
    if op.on_device:
        op.apart(dst, src)
    unit, size = max(dtype.per_block, 16), dtype.bits // 8
    if op.on_a2a3 and dst.spec.cols % unit == 0 and src.spec.cols * size <= _LONGEST_ROW:
        op.scratch(tmp, cols * ceil_to(rows, unit) * size, dst, src)
    op.copy(op.part(dst, cols, rows), op.region(src).T)


if not TYPE_CHECKING:
    __all__ = declared_in(__name__)
