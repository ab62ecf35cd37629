"""The rows of a profile's tables."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ptile.errors import Location, printable, worded
from ptile.ir.program import Program
from ptile.ir.steps import ExpandedCall
from ptile.profile import waits
from ptile.profile.events import Events, Numbers, groups
from ptile.profile.structs import PIPES, SETS, TICKS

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


class _Tally(NamedTuple):
    """Some events that have one label: the `first` of them, how many they are, and the ticks that they account for."""

    first: int
    times: int
    ticks: float


def _tallies(numbers: Numbers, ticks: Numbers, *columns: Numbers) -> Iterator[_Tally]:
    firsts, group = groups(*columns)
    return map(_Tally, numbers[firsts].tolist(), np.bincount(group).tolist(), np.bincount(group, ticks).tolist())


def _rows(
    events: Events, tallies: Iterable[_Tally], places: Mapping[ExpandedCall, Location]
) -> dict[_Row, list[_Tally]]:
    """`places` stand in for the instructions' own locations."""
    rows: dict[_Row, list[_Tally]] = defaultdict(list)
    for tally in tallies:
        if issue := events.source(tally.first).issue:
            place = places.get(issue, issue.location)
            rows[place, worded(issue.call.op, place), str(events.pipe(tally.first))].append(tally)
    return rows


def _entry(events: Events, row: _Row, tallies: list[_Tally]) -> CycleEntry:
    """One run of an instruction may have several events, but has only one for each of its steps."""
    counts: Counter[Hashable] = Counter()
    runs: Counter[ExpandedCall | None] = Counter()
    for tally in tallies:
        source = events.source(tally.first)
        counts[source.issue, source.step] += tally.times
        runs[source.issue] = max(runs[source.issue], counts[source.issue, source.step])
    return CycleEntry(*row, round(sum(tally.ticks for tally in tallies) / TICKS), runs.total())


def _shares(events: Events, path: Numbers) -> Numbers:
    """The ticks that each event adds to the critical path, which runs from the last event back to the first."""
    return -np.diff(events.rows["start"][path], prepend=events.rows["done"][path[0]])


def path_entries(events: Events, path: Numbers) -> list[CycleEntry]:
    rows = _rows(events, _tallies(path, _shares(events, path), events.rows["label"][path]), {})
    return sorted((_entry(events, *each) for each in rows.items()), key=lambda entry: -entry.cycles)


def _held_up(events: Events, path: Numbers) -> list[_Tally]:
    """For the stalls on the critical path, the ticks that they keep from overlapping.

    The stalls cut the path into stretches. Without a stall, the stretches before and after it could run side by side,
    which saves the shorter of them, and no more than the stall lasted. So a pipe that idles for the whole run and then
    does one store is charged with that store at most.
    """
    stalls, reached = events.stalls[path], np.cumsum(_shares(events, path))
    cuts = np.flatnonzero(stalls)
    stretches = np.diff(reached[cuts], prepend=0, append=reached[-1])
    held = np.minimum(stalls[cuts], np.minimum(stretches[:-1], stretches[1:]))
    return list(_tallies(path[cuts], held, events.rows["label"][path[cuts]]))


class WaitEntries:
    """Makes the rows of a profile that stand for flags and barriers.

    `on_device` has the core of the device on which each of the launch's runs.
    """

    def __init__(self, events: Events, path: Numbers, on_device: Numbers, program: Program) -> None:
        self._events, self._on_device, self._program, self._held = events, on_device, program, _held_up(events, path)

    def of(self, numbers: Numbers, places: Mapping[ExpandedCall, Location]) -> list[CycleEntry]:
        """Each row has the figures of the core that stood still longest there."""
        events, table = self._events, self._events.rows
        cores, by_core = self._on_device[table["lane"][numbers] // PIPES], defaultdict(list)
        for tally in _tallies(numbers, events.stalls[numbers], cores, table["label"][numbers], table["flag"][numbers]):
            by_core[self._on_device[table["lane"][tally.first] // PIPES]].append(tally)
        longest: dict[_Row, tuple[CycleEntry, list[_Tally]]] = {}
        for core in sorted(by_core):
            for row, own in _rows(events, by_core[core], places).items():
                entry = _entry(events, row, own)
                if row not in longest or entry.cycles > longest[row][0].cycles:
                    longest[row] = entry, own
        critical, entries = _rows(events, self._held, places), []
        for row, (entry, own) in longest.items():
            ids = {int(table["flag"][tally.first]) for tally in own}
            waiting = (tally.first for tally in own if table["sort"][tally.first] != SETS)
            subjects = dict.fromkeys(waits.subject(events, number, self._program, ids) for number in waiting)
            cycles = round(sum(tally.ticks for tally in critical.get(row, ())) / TICKS)
            entries.append(entry._replace(waits_for=" or ".join(subjects), critical=cycles))
        return sorted(entries, key=lambda entry: (-entry.critical, -entry.cycles))
