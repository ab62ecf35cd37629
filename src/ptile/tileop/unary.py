"""TileOps on one tensor. Several have the names of Python's built-in functions, which this module cannot use."""

import math
from numbers import Integral
from typing import Any

import ptile as pt
from ptile.ir.tile_tensor import TileTensor
from ptile.isa.declare.table import on
from ptile.machine.dtypes import (
    ARITHMETIC,
    FLOATS,
    INTS,
    NONE,
    NUMBERS,
    STANDARD,
    WIDE,
    DTypes,
    boolean,
    f16,
    f64,
    i8,
    signed,
    u8,
)
from ptile.tileop import functions, terms
from ptile.tileop.conversions import as_real, converted, narrowed, rounded
from ptile.tileop.families import (
    REALS,
    Tmp,
    UnaryTileOp,
    broadcasts,
    check,
    dtypes_of,
    of_formula,
    of_instruction,
    of_reals,
    unary,
)
from ptile.tileop.logic import compared, is_zero, nonzero, truth
from ptile.tileop.operands import element, held, local, options, refuse, target, tileop
from ptile.tileop.terms import Term, compute

_ANY_FLOAT = on(FLOATS, generic=frozenset({f64}))
_ROUNDABLE = on(ARITHMETIC | FLOATS)
_SIGNED = on(ARITHMETIC | FLOATS | {i8}, generic=frozenset(dtype for dtype in NUMBERS if dtype.kind != "unsigned"))


def _direct(name: str, instruction: Any) -> UnaryTileOp:
    return unary(name, dtypes_of(instruction), of_instruction(instruction), instruction.__doc__)


def _real(name: str, doc: str, promoted: DTypes = NONE) -> UnaryTileOp:
    return unary(name, REALS, of_reals(getattr(functions, name)), doc, promoted=promoted)


def _periodic(name: str, doc: str) -> UnaryTileOp:
    return unary(name, REALS, of_formula(lambda x: narrowed(getattr(functions, name)(x), x.dtype)), doc)


def _whole(name: str, mode: str, doc: str) -> UnaryTileOp:
    def formula(x: Term) -> Term:
        return narrowed(rounded(as_real(x), mode), x.dtype) if x.dtype.is_float else x

    return unary(name, _ROUNDABLE, of_formula(formula), doc)


def _invert(dst: TileTensor, *rest: Any) -> None:
    (of_formula(is_zero) if element(dst) is boolean else of_instruction(pt.tnot))(dst, *rest)


abs = _direct("abs", pt.tabs)
exp = _direct("exp", pt.texp)
log = _direct("log", pt.tlog)
reciprocal = _direct("reciprocal", pt.trecip)
relu = _direct("relu", pt.trelu)
rsqrt = _direct("rsqrt", pt.trsqrt)
sqrt = _direct("sqrt", pt.tsqrt)

_INVERTIBLE = {name: dtypes | {boolean} for name, dtypes in dtypes_of(pt.tnot).items()}
bitwise_not = unary("bitwise_not", _INVERTIBLE, _invert, "`~src`; and `not src` for bool.")

ceil = _whole("ceil", "CAST_CEIL", "Rounds up to a whole number.")
floor = _whole("floor", "CAST_FLOOR", "Rounds down to a whole number.")
trunc = _whole("trunc", "CAST_TRUNC", "Rounds toward 0, to a whole number.")

exp2 = _real("exp2", "`2 ** src`. An integer gives an f32.", INTS)
expm1 = _real("expm1", "`exp(src) - 1`, which is precise near 0. An integer gives an f32.", INTS)
log1p = _real("log1p", "`log(1 + src)`, which is precise near 0.")
sin = _periodic("sin", "The sine.")
cos = _periodic("cos", "The cosine.")
tan = _periodic("tan", "The tangent.")
asin = _real("asin", "The inverse sine.")
acos = _real("acos", "The inverse cosine.")
atan = _real("atan", "The inverse tangent.")
sinh = _real("sinh", "The hyperbolic sine.")
cosh = _real("cosh", "The hyperbolic cosine.")
tanh = _real("tanh", "The hyperbolic tangent.")
asinh = _real("asinh", "The inverse hyperbolic sine.")
acosh = _real("acosh", "The inverse hyperbolic cosine.")
atanh = _real("atanh", "The inverse hyperbolic tangent.")
erf = _real("erf", "The error function.")
erfc = _real("erfc", "`1 - erf(src)`, which is precise in the tail.")


