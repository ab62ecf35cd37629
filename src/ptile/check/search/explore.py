"""Looks for launches with new features, by moving one size at a time away from launches that had some."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import product
from random import Random

from ptile.check.search.probes import Probe, Prober
from ptile.check.search.space import Point, moved, volume

FIRST_WINDOW, _WINDOW = 130, 65  # consecutive values of a size that are tried from the first point, and from others
_SHORT_WORK, _SHORT_BYTES = 3000, 4 << 20  # where a ladder ends, unless it starts from the first point
_STRIDES, _SMALL_AXIS = 50, 64
_JUMPS = 3  # in a row towards one equality
_RANDOM_POINTS = 150
_WHOLE_GRID = 2500  # points


class Explorer:
    """A coverage-guided walk through the grid of sizes, which looks for launches that show new features.

    Five moves find different features:

    - a *window* of consecutive values meets every small remainder;
    - a *ladder* of doubling values crosses each threshold, be it on a size, a sum or a product;
    - *bisection* between two rungs finds where a feature begins;
    - *strides* of one of the kernel's divisors keep a seed's remainder, and meet what needs it on a later trip;
    - a *jump* extends the line through two differences of a comparison, to where they would be zero.

    A point with a new feature becomes a seed, from which the moves are made again along each axis. So does one that
    makes a new set of equalities true, which leads to faults that need several at once. `edges` collects the points on
    both sides of each threshold, and `rungs` those of the first ladders.
    """

    def __init__(self, prober: Prober, rng: Random) -> None:
        self._prober, self._grid, self._rng = prober, prober.grid, rng
        self._seen = {False: 0, True: 0}  # the features of accepted launches, and of refused ones
        self._equalities: set[int] = set()
        self._seeds: list[tuple[bool, int, int, Point]] = []
        self._seeds_to_stride: list[Point] = []
        self._lines: set[tuple[int, Point]] = set()
        self.edges: list[Point] = []
        self.rungs: list[Point] = []
        self.start = self._grid.first

    def run(self) -> None:
        grid, purse = self._grid, self._prober.purse
        with purse.budget(0.5):
            self._find_start()
        self._note(self._prober(self.start))
        for axes in [[axis] for axis in grid.axes] + [grid.axes] * (len(grid.axes) > 1):
            with purse.budget(1.2 / len(grid.axes)):
                self._climb(self.start, axes, is_short=False)
        for axis in grid.axes:
            with purse.budget(0.3):
                self._sweep(self.start, axis, FIRST_WINDOW)
        with purse.budget(3.0):
            self._grow()
        with purse.budget(1.5):
            self._stride_all()
        with purse.budget(0.6):
            for point in grid.ascending() if grid.count <= _WHOLE_GRID else ():
                self._note(self._prober(point))
            for _ in range(round(_RANDOM_POINTS * purse.effort) if grid.axes else 0):
                self._wander()
        with purse.budget(0.8):
            self._grow()

    def _find_start(self) -> None:
        """Goes from seed to seed, until the kernel's assertions accept one."""
        self._note(probe := self._prober.accepted(self.start, 0))
        while probe.is_refused and self._seeds:
            self._grow(limit=1)
            probe = min(self._prober.probes.values(), key=lambda each: (each.is_refused, each.point))
        self.start = probe.point

    def _note(self, probe: Probe) -> None:
        prober = self._prober
        new, equalities = probe.features & ~self._seen[probe.is_refused], probe.features & prober.equalities
        self._seen[probe.is_refused] |= probe.features
        if (new & ~prober.remainders or equalities not in self._equalities) and not probe.is_large:
            self._equalities.add(equalities)
            heappush(self._seeds, (probe.is_refused, -equalities.bit_count(), probe.work, probe.point))

    def _grow(self, limit: int = -1) -> None:
        while self._seeds and limit:
            limit, seed = limit - 1, heappop(self._seeds)[-1]
            for axis in self._grid.axes:
                self._sweep(seed, axis, _WINDOW)
                if (line := (axis, seed[:axis] + seed[axis + 1 :])) not in self._lines:
                    self._lines.add(line)
                    self._climb(seed, [axis], is_short=True)
            self._seeds_to_stride.append(seed)

    def _stride_all(self) -> None:
        """Strides from each seed, and from its twin that has the most of a small size, such as `blocks`."""
        grid, seen = self._grid, set()
        for seed in self._seeds_to_stride:
            if (equalities := self._prober(seed).features & self._prober.equalities) not in seen:
                seen.add(equalities)
                for axis in grid.axes:
                    ends = (moved(seed, k, grid.last[k]) for k in grid.axes if k != axis and grid.last[k] < _SMALL_AXIS)
                    for start, period in product((seed, *ends), self._prober.periods(seed, axis)):
                        self._stride(start, axis, period)

    def _stride(self, seed: Point, axis: int, period: int) -> None:
        """Goes a period at a time while launches are short, and in doubling steps after that."""
        count, below = 1, None
        while (position := seed[axis] + count * period) <= self._grid.last[axis]:
            self._note(probe := self._prober(moved(seed, axis, position)))
            if below and count.bit_count() == 1:
                self._jump(below, probe, axis)
            if probe.work > _SHORT_WORK or probe.nbytes > _SHORT_BYTES:
                return
            is_near = count < _STRIDES and probe.work < _SHORT_WORK // 10
            count, below = count + 1 if is_near else 1 << count.bit_length(), probe

    def _sweep(self, seed: Point, axis: int, count: int) -> None:
        """Large launches get a narrower window."""
        before = self._prober(seed)
        count = min(count, max(count * _SHORT_WORK // 8 // (before.work + 1), 4))
        for number, point in enumerate(self._prober.window(seed, axis, count)):
            probe = self._prober(point)
            self._note(probe)
            if number == 0:
                self._jump(before, probe, axis)

    def _climb(self, seed: Point, axes: Sequence[int], is_short: bool) -> None:
        below: Probe | None = None
        for point in self._grid.ladder(seed, axes):
            rung = self._prober.accepted(point, axes[0])
            if not is_short:
                self.rungs.append(rung.point)
            if below:
                self._bisect(below.point, rung)
                if len(axes) == 1:
                    self._jump(below, rung, axes[0])
            self._note(below := rung)
            if rung.is_large or (is_short and (rung.work > _SHORT_WORK or rung.nbytes > _SHORT_BYTES)):
                break

    def _bisect(self, low: Point, high: Probe) -> None:
        """Finds where each new feature of `high` begins. Remainders come and go, so they have no such place."""
        prober = self._prober
        while not high.is_refused and (new := high.features & ~self._seen[False] & ~prober.remainders):
            before, low = prober.boundary(low, high.point, lambda probe: probe.features & new)
            self.edges += [before, low]
            self._note(prober(before))
            self._note(prober(low))

    def _jump(self, first: Probe, second: Probe, axis: int) -> None:
        for miss in [miss for miss in second.misses if miss in first.misses]:
            self._close_in(miss, first, second, axis)

    def _close_in(self, miss: tuple[int, bool], a: Probe, b: Probe, axis: int) -> None:
        """The secant method, on one comparison that no launch has made equal."""
        grid, equal = self._grid, self._prober.bit((miss[0], 0))
        for _ in range(_JUMPS):
            near = [probe.misses.get(miss) or probe.misses.get((miss[0], not miss[1]), 0) for probe in (a, b)]
            x, y = grid.value(a.point, axis), grid.value(b.point, axis)
            if self._seen[False] & equal or not all(near) or near[0] == near[1]:
                return
            goal = y - near[1] * (y - x) // (near[1] - near[0])
            growth = abs(goal) / max(abs(y), 1)
            if not grid.values[axis][0] <= goal <= grid.values[axis][-1] or b.nbytes * growth > 16 * _SHORT_BYTES:
                return
            a, b = b, self._prober.accepted(grid.at_least(b.point, axis, goal), axis)
            self._note(b)

    def _wander(self) -> None:
        """Jumps from a random point, which finds equalities that no line through a seed can meet."""
        point, axis = self._grid.random(self._rng), self._rng.choice(self._grid.axes)
        if self._may_be_large(point):
            return
        probe = self._prober.accepted(point, axis)
        self._bisect(self.start, probe)
        self._note(probe)
        for following in self._grid.following(probe.point, axis, 1):
            self._jump(probe, self._prober(following), axis)

    def _may_be_large(self, point: Point) -> bool:
        """Whether the positions multiply to more than those of any short launch of the first ladders."""
        rungs = map(self._prober, self.rungs)
        short = [rung.point for rung in rungs if rung.work <= _SHORT_WORK and rung.nbytes <= _SHORT_BYTES]
        return volume(point) > max(map(volume, short), default=1)
