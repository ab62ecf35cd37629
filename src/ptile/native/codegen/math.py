"""Primitives that processors lack, as formulas over those that they have."""

import math

import numpy as np

from ptile.ir.formulas import Formula, const, where
from ptile.machine.dtypes import bit, f16, f32, f64, i32, i64, u16, u32, u64
from ptile.native.cpu import Cpu

# A minimax fit of (exp(x) - 1 - x) / x**2; and the coefficients of Cephes' logf (Stephen Moshier).
_EXP = (0.0013821129, 0.008368677, 0.041668262, 0.16666521, 0.49999994)
_LOG = (7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1, -1.6668057665e-1,
        2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1)  # fmt: skip
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
_ROUNDER = 1.5 * 2**23 + 2 * 127  # adding it leaves the nearest integer in the low bits, with two exponents' biases


def fma(a: Formula, b: Formula | float, c: Formula | float) -> Formula:
    return Formula("fma", a.dtype, (a, a.like(b), a.like(c)))


def _polynomial(x: Formula, coefficients: tuple[float, ...]) -> Formula:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def _exp(x: Formula, cpu: Cpu) -> Formula:
    """`2**whole * (1 + excess)`. Both ways of scaling round the sum and then the product, so their bits agree."""
    vanishes = x < -104  # computing these would make subnormals, which are slow
    x = where(x > 89, 89, x)
    if cpu.scales_floats:
        whole = fma(x, 1 / math.log(2), _ROUNDER).bitcast(i32) - int(np.float32(_ROUNDER).view(np.int32))
        return Formula("ldexp", f32, (where(vanishes, 0, _excess(x, whole.convert(f32)) + 1), whole))
    x = where(vanishes, 0, x)
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    exponents = shifted.bitcast(u32)  # scaling in two steps gets subnormal and infinite results right
    first = exponents >> 1 << 23
    scale, again = first.bitcast(f32), ((exponents << 23) - first).bitcast(f32)
    return where(vanishes, 0, fma(_excess(x, shifted - _ROUNDER), scale, scale) * again)


def _excess(x: Formula, whole: Formula) -> Formula:
    """`exp(x) / 2**whole - 1`."""
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))
    return fma(_polynomial(rest, _EXP), rest * rest, rest)


def _log(x: Formula) -> Formula:
    tiny = x < 2.0**-126
    bits = where(tiny, x * 2.0**23, x).bitcast(i32) - 0x3F3504F3  # the mantissa then lies around 1
    exponent = (bits >> 23).convert(f32) - where(tiny, x.like(23), 0)
    m = ((bits & 0x7FFFFF) + 0x3F3504F3).bitcast(f32) - 1
    square = m * m
    tail = fma(square, -0.5, fma(exponent, _LN2_LOW, _polynomial(m, _LOG) * m * square))
    special = where(x.eq(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), fma(exponent, _LN2_HIGH, m + tail), special)


def _fmod(x: Formula, y: Formula) -> Formula:
    """Exact and without a loop. With |x| = n * 2**k and |y| = m in units of y's last place, it is n * 2**k mod m,
    and 2**k mod m comes from three squarings of whole numbers that f64 holds exactly."""
    (n, high), (m, low) = (_whole_and_exponent(abs(value)) for value in (x, y))
    k, inverse = high - low, 1 / m

    def reduced(value: Formula) -> Formula:
        return fma((value * inverse).rint(), -m, value)

    factor = reduced(_two_to(k >> 3))
    for position in (2, 1, 0):
        factor = reduced(factor * factor * _two_to(k >> position & 1))
    rest = reduced(n * factor)
    size = (abs(where(rest < 0, rest + m, rest)) * _two_to(low)).convert(f32)
    signed = (size.bitcast(u32) | x.bitcast(u32) & 1 << 31).bitcast(f32)
    return where(abs(x) < abs(y), x, where((abs(x) < math.inf) & (abs(y) > 0), signed, math.nan))