def _sign(x: Term) -> Term:
    if x.dtype is i8 and target().name == "a2a3":
        return converted(converted(x, f16).max(-1).min(1), i8)
    if not x.dtype.is_float:
        return x.max(-1).min(1)
    real = as_real(x)
    return converted(terms.where(real > 0, 1, terms.where(real < 0, -1, real.like(0))), x.dtype)


def _is_nan(x: Term) -> Term:
    real = as_real(x)
    return truth(real.ne(real))


def _is_finite(x: Term) -> Term:
    return truth(as_real(x).then(pt.tabs) < math.inf) if x.dtype.is_float else Term(u8, pt.texpands, (1,))


def _signbit(x: Term) -> Term:
    if x.dtype.kind == "unsigned":
        return Term(u8, pt.texpands, (0,))
    return truth(compared(x.bits_as(signed(x.dtype.bits)), "LT", 0))


sign = unary("sign", _SIGNED, of_formula(_sign), "-1, 0 or 1. NaN gives 0.")
signbit = unary("signbit", on(STANDARD | {boolean}), of_formula(_signbit), "The sign bit, also of NaN.", tests=True)
is_nan = unary("is_nan", _ANY_FLOAT, of_formula(_is_nan), "Whether it is NaN.", tests=True)
is_finite = unary("is_finite", on(WIDE), of_formula(_is_finite), "Whether it is finite.", tests=True)


def _to_places(x: Term, decimals: int) -> Term:
    scale = 10.0 ** math.fabs(decimals)
    if decimals < 0:
        whole: Term = rounded(x / scale, "CAST_RINT") * scale
        return whole
    scaled = x * scale
    return terms.where(scaled.then(pt.tabs) < math.inf, rounded(scaled, "CAST_RINT") / scale, x)


@tileop
def round(dst: TileTensor, src: TileTensor, decimals: int = 0, tmp: Tmp = None) -> None:
    """Rounds to `decimals` places, with ties to even: it scales by a power of ten, rounds, and scales back.

    To tens and above, an integer goes through f32 on a device, and through f64 on `generic`. It saturates.
    """
    check(_ROUNDABLE, False, dst, src=src)
    if not isinstance(decimals, Integral) or not -38 <= decimals <= 38:
        refuse(f"`decimals` is {decimals!r}", "give a constant integer from -38 to 38")

    def formula(x: Term) -> Term:
        if x.dtype.is_float:
            return narrowed(_to_places(as_real(x), decimals), x.dtype)
        real = as_real(x) if target().is_device else converted(x, f64)
        return x if decimals >= 0 else converted(_to_places(real, decimals), x.dtype, saturation="ON")

    compute(dst, formula, src, tmp=options(tmp, dst, src), broadcast=True)


@tileop
def cast(
    dst: TileTensor,
    src: TileTensor,
    mode: str = "CAST_NONE",
    saturation: str = "OFF",
    tmp: Tmp = None,
    *,
    last_use: Any = None,
) -> None:
    """Converts to the dtype of `dst`, as `pt.tcvt` does. Unlike there, saturation is off unless it is asked for.

    Whatever is not 0 becomes a true bool. Within one float dtype, any mode but `CAST_NONE` rounds to a whole number.
    """
    local(dst=dst, src=src)
    broadcasts(dst, src=src)
    dtype, rounding, limits = element(dst), pt.RoundMode.parse(mode), pt.SaturationMode.parse(saturation)

    def formula(x: Term) -> Term:
        if dtype is boolean:
            return truth(nonzero(x))
        if dtype is x.dtype and dtype in _ANY_FLOAT["generic"] and rounding != "CAST_NONE":
            return narrowed(rounded(as_real(x), rounding), dtype)
        return converted(
            as_real(x) if element(src) is boolean and dtype.bits == 32 else x, held(dtype), rounding, limits
        )

    compute(dst, formula, src, tmp=options(tmp, dst, src, last_use=last_use), broadcast=True)
