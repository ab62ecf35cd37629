"""Floor division and greatest common divisors, which no instruction does. A divisor is a tensor or a scalar."""

from typing import Any

import ptile as pt
from ptile.ir.expr import Value
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor
from ptile.machine.dtypes import DType, f16, f32, i32, u32, unsigned
from ptile.tileop.conversions import as_i32, as_real, converted, from_i32, narrowed, rounded
from ptile.tileop.loops import ScratchPool, on_scalar_pipe, step, sweep
from ptile.tileop.operands import element, target
from ptile.tileop.terms import Term, compute, evaluate, where

OVER_ZERO = 0x7FFF7F7F  # A5's quotient of an i32 that is not negative; that of a negative one is its complement


def _sign_mask(x: Term) -> Term:
    return x >> x.dtype.bits - 1


def _over_zero(x: Term) -> Term:
    return _sign_mask(x) ^ OVER_ZERO if x.dtype is i32 else x.like(0)


def _through_floats(x: Term, divisor: Any) -> Term:
    quotient = as_real(x) / (as_real(divisor) if isinstance(divisor, Term) else divisor)
    if x.dtype.is_float:
        return narrowed(rounded(quotient, "CAST_FLOOR"), x.dtype)
    return converted(quotient, x.dtype, "CAST_FLOOR")


def _down_to_floor(quotient: Term, rest: Term, divisor: Term) -> Term:
    """Less 1 where there is a remainder, smaller than the divisor, whose sign is not the divisor's."""
    return quotient + _sign_mask((rest ^ divisor) & (rest | -rest))


def _floored(x: Term, divisor: Term) -> Term:
    quotient = x / divisor
    if x.dtype.kind == "unsigned":
        return quotient
    nonzero = _sign_mask(divisor | -divisor)
    return _down_to_floor(quotient, x - quotient * divisor, divisor) & nonzero | _over_zero(x) & ~nonzero


def _refined(x: Term, divisor: Term) -> Term:
    """Of i32, without integer division: an f32 quotient, and then that of what it leaves. Over 0 it saturates."""
    real = as_real(divisor)
    rough = converted(as_real(x) / real, i32)
    rest = x - rough * divisor
    more = converted(as_real(rest) / real, i32)
    return where(divisor.eq(0), rough, _down_to_floor(rough + more, rest - more * divisor, divisor))


def _of_tensors(x: Term, divisor: Term) -> Term:
    if x.dtype.is_float:
        return _through_floats(x, divisor)
    if x.dtype.bits == 8 and target().is_device:
        whole = narrowed(rounded(as_real(x) / as_real(divisor), "CAST_FLOOR"), f16)
        return converted(whole, x.dtype, saturation="ON")
    return _refined(x, divisor) if target().name == "a2a3" else _floored(x, divisor)


def _floored_by_scalar(x: Term, scalar: Value) -> Term:
    """Where the signs differ, the result is 1 below the truncated quotient of the next integer toward 0.

    There is no branch on the scalar: for 0 it divides by the lowest integer, which leaves only the sign.
    """
    zero, lowest = scalar == 0, 0 if scalar < 0 else -1
    toward = x.max(lowest).min(lowest + 1)
    quotient = (x - toward) / (x.dtype.lowest if zero else scalar) - (toward & 1)
    return quotient ^ OVER_ZERO * zero if x.dtype is i32 else quotient & zero - 1


def floor_divide(dst: TileTensor, src: TileTensor, divisor: Any, tmp: Tile | None) -> None:
    dtype = element(dst)
    in_floats = dtype.is_float or target().name == "a2a3"
    if isinstance(divisor, TileTensor):
        compute(dst, _of_tensors, src, divisor, tmp=tmp, broadcast=True)
    elif dtype.bits == 16 and dtype.is_float:  # the scalar is first rounded to the dtype
        compute(dst, lambda x: _through_floats(x, x.like(divisor)), src, tmp=tmp)
    elif in_floats:
        compute(dst, lambda x: _through_floats(x, divisor), src, tmp=tmp)
    elif dtype.kind == "unsigned":
        compute(dst, lambda x: x / divisor, src)
    else:
        compute(dst, lambda x: _floored_by_scalar(x, divisor), src, tmp=tmp)


