"""An access whose values are known, as a place in a NumPy array of bytes."""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.ir.arrays import Array
from ptile.machine.dtypes import DType
from ptile.runtime.buffers import Bytes


class ConcreteAxis(NamedTuple):
    """An `Axis` whose run-time values have been evaluated to integers."""

    length: int
    strides: tuple[int, ...]
    sizes: tuple[int, ...]
    start: int

    def offsets(self) -> NDArray[np.int64]:
        return self.offsets_at(np.arange(self.length, dtype=np.int64))

    def offsets_at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        position = positions + self.start
        total = np.zeros_like(position)
        for size, stride in zip(self.sizes, self.strides):
            position, digit = np.divmod(position, size)
            total += digit * stride
        return total + position * self.strides[-1]

    def digits(self) -> list[tuple[int, int]] | None:
        """A count and a stride for each digit of a position, outermost first. None unless it covers whole fractals."""
        whole = prod(self.sizes)
        if not whole or self.start % whole or self.length % whole:
            return None
        return [*zip((*self.sizes, self.length // whole), self.strides)][::-1]


class Place(NamedTuple):
    """An access whose address and sizes are known numbers. It starts at byte `base` of `memory`."""

    memory: Bytes
    dtype: DType
    base: int
    rows: ConcreteAxis
    cols: ConcreteAxis

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.rows.length, 0), max(self.cols.length, 0)

    def offsets(self) -> NDArray[np.int64]:
        """The offset of every element from the base, in elements."""
        return self.rows.offsets()[:, None] + self.cols.offsets()

    def row(self, index: int) -> "Place":
        return self._replace(rows=self.rows._replace(length=1, start=self.rows.start + index))

    def _strided(self) -> Array | None:
        """A view with an axis for each digit of a row's number and of a column's, if there is one."""
        rows, cols, size = self.rows.digits(), self.cols.digits(), self.dtype.bits // 8
        if rows is None or cols is None or not size:
            return None
        skipped = sum(line.start // prod(line.sizes) * line.strides[-1] for line in (self.rows, self.cols))
        counts, strides = zip(*[(count, stride * size * (count > 1)) for count, stride in (*rows, *cols)])
        return np.ndarray(counts, self.dtype.storage, self.memory, self.base + skipped * size, strides)

    def elements(self) -> tuple[Array, int]:
        """Its memory as an array of its dtype, and the position of its base there."""
        first, skew = divmod(self.base, self.dtype.storage.itemsize)
        count = (len(self.memory) - skew) // self.dtype.storage.itemsize
        return np.ndarray(count, self.dtype.storage, self.memory, skew), first

    def _packed(self) -> tuple[NDArray[np.int64], NDArray[np.uint8], int]:
        """For elements smaller than a byte: the byte of each, its shift there, and their mask."""
        bits = self.offsets() * self.dtype.bits
        return self.base + (bits >> 3), (bits & 7).astype(np.uint8), (1 << self.dtype.bits) - 1

    def read(self) -> Array:
        """May share memory with the place."""
        if 0 in self.shape:
            return np.zeros(self.shape, self.dtype.storage)
        if (view := self._strided()) is not None:
            # Fractals are copied row-major, because how NumPy rounds a product depends on the strides of its factors.
            return view if view.ndim == 2 else np.ascontiguousarray(view).reshape(self.shape)
        if self.dtype.bits < 8:
            index, shift, mask = self._packed()
            return np.asarray(self.memory[index] >> shift & mask).view(self.dtype.storage)
        typed, first = self.elements()
        return typed.take(self.offsets() + first)

    def write(self, values: Array) -> None:
        if 0 in self.shape:
            return
        if np.may_share_memory(values, self.memory):
            values = values.copy()
        if not self.overlaps_itself() and (view := self._strided()) is not None:
            view[...] = values if view.ndim == 2 else np.broadcast_to(values, self.shape).reshape(view.shape)
        elif self.dtype.bits < 8:
            index, shift, mask = self._packed()
            np.bitwise_and.at(self.memory, index, ~(mask << shift))
            np.bitwise_or.at(self.memory, index, (values.view(np.uint8) & mask) << shift)
        else:
            typed, first = self.elements()
            typed[self.offsets() + first] = values

    def overlaps_itself(self) -> bool:
        """False only where no two positions share an element."""
        levels = []
        for line in (self.rows, self.cols):
            left = line.start + line.length if line.sizes else line.length
            for size, stride in zip((*line.sizes, left), line.strides):
                levels.append((abs(stride), min(size, left)))
                left = -(-left // size)
        covered = 1
        for stride, count in sorted(levels):
            if count > 1 and stride < covered:
                return True
            covered += (count - 1) * stride
        return False
