"""A timeline in the JSON trace format that Perfetto opens: a process for each core, and a thread for each pipe."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from ptile.errors import worded
from ptile.isa import costs
from ptile.profile.events import PIPE_LIST, SORTS, Events, Numbers
from ptile.profile.recorder import Recording
from ptile.profile.structs import PIPES, TICKS, WORKS


def _microseconds(ticks: int) -> float:
    return round(ticks / TICKS / costs.CLOCK_HZ * 1e6, 5)


def _slices(events: Events, numbers: Numbers) -> Iterator[tuple[Any, ...]]:
    """Slices of one thread may not overlap, so a transfer's latency ends where the next event begins."""
    rows, works = events.rows[numbers], events.rows["sort"][numbers] == WORKS
    starts, ends = np.where(works, rows["start"], rows["ready"]), np.where(works, rows["done"], rows["free"])
    following = np.flatnonzero(np.isin(rows["previous"], numbers))
    earlier = np.searchsorted(numbers, rows["previous"][following])
    ends[earlier] = np.minimum(ends[earlier], starts[following])
    lengths = np.where((stalls := events.stalls[numbers]) > 0, stalls, rows["done"] - rows["start"])
    columns = numbers, rows["label"], rows["sort"], rows["lane"] % PIPES + 1, starts, ends, lengths
    return zip(*(column.tolist() for column in columns))


def _records(events: Events) -> Iterator[dict[str, Any]]:
    anchors: dict[int, dict[str, Any]] = {}
    issues = {k: label.issue for k, label in enumerate(events.labels) if label.issue}
    names = {k: (worded(issue.call.op, issue.location), str(issue.location)) for k, issue in issues.items()}
    for process, (who, numbers) in enumerate(zip(events.cores, events.by_core()), 1):
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": str(who)}}
        for pipe in dict.fromkeys((events.rows["lane"][numbers] % PIPES).tolist()):
            yield {"ph": "M", "name": "thread_name", "pid": process, "tid": pipe + 1, "args": {"name": PIPE_LIST[pipe]}}
        for number, label, sort, thread, start, end, length in _slices(events, numbers):
            anchors[number], (name, source) = {"pid": process, "tid": thread, "ts": _microseconds(start)}, names[label]
            span, details = (
                round(_microseconds(end) - _microseconds(start), 5),
                {"source": source, "cycles": round(length / TICKS)},
            )
            yield {"ph": "X", "name": name, "cat": SORTS[sort], "dur": span, "args": details, **anchors[number]}
    for position, (signal, wait) in enumerate(events.arrows(np.array(list(anchors), np.int64))):
        flow = {"name": "flag", "cat": "flag", "id": position}
        yield {"ph": "s", **flow, **anchors[signal]}
        yield {"ph": "f", "bp": "e", **flow, **anchors[wait], "ts": _microseconds(int(events.rows["start"][wait]))}


def render(recording: Recording) -> str:
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": list(_records(recording.events))}, separators=(",", ":"))
