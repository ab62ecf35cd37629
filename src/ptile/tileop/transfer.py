"""Between global memory and the vector buffer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ptile as pt
from ptile.ir.expr import Value, all_of, any_of, ceil_to, integer, is_number, maximum, product, same, select
from ptile.ir.tensor import MAX_RANK, dense_strides
from ptile.ir.tile_tensor import Coord, TileTensor, subview, view_tile
from ptile.isa.declare.context import spelled
from ptile.machine.convolution import FRACTAL_ROWS
from ptile.tileop.loops import flat_index, for_each
from ptile.tileop.operands import (
    coordinate,
    global_tensor,
    local,
    padded,
    refuse,
    require,
    restrided,
    target,
    tileop,
    window,
)

_MOST_BURSTS = 4095  # in one transfer on A2A3
# For the rows and for the columns of a matrix in boxes: the axis that counts boxes, and any that runs inside one
_BOXES: dict[str, tuple[tuple[int, ...], ...]] = {
    "NZ": ((2, 3), (1, 4)),
    "MX_A_ND": ((2,), (3, 4)),
    "MX_A_DN": ((3,), (2, 4)),
    "MX_A_ZZ": ((1, 3), (2, 4)),
    "MX_B_ND": ((2, 4), (3,)),
    "MX_B_DN": ((3, 4), (2,)),
    "MX_B_NN": ((2, 4), (1, 3)),
}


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


def _boxes(tensor: pt.GlobalTensor, coord: Any, valid: Sequence[Value]) -> pt.GlobalTensor:
    """The part at (row, col) of a matrix that is stored in boxes."""
    extents: list[Value] = [1] * MAX_RANK
    starts: list[Value] = [0] * MAX_RANK
    corner, shape = coordinate(tensor, coord), padded(tensor.shape)
    message, fix = "the coordinate in a tensor of boxes is (row, col)", "slice the tensor to choose its matrix"
    require(all_of(*[start == 0 for start in corner[:-2]]), "operand", message, fix=fix)
    for (outer, *inner), start, count in zip(_BOXES[tensor.layout], corner[-2:], valid):
        size = maximum(product([shape[axis] for axis in inner]), 1)
        message = f"{{}} elements from {{}} are not whole boxes of {{}} of the {tensor.layout} tensor"
        whole = all_of(start % size == 0, count % size == 0)
        require(whole, "alignment", message, count, start, size, fix="round the coordinate and the valid size")
        starts[outer], extents[outer] = start // size, count // size
        for axis in inner:
            extents[axis] = shape[axis]
    return window(tensor, starts, extents)


def _transfer(operand: Any, tensor: Any, coord: Any, move: Callable[[pt.Tile, pt.GlobalTensor], None]) -> None:
    if not isinstance(operand, pt.Tile):
        local(**{"dst" if move is pt.tload else "src": operand})
    whole = global_tensor(tensor)
    if whole.layout in _BOXES and isinstance(operand, pt.Tile):
        move(operand, _boxes(whole, coord, operand.valid))
        return
    part = window(whole, coord, operand.valid)
    if isinstance(operand, pt.Tile):
        move(operand, part)
    else:
        each_block(operand, part, move)


def nz_window(tile: pt.Tile, row: Value, col: Value, valid: Sequence[Value]) -> pt.Tile:
    """A view of a plain NZ `Mat` tile from (row, col), where a block starts."""
    rows = tile.shape[0]
    start = col * rows + row * tile.spec.dtype.per_block  # NZ keeps the same block of all rows together
    part = view_tile(tile.dtype, tile.shape, valid, loc="Mat", blayout="ColMajor")
    pt.tsubview(part, tile, start % rows, start // rows)
    return part


def _part_at(dst: Any, corner: Any) -> pt.Tile:
    if not isinstance(dst, pt.Tile) or (dst.loc, dst.spec.layout, dst.spec.compact) != ("Mat", "NZ", "Null"):
        refuse("`dst_coord` is for a plain NZ Mat tile", "load into a view of the part instead")
    if not isinstance(corner, tuple | list) or len(corner) != 2 or not all(map(is_number, corner)):
        refuse(f"`dst_coord` is {corner!r:.60}", "give (row, col)")
    (row, col), (rows, cols), block = (integer(n, "a coordinate") for n in corner), dst.valid, dst.spec.dtype.per_block
    inside = all_of(row >= 0, col >= 0, row + rows <= dst.shape[0], col + cols <= dst.shape[1])
    message, fix = "{}x{} elements at ({}, {}) do not lie inside `dst`", "give it the valid size of the part"
    require(inside, "out-of-bounds", message, rows, cols, row, col, fix=fix)
    message = "the column {} of `dst_coord` is not a multiple of {}"
    require(col % block == 0, "alignment", message, col, block, fix="start at a whole block")
    return nz_window(dst, row, col, (rows, cols))


@tileop
def load(dst: TileTensor | pt.Tile, tensor: Any, coord: Coord = None, *, dst_coord: Coord = None) -> None:
    """Fills the valid region of `dst` from `tensor`, starting at `coord`. It runs on MTE2.

    With `dst_coord`, as many elements land at that (row, col) of an NZ `Mat` tile.
    """
    _transfer(dst if dst_coord is None else _part_at(dst, dst_coord), tensor, coord, pt.tload)


@tileop
def store(
    tensor: Any,
    src: TileTensor | pt.Tile,
    coord: Coord = None,
    *,
    atomic: str = "AtomicNone",
    relu: str = "NoRelu",
    scale: pt.Tile | Value | None = None,
) -> None:
    """Writes the valid region of `src` to `tensor`, starting at `coord`, or adds it there. It runs on MTE3.

    An `Acc` tile goes through FIX, with `relu`, and with a quantisation word or a `Scaling` tile of them as `scale`.
    """
    instruction: Any = pt.tstore_fp if isinstance(scale, pt.Tile) else pt.tstore

    def write(tile: pt.Tile, view: pt.GlobalTensor, words: Any = scale) -> None:
        instruction(view, tile, words, atomic=atomic, relu=relu)

    def move(tile: pt.Tile, view: pt.GlobalTensor) -> None:
        if tile.loc == "Acc" and view.layout == "NZ" and target().is_device:
            _by_strips(tile, view, scale, write)
        else:
            write(tile, view)

    _transfer(src, tensor, coord, move)


def _by_strips(acc: pt.Tile, view: pt.GlobalTensor, scale: Any, write: Callable[..., None]) -> None:
    """A device puts the strips of an accumulator one after another, so where they have gaps each goes by itself."""
    _, count, boxes, height, c0 = view.shape
    width = 2 * FRACTAL_ROWS if view.view.dtype.bits == 8 else FRACTAL_ROWS
    apart = all_of(count > 1, view.stride[1] != boxes * height * c0, c0 == width, acc.shape[1] >= width)
    rows = acc.shape[0]
    pitch = ceil_to(acc.valid[0], FRACTAL_ROWS) if acc.spec.compact == "Normal" else rows

    def strip(k: Value) -> None:
        part = view_tile(
            acc.dtype, (rows, width), (acc.valid[0], width), loc="Acc", blayout="ColMajor", compact=acc.spec.compact
        )
        words, start = scale, k * width * pitch
        pt.tsubview(part, acc, start % rows, start // rows)
        if isinstance(scale, pt.Tile):
            words = view_tile(scale.dtype, (1, width), (1, width), loc="Scaling")
            pt.tsubview(words, scale, 0, k * width)
        write(part, view[:, k : k + 1], words)

    for_each([select(apart, 0, 1)], lambda _: write(acc, view))
    if apart is not False:
        for_each([select(apart, count, 0)], strip)


def _reshaped(tensor: Any, shape: Sequence[Value]) -> pt.GlobalTensor:
    """The first elements of a tensor that has no gaps, in another shape."""
    whole = global_tensor(tensor)
    if not isinstance(shape, tuple | list) or not 1 <= len(shape) <= MAX_RANK or not all(map(is_number, shape)):
        refuse(f"the shape is {shape!r:.80}", f"give a tuple of 1 to {MAX_RANK} integers")
    if whole.layout != "ND":
        refuse(f"`tensor` is {whole.layout}", "give an ND tensor")
    axes = zip(whole.shape, whole.stride, dense_strides(whole.shape))
    dense = any_of(whole.size == 0, all_of(*[any_of(size == 1, have == want) for size, have, want in axes]))
    message = f"a tensor of {spelled(whole.shape)} with the strides {spelled(whole.shape)} is not contiguous"
    require(dense, "operand", message, *whole.shape, *whole.stride, fix="pass a contiguous array")
    extents = [integer(extent, "an extent") for extent in shape]
    fits = all_of(*[extent >= 0 for extent in extents], product(extents) <= whole.size)
    message = f"the shape {spelled(extents)} does not fit a tensor of {{}} elements"
    require(fits, "out-of-bounds", message, *extents, whole.size, fix="give a shape with at most that many")
    view = restrided(whole, 0, extents, dense_strides(extents)).view
    return pt.GlobalTensor.of(replace(view, raw=True))  # the product of run-time extents may have wrapped


@tileop
def reshape_load(dst: TileTensor | pt.Tile, tensor: Any, shape: Sequence[Value], coord: Coord = None) -> None:
    """`load` from the start of a contiguous tensor, seen with `shape`. `coord` is in that shape."""
    load(dst, _reshaped(tensor, shape), coord)


@tileop
def reshape_store(
    tensor: Any,
    src: TileTensor | pt.Tile,
    shape: Sequence[Value],
    coord: Coord = None,
    *,
    atomic: str = "AtomicNone",
    relu: str = "NoRelu",
    scale: pt.Tile | Value | None = None,
) -> None:
    """`store` to the start of a contiguous tensor, seen with `shape`. `coord` is in that shape."""
    store(_reshaped(tensor, shape), src, coord, atomic=atomic, relu=relu, scale=scale)
