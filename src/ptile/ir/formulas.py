"""Formulas over the elements of a rectangle. Each engine implements the primitives; a formula is written once.

Primitives, by the name in `Formula.op`:

- leaves: `load` (of the `Access` in `data`), `scalar` (a run-time `Value`), `const`, `row` and `col` (the position)
- f32, f64 and integers: `add` `sub` `mul` `div` `neg`, and `lt` `le` `eq` `ne`, which give `bit`
- f32 and f64: `abs` `sqrt` `exp` `log` `floor` `ceil` `trunc` `rint`, and `fmod` and `pow` as in C
- integers and `bit`: `and` `or` `xor`; integers: `shl` `shr`, whose count must be below the width
- any: `select`, `bitcast`, and `convert`, which rounds to even, wraps integers and needs floats to fit an integer type

Integers wrap. Integer `div` truncates; its divisor must not be 0, or -1 (see `isa.numerics.common_formulas.divide`).
f16 and bf16 only convert, to and from f32; a NaN that becomes bf16 must be the standard one. `isa.numerics.formats`
widens and narrows every small format.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

from ptile.ir.access import Access
from ptile.ir.expr import Value, cast, kind_of
from ptile.ir.records import Frozen
from ptile.machine.dtypes import DType, bit, f64, i32, i64

Operand: TypeAlias = "Formula | int | float"


def _operator(op: str, swap: bool = False) -> Callable[[Formula, Operand], Formula]:
    def method(self: Formula, other: Operand) -> Formula:
        pair = (self, self.like(other))
        return Formula(op, bit if op in ("lt", "le", "eq", "ne") else self.dtype, pair[::-1] if swap else pair)

    return method


def _function(op: str) -> Callable[[Formula], Formula]:
    return lambda self: Formula(op, self.dtype, (self,))


class Formula(Frozen):
    """An expression that gives a value at each position of a rectangle: the primitive `op`, applied to `args`."""

    op: str
    dtype: DType
    args: tuple[Formula, ...] = ()
    data: Any = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__ = _operator("shr")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__, __le__, __ge__ = _operator("lt"), _operator("lt", True), _operator("le"), _operator("le", True)
    eq, ne = _operator("eq"), _operator("ne")
    __neg__ = _function("neg")
    sqrt, exp, log = _function("sqrt"), _function("exp"), _function("log")
    floor, ceil, trunc, rint = _function("floor"), _function("ceil"), _function("trunc"), _function("rint")

    def __abs__(self) -> Formula:
        if self.dtype.is_float:
            return Formula("abs", self.dtype, (self,))
        return where(self < 0, -self, self) if self.dtype.kind == "signed" else self

    def __invert__(self) -> Formula:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth value; choose with where()")

    def like(self, value: Operand) -> Formula:
        if not isinstance(value, Formula):
            return const(value, self.dtype)
        assert value.dtype is self.dtype, (value.dtype, self.dtype)
        return value

    def convert(self, dtype: DType) -> Formula:
        return self if dtype is self.dtype else Formula("convert", dtype, (self,))

    def bitcast(self, dtype: DType) -> Formula:
        """A four-bit format and u8 share a width here: the code is in the low half."""
        assert dtype.storage.itemsize == self.dtype.storage.itemsize
        return self if dtype is self.dtype else Formula("bitcast", dtype, (self,))

    @cached_property
    def nodes(self) -> tuple[Formula, ...]:
        """Every part of the formula, once, with operands before their users."""
        order: dict[Formula, None] = {}
        stack = [self]
        while stack:
            pending = [arg for arg in stack[-1].args if arg not in order]
            if pending:
                stack += pending[::-1]
            else:
                order[stack.pop()] = None
        return tuple(order)

    def loads(self) -> Iterator[Access]:
        return (node.data for node in self.nodes if node.op == "load")

    def rewritten(self, function: Callable[[Formula], Formula]) -> Formula:
        """The formula with each node replaced by `function` of it, from the leaves up."""
        done: dict[Formula, Formula] = {}
        for node in self.nodes:
            args = tuple(done[arg] for arg in node.args)
            done[node] = function(node if args == node.args else Formula(node.op, node.dtype, args, node.data))
        return done[self]


ROW, COL = Formula("row", i32), Formula("col", i32)


def load(access: Access) -> Formula:
    return Formula("load", access.dtype, data=access)


def scalar(value: Value) -> Formula:
    """A run-time scalar, as f64 or i64."""
    if kind_of(value) == "float":
        return Formula("scalar", f64, data=value)
    return Formula("scalar", i64, data=cast(value, "int"))


def const(value: int | float, dtype: DType) -> Formula:
    """An integer constant wraps to the type."""
    if dtype.is_float:
        return Formula("const", dtype, data=float(value))
    return Formula("const", dtype, data=(int(value) - dtype.lowest) % (1 << dtype.bits) + dtype.lowest)


def where(condition: Formula, a: Operand, b: Operand) -> Formula:
    model = a if isinstance(a, Formula) else b
    assert isinstance(model, Formula) and condition.dtype is bit
    return Formula("select", model.dtype, (condition, model.like(a), model.like(b)))


def fmod(a: Formula, b: Formula) -> Formula:
    """The exact remainder of floats, with the sign of `a`."""
    return Formula("fmod", a.dtype, (a, a.like(b)))


def power(a: Formula, b: Formula) -> Formula:
    """`a ** b` for floats. It is computed in f64, so that narrower results are nearly always correctly rounded."""
    return Formula("pow", f64, (a.convert(f64), b.convert(f64)))


def maximum(a: Formula, b: Operand) -> Formula:
    """A NaN on either side gives NaN."""
    larger = where(a > b, a, b)
    return where(a.ne(a), a, larger) if a.dtype.is_float else larger


def minimum(a: Formula, b: Operand) -> Formula:
    smaller = where(a < b, a, b)
    return where(a.ne(a), a, smaller) if a.dtype.is_float else smaller
