"""Runs the scout on points of the grid of sizes, and keeps account of what a search spends.

A search is bounded by a *price*: an estimate in microseconds that is computed from counts of steps and bytes. A clock
would make the result depend on the machine and its load.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from ptile.check.checker import Limits
from ptile.check.report import Report
from ptile.check.search.scout import Gauge, Measure, Readings, Scout, is_assertion
from ptile.check.search.space import Point, SizeGrid, moved
from ptile.errors import PtileError
from ptile.ir.program import Program
from ptile.runtime.launch import Launch

MOST_BYTES = 256 << 20  # of a launch's arrays. Sizes stop growing at the first launch that has more.
MOST_WORK = 40_000  # of the scout in one launch
_CLASSES = {"remainder": 64, "quotient": 4, "trips": 18, "truth": 1}  # larger readings count as one feature
_PROBE_PRICE, _GAUGE_PRICE, _WORK_PRICE, INSTRUCTION_PRICE = 120, 2, 4, 3000
_BYTES_PER_PRICE = 2000
_REPAIR_WINDOW, _FEW = 8, 4
_PERIODS = 6  # of the kernel's divisors, that are tried as the period of a feature


class Prepared(NamedTuple):
    """A launch with its kernel's expanded program, and a function that checks it."""

    lowered: tuple[Program, ...]
    launch: Launch
    check: Callable[[Limits], Report]


class Probe(NamedTuple):
    """What the scout saw of the launch at one point of the grid of sizes.

    `features` has a bit for each, numbered by `Prober`.

    `misses` has, for each comparison whose sides were never equal, the nearest differences below and above zero.
    """

    point: Point
    features: int = 0
    misses: dict[tuple[int, bool], int] = {}  # noqa: RUF012
    divisors: frozenset[int] = frozenset()
    steps: int = 0
    work: int = 0
    nbytes: int = 0
    is_refused: bool = False
    is_cut_short: bool = False
    version: Scout | None = None
    seats: int = 0  # cores that take turns

    @property
    def is_large(self) -> bool:
        return self.is_cut_short or self.nbytes > MOST_BYTES


class OutOfBudget(Exception):
    """A stage of the search has spent what it was given."""


class Purse:
    """The account of what a search has spent, against which its stages have budgets. `effort` scales every budget."""

    def __init__(self, effort: float) -> None:
        self.effort, self.left = effort, math.inf

    @contextmanager
    def budget(self, seconds: float) -> Iterator[None]:
        """The stage inside ends early once it has spent this. A stage within another also spends the outer one's."""
        outer = self.left
        self.left = given = min(seconds * 1e6 * self.effort, outer)
        with suppress(OutOfBudget):
            yield
        self.left = outer - (given - self.left)

    def require(self) -> None:
        if self.left <= 0:
            raise OutOfBudget


