"""What the pipes of a launch do and when, as a table with a row for each event."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.check.fast.recording import LogSource
from ptile.machine.enums import Pipe
from ptile.profile.structs import BARS, PIPES, TICKS, WAITS, TimedEvent
from ptile.runtime.scheduler import CoreId

Numbers = NDArray[np.int64]  # of events
ROW = np.dtype([(name, np.int64) for name in TimedEvent.FIELDS])
PIPE_LIST = list(Pipe)
SORTS = "work", "set", "wait", "barrier"


@dataclass
class BufferUse:
    """The bytes of a buffer that a tile used, from its first event to its last."""

    low: int
    high: int
    first: int
    last: int


@dataclass
class Events:
    """The timed events of a launch: each piece of work, and each use of a flag or a barrier.

    `rows` has the fields of `structs.TimedEvent`, and its row 0 is no event. A `label` is a place in `labels`.

    `signals` has the events that each wait for other cores needs. Of a meeting's, the last stands for the rest.
    """

    rows: NDArray[Any]
    labels: Sequence[LogSource]
    cores: list[CoreId]
    signals: dict[int, list[int]]

    def cycles(self, field: str, numbers: Numbers) -> NDArray[np.float64]:
        return np.asarray(self.rows[field][numbers] / TICKS)

    @cached_property
    def stalls(self) -> Numbers:
        """The ticks for which each wait or barrier made its pipe stand still."""
        sorts = self.rows["sort"].astype(np.int8)
        return np.asarray((self.rows["start"] - self.rows["ready"]) * ((sorts == WAITS) | (sorts == BARS)))

    def source(self, number: int) -> LogSource:
        return self.labels[int(self.rows["label"][number])]

    def pipe(self, number: int) -> Pipe:
        return PIPE_LIST[int(self.rows["lane"][number]) % PIPES]

    def core(self, number: int) -> CoreId:
        return self.cores[int(self.rows["lane"][number]) // PIPES]

    def by_core(self) -> list[Numbers]:
        """The events of each core's instructions, in its order."""
        numbers = np.flatnonzero(self.rows["label"])
        cores = self.rows["lane"][numbers] // PIPES
        ends = np.cumsum(np.bincount(cores, minlength=len(self.cores)))
        return np.split(numbers[np.argsort(cores, kind="stable")], ends[:-1])

    def arrows(self, numbers: Numbers) -> list[tuple[int, int]]:
        """From each set or signal to the wait, among these events, that takes it."""
        waits = numbers[(self.rows["sort"][numbers] == WAITS) & (self.rows["partner"][numbers] > 0)]
        pairs = zip(waits.tolist(), self.rows["partner"][waits].tolist())
        return [(source, wait) for wait, partner in pairs for source in self.signals.get(wait) or (partner,)]


def groups(*columns: Numbers) -> tuple[Numbers, Numbers]:
    """Sorts positions by their values in all these columns, none of which is negative.

    Returns the first position of each group, in rising order, and the group of each position.
    """
    keys = np.ravel_multi_index(columns, [int(column.max(initial=0)) + 1 for column in columns])
    keys = keys.astype(np.min_scalar_type(int(keys.max(initial=0))))  # narrow integers are sorted in linear time
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[inverse]
