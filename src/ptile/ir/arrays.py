"""The caller's arrays, reached in place."""

from __future__ import annotations

import sys
from copy import copy
from ctypes import c_size_t
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ptile.errors import PtileError
from ptile.ir.records import Frozen
from ptile.machine import dtypes
from ptile.machine.dtypes import DType

Array = NDArray[Any]
Role = Literal["workspace", "output"]
_OVERLAP_EFFORT = 100_000  # candidate solutions that NumPy may try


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


# In NumPy's ABI, an array's first field is its address. `array.ctypes.data` would take a fifth of a short launch.
_pointer_at, _DATA_FIELD = c_size_t.from_address, object.__basicsize__


def address_of(array: NDArray[Any]) -> int:
    return _pointer_at(id(array) + _DATA_FIELD).value


class HostArray:
    """An array that the caller passed, from whichever library.

    `array` shares the caller's memory. Its dtype may only have the right width: `dtype` is the true one.

    `tensor` is the torch tensor that it stands for, if any. With a `role`, its contents mean nothing before the launch.
    """

    name = "array"
    tensor: Any = None
    role: Role | None = None

    def __init__(self, array: NDArray[Any], dtype: DType) -> None:
        self.array, self.dtype, self.shape = array, dtype, array.shape
        self.address: int = address_of(array)
        self.geometry = geometry = _geometry(self.shape, array.strides, array.itemsize)
        self.strides, self.span, self.dense = geometry.strides, geometry.span, geometry.dense

    @cached_property
    def bytes(self) -> NDArray[np.uint8]:
        """The span, as flat bytes."""
        low, high = self.span
        return _at(self.address + low, self.array, self.array.flags.writeable, shape=(high - low,), typestr="|u1")

    def as_type(self, dtype: DType) -> HostArray:
        """The same argument, with its bits taken as another type of their width."""
        twin = copy(self)
        twin.dtype = dtype
        return twin

    def require_contiguous(self, name: str) -> None:
        if not self.array.flags.c_contiguous:
            message = f"argument `{name}` is declared contiguous, and has the strides {self.strides}"
            raise PtileError("operand", message, "pass np.ascontiguousarray(array) or tensor.contiguous()")

    def require_unit_stride(self, name: str, axis: int) -> None:
        if self.array.size and self.shape[axis] > 1 and self.strides[axis] != 1:
            message = f"axis {axis} of `{name}` has the stride {self.strides[axis]}, which emitted code takes to be 1"
            fix = "pass an array that is contiguous along that axis, and take any step inside the kernel"
            raise PtileError("operand", message, fix)

    def owns(self, offsets: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of these bytes, counted from the first element, belong to the array and not to its gaps."""
        rest = offsets - self.span[0]
        for stride, count in sorted(zip(map(abs, self.array.strides), self.shape), reverse=True):
            if stride:
                rest = rest - np.clip(rest // stride, 0, count - 1) * stride
        return (rest >= 0) & (rest < self.array.itemsize)


class MovedArray(HostArray):
    """An argument like `model`, at another address, in the memory of `owner`."""

    def __init__(self, model: HostArray, address: int, owner: Any) -> None:
        self.address, self._owner, self.dtype, self.shape = address, owner, model.dtype, model.shape
        self.geometry, self.strides, self.span, self.dense = model.geometry, model.strides, model.span, model.dense

    @cached_property
    def array(self) -> NDArray[Any]:  # type: ignore[override]
        storage = self.dtype.storage
        layout = {"shape": self.shape, "strides": tuple([n * storage.itemsize for n in self.strides])}
        return _at(self.address, self._owner, self._owner.flags.writeable, typestr=storage.str, **layout)


def _at(address: int, owner: object, writable: bool, **layout: Any) -> NDArray[Any]:
    """An array on the memory of `owner`, which it keeps alive."""
    interface = {"data": (address, not writable), "version": 3, **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def share_memory(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Whether two arrays have a byte in common. Strides that are too tangled to tell count as yes."""
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether two elements share memory.

    Take the first axis on which two such elements differ. Moving both by the same steps keeps them together, so some
    pair has the index 0 on all earlier axes, and on that axis one of the two has it too.
    """
    rests = (array[(0,) * axis] for axis in range(array.ndim if array.size else 0))
    return any(share_memory(rest[:1], rest[1:]) for rest in rests)


class UndefinedArray(Frozen):
    """An argument whose contents mean nothing before the launch. `pt.workspace` and `pt.output` make one."""

    array: Any
    role: Role


def workspace(array: Any) -> UndefinedArray:
    """Marks an argument whose contents mean nothing before the launch.

    `check` reports an `uninitialized` error if what the kernel reads there, before writing it, reaches global memory,
    an index or a branch. `run` uses the array as it is.
    """
    return UndefinedArray(array, "workspace")


def output(array: Any) -> UndefinedArray:
    """Marks an argument as an output, whose contents mean nothing before the launch.

    `check` treats it as it does a `workspace`, and also reports any element that the kernel leaves unwritten.
    """
    return UndefinedArray(array, "output")


def is_tensor(value: object) -> bool:
    """Whether it is a torch tensor. Nobody has one unless torch is imported."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def example_of(value: Any) -> Any:
    """For a tensor that is not in CPU memory, such as a meta tensor, a small one with its dtype and order of axes."""
    if isinstance(value, UndefinedArray):
        return UndefinedArray(example_of(value.array), value.role)
    if not is_tensor(value) or value.is_cpu:
        return value
    return sys.modules["torch"].empty_like(value[(slice(2),) * value.ndim], device="cpu")


def _from_torch(tensor: Any) -> HostArray:
    """By its address: `Tensor.numpy` would forbid resizing it for good, and NumPy's DLPack lacks bf16 and fp8."""
    dtype, size, shape = dtypes.parse(tensor.dtype), tensor.element_size(), tuple(tensor.shape)
    if not tensor.is_cpu:
        raise ValueError(f"it is on the device {tensor.device}")
    if tensor.is_neg():
        raise PtileError("operand", "the tensor is a view that negates its memory", "pass tensor.resolve_neg()")
    layout = {"shape": shape, "strides": tuple([n * size for n in tensor.stride()]), "typestr": dtype.storage.str}
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    if 0 in shape:
        return HostArray(np.empty(shape, dtype.storage), dtype)
    if not address:
        raise ValueError("it has no memory")
    host = HostArray(_at(address, storage, True, **layout), dtype)
    if tensor.storage_offset() * size + host.span[1] > storage.nbytes():
        raise ValueError("its storage is too small for its shape")
    host.tensor = tensor
    return host


def host_array(value: Any) -> HostArray:
    """A NumPy array, a torch tensor, or anything with DLPack or the buffer protocol."""
    if isinstance(value, np.ndarray):
        return HostArray(value, dtypes.from_numpy(value.dtype))
    if isinstance(value, HostArray):
        return value
    if isinstance(value, UndefinedArray):
        marked = copy(host_array(value.array))
        marked.role = value.role
        return marked
    try:
        if is_tensor(value):
            return _from_torch(value)
        array = np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(memoryview(value))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        message = f"a {type(value).__name__} cannot be used as an array in CPU memory ({error})"
        raise PtileError("operand", message, "pass a NumPy array or a torch tensor on the CPU") from None
    return host_array(array)
