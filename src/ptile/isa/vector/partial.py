"""Elementwise instructions whose sources may have different valid sizes."""

from dataclasses import replace

from ptile.ir import formulas
from ptile.ir.expr import Value, all_of, any_of, minimum, select
from ptile.ir.formulas import Formula, load, where
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import Family, Variant
from ptile.isa.declare.footprints import spoil
from ptile.isa.declare.rules import A2A3, A5, Rule
from ptile.isa.declare.scratch import OPTIONAL
from ptile.isa.declare.spelling import CppSpelling, PtoSpelling
from ptile.isa.declare.table import obeying, on, scratching
from ptile.isa.vector.loop_rules import long_results
from ptile.machine.dtypes import ARITHMETIC, BYTES, INTS, LONGS, STANDARD, WIDE, F
from ptile.machine.enums import TileType

Size = tuple[Value, Value]
_WITH_INDICES = PtoSpelling("src0 src1 src0_idx src1_idx -> dst dst_idx", generic="%ins* %outs %outs")


def _spares_the_narrower(op: CallContext, dst: Tile, *sources: Tile) -> Value:
    def is_safe(src: Tile) -> Value:
        narrower = all_of(op.valid(src)[1] < op.valid(dst)[1], op.region(src).is_empty ^ True)
        return narrower is False or all_of(narrower, op.overlap(dst, src)) ^ True

    return all_of(*map(is_safe, sources))


def _indices_match(op: CallContext, tiles: list[Tile]) -> Value:
    return all_of(*map(op.same_valid, tiles[:3], tiles[3:]))


def _selects_all_indices(op: CallContext, src0: Tile, src1: Tile, dst_idx: Tile) -> Value:
    if src0.spec.dtype.bits == dst_idx.spec.dtype.bits:
        return True
    rows, cols = _shared((op.valid(src0), op.valid(src1)))
    return any_of(cols <= 64, rows == 0)


_NOT_OVER_THE_NARROWER = (
    "A source with fewer valid columns does not overlap its destination, into which the other is copied first.",
    "work in place on the wider source, or give the destination an address of its own",
)
SPARES_THE_NARROWER = Rule(
    A2A3,
    "npu/a2a3/TPartOp.hpp",
    *_NOT_OVER_THE_NARROWER,
    lambda op, dst, src0, src1: _spares_the_narrower(op, dst, src0, src1),
)
_INDICES_MATCH = Rule(
    A2A3,
    "npu/a2a3/TPartArgOp.hpp",
    "Each tile of indices has the valid size of its tile of values.",
    "make them agree with valid= or pt.set_valid",
    _indices_match,
)
WITH_INDICES = (
    _INDICES_MATCH,
    replace(_INDICES_MATCH, targets=A5, header="npu/a5/TPartArgBinOps.hpp"),
    Rule(
        A2A3,
        "npu/a2a3/TPartArgOp.hpp",
        *_NOT_OVER_THE_NARROWER,
        lambda op, tiles: all_of(_spares_the_narrower(op, *tiles[:3]), _spares_the_narrower(op, *tiles[3:])),
    ),
    Rule(
        A2A3,
        "npu/a2a3/TPartArgOp.hpp",
        "With f16 values and 32-bit indices, the sources share at most 64 valid columns.",
        "use 16-bit indices, or work on 64 columns at a time",
        _selects_all_indices,
    ),
)
LONG_RESULTS = long_results("Int64Reduce")


