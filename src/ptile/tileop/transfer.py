"""Between global memory and the vector buffer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ptile as pt
from ptile.ir.expr import Value, product, same
from ptile.ir.tile_tensor import TileTensor, subview
from ptile.tileop.loops import flat_index, for_each
from ptile.tileop.operands import global_tensor, local, padded, target, tileop, window

_MOST_BURSTS = 4095  # in one transfer on A2A3


def each_block(local: TileTensor, part: pt.GlobalTensor, move: Callable[[pt.Tile, pt.GlobalTensor], None]) -> None:
    """Pairs the valid region with a five-dimensional view of its shape, in as few transfers as its rows allow.

    An axis joins the rows of a transfer when those inside it are known to be full.
    """
    shape, valid = padded(local.shape), padded(local.valid)
    first = 3
    while first and same(valid[first], shape[first]) and _fits_one_transfer(math.prod(shape[first - 1 : 4])):
        first -= 1
    rows = math.prod(shape[first:4])

    def block(*index: Value) -> None:
        size = product(valid[first:4]), valid[4]
        tile = subview(local.storage, (rows, shape[4]), size, flat_index(index, shape) * rows)
        move(tile, part[index])

    for_each(valid[:first], block)


def _fits_one_transfer(rows: int) -> bool:
    return rows <= _MOST_BURSTS or target().name != "a2a3"


@tileop
def load(dst: TileTensor, tensor: Any, coord: Sequence[Value] | None = None) -> None:
    """Fills the valid region of `dst` from `tensor`, starting at `coord`. It runs on MTE2."""
    local("load", dst=dst)
    each_block(dst, window("load", global_tensor("load", tensor), coord, dst.valid), pt.tload)


@tileop
def store(tensor: Any, src: TileTensor, coord: Sequence[Value] | None = None, *, atomic: str = "AtomicNone") -> None:
    """Writes the valid region of `src` to `tensor`, starting at `coord`, or adds it there. It runs on MTE3."""
    local("store", src=src)
    part = window("store", global_tensor("store", tensor), coord, src.valid)
    each_block(src, part, lambda tile, view: pt.tstore(view, tile, atomic=atomic))
