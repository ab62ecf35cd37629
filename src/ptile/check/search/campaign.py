"""Chooses the launches that the checker sees, and finds the smallest for each fault."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, islice, zip_longest
from operator import or_
from random import Random

from ptile.check.checker import Limits
from ptile.check.report import Finding, Report
from ptile.check.search.explore import FIRST_WINDOW, Explorer
from ptile.check.search.probes import INSTRUCTION_PRICE, MOST_BYTES, Prepared, Probe, Prober, Purse, is_fault
from ptile.check.search.result import SearchResult, SizedFinding
from ptile.check.search.scout import Scout, is_assertion
from ptile.check.search.shrink import Descent
from ptile.check.search.space import Point, SizeGrid, volume
from ptile.errors import PtileError

_CHECK_PRICE, _CALL_PRICE = 2000, 150  # of a launch, and of each call of its kernel, whose shapes may be new
_SEAT_PRICE = 200  # of a core that takes turns, in one pass
_LINK_PRICE = 100_000  # of compiling a version's checker
_OBSERVED_PRICE, _COARSE_PRICE, _EXACT_PRICE = 100, 0.5, 2  # of a step
_BYTES_PER_PRICE = 400
_LONG = 1500  # steps. The check of a longer launch stops at its first error.
_WHOLE_GRID = 400  # points
_MIXED = 120  # launches that have no new feature, but a new mixture of them
_SCOUTED_REACH, _BLIND_REACH = 1100, 70


def _key(finding: Finding) -> Hashable:
    """What a fault keeps from one size to another."""
    return finding.kind, finding.severity, frozenset(finding.locations)


def _by_cost(probe: Probe) -> tuple[int, Point]:
    return probe.steps, probe.point


def _first_of_each(probes: Iterable[Probe], mask: int) -> list[Point]:
    """The first point with each set of the features in a mask."""
    found: dict[int, Point] = {}
    for probe in probes:
        found.setdefault(probe.features & mask, probe.point)
    return list(found.values())


class Campaign:
    """One search over the sizes of a kernel, which explores, checks and shrinks in stages.

    Each stage has a budget, in seconds of the estimated price.
    """

    def __init__(
        self, grid: SizeGrid, prepare: Callable[[dict[str, int]], Prepared | None], seed: int, effort: float
    ) -> None:
        self._grid, self._purse, self._rng = grid, Purse(effort), Random(seed)
        self._prober = Prober(grid, prepare, self._purse)
        self._verdicts: dict[Point, dict[Hashable, Finding]] = {}
        self._smallest: dict[Hashable, Point] = {}  # for each fault
        self._refused: set[Point] = set()  # by an assertion that the scout could not judge
        self._is_observed = False  # whether a long launch has needed the slow checker
        self._spent: Counter[Scout] = Counter()  # the steps that have been checked of each version
        self._sound: dict[Hashable, tuple[int, set[int]]] = {}  # for `_cleared`, after so many verdicts

    def status(self) -> str:
        faults = len(self._smallest)
        return f"{len(self._prober.probes):,} sizes followed, {len(self._verdicts):,} checked, {faults} found"

    def run(self, leads: Iterable[Point] = (), smallest: Sequence[Point] = ()) -> SearchResult:
        """`leads` are checked first. A fault that shows at one of `smallest` is known not to show below that."""
        self._check_all(smallest)
        shrunk = set(self._smallest)
        with self._purse.budget(1.5):
            self._check_all(leads)
        explorer = Explorer(self._prober, self._rng)
        explorer.run()
        probes = sorted((probe for probe in self._prober.probes.values() if not probe.is_refused), key=_by_cost)
        with self._purse.budget(2.0):
            self._check_all(self._with_new_features(probes, explorer))
        with self._purse.budget(1.5):
            self._check_all(self._with_old_features(probes, explorer))
        with self._purse.budget(1.0):
            self._check_all(self._largest(explorer.start))
        seconds = 2.0
        while pending := [key for key in self._smallest if key not in shrunk]:
            shrunk.add(key := min(pending, key=self._smallest.__getitem__))
            self._shrink(key, seconds)
            seconds *= 0.5
        return self._result()

    # Which launches to check

    def _with_new_features(self, probes: list[Probe], explorer: Explorer) -> list[Point]:
        """The cheapest launch with each feature, those at each threshold, and the rungs of the first ladders."""
        points, seen = {*explorer.edges, *explorer.rungs}, 0
        for probe in probes:
            if probe.features & ~seen:
                points.add(probe.point)
                seen |= probe.features
        return [probe.point for probe in probes if probe.point in points]

    def _with_old_features(self, probes: list[Probe], explorer: Explorer) -> Iterator[Point]:
        """Faults that need several features at once, or none, are looked for among short launches."""
        grid, count = self._grid, round(_MIXED * self._purse.effort)
        if grid.count <= _WHOLE_GRID * self._purse.effort:
            return grid.ascending()
        paths = _first_of_each(probes, ~self._prober.remainders)
        mixtures = _first_of_each((probe for probe in probes if probe.steps < _LONG), -1)
        kinds = [
            paths[: 2 * count],
            self._rng.sample(mixtures, min(count, len(mixtures))),
            *(self._prober.window(explorer.start, axis, FIRST_WINDOW) for axis in grid.axes),
        ]
        return (point for point in chain.from_iterable(zip_longest(*kinds)) if point)

    def _largest(self, start: Point) -> Iterator[Point]:
        """Goes on up the ladder of all sizes, past the launches that the scout can follow to their end."""
        for point in self._grid.ladder(start, self._grid.axes):
            probe = self._prober.accepted(point, 0)
            if self._price(probe) > self._purse.left or probe.nbytes > MOST_BYTES:
                return
            yield probe.point
            for axis in self._grid.axes:  # just past a power of two
                yield from self._grid.following(probe.point, axis, 1)

    # Checking

    def _steps(self, probe: Probe) -> float:
        """For a launch that the scout cut short, an estimate from the longest that it did not."""
        whole = (other for other in self._prober.probes.values() if not other.is_cut_short)
        longest = max(whole, key=_by_cost, default=probe) if probe.is_cut_short else probe
        return max(probe.steps, longest.steps * volume(probe.point) / volume(longest.point))

    def _price(self, probe: Probe, has_findings: bool | None = None) -> float:
        """Once one launch has had a finding, the next is likely to. A version's first launches are the observer's."""
        steps, price = self._steps(probe), _CHECK_PRICE + probe.nbytes / _BYTES_PER_PRICE
        price += _CALL_PRICE * min(len(probe.version.calls), steps) if probe.version else 0
        if probe.version and len(self._spent) > (probe.version in self._spent):  # the first version is free
            price += INSTRUCTION_PRICE * len(probe.version.calls) * (probe.version not in self._spent)
            left = max(probe.version.allowance - self._spent[probe.version], 0)
            price += min(steps, left) * _OBSERVED_PRICE + _LINK_PRICE * (0 < left < steps)
        is_exact = bool(self._smallest) if has_findings is None else has_findings
        price += probe.seats * _SEAT_PRICE * (4 if is_exact else 1)
        return price + steps * (_OBSERVED_PRICE if self._is_observed else _EXACT_PRICE if is_exact else _COARSE_PRICE)

    def _check_all(self, points: Iterable[Point]) -> None:
        for probe in map(self._prober, points):
            if not probe.is_refused and (self._price(probe) <= self._purse.left or not self._verdicts):
                self._faults(probe)

    def _faults(self, probe: Probe) -> dict[Hashable, Finding]:
        point = probe.point
        if point not in self._verdicts and point not in self._refused:
            self._purse.require()
            report, is_past = (
                self._check(probe),
                probe.version is not None and probe.steps > 3 * probe.version.allowance,
            )
            # Which checker takes a short launch depends on earlier checks, and the search must not.
            self._is_observed |= report.observed_because is not None and is_past
            self._purse.left -= self._price(probe, bool(report.findings))
            self._spent.update({probe.version: probe.steps + 1} if probe.version else {})
            if any(is_assertion(finding.message) for finding in report.findings):
                self._refused.add(point)
                return {}
            self._verdicts[point] = {_key(finding): finding for finding in reversed(report.findings)}
            for key in self._verdicts[point]:
                self._smallest[key] = min(self._smallest.get(key, point), point)
        return self._verdicts.get(point, {})

    def _check(self, probe: Probe) -> Report:
        try:
            prepared = self._prober.prepare(self._grid.sizes(probe.point))
            if prepared is None:
                raise PtileError("operand", "make_args refuses sizes that it accepted", "let it depend on them alone")
            return prepared.check(Limits(stop_at_error=probe.steps > _LONG))
        except PtileError as error:
            if not is_fault(error):
                raise
            return Report([Finding.of(error)])

    # Shrinking

    def _shrink(self, key: Hashable, seconds: float) -> None:
        """A check is slow, so the features lead the way, and checks without them come last."""

        def fails(probe: Probe) -> bool:
            return key in self._faults(probe)

        def descend(holds: Callable[[Probe], object], reach: int) -> None:
            Descent(self._prober, self._smallest[key], holds, round(reach * self._purse.effort)).run()

        with self._purse.budget(seconds / 2):
            self._follow_suspects(key)
        with self._purse.budget(seconds / 2):
            descend(lambda probe: self._is_plausible(key, probe) and fails(probe), _SCOUTED_REACH)
        with self._purse.budget(seconds / 2):
            descend(fails, _BLIND_REACH)

    def _cleared(self, key: Hashable) -> set[int]:
        """The features of each launch that had no such fault, and no other error that might have hidden it."""
        count, cleared = self._sound.get(key, (0, set()))
        for point, faults in islice(self._verdicts.items(), count, None) if count < len(self._verdicts) else ():
            if key not in faults and not any(finding.severity == "error" for finding in faults.values()):
                cleared.add(self._prober(point).features)
        self._sound[key] = len(self._verdicts), cleared
        return cleared

    def _follow_suspects(self, key: Hashable) -> None:
        """Checks the least launch that has a feature which only failing launches have had, until that is the best."""
        tried = 0
        while True:
            best = self._prober(self._smallest[key])
            suspects = best.features & ~reduce(or_, self._cleared(key), tried)
            descent = Descent(self._prober, best.point, partial(_has_any, suspects), _BLIND_REACH)
            if suspects:
                with self._purse.budget(0.5):
                    descent.run()
            if descent.point == best.point:
                return
            if key not in self._faults(least := self._prober(descent.point)):
                tried |= least.features

    def _is_plausible(self, key: Hashable, probe: Probe) -> bool:
        """False if a sound launch had all the features that this one shares with the smallest that fails."""
        shared = probe.features & self._prober(self._smallest[key]).features
        return all(shared & ~features for features in self._cleared(key))

    def _result(self) -> SearchResult:
        sizes, probes = self._grid.sizes, self._prober.probes
        refused = len(self._refused) + sum(probe.is_refused for probe in probes.values())
        if not self._verdicts:
            message = f"assertions refused all the {refused:,} sizes that were tried"
            raise PtileError("operand", message, "give ranges whose first values and steps satisfy them")
        found = [(self._verdicts[point][key], point) for key, point in self._smallest.items()]
        found.sort(key=lambda pair: (pair[0].severity != "error", pair[1]))
        longest = max(self._verdicts, key=lambda point: (self._steps(probes[point]), probes[point].nbytes, point))
        return SearchResult(
            [SizedFinding(sizes(point), finding) for finding, point in found],
            len(self._verdicts),
            self._grid.count,
            refused,
            sizes(longest),
        )


def _has_any(features: int, probe: Probe) -> bool:
    return bool(probe.features & features)
