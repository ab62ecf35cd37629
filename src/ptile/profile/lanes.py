"""The timeline of a profile's page: a lane for each pipe of each core, with its events."""

from typing import Any

import numpy as np

from ptile.check.pipes import NUMBERS
from ptile.check.report import CitedLine
from ptile.errors import worded
from ptile.machine.enums import Pipe
from ptile.profile import waits
from ptile.profile.events import Numbers, groups
from ptile.profile.recorder import Recording
from ptile.profile.sites import Sites
from ptile.profile.structs import PIPES, SETS, WAITS, WORKS
from ptile.runtime.scheduler import CoreId

MAX_EVENTS = 500_000  # later cores, and then later events, are left out of the timeline
MAX_CORES = 144
PIPE_ORDER = (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.V, Pipe.FIX, Pipe.MTE3)  # as data flows
_ABSENT = -1


class Lanes:
    """The events that a profile's page shows, sorted into a lane for each pipe of each core.

    They have places lane by lane, as the page's script reads them.
    """

    def __init__(self, recording: Recording, sites: Sites) -> None:
        self._recording, self._events, self._sites = recording, recording.events, sites
        self._by_core, rows = self._events.by_core(), self._events.rows
        self._lanes: list[tuple[CoreId, Pipe, Numbers]] = []
        room = MAX_EVENTS
        for who, numbers in zip(self._events.cores[:MAX_CORES], self._by_core):
            shown, pipes = numbers[:room], rows["lane"][numbers[:room]] % PIPES
            lanes = ((who, pipe, shown[pipes == NUMBERS[pipe]]) for pipe in (*PIPE_ORDER, Pipe.SDMA))
            self._lanes += [lane for lane in lanes if lane[2].size]
            room -= len(shown)
        self._shown = np.concatenate([np.zeros(0, np.int64), *(numbers for *_, numbers in self._lanes)])
        self._places = np.full(len(rows), _ABSENT)
        self._places[self._shown] = np.arange(len(self._shown))

    def _label(self, number: int) -> tuple[int, int, str]:
        """What many events share: a site, a kind, and the flag or FIFO that they belong to."""
        issue = self._events.source(number).issue
        assert issue
        site = self._sites.number(issue.location, worded(issue.call.op, issue.location))
        subject = waits.subject(self._events, number, self._recording.launch.program)
        return site, int(self._events.rows["sort"][number]), subject

    def data(self) -> dict[str, Any]:
        """An event is four numbers: its start, its length, its label, and its place less its cause's.

        A set is the moment at which its flag rises, and a wait or a barrier lasts as long as its pipe stands still.
        """
        events, shown, places = self._events, self._shown, self._places
        rows, (ready, start, done) = events.rows[shown], (events.cycles(f, shown) for f in ("ready", "start", "done"))
        works, sets = rows["sort"] == WORKS, rows["sort"] == SETS
        begin = np.select([works, sets], [start, done], ready).round().astype(np.int64)
        end = np.where(works | sets, done, start).round().astype(np.int64)
        partners = events.rows["label"][rows["partner"]] * (rows["sort"] == WAITS)
        firsts, labels = groups(rows["label"], rows["flag"], partners)
        back = np.where(places[rows["cause"]] == _ABSENT, 0, places[shown] - places[rows["cause"]])
        flat = np.stack([begin, end - begin, labels, back], axis=1)
        arrows, critical = places[np.array(events.arrows(shown), np.int64).reshape(-1, 2)], places[self._recording.path]
        return {
            "lanes": [
                {"core": str(core), "pipe": pipe, "events": flat[places[numbers]].ravel().tolist()}
                for core, pipe, numbers in self._lanes
            ],
            "labels": list(map(self._label, shown[firsts].tolist())),
            "arrows": arrows[arrows[:, 0] != _ABSENT].tolist(),
            "critical": critical[critical != _ABSENT].tolist(),
            "leftOut": sum(map(len, self._by_core)) - len(shown),
        }

    def cited(self, line: CitedLine) -> int:
        """The place of the event that a finding means, or -1 if it means none or that one is not shown.

        A kernel without sections is checked as one core's work, and may be profiled as that of two.
        """
        if not (run := line.execution):
            return _ABSENT
        events = self._events
        names = (label.issue and (label.issue.call.op, label.issue.location) for label in events.labels)
        is_meant = np.array([name == (run.instruction, line.location) for name in names])
        cores = (
            numbers[is_meant[events.rows["label"][numbers]]]
            for who, numbers in zip(events.cores[:MAX_CORES], self._by_core)
            if who == run.core or (run.core.kind is None and who.block == run.core.block)
        )
        own = np.concatenate([np.zeros(0, np.int64), *cores])
        sorts = events.rows["sort"][own]
        runs = own[sorts == (WORKS if WORKS in sorts or not own.size else sorts[-1])]
        return int(self._places[runs[run.number]]) if run.number < len(runs) else _ABSENT
