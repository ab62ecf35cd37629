"""Reductions along rows and columns, and the broadcasts that undo them."""

from functools import partial

from ptile.ir.expr import Value, all_of, maximum as larger, minimum as smaller, same, select
from ptile.ir.formulas import Formula, maximum, minimum
from ptile.ir.steps import Fold
from ptile.ir.tile import Tile
from ptile.isa import costs
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import (
    Rounding,
    column_broadcast,
    column_reduction,
    per_column,
    per_row,
    row_broadcast,
    row_reduction,
)
from ptile.isa.declare.footprints import scratch_rows, spill_to_block, spill_to_pair
from ptile.isa.declare.handshakes import BY_SCALAR, ON_INTEGERS, PARTLY, handshakes
from ptile.isa.declare.rules import A2A3
from ptile.isa.declare.scratch import ABSENT, ScratchOperand
from ptile.isa.declare.spelling import ATTRIBUTES_INSIDE, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import costing, instruction, obeying, on, scratching
from ptile.isa.numerics.common_formulas import divide, real
from ptile.isa.vector.reduce_rules import (
    COLUMN_BROADCAST,
    FOLDS_THROUGH_TMP,
    LONG_EXPANSION,
    LONG_ROWS,
    ROW_BROADCAST,
    ROW_EXPANSION,
    SUMS_IN_A_TREE,
)
from ptile.machine.dtypes import (
    ARITHMETIC,
    BYTES,
    EVERY,
    FP4,
    FP8,
    LONGS,
    STANDARD,
    WIDE,
    F,
    bf16,
    f8e8m0,
    f32,
    u16,
    u32,
)
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import BLOCK, REPEAT, Target

BROADCAST = on(ARITHMETIC, STANDARD)
_PACKED_SHAPES = ((64, 128), (32, 256), (16, 512), (8, 1024))  # A2A3 folds these, in f32, into an eighth of their size


