"""Device rules of the loops that many vector instructions share.

A2A3 works in *repeats* of 256 bytes, and its library picks a loop from the tiles' types and valid sizes. A few of those
loops overflow a field or leave out part of a row. A5 handles 64-bit integers in a pair of registers, 64 to a row.
"""

from collections.abc import Callable

from ptile.ir.expr import Value, all_of, any_of, ceil_to, select
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import row_bytes
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule, fits_field
from ptile.machine.targets import BLOCK, REPEAT

MOST_REPEATS = 255
LONGEST_STRIDE = 255 * BLOCK
MAKE_DYNAMIC = "make the valid size dynamic in the tile's type: `?` in .pto, and DYNAMIC in C++"
_ONE_PITCH = "give `dst` and the source one shape"

Subject = Callable[[CallContext, list[Tile]], bool]


def valid_bytes(op: CallContext, tile: Tile) -> Value:
    """In one row."""
    return op.valid(tile)[1] * tile.spec.dtype.bits // 8


def is_full_width(op: CallContext, tile: Tile) -> Value:
    """Whether the type says that all columns are valid."""
    return op.may_have_static_valid(tile, 1) and op.valid(tile)[1] == tile.spec.cols


def _is_one_run(op: CallContext, dst: Tile, src: Tile) -> Value:
    return dst.spec.rows == src.spec.rows == 1 or all_of(is_full_width(op, dst), is_full_width(op, src))


def _goes_by_rows(dst: Tile, rows: int) -> bool:
    """A row has at least as many repeats as the tile has rows, so a loop over the rows is the shorter one."""
    return rows <= row_bytes(dst) // REPEAT


def _has_long_stride(*tiles: Tile) -> bool:
    return max(map(row_bytes, tiles)) > LONGEST_STRIDE


