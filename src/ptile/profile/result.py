"""The `Profile` that users get: its figures, its text, and the files that it can be saved as."""

from __future__ import annotations

import copy
import html
import json
import math
import os
from collections import Counter
from pathlib import Path

import numpy as np

from ptile.check.report import Report
from ptile.errors import PtileError, call_site, printable
from ptile.files import write_whole
from ptile.ir.program import Program
from ptile.isa import costs
from ptile.machine.enums import Pipe
from ptile.profile import entries, page, perfetto
from ptile.profile.entries import CycleEntry as CycleEntry
from ptile.profile.events import Numbers
from ptile.profile.recorder import Recording
from ptile.profile.structs import TICKS

_SHOWN = 8
_SATURATED = 0.8  # a pipe that is busy for this share of the run is said to limit it
_NOTABLE = 0.1  # the share of the critical path from which a pipe is named
_JOBS = {
    "S": "scalar accesses",
    "MTE2": "loads from global memory",
    "MTE1": "moves into the cube's buffers",
    "M": "matrix products",
    "V": "vector work",
    "FIX": "moves out of the accumulator",
    "MTE3": "stores from the vector buffer",
}
_CAVEATS = {
    "a2a3": "These are estimates from upstream's cost model for A2A3. Nothing was measured on an NPU.",
    "a5": "These are estimates. Nothing was measured on an NPU. Only A5's vector costs are published: its transfers, "
    "cube, clock and core count are borrowed from A2A3.",
    "generic": "These are estimates with the costs of A2A3, which may not be able to run this generic kernel.",
}


