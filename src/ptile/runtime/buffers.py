"""The on-chip buffers of one core."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ptile.ir.program import Program, walk
from ptile.ir.steps import ExpandedCall, Reach
from ptile.machine.enums import TileType

Bytes = NDArray[np.uint8]
Buffers = dict[str, Bytes]
_CACHE_LINE = 64


def aligned_zeros(size: int) -> Bytes:
    """The system gives pages only as they are touched, so a large buffer costs what is used of it."""
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size]


def allocate(sizes: Mapping[str, int]) -> Buffers:
    return {space: aligned_zeros(size) for space, size in sizes.items()}


def buffer_sizes(program: Program) -> tuple[dict[str, int], dict[str, int]]:
    """How much of each buffer an expanded program may reach, and how much of that through constant addresses."""
    sizes: dict[str, int] = {}
    fixed: dict[str, int] = {}
    for stmt in walk(program.body):
        for step in stmt.steps if isinstance(stmt, ExpandedCall) else ():
            if isinstance(step, Reach):
                end = step.end if isinstance(step.end, int) else program.target.capacity[TileType(step.space)]
                sizes[step.space] = max(sizes.get(step.space, 0), end)
                fixed[step.space] = max(fixed.get(step.space, 0), end if isinstance(step.end, int) else 0)
    return sizes, fixed
