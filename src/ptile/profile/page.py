"""A profile as one HTML file. All of the user's text travels as JSON, and the page's script shows it only as text."""

from __future__ import annotations

import json
import linecache
from collections.abc import Collection, Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

from ptile.errors import Location, worded
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import SECOND_VEC
from ptile.profile.events import TimedEvent
from ptile.profile.recorder import Recording
from ptile.profile.timeline import Timeline

if TYPE_CHECKING:
    from ptile.profile.result import CycleEntry

MAX_EVENTS = 500_000  # later cores, and then later events, are left out of the timeline
MAX_CORES = 144
_CONTEXT = 12  # lines of source around those that the profile names
_KINDS = {"work": 0, "set": 1, "wait": 2, "barrier": 3}
_ORDER = (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.V, Pipe.FIX, Pipe.MTE3)  # as data flows


class _Sites:
    """Numbers the instructions of the source, and collects the lines around them."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[Location | None, str], int] = {}

    def number(self, location: Location | None, instruction: str) -> int:
        return self.numbers.setdefault((location, instruction), len(self.numbers))

    def data(self) -> dict[str, Any]:
        files: dict[str, dict[int, str]] = {}
        for location, _ in self.numbers:
            if location:
                lines, shown = linecache.getlines(location.file), files.setdefault(location.file, {})
                for line in range(max(location.line - _CONTEXT, 1), min(location.line + _CONTEXT, len(lines)) + 1):
                    shown[line] = lines[line - 1].rstrip()
        sites = [[name, place.file if place else "", place.line if place else 0] for place, name in self.numbers]
        return {"sites": sites, "files": [[name, sorted(lines.items())] for name, lines in files.items()]}


def _timeline(cores: list[Timeline], sites: _Sites, critical: Collection[TimedEvent]) -> dict[str, Any]:
    lanes: list[dict[str, Any]] = []
    lane_of: dict[TimedEvent, int] = {}
    for core in cores[:MAX_CORES]:
        events = [event for event in core.events if event.issue][: MAX_EVENTS - len(lane_of)]
        for pipe in _ORDER:
            flat: list[float] = []
            for event in events:
                if event.pipe == pipe and event.issue:
                    begin, end = (event.start, event.done) if event.kind == "work" else (event.ready, event.free)
                    site = sites.number(event.issue.location, worded(event.issue.call.op, event.issue.location))
                    flat += (
                        round(begin),
                        round(end) - round(begin),
                        site,
                        _KINDS[event.kind] + 4 * (event in critical),
                    )
                    lane_of[event] = len(lanes)
            if flat:
                lanes.append({"core": str(core.who), "pipe": pipe, "events": flat})
    arrows = [
        [round(event.start), lane, round(source.done), lane_of[source]]
        for event, lane in lane_of.items()
        for source in (event.sources or () if event.kind == "wait" else ())
        if source in lane_of
    ]
    left_out = sum(len(core.events) - 2 for core in cores) - len(lane_of)
    return {"lanes": lanes, "arrows": sorted(arrows), "leftOut": left_out}


def _buffers(recording: Recording, sites: _Sites) -> list[dict[str, Any]]:
    program = recording.launch.program
    buffers: dict[str, dict[str, Any]] = {}
    for core in recording.cores:
        for (space, number), uses in core.uses.items():
            loc = TileType.Vec if space == SECOND_VEC else TileType(space)
            second = space == SECOND_VEC or core.who.subblock
            name = f"Vec of AIV{int(second)}" if loc == TileType.Vec and core.who.kind else str(loc)
            capacity = program.target.capacity[loc] if program.target.is_device else 0
            tile = program.tiles[number]
            buffers.setdefault(name, {"name": name, "capacity": capacity, "tiles": []})["tiles"] += [
                [
                    tile.name,
                    use.low,
                    use.high,
                    use.first.start,
                    use.last.done,
                    sites.number(tile.location, str(tile.spec)),
                ]
                for use in uses
            ]
    return list(buffers.values())


def render(
    recording: Recording,
    heading: tuple[str, str],
    busy: Mapping[str, float],
    tables: Mapping[str, list[CycleEntry]],
    critical: Collection[TimedEvent],
) -> str:
    sites = _Sites()
    data = {
        "title": heading[0],
        "caveat": heading[1],
        "cycles": max(core.events[-1].done for core in recording.cores),
        "busy": [[pipe, busy[pipe]] for pipe in _ORDER if busy[pipe]],
        "tables": [
            [title, [[sites.number(e.location, e.instruction), e.pipe, e.cycles, e.times] for e in entries]]
            for title, entries in tables.items()
        ],
        "buffers": _buffers(recording, sites),
        **_timeline(recording.cores, sites, critical),
    }
    text = json.dumps(data | sites.data(), separators=(",", ":")).replace("<", "\\u003c")  # so no text ends the script
    template, script = (
        resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.js")
    )
    return template.replace("/*SCRIPT*/", script).replace("/*DATA*/", text)
