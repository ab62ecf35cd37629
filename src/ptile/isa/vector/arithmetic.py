"""Elementwise instructions on one or two tiles, or on a tile and a scalar."""

from typing import Unpack

from ptile.ir.expr import Number, Value, all_of, any_of, ceil_to, lift, minimum as least, product, same, select
from ptile.ir.formulas import Formula, maximum, minimum, scalar as run_time, where
from ptile.ir.tile import Tile
from ptile.isa import costs
from ptile.isa.costs import Cost
from ptile.isa.cube.conv_tiles import extents
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import Rounding, binary, rows_or_columns, unary, with_scalar
from ptile.isa.declare.footprints import scratch_like, spill_to_pair, spoil
from ptile.isa.declare.handshakes import BY_SCALAR, ON_INTEGERS, handshakes
from ptile.isa.declare.options import Precise
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.declare.scratch import OPTIONAL, ScratchOperand
from ptile.isa.declare.spelling import CppSpelling, PtoSpelling
from ptile.isa.declare.table import costing, instruction, obeying, on, overloaded, scratching
from ptile.isa.numerics.common_formulas import divide, real, relu, shift
from ptile.isa.numerics.formats import convert, rounded, widen
from ptile.isa.vector.loop_rules import (
    BINARY_LOOP,
    FILLS_DST,
    FILLS_TMP,
    FLOAT_SCALAR_LOOP,
    LONG_ROUNDS,
    SCALAR_LOOP,
    UNARY_LOOP,
    WHOLE_COLUMNS,
    long_results,
    unary_loop,
)
from ptile.isa.vector.scratch_rules import XOR_SCRATCH
from ptile.machine.dtypes import ARITHMETIC, BYTES, EVERY, FP4, INTS, LONGS, STANDARD, WIDE, F, bf16, f16, f32, i8, i32
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import BLOCK

COMMON = on(ARITHMETIC, WIDE)
PRODUCTS = on(ARITHMETIC, WIDE - BYTES)
DIVISIBLE = WIDE - BYTES - {bf16}
BITWISE = on(INTS, generic=LONGS)
ANY_BITS_ON_A5 = on(INTS, STANDARD, LONGS)


def _is_joined_rightly(op: CallContext, dst: Tile, scalar: Number) -> Value:
    if dst.loc != TileType.Mat or dst.spec.dtype is not i8:
        return True
    value = lift(scalar)
    return any_of(all_of(value >= -1, value < 128), value == 255)


def _has_counted_axes(op: CallContext, dst: Tile) -> bool:
    conv = dst.spec.conv
    if conv is None or dst.loc != TileType.Mat:
        return True
    if op.on_a5 and conv.layout in ("NDC1HWC0", "FRACTAL_Z_3D"):
        return True
    return len(conv.shape) == 5 and (op.on_a2a3 or conv.layout in ("NC1HWC0", "FRACTAL_Z"))


WITH_SCALAR = (WHOLE_COLUMNS, *SCALAR_LOOP, long_results("Int64Binary"))
LONG_QUOTIENTS = long_results("Int64Div")
FILLS = (
    Rule(
        DEVICES,
        "npu/{}/TExpandS.hpp",
        "An i8 for a `Mat` tile is at least -1, or every second byte gets -1 instead.",
        "fill a u8 view of the tile with the same bits",
        _is_joined_rightly,
    ),
    Rule(
        DEVICES,
        "npu/{}/TExpandS.hpp",
        "A `ConvTile` in `Mat` has five axes, on A5 as NC1HWC0 or FRACTAL_Z; A5 also fills NDC1HWC0 and FRACTAL_Z_3D.",
        "fill a plain Mat tile at the same address",
        _has_counted_axes,
    ),
    Rule(
        DEVICES,
        "npu/{}/TExpandS.hpp",
        "The size of a `ConvTile` in `Mat` is a multiple of 32 bytes, as only whole blocks are filled.",
        "round up one of its axes",
        lambda op, dst: (
            not dst.spec.conv
            or dst.loc != TileType.Mat
            or product(extents(op, dst).values()) % dst.spec.dtype.per_block == 0
        ),
    ),
    Rule(
        A5,
        "npu/a5/TExpandS.hpp",
        "64-bit integers are filled only in a row-major `Vec` tile.",
        "fill a 32-bit view of the tile",
        lambda op, dst: dst.spec.dtype.bits < 64 or (dst.loc == TileType.Vec and dst.spec.layout == "ND"),
    ),
    long_results("Int64Rearrange"),
)


