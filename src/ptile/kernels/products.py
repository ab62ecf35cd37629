"""Matrix products on the cube core."""

import math
from typing import Any

import numpy as np

import ptile as pt
from ptile.ir.arrays import Array
from ptile.ir.expr import ceil_div
from ptile.kernels.operands import (
    FLOATS,
    broadcast,
    common_shape,
    keep_apart,
    merged,
    operand,
    output,
    refuse,
    shaped,
)
from ptile.kernels.operation import LaunchPlan, Operation, blocks_for
from ptile.kernels.tiling import share
from ptile.runtime.processor import CacheSizes, cache_sizes
from ptile.tileop.loops import split_index

_STRIPE = 8  # tiles side by side, on a device. Going down one stripe at a time keeps its part of `b` in the cache
_MOST_TILES = 1024  # that have a block each
_SHORTEST_RUN = 2048  # bytes of a row for a block. A core that reads less fetches its neighbour's part as well
_RUN_UNIT = 64  # columns
_VECTOR = 512  # bytes. A device moves a left operand of one row in multiples of this


class Factor:
    """The tiles that take one operand of a product from global memory, through `Mat`, to `Left` or `Right`.

    A `flipped` operand is contiguous down its columns, which a device loads only into a ZN tile.
    """

    def __init__(self, dtype: Any, shape: tuple[int, int], loc: str, flipped: bool = False) -> None:
        layout: dict[str, Any] = {"blayout": "RowMajor", "slayout": "ColMajor"} if flipped else {}
        if shape[0] == 1:
            layout = {"blayout": "RowMajor", "slayout": "NoneBox"}
        self.staged, self.tile = pt.Tile(dtype, shape, loc="Mat", **layout), cube_tile(dtype, shape, loc, flipped)

    def load(self, view: Any, rows: Any = None) -> None:
        """The cube may be given more `rows` than the view has. The others hold what was there before."""
        pt.set_valid(self.staged, *view.shape)
        pt.set_valid(self.tile, view.shape[0] if rows is None else rows, view.shape[1])
        pt.tload(self.staged, view)
        pt.tmov(self.tile, self.staged)


def cube_tile(dtype: Any, shape: tuple[int, int], loc: str, flipped: bool = False) -> pt.Tile:
    """A device's cube takes the pitch of its tiles from their valid sizes, so they must be compact.

    A2A3 turns f32 in squares of 16, so a product must round K up as far to find a `flipped` left operand.
    """
    k_aligned = flipped and loc == "Left" and dtype == pt.f32 and pt.target() == "a2a3"
    return pt.Tile(
        dtype, shape, loc=pt.TileType(loc), compact=pt.target() != "generic" and shape[0] > 1, k_aligned=k_aligned
    )


def multiply(acc: pt.Tile, left: pt.Tile, right: pt.Tile, first: Any = True, bias: pt.Tile | None = None) -> None:
    """The `first` product of a sum starts from the bias or from zero, and the others from the accumulator."""
    one_row = left.shape[0] == 1
    if not first:
        (pt.tgemv_acc if one_row else pt.tmatmul_acc)(acc, acc, left, right)
    elif bias is None:
        (pt.tgemv if one_row else pt.tmatmul)(acc, left, right)
    else:
        (pt.tgemv_bias if one_row else pt.tmatmul_bias)(acc, left, right, bias)


