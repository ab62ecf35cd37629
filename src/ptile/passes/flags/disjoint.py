"""A dependence test: proves that two accesses to one array touch no common element.

They overlap only if the difference of two of their addresses can be zero. That difference is a sum of bounded terms,
and `_never_zero` combines the GCD test with a test of its bounds. A failed proof only costs a flag.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain

from ptile.analysis.intervals import ANY, Span, times
from ptile.analysis.polynomials import span_of
from ptile.ir.access import Access
from ptile.ir.records import Frozen
from ptile.ir.tensor import ArrayParam
from ptile.passes.flags.forms import Atom, Form, Forms, Monomial, Nest

Term = tuple[Monomial, int, Span]  # a product of atoms, a coefficient, and the values of a free integer factor
_ONE = Span(1, 1)


class Box(Frozen):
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

    @cached_property
    def is_invariant(self) -> bool:
        """Whether its start is the same in every trip of every loop."""
        return not any(atom.nest for atom in self.start.atoms)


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
        strides = space.strides if isinstance(space, ArrayParam) and not raw and bits == space.dtype.bits >= 8 else ()
        lines = [(axis.start, axis.count, *axis.sizes, *axis.strides) for axis in (access.rows, access.cols)]
        key = bits, len(lines[0]), len(strides), *[v if type(v) is int else forms(v) for v in chain(*lines, strides)]
        if (model := self._at_zero.get(key)) is None:
            axes = [
                (forms(axis.start), forms(axis.count), [*map(forms, axis.sizes)], [*map(forms, axis.strides)])
                for axis in (access.rows, access.cols)
            ]
            steps = tuple((step * bits, span) for axis in axes for step, span in _digits(*axis))
            spans = [times(step.span, span) for step, span in steps]
            reach = Span(sum(span.low for span in spans), sum(span.high for span in spans) + bits - 1)
            model = self._at_zero[key] = Box(
                Form(), steps, reach, bits, frozenset(forms(each).atoms[0] for each in strides)
            )
        box = self._boxes.get((model, start))
        return box or self._boxes.setdefault(
            (model, start), Box(start * 8, model.steps, model.reach, bits, model.strides)
        )


class DependenceTest:
    """Remembers its proofs. Pairs of accesses in an unrolled loop lie the same distance apart, and so share one."""

    def __init__(self) -> None:
        self._pairs: dict[Hashable, bool] = {}
        self._distances: dict[Hashable, bool] = {}

    def __call__(self, earlier: Box, later: Box, fixed: Nest, carried: bool, lag: float = math.inf) -> bool:
        """Whether two accesses certainly do not overlap.

        Both run within one trip of each loop of `fixed`. If `carried`, they run in different trips of the last of those
        loops, which are at most `lag` apart.
        """
        if (known := self._pairs.get(pair := (earlier, later, fixed, carried, lag))) is not None:
            return known
        if earlier.is_invariant and later.is_invariant:
            terms = (later.start - earlier.start).terms.items()
            return self._excludes(earlier, later, tuple([(monomial, factor, _ONE) for monomial, factor in terms]))
        self._pairs[pair] = any(self._excludes(earlier, later, distance) for distance in _distances(*pair))
        return self._pairs[pair]

    def _excludes(self, earlier: Box, later: Box, distance: tuple[Term, ...]) -> bool:
        if (key := (id(earlier.steps), id(later.steps), distance)) not in self._distances:
            self._distances[key] = _are_disjoint(earlier, later, distance)
        return self._distances[key]


def _distances(earlier: Box, later: Box, fixed: Nest, carried: bool, lag: float) -> Iterator[tuple[Term, ...]]:
    """The distance from the start of one access to that of the other: as it is written, and then without its wraps."""
    steady = fixed[: len(fixed) - carried]
    yield tuple(_distance(earlier.start, later.start, steady, fixed if carried else None, lag))
    (first, periods), (second, more) = (_unwrapped(box.start, steady) for box in (earlier, later))
    if periods or more:
        yield *_distance(first, second, steady, fixed if carried else None, lag), *periods, *more


def _distance(earlier: Form, later: Form, steady: Nest, carrier: Nest | None, lag: float) -> Iterator[Term]:
    """Terms cancel unless they may have changed in between. A counter of the `carrier` loop has moved by its step."""
    shared: dict[Monomial, int] = {}
    for start, sign in ((later, 1), (earlier, -1)):
        for monomial, coefficient in start.terms.items():
            moving = [atom for atom in monomial if _moves(atom, steady)]
            counting = _counting(moving[0], steady) if len(moving) == 1 and moving[0].nest == carrier else None
            if moving and not counting:
                yield monomial, sign * coefficient, _ONE
                continue
            shared[monomial] = shared.get(monomial, 0) + sign * coefficient
            if counting and sign > 0:
                others, (step, periods) = tuple(atom for atom in monomial if atom is not moving[0]), counting
                trips = Span(1, max(min(math.inf if periods else moving[0].span.high - moving[0].span.low, lag), 1))
                moves = [(atoms, factor, trips) for atoms, factor in step.terms.items()] + periods
                yield from ((others + atoms, coefficient * factor, span) for atoms, factor, span in moves)
    yield from ((monomial, coefficient, _ONE) for monomial, coefficient in shared.items() if coefficient)


def _moves(atom: Atom, steady: Nest) -> bool:
    return atom.nest != steady[: len(atom.nest)]


def _counting(atom: Atom, steady: Nest) -> tuple[Form, list[Term]] | None:
    """If each trip adds the same amount to a variable, that step, and the periods of the wraps that follow the sum."""
    if not atom.sources or atom.sources[-1].sole is atom:
        return None
    following, periods = _unwrapped(atom.sources[-1], steady)
    step = following - Form.of(atom)
    changes = (other for monomial in (*step.terms, *(term[0] for term in periods)) for other in monomial)
    return None if any(_moves(other, steady) for other in changes) else (step, periods)


def _unwrapped(form: Form, steady: Nest) -> tuple[Form, list[Term]]:
    """A wrap changes a number by some multiple of its period. Those that move become their operand and such a term."""
    periods: list[Term] = []
    while found := next(((m, a) for m in form.terms for a in m if a.period and _moves(a, steady)), None):
        monomial, atom = found
        others = Form([(monomial[: (k := monomial.index(atom))] + monomial[k + 1 :], form.terms[monomial])])
        if not (plain := form + others * (atom.args[0] - Form.of(atom))).is_simple:
            break
        form = plain
        periods += [(atoms, factor * atom.period, ANY) for atoms, factor in others.terms.items()]
    return form, periods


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
