"""Elementwise instructions that do two operations in one."""

from collections.abc import Callable
from dataclasses import replace

from ptile.ir.access import flat
from ptile.ir.expr import Number, ceil_to
from ptile.ir.formulas import Formula, where
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import Rounding, accumulating, binary, rows_or_columns
from ptile.isa.declare.footprints import destroy, row_bytes, scratch_like, scratch_rows, spoil
from ptile.isa.declare.rules import A2A3
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.spelling import NO_FUNCTION, ONLY_READ
from ptile.isa.declare.table import instruction, obeying, on, scratching
from ptile.isa.numerics.common_formulas import relu
from ptile.isa.numerics.formats import cast, convert, rounded, widen
from ptile.isa.vector.loop_rules import BINARY_LOOP, SCALAR_LOOP, WHOLE_COLUMNS
from ptile.isa.vector.scratch_rules import SUMS_SCRATCH
from ptile.machine.dtypes import NONE, NUMBERS, F, f16, f32, i8, i16, i32, i64, u8
from ptile.machine.enums import Pipe, RoundMode, TileType
from ptile.machine.targets import REPEAT

SIMULATOR_ONLY = on(NONE)
_NARROWER = {f32: f16, f16: i8, i16: i8}


def _sources(op: CallContext, dst: Tile, *tiles: Tile) -> list[Formula]:
    return [op.read(op.like(tile, dst)) for tile in tiles]