def _row_scratch(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None, pairwise: bool = False) -> None:
    """A2A3 folds integers through one block of `tmp`. A float row longer than a repeat goes through a row of `tmp`:
    through one repeat of it, or `pairwise` through one for every two whole repeats of the source.
    """
    if not op.on_a2a3 or tmp is None:
        return
    (rows, cols), dtype = op.valid(src), src.spec.dtype
    whole = op.may_have_static_valid(src) and op.may_have_static_valid(dst, 1) and same((rows, cols), src.shape)
    if not dtype.is_float:
        op.scratch(tmp, BLOCK, dst, src)
    elif dtype is f32 and dst.spec.layout == "DN" and src.shape in _PACKED_SHAPES and whole:
        op.scratch(tmp, src.nbytes // 8, src)
    else:
        length = cols * (dtype.bits // 8)
        repeats = larger(length // REPEAT // 2, 1) if pairwise else 1
        scratch_rows(op, tmp, rows, select(length > REPEAT, repeats * REPEAT, 0), src)


def _block_scratch(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    if op.on_a2a3:
        op.scratch(tmp, BLOCK, dst, src)


def _tree_operand(target: Target, is_binary: bool, **_: object) -> ScratchOperand:
    """A5 asks for rows as long as those of `src`, although it uses only the start of each."""
    return ScratchOperand(like="src" if target.name == "a5" else None, any_dtype=True) if is_binary else ABSENT


def _tree_scratch(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    """A row of `tmp` holds the sum of two. A5 finishes one register's columns before it starts on the next."""
    rows, cols = op.valid(src)
    length = cols * (src.spec.dtype.bits // 8)
    if op.on_a2a3:
        scratch_rows(op, tmp, rows // 2, length, src)
    elif op.on_device:
        scratch_rows(op, tmp, larger(rows // 2, rows % 2), smaller(length, REPEAT), src)


@obeying(FOLDS_THROUGH_TMP, LONG_ROWS, handshakes(A2A3, "npu/a2a3/TRowSum.hpp", *ON_INTEGERS, **PARTLY))
@costing(costs.ROW_FOLD)
@row_reduction(on(ARITHMETIC, ARITHMETIC | LONGS), partial(_row_scratch, pairwise=True))
def trowsum() -> Fold:
    """The sum of each valid row of `src`. Floats are summed in f32, and not from left to right.

    The sums go to the first column of `dst`, which is a row-major tile or a column-major one of one column. Leave `tmp`
    out, and ptile supplies it. Only A2A3 uses it: 32 bytes for integers, and for floats at most a row for each row of
    `src`, of half that row's bytes or of 256 if that is more.
    """
    return "sum"


@obeying(handshakes(A2A3, "npu/a2a3/TRowProd.hpp", **PARTLY))
@row_reduction(on(ARITHMETIC), _block_scratch)
def trowprod() -> Fold:
    """The product of each valid row of `src`."""
    return "prod"


@obeying(FOLDS_THROUGH_TMP, LONG_ROWS, handshakes(A2A3, "npu/a2a3/TRowMax.hpp", *ON_INTEGERS, **PARTLY))
@costing(costs.ROW_FOLD)
@row_reduction(on(ARITHMETIC, ARITHMETIC | BYTES | LONGS), _row_scratch)
def trowmax() -> Fold:
    """The maximum of each valid row of `src`."""
    return "max"


@obeying(FOLDS_THROUGH_TMP, LONG_ROWS, handshakes(A2A3, "npu/a2a3/TRowMin.hpp", *ON_INTEGERS, **PARTLY))
@costing(costs.ROW_FOLD)
@row_reduction(on(ARITHMETIC, ARITHMETIC | BYTES | LONGS), _row_scratch)
def trowmin() -> Fold:
    """The minimum of each valid row of `src`."""
    return "min"


@PtoSpelling(attributes=(Attribute("isBinary", "is_binary"),), format=ATTRIBUTES_INSIDE)
@obeying(*SUMS_IN_A_TREE, LONG_ROWS)
@scratching(_tree_operand)
@costing(costs.COLUMN_FOLD)
@column_reduction(on(ARITHMETIC, WIDE), _tree_scratch)
def tcolsum() -> Fold:
    """The sum of each valid column. With `is_binary` a device adds in a tree, through `tmp`; ptile adds in order."""
    return "sum"


@costing(costs.COLUMN_FOLD)
@column_reduction(on(ARITHMETIC, ARITHMETIC | {u16, u32, bf16}))
def tcolprod() -> Fold:
    """The product of each valid column of `src`."""
    return "prod"


@obeying(LONG_ROWS)
@costing(costs.COLUMN_FOLD)
@column_reduction(on(ARITHMETIC, WIDE))
def tcolmax() -> Fold:
    """The maximum of each valid column of `src`."""
    return "max"


@obeying(LONG_ROWS)
@costing(costs.COLUMN_FOLD)
@column_reduction(on(ARITHMETIC, WIDE))
def tcolmin() -> Fold:
    """The minimum of each valid column of `src`."""
    return "min"


def _is_one_block_wide(op: CallContext, dst: Tile, src: Tile) -> Value:
    """Whether `trowexpand` can broadcast with one vector operation."""
    whole = [op.has_static_valid(t) and all_of(*(v == n for v, n in zip(op.valid(t), t.shape))) for t in (dst, src)]
    line = (1, dst.spec.rows) if src.spec.layout == "ND" else (dst.spec.rows, 1)
    return (
        dst.spec.dtype.bits in (16, 32)
        and src.shape == line
        and dst.spec.cols == dst.spec.dtype.per_block
        and all_of(*whole)
    )


_SPREAD = on(STANDARD, WIDE | FP8 | {f8e8m0}, EVERY - FP4)
_EXPANDS_BY_SCALAR = handshakes(
    A2A3,
    "npu/a2a3/TRowExpand.hpp",
    "Unless it spreads a whole line of 16- or 32-bit elements over a whole tile that is 32 bytes wide",
    lambda op, dst, src: _is_one_block_wide(op, dst, src) ^ True,
    **BY_SCALAR,
)


@obeying(*ROW_EXPANSION, _EXPANDS_BY_SCALAR)
@costing(costs.FILL)
@instruction(pipe=Pipe.V, dtypes=_SPREAD)
def trowexpand(op: CallContext, dst: Tile, src: Tile) -> None:
    """`dst[i, j] = src[i, 0]`. `src` may be column-major.

    A2A3 has a special case, in which `src` is a single row and `dst[i, j] = src[0, i]`. It applies if `dst` is 32 bytes
    wide and has a row for each column of `src`, the elements have 16 or 32 bits, and both tiles are wholly valid with
    constant sizes.
    """
    op.vector(dst)
    dtype = op.dtype(dst, src)
    op.placed(src, TileType.Vec, "ND", "DN")
    is_line = src.shape == (1, dst.spec.rows) and dtype.bits in (16, 32) and dst.spec.cols == dtype.per_block
    if op.on_a2a3 and is_line and all(op.may_have_static_valid(t) and same(op.valid(t), t.shape) for t in (dst, src)):
        op.copy(op.region(dst), op.storage(src).T.repeat_col(dst.spec.cols))
        return
    op.copy(op.region(dst), per_row(op, src, dst))
    spill_to_pair(op, op.region(dst))


@obeying(LONG_EXPANSION)
@costing(costs.FILL)
@instruction(pipe=Pipe.V, dtypes=_SPREAD)
def tcolexpand(op: CallContext, dst: Tile, src: Tile) -> None:
    """`dst[i, j] = src[0, j]`. A2A3 spoils each row to the end of its block of 32 bytes."""
    op.vector(dst, src)
    op.copy(op.region(dst), per_column(op, src, dst, exactly=op.on_a5))
    spill_to_block(op, op.region(dst))


@obeying(*ROW_BROADCAST)
@costing(costs.ADD)
@row_broadcast(BROADCAST)
def trowexpandadd(a: Formula, b: Formula) -> Formula:
    """`src0 + src1`, where one source has a value for each row."""
    return a + b


@obeying(*ROW_BROADCAST)
@costing(costs.ADD)
@row_broadcast(BROADCAST)
def trowexpandsub(a: Formula, b: Formula) -> Formula:
    """`src0 - src1`, where one source has a value for each row."""
    return a - b


@obeying(*ROW_BROADCAST)
@costing(costs.MULTIPLY)
@row_broadcast(BROADCAST)
def trowexpandmul(a: Formula, b: Formula) -> Formula:
    """`src0 * src1`, where one source has a value for each row."""
    return a * b


@CppSpelling(algorithm="Div")
@obeying(*ROW_BROADCAST)
@costing(costs.DIVIDE)
@row_broadcast(on(F, STANDARD))
def trowexpanddiv(a: Formula, b: Formula) -> Formula:
    """`src0 / src1`, where one source has a value for each row."""
    return divide(a, b)


@obeying(*ROW_BROADCAST)
@costing(costs.ADD)
@row_broadcast(BROADCAST)
def trowexpandmax(a: Formula, b: Formula) -> Formula:
    """The larger of `src0` and `src1`, where one source has a value for each row."""
    return maximum(a, b)


@obeying(*ROW_BROADCAST)
@costing(costs.ADD)
@row_broadcast(BROADCAST)
def trowexpandmin(a: Formula, b: Formula) -> Formula:
    """The smaller of `src0` and `src1`, where one source has a value for each row."""
    return minimum(a, b)


@obeying(*ROW_BROADCAST)
@costing(costs.SUBTRACT_AND_EXP)
@row_broadcast(on(F))
def trowexpandexpdif(a: Formula, b: Formula, rounded: Rounding) -> Formula:
    """`exp(src0 - src1)`, where one source has a value for each row. A device rounds the difference."""
    return rounded(real(a) - real(b)).exp()


@obeying(COLUMN_BROADCAST)
@costing(costs.ADD)
@column_broadcast(BROADCAST)
def tcolexpandadd(a: Formula, b: Formula) -> Formula:
    """`src0 + src1`, where one source has a value for each column."""
    return a + b


@obeying(COLUMN_BROADCAST)
@costing(costs.ADD)
@column_broadcast(BROADCAST)
def tcolexpandsub(a: Formula, b: Formula) -> Formula:
    """`src0 - src1`, where one source has a value for each column."""
    return a - b


@obeying(COLUMN_BROADCAST)
@costing(costs.MULTIPLY)
@column_broadcast(BROADCAST)
def tcolexpandmul(a: Formula, b: Formula) -> Formula:
    """`src0 * src1`, where one source has a value for each column."""
    return a * b


@CppSpelling(algorithm="Div")
@obeying(COLUMN_BROADCAST)
@costing(costs.DIVIDE)
@column_broadcast(on(F, STANDARD))
def tcolexpanddiv(a: Formula, b: Formula) -> Formula:
    """`src0 / src1`, where one source has a value for each column."""
    return divide(a, b)


@obeying(COLUMN_BROADCAST)
@costing(costs.ADD)
@column_broadcast(BROADCAST)
def tcolexpandmax(a: Formula, b: Formula) -> Formula:
    """The larger of `src0` and `src1`, where one source has a value for each column."""
    return maximum(a, b)


@obeying(COLUMN_BROADCAST)
@costing(costs.ADD)
@column_broadcast(BROADCAST)
def tcolexpandmin(a: Formula, b: Formula) -> Formula:
    """The smaller of `src0` and `src1`, where one source has a value for each column."""
    return minimum(a, b)


@obeying(COLUMN_BROADCAST)
@costing(costs.SUBTRACT_AND_EXP)
@column_broadcast(on(F))
def tcolexpandexpdif(a: Formula, b: Formula, rounded: Rounding) -> Formula:
    """`exp(src0 - src1)`, where one source has a value for each column. A device rounds the difference."""
    return rounded(real(a) - real(b)).exp()
