"""TileOps on two tensors. Several have the names of Python's built-in functions, which this module cannot use."""

from collections.abc import Callable
from typing import Any, Unpack

import ptile as pt
from ptile.ir.expr import Number, Value, minimum, select
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor
from ptile.isa.declare.table import on
from ptile.machine.dtypes import BYTES, FLOATS, INTS, LONGS, F, f64, i32, signed, unsigned
from ptile.tileop import functions, terms
from ptile.tileop.division import floor_divide, greatest_common_divisor
from ptile.tileop.families import (
    REALS,
    BinaryTileOp,
    Hints,
    Tmp,
    binary,
    broadcasts,
    check,
    dtypes_of,
    named,
    of_formula,
    of_instruction,
    of_reals,
)
from ptile.tileop.loops import on_scalar_pipe, plane, repeats, row_of, sweep
from ptile.tileop.operands import (
    axis_of,
    element,
    has_valid,
    local,
    number,
    one_dtype,
    options,
    padded,
    target,
    tileop,
    whole_number,
)
from ptile.tileop.terms import Term, compute

_SHIFTABLE = on(INTS - BYTES, INTS | LONGS, LONGS)
_SLOPED = on(F, generic=FLOATS)


def _direct(name: str, instruction: Any) -> BinaryTileOp:
    return binary(name, dtypes_of(instruction), of_instruction(instruction), instruction.__doc__)


add = _direct("add", pt.tadd)
sub = _direct("sub", pt.tsub)
mul = _direct("mul", pt.tmul)
div = _direct("div", pt.tdiv)
max = _direct("max", pt.tmax)
min = _direct("min", pt.tmin)
bitwise_and = _direct("bitwise_and", pt.tand)
bitwise_or = _direct("bitwise_or", pt.tor)
bitwise_xor = _direct("bitwise_xor", pt.txor)
mod = _direct("mod", pt.tfmod)
pow = _direct("pow", pt.tpow)


def _gcd(dst: TileTensor, a: TileTensor, b: TileTensor, tmp: Tile | None, _: str) -> None:
    greatest_common_divisor(dst, a, b, tmp)


def _floor_div(dst: TileTensor, a: TileTensor, b: TileTensor, tmp: Tile | None, _: str) -> None:
    floor_divide(dst, a, b, tmp)


def _remainder(dst: TileTensor, a: TileTensor, b: TileTensor, tmp: Tile | None, precision: str) -> None:
    """A2A3 spoils i32 sources, so it gets copies if one is to be read again."""
    spares = target().name == "a2a3" and element(dst) is i32 and any(repeats(a, dst.valid) + repeats(b, dst.valid))
    body = of_formula(lambda x, y: (x + 0).then(pt.trem, y + 0)) if spares else of_instruction(pt.trem)
    body(dst, a, b, tmp, precision)


def _exp_dif(a: Term, b: Term) -> Term:
    return functions.exp(a - b)


def _prelu(x: Term, weight: Term) -> Term:
    return terms.where(x > 0, x, x * weight)


remainder = binary("remainder", dtypes_of(pt.trem), _remainder, "The remainder that has the sign of `src1`.")
gcd = binary("gcd", on(INTS, generic=LONGS), _gcd, "`gcds` of two tensors.")
floor_div = binary("floor_div", on(FLOATS | BYTES | {i32}), _floor_div, "`floor(src0 / src1)`. Floats divide in f32.")
atan2 = binary("atan2", REALS, of_reals(functions.atan2), "The angle of the point (x, y) = (`src1`, `src0`).")
hypot = binary("hypot", REALS, of_reals(functions.hypot), "`sqrt(src0**2 + src1**2)`, without overflow on the way.")
copysign = binary(
    "copysign", on(FLOATS, generic=frozenset({f64})), of_formula(functions.copysign), "`src0` with the sign of `src1`."
)
expand_exp_dif = binary("expand_exp_dif", REALS, of_reals(_exp_dif), "`exp(src0 - src1)`.")


