"""Instructions that join and part the columns of tiles."""

from ptile.ir.access import Access
from ptile.ir.expr import Value
from ptile.ir.tile import Tile
from ptile.isa.op import Op
from ptile.isa.table import declared_in, instruction, on, overloaded
from ptile.machine.dtypes import EVERY, FP4, NONE, STANDARD, F
from ptile.machine.enums import Pipe

ZIPPABLE = on(NONE, STANDARD, EVERY - FP4)


@overloaded(pipe=Pipe.V, dtypes=on(STANDARD, generic=EVERY - FP4))
def tconcat(op: Op, dst: Tile, src0: Tile, src1: Tile) -> None:
    """Puts the valid columns of `src1` after those of `src0`."""
    op.vector(dst, src0, src1)
    op.apart(dst, src1)
    rows = op.valid(dst)[0]
    start: Value = 0
    for src in (src0, src1):
        cols = op.valid(src)[1]
        op.copy(op.part(dst, rows, cols, 0, start), op.matching(src, rows, cols, dst))
        start = start + cols


def _alternate(op: Op, tile: Tile, rows: Value, first: int, count: Value) -> Access:
    """Every second column."""
    return op.region(tile).T.every_row(first, 2, count).T.sized(rows, count)


def _half_width(op: Op, model: Tile, outputs: tuple[Tile, Tile], sources: tuple[Tile, ...]) -> tuple[Value, Value]:
    op.vector(*outputs, *sources)
    op.apart(outputs[0], outputs[1], *sources)
    op.apart(outputs[1], *sources)
    rows, cols = op.valid(model)
    op.require(cols % 2 == 0, "operand", "{} has the odd valid width {}", model, cols, fix="make it even")
    return rows, cols // 2


@instruction(pipe=Pipe.V, dtypes=ZIPPABLE)
def tinterleave(op: Op, dst1: Tile, dst0: Tile, src1: Tile, src0: Tile) -> None:
    """Zips each row of `src0` with that of `src1`. The first half of the result goes to `dst0`, the rest to `dst1`.

    Note the order of the operands: 1 comes before 0. The valid width is even.
    """
    rows, half = _half_width(op, dst0, (dst0, dst1), (src0, src1))
    op.like(dst1, dst0)
    for phase, src in enumerate((src0, src1)):
        region = op.like(src, dst0)
        for dst, start in ((dst0, 0), (dst1, half)):
            op.copy(_alternate(op, dst, rows, phase, half), region.window(0, start, rows, half))


@overloaded(pipe=Pipe.V, dtypes=ZIPPABLE)
def tdeinterleave(op: Op, dst1: Tile, dst0: Tile, src1: Tile, src0: Tile) -> None:
    """The inverse of `tinterleave`: the even columns of `src0` and then of `src1` go to `dst0`, the odd to `dst1`.

    With one source, the results have half its width.
    """
    rows, half = _half_width(op, dst0, (dst0, dst1), (src0, src1))
    for src, start in ((src0, 0), (src1, half)):
        op.like(src, dst0)
        for phase, dst in enumerate((dst0, dst1)):
            op.copy(op.like(dst, dst0).window(0, start, rows, half), _alternate(op, src, rows, phase, half))


@tdeinterleave.form()
def _of_one_source(op: Op, dst1: Tile, dst0: Tile, src: Tile) -> None:
    rows, half = _half_width(op, src, (dst0, dst1), (src,))
    for phase, dst in enumerate((dst0, dst1)):
        op.copy(op.matching(dst, rows, half, src), _alternate(op, src, rows, phase, half))


@instruction(pipe=Pipe.V, dtypes=on(F))
def tpairreducesum(op: Op, dst: Tile, src: Tile) -> None:
    """`dst[i, k] = src[i, 2k] + src[i, 2k + 1]`, and zeros in the rest of the valid region. An odd last is dropped."""
    op.vector(dst, src)
    rows, cols = op.like(src, dst).shape
    half = cols // 2
    even, odd = (op.read(_alternate(op, src, rows, phase, half)) for phase in (0, 1))
    op.write(op.region(dst).sized(rows, half), even + odd)
    op.fill(op.region(dst).window(0, half, rows, cols - half), 0)


__all__ = declared_in(__name__)
