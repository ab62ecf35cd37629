"""The bytes that a device touches beyond an instruction's valid regions: rows of scratch, and the ends of blocks."""

from dataclasses import replace

from ptile.ir.access import Access, Axis, flat
from ptile.ir.expr import Value, all_of, any_of, ceil_to, maximum, minimum, same, select
from ptile.ir.steps import Reach, Scratch, Step
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.views import global_access
from ptile.machine.dtypes import u8
from ptile.machine.targets import REPEAT, Target


def row_bytes(tile: Tile) -> int:
    return tile.spec.cols * tile.spec.dtype.bits // 8


def scratch_rows(
    op: CallContext,
    tmp: Tile | None,
    rows: Value,
    width: Value,
    *operands: Tile,
    pitch: int | None = None,
    kept: Value | None = None,
) -> None:
    """The device overwrites `width` bytes in each of `rows` rows of `tmp`, which it takes to be `pitch` bytes apart.

    Where only the first `kept` bytes of a row outlive the work on that row, the rest may run on into the next.
    """
    if tmp is None:
        return
    pitch, kept = pitch or row_bytes(tmp), width if kept is None else kept
    step = select(kept <= pitch, pitch, width)  # what a large enough tile would have
    op.reserve(tmp, select(all_of(rows > 0, width > 0), (rows - 1) * step + width, 0), *operands)
    message = "the scratch tile {} has rows of {} bytes, and {} needs {}"
    fits = any_of(rows <= 1, kept <= pitch)
    op.require(fits, "operand", message, tmp, pitch, op.target, kept, fix="give it the shape of the source")
    spoil(op, Access(tmp.loc, u8, op.addr(tmp), Axis(rows, (pitch,)), Axis(width, (1,)), tmp))


def scratch_like(op: CallContext, tmp: Tile | None, model: Tile, *operands: Tile) -> None:
    """The device keeps a value in `tmp` for each valid element of `model`, in the same row."""
    rows, cols = op.valid(model)
    scratch_rows(op, tmp, rows, cols * (model.spec.dtype.bits // 8), *operands)


def overrun(op: CallContext, tmp: Tile, start: Value, length: Value) -> list[Step]:
    """`length` bytes of junk from byte `start` of a tile, which may pass its end. See `overrunning`."""
    first, capacity = op.addr(tmp) + start, op.target.capacity[tmp.loc]
    inside = maximum(minimum(length, capacity - first), 0)
    return [Reach(tmp.loc, minimum(first + length, capacity)), Scratch(flat(tmp.loc, u8, first, inside, tmp))]


def stage(op: CallContext, scratch: GlobalTensor, tile: Tile, by_scalar: bool = False) -> None:
    """All of a tile's bytes pass through the start of a tensor in global memory, perhaps by scalar stores."""
    room, name = global_access(op, scratch.view), scratch.view.source.name
    held = room.rows.count * room.cols.count * room.dtype.bits // 8
    message = "the scratch tensor `{}` has {} bytes, and {} needs the {} of {}"
    values = name, held, op.target, tile.nbytes, tile
    op.require(held >= tile.nbytes, "operand", message, *values, fix="give it the shape of the tile")
    count, width = tile.nbytes * 8 // room.dtype.bits, maximum(room.cols.count, 1)
    for area in (replace(room, cached=True), room) if by_scalar else (room,):
        spoil(op, area.sized(count // width, width))
        spoil(op, area.window(count // width, 0, 1, count % width))


def spoil(op: CallContext, area: Access) -> None:
    """The device leaves values of no meaning here."""
    if area.is_empty is not True:
        op.steps.append(Scratch(area))


def spill(op: CallContext, written: Access, rows: Value, cols: Value) -> None:
    """The device goes on beyond what is `written`, up to so many rows and columns."""
    height, width = written.shape
    spoil(op, written.window(0, width, height, cols - width))
    spoil(op, written.window(height, 0, rows - height, cols))


def spill_to_block(op: CallContext, written: Access, when: Value = True) -> None:
    """A2A3 writes these rows in whole blocks of 32 bytes."""
    _spill_to(op, written, written.dtype.per_block, when)


def spill_to_repeat(op: CallContext, tile: Tile, cols: Value) -> None:
    """After `cols` columns of each valid row, the device goes on to the end of its 256 bytes, or of the row."""
    end = minimum(ceil_to(cols, REPEAT * 8 // tile.spec.dtype.bits), tile.spec.cols)
    spoil(op, op.region(tile).window(0, cols, op.valid(tile)[0], end - cols))


def rounded_rows(target: Target, dst: Tile, **_: object) -> int:
    """For `overrunning`, where A5 may go on to the end of 256 bytes in the last row of `dst`."""
    return dst.nbytes + (-row_bytes(dst) % REPEAT if target.name == "a5" else 0)


def overrun_last_row(op: CallContext, dst: Tile, cols: Value) -> None:
    """The last valid row is written over so many columns, which may be more than it holds."""
    rows, size = op.valid(dst)[0], dst.spec.dtype.bits // 8
    length = select(rows > 0, maximum(cols - dst.spec.cols, 0), 0) * size
    if row_bytes(dst) % REPEAT and not same(length, 0):
        op.steps += overrun(op, dst, rows * row_bytes(dst), length)


def spill_to_pair(op: CallContext, written: Access) -> None:
    """A2A3 handles the bits of bytes as 16-bit units, so it writes one more after an odd number of them."""
    _spill_to(op, written, 16 // written.dtype.bits, True)


def _spill_to(op: CallContext, written: Access, unit: int, when: Value) -> None:
    rows, cols = written.shape
    if op.on_a2a3 and unit > 1:
        spoil(op, written.window(0, cols, select(when, rows, 0), -cols % unit))


def destroy(op: CallContext, src: Tile, dst: Tile) -> None:
    """The device has worked in the valid region of `src`, unless the result has since taken its place."""
    rows, cols = op.valid(src)
    spoil(op, op.region(src).sized(rows * (op.overlap(dst, src) ^ True), cols))
