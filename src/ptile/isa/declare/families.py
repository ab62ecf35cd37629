"""The regular families. A member is a formula; its family supplies the operands, the checks and the loop.

Formulas see f16 and bf16 as f32, and their result is rounded once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Unpack

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Number, Value, any_of, ceil_to, minimum, same, select
from ptile.ir.formulas import Formula, load
from ptile.ir.steps import Fold, Reduce
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import spill_to_block, spill_to_pair
from ptile.isa.declare.options import Precise
from ptile.isa.declare.scratch import ABSENT, OPTIONAL, ScratchOperand
from ptile.isa.declare.table import Instruction, Support, instruction, named_after, scratching
from ptile.isa.numerics.formats import convert, widen
from ptile.machine.dtypes import DType, unsigned
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import BLOCK

P = ParamSpec("P")
Rounding = Callable[..., Formula]
"""`rounded(x)` rounds an intermediate result to the dtype of `dst` on a device, and `rounded(x, "a5")` on A5."""


class Variant(NamedTuple):
    """One instruction of a family: its formula, and the ways in which it departs from the plain case.

    `rules` holds its own device rules, and is called with the `CallContext` and the tile operands, in order. A
    `bitwise` member sees the bits of a float. With `columns`, the tiles of a unary member may be column-major. The
    last two are for members that take a scalar: with `taller`, A5 takes a row-major `src` that has more valid rows than
    `dst`, and `as_passed` gives the scalar as the target's library hands it on.
    """

    formula: Callable[..., Any]
    rules: Callable[..., None] = lambda op, *tiles: None
    bitwise: bool = False
    columns: bool = False
    taller: bool = False
    as_passed: Callable[[CallContext, Formula], Formula] = lambda op, scalar: scalar

    def write(self, op: CallContext, dst: Tile, *operands: Formula) -> None:
        """Stores the formula of these operands. One that a device computes in two steps also takes `rounded`."""

        def rounded(x: Formula, device: str = op.target.name) -> Formula:
            return widen(convert(x, dst.spec.dtype)) if op.on_device and device == op.target.name else x

        seen = (x.bitcast(unsigned(x.dtype.bits)) if self.bitwise and x.dtype.is_float else widen(x) for x in operands)
        value = self.formula(*seen, rounded) if "rounded" in self.formula.__annotations__ else self.formula(*seen)
        op.write(op.region(dst), value.bitcast(dst.spec.dtype) if self.bitwise else value)
        if self.bitwise:
            spill_to_pair(op, op.region(dst))


class Family(Generic[P]):
    """Instructions that share a meaning. That is like an instruction's, but takes the `Variant` first."""

    scratch = ABSENT  # see `scratching`

    def __init__(self, meaning: Callable[Concatenate[Variant, CallContext, P], None]) -> None:
        self.meaning = meaning

    def __call__(self, dtypes: Support, *rules: Any, **traits: Any) -> Callable[[Callable[..., Any]], Instruction[P]]:
        """The decorator that declares a member from its formula. The other arguments are those of `Variant`."""

        def declare(formula: Callable[..., Any]) -> Any:
            own = named_after(formula)(partial(self.meaning, Variant(formula, *rules, **traits)))
            return scratching(self.scratch)(instruction(pipe=Pipe.V, dtypes=dtypes)(own))

        return declare


def rows_or_columns(op: CallContext, dst: Tile, src: Tile) -> DType:
    """Like `op.vector`, for the instructions that PTO also lets take two column-major tiles."""
    for tile in (dst, src):
        op.placed(tile, TileType.Vec, "DN" if dst.spec.layout == src.spec.layout == "DN" else "ND")
    return op.dtype(dst, src)


@Family
def unary(
    variant: Variant, op: CallContext, dst: Tile, src: Tile, tmp: Tile | None = None, **_: Unpack[Precise]
) -> None:
    (rows_or_columns if variant.columns else CallContext.vector)(op, dst, src)
    variant.rules(op, dst, src, tmp)
    variant.write(op, dst, load(op.like(src, dst)))


@Family
def binary(
    variant: Variant, op: CallContext, dst: Tile, src0: Tile, src1: Tile, tmp: Tile | None = None, **_: Unpack[Precise]
) -> None:
    op.vector(dst, src0, src1)
    variant.rules(op, dst, src0, src1, tmp)
    variant.write(op, dst, load(op.like(src0, dst)), load(op.like(src1, dst)))


def _top_rows(op: CallContext, src: Tile, dst: Tile) -> Access:
    """As many rows of `src` as `dst` has. Unless that is none, the two have one valid width."""
    rows, cols = op.valid(dst)
    op.matching(src, select(rows == 0, 0, op.valid(src)[0]), cols, dst)
    return op.matching(src, rows, cols, dst, exactly=False)


@Family
def with_scalar(
    variant: Variant,
    op: CallContext,
    dst: Tile,
    src: Tile,
    scalar: Number,
    tmp: Tile | None = None,
    **_: Unpack[Precise],
) -> None:
    dtype = (CallContext.vector if variant.bitwise else rows_or_columns)(op, dst, src)
    variant.rules(op, dst, src, tmp)
    source = _top_rows(op, src, dst) if variant.taller and op.on_a5 and src.spec.layout == "ND" else op.like(src, dst)
    variant.write(op, dst, load(source), variant.as_passed(op, op.scalar(scalar, dtype)))


