"""The order of a program's launches and copies, as vector clocks.

ptile carries out each call at once. A device only queues it, so two operations are ordered only if they share a stream,
or if a wait for a stream or an event lies between them.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptile.check.byte_maps import Offsets
from ptile.errors import Location


@dataclass(eq=False)
class Stream:
    """A queue of the device's work, with the vector clock that orders it after other queues.

    `clock` counts the operations of each stream that come before its next one. The host is a stream too.
    """

    clock: dict[Stream, int] = field(default_factory=dict)
    error: int = 0  # what the next wait for it returns

    def follow(self, other: Stream) -> None:
        """From here on, it comes after all that the other has been given so far."""
        for stream, count in other.clock.items():
            self.clock[stream] = max(self.clock.get(stream, 0), count)

    def has_seen(self, operation: StreamOperation) -> bool:
        return self.clock.get(operation.stream, 0) >= operation.tick

    def issue(self, name: str, place: Location | None) -> StreamOperation:
        self.clock[self] = self.clock.get(self, 0) + 1
        return StreamOperation(name, place, self, self.clock[self])


class StreamOperation(NamedTuple):
    """A launch or a copy that a host program has queued, with its place in the order of its stream."""

    name: str
    place: Location | None
    stream: Stream
    tick: int


class MemoryUse(NamedTuple):
    """The runs of an allocation's bytes that one operation reads or writes. The runs ascend."""

    operation: StreamOperation
    writes: bool
    starts: Offsets
    stops: Offsets

    @staticmethod
    def of_range(operation: StreamOperation, writes: bool, start: int, size: int) -> MemoryUse:
        return MemoryUse(operation, writes, np.array([start]), np.array([start + size]))

    def first_conflict(self, other: MemoryUse) -> int | None:
        """The first byte that both touch, unless both only read."""
        if not (self.writes or other.writes):
            return None
        # Of the other's runs, only the first that ends after a run's start can hold the first byte in common with it.
        starts = np.append(other.starts, np.iinfo(np.int64).max)[np.searchsorted(other.stops, self.starts, "right")]
        common = np.maximum(self.starts, starts)[starts < self.stops]
        return int(common[0]) if common.size else None

    def covers(self, other: MemoryUse) -> bool:
        same = np.array_equal(self.starts, other.starts) and np.array_equal(self.stops, other.stops)
        return same and self.writes >= other.writes
