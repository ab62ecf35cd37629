"""Traces a race to the flag that was meant to prevent it, so that the help can correct that flag.

Each core keeps a journal of its latest work and flags, in program order. A rule blames a flag only if the correction
keeps the order that the flag gives already. Where no rule applies, the race is worded as a missing flag.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import count
from operator import is_
from typing import Literal, NamedTuple

from ptile.check.accesses import MemoryAccess, Visit
from ptile.check.report import CitedLine
from ptile.ir.program import every
from ptile.ir.steps import ExpandedCall, Order
from ptile.machine.enums import Pipe

FlagName = tuple[Pipe, Pipe, int]
FLAG = "flag {}->{} id {}"
REMEMBERED = 2000  # entries of each core


def spelled(function: str, source: str, destination: str, number: int) -> str:
    return f'{function}("{source}", "{destination}", {number})'


@dataclass(slots=True, eq=False)
class JournalEntry:
    """One piece of work, use of a flag or signal in a core's `Journal`.

    `time` counts in program order. A set and its wait are each other's `partner`, and an await has its `signals`.
    """

    action: Literal["work", "set", "wait", "signal", "await"]
    pipe: Pipe
    visit: Visit
    time: int
    flag: FlagName = (Pipe.ALL, Pipe.ALL, 0)
    partner: JournalEntry | None = None
    signals: tuple[Visit, ...] = ()


class Journal:
    """The latest work, flags and signals of one core, in program order."""

    def __init__(self) -> None:
        self.entries: deque[JournalEntry] = deque(maxlen=REMEMBERED)
        self._times = count()

    def note(self, action: Literal["work", "set", "wait", "signal", "await"], pipe: Pipe, visit: Visit) -> JournalEntry:
        self.entries.append(entry := JournalEntry(action, pipe, visit, next(self._times)))
        return entry

    def work_of(self, access: MemoryAccess) -> JournalEntry | None:
        own = (e for e in reversed(self.entries) if e.visit is access.visit and e.action == "work")
        return next((entry for entry in own if entry.pipe == access.pipe), None)

    def between(self, start: JournalEntry | None, stop: JournalEntry) -> list[JournalEntry]:
        return [entry for entry in self.entries if (start.time if start else -1) < entry.time < stop.time]


class Cause(NamedTuple):
    """The flag that is at fault. Races with one `key` have one correction."""

    key: Hashable
    lines: list[CitedLine]
    fix: str


def _one_trip(a: JournalEntry, b: JournalEntry) -> bool:
    """Whether they lie in the same trip of the same loops, so that one can be moved past the other."""
    return a.visit.iteration == b.visit.iteration and all(map(is_, a.visit.site.loops, b.visit.site.loops))


def _named(entry: JournalEntry) -> str:
    place = entry.visit.site.stmt.location
    return f"the {entry.visit.site.name}" + (f" on line {place.line}" if place else "")


def _cited(entry: JournalEntry, text: str) -> CitedLine:
    return CitedLine(entry.visit.site.stmt.location, text)


def within_core(
    journal: Journal, first: MemoryAccess, second: MemoryAccess, free_id: Callable[[str, str], int]
) -> Cause | None:
    """For a race between two pipes of one core."""
    earlier, later = journal.work_of(first), journal.work_of(second)
    if not (earlier and later) or earlier.pipe == later.pipe or Pipe.SDMA in (earlier.pipe, later.pipe):
        return None
    rules = _late_waits(journal, earlier, later), _early_sets(journal, earlier, later)
    causes = (cause for rule in (*rules, _wrong_pipes(journal, earlier, later, free_id)) for cause in rule)
    return next(causes, None)


def _late_waits(journal: Journal, earlier: JournalEntry, later: JournalEntry) -> Iterator[Cause]:
    """The right flag is set after the first access, and the second does not wait for it."""
    fitting = [entry for entry in journal.between(earlier, later) if entry.flag[:2] == (earlier.pipe, later.pipe)]
    for raised in fitting:
        if raised.action != "set" or (raised.partner and raised.partner.time < later.time):
            continue
        wait = spelled("wait_flag", *raised.flag)
        lines = [_cited(raised, f"{FLAG.format(*raised.flag)} is set, and {_named(later)} does not wait for it")]
        fix = f"move this flag's {wait} before {_named(later)}, or add it there if the flag has none"
        if others := [e for e in fitting if e.action == "wait" and e.flag != raised.flag]:
            lines.append(_cited(others[-1], f"this waits for id {others[-1].flag[2]}, which was set too early to help"))
            fix = f"swap the ids of the waits, so that {wait} comes before {_named(later)}; or use separate tiles"
        yield Cause(("late", raised.visit.site.key), lines, fix)


def _early_sets(journal: Journal, earlier: JournalEntry, later: JournalEntry) -> Iterator[Cause]:
    """The right flag is waited for in time, but was set before the first access."""
    for raised in reversed(journal.between(None, earlier)):
        wait = raised.partner
        if raised.action != "set" or raised.flag[:2] != (earlier.pipe, later.pipe) or not _one_trip(raised, earlier):
            continue
        if not wait or wait.time > later.time:
            continue
        users = [e for e in journal.between(wait, later) if e.pipe == later.pipe and e.action != "wait"]
        end = wait if wait.time > earlier.time else users[0] if users else later
        if end.time < earlier.time or (end is not wait and (later.pipe is Pipe.S or not _one_trip(wait, earlier))):
            continue  # other work needs the flag where it is
        works = (e for e in journal.between(raised, end) if e.action == "work" and e.pipe == earlier.pipe)
        last = [entry for entry in works if _one_trip(raised, entry)][-1]
        also = " and its wait" * (end is not wait and wait.visit is not raised.visit)
        text = f"{FLAG.format(*raised.flag)} is set too early: before {_named(last)}"
        fix = f"move {_named(raised)}{also} after {_named(last)}"
        yield Cause(("early", raised.visit.site.key), [_cited(raised, text)], fix)


def _wrong_pipes(
    journal: Journal, earlier: JournalEntry, later: JournalEntry, free_id: Callable[[str, str], int]
) -> Iterator[Cause]:
    """A flag lies between the accesses, but names another pipe, which does not need it."""
    source, destination = earlier.pipe, later.pipe
    for raised in journal.between(earlier, later):
        wait, pipes = raised.partner, raised.flag[:2]
        if raised.action != "set" or not wait or wait.time > later.time or pipes == (source, destination):
            continue
        if not (pipes[0] == source or pipes[1] == destination or pipes == (destination, source)):
            continue
        if pipes[0] != source and not _has_handed_over(journal, raised, source):
            continue
        if pipes[1] not in (source, destination) and not _follows_anyway(journal, wait, later):
            continue
        right = spelled(raised.visit.site.name, source, destination, free_id(source, destination))
        text = f"this flag orders {pipes[0]} before {pipes[1]}, and the accesses need {source} before {destination}"
        also = f", and {_named(wait)} to match" * (wait.visit is not raised.visit)
        fix = f"change {_named(raised)} to {right}{also}"
        yield Cause(("pipes", raised.visit.site.key, source, destination), [_cited(raised, text)], fix)


def _has_handed_over(journal: Journal, raised: JournalEntry, heir: Pipe) -> bool:
    """Whether `heir` has already waited for all that the pipe which sets this flag has done."""
    for entry in reversed(journal.between(None, raised)):
        if entry.pipe == raised.pipe and entry.action != "set":
            return False
        is_taken = entry.action == "set" and entry.partner and entry.partner.time < raised.time
        if is_taken and entry.flag[:2] == (raised.pipe, heir):
            return True
    return True


def _follows_anyway(journal: Journal, wait: JournalEntry, later: JournalEntry) -> bool:
    """Whether the pipe that waits for this flag has no work, or gets its order from the second access's pipe."""
    if any(entry.pipe == wait.pipe and entry.action != "wait" for entry in journal.between(wait, later)):
        return False
    calls = list(every(ExpandedCall, wait.visit.site.program))
    steps = [(call, step) for call in calls for step in call.steps]
    is_fed = any(isinstance(step, Order) and step.pipes == (later.pipe, wait.pipe) for _, step in steps)
    return is_fed or not any(call.pipe == wait.pipe and step.accesses() for call, step in steps)


