"""Run-time integers as polynomials over unknowns, so that two of them can be compared without running anything.

Flag insertion splits the unknowns into cases, and `inequalities` proves bounds on them. Both build on `Algebra`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import field
from functools import cached_property, lru_cache, reduce
from itertools import count
from typing import Any, Generic, TypeVar

from ptile.analysis.intervals import HAVE_PLAIN_FORMS, TRUTH, Bounds, Span, combine, of_width, plain_name, times
from ptile.ir.expr import Expr, Op, Value, Var
from ptile.ir.records import Mutable
from ptile.ir.scalars import NARROW_INTS, WRAPPING, wrapped

WRAPS = NARROW_INTS | {"wadd": 64}  # the atoms that are their first operand, wrapped to so many bits
MAX_SIZE = 100  # of an atom whose operands are looked into
_MAX_TERMS, _MAX_DEGREE = 16, 4
_numbers = count()


class Unknown(Mutable):
    """An atom of a polynomial: the operation `op` of `args`, or a value of which only the span is known."""

    span: Span
    op: str = field(default="", kw_only=True)
    args: tuple[Polynomial[Any], ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        self.number = next(_numbers)  # newer atoms have higher numbers
        self.size: int = min(1 + sum(atom.size for arg in self.args for atom in arg.atoms), MAX_SIZE + 1)

    @property
    def period(self) -> int:
        """If it is its first operand wrapped to a type, a multiple of this number lies between the two. Otherwise 0."""
        divisor = self.args[-1].constant or 0 if self.args else 0
        is_wrap = self.op == "truncmod" or (self.op == "mod" and divisor >= 1 << 8)  # the latter, of unsigned types
        return 1 << WRAPS[self.op] if self.op in WRAPS else abs(divisor) * is_wrap


A = TypeVar("A", bound=Unknown)


def span_of(monomial: tuple[Unknown, ...]) -> Span:
    return reduce(times, (atom.span for atom in monomial), Span(1, 1))


def all_integers(value: Op) -> bool:
    """Whether neither an operation's result nor any of its operands is a float."""
    return value.kind != "float" and "float" not in [getattr(arg, "kind", "") for arg in value.args]


