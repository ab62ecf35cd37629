"""Proves inequalities between polynomials, from the bounds of loops and from the checks that have passed.

A variable stands for the value that it was last given, so equal sums are equal numbers wherever they were computed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import field, replace
from typing import TypeAlias

from ptile.analysis.intervals import Bounds, Span
from ptile.analysis.polynomials import MAX_SIZE, Algebra, Polynomial, Unknown
from ptile.analysis.value_sets import Few, few_in_span
from ptile.errors import PtileError
from ptile.ir.expr import Expr, Float, Op, Value, Var, apply, kind_of, product
from ptile.ir.records import Frozen
from ptile.ir.scalars import OPERATIONS

_SEARCH = 200  # steps of one proof; giving up only loses an optimisation
_MOST_CHOICES = 16
_MOST_FILED, _MOST_RECENT = 16, 100  # facts under one term, and terms


class ScalarUnknown(Unknown):
    """An unknown of a polynomial, which stands for the value of `expr`. It equals one of its `cases`, if it has any;
    each of its `facts` is at least 0.
    """

    expr: Value
    cases: tuple[Sum, ...] = ()
    facts: tuple[Sum, ...] = ()
    choices: frozenset[int] | None = None


Sum: TypeAlias = Polynomial[ScalarUnknown]
ZERO: Sum = Polynomial.of(0)
ONE: Sum = Polynomial.of(1)


def split_choices(total: Sum) -> tuple[frozenset[int], Sum]:
    """The values of the part that has only a few, and the other part."""
    values, rest = frozenset({total.offset}), []
    for monomial, weight in (total - total.offset).terms.items():
        choices = monomial[0].choices if len(monomial) == 1 else None
        if choices is not None and len(values) * len(choices) <= _MOST_CHOICES:
            values = frozenset(value + weight * choice for value in values for choice in choices)
        else:
            rest.append((monomial, weight))
    return values, Polynomial(rest)


def value_of(total: Sum) -> Value:
    """A polynomial as a scalar expression. That is right only while its variables keep the values that they
    had in it.
    """
    terms = (total - total.offset).terms.items()
    return sum((product(atom.expr for atom in atoms) * weight for atoms, weight in terms), start=0) + total.offset


class Facts(Frozen):
    """The sums that are at least 0 at some point of a program, each filed under its leading term.

    Every point has facts of its own, so only the `recent` terms are copied for each, and the `older` ones are shared.
    """

    recent: Mapping[tuple[ScalarUnknown, ...], tuple[Sum, ...]]
    older: Mapping[tuple[ScalarUnknown, ...], tuple[Sum, ...]] = field(default_factory=dict)
    pinned: Mapping[ScalarUnknown, int] = field(default_factory=dict)  # the unknowns that are known to equal a number

    def filed(self, monomial: tuple[ScalarUnknown, ...]) -> tuple[Sum, ...]:
        return self.recent.get(monomial) or self.older.get(monomial, ())

    def adding(self, fact: Sum) -> Facts:
        """Of two facts that differ by a constant, only the stronger is kept."""
        if not fact.varies:
            return self
        term, rest = fact.leading[0], fact - fact.offset
        alike = [old for old in self.filed(term) if len(old.terms) <= len(rest.terms) + 1 and old - old.offset == rest]
        if alike and alike[0].offset <= fact.offset:
            return self
        kept = (*(old for old in self.filed(term) if old not in alike), fact)
        if len(kept) > _MOST_FILED:  # the first are from the outer loops, and the last from the nearest checks
            kept = kept[: _MOST_FILED // 2] + kept[-_MOST_FILED // 2 :]
        if len(self.recent) < _MOST_RECENT:
            return Facts({**self.recent, term: kept}, self.older, self.pinned)
        return Facts({term: kept}, {**self.older, **self.recent}, self.pinned)

    def pinning(self, zero: Sum) -> Facts:
        """With the value of the unknown, if it is the only one in a sum that is 0."""
        if (atom := (zero - zero.offset).sole) is not None:
            return replace(self, pinned=dict([*self.pinned.items(), (atom, -zero.offset)][-_MOST_FILED:]))
        return self

    def folded(self, total: Sum) -> Sum:
        """With a number for each unknown that is pinned, or is computed from such.

        A compiler writes `tiles[0]` for `tiles[side]` where it knows `side` to be 0. This shows the two to be equal.
        """

        def number(atom: ScalarUnknown) -> Sum | None:
            if atom in self.pinned:
                return Polynomial.of(self.pinned[atom])
            if not atom.args or atom.size > MAX_SIZE or (first := self.folded(atom.args[0])).varies:
                return None
            if atom.op in ("select", "pick"):
                position = 1 + (first.offset if atom.op == "pick" else not first.offset)
                return self.folded(atom.args[position]) if 0 < position < len(atom.args) else None
            args = [first.constant, *(self.folded(arg).constant for arg in atom.args[1:])]
            with suppress(PtileError):
                return Polynomial.of(OPERATIONS[atom.op](*args)) if atom.op in OPERATIONS and None not in args else None
            return None

        return total.substituted(number) if self.pinned else total

    def lowest(self, total: Sum, enough: float = math.inf) -> float:
        """A lower bound, found by eliminating the leading term again and again.

        Taking a positive multiple of a fact from a sum cannot raise it, so a bound on what is left is one on the sum.
        """
        if not total.varies:
            return total.offset
        budget = iter(range(_SEARCH))

        def search(goal: Sum) -> float:
            if not goal.varies:
                return goal.offset
            if next(budget, None) is None:
                return -math.inf
            (monomial, weight), best = goal.leading, -math.inf
            facts, cases = (monomial[0].facts, monomial[0].cases) if len(monomial) == 1 else ((), ())
            for fact in (*facts, *self.filed(monomial)):
                times, rest = divmod(weight, fact.leading[1])
                if times > 0 and not rest and (best := max(best, search(goal - fact * times))) >= enough:
                    return best
            others = goal - Polynomial([goal.leading]) if cases else goal
            return max(best, min((search(others + case * weight) for case in cases), default=-math.inf))

        return search(total)

    def highest(self, total: Sum) -> float:
        return -self.lowest(total * -1) if total.varies else total.offset

    def ordered(self, *sums: Sum) -> bool:
        """Whether each is certain to be at most the next."""
        for low, high in itertools.pairwise(sums):
            if (self.lowest(high - low, 0) if low.varies or high.varies else high.offset - low.offset) < 0:
                return False
        return True


class Symbols(Algebra[ScalarUnknown]):
    """Follows a program's variables, and what its checks and loops imply."""

    def __init__(self, bounds: Bounds, sets: Mapping[Var, Few] | None = None) -> None:
        super().__init__(bounds)
        self._sets = sets or {}
        self.values: dict[Var, Sum] = {}  # a variable that is not here gets a new unknown at its next use
        self.facts = Facts({})
        self._atoms: dict[Hashable, Sum] = {}

    def variable(self, var: Var) -> Sum:
        return self.values[var] if var in self.values else self.forget(var)

    def unknown(self, value: Expr) -> Sum:
        key = value.value.hex() if isinstance(value, Float) else value
        if isinstance(value, Op):
            return self.atom(f"opaque {value.name}", tuple(map(self, value.args)), self.bounds(value), value)
        return self._atoms.setdefault(key, Polynomial.of(ScalarUnknown(self.bounds(value), value)))

    def atom(self, name: str, args: tuple[Sum, ...], span: Span, value: Op | None = None) -> Sum:
        if (name, args) not in self._atoms:
            expr = apply(name, *map(value_of, args)) if value is None else value
            self._atoms[name, args] = _described(ScalarUnknown(span, expr, op=name, args=args))
        return self._atoms[name, args]

    def forget(self, var: Var, cases: tuple[Sum, ...] = ()) -> Sum:
        """The variable now has a new value, which is one of the cases if any are given."""
        span = self.bounds(var)
        choices = _choices(cases, span) or self._sets.get(var) or None
        self.assign(var, Polynomial.of(ScalarUnknown(span, var, cases=cases, choices=choices)))
        return self.values[var]

    def assign(self, var: Var, value: Sum | None) -> None:
        """None stands for a value of which nothing is known."""
        if value is None:
            self.values.pop(var, None)
        else:
            self.values[var] = value

    def know(self, *facts: Sum) -> None:
        for fact in facts:
            self.facts = self.facts.adding(fact)

    def assume(self, condition: Value, holds: bool = True) -> None:
        pending = [(self(condition), holds)] if kind_of(condition) == "bool" else []
        while pending:
            truth, holds = pending.pop()
            if (atom := truth.sole) is None or kind_of(atom.expr) != "bool":
                continue
            if atom.op == "not" or atom.op == ("and" if holds else "or"):
                pending += [(arg, holds != (atom.op == "not")) for arg in atom.args]
            elif atom.op in ("lt", "le"):
                gap = atom.args[1] - atom.args[0] - (atom.op == "lt")
                self.know(gap if holds else gap * -1 - 1)
            elif atom.op == ("eq" if holds else "ne"):
                gap = atom.args[0] - atom.args[1]
                self.know(gap, gap * -1)
                self.facts = self.facts.pinning(gap).pinning(gap * -1)


