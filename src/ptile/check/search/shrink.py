"""Shrinks a failing launch: looks for the smallest sizes at which the fault still shows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from ptile.check.search.probes import Probe, Prober
from ptile.check.search.space import Point, moved

_WHOLE_AXIS = 64  # values


class Descent:
    """Finds the least point at which `holds` is true, starting from one at which it is.

    The first size is lowered as far as it goes, then the second, and so on, until a whole round changes nothing. To let
    a size fall, the later ones may rise: a fault at `m * n > 65536` needs a larger `n` for a smaller `m`. A size is
    lowered by bisection, which finds a threshold; by bisection in steps of each of the kernel's divisors, which finds
    one that also needs a remainder; by each power of two, for a period that the kernel does not spell out; and by
    trying the `reach` least points, and as many just below, in turn.
    """

    def __init__(self, prober: Prober, point: Point, holds: Callable[[Probe], object], reach: int) -> None:
        self._prober, self._grid, self._holds, self._reach = prober, prober.grid, holds, reach
        self.point = point

    def run(self) -> Point:
        """The slower moves are made only when the quicker have nothing more to give."""
        while any(self._round(move) for move in (self._bisect, self._by_periods, self._by_bits, self._scan)):
            pass
        return self.point

    def _round(self, move: Callable[[int], None]) -> bool:
        before = self.point
        for axis in self._grid.axes:
            if self.point[axis]:
                move(axis)
        return self.point != before

    def _take(self, candidates: Iterable[Point], axis: int) -> bool:
        for candidate in candidates:
            probe = self._prober.accepted(candidate, axis)
            if probe.point < self.point and not probe.is_refused and self._holds(probe):
                self.point = probe.point
                return True
        return False

    # Moves

    def _bisect(self, axis: int, period: int = 1) -> None:
        """Counts up in doubling steps, so that no launch is much larger than the answer, and then halves them."""
        first, count = self.point[axis] % period, self.point[axis] // period

        def take(number: int) -> bool:
            return self._take(self._completions(axis, first + number * period), axis)

        if not count or not (take(0) or take(count - 1)):
            return
        low, high = 0, max((self.point[axis] - first) // period, 0)
        while high - low > 1:
            number = min(2 * low + 1, (low + high) // 2)
            low, high = (low, number) if take(number) else (number, high)

    def _by_periods(self, axis: int) -> None:
        for period in self._prober.periods(self.point, axis):
            self._bisect(axis, period)

    def _by_bits(self, axis: int) -> None:
        for bit in reversed(range(self.point[axis].bit_length())):
            if self.point[axis] >> bit:
                self._take([moved(self.point, axis, self.point[axis] - (1 << bit))], axis)

    def _scan(self, axis: int) -> None:
        position = self.point[axis]
        upwards = chain.from_iterable(self._completions(axis, k) for k in range(position))
        downwards = chain.from_iterable(self._completions(axis, k) for k in reversed(range(position)))
        across = chain.from_iterable(self._lines(axis, k) for k in range(min(position, self._reach)))
        for candidates, share in ((upwards, 1), (across, 1), (self._lines(axis, position - 1), 1), (downwards, 4)):
            if self._take(islice(candidates, self._reach // share), axis):
                return

    # Candidates

    def _completions(self, axis: int, position: int) -> list[Point]:
        """The point with one size lowered, and with the later sizes as they are, at their ends, or making up for it."""
        grid, point = self._grid, moved(self.point, axis, position)
        old, new = grid.value(self.point, axis), grid.value(point, axis)
        found = [point[: axis + 1] + grid.first[axis + 1 :], point]
        for later in (other for other in grid.axes if other > axis):
            value, last = grid.value(point, later), grid.last[later]
            sums = value + old - new, value - old + new
            products = value * new // (old or 1), -(-value * old // (new or 1))
            found += [grid.at_least(point, later, goal) for goal in (*sums, *products)]
            in_phase = (last - (last - point[later]) % period for period in self._prober.periods(self.point, later)[:1])
            found += [moved(point, later, end) for end in (*in_phase, last)]
        return sorted({*found, point[: axis + 1] + grid.last[axis + 1 :]})

    def _lines(self, axis: int, position: int) -> Iterator[Point]:
        """The point with one size lowered, and with each small value of one later size, such as `blocks`."""
        grid, point = self._grid, moved(self.point, axis, position)
        for later in (other for other in grid.axes if other > axis):
            yield from grid.following(moved(point, later, 0), later, _WHOLE_AXIS)
