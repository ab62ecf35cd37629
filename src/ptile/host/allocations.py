"""The memory that a program has asked for: where it lies, what it holds, and which operations may still be using it."""

import mmap
from bisect import bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ptile.check.allocated import AllocatedBytes
from ptile.errors import Location
from ptile.host.streams import MemoryUse, Stream
from ptile.machine.layouts import round_up

# A device's addresses mean nothing in the program, so that it faults if it follows one. None is given out twice.
FIRST_ADDRESS = 0x1240_0000_0000
_GAP = 2 << 20


@dataclass(eq=False)
class Allocation:
    """One block of memory that a host program has allocated.

    The bytes of the device's allocations are their `contents`. The host's lie in the program's own process, and have
    none.
    """

    address: int
    size: int
    place: Location | None
    contents: AllocatedBytes | None = None
    is_freed: bool = False
    uses: dict[Stream, list[MemoryUse]] = field(default_factory=dict)  # oldest first

    def __str__(self) -> str:
        return f"an allocation of {self.size} bytes" + (f" from {self.place}" if self.place else "")

    @property
    def mapped_size(self) -> int:
        """Of a host's. A spare page takes what the program writes just past its end, as a heap would."""
        return round_up(self.size, mmap.PAGESIZE) + mmap.PAGESIZE

    def unordered(self, stream: Stream) -> Iterator[MemoryUse]:
        """The uses that may still be going on when the stream's next operation starts."""
        for uses in self.uses.values():
            for use in reversed(uses):
                if stream.has_seen(use.operation):
                    break
                yield use

    def add(self, use: MemoryUse, host: Stream) -> None:
        """Forgets what the host has waited for, and what the use repeats, as in a loop."""
        uses = self.uses.setdefault(use.operation.stream, [])
        if uses and host.has_seen(uses[-1].operation):
            uses.clear()
        uses[-2:] = [*(old for old in uses[-2:] if not use.covers(old)), use]

    def guarded_pages(self, host: Stream) -> Iterator[tuple[int, int, int]]:
        """The pages of a host's allocation that lie wholly in a copy under way, each run with what is allowed there."""
        for use in sorted(self.unordered(host), key=lambda use: use.writes):
            start, stop = round_up(int(use.starts[0]), mmap.PAGESIZE), int(use.stops[0])
            stop = round_up(stop, mmap.PAGESIZE) if stop == self.size else stop - stop % mmap.PAGESIZE
            if start < stop:
                yield self.address + start, stop - start, 0 if use.writes else mmap.PROT_READ


class Allocations:
    """A program's allocations, sorted by address. The device's stay known after they are freed, for messages."""

    def __init__(self) -> None:
        self._sorted: list[Allocation] = []
        self._next = FIRST_ADDRESS

    def find(self, address: int) -> Allocation | None:
        """The one that holds the address, or that ends just before it."""
        found = self._sorted[k - 1] if (k := bisect_right(self._sorted, address, key=_address)) else None
        return found if found and address <= found.address + found.size else None

    def is_on_device(self, address: int) -> bool:
        return FIRST_ADDRESS <= address < self._next

    def add_to_device(self, contents: AllocatedBytes, place: Location | None) -> Allocation:
        allocation = Allocation(self._next, len(contents.data), place, contents)
        self._next += round_up(allocation.size, _GAP) + _GAP
        self.add(allocation)
        return allocation

    def add(self, allocation: Allocation) -> None:
        insort(self._sorted, allocation, key=_address)

    def free(self, allocation: Allocation) -> None:
        if allocation.contents is None:
            self._sorted.remove(allocation)
        allocation.contents, allocation.is_freed = None, True
        allocation.uses.clear()

    def describe(self, address: int) -> str:
        """What a pointer points at."""
        found = self.find(address)
        if found and found.is_freed:
            return f"into {found}, which has been freed"
        if found and found.contents:
            return f"{address - found.address} bytes into {found}" if address > found.address else f"at {found}"
        if self.is_on_device(address):
            return "into none of the device's allocations"
        return "at the host's memory" if address else "nowhere, as it is null"


def fresh_bytes(size: int) -> AllocatedBytes:
    """Zeros, none of which is defined. Pages come as they are touched."""
    return AllocatedBytes(np.zeros(size, np.uint8), np.zeros(size, np.uint8))


def _address(allocation: Allocation) -> int:
    return allocation.address