def _whole_rounds(op: CallContext, dst: Tile, *others: Tile | None) -> None:
    """A5 writes a row of over 32 64-bit integers to the end of its last 32."""
    if op.on_a5 and dst.spec.dtype.bits == 64:
        rows, cols = op.valid(dst)
        rest = least(ceil_to(cols, 32), dst.spec.cols) - cols
        spoil(op, op.region(dst).window(0, cols, rows, select(cols > 32, rest, 0)))


def _negated_in_f32(op: CallContext, scalar: Formula) -> Formula:
    """A2A3 adds the negative of the scalar, and takes that in f32."""
    return -convert(-convert(scalar, f32), i32) if op.on_a2a3 and scalar.dtype is i32 else scalar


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


@obeying(BINARY_LOOP, LONG_ROUNDS)
@costing(costs.ADD)
@binary(COMMON, _whole_rounds)
def tadd(a: Formula, b: Formula) -> Formula:
    """`src0 + src1`. Integers wrap."""
    return a + b


@obeying(BINARY_LOOP, LONG_ROUNDS)
@costing(costs.ADD)
@binary(COMMON, _whole_rounds)
def tsub(a: Formula, b: Formula) -> Formula:
    """`src0 - src1`."""
    return a - b


@obeying(BINARY_LOOP, LONG_ROUNDS)
@costing(costs.MULTIPLY)
@binary(PRODUCTS, _whole_rounds)
def tmul(a: Formula, b: Formula) -> Formula:
    """`src0 * src1`."""
    return a * b


@CppSpelling(algorithm="Div")
@obeying(BINARY_LOOP, LONG_QUOTIENTS)
@costing(costs.DIVIDE)
@binary(on(F, DIVISIBLE))
def tdiv(a: Formula, b: Formula) -> Formula:
    """`src0 / src1`. Integers truncate, and give 0 for a divisor of 0."""
    return divide(a, b)


@obeying(BINARY_LOOP, LONG_ROUNDS)
@costing(costs.ADD)
@binary(COMMON, _whole_rounds)
def tmax(a: Formula, b: Formula) -> Formula:
    """The larger of `src0` and `src1`, or NaN if either is."""
    return maximum(a, b)


@obeying(BINARY_LOOP, LONG_ROUNDS)
@costing(costs.ADD)
@binary(COMMON, _whole_rounds)
def tmin(a: Formula, b: Formula) -> Formula:
    """The smaller of `src0` and `src1`, or NaN if either is."""
    return minimum(a, b)


@obeying(BINARY_LOOP)
@costing(costs.LOGIC)
@binary(on(INTS | {f16, bf16}, STANDARD, LONGS), bitwise=True)
def tand(a: Formula, b: Formula) -> Formula:
    """`src0 & src1`. Floats are taken as their bits, here and in the other bitwise instructions."""
    return a & b


@obeying(BINARY_LOOP)
@costing(costs.LOGIC)
@binary(ANY_BITS_ON_A5, bitwise=True)
def tor(a: Formula, b: Formula) -> Formula:
    """`src0 | src1`."""
    return a | b


@obeying(XOR_SCRATCH)
@scratching(ScratchOperand(like="dst"))
@binary(BITWISE, _xor_rules, bitwise=True)
def txor(a: Formula, b: Formula) -> Formula:
    """`src0 ^ src1`. On A2A3 it does not work in place, and `tmp` is as large as `dst`."""
    return a ^ b


@obeying(LONG_ROUNDS, handshakes(A2A3, "npu/a2a3/TShl.hpp", **BY_SCALAR))
@binary(on(INTS, INTS | LONGS, LONGS), _whole_rounds)
def tshl(a: Formula, b: Formula) -> Formula:
    """`src0 << src1`. A count outside the width is undefined on a device."""
    return shift(a, b, left=True)


@obeying(LONG_ROUNDS, handshakes(A2A3, "npu/a2a3/TShr.hpp", **BY_SCALAR))
@binary(on(INTS, INTS | LONGS, LONGS), _whole_rounds)
def tshr(a: Formula, b: Formula) -> Formula:
    """`src0 >> src1`, arithmetic if signed. A count outside the width is undefined on a device."""
    return shift(a, b, left=False)


@obeying(*WITH_SCALAR)
@costing(costs.ADD_SCALAR)
@with_scalar(COMMON)
def tadds(a: Formula, s: Formula) -> Formula:
    """`src + scalar`. The scalar is first rounded to the tile's dtype."""
    return a + s


