"""Case splitting on the few values that choose buffers and event ids, such as the parity of a loop's trip.

Intervals alone cannot show that `tiles[i % 2]` and `tiles[(i + 1) % 2]` differ. In the cases `i % 2 == 0` and
`i % 2 == 1`, both addresses are constants. A case is split only when a question needs it, and its parts together cover
it, so no path is lost.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from ptile.analysis.intervals import Span, times
from ptile.analysis.polynomials import span_of
from ptile.errors import PtileError
from ptile.ir.scalars import OPERATIONS
from ptile.passes.flags.forms import MAX_MODULUS, Atom, Form, Monomial

T = TypeVar("T")
Case = Mapping[Atom, int]  # for some atoms, the value or its remainder
EXACT = 0  # as a modulus


class Undecided(Exception):
    """Raised when an answer depends on an atom that the case does not fix. `split` then tries each of its values."""

    def __init__(self, atom: Atom, values: range) -> None:
        self.atom, self.values = atom, values


def _parts(atom: Atom, modulus: int) -> list[tuple[Form, int]]:
    """What an atom is computed from, each with the modulus to which it is needed. Nothing, if a case must hold it."""
    if atom.modulus:
        return [(atom.args[0], atom.modulus)]
    divisor = atom.args[1].constant if atom.op == "floordiv" else None
    if divisor and 0 < modulus * divisor <= MAX_MODULUS:
        return [(atom.args[0], modulus * divisor), (atom.args[1], EXACT)]
    return [(arg, EXACT) for arg in atom.args] if atom.is_computed else []


def _compute(atom: Atom, values: list[int]) -> int | None:
    if atom.modulus:
        return values[0] % atom.modulus
    if atom.op == "select":
        return values[1] if values[0] else values[2]
    if atom.op == "pick":
        return values[1 + values[0]] if 0 <= values[0] < len(values) - 1 else None
    try:
        return int(OPERATIONS[atom.op](*values))
    except PtileError:
        return None


def _size(atom: Atom) -> int:
    return int(atom.span.high - atom.span.low) + 1


class Cases:
    """Evaluates polynomials within a case, and knows which atoms are worth splitting on.

    `moduli` maps each such atom to the modulus that a case holds it to, and `last` to the position where it is last
    needed.
    """

    def __init__(self) -> None:
        self.moduli: dict[Atom, int] = {}
        self.last: dict[Atom, int] = {}

    def demand(self, form: Form, position: int) -> None:
        """Announces that a polynomial's exact value will be needed at a position, so that cases follow its atoms."""
        stack = [(form, EXACT, position)] if form.varies else []
        while stack:
            form, modulus, position = stack.pop()
            for atom in form.atoms:
                if parts := _parts(atom, modulus):
                    stack += [(part, needed, position) for part, needed in parts]
                elif (held := self._widened(atom, modulus)) is not None:
                    self.last[atom] = max(self.last.get(atom, 0), position)
                    if held != self.moduli.get(atom):
                        self.moduli[atom] = held
                        stack += [(source, held, atom.end) for source in atom.sources or ()]

    def _widened(self, atom: Atom, modulus: int) -> int | None:
        if modulus == EXACT and not atom.is_carried:
            if not atom.has_few_values:
                return None
            modulus = _size(atom)
        held = math.lcm(self.moduli.get(atom, 1), modulus)
        return held if held <= MAX_MODULUS else self.moduli[atom]

    def value(self, form: Form, case: Case, modulus: int = EXACT) -> int | None:
        """A number with the same remainder as the form, or None if that is not followed. May raise `Undecided`."""
        total = 0
        for monomial, coefficient in form.terms.items():
            if (product := self._product(monomial, case, modulus)) is None:
                return None
            total += coefficient * product
        return total % modulus if modulus else total

    def span(self, form: Form, case: Case) -> Span:
        low: float = 0
        high: float = 0
        for monomial, coefficient in form.terms.items():
            product = self._product(monomial, case, EXACT)
            span = times(
                span_of(monomial) if product is None else Span(product, product), Span(coefficient, coefficient)
            )
            low, high = low + span.low, high + span.high
        return Span(low, high)

    def _product(self, monomial: Monomial, case: Case, modulus: int) -> int | None:
        product = 1
        for atom in monomial:
            if (factor := self._atom(atom, case, modulus)) is None:
                return None
            product *= factor
        return product

    def _atom(self, atom: Atom, case: Case, modulus: int) -> int | None:
        if parts := _parts(atom, modulus):
            values = [value for part, needed in parts if (value := self.value(part, case, needed)) is not None]
            return _compute(atom, values) if len(values) == len(parts) else None
        held, few = self.moduli.get(atom), atom.has_few_values
        if held is None:
            return None
        low = int(atom.span.low) if few else 0
        if held == EXACT:
            if atom not in case and few:
                raise Undecided(atom, range(low, low + _size(atom)))
            return case.get(atom)
        enough = modulus and held % modulus == 0
        if not enough and not (few and held % _size(atom) == 0):
            return None
        if atom not in case:
            raise Undecided(atom, range(held))
        return case[atom] if enough else low + (case[atom] - low) % _size(atom)


def split(case: Case, question: Callable[[Case], T], room: int) -> Iterator[tuple[Case, T | None]]:
    """The answer in each of at most `room` cases that together make up this one. It is None if more cases
    are needed.
    """
    try:
        yield case, question(case)
    except Undecided as undecided:
        if len(undecided.values) > room:
            yield case, None
            return
        for value in undecided.values:
            yield from split({**case, undecided.atom: value}, question, room // len(undecided.values))
