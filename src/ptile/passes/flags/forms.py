"""Run-time integers as polynomials over atoms, so that two addresses can be compared without running anything."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import count

from ptile.analysis.intervals import ANY, Bounds, Span, combine, hull, times
from ptile.ir.expr import Expr, Op, Value, Var

Nest = tuple[int, ...]  # the positions of the loops round a statement, from the outside in
MAX_MODULUS = 8  # of a remainder that is followed through the program
_FEW = 4  # a value with no more cases than this may be followed whatever it comes from
_MAX_TERMS, _MAX_DEGREE, _MAX_SIZE = 16, 4, 100
_numbers = count()


@dataclass(eq=False)
class Atom:
    """A value that is fixed for as long as no loop of `nest` starts another trip.

    It is `op` of `args`; or a variable that takes one of `sources` where paths join; or just unknown.
    """

    span: Span
    nest: Nest
    op: str = ""
    args: tuple[Form, ...] = ()
    sources: list[Form] | None = None
    is_trip: bool = False  # it counts the trips of the last loop of `nest`
    end: int = 0  # the position at which `sources` are last read
    number: int = field(default_factory=_numbers.__next__)

    @cached_property
    def size(self) -> int:
        return 1 + sum(atom.size for arg in self.args for atom in arg.atoms)

    @property
    def has_few_values(self) -> bool:
        return self.span.high - self.span.low < _FEW

    @property
    def is_carried(self) -> bool:
        """Whether it is a variable whose exact value is worth following."""
        return self.sources is not None and not self.is_trip and self.span.is_finite

    @cached_property
    def modulus(self) -> int | None:
        """Where it is a small remainder, the divisor."""
        divisor = self.args[1].constant if self.op == "mod" else None
        return divisor if divisor is not None and 0 < divisor <= MAX_MODULUS else None

    @cached_property
    def is_computed(self) -> bool:
        return bool(self.op) and all(atom.has_cases for arg in self.args for atom in arg.atoms)

    @cached_property
    def has_cases(self) -> bool:
        return bool(self.modulus) or self.has_few_values or self.is_carried or self.is_computed


Monomial = tuple[Atom, ...]


def span_of(monomial: Monomial) -> Span:
    return reduce(times, (atom.span for atom in monomial), Span(1, 1))


class Form:
    """A sum of products of atoms, each with its coefficient. Equal forms have equal values."""

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
        self.constant = None if any(self.terms) else self.terms.get((), 0)

    @staticmethod
    def of(value: int | Atom) -> Form:
        return Form([((value,), 1) if isinstance(value, Atom) else ((), int(value))])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Form) -> Form:
        return Form([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Form) -> Form:
        return self + other.scaled(-1)

    def __mul__(self, other: Form) -> Form:
        pairs = ((a + b, x * y) for a, x in self.terms.items() for b, y in other.terms.items())
        return Form((tuple(sorted(atoms, key=lambda atom: atom.number)), factor) for atoms, factor in pairs)

    def scaled(self, factor: int) -> Form:
        return Form((monomial, coefficient * factor) for monomial, coefficient in self.terms.items())

    def divided(self, divisor: Monomial, factor: int) -> tuple[Form, Form]:
        """The quotient of the terms that the divisor goes into, and the rest."""
        quotient, rest = [], []
        for monomial, coefficient in self.terms.items():
            others = tuple(atom for atom in monomial if atom not in divisor)
            contained = tuple(atom for atom in monomial if atom in divisor) == divisor
            if contained and (not monomial or coefficient % factor == 0):
                quotient.append((others, coefficient // factor))
                coefficient %= factor
            rest.append((monomial, coefficient))
        return Form(quotient), Form(rest)

    @property
    def atoms(self) -> list[Atom]:
        return [atom for monomial in self.terms for atom in monomial]

    @cached_property
    def span(self) -> Span:
        """A minimum is no more than either operand, which bounds sizes such as `min(r + 64, n) - r`."""
        low, high = self._plain_span()
        for monomial, factor in self.terms.items():
            if len(monomial) == 1 and monomial[0].op == "min" and factor > 0:
                rest = self - Form([(monomial, factor)])
                high = min(high, *((rest + arg.scaled(factor))._plain_span().high for arg in monomial[0].args))
        return Span(low, high)

    def _plain_span(self) -> Span:
        spans = [times(span_of(monomial), Span(factor, factor)) for monomial, factor in self.terms.items()]
        return Span(sum(span.low for span in spans), sum(span.high for span in spans))


class Forms:
    """Gives the form of a value at the point that a walk through the program has reached."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self.nest: Nest = ()
        self.variables: dict[Var, Form] = {}
        self._fixed: dict[Var, Form] = {}
        self._atoms: dict[tuple[str, tuple[Form, ...]], Form] = {}

    def unknown(self, value: Expr) -> Form:
        return Form.of(Atom(self.bounds(value), self.nest))

    def argument(self, var: Var) -> Form:
        """A variable that the launch sets."""
        return self._fixed.get(var) or self._fixed.setdefault(var, Form.of(Atom(self.bounds(var), ())))

    def __call__(self, value: Value) -> Form:
        if not isinstance(value, Expr):
            return Form.of(value)
        if isinstance(value, Var):
            return self.variables.get(value) or self.argument(value)
        if not isinstance(value, Op) or any(
            isinstance(arg, Expr) and arg.kind == "float" for arg in (value, *value.args)
        ):
            return self.unknown(value)
        form = self._apply(value.name, tuple(map(self, value.args)), value)
        simple = len(form.terms) <= _MAX_TERMS and all(len(monomial) <= _MAX_DEGREE for monomial in form.terms)
        return form if simple and all(abs(factor) < 2**63 for factor in form.terms.values()) else self.unknown(value)

    def _apply(self, name: str, args: tuple[Form, ...], value: Op) -> Form:
        first, second = args[0], args[-1]
        constant = second.constant
        match name:
            case "add":
                return first + second
            case "sub":
                return first - second
            case "mul":
                return first * second
            case "neg":
                return first.scaled(-1)
            case "int" | "defined":
                return first
            case "shl" if constant is not None and 0 <= constant < 63:
                return first.scaled(1 << constant)
            case "shr" if constant is not None and 0 <= constant < 63:
                return self._divide("floordiv", first, Form.of(1 << constant))
            case "and" if constant is not None and constant > 0 and constant & (constant + 1) == 0:
                return self._divide("mod", first, Form.of(constant + 1))
            case "floordiv" | "mod":
                return self._divide(name, first, second)
            case "truncdiv" | "truncmod" if min(first.span.low, second.span.low) >= 0:
                return self._divide("mod" if name == "truncmod" else "floordiv", first, second)
        if name in ("select", "pick"):
            span = hull(*(arg.span for arg in args[1:]))
        else:
            span = combine(name, first.span, second.span) if len(args) == 2 else ANY
        return self._atom(name, args, Span(0, 1) if value.kind == "bool" else span)

    def _divide(self, name: str, dividend: Form, divisor: Form) -> Form:
        """Takes out what divides evenly, so that `(start + 64 * trip) // 64` still grows by one with each trip."""
        quotient, rest = Form(), dividend
        if len(divisor.terms) == 1:
            ((monomial, factor),) = divisor.terms.items()
            if factor > 0:
                quotient, rest = dividend.divided(monomial, factor)
        if rest.constant == 0 or (rest.span.low >= 0 and rest.span.high < divisor.span.low):
            return rest if name == "mod" else quotient
        atom = self._atom(name, (rest, divisor), combine(name, rest.span, divisor.span))
        return atom if name == "mod" else quotient + atom

    def _atom(self, name: str, args: tuple[Form, ...], span: Span) -> Form:
        if (name, args) not in self._atoms:
            atoms = [atom for arg in args for atom in arg.atoms]
            nest = max((atom.nest for atom in atoms), key=len, default=())
            if any(atom.nest != self.nest[: len(atom.nest)] for atom in atoms):
                nest = self.nest
            span = Span(*(end if abs(end) < 2**63 else math.copysign(math.inf, limit) for end, limit in zip(span, ANY)))
            small = sum(atom.size for atom in atoms) < _MAX_SIZE
            self._atoms[name, args] = Form.of(Atom(span, nest, name, args) if small else Atom(span, nest))
        return self._atoms[name, args]
