"""Run-time scalars, as C++ expressions with Python's meaning and no more brackets than a reader needs."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ptile.analysis.intervals import Bounds
from ptile.cpp.writer.types import element_type
from ptile.ir.analysis import parts_of, values_in
from ptile.ir.expr import Expr, Float, Kind, Op, Value, Var, apply, constant, kind_of
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_IDX, SUBBLOCK_NUM, Assign, Program, walk
from ptile.ir.scalars import INT_MAX, INT_MIN, NARROW_FLOATS, NARROW_INTS, OPERATIONS
from ptile.machine.dtypes import BY_NAME, DType, f32, f64, i64


class Binding(IntEnum):
    """The precedence of a C++ operator, from the loosest to the tightest."""

    CHOICE, OR, AND, BITS, COMPARISON, SHIFT, SUM, PRODUCT, PREFIX, ATOM = range(10)


class Code(NamedTuple):
    """A C++ expression with its precedence. `narrow` marks an integer whose C++ type has 32 bits, such as a literal."""

    text: str
    binding: Binding = Binding.ATOM
    narrow: bool = False

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


_INFIX = {
    **{"add": ("+", Binding.SUM), "sub": ("-", Binding.SUM), "mul": ("*", Binding.PRODUCT)},
    **{"truediv": ("/", Binding.PRODUCT), "floordiv": ("/", Binding.PRODUCT), "mod": ("%", Binding.PRODUCT)},
    **{"truncdiv": ("/", Binding.PRODUCT), "truncmod": ("%", Binding.PRODUCT)},
    **{"shl": ("<<", Binding.SHIFT), "shr": (">>", Binding.SHIFT)},
    **{"and": ("&", Binding.BITS), "or": ("|", Binding.BITS), "xor": ("^", Binding.BITS)},
    **{name: (sign, Binding.COMPARISON) for name, sign in {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}.items()},
}
_LOGICAL = {"and": ("&&", Binding.AND), "or": ("||", Binding.OR), "xor": ("!=", Binding.COMPARISON)}
_HELPERS = {"min": "minimum", "max": "maximum", "abs": "magnitude", "floordiv": "floor_div", "mod": "floor_mod"}
_HELPERS |= {"floordiv32": "floor_div", "mod32": "floor_mod"}
_BUILT_IN = {"abs": "fabs", "pow": "pow", "sqrt": "sqrt", "floor": "floor", "rint": "rint", "fmod": "fmod"}
_UNSIGNED = {"wadd": "+", "wsub": "-", "wmul": "*", "udiv": "/", "umod": "%", "wshl": "<<", "ushr": ">>"}
_EXACT = {*NARROW_FLOATS, *(f"{name}_from_bits" for name in NARROW_FLOATS), "float32", "select", "pick", "defined"}
_EXACT |= {"neg", "abs", "min", "max", "floor", "rint", "fmod", "floordiv32", "mod32"}  # f32 in, f32 out
IDENTITY = {BLOCK_IDX: "get_block_idx()", BLOCK_NUM: "get_block_num()"}
IDENTITY |= {SUBBLOCK_IDX: "get_subblockid()", SUBBLOCK_NUM: "get_subblockdim()"}


class ScalarWriter:
    """Writes scalar expressions as C++.

    `names` has the variables in scope, and `helpers` the functions of `helpers.py` that have been called.
    """

    def __init__(self, program: Program) -> None:
        self.real = "float" if program.target.is_device and not _has_doubles(program) else "double"
        self.bounds = Bounds(program)
        self.names: dict[Var, str] = {}
        self.helpers: set[str] = set()

    def __call__(self, value: Value) -> str:
        return self.code(value).text

    def type(self, kind: Kind) -> str:
        return {"bool": "bool", "int": "int64_t", "float": self.real}[kind]

    def helper(self, name: str, *arguments: str) -> str:
        self.helpers.add(name)
        return f"ptile::{name}({', '.join(arguments)})"

    def code(self, value: Value) -> Code:
        if isinstance(value, Op):
            return self._operation(value)
        if isinstance(value, Var):
            return Code(f"int64_t({IDENTITY[value]})" if value in IDENTITY else self.names[value])
        if isinstance(value, Float):
            return _float(value.value, self.real)
        assert not isinstance(value, Expr)
        return Code(str(value).lower(), narrow=True) if isinstance(value, bool) else _integer(value)

    def element(self, value: Value, dtype: DType) -> str:
        """A scalar as an element of this type."""
        name, known = element_type(dtype), constant(value)
        if not dtype.is_float:
            if known is not None and dtype.lowest <= known <= dtype.highest:
                return _integer(int(known)).text
            if dtype is i64 and kind_of(value) == "int" and not self.code(value).narrow:
                return self(value)
            whole = self(value) if kind_of(value) != "float" else f"int64_t({self(value)})"
            return f"{name}({whole})"
        real = "double" if dtype is f64 else "float"
        if known is not None:
            text = _float(float(known), real).text
        elif kind_of(value) == "float" and self.real == real:
            text = self(value)
        else:
            text = f"{real}({self(value)})"
        return text if dtype in (f32, f64) else f"{name}({text})"

    def choice(self, value: Op, option: Callable[[Value], Code]) -> Code:
        """A `select` or a `pick`, with `option` to spell what it chooses between."""
        chooser, *options = value.args
        tests: Sequence[Value] = [chooser] if value.name == "select" else [chooser == k for k in range(len(options))]
        codes = list(map(option, options))
        arms = [f"{self.code(t).within(Binding.OR)} ? {c.within(Binding.OR)} : " for t, c in zip(tests, codes[:-1])]
        return Code("".join(arms) + codes[-1].text, Binding.CHOICE, all(code.narrow for code in codes))

    def _plain_index(self, index: Value) -> Value:
        """A list's index is taken modulo its length, which `i % 2` has no need of."""
        if isinstance(index, Op) and index.name == "mod" and isinstance(length := index.args[1], int):
            inner = index.args[0]
            made = inner.definition if isinstance(inner, Var) else inner
            if isinstance(made, Op) and made.name == "mod" and 0 < (constant(made.args[1]) or 0) <= length:
                return inner
        return index

    def _operation(self, value: Op) -> Code:
        name, kind, args = value.name, kind_of(value.args[0]), value.args
        if (plain := self.bounds.plain(value)) is not value:
            return self.code(plain)
        if name in _UNSIGNED:  # only unsigned arithmetic wraps in C++
            second = args[1] & 63 if name in ("wshl", "ushr") else args[1]
            return Code(f"int64_t(uint64_t({self(args[0])}) {_UNSIGNED[name]} uint64_t({self(second)}))")
        if name.endswith("_bits"):
            return self._bit_cast(value)
        if name == "float32":
            return Code(f"float({self(args[0])})" if self.real == "float" else f"double(float({self(args[0])}))")
        if name == "f32" and self.real == "float":
            return self.code(args[0])
        if name == "select" and value.kind == "bool" and (args[1] is True or args[2] is False):
            return self.code(args[0] | args[2] if args[1] is True else args[0] & args[1])
        if name == "not" and isinstance(test := args[0], Op) and (opposite := _opposite(test)) is not None:
            return self.code(opposite)
        if name in ("select", "pick"):
            return self.choice(value, self.code)
        if (plain := self._plain_index(value)) is not value:
            return self.code(plain)
        if name in ("int", "float"):
            return Code(f"{self.type(value.kind)}({self(args[0])})")
        if name in NARROW_INTS or name in NARROW_FLOATS:
            return Code(f"{self.type(kind)}({self.element(args[0], BY_NAME[name])})")
        if name in ("neg", "not"):
            operand = self.code(args[0])
            return Code("-!"[name == "not"] + operand.within(Binding.ATOM), Binding.PREFIX, operand.narrow)
        if kind == "float" and name in _BUILT_IN:
            return Code(f"__builtin_{_BUILT_IN[name]}{'f' * (self.real == 'float')}({', '.join(map(self, args))})")
        if name in _HELPERS and not (name in _INFIX and kind == "int" and self.bounds.natural(*args)):
            return Code(self.helper("float_" * (kind == "float") + _HELPERS[name], *map(self, args)))
        return self._infix(value)

    def _bit_cast(self, value: Op) -> Code:
        real = BY_NAME[value.name.partition("_")[0]]
        whole = BY_NAME[f"i{real.bits}"]
        source, result = (whole, real) if value.kind == "float" else (real, whole)
        operand = self.element(value.args[0], source)
        typed = operand if source.is_float or operand.startswith("int") else f"{element_type(source)}({operand})"
        return Code(f"{self.type(value.kind)}(__builtin_bit_cast({element_type(result)}, {typed}))")

    def _infix(self, value: Op) -> Code:
        symbol, binding = (_LOGICAL if kind_of(value.args[0]) == "bool" else _INFIX)[value.name]
        a, b = map(self.code, value.args)
        if binding == Binding.COMPARISON and constant(value.args[0]) is not None:
            a, b, symbol = b, a, symbol.replace("<", ">")
        count = constant(value.args[1])
        if value.name == "shr" and (count is None or count > 63):
            b = Code(self.helper("minimum", b.text, "63"))
        if value.kind == "int" and a.narrow and (b.narrow or binding == Binding.SHIFT):
            a = Code(f"int64_t({a.text})")
        if binding in (Binding.SUM, Binding.PRODUCT):
            return Code(f"{a.within(binding)} {symbol} {b.within(binding + 1)}", binding)
        # Few readers know how these rank among themselves.
        least = {Binding.COMPARISON: Binding.SUM, Binding.SHIFT: Binding.PREFIX, Binding.BITS: Binding.PREFIX}
        first, second = (code.within(least.get(binding, Binding.COMPARISON)) for code in (a, b))
        return Code(f"{a.text if a.binding == binding <= Binding.AND else first} {symbol} {second}", binding)


