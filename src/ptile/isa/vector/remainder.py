"""Remainders. A device rounds each step of `a - whole(a / b) * b`; `generic` is exact."""

from typing import Unpack

from ptile.ir.access import flat
from ptile.ir.expr import Number, Value, maximum
from ptile.ir.formulas import Formula, fmod, where
from ptile.ir.steps import Step
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import overrun, row_bytes, spoil
from ptile.isa.declare.options import Precise
from ptile.isa.declare.rules import A5, Rule
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.spelling import CppSpelling
from ptile.isa.declare.table import instruction, obeying, on, overrunning, scratching
from ptile.isa.numerics.common_formulas import divide
from ptile.isa.numerics.formats import cast, convert, widen
from ptile.isa.vector.loop_rules import long_results
from ptile.isa.vector.scratch_rules import ROW_SCRATCH
from ptile.machine.dtypes import BYTES, INTS, LONGS, DType, F, f16, f32, i32, u8, u64
from ptile.machine.enums import Pipe, Precision, RoundMode
from ptile.machine.targets import A2A3, REPEAT, Target

TRUNCATED = on(frozenset({f32}), F | INTS - BYTES)
FLOORED = on(frozenset({f32, i32}), F | INTS - BYTES | LONGS)
KEEPS_THE_DIVIDEND = Rule(
    A5,
    "npu/a5/Int64Div.hpp",
    "For u64 it does not work in place, because the quotient is kept in `dst`.",
    "give `dst` an address of its own",
    lambda op, dst, src: dst.spec.dtype is not u64 or op.overlap(dst, src) ^ True,
)


def _is_exact(op: CallContext, dtype: DType, precision: str) -> bool:
    if not op.on_a5:
        return not op.on_device
    return dtype.is_integer or (dtype is f32 and precision == Precision.HIGH_PRECISION)


def _exact(a: Formula, b: Formula) -> Formula:
    """With the sign of `a`. An integer divisor of 0, which is undefined upstream, gives 0."""
    return fmod(a, b) if a.dtype.is_float else where(b.eq(0), 0, a - divide(a, b) * b)


def _stepwise(a: Formula, b: Formula, quotient: Formula, dtype: DType) -> Formula:
    rest = a - quotient * b
    return widen(cast(rest, f16, RoundMode.CAST_TRUNC, True)) if dtype is f16 else rest


def _truncated(op: CallContext, dtype: DType, a: Formula, b: Formula, precision: str) -> Formula:
    return _exact(a, b) if _is_exact(op, dtype, precision) else _stepwise(a, b, (a / b).trunc(), dtype)


def _floored(op: CallContext, dtype: DType, a: Formula, b: Formula, precision: str, corrected: bool) -> Formula:
    if _is_exact(op, dtype, precision):
        rest = _exact(a, b)
        if dtype.kind == "unsigned" or (dtype in LONGS and op.on_device):
            return rest
        zero = where(b < 0, -b.like(0), 0)
        return where(rest.eq(0), zero, where((rest < 0) ^ (b < 0), rest + b, rest))
    if dtype is i32:  # on A2A3, in f32 but for the product and the difference
        divisor = convert(b, f32)
        quotient = convert((convert(a, f32) / divisor).floor(), i32)
        rest, b = convert(_through_f32(a) - quotient * b, f32), divisor
    else:
        rest = _stepwise(a, b, (a / b).floor(), dtype)
    product = widen(convert(rest * b, f16)) if dtype is f16 else rest * b
    return where(product < 0, rest + b, rest) if corrected else rest


def _through_f32(x: Formula) -> Formula:
    return convert(convert(x, f32), i32)


def _operands(op: CallContext, dst: Tile, *sources: Tile) -> tuple[DType, list[Formula]]:
    """A2A3 keeps the quotient in `dst`, so it cannot work in place."""
    dtype = op.vector(dst, *sources)
    if op.on_a2a3:
        op.apart(dst, *sources)
    return dtype, [op.read(op.like(src, dst)) for src in sources]


@CppSpelling(algorithm="Fmod")
@instruction(pipe=Pipe.V, dtypes=TRUNCATED)
def tfmod(op: CallContext, dst: Tile, src0: Tile, src1: Tile, **options: Unpack[Precise]) -> None:
    """`src0 - trunc(src0 / src1) * src1`, which has the sign of `src0`.

    A device rounds each step, so a large quotient loses the result; `HIGH_PRECISION` f32 on A5 is exact. A5 narrows an
    f16 result toward 0. On A2A3 it does not work in place.
    """
    dtype, (a, b) = _operands(op, dst, src0, src1)
    op.write(op.region(dst), _truncated(op, dtype, a, b, options["precision"]))


