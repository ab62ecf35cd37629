"""The cache through which a core's scalar unit reaches global memory. Transfers and other cores pass it by.

A scalar access fetches the 64-byte line round its element, unless the cache holds that line. A flush writes the line
back whole if it was stored to, and drops it. A device may do so earlier, or may not. Three rules follow:

1. A store is not complete before its flush, so until then it races with any other access to its bytes.
2. A store also races with any write to the rest of its line, which the write-back could undo.
3. What a load reads, and the whole line of a store, must have been written before the line was fetched.

The first two are ordinary races, once a store has the time of its flush. Lines count from the start of each argument,
as a device's allocations start a line. The end of a kernel flushes every line, because PTOAS and the device's compiler
both add that flush.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ptile.check.accesses import UNFLUSHED, MemoryAccess
from ptile.check.byte_maps import Footprint, Pattern
from ptile.check.memories import Memory
from ptile.check.pipes import Clock, Queue
from ptile.check.races import Races, StepAccesses, follows_access
from ptile.check.report import Finding
from ptile.errors import Kind
from ptile.machine.enums import Pipe
from ptile.machine.targets import CACHE_LINE

LineName = tuple[Memory, int]
_WHOLE_LINE = Pattern(np.array([0]), np.array([8 * CACHE_LINE]))


def lines_of(elements: Footprint) -> list[int]:
    start, pattern = elements
    if start % CACHE_LINE + pattern.span <= CACHE_LINE:
        return [start // CACHE_LINE]
    unit = min(elements.unit, CACHE_LINE)
    return list(map(int, np.unique((pattern.cells(unit) * unit + start) // CACHE_LINE)))


def lines_round(elements: Footprint) -> Footprint:
    """The whole lines in which these bytes lie."""
    lines = lines_of(elements)
    if len(lines) == 1:
        return Footprint(lines[0] * CACHE_LINE, _WHOLE_LINE)
    starts = (np.array(lines) - lines[0]) * 8 * CACHE_LINE
    return Footprint(lines[0] * CACHE_LINE, Pattern(starts, starts + 8 * CACHE_LINE))


def within(touch: MemoryAccess, lines: list[int]) -> MemoryAccess:
    """The part of an access that lies in these lines."""
    places = touch.footprint.pattern.cells(1) + touch.footprint.start
    places = places[np.isin(places // CACHE_LINE, lines)]
    pattern = Pattern((places - places[0]) * 8, (places - places[0] + 1) * 8)
    return replace(touch, footprint=Footprint(int(places[0]), pattern))


@dataclass(slots=True, eq=False)
class _Fetch:
    """An access that brought lines into the cache, and the clock of S at that time."""

    touch: MemoryAccess
    clock: Clock


@dataclass(slots=True, eq=False)
class _CachedStore:
    """The accesses of a store, which is complete once the last of its `lines` has been flushed."""

    touches: list[MemoryAccess]
    lines: int


class ScalarCache:
    """One core's cache. `run` and `flush` are actions of its scalar pipe."""

    def __init__(self, races: Races) -> None:
        self._races = races
        self._lines: dict[LineName, _Fetch] = {}
        self._stores: dict[LineName, list[_CachedStore]] = defaultdict(list)

    def run(self, queue: Queue, work: StepAccesses) -> None:
        """Loads, and perhaps a store, which is an access to whole lines and then one to its elements.

        Scratch in global memory is flushed by the instruction that fills it, and leaves no line behind.
        """
        lines: list[int] = []
        for touch in work.touches:
            if touch.mode != "write":
                self._look_up(queue, touch, lines := lines_of(touch.footprint))
        self._races.run(queue, work)
        if (last := work.touches[-1]).mode == "write" and not last.scratch:
            store = _CachedStore(work.touches[-2:], len(lines))
            for line in lines:
                self._stores[last.memory, line].append(store)
            for touch in store.touches:
                touch.tick = UNFLUSHED

    def flush(self, queue: Queue, name: LineName | None) -> None:
        """Flushes one line, or else all."""
        queue.start(writes=True)
        for each in list(self._lines) if name is None else [name]:
            self._lines.pop(each, None)
            for store in self._stores.pop(each, ()):
                store.lines -= 1
                for touch in () if store.lines else store.touches:
                    touch.slot, touch.tick = queue.first + queue.flush_slot, queue.tick

    def _look_up(self, queue: Queue, touch: MemoryAccess, lines: list[int]) -> None:
        own, hits = _Fetch(touch, queue.clock), defaultdict(list)
        for line in lines:
            if (fetch := self._lines.setdefault((touch.memory, line), own)) is not own:
                hits[fetch].append(line)
        for fetch, found in hits.items():
            touch.polls = False  # it looks at the cache, and not at memory
            self._check_fresh(queue, fetch, touch if len(found) == len(lines) else within(touch, found))

    def _check_fresh(self, queue: Queue, fetch: _Fetch, touch: MemoryAccess) -> None:
        """A write that is not even ordered before this access is left to be reported as a race."""
        for record in touch.memory.history.conflicts(touch):
            old = record.touch
            own = old.visit.core == touch.visit.core and old.pipe == Pipe.S
            if not own and follows_access(queue, old) and not follows_access(queue, old, fetch.clock):
                self.report_stale(fetch.touch, old, touch)

    def report_stale(self, fetch: MemoryAccess, write: MemoryAccess, touch: MemoryAccess) -> None:
        def describe() -> Finding:
            effect = "read an old value of" if touch.mode == "read" else "write old bytes back to"
            message = f"{touch.op} may {effect} {touch.subject}, from a line that was cached before {write.op} wrote it"
            labels = [write.label(), touch.label(), fetch.visit.label("the line was fetched")]
            fix = f"flush the line with dcci after the wait for the {write.op}, and before the {touch.op}"
            kind: Kind = "race" if write.visit.core == touch.visit.core else "block-race"
            return Finding(kind, message, labels, fix, pipes=(write.pipe, touch.pipe))

        self._races.findings.add(("stale", write.visit.site.key, touch.visit.site.key), describe, touch.visit)
