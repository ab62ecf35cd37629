"""A host program with its kernels, built and ready to run."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ptile.api.cpp_kernel import CppKernel, check_core
from ptile.check.report import Finding
from ptile.cpp.reader.clang import SourceFile
from ptile.cpp.reader.debug_info import KernelParameter
from ptile.cpp.reader.whole_file import SymbolReader, WholeFile
from ptile.errors import PtileError
from ptile.host.build import HostBuild, has_kernels
from ptile.host.launches import RAN_ANYWAY
from ptile.host.session import HostSession
from ptile.ir.program import SyncMode
from ptile.machine.targets import Target

Perform = Callable[[CppKernel, Sequence[Any], int], Sequence[Finding]]
"""Makes one launch, given the kernel, its arguments and the number of blocks."""


def check_launch(kernel: CppKernel, arguments: Sequence[Any], blocks: int) -> Sequence[Finding]:
    return _in_spite_of_rules(_checked, kernel, arguments, blocks)


def run_launch(kernel: CppKernel, arguments: Sequence[Any], blocks: int) -> Sequence[Finding]:
    return _in_spite_of_rules(_ran, kernel, arguments, blocks)


def _in_spite_of_rules(perform: Perform, kernel: CppKernel, arguments: Sequence[Any], blocks: int) -> Sequence[Finding]:
    """A kernel that breaks a rule of the device is run if it can be, so that the program's own test means something."""
    try:
        return perform(kernel, arguments, blocks)
    except PtileError as refusal:
        try:
            findings = perform(kernel._lenient, arguments, blocks)
        except PtileError as further:
            return [Finding.of(refusal), *[Finding.of(further)] * (further.message != refusal.message)]
        return [Finding.of(refusal, RAN_ANYWAY), *findings]


def _checked(kernel: CppKernel, arguments: Sequence[Any], blocks: int) -> Sequence[Finding]:
    compiled, launch = kernel._launch(arguments, {}, blocks, None)
    report = kernel._checked(compiled, launch, values=True)
    return [*report.findings, *report.accepted]


def _ran(kernel: CppKernel, arguments: Sequence[Any], blocks: int) -> Sequence[Finding]:
    """A fault during the run is a finding, as it is in a check, since the kernel may have written by then."""
    compiled, launch = kernel._launch(arguments, {}, blocks, None)
    try:
        compiled.run(launch, "native")
    except PtileError as fault:
        return [Finding.of(fault)]
    return ()


@dataclass
class ProgramKernel:
    """A C++ kernel that a host program launches, with the function that carries out its launches."""

    kernel: CppKernel
    perform: Perform

    @property
    def name(self) -> str:
        return self.kernel._name

    @property
    def parameters(self) -> Sequence[KernelParameter]:
        return self.kernel._parameters

    def launch(self, arguments: Sequence[Any], blocks: int) -> Sequence[Finding]:
        return self.perform(self.kernel, arguments, blocks)


class HostProgram:
    """A kernel is lifted when it is first launched."""

    def __init__(self, sources: Sequence[SourceFile], target: Target, sync: SyncMode, core: str | None) -> None:
        check_core(core)
        self._sources, self._target, self._sync, self._core = sources, target, sync, core
        self._files = {source.path: WholeFile(source, target) for source in sources if has_kernels(source)}
        self._kernels: dict[tuple[str, str], CppKernel] = {}

    def build(self, builder: HostBuild, libraries: Sequence[str] = (), after: str = "") -> Path:
        """`after` is C++ to put at the end of each file. The files' device code is compiled meanwhile."""
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            jobs = [pool.submit(builder.compile, file, file.path in self._files, after) for file in self._sources]
            for file in self._files.values():
                file.compile(self._core)
            return builder.link([job.result() for job in jobs], libraries)
        finally:
            pool.shutdown(cancel_futures=True)

    def session(
        self, perform: Perform, checks: bool, on_finding: Callable[[Finding], None] = lambda finding: None
    ) -> HostSession:
        def find(path: str, symbol: str) -> ProgramKernel:
            return ProgramKernel(self._kernel(path, symbol), perform)

        return HostSession(self._target, find, checks, on_finding, self._shown)

    def _kernel(self, path: str, symbol: str) -> CppKernel:
        if path not in self._files:
            raise PtileError("operand", "the kernel comes from a library", "give its source to the command")
        if (path, symbol) not in self._kernels:
            self._kernels[path, symbol] = CppKernel(SymbolReader(self._files[path], symbol), self._sync, self._core)
        return self._kernels[path, symbol]

    def _shown(self, file: str) -> str:
        """clang names a header by its path from the folder of the file that it compiles."""
        names = [source.shown(file) for source in self._sources]
        return min(filter(os.path.exists, names), key=len, default=file)
