"""Powers."""

import math
from typing import Unpack

from ptile.ir.expr import Number, Value, constant, lift, maximum
from ptile.ir.formulas import Formula, power, where
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import scratch_like
from ptile.isa.declare.handshakes import BY_SCALAR, ON_INTEGERS, PARTLY, handshakes
from ptile.isa.declare.options import Precise
from ptile.isa.declare.rules import A2A3, A5, Rule, fits_field
from ptile.isa.declare.scratch import ScratchOperand
from ptile.isa.declare.spelling import CppSpelling, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on, scratching
from ptile.isa.numerics.formats import widen
from ptile.isa.vector.loop_rules import FLOAT_SCALAR_LOOP
from ptile.isa.vector.scratch_rules import POWER_SCRATCH
from ptile.machine.dtypes import FLOATS, INTS, DType, bf16, f32, i32
from ptile.machine.enums import Pipe, Precision

POWERS = on(INTS | {f32}, INTS | FLOATS)
PRECISIONS = (
    Rule(
        A5,
        "npu/a5/TPow.hpp",
        "`HIGH_PRECISION` takes only floats.",
        "leave `precision` out: integer powers are exact",
        lambda op, dst, precision: dst.spec.dtype.is_float or precision != Precision.HIGH_PRECISION,
    ),
    Rule(
        A5,
        "npu/a5/TPow.hpp",
        "bf16 is taken only at high precision.",
        'pass precision="HIGH_PRECISION"',
        lambda op, dst, precision: dst.spec.dtype is not bf16 or precision == Precision.HIGH_PRECISION,
    ),
)


def _last_offsets(op: CallContext, dst: Tile, tiles: list[Tile], tmp: Tile | None) -> list[Value]:
    (rows, cols), large = op.valid(dst), [t for t in tiles if t is not tmp and math.prod(t.shape) > 1 << 16]
    return [maximum((rows - 1) * t.spec.cols + (cols - 1) // 64 * 64, 0) for t in large if dst.spec.dtype.is_float]


_SHORT_OFFSETS = fits_field(
    A5,
    "npu/a5/TPow.hpp",
    "On floats, the position in each tile at which the last 64 valid elements start",
    16,
    "work on parts of at most 65,536 elements",
    _last_offsets,
)


def _integer_power(base: Formula, exponent: Formula, bits: int) -> Formula:
    """By squaring, over the low `bits` of the exponent. A negative one gives 0 unless the base is 1 or -1."""
    result, square = base.like(1), base
    for position in range(bits):
        result = where((exponent & 1 << position).ne(0), result * square, result)
        square = square * square
    if base.dtype.kind == "unsigned":
        return result
    inverse = where(base.eq(-1), where((exponent & 1).ne(0), base, 1), where(base.eq(1), base, 0))
    return where(exponent < 0, inverse, result)


def _through_logarithm(op: CallContext, base: Formula, exponent: Formula) -> Formula:
    size = (exponent * abs(base).log()).exp()
    whole = exponent.floor().eq(exponent)
    odd = whole & (exponent * 0.5).floor().ne(exponent * 0.5)
    negative = base < 0 if op.on_a2a3 else base.bitcast(i32) < 0  # A2A3 drops the sign of a zero
    result = where(negative & odd, -size, size)
    result = where(whole, result, where(base < 0, math.nan, result))
    one = exponent.eq(0) | (base.eq(-1) & abs(exponent).eq(math.inf))
    if op.on_a2a3:
        return where(one, 1, where(base.eq(0), where(exponent > 0, base.like(0), math.inf), result))
    return where(one | base.eq(1), 1, result)


def _power(op: CallContext, dtype: DType, base: Formula, exponent: Formula, precision: str, bits: int) -> Formula:
    if not dtype.is_float:
        return _integer_power(base, exponent, bits)
    if not op.on_device:
        return power(base, exponent)
    is_precise = op.on_a5 and precision == Precision.HIGH_PRECISION
    return power(base, exponent).convert(f32) if is_precise else _through_logarithm(op, base, exponent)


def _rules(op: CallContext, dst: Tile, tmp: Tile | None, *sources: Tile) -> DType:
    dtype = op.vector(dst, *sources)
    if op.on_a2a3 and dtype.is_float:
        op.apart(dst, *sources)
        scratch_like(op, tmp, dst, dst, *sources)
    return dtype


_HANDSHAKES = (
    handshakes(A2A3, "npu/a2a3/TPow.hpp", *ON_INTEGERS, **BY_SCALAR),
    handshakes(A2A3, "npu/a2a3/TPow.hpp", "On floats", lambda op, dst: dst.spec.dtype.is_float, **PARTLY),
)


@PtoSpelling("base exp tmp? -> dst", generic="%ins %ins %outs %ins*")
@CppSpelling(algorithm="Pow")
@obeying(POWER_SCRATCH, *PRECISIONS, _SHORT_OFFSETS, *_HANDSHAKES)
@scratching(ScratchOperand(like="dst"))
@instruction(pipe=Pipe.V, dtypes=POWERS)
def tpow(
    op: CallContext, dst: Tile, base: Tile, exp: Tile, tmp: Tile | None = None, **options: Unpack[Precise]
) -> None:
    """`base ** exp`. Integers wrap, and a negative exponent gives 0 unless the base is 1 or -1. `x ** 0` is 1.

    A device computes floats as `exp(exp * log(abs(base)))`, which is not exact. `HIGH_PRECISION` avoids that on A5, but
    still rounds to f32 first. For floats, A2A3 does not work in place and `tmp` is as large as `dst`; a zero base loses
    its sign there, and 1 to an infinite or NaN power is NaN.
    """
    dtype = _rules(op, dst, tmp, base, exp)
    a, b = op.read(op.like(base, dst)), op.read(op.like(exp, dst))
    op.write(op.region(dst), _power(op, dtype, a, b, options["precision"], dtype.bits))


@PtoSpelling("base exp tmp? -> dst", generic="%ins %ins %outs %ins*")
@CppSpelling(algorithm="Pow")
@obeying(POWER_SCRATCH, *PRECISIONS, _SHORT_OFFSETS, *FLOAT_SCALAR_LOOP, *_HANDSHAKES)
@scratching(ScratchOperand(like="dst"))
@instruction(pipe=Pipe.V, dtypes=POWERS)
def tpows(
    op: CallContext, dst: Tile, base: Tile, exp: Number, tmp: Tile | None = None, **options: Unpack[Precise]
) -> None:
    """`tpow` with a scalar exponent."""
    dtype, known = _rules(op, dst, tmp, base), constant(lift(exp))
    bits = min(known.bit_length(), dtype.bits) if isinstance(known, int) and known >= 0 else dtype.bits
    a, b = op.read(op.like(base, dst)), widen(op.scalar(exp, dtype))
    op.write(op.region(dst), _power(op, dtype, a, b, options["precision"], bits))
