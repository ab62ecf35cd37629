"""The cache through which a core's scalar unit reaches global memory. Transfers and other cores pass it by.

A scalar access fetches the 64-byte line round its element, unless the cache holds that line. A flush writes the line
back whole if it was stored to, and drops it. A device may do so earlier, or may not. Three rules follow:

1. A store is not complete before its flush, so until then it races with any other access to its bytes.
2. A store also races with any write to the rest of its line, which the write-back could undo.
3. What a load reads, and the whole line of a store, must have been written before the line was fetched.

The first two are ordinary races, once a store has the time of its flush. Lines count from the start of each argument,
as a device's allocations start a line.
"""

from __future__ import annotations

from dataclasses import dataclass, field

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


def lines_round(elements: Footprint) -> Footprint:
    """The whole lines in which these bytes lie."""
    start, pattern = elements
    first = start - start % CACHE_LINE
    if start + pattern.span <= first + CACHE_LINE:
        return Footprint(first, _WHOLE_LINE)
    lines = np.unique((pattern.cells(1) + (start - first)) // CACHE_LINE)
    return Footprint(first, Pattern(lines * 8 * CACHE_LINE, (lines + 1) * 8 * CACHE_LINE))


@dataclass(slots=True)
class _CachedLine:
    """A line in the cache: the access that fetched it, the clock of S at that time, and the stores to it since."""

    fetch: MemoryAccess
    clock: Clock
    stores: list[MemoryAccess] = field(default_factory=list)


class ScalarCache:
    """One core's cache. `run` and `flush` are actions of its scalar pipe."""

    def __init__(self, races: Races) -> None:
        self._races = races
        self._lines: dict[LineName, _CachedLine] = {}

    def run(self, queue: Queue, work: StepAccesses) -> None:
        """A load, or a store, whose first access is then that of its whole line."""
        touch = work.touches[0]
        name = touch.memory, touch.footprint.start // CACHE_LINE
        if line := self._lines.get(name):
            touch.polls = False  # it looks at the cache, and not at memory
            self._check_fresh(queue, line, touch)
        else:
            line = self._lines[name] = _CachedLine(touch, queue.clock)
        self._races.run(queue, work)
        if touch.mode != "read":
            line.stores += work.touches
            for store in work.touches:
                store.tick = UNFLUSHED

    def flush(self, queue: Queue, name: LineName | None) -> None:
        """Flushes one line, or else all."""
        queue.start(writes=True)
        for each in list(self._lines) if name is None else [name]:
            for store in line.stores if (line := self._lines.pop(each, None)) else ():
                store.slot, store.tick = queue.first + queue.flush_slot, queue.tick

    def _check_fresh(self, queue: Queue, line: _CachedLine, touch: MemoryAccess) -> None:
        """A write that is not even ordered before this access is left to be reported as a race."""
        for record in touch.memory.history.conflicts(touch):
            old = record.touch
            own = old.visit.core == touch.visit.core and old.pipe == Pipe.S
            if not own and follows_access(queue, old) and not follows_access(queue, old, line.clock):
                self._report_stale(line.fetch, old, touch)

    def _report_stale(self, fetch: MemoryAccess, write: MemoryAccess, touch: MemoryAccess) -> None:
        def describe() -> Finding:
            effect = "read an old value of" if touch.mode == "read" else "write old bytes back to"
            message = f"{touch.op} may {effect} {touch.subject}, from a line that was cached before {write.op} wrote it"
            labels = [write.label(), touch.label(), fetch.visit.label("the line was fetched")]
            fix = f"flush the line with dcci after the wait for the {write.op}, and before the {touch.op}"
            kind: Kind = "race" if write.visit.core == touch.visit.core else "block-race"
            return Finding(kind, message, labels, fix, pipes=(write.pipe, touch.pipe))

        self._races.findings.add(("stale", write.visit.site.key, touch.visit.site.key), describe, touch.visit)
