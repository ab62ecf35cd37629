"""A timeline in the JSON trace format that Perfetto opens: a process for each core, and a thread for each pipe."""

import json
from collections.abc import Iterator
from typing import Any

from ptile.errors import worded
from ptile.isa import costs
from ptile.machine.enums import Pipe
from ptile.profile.events import TimedEvent
from ptile.profile.recorder import Recording

_THREADS = {pipe: number for number, pipe in enumerate(Pipe, 1)}


def _microseconds(cycles: float) -> float:
    return round(cycles / costs.CLOCK_HZ * 1e6, 5)


def _span(event: TimedEvent, following: TimedEvent | None) -> tuple[float, float]:
    """Slices of one thread may not overlap, so a transfer's latency ends where the next event begins."""
    start = event.start if event.kind == "work" else event.ready
    end = event.done if event.kind == "work" else event.free
    return start, min(end, _span(following, None)[0]) if following else end


def _records(recording: Recording) -> Iterator[dict[str, Any]]:
    anchors: dict[TimedEvent, dict[str, Any]] = {}
    for process, core in enumerate(recording.cores, 1):
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": str(core.who)}}
        following = {event.previous: event for event in core.events}
        for pipe in dict.fromkeys(event.pipe for event in core.events if event.issue):
            yield {"ph": "M", "name": "thread_name", "pid": process, "tid": _THREADS[pipe], "args": {"name": pipe}}
        for event in core.events:
            if event.issue:
                start, end = map(_microseconds, _span(event, following.get(event)))
                anchors[event] = {"pid": process, "tid": _THREADS[event.pipe], "ts": start}
                details = {
                    "source": str(event.issue.location),
                    "cycles": round(event.stall or event.done - event.start),
                }
                name, length = worded(event.issue.call.op, event.issue.location), round(end - start, 5)
                yield {"ph": "X", "name": name, "cat": event.kind, "dur": length, "args": details, **anchors[event]}
    arrows = ((source, event) for event in anchors if event.kind == "wait" for source in event.sources or ())
    for number, (source, event) in enumerate(arrows):
        flow = {"name": "flag", "cat": "flag", "id": number}
        yield {"ph": "s", **flow, **anchors[source]}
        yield {"ph": "f", "bp": "e", **flow, **anchors[event], "ts": _microseconds(event.start)}


def render(recording: Recording) -> str:
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": list(_records(recording))}, separators=(",", ":"))
