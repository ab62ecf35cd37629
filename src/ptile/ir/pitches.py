"""How far apart an access takes the parts of a matrix to lie, in one form for every layout.

A *line* is a row, or a column where the elements of a column are adjacent. So a layout and its transpose, such as NZ
and ZN, have the same pitches. A *block* is the part of a line that one fractal holds, or 32 bytes of it without
fractals. A *band* is 16 lines.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, all_of, any_of, same, select
from ptile.ir.program import TileDecl
from ptile.ir.steps import Await, ExpandedCall, Require, Signal
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import BLOCK

BAND = 16
_FIELD = 1 << 26  # more than any pitch in a slot


class Pitches(NamedTuple):
    """The bits from one block of a line to the next, from line to line, and from band to band.

    A pitch is 0 if the access never takes that step. Then it agrees with any other, which is why tiles of different
    types can share bytes where, say, each has only one fractal.
    """

    block: Value
    line: Value
    band: Value


def agree(first: Iterable[Value], second: Iterable[Value]) -> Value:
    """Whether each pair of distances is equal, or has a 0."""
    return all_of(*(any_of(own == 0, others == 0, own == others) for own, others in zip(first, second)))


class ItemSignal(Signal):
    """Announces an item of a FIFO, and carries its `item_layout`."""

    layout: Value = 0


class ItemAwait(Await):
    """Waits for an item of a FIFO, and stops the run if that comes with another `layout`."""

    layout: Value = 0


def pitches_of(access: Access, whether_taken: bool = True) -> Pitches | None:
    """None for an access that is not a matrix in one of the layouts of tiles, such as a broadcast.

    Without `whether_taken`, a step that the access may take at run time counts as taken.
    """
    lines, along = map(_without_repeats, _as_matrix(access))
    if not same(along.strides[0], 1):
        lines, along = along, lines
    if not same(along.strides[0], 1) or same(lines.strides[0], 0) or max(len(lines.sizes), len(along.sizes)) > 1:
        return None

    def if_crossed(axis: Axis, size: Value, pitch: Value) -> Value:
        crosses = axis.start % size + axis.count > size
        return select(crosses if whether_taken else crosses is not False, pitch, 0) * access.dtype.bits

    per_block = BLOCK * 8 // access.dtype.bits
    block = if_crossed(along, *((along.sizes[0], along.strides[1]) if along.sizes else (per_block, per_block)))
    height, step = (lines.sizes[0], lines.strides[1]) if lines.sizes else (BAND, BAND * lines.strides[0])
    return Pitches(block, if_crossed(lines, 1, lines.strides[0]), if_crossed(lines, height, step))


def takes_part(issue: ExpandedCall, access: Access, tile: TileDecl | None) -> bool:
    """Whether an access to a tile must agree with others, outside a FIFO.

    That holds for fractals, for the rows into which FIX turns them, and for two tiles that stand for one matrix.
    """
    if access.tile is None:
        return False
    from_product = issue.pipe is Pipe.FIX and access.tile.loc == TileType.Vec
    return access.tile.spec.boxed or from_product or bool(tile and tile.keeps_pitch)


def item_layout(item: Access) -> Value:
    """One number for the pitches and the element size of a FIFO's item, which the scheduler can pass on quickly."""
    block, line, _ = pitches_of(item) or Pitches(0, 0, 0)
    return select(item.is_empty, 0, (item.dtype.bits * _FIELD + block) * _FIELD + line)


def layouts_agree(first: int, second: int) -> bool:
    fields = ([layout // _FIELD**place % _FIELD for place in range(3)] for layout in (first, second))
    return bool(agree(*fields))


def _as_matrix(access: Access) -> tuple[Axis, Axis]:
    """An indexed step may take each block of a tile with fractals for a row. This puts the blocks side by side."""
    rows, cols = access.rows, access.cols
    if not (access.tile and access.tile.spec.boxed and rows.sizes and not cols.sizes and same(cols.strides, (1,))):
        return rows, cols
    along = Axis(rows.sizes[0] * cols.count, (1, rows.strides[0]), (cols.count,))
    return Axis(rows.count // rows.sizes[0], rows.strides[1:], rows.sizes[1:]), along


def _without_repeats(axis: Axis) -> Axis:
    """An MX scale serves several elements in a row, and counts once."""
    if not axis.sizes or not same(axis.strides[0], 0):
        return axis
    return Axis((axis.count + axis.sizes[0] - 1) // axis.sizes[0], axis.strides[1:], axis.sizes[1:])


_AS_THE_PRODUCT = 'declare it with compact="Normal", and give it the valid size of the product while it is filled'
_AS_THE_WRITER = "give it the layout and shape of the tile that wrote it, and make all the rows of NZ valid"
PITCH_FIXES = {
    "Left": f"{_AS_THE_PRODUCT}; a tgemv needs a Left of one row, and an f32 Left from a ZN tile needs k_aligned=True",
    "Right": _AS_THE_PRODUCT,
    "ScaleLeft": _AS_THE_PRODUCT,
    "ScaleRight": _AS_THE_PRODUCT,
    "Acc": 'give the accumulator M rows, rounded up to 16; a store also takes compact="Normal" with M valid rows',
    "Mat": _AS_THE_WRITER,
    "Vec": _AS_THE_WRITER,
    "FIFO": "pop a tile with the dtype, layout and shape of the one that is pushed, halved or doubled by the split",
}


def agreement(holds: Value, place: str, name: str) -> Require:
    """The test that the instruction `name` reads a buffer, or a FIFO, as it was written."""
    message = (
        f"{name}: the {place} tile was written with another pitch than it is read with, so a device computes with"
        " the wrong elements"
    )
    return Require(holds, "operand", message, (), PITCH_FIXES[place])
