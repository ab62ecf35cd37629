"""What a device moves when a view and a valid size disagree, for a kernel that is run in spite of that.

PTO asserts that they agree only in a debug build. Otherwise it takes the number of bursts from the view, and their
length from the tile.
"""

from dataclasses import replace

from ptile.ir.expr import same
from ptile.ir.tensor import View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.views import PLAIN
from ptile.machine.enums import Layout, TileType


def in_bursts(op: CallContext, view: View, tile: Tile, storing: bool) -> View | None:
    """The view of the elements that are moved. None if the rules hold, or if this route is not modelled."""
    if not op.on_device or op.state.obeys_rules or view.layout != tile.spec.layout:
        return None
    is_in_vec = tile.loc == TileType.Vec
    if is_in_vec and (view.layout == Layout.ND or (view.layout == Layout.DN and same(view.padded()[0][4], 1))):
        return _lines(op, view, tile)
    if not op.is_forced:
        return None
    if is_in_vec and view.layout == Layout.NZ and storing:
        return _strips(op, view, tile)
    is_one_line = view.layout in PLAIN and 1 in tile.shape
    return view if op.on_a2a3 and tile.loc == TileType.Mat and is_one_line and not storing else None


def _lines(op: CallContext, view: View, tile: Tile) -> View:
    """A burst is a line. A2A3 then skips the view's own gap between lines, and A5 goes by its stride."""
    (shape, strides), along = map(list, view.padded()), 3 if view.layout == Layout.DN else 4
    length = op.valid(tile)[along - 3]
    if op.on_a2a3:
        strides[7 - along] += length - shape[along]
    shape[along] = length
    if op.is_forced:
        strides[along] = 1
    return replace(view, shape=tuple(shape), strides=tuple(strides))


def _strips(op: CallContext, view: View, tile: Tile) -> View:
    """A burst is the valid rows of one column of fractals."""
    (outer, strips, fractals, height, width), (outer_stride, stride, *_) = view.padded()
    rows = op.valid(tile)[0]
    if op.on_a2a3:
        stride += (rows - fractals * height) * width
    return replace(view, shape=(outer, strips, 1, rows, width), strides=(outer_stride, stride, rows * width, width, 1))
