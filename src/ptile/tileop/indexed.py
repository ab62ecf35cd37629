"""What gathers and scatters share. The scalar pipe reads the indices, and one outside its axis is `out-of-bounds`."""

import math
from collections.abc import Sequence

from ptile.ir.expr import Value, all_of
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile_tensor import TileTensor, subview
from ptile.machine.dtypes import INTS, LONGS
from ptile.tileop.loops import flat_index, handoff, position_of
from ptile.tileop.operands import element, has_valid, one_dtype, padded, refuse, require

INDICES = INTS | LONGS


def index_at(index: TileTensor | GlobalTensor, at: Sequence[Value], extent: Value) -> Value:
    value: Value = (
        index.storage[position_of(index, at)] if isinstance(index, TileTensor) else index[padded(at, index.ndim, 0)]
    )
    message, fix = "the index {} is outside an axis of {}", "keep each index from 0 to below that"
    require(all_of(value >= 0, value < extent), "out-of-bounds", message, value, extent, fix=fix)
    return value


def await_operands() -> None:
    handoff("MTE2", "S")
    handoff("V", "S")


def one_axis(**indices: TileTensor) -> None:
    for role, index in indices.items():
        one_dtype(INDICES, **{role: index})
        has_valid(role, index, index.valid[-1:])


def same_dtype(tensor: GlobalTensor, other: TileTensor) -> None:
    if tensor.view.dtype is not element(other):
        message = f"the global tensor is {tensor.view.dtype} and the TileTensor {element(other)}"
        refuse(message, "give both the same dtype")


def part_at(tensor: TileTensor, outer: Sequence[Value]) -> TileTensor:
    """The part at these first indices."""
    shape, valid = tensor.shape[len(outer) :], tensor.valid[len(outer) :]
    size = math.prod(shape[:-1]), shape[-1]
    return TileTensor.of(subview(tensor.storage, size, size, flat_index(outer, tensor.shape) * size[0]), shape, valid)
