"""Instructions that join and split the columns of tiles."""

from ptile.ir.access import Access
from ptile.ir.expr import Value, all_of, any_of
from ptile.ir.formulas import COL, ROW, Formula, const, load, minimum, scalar, where
from ptile.ir.indexed_steps import Scatter, Verify
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import spill_to_block
from ptile.isa.declare.handshakes import handshakes
from ptile.isa.declare.indexing import index_tile, verified
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule, has_a_last
from ptile.isa.declare.spelling import ONLY_READ, CppSpelling, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on, overloaded
from ptile.machine.dtypes import EVERY, FP4, INTS, LONGS, NONE, STANDARD, DType, F, i64
from ptile.machine.enums import Pipe
from ptile.machine.targets import REPEAT

ZIPPABLE = on(NONE, STANDARD, EVERY - FP4)


def _with_other_pitch(dst: Tile, src: Tile) -> Tile | None:
    """Appending to a tile in place is sound. With another pitch, each row would land on later rows of the source."""
    return src if src.spec.cols != dst.spec.cols else None


def _fills_dst(op: CallContext, dst: Tile, src0: Tile, src1: Tile, tiles: list[Tile]) -> Value:
    return len(tiles) > 3 or op.valid(src0)[1] + op.valid(src1)[1] == op.valid(dst)[1]


def _is_within_reach(op: CallContext, dst: Tile) -> Value:
    """A5 scatters the second source by indices into all of `dst`, which are as wide as its elements."""
    (rows, cols), spec = op.valid(dst), dst.spec
    return spec.rows * spec.cols <= 1 << spec.dtype.bits or (rows - 1) * spec.cols + cols <= 1 << spec.dtype.bits


def _alike(header: str) -> Rule:
    return Rule(
        A5,
        header,
        "`dst0` and `dst1` have one shape, and so do two sources, because each pair has one C++ type.",
        "declare the tiles of each pair alike",
        lambda op, tiles: all(a.shape == b.shape for a, b in zip(tiles[::2], tiles[1::2])),
    )


_COUNTS_END_IN_A_REPEAT = Rule(
    A2A3,
    "npu/a2a3/TConcat.hpp",
    "With index tiles, each row takes at least one element of `src0`. If those end a 32-byte block, it takes at least"
    " one of `src1` too. The device copies the last repeat apart, and would make 255 others of a count of 0.",
    "join such rows separately, or use tinsert",
    None,
)
_CONCAT_HANDSHAKES = (
    handshakes(
        A2A3,
        "npu/a2a3/TConcat.hpp",
        "Without counts, where `src0` ends inside a 32-byte block",
        lambda op, tiles, src0: len(tiles) == 3 and op.valid(src0)[1] % src0.spec.dtype.per_block != 0,
        amid="V->S MTE2->S",
    ),
    handshakes(
        A2A3,
        "npu/a2a3/TConcat.hpp",
        "With counts",
        lambda op, src0_idx: True,
        first="MTE2->S",
        amid="S->V V->S S->MTE3",
    ),
)


