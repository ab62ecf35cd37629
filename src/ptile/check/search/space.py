"""The sizes that a search may try, as a grid of points."""

import math
import numbers
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from random import Random

from ptile.errors import PtileError
from ptile.ir.scalars import INT_MAX

Point = tuple[int, ...]  # for each size, the position of its value. The smaller point is the smaller tuple.
MAX_SIZES = 16


def _axis(name: str, given: object) -> Sequence[int]:
    fix = f"pass a range, a list of integers or one integer, as in {name}=range(1, 1000)"
    values = [given] if isinstance(given, numbers.Integral) else given
    if isinstance(values, range):
        axis: Sequence[int] = values if values.step > 0 else values[::-1]
    elif isinstance(values, list | tuple | set) and all(isinstance(value, numbers.Integral) for value in values):
        axis = sorted(set(map(int, values)))
    else:
        raise PtileError("operand", f"{name}={given!r:.60} is not a range of sizes", fix)
    if not axis:
        raise PtileError("operand", f"{name}={given!r:.60} is empty", fix)
    if max(-axis[0], axis[-1]) > INT_MAX // 2:
        raise PtileError("limit", f"{name}={given!r:.60} goes past 2**62", "use a smaller range")
    return axis


def moved(point: Point, axis: int, position: int) -> Point:
    return (*point[:axis], position, *point[axis + 1 :])


def volume(point: Point) -> int:
    """Roughly how many times larger a launch is than the first."""
    return math.prod(position + 1 for position in point)


class SizeGrid:
    """The combinations of sizes that a search may try. Each size is an axis, with its values in ascending order."""

    def __init__(self, ranges: Mapping[str, object]) -> None:
        if len(ranges) > MAX_SIZES:
            raise PtileError("limit", f"a search takes at most {MAX_SIZES} sizes", "fix some of them in make_args")
        self.names, self.values = list(ranges), [_axis(name, given) for name, given in ranges.items()]
        self.first: Point = (0,) * len(ranges)
        self.last: Point = tuple(len(values) - 1 for values in self.values)
        self.axes = [axis for axis, last in enumerate(self.last) if last]  # those that offer a choice
        self.count = math.prod(map(len, self.values))

    def sizes(self, point: Point) -> dict[str, int]:
        return {name: values[position] for name, values, position in zip(self.names, self.values, point)}

    def point(self, sizes: Mapping[str, int]) -> Point:
        return tuple(values.index(sizes[name]) for name, values in zip(self.names, self.values))

    def value(self, point: Point, axis: int) -> int:
        return self.values[axis][point[axis]]

    def at_least(self, point: Point, axis: int, value: int) -> Point:
        """The point with one size changed to the first value that is no less than this, or else to its last."""
        return moved(point, axis, min(bisect_left(self.values[axis], value), self.last[axis]))

    def ascending(self) -> Iterator[Point]:
        """Every point in order. It is for small grids."""
        return product(*(range(last + 1) for last in self.last))

    def following(self, point: Point, axis: int, count: int) -> Iterator[Point]:
        """The next points along an axis."""
        return (moved(point, axis, k) for k in range(point[axis] + 1, min(point[axis] + count, self.last[axis]) + 1))

    def ladder(self, point: Point, axes: Sequence[int]) -> Iterator[Point]:
        """Points at which these sizes double together, from their first values to their last."""
        for shift in range(max((self.last[axis] for axis in axes), default=0).bit_length() + 1):
            yield tuple(min((1 << shift) - 1, self.last[k]) if k in axes else at for k, at in enumerate(point))

    def small_points(self) -> Iterator[Point]:
        """Some that differ from the first in one size, by a little and by up to thousands of values."""
        positions = (*range(16), *(k << shift for shift in range(2, 11) for k in (4, 6)))
        return (moved(self.first, axis, k) for axis in self.axes for k in positions if k <= self.last[axis])

    def random(self, rng: Random) -> Point:
        """A point at which each order of magnitude of a size is as likely as any other."""
        return tuple(min(int((last + 2) ** rng.random()) - 1, last) for last in self.last)
