"""Arg reductions, which find the position of the largest or the smallest value."""

from collections.abc import Callable

from ptile.ir.access import Access
from ptile.ir.expr import Value, any_of, ceil_to, maximum, minimum, select
from ptile.ir.formulas import COL, ROW, Formula, where
from ptile.ir.steps import Fold, Reduce
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import reduce
from ptile.isa.declare.footprints import scratch_rows
from ptile.isa.declare.handshakes import PARTLY, handshakes
from ptile.isa.declare.indexing import WORDS, index_tile
from ptile.isa.declare.rules import A2A3, A5, Rule
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.table import OverloadedInstruction, Support, named_after, obeying, on, overloaded, scratching
from ptile.machine.dtypes import ARITHMETIC, BY_NAME, BYTES, INTS, DType, F, i32, signed, sized, u16, u32
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import REPEAT


def _as_wide_as(dtype: DType, other: DType) -> DType:
    """A type of the other's width that holds every value of this one."""
    if dtype.bits == other.bits:
        return dtype
    return BY_NAME[f"f{other.bits}"] if dtype.is_float else signed(other.bits)


def _row_scratch(op: CallContext, src: Tile, tmp: Tile | None, with_value: bool) -> None:
    """A2A3 finds a pair of a value and an index for each repeat, and then the best of those, in up to three rounds.

    With one round the pairs of all rows lie together. With more, each row of `tmp` has the indices and the values of
    each round, and its last pair must stay until all rows are done.
    """
    (rows, cols), size, block = op.valid(src), src.spec.dtype.bits // 8, src.spec.dtype.per_block
    first = -(-cols * size // REPEAT)
    second = -(-first * size // REPEAT)
    values = ceil_to(2 * first, block)
    last = select(second > 1, ceil_to(first, block) + ceil_to(2 * second, block), values)
    width, kept = (select(first > 1, n * size, 0) for n in (maximum(values + first, last + second), last + 2))
    scratch_rows(op, tmp, rows, width, src, kept=kept)
    if with_value:
        op.scratch(tmp, select(first > 1, 0, rows * 2 * size))


def _column_scratch(op: CallContext, src: Tile, tmp: Tile | None, with_value: bool) -> None:
    """For a repeat of columns A2A3 keeps the row's number, the best values, and 16-bit indices that it will widen."""
    dtype = src.spec.dtype
    width = minimum(ceil_to(op.valid(src)[1], dtype.per_block) * (dtype.bits // 8), REPEAT)
    op.scratch(tmp, width * (3 if dtype.bits == 16 and not with_value else 2), src)


def _arg_reduce(
    op: CallContext, fold: Fold, axis: int, value: Tile | None, index: Tile, src: Tile, tmp: Tile | None
) -> None:
    dtype, (rows, cols) = op.vector(src), op.valid(src)
    layouts = ("ND", "DN") if axis else ("ND",)
    index_tile(op, index, WORDS if value is None else INTS & sized(dtype.bits, 32 if axis else dtype.bits), *layouts)
    length, others = (cols, rows) if axis else (rows, cols)
    message = "{} has no valid {} to choose from"
    fix = "skip the instruction for an empty tile"
    op.require(any_of(length > 0, others == 0), "operand", message, src, "columns" if axis else "rows", fix=fix)
    if op.on_a2a3:
        (_row_scratch if axis else _column_scratch)(op, src, tmp, value is not None)

    def result(tile: Tile) -> Access:
        return op.matching(tile, rows, None, src) if axis else op.matching(tile, None, cols, src)

    op.apart(index, src, value)
    out = result(index)
    if value is not None:
        op.placed(value, TileType.Vec, *layouts)
        op.dtype(value, src)
        op.apart(value, src)
    elif out.dtype.bits < dtype.bits:
        op.refuse("{} is narrower than the {} of {}", index, dtype, src, fix=f"use i{dtype.bits}")
    # The winning value comes first. Without a tile of its own it waits in that of the indices.
    if op.on_a2a3 and not axis:  # it compares unsigned integers as the floats with the same bits
        dtype = BY_NAME[f"f{dtype.bits}"]
    best = out.viewed_as(_as_wide_as(dtype, out.dtype)) if value is None else result(value).viewed_as(dtype)
    reduce(op, best, fold, axis, op.region(src).viewed_as(dtype))
    x = op.read(op.region(src).viewed_as(dtype))
    wins = x.eq(op.read(best.repeat_col(cols) if axis else best.repeat_row(rows)).convert(x.dtype))
    position = where(wins | x.ne(x) if dtype.is_float else wins, COL if axis else ROW, i32.highest)
    op.steps.append(Reduce(out, "min", axis, length, position, Formula("total", i32).convert(out.dtype)))


def arg_reduction(axis: int, dtypes: Support) -> Callable[[Callable[[], Fold]], OverloadedInstruction]:
    """The member returns its fold. A second form also gives the winning values."""

    def declare(member: Callable[[], Fold]) -> OverloadedInstruction:
        def index_only(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None = None) -> None:
            _arg_reduce(op, member(), axis, None, dst, src, tmp)

        def with_value(op: CallContext, dst_val: Tile, dst_idx: Tile, src: Tile, tmp: Tile | None) -> None:
            _arg_reduce(op, member(), axis, dst_val, dst_idx, src, tmp)

        declared = overloaded(pipe=Pipe.V, dtypes=dtypes)(named_after(member)(index_only))
        declared.form()(with_value)
        return scratching(ScratchOperand("src"))(declared)

    return declare


_ALONG_ROWS = on(ARITHMETIC, F | INTS - BYTES)
_DOWN_COLUMNS = on(F | {u16, u32}, F | INTS)


def _finds_index_by_scalar(op: CallContext, tiles: list[Tile], src: Tile) -> Value:
    results = tiles[: next(position for position, tile in enumerate(tiles) if tile is src)]
    in_rows = len(results) == 2 and any(tile.spec.cols != 1 for tile in results)
    return any_of(in_rows, op.valid(src)[1] * src.spec.dtype.bits > 8 * REPEAT)


_INDEX_BY_SCALAR = handshakes(
    A2A3,
    "npu/a2a3/TRowReduceIdxOps.hpp",
    "On rows of more than 256 bytes, or with `dst_val` unless both results are single columns",
    _finds_index_by_scalar,
    **PARTLY,
)


@obeying(_INDEX_BY_SCALAR)
@arg_reduction(1, _ALONG_ROWS)
def trowargmax() -> Fold:
    """The column of each row's first maximum, or first NaN. The form with `dst_val` needs `tmp`, which may be None."""
    return "max"


@obeying(_INDEX_BY_SCALAR)
@arg_reduction(1, _ALONG_ROWS)
def trowargmin() -> Fold:
    """The column of each row's first minimum, or first NaN. The form with `dst_val` needs `tmp`, which may be None."""
    return "min"


_OF_COLUMNS = (
    Rule(
        A5,
        "npu/a5/TColReduceIdx.hpp",
        "The form with `dst_val` does not take bytes.",
        "use tcolmax or tcolmin for the values",
        lambda op, dst_val, src: src.spec.dtype.bits > 8,
        guards=True,
    ),
    Rule(
        A2A3,
        "npu/a2a3/TColReduceIdx.hpp",
        "Without `dst_val`, a 16-bit `src` has at most 2,049 valid rows, because the indices are rounded to f16 on "
        "their way to 32 bits.",
        "use the form with `dst_val`, whose indices have 16 bits",
        lambda op, dst, src: src.spec.dtype.bits > 16 or src.spec.rows <= 2049 or op.valid(src)[0] <= 2049,
    ),
)


@obeying(*_OF_COLUMNS)
@arg_reduction(0, _DOWN_COLUMNS)
def tcolargmax() -> Fold:
    """The row of each column's first maximum, or first NaN. The form with `dst_val` needs `tmp`, which may be None."""
    return "max"


@obeying(*_OF_COLUMNS)
@arg_reduction(0, _DOWN_COLUMNS)
def tcolargmin() -> Fold:
    """The row of each column's first minimum, or first NaN. The form with `dst_val` needs `tmp`, which may be None."""
    return "min"