def _whole_and_exponent(x: Formula) -> tuple[Formula, Formula]:
    """A positive f32 as a whole number of 24 bits, in f64, times two to an exponent."""
    bits = x.convert(f64).bitcast(u64)
    return (bits & (1 << 52) - 1 | 1023 + 23 << 52).bitcast(f64), (bits >> 52) - (1023 + 23)


def _two_to(exponent: Formula) -> Formula:
    return (exponent + 1023 << 52).bitcast(f64)


def _divide_integers(a: Formula, b: Formula) -> Formula:
    """No processor divides vectors of integers. One divisor for all becomes a reciprocal, made slightly too large so
    that whole quotients are reached; the error is far too small to carry any other to the next integer."""
    exact, excess = (f32, 2.0**-20) if a.dtype.bits <= 16 else (f64, 2.0**-45)
    if all(node.args or node.op in ("scalar", "const") for node in b.nodes):
        return (a.convert(exact) * ((1 + excess) / b.convert(exact))).convert(a.dtype)
    return (a.convert(exact) / b.convert(exact)).convert(a.dtype)


def _from_f16(x: Formula) -> Formula:
    bits = x.bitcast(u16).convert(u32)
    size = (bits & 0x7FFF) << 13
    value = where(size >= 0x7C00 << 13, size | 0x7F800000, (size.bitcast(f32) * 2.0**112).bitcast(u32))
    return (value | (bits & 0x8000) << 16).bitcast(f32)


def _to_f16(x: Formula) -> Formula:
    size = abs(x).bitcast(u32)
    normal = size - (112 << 23) + 0xFFF + (size >> 13 & 1) >> 13
    subnormal = (abs(x) + 0.5).bitcast(u32) - 0x3F000000  # the addition does the rounding
    beyond = where(x.ne(x), size.like(0x7E00), 0x7C00)
    code = where(size >= 143 << 23, beyond, where(size < 113 << 23, subnormal, normal))
    return (code | x.bitcast(u32) >> 16 & 0x8000).convert(u16).bitcast(f16)


def _folded(node: Formula) -> Formula:
    """An instruction's number arrives as a conversion of an f64 or an i64."""
    (number,) = node.args
    if not (node.dtype in (f32, f64) or (node.dtype.is_integer and node.dtype.bits >= 8 and number.dtype.is_integer)):
        return node
    with np.errstate(over="ignore"):
        return const(np.array(number.data, number.dtype.storage).astype(node.dtype.storage).item(), node.dtype)


def _clamp(node: Formula) -> Formula:
    """`minimum` or `maximum` with a number needs no test for NaN, if the comparison is turned round."""
    is_nan, x, picked = node.args
    if (is_nan.op, is_nan.args, picked.op) != ("ne", (x, x), "select"):
        return node
    test, first, limit = picked.args
    if first is not x or test.op != "lt" or {*test.args} != {x, limit} or limit.op != "const" or math.isnan(limit.data):
        return node
    return where(Formula("lt" if limit.data else "le", bit, test.args[::-1]), limit, x)  # equal zeros may differ


def legalised(formula: Formula, cpu: Cpu) -> Formula:
    """The formula in the primitives that this processor has, with its constants worked out."""

    def replace(node: Formula) -> Formula:
        if node.op == "convert" and node.args[0].op == "const" and node.args[0].dtype in (f64, i64):
            return _folded(node)
        if node.op == "and" and all(arg.op == "const" for arg in node.args):  # as a shift's count is masked
            return const(node.args[0].data & node.args[1].data, node.dtype)
        if node.op == "select":
            return _clamp(node)
        if node.op in ("exp", "log") and node.dtype is f32:
            return _exp(node.args[0], cpu) if node.op == "exp" else _log(node.args[0])
        if node.op == "div" and node.dtype.is_integer and node.dtype.bits <= 32:
            return _divide_integers(*node.args)
        if node.op == "fmod" and node.dtype is f32:
            return _fmod(*node.args)
        if node.op == "convert" and f16 in (node.dtype, node.args[0].dtype) and not cpu.converts_f16:
            return (_to_f16 if node.dtype is f16 else _from_f16)(node.args[0])
        return node

    return formula.rewritten(replace)
