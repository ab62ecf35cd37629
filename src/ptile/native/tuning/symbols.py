"""Integers as sums over unknowns, and what can be proved of them.

A variable stands for the value that it was last given, so equal sums are equal numbers wherever they were computed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from ptile.ir.expr import Expr, Float, Op, Value, Var, kind_of

_SEARCH = 200  # steps of one proof; giving up only loses an optimisation
_MOST_CHOICES = 16
_SERIALS = itertools.count()


@dataclass(eq=False)
class Atom:
    """An unknown. It equals one of its `cases`, if it has any; each of its `facts` is at least 0."""

    expr: Expr
    name: str = ""
    args: tuple[Sum, ...] = ()
    cases: tuple[Sum, ...] = ()
    facts: tuple[Sum, ...] = ()
    choices: frozenset[int] | None = None
    serial: int = field(default_factory=lambda: next(_SERIALS))


@dataclass(frozen=True)
class Sum:
    """`terms` are ordered from the oldest unknown to the newest."""

    offset: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    @staticmethod
    def of(atom: Atom) -> Sum:
        return Sum(0, ((atom, 1),))

    @property
    def constant(self) -> int | None:
        return None if self.terms else self.offset

    def __add__(self, other: Sum | int) -> Sum:
        if isinstance(other, int) or not other.terms:
            return Sum(self.offset + (other if isinstance(other, int) else other.offset), self.terms)
        weights = dict(self.terms)
        for atom, weight in other.terms:
            weights[atom] = weights.get(atom, 0) + weight
        terms = sorted((term for term in weights.items() if term[1]), key=lambda term: term[0].serial)
        return Sum(self.offset + other.offset, tuple(terms))

    def __sub__(self, other: Sum | int) -> Sum:
        return self + other * -1

    def __mul__(self, factor: int) -> Sum:
        return Sum(self.offset * factor, tuple((atom, weight * factor) for atom, weight in self.terms if factor))

    def split_choices(self) -> tuple[frozenset[int], Sum]:
        """The values of the part that has only a few, and the other part."""
        values, rest = frozenset({self.offset}), []
        for atom, weight in self.terms:
            if atom.choices is not None and len(values) * len(atom.choices) <= _MOST_CHOICES:
                values = frozenset(value + weight * choice for value in values for choice in atom.choices)
            else:
                rest.append((atom, weight))
        return values, Sum(0, tuple(rest))

    def value(self) -> Value:
        """As it was first written, which is right only while its variables keep their values."""
        return sum((atom.expr * weight for atom, weight in self.terms), start=0) + self.offset


ZERO, ONE = Sum(0), Sum(1)


@dataclass(frozen=True)
class Facts:
    """The sums that are at least 0 at some point of a program, each filed under its newest unknown."""

    filed: Mapping[Atom, tuple[Sum, ...]]

    def adding(self, facts: Iterable[Sum]) -> Facts:
        new = [fact for fact in facts if fact.terms and fact not in self.filed.get(fact.terms[-1][0], ())]
        filed = dict(self.filed) if new else {}
        for fact in new:
            filed[fact.terms[-1][0]] = (*filed.get(fact.terms[-1][0], ()), fact)
        return Facts(filed) if new else self

    def lowest(self, total: Sum, enough: float = math.inf) -> float:
        """A lower bound, found by eliminating the newest unknown again and again."""
        budget = iter(range(_SEARCH))

        def search(goal: Sum) -> float:
            if not goal.terms:
                return goal.offset
            if next(budget, None) is None:
                return -math.inf
            (atom, weight), best = goal.terms[-1], -math.inf
            for fact in (*atom.facts, *self.filed.get(atom, ())):
                times, rest = divmod(weight, fact.terms[-1][1])
                if times > 0 and not rest and (best := max(best, search(goal - fact * times))) >= enough:
                    return best
            others = Sum(goal.offset, goal.terms[:-1])
            return max(best, min((search(others + case * weight) for case in atom.cases), default=-math.inf))

        return search(total)

    def highest(self, total: Sum) -> float:
        return -self.lowest(total * -1)

    def ordered(self, *sums: Sum) -> bool:
        """Whether each is certain to be at most the next."""
        return all(self.lowest(high - low, 0) >= 0 for low, high in itertools.pairwise(sums))


class Symbols:
    """Follows a program's variables, and what its checks and loops imply."""

    def __init__(self) -> None:
        self.values: dict[Var, Sum] = {}
        self.facts = Facts({})
        self._atoms: dict[Hashable, Atom] = {}

    def __call__(self, value: Value) -> Sum:
        if isinstance(value, Var):
            return self.values[value] if value in self.values else self.forget(value)
        if isinstance(value, Float):
            return Sum.of(self._atoms.setdefault(value.value.hex(), Atom(value)))
        if not isinstance(value, Op):
            return Sum(int(value))
        args = tuple(map(self, value.args))
        name = f"float {value.name}" if "float" in (value.kind, kind_of(value.args[0])) else value.name
        if name in ("add", "sub"):
            return args[0] + args[1] if name == "add" else args[0] - args[1]
        if name == "mul" and not (args[0].terms and args[1].terms):
            return args[0] * args[1].offset if args[0].terms else args[1] * args[0].offset
        if name == "defined":
            return args[0]
        if (name, args) not in self._atoms:
            self._atoms[name, args] = _atom(value, name, args)
        return Sum.of(self._atoms[name, args])

    def forget(self, var: Var, cases: tuple[Sum, ...] = ()) -> Sum:
        """The variable now has a new value, which is one of the cases if any are given."""
        self.values[var] = Sum.of(Atom(var, cases=cases, choices=_choices(cases)))
        return self.values[var]

    def know(self, *facts: Sum) -> None:
        self.facts = self.facts.adding(facts)

    def assume(self, condition: Value) -> None:
        pending = [self(condition)] if kind_of(condition) == "bool" else []
        while pending:
            for atom, _ in pending.pop().terms:
                if atom.name == "and":
                    pending += atom.args
                elif atom.name in ("lt", "le", "eq"):
                    gap = atom.args[1] - atom.args[0]
                    self.know(*((gap, gap * -1) if atom.name == "eq" else (gap - (atom.name == "lt"),)))


def _choices(cases: tuple[Sum, ...]) -> frozenset[int] | None:
    parts = [case.split_choices() for case in cases]
    values = frozenset(value for choices, _ in parts for value in choices)
    return values if 0 < len(values) <= _MOST_CHOICES and not any(rest.terms for _, rest in parts) else None


def _atom(expr: Op, name: str, args: tuple[Sum, ...]) -> Atom:
    atom = Atom(expr, name, args)
    this, divisor = Sum.of(atom), args[-1].constant or 0
    if name in ("select", "pick"):
        atom.cases = args[1:]
    elif name in ("min", "max"):
        atom.cases, atom.facts = args, tuple(arg - this if name == "min" else this - arg for arg in args)
    elif name == "floordiv" and divisor > 0:
        atom.facts = (args[0] - this * divisor, this * divisor + (divisor - 1) - args[0])
    elif name in ("mod", "and") and divisor > 0 and expr.kind == "int":
        top = divisor - (name == "mod")
        atom.facts = (this, Sum(top) - this)
        atom.choices = frozenset(range(top + 1)) if top < _MOST_CHOICES else None
    atom.choices = atom.choices or _choices(atom.cases)
    return atom