@CppSpelling(algorithm="FmodS")
@instruction(pipe=Pipe.V, dtypes=TRUNCATED)
def tfmods(op: CallContext, dst: Tile, src: Tile, scalar: Number, **options: Unpack[Precise]) -> None:
    """`tfmod` by a scalar."""
    dtype, (a,) = _operands(op, dst, src)
    op.write(op.region(dst), _truncated(op, dtype, a, widen(op.scalar(scalar, dtype)), options["precision"]))


def _mask_bytes(dst: Tile, cols: Value) -> Value:
    """A2A3 first fills the mask's place with an address: for a whole repeat, or for i32 once for each column."""
    return maximum(cols * 4 if dst.spec.dtype is i32 else REPEAT, 8 * -(-cols // 64))


def _reach(target: Target, dst: Tile, **_: object) -> int:
    return row_bytes(dst) + int(_mask_bytes(dst, dst.spec.cols)) if target is A2A3 else 0


def _row_and_mask(op: CallContext, tmp: Tile | None, dst: Tile, *sources: Tile) -> list[Step]:
    """A2A3 keeps a row in `tmp`, and a mask after it. PTO asks only for room for the mask's bits."""
    if tmp is None or not op.on_a2a3:
        return []
    cols, pitch = op.valid(dst)[1], row_bytes(dst)
    op.reserve(tmp, pitch + 8 * -(-dst.spec.cols // 64), dst, *sources)
    spoil(op, flat(tmp.loc, u8, op.addr(tmp), cols * 4, tmp))
    return overrun(op, tmp, pitch, _mask_bytes(dst, cols))


@CppSpelling(algorithm="Rem")
@obeying(long_results("Int64Div"))
@scratching(ScratchOperand(any_dtype=True))
@overrunning(_reach)
@instruction(pipe=Pipe.V, dtypes=FLOORED)
def trem(
    op: CallContext, dst: Tile, src0: Tile, src1: Tile, tmp: Tile | None = None, **options: Unpack[Precise]
) -> None:
    """`src0 - floor(src0 / src1) * src1`, which has the sign of `src1`. Floats round as in `tfmod`.

    On A2A3 it does not work in place. `tmp` must hold a row of `dst`, and 2 more elements for every 64. The device
    writes beyond that: 256 bytes after the row, or for i32 a second row. The planner leaves room.

    A2A3 computes i32 in f32, which is exact up to 2**24, and it **rewrites the sources**: `src0` is rounded through
    f32, and `src1` is left holding f32 bits. On A5, a remainder of 64-bit integers has the sign of `src0`.
    """
    dtype, (a, b) = _operands(op, dst, src0, src1)
    mask = _row_and_mask(op, tmp, dst, src0, src1)
    op.steps += mask
    rewrites = op.on_a2a3 and dtype is i32
    op.write(
        op.region(dst), _floored(op, dtype, a, _through_f32(b) if rewrites else b, options["precision"], corrected=True)
    )
    if rewrites:
        op.write(op.like(src0, dst), _through_f32(a))
        op.write(op.like(src1, dst), convert(b, f32).bitcast(i32))
    op.steps += mask  # past `tmp`, it may spoil the result as well as a source


@CppSpelling(algorithm="RemS")
@obeying(ROW_SCRATCH, KEEPS_THE_DIVIDEND, long_results("Int64Div"))
@scratching(ScratchOperand(any_dtype=True))
@instruction(pipe=Pipe.V, dtypes=FLOORED)
def trems(
    op: CallContext, dst: Tile, src: Tile, scalar: Number, tmp: Tile | None = None, **options: Unpack[Precise]
) -> None:
    """`trem` by a scalar, with one row of `tmp`. On A2A3 an i32 `src` is left rounded through f32.

    Where rounding gives a float result the wrong sign, A2A3 adds the divisor, as `trem` does, and A5 does not.
    """
    dtype, (a,) = _operands(op, dst, src)
    if op.on_a2a3:
        op.scratch(tmp, op.valid(dst)[1] * 4, dst, src)
    b = widen(op.scalar(scalar, dtype))
    op.write(op.region(dst), _floored(op, dtype, a, b, options["precision"], corrected=op.on_a2a3))
    if op.on_a2a3 and dtype is i32:
        op.write(op.like(src, dst), _through_f32(a))
