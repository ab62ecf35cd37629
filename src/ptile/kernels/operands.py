"""Checks and views of the arrays that the transformer operations are given. Nothing here copies one."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ptile.errors import PtileError
from ptile.ir.arrays import Array, share_memory
from ptile.kernels.operation import as_numpy, empty_like
from ptile.kernels.tiling import merged_sizes
from ptile.machine.dtypes import from_numpy

FLOATS = ("f16", "bf16", "f32")
INDICES = ("i32", "i64")
_FEW = 32


def refuse(message: str, fix: str) -> NoReturn:
    raise PtileError("operand", message, fix)


def operand(name: str, value: Any, dtypes: Sequence[str] | None = FLOATS, rank: int = 0) -> Array:
    """The argument as a NumPy array, which has one of the dtypes and at least this rank."""
    try:
        array = as_numpy(value)
        dtype = from_numpy(array.dtype).name
    except PtileError as error:
        raise PtileError(error.kind, f"argument `{name}`: {error.message}", error.fix) from None
    if dtypes is not None and dtype not in dtypes:
        refuse(f"`{name}` is {dtype}", f"convert it to one of: {' '.join(dtypes)}")
    if array.ndim < rank:
        refuse(f"`{name}` has the shape {array.shape}", f"pass an array of {rank} or more dimensions")
    return array


def shaped(name: str, value: Any, shape: tuple[int, ...], dtypes: Sequence[str] | None = FLOATS) -> Array:
    array = operand(name, value, dtypes)
    if array.shape != shape:
        refuse(f"`{name}` has the shape {array.shape}", f"pass an array of the shape {shape}")
    return array


def number(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        refuse(f"`{name}` is {value!r:.60}", "pass a number")
    return float(value)


def broadcast(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    try:
        return array if array.shape == shape else np.broadcast_to(array, shape)
    except ValueError:
        refuse(f"`{name}` has the shape {array.shape}", f"pass an array that broadcasts to {shape}")


def common_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return a if a == b or not b else np.broadcast_shapes(a, b)
    except ValueError:
        refuse(f"the dimensions {a} and {b} do not broadcast together", "make each pair equal, or one of them 1")


def output(
    out: Any, model: Any, shape: tuple[int, ...], dtype: Any, dtypes: Sequence[str] | None = FLOATS
) -> tuple[Any, Array]:
    """What to return, and its memory. Without `out`, it is a new array of this dtype, from the library of `model`."""
    if out is None:
        out = empty_like(model, shape, dtype)
        return out, as_numpy(out)
    array = shaped("out", out, shape, dtypes)
    if not array.flags.writeable:
        refuse("`out` is read-only", "pass a writable array, or leave `out` out")
    return out, array


def keep_apart(out: Array, *, in_place: bool = False, **inputs: Array | None) -> None:
    """Blocks would overwrite what others have yet to read. If the work can be `in_place`, an input may be `out`."""
    for name, array in inputs.items():
        if array is None or not np.may_share_memory(out, array):
            continue
        if in_place and (array is out or _placement(array) == _placement(out)):
            continue
        if share_memory(out, array):
            refuse(f"`out` overlaps `{name}`", "give the result its own memory, or leave `out` out")


def _placement(array: Array) -> tuple[Any, ...]:
    return array.ctypes.data, array.itemsize, array.shape, [s for s, n in zip(array.strides, array.shape) if n > 1]


def merged(arrays: Sequence[Array], keep: int, least: int, most: int = 5) -> list[Array]:
    """Views with as few axes as all the arrays' strides allow, from `least` to `most`. The last `keep` are unchanged.

    The arrays agree in the axes before those.
    """
    leading = arrays[0].shape[: arrays[0].ndim - keep]
    sizes = [math.prod(leading)]
    if sizes[0] > 1 and not all(array.flags.c_contiguous or not array.size for array in arrays):
        sizes = merged_sizes(leading, [array.strides for array in arrays], range(len(leading)))
    if len(sizes) + keep > most:
        message = (
            f"the arrays' strides leave {len(sizes) + keep} dimensions that cannot be merged, and the most is {most}"
        )
        raise PtileError("limit", message, "pass contiguous arrays of one shape")
    if sizes == [1] and keep >= least:
        sizes = []
    outer = (1,) * (least - keep - len(sizes)) + tuple(sizes)
    return [array.reshape(outer + array.shape[array.ndim - keep :]) for array in arrays]


def extremes(array: Array) -> tuple[int, ...]:
    """The least and the greatest of some integers, if there are any. Python is quicker than NumPy for a few."""
    if array.size > _FEW:
        return int(array.min()), int(array.max())
    return (min(values), max(values)) if (values := array.ravel().tolist()) else ()


def within(name: str, array: Array, lowest: int, highest: int) -> None:
    """Indices are checked before the launch, so that a bad one leaves no output half written."""
    for value in extremes(array):
        if not lowest <= value <= highest:
            raise PtileError("out-of-bounds", f"`{name}` holds {value}", f"keep it from {lowest} to {highest}")
