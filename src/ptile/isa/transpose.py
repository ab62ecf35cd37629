"""Transposition."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ptile.ir.access import Axis
from ptile.ir.expr import ceil_to
from ptile.ir.tile import Tile
from ptile.isa.op import Op
from ptile.isa.table import declared_in, instruction, on
from ptile.machine.dtypes import EVERY, FP4, sized
from ptile.machine.enums import Pipe
from ptile.machine.targets import BLOCK

_LONGEST_ROW = 255 * BLOCK  # in bytes, that A2A3 transposes with vector operations
_FORWARD = (("NCHW", "NC1HWC0"), ("NC1HWC0", "FRACTAL_Z"))
_CHANGES = {"a5": _FORWARD} | dict.fromkeys(("a2a3", "generic"), (*_FORWARD, ("NC1HWC0", "NCHW")))


@instruction(pipe=Pipe.V, dtypes=on(sized(8, 16, 32), generic=EVERY - FP4))
def ttrans(op: Op, dst: Tile, src: Tile, tmp: Tile | None = None) -> None:
    """`dst[j, i] = src[i, j]`, over the valid region of `src`. On a device it does not work in place.

    On A2A3, `tmp` holds the result with its rows rounded up to 16 elements, or to 32 bytes. If the rows of `dst` are
    no multiple of that, the device copies single elements instead, and needs no `tmp`.

    Between two `pt.ConvTile`s it changes the layout: NCHW to NC1HWC0 and (not on A5) back, where C is C1 * C0, or
    NC1HWC0 to FRACTAL_Z, which leaves the filters from N up to N1 * 16 as they were.
    """
    dtype, (rows, cols) = op.vector(dst, src), op.valid(src)
    if op.on_device:
        op.apart(dst, src)
    if dst.spec.conv or src.spec.conv:
        _change_layout(op, dst, src, tmp)
        return
    unit, size = max(dtype.per_block, 16), dtype.bits // 8
    if op.on_a2a3 and dst.spec.cols % unit == 0 and src.spec.cols * size <= _LONGEST_ROW:
        op.scratch(tmp, cols * ceil_to(rows, unit) * size, dst, src)
    op.copy(op.part(dst, cols, rows), op.region(src).T)


def _change_layout(op: Op, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    dtype, new, old = src.spec.dtype, dst.spec.conv, src.spec.conv
    if new is None or old is None or (old.layout, new.layout) not in _CHANGES[op.target.name]:
        fix = f"give two ConvTiles: {', '.join(' to '.join(pair) for pair in _CHANGES[op.target.name])}"
        op.refuse("{} has no change of layout from {} to {}", op.target, src, dst, fix=fix)
    forward = new.layout == "NC1HWC0"
    blocked, other = (new, old) if forward else (old, new)
    (images, blocks, height, width), c0 = blocked.shape, dtype.per_block
    area = height * width
    filters = other.layout == "FRACTAL_Z"
    wanted = (blocks * area, -(-images // 16), 16, c0) if filters else (images, blocks * c0, height, width)
    if other.shape != wanted:
        shapes = (src, old.dimensions(dtype), dst, new.dimensions(dtype))
        op.refuse("{} is {} and {} is {}", *shapes, fix=f"give the {other.layout} tile the shape {wanted}")
    out, source = op.storage(dst), op.storage(src)
    if filters:
        length = blocks * area * c0
        source = replace(source, rows=Axis(images, (length,)), cols=Axis(length, (1,)))
        op.copy(replace(out, rows=Axis(images, (c0,)), cols=Axis(length, (1, wanted[1] * 16 * c0), (c0,))), source)
        return
    rows, cols = (c0, area) if forward else (area, c0)  # each image has a matrix to transpose for each block
    if op.on_a2a3 and cols * dtype.bits // 8 <= _LONGEST_ROW:
        op.scratch(tmp, cols * ceil_to(rows, max(c0, 16)) * dtype.bits // 8, dst, src)
    count = images * blocks * cols
    source = replace(source, rows=Axis(count, (1, rows * cols), (cols,)), cols=Axis(rows, (cols,)))
    op.copy(replace(out, rows=Axis(count, (rows,)), cols=Axis(rows, (1,))), source)


if not TYPE_CHECKING:
    __all__ = declared_in(__name__)
