"""What the instructions that take indices share."""

from ptile.ir import formulas
from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, maximum
from ptile.ir.formulas import Formula
from ptile.ir.indexed_steps import Gather, Verify
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.machine.dtypes import INTS, LONGS, DType, DTypes, i32, i64, u32, unsigned
from ptile.machine.enums import TileType

WORDS = frozenset({i32, u32})
FIRST_ROW = formulas.const(0, i64)


def index_tile(op: CallContext, tile: Tile, on_device: DTypes = WORDS, *layouts: str) -> DType:
    """Checks a tile of indices, and returns its dtype. `generic` takes any integer type."""
    op.placed(tile, TileType.Vec, *(layouts or ("ND",)))
    return op.dtype(tile, among=on_device if op.on_device else INTS | LONGS)


def verified(
    op: CallContext, index: Formula, shape: tuple[Value, Value], limit: Value, holder: str, what: str, fix: str
) -> Formula:
    """The indices as i64, once none is outside 0 to `limit`. `what` ends the sentence, and may show `$limit`."""
    index = index.convert(i64)
    message = f"{op.name}: {holder} holds $index at $position, and {what}"
    op.steps.append(Verify(shape, index, limit, message, fix))
    return index


def gather(
    op: CallContext, dst: Access, table: Access, row: Formula, col: Formula | None, otherwise: Formula | None = None
) -> None:
    """Copies bits. Where the indices lie outside the table, the result is zero unless `otherwise` is given."""
    if otherwise is None:
        otherwise = formulas.const(0, unsigned(dst.dtype.bits)).bitcast(dst.dtype)
    op.steps.append(Gather(table.viewed_as(dst.dtype), dst.shape, row, col, dst, otherwise))


def one_for_each_row(op: CallContext, tile: Tile, rows: Value) -> Access:
    """The first elements of the tile's storage, as a column."""
    line = op.storage(tile)
    message = "{} holds {} elements, and one is needed for each of {} rows"
    op.require(rows <= line.cols.count, "out-of-bounds", message, tile, line.cols.count, rows, fix="use a larger tile")
    return line.sized(1, rows).T


def in_blocks(region: Access, width: int, count: Value) -> Access:
    """The first `count` blocks of `width` adjacent columns in each row, as one row for each block."""
    rows = region.rows
    strides = (region.cols.offset(width), *rows.strides)
    blocks = Axis(rows.count * count, strides, (maximum(count, 1), *rows.sizes))
    return Access(region.space, region.dtype, region.base, blocks, Axis(width, (1,)), region.tile)
