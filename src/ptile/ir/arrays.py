"""The caller's arrays, reached in place."""

from __future__ import annotations

import sys
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.errors import PtileError
from ptile.machine import dtypes
from ptile.machine.dtypes import DType


class HostArray:
    """`array` shares the caller's memory. Its dtype may only have the right width: `dtype` is the true one."""

    name = "array"

    def __init__(self, array: NDArray[Any], dtype: DType) -> None:
        self.array, self.dtype, self.shape = array, dtype, array.shape
        self.address: int = array.ctypes.data
        size = array.itemsize
        self.strides = tuple([stride // size for stride in array.strides])
        if not array.flags.aligned and any(s % size and n > 1 for s, n in zip(array.strides, array.shape)):
            message = f"an array's strides {array.strides} are not whole elements of {size} bytes"
            raise PtileError("operand", message, "pass np.ascontiguousarray(array)")

    @cached_property
    def span(self) -> tuple[int, int]:
        """The first byte of the array and the one past its last, counted from its first element."""
        if not self.array.size:
            return 0, 0
        reach = [(count - 1) * stride for count, stride in zip(self.shape, self.array.strides)]
        return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + self.array.itemsize

    @cached_property
    def dense(self) -> bool:
        """Whether every byte of the span belongs to the array."""
        covered = 1
        for stride, count in sorted((abs(s), n) for s, n in zip(self.strides, self.shape) if n > 1):
            if stride > covered:
                return False
            covered += (count - 1) * stride
        return True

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