def _repeats_in_a_row(op: CallContext, dst: Tile, one_run: Value) -> Value:
    length = valid_bytes(op, dst)
    return select(any_of(one_run, length % REPEAT != 0, op.valid(dst)[0] == 0), 0, length // REPEAT)


def _repeats_fit(header: str, measure: Callable[..., Value]) -> Rule:
    what = (
        "If the device works on one row at a time, and the valid part of a row is a multiple of 256 bytes, the number "
        "of repeats in a row"
    )
    return fits_field(A2A3, header, what, 8, "work on one row at a time, or on rows of less than 64 KiB", measure)


def _has_long_rows(dst: Tile) -> bool:
    return row_bytes(dst) // REPEAT > MOST_REPEATS


def _is_adjacent(op: CallContext, dst: Tile) -> Value:
    rows, cols = op.valid(dst)
    return any_of(rows == 1, cols == dst.spec.cols)


def _binary_repeats(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> Value:
    if not _has_long_rows(dst) or dst.spec.rows == 1 or not dst.spec.cols == src0.spec.cols == src1.spec.cols:
        return 0
    return _repeats_in_a_row(op, dst, _is_adjacent(op, dst))


def _with_scalar_loop(subject: Subject) -> tuple[Rule, ...]:
    """The first two tiles are `dst` and the source. `subject` says whether the call runs this loop."""

    def repeats(op: CallContext, tiles: list[Tile]) -> Value:
        dst, src = tiles[:2]
        if not (_has_long_rows(dst) and subject(op, tiles) and _goes_by_rows(dst, max(dst.spec.rows, src.spec.rows))):
            return 0
        return _repeats_in_a_row(op, dst, _is_one_run(op, dst, src))

    def covers_rows(op: CallContext, tiles: list[Tile]) -> Value:
        dst, src = tiles[:2]
        if not (_has_long_stride(dst, src) and subject(op, tiles)):
            return True
        if dst.spec.rows > REPEAT * 8 // dst.spec.dtype.bits or _goes_by_rows(dst, max(dst.spec.rows, src.spec.rows)):
            return True
        return any_of(valid_bytes(op, dst) <= REPEAT, op.valid(dst)[0] == 0, _is_one_run(op, dst, src))

    header = "npu/a2a3/TBinSOp.hpp"
    text = (
        "If a tile has rows of 8 KiB or more, the device may compute only the first 256 bytes of each row. It "
        "computes them all if `dst` has more rows than a repeat of 256 bytes has elements, or if neither tile has "
        "more rows than a row of `dst` has repeats."
    )
    return Rule(A2A3, header, text, _ONE_PITCH, covers_rows), _repeats_fit(header, repeats)


def unary_loop(*, in_pairs: bool = False, subject: Subject = lambda op, tiles: True) -> tuple[Rule, ...]:
    """With `in_pairs`, the loop takes every dtype as 16-bit units."""

    def repeats(op: CallContext, tiles: list[Tile]) -> Value:
        dst, src = tiles[:2]
        if not (_has_long_rows(dst) and subject(op, tiles)):
            return 0
        adjacent = dst.shape == src.shape and _is_adjacent(op, dst)
        return _repeats_in_a_row(op, dst, any_of(adjacent, _is_one_run(op, dst, src)))

    def covers_rows(op: CallContext, tiles: list[Tile]) -> Value:
        dst, src = tiles[:2]
        if not ((src.spec.rows > MOST_REPEATS or _has_long_stride(dst, src)) and subject(op, tiles)):
            return True
        if dst.spec.rows > REPEAT * 8 // (16 if in_pairs else dst.spec.dtype.bits) or _goes_by_rows(dst, dst.spec.rows):
            return True
        return any_of(ceil_to(valid_bytes(op, dst), 2) < REPEAT, op.valid(dst)[0] == 0, _is_one_run(op, dst, src))

    header = "npu/a2a3/TUnaryOp.hpp"
    text = (
        "If `src` has over 255 rows, or rows of 8 KiB or more, the device may skip the whole repeats of each row and "
        "compute only the remainder. It skips nothing if `dst` has more rows than a repeat of 256 bytes has elements, "
        "or no more rows than one of its rows has repeats."
    )
    return Rule(A2A3, header, text, _ONE_PITCH, covers_rows), _repeats_fit(header, repeats)


def _columns_are_one_run(op: CallContext, tiles: list[Tile]) -> Value:
    dst, src = tiles[:2]
    if dst.spec.layout != "DN":
        return True
    if dst.spec.dtype.bits == 64:
        return False
    whole = dst.spec.cols == 1 or all_of(*(op.valid(tile)[0] == tile.spec.rows for tile in (dst, src)))
    return all_of(whole, is_full_width(op, dst), is_full_width(op, src))


def _fits_registers(op: CallContext, tile: Tile) -> Value:
    if tile.spec.dtype.bits != 64 or tile.spec.cols <= 64 or tile.loc != "Vec":
        return True
    rows, cols = op.valid(tile)
    return any_of(cols <= 64, rows == 0)


def _holds_last_round(op: CallContext, dst: Tile) -> Value:
    if dst.spec.dtype.bits != 64 or dst.spec.cols <= 32:
        return True
    rows, cols = op.valid(dst)
    return any_of(ceil_to(cols, 32) <= dst.spec.cols, rows == 0)


def _one_register(header: str, holds: Callable[..., Value]) -> Rule:
    text = "A row of 64-bit integers has at most 64 valid columns: the rest are left out."
    return Rule(A5, f"npu/a5/{header}.hpp", text, "work on 64 columns at a time", holds)


def long_results(header: str) -> Rule:
    """The limit on 64-bit rows, where the work covers `dst`."""
    return _one_register(header, lambda op, dst: _fits_registers(op, dst))


def long_sources(header: str) -> Rule:
    """The same, where it covers the first source."""
    return _one_register(header, lambda op, tiles: _fits_registers(op, tiles[1]))


def _fills_by_rows(op: CallContext, tile: Tile) -> Value:
    """Whether A2A3's fill finds the rows. It takes a region whose width is that of the type as one run of elements."""
    if tile.loc != "Vec":
        return True
    valid, across = op.valid(tile), int(tile.spec.layout != "DN")
    one_run = any_of(valid[1 - across] <= 1, valid[across] == tile.shape[across])
    return one_run is True or not op.has_static_valid(tile, across) or one_run


def _filling(name: str, holds: Callable[..., Value]) -> Rule:
    """The rule for an instruction that fills the operand `name` with its scalar."""
    text = (
        f"If `{name}` has several valid rows and fewer valid columns than it holds, its valid width is `DYNAMIC`; for "
        "a column-major tile, the other way round. ptile declares its own tiles so."
    )
    return Rule(A2A3, "npu/a2a3/TExpandS.hpp", text, MAKE_DYNAMIC, holds, lifted_by=(name,))


FILLS_DST = _filling("dst", lambda op, dst: _fills_by_rows(op, dst))
FILLS_TMP = _filling("tmp", lambda op, tmp: tmp is None or _fills_by_rows(op, tmp))
BINARY_LOOP = _repeats_fit("npu/a2a3/TBinOp.hpp", _binary_repeats)
UNARY_LOOP = unary_loop()
SCALAR_LOOP = _with_scalar_loop(lambda op, tiles: tiles[0].spec.dtype is tiles[1].spec.dtype)
FLOAT_SCALAR_LOOP = _with_scalar_loop(lambda op, tiles: tiles[0].spec.dtype.is_float)  # integers go through pipe S
WHOLE_COLUMNS = Rule(
    DEVICES,
    "npu/{}/TBinSOp.hpp",
    "If the tiles are column-major, each valid region is one unbroken run of memory and has a constant size, and the "
    "elements have at most 32 bits.",
    "view the column as a row: treshape a tile of one row onto it",
    _columns_are_one_run,
)
LONG_ROUNDS = Rule(
    A5,
    "npu/a5/Int64Binary.hpp",
    "With more than 32 valid columns, 64-bit integers are written in whole rounds of 32, so a row of `dst` has room "
    "for the valid width rounded up to that.",
    "give `dst` a multiple of 32 columns",
    _holds_last_round,
    inferred=True,
)