class Prober:
    """Runs the scout on points of the grid, each only once, and turns its readings into features.

    `prepare` gives the launch for some sizes, or None if they are refused.
    """

    def __init__(self, grid: SizeGrid, prepare: Callable[[dict[str, int]], Prepared | None], purse: Purse) -> None:
        self.grid, self.prepare, self.purse = grid, prepare, purse
        self.probes: dict[Point, Probe] = {}
        self.remainders = self.equalities = 0  # the features that are a remainder, and those that are a true `==`
        self._bits: dict[Hashable, int] = {}
        self._known = lru_cache(maxsize=1 << 16)(self._read)  # most gauges read the same few values again and again
        self._scouts: dict[tuple[Program, ...], tuple[Scout, list[int], int]] = {}

    def bit(self, feature: Hashable) -> int:
        return self._bits.get(feature) or self._bits.setdefault(feature, 1 << len(self._bits))

    def __call__(self, point: Point) -> Probe:
        if point not in self.probes:
            self.purse.require()
            probe = self.probes[point] = self._probe(point)
            self.purse.left -= _PROBE_PRICE + probe.work * _WORK_PRICE + probe.nbytes / _BYTES_PER_PRICE
        return self.probes[point]

    def _probe(self, point: Point) -> Probe:
        try:
            prepared = self.prepare(self.grid.sizes(point))
        except PtileError as error:  # a size is a compile-time value, and this version does not compile
            if not is_fault(error):
                raise
            self.purse.left -= INSTRUCTION_PRICE
            return Probe(point, self.bit((error.kind, error.location)), is_refused=is_assertion(error.message))
        if prepared is None:
            return Probe(point, is_refused=True)
        scout, numbers, instructions = self._scout(prepared.lowered)
        readings = scout.follow(prepared.launch, MOST_WORK)
        self.purse.left -= _GAUGE_PRICE * len(numbers)
        features, misses = self._features(scout.gauges, numbers, readings)
        nbytes = sum(array.array.nbytes for array in prepared.launch.arrays().values())
        divisors = frozenset(divisor for divisor in readings.divisors if divisor > 1)
        costs, ending = (readings.steps, readings.work, nbytes), (readings.is_refused, readings.is_cut_short)
        seats = scout.seats * prepared.launch.blocks
        return Probe(point, features | instructions, misses, divisors, *costs, *ending, scout, seats)

    def _scout(self, lowered: tuple[Program, ...]) -> tuple[Scout, list[int], int]:
        """A version's scout, a number for each of its gauges, and the features that say which instructions it has."""
        if lowered not in self._scouts:
            scout = Scout(lowered)
            numbers = [self.bit(gauge.key).bit_length() for gauge in scout.gauges]
            self.purse.left -= INSTRUCTION_PRICE * len(scout.calls) * bool(self._scouts)
            self._scouts[lowered] = (
                scout,
                numbers,
                sum({self.bit((stmt.call.op, stmt.location)) for stmt in scout.calls}),
            )
        return self._scouts[lowered]

    def _features(
        self, gauges: list[Gauge], numbers: list[int], readings: Readings
    ) -> tuple[int, dict[tuple[int, bool], int]]:
        features, misses = self.bit(readings.stopped_by), dict[tuple[int, bool], int]()
        for (_, measure), number, values in zip(gauges, numbers, readings.values):
            if values:
                bits, nearest = (self._known if len(values) <= _FEW else self._read)(measure, number, frozenset(values))
                features |= bits
                misses.update(nearest)
        return features, misses

    def _read(self, measure: Measure, number: int, values: frozenset[int]) -> tuple[int, dict[tuple[int, bool], int]]:
        """The features and the misses of one gauge."""
        bit = self.bit
        if top := _CLASSES.get(measure):
            bits = sum(bit((number, k)) for k in {top if v > top else -1 if v < 0 else v for v in values})
            self.remainders |= bits if measure == "remainder" else 0
            return bits, {}
        ordered = sorted(values)
        bits = (ordered[0] < 0 and bit((number, -1))) | (ordered[-1] > 0 and bit((number, 1)))
        if 0 in values:
            self.equalities |= bit((number, 0)) if measure == "equality" else 0
            return bits | bit((number, 0)), {}
        above = bisect_left(ordered, 0)
        return bits, {(number, difference > 0): difference for difference in ordered[max(above - 1, 0) : above + 1]}

    def accepted(self, point: Point, axis: int) -> Probe:
        """The probe of this point or, if the kernel refuses it, of one nearby that it accepts, if there is one.

        Most assertions ask for a multiple of something, so a size is rounded up to what the kernel has divided by.
        This axis is tried before the others.
        """
        grid, probe = self.grid, self(point)
        if not probe.is_refused:
            return probe
        for each in (axis, *(other for other in grid.axes if other != axis)):
            value = grid.value(point, each)
            units = sorted({*probe.divisors, math.lcm(*probe.divisors)})
            nearby = [grid.at_least(point, each, -(-value // unit) * unit) for unit in units]
            if each == axis:
                nearby += grid.following(point, axis, _REPAIR_WINDOW)
            for candidate in sorted(nearby):
                if not self(candidate).is_refused:
                    return self(candidate)
        return probe

    def window(self, point: Point, axis: int, count: int) -> Iterator[Point]:
        """The next points along an axis, leaping over those that the kernel refuses."""
        for _ in range(count):
            if point[axis] == self.grid.last[axis]:
                return
            yield (point := self.accepted(moved(point, axis, point[axis] + 1), axis).point)

    def periods(self, point: Point, axis: int) -> list[int]:
        """Steps along an axis that may keep a point's remainders, in positions and from the longest.

        They are the kernel's divisors, and twice or three times the largest, as for a ring of buffers.
        """
        values, divisors = self.grid.values[axis], sorted(self(point).divisors)[-_PERIODS:]
        sizes = [*divisors, *(divisor * k for k in (2, 3) for divisor in divisors[-2:]), math.lcm(*divisors)]
        steps = {size // math.gcd(size, values[1] - values[0]) for size in sizes}
        return sorted((step for step in steps if 1 < step < len(values)), reverse=True)

    def boundary(self, low: Point, high: Point, holds: Callable[[Probe], object]) -> tuple[Point, Point]:
        """Bisects between a point at which something does not hold and one at which it does, to two neighbours."""
        top = high  # the accepted points between this and `high` have been ruled out
        while axes := [axis for axis in self.grid.axes if abs(top[axis] - low[axis]) > 1]:
            middle = low
            for axis in axes:
                middle = moved(middle, axis, (low[axis] + top[axis]) // 2)
            probe = self.accepted(middle, axes[0])
            if probe.is_refused or not holds(probe):
                low = middle
            else:
                top, high = middle, probe.point
        return low, high


def is_fault(error: PtileError) -> bool:
    """Whether an error before the launch is the kernel's at these sizes, and not a mistake in the call."""
    return error.location is not None and error.kind not in ("syntax", "limit")
