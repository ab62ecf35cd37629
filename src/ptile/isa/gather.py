"""Gathers and scatters within the vector buffer."""

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value
from ptile.ir.tile import Tile
from ptile.isa.op import Op
from ptile.isa.table import declared_in, on, overloaded
from ptile.machine.dtypes import EVERY, FP4, FP8, STANDARD, WIDE, sized
from ptile.machine.enums import GatherAxis, MaskPattern, Pipe, ScatterAxis, TileType


def _selected(op: Op, tile: Tile, pattern: MaskPattern, by_column: bool, count: Value) -> Access:
    """`count` of the rows, or of the columns, that the pattern picks from the tile."""
    if tile.spec.boxed and tile.spec.box[by_column] % pattern.period and (by_column or tile.spec.layout != "NZ"):
        op.refuse("{} does not divide the fractals of {}", pattern, tile, fix="use a tile without fractals")
    region = op.region(tile).T if by_column else op.region(tile)
    picked = region.every_row(pattern.phase, pattern.period, count)
    return picked.T if by_column else picked


@overloaded(pipe=Pipe.V, dtypes=on(STANDARD, WIDE, EVERY - FP4))
def tscatter(
    op: Op,
    dst: Tile,
    src: Tile,
    *,
    mask_pattern: MaskPattern | str = "P1111",
    axis: ScatterAxis | str = "SCATTER_ROW",
) -> None:
    """Spreads `src` over the positions that a mask pattern selects, and zeroes all the rest of `dst`.

    For a pattern of period p and phase q, `SCATTER_ROW` sets `dst[i, p*j + q]` and `SCATTER_COL` sets
    `dst[p*i + q, j]` from `src[i, j]`. `P1111` is a plain copy, which zeroes nothing.
    """
    op.vector(dst, src)
    pattern, (rows, cols) = MaskPattern(mask_pattern), op.valid(src)
    if pattern == MaskPattern.P1111:
        op.copy(op.like(dst, src), op.region(src))
        return
    op.apart(dst, src)
    by_column = axis == ScatterAxis.SCATTER_ROW
    count = cols if by_column else rows
    reach = (count - 1) * pattern.period + pattern.phase + 1
    op.part(dst, *((rows, reach) if by_column else (reach, cols)))
    op.fill(op.storage(dst), 0)
    op.copy(_selected(op, dst, pattern, by_column, count).sized(rows, cols), op.region(src))


@overloaded(pipe=Pipe.V, dtypes=on(sized(16, 32), WIDE | FP8, EVERY - FP4))
def tgather(
    op: Op,
    dst: Tile,
    src: Tile,
    *,
    mask_pattern: MaskPattern | str = "P1111",
    axis: GatherAxis | str = "GATHER_ROW",
) -> None:
    """Collects the positions of `src` that a mask pattern selects: the inverse of `tscatter`.

    `GATHER_COL` sets `dst[i, j] = src[p*i + q, j]`. `GATHER_ROW` takes `src[i, p*j + q]`, and packs all rows one after
    another into the storage of `dst`, whatever its own width. Only the element sizes must agree.
    """
    op.vector(src)
    op.placed(dst, TileType.Vec, "ND")
    if dst.spec.dtype.bits != src.spec.dtype.bits:
        op.dtype(dst, src)
    pattern, by_column = MaskPattern(mask_pattern), axis == GatherAxis.GATHER_ROW
    count = (op.valid(src)[by_column] + (pattern.period - 1 - pattern.phase)) // pattern.period
    picked = _selected(op, src, pattern, by_column, count)
    rows, cols = picked.shape
    if not by_column:
        op.copy(op.part(dst, rows, cols), picked)
        return
    room = op.storage(dst)
    message = "{} elements are selected, and {} holds {}"
    op.require(
        rows * cols <= room.cols.count,
        "out-of-bounds",
        message,
        rows * cols,
        dst,
        room.cols.count,
        fix="use a larger tile",
    )
    op.copy(Access(room.space, room.dtype, room.base, Axis(rows, (cols,)), Axis(cols, (1,)), dst), picked)


__all__ = declared_in(__name__)
