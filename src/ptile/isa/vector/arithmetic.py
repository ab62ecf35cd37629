"""Elementwise instructions on one or two tiles, or on a tile and a scalar."""

from typing import TYPE_CHECKING

from ptile.ir.expr import Number, same
from ptile.ir.formulas import Formula, maximum, minimum, scalar as run_time, where
from ptile.ir.tile import Tile
from ptile.isa import costs
from ptile.isa.costs import Cost
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import binary, unary, with_scalar
from ptile.isa.declare.footprints import scratch_like, spill_to_pair
from ptile.isa.declare.scratch import OPTIONAL, ScratchOperand
from ptile.isa.declare.table import costing, declared_in, instruction, on, overloaded, scratching
from ptile.isa.numerics.common_formulas import divide, real, relu, shift
from ptile.isa.numerics.formats import rounded, widen
from ptile.machine.dtypes import ARITHMETIC, BYTES, EVERY, FP4, INTS, LONGS, STANDARD, WIDE, F, bf16, i8, i32
from ptile.machine.enums import Pipe, Precision, TileType
from ptile.machine.targets import BLOCK

COMMON = on(ARITHMETIC, WIDE)
PRODUCTS = on(ARITHMETIC, WIDE - BYTES)
DIVISIBLE = WIDE - BYTES - {bf16}
BITWISE = on(INTS, generic=LONGS)