def between_cores(sender: Journal, receiver: Journal, first: MemoryAccess, second: MemoryAccess) -> Cause | None:
    """The second core has waited for a signal of the first, which does not follow the first access."""
    earlier, later = sender.work_of(first), receiver.work_of(second)
    if not (earlier and later):
        return None
    awaited = {visit for entry in receiver.between(None, later) for visit in entry.signals}
    signals = [e for e in sender.entries if e.action == "signal" and e.visit in awaited and not e.visit.site.fifo]
    if following := [signal for signal in signals if signal.time > earlier.time]:
        signal = following[0]
        if signal.pipe in (earlier.pipe, Pipe.ALL):
            return None  # the fault lies with the wait
        text = f"this signal follows only the work of {signal.pipe}, and the {first.op} runs on {earlier.pipe}"
        fix = f'give {_named(signal)} the pipe "{earlier.pipe}"'
        if not _has_handed_over(sender, signal, earlier.pipe):
            fix = f'put set_wait_flag("{earlier.pipe}", "{signal.pipe}") before {_named(signal)}'
    elif signals and signals[-1].pipe == earlier.pipe and _one_trip(signal := signals[-1], earlier):
        if any(entry.action in ("signal", "await") for entry in sender.between(signal, earlier)):
            return None
        text = f"this signal is sent too early: before {_named(earlier)}"
        fix = f"move {_named(signal)} after {_named(earlier)}"
    else:
        return None
    return Cause(("signal", signal.visit.site.key, earlier.pipe), [_cited(signal, text)], fix)
