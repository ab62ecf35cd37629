"""The least and the greatest value that an integer may have, anywhere in a program."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ptile.ir.expr import Expr, Op, Value, Var
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_IDX, SUBBLOCK_NUM, Assign, For, Program, walk
from ptile.ir.tensor import ArrayParam

_EXACT_ROUNDS = 4  # a bound that still moves after so many trips round the program has no limit


class Span(NamedTuple):
    """Both ends are included, and either may be infinite."""

    low: float
    high: float

    @property
    def is_finite(self) -> bool:
        return self.low > -math.inf and self.high < math.inf


ANY, NATURAL, POSITIVE = Span(-math.inf, math.inf), Span(0, math.inf), Span(1, math.inf)


def hull(*spans: Span) -> Span:
    return Span(min(span.low for span in spans), max(span.high for span in spans))


def times(a: Span, b: Span) -> Span:
    if a == (1, 1) or b == (1, 1):
        return b if a == (1, 1) else a
    corners = [x * y if x and y else 0 for x in a for y in b]
    return Span(min(corners), max(corners))


def combine(name: str, a: Span, b: Span) -> Span:
    """The span of a scalar operation."""
    match name:
        case "add":
            return Span(a.low + b.low, a.high + b.high)
        case "sub":
            return Span(a.low - b.high, a.high - b.low)
        case "mul":
            return times(a, b)
        case "min":
            return Span(min(a.low, b.low), min(a.high, b.high))
        case "max":
            return Span(max(a.low, b.low), max(a.high, b.high))
        case "mod" if b.low >= 0:
            return a if a.low >= 0 and a.high < b.low else Span(0, max(b.high - 1, 0))
        case "floordiv" if b.low == b.high > 0:
            return Span(*(end // b.low if math.isfinite(end) else end for end in a))
        case "floordiv" | "shr" if a.low >= 0 and b.low >= 0:
            return Span(0, a.high)
        case "shl" if b.low >= 0 and b.high < 64:
            return times(a, Span(2**b.low, 2**b.high))
        case "and" if a.low >= 0 or b.low >= 0:
            return Span(0, min(span.high for span in (a, b) if span.low >= 0))
        case "or" | "xor" if min(a.low, b.low) >= 0 and math.isfinite(most := max(a.high, b.high)):
            return Span(0, 2 ** int(most).bit_length() - 1)
    return ANY


class Bounds:
    """Called with a value, gives its `Span`. Branch conditions are not used, so a span may be wider than the truth."""

    def __init__(self, program: Program) -> None:
        self._spans: dict[Var, Span] = {BLOCK_IDX: NATURAL, BLOCK_NUM: POSITIVE}
        self._spans |= {SUBBLOCK_IDX: Span(0, 1), SUBBLOCK_NUM: Span(1, 2)}
        for param in program.params:
            self._spans |= dict.fromkeys(param.shape, NATURAL) if isinstance(param, ArrayParam) else {}
        sources = [stmt for stmt in walk(program.body) if isinstance(stmt, Assign | For)]
        rounds, moved = 0, True
        while moved:
            rounds, moved = rounds + 1, False
            for var, span in (pair for stmt in sources for pair in self._assigned(stmt)):
                old = self._spans.get(var)
                new = span if old is None else hull(old, span)
                if old is not None and rounds > _EXACT_ROUNDS:
                    new = Span(*(end if end == was else limit for end, was, limit in zip(new, old, ANY)))
                self._spans[var], moved = new, moved or new != old

    def _assigned(self, stmt: Assign | For) -> Iterator[tuple[Var, Span]]:
        if isinstance(stmt, Assign):
            yield from ((var, self(value)) for var, value in zip(stmt.targets, stmt.values) if var.kind == "int")
            return
        start, stop, step = self(stmt.start), self(stmt.stop), self(stmt.step)
        last = stop.high - 1
        if isinstance(stmt.start, int) and isinstance(stmt.step, int) and stmt.step > 0 and math.isfinite(last):
            last -= (last - stmt.start) % stmt.step
        rising = Span(start.low, max(start.low, last))
        yield stmt.var, rising if step.low >= 0 else hull(start, stop)

    def __call__(self, value: Value) -> Span:
        if not isinstance(value, Expr):
            return Span(value, value)
        if value.kind != "int":
            return Span(0, 1) if value.kind == "bool" else ANY
        if isinstance(value, Var):
            return self._spans.get(value, ANY)
        assert isinstance(value, Op)
        if value.name in ("select", "pick"):
            return hull(*map(self, value.args[1:]))
        if value.name in ("defined", "int"):
            return self(value.args[0])
        span = combine(value.name, *map(self, value.args)) if len(value.args) == 2 else ANY
        return Span(span.low if span.low > -(2**63) else -math.inf, span.high if span.high < 2**63 else math.inf)
