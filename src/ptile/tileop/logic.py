"""Comparisons, truth values and selection. A truth value is one byte, 0 or 1."""

from typing import Any, Unpack

import ptile as pt
from ptile.ir.expr import Number, Value
from ptile.ir.tile_tensor import TileTensor
from ptile.isa.declare.table import on
from ptile.machine.dtypes import NUMBERS, STANDARD, WIDE, bit, boolean, f16, f32, i32, sized, u8, u32
from ptile.machine.enums import CmpMode
from ptile.tileop import terms
from ptile.tileop.conversions import as_real, converted
from ptile.tileop.families import TRUTHS, Hints, Tmp, broadcasts, check, of_formula, unary
from ptile.tileop.loops import ScratchPool, for_each, plane, row_of
from ptile.tileop.operands import element, has_valid, held, number, one_dtype, options, padded, target, tileop
from ptile.tileop.terms import Term, compute, evaluate

Alternative = TileTensor | Number
COMPARABLE = on(STANDARD | {boolean}, WIDE | {boolean}, NUMBERS)
_SELECTABLE = on(WIDE & sized(16, 32), WIDE | {boolean}, NUMBERS)


def compared(a: Term, mode: str, b: Any) -> Term:
    """A mask. A2A3 compares only f16 and f32 in full, and i32 only for equality."""
    if target().name != "a2a3" or a.dtype in (f16, f32):
        return Term(bit, pt.tcmp if isinstance(b, Term) else pt.tcmps, (a, b, mode))
    if a.dtype is u32:
        return compared(a.bits_as(i32) + i32.lowest, mode, a.like(b).bits_as(i32) + i32.lowest)
    if a.dtype is not i32:
        return compared(as_real(a), mode, as_real(a.like(b)))
    if mode in ("EQ", "NE"):
        return a.eq(b) if mode == "EQ" else a.ne(b)
    extreme = a.min(b) if mode in ("LE", "GT") else a.max(b)
    return extreme.eq(a) if mode in ("LE", "GE") else extreme.ne(a)


def truth(mask: Term) -> Term:
    return converted(terms.where(mask, Term(f16, pt.texpands, (1,)), 0), u8)


def nonzero(x: Term) -> Term:
    return compared(x, "NE", 0)


def is_zero(x: Term) -> Term:
    return truth(compared(x, "EQ", 0))


def _in_bytes(valid: tuple[Value, ...]) -> tuple[Value, ...]:
    """The shape that holds a bit for each element."""
    return (*valid[:-1], (valid[-1] + 7) // 8)


def _compare(dst: TileTensor, src: TileTensor, other: Any, mode: str, packed: bool, tmp: Tmp) -> None:
    sources = {"src0": src, "src1": other} if isinstance(other, TileTensor) else {"src": src}
    one_dtype(TRUTHS, dst=dst)
    one_dtype(COMPARABLE[target().name], **sources)
    room, relation = options(tmp, dst, *sources.values()), CmpMode.parse(mode)

    def mask(a: Term, b: Any = other) -> Term:
        return compared(a, relation, b)

    if not packed:
        broadcasts(dst, **sources)
        compute(dst, lambda *operands: truth(mask(*operands)), *sources.values(), tmp=room, broadcast=True)
        return
    has_valid("dst", dst, _in_bytes(src.valid))
    for role, source in sources.items():
        has_valid(role, source, src.valid)

    def one(*index: Value) -> None:
        scratch = ScratchPool(room, padded(src.shape)[-2:], padded(src.valid)[-2:])
        evaluate(scratch, plane(dst, index, u8), mask, *[plane(x, index) for x in sources.values()])

    for_each(padded(src.valid)[:3], one)


@tileop
def compare(
    dst: TileTensor, src0: TileTensor, src1: TileTensor, mode: str, tmp: Tmp = None, *, packed: bool = False
) -> None:
    """Compares by `"EQ"`, `"NE"`, `"LT"`, `"LE"`, `"GT"` or `"GE"`, into truth values.

    With `packed`, a byte of `dst` holds 8 results, the first in its lowest bit, and nothing is broadcast.
    """
    one_dtype(src0=src0, src1=src1)
    _compare(dst, src0, src1, mode, packed, tmp)


@tileop
def compare_scalar(
    dst: TileTensor, src: TileTensor, scalar: Number, mode: str, tmp: Tmp = None, *, packed: bool = False
) -> None:
    """`compare` with a scalar."""
    _compare(dst, src, number(scalar), mode, packed, tmp)


@tileop
def where(
    dst: TileTensor, condition: TileTensor, a: Alternative, b: Alternative, tmp: Tmp = None, *, packed: bool = False
) -> None:
    """`a` where `condition` is true, and else `b`. Each of the two is a tensor or a scalar.

    With `packed`, `condition` has the bits that `compare` packs, and nothing is broadcast.
    """
    tensors = {role: x for role, x in (("a", a), ("b", b)) if isinstance(x, TileTensor)}
    check(_SELECTABLE, False, dst, **tensors)
    one_dtype(TRUTHS, condition=condition)
    dtype, room = held(element(dst)), options(tmp, dst, condition, *tensors.values())

    def formula(truths: Term, *given: Term) -> Term:
        sources = dict(zip(tensors, given))
        choices = [
            sources[role] if role in sources else Term(dtype, pt.texpands, (number(x),))
            for role, x in (("a", a), ("b", b))
        ]
        return terms.where(truths if packed else converted(truths, f16).ne(0), *choices)

    if not packed:
        broadcasts(dst, condition=condition)
        compute(dst, formula, condition, *tensors.values(), tmp=room, broadcast=True)
        return
    has_valid("condition", condition, _in_bytes(dst.valid))
    for role, source in tensors.items():
        has_valid(role, source, dst.valid)

    def row(*index: Value) -> None:
        scratch = ScratchPool(room, (1, dst.shape[-1]), (1, dst.valid[-1]))
        evaluate(scratch, row_of(dst, index), formula, *[row_of(x, index) for x in (condition, *tensors.values())])

    for_each(padded(dst.valid)[:4], row)


@tileop
def logical_and(dst: TileTensor, src0: TileTensor, src1: TileTensor, tmp: Tmp = None, **hints: Unpack[Hints]) -> None:
    """Whether both are other than 0. Their dtypes may differ."""
    check(COMPARABLE, True, dst, src0=src0)
    check(COMPARABLE, True, dst, src1=src1)
    room = options(tmp, dst, src0, src1, **hints)
    compute(dst, lambda a, b: truth(nonzero(a)) & truth(nonzero(b)), src0, src1, tmp=room, broadcast=True)


logical_not = unary("logical_not", COMPARABLE, of_formula(is_zero), "Whether it is 0.", tests=True)