@PtoSpelling()
@PtoSpelling("src0 src1 src0_idx src1_idx -> dst", name="tconcatidx")
@obeying(
    Rule(
        A5,
        "npu/a5/TConcat.hpp",
        "Without index tiles, the valid widths of the sources add up to that of `dst`.",
        "give `dst` that valid width",
        _fills_dst,
    ),
    Rule(
        A5,
        "npu/a5/TConcat.hpp",
        "The valid region of `dst` ends within its first 256 elements if they are bytes, and its first 65,536 if they "
        "have 16 bits, because positions are counted in the width of an element.",
        "join fewer rows at a time, or use tinsert",
        _is_within_reach,
    ),
    Rule(
        DEVICES,
        "npu/{}/TConcat.hpp",
        "With index tiles, the sources have the valid rows of `dst`.",
        "make them agree with valid= or pt.set_valid",
        lambda op, dst, src0, src1, src0_idx: all_of(*(op.valid(src)[0] == op.valid(dst)[0] for src in (src0, src1))),
    ),
    Rule(
        DEVICES,
        "npu/{}/TConcat.hpp",
        "`dst_idx` has one valid column.",
        "narrow it with valid=",
        lambda op, dst_idx: dst_idx is None or op.valid(dst_idx)[1] == 1,
    ),
    _COUNTS_END_IN_A_REPEAT,
    *_CONCAT_HANDSHAKES,
)
@overloaded(pipe=Pipe.V, dtypes=on(STANDARD, generic=EVERY - FP4))
def tconcat(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> None:
    """Puts the valid columns of `src1` after those of `src0`.

    In the form with index tiles, each source has a tile `idx` that says how much of each row to take. Row i gives
    `idx[i, 0] / sizeof(idx)` elements, as far as they fit the valid width of `dst`. `dst_idx` gets the totals, in the
    same unit. A2A3 copies more of a part that starts a 32-byte block: bytes in pairs, and over 64 elements of 32 bits
    in whole multiples of 64.
    """
    op.vector(dst, src0, src1)
    op.apart(dst, src1, _with_other_pitch(dst, src0))
    rows = op.valid(dst)[0]
    start: Value = 0
    for src in (src0, src1):
        cols = op.valid(src)[1]
        op.copy(out := op.part(dst, rows, cols, 0, start), op.matching(src, rows, cols, dst))
        spill_to_block(op, out, start % dst.spec.dtype.per_block == 0)  # A2A3 copies one element at a time otherwise
        start = start + cols


@tconcat.form()
def _by_counts(op: CallContext, dst: Tile, src0: Tile, src1: Tile, src0_idx: Tile, src1_idx: Tile) -> None:
    _with_totals(op, dst, src0, src1, None, src0_idx, src1_idx)


@tconcat.form()
def _with_totals(
    op: CallContext, dst: Tile, src0: Tile, src1: Tile, dst_idx: Tile | None, src0_idx: Tile, src1_idx: Tile
) -> None:
    op.vector(dst, src0, src1)
    op.apart(dst, src1, _with_other_pitch(dst, src0), src0_idx, src1_idx)
    (rows, cols), counters = op.valid(dst), [tile for tile in (src0_idx, src1_idx, dst_idx) if tile]
    for tile in counters:
        index_tile(op, tile, INTS, "ND", "DN")
    unit = op.dtype(*counters, among=INTS | LONGS).bits // 8

    def spans(width: Value) -> list[Formula]:
        """The columns of `dst` at which the part of each source starts and stops."""
        edges = [const(0, i64)]
        for tile in (src0_idx, src1_idx):
            count = load(op.part(tile, rows, 1).repeat_col(width)).convert(i64) / unit
            edges.append(minimum(edges[-1] + count, scalar(cols)))
        return edges

    for k, (src, idx) in enumerate(((src0, src0_idx), (src1, src1_idx))):
        start, stop = spans(1)[k : k + 2]
        what = f"so asks for more than the {src.spec.cols} columns of `{op.state.name(src)}`"
        holder = f"`{op.state.name(idx)}`, counted in elements,"
        verified(op, stop - start, (rows, 1), src.spec.cols + 1, holder, what, "keep each count inside its source")
    if op.on_a2a3 and op.state.obeys_rules:
        (_, middle, end), block = spans(1), dst.spec.dtype.per_block
        is_empty = middle.eq(0) | (middle.eq(end) & (middle & block - 1).eq(0))
        message = f"{op.name}: {_COUNTS_END_IN_A_REPEAT.breach(op)} Here it takes none at $position"
        op.steps.append(Verify((rows, 1), is_empty.convert(i64), 1, message, _COUNTS_END_IN_A_REPEAT.fix))
    for k, src in enumerate((src0, src1)):
        region = op.part(src, rows, src.spec.cols)
        start, stop = spans(src.spec.cols)[k : k + 2]
        if op.on_a2a3 and op.on_device:
            stop = minimum(start + _copied(stop - start, start, dst.spec.dtype), scalar(cols))
        place = start + COL.convert(i64)
        op.steps.append(
            Scatter(op.region(dst), region.shape, ROW.convert(i64), where(place < stop, place, -1), load(region))
        )
    if dst_idx is not None:
        op.write(op.part(dst_idx, rows, 1), spans(1)[2] * unit)


def _copied(count: Formula, start: Formula, dtype: DType) -> Formula:
    """How many elements A2A3 copies for a count. It masks the last repeat by the whole count, and not by the rest."""
    lanes = REPEAT // 4
    if dtype.bits == 16:
        return count
    rounded = count + (count & 1) if dtype.bits == 8 else where(count > lanes, count + (-count & lanes - 1), count)
    return where((start & dtype.per_block - 1).eq(0), rounded, count)


def _alternate(op: CallContext, tile: Tile, rows: Value, first: int, count: Value) -> Access:
    """Every second column."""
    return op.region(tile).T.every_row(first, 2, count).T.sized(rows, count)


def _half_width(
    op: CallContext, model: Tile, outputs: tuple[Tile, Tile], sources: tuple[Tile, ...]
) -> tuple[Value, Value]:
    op.vector(*outputs, *sources)
    op.apart(outputs[0], outputs[1], *sources)
    op.apart(outputs[1], *sources)
    rows, cols = op.valid(model)
    if op.state.obeys_rules or op.name != "tinterleave":
        op.require(cols % 2 == 0, "operand", "{} has the odd valid width {}", model, cols, fix="make it even")
    return rows, cols // 2


@ONLY_READ
@CppSpelling(one_type=("dst1 dst0", "src1 src0"))
@obeying(_alike("npu/a5/TInterleave.hpp"))
@instruction(pipe=Pipe.V, dtypes=ZIPPABLE)
def tinterleave(op: CallContext, dst1: Tile, dst0: Tile, src1: Tile, src0: Tile) -> None:
    """Zips each row of `src0` with that of `src1`. The first half of the result goes to `dst0`, the rest to `dst1`.

    Note the order of the operands: 1 comes before 0. The valid width is even.
    """
    rows, half = _half_width(op, dst0, (dst0, dst1), (src0, src1))
    op.like(dst1, dst0)
    for phase, src in enumerate((src0, src1)):
        region, count = op.like(src, dst0), half if phase else op.valid(dst0)[1] - half
        for dst, start in ((dst0, 0), (dst1, half)):
            op.copy(_alternate(op, dst, rows, phase, count), region.window(0, start, rows, count))


@ONLY_READ
@CppSpelling(one_type=("dst1 dst0", "src1 src0"))
@obeying(
    _alike("npu/a5/TDeInterleave.hpp"),
    has_a_last(
        "npu/a5/TDeInterleave.hpp",
        "With two sources, the results do not have valid rows without valid columns",
        lambda op, dst0, src1: op.valid(dst0)[::-1],
    ),
)
@overloaded(pipe=Pipe.V, dtypes=ZIPPABLE)
def tdeinterleave(op: CallContext, dst1: Tile, dst0: Tile, src1: Tile, src0: Tile) -> None:
    """The inverse of `tinterleave`: the even columns of `src0` and then of `src1` go to `dst0`, the odd to `dst1`.

    With one source, the results have half its width.
    """
    rows, half = _half_width(op, dst0, (dst0, dst1), (src0, src1))
    for src, start in ((src0, 0), (src1, half)):
        op.like(src, dst0)
        for phase, dst in enumerate((dst0, dst1)):
            op.copy(op.like(dst, dst0).window(0, start, rows, half), _alternate(op, src, rows, phase, half))


@tdeinterleave.form()
def _of_one_source(op: CallContext, dst1: Tile, dst0: Tile, src: Tile) -> None:
    rows, half = _half_width(op, src, (dst0, dst1), (src,))
    for phase, dst in enumerate((dst0, dst1)):
        op.copy(op.matching(dst, rows, half, src), _alternate(op, src, rows, phase, half))


ROWS_STAY_APART = Rule(
    A5,
    "npu/a5/TPairReduceSum.hpp",
    "With several valid rows, the types of `dst` and `src` do not both say that every column is valid, because the "
    "device would pack the rows of the result together.",
    "declare `dst` wider than its valid columns",
    lambda op, dst, tiles: any_of(
        op.valid(dst)[0] <= 1,
        *(not op.has_static_valid(tile, 1) or op.valid(tile)[1] < tile.spec.cols for tile in tiles),
    ),
    lifted_by=("dst",),
)


@ONLY_READ
@obeying(ROWS_STAY_APART)
@instruction(pipe=Pipe.V, dtypes=on(F))
def tpairreducesum(op: CallContext, dst: Tile, src: Tile) -> None:
    """`dst[i, k] = src[i, 2k] + src[i, 2k + 1]`. If the width is odd, the last column is dropped.

    A device leaves the rest of the valid region as it was. `generic` zeroes it, as PTO's documentation says.
    """
    op.vector(dst, src)
    rows, cols = op.like(src, dst).shape
    half = cols // 2
    even, odd = (op.read(_alternate(op, src, rows, phase, half)) for phase in (0, 1))
    op.write(op.region(dst).sized(rows, half), even + odd)
    if not op.on_device:
        op.fill(op.region(dst).window(0, half, rows, cols - half), 0)
