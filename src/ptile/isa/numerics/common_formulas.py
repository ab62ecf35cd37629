"""Formulas that several instructions share."""

from ptile.ir.formulas import Formula, where
from ptile.isa.numerics.formats import convert
from ptile.machine.dtypes import f64, i32


def divide(a: Formula, b: Formula) -> Formula:
    """Integers truncate. Upstream leaves x / 0 undefined; here it is 0, and the lowest value over -1 wraps."""
    if a.dtype.is_float:
        return a / b
    if a.dtype.kind == "unsigned":
        return where(b.eq(0), 0, a / where(b.eq(0), 1, b))
    special = b.eq(0) | b.eq(-1)  # multiplying by these does it, and a scalar divisor then costs no selection
    return a / where(special, 1, b) * where(special, b, 1)


def real(x: Formula) -> Formula:
    """`generic` lets integers into the functions of real numbers, and truncates the result."""
    return x if x.dtype.is_float else convert(x, f64)


def relu(x: Formula) -> Formula:
    return where(x < 0, 0, x)


def shift(a: Formula, count: Formula, left: bool) -> Formula:
    """Counts outside the width are undefined on a device. Here they act as in C on x86: modulo 32, or 64."""
    if a.dtype.bits < 32:
        return shift(a.convert(i32), count.convert(i32), left).convert(a.dtype)
    count = count & a.dtype.bits - 1
    return a << count if left else a >> count
