"""Represents sets of accesses as bit sets, and finds the earlier accesses that an access conflicts with.

An access whose address is chosen at run time gets a number for each range of bytes that it may touch. Each number has
several bits, called planes. Plane 0 means that the access ran in the current trip of every loop, and plane d that it
ran in an earlier trip of the enclosing loop at depth d of the region. A hazard's plane thus says which loop must carry
its flag.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cache, lru_cache, partial
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from ptile.analysis.intervals import ANY, Span
from ptile.ir.steps import Mode
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe
from ptile.passes.flags.disjoint import DependenceTest
from ptile.passes.flags.pacing import lags
from ptile.passes.flags.tree import BlockNode, Node, Touch

_PROOFS_TRIED = 16  # for one access to an array; past them, earlier accesses are taken to overlap it
_BEYOND = 1 << 62  # past the end of any memory


class Hazard(NamedTuple):
    """Two conflicting accesses that nothing orders. If `depth` is not 0, `earlier` ran in an earlier trip of the loop
    at that depth.
    """

    earlier: Touch
    later: Touch
    depth: int


def extent(touch: Touch, start: Span = ANY) -> range:
    """The bytes of its buffer or array that an access may have, if its first bit lies in `start`."""
    box = touch.box
    return _extent((box.start.span, box.reach) if box else None, touch.size, tuple(touch.areas), start)


@lru_cache(maxsize=256)
def _extent(box: tuple[Span, Span] | None, size: int | None, areas: tuple[range, ...], start: Span) -> range:
    low, high = ANY
    if box:
        first, last = max(start.low, box[0].low), min(start.high, box[0].high)
        reach = box[1] if size is None or box[1].is_finite else Span(0, 8 * size - 1)
        low, high = (first + reach.low) / 8, (last + reach.high + 8) / 8
    low, high = max(low, -_BEYOND), min(high, _BEYOND)
    parts = [range(max(area.start, int(low)), min(area.stop, int(high))) for area in areas]
    if parts := [part for part in parts if part]:
        return range(min(part.start for part in parts), max(part.stop for part in parts))
    return range(int(low), int(high))


class _Buffer:
    """An index of one buffer's accesses by their bytes.

    An access overlaps a range if it starts before the range ends and has not ended when the range starts. Both sets are
    prefixes of a sorted list, so a query takes two binary searches.
    """

    def __init__(self, bits: Mapping[range, int]) -> None:
        by_start, by_stop = sorted(bits, key=lambda part: part.start), sorted(bits, key=lambda part: part.stop)
        self._starts, self._stops = [part.start for part in by_start], [part.stop for part in by_stop]
        self._begun = list(accumulate((bits[part] for part in by_start), or_, initial=0))
        self._ended = list(accumulate((bits[part] for part in by_stop), or_, initial=0))

    def overlapping(self, area: range) -> int:
        return self._begun[bisect_left(self._starts, area.stop)] & ~self._ended[bisect_right(self._stops, area.start)]


class Table:
    """The numbering of a region's accesses, with masks that select them by pipe, mode and bytes.

    `extents` gives the ranges of bytes that each access may touch, and `in_order` the pipes that need no barrier.
    """

    def __init__(
        self, region: BlockNode, extents: Mapping[Touch, Collection[range]], in_order: frozenset[Pipe]
    ) -> None:
        works, self._outside = list(region.works), len(region.nest)
        self.planes = 1 + max((len(work.block.nest) - self._outside for work in works), default=0)
        self.items = [(t, area) for work in works for t in work.touches if t.mode for area in extents[t]]
        self.numbers = {item: number * self.planes for number, item in enumerate(self.items)}
        self._positions = [touch.work.start for touch, _ in self.items]
        by_pipe: dict[Pipe, list[int]] = defaultdict(list)
        by_mode: dict[Mode | None, list[int]] = defaultdict(list)
        spaces: dict[str | ArrayParam, dict[range, list[int]]] = defaultdict(lambda: defaultdict(list))
        for (touch, area), number in self.numbers.items():
            for group in (by_pipe[touch.work.pipe], by_mode[touch.mode], spaces[touch.space][area]):
                group.append(number)
        self.of_pipe = defaultdict(int, {pipe: self._mask(numbers) for pipe, numbers in by_pipe.items()})
        self._of_mode = defaultdict(int, {mode: self._mask(numbers) for mode, numbers in by_mode.items()})
        self._needs_no_barrier = self._mask(
            [number for (touch, _), number in self.numbers.items() if touch.in_step or touch.work.pipe in in_order]
        )
        self._buffers = {
            space: _Buffer({area: self._mask(numbers) for area, numbers in areas.items()})
            for space, areas in spaces.items()
        }
        everything = (1 << self.planes * len(self.items)) - 1
        self._current = everything // ((1 << self.planes) - 1)
        self.off_pipe = {pipe: everything ^ self.of_pipe.get(pipe, 0) for pipe in Pipe}
        self._planes_of = {
            pipe: [bits & self._current << depth for depth in range(self.planes)] for pipe, bits in self.of_pipe.items()
        }
        self._ranks = {pipe: rank for rank, pipe in enumerate(by_pipe)}
        self._clashing: dict[Hashable, tuple[int, int]] = {}
        self._last_conflicts: dict[Hashable, Hazard | None] = {}
        self._are_disjoint = DependenceTest()
        self._lags = cache(partial(lags, extents=extents))

    def _mask(self, numbers: list[int]) -> int:
        """Every plane of these accesses. Setting the bits of an integer one by one would take quadratic time."""
        data = bytearray(max(numbers, default=0) // 8 + 1)
        for number in numbers:
            data[number >> 3] |= 1 << (number & 7)
        first = int.from_bytes(data, "little")
        return (first << self.planes) - first

    def inside(self, node: Node) -> int:
        """Plane 0 of the accesses that a node holds."""
        first, stop = bisect_left(self._positions, node.start), bisect_right(self._positions, node.end)
        return self._current & (1 << stop * self.planes) - (1 << first * self.planes)

    def clashing(self, touch: Touch, area: range) -> tuple[int, int]:
        """The accesses that must be complete before this one may touch `area`: those of other pipes, and all."""
        pipe = touch.work.pipe
        if (key := (touch.space, area, touch.follows, pipe, touch.in_step)) not in self._clashing:
            exempt = self.of_pipe[pipe] & (-1 if touch.in_step else self._needs_no_barrier)
            allowed = sum(self._of_mode[mode] for mode in touch.follows) & ~exempt
            buffer = self._buffers.get(touch.space)
            bits = buffer.overlapping(area) & allowed if buffer else 0
            self._clashing[key] = bits & self.off_pipe[pipe], bits
        return self._clashing[key]

    def touches(self, bits: int, shift: int = 0) -> Iterator[Touch]:
        """The accesses in `bits << shift`, from the last in the program to the first."""
        while bits:
            number = bits.bit_length() - 1
            bits ^= 1 << number
            yield self.items[(number + shift) // self.planes][0]

    def hazards(self, touch: Touch, bits: int) -> list[Hazard]:
        """The hazards between an access and the unfinished accesses in `bits`.

        Only the last conflict of each pipe and plane is reported, since a flag set after it covers that pipe's earlier
        work too.
        """
        found = []
        while bits:
            number, plane = divmod(bits.bit_length() - 1, self.planes)
            pipe = self.items[number][0].work.pipe
            bits ^= (own := bits & self._planes_of[pipe][plane])
            depth = plane and plane + self._outside
            if depth <= len(touch.work.block.nest) and (hazard := self._last_conflict(touch, own, depth)):
                found.append((self._ranks[pipe], depth, hazard))
        return [hazard for _, _, hazard in sorted(found)]

    def _last_conflict(self, touch: Touch, bits: int, depth: int) -> Hazard | None:
        if isinstance(touch.space, str):
            return Hazard(self.items[(bits.bit_length() - 1) // self.planes][0], touch, depth)
        width = 1024  # only the highest bits matter, and without the others the same question comes again
        while (shift := max(bits.bit_length() - width, 0)) and (bits >> shift).bit_count() <= _PROOFS_TRIED:
            width *= 4
        if (key := (touch, depth, shift, bits >> shift)) not in self._last_conflicts:
            earlier = enumerate(self.touches(bits >> shift, shift))
            found = (other for tried, other in earlier if tried == _PROOFS_TRIED or self._may_meet(other, touch, depth))
            self._last_conflicts[key] = next((Hazard(other, touch, depth) for other in found), None)
        return self._last_conflicts[key]

    def _may_meet(self, earlier: Touch, later: Touch, depth: int) -> bool:
        first, second = earlier.work.block.nest, later.work.block.nest
        fixed = (
            second[:depth] if depth else first if first is second else tuple(a for a, b in zip(first, second) if a == b)
        )
        lag = self._lags(later.work.loops[depth - 1])[earlier.work.pipe, later.work.pipe] if depth else math.inf
        return not (earlier.box and later.box and self._are_disjoint(earlier.box, later.box, fixed, depth > 0, lag))
