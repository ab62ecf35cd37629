"""Instructions that order values: sorts, merges and histograms."""

from collections.abc import Callable
from typing import Any

from ptile.ir.access import Access, Axis, flat
from ptile.ir.expr import Value, all_of, any_of, ceil_to, maximum, minimum, select
from ptile.ir.formulas import ROW, Formula, const, load, where
from ptile.ir.indexed_steps import COUNT_BITS, SORT_GROUP, Merge, Scatter, Sort
from ptile.ir.steps import Read, Step
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import overrun, spoil
from ptile.isa.declare.handshakes import handshakes
from ptile.isa.declare.indexing import WORDS
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule, fits_field
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.spelling import ATTRIBUTES_INSIDE, I32, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on, overloaded, overrunning, scratching
from ptile.isa.numerics.formats import widen
from ptile.machine.dtypes import FLOATS, NONE, DType, F, i32, i64, u8, u16, u32, u64, unsigned
from ptile.machine.enums import HistByte, Pipe, TileType
from ptile.machine.option_names import HistByteName
from ptile.machine.targets import Target

SORTABLE = on(F, generic=FLOATS)
_RECORD = 8  # bytes: a value, padded to 4, and a u32 index
_BINS = 256


def _rank(x: Formula) -> Formula:
    """An i32 that grows with a float. Both zeros are equal, and NaN is the highest."""
    x = widen(x)
    bits = (x + 0.0).bitcast(i32)
    return where(x.ne(x), i32.highest, bits ^ (bits >> 31 & i32.highest))


def _per_record(dtype: DType) -> int:
    return _RECORD * 8 // dtype.bits


