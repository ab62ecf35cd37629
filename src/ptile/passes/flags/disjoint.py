"""A dependence test: proves that two accesses to one array touch no common element.

They overlap only if the difference of two of their addresses can be zero. That difference is a sum of bounded terms,
and `_never_zero` combines the GCD test with a test of its bounds. A failed proof only costs a flag.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from ptile.analysis.intervals import Span, times
from ptile.analysis.polynomials import span_of
from ptile.ir.access import Access
from ptile.ir.tensor import ArrayParam
from ptile.passes.flags.forms import Atom, Form, Forms, Monomial, Nest

Term = tuple[Monomial, int, Span]  # a product of atoms, a coefficient, and the values of a free integer factor
_ONE = Span(1, 1)


@dataclass(frozen=True, eq=False)
class Box:
    """A superset of the addresses of an access, in bits: `start` plus, for each step, the step times any integer of its
    span.

    Slices of an array stay inside each of its axes, so the multiples of each of its `strides` can be compared apart. A
    view with strides of its own has none of those.
    """

    start: Form
    steps: tuple[tuple[Form, Span], ...]
    reach: Span  # the first and the last bit, from `start`
    bits: int
    strides: frozenset[Atom]


def _digits(start: Form, count: Form, sizes: Sequence[Form], strides: Sequence[Form]) -> Iterator[tuple[Form, Span]]:
    low, high = max(start.span.low, 0), max(start.span.high + count.span.high - 1, 0)
    for size, stride in zip(sizes, strides):
        least, most = size.span
        yield stride, Span(0, max(min(most - 1, high), 0))
        low, high = 0, high // max(least, 1) if math.isfinite(high) else high
    yield strides[-1], Span(low, high)


class Boxes:
    """Makes the boxes of one program's accesses. Equal boxes are one object, and so are equal steps."""

    def __init__(self, forms: Forms) -> None:
        self._forms = forms
        self._at_zero: dict[Hashable, Box] = {}
        self._boxes: dict[tuple[Box, Form], Box] = {}

    def __call__(self, access: Access, start: Form, raw: bool) -> Box:
        """The box of an access whose first byte is `start`. `raw` marks a view with strides of its own."""
        forms, bits, space = self._forms, access.dtype.bits, access.space
        axes = tuple(
            (forms(axis.start), forms(axis.count), tuple(map(forms, axis.sizes)), tuple(map(forms, axis.strides)))
            for axis in (access.rows, access.cols)
        )
        strides = space.strides if isinstance(space, ArrayParam) and not raw and bits == space.dtype.bits >= 8 else ()
        key = axes, bits, tuple(map(forms, strides))
        if (model := self._at_zero.get(key)) is None:
            steps = tuple((step * bits, span) for axis in axes for step, span in _digits(*axis))
            spans = [times(step.span, span) for step, span in steps]
            reach = Span(sum(span.low for span in spans), sum(span.high for span in spans) + bits - 1)
            model = self._at_zero[key] = Box(Form(), steps, reach, bits, frozenset(each.atoms[0] for each in key[2]))
        if (model, start) not in self._boxes:
            self._boxes[model, start] = Box(start * 8, model.steps, model.reach, bits, model.strides)
        return self._boxes[model, start]


class DependenceTest:
    """Remembers its proofs. Pairs of accesses in an unrolled loop lie the same distance apart, and so share one."""

    def __init__(self) -> None:
        self._pairs: dict[Hashable, bool] = {}
        self._distances: dict[Hashable, bool] = {}

    def __call__(self, earlier: Box, later: Box, fixed: Nest, carried: bool) -> bool:
        """Whether two accesses certainly do not overlap.

        Both run within one trip of each loop of `fixed`. If `carried`, they run in different trips of the last of those
        loops.
        """
        if (pair := (earlier, later, fixed, carried)) not in self._pairs:
            distance = _distance(*pair)
            if (key := (id(earlier.steps), id(later.steps), distance)) not in self._distances:
                self._distances[key] = _are_disjoint(earlier, later, distance)
            self._pairs[pair] = self._distances[key]
        return self._pairs[pair]


def _distance(earlier: Box, later: Box, fixed: Nest, carried: bool) -> tuple[Term, ...]:
    """From the start of one access to that of the other. Terms cancel unless they may have changed in between."""
    terms: list[Term] = []
    shared: dict[Monomial, int] = {}
    steady = fixed[: len(fixed) - carried]
    for box, sign in ((later, 1), (earlier, -1)):
        for monomial, coefficient in box.start.terms.items():
            moving = [atom for atom in monomial if atom.nest != steady[: len(atom.nest)]]
            if moving and not (carried and len(moving) == 1 and moving[0].is_trip and moving[0].nest == fixed):
                terms.append((monomial, sign * coefficient, _ONE))
                continue
            shared[monomial] = shared.get(monomial, 0) + sign * coefficient
            if moving and sign > 0:
                others = tuple(atom for atom in monomial if atom is not moving[0])
                terms.append((others, coefficient, Span(1, max(moving[0].span.high, 1))))
    return (*terms, *((monomial, coefficient, _ONE) for monomial, coefficient in shared.items() if coefficient))


def _are_disjoint(earlier: Box, later: Box, distance: tuple[Term, ...]) -> bool:
    terms = list(distance)
    for box, sign in ((later, 1), (earlier, -1)):
        for step, span in box.steps:
            terms += [(monomial, sign * coefficient, span) for monomial, coefficient in step.terms.items()]
    strides = earlier.strides & later.strides
    if strides and all(sum(atom in strides for atom in monomial) == 1 for monomial, _, _ in terms):
        return any(
            _never_zero([(tuple(a for a in m if a is not stride), c, span) for m, c, span in terms if stride in m])
            for stride in strides
        )
    return _never_zero([*terms, ((), 1, Span(1 - earlier.bits, later.bits - 1))])


def _never_zero(terms: list[Term]) -> bool:
    """Whether a sum of terms is certainly not zero.

    The terms with the larger coefficients sum to a multiple of their greatest common divisor. If the other terms cannot
    reach the negative of any such multiple, the sum is never zero. Each division into larger and smaller is tried.
    """
    parts = [(abs(c), times(times(span_of(monomial), span), Span(c, c))) for monomial, c, span in terms]
    constant = sum(span.low for _, span in parts if span.low == span.high)
    varying = sorted((part for part in parts if part[1].low != part[1].high), key=lambda part: -part[0])
    for cut in range(len(varying) + 1):
        divisor = math.gcd(*(coefficient for coefficient, _ in varying[:cut]))
        large, small = ([span for _, span in group] for group in (varying[:cut], varying[cut:]))
        low = max(constant + sum(span.low for span in small), -sum(span.high for span in large))
        high = min(constant + sum(span.high for span in small), -sum(span.low for span in large))
        if low > high or (divisor and Span(low, high).is_finite and high // divisor * divisor < low):
            return True
    return False
