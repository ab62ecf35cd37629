"""Instructions that make values out of positions: sequences, triangles and random numbers."""

from ptile.ir import lanes
from ptile.ir.expr import Value, maximum, minimum
from ptile.ir.lanes import COL, ROW
from ptile.ir.tile import Tile
from ptile.isa.formats import convert
from ptile.isa.op import Op
from ptile.isa.table import declared_in, instruction, on
from ptile.machine.dtypes import BYTES, INTS, WIDE, F, i32, i64, sized
from ptile.machine.enums import Pipe


@instruction(pipe=None, dtypes=on(sized(16, 32), INTS - BYTES))
def tci(op: Op, dst: Tile, start: Value, tmp: Tile | None = None, *, descending: bool = False) -> None:
    """Fills the first row with `start + j`, or with `start - j`.

    It runs on S without `tmp`, and on V with it, so the flags around it differ. A2A3 needs 768 bytes of `tmp` for a
    32-bit dtype, and 1792 for a 16-bit one.
    """
    op.pipe = Pipe.S if tmp is None else Pipe.V
    dtype = op.vector(dst)
    if op.on_device and dst.spec.rows != 1:
        op.refuse("{} has {} rows, and {} needs one", dst, dst.spec.rows, op.target, fix="follow it with tcolexpand")
    if op.on_a2a3:
        op.scratch(tmp, 768 if dtype.bits == 32 else 1792, dst)
    first = op.scalar(start, i64 if dtype.is_float else dtype)
    step = COL.convert(first.dtype)
    op.write(op.region(dst).sized(1, op.valid(dst)[1]), first - step if descending else first + step)


@instruction(pipe=Pipe.V, dtypes=on(F | INTS - BYTES, WIDE))
def ttri(op: Op, dst: Tile, diagonal: Value = 0, *, upper: bool = False) -> None:
    """1 where `j <= i + diagonal`, or with `upper` where `j >= i + diagonal`, and 0 elsewhere."""
    dtype = op.vector(dst)
    edge = ROW + lanes.scalar(minimum(maximum(diagonal, -dst.spec.rows), dst.spec.cols)).convert(i32)
    one, zero = (convert(lanes.const(value, i32), dtype) for value in (1, 0))
    op.write(op.region(dst), lanes.where(edge <= COL if upper else edge >= COL, one, zero))


__all__ = declared_in(__name__)
