"""The timeline of a profile's page: a lane for each pipe of each core, with its events."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Any

from ptile.check.report import CitedLine
from ptile.errors import worded
from ptile.machine.enums import Pipe
from ptile.profile import waits
from ptile.profile.events import TimedEvent
from ptile.profile.recorder import Recording
from ptile.profile.sites import Sites
from ptile.runtime.scheduler import CoreId

MAX_EVENTS = 500_000  # later cores, and then later events, are left out of the timeline
MAX_CORES = 144
PIPE_ORDER = (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.V, Pipe.FIX, Pipe.MTE3)  # as data flows
_KINDS = {"work": 0, "set": 1, "wait": 2, "barrier": 3}
_ABSENT = -1


def _span(event: TimedEvent) -> tuple[float, float]:
    """A set is the moment at which its flag rises, and a wait or a barrier lasts as long as its pipe stands still."""
    if event.kind == "work":
        return event.start, event.done
    return (event.done, event.done) if event.kind == "set" else (event.ready, event.start)


class Lanes:
    """The events that the page shows. They are numbered lane by lane, as the page's script reads them."""

    def __init__(self, recording: Recording, sites: Sites) -> None:
        self._recording, self._sites = recording, sites
        self._lanes: list[tuple[CoreId, Pipe, list[TimedEvent]]] = []
        room = MAX_EVENTS
        for core in recording.cores[:MAX_CORES]:
            by_pipe: dict[Pipe, list[TimedEvent]] = defaultdict(list)
            for event in [event for event in core.events if event.issue][:room]:
                by_pipe[event.pipe].append(event)
            order = [pipe for pipe in dict.fromkeys((*PIPE_ORDER, *by_pipe)) if pipe in by_pipe]
            self._lanes += [(core.who, pipe, by_pipe[pipe]) for pipe in order]
            room -= sum(map(len, by_pipe.values()))
        self._numbers = {event: k for k, event in enumerate(event for *_, own in self._lanes for event in own)}
        self._labels: list[tuple[int, int, str]] = []
        self._label_numbers: dict[Hashable, int] = {}

    def _label(self, event: TimedEvent, core: CoreId) -> int:
        """Numbers what many events share: a site, a kind, and the flag or FIFO that they belong to."""
        assert event.issue
        source = event.sources[0].step if event.sources and event.kind == "wait" else None
        key = event.issue, event.step, event.flag, source
        if key not in self._label_numbers:
            place, self._label_numbers[key] = event.issue.location, len(self._labels)
            site = self._sites.number(place, worded(event.issue.call.op, place))
            subject = waits.subject(event, core.kind, self._recording.launch.program)
            self._labels.append((site, _KINDS[event.kind], subject))
        return self._label_numbers[key]

    def data(self, critical: Collection[TimedEvent]) -> dict[str, Any]:
        """An event is four numbers: its start, its length, its label, and its number less its cause's."""
        lanes, arrows, numbers = [], [], self._numbers
        for core, pipe, events in self._lanes:
            flat: list[int] = []
            for event in events:
                (begin, end), own = _span(event), numbers[event]
                back = own - numbers.get(event.cause, own) if event.cause else 0
                flat += round(begin), round(end) - round(begin), self._label(event, core), back
                if event.kind == "wait":
                    arrows += [(numbers[source], own) for source in event.sources or () if source in numbers]
            lanes.append({"core": str(core), "pipe": pipe, "events": flat})
        return {
            "lanes": lanes,
            "labels": self._labels,
            "arrows": arrows,
            "critical": [numbers[event] for event in critical if event in numbers],
            "leftOut": sum(len(core.events) - 2 for core in self._recording.cores) - len(numbers),
        }

    def cited(self, line: CitedLine) -> int:
        """The number of the event that a finding means, or -1 if it means none or that one is not shown.

        A kernel without sections is checked as one core's work, and may be profiled as that of two.
        """
        if not (run := line.execution):
            return _ABSENT
        own = [
            event
            for core in self._recording.cores[:MAX_CORES]
            if core.who == run.core or (run.core.kind is None and core.who.block == run.core.block)
            for event in core.events
            if event.issue and event.issue.call.op == run.instruction and event.issue.location == line.location
        ]
        runs = [event for event in own if event.kind == "work"] or [e for e in own if e.kind == own[-1].kind]
        return self._numbers.get(runs[run.number], _ABSENT) if run.number < len(runs) else _ABSENT