class Profile:
    """The result of `Kernel.profile`: an estimate of how a launch would run on a device. Print it to read it.

    `cycles` is the length of the launch, and `limit` says in words what sets it. `busy` gives the share of that time
    for which each pipe works, averaged over the cores that use the pipe. Three lists hold a `CycleEntry` for each line:
    `critical_path` has the instructions that determine the length, `stalls` has the waits and barriers at which pipes
    stood still, those on the critical path first, and `needless` has the flags and barriers that order nothing.
    """

    def __init__(self, recording: Recording, source: Program) -> None:
        """`source` is the program without the flags that ptile added."""
        self._recording, program = recording, recording.launch.program
        self._report: Report | None = None
        events, path = recording.events, recording.path
        self.cycles: int = math.ceil(events.rows["done"][path[0]] / TICKS)
        # Blocks that run one after another on a core of the device count as one.
        on_device = np.arange(len(events.cores)) % (len(events.cores) // recording.launch.blocks * recording.concurrent)
        shares = self._busy_shares(on_device)
        self.busy = {str(pipe): sum(own) / max(len(own), 1) for pipe, own in shares.items()}
        self.critical_path = entries.path_entries(events, path)
        waits, removable = entries.WaitEntries(events, path, on_device, program), recording.verdicts.removable(source)
        self.stalls = waits.of(np.flatnonzero(events.stalls), {})
        is_idle = np.array([label.issue in removable and label.step is not None for label in events.labels])
        self.needless = waits.of(np.flatnonzero(is_idle[events.rows["label"]]), removable)
        self.limit = self._limit({str(pipe): max(own, default=0) for pipe, own in shares.items()})

    def _busy_shares(self, on_device: Numbers) -> dict[Pipe, list[float]]:
        """For each pipe, its busy share on each core that uses it."""
        shares = {}
        for pipe, ticks in zip(Pipe, self._recording.busy.T):
            cycles = np.bincount(on_device, np.maximum(ticks - 1, 0))[np.bincount(on_device, ticks) > 0] / TICKS
            shares[pipe] = (cycles / max(self.cycles, 1)).tolist()
        del shares[Pipe.ALL]
        return shares

    def _limit(self, peaks: dict[str, float]) -> str:
        """`peaks` has each pipe's busy share on the core where that is highest."""
        on_path: Counter[str] = Counter()
        for entry in self.critical_path:
            on_path[entry.pipe] += entry.cycles
        if not on_path or not any(peaks.values()):
            return "The kernel does no work that takes time."
        pipe = max(peaks, key=lambda name: (peaks[name] >= _SATURATED and on_path[name], peaks[name]))
        uneven = peaks[pipe] - self.busy[pipe] > _NOTABLE
        load = f"{peaks[pipe]:.0%} of the time" + f" on one core, and {self.busy[pipe]:.0%} on average" * uneven
        if peaks[pipe] >= _SATURATED and on_path[pipe]:
            top = next(entry for entry in self.critical_path if entry.pipe == pipe)
            name = f"{pipe} ({_JOBS[pipe]})" if pipe in _JOBS else pipe
            return (
                f"Limited by {name}, which is busy {load}. Its costliest line is the {top.instruction} at {top.place}."
            )
        parts = [f"{n / self.cycles:.0%} {name}" for name, n in on_path.most_common() if n >= _NOTABLE * self.cycles]
        text = f"Limited by pipes that wait for one another: the busiest, {pipe}, works {load}."
        text += f" The critical path is {', '.join(parts)}." * bool(parts)
        if self.stalls and (top := self.stalls[0]).critical:
            text += f" The costliest stall is at {top.place}, where {top.pipe} waits for {top.waits_for}."
        return text

    @property
    def seconds(self) -> float:
        """The estimated time of the launch."""
        return self.cycles / costs.CLOCK_HZ

    def with_findings(self, report: Report) -> Profile:
        """This profile with the findings of a `check` of the same launch. Its page marks them on the timeline."""
        if not isinstance(report, Report):
            message = f"with_findings takes a report, and got {type(report).__name__}"
            raise PtileError("operand", message, "pass what check() returns for the same arguments", call_site())
        marked = copy.copy(self)
        marked._report = report
        return marked

    def to_json(self) -> str:
        """The launch, its length, what limits it and every row of the three lists, as a JSON object."""
        launch = self._recording.launch
        head = {"kernel": launch.program.name, "target": launch.program.target.name, "blocks": launch.blocks}
        figures = {"cycles": self.cycles, "seconds": self.seconds, "limit": self.limit, "busy": self.busy}
        lists = {"critical_path": self.critical_path, "stalls": self.stalls, "needless": self.needless}
        rows = {name: [entry.to_dict() for entry in own] for name, own in lists.items()}
        checked = {} if self._report is None else {"check": self._report.to_dict()}
        return json.dumps({**head, **figures, **rows, **checked}, indent=2)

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
        title, caveat = self._heading()
        lines = [title, self.limit, caveat, "", "Busy"]
        lines += [
            f"  {pipe:<5}{share:>5.0%}  {'#' * round(share * 40)}".rstrip()
            for pipe, share in self.busy.items()
            if share
        ]
        for title, rows in self._tables().items():
            if not rows:
                continue
            lines += ["", f"{title} (cycles, times, pipe)"]
            for entry in rows[:_SHOWN]:
                lines.append(str(entry))
                if rows is self.stalls:
                    held = f"{entry.critical:,} cycle{'s' * (entry.critical > 1)}"
                    cost = f"holds up {held} of" if entry.critical else "is not on"
                    lines.append(f"{'':>29}waits for {entry.waits_for}; {cost} the critical path")
            if len(rows) > _SHOWN:
                lines.append(f"{'':>12} and {len(rows) - _SHOWN} more, which the page and the JSON list")
        return printable(lines) + ("" if self._report is None else f"\n\n{self._report}")

    def __repr__(self) -> str:
        return printable([f"<Profile of {self._heading()[0]}>"])

    def _page(self) -> str:
        title, caveat = self._heading()
        heading = {"title": title, "limit": self.limit, "caveat": caveat}
        return page.render(self._recording, heading, self.busy, self._tables(), self.cycles, self._report)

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
