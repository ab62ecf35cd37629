"""The kernel in a C++ file."""

from collections.abc import Mapping, Sequence
from typing import Any

from ptile import passes
from ptile.api.compiled import Compiled
from ptile.api.file_kernels import typed_array, typed_number, without_collection
from ptile.api.kernel import Kernel
from ptile.cpp.reader.clang import SourceFile
from ptile.cpp.reader.kernel_file import KernelFile, KernelParameter
from ptile.errors import PtileError
from ptile.ir.arrays import host_array
from ptile.ir.c_types import TypedVar
from ptile.ir.program import SyncMode
from ptile.ir.tensor import ArrayParam
from ptile.machine import dtypes
from ptile.machine.dtypes import DType
from ptile.machine.targets import Target

CORES = ("vector", "cube", "mixed")


class CppKernel(Kernel):
    """It is compiled once for each target. A version is lifted for each set of null pointers and of arrays' dtypes."""

    def __init__(self, source: SourceFile, entry: str | None, target: Target, sync: SyncMode, core: str | None) -> None:
        if core not in (None, *CORES):
            raise PtileError("operand", f"there is no kind of core {core!r:.40}", f"use one of: {', '.join(CORES)}")
        self._source, self._entry, self._core = source, entry, core
        self._files = {target: (file := KernelFile(source, entry, target, core))}
        super().__init__(file.name, target, sync)
        self._parameters = file.parameters
        self._positions = {parameter.name: k for k, parameter in enumerate(file.parameters)}
        self._versions: dict[tuple[Any, ...], Compiled] = {}

    def _compiled(self, arrays: Mapping[int, DType | None], target: Target) -> Compiled:
        key = (target, *arrays.values())
        if key not in self._versions:
            with without_collection():
                if target not in self._files:
                    self._files[target] = KernelFile(self._source, self._entry, target, self._core)
                try:
                    self._versions[key] = Compiled(passes.complete(self._files[target].program(arrays, self._sync)))
                except PtileError as error:
                    raise error.at(self._files[target].home) from None
        return self._versions[key]

    def _example(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> Compiled:
        if args or kwargs:
            return super()._example(args, kwargs, target)
        return self._compiled({k: p.dtype or dtypes.u8 for k, p in enumerate(self._parameters) if not p.scalar}, target)

    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        rest = self._parameters[len(args) :]
        if len(args) > len(self._parameters) or kwargs.keys() != {parameter.name for parameter in rest}:
            message = f"`{self._name}` takes {len(self._parameters)} arguments and got {len(args) + len(kwargs)}"
            raise PtileError("operand", message, f"pass ({', '.join(self._positions)})")
        given = [*args, *(kwargs[parameter.name] for parameter in rest)]
        arguments = [_argument(parameter, value) for parameter, value in zip(self._parameters, given)]
        arrays = {k: arguments[k] and arguments[k].dtype for k, p in enumerate(self._parameters) if not p.scalar}
        return self._compiled(arrays, target), [argument for argument in arguments if argument is not None]


def _argument(parameter: KernelParameter, value: Any) -> Any:
    name, scalar, dtype = parameter
    try:
        if scalar:
            return typed_number(TypedVar(name, scalar), value)
        if value is None:
            return None
        if dtype in (None, dtypes.u8):  # a pointer to bytes, or to `void`, takes any array
            return host_array(value)
        assert dtype is not None
        return typed_array(ArrayParam(name, dtype, None), value)
    except PtileError as error:
        raise PtileError(error.kind, f"argument `{name}`: {error.message}", error.fix) from None
