"""A dependence test: proves that two accesses to one array touch no common element.

They overlap only if the difference of two of their addresses can be zero. That difference is a sum of bounded terms,
and `_never_zero` combines the GCD test with a test of its bounds. A failed proof only costs a flag.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ptile.analysis.intervals import Span, times
from ptile.analysis.polynomials import span_of
from ptile.ir.access import Access, Axis
from ptile.ir.tensor import ArrayParam
from ptile.passes.flags.forms import Atom, Form, Forms, Monomial, Nest

Term = tuple[Monomial, int, Span]  # a product of atoms, a coefficient, and the values of a free integer factor


@dataclass(frozen=True)
class Box:
    """A superset of the addresses of an access, in bits: `start` plus, for each step, the step times any integer of its
    span.

    Slices of an array stay inside each of its axes, so the multiples of each of its `strides` can be compared apart. A
    view with strides of its own has none of those.
    """

    start: Form
    steps: tuple[tuple[Form, Span], ...]
    bits: int
    strides: frozenset[Atom]

    @cached_property
    def reach(self) -> Span:
        """The first and the last bit, from `start`."""
        spans = [times(step.span, span) for step, span in self.steps]
        return Span(sum(span.low for span in spans), sum(span.high for span in spans) + self.bits - 1)


def _digits(axis: Axis, forms: Forms) -> Iterator[tuple[Form, Span]]:
    start, count = forms(axis.start).span, forms(axis.count).span
    low, high = max(start.low, 0), max(start.high + count.high - 1, 0)
    for size, stride in zip(axis.sizes, axis.strides):
        least, most = forms(size).span
        yield forms(stride), Span(0, max(min(most - 1, high), 0))
        low, high = 0, high // max(least, 1) if math.isfinite(high) else high
    yield forms(axis.strides[-1]), Span(low, high)


def box_of(access: Access, start: Form, forms: Forms, raw: bool) -> Box:
    """The box of an access whose first byte is `start`. `raw` marks a view with strides of its own."""
    bits, space = access.dtype.bits, access.space
    steps = tuple((step * bits, span) for axis in (access.rows, access.cols) for step, span in _digits(axis, forms))
    sliced = isinstance(space, ArrayParam) and not raw and bits == space.dtype.bits >= 8
    strides = space.strides if sliced and isinstance(space, ArrayParam) else ()
    return Box(start * 8, steps, bits, frozenset(forms(stride).atoms[0] for stride in strides))


def are_disjoint(earlier: Box, later: Box, fixed: Nest, carried: bool) -> bool:
    """Whether two accesses certainly do not overlap.

    Both run within one trip of each loop of `fixed`. If `carried`, they run in different trips of the last of those
    loops.
    """
    terms: list[Term] = []
    shared: list[tuple[Monomial, int]] = []
    for box, sign in ((later, 1), (earlier, -1)):
        for step, span in box.steps:
            terms += [(monomial, sign * coefficient, span) for monomial, coefficient in step.terms.items()]
        for monomial, coefficient in box.start.terms.items():
            moving = [atom for atom in monomial if atom.nest != fixed[: len(fixed) - carried][: len(atom.nest)]]
            if not moving:
                shared.append((monomial, sign * coefficient))
            elif carried and len(moving) == 1 and moving[0].is_trip and moving[0].nest == fixed:
                shared.append((monomial, sign * coefficient))
                if sign > 0:
                    others = tuple(atom for atom in monomial if atom is not moving[0])
                    terms.append((others, coefficient, Span(1, max(moving[0].span.high, 1))))
            else:
                terms.append((monomial, sign * coefficient, Span(1, 1)))
    terms += [(monomial, coefficient, Span(1, 1)) for monomial, coefficient in Form(shared).terms.items()]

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
