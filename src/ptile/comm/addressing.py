"""How a kernel finds other ranks.

A `World` arrives in a kernel as an i64 table: this rank, the number of ranks, and for each rank the distance in bytes
from a place in this rank's symmetric memory to the same place in that one's. A device's host code fills in the same.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.errors import PtileError, call_site
from ptile.ir.context import require
from ptile.ir.expr import Value, all_of, integer
from ptile.ir.ranks import RANK_PITCH, Group
from ptile.ir.tensor import GlobalTensor
from ptile.machine.dtypes import i64

_RANK, _SIZE, _DISTANCES = range(3)


def table(own: int, ranks: int) -> NDArray[np.int64]:
    return np.array([own, ranks, *((peer - own) * RANK_PITCH for peer in range(ranks))], np.int64)


def _entry(world: GlobalTensor, index: Value) -> Any:
    if not isinstance(world, GlobalTensor) or world.view.dtype is not i64 or world.ndim != 1:
        fix = "give the kernel a parameter for it, and pass the World there"
        raise PtileError("operand", f"{world!r:.60} is not a kernel's world", fix, call_site())
    return world[index]


def rank(world: GlobalTensor) -> Any:
    """This rank's number, from 0."""
    return _entry(world, _RANK)


def size(world: GlobalTensor) -> Any:
    """The number of ranks."""
    return _entry(world, _SIZE)


def remote(world: GlobalTensor, tensor: GlobalTensor, peer: Value) -> GlobalTensor:
    """The same view of a symmetric buffer, on rank `peer`. Only the communication instructions can use it."""
    peer, ranks, view = integer(peer, "a rank"), size(world), tensor.view
    inside = all_of(peer >= 0, peer < ranks)
    require(
        inside, "out-of-bounds", "remote", "there is no rank {} among {}", peer, ranks, fix="use % comm.size(world)"
    )
    distance = _entry(world, _DISTANCES + peer) * 8 // view.dtype.bits
    return GlobalTensor.of(replace(view, offset=view.offset + distance, raw=True))


def group(world: GlobalTensor, tensor: GlobalTensor, ranks: int) -> Group:
    """The same view on each of the first `ranks` ranks, a compile-time number, with this rank as the root."""
    return Group([remote(world, tensor, peer) for peer in range(ranks)], rank(world))
