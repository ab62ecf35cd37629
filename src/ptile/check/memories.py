"""What the checker keeps about each buffer, and about each stretch of global memory."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.check.byte_maps import LARGEST_CELL, ByteMap
from ptile.check.contents import Content
from ptile.check.races import History
from ptile.ir.arrays import HostArray
from ptile.ir.tensor import ArrayParam
from ptile.runtime.buffers import Bytes


class Memory:
    """A buffer, or the global memory of arguments that overlap.

    A buffer starts undefined. Global memory counts as defined, but for the arguments that are marked otherwise, and has
    its contents `followed` only if it has such an argument or once a FIFO's slots lie in it.
    """

    def __init__(self, size: int, on_chip: bool) -> None:
        self.size, self.on_chip, self.followed = size, on_chip, on_chip
        self.starts_undefined = on_chip
        self.history = History(size)
        self.contents: ByteMap[Content] = ByteMap(size)

    @cached_property
    def defined(self) -> Bytes:
        """A bit for each bit of the memory."""
        size = (self.size // LARGEST_CELL + 1) * LARGEST_CELL
        return np.zeros(size, np.uint8) if self.on_chip else np.full(size, 0xFF, np.uint8)

    def grow(self, size: int) -> None:
        """Follows a buffer that has grown."""
        if size > self.size:
            old, self.size = self.defined, size
            del self.defined
            self.defined[: len(old)] = old

    def bits_of(self, array: HostArray, origin: int) -> NDArray[Any]:
        """The part of `defined` for each element of an argument whose first element lies at `origin`."""
        return np.ndarray(array.shape, f"u{array.array.itemsize}", self.defined, origin, array.array.strides)


def global_memories(arrays: Mapping[ArrayParam, HostArray]) -> dict[ArrayParam, tuple[Memory, int]]:
    """The memory of each argument, and where its first element lies there. Arguments that overlap share one."""
    groups: list[tuple[int, int, list[ArrayParam]]] = []
    for param, array in sorted(arrays.items(), key=lambda item: item[1].address + item[1].span[0]):
        low, high = (array.address + end for end in array.span)
        if groups and low < groups[-1][1]:
            groups[-1] = groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], param]
        else:
            groups.append((low, high, [param]))
    placed: dict[ArrayParam, tuple[Memory, int]] = {}
    for low, high, params in groups:
        memory = Memory(high - low, on_chip=False)
        placed |= {param: (memory, arrays[param].address - low) for param in params}
    for param, (memory, origin) in placed.items():
        if arrays[param].role:
            memory.followed = memory.starts_undefined = True
            memory.bits_of(arrays[param], origin)[...] = 0
    return placed
