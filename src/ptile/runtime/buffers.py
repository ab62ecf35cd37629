"""The on-chip buffers of one core."""

import weakref
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ptile.ir.analysis import steps_in
from ptile.ir.program import Program
from ptile.ir.steps import Reach
from ptile.machine.enums import TileType
from ptile.machine.targets import SECOND_VEC

Bytes = NDArray[np.uint8]
HOST_CACHE_LINE = 64  # bytes, on the processor that ptile runs on
HOST_PAGE = 4096  # bytes. That processor itself prefetches along one row in each


def aligned_zeros(size: int) -> Bytes:
    """The system gives pages only as they are touched, so a large buffer costs what is used of it."""
    raw = np.zeros(size + HOST_CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % HOST_CACHE_LINE
    return raw[start : start + size]


class Buffers(dict[str, Bytes]):
    """The buffers that one core can name, by their space.

    A buffer moves when it grows, so whoever keeps its address must look again once `moves` has changed.
    """

    def __init__(self, buffers: Mapping[str, Bytes] | None = None) -> None:
        super().__init__(buffers or {})
        self._block = [weakref.ref(self)]
        self.moves = 0

    def __or__(self, own: Mapping[str, Bytes]) -> "Buffers":  # type: ignore[override]
        """The buffers of another core of the block, which has some of its `own` and shares the rest."""
        other = Buffers({**self, **own})
        other._block = self._block
        self._block.append(weakref.ref(other))
        return other

    def reach(self, space: str, end: int) -> bool:
        """Makes a buffer at least `end` bytes long, and says whether it had to grow. The two Vecs grow together."""
        if space not in self:
            self[space] = aligned_zeros(0)
        if end <= len(self[space]):
            return False
        cores = [core for reference in self._block if (core := reference()) is not None]
        names = (space, SECOND_VEC) if space == TileType.Vec else (space,)
        for old in {id(core[name]): core[name] for core in cores for name in names if name in core}.values():
            new = aligned_zeros(end + end // 4)  # with room to spare, so that all the copying takes linear time
            new[: len(old)] = old
            for core in cores:
                core.update({name: new for name, memory in core.items() if memory is old})
                core.moves += 1
        return True


def allocate(sizes: Mapping[str, int]) -> Buffers:
    return Buffers({space: aligned_zeros(size) for space, size in sizes.items()})


def buffer_sizes(program: Program) -> tuple[dict[str, int], dict[str, int]]:
    """How much of each buffer an expanded program starts with, and how much it reaches through constant addresses.

    For a run-time address, a device's buffer is there whole. One of `generic` is too large for that, and grows.
    """
    target = program.target
    sizes: dict[str, int] = {}
    fixed: dict[str, int] = {}
    for step in steps_in(program):
        if isinstance(step, Reach):
            end = step.end if isinstance(step.end, int) else target.capacity[TileType(step.space)] * target.is_device
            sizes[step.space] = max(sizes.get(step.space, 0), end)
            fixed[step.space] = max(fixed.get(step.space, 0), end if isinstance(step.end, int) else 0)
    return sizes, fixed
