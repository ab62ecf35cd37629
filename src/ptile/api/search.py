"""`Kernel.search`: turns sizes into launches, for the search in `check/search/`."""

from __future__ import annotations

import inspect
import math
import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ptile.api.compiled import Compiled, check_count
from ptile.api.constant_sizes import Arguments, generalised, likely_sizes, varying_constants
from ptile.api.python_kernel import PythonKernel
from ptile.check import Finding, Report
from ptile.check.checker import Limits
from ptile.check.coverage import unreached
from ptile.check.search.campaign import Campaign
from ptile.check.search.probes import Prepared
from ptile.check.search.result import SearchResult, spelled
from ptile.check.search.space import Point, SizeGrid
from ptile.errors import Location, PtileError
from ptile.ir.program import Stmt
from ptile.machine.targets import Target
from ptile.progress import progress
from ptile.runtime.launch import Launch

if TYPE_CHECKING:
    from ptile.api.kernel import Kernel

_SHARE_AFTER_GENERAL = 0.2  # of the effort, for a kernel's own versions once its general form has led the way


class Launches:
    """Makes a kernel's launch for given sizes, and remembers which statements the checks of those have run."""

    def __init__(self, kernel: Kernel, make_args: Callable[..., Any], names: list[str], target: str | None) -> None:
        self.kernel, self._make_args, self._target = kernel, make_args, target
        self._executed: dict[Compiled, set[Stmt]] = defaultdict(set)
        self.accepted: dict[object, Finding] = {}
        if not callable(make_args):
            raise PtileError("operand", f"{make_args!r:.60} is not a function", "pass one from sizes to arguments")
        self._names = [name for name in names if name != "blocks"]
        with suppress(ValueError):  # some built-in functions have no signature
            signature = inspect.signature(make_args)
            self._names += ["blocks"] * ("blocks" in signature.parameters)
            try:
                signature.bind(**dict.fromkeys(self._names))
            except TypeError as error:
                message = f"make_args does not take the sizes ({', '.join(self._names)}): {error}"
                raise PtileError("operand", message, "give one range for each of its parameters") from None

    def of(self, kernel: Kernel) -> Launches:
        """Those of another form of the kernel. What they run counts as reached."""
        other = copy(self)
        other.kernel = kernel
        return other

    def arguments(self, sizes: dict[str, int]) -> Arguments | None:
        """None if `make_args` refuses the sizes."""
        known = {"blocks": 1} | sizes
        try:
            given = self._make_args(**{name: known[name] for name in self._names})
        except AssertionError:
            return None
        except Exception as error:
            error.add_note(f"in make_args, with {spelled(sizes)}")
            raise
        if not isinstance(given, tuple | list | Mapping):
            message = f"make_args returned a {type(given).__name__}"
            raise PtileError("operand", message, "return the kernel's arguments as a tuple, or as a dict by name")
        return ((), given) if isinstance(given, Mapping) else (given, {})

    def __call__(self, sizes: dict[str, int]) -> Prepared | None:
        if (arguments := self.arguments(sizes)) is None:
            return None
        compiled, launch = self.kernel._launch(*arguments, sizes.get("blocks", 1), self._target)
        return Prepared(compiled.lowered, launch, partial(self._check, compiled, launch))

    def _check(self, compiled: Compiled, launch: Launch, limits: Limits) -> Report:
        report, executed = self.kernel._judged(compiled, launch, False, (), limits)
        self._executed[compiled] |= executed
        self.accepted |= {(finding.kind, *finding.locations): finding for finding in report.accepted}
        return report

    def idle_comments(self) -> list[Finding]:
        """A warning for each `ptile: ignore` that accepted nothing in any launch."""
        report = Report(self.accepted.values())
        places = (stmt.location for executed in self._executed.values() for stmt in executed)
        report.warn_of_idle_comments(filter(None, places))
        return report.findings

    def unreached(self) -> list[Location]:
        """The instructions that no launch ran, in any version of the kernel."""
        if not (versions := list(self._executed)):
            return []
        source = replace(versions[0].program, body=tuple(stmt for each in versions for stmt in each.program.body))
        lowered = [part for each in versions for part in each.synced.lowered]
        return unreached(source, lowered, set().union(*self._executed.values()), self.kernel._skipped(source.target))


def _run(campaign: Campaign, leads: Iterable[Point] = (), smallest: Sequence[Point] = ()) -> SearchResult:
    with progress("searching", campaign.status):
        return campaign.run(leads, smallest)


def _searched(grid: SizeGrid, launches: Launches, seed: int, effort: float, target: Target) -> SearchResult:
    """If sizes are compile-time values, few launches can be afforded, so other means say which to begin with."""
    kernel = launches.kernel
    if not (isinstance(kernel, PythonKernel) and any(is_const for _, is_const in kernel._parameters)):
        return _run(Campaign(grid, launches, seed, effort))
    samples = (given for point in grid.small_points() if (given := launches.arguments(grid.sizes(point))))
    sample = next(samples, ((), {}))
    names = varying_constants(kernel, samples)
    if general := generalised(kernel, names, sample, target):
        smallest = []
        with suppress(PtileError):  # the kernel itself will show whether that is its own
            found = _run(Campaign(grid, launches.of(general), seed, effort))
            smallest = [grid.point(sizes) for sizes, _ in found.faults]
        return _run(Campaign(grid, launches, seed, effort * _SHARE_AFTER_GENERAL), smallest=smallest)
    sizes = likely_sizes(kernel) if names else ()
    leads = (grid.at_least(grid.first, axis, size) for size in sizes for axis in grid.axes if size in grid.values[axis])
    return _run(Campaign(grid, launches, seed, effort), leads)


def search(
    kernel: Kernel,
    make_args: Callable[..., Any],
    ranges: Mapping[str, object],
    target: str | None,
    seed: int,
    effort: float,
) -> SearchResult:
    if not ranges:
        raise PtileError("operand", "there is no size to search over", "add a range, as in n=range(1, 1000)")
    if not isinstance(seed, numbers.Integral):
        raise PtileError("operand", f"seed={seed!r:.60} is not an integer", "`seed` cannot be the name of a size")
    if not (isinstance(effort, int | float) and 0 < effort < math.inf):
        raise PtileError("operand", f"effort={effort!r:.60} is not a positive number", "use 1, or 10 to look harder")
    grid = SizeGrid(dict(sorted(ranges.items(), key=lambda item: item[0] == "blocks")))
    for end in (grid.first, grid.last):
        check_count("blocks", grid.sizes(end).get("blocks", 1))
    launches = Launches(kernel, make_args, grid.names, target)
    result = _searched(grid, launches, int(seed), effort, kernel._target_for(target))
    result.unreached, result.ordering_judged = launches.unreached(), kernel._ships_its_flags
    result.accepted = list(launches.accepted.values())
    result.idle_comments = launches.idle_comments() if result.ok else []
    return result