def _has_doubles(program: Program) -> bool:
    """Whether a run-time float may not be an f32, as in a file that computes in f64. `float` would change it."""

    def is_single(value: Value, rounded: bool = False) -> bool:
        """`rounded` says that the value is rounded to f32, or less, before anything else uses it."""
        if not isinstance(value, Op):
            return not isinstance(value, Float) or math.isnan(x := value.value) or OPERATIONS["f32"](x) == x
        is_exact = value.kind != "float" or value.name in _EXACT
        passes_on = value.name in NARROW_FLOATS or (rounded and value.name in ("select", "pick"))
        return (is_exact or rounded) and all(is_single(arg, passes_on) for arg in value.args)

    used: list[Value] = [value for stmt in walk(program.body) for value in values_in(stmt) if isinstance(value, Op)]
    used += [value for stmt in walk(program.body) if isinstance(stmt, Assign) for value in stmt.values]
    declared = (getattr(part, "type", "") for part in parts_of(program.params))
    return "f64" in declared or not all(map(is_single, used))


def _opposite(test: Op) -> Value | None:
    """Of a comparison or a negation. With floats there is NaN to think of."""
    if test.name == "not":
        return test.args[0]
    name = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}.get(test.name)
    return apply(name, *reversed(test.args)) if name and kind_of(test.args[0]) == "int" else None


def _integer(value: int) -> Code:
    if value == INT_MIN:
        return Code("INT64_MIN")
    text = f"{value}ULL" if value > INT_MAX else str(value)
    return Code(text, Binding.PREFIX if value < 0 else Binding.ATOM, abs(value) < 1 << 31)


def _float(value: float, real: str) -> Code:
    suffix = "f" * (real == "float")
    with np.errstate(over="ignore"):
        number = np.float32(value) if suffix else np.float64(value)
    if math.isnan(number):
        return Code(f'__builtin_nan{suffix}("")')
    text = f"{abs(number)!s}{suffix}" if math.isfinite(number) else f"__builtin_inf{suffix}()"
    return Code(f"-{text}", Binding.PREFIX) if math.copysign(1, number) < 0 else Code(text)
