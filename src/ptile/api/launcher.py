"""A host function that launches kernels, as an entry of `pt.load`."""

import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ptile.api.compiled import Compiled, EngineName, check_engine
from ptile.api.cpp_kernel import CppKernel, bound_arguments, declared
from ptile.api.host_program import HostProgram, Perform
from ptile.api.kernel import DeclaredParameter, Kernel
from ptile.api.options import takes_options
from ptile.check import Finding, Report
from ptile.check.allocated import AllocatedBytes
from ptile.check.coverage import unwritten
from ptile.check.memories import Memory
from ptile.cpp.reader.clang import SourceFile
from ptile.cpp.reader.core_code import NotAKernel
from ptile.cpp.reader.debug_info import KernelParameter
from ptile.errors import Location, PtileError
from ptile.host.build import HostBuild, scratch_folder
from ptile.host.session import HostSession
from ptile.ir.arrays import HostArray
from ptile.ir.program import SyncMode
from ptile.machine.targets import Target, TargetName
from ptile.runtime.launch import Launch

# The file may have a `main` of its own, which a macro renames.
_DRIVER = """#undef main
#include <ptile/host/driver.h>
namespace pto {{}}
int main() {{ using namespace pto; ptile::drive(&{entry}); }}"""


class Launcher(Kernel):
    """A kernel whose entry is a C++ host function that launches kernels itself.

    Each call runs the function in a process of its own, where a pointer argument is the device's memory.
    """

    def __init__(
        self, source: SourceFile, entry: str, found: NotAKernel, target: Target, sync: SyncMode, core: str | None
    ) -> None:
        super().__init__(entry, target, sync)
        self._source, self._core, self._home = source, core, found.location
        self._parameters = found.parameters
        self._positions = {parameter.name: k for k, parameter in enumerate(self._parameters)}
        self._built: dict[Target, tuple[HostProgram, bytes]] = {}
        self._program(target)

    def __getstate__(self) -> dict[str, Any]:
        """Another process builds it again."""
        return vars(self) | {"_built": {}}

    def _declared(self) -> list[DeclaredParameter]:
        return declared(self._parameters)

    def _written(self, args: Sequence[Any], kwargs: Mapping[str, Any], blocks: int) -> list[str]:
        """Only the run would tell."""
        return []

    def _program(self, target: Target) -> tuple[HostProgram, bytes]:
        if target not in self._built:
            source = replace(self._source, define=(*self._source.define, "main=__ptile_users_main"))
            program = HostProgram([source], target, self._sync, self._core)
            with scratch_folder() as scratch:
                path = program.build(HostBuild(target, scratch), after=_DRIVER.format(entry=self._name))
                self._built[target] = program, path.read_bytes()
        return self._built[target]

    def _call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target, perform: Perform, mode: str
    ) -> Report:
        """`mode` is "run", "check", or "trial" for a check that works on copies of the arrays."""
        program, code = self._program(target)
        session, arrays = program.session(perform, checks=mode != "run"), {}
        values = bound_arguments(self._name, self._parameters, self._without_streams(args), kwargs)
        encoded = []
        for parameter in self._parameters:
            data = np.zeros(parameter.size, np.uint8)
            for leaf, value in zip(parameter.leaves(), values):
                if isinstance(value, HostArray):
                    arrays[leaf.name] = value, (contents := _contents(leaf, value, mode == "trial"))
                    value = session.device.allocations.add_to_device(contents, None).address - value.span[0]
                type = leaf.dtype.array if leaf.scalar and leaf.dtype else np.dtype(np.uint64)
                np.frombuffer(data, type, 1, leaf.offset)[:] = np.array(value or 0).astype(type)
            encoded.append(data.tobytes())
        session.arguments = encoded
        self._run(session, code)
        gaps = list(_unwritten_outputs(arrays, self._home)) if mode != "run" and session.report.ok else []
        return Report([*session.report.findings, *gaps])

    def _without_streams(self, args: Sequence[Any]) -> list[Any]:
        """ctypes wrappers pass a stream as a number. Any stream is the default one here."""
        names = [parameter.name for parameter in self._parameters]
        return [
            None if k < len(names) and "stream" in names[k].lower() and isinstance(value, int) else value
            for k, value in enumerate(args)
        ]

    def _run(self, session: HostSession, code: bytes) -> None:
        with scratch_folder() as scratch:
            (path := scratch / "launcher").write_bytes(code)
            path.chmod(0o700)
            status = session.run(path)
        if status == -signal.SIGINT:
            raise KeyboardInterrupt
        if status:
            message = session.crash(-status) if status < 0 else f"`{self._name}` exits with the code {status}"
            raise PtileError("operand", message, "check the launcher and its arguments", self._home)
        if not session.launches.count and session.report.ok:
            message = f"`{self._name}` is not a `__global__` function, and with these arguments it launches none"
            raise PtileError("operand", message, "name a kernel, or check the arguments", self._home)

    def _check_blocks(self, blocks: int) -> None:
        if blocks != 1:
            message = f"`{self._name}` is a launcher, so the number of blocks comes from its launch"
            raise PtileError("operand", message, "leave out blocks")

    def _launch(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], blocks: int, target: str | None, only_runs: bool = False
    ) -> tuple[Compiled, Launch]:
        """The one launch that the function makes, which is not run."""
        self._check_blocks(blocks)
        return self._only_launch(args, kwargs, self._target_for(target))

    def _only_launch(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, Launch]:
        made = []

        def record(kernel: CppKernel, arguments: Sequence[Any], blocks: int) -> Sequence[Finding]:
            made.append(kernel._launch(arguments, {}, blocks, None))
            return ()

        self._call(args, kwargs, target, record, "run").raise_for_errors()
        if len(made) > 1:
            message = f"`{self._name}` makes {len(made)} launches, which only run and check can follow"
            raise PtileError("operand", message, "name one of its kernels as the entry", self._home)
        return made[0]

    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        compiled, launch = self._only_launch(args, kwargs, target)
        return compiled, list(launch.arguments)

    @takes_options
    def run(
        self,
        /,
        *args: Any,
        blocks: int = 1,
        engine: EngineName = "native",
        threads: int | None = None,
        target: TargetName | None = None,
        debug: bool = False,
        debug_block: int = 0,
        stop_on_nan: bool = False,
        **kwargs: Any,
    ) -> None:
        def perform(kernel: CppKernel, arguments: Sequence[Any], count: int) -> Sequence[Finding]:
            debugging: dict[str, Any] = {"debug": debug, "debug_block": debug_block, "stop_on_nan": stop_on_nan}
            kernel.run(*arguments, blocks=count, engine=engine, threads=threads, **debugging)
            return ()

        self._check_blocks(blocks)
        check_engine(engine)
        self._call(args, kwargs, self._target_for(target), perform, "run").raise_for_errors()

    @takes_options
    def check(
        self, /, *args: Any, blocks: int = 1, target: TargetName | None = None, values: bool = True, **kwargs: Any
    ) -> Report:
        """A later launch may branch on what an earlier one computes, so with `values=False` that is done on copies."""
        unreached: dict[CppKernel, list[Location]] = {}
        accepted: dict[object, Finding] = {}

        def perform(kernel: CppKernel, arguments: Sequence[Any], count: int) -> Sequence[Finding]:
            report = kernel.check(*arguments, blocks=count)
            unreached[kernel] = [at for at in report.unreached if at in unreached.get(kernel, report.unreached)]
            accepted.update({(finding.kind, *finding.locations): finding for finding in report.accepted})
            return report.findings

        self._check_blocks(blocks)
        report = self._call(args, kwargs, self._target_for(target), perform, "check" if values else "trial")
        report.accepted += accepted.values()
        report.unreached = [place for places in unreached.values() for place in places]
        return report


def _contents(parameter: KernelParameter, array: HostArray, copied: bool) -> AllocatedBytes:
    if not array.dense:
        message = f"argument `{parameter.name}`: the array has gaps, and a launcher takes only its address"
        raise PtileError("operand", message, "pass a contiguous array")
    defined = np.full(len(array.bytes), 0 if array.role else 0xFF, np.uint8)
    return AllocatedBytes(array.bytes.copy(), defined) if copied else AllocatedBytes(array.bytes, defined, array.tensor)


def _unwritten_outputs(
    arrays: Mapping[str, tuple[HostArray, AllocatedBytes]], place: Location | None
) -> Iterator[Finding]:
    for name, (array, contents) in arrays.items():
        memory = Memory(len(contents.defined), on_chip=False)
        memory.defined = contents.defined
        if array.role == "output" and (gap := unwritten(name, array, memory, -array.span[0], place)):
            yield gap