def _not_in_place(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    """A2A3 fills `dst` with the scalar before it reads `src`."""
    if op.on_a2a3:
        op.apart(dst, src)


def _xor_rules(op: CallContext, dst: Tile, *others: Tile | None) -> None:
    """A2A3 builds the result from `and` in `dst` and `or` in the scratch tile."""
    *sources, tmp = others
    if op.on_a2a3:
        op.apart(dst, *sources)
        scratch_like(op, tmp, dst, dst, *filter(None, sources))


@costing(costs.ADD)
@binary(COMMON)
def tadd(a: Formula, b: Formula) -> Formula:
    """`src0 + src1`. Integers wrap."""
    return a + b


@costing(costs.ADD)
@binary(COMMON)
def tsub(a: Formula, b: Formula) -> Formula:
    """`src0 - src1`."""
    return a - b


@costing(costs.MULTIPLY)
@binary(PRODUCTS)
def tmul(a: Formula, b: Formula) -> Formula:
    """`src0 * src1`."""
    return a * b


@costing(costs.DIVIDE)
@binary(on(F, DIVISIBLE))
def tdiv(a: Formula, b: Formula) -> Formula:
    """`src0 / src1`. Integers truncate, and give 0 for a divisor of 0."""
    return divide(a, b)


@costing(costs.ADD)
@binary(COMMON)
def tmax(a: Formula, b: Formula) -> Formula:
    """The larger of `src0` and `src1`, or NaN if either is."""
    return maximum(a, b)


@costing(costs.ADD)
@binary(COMMON)
def tmin(a: Formula, b: Formula) -> Formula:
    """The smaller of `src0` and `src1`, or NaN if either is."""
    return minimum(a, b)


@costing(costs.LOGIC)
@binary(BITWISE, bitwise=True)
def tand(a: Formula, b: Formula) -> Formula:
    """`src0 & src1`."""
    return a & b


@costing(costs.LOGIC)
@binary(BITWISE, bitwise=True)
def tor(a: Formula, b: Formula) -> Formula:
    """`src0 | src1`."""
    return a | b


@scratching(ScratchOperand(like="dst"))
@binary(BITWISE, _xor_rules, bitwise=True)
def txor(a: Formula, b: Formula) -> Formula:
    """`src0 ^ src1`. On A2A3 it does not work in place, and `tmp` is as large as `dst`."""
    return a ^ b


@binary(on(INTS, INTS | LONGS, LONGS))
def tshl(a: Formula, b: Formula) -> Formula:
    """`src0 << src1`. A count outside the width is undefined on a device."""
    return shift(a, b, left=True)


@binary(on(INTS, INTS | LONGS, LONGS))
def tshr(a: Formula, b: Formula) -> Formula:
    """`src0 >> src1`, arithmetic if signed. A count outside the width is undefined on a device."""
    return shift(a, b, left=False)


@costing(costs.ADD_SCALAR)
@with_scalar(COMMON)
def tadds(a: Formula, s: Formula) -> Formula:
    """`src + scalar`. The scalar is first rounded to the tile's dtype."""
    return a + s


@costing(costs.ADD_SCALAR)
@with_scalar(COMMON)
def tsubs(a: Formula, s: Formula) -> Formula:
    """`src - scalar`."""
    return a - s


@costing(Cost(11, 1, 15, a5=1))
@with_scalar(PRODUCTS)
def tmuls(a: Formula, s: Formula) -> Formula:
    """`src * scalar`."""
    return a * s


@costing(Cost(10, 1, 13, a5=1))
@with_scalar(COMMON)
def tmaxs(a: Formula, s: Formula) -> Formula:
    """The larger of `src` and `scalar`."""
    return maximum(a, s)


@costing(Cost(14, 1, 16, a5=1))
@with_scalar(COMMON)
def tmins(a: Formula, s: Formula) -> Formula:
    """The smaller of `src` and `scalar`."""
    return minimum(a, s)


@costing(Cost(11, 1, 15, a5=1))
@with_scalar(on(F))
def tlrelu(a: Formula, s: Formula) -> Formula:
    """`src` where it is positive, else `src * scalar`."""
    return where(a > 0, a, a * s)


@with_scalar(BITWISE, _not_in_place, bitwise=True)
def tands(a: Formula, s: Formula) -> Formula:
    """`src & scalar`. On A2A3 it does not work in place."""
    return a & s


@with_scalar(BITWISE, _not_in_place, bitwise=True)
def tors(a: Formula, s: Formula) -> Formula:
    """`src | scalar`. On A2A3 it does not work in place."""
    return a | s


@scratching(ScratchOperand(like="dst"))
@with_scalar(BITWISE, _xor_rules, bitwise=True)
def txors(a: Formula, s: Formula) -> Formula:
    """`src ^ scalar`. On A2A3 it does not work in place, and `tmp` is as large as `dst`."""
    return a ^ s


@with_scalar(on(INTS - BYTES, INTS | LONGS, LONGS))
def tshls(a: Formula, s: Formula) -> Formula:
    """`src << scalar`."""
    return shift(a, s, left=True)


@with_scalar(on(INTS - BYTES, INTS | LONGS, LONGS))
def tshrs(a: Formula, s: Formula) -> Formula:
    """`src >> scalar`, arithmetic if signed, with no rounding."""
    return shift(a, s, left=False)


@costing(costs.DIVIDE)
@overloaded(pipe=Pipe.V, dtypes=on(ARITHMETIC, DIVISIBLE))
def tdivs(op: CallContext, dst: Tile, src: Tile, scalar: Number, *, precision: Precision | str = "DEFAULT") -> None:
    """`src / scalar`; or, with the scalar first, `scalar / src`. Integers truncate.

    In place on A2A3, floats are multiplied by the rounded reciprocal of the scalar, and `scalar / src` is refused.
    """
    dtype = op.vector(dst, src)
    a, s = op.read(op.like(src, dst)), widen(op.scalar(scalar, dtype))
    quotient = divide(a, s)
    in_place = op.on_a2a3 and dtype.is_float and op.addr(dst) == op.addr(src)
    if not same(in_place, False):
        product = a * rounded(1 / s, dtype)
        quotient = product if in_place is True else where(run_time(in_place).ne(0), product, quotient)
    op.write(op.region(dst), quotient)


@tdivs.form()
def _scalar_over_tile(
    op: CallContext, dst: Tile, scalar: Number, src: Tile, *, precision: Precision | str = "DEFAULT"
) -> None:
    dtype = op.vector(dst, src)
    if dtype.is_float:
        _not_in_place(op, dst, src, None)
    op.write(op.region(dst), divide(widen(op.scalar(scalar, dtype)), op.read(op.like(src, dst))))


@costing(costs.FILL)
@instruction(pipe=None, dtypes=on(STANDARD, WIDE, EVERY - FP4))
def texpands(op: CallContext, dst: Tile, scalar: Number) -> None:
    """Fills the valid region with a scalar. A `Mat` tile is filled whole, on MTE2."""
    in_l1 = dst.loc == TileType.Mat
    op.pipe = Pipe.MTE2 if in_l1 else Pipe.V
    if not in_l1:
        op.placed(dst, TileType.Vec, "ND", "DN")
        spill_to_pair(op, op.region(dst).T if dst.spec.layout == "DN" else op.region(dst))
    op.write(op.storage(dst) if in_l1 else op.region(dst), op.scalar(scalar, op.dtype(dst)))


@costing(Cost(13, 1, 16, a5=1))
@unary(on(F, ARITHMETIC | {i8}))
def tabs(a: Formula) -> Formula:
    """The magnitude."""
    return abs(a)


@costing(Cost(11, 1, 15, a5=1))
@unary(PRODUCTS)
def tneg(a: Formula) -> Formula:
    """`-src`."""
    return -a


@costing(Cost(8, 2, 12, a5=1))
@unary(BITWISE, bitwise=True)
def tnot(a: Formula) -> Formula:
    """`~src`."""
    return ~a


@costing(Cost(10, 1, 13, a5=1))
@unary(on(F | {i32}))
def trelu(a: Formula) -> Formula:
    """`max(src, 0)`."""
    return relu(a)


@costing(Cost(13, 2, 18, a5=4))
@unary(on(F))
def texp(a: Formula) -> Formula:
    """`e ** src`."""
    return real(a).exp()


@costing(Cost(13, 2, 20))
@unary(on(F))
def tlog(a: Formula) -> Formula:
    """The natural logarithm."""
    return real(a).log()


@costing(costs.SQUARE_ROOT)
@unary(on(F))
def tsqrt(a: Formula) -> Formula:
    """The square root."""
    return real(a).sqrt()


def _rsqrt_rules(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    """A2A3 divides a block of ones by the root."""
    if op.on_a2a3:
        op.scratch(tmp, BLOCK, dst, src)


@scratching(OPTIONAL)
@costing(Cost(10, 1, 14))
@unary(on(F), _rsqrt_rules)
def trsqrt(a: Formula) -> Formula:
    """`1 / sqrt(src)`. A2A3 uses 32 bytes of `tmp`, and without it approximates; ptile is precise either way."""
    return 1 / real(a).sqrt()


def _recip_rules(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    if dst.spec.dtype.is_float:
        _not_in_place(op, dst, src, tmp)


@costing(costs.DIVIDE)
@unary(on(ARITHMETIC, DIVISIBLE), _recip_rules)
def trecip(a: Formula) -> Formula:
    """`1 / src`. On A2A3 it does not work in place."""
    return divide(a.like(1), a)


if not TYPE_CHECKING:
    __all__ = declared_in(__name__)
