"""The scalar pipe: a tile's address and valid size, and single elements."""

from dataclasses import replace
from typing import cast

from ptile.errors import Kind
from ptile.ir.access import Access
from ptile.ir.expr import Number, Value, all_of
from ptile.ir.formulas import load
from ptile.ir.steps import Flush, Map, Order, Read
from ptile.ir.tensor import ArrayParam, GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.spelling import NO_FUNCTION, CppSpelling
from ptile.isa.declare.table import instruction
from ptile.isa.declare.views import global_access
from ptile.isa.numerics.formats import convert
from ptile.machine.dtypes import f64, i64
from ptile.machine.enums import BLayout, Pipe, TileType
from ptile.machine.layouts import round_up
from ptile.machine.targets import BLOCK

_SUBVIEW_INDICES = 1 << 16


@CppSpelling(by_hand=True)
@instruction(pipe=Pipe.S, moves=("tile",), role="tile state")
def tassign(op: CallContext, tile: Tile, addr: Value) -> None:
    """Puts a tile at a byte address in its buffer. No data moves."""
    op.move(tile, addr)


@NO_FUNCTION
@instruction(pipe=Pipe.S, resizes=("tile",), role="tile state")
def set_valid(op: CallContext, tile: Tile, rows: Value, cols: Value) -> None:
    """Sets the size of a tile's valid region."""
    op.resize(tile, rows, cols)


@instruction(pipe=Pipe.S, moves=("dst",), role="tile state")
def treshape(op: CallContext, dst: Tile, src: Tile) -> None:
    """Makes `dst` another view of the bytes of `src`."""
    unit = BLOCK if dst.spec.conv or src.spec.conv else 1  # a ConvTile may end inside a block
    same_size = round_up(dst.nbytes, unit) == round_up(src.nbytes, unit)
    if dst.loc != src.loc or not same_size or (op.on_device and dst.spec.boxed != src.spec.boxed):
        fix = "give both the same buffer and size in bytes, and fractals in both or neither"
        op.refuse("{} ({}) cannot be a view of {} ({})", dst, dst.spec, src, src.spec, fix=fix)
    op.state.set(dst, "addr", op.addr(src))


