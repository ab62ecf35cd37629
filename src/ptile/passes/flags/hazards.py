"""Represents sets of accesses as bit sets, and finds the earlier accesses that an access conflicts with.

An access whose address is chosen at run time gets a number for each range of bytes that it may touch. Each number has
several bits, called planes. Plane 0 means that the access ran in the current trip of every loop, and plane d that it
ran in an earlier trip of the enclosing loop at depth d. A hazard's plane thus says which loop must carry its flag.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from ptile.analysis.intervals import ANY, Span
from ptile.ir.steps import Mode
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe
from ptile.passes.flags.disjoint import are_disjoint
from ptile.passes.flags.tree import Node, Touch, WorkNode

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
    low, high = ANY
    if touch.box:
        first, last = max(start.low, touch.box.start.span.low), min(start.high, touch.box.start.span.high)
        reach = touch.box.reach if touch.size is None or touch.box.reach.is_finite else Span(0, 8 * touch.size - 1)
        low, high = (first + reach.low) / 8, (last + reach.high + 8) / 8
    low, high = max(low, -_BEYOND), min(high, _BEYOND)
    parts = [range(max(area.start, int(low)), min(area.stop, int(high))) for area in touch.areas]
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
    """The numbering of a core's accesses, with masks that select them by pipe, mode and bytes.

    `extents` gives the ranges of bytes that each access may touch, and `in_order` the pipes that need no barrier.
    """

    def __init__(
        self, works: list[WorkNode], extents: Mapping[Touch, Iterable[range]], in_order: frozenset[Pipe]
    ) -> None:
        self.planes = 1 + max((len(work.block.nest) for work in works), default=0)
        self.items = [(t, area) for work in works for t in work.touches if t.mode for area in extents[t]]
        self.numbers = {item: number * self.planes for number, item in enumerate(self.items)}
        self._positions = [touch.work.start for touch, _ in self.items]
        self.of_pipe: dict[Pipe, int] = defaultdict(int)
        self._of_mode: dict[Mode | None, int] = defaultdict(int)
        self._needs_no_barrier = 0
        spaces: dict[str | ArrayParam, dict[range, int]] = defaultdict(lambda: defaultdict(int))
        every_plane = (1 << self.planes) - 1
        for (touch, area), number in self.numbers.items():
            bits = every_plane << number
            self.of_pipe[touch.work.pipe] |= bits
            self._of_mode[touch.mode] |= bits
            spaces[touch.space][area] |= bits
            if touch.in_step or touch.work.pipe in in_order:
                self._needs_no_barrier |= bits
        self._buffers = {space: _Buffer(bits) for space, bits in spaces.items()}
        self._current = ((1 << self.planes * len(self.items)) - 1) // every_plane
        self._allowed: dict[tuple[tuple[Mode, ...], Pipe, bool], int] = {}
        self._proofs: dict[Hazard, bool] = {}

    def inside(self, node: Node) -> int:
        """Plane 0 of the accesses that a node holds."""
        first, stop = bisect_left(self._positions, node.start), bisect_right(self._positions, node.end)
        return self._current & (1 << stop * self.planes) - (1 << first * self.planes)

    def clashing(self, touch: Touch, area: range) -> int:
        """The accesses that must be complete before this one may touch `area`."""
        pipe = touch.work.pipe
        if (key := (touch.follows, pipe, touch.in_step)) not in self._allowed:
            exempt = self.of_pipe[pipe] & (-1 if touch.in_step else self._needs_no_barrier)
            self._allowed[key] = sum(self._of_mode[mode] for mode in touch.follows) & ~exempt
        buffer = self._buffers.get(touch.space)
        return buffer.overlapping(area) & self._allowed[key] if buffer else 0

    def touches(self, bits: int) -> Iterator[Touch]:
        """The accesses in a bit set, from the last in the program to the first."""
        while bits:
            number = bits.bit_length() - 1
            bits ^= 1 << number
            yield self.items[number // self.planes][0]

    def hazards(self, touch: Touch, bits: int) -> Iterator[Hazard]:
        """The hazards between an access and the unfinished accesses in `bits`.

        Only the last conflict of each pipe and plane is reported, since a flag set after it covers that pipe's earlier
        work too.
        """
        for of_pipe in self.of_pipe.values():
            for depth in range(len(touch.work.block.nest) + 1) if (own := bits & of_pipe) else ():
                for tried, earlier in enumerate(self.touches(own & self._current << depth)):
                    hazard = Hazard(earlier, touch, depth)
                    if tried == _PROOFS_TRIED or isinstance(touch.space, str) or not self._is_harmless(hazard):
                        yield hazard
                        break

    def _is_harmless(self, hazard: Hazard) -> bool:
        if hazard not in self._proofs:
            earlier, later, depth = hazard
            nests = earlier.work.block.nest, later.work.block.nest
            fixed = nests[1][:depth] if depth else tuple(a for a, b in zip(*nests) if a == b)
            self._proofs[hazard] = bool(
                earlier.box and later.box and are_disjoint(earlier.box, later.box, fixed, depth > 0)
            )
        return self._proofs[hazard]