@Family
def accumulating(variant: Variant, op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> None:
    """The formula takes what `dst` holds, the two sources, and the function that rounds a product as the target does.

    That a device rounds it is inferred: upstream's tests on boards expect it, within less than the difference in f16.
    """
    op.vector(dst, src0, src1)
    variant.write(op, dst, *(load(op.like(tile, dst)) for tile in (dst, src0, src1)))


def per_row(op: CallContext, tile: Tile, dst: Tile) -> Access:
    """A tile's first column, spread over the columns of `dst`."""
    rows, cols = op.valid(dst)
    return op.matching(tile, rows, None, dst).repeat_col(cols)


def per_column(op: CallContext, tile: Tile, dst: Tile, exactly: bool = False) -> Access:
    """A tile's first row, spread over the rows of `dst`. Unless it must match `exactly`, it may be longer."""
    rows, cols = op.valid(dst)
    return op.matching(tile, None, cols, dst, exactly).repeat_row(rows)


def _is_column(op: CallContext, tile: Tile) -> bool:
    return (
        tile.spec.cols == 1
        or (same(op.valid(tile)[1], 1) and not op.on_device)
        or (op.on_device and tile.spec.layout == "DN")
    )


def comes_first_by_row(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> bool:
    """Whether it is `src0` that has a value or a block for each row."""
    if _is_column(op, src0) or _is_column(op, src1):
        return not _is_column(op, src1)
    fills = [same(op.valid(src)[1], op.valid(dst)[1]) for src in (src0, src1)]
    if all(fills) and op.on_a2a3:
        return src0.spec.cols < src1.spec.cols
    return not fills[0] if any(fills) else src0.spec.cols < min(src1.spec.cols, dst.spec.cols)


def _block_per_row(op: CallContext, tile: Tile, dst: Tile) -> Access:
    """The 32 bytes at the start of each row, repeated along it."""
    (rows, cols), block = op.valid(dst), dst.spec.dtype.per_block
    if tile.spec.layout != "ND":
        op.refuse("{} is {}, not one column or a row-major block", tile, tile.spec, fix="make it one column wide")
    region = op.matching(tile, rows, block, dst)
    return Access(region.space, region.dtype, region.base, region.rows, Axis(cols, (1, 0), (block,)), tile)


def spread_bytes(rows: Value) -> Value:
    """A2A3 first spreads each row's value over a block, 8 rows at a time; from 256 rows, in rounds of 240."""
    return select(rows < 256, ceil_to(rows, 8), 240) * BLOCK


@scratching(OPTIONAL)
@Family
def row_broadcast(
    variant: Variant, op: CallContext, dst: Tile, src0: Tile, src1: Tile, tmp: Tile | None = None, **_: Unpack[Precise]
) -> None:
    """Either source has the shape of `dst`. The other has one value, or one 32-byte block, for each row."""
    swapped = comes_first_by_row(op, dst, src0, src1)
    full, spread = (src1, src0) if swapped else (src0, src1)
    op.vector(dst, full)
    op.dtype(dst, spread)
    op.placed(spread, TileType.Vec, "DN", "ND")
    column = _is_column(op, spread)
    if op.on_a2a3 and tmp is not None:
        op.scratch(tmp, spread_bytes(op.valid(dst)[0]), dst, full, spread)
    elif op.on_a2a3 and column:
        op.hidden_scratch(spread_bytes(op.valid(dst)[0]))
    a, b = load(op.like(full, dst)), load((per_row if column else _block_per_row)(op, spread, dst))
    variant.write(op, dst, *((b, a) if swapped else (a, b)))


def _is_row(op: CallContext, tile: Tile) -> bool:
    return tile.spec.rows == 1 or same(op.valid(tile)[0], 1)


def comes_first_by_column(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> bool:
    """Whether it is `src0` that has a value for each column."""
    return _is_row(op, src0) and not _is_row(op, src1) and not _is_row(op, dst)


@Family
def column_broadcast(
    variant: Variant, op: CallContext, dst: Tile, src0: Tile, src1: Tile, **_: Unpack[Precise]
) -> None:
    """Either source has the shape of `dst`. The other, which is `src1` in case of doubt, has one row."""
    op.vector(dst, src0, src1)
    if comes_first_by_column(op, dst, src0, src1):
        variant.write(op, dst, load(per_column(op, src0, dst)), load(op.like(src1, dst)))
    else:
        variant.write(op, dst, load(op.like(src0, dst)), load(per_column(op, src1, dst)))


def reduce(op: CallContext, dst: Access, fold: Fold, axis: int, src: Access) -> None:
    value = op.read(src)
    op.steps.append(Reduce(dst, fold, axis, src.shape[axis], value, convert(Formula("total", value.dtype), dst.dtype)))


@scratching(ScratchOperand("src"))
@Family
def row_reduction(variant: Variant, op: CallContext, dst: Tile, src: Tile, tmp: Tile | None = None) -> None:
    """The formula returns its fold. The result goes to the first column of `dst`."""
    op.vector(src)
    op.dtype(dst, src)
    op.placed(dst, TileType.Vec, *(("DN", "ND") if dst.spec.cols == 1 else ("ND",)))
    rows, cols = op.valid(src)
    fix = "skip the instruction for an empty row"
    op.require(any_of(cols > 0, rows == 0), "operand", "{} has no valid columns to reduce", src, fix=fix)
    variant.rules(op, dst, src, tmp)
    reduce(op, op.matching(dst, rows, None, src), variant.formula(), 1, op.region(src))


@Family
def column_reduction(
    variant: Variant, op: CallContext, dst: Tile, src: Tile, tmp: Tile | None = None, is_binary: bool = False
) -> None:
    """The result goes to the first row of `dst`. With no valid rows, nothing happens."""
    op.vector(dst, src)
    variant.rules(op, dst, src, tmp if is_binary else None)
    rows, cols = op.valid(src)
    out = op.matching(dst, None, cols, src).sized(minimum(rows, 1), cols)
    reduce(op, out, variant.formula(), 0, op.region(src))
    spill_to_block(op, out)  # it starts with a copy of the first row, or ends with one of the tree's root
