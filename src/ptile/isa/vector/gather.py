"""Gathers and scatters within the vector buffer."""

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Number, Value, ceil_to, minimum, select
from ptile.ir.formulas import COL, ROW, Formula, load
from ptile.ir.indexed_steps import Pack, Scatter
from ptile.ir.steps import Reduce, Step
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import overrun, row_bytes, scratch_rows, spill_to_repeat
from ptile.isa.declare.handshakes import PARTLY, handshakes
from ptile.isa.declare.indexing import FIRST_ROW, WORDS, gather, in_blocks, index_tile, one_for_each_row, verified
from ptile.isa.declare.rules import A2A3
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.spelling import BY_MASK, I32, Attribute, CppSpelling, PtoSpelling, mask_attributes
from ptile.isa.declare.table import instruction, obeying, on, overloaded, overrunning, scratching
from ptile.isa.numerics.formats import convert, widen
from ptile.isa.vector.compare import PREDICATES
from ptile.isa.vector.gather_rules import GATHER, GATHER_BLOCKS, SCATTER
from ptile.machine.dtypes import (
    EVERY,
    FP4,
    FP8,
    INTS,
    STANDARD,
    WIDE,
    F,
    f16,
    f32,
    i32,
    i64,
    signed,
    sized,
    u8,
    u16,
    u32,
    unsigned,
)
from ptile.machine.enums import GatherAxis, MaskPattern, Pipe, ScatterAxis, TileType
from ptile.machine.option_names import CmpModeName, GatherAxisName, MaskPatternName, ScatterAxisName
from ptile.machine.targets import BLOCK, REPEAT, Target


def _selected(op: CallContext, tile: Tile, pattern: MaskPattern, by_column: bool, count: Value) -> Access:
    """`count` of the rows, or of the columns, that the pattern picks from the tile."""
    if tile.spec.boxed and tile.spec.box[by_column] % pattern.period and (by_column or tile.spec.layout != "NZ"):
        op.refuse("{} does not divide the fractals of {}", pattern, tile, fix="use a tile without fractals")
    region = op.region(tile).T if by_column else op.region(tile)
    picked = region.every_row(pattern.phase, pattern.period, count)
    return picked.T if by_column else picked


_SCATTERS_BY_SCALAR = (
    handshakes(A2A3, "npu/a2a3/TScatter.hpp", "With indices", lambda op, indexes: True, **PARTLY),
    handshakes(
        A2A3,
        "npu/a2a3/TScatter.hpp",
        "With a pattern other than P1111",
        lambda op, mask_pattern: mask_pattern != "P1111",
        **PARTLY,
    ),
)