@obeying(*WITH_SCALAR)
@costing(costs.ADD_SCALAR)
@with_scalar(COMMON, as_passed=_negated_in_f32)
def tsubs(a: Formula, s: Formula) -> Formula:
    """`src - scalar`. A2A3 rounds an i32 scalar to f32 first, so it is exact only up to 2**24."""
    return a - s


@obeying(*WITH_SCALAR)
@costing(Cost(11, 1, 15, a5=1))
@with_scalar(PRODUCTS, taller=True)
def tmuls(a: Formula, s: Formula) -> Formula:
    """`src * scalar`. On A5, `src` may have more valid rows than `dst`."""
    return a * s


@obeying(*WITH_SCALAR)
@costing(Cost(10, 1, 13, a5=1))
@with_scalar(COMMON, taller=True)
def tmaxs(a: Formula, s: Formula) -> Formula:
    """The larger of `src` and `scalar`. On A5, `src` may have more valid rows than `dst`."""
    return maximum(a, s)


@obeying(*WITH_SCALAR)
@costing(Cost(14, 1, 16, a5=1))
@with_scalar(COMMON, taller=True)
def tmins(a: Formula, s: Formula) -> Formula:
    """The smaller of `src` and `scalar`. On A5, `src` may have more valid rows than `dst`."""
    return minimum(a, s)


@PtoSpelling("src scalar:f32 -> dst")
@obeying(WHOLE_COLUMNS, *SCALAR_LOOP)
@costing(Cost(11, 1, 15, a5=1))
@with_scalar(on(F))
def tlrelu(a: Formula, s: Formula) -> Formula:
    """`src` where it is positive, else `src * scalar`."""
    return where(a > 0, a, a * s)


@obeying(FILLS_DST)
@with_scalar(ANY_BITS_ON_A5, _not_in_place, bitwise=True)
def tands(a: Formula, s: Formula) -> Formula:
    """`src & scalar`. On A2A3 it does not work in place."""
    return a & s


@obeying(FILLS_DST)
@with_scalar(ANY_BITS_ON_A5, _not_in_place, bitwise=True)
def tors(a: Formula, s: Formula) -> Formula:
    """`src | scalar`. On A2A3 it does not work in place."""
    return a | s


@obeying(FILLS_DST, FILLS_TMP, XOR_SCRATCH)
@scratching(ScratchOperand(like="dst"))
@with_scalar(ANY_BITS_ON_A5, _xor_rules, bitwise=True)
def txors(a: Formula, s: Formula) -> Formula:
    """`src ^ scalar`. On A2A3 it does not work in place, and `tmp` is as large as `dst`."""
    return a ^ s


@obeying(*WITH_SCALAR)
@with_scalar(on(INTS - BYTES, INTS | LONGS, LONGS))
def tshls(a: Formula, s: Formula) -> Formula:
    """`src << scalar`."""
    return shift(a, s, left=True)


@obeying(*WITH_SCALAR)
@with_scalar(on(INTS - BYTES, INTS | LONGS, LONGS))
def tshrs(a: Formula, s: Formula) -> Formula:
    """`src >> scalar`, arithmetic if signed, with no rounding."""
    return shift(a, s, left=False)


_DIVIDES_BY_SCALAR = (
    handshakes(A2A3, "npu/a2a3/TDivS.hpp", *ON_INTEGERS, **BY_SCALAR),
    handshakes(
        A5,
        "npu/a5/TDivS.hpp",
        "On integers of up to 32 bits",
        lambda op, dst: dst.spec.dtype.is_integer and dst.spec.dtype.bits < 64,
        first="V->S",
    ),
)


@CppSpelling(algorithm="Div")
@obeying(WHOLE_COLUMNS, *FLOAT_SCALAR_LOOP, LONG_QUOTIENTS, *_DIVIDES_BY_SCALAR)
@costing(costs.DIVIDE)
@overloaded(pipe=Pipe.V, dtypes=on(ARITHMETIC, DIVISIBLE))
def tdivs(op: CallContext, dst: Tile, src: Tile, scalar: Number, **_: Unpack[Precise]) -> None:
    """`src / scalar`; or, with the scalar first, `scalar / src`. Integers truncate.

    In place on A2A3, floats are multiplied by the rounded reciprocal of the scalar, and `scalar / src` is refused.
    """
    dtype = rows_or_columns(op, dst, src)
    a, s = op.read(op.like(src, dst)), widen(op.scalar(scalar, dtype))
    quotient = divide(a, s)
    in_place = op.on_a2a3 and dtype.is_float and op.addr(dst) == op.addr(src)
    if not same(in_place, False):
        product = a * rounded(1 / s, dtype)
        quotient = product if in_place is True else where(run_time(in_place).ne(0), product, quotient)
    op.write(op.region(dst), quotient)


