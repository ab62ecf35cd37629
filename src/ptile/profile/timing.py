"""Compiled: works out when the pipes would do what they are given."""

from __future__ import annotations

from ptile.check.pipes import NUMBERS
from ptile.machine.enums import Pipe
from ptile.native.subset import Array
from ptile.profile.structs import BARS, EDGE, PIPES, SETS, WAITS, WORKS, Ledger, TimedEvent
from ptile.profile.timeline import event_at

STUCK = "a wait never ends"
_UNTIMED, _TIMING = -1, -2  # in place of the time when an event is done. The event 0 is done at 0.
_V = NUMBERS[Pipe.V]


def simulate(ledger: Ledger) -> None:
    """Each event is timed after all that it needs. While it waits for that, `ready` has the event that needs it."""
    for k in range(ledger.event_count):
        number = k + 1 if event_at(ledger, k + 1).done == _UNTIMED else 0
        while number:
            event = event_at(ledger, number)
            event.done, ledger.stuck = _TIMING, number
            assert event.needs, STUCK
            needed = _first_untimed(ledger, event)
            if not needed:
                following = event.ready
                _time(ledger, event, number)
                number = following
            else:
                if event_at(ledger, needed).done == _TIMING:
                    _blame_wait(ledger, number)
                event_at(ledger, needed).ready, number = number, needed


def _blame_wait(ledger: Ledger, number: int) -> None:
    while event_at(ledger, number).sort != WAITS:
        number = event_at(ledger, number).ready
    ledger.stuck = number
    assert not number, STUCK


def _first_untimed(ledger: Ledger, event: TimedEvent) -> int:
    """The cores of a meeting share their needs, so these are gone through once for all."""
    if event_at(ledger, event.previous).done < 0:
        return event.previous
    if event_at(ledger, event.gate).done < 0:
        return event.gate
    needs = event.needs
    while needs.untimed:
        number = needs.events[needs.untimed - 1]
        if event_at(ledger, number).done < 0:
            return number
        awaited = event_at(ledger, number).latest if event.sort in (BARS, EDGE) else number
        if event_at(ledger, awaited).done >= event_at(ledger, needs.last).done:
            needs.last = awaited
        needs.untimed -= 1
    return 0


def _time(ledger: Ledger, event: TimedEvent, number: int) -> None:
    previous, sort, on_vector = event_at(ledger, event.previous), event.sort, event.lane % PIPES == _V
    start, cause, latest = event_at(ledger, event.gate).free, event.gate, event_at(ledger, previous.latest)
    if event.previous and previous.free >= start:
        start, cause = previous.free, event.previous
    event.ready = start
    # A barrier waits for its pipe to drain, and so does the signal of a flag. On V, any flag holds up the pipe.
    if sort != WORKS and (sort != WAITS or on_vector) and latest.done > start:
        start, cause = latest.done, previous.latest
    if event_at(ledger, event.needs.last).done > start:
        start, cause = event_at(ledger, event.needs.last).done, event.needs.last
    is_streaming = event.previous and previous.sort == WORKS and previous.free == start
    end = start + event.busy + (0 if is_streaming else event.head)
    event.start, event.cause, event.done = start, cause, end + event.tail
    event.free = event.ready + event.busy if sort == SETS and not on_vector else end
    event.latest = previous.latest if latest.done > event.done else number
    if sort == WORKS and event.done > ledger.covered[event.lane]:
        fresh = event.done - max(start, ledger.covered[event.lane])
        ledger.totals[event.lane], ledger.covered[event.lane] = max(ledger.totals[event.lane], 1) + fresh, event.done


def trace(ledger: Ledger, number: int, path: Array[int]) -> None:
    """Stores the chain of causes from an event back to the first."""
    while number:
        path[0], path, number = number, path[1:], event_at(ledger, number).cause
