"""Global memory that outlasts a launch, as a host program's does, with what the checker knows of it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ptile.check.byte_maps import Offsets, Runs
from ptile.ir.arrays import Geometry, HostArray
from ptile.ir.records import Mutable
from ptile.ir.steps import Mode
from ptile.machine.dtypes import DType
from ptile.runtime.buffers import Bytes


class AllocatedBytes(Mutable):
    """An allocation of device memory, whose defined bits last from one launch to the next.

    `defined` has a bit for each bit of `data`. `tensor` is the torch tensor that they belong to, if any.

    A check sets `checked` to a function that gives the bytes that it touched in a mode, its own defined bits, and the
    place at which these bytes start there.
    """

    data: Bytes
    defined: Bytes
    tensor: Any = None
    checked: tuple[Callable[[Mode], Runs], Bytes, int] | None = None

    def take_accesses(self) -> Iterator[tuple[bool, Offsets, Offsets]]:
        """After a check, keeps what it left defined. Gives the runs that it touched, each with whether it wrote."""
        if self.checked is None:
            return
        (touched, defined, start), self.checked = self.checked, None
        self.defined[:] = defined[start : start + len(self.data)]
        for mode in ("read", "write", "add"):
            starts, stops = touched(mode)
            if starts.size:
                yield mode != "read", starts - start, stops - start


class AllocatedArray(HostArray):
    """A pointer into an allocation. Its span is all of that, so a kernel may also reach what lies before it."""

    def __init__(self, allocation: AllocatedBytes, offset: int, dtype: DType) -> None:
        size, element = len(allocation.data), dtype.storage.itemsize
        super().__init__(np.frombuffer(allocation.data, dtype.storage, (size - offset) // element, offset), dtype)
        self.allocation, self.tensor = allocation, allocation.tensor
        self.address = allocation.data.ctypes.data + offset  # NumPy may put an empty array anywhere
        self.geometry = Geometry(self.shape, (element,), element)
        self.geometry.words[0], self.geometry.words[1] = self.span = self.geometry.span = -offset, size - offset
