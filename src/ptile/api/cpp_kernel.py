"""The kernel in a C++ file."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from ptile import passes
from ptile.api.compiled import Compiled, check_count
from ptile.api.cpp_parts import KernelPart, KernelParts
from ptile.api.file_kernels import typed_array, typed_number
from ptile.api.kernel import DeclaredParameter, Kernel
from ptile.api.repeats import KernelRepeats
from ptile.cpp.reader.core_text import CoreTexts, show_sources
from ptile.cpp.reader.debug_info import KernelParameter
from ptile.cpp.reader.kernel_file import EntryReader, KernelFile
from ptile.errors import PtileError, located_at
from ptile.ir.arrays import host_array
from ptile.ir.c_types import TypedVar, kind_of_type
from ptile.ir.expr import is_number
from ptile.ir.program import Program, SyncMode
from ptile.ir.tensor import ArrayParam
from ptile.machine import dtypes, targets
from ptile.machine.dtypes import DType
from ptile.machine.targets import Target
from ptile.passes.collection import without_collection
from ptile.runtime.launch import Launch

CORES = ("vector", "cube", "mixed")


def check_core(core: str | None) -> None:
    if core not in (None, *CORES):
        raise PtileError("operand", f"there is no kind of core {core!r:.40}", f"use one of: {', '.join(CORES)}")


class CppKernel(Kernel):
    """A kernel from a C++ file.

    It is compiled once for each target. A version is lifted for each set of null pointers and of arrays' dtypes.
    `run` makes do with a `KernelPart` of a large kernel where it can.
    """

    _obeys_rules = True

    def __init__(self, reader: EntryReader, sync: SyncMode, core: str | None) -> None:
        check_core(core)
        self._source, self._entry, self._core = reader.texts.source, reader.entry, core
        self._files = {reader.texts.target: (file := KernelFile(reader, core))}
        super().__init__(file.name, file.target, sync)
        self._parameters, self._inputs = file.parameters, file.inputs
        self._positions = {parameter.name: k for k, parameter in enumerate(file.parameters)}
        self._versions: dict[tuple[Any, ...], Compiled] = {}
        self._parts: dict[tuple[Any, ...], KernelParts] | None = {} if file.has_parts else None

    @cached_property
    def _lenient(self) -> "CppKernel":
        """The same kernel, without the rules of the device that it can be run in spite of."""
        twin = object.__new__(CppKernel)
        vars(twin).update(vars(self), _obeys_rules=False, _repeats=KernelRepeats())
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """What clang made goes along, so the other process runs what was loaded even if the files have changed."""
        return _unpickled, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        fresh: dict[str, Any] = {
            "_versions": {},
            "_repeats": KernelRepeats(),
            "_parts": None if self._parts is None else {},
        }
        return pickle.dumps(vars(self) | fresh | {"_target": self._target.name, "_files": self._file_for(self._target)})

    def _file_for(self, target: Target) -> KernelFile:
        if target not in self._files:
            self._files[target] = KernelFile(EntryReader(CoreTexts(self._source, self._entry, target)), self._core)
        return self._files[target]

    def _declared(self) -> list[DeclaredParameter]:
        return declared(self._parameters)

    def _compiled(self, arrays: Mapping[int, DType | None], target: Target) -> Compiled:
        key = (target, self._obeys_rules, *arrays.values())
        if key not in self._versions:
            with without_collection(), located_at((file := self._file_for(target)).home):
                self._versions[key] = self._completed(file.program(arrays, self._sync))
        return self._versions[key]

    def _completed(self, program: Program) -> Compiled:
        return Compiled(passes.complete(replace(program, obeys_rules=self._obeys_rules)))

    def _part(self, arrays: Mapping[int, DType | None], target: Target, wanted: frozenset[int]) -> KernelPart | None:
        file = self._file_for(target)
        found = file.has_parts and file.part(arrays, self._sync, wanted)
        return KernelPart(self._completed(found[0]), found[1]) if found else None

    def _launch(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], blocks: int, target: str | None, only_runs: bool = False
    ) -> tuple[Compiled, Launch]:
        check_count("blocks", blocks)
        device, (arrays, arguments) = self._target_for(target), self._bound(args, kwargs)
        part = None
        if only_runs and self._parts is not None:
            if (key := (device, self._obeys_rules, *arrays.values())) not in self._parts:
                self._parts[key] = KernelParts(partial(self._part, arrays, device))
            part = self._parts[key].serving(arguments, int(blocks))
        compiled = part or self._compiled(arrays, device)
        return compiled, compiled.launch(arguments, int(blocks))

    def _example(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> Compiled:
        if args or kwargs:
            return super()._example(args, kwargs, target)
        return self._compiled({k: p.dtype or dtypes.u8 for k, p in enumerate(self._inputs) if not p.scalar}, target)

    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        arrays, arguments = self._bound(args, kwargs)
        return self._compiled(arrays, target), arguments

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[int, DType | None], list[Any]]:
        """The dtype of each pointer's array by its position, and the arguments that are not null."""
        arguments = list(bound_arguments(self._name, self._parameters, args, kwargs))
        arrays = {k: arguments[k] and arguments[k].dtype for k, p in enumerate(self._inputs) if not p.scalar}
        return arrays, [argument for argument in arguments if argument is not None]