@tileop
def prelu(
    dst: TileTensor, src0: TileTensor, src1: TileTensor, tmp: Tmp = None, *, axis: int = -1, **hints: Unpack[Hints]
) -> None:
    """`src0` if it is positive, else `src0 * src1`. With `axis`, `src1` has one weight for each position of that."""
    one_dtype(_SLOPED[target().name], dst=dst, src0=src0, src1=src1)
    along = axis_of(dst, axis)
    room = options(tmp, dst, src0, src1, **hints)
    if along == 4:
        broadcasts(dst, src0=src0, src1=src1)
        compute(dst, _prelu, src0, src1, tmp=room, broadcast=True)
        return
    has_valid("src0", src0, dst.valid)
    has_valid("src1", src1, padded(dst.valid)[along : along + 1])
    part = row_of if along == 3 else plane

    def one(*at: Value) -> None:
        pt.tlrelu(part(dst, at), part(src0, at), src1.storage[0, at[along]])

    on_scalar_pipe(padded(dst.valid)[: 4 if along == 3 else 3], one)


@tileop
def axpy(dst: TileTensor, src: TileTensor, alpha: Number, tmp: Tmp = None) -> None:
    """`dst += alpha * src`. `src` may be f16 where `dst` is f32."""
    local(dst=dst, src=src)
    broadcasts(dst, src=src)
    factor = number(alpha)
    sweep((dst, src), lambda _, out, x: pt.taxpy(out, x, factor), tmp=options(tmp, dst, src), broadcast=True)


def _shifted(x: Term, count: Any, left: bool) -> Term:
    """A count outside the width is undefined for the instruction, so the whole width is shifted in two halves."""
    bits = x.dtype.bits
    if isinstance(count, Term):
        if target().name == "a2a3":  # it has no unsigned minimum
            wanted = count.bits_as(signed(bits))
            total = ((wanted | wanted >> bits - 1) & signed(bits).highest).min(bits)
        else:
            total = count.bits_as(unsigned(bits)).min(bits)
        half = total >> 1
        first, second = half.bits_as(x.dtype), (total - half).bits_as(x.dtype)
    else:
        width = select(count < 0, bits, minimum(count, bits))
        first, second = width // 2, (width + 1) // 2  # type: ignore[assignment]
    return x << first << second if left else x >> first >> second


def _shift(name: str, left: bool) -> BinaryTileOp:
    doc = f"`src0 {'<<' if left else '>>'} src1`. A count below 0 or above the width shifts all the bits out."
    return binary(name, _SHIFTABLE, of_formula(lambda x, count: _shifted(x, count, left)), doc)


def _shift_by_scalar(name: str, left: bool) -> Callable[..., None]:
    def function(dst: TileTensor, src: TileTensor, scalar: Number, tmp: Tmp = None) -> None:
        check(_SHIFTABLE, False, dst, src=src)
        count = whole_number(scalar, signed(64))
        compute(dst, lambda x: _shifted(x, count, left), src, tmp=options(tmp, dst, src), broadcast=True)

    return named(name, f"`{name[:-1]}` by a scalar.", function)


def _shift_of_scalar(name: str, left: bool) -> Callable[..., None]:
    def function(dst: TileTensor, scalar: Number, src: TileTensor, tmp: Tmp = None) -> None:
        check(_SHIFTABLE, False, dst, src=src)
        value, room = whole_number(scalar, element(dst)), options(tmp, dst, src)
        compute(dst, lambda count: _shifted(count.like(value), count, left), src, tmp=room, broadcast=True)

    return named(name, f"`{name[1:]}` of a scalar, by the counts in `src`.", function)


bitlshift, bitrshift = _shift("bitlshift", left=True), _shift("bitrshift", left=False)
bitlshifts, bitrshifts = _shift_by_scalar("bitlshifts", left=True), _shift_by_scalar("bitrshifts", left=False)
sbitlshift, sbitrshift = _shift_of_scalar("sbitlshift", left=True), _shift_of_scalar("sbitrshift", left=False)