def _prelu_rules(op: CallContext, dst: Tile, src0: Tile, src1: Tile, tmp: Tile | None) -> None:
    """A2A3 multiplies into `dst`, and then selects by a mask in `tmp`, whose row past the last holds an address."""
    if not op.on_a2a3:
        return
    op.apart(dst, src0, src1)
    if tmp is not None:
        (rows, cols), bits = op.valid(dst), dst.spec.dtype.bits
        scratch_rows(op, tmp, rows, ceil_to(cols, 8 * REPEAT // bits) // 8, dst, src0, src1)
        op.reserve(tmp, rows * row_bytes(tmp) + 256 // bits)
        spoil(op, flat(tmp.loc, u8, op.addr(tmp) + rows * row_bytes(tmp), 256 // bits, tmp))


@scratching(ScratchOperand(u8))
@binary(on(F), _prelu_rules)
def tprelu(a: Formula, slope: Formula) -> Formula:
    """`src0` where it is positive, else `src0 * src1`.

    On A2A3 it does not work in place, and `tmp` is a mask with one row more than `dst`.
    """
    return where(a > 0, a, a * slope)


@NO_FUNCTION
@binary(on(F | {i16}, NONE))
def taddrelu(a: Formula, b: Formula) -> Formula:
    """`max(src0 + src1, 0)`. Only PTOAS has it, so in C++ it is an addition and then a maximum."""
    return relu(a + b)


@ONLY_READ
@obeying(BINARY_LOOP)
@binary(on(F))
def tsubrelu(a: Formula, b: Formula) -> Formula:
    """`max(src0 - src1, 0)`."""
    return relu(a - b)


@ONLY_READ
@obeying(BINARY_LOOP)
@accumulating(on(F))
def tmuladddst(dst: Formula, a: Formula, b: Formula, rounded: Rounding) -> Formula:
    """`src0 * src1 + dst`. A device rounds the product to the dtype (inferred)."""
    return rounded(a * b) + dst


@ONLY_READ
@obeying(BINARY_LOOP)
@accumulating(on(F))
def tfusedmuladd(dst: Formula, a: Formula, b: Formula, rounded: Rounding) -> Formula:
    """`src0 * dst + src1`. A device rounds the product to the dtype (inferred)."""
    return rounded(a * dst) + b


@ONLY_READ
@obeying(BINARY_LOOP)
@accumulating(on(F))
def tfusedmuladdrelu(dst: Formula, a: Formula, b: Formula, rounded: Rounding) -> Formula:
    """`max(src0 * dst + src1, 0)`. A device rounds the product to the dtype (inferred)."""
    return relu(rounded(a * dst) + b)


@obeying(*SCALAR_LOOP, replace(WHOLE_COLUMNS, targets=A2A3))
@instruction(pipe=Pipe.V, dtypes=on(F))
def taxpy(op: CallContext, dst: Tile, src: Tile, scalar: Number) -> None:
    """`dst + scalar * src`. The scalar is rounded to the dtype of `src`, which may be f16 where `dst` is f32.

    A2A3 rounds the product to the dtype of `dst` (inferred). There, two tiles of one dtype may be column-major.
    """
    if (dst.spec.dtype, dtype := src.spec.dtype) == (f32, f16):
        op.vector(dst)
        op.vector(src)
    else:
        (rows_or_columns if op.on_a2a3 else CallContext.vector)(op, dst, src)
    total, x = _sources(op, dst, dst, src)
    product = widen(op.scalar(scalar, dtype)) * x
    op.write(op.region(dst), total + (widen(convert(product, dst.spec.dtype)) if op.on_a2a3 else product))


@instruction(pipe=Pipe.V, dtypes=SIMULATOR_ONLY)
def taddc(op: CallContext, dst: Tile, src0: Tile, src1: Tile, src2: Tile) -> None:
    """`src0 + src1 + src2`."""
    op.vector(dst, src0, src1, src2)
    a, b, c = _sources(op, dst, src0, src1, src2)
    op.write(op.region(dst), a + b + c)


@instruction(pipe=Pipe.V, dtypes=SIMULATOR_ONLY)
def tsubc(op: CallContext, dst: Tile, src0: Tile, src1: Tile, src2: Tile) -> None:
    """`src0 - src1 + src2`."""
    op.vector(dst, src0, src1, src2)
    a, b, c = _sources(op, dst, src0, src1, src2)
    op.write(op.region(dst), a - b + c)


@instruction(pipe=Pipe.V, dtypes=SIMULATOR_ONLY)
def taddsc(op: CallContext, dst: Tile, src0: Tile, scalar: Number, src1: Tile) -> None:
    """`src0 + scalar + src1`."""
    s = widen(op.scalar(scalar, op.vector(dst, src0, src1)))
    a, b = _sources(op, dst, src0, src1)
    op.write(op.region(dst), a + s + b)


@instruction(pipe=Pipe.V, dtypes=SIMULATOR_ONLY)
def tsubsc(op: CallContext, dst: Tile, src0: Tile, scalar: Number, src1: Tile) -> None:
    """`src0 - scalar + src1`."""
    s = widen(op.scalar(scalar, op.vector(dst, src0, src1)))
    a, b = _sources(op, dst, src0, src1)
    op.write(op.region(dst), a - s + b)


def _rectify_and_narrow(
    op: CallContext, dst: Tile, src0: Tile, src1: Tile, combine: Callable[[Formula, Formula], Formula]
) -> None:
    source = op.vector(src0, src1)
    op.placed(dst, TileType.Vec, "ND")
    dtype = op.dtype(dst, among=frozenset({_NARROWER[source]}) if op.on_device else NUMBERS)
    a, b = _sources(op, dst, src0, src1)
    if source.is_float:
        value = rounded(combine(a, b), source)
    else:
        value = combine(*(x.convert(i32 if source.bits < 32 else i64) for x in (a, b)))
    value = relu(value)
    op.write(op.region(dst), value if value.dtype is dtype else cast(value, dtype, RoundMode.CAST_RINT, True))


@ONLY_READ
@instruction(pipe=Pipe.V, dtypes=on(frozenset(_NARROWER)))
def taddreluconv(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> None:
    """`max(src0 + src1, 0)`, rounded to even and saturated: from f32 to f16, or from f16 or i16 to i8."""
    _rectify_and_narrow(op, dst, src0, src1, lambda a, b: a + b)


@ONLY_READ
@instruction(pipe=Pipe.V, dtypes=on(frozenset(_NARROWER)))
def tsubreluconv(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> None:
    """`max(src0 - src1, 0)`, narrowed as by `taddreluconv`."""
    _rectify_and_narrow(op, dst, src0, src1, lambda a, b: a - b)


@ONLY_READ
@obeying(SUMS_SCRATCH)
@scratching(ScratchOperand(i32, like="dst"))
@instruction(pipe=Pipe.V, dtypes=on(frozenset({i32}), generic=NONE))
def tadddeqrelu(op: CallContext, dst: Tile, src0: Tile, src1: Tile, deq_scale: Number, tmp: Tile | None = None) -> None:
    """`max((src0 + src1) * deq_scale, 0)`, saturated to the f16 of `dst`.

    A2A3 keeps the i32 sums in `tmp`, which has the shape of a source, and **destroys both sources**.
    """
    op.vector(src0, src1)
    op.placed(dst, TileType.Vec, "ND", among=frozenset({f16}))
    if op.on_a2a3:
        scratch_like(op, tmp, src0, dst, src0)
    a, b = _sources(op, dst, src0, src1)
    scaled = relu(convert(a + b, f32) * op.scalar(deq_scale, f32))
    op.write(op.region(dst), cast(scaled, f16, RoundMode.CAST_RINT, True))
    for src in (src0, src1) if op.on_a2a3 else ():
        destroy(op, src, dst)