def _sizes(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> tuple[Size, Size]:
    """The part of `dst` that each source covers. One covers all of it."""
    (rows, cols), sizes = op.valid(dst), (op.valid(src0), op.valid(src1))
    covered = any_of(*(all_of(r >= rows, c >= cols) for r, c in sizes))
    if op.on_device:
        covered = all_of(covered, *(all_of(r <= rows, c <= cols) for r, c in sizes))
    message = "{} has the valid size {}x{}, and the sources {}x{} and {}x{}"
    fix = "give one source the valid size of the destination, and the other no more"
    values = (dst, rows, cols, *sizes[0], *sizes[1])
    op.require(any_of(covered, rows == 0, cols == 0), "operand", message, *values, fix=fix)
    first, second = ((minimum(r, rows), minimum(c, cols)) for r, c in sizes)
    return first, second


def _shared(sizes: tuple[Size, Size]) -> Size:
    return minimum(sizes[0][0], sizes[1][0]), minimum(sizes[0][1], sizes[1][1])


def _copy_the_rest(op: CallContext, dst: Tile, sources: tuple[Tile, Tile], sizes: tuple[Size, Size]) -> None:
    (rows, cols), (all_rows, all_cols) = _shared(sizes), op.valid(dst)
    for src, (height, width) in zip(sources, sizes):
        for window in ((0, cols, rows, width - cols), (rows, 0, height - rows, width)):
            op.copy(op.region(dst).window(*window), op.region(src).window(*window))
        if op.on_a2a3:  # it copies the larger source in whole blocks, and between equal pitches in whole rows
            first = select(width > cols, 0, rows)
            rest = dst.spec.cols - width if src.spec.cols == dst.spec.cols else -width % dst.spec.dtype.per_block
            copies = all_of(height >= all_rows, width >= all_cols, op.addr(src) != op.addr(dst))
            spoil(op, op.region(dst).window(first, width, select(copies, height - first, 0), rest))


@Family
def partial(variant: Variant, op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> None:
    op.vector(dst, src0, src1)
    sizes = _sizes(op, dst, src0, src1)
    out, a, b = (op.region(tile).sized(*_shared(sizes)) for tile in (dst, src0, src1))
    op.write(out, variant.formula(op.read(a), op.read(b)))
    _copy_the_rest(op, dst, (src0, src1), sizes)


@obeying(SPARES_THE_NARROWER, LONG_RESULTS)
@partial(on(ARITHMETIC, WIDE))
def tpartadd(a: Formula, b: Formula) -> Formula:
    """`src0 + src1` where both are valid, and elsewhere the one that is. One has the valid size of `dst`."""
    return a + b


@obeying(SPARES_THE_NARROWER)
@partial(on(ARITHMETIC, STANDARD))
def tpartmul(a: Formula, b: Formula) -> Formula:
    """`src0 * src1` where both are valid, and elsewhere the one that is. One has the valid size of `dst`."""
    return a * b


@obeying(SPARES_THE_NARROWER, LONG_RESULTS)
@partial(on(ARITHMETIC, WIDE))
def tpartmax(a: Formula, b: Formula) -> Formula:
    """The larger where both sources are valid, and elsewhere the one that is. One has the valid size of `dst`."""
    return formulas.maximum(a, b)


@obeying(SPARES_THE_NARROWER, LONG_RESULTS)
@partial(on(ARITHMETIC, WIDE))
def tpartmin(a: Formula, b: Formula) -> Formula:
    """The smaller where both sources are valid, and elsewhere the one that is. One has the valid size of `dst`."""
    return formulas.minimum(a, b)


@scratching(OPTIONAL)
@Family
def with_indices(
    variant: Variant, op: CallContext, dst: Tile, src0: Tile, src1: Tile, dst_idx: Tile, src0_idx: Tile, src1_idx: Tile
) -> None:
    """The formula says whether its first operand beats its second."""
    values, indices, beats = (dst, src0, src1), (dst_idx, src0_idx, src1_idx), variant.formula
    dtype = op.vector(*values)
    for tile in indices:
        op.placed(tile, TileType.Vec, "ND")
    wide_enough = frozenset(t for t in INTS if t.bits >= dtype.bits)
    op.dtype(*indices, among=wide_enough if op.on_device else INTS | LONGS)
    op.apart(indices[0], *values)
    sizes = _sizes(op, *values)
    for tile, size in zip(indices, (op.valid(values[0]), *sizes)):
        op.part(tile, *size)
    a, b = (op.read(op.region(tile).sized(*_shared(sizes))) for tile in values[1:])
    second_wins = beats(b, a) | (b.ne(b) & a.eq(a)) if dtype.is_float else beats(b, a)
    for dst, src0, src1 in (indices, values):  # the values last, as they may be replaced in place
        out, first, second = (op.region(tile).sized(*_shared(sizes)) for tile in (dst, src0, src1))
        op.write(out, where(second_wins, load(second), load(first)))
        _copy_the_rest(op, dst, (src0, src1), sizes)


_COMPARABLE = on(F, F | INTS - BYTES)


@_WITH_INDICES
@CppSpelling(has_gaps=True)
@obeying(*WITH_INDICES)
@with_indices(_COMPARABLE)
def tpartargmax(a: Formula, b: Formula) -> Formula:
    """`tpartmax`, which also gives each winner's index to `dst_idx`. A tie goes to `src0`.

    On A5, integers run but cannot be emitted as C++, which takes only floats.
    """
    return a > b


@_WITH_INDICES
@CppSpelling(has_gaps=True)
@obeying(*WITH_INDICES)
@with_indices(_COMPARABLE)
def tpartargmin(a: Formula, b: Formula) -> Formula:
    """`tpartmin`, which also gives each winner's index to `dst_idx`. A tie goes to `src0`.

    On A5, integers run but cannot be emitted as C++, which takes only floats.
    """
    return a < b