def _nearest_euclid(scratch: ScratchPool, pair: tuple[Tile, Tile], rounds: Value) -> None:
    """Subtracting any multiple keeps the divisors, so the quotient may be a rounded f32 one: no target needs integer
    division. Over 0 it is infinite or NaN, and converts to some integer, whose multiple of 0 changes nothing."""
    reals, ratio, quotient = [scratch(f32) for _ in pair], scratch(f32), scratch(i32)
    for side in (0, 1):
        step(pt.tcvt, reals[side], pair[side])
    for _ in range(rounds):
        for side in (0, 1):
            step(pt.tdiv, ratio, reals[side], reals[1 - side])
            step(pt.tcvt, quotient, ratio, "CAST_RINT")
            step(pt.tmul, quotient, quotient, pair[1 - side])
            step(pt.tsub, pair[side], pair[side], quotient)
            step(pt.tcvt, reals[side], pair[side])


def _unsigned_euclid(scratch: ScratchPool, pair: tuple[Tile, Tile], rounds: Value) -> None:
    quotient = scratch(pair[0].spec.dtype)
    for _ in range(rounds):
        for side in (0, 1):
            step(pt.tmaxs, quotient, pair[1 - side], 1)
            step(pt.tdiv, quotient, pair[side], quotient)
            step(pt.tmul, quotient, quotient, pair[1 - side])
            step(pt.tsub, pair[side], pair[side], quotient)


def _scalar_euclid(scratch: ScratchPool, out: Tile, x: Tile, other: Any) -> None:
    def one(row: Value, col: Value) -> None:
        a, b = x[row, col], other[row, col] if isinstance(other, Tile) else other
        while b != 0:
            a, b = b, a % b
        out[row, col] = a

    on_scalar_pipe(scratch.valid, one)


def _rounds(divisor: Any, dtype: DType, nearest: bool) -> Value:
    """Enough pairs of steps for any dividend. A pair shrinks the divisor by more than 4 with the nearest quotient,
    and by 2.6, over a whole run, with the truncated one. The extra pair mends the error of the first f32 quotient."""
    bound = float(dtype.highest + 1 if isinstance(divisor, TileTensor) else abs(float(divisor)))
    if dtype.kind == "unsigned" and not isinstance(divisor, TileTensor) and divisor < 0:
        bound = 2.0**64
    rounds = 1
    while bound >= 1:
        bound, rounds = bound / (4 if nearest else 2.6), rounds + 1
    return rounds


def greatest_common_divisor(dst: TileTensor, src: TileTensor, other: Any, tmp: Tile | None) -> None:
    dtype = element(dst)
    tensors, broadcast = ((dst, src, other), True) if isinstance(other, TileTensor) else ((dst, src), False)
    if dtype is u32 and target().name == "a2a3":  # it has no vector arithmetic on u32
        sweep(tensors, lambda scratch, *tiles: _scalar_euclid(scratch, *(*tiles, other)[:3]), broadcast=broadcast)
        return
    nearest = dtype.bits < 32 or dtype is i32
    work, rounds = i32 if nearest else unsigned(dtype.bits), _rounds(other, dtype, nearest)

    def enter(x: Term) -> Term:
        return as_i32(x) if nearest else abs(x).bits_as(work)

    def leave(a: Term, b: Term) -> Term:
        """One of the two is 0."""
        return from_i32(abs(a + b), dtype) if nearest else (a + b).bits_as(dtype)

    def part(scratch: ScratchPool, out: Tile, x: Tile, y: Tile | None = None) -> None:
        pair = scratch(work), scratch(work)
        evaluate(scratch, pair[0], enter, x)
        if y is None:
            evaluate(scratch, pair[1], lambda: enter(Term(dtype, pt.texpands, (other,))))
        else:
            evaluate(scratch, pair[1], enter, y)
        (_nearest_euclid if nearest else _unsigned_euclid)(scratch, pair, rounds)
        evaluate(scratch, out, leave, *pair)

    sweep(tensors, part, needs=32 if dtype.bits >= 32 else 64, tmp=tmp, broadcast=broadcast)
