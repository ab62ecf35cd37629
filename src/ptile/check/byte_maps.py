"""Exact sets of bytes, and maps from the bytes of a memory to what is known about them."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ptile.reference.memory import ConcreteAxis

Offsets = NDArray[np.int64]
Runs = tuple[Offsets, Offsets]  # the starts and the stops of runs of bytes, in ascending order
Cells = slice | Offsets
T = TypeVar("T")

LARGEST_CELL = 4096
_FEW = 48  # cells that a Python set takes faster than NumPy does


def merged(starts: Offsets, stops: Offsets) -> Runs:
    """The union of intervals, as ascending ones that do not touch."""
    if not starts.size:
        return starts, stops
    order = np.argsort(starts, kind="stable")
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    gaps = np.flatnonzero(starts[1:] > stops[:-1])
    return starts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)]


def runs_where(holds: NDArray[np.bool_]) -> Runs:
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False))
    return edges[::2], edges[1::2]


def meet(a: Runs, b: Runs) -> bool:
    """Whether they share a byte."""
    return bool((a[1].searchsorted(b[0], "right") < a[0].searchsorted(b[1])).any())


class Pattern:
    """The shape of an access, as sorted runs of bytes. Accesses that differ only in their address share one.

    The first run starts `first` bytes past the base of the access, and `starts` and `stops` count from there.
    """

    def __init__(self, start_bits: Offsets, stop_bits: Offsets) -> None:
        starts, stops = merged(start_bits >> 3, stop_bits + 7 >> 3)
        self.first = int(starts[0])
        self.starts, self.stops = starts - self.first, stops - self.first
        self.span, self.size = int(self.stops[-1]), int((stops - starts).sum())
        self.edges = int(np.bitwise_or.reduce(self.starts | self.stops))  # its low zeros give their alignment
        self._cells = 0, self.starts

    def cells(self, unit: int) -> Offsets:
        if self._cells[0] != unit:
            lengths = (self.stops - self.starts) // unit
            skipped = self.starts // unit - (np.cumsum(lengths) - lengths)
            self._cells = unit, np.repeat(skipped, lengths) + np.arange(self.size // unit)
        return self._cells[1]


@lru_cache(maxsize=512)
def rectangle(bits: int, *lines: int | tuple[int, ...]) -> Pattern | None:
    """The pattern of a rectangle of elements, or None if it is empty. `lines` are the fields of its two
    `ConcreteAxis`s.
    """
    rows, cols = ConcreteAxis(*lines[:4]), ConcreteAxis(*lines[4:])  # type: ignore[arg-type]
    if rows.length <= 0 or cols.length <= 0:
        return None
    runs = [merged(offsets := line.offsets(), offsets + 1) for line in (rows, cols)]
    if len(runs[0][0]) * cols.length < len(runs[1][0]) * rows.length:
        (starts, stops), across = runs[0], cols.offsets()[:, None]
    else:
        (starts, stops), across = runs[1], rows.offsets()[:, None]
    return Pattern((across + starts).ravel() * bits, (across + stops).ravel() * bits)


def scattered(bits: int, offsets: Offsets) -> Pattern | None:
    """The pattern of the elements at these offsets, or None if there are none."""
    return Pattern(offsets * bits, (offsets + 1) * bits) if offsets.size else None


class Footprint(NamedTuple):
    """The exact bytes of an access: a pattern that begins at byte `start` of a memory."""

    start: int
    pattern: Pattern

    @property
    def unit(self) -> int:
        """The size of the largest cells that it consists of."""
        edges = self.start | self.pattern.edges | LARGEST_CELL
        return edges & -edges

    def cells(self, unit: int) -> Cells:
        start, pattern = self
        if pattern.size == pattern.span:
            return slice(start // unit, (start + pattern.span) // unit)
        return pattern.cells(unit) + start // unit

    def same_as(self, other: Footprint) -> bool:
        a, b = self.pattern, other.pattern
        if self.start != other.start or a.size != b.size:
            return False
        return a is b or (np.array_equal(a.starts, b.starts) and np.array_equal(a.stops, b.stops))

    def shared_with(self, other: Footprint) -> tuple[int, int, int]:
        """The bytes that both footprints have: the first, the one past the last, and how many there are."""
        unit = min(self.unit, other.unit)
        own, others = (side.pattern.cells(unit) + side.start // unit for side in (self, other))
        both = np.intersect1d(own, others, assume_unique=True)
        return int(both[0]) * unit, (int(both[-1]) + 1) * unit, len(both) * unit


class ByteMap(Generic[T]):
    """Shadow memory: a value, at first None, for each byte of a memory.

    Bytes are grouped in cells, which are split as soon as an access needs finer ones. So the map is exact, and yet a
    kernel that moves whole aligned tiles costs a few cells for each.
    """

    def __init__(self, size: int) -> None:
        self._unit = LARGEST_CELL
        self._labels = np.zeros(size // LARGEST_CELL + 1, np.uint32)
        self._values: dict[int, T | None] = {0: None}
        self._whole: dict[Footprint, int] = {}  # those that are all the cells of a label, and so need no look at cells
        self._footprints: dict[int, Footprint] = {}
        self._last = self._end = 0
        self._sweep_at = 1024

    def _used(self) -> NDArray[np.uint32]:
        return self._labels[: self._end // self._unit]

    def _locate(self, footprint: Footprint) -> Cells:
        if (needed := (footprint.start + footprint.pattern.span) // self._unit) >= len(self._labels):  # a buffer grew
            self._labels = np.concatenate([self._labels, np.zeros(needed + 1, np.uint32)])
        if (footprint.start | footprint.pattern.edges) & self._unit - 1:
            unit, used = footprint.unit, np.flatnonzero(self._used())
            finer = np.zeros((len(self._labels), self._unit // unit), np.uint32)  # pages come as they are touched
            finer[used] = self._labels[used, None]
            self._unit, self._labels = unit, finer.ravel()
        return footprint.cells(self._unit)

    def _distinct(self, labels: NDArray[np.uint32]) -> list[int]:
        """In the order of their first cells."""
        if len(labels) <= _FEW:
            return list(dict.fromkeys(labels.tolist()))
        return list(dict.fromkeys([int(labels[0]), *labels[1:][labels[1:] != labels[:-1]].tolist()]))

    def get(self, footprint: Footprint) -> list[T | None]:
        """The values of these bytes, by rising address."""
        if label := self._whole.get(footprint):
            return [self._values[label]]
        if not self._last:
            return [None]
        cells = self._locate(footprint)
        return [self._values[label] for label in self._distinct(self._labels[cells])]

    def bytes_with(self, value: T, footprint: Footprint) -> Offsets:
        """Those of these bytes that have the value."""
        self._locate(footprint)
        places = footprint.pattern.cells(1) + footprint.start
        labels = [label for label, held in self._values.items() if held is value]
        return places[np.isin(self._labels[places // self._unit], labels)]

    def runs(self) -> Runs:
        """The starts and the stops of the runs of bytes that have a value."""
        is_set = np.isin(self._used(), [label for label, value in self._values.items() if value is not None])
        starts, stops = runs_where(is_set)
        return starts * self._unit, stops * self._unit

    def set(self, footprint: Footprint, value: T | None) -> None:
        if label := self._whole.get(footprint):
            self._values[label] = value
        elif value is not None or self._last:
            cells = self._locate(footprint)
            self._relabel(footprint, cells, self._distinct(self._labels[cells]), [value])

    def update(self, footprint: Footprint, change: Callable[[T | None], T | None]) -> None:
        if label := self._whole.get(footprint):
            self._values[label] = change(self._values[label])
        else:
            cells = self._locate(footprint)
            old = sorted(self._distinct(self._labels[cells]))
            self._relabel(footprint, cells, old, [change(self._values[label]) for label in old])

    def _relabel(self, footprint: Footprint, cells: Cells, old: list[int], values: list[T | None]) -> None:
        """There is one value for all the cells, or one for each of their old labels."""
        for label in old:
            if label in self._footprints:
                del self._whole[self._footprints.pop(label)]
        self._end = max(self._end, footprint.start + footprint.pattern.span)
        first, self._last = self._last + 1, self._last + len(values)
        self._values.update(enumerate(values, first))
        if len(values) == 1:
            self._labels[cells] = self._whole[footprint] = first
            self._footprints[first] = footprint
        else:
            self._labels[cells] = first + np.searchsorted(old, self._labels[cells])
        if len(self._values) > self._sweep_at:  # forget the values that no byte has any more
            self._values = {label: self._values[label] for label in (0, *self._distinct(self._used()))}
            self._sweep_at = 2 * len(self._values) + max(1024, len(self._used()) // 1024)