@instruction(pipe=Pipe.S, moves=("dst",), role="tile state")
def tsubview(op: CallContext, dst: Tile, src: Tile, row_idx: Value, col_idx: Value) -> None:
    """Makes `dst` a view that starts at an element of `src`.

    `dst` keeps its own pitch, so give it the width of `src`, or one row. The offset ignores fractals.
    """
    spec = src.spec
    if dst.loc != src.loc:
        op.refuse("{} is in {} and {} in {}", dst, dst.loc, src, src.loc, fix="give both the same buffer")
    inside = all_of(row_idx >= 0, row_idx < spec.rows, col_idx >= 0, col_idx < spec.cols)
    message, fix = "({}, {}) lies outside {}, which holds {}x{}", "start the view inside the tile"
    op.require(inside, "out-of-bounds", message, row_idx, col_idx, src, *src.shape, fix=fix)
    if op.on_device and max(src.shape) > _SUBVIEW_INDICES:
        message, fix = "({}, {}) does not fit 16-bit indices", "treshape the source into more rows"
        op.require(
            all_of(row_idx < _SUBVIEW_INDICES, col_idx < _SUBVIEW_INDICES),
            "operand",
            message,
            row_idx,
            col_idx,
            fix=fix,
        )
    offset = row_idx * spec.cols + col_idx if spec.blayout == BLayout.RowMajor else col_idx * spec.rows + row_idx
    if spec.dtype.bits < 8:
        op.require(offset % 2 == 0, "alignment", "a view cannot start inside a byte", fix="start at an even element")
    op.move(
        dst, op.addr(src) + (offset * (spec.dtype.bits // 8) if spec.dtype.bits >= 8 else offset // 2), is_view=True
    )


# The rest are spelled with attributes and subscripts in Python.


@NO_FUNCTION
@instruction(pipe=Pipe.S, result="int", role="tile state")
def get_valid(op: CallContext, tile: Tile, axis: int) -> None:
    """`tile.valid[axis]`."""
    op.answer = op.valid(tile)[axis]


def read_element(op: CallContext, element: Access) -> None:
    """Makes one element the result of the instruction."""
    assert op.result is not None
    op.steps.append(Read(op.result, convert(load(element), f64 if element.dtype.is_float else i64)))


def _element(op: CallContext, tile: Tile, row: Value, col: Value) -> Access:
    op.placed(tile, TileType.Vec)
    return op.part(tile, 1, 1, row, col)


@NO_FUNCTION
@instruction(pipe=Pipe.S, role="element")
def get_value(op: CallContext, tile: Tile, row: Value, col: Value) -> None:
    """`tile[row, col]`."""
    read_element(op, _element(op, tile, row, col))


@NO_FUNCTION
@instruction(pipe=Pipe.S)
def set_value(op: CallContext, tile: Tile, row: Value, col: Value, value: Number) -> None:
    """`tile[row, col] = value`."""
    op.write(_element(op, tile, row, col), op.scalar(value, tile.spec.dtype))


def _flush(view: View) -> Flush:
    assert isinstance(view.source, ArrayParam)
    return Flush(view.source, view.offset * view.dtype.bits // 8)


@NO_FUNCTION
@instruction(pipe=Pipe.S, role="element")
def load_scalar(op: CallContext, src: GlobalTensor, cached: bool = False) -> None:
    """`tensor[i, j]`. Unless it is `cached`, as a plain load of C++ or `.pto` is, it flushes its line first."""
    element = replace(global_access(op, src.view), cached=True)
    if not (cached and op.on_device):
        op.steps.append(_flush(src.view))
    read_element(op, element)


@NO_FUNCTION
@instruction(pipe=Pipe.S)
def store_scalar(op: CallContext, dst: GlobalTensor, value: Number, cached: bool = False) -> None:
    """`tensor[i, j] = value`. Unless it is `cached`, it flushes its line before and after."""
    element, flush = replace(global_access(op, dst.view), cached=op.on_device), [] if cached else [_flush(dst.view)]
    op.steps += [*flush, Map(element, op.scalar(value, element.dtype)), *flush]


@NO_FUNCTION
@instruction(pipe=Pipe.S, role="order")
def dcci(op: CallContext, view: GlobalTensor | None = None) -> None:
    """Flushes the scalar unit's cache: the 64-byte line of the view's first element, or without a view every line.

    Stores to a line are written back, and the next load fetches it anew. A subscript in a Python kernel flushes its own
    line, whereas the scalar loads and stores of a `.pto` or C++ kernel rely on this instruction.
    """
    op.steps.append(Flush() if view is None else _flush(view.view))


@NO_FUNCTION
@instruction(pipe=Pipe.S, role="order")
def dsb(op: CallContext, fence: bool = False) -> None:
    """Holds up the core until the flushes of `dcci` are complete. It does not wait for scalar writes to tiles.

    With `fence` it is the fence of `.pto`, which first drains a vector core's pipes. On any other core, it puts a
    barrier on each pipe that reaches global memory.
    """
    drained = (Pipe.ALL,) if op.state.core == "vector" else (Pipe.MTE2, Pipe.MTE3, Pipe.FIX)
    op.steps += [Order("barrier", (pipe,)) for pipe in (drained if fence else ())]
    op.steps.append(Order("barrier", (Pipe.S,), flushes=True))


@instruction(pipe=Pipe.S, role="check")
def check_multiple(op: CallContext, offset: Value, ratio: int) -> None:
    """`GlobalTensor(view, dtype=wider)` must start at a whole element."""
    message = "a view of a {} times wider dtype cannot start at element {}"
    op.require(offset % ratio == 0, "alignment", message, ratio, offset, fix=f"start at a multiple of {ratio}")


@instruction(pipe=Pipe.S, role="check")
def check_index(op: CallContext, index: Value, length: int) -> None:
    """`items[index]`, on a list or tuple, with a run-time index."""
    inside = (index >= -length) & (index < length)
    op.require(inside, "out-of-bounds", "the index {} is outside a list of {}", index, length, fix=f"use % {length}")


@instruction(pipe=Pipe.S, role="check")
def check_that(
    op: CallContext,
    condition: Value,
    message: str,
    fix: str,
    kind: str = "operand",
    name: str = "assert",
    values: tuple[Value, ...] | None = None,
) -> None:
    """`assert condition`, on a run-time value; or a library's check, whose message takes `values`."""
    op.name = name
    text, shown = ("{}", (message,)) if values is None else (message, values)
    op.require(condition != 0, cast(Kind, kind), text, *shown, fix=fix)


MOVES = frozenset(move.name for move in (tassign, treshape, tsubview))  # all that these do is give a tile an address

__all__ = ["dcci", "dsb", "set_valid", "tassign", "treshape", "tsubview"]
