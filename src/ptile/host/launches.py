"""Turns a program's launch, which is a stub's address and the bytes of its arguments, into a launch of a kernel."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ptile.check.allocated import AllocatedArray
from ptile.check.report import CitedLine, Finding
from ptile.cpp.reader.debug_info import KernelParameter
from ptile.errors import PtileError
from ptile.host.acl import KERNEL_FAULT
from ptile.host.allocations import Allocation, fresh_bytes
from ptile.host.device import Device
from ptile.host.streams import MemoryUse
from ptile.machine import dtypes
from ptile.runtime.buffers import Bytes

RAN_ANYWAY = "the kernel was run in spite of this"
_SURVIVED = ("race", "block-race", "uninitialized", "clobber", "flag")  # a device runs on, and returns no error


class Launchable(Protocol):
    """A kernel of a host program, as far as a launch needs to know it."""

    @property
    def name(self) -> str: ...
    @property
    def parameters(self) -> Sequence[KernelParameter]: ...
    def launch(self, arguments: Sequence[Any], blocks: int) -> Sequence[Finding]: ...


FindKernel = Callable[[str, str], Launchable]  # by the path of its file, and its symbol


class LaunchCalls:
    """Serves the calls that register a host program's kernels and launch them.

    Its public methods are the calls of those names in `runtime.cpp`.
    """

    def __init__(self, device: Device, find: FindKernel) -> None:
        self.count = 0
        self._device, self._find = device, find
        self._stubs: dict[int, tuple[str, str]] = {}

    def register(self, stub: int, file: int, file_size: int, symbol: int, symbol_size: int) -> None:
        read = self._device.channel.read
        self._stubs[stub] = os.fsdecode(read(file, file_size).tobytes()), read(symbol, symbol_size).tobytes().decode()

    def launch(self, stub: int, table: int, blocks: int, handle: int) -> None:
        """`table` has the address of each argument."""
        device, read = self._device, self._device.channel.read
        stream, name = device.stream(handle), "a kernel"
        pointers: dict[str, int] = {}
        self.count += 1
        try:
            kernel = self._find(*self._stubs[stub])
            name = f"`{kernel.name}`"
            places = zip(kernel.parameters, read(table, 8 * len(kernel.parameters)).view(np.uint64).tolist())
            arguments = [self._value(each, read(address, each.size), pointers) for each, address in places]
            findings = kernel.launch(arguments, blocks)
        except PtileError as error:
            findings = [Finding.of(error.at(device.place))]
        sys.stdout.flush()  # what the kernel has printed
        for finding in findings:
            if not finding.locations:  # the launch itself is at fault
                finding.labels.append(CitedLine(device.place))
            text = " ".join([finding.message, *(label.text for label in finding.labels)])
            if finding.kind in ("out-of-bounds", "uninitialized"):
                named = {key: address for key, address in pointers.items() if f"`{key}`" in text}
                finding.notes += [f"`{key}` points {device.allocations.describe(at)}" for key, at in named.items()]
            finding.notes.append(f"in {name}, launched at {device.place} with {blocks} block{'s' * (blocks != 1)}")
            device.report(finding, name)
            runs_on = finding.kind in _SURVIVED or RAN_ANYWAY in finding.notes or finding.is_accepted
            if finding.severity == "error" and not runs_on:
                stream.error = KERNEL_FAULT
        operation = device.issue(name, stream)
        for allocation in dict.fromkeys(map(self._holder, pointers.values())):
            if allocation and allocation.contents:
                for writes, starts, stops in allocation.contents.take_accesses():
                    device.use(allocation, MemoryUse(operation, writes, starts, stops))

    def _holder(self, address: int) -> Allocation | None:
        found = self._device.allocations.find(address)
        return found if found and found.contents else None

    def _value(self, parameter: KernelParameter, data: Bytes, pointers: dict[str, int]) -> Any:
        """A pointer that leads to no memory of the device is an empty array, which is a fault only if it is used."""
        if parameter.members is not None:
            return [self._value(member, data, pointers) for member in parameter.members]
        if parameter.scalar and parameter.dtype:
            return np.frombuffer(data, parameter.dtype.array, 1, parameter.offset)[0].item()
        if not (address := int(np.frombuffer(data, np.uint64, 1, parameter.offset)[0])):
            return None
        pointers[parameter.name] = address
        holder, dtype = self._holder(address), parameter.dtype or dtypes.u8
        if holder and holder.contents:
            return AllocatedArray(holder.contents, address - holder.address, dtype)
        return AllocatedArray(fresh_bytes(0), 0, dtype)
