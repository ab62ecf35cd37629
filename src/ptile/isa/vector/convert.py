"""Conversion between dtypes."""

from ptile.ir.expr import Value, all_of, any_of, minimum, select
from ptile.ir.formulas import load
from ptile.ir.tile import Tile
from ptile.isa import costs
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import row_bytes, scratch_rows
from ptile.isa.declare.rules import A2A3, A5, Rule, fits_field
from ptile.isa.declare.spelling import ATTRIBUTES_INSIDE, ONLY_READ, Attribute, PtoSpelling
from ptile.isa.declare.table import also_without, costing, instruction, obeying, on, overloaded
from ptile.isa.numerics.formats import cast
from ptile.isa.vector.loop_rules import MOST_REPEATS
from ptile.machine.dtypes import (
    BY_NAME,
    BYTES,
    EVERY,
    FP4,
    INTS,
    LONGS,
    NONE,
    WIDE,
    DType,
    boolean,
    f16,
    f32,
    i4,
    i8,
    i32,
    listed,
)
from ptile.machine.enums import Pipe, RoundMode, SaturationMode, TileType
from ptile.machine.option_names import RoundModeName, SaturationModeName
from ptile.machine.targets import REPEAT

_ROUNDING = Attribute("rmode", "mode", "#pto<round_mode {}>", snake=False)
_SATURATION = Attribute("sat_mode", "sat_mode", "#pto<saturation_mode {}>", snake=False, default="OFF", always=True)


def _pairs(**targets: str) -> set[tuple[DType, DType]]:
    return {(BY_NAME[source], BY_NAME[name]) for source, names in targets.items() for name in names.split()}


_BOTH = _pairs(
    f32="f32 f16 bf16 i16 i32 i64", f16="f32 i32 i16 i8 u8", bf16="f32 i32", i16="f16 f32", i32="f32 i16 i64"
) | _pairs(i64="f32 i32", u8="f16", i8="f16")
PAIRS = {
    "a2a3": _BOTH | _pairs(i32="f16", f16="i4", i4="f16"),
    "a5": _BOTH
    | _pairs(f32="f8e4m3 f8e5m2 hif8", f16="hif8", bf16="f16 f4e2m1x2 f4e1m2x2", i16="u8 u32 i32", i32="u16 u8")
    | _pairs(u8="u16", i8="i16 i32", u32="u8 u16 i16")
    | _pairs(f8e4m3="f32", f8e5m2="f32", hif8="f32", f4e2m1x2="bf16", f4e1m2x2="bf16"),
}
_WRAPS_BY_DEFAULT = _pairs(f16="i8 u8 i16", f32="i16", i32="i16", i64="i32")
_WRAPS_THROUGH_I32 = _pairs(f32="i16", f16="i16 i8")


def default_saturation(source: DType, dtype: DType) -> SaturationMode:
    return SaturationMode.OFF if (source, dtype) in _WRAPS_BY_DEFAULT else SaturationMode.ON


def _nibbles_are_in_place(op: CallContext, dst: Tile, src: Tile) -> Value:
    cols = op.valid(dst)[1]
    if i4 not in (dst.spec.dtype, src.spec.dtype):
        return True
    return any_of(cols < 128, all_of(cols % 128 == 0, cols <= 128 * MOST_REPEATS))


def _heads(op: CallContext, dst: Tile, src: Tile) -> Value:
    """The columns that make up whole repeats."""
    per_repeat = REPEAT * 8 // max(dst.spec.dtype.bits, src.spec.dtype.bits)
    return op.valid(dst)[1] // per_repeat * per_repeat


def _has_tails(op: CallContext, dst: Tile, src: Tile) -> Value:
    """A2A3 converts what follows the whole repeats last, and in all rows at once, with a repeat for each row."""
    rows, cols = op.valid(dst)
    return all_of(rows > 1, cols != _heads(op, dst, src))


def _tail_pitches(op: CallContext, dst: Tile, src: Tile) -> list[Value]:
    return [select(_has_tails(op, dst, src), tile.spec.cols, 0) for tile in (dst, src) if tile.spec.cols >> 16]


