"""Between global memory and the vector buffer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ptile as pt
from ptile.ir.context import require
from ptile.ir.expr import Value, all_of, any_of, integer, is_number, product, same
from ptile.ir.tensor import MAX_RANK
from ptile.ir.tile_tensor import TileTensor, subview
from ptile.tileop.loops import flat_index, for_each
from ptile.tileop.operands import global_tensor, local, padded, refuse, restrided, spelled, target, tileop, window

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


def _transfer(
    name: str, operand: Any, tensor: Any, coord: Any, move: Callable[[pt.Tile, pt.GlobalTensor], None]
) -> None:
    if not isinstance(operand, pt.Tile):
        local(name, **{"dst" if name == "load" else "src": operand})
    part = window(name, global_tensor(name, tensor), coord, operand.valid)
    if isinstance(operand, pt.Tile):
        move(operand, part)
    else:
        each_block(operand, part, move)


@tileop
def load(dst: TileTensor | pt.Tile, tensor: Any, coord: Sequence[Value] | None = None) -> None:
    """Fills the valid region of `dst` from `tensor`, starting at `coord`. It runs on MTE2."""
    _transfer("load", dst, tensor, coord, pt.tload)


@tileop
def store(
    tensor: Any,
    src: TileTensor | pt.Tile,
    coord: Sequence[Value] | None = None,
    *,
    atomic: str = "AtomicNone",
    relu: str = "NoRelu",
    scale: pt.Tile | Value | None = None,
) -> None:
    """Writes the valid region of `src` to `tensor`, starting at `coord`, or adds it there. It runs on MTE3.

    An `Acc` tile goes through FIX, with `relu`, and with a quantisation word or a `Scaling` tile of them as `scale`.
    """
    instruction: Any = pt.tstore_fp if isinstance(scale, pt.Tile) else pt.tstore
    _transfer("store", src, tensor, coord, lambda tile, view: instruction(view, tile, scale, atomic=atomic, relu=relu))


def _dense_strides(shape: Sequence[Value]) -> list[Value]:
    return [product(shape[axis + 1 :]) for axis, _ in enumerate(shape)]


def _reshaped(name: str, tensor: Any, shape: Sequence[Value]) -> pt.GlobalTensor:
    """The first elements of a tensor that has no gaps, in another shape."""
    whole = global_tensor(name, tensor)
    if not isinstance(shape, tuple | list) or not 1 <= len(shape) <= MAX_RANK or not all(map(is_number, shape)):
        refuse(name, f"the shape is {shape!r:.80}", f"give a tuple of 1 to {MAX_RANK} integers")
    if whole.layout != "ND":
        refuse(name, f"`tensor` is {whole.layout}", "give an ND tensor")
    axes = zip(whole.shape, whole.stride, _dense_strides(whole.shape))
    dense = any_of(whole.size == 0, all_of(*[any_of(size == 1, have == want) for size, have, want in axes]))
    message = f"a tensor of {spelled(whole.shape)} with the strides {spelled(whole.shape)} is not contiguous"
    require(dense, "operand", name, message, *whole.shape, *whole.stride, fix="pass a contiguous array")
    extents = [integer(extent, "an extent") for extent in shape]
    fits = all_of(*[extent >= 0 for extent in extents], product(extents) <= whole.size)
    message = f"the shape {spelled(extents)} does not fit a tensor of {{}} elements"
    require(fits, "out-of-bounds", name, message, *extents, whole.size, fix="give a shape with at most that many")
    view = restrided(whole, 0, extents, _dense_strides(extents)).view
    return pt.GlobalTensor.of(replace(view, raw=True))  # the product of run-time extents may have wrapped


@tileop
def reshape_load(
    dst: TileTensor | pt.Tile, tensor: Any, shape: Sequence[Value], coord: Sequence[Value] | None = None
) -> None:
    """`load` from the start of a contiguous tensor, seen with `shape`. `coord` is in that shape."""
    load(dst, _reshaped("reshape_load", tensor, shape), coord)


@tileop
def reshape_store(
    tensor: Any,
    src: TileTensor | pt.Tile,
    shape: Sequence[Value],
    coord: Sequence[Value] | None = None,
    *,
    atomic: str = "AtomicNone",
    relu: str = "NoRelu",
    scale: pt.Tile | Value | None = None,
) -> None:
    """`store` to the start of a contiguous tensor, seen with `shape`. `coord` is in that shape."""
    store(_reshaped("reshape_store", tensor, shape), src, coord, atomic=atomic, relu=relu, scale=scale)
