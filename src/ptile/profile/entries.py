"""The rows of a profile's tables."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from ptile.errors import Location, printable, worded
from ptile.ir.program import Program
from ptile.ir.steps import ExpandedCall
from ptile.profile import waits
from ptile.profile.events import TimedEvent
from ptile.runtime.scheduler import CoreId

_Row = tuple[Location | None, str, str]  # a line, an instruction and a pipe


class CycleEntry(NamedTuple):
    """A row of a profile: the `cycles` that the `instruction` at `location` accounts for on its `pipe`, over `times`
    runs.

    A stall says what it `waits_for`, and in `critical` how many cycles of the critical path it held up.
    """

    location: Location | None
    instruction: str
    pipe: str
    cycles: int
    times: int
    waits_for: str = ""
    critical: int = 0

    @property
    def place(self) -> str:
        """The name of the file, without its folder, and the line."""
        return f"{os.path.basename(self.location.file)}:{self.location.line}" if self.location else ""

    def to_dict(self) -> dict[str, Any]:
        """The row as plain data, as it appears in `Profile.to_json`."""
        place = self.location and {"file": self.location.file, "line": self.location.line, "source": self.location.text}
        return self._asdict() | {"location": place}

    def __str__(self) -> str:
        figures = f"{self.cycles:>12,} {self.times:>7,}x  {self.pipe:<4}"
        source = self.location.text if self.location else ""
        return printable([f"{figures}  {self.instruction:<14} {self.place}  {source}".rstrip()])


def _rows(events: Iterable[TimedEvent], places: Mapping[ExpandedCall, Location]) -> dict[_Row, list[TimedEvent]]:
    """`places` stand in for the instructions' own locations."""
    by_issue: dict[tuple[ExpandedCall | None, str], list[TimedEvent]] = defaultdict(list)
    for event in events:
        by_issue[event.issue, event.pipe].append(event)
    rows: dict[_Row, list[TimedEvent]] = defaultdict(list)
    for (issue, pipe), own in by_issue.items():
        if issue:
            place = places.get(issue, issue.location)
            rows[place, worded(issue.call.op, place), str(pipe)] += own
    return rows


def _runs(events: Iterable[TimedEvent]) -> int:
    """How often their instructions ran. One run may have several events, but has only one for each of its steps."""
    most: dict[Hashable, int] = defaultdict(int)
    for (issue, _), count in Counter(map(attrgetter("issue", "step"), events)).items():
        most[issue] = max(most[issue], count)
    return sum(most.values())


def critical_path(last: TimedEvent) -> dict[TimedEvent, float]:
    """The chain of causes from the last event back to the first, each with the cycles that it adds."""
    path: dict[TimedEvent, float] = {}
    event: TimedEvent | None = last
    until = last.done
    while event:
        path[event], until, event = until - event.start, event.start, event.cause
    return path


def path_entries(path: Mapping[TimedEvent, float]) -> list[CycleEntry]:
    """The path may hold most of a run's events, so it is read only once."""
    shares: dict[tuple[ExpandedCall | None, str, object], list[float]] = defaultdict(list)
    for event, share in path.items():
        shares[event.issue, event.pipe, event.step].append(share)
    cycles: dict[_Row, float] = defaultdict(float)
    runs: dict[_Row, Counter[ExpandedCall]] = defaultdict(Counter)
    for (issue, pipe, _), own in shares.items():
        if issue:
            row = issue.location, worded(issue.call.op, issue.location), str(pipe)
            cycles[row], runs[row][issue] = cycles[row] + sum(own), max(runs[row][issue], len(own))
    entries = (CycleEntry(*row, round(cycles[row]), runs[row].total()) for row in cycles)
    return sorted(entries, key=lambda entry: -entry.cycles)


def held_up(path: Mapping[TimedEvent, float]) -> dict[TimedEvent, float]:
    """For each stall on the critical path, the cycles that it keeps from overlapping.

    The stalls cut the path into stretches. Without a stall, the stretches before and after it could run side by side,
    which saves the shorter of them, and no more than the stall lasted. So a pipe that idles for the whole run and then
    does one store is charged with that store at most.
    """
    stalls, stretches = [], [0.0]
    for event, share in path.items():
        stretches[-1] += share
        if event.stall:
            stalls.append(event)
            stretches.append(0.0)
    return {event: min(event.stall, *sides) for event, sides in zip(stalls, pairwise(stretches))}


def wait_entries(
    by_core: Mapping[CoreId, list[TimedEvent]],
    held: Mapping[TimedEvent, float],
    program: Program,
    places: Mapping[ExpandedCall, Location],
) -> list[CycleEntry]:
    """Rows for flags and barriers. Each has the figures of the core that stood still longest there."""
    longest: dict[_Row, tuple[CycleEntry, CoreId, list[TimedEvent]]] = {}
    for core, events in by_core.items():
        for row, own in _rows(events, places).items():
            entry = CycleEntry(*row, round(sum(map(attrgetter("stall"), own))), _runs(own))
            if row not in longest or entry.cycles > longest[row][0].cycles:
                longest[row] = entry, core, own
    critical, entries = _rows(held, places), []
    for row, (entry, core, own) in longest.items():
        steps = {event.step: event for event in own if event.kind != "set"}
        ids = {event.flag for event in own}
        subjects = dict.fromkeys(waits.subject(event, core.kind, program, ids) for event in steps.values())
        cycles = round(sum(held[event] for event in critical.get(row, ())))
        entries.append(entry._replace(waits_for=" or ".join(subjects), critical=cycles))
    return sorted(entries, key=lambda entry: (-entry.critical, -entry.cycles))
