"""Interval analysis: the least and the greatest value that an integer may have, anywhere in a program.

A span holds for every run in which the value is computed without a fault. So a sum of two natural numbers is natural,
because its overflow would be an error, while a sum that wraps has no known span unless it is too small to wrap.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ptile.ir.analysis import variables_in
from ptile.ir.c_types import INTEGER_BITS, TypedVar
from ptile.ir.expr import Expr, Op, Value, Var, apply
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_IDX, SUBBLOCK_NUM, Assign, Call, For, Program, Stmt, walk
from ptile.ir.scalars import NARROW_INTS, WRAPPING
from ptile.ir.steps import ExpandedCall, Read
from ptile.ir.tensor import ArrayParam

MAX_BLOCKS = 1 << 31
_EXACT_ROUNDS = 4  # a bound that still moves after so many trips round the program has no limit
_IF_NATURAL = {"truncdiv": "floordiv", "truncmod": "mod", "udiv": "floordiv", "umod": "mod", "ushr": "shr"}
HAVE_PLAIN_FORMS = frozenset({*NARROW_INTS, *WRAPPING, *_IF_NATURAL, "and"})


class Span(NamedTuple):
    """An interval. Both ends are included, and either may be infinite."""

    low: float
    high: float

    @property
    def is_finite(self) -> bool:
        return self.low > -math.inf and self.high < math.inf

    def within(self, other: "Span") -> bool:
        return other.low <= self.low and self.high <= other.high


ANY, NATURAL, POSITIVE, TRUTH = Span(-math.inf, math.inf), Span(0, math.inf), Span(1, math.inf), Span(0, 1)
_SHIFTS = Span(0, 63)


def of_width(bits: int, is_unsigned: bool = False) -> Span:
    """The values of an integer type."""
    return Span(0, (1 << bits) - 1) if is_unsigned else Span(-(1 << bits - 1), (1 << bits - 1) - 1)


def hull(*spans: Span) -> Span:
    return Span(min(span.low for span in spans), max(span.high for span in spans))


def times(a: Span, b: Span) -> Span:
    if a == (1, 1) or b == (1, 1):
        return b if a == (1, 1) else a
    corners = [x * y if x and y else 0 for x in a for y in b]
    return Span(min(corners), max(corners))


def plain_name(name: str, args: Sequence[Span]) -> str:
    """For one of C's operations, Python's that gives the same on such operands: `same` if it gives the first.

    A wrap does nothing to a number that fits, and all kinds of division agree on natural numbers.
    """
    a, b = args[0], args[-1]
    if name in ("wshl", "ushr") and not b.within(_SHIFTS):
        return name
    if name in NARROW_INTS and a.within(of_width(NARROW_INTS[name])):
        return "same"
    if name in WRAPPING and _exact(WRAPPING[name], a, b).within(of_width(64)):
        return WRAPPING[name]
    if name == "and" and b.low == b.high >= 0 and not int(b.low) & int(b.low) + 1 and a.within(Span(0, b.low)):
        return "same"
    return _IF_NATURAL.get(name, name) if a.low >= 0 and b.low >= 0 else name


def combine(name: str, args: Sequence[Span]) -> Span:
    """The span of an operation on integers, from those of its operands."""
    name = plain_name(name, args)
    if name in ("select", "pick"):
        return hull(*args[1:])
    if name in ("same", "defined", "int"):
        return args[0]
    if name in NARROW_INTS:
        return of_width(NARROW_INTS[name])
    low, high = _exact(name, args[0], args[-1])
    return Span(low if abs(low) < 2**63 else -math.inf, high if abs(high) < 2**63 else math.inf)


def _exact(name: str, a: Span, b: Span) -> Span:
    match name:
        case "add":
            return Span(a.low + b.low, a.high + b.high)
        case "sub":
            return Span(a.low - b.high, a.high - b.low)
        case "mul":
            return times(a, b)
        case "neg":
            return Span(-a.high, -a.low)
        case "abs":
            return Span(max(a.low, -a.high, 0), max(a.high, -a.low))
        case "min":
            return Span(min(a.low, b.low), min(a.high, b.high))
        case "max":
            return Span(max(a.low, b.low), max(a.high, b.high))
        case "mod" | "umod" if b.low >= 0:
            return a if a.low >= 0 and a.high < b.low else Span(0, max(b.high - 1, 0))
        case "truncmod":
            most = max(b.high - 1, -b.low - 1, 0)
            return Span(max(min(a.low, 0), -most), min(max(a.high, 0), most))
        case "floordiv" if b.low == b.high > 0:
            return Span(*(end // b.low if math.isfinite(end) else end for end in a))
        case "floordiv" | "truncdiv" if b.low >= 0:
            return hull(a, Span(0, 0))
        case "shr":
            return hull(a, Span(0, 0))
        case "ushr" if b.within(Span(1, 63)):
            return of_width(64 - int(b.low), is_unsigned=True)
        case "shl":
            return times(a, Span(2**b.low, 2**b.high) if b.within(_SHIFTS) else POSITIVE)
        case "and" if a.low >= 0 or b.low >= 0:
            return Span(0, min(span.high for span in (a, b) if span.low >= 0))
        case "or" | "xor" if min(a.low, b.low) >= 0:
            most = max(a.high, b.high)
            return of_width(int(most).bit_length(), is_unsigned=True) if math.isfinite(most) else NATURAL
    return ANY


class Bounds:
    """An interval analysis of a program's integers. Called with a value, it gives that value's `Span`.

    Branch conditions are not used, so a span may be wider than the truth.

    With a program, each variable's span takes in all that is assigned to it, until nothing changes. A reader or writer
    whose variables are each set once can start without a program, and `learn` as it goes.
    """

    def __init__(self, program: Program | None = None) -> None:
        self.spans: dict[Var, Span] = {BLOCK_IDX: Span(0, MAX_BLOCKS - 1), BLOCK_NUM: Span(1, MAX_BLOCKS)}
        self.spans |= {SUBBLOCK_IDX: Span(0, 1), SUBBLOCK_NUM: Span(1, 2)}
        if program is None:
            return
        for param in program.params:
            self.spans |= dict.fromkeys(param.shape, NATURAL) if isinstance(param, ArrayParam) else {}
            self.spans |= {param: _of_type(param)} if isinstance(param, Var) else {}
        sources = [
            stmt
            for stmt in walk(program.body)
            if isinstance(stmt, Assign | For) or getattr(getattr(stmt, "call", stmt), "result", None) is not None
        ]
        readers: dict[Var, list[Stmt]] = defaultdict(list)
        for stmt in sources:
            limits = (stmt.start, stmt.stop, stmt.step) if isinstance(stmt, For) else ()
            for var in variables_in(stmt.values if isinstance(stmt, Assign) else limits):
                readers[var].append(stmt)
        rounds, stale = 0, set(sources)  # a statement gives nothing new unless a variable that it reads has moved
        while stale:
            rounds += 1
            for stmt in filter(stale.__contains__, sources):
                stale.remove(stmt)
                for var, span in self._assigned(stmt):
                    if self._widen(var, span, rounds > _EXACT_ROUNDS):
                        stale.update(readers[var])

    def _widen(self, var: Var, span: Span, gives_up: bool) -> bool:
        """Takes in a span, and says whether the variable's has grown. An end that is given up tries 0 first."""
        old = self.spans.get(var)
        new = span if old is None else hull(old, span)
        if old is not None and gives_up:
            low = new.low if new.low == old.low else 0 if new.low >= 0 else -math.inf
            new = Span(low, new.high if new.high == old.high else math.inf)
        self.spans[var] = new
        return new != old

    def _assigned(self, stmt: Stmt) -> Iterator[tuple[Var, Span]]:
        if isinstance(stmt, Assign):
            yield from ((var, self(value)) for var, value in zip(stmt.targets, stmt.values) if var.kind == "int")
        elif isinstance(stmt, For):
            yield stmt.var, self.counter(stmt.start, stmt.stop, stmt.step)
        elif isinstance(stmt, Call) and stmt.result is not None:
            is_element = stmt.op == "get_value" or stmt.op.startswith("load_")  # any other is a size or a place
            yield stmt.result, ANY if is_element else NATURAL
        elif isinstance(stmt, ExpandedCall):
            yield from ((step.target, _of_element(step)) for step in stmt.steps if isinstance(step, Read))

    def counter(self, start: Value, stop: Value, step: Value) -> Span:
        """The span of the variable of a loop over `range(start, stop, step)`."""
        first, end, stride = self(start), self(stop), self(step)
        last = end.high - 1
        if isinstance(start, int) and isinstance(step, int) and step > 0 and math.isfinite(last):
            last -= (last - start) % step
        if stride.low >= 0:
            return Span(first.low, max(first.low, last))
        return Span(min(end.low + 1, first.high), first.high) if stride.high < 0 else hull(first, end)

    def learn(self, var: Var, *sources: Value) -> None:
        """The variable equals one of these values."""
        self.spans[var] = hull(*map(self, sources))

    def natural(self, *values: Value) -> bool:
        """Whether none of them can be negative."""
        return all(self(value).low >= 0 for value in values)

    def plain(self, value: Value) -> Value:
        """An equal value whose outermost operation is Python's, where C's gives the same."""
        if not isinstance(value, Op) or value.kind != "int":
            return value
        name = plain_name(value.name, [*map(self, value.args)]) if value.name in HAVE_PLAIN_FORMS else value.name
        first, divisor = value.args[0], value.args[-1]
        if name == "same":
            return self.plain(first)
        keeps_remainder = isinstance(divisor, int) and divisor > 0 and 256 % divisor == 0  # under a wrap of any width
        if name == "mod" and keeps_remainder and isinstance(first, Op) and first.name in NARROW_INTS:
            return self.plain(first.args[0] % divisor)
        return value if name == value.name else apply(name, *value.args)

    def __call__(self, value: Value) -> Span:
        if not isinstance(value, Expr):
            return Span(int(value), int(value))
        if value.kind != "int":
            return TRUTH if value.kind == "bool" else ANY
        if isinstance(value, Var):
            return self.spans.get(value, ANY)
        assert isinstance(value, Op)
        return combine(value.name, [*map(self, value.args)])


def _of_type(param: Var) -> Span:
    bits = INTEGER_BITS.get(param.type, 64) if isinstance(param, TypedVar) else 64
    return of_width(bits, param.type[0] == "u") if isinstance(param, TypedVar) and bits < 64 else ANY


def _of_element(step: Read) -> Span:
    """A read converts the element that it loads to 64 bits."""
    source = step.value.args[0] if step.value.op == "convert" else step.value
    is_narrow = source.dtype.is_integer and source.dtype.bits < 64
    return Span(source.dtype.lowest, source.dtype.highest) if is_narrow else ANY
