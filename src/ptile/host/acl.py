"""The calls of `acl/acl.h` and `runtime/rt.h`. Each method serves those that are named above it."""

import time
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

from ptile.errors import PtileError
from ptile.host.allocations import fresh_bytes
from ptile.host.device import Device
from ptile.host.streams import Stream
from ptile.machine.targets import Target

INVALID_PARAMETER, NO_MEMORY, KERNEL_FAULT = 100000, 207001, 507015
MAX_ALLOCATION = 64 << 30  # bytes, which is all that a device has

_CHIPS = {"a2a3": ("Ascend910B1", 24), "a5": ("Ascend950PR_9599", 32)}  # with its number of cube cores
_VECTOR_CORES = 201  # an attribute of the device
_SIDES = {0: (False, False), 1: (False, True), 2: (True, False), 3: (True, True)}  # which of (src, dst) is the device's

Method = TypeVar("Method", bound=Callable[..., Any])
CALLS: dict[str, Callable[..., int | None]] = {}


def _serves(*names: str) -> Callable[[Method], Method]:
    def enter(method: Method) -> Method:
        CALLS.update(dict.fromkeys(names, method))
        return method

    return enter


class Acl:
    """ptile's implementation of the runtime calls that a host program makes.

    `name` is that of the call that is being served. A method returns its error code, or None for success.
    """

    def __init__(self, device: Device, target: Target) -> None:
        self.name = self.last_error = ""
        self._device = device
        self._chip, self._cube_cores = _CHIPS.get(target.name, _CHIPS["a5"])
        self._handles = count(0x5000, 16)
        self._events: dict[int, tuple[Stream, float]] = {}  # what each follows, and when it was recorded
        self._current = self._flag_area = 0

    def _give(self, address: int, format: str, value: float) -> None:
        if not address:
            raise PtileError("operand", f"{self.name} is given a null pointer for its result", "pass an address")
        self._device.channel.store(address, format, value)

    def _handle(self, address: int) -> int:
        self._give(address, "Q", handle := next(self._handles))
        return handle

    # Set-up. Every device number means the one device.

    @_serves("aclInit", "aclrtSetCurrentContext")
    def _nothing(self, _: int) -> None:
        pass

    @_serves("aclrtSetDevice", "rtSetDevice")
    def _set_device(self, number: int) -> None:
        self._current = number & 0xFFFF_FFFF

    @_serves("aclrtGetDevice")
    def _get_device(self, result: int) -> None:
        self._give(result, "I", self._current)

    @_serves("aclrtGetDeviceCount", "aclrtGetRunMode")  # ACL_HOST is 1
    def _one(self, result: int) -> None:
        self._give(result, "I", 1)

    @_serves("aclrtGetDeviceInfo")
    def _device_info(self, _: int, attribute: int, result: int) -> None:
        self._give(result, "Q", self._cube_cores * (2 if attribute == _VECTOR_CORES else 1))

    @_serves("rtGetAiCoreCount")
    def _core_count(self, result: int) -> None:
        self._give(result, "I", self._cube_cores)

    @_serves("aclrtGetSocName")
    def _chip_name(self, text: int) -> None:
        self._device.channel.write(text, self._chip.encode())

    @_serves("aclGetRecentErrMsg")
    def _recent_error(self, text: int, room: int) -> int:
        message, self.last_error = self.last_error, ""
        self._device.channel.write(text, message.encode(errors="replace")[: room - 1] + b"\0")
        return len(message)

    @_serves("aclrtCreateContext")
    def _create_context(self, result: int, _: int) -> None:
        self._handle(result)

    @_serves("rtGetC2cCtrlAddr")
    def _flag_address(self, address: int, size: int) -> None:
        self._flag_area = self._flag_area or self._device.allocations.add_to_device(fresh_bytes(32), None).address
        self._give(address, "Q", self._flag_area)
        self._give(size, "I", 32)

    # Streams and events

    @_serves("aclrtCreateStream", "aclrtCreateStreamWithConfig", "rtStreamCreate")
    def _create_stream(self, result: int) -> None:
        self._device.streams[self._handle(result)] = Stream()

    @_serves("aclrtDestroyStream", "rtStreamDestroy")
    def _destroy_stream(self, handle: int) -> None:
        self._device.wait_for(self._device.stream(handle))
        if handle:
            del self._device.streams[handle]

    @_serves("aclrtSynchronizeStream", "aclrtSynchronizeStreamWithTimeout", "rtStreamSynchronize")
    def _wait_for_stream(self, handle: int) -> int:
        return self._device.wait_for(self._device.stream(handle))

    @_serves("aclrtSynchronizeDevice")
    def _wait_for_device(self, _: int) -> int:
        return max(map(self._device.wait_for, self._device.streams.values()))

    @_serves("aclrtResetDevice", "aclrtDestroyContext", "aclFinalize")
    def _reset(self, _: int) -> None:
        self._wait_for_device(0)

    def _event(self, handle: int) -> tuple[Stream, float]:
        if handle not in self._events:
            fix = "pass one from aclrtCreateEvent that has not been destroyed"
            raise PtileError("operand", f"{handle:#x} is not an event", fix)
        return self._events[handle]

    @_serves("aclrtCreateEvent", "aclrtCreateEventWithFlag")
    def _create_event(self, result: int) -> None:
        self._events[self._handle(result)] = Stream(), time.monotonic()

    @_serves("aclrtDestroyEvent")
    def _destroy_event(self, handle: int) -> None:
        self._event(handle)
        del self._events[handle]

    @_serves("aclrtRecordEvent")
    def _record(self, handle: int, stream: int) -> None:
        self._event(handle)
        self._events[handle] = Stream(dict(self._device.stream(stream).clock)), time.monotonic()

    @_serves("aclrtResetEvent")
    def _reset_event(self, handle: int, _: int) -> None:
        self._events[handle] = Stream(), self._event(handle)[1]

    @_serves("aclrtStreamWaitEvent")
    def _follow_event(self, stream: int, handle: int) -> None:
        self._device.stream(stream).follow(self._event(handle)[0])

    @_serves("aclrtSynchronizeEvent")
    def _wait_for_event(self, handle: int) -> None:
        self._device.wait_for(self._event(handle)[0])

    @_serves("aclrtEventElapsedTime")
    def _elapsed(self, result: int, start: int, end: int) -> None:
        self._give(result, "f", 1000 * (self._event(end)[1] - self._event(start)[1]))

    # Memory

    def _refusal(self, size: int) -> int | None:
        """Programs ask for nothing when an operand is unused, and probe for the largest size. Neither is a fault."""
        if 0 < size <= MAX_ALLOCATION:
            return None
        self.last_error = f"{self.name} cannot allocate {size} bytes"
        return NO_MEMORY if size else INVALID_PARAMETER

    @_serves("aclrtMalloc", "aclrtMallocAlign32")
    def _allocate(self, result: int, size: int) -> int | None:
        if error := self._refusal(size):
            return error
        self._give(result, "Q", self._device.allocations.add_to_device(fresh_bytes(size), self._device.place).address)
        return None

    @_serves("aclrtMallocHost")
    def _allocate_on_host(self, result: int, size: int) -> int | None:
        if error := self._refusal(size):
            return error
        self._give(result, "Q", self._device.allocate_on_host(size))
        return None

    @_serves("aclrtFree", "aclrtFreeHost")
    def _free(self, address: int) -> int | None:
        if not address:
            return INVALID_PARAMETER
        self._device.free(self.name, address, on_device=self.name == "aclrtFree")
        return None

    @_serves("aclrtCmoAsync")
    def _manage_cache(self, handle: int) -> None:
        """ptile has no L2 cache."""
        self._device.stream(handle)

    def _queue(self, room: int, size: int, handle: int | None) -> Stream:
        """The stream of a copy or a fill."""
        if size > room:
            message = f"{self.name} is to write {size} bytes, and is told that there is room for {room}"
            raise PtileError("out-of-bounds", message, "pass the size of the destination as the second argument")
        return self._device.host if handle is None else self._device.stream(handle)

    @_serves("aclrtMemcpy", "aclrtMemcpyAsync")
    def _copy(self, dst: int, room: int, src: int, size: int, kind: int, handle: int | None = None) -> None:
        if not size:
            return
        sides = self._device.allocations.is_on_device(src), self._device.allocations.is_on_device(dst)
        if src and dst and _SIDES.get(kind, sides) != sides:
            actual = "ACL_MEMCPY_" + "_TO_".join("DEVICE" if side else "HOST" for side in sides)
            raise PtileError("operand", f"the kind of this {self.name} does not fit its pointers", f"pass {actual}")
        self._device.copy(self.name, self._queue(room, size, handle), dst, src, size)

    @_serves("aclrtMemset", "aclrtMemsetAsync")
    def _fill(self, dst: int, room: int, value: int, size: int, handle: int | None = None) -> None:
        if size:
            self._device.fill(self.name, self._queue(room, size, handle), dst, value, size)
