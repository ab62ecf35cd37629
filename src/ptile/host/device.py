"""The device that a host program sees: its streams and memory, and the faults that a program can make with them."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from ptile.check.report import CitedLine, Finding
from ptile.errors import Location, PtileError
from ptile.host.allocations import Allocation, Allocations
from ptile.host.channel import Channel
from ptile.host.streams import MemoryUse, Stream, StreamOperation
from ptile.runtime.buffers import Bytes

_ANY_ACCESS = mmap.PROT_READ | mmap.PROT_WRITE


class Device:
    """The simulated device of one host program: its memory and its streams.

    `place` is the line of the call that is being served. Without `checks`, order and definedness are not judged.
    """

    channel: Channel

    def __init__(self, report: Callable[..., None], checks: bool) -> None:
        self.report, self.checks = report, checks
        self.place: Location | None = None
        self.allocations, self.host = Allocations(), Stream()
        self.streams = {0: Stream()}  # by handle. The null stream is the default one.
        self._guarded: set[Allocation] = set()

    # Order

    def stream(self, handle: int) -> Stream:
        if handle not in self.streams:
            fix = "pass one from aclrtCreateStream that has not been destroyed, or null"
            raise PtileError("operand", f"{handle:#x} is not a stream", fix)
        return self.streams[handle]

    def issue(self, name: str, stream: Stream) -> StreamOperation:
        stream.follow(self.host)
        return stream.issue(name, self.place)

    def wait_for(self, stream: Stream) -> int:
        """Returns the stream's error, if it has one."""
        self.host.follow(stream)
        for allocation in list(self._guarded):
            self._guard(allocation)
        error, stream.error = stream.error, 0
        return error

    def use(self, allocation: Allocation, use: MemoryUse) -> None:
        if not self.checks:
            return
        for earlier in allocation.unordered(use.operation.stream):
            if (byte := use.first_conflict(earlier)) is not None:
                self.report(self._race(allocation, earlier, use, byte))
        allocation.add(use, self.host)

    def _race(self, allocation: Allocation, earlier: MemoryUse, later: MemoryUse, byte: int) -> Finding:
        first, second = earlier.operation, later.operation
        verbs = ("writes" if later.writes else "reads"), ("writing" if earlier.writes else "reading")
        verb = "frees" if "Free" in second.name else verbs[0]
        message = f"{second.name} {verb} memory that {first.name} may still be {verbs[1]}"
        fix = "call aclrtSynchronizeStream between them"
        if second.stream is not self.host:
            message += " on another stream"
            fix = "put them on one stream, or order them with aclrtRecordEvent and aclrtStreamWaitEvent"
        labels = [
            CitedLine(first.place, "this only queues the work"),
            CitedLine(second.place, "nothing has waited for it"),
        ]
        notes = [f"both touch byte {byte} of {allocation}"]
        return Finding("race", message, [label for label in labels if label.location], fix, notes)

    # The host's own accesses to memory that a copy is using fault, as its pages are protected meanwhile.

    def _guard(self, allocation: Allocation) -> None:
        self._unguard(allocation)
        for pages in allocation.guarded_pages(self.host):
            self.channel.protect(*pages)
            self._guarded.add(allocation)

    def _unguard(self, allocation: Allocation) -> None:
        if allocation in self._guarded:
            self.channel.protect(allocation.address, allocation.mapped_size, _ANY_ACCESS)
            self._guarded.remove(allocation)

    def recover(self, address: int) -> bool:
        """Whether a fault at this address came from a guard. If so it is reported, and the guard is lifted."""
        allocation = self.allocations.find(address)
        if allocation is None or self.allocations.is_on_device(address):
            return False
        byte, operation = address - allocation.address, self.issue("the program", self.host)
        for earlier in allocation.unordered(self.host):
            if earlier.starts[0] <= byte < earlier.stops[0]:
                finding = self._race(
                    allocation, earlier, MemoryUse.of_range(operation, not earlier.writes, byte, 1), byte
                )
                finding.message = finding.message.replace(" reads ", " uses ")  # a fault does not say which it was
                self.report(finding)
        allocation.uses.clear()
        self._unguard(allocation)
        return True

    # Memory

    def allocate_on_host(self, size: int) -> int:
        allocation = Allocation(0, size, self.place)
        allocation.address = self.channel.map(allocation.mapped_size)
        if not allocation.address:
            raise MemoryError
        self.allocations.add(allocation)
        return allocation.address

    def free(self, name: str, address: int, on_device: bool) -> None:
        allocation = self.allocations.find(address)
        is_live = allocation and allocation.address == address and not allocation.is_freed
        if not (allocation and is_live and self.allocations.is_on_device(address) == on_device):
            fix = f"pass what aclrtMalloc{'Host' * (not on_device)} returned, and only once"
            raise PtileError("operand", f"the pointer given to {name} points {self.allocations.describe(address)}", fix)
        self.use(allocation, MemoryUse.of_range(self.issue(name, self.host), True, 0, allocation.size))
        if not on_device:
            self._unguard(allocation)
            self.channel.unmap(address, allocation.mapped_size)
        self.allocations.free(allocation)

    def copy(self, name: str, stream: Stream, dst: int, src: int, size: int) -> None:
        source, target = self._holder(name, "source", src, size), self._holder(name, "destination", dst, size)
        operation, defined = self.issue(name, stream), None
        with self._using(source, operation, False, src, size) as part:
            if source and source.contents:
                data, defined = source.contents.data[part], source.contents.defined[part]
            else:
                data = self.channel.read(src, size)
        if defined is not None and self.checks and not (target and target.contents) and defined.min() != 0xFF:
            self._warn_of_undefined(name, defined, src)
        self._store(target, operation, dst, data, defined)
        if not (source and target):  # a copy of pageable memory has ended by the time that the call returns
            stream.error = self.wait_for(stream)

    def fill(self, name: str, stream: Stream, dst: int, value: int, size: int) -> None:
        target = self._holder(name, "destination", dst, size)
        self._store(target, self.issue(name, stream), dst, np.full(size, value & 0xFF, np.uint8), None)

    def _store(
        self, target: Allocation | None, operation: StreamOperation, dst: int, data: Bytes, defined: Bytes | None
    ) -> None:
        with self._using(target, operation, True, dst, len(data)) as part:
            if target and target.contents:
                if not target.contents.data.flags.writeable:
                    raise PtileError("operand", f"{operation.name} writes to a read-only array", "pass a copy")
                target.contents.data[part] = data
                target.contents.defined[part] = 0xFF if defined is None else defined
            else:
                self.channel.write(dst, data.data)

    def _holder(self, name: str, role: str, address: int, size: int) -> Allocation | None:
        """The allocation that holds all these bytes. The host's ordinary memory has none."""
        found = self.allocations.find(address)
        if not address or (self.allocations.is_on_device(address) and (found is None or found.is_freed)):
            message = f"the {role} of {name} points {self.allocations.describe(address)}"
            raise PtileError("out-of-bounds", message, "pass a pointer into memory that is allocated")
        if found and address + size > found.address + found.size:
            start = address - found.address
            message = f"the {role} of {name} is bytes [{start}:{start + size}] of {found}"
            raise PtileError("out-of-bounds", message, "allocate more, or pass a smaller size")
        return found

    @contextmanager
    def _using(
        self, allocation: Allocation | None, operation: StreamOperation, writes: bool, address: int, size: int
    ) -> Iterator[slice]:
        """Gives the bytes' place in their allocation, and lets the channel reach them."""
        start = address - allocation.address if allocation else 0
        if allocation:
            self.use(allocation, MemoryUse.of_range(operation, writes, start, size))
            self._unguard(allocation)
        yield slice(start, start + size)
        if allocation and not allocation.contents:
            self._guard(allocation)

    def _warn_of_undefined(self, name: str, defined: Bytes, address: int) -> None:
        """It is no error, as programs copy padding all the time."""
        missing = defined != 0xFF
        message = f"{name} copies bytes to the host that nothing has written"
        first = self.allocations.describe(address + int(missing.argmax()))
        notes = [f"{np.count_nonzero(missing)} of {missing.size} bytes are undefined; the first lies {first}"]
        fix = "if the program uses them, write them first: they are zero here, but a device leaves what was there"
        self.report(Finding("uninitialized", message, [CitedLine(self.place)], fix, notes, "warning"))
