"""Where accesses lie: whether two can share a byte, and whether one is a window of another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ptile.analysis.inequalities import ONE, ZERO, Facts, Sum, Symbols, split_choices
from ptile.ir.access import Access, Axis
from ptile.ir.expr import same


class SymbolicAxis(NamedTuple):
    """An `Axis` whose values are polynomials. An axis that repeats one element has the length 1."""

    length: Sum
    start: Sum
    strides: tuple[Sum, ...]
    sizes: tuple[Sum, ...]

    @staticmethod
    def of(axis: Axis, symbols: Symbols) -> SymbolicAxis:
        strides = tuple(map(symbols, axis.strides))
        if strides == (ZERO,):
            return SymbolicAxis(ONE, ZERO, strides, ())
        return SymbolicAxis(symbols(axis.count), symbols(axis.start), strides, tuple(map(symbols, axis.sizes)))

    def follows(self, other: SymbolicAxis) -> bool:
        return (self.length, self.start) == (ONE, ZERO) or (self.strides, self.sizes) == (other.strides, other.sizes)

    def outermost(self) -> tuple[int, int]:
        """The last stride and the positions that it covers, or a stride of 0 where they are not constants."""
        known = all(not part.varies for part in (self.strides[-1], *self.sizes))
        return self.strides[-1].offset * known, math.prod(size.offset for size in self.sizes)

    def furthest(self, facts: Facts) -> Sum | None:
        """A bound on the offsets, given that no stride is negative."""
        last = self.start + self.length - 1
        if not self.sizes and not self.strides[0].varies:
            return last * self.strides[0].offset
        position, strides = facts.highest(last), [*map(facts.highest, self.strides)]
        if math.isinf(position + sum(strides)) or any(size.varies or size.offset < 1 for size in self.sizes):
            return None
        total = 0.0
        for size, stride in zip(self.sizes, strides):
            total, position = total + min(position, size.offset - 1) * stride, position // size.offset
        return Sum.of(int(total + position * strides[-1]))


class Window(NamedTuple):
    """Where a region starts among the positions of another, after a transposition if need be."""

    row: Sum
    col: Sum
    transposed: bool


class Region:
    """An access at one point of a program, with its address and sizes as polynomials and the inequalities
    known there.
    """

    def __init__(self, access: Access, symbols: Symbols) -> None:
        self.access, self.space, self.bits = access, access.space, access.dtype.bits
        self.base, self.facts = symbols(access.base), symbols.facts
        self.lines = SymbolicAxis.of(access.rows, symbols), SymbolicAxis.of(access.cols, symbols)

    @property
    def repeats(self) -> bool:
        """Whether it is a broadcast."""
        axes = self.access.rows, self.access.cols
        return any(ZERO in line.strides and not same(axis.count, 1) for axis, line in zip(axes, self.lines))

    @cached_property
    def grows(self) -> bool:
        """Whether no stride is negative, so that no byte lies before the base."""
        return all(self.facts.ordered(ZERO, stride) for line in self.lines for stride in line.strides)

    def _highest_end(self, start: Sum) -> float:
        """A bound on the byte past the last, if the base were `start`."""
        rows, cols = (line.furthest(self.facts) for line in self.lines)
        if rows is not None and cols is not None:
            bits = self.facts.highest(start * 8 + (rows + cols + 1) * self.bits)
            if math.isfinite(bits):
                return (bits + 7) // 8
        return math.inf if self.access.tile is None else self.facts.highest(start) + self.access.tile.nbytes

    @cached_property
    def extent(self) -> float:
        """A bound on the bytes from the base to the end of a tile's access."""
        return self._highest_end(ZERO) if self.grows else math.inf

    @cached_property
    def spans(self) -> tuple[tuple[float, float], ...]:
        """Ranges of bytes, one of which holds all of a tile's access."""
        if not self.grows:
            return ((-math.inf, math.inf),)
        starts, rest = split_choices(self.base)
        low, high = self.facts.lowest(rest), self._highest_end(rest)
        return tuple((start + low, start + high) for start in starts)

    @cached_property
    def solid(self) -> range:
        """Bytes that are certain to be all of the access, where they are constant and adjacent."""
        length = 1
        for line in sorted(self.lines, key=lambda line: line.strides[0].offset):
            if line.sizes or line.start != ZERO or line.length.varies or line.length.offset < 1:
                return range(0)
            if line.length != ONE and line.strides[0] != Sum.of(length):
                return range(0)
            length *= line.length.offset
        return range(0) if self.base.varies else range(self.base.offset, self.base.offset + length * self.bits // 8)

    def same_as(self, other: Region) -> bool:
        return (self.space, self.bits, self.base, self.lines) == (other.space, other.bits, other.base, other.lines)

    def shares_addresses(self, other: Region) -> bool:
        """Judged by constant bounds, so that it holds between any two iterations of a loop."""
        for low, high in self.spans:
            for start, end in other.spans:
                if low < end and start < high:
                    return True
        return False

    def may_meet(self, other: Region) -> bool:
        return self.space == other.space and self.shares_addresses(other)

    def fills(self, other: Region) -> bool:
        return all(self.solid.start <= low and high <= self.solid.stop for low, high in other.spans)

    def _windows(self, other: Region, facts: Facts) -> Iterator[tuple[Window, tuple[SymbolicAxis, ...]]]:
        """The ways to see `other` among this region's positions, be it inside its bounds or not."""
        if self.bits != other.bits:
            return
        for transposed in (False, True):
            lines = other.lines[::-1] if transposed else other.lines
            if not all(line.follows(own) for line, own in zip(lines, self.lines)):
                continue
            left, starts = (
                facts.folded(other.base - self.base) * 8,
                [line.start - own.start for line, own in zip(lines, self.lines)],
            )
            for k in sorted((0, 1), key=lambda k: -self.lines[k].outermost()[0]):
                stride, positions = self.lines[k].outermost()
                if (unit := stride * self.bits) > 0:
                    steps, left = left.divided((), unit)
                    starts[k] += steps * positions
            if left == ZERO:
                yield Window(starts[0], starts[1], transposed), lines

    def window_of(self, other: Region, facts: Facts) -> Window | None:
        """Where `other` lies, if it is certain to lie inside."""
        for window, lines in self._windows(other, facts):
            bounds = zip(window[:2], lines, self.lines)
            if all(facts.ordered(ZERO, at) and facts.ordered(at + a.length, b.length) for at, a, b in bounds):
                return window
        return None

    def lies_beside(self, other: Region, facts: Facts) -> bool:
        """Whether the other starts after this one's end, or the two are different parts of one rectangle."""
        if (gap := (other.base - self.base).constant) is not None and gap >= self.extent and other.grows:
            return True
        inner, room = self._inner_room()
        for window, lines in self._windows(other, facts) if room else ():
            own, first = self.lines[inner], self.lines[inner].start + window[inner]
            starts = facts.ordered(ZERO, first) and facts.ordered(ZERO, own.start)
            if starts and all(
                facts.ordered(e, Sum.of(room)) for e in (own.start + own.length, first + lines[inner].length)
            ):
                bounds = zip(window[:2], lines, self.lines)
                if any(facts.ordered(b.length, at) or facts.ordered(at + a.length, ZERO) for at, a, b in bounds):
                    return True
        return False

    def _inner_room(self) -> tuple[int, int]:
        """The axis that the other's last stride steps over, and how many positions it has before they collide."""
        if any(part.varies for line in self.lines for part in (*line.strides, *line.sizes)):
            return 0, 0
        inner = int(self.lines[1].outermost()[0] < self.lines[0].outermost()[0])
        (small, positions), (large, _) = self.lines[inner].outermost(), self.lines[1 - inner].outermost()
        covered = 1
        for stride, size in sorted(
            (t.offset, s.offset) for line in self.lines for t, s in zip(line.strides, line.sizes)
        ):
            if stride < covered:
                return 0, 0
            covered = stride * size
        return inner, large // small * positions if small >= covered else 0


class Anywhere(Region):
    """A region that may meet every other."""

    def __init__(self) -> None:
        self.spans = ((-math.inf, math.inf),)

    def may_meet(self, other: Region) -> bool:
        return True
