"""The 64-bit slots that hold all of a core's state, so that native code can stop and be resumed at any site."""

from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from typing import Any

import numpy as np

from ptile.ir.arrays import Geometry
from ptile.ir.expr import Var
from ptile.ir.tensor import ArrayParam

# The slots that every frame has
FUEL = Var("fuel")  # work left before the code returns to Python, where Ctrl-C is noticed
NEXT_BLOCK = "next block"  # the address of the counter that threads take blocks from
END_BLOCK = "end block"
LOCK = "lock"  # the address of the lock around atomic steps
CLEARS = "clears"  # whether a block starts with zeroed buffers
SHELF = "shelf"  # the address of the packed operands that the running thread shares with others
SEAT = "seat"  # the address of that thread's pins there
LAUNCH = "launch"  # a number that no other launch has
REHEARSES = "rehearses"  # whether only the scalar code is to run

FULL_TANK = 320_000_000  # of fuel: some tens of milliseconds


def reach(space: str) -> Hashable:
    """The slot for how far the tiles of the last block reached in a buffer. The space itself keys its address."""
    return "reach", space


def size(space: str) -> Hashable:
    """The slot for the present size of a buffer that can grow."""
    return "size", space


def described(array: ArrayParam) -> tuple[Var, ...]:
    """The variables that follow an array's address, in the order of `Geometry.words`."""
    return array.low, array.high, array.dense, *array.shape, *array.strides


class FrameLayout:
    """Assigns a slot of the frame to each parameter, variable and other value, on its first use."""

    def __init__(self, params: Iterable[ArrayParam | Var]) -> None:
        keys = (key for p in params for key in (p, *(described(p) if isinstance(p, ArrayParam) else ())))
        self.slots: dict[Hashable, int] = {key: slot for slot, key in enumerate(keys)}
        self.argument_slots = len(self.slots)

    def __getitem__(self, key: Hashable) -> int:
        return self.slots.setdefault(key, len(self.slots))

    def reserve(self, count: int) -> int:
        """The first of some adjacent slots, for a routine's own use."""
        return min([self[object()] for _ in range(count)])


class Frame(MutableMapping[Var, Any]):
    """The memory that holds one core's state. As a mapping, it shows the reference engine the variables of stopped
    code.
    """

    def __init__(self, layout: FrameLayout) -> None:
        self.slots = layout.slots
        self._memory = np.zeros(len(self.slots) + 16, np.int64)  # the spare slots keep threads off each other's lines
        self.address: int = self._memory.ctypes.data
        self.ints = self._memory.data.cast("B").cast("q")
        self.floats = self._memory.data.cast("B").cast("d")
        self.geometries: dict[int, Geometry] = {}  # of arrays that it is known to describe, by slot

    def __getitem__(self, var: Var) -> Any:
        slot = self.slots[var]
        return (
            self.floats[slot]
            if var.kind == "float"
            else bool(self.ints[slot])
            if var.kind == "bool"
            else self.ints[slot]
        )

    def __setitem__(self, var: Var, value: Any) -> None:
        (self.floats if var.kind == "float" else self.ints)[self.slots[var]] = value

    def __delitem__(self, var: Var) -> None:
        self[var] = 0

    def __iter__(self) -> Iterator[Var]:
        return (key for key in self.slots if isinstance(key, Var))

    def __len__(self) -> int:
        return sum(1 for _ in self)
