"""What a core's pipes are given to do, and when they would do it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from ptile.errors import PtileError
from ptile.ir.steps import Await, ExpandedCall, Order, Signal
from ptile.machine.enums import Pipe

Kind = Literal["work", "set", "wait", "barrier", "edge"]  # an edge is the start or the end of a core's run


class TimedEvent:
    """One piece of work, or one use of a flag, in the simulation. It follows `previous` on its pipe, is issued after
    the scalar pipe's `gate`, and waits for its `sources`.

    A set, a wait or a barrier has the `step` that it carries out, and the `flag`, which is that step's id.

    The simulation fills in when it was `ready`, when it could `start`, when its pipe is `free` for the next event, when
    it is `done`, the `cause` of its start, and the event on its pipe so far that is `latest` to be done.
    """

    __slots__ = (
        *("busy", "cause", "done", "flag", "free", "gate", "head", "issue", "kind"),
        *("latest", "pipe", "previous", "ready", "sources", "stall", "start", "step", "tail"),
    )
    ready: float
    start: float
    stall: float  # of a wait or a barrier: how long its pipe stood still
    free: float
    cause: TimedEvent | None
    latest: TimedEvent

    def __init__(
        self, kind: Kind, pipe: Pipe, issue: ExpandedCall | None, previous: TimedEvent | None, gate: TimedEvent | None
    ) -> None:
        self.kind, self.pipe, self.issue, self.previous, self.gate = kind, pipe, issue, previous, gate
        self.step: Order | Signal | Await | None = None
        self.flag = 0
        self.head = self.tail = 0.0
        self.busy = 0.0 if kind in ("work", "edge") else 1.0
        self.sources: Sequence[TimedEvent] | None = None if kind == "wait" else ()  # None until its flag is set
        self.done = _UNTIMED


_UNTIMED, _TIMING = -1.0, -2.0
_V = Pipe.V


def meeting_of(signals: Sequence[TimedEvent]) -> TimedEvent:
    """An event of no core, which is done when all these are."""
    meeting = TimedEvent("wait", Pipe.S, None, None, None)
    meeting.sources, meeting.busy = signals, 0.0
    return meeting


def simulate(events: Iterable[TimedEvent]) -> None:
    """Times the events of one core, which are in its order, and those of other cores that they need."""
    for event in events:
        if event.done == _UNTIMED:
            sources = event.sources
            if sources == () or (sources and len(sources) == 1 and sources[0].done >= 0):
                _time(event)
            else:
                _time_with_sources(event)


def _time_with_sources(event: TimedEvent) -> None:
    stack = [event]
    while stack:
        top = stack[-1]
        if top.done != _UNTIMED:
            if top.done == _TIMING:  # all that it needs lay above it
                _time(top)
            stack.pop()
            continue
        top.done = _TIMING
        if top.sources is None:
            raise _deadlock(top)
        for needed in (*top.sources, top.gate, top.previous):
            if needed is not None and needed.done < 0:
                if needed.done == _TIMING:
                    raise _deadlock(
                        next(e for e in reversed(stack) if e.kind == "wait" and e.done == _TIMING and e.issue)
                    )
                stack.append(needed)


def _deadlock(wait: TimedEvent) -> PtileError:
    assert wait.issue is not None
    message = f"pipe {wait.pipe} would wait here for ever, so the kernel has no running time"
    return PtileError("deadlock", message, "run check(), which says what each pipe awaits", wait.issue.location)


def _time(event: TimedEvent) -> None:
    previous, gate, kind = event.previous, event.gate, event.kind
    start, cause = (gate.free, gate) if gate else (0.0, None)
    if previous and previous.free >= start:
        start, cause = previous.free, previous
    event.ready = start
    # A barrier waits for its pipe to drain, and so does the signal of a flag. On V, any flag holds up the pipe.
    drains = kind != "work" and (kind != "wait" or event.pipe is _V)
    if drains and previous and previous.latest.done > start:
        start, cause = previous.latest.done, previous.latest
    for source in event.sources or ():
        awaited = source if kind != "barrier" and kind != "edge" else source.latest
        if awaited.done > start:
            start, cause = awaited.done, awaited
    streaming = previous is not None and previous.kind == "work" and previous.free == start
    end = start + event.busy + (0 if streaming else event.head)
    event.start, event.cause, event.done = start, cause, end + event.tail
    event.stall = start - event.ready if kind in ("wait", "barrier") else 0
    event.free = event.ready + event.busy if kind == "set" and event.pipe is not _V else end
    event.latest = previous.latest if previous and previous.latest.done > event.done else event
