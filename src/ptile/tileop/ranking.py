"""Sorts along the last axis. They run on V, keep equal values in order, and but for `radix_select` put NaN first.

A *record* is two f32 elements: a value, and the bits of its u32 position. Records always fall, so for a rising order
they hold the negated values.
"""

from collections.abc import Callable, Sequence
from numbers import Integral

import ptile as pt
from ptile.ir.expr import Value, minimum
from ptile.ir.indexed_steps import SORT_GROUP
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor, subview
from ptile.machine.dtypes import FLOATS, STANDARD, DType, f32, i32, signed, u32
from ptile.machine.layouts import round_up
from ptile.tileop.conversions import as_i32, as_real, from_i32, narrowed
from ptile.tileop.families import Tmp
from ptile.tileop.loops import ScratchPool, barrier, copy, for_each, gather_by_mask, row_of, step
from ptile.tileop.operands import has_valid, one_dtype, options, padded, refuse, require, target, tileop
from ptile.tileop.shaping import SEQUENCE_SCRATCH
from ptile.tileop.terms import Term, evaluate

_RECORDS = frozenset({f32})
_POSITIONS = frozenset({i32, u32})


def _keys(x: Term, falling: bool) -> Term:
    return x if falling else (x.bits_as(u32) ^ 1 << 31).bits_as(f32)


def _sort_groups(records: Tile, row: Tile, count: Value, first: Value, falling: bool, scratch: ScratchPool) -> None:
    shape = 1, round_up(row.shape[1], SORT_GROUP)
    keys, positions = scratch(f32, shape, (1, count)), scratch(u32, shape, (1, count))
    spare = scratch(f32, (1, max(shape[1], SEQUENCE_SCRATCH)))
    evaluate(scratch, keys, lambda x: _keys(as_real(x), falling), row)
    step(pt.tci, subview(positions, shape, (1, count), 0, 0, i32), first, spare)  # A2A3 cannot count in u32
    step(pt.tsort32, records, keys, positions, spare)


