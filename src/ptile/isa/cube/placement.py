"""Where a device really puts, and looks for, the elements of a tile with fractals.

The instructions around the cube each work out a pitch in their own way, and some ignore the tile's type. Their steps
follow the device. So a writer and a reader that disagree have steps with different `ir.pitches.Pitches`, which the
checker reports, and those that agree give the right values whatever the types are.
"""

from dataclasses import replace

from ptile.ir.access import Access, Axis, packed_shape, tile_access
from ptile.ir.expr import Value, any_of, ceil_to, minimum
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A5, DEVICES, Rule
from ptile.machine.dtypes import f32
from ptile.machine.enums import CompactMode, TileType

Shape = tuple[Value, Value]

SAME_PITCH = Rule(
    DEVICES,
    "npu/{}/TMatmul.hpp",
    "A product takes the pitches of its operands, of any scales and of its result from M, K and N, whatever the types"
    " of the tiles are. The instructions that fill the operands, and those that read the result, must use the same"
    " pitches.",
    'declare the tiles with compact="Normal", and give them the valid sizes of the product',
    None,
    inferred=True,
)
ROOM_TO_REPACK = Rule(
    A5,
    "npu/{}/TMov.hpp",
    "An NZ tile that is filled from `Vec` gets the pitch of its valid rows, rounded up to 16. It has that many rows,"
    " unless it is valid in only one column of fractals.",
    "round its rows up to a multiple of 16",
    None,
)


def laid_out(op: CallContext, tile: Tile, stored: Shape) -> Access:
    """The valid region, with the pitch of a tile of the `stored` shape. `generic` always has the tile's own pitch."""
    return tile_access(tile, op.addr(tile), op.valid(tile), stored if op.on_device else None)


def packed(op: CallContext, tile: Tile, rows: Value, cols: Value) -> Access:
    """So many rows and columns, whose fractals lie together as they do in a compact tile."""
    return laid_out(op, tile, packed_shape(tile.spec, (rows, cols))).sized(rows, cols)


def aligns_k(op: CallContext, *operands: Tile) -> bool:
    """Whether A2A3 rounds K up to two fractals of f32."""
    return op.on_a2a3 and any(tile.spec.k_aligned and tile.spec.dtype is f32 for tile in operands)


def left_operand(op: CallContext, a: Tile, b: Tile, m: Value, k: Value, one_row: bool) -> Access:
    """What a product reads of `a`. The row of a `tgemv` is dense, and a `tmatmul` has fractals of 16 rows."""
    region, width = packed(op, a, m, ceil_to(k, 16) if aligns_k(op, a, b) else k).sized(m, k), a.spec.box[1]
    if op.on_device and one_row:
        return replace(region, cols=Axis(k, (1, width), (width,)))
    return region


def filled_shape(op: CallContext, dst: Tile, src: Tile, extracting: bool) -> Shape:
    """The shape by which a move from `Mat` lays out a `Left` or `Right` tile, and which it fills."""
    spec, (rows, cols) = dst.spec, op.valid(dst)
    turned = src.spec.boxed and src.spec.slayout != spec.slayout
    packs_bytes = turned and spec.dtype.bits <= 8 and not (op.on_a2a3 and extracting and spec.loc == TileType.Left)
    if spec.compact != CompactMode.Normal and not packs_bytes:
        return spec.stored
    if spec.loc == TileType.Left and op.on_a2a3 and spec.dtype is f32 and (turned or aligns_k(op, dst)):
        cols = ceil_to(cols, 16)
    return packed_shape(spec, (rows, cols))


def drained(op: CallContext, dst_loc: str, dst_layout: str, src: Tile, instruction: str) -> Access:
    """The valid region of an accumulator, as a `tmov`, `textract` or `tinsert` into such a tile reads it."""
    if src.spec.rows == 1 or (op.on_a5 and instruction == "textract" and dst_loc == TileType.Vec):
        return op.region(src)
    by_capacity = op.on_a2a3 or dst_layout == "NZ" or instruction == "textract"
    if by_capacity or (instruction == "tmov" and op.has_static_valid(src, 0)):
        return laid_out(op, src, src.spec.stored)
    return packed(op, src, *op.valid(src))


def repacked(op: CallContext, dst: Tile) -> Access:
    """The valid region of an NZ tile, as A5 writes it from `Vec`: with the pitch of its valid rows, compact or not."""
    (rows, cols), (height, width) = op.valid(dst), dst.spec.stored
    if not op.on_a5:
        return op.region(dst)
    pitch = ceil_to(rows, 16) + (dst.spec.compact == CompactMode.RowPlusOne)
    fits = any_of(pitch <= height, cols <= dst.spec.box[1])
    ROOM_TO_REPACK.demand(op, fits, "the pitch is {} rows, and {} has {}", pitch, dst, height)
    return laid_out(op, dst, (minimum(pitch, height), width))