def _spares_the_tails(op: CallContext, dst: Tile, src: Tile) -> Value:
    if row_bytes(dst) >= row_bytes(src) or (shared := op.overlap(dst, src)) is False:
        return True
    heads, last_row = _heads(op, dst, src), op.addr(dst) + (op.valid(dst)[0] - 1) * row_bytes(dst)
    reaches = last_row + heads * dst.spec.dtype.bits // 8 > op.addr(src) + heads * src.spec.dtype.bits // 8
    return all_of(shared, heads > 0, _has_tails(op, dst, src), reaches) ^ True


def _is_one_run(op: CallContext, dst: Tile, src: Tile) -> Value:
    if dst.spec.cols == src.spec.cols or not (op.has_static_valid(dst, 1) and op.has_static_valid(src, 1)):
        return True
    return any_of(op.valid(dst)[0] <= 1, *(op.valid(tile)[1] != tile.spec.cols for tile in (dst, src)))


_WHOLE_BYTES = Rule(
    A5,
    "npu/a5/TCvt.hpp",
    "To fp4, the valid width is even: the last element of an odd one is left out.",
    "round up the valid width",
    lambda op, dst: dst.spec.dtype not in FP4 or op.valid(dst)[1] % 2 == 0,
)


def _spelled_pairs(target: str) -> str:
    sources = sorted({source for source, _ in PAIRS[target]}, key=str)
    return "; ".join(
        f"{source} to {listed(to for start, to in PAIRS[target] if start is source)}" for source in sources
    )


_KNOWN_PAIRS = {
    target: Rule(
        (target,), "npu/{}/TCvt.hpp", f"The only conversions are: {_spelled_pairs(target)}.", "go in two steps", None
    )
    for target in PAIRS
}


@PtoSpelling(
    "src tmp? -> dst",
    (_ROUNDING, _SATURATION._replace(key="satmode"), _SATURATION),
    ATTRIBUTES_INSIDE,
    "%ins %ins* %outs",
)
@obeying(
    *_KNOWN_PAIRS.values(),
    Rule(
        A2A3,
        "npu/a2a3/TCvt.hpp",
        "A conversion in place to a shorter pitch has no rows that consist of whole repeats and a rest. The repeats of "
        "later rows would overwrite that rest before it is read.",
        "give `dst` its own memory, or convert one row at a time",
        _spares_the_tails,
    ),
    Rule(
        A2A3,
        "npu/a2a3/TCvt.hpp",
        "From i4, where several rows have fewer than 128 valid elements, `dst` has at most 4,080 columns.",
        "convert one row at a time",
        lambda op, dst, src: src.spec.dtype is not i4 or dst.spec.cols <= 4080 or _has_tails(op, dst, src) ^ True,
    ),
    Rule(
        A2A3,
        "npu/a2a3/TCvt.hpp",
        "To or from i4, the valid width is below 128, or a multiple of 128 up to 32,640. Otherwise the device "
        "misplaces the end of each row, as if an element took a whole byte.",
        "round up the valid width",
        _nibbles_are_in_place,
    ),
    fits_field(
        A2A3,
        "npu/a2a3/TCvt.hpp",
        "Where several rows end in part of a repeat, the number of columns of each tile",
        16,
        "convert one row at a time",
        _tail_pitches,
    ),
    Rule(
        A5,
        "npu/a5/TCvt.hpp",
        "If both tiles are valid over their full width, and their types say so, they are converted as one run of "
        "elements. With several rows, the two widths must then be equal.",
        "give `src` the valid size of `dst`",
        _is_one_run,
    ),
    _WHOLE_BYTES,
)
@costing(costs.CONVERT)
@also_without("tmp")
@overloaded(pipe=Pipe.V, dtypes=on(WIDE | {i4}, EVERY - {boolean}, EVERY))
def tcvt(
    op: CallContext,
    dst: Tile,
    src: Tile,
    tmp: Tile | None,
    mode: RoundModeName = "CAST_RINT",
    sat_mode: SaturationModeName | None = None,
    *,
    need_set_ctrl: bool = True,
) -> None:
    """Converts to the dtype of `dst`, over the valid region of `dst`. A scratch tile may come before `mode`.

    `CAST_NONE` truncates if `dst` is an integer, and otherwise rounds to even. On a device, `CAST_ODD` does the same,
    except from f32 to f16. If both tiles have the same float type, the value is rounded to a whole number, so 1.25
    becomes 1.0.

    With saturation, a finite float that overflows becomes the largest finite value. It is on by default, except in six
    conversions, which keep the low bits: from f16 to i8, u8 and i16, from f32 and i32 to i16, and from i64 to i32.

    Without `tmp`, A2A3 can switch saturation off only for those six. Three of them go through i32 in `tmp`, if that is
    given: from f32 to i16, and from f16 to i16 and i8. With `need_set_ctrl=False`, a device leaves its control register
    alone and therefore saturates, except that A5 does not in those three.

    To fp4, A5 does not work in place, and zeroes the rest of each valid row.

    An i4 tile has a byte of pitch for each column, and packs a row into the first half of it, low four bits first. Move
    it as a u8 tile of the same shape and half the valid columns, which `treshape` puts on the same bytes.
    """
    pair = source, dtype = src.spec.dtype, dst.spec.dtype
    for tile in (dst, src):
        op.placed(tile, TileType.Vec, "ND")
    if op.on_device:
        name = op.target.name
        _KNOWN_PAIRS[name].demand(op, pair in PAIRS[name], "{} is converted from {} to {}", src, source, dtype)
    wraps = (sat_mode or default_saturation(*pair)) == SaturationMode.OFF
    if op.on_a2a3:
        wraps = wraps and need_set_ctrl and (tmp is not None or pair in _WRAPS_BY_DEFAULT)
    elif op.on_device:
        wraps = wraps and (need_set_ctrl or pair in _WRAPS_THROUGH_I32)
    value, rounding = (
        load(op.part(src, *op.valid(dst)) if op.on_device else op.like(src, dst)),
        _rounding(op, pair, RoundMode(mode)),
    )
    if op.on_a2a3 and wraps and tmp is not None and pair in _WRAPS_THROUGH_I32:
        _words_in_scratch(op, dst, src, tmp)
        value = cast(value, i32, rounding, saturate=True)
    op.write(op.region(dst), cast(value, dtype, rounding, not wraps))
    if op.on_a5 and dtype in FP4:  # it clears the valid rows before it reads `src`
        rows, cols = op.valid(dst)
        op.apart(dst, src)
        op.fill(op.region(dst).window(0, cols, rows, dst.spec.cols - cols), 0)


