"""Conversion between dtypes."""

from typing import TYPE_CHECKING

from ptile.ir.lanes import load
from ptile.ir.tile import Tile
from ptile.isa import costs
from ptile.isa.formats import cast
from ptile.isa.op import Op
from ptile.isa.table import costing, declared_in, on, overloaded
from ptile.machine.dtypes import BY_NAME, EVERY, WIDE, DType, boolean, i4, listed
from ptile.machine.enums import Pipe, RoundMode, SaturationMode, TileType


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
_WRAPS_THROUGH_SCRATCH = _pairs(f32="i16", f16="i16 i8")  # on A2A3
_SMALLEST_SCRATCH = 256


@costing(costs.CONVERT)
@overloaded(pipe=Pipe.V, dtypes=on(WIDE | {i4}, EVERY - {boolean}, EVERY))
def tcvt(
    op: Op, dst: Tile, src: Tile, mode: RoundMode | str = "CAST_RINT", sat_mode: SaturationMode | str | None = None
) -> None:
    """Converts to the dtype of `dst`. A scratch tile may come before `mode`.

    `CAST_NONE` truncates to an integer and rounds to even otherwise. Between equal float types, the value is rounded
    to a whole number. Saturation is on by default, except from f16 to i8, u8 and i16, from f32 and i32 to i16, and
    from i64 to i32, which keep the low bits. With it, a finite float that overflows becomes the largest finite value.

    An i4 tile has a byte of pitch for each column, and packs a row into the first half of it, low four bits first.
    Move it as a u8 tile of the same shape and half the valid columns, which `treshape` puts on the same bytes.
    """
    _with_scratch(op, dst, src, None, mode, sat_mode)


@tcvt.form()
def _with_scratch(
    op: Op,
    dst: Tile,
    src: Tile,
    tmp: Tile | None,
    mode: RoundMode | str = "CAST_RINT",
    sat_mode: SaturationMode | str | None = None,
) -> None:
    pair = source, dtype = src.spec.dtype, dst.spec.dtype
    for tile in (dst, src):
        op.placed(tile, TileType.Vec, "ND")
    if op.on_device and pair not in PAIRS[op.target.name]:
        possible = listed(to for start, to in PAIRS[op.target.name] if start is source) or "nothing"
        fix = f"go in two steps: {source} converts to {possible}"
        op.refuse("{} cannot convert {} from {} to {}", op.target, src, source, dtype, fix=fix)
    saturate = pair not in _WRAPS_BY_DEFAULT if sat_mode is None else sat_mode == SaturationMode.ON
    if op.on_a2a3 and dtype is i4 and tmp is None:  # this form ignores `sat_mode`
        saturate = True
    if op.on_a2a3 and not saturate and pair in _WRAPS_THROUGH_SCRATCH:
        if tmp is None:
            op.hidden_scratch(op.valid(dst)[0] * _SMALLEST_SCRATCH)
        else:
            op.scratch(tmp, min(_SMALLEST_SCRATCH, src.spec.cols * 4), dst, src)
    op.write(op.region(dst), cast(load(op.like(src, dst)), dtype, RoundMode(mode), saturate))


if not TYPE_CHECKING:
    __all__ = declared_in(__name__)