@PtoSpelling("src indexes -> dst", generic="%ins %outs %ins*")
@PtoSpelling("src -> dst", mask_attributes("SCATTER_ROW", "SCATTER_COL"), BY_MASK)
@obeying(*SCATTER, *_SCATTERS_BY_SCALAR)
@overloaded(pipe=Pipe.V, dtypes=on(STANDARD, WIDE, EVERY - FP4))
def tscatter(
    op: CallContext,
    dst: Tile,
    src: Tile,
    *,
    mask_pattern: MaskPatternName = "P1111",
    axis: ScatterAxisName = "SCATTER_ROW",
) -> None:
    """Spreads `src` over the positions that a mask pattern selects, and zeroes all the rest of `dst`.

    A pattern selects every p-th position, starting at position q. `SCATTER_ROW` sets `dst[i, p*j + q]` and
    `SCATTER_COL` sets `dst[p*i + q, j]` from `src[i, j]`. `P1111` is a plain copy, which zeroes nothing.

    The form with a tile of indices zeroes all of `dst`, and then writes each valid element of `src` at its index. An
    index counts elements from the start of the storage of `dst`. If two are equal, the later value wins.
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


def _offsets(op: CallContext, indexes: Tile, region: Access, table: Tile) -> Formula:
    what, fix = (
        f"`{op.state.name(table)}` has $limit elements",
        "an index is `row * cols + col`, with the tile's full width",
    )
    size = op.storage(table).cols.count
    return verified(op, load(region), region.shape, size, f"`{op.state.name(indexes)}`", what, fix)


@tscatter.form()
def _scatter_by_index(op: CallContext, dst: Tile, src: Tile, indexes: Tile) -> None:
    dtype = op.vector(dst, src)
    index_tile(op, indexes, INTS & sized(16 if dtype.bits <= 16 else 32))
    op.apart(dst, src, indexes)
    region = op.region(indexes)
    values = load(op.part(src, *region.shape))
    index = _offsets(op, indexes, region, dst)
    op.fill(op.storage(dst), 0)
    op.steps.append(Scatter(op.storage(dst), region.shape, FIRST_ROW, index, values))


def _indices_and_bounds(src: Tile, rows: Value) -> Value:
    """To compare, A2A3 numbers every element of `src`, and converts the bounds: those of floats in whole repeats."""
    spec = src.spec
    bounds = ceil_to(rows * (spec.dtype.bits // 8), REPEAT) if spec.dtype.is_float else 4 * spec.rows
    return 4 * spec.rows * spec.cols + bounds


def _reach(
    target: Target,
    dst: Tile,
    src: Tile,
    tmp: Tile | None = None,
    k_value: Tile | None = None,
    axis: str = "",
    **_: object,
) -> int:
    if target.is_device and axis == GatherAxis.GATHER_COL:
        return src.spec.rows * row_bytes(dst)
    if target.name != "a2a3" or k_value is None or tmp is None:
        return 0
    return tmp.spec.rows * tmp.spec.cols + int(_indices_and_bounds(src, src.spec.rows))


def _gather_scratch(target: Target, indexes: Tile | None = None, **_: object) -> ScratchOperand:
    return ScratchOperand("indexes", like="indexes") if indexes else ScratchOperand(u8, any_dtype=True)


@PtoSpelling("src indexes tmp? -> dst", generic="%ins %outs %outs* %gathered* %scratch* %ins*")
@PtoSpelling("src -> dst", mask_attributes("GATHER_ROW", "GATHER_COL"), BY_MASK)
@PtoSpelling(
    "src k_fill:element tmp -> dst counts",
    (Attribute("cmpMode", "cmp_mode", "#pto<cmp {}>", default="EQ"), Attribute("offset", "offset", I32)),
)
@CppSpelling("dst src k_value counts tmp mask_pattern axis cmp_mode!")
@scratching(_gather_scratch)
@obeying(*GATHER, handshakes(A2A3, "npu/a2a3/TGather.hpp", "By comparison", lambda op, k_value: True, **PARTLY))
@overrunning(_reach)
@overloaded(pipe=Pipe.V, dtypes=on(sized(16, 32), WIDE | FP8, EVERY - FP4))
def tgather(
    op: CallContext,
    dst: Tile,
    src: Tile,
    *,
    mask_pattern: MaskPatternName = "P1111",
    axis: GatherAxisName = "GATHER_ROW",
) -> None:
    """Collects the positions of `src` that a mask pattern selects: the inverse of `tscatter`.

    With p and q as there, `GATHER_COL` sets `dst[i, j] = src[p*i + q, j]`. `GATHER_ROW` takes `src[i, p*j + q]`, and
    packs all rows one after another into the storage of `dst`, whatever its own width. Only the element sizes must
    agree.

    By `GATHER_COL` a device goes on to write as many rows as `src` has, past the end of `dst` if need be; the planner
    leaves room.

    The form with a tile of indices reads one element for each. An index counts elements from the start of the storage
    of `src`, including the columns that are not valid.

    The form with `k_value` finds the positions where `src[i, j]` is above (`GT`) or equal to (`EQ`) the integer
    `k_value[i]`. Row i of `dst` lists them as `offset + i * cols + j`, where `cols` is the width of `src`, and
    `counts[i]` says how many there are. With `k_fill`, every row is compared with that number, as in `.pto`, and
    `k_value` is only scratch for it. The devices differ:

    - A2A3 keeps masks in `tmp`. It also writes **after** `tmp`: four bytes for each element of `src`, and the values of
      `k_value`. The planner leaves room.
    - A5 gives the counts **in bytes**, as `tconcat` takes them. It compares integers as unsigned, and first rounds f32
      values to integers. Its `cols` is the valid width rounded up to 64, or to 128 for bytes, and elements of 8 and 16
      bits are compared up to that width.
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
        if op.on_device and pattern.period > 1:
            pitch, extra = row_bytes(dst), op.valid(src)[0] - rows
            length = select(extra > 0, (extra - 1) * pitch + cols * dst.spec.dtype.bits // 8, 0)
            op.steps += overrun(op, dst, rows * pitch, length)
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


@tgather.form()
def _gather_by_index(op: CallContext, dst: Tile, src: Tile, indexes: Tile, tmp: Tile | None = None) -> None:
    bits = op.vector(dst, src).bits
    index_tile(op, indexes, WORDS if op.on_a2a3 or bits >= 32 else INTS & sized(16, 2 * bits))
    region = op.part(indexes, *op.valid(dst))
    if op.on_a2a3:  # it first turns the indices into byte offsets: in `dst` if they fit there, and else in `tmp`
        op.apart(dst, src)
        if bits == 16:
            scratch_rows(op, tmp, region.rows.count, region.cols.count * 4, dst, src, pitch=dst.spec.cols * 4)
    gather(op, op.region(dst), op.storage(src), FIRST_ROW, _offsets(op, indexes, region, src))


def _masks_and_indices(op: CallContext, tmp: Tile | None, dst: Tile, src: Tile) -> list[Step]:
    """A2A3 takes `tmp` for bytes, whatever its dtype. Its other work areas follow that many bytes."""
    if tmp is None or not op.on_a2a3:
        return []
    (rows, cols), size = op.valid(src), src.spec.dtype.bits // 8
    scratch_rows(op, tmp, rows, ceil_to(cols, REPEAT // size) // 8, dst, src, pitch=tmp.spec.cols)
    message = "the scratch tile {} has {} rows, and {} needs {}"
    values = tmp, tmp.spec.rows, op.target, rows
    op.require(rows <= tmp.spec.rows, "operand", message, *values, fix="give it the rows of the source")
    return overrun(op, tmp, tmp.spec.rows * tmp.spec.cols, _indices_and_bounds(src, rows))


def _comparands(op: CallContext, region: Access, bounds: Access) -> tuple[Formula, Formula]:
    dtype, x, bound = region.dtype, load(region), load(bounds)
    if op.on_device and dtype.is_float and (op.on_a2a3 or dtype is f16):
        bound = bound.convert(signed(dtype.bits))
    if not op.on_a5:
        return widen(x), widen(convert(bound, dtype))
    if dtype is f16:
        return widen(x), convert(bound, f32)
    whole = convert(x.rint(), i32) if dtype is f32 else x
    return whole.bitcast(unsigned(dtype.bits)).convert(u32), bound.convert(u32)


@tgather.form(dtypes=on(F | {i32}, F | INTS, STANDARD))
def _gather_by_comparison(
    op: CallContext,
    dst: Tile,
    src: Tile,
    k_value: Tile,
    counts: Tile,
    tmp: Tile | None,
    offset: Value = 0,
    *,
    cmp_mode: CmpModeName = "GT",
    k_fill: Number | None = None,
) -> None:
    dtype = op.vector(src)
    index_tile(op, dst)
    index_tile(op, counts, WORDS, "ND", "DN")
    op.placed(k_value, TileType.Vec)
    op.apart(counts, src, k_value, dst)
    rows, cols = op.valid(src)
    pitch: Value = src.spec.cols
    if op.on_a5:
        op.dtype(k_value, among=frozenset({u16, u32}))
        pitch = ceil_to(cols, 128 if dtype.bits == 8 else 64)
        cols = cols if dtype.bits == 32 else minimum(pitch, src.spec.cols)
    elif op.on_a2a3 and dtype.is_float:
        op.dtype(k_value, among=INTS & sized(dtype.bits))
    areas = _masks_and_indices(op, tmp, dst, src)
    op.steps += areas
    if k_fill is not None:
        op.write(op.region(k_value), op.scalar(k_fill, k_value.spec.dtype))
    bounds = one_for_each_row(op, k_value, rows).repeat_col(cols)
    keep = PREDICATES[cmp_mode](*_comparands(op, op.region(src).sized(rows, cols), bounds))
    totals, room = one_for_each_row(op, counts, rows), op.part(dst, rows, dst.spec.cols)
    op.steps.append(Reduce(totals, "sum", 1, cols, keep.convert(i32), Formula("total", i32).convert(totals.dtype)))
    what = f"a row of `{op.state.name(dst)}` has room for {dst.spec.cols}"
    verified(op, load(totals), totals.shape, dst.spec.cols + 1, "the count of matches", what, "use a wider tile")
    position = op.scalar(offset, i32) + ROW * op.scalar(pitch, i32) + COL
    op.steps.append(Pack(room, (rows, cols), keep, position.convert(room.dtype)))
    if op.on_a5:
        op.write(totals, load(totals) * 4)
    op.steps += areas  # past `tmp`, they may spoil the results as well as a source


@obeying(*GATHER_BLOCKS)
@instruction(pipe=Pipe.V, dtypes=on(sized(8, 16, 32), generic=EVERY - FP4))
def tgatherb(op: CallContext, dst: Tile, src: Tile, offset: Tile) -> None:
    """Gathers blocks of 32 bytes. `offset` has a byte offset into `src` for each block of the valid rows of `dst`."""
    dtype = op.vector(dst)
    op.placed(src, TileType.Vec)
    index_tile(op, offset)
    if dst.spec.layout != "ND":
        op.refuse("{} is {}, and has no rows of blocks", dst, dst.spec.layout, fix="use a row-major tile")
    (rows, cols), width = op.valid(dst), dtype.per_block
    count = ceil_to(cols, width) // width
    op.part(dst, rows, count * width)
    offsets, starts = op.part(offset, rows, count), max(src.nbytes - BLOCK + 1, 0)
    what = f"the last block of `{op.state.name(src)}` starts at byte {starts - 1}"
    verified(op, load(offsets), offsets.shape, starts, f"`{op.state.name(offset)}`", what, "give offsets in bytes")
    windows = Access(src.loc, u8, op.addr(src), Axis(starts, (1,)), Axis(BLOCK, (1,)), src)
    out = Access(dst.loc, u8, op.addr(dst), Axis(rows, (row_bytes(dst),)), Axis(BLOCK, (1,)), dst)
    if offset.spec.boxed:
        op.refuse("{} has fractals", offset, fix="use a row-major tile")
    gather(op, in_blocks(out, BLOCK, count), windows, load(in_blocks(offsets, 1, count)).convert(i64), None)
    if op.on_a2a3:
        spill_to_repeat(op, dst, count * width)