def _records(op: CallContext, tile: Tile, rows: Value, count: Value) -> Access:
    """`count` records at the start of each row, as u64."""
    width = _per_record(tile.spec.dtype)
    if tile.spec.layout != "ND" or (tile.spec.cols % width and tile.spec.rows > 1):
        op.refuse("{} is {}, not rows of 8-byte records", tile, tile.spec, fix=f"use rows of {width} elements a record")
    op.part(tile, rows, count * width)
    return Access(tile.loc, u64, op.addr(tile), Axis(rows, (tile.spec.cols // width,)), Axis(count, (1,)), tile)


def _padded_copy(op: CallContext, tmp: Tile | None, dst: Tile, src: Tile, idx: Tile) -> list[Step]:
    """A device copies a row that ends in a short group to `tmp`, or only that group of a long row, and pads it there.

    PTO's own tests leave no room for the padding.
    """
    if tmp is None or not op.on_device:
        return []
    cols, size = op.valid(src)[1], src.spec.dtype.bits // 8
    is_long = (cols if op.on_a2a3 else cols * size) > 255 * SORT_GROUP
    count = select(cols % SORT_GROUP == 0, 0, select(is_long, cols % SORT_GROUP, cols))
    op.reserve(tmp, count * size, dst, src, idx)
    return overrun(op, tmp, 0, ceil_to(count, SORT_GROUP) * size)


def _padded_reach(target: Target, src: Tile, tmp: Tile, **_: object) -> int:
    return int(ceil_to(tmp.nbytes, SORT_GROUP * src.spec.dtype.bits // 8)) if target.is_device else 0


def _last_pass_has_groups(op: CallContext, src: Tile) -> Value:
    """A5 sorts a long row in passes of 255 groups, and takes the remainder for the length of the last pass."""
    cols, limit = op.valid(src)[1], 255 * SORT_GROUP
    return any_of(ceil_to(cols, SORT_GROUP) % limit != 0, cols == 0, cols == limit)


@obeying(
    Rule(
        A5,
        "npu/a5/TSort32.hpp",
        "The number of groups in a row is no multiple of 255, unless it is exactly 255 whole groups. Otherwise the "
        "last 255 are not sorted as they should be.",
        "sort one group more or fewer at a time",
        _last_pass_has_groups,
    ),
    Rule(
        DEVICES,
        "npu/{}/TSort32.hpp",
        "Without `tmp`, the valid width of `src` is a multiple of 32, because a short last group would be dropped.",
        "pass `tmp`",
        lambda op, src, tmp: tmp is not None or op.valid(src)[1] % SORT_GROUP == 0,
    ),
)
@overrunning(_padded_reach)
@instruction(pipe=Pipe.V, dtypes=SORTABLE)
def tsort32(op: CallContext, dst: Tile, src: Tile, idx: Tile, tmp: Tile | None = None) -> None:
    """Sorts each group of 32 columns in descending order, into 8-byte records of a value and its u32 index from `idx`.

    `dst` is twice as wide as `src` for f32, and four times for f16. One row of `idx` serves all rows. A tie goes to the
    smaller index, and NaN comes first.

    If the last group has fewer than 32 elements, a device needs a `tmp` with room for a row. It pads the row there to
    whole groups, even past the end of `tmp`, and the last group's extra records hold junk. A device sorts as many rows
    as are valid in `dst`.
    """
    dtype = op.vector(dst, src)
    op.placed(idx, TileType.Vec, "ND", among=frozenset({u32}) if op.on_device else WORDS)
    rows, cols = op.valid(dst if op.on_device else src)[0], op.valid(src)[1]
    copy = _padded_copy(op, tmp, dst, src, idx)
    op.steps += copy
    shared = op.valid(idx)[0] == 1
    indices = op.part(idx, select(shared, 1, rows), cols)
    down = Axis(rows, (select(shared, 0, indices.rows.offset(1)),))
    if idx.spec.boxed:
        op.refuse("{} has fractals", idx, fix="use a row-major tile")
    index = load(Access(indices.space, u32, indices.base, down, indices.cols, idx))
    value = load(op.part(src, rows, cols))
    record = index.convert(u64) << 32 | value.bitcast(unsigned(dtype.bits)).convert(u64)
    key = _rank(value).convert(i64) << 32 | (~index).convert(i64)
    records = _records(op, dst, rows, cols)
    op.steps.append(Sort(records, key, record))
    op.steps += copy  # past `tmp`, it may spoil the result as well as a source
    if copy:  # the padding has records too
        room = dst.spec.cols // _per_record(dtype)
        spoil(op, records.window(0, cols, rows, minimum(ceil_to(cols, SORT_GROUP), room) - cols))


def _merge_key(dtype: DType) -> Formula:
    return _rank(Formula("element", u64).convert(unsigned(dtype.bits)).bitcast(dtype))


def _merges(targets: tuple[str, ...], text: str, fix: str, holds: Callable[..., Value], inferred: bool = False) -> Rule:
    return Rule(targets, "npu/{}/TMrgSort.hpp", text, fix, holds, inferred=inferred)


@PtoSpelling(
    "src block_len:i32 -> dst | src0 src1 src2? src3? tmp -> dst executed:vector<4xi16>",
    (Attribute("exhausted", "exhausted", always=True),),
    ATTRIBUTES_INSIDE,
    "%ins* %ins* %outs* %ins* %outs*",
)
@CppSpelling("dst tmp src0 src1 src2 src3 exhausted!")
@obeying(
    _merges(
        DEVICES,
        "`dst` and the sources each have one row.",
        "view each row with tsubview",
        lambda op, tiles, tmp=None: all(tile.spec.rows == 1 for tile in tiles if tile is not tmp),
    ),
    _merges(A2A3, "A run has a multiple of 64 elements.", "use longer runs", lambda op, block_len: block_len % 64 == 0),
    _merges(
        A5,
        "A run is a multiple of 32 bytes long.",
        "use longer runs",
        lambda op, src, block_len: block_len % src.spec.dtype.per_block == 0,
        inferred=True,
    ),
    fits_field(  # on A2A3, so many runs of 64 elements do not fit the buffer twice
        A5,
        "npu/{}/TMrgSort.hpp",
        "The number of groups of four runs",
        8,
        "merge fewer at a time",
        lambda op, src, block_len: op.valid(src)[1] // maximum(4 * block_len, 1),
    ),
    _merges(
        A2A3,
        "The valid parts of `dst` and `src` together take less than the whole vector buffer.",
        "merge fewer runs at a time",
        lambda op, dst, src: (
            (op.valid(dst)[1] + op.valid(src)[1]) * (src.spec.dtype.bits // 8) < op.target.capacity[TileType.Vec]
        ),
    ),
    handshakes(DEVICES, "npu/{}/TMrgSort.hpp", "With `exhausted`", lambda op, exhausted: exhausted, amid="V->S"),
)
@scratching(ScratchOperand())
@overloaded(pipe=Pipe.V, dtypes=SORTABLE)
def tmrgsort(op: CallContext, dst: Tile, src: Tile, block_len: Value) -> None:
    """Merges sorted runs of records from `tsort32`, four neighbours at a time. A run has `block_len` elements.

    The valid width is a multiple of four runs. Only A5 takes more, and then leaves the rest of `dst` as it was.

    The other form merges two to four whole tiles, and gives `dst` as many of the first records as it has room for. With
    `exhausted`, it stops once a list is used up. It returns how many records it took from each of four lists, and with
    `exhausted` also puts them in `executed`, unless that is None. Ties go to the earlier list.
    """
    dtype = op.vector(dst, src)
    width, (rows, cols) = _per_record(dtype), op.valid(src)
    message = "the run length {} is not a positive multiple of {}"
    fix = f"count elements, of which a record has {width}"
    op.require(all_of(block_len > 0, block_len % width == 0), "operand", message, block_len, width, fix=fix)
    group = maximum(4 * block_len, 1)
    message = "the valid width {} of {} is not a multiple of four runs of {}"
    is_whole = any_of(cols % group == 0, op.on_a5 and cols > group)
    op.require(is_whole, "operand", message, cols, src, block_len, fix="merge the rest as separate lists")
    count = cols // group
    if op.on_device:
        op.apart(dst, src)

    def runs(tile: Tile, first: int, length: int) -> Access:
        records, run = _records(op, tile, rows, cols // width), block_len // width
        down = Axis(rows * count, (4 * run, *records.rows.strides), (maximum(count, 1),))
        return Access(tile.loc, u64, records.base + first * run * _RECORD, down, Axis(length * run, (1,)), tile)

    op.steps.append(Merge(runs(dst, 0, 4), tuple(runs(src, k, 1) for k in range(4)), _merge_key(dtype)))


def _counts(taken: Value, executed: Any, exhausted: bool, **_: object) -> tuple[Value, ...]:
    counts = tuple(taken >> COUNT_BITS * k & (1 << COUNT_BITS) - 1 for k in range(4))
    if exhausted and executed is not None:
        executed[:] = counts
    return counts


@tmrgsort.form(returns=_counts)
def _merge_lists(
    op: CallContext,
    dst: Tile,
    executed: list[Value] | None,
    tmp: Tile | None,
    src0: Tile,
    src1: Tile,
    src2: Tile | None = None,
    src3: Tile | None = None,
    *,
    exhausted: bool = False,
) -> None:
    sources = [tile for tile in (src0, src1, src2, src3) if tile]
    dtype = op.vector(dst, *sources)
    out, *lists = (_records(op, tile, 1, op.valid(tile)[1] // _per_record(dtype)) for tile in (dst, *sources))
    for tile, records in zip(sources, lists):
        message = "{} has {} records, and a list has at most 32767"
        op.require(records.cols.count < 1 << COUNT_BITS - 1, "limit", message, tile, records.cols.count, fix="split it")
    total = sum(records.cols.count for records in lists)
    if op.on_device:
        op.scratch(tmp, total * _RECORD, *sources)
        copied = minimum(ceil_to(op.valid(dst)[1], dtype.per_block), dst.spec.cols) // _per_record(dtype)
        first = minimum(out.cols.count, total)
        spoil(op, out.window(0, first, 1, copied - first))  # all of `dst` is copied from there, in whole blocks
    out = out.sized(1, minimum(out.cols.count, total))
    if not exhausted:
        op.steps.append(Merge(out, tuple(lists), _merge_key(dtype)))
        op.answer = sum(records.cols.count << COUNT_BITS * k for k, records in enumerate(lists))
        return
    if tmp is None or tmp.nbytes < _RECORD:
        op.refuse("`exhausted` needs the scratch tile", fix="pass a `tmp` as large as all the lists together")
    op.apart(tmp, dst, *sources)
    taken = flat(tmp.loc, u64, op.addr(tmp), 1, tmp)  # stands in for the device's status register
    op.steps.append(Merge(out, tuple(lists), _merge_key(dtype), stops_early=True, taken=taken))
    assert op.result is not None
    op.steps.append(Read(op.result, load(taken).convert(i64)))


def _has_the_higher_bytes(op: CallContext, src: Tile, idx: Tile, byte: str) -> bool:
    if src.spec.dtype is u16:
        return (idx.spec.layout, idx.spec.cols) == ("DN", 1)
    count = 3 - list(HistByte).index(HistByte(byte))
    return not count or (idx.spec.layout, idx.shape) == ("ND", (count, src.spec.cols))


@PtoSpelling(
    attributes=(
        Attribute("isMSB", "byte", members=tuple(HistByte)[:2]),
        Attribute("byte", "byte", I32, always=True, members=tuple(HistByte)),
    )
)
@CppSpelling("byte!")
@obeying(
    Rule(
        A5,
        "npu/a5/THistogram.hpp",
        "For several rows, `dst` has 256 columns, because the device steps by that whatever its width is.",
        "give it 256 columns",
        lambda op, dst, src: dst.spec.cols == _BINS or op.valid(src)[0] <= 1,
    ),
    Rule(
        A5,
        "npu/a5/THistogram.hpp",
        "For u16, `idx` is one column-major column. For u32 it is row-major, with a row for each higher byte and the "
        "width of `src`.",
        "declare it so",
        _has_the_higher_bytes,
    ),
)
@instruction(pipe=Pipe.V, dtypes=on(NONE, frozenset({u16, u32}), NONE))
def thistogram(op: CallContext, dst: Tile, src: Tile, idx: Tile, *, byte: HistByteName = "BYTE_1") -> None:
    """For each row, 256 cumulative u32 counts of one byte of its elements: bin b counts those of b or less.

    It is a step of a radix selection, so it counts only the elements whose higher bytes equal those in the u8 tile
    `idx`. For u16, `idx[i, 0]` is the high byte for row i. For u32, `idx[0, 0]` is byte 3, `idx[1, 0]` byte 2 and
    `idx[2, 0]` byte 1, for every row.
    """
    dtype, which = op.vector(src), list(HistByte).index(HistByte(byte))
    op.placed(dst, TileType.Vec, "ND", among=frozenset({u32}))
    op.placed(idx, TileType.Vec, among=frozenset({u8}))
    op.apart(dst, src, idx)
    if which * 8 >= dtype.bits:
        op.refuse("{} is {}, which has no {}", src, dtype, byte, fix="use BYTE_0 or BYTE_1")
    rows, cols = op.valid(src)
    x = load(op.region(src))
    bin_ = (x >> 8 * which).convert(u8).convert(i64)
    for row, higher in enumerate(range(dtype.bits // 8 - 1, which, -1)):
        wanted = op.part(idx, rows, 1) if dtype is u16 else op.part(idx, 1, 1, row, 0).repeat_row(rows)
        bin_ = where((x >> 8 * higher).convert(u8).eq(load(wanted.repeat_col(cols))), bin_, -1)
    bins = op.part(dst, rows, _BINS)
    op.fill(bins, 0)
    add = Formula("old", u32) + Formula("new", u32)
    op.steps.append(Scatter(bins, (rows, cols), ROW.convert(i64), bin_, const(1, u32), add))
    for gap in (1 << k for k in range(8)):  # a running total, by doubling
        later = bins.window(0, gap, rows, _BINS - gap)
        op.write(later, load(later) + load(bins.sized(rows, _BINS - gap)))
