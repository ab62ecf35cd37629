"""What the devices ask of gathers and scatters within the vector buffer."""

from ptile.ir.expr import Value, all_of, any_of, ceil_to
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule, fits_field, has_a_last
from ptile.machine.dtypes import i32, u16
from ptile.machine.enums import GatherAxis, MaskPattern, ScatterAxis
from ptile.machine.targets import BLOCK, REPEAT

_BLOCKS = REPEAT // BLOCK  # in one repeat


def _last_row_start(tile: Tile, pattern: MaskPattern, count: Value) -> Value:
    return ((count - 1) * pattern.period + pattern.phase) * tile.spec.cols


def _scattered_row_start(op: CallContext, dst: Tile, src: Tile, mask_pattern: MaskPattern, axis: str) -> Value:
    by_row = axis == ScatterAxis.SCATTER_COL and mask_pattern != MaskPattern.P1111
    return _last_row_start(dst, MaskPattern(mask_pattern), op.valid(src)[0]) if by_row else 0


def _gathered_row_start(op: CallContext, src: Tile, mask_pattern: MaskPattern, axis: str) -> Value:
    pattern = MaskPattern(mask_pattern)
    return _last_row_start(src, pattern, op.valid(src)[0] // pattern.period) if axis == GatherAxis.GATHER_COL else 0


def _is_spread_exactly(op: CallContext, dst: Tile, src: Tile, mask_pattern: MaskPattern, axis: str) -> Value:
    (rows, cols), period = op.valid(src), MaskPattern(mask_pattern).period
    height, width = op.valid(dst)
    if axis == ScatterAxis.SCATTER_ROW:
        return all_of(height == rows, width == cols * period)
    return all_of(height == rows * period, width >= cols)


def _longs_fit_one_vector(op: CallContext, dst: Tile, src: Tile, mask_pattern: MaskPattern, axis: str) -> Value:
    if src.spec.dtype.bits != 64:
        return True
    (rows, cols), pattern = op.valid(src), MaskPattern(mask_pattern)
    count = cols // pattern.period
    packed = any_of(rows <= 1, count == dst.spec.cols // pattern.period)
    return all_of(axis == GatherAxis.GATHER_ROW, count <= 64, cols % pattern.period <= pattern.phase, packed)


def _short_repeats_fit(op: CallContext, dst: Tile, offset: Tile) -> Value:
    (rows, cols), spec = op.valid(dst), dst.spec
    width = ceil_to(cols, _BLOCKS * spec.dtype.per_block)
    inside = (rows - 1) * spec.cols + width <= spec.rows * spec.cols
    return any_of(width == cols, rows == 0, all_of(inside, any_of(rows == 1, offset.spec.cols == _BLOCKS)))


SCATTER = (
    Rule(
        DEVICES,
        "npu/{}/TScatter.hpp",
        "With a mask pattern, the valid size of `dst` is that of `src`, times the pattern's period along the axis. "
        "With `SCATTER_COL` it may be wider, as in PTO's own tests.",
        "give `dst` that valid size",
        _is_spread_exactly,
    ),
    fits_field(
        DEVICES,
        "npu/{}/TScatter.hpp",
        "With `SCATTER_COL`, the element at which the last selected row of `dst` starts",
        16,
        "scatter fewer rows at a time",
        _scattered_row_start,
    ),
)
GATHER = (
    fits_field(
        DEVICES,
        "npu/{}/TGather.hpp",
        "With `GATHER_COL`, the element at which the last selected row of `src` starts",
        16,
        "gather fewer rows at a time",
        _gathered_row_start,
    ),
    Rule(
        A2A3,
        "npu/a2a3/TGather.hpp",
        "With `GATHER_ROW` from several rows, every column of `dst` is valid.",
        "widen the valid size of `dst` for this call",
        lambda op, dst, src, axis: (
            axis != GatherAxis.GATHER_ROW or any_of(op.valid(src)[0] <= 1, op.valid(dst)[1] == dst.spec.cols)
        ),
    ),
    Rule(
        A5,
        "npu/a5/TGather.hpp",
        "A mask pattern gathers 64-bit elements only by `GATHER_ROW`, from whole periods, and at most 64 from a row. "
        "With several rows, `dst` is as wide as the valid columns of `src`.",
        "gather with a tile of indices",
        _longs_fit_one_vector,
    ),
    Rule(
        DEVICES,
        "npu/{}/TGather.hpp",
        "The comparison is `GT` or `EQ`. It is only `EQ` for i32 on A2A3, and for u16 on A5.",
        "convert `src` to f32, or make a mask with tcmps",
        lambda op, src, cmp_mode: (
            cmp_mode == "EQ" or (cmp_mode == "GT" and src.spec.dtype is not (u16 if op.on_a5 else i32))
        ),
    ),
)
GATHER_BLOCKS = (
    Rule(
        A2A3,
        "npu/a2a3/TGatherB.hpp",
        "If a row ends before a multiple of 256 bytes, it is still gathered that far, and those bytes must lie inside "
        "`dst`. With several such rows, `offset` has 8 columns, because its pitch is ignored.",
        "round up the valid width of `dst` to a multiple of 256 bytes",
        _short_repeats_fit,
    ),
    has_a_last("npu/a5/TGatherB.hpp", "A valid row of `dst` has a valid column", lambda op, dst: op.valid(dst)[::-1]),
)