class Polynomial(Generic[A]):
    """A sum of products of atoms, each with its coefficient. Equal polynomials have equal values.

    `offset` is the term with no atom, and `constant` is the whole value if there is no other term.
    """

    def __init__(self, terms: Iterable[tuple[tuple[A, ...], int]] = (), base: Polynomial[A] | None = None) -> None:
        """The sum of the terms and of `base`."""
        total = base.terms.copy() if base else {}
        for monomial, coefficient in terms:
            if coefficient := total.get(monomial, 0) + coefficient:
                total[monomial] = coefficient
            else:
                total.pop(monomial, None)
        self.terms: dict[tuple[A, ...], int] = total
        self.offset, self.varies = self.terms.get((), 0), any(self.terms)
        self.constant = None if self.varies else self.offset
        self._hash: int | None = None

    @staticmethod
    def of(value: int | A) -> Polynomial[A]:
        return Polynomial([((value,), 1)]) if isinstance(value, Unknown) else _number(int(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Polynomial[A] | int) -> Polynomial[A]:
        if isinstance(other, int):
            return Polynomial([((), other)], self) if self.varies else _number(self.offset + other)
        return Polynomial(other.terms.items(), self) if other.varies else self + other.offset

    def __sub__(self, other: Polynomial[A] | int) -> Polynomial[A]:
        if isinstance(other, int):
            return self + -other if other else self
        if not other.varies:
            return self - other.offset
        return Polynomial([(monomial, -coefficient) for monomial, coefficient in other.terms.items()], self)

    def __mul__(self, other: Polynomial[A] | int) -> Polynomial[A]:
        if isinstance(other, int):
            if not self.varies:
                return _number(self.offset * other)
            return self if other == 1 else Polynomial([(atoms, own * other) for atoms, own in self.terms.items()])
        if not (self.varies and other.varies):
            return self * other.offset if self.varies else other * self.offset
        pairs = ((a + b, x * y) for a, x in self.terms.items() for b, y in other.terms.items())
        return Polynomial((tuple(sorted(atoms, key=lambda atom: atom.number)), factor) for atoms, factor in pairs)

    def divided(self, divisor: tuple[A, ...], factor: int) -> tuple[Polynomial[A], Polynomial[A]]:
        """The quotient of the terms that the divisor goes into, and the rest."""
        quotient, rest = [], []
        for monomial, coefficient in self.terms.items():
            others = tuple(atom for atom in monomial if atom not in divisor)
            contained = tuple(atom for atom in monomial if atom in divisor) == divisor
            if contained and (not monomial or coefficient % factor == 0):
                quotient.append((others, coefficient // factor))
                coefficient %= factor
            rest.append((monomial, coefficient))
        return Polynomial(quotient), Polynomial(rest)

    def substituted(self, replacement: Callable[[A], Polynomial[A] | None]) -> Polynomial[A]:
        """With one atom of each term replaced, if any has a replacement. More could make the result grow fast."""
        result = self
        for monomial, coefficient in self.terms.items():
            for position, atom in enumerate(monomial):
                if (new := replacement(atom)) is not None:
                    others = Polynomial([(monomial[:position] + monomial[position + 1 :], coefficient)])
                    result += others * (new - Polynomial.of(atom))
                    break
        return result

    @property
    def atoms(self) -> list[A]:
        return [atom for monomial in self.terms for atom in monomial]

    @property
    def sole(self) -> A | None:
        """The atom that is all of it, if there is one."""
        atoms = self.atoms
        return atoms[0] if atoms and self.terms == {(atoms[0],): 1} else None

    @property
    def is_simple(self) -> bool:
        small = (len(monomial) <= _MAX_DEGREE and abs(factor) < 2**63 for monomial, factor in self.terms.items())
        return len(self.terms) <= _MAX_TERMS and all(small)

    @cached_property
    def leading(self) -> tuple[tuple[A, ...], int]:
        """The term with the newest atoms."""
        return max(self.terms.items(), key=lambda term: [atom.number for atom in reversed(term[0])])

    @cached_property
    def span(self) -> Span:
        """A minimum is no more than either operand, which bounds sizes such as `min(r + 64, n) - r`."""
        low, high = self._plain_span()
        for monomial, factor in self.terms.items():
            if len(monomial) == 1 and monomial[0].op == "min" and factor > 0:
                rest = self - Polynomial([(monomial, factor)])
                high = min(high, *((rest + arg * factor)._plain_span().high for arg in monomial[0].args))
        return Span(low, high)

    def _plain_span(self) -> Span:
        spans = [times(span_of(monomial), Span(factor, factor)) for monomial, factor in self.terms.items()]
        return Span(sum(span.low for span in spans), sum(span.high for span in spans))


@lru_cache(maxsize=4096)
def _number(value: int) -> Polynomial[Any]:
    """Most polynomials are one of a few numbers, so those are shared."""
    return Polynomial([((), value)])


class Algebra(ABC, Generic[A]):
    """Turns scalar expressions into polynomials, given what each variable holds at one point of a walk through a
    program.
    """

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds

    @abstractmethod
    def variable(self, var: Var) -> Polynomial[A]:
        """What the variable holds now."""

    @abstractmethod
    def unknown(self, value: Expr) -> Polynomial[A]:
        """An atom for a value that is not followed: one that involves floats, or that has too many terms."""

    @abstractmethod
    def atom(self, name: str, args: tuple[Polynomial[A], ...], span: Span, value: Op | None = None) -> Polynomial[A]:
        """The same atom for each use of one operation on equal operands. `value`, if given, is equal to it."""

    def __call__(self, value: Value) -> Polynomial[A]:
        if not isinstance(value, Expr):
            return Polynomial.of(value)
        if isinstance(value, Var):
            return self.variable(value)
        if not isinstance(value, Op) or not all_integers(value):
            return self.unknown(value)
        result = self._apply(value, tuple(map(self, value.args)))
        return result if result.is_simple else self.unknown(value)

    def _apply(self, value: Op, args: tuple[Polynomial[A], ...]) -> Polynomial[A]:
        name = value.name
        if name in HAVE_PLAIN_FORMS and (value.kind == "int" or not args[-1].varies):
            name = plain_name(name, [arg.span for arg in args])
        if (exact := self._exact(WRAPPING.get(name, name), args[0], args[-1])) is not None:
            return self.wrap("wadd", exact, value) if name in WRAPPING else exact
        constant = args[-1].constant
        match name:
            case "i8" | "i16" | "i32":
                return self.wrap(name, args[0], value)
            case "shr" if constant is not None and 0 <= constant < 63:
                name, args = "floordiv", (args[0], Polynomial.of(1 << constant))
            case "and" if constant is not None and constant > 0 and constant & (constant + 1) == 0:
                name, args = "mod", (args[0], Polynomial.of(constant + 1))
        if name == "mod" and (modulus := args[1].constant or 0) > 0:
            return self.divide(name, self._congruent(args[0], modulus), args[1], value)
        if name in ("floordiv", "mod"):
            return self.divide(name, args[0], args[1], value)
        return self.atom(name, args, TRUTH if value.kind == "bool" else combine(name, [x.span for x in args]), value)

    @staticmethod
    def _exact(name: str, a: Polynomial[A], b: Polynomial[A]) -> Polynomial[A] | None:
        match name:
            case "add":
                return a + b
            case "sub":
                return a - b
            case "mul":
                return a * b
            case "neg":
                return a * -1
            case "int" | "defined" | "same":
                return a
            case "shl" if b.constant is not None and 0 <= b.constant < 63:
                return a * (1 << b.constant)
        return None

    def divide(self, name: str, a: Polynomial[A], b: Polynomial[A], value: Op | None = None) -> Polynomial[A]:
        """`floordiv` or `mod`."""
        return self.atom(name, (a, b), combine(name, (a.span, b.span)), value)

    def wrap(self, name: str, inner: Polynomial[A], value: Op | None = None) -> Polynomial[A]:
        """One of `WRAPS`. Wraps inside it that are no narrower make no difference to it, so they go."""
        bits = WRAPS[name]
        inner = self._congruent(inner, 1 << bits)
        if inner.constant is not None:
            return Polynomial.of(wrapped(bits, inner.constant))
        if inner.span.within(of_width(bits)):
            return inner
        if bits < 64:
            return self.atom(name, (inner,), of_width(bits), value)
        return self.atom(name, (inner, Polynomial()), Span(-math.inf, math.inf), value)

    def _congruent(self, polynomial: Polynomial[A], modulus: int) -> Polynomial[A]:
        """One with the same remainder, and fewer wraps: each changes a number by a multiple of a power of two."""

        def unwrapped(atom: A) -> Polynomial[A] | None:
            if not atom.args or atom.size > MAX_SIZE:
                return None
            first, divisor = atom.args[0], atom.args[-1].constant or 0
            if atom.period and atom.period % modulus == 0:
                return self._congruent(first, modulus)
            if atom.op == "floordiv" and divisor > 0 and (plain := self._congruent(first, modulus * divisor)) != first:
                return self.divide("floordiv", plain, atom.args[1])
            return None

        result = polynomial.substituted(unwrapped)
        return result if result.is_simple else polynomial