def _choices(cases: tuple[Sum, ...], span: Span) -> frozenset[int] | None:
    """The few values that an unknown can have."""
    if not cases:
        return few_in_span(*span)
    parts = [split_choices(case) for case in cases]
    values = frozenset(value for choices, _ in parts for value in choices)
    return values if 0 < len(values) <= _MOST_CHOICES and not any(rest.varies for _, rest in parts) else None


def _described(atom: ScalarUnknown) -> Sum:
    """Gives an operation the cases and facts that follow from what it is."""
    name, args, this = atom.op, atom.args, Polynomial.of(atom)
    divisor = args[-1].constant or 0
    if name in ("select", "pick"):
        atom.cases = args[1:]
    elif name in ("min", "max"):
        atom.cases, atom.facts = args, tuple(arg - this if name == "min" else this - arg for arg in args)
    elif name == "floordiv" and divisor > 0:
        atom.facts = (args[0] - this * divisor, this * divisor + (divisor - 1) - args[0])
    elif name in ("mod", "and") and divisor > 0 and kind_of(atom.expr) == "int":
        top = divisor - (name == "mod")
        atom.facts = (this, this * -1 + top)
        atom.choices = frozenset(range(top + 1)) if top < _MOST_CHOICES else None
    atom.choices = atom.choices or _choices(atom.cases, atom.span)
    return this