class _Offsets:
    """The bias. A2A3's bias table takes no bf16, so there it is added as the product of a column of ones and a row."""

    def __init__(self, bias: Any, acc: pt.Tile) -> None:
        self.bias, self.acc, (height, width) = bias, acc, acc.shape
        self.by_product = pt.target() == "a2a3" and bias.dtype.name == "bfloat16"
        if self.by_product:
            self.ones = Factor(bias.dtype, (height, _VECTOR // 2 if height == 1 else 16), "Left")
            self.row = Factor(bias.dtype, (16, width), "Right")
            pt.texpands(self.ones.staged, 1)
        else:
            self.staged = pt.Tile(bias.dtype, (1, width), loc="Mat", blayout="RowMajor", slayout="NoneBox")
            self.table = pt.Tile(acc.dtype, (1, width), loc="Bias")

    def load(self, index: Any, col: Any) -> pt.Tile | None:
        """The tile that the first product starts from, or None if the bias is in the accumulator already."""
        rows, cols = self.acc.valid
        view = self.bias[*index[: self.bias.ndim - 1], None, col : col + cols]
        if self.by_product:
            pt.set_valid(self.ones.staged, rows, 1)
            pt.set_valid(self.ones.tile, rows, 1)
            pt.tmov(self.ones.tile, self.ones.staged)
            self.row.load(view)
            multiply(self.acc, self.ones.tile, self.row.tile)
            return None
        pt.set_valid(self.staged, 1, cols)
        pt.set_valid(self.table, 1, cols)
        pt.tload(self.staged, view)
        pt.tmov(self.table, self.staged)
        return self.table


@pt.kernel(target="generic", sync="auto")
def product(out: Any, a: Any, b: Any, bias: Any, flipped: pt.Const, shape: pt.Const) -> None:
    """The kernel of `matmul`.

    `shape` is a tile's (M, K, N). An operand that is `flipped` is passed as its transpose.
    """
    a, b = a.T if flipped[0] else a, b.T if flipped[1] else b
    (height, depth, width), (*outer, rows, cols), inner = shape, out.shape, a.shape[-1]
    left = Factor(a.dtype, (height, depth), "Left", flipped[0])
    right = Factor(b.dtype, (depth, width), "Right", flipped[1])
    acc = cube_tile(pt.i32 if a.dtype == pt.i8 else pt.f32, (height, width), "Acc")
    offsets = None if bias is None else _Offsets(bias, acc)

    bands, span = ceil_div(rows, height), width
    if height == 1 and pt.target() == "generic":  # every block gets as many columns, in runs as long as they can be
        runs = max(ceil_div(cols, width * pt.block_num()), 1) * ceil_div(pt.block_num(), max(math.prod(outer), 1))
        span = min(max(ceil_div(cols, runs * _RUN_UNIT), 1) * _RUN_UNIT, width)
    columns, stripe = ceil_div(cols, span), _STRIPE
    if pt.target() == "generic":  # a stripe of `b`, packed as f32, takes up to a quarter of the last cache
        stripe = max(cache_sizes().last // 4 // (4 * width) // max(inner, 1), 2)
    for item in share(math.prod(outer) * bands * columns):
        *index, number = split_index(item, (*outer, bands * columns))
        first = number // (bands * stripe) * stripe
        down, across = split_index(number - first * bands, (bands, min(stripe, columns - first)))
        across += first
        m, n = down * height, across * span
        h, w = 1 if height == 1 else min(height, rows - m), min(span, cols - n)
        pt.set_valid(acc, h, w)
        start = None if offsets is None else offsets.load(index, n)
        for k in range(0, max(inner, 1), depth):
            d = min(depth, inner - k)
            left.load(a[*index, m : m + h, k : k + d])
            right.load(b[*index, k : k + d, n : n + w])
            multiply(acc, left.tile, right.tile, k == 0 and (offsets is None or start is not None), start)
        pt.tstore(out[*index, m : m + h, n : n + w], acc)


def _is_flipped(array: Array) -> bool:
    (rows, cols), (down, across) = array.shape[-2:], array.strides[-2:]
    return rows > 1 and cols > 1 and down == array.itemsize and across != array.itemsize


def _tile_shape(rows: int, itemsize: int, is_flipped: bool, target: str) -> tuple[int, int, int]:
    if target != "generic":
        return (1, _VECTOR // itemsize, 64) if rows == 1 else (128, 256 // itemsize, 128)
    if rows == 1:  # it uses nothing twice, so what counts is to read long runs of `b`
        return (1, 1024, 1024) if is_flipped else (1, 512, 4096)
    height, depth, width = blocking(cache_sizes())
    return height, depth * (2 if itemsize == 1 else 1), width


def blocking(caches: CacheSizes) -> tuple[int, int, int]:
    """The (M, K, N) of a tile on a CPU, where operands are packed as f32.

    Sixteen columns of `b` take half the first cache. The second holds the sums, both operands, and the next two. The
    sides are multiples of every processor's block of registers, and stay small enough to share among threads.
    """
    depth = min(max(caches.first // 2 // (16 * 4), 128), 512) // 64 * 64
    shapes = [(3 * unit, depth, 4 * unit) for unit in range(48, 0, -8)]
    return next(((m, k, n) for m, k, n in shapes if 4 * (m * n + 2 * k * (m + n)) <= caches.second), shapes[-1])


@Operation
def matmul(a: Any, b: Any, bias: Any = None, *, out: Any = None, target: str = "generic") -> LaunchPlan:
    """`a @ b + bias`, with NumPy's rules for shapes. `bias` has a value for each column: it is (N,), or (..., 1, N)
    for a row of its own in each product of a batch.

    Floats are summed in f32, and the result has the dtype of `a` unless `out` has another. i8 gives i32, and takes an
    i32 bias. Either operand may be a transposed view, as in `matmul(x, weight.T)`.
    """
    left = operand("a", a, (*FLOATS, "i8"), rank=1)
    integers = left.dtype == np.int8
    sums = ("i32",) if integers else FLOATS
    right = operand("b", b, ("i8",) if integers else FLOATS, rank=1)
    if left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        message = f"`a` has the shape {left.shape} and `b` {right.shape}, whose inner dimensions differ"
        refuse(message, "pass `b` as (K, N); for a weight stored as (N, K), pass `weight.T`")
    if target != "generic" and left.dtype != right.dtype:
        refuse(f"`a` is {left.dtype} and `b` is {right.dtype}", 'give both one dtype, or use target="generic"')
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    shape = batch + left.shape[-2:-1] + right.shape[1:][-1:]
    result, into = output(out, a, shape, np.dtype(np.int32) if integers else left.dtype, sums)
    if right.ndim == 1:
        right, into = right[:, None], into[..., None]
    if left.ndim == 1:
        left, into = left[None], into[..., None, :]
    offsets = None if bias is None else operand("bias", bias, sums)
    if offsets is not None and offsets.ndim > 2 and offsets.shape[-2:] == (1, right.shape[-1]) and batch:
        offsets = broadcast("bias", offsets, batch + offsets.shape[-2:])
    elif offsets is not None:
        offsets = shaped("bias", bias, right.shape[-1:], sums)
    keep_apart(into, a=left, b=right, bias=offsets)
    if target != "generic" and not left.shape[-1]:  # a device's product needs a K of at least 1
        left = np.zeros((*left.shape[:-1], 1), left.dtype)
        right = np.zeros((*right.shape[:-2], 1, right.shape[-1]), right.dtype)

    if batch:
        own_rows = [] if offsets is None or offsets.ndim == 1 else [offsets]
        if right.ndim == 2 and not own_rows and into.flags.c_contiguous and left.flags.c_contiguous:
            into, left = merged((into, left), keep=1, least=2)
        else:
            left, right = broadcast("a", left, batch + left.shape[-2:]), broadcast("b", right, batch + right.shape[-2:])
            into, left, right, *own_rows = merged((into, left, right, *own_rows), keep=2, least=2)
            offsets = own_rows[0][..., 0, :] if own_rows else offsets
    flipped = _is_flipped(left), _is_flipped(right)
    rows = into.shape[-2]
    tile = _tile_shape(rows, right.itemsize, flipped[1], target)
    in_runs = rows == 1 and target == "generic" and not flipped[1]
    blocks, planes = blocks_for(right.nbytes * (4 if in_runs else ceil_div(rows, 16))), math.prod(into.shape[:-2])
    if in_runs:
        blocks = min(blocks, max(planes * (into.shape[-1] * right.itemsize // _SHORTEST_RUN), planes, 1))
    elif blocks > 1 and target == "generic":  # a tile each, so that threads finish together
        tiles = planes * ceil_div(rows, tile[0]) * ceil_div(into.shape[-1], tile[2])
        blocks = min(max(tiles, 1), _MOST_TILES)
    left, right = left.mT if flipped[0] else left, right.mT if flipped[1] else right
    return LaunchPlan(product, (into, left, right, offsets, flipped, tile), result, blocks, in_runs, repeats=True)
