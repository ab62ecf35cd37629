"""What a profile says."""

from __future__ import annotations

import html
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ptile.errors import Location, PtileError, call_site, printable, worded
from ptile.files import write_whole
from ptile.ir.program import Program
from ptile.ir.steps import ExpandedCall
from ptile.isa import costs
from ptile.machine.enums import Pipe
from ptile.profile import page, perfetto
from ptile.profile.events import TimedEvent
from ptile.profile.recorder import Recording

_SHOWN = 8
_CAVEATS = {
    "a2a3": "These are estimates from upstream's cost model for A2A3. Nothing was measured on an NPU.",
    "a5": "These are estimates. Nothing was measured on an NPU. Only A5's vector costs are published: its transfers, "
    "cube, clock and core count are borrowed from A2A3.",
    "generic": "These are estimates with the costs of A2A3, which may not be able to run this generic kernel.",
}


class CycleEntry(NamedTuple):
    """A row of a profile: the `cycles` that the `instruction` at `location` accounts for on its `pipe`, over `times`
    runs.
    """

    location: Location | None
    instruction: str
    pipe: str
    cycles: int
    times: int

    def __str__(self) -> str:
        place = (
            f"{os.path.basename(self.location.file)}:{self.location.line}  {self.location.text}"
            if self.location
            else ""
        )
        figures = f"{self.cycles:>12,} {self.times:>7,}x  {self.pipe:<4}"
        return printable([f"{figures}  {self.instruction:<14} {place}".rstrip()])


def _entries(
    shares: Iterable[tuple[TimedEvent, float]], places: Mapping[ExpandedCall, Location] | None = None
) -> list[CycleEntry]:
    """`places` stand in for the instructions' own locations."""
    by_issue: dict[tuple[ExpandedCall | None, Pipe], list[float]] = defaultdict(list)
    for event, share in shares:
        by_issue[event.issue, event.pipe].append(share)
    cycles: dict[tuple[Location | None, str, str], float] = defaultdict(float)
    times: Counter[tuple[Location | None, str, str]] = Counter()
    for (issue, pipe), own in by_issue.items():
        if issue:
            key = places[issue] if places else issue.location, issue.call.op, str(pipe)
            cycles[key] += sum(own)
            times[key] += len(own)
    entries = (CycleEntry(k[0], worded(k[1], k[0]), k[2], round(cycles[k]), times[k]) for k in cycles)
    return sorted(entries, key=lambda entry: -entry.cycles)


class Profile:
    """The result of `Kernel.profile`: an estimate of how a launch would run on a device. Print it to read it.

    `cycles` is the length of the launch. `busy` gives the share of that time for which each pipe works, averaged over
    the cores that use the pipe. Three lists hold a `CycleEntry` for each line: `critical_path` has the instructions
    that determine the length, `stalls` has the waits and barriers at which pipes stood still, and `needless` has the
    flags and barriers that order nothing.
    """

    def __init__(self, recording: Recording, source: Program) -> None:
        """`source` is the program without the flags that ptile added."""
        self._recording = recording
        last = max((core.events[-1] for core in recording.cores), key=lambda event: event.done)
        self.cycles = math.ceil(last.done)
        self.busy = self._busy_shares()
        self._critical: dict[TimedEvent, float] = {}
        event: TimedEvent | None = last
        until = last.done
        while event:
            self._critical[event], until, event = until - event.start, event.start, event.cause
        self.critical_path = _entries(self._critical.items())
        orders = [e for core in recording.cores for e in core.events if e.kind != "work"]
        self.stalls = _entries((e, e.start - e.ready) for e in orders if e.start > e.ready and e.stall)
        removable = recording.verdicts.removable(source)
        self.needless = _entries(
            ((e, e.stall) for e in (orders if removable else ()) if e.issue in removable), removable
        )

    def _busy_shares(self) -> dict[str, float]:
        cycles: dict[Pipe, float] = dict.fromkeys((pipe for pipe in Pipe if pipe != Pipe.ALL), 0.0)
        users: dict[Pipe, set[object]] = defaultdict(set)
        for core in self._recording.cores:
            covered: dict[Pipe, float] = defaultdict(float)
            for event in core.events:
                if event.kind == "work" and event.done > covered[event.pipe]:
                    cycles[event.pipe] += event.done - max(event.start, covered[event.pipe])
                    covered[event.pipe] = event.done
            for pipe in covered:
                users[pipe].add(core.who._replace(block=core.who.block % self._recording.concurrent))
        return {str(pipe): busy / max(self.cycles * len(users[pipe]), 1) for pipe, busy in cycles.items()}

    @property
    def seconds(self) -> float:
        """The estimated time of the launch."""
        return self.cycles / costs.CLOCK_HZ

    def _heading(self) -> tuple[str, str]:
        launch = self._recording.launch
        program, blocks = launch.program, f"{launch.blocks} block{'s' * (launch.blocks > 1)}"
        title = (
            f"{program.name} on {program.target}, {blocks}: about {self.cycles:,} cycles ({self.seconds * 1e6:,.1f} us)"
        )
        return title, _CAVEATS[program.target.name]

    def _tables(self) -> dict[str, list[CycleEntry]]:
        return {"Critical path": self.critical_path, "Stalls": self.stalls, "Orders nothing": self.needless}

    def __str__(self) -> str:
        lines = [*self._heading(), "", "Busy"]
        lines += [
            f"  {pipe:<5}{share:>5.0%}  {'#' * round(share * 40)}".rstrip()
            for pipe, share in self.busy.items()
            if share
        ]
        for title, entries in self._tables().items():
            if entries:
                lines += ["", f"{title} (cycles, times, pipe)", *map(str, entries[:_SHOWN])]
                lines += [f"{'':>12} and {len(entries) - _SHOWN} more"] * (len(entries) > _SHOWN)
        return printable(lines)

    def __repr__(self) -> str:
        return printable([f"<Profile of {self._heading()[0]}>"])

    def _page(self) -> str:
        return page.render(self._recording, self._heading(), self.busy, self._tables(), self._critical.keys())

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:760px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self._page())}"></iframe>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Perfetto trace to a `.json` file, or a page that works offline to an `.html` file."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".json", ".html"):
            raise PtileError(
                "operand", f"a profile cannot be saved as {path}", "end the name in .json or .html", call_site()
            )
        write_whole(Path(path), (self._page() if suffix == ".html" else perfetto.render(self._recording)).encode())