@lru_cache(maxsize=64)
def _unpickled(data: bytes) -> CppKernel:
    """A pool sends the kernel with every task, and it is lifted for the first alone."""
    kernel, state = object.__new__(CppKernel), pickle.loads(data)
    file = state["_files"]
    file.target = target = targets.parse(state["_target"])
    vars(kernel).update(state, _target=target, _files={target: file})
    show_sources(file.files)
    return kernel


def declared(parameters: Sequence[KernelParameter]) -> list[DeclaredParameter]:
    return [
        DeclaredParameter(
            p.name, "other" if p.members is not None else (kind_of_type(p.scalar) or "int") if p.scalar else "array"
        )
        for p in parameters
    ]


def bound_arguments(
    name: str, parameters: Sequence[KernelParameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[Any]:
    """A number, a `HostArray` or None for each number and pointer among the parameters, or inside them."""
    rest = parameters[len(args) :]
    if len(args) > len(parameters) or kwargs.keys() != {parameter.name for parameter in rest}:
        message = f"`{name}` takes {len(parameters)} arguments and got {len(args) + len(kwargs)}"
        raise PtileError("operand", message, f"pass ({', '.join(parameter.name for parameter in parameters)})")
    for parameter, value in zip(parameters, [*args, *(kwargs[parameter.name] for parameter in rest)]):
        yield from _arguments(parameter, value)


def _arguments(parameter: KernelParameter, value: Any) -> Iterator[Any]:
    """A struct takes its members in order, or by name."""
    if parameter.members is None:
        yield _argument(parameter, value)
        return
    names = [member.name.removeprefix(f"{parameter.name}.") for member in parameter.members]
    if isinstance(value, np.void) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    if isinstance(value, Mapping) and value.keys() == set(names):
        value = [value[name] for name in names]
    if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)) or len(value) != len(
        names
    ):
        message = f"argument `{parameter.name}` has {len(names)} members, and is given {value!r:.60}"
        raise PtileError("operand", message, f"pass a tuple or a dict of: {', '.join(names):.400}")
    for member, part in zip(parameter.members, value):
        yield from _arguments(member, part)


_number_named, _array_named = lru_cache(1024)(TypedVar), lru_cache(1024)(ArrayParam)  # every launch needs them


def _argument(parameter: KernelParameter, value: Any) -> Any:
    name, scalar, dtype, *_ = parameter
    try:
        if scalar:
            return typed_number(_number_named(name, scalar), value)
        if value is None:
            return None
        if dtype is None or dtype is dtypes.u8:  # a pointer to bytes, to `void` or to a struct takes any array
            if is_number(value):
                raise PtileError("operand", f"{value!r:.60} is not an array", "pass an array, or None for null")
            return host_array(value)
        return typed_array(_array_named(name, dtype, None), value)
    except PtileError as error:
        raise PtileError(error.kind, f"argument `{name}`: {error.message}", error.fix) from None