def _rounding(op: CallContext, pair: tuple[DType, DType], mode: RoundMode) -> RoundMode:
    """A device falls back on its default for a mode that it has no instruction for."""
    lacking = mode == RoundMode.CAST_NONE or (mode == RoundMode.CAST_ODD and pair != (f32, f16))
    if not op.on_device or not lacking:
        return mode
    return RoundMode.CAST_RINT if pair[1].is_float else RoundMode.CAST_TRUNC


def _words_in_scratch(op: CallContext, dst: Tile, src: Tile, tmp: Tile) -> None:
    """f16 goes 64 elements at a time, and to i8 by way of f16 in the second half of their room. f32 goes by the whole
    repeats of one row, and then by the rest of all rows at once, at the pitch of `src`.
    """
    rows, cols = op.valid(dst)
    if src.spec.dtype is f16:
        count = minimum(cols, 64)
        op.scratch(tmp, select(count > 0, 128 + 2 * count, 0) if dst.spec.dtype is i8 else 4 * count, dst, src)
    else:
        op.scratch(tmp, minimum(cols // 64, MOST_REPEATS) * REPEAT, dst, src)
        scratch_rows(op, tmp, minimum(rows, MOST_REPEATS), cols % 64 * 4, pitch=row_bytes(src))


@ONLY_READ
@instruction(pipe=Pipe.V, dtypes=on(NONE, INTS - BYTES, generic=LONGS))
def tpack(op: CallContext, dst: Tile, src: Tile) -> None:
    """The low bits of each integer, in the narrower integer type of `dst`.

    PTO's C++ library and PTOAS have both dropped it, so `tcvt` is the way for new kernels. What it does to
    floats is not documented, so they are refused.
    """
    source = op.vector(src)
    op.placed(dst, TileType.Vec, "ND")
    narrower = frozenset(dtype for dtype in INTS if dtype.bits < source.bits)
    op.write(op.region(dst), load(op.like(src, dst)).convert(op.dtype(dst, among=narrower)))
