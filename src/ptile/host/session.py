"""One run of a host program, in a process of its own, with ptile as its device."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ptile.check.report import Finding, Report
from ptile.errors import Location, PtileError
from ptile.host.acl import CALLS, INVALID_PARAMETER, NO_MEMORY, Acl
from ptile.host.channel import Channel, HostCall, HostGone
from ptile.host.device import Device
from ptile.host.launches import FindKernel, LaunchCalls
from ptile.machine.targets import Target


class HostSession:
    """One run of a host program: starts its process, serves its calls and collects the findings.

    `on_finding` hears once of each finding that no comment accepts, when it is first made. `shown` gives the name of a
    file for messages.
    """

    def __init__(
        self,
        target: Target,
        find: FindKernel,
        checks: bool,
        on_finding: Callable[[Finding], None] = lambda finding: None,
        shown: Callable[[str], str] = str,
    ) -> None:
        self.device = Device(self._add, checks)
        self.launches, self._acl = LaunchCalls(self.device, find), Acl(self.device, target)
        self.arguments: Sequence[bytes] = ()  # of the launcher that the program calls, if it is one that ptile wrote
        self._on_finding, self._shown = on_finding, shown
        self._findings: dict[tuple[object, ...], Finding] = {}
        self._fault: int | None = None
        self._last: Location | None = None

    @property
    def report(self) -> Report:
        return Report(self._findings.values())

    def _add(self, finding: Finding, kernel: str = "") -> None:
        """Within a kernel, a fault is known by its lines. The host's are told apart by their messages as well."""
        key = finding.kind, finding.severity, kernel or finding.message, *finding.locations
        finding = replace(finding, cause=None)  # it is shown by itself, so the report must not merge it with others
        is_new = self._findings.setdefault(key, finding) is finding
        if finding.is_accepted:  # the report counts it
            return
        if is_new:
            self._on_finding(finding)
        if finding.severity == "error":
            self._acl.last_error = finding.message

    def run(self, program: Path, arguments: Sequence[str] = ()) -> int:
        """The exit code, or minus the number of the signal that ended the program. It never outlives this call."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            environment = os.environ | {"PTILE_CHANNEL": str(theirs.fileno())}
            try:
                process = subprocess.Popen([program, *arguments], env=environment, pass_fds=[theirs.fileno()])
            except OSError as error:
                fix = "set PTILE_CACHE_DIR to a folder from which programs may run"
                raise PtileError("operand", f"the program cannot be started: {error.strerror}", fix) from None
            try:
                theirs.close()
                self.device.channel = channel = Channel(ours)
                with suppress(HostGone):
                    while True:
                        channel.answer(self._serve(channel.next_call()) or 0)
                return process.wait()
            finally:
                process.kill()
                process.wait()

    def _serve(self, call: HostCall) -> int | None:
        device, self._acl.name = self.device, call.name
        device.place = Location(self._shown(call.file), call.line) if call.file else None
        self._last = device.place or self._last
        try:
            if call.name in CALLS:
                return CALLS[call.name](self._acl, *call.words)
            if call.name == "fault":
                self._fault = None if device.recover(call.words[0]) else call.words[0]
                return self._fault is None
            if call.name == "argument":
                position, address, size = call.words
                device.channel.write(address, self.arguments[position][:size])
            else:
                getattr(self.launches, call.name)(*call.words)
        except PtileError as error:
            self._add(Finding.of(error.at(device.place)))
            return INVALID_PARAMETER
        except MemoryError:
            if "Malloc" not in call.name:
                raise
            return NO_MEMORY
        return None

    def crash(self, number: int) -> str:
        """Says that a signal ended the program, with what is known of the cause."""
        lines = [f"the host program crashed: {signal.strsignal(number)} (signal {number})"]
        allocations = self.device.allocations
        if self._fault is not None and allocations.is_on_device(self._fault):
            lines.append(f"it followed a pointer that points {allocations.describe(self._fault)}")
            lines.append("the host cannot reach a device's memory: copy it with aclrtMemcpy")
        elif self._fault is not None:
            lines.append(f"it touched the address {self._fault:#x}")
        return "; ".join(lines + [f"its last call of the device was at {self._last}"] * bool(self._last))