@tdivs.form()
def _scalar_over_tile(op: CallContext, dst: Tile, scalar: Number, src: Tile, **_: Unpack[Precise]) -> None:
    dtype = rows_or_columns(op, dst, src)
    if dtype.is_float:
        _not_in_place(op, dst, src, None)
    op.write(op.region(dst), divide(widen(op.scalar(scalar, dtype)), op.read(op.like(src, dst))))


@obeying(FILLS_DST, *FILLS)
@costing(costs.FILL)
@instruction(pipe="V; MTE2 for Mat", dtypes=on(STANDARD, WIDE, EVERY - FP4))
def texpands(op: CallContext, dst: Tile, scalar: Number) -> None:
    """Fills the valid region with a scalar. A `Mat` tile is filled whole, on MTE2."""
    in_l1 = dst.loc == TileType.Mat
    op.pipe = Pipe.MTE2 if in_l1 else Pipe.V
    if not in_l1:
        op.placed(dst, TileType.Vec, "ND", "DN")
        spill_to_pair(op, op.region(dst).T if dst.spec.layout == "DN" else op.region(dst))
    op.write(op.storage(dst) if in_l1 else op.region(dst), op.scalar(scalar, op.dtype(dst)))


@obeying(*UNARY_LOOP)
@costing(Cost(13, 1, 16, a5=1))
@unary(on(F, ARITHMETIC | {i8}))
def tabs(a: Formula) -> Formula:
    """The magnitude."""
    return abs(a)


@obeying(*WITH_SCALAR)
@costing(Cost(11, 1, 15, a5=1))
@unary(PRODUCTS, columns=True)
def tneg(a: Formula) -> Formula:
    """`-src`."""
    return -a


@obeying(*unary_loop(in_pairs=True))
@costing(Cost(8, 2, 12, a5=1))
@unary(BITWISE, bitwise=True)
def tnot(a: Formula) -> Formula:
    """`~src`."""
    return ~a


@obeying(*UNARY_LOOP)
@costing(Cost(10, 1, 13, a5=1))
@unary(on(F | {i32}))
def trelu(a: Formula) -> Formula:
    """`max(src, 0)`."""
    return relu(a)


@CppSpelling(algorithm="Exp")
@obeying(*UNARY_LOOP)
@costing(Cost(13, 2, 18, a5=4))
@unary(on(F))
def texp(a: Formula) -> Formula:
    """`e ** src`."""
    return real(a).exp()


@CppSpelling(algorithm="Log")
@obeying(*UNARY_LOOP)
@costing(Cost(13, 2, 20))
@unary(on(F))
def tlog(a: Formula) -> Formula:
    """The natural logarithm."""
    return real(a).log()


@CppSpelling(algorithm="Sqrt")
@obeying(*UNARY_LOOP)
@costing(costs.SQUARE_ROOT)
@unary(on(F))
def tsqrt(a: Formula) -> Formula:
    """The square root."""
    return real(a).sqrt()


def _rsqrt_rules(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    """A2A3 divides a block of ones by the root."""
    if op.on_a2a3:
        op.scratch(tmp, BLOCK, dst, src)


@PtoSpelling(generic="%ins %outs %ins*")
@CppSpelling(algorithm="Rsqrt")
@obeying(*unary_loop(subject=lambda op, tiles: len(tiles) == 2))
@scratching(OPTIONAL)
@costing(Cost(10, 1, 14))
@unary(on(F), _rsqrt_rules)
def trsqrt(a: Formula, rounded: Rounding) -> Formula:
    """`1 / sqrt(src)`. A2A3 uses 32 bytes of `tmp`, and without it approximates; ptile is precise either way.

    A5 rounds the root before it divides.
    """
    return 1 / rounded(real(a).sqrt(), "a5")


def _recip_rules(op: CallContext, dst: Tile, src: Tile, tmp: Tile | None) -> None:
    if dst.spec.dtype.is_float:
        _not_in_place(op, dst, src, tmp)


@CppSpelling(algorithm="Recip")
@obeying(WHOLE_COLUMNS, *FLOAT_SCALAR_LOOP, LONG_QUOTIENTS, *_DIVIDES_BY_SCALAR)
@costing(costs.DIVIDE)
@unary(on(ARITHMETIC, DIVISIBLE), _recip_rules, columns=True)
def trecip(a: Formula) -> Formula:
    """`1 / src`. On A2A3 it does not work in place."""
    return divide(a.like(1), a)
