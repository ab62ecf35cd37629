"""The caller's arrays, reached in place."""

from __future__ import annotations

import sys
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.errors import PtileError
from ptile.machine import dtypes
from ptile.machine.dtypes import DType


class Geometry:
    """How an array lies around its first element. `strides` count elements.

    `span` is its first byte and the one past its last. It is `dense` if every byte of that belongs to it, and `crowded`
    unless its elements are certain to lie apart. `words` has the span, density, shape and strides, for native code.
    """

    def __init__(self, shape: tuple[int, ...], byte_strides: tuple[int, ...], size: int) -> None:
        if any(stride % size and count > 1 for stride, count in zip(byte_strides, shape)) and 0 not in shape:
            message = f"an array's strides {byte_strides} are not whole elements of {size} bytes"
            raise PtileError("operand", message, "pass np.ascontiguousarray(array)")
        self.strides = tuple(stride // size for stride in byte_strides)
        reach = [(count - 1) * stride for count, stride in zip(shape, byte_strides)]
        self.span = (0, 0) if 0 in shape else (sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + size)
        self.dense, self.crowded, covered = True, False, 1
        for stride, count in sorted((abs(s), n) for s, n in zip(self.strides, shape) if n > 1):
            self.dense &= stride <= covered
            self.crowded |= stride < covered
            covered += (count - 1) * stride
        self.unit_axis = -1 - self.strides[::-1].index(1) if 1 in self.strides else None  # the last whose stride is 1
        self.words = np.array([*self.span, self.dense, *shape, *self.strides], np.int64).data.cast("B").cast("q")


_geometry = lru_cache(maxsize=1024)(Geometry)  # most launches repeat a shape, and this would be most of their time


class HostArray:
    """`array` shares the caller's memory. Its dtype may only have the right width: `dtype` is the true one."""

    name = "array"

    def __init__(self, array: NDArray[Any], dtype: DType) -> None:
        self.array, self.dtype, self.shape = array, dtype, array.shape
        self.address: int = array.ctypes.data
        self.geometry = geometry = _geometry(self.shape, array.strides, array.itemsize)
        self.strides, self.span, self.dense = geometry.strides, geometry.span, geometry.dense

    @cached_property
    def bytes(self) -> NDArray[np.uint8]:
        """The span, as flat bytes."""
        low, high = self.span
        data = (self.address + low, not self.array.flags.writeable)
        interface = {"shape": (high - low,), "typestr": "|u1", "data": data, "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.array))

    def owns(self, offsets: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of these bytes, counted from the first element, belong to the array and not to its gaps."""
        rest = offsets - self.span[0]
        for stride, count in sorted(zip(map(abs, self.array.strides), self.shape), reverse=True):
            if stride:
                rest = rest - np.clip(rest // stride, 0, count - 1) * stride
        return (rest >= 0) & (rest < self.array.itemsize)


def host_array(value: Any) -> HostArray:
    """A NumPy array, a torch tensor, or anything with DLPack or the buffer protocol."""
    if isinstance(value, np.ndarray):
        return HostArray(value, dtypes.from_numpy(value.dtype))
    if isinstance(value, HostArray):
        return value
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            # NumPy cannot take bf16 or fp8 through DLPack, so the bits cross as integers.
            dtype = dtypes.parse(value.dtype)
            return HostArray(value.detach().view(getattr(torch, f"int{dtype.bits}")).numpy(), dtype)
        array = np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(memoryview(value))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        message = f"a {type(value).__name__} cannot be used as an array in CPU memory ({error})"
        raise PtileError("operand", message, "pass a NumPy array or a torch tensor on the CPU") from None
    return host_array(array)
