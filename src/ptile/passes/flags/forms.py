"""The polynomials of flag insertion, whose atoms know which loops they change in."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from ptile.analysis.intervals import Bounds, Span
from ptile.analysis.polynomials import MAX_SIZE, Algebra, Polynomial, Unknown, all_integers
from ptile.ir.expr import Expr, Op, Value, Var

Nest = tuple[int, ...]  # the positions of the loops round a statement, from the outside in
MAX_MODULUS = 8  # of a remainder that is followed through the program
_FEW = 4  # a value with no more cases than this may be followed whatever it comes from
_MANY = 1 << 24  # one with more is never followed exactly


class Atom(Unknown):
    """An unknown of a polynomial: a value that stays fixed until a loop of `nest` starts another trip.

    It is the operation `op` on `args`, or a variable that takes one of `sources` where paths join, or a value of which
    only the interval is known.
    """

    nest: Nest
    sources: list[Form] | None = None
    is_trip: bool = False  # it counts the trips of the last loop of `nest`
    end: int = 0  # the position at which `sources` are last read

    @property
    def has_few_values(self) -> bool:
        return self.span.high - self.span.low < _FEW

    @property
    def is_carried(self) -> bool:
        """Whether it is a variable whose exact value is worth following."""
        return self.sources is not None and not self.is_trip and self.span.high - self.span.low < _MANY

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
if TYPE_CHECKING:
    Form: TypeAlias = Polynomial[Atom]
else:
    Form = Polynomial  # a call through the generic alias is several times slower


class Forms(Algebra[Atom]):
    """Turns scalar expressions into polynomials over atoms. `Survey` updates `variables` and `nest` as it walks the
    program.

    An operation on the same operands gives the very same object, so what is derived from a polynomial is derived once.
    Variables that only ever have one value are `pinned` to it, and need not be followed.
    """

    def __init__(self, bounds: Bounds) -> None:
        super().__init__(bounds)
        self.nest: Nest = ()
        self.variables: dict[Var, Form] = {}
        self._atoms: dict[tuple[str, tuple[Form, ...]], Form] = {}
        self._constants: dict[int, Form] = {}
        self._applied: dict[Hashable, Form | None] = {}
        self.pinned = {var for var, span in bounds.spans.items() if span.low == span.high}
        self._fixed = {var: self(int(bounds(var).low)) for var in self.pinned}

    def __call__(self, value: Value) -> Form:
        if not isinstance(value, Expr):
            return self._constants.get(value) or self._constants.setdefault(value, Form.of(value))
        if not isinstance(value, Op) or not all_integers(value):
            return super().__call__(value)
        args = tuple(map(self, value.args))
        if (key := (value.name, value.kind, *args)) not in self._applied:
            result = self._apply(value, args)
            self._applied[key] = result if result.is_simple else None
        return self._applied[key] or self.unknown(value)

    def unknown(self, value: Expr) -> Form:
        return Form.of(Atom(self.bounds(value), self.nest))

    def variable(self, var: Var) -> Form:
        """A variable's current polynomial. One that has not been assigned is a parameter of the launch."""
        known = self.variables.get(var) or self._fixed.get(var)
        return known or self._fixed.setdefault(var, Form.of(Atom(self.bounds(var), ())))

    def divide(self, name: str, a: Form, b: Form, value: Op | None = None) -> Form:
        """Takes out what divides evenly, so that `(start + 64 * trip) // 64` still grows by one with each trip."""
        quotient, rest = Form(), a
        if len(b.terms) == 1:
            ((monomial, factor),) = b.terms.items()
            if factor > 0:
                quotient, rest = a.divided(monomial, factor)
        if rest.constant == 0 or (rest.span.low >= 0 and rest.span.high < b.span.low):
            return rest if name == "mod" else quotient
        atom = super().divide(name, rest, b)
        return atom if name == "mod" else quotient + atom

    def atom(self, name: str, args: tuple[Form, ...], span: Span, value: Op | None = None) -> Form:
        if (name, args) not in self._atoms:
            atoms = [atom for arg in args for atom in arg.atoms]
            nest = max((atom.nest for atom in atoms), key=len, default=())
            if any(atom.nest != self.nest[: len(atom.nest)] for atom in atoms):
                nest = self.nest
            small = sum(atom.size for atom in atoms) < MAX_SIZE
            self._atoms[name, args] = Form.of(Atom(span, nest, op=name, args=args) if small else Atom(span, nest))
        return self._atoms[name, args]