def _record_rows(capacity: int, count: Value, scratch: ScratchPool, run: int = SORT_GROUP) -> list[Tile]:
    """Two rows between which `_merge` goes back and forth."""
    room = run << (max(capacity - 1, 0) // run).bit_length()
    return [scratch(f32, (1, 2 * room), (1, 2 * count)) for _ in (0, 1)]


def _merge(rows: Sequence[Tile], count: Value, run: int = SORT_GROUP) -> Tile:
    """Merges the sorted runs of the first row in pairs, until they are one. Returns the row that it ends in."""
    source, out = rows
    if 2 * run >= source.shape[1]:
        return source

    def part(row: Tile, start: Value, length: int) -> Tile:
        return subview(row, (1, 2 * length), (1, 2 * minimum(length, count - start)), 0, 2 * start)

    def pair(number: Value) -> None:
        start = number * 2 * run
        if start + run < count:
            pt.tmrgsort(part(out, start, 2 * run), None, None, part(source, start, run), part(source, start + run, run))
        else:
            copy(part(out, start, run), part(source, start, run))
        barrier()

    for_each(((count + 2 * run - 1) // (2 * run),), pair)
    return _merge((out, source), count, 2 * run)


def _unpack(out: Tile, records: Tile, count: Value, values: bool, falling: bool, scratch: ScratchPool) -> None:
    head = subview(records, records.shape, (1, 2 * count), 0)
    if not values:
        step(gather_by_mask, out, head, "P1010")
        return
    keys = scratch(f32)
    step(gather_by_mask, keys, head, "P0101")
    evaluate(scratch, out, lambda x: narrowed(_keys(x, falling), out.spec.dtype), keys)


def _takes_first(role: str, dst: TileTensor, src: TileTensor, wanted: Value, have: Value) -> None:
    has_valid(role, dst, (*src.valid[:-1], dst.valid[-1]))
    message, fix = "the first {} of {} elements are asked for", f"shorten the last valid extent of `{role}`"
    require(wanted <= have, "operand", message, wanted, have, fix=fix)


@tileop
def bit_sort(dst: TileTensor, src: TileTensor, offset: Value = 0, tmp: Tmp = None, *, descending: bool = True) -> None:
    """Sorts each 32 elements of a row into records, whose positions count from `offset`. `dst` is twice as wide."""
    one_dtype(FLOATS, src=src)
    one_dtype(_RECORDS, dst=dst)
    count, room = src.valid[-1], options(tmp, dst, src)
    has_valid("dst", dst, (*src.valid[:-1], 2 * count))

    def row(*at: Value) -> None:
        scratch = ScratchPool(room, (1, src.shape[-1]), (1, count))
        _sort_groups(row_of(dst, at), row_of(src, at), count, offset, descending, scratch)

    for_each(padded(src.valid)[:4], row)


@tileop
def mrg_sort(dst: TileTensor, src: TileTensor, tmp: Tmp = None, *, run: int = SORT_GROUP) -> None:
    """Merges the sorted runs of each row, such as `bit_sort` makes. `dst` gets the first records, as many as are valid.

    `run` counts the records of each but the last, which may be shorter.
    """
    if not isinstance(run, Integral) or run <= 0 or run % SORT_GROUP:
        refuse(f"`run` is {run!r:.60}", f"give a positive constant multiple of {SORT_GROUP}")
    one_dtype(_RECORDS, dst=dst, src=src)
    count, room = src.valid[-1] // 2, options(tmp, dst, src)
    _takes_first("dst", dst, src, dst.valid[-1], 2 * count)

    def row(*at: Value) -> None:
        rows = _record_rows(src.shape[-1] // 2, count, ScratchPool(room, (1, 1)), run)
        step(copy, rows[0], row_of(src, at))
        step(copy, row_of(dst, at), _merge(rows, count, run))

    for_each(padded(src.valid)[:4], row)


@tileop
def tiled_mrg_sort(dst: TileTensor, *sources: TileTensor) -> None:
    """Merges two to four tensors whose rows are sorted records. `dst` gets the first, as in `mrg_sort`."""
    if not 2 <= len(sources) <= 4:
        refuse(f"there are {len(sources)} sources", "give two to four")
    one_dtype(_RECORDS, dst=dst, **{f"src{k}": src for k, src in enumerate(sources)})
    for src in sources:
        _takes_first("dst", dst, src, dst.valid[-1], sum([x.valid[-1] for x in sources]))

    def merge(filled: Sequence[TileTensor], rest: Sequence[TileTensor]) -> None:
        """A device cannot merge an empty list."""
        if not rest:
            for_each(padded(dst.valid)[:4], lambda *at: row(row_of(dst, at), *[row_of(src, at) for src in filled]))
        elif rest[0].valid[-1] > 0:
            merge((*filled, rest[0]), rest[1:])
        else:
            merge(filled, rest[1:])

    def row(out: Tile, *lists: Tile) -> None:
        if lists:
            step(*((copy, out) if len(lists) == 1 else (pt.tmrgsort, out, None, None)), *lists)

    merge((), sources)


@tileop
def two_tile_mrg_sort(dst: TileTensor, src: TileTensor, split: int) -> None:
    """Merges the two sorted runs of records in each row. The second starts at element `split`, and may be empty."""
    one_dtype(_RECORDS, dst=dst, src=src)
    unit, width = f32.per_block if target().is_device else 2, src.valid[-1]
    if not isinstance(split, Integral) or split <= 0 or split % unit:
        refuse(f"`split` is {split!r:.60}", f"give a positive constant multiple of {unit}")
    _takes_first("dst", dst, src, dst.valid[-1], width)

    def row(*at: Value) -> None:
        whole = row_of(src, at)
        if split < src.shape[-1] and width > split:
            second = subview(whole, (1, src.shape[-1] - split), (1, width - split), 0, split)
            step(pt.tmrgsort, row_of(dst, at), None, None, row_of(src, at, split), second)
        else:
            step(copy, row_of(dst, at), whole)

    for_each(padded(dst.valid)[:4], row)


@tileop
def extract(dst: TileTensor, src: TileTensor, tmp: Tmp = None, *, descending: bool = True) -> None:
    """From the first records of each row: the values if `dst` is a float, and the positions if it is i32 or u32."""
    one_dtype(_RECORDS, src=src)
    values = one_dtype(FLOATS | _POSITIONS, dst=dst).is_float
    count, room = dst.valid[-1], options(tmp, dst, src)
    _takes_first("dst", dst, src, count, src.valid[-1] // 2)

    def row(*at: Value) -> None:
        scratch = ScratchPool(room, (1, dst.shape[-1]), (1, count))
        _unpack(row_of(dst, at), row_of(src, at), count, values, descending, scratch)

    for_each(padded(dst.valid)[:4], row)


def _select(value: TileTensor, index: TileTensor, src: TileTensor, falling: bool, tmp: Tmp) -> None:
    one_dtype(FLOATS, value=value, src=src)
    one_dtype(_POSITIONS, index=index)
    count, wanted, room = src.valid[-1], value.valid[-1], options(tmp, value, index, src)
    _takes_first("value", value, src, wanted, count)
    has_valid("index", index, value.valid)

    def row(*at: Value) -> None:
        scratch = ScratchPool(room, (1, src.shape[-1]), (1, count))
        rows = _record_rows(src.shape[-1], count, scratch)
        _sort_groups(rows[0], row_of(src, at), count, 0, falling, scratch)
        records = _merge(rows, count)
        for out in (value, index):
            last = ScratchPool(None, (1, out.shape[-1]), (1, wanted))
            _unpack(row_of(out, at), records, wanted, out is value, falling, last)

    if wanted > 0:
        for_each(padded(src.valid)[:4], row)


@tileop
def top_k(value: TileTensor, index: TileTensor, src: TileTensor, tmp: Tmp = None, *, largest: bool = True) -> None:
    """The largest or smallest elements of each row, in order, and their positions: as many as are valid in `value`."""
    _select(value, index, src, largest, tmp)


@tileop
def sort(value: TileTensor, index: TileTensor, src: TileTensor, tmp: Tmp = None, *, descending: bool = False) -> None:
    """Each row in order, and the position that each element came from."""
    _select(value, index, src, descending, tmp)


def _rank(bits: Term, dtype: DType) -> Term:
    """An i32 that rises with the element whose sign-extended bits these are."""
    if dtype.is_float:
        return bits ^ (bits >> 31 & (1 << dtype.bits - 1) - 1)
    return bits if dtype.kind == "signed" else bits ^ -(1 << 31) if dtype.bits == 32 else bits & dtype.highest


@tileop
def radix_select(
    value: TileTensor, index: TileTensor, src: TileTensor, tmp: Tmp = None, *, largest: bool = True
) -> None:
    """`top_k` by the bits, which also takes integers. -0 is below 0, and a NaN lies beyond the infinity of its sign."""
    dtype = one_dtype(STANDARD, value=value, src=src)
    one_dtype(_POSITIONS, index=index)
    count, wanted, room = src.valid[-1], value.valid[-1], options(tmp, value, index, src)
    _takes_first("value", value, src, wanted, count)
    has_valid("index", index, value.valid)
    raw = signed(dtype.bits)

    def row(*at: Value) -> None:
        scratch = ScratchPool(room, (1, src.shape[-1]), (1, count))
        rows = _record_rows(src.shape[-1], count, scratch)
        bits, digits, order, spare = (scratch(i32) for _ in (0, 1, 2, 3))

        def sort_digits(out: Tile, formula: Callable[[Term], Term], source: Tile) -> None:
            evaluate(scratch, digits, lambda x: formula(_rank(x, dtype)), source)
            _sort_groups(rows[0], digits, count, 0, largest, scratch)
            _unpack(out, _merge(rows, count), count, False, largest, scratch)

        def head(tile: Tile) -> Tile:
            return subview(tile, tile.shape, (1, wanted), 0)

        evaluate(scratch, bits, as_i32, row_of(src, at, dtype=raw))
        if dtype.bits < 32:
            sort_digits(order, lambda rank: rank, bits)
        else:  # an f32 key holds only 24 bits, so sort by the low half and then, stably, by the high half
            first, second = scratch(i32), scratch(i32)
            sort_digits(first, lambda rank: rank & 0xFFFF, bits)
            step(pt.tgather, order, bits, first, spare)
            sort_digits(second, lambda rank: rank >> 16, order)
            step(pt.tgather, order, first, second, spare)
        step(copy, row_of(index, at, dtype=i32), head(order))
        step(pt.tgather, head(digits), bits, head(order), spare)
        last = ScratchPool(None, (1, value.shape[-1]), (1, wanted))
        evaluate(last, row_of(value, at, dtype=raw), lambda x: from_i32(x, raw), head(digits))

    if wanted > 0:
        for_each(padded(src.valid)[:4], row)
