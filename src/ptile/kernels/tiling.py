"""How arrays of any size and strides are cut into tiles."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import ptile as pt
from ptile.errors import PtileError
from ptile.ir.arrays import Array
from ptile.ir.expr import product
from ptile.ir.tensor import MAX_RANK
from ptile.machine.targets import BLOCK
from ptile.tileop.loops import split_index


def share(items: Any) -> Any:
    """This block's part of the items: a run of neighbours, so that it streams through memory."""
    return range(items * pt.block_idx() // pt.block_num(), items * (pt.block_idx() + 1) // pt.block_num())


def each_tile(shape: Sequence[Any], capacity: Sequence[int], body: Callable[..., None]) -> None:
    """In a kernel: calls `body(coord, valid)` for this block's share of the tiles that cover `shape`."""
    counts = [(size + step - 1) // step for size, step in zip(shape, capacity)]
    for number in share(product(counts)):
        coord = [index * step for index, step in zip(split_index(number, counts), capacity)]
        body(coord, [1 if step == 1 else min(step, size - at) for size, step, at in zip(shape, capacity, coord)])


def power_of_two(size: int, most: int) -> int:
    """A capacity for `size`. Only a few are ever chosen, so that few versions of a kernel are compiled."""
    return max(min(1 << (max(size, 1) - 1).bit_length(), most), 1)


def row_capacity(size: int, itemsize: int, most_bytes: int) -> int:
    return max(power_of_two(size, most_bytes // itemsize), BLOCK // itemsize)


def merged_sizes(shape: Sequence[int], strides: Sequence[Sequence[int]], order: Sequence[int]) -> list[int]:
    """The sizes of the axes in `order`, without those of 1, and with neighbours joined where every array allows it."""
    sizes: list[int] = []
    outer = 0
    for axis in order:
        if shape[axis] == 1:
            continue
        if sizes and all(steps[outer] == steps[axis] * shape[axis] for steps in strides):
            sizes[-1] *= shape[axis]
        else:
            sizes.append(shape[axis])
        outer = axis
    return sizes


@lru_cache(maxsize=256)
def _merged(shape: tuple[int, ...], *strides: tuple[int, ...]) -> tuple[list[int], list[int]]:
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    sizes = merged_sizes(shape, strides, order)
    if len(sizes) > MAX_RANK:
        message = f"the arrays have {len(sizes)} axes that cannot be merged, and a tensor has at most {MAX_RANK}"
        raise PtileError("limit", message, "loop over the outer axes")
    return order, [1] * (2 - len(sizes)) + sizes


def simplified(out: Array, x: Array) -> tuple[Array, Array]:
    """Views of two arrays of one shape, with at least two axes but else as few as can be, in the order of `out`."""
    if not x.size:
        return out.reshape(1, 0), x.reshape(1, 0)
    order, sizes = _merged(x.shape, out.strides, x.strides)
    return out.transpose(order).reshape(sizes), x.transpose(order).reshape(sizes)


def clear_of(out: Array, x: Array) -> Array:
    """`x`, or a copy if writing `out` could change it."""
    return x.copy() if np.may_share_memory(out, x) else x


def as_bits(array: Array) -> Array:
    """The array viewed as integers, so that a kernel that only moves elements is compiled once for each
    element size.
    """
    return array.view(f"i{array.itemsize}")
