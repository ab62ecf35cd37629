"""A C++ file's kernels: compiles the file for each kind of core, finds the entry, and lifts it to a program."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ptile import cache
from ptile.cpp.reader import simplify
from ptile.cpp.reader.clang import Compilation, SourceFile
from ptile.cpp.reader.control_flow import FunctionLifter
from ptile.cpp.reader.debug_info import DebugInfo, ParameterType
from ptile.cpp.reader.llvm_text import ParsedModule
from ptile.cpp.reader.markers import called_names
from ptile.cpp.reader.memory import held_type
from ptile.cpp.reader.state import Lessons, LiftState, ProgramDraft, plain_name
from ptile.cpp.reader.values import Base, Datum
from ptile.cpp.reader.vocabulary import declarations
from ptile.errors import Location, PtileError
from ptile.ir.analysis import tiles_of
from ptile.ir.c_types import TypedVar
from ptile.ir.program import Call, CoreKind, Program, SyncMode, walk
from ptile.ir.tensor import ArrayParam
from ptile.machine.dtypes import DType
from ptile.machine.targets import Target

_CHOSEN = "__ptile_entry"
_MOST_LISTED = 30
_MOST_ATTEMPTS = 100
# A kind of core that does only these takes no part in the kernel.
_IDLE = frozenset(["new_tile", "copy_tile", "assign_tile", "tassign", "set_valid", "get_valid", "treshape", "tsubview"])
_IDLE |= {"set_flag", "wait_flag", "pipe_barrier"}


class KernelParameter(NamedTuple):
    """`scalar` is the type of a number, as in `ir.c_types`. A pointer has none, but may have a `dtype`."""

    name: str
    scalar: str | None
    dtype: DType | None


class CoreCode:
    """The entry as one kind of core has it."""

    def __init__(self, source: SourceFile, entry: str | None, target: Target, core: CoreKind) -> None:
        self.core = core
        after = f"__attribute__((device, used)) auto* {_CHOSEN} = &{entry};" if entry else ""
        compilation = Compilation(source, target, core, declarations(), after)
        preprocessed, headers = compilation.preprocess()
        contents = _contents(headers)
        self.knows_cores = any(b"__DAV_" in text for text in (source.text, *contents, *map(str.encode, source.define)))
        key = compilation.fingerprint(preprocessed, [*contents, Path(simplify.__file__).read_bytes()])
        if (stored := cache.fetch(key)) is None:
            stored = _simplified(compilation.to_llvm()).encode()
            if _contents(headers) == contents:  # no header was saved while clang ran
                cache.store(key, stored)
        self.module = ParsedModule(stored.decode())
        self.debug = DebugInfo(self.module.text, source)
        self.symbol = self._entry(source, entry)
        self.function = self.module.function(self.symbol)
        self.subprogram = self._subprogram(self.symbol)

    def _subprogram(self, symbol: str) -> str:
        return str(re.findall(r"!dbg (!\d+)", self.module.heading(symbol))[0])

    def _entry(self, source: SourceFile, entry: str | None) -> str:
        symbols = [symbol for symbol in self.module.functions if "ptx_kernel " in self.module.heading(symbol)]
        if len(symbols) == 1:
            return symbols[0]
        home = Location(source.name, 1)
        if entry:
            raise PtileError("operand", f"`{entry}` is not a `__global__` function", "name a kernel", home)
        if not symbols:
            fix = 'mark one `__global__`; for a template, name it with its arguments, as in "add<float, 64>"'
            raise PtileError("operand", "the file has no kernel", fix, home)
        error = PtileError("operand", f"the file has {len(symbols)} kernels", "name one of them as the entry", home)
        error.details = [self.debug.qualified_name(self._subprogram(symbol)) for symbol in symbols[:_MOST_LISTED]]
        error.details += [f"and {len(symbols) - _MOST_LISTED} more"] * (len(symbols) > _MOST_LISTED)
        raise error

    @property
    def names(self) -> set[str]:
        """The instructions and built-ins that it calls."""
        return called_names((made for block in self.function.blocks.values() for made in block.body), self.module)

    def parameters(self) -> list[KernelParameter]:
        types = self.debug.parameters(self.subprogram)
        return [self._parameter(k, type) for k, type in enumerate(types)]

    def _parameter(self, position: int, type: ParameterType) -> KernelParameter:
        operand = self.function.parameters[position]
        name = plain_name(str(operand.value)) or f"arg{position}"
        if type.is_pointer:
            return KernelParameter(name, None, type.dtype)
        if type.dtype is None or operand.type.name == "ptr" or operand.type.is_aggregate:
            message = f"the parameter `{name}` is neither a number nor a pointer"
            raise PtileError("syntax", message, "pass its members one by one", self.debug.home(self.subprogram))
        return KernelParameter(name, "u" * (type.dtype.kind == "unsigned") + held_type(operand.type), type.dtype)

    def lift(self, draft: ProgramDraft, params: Sequence[ArrayParam | TypedVar | None], lessons: Lessons) -> None:
        state = LiftState(draft, self.module, self.debug, self.core)
        lifter = FunctionLifter(state, self.function, lessons)
        for operand, param in zip(self.function.parameters, params):
            if isinstance(param, ArrayParam):
                datum = state.new_base(Base("argument", param.name))
                state.arrays[min(datum.bases)] = param
            else:
                datum = Datum(0, "i64") if param is None else Datum(param, param.type.replace("ui64", "i64"))
            lifter.evaluator.values[str(operand.value)] = datum
        lifter.lift()


def _contents(paths: Sequence[str]) -> list[bytes]:
    return [Path(path).read_bytes() for path in paths]


def _simplified(text: str) -> str:
    chosen = re.search(rf'^@{_CHOSEN} = .*? ptr @"?([^\s",]+)', text, re.MULTILINE)
    return simplify.simplify(text, lambda symbol, is_kernel: symbol == chosen[1] if chosen else is_kernel)


class KernelFile:
    """One kernel of a C++ file, compiled for one target. `core` is "vector", "cube", "mixed", or None to infer it."""

    def __init__(self, source: SourceFile, entry: str | None, target: Target, core: str | None) -> None:
        self.target, self._is_inferred = target, core is None
        kinds: list[CoreKind] = ["cube"] if core == "cube" else ["vector"]
        self._halves = [CoreCode(source, entry, target, kinds[0])]
        if core == "mixed" or (core is None and self._halves[0].knows_cores):
            self._halves.insert(0, CoreCode(source, entry, target, "cube"))
        if core is None and len(self._halves) == 2:
            busy = [half for half in self._halves if half.names - _IDLE]
            self._halves = busy or self._halves[1:]
        first = self._halves[-1]
        self.name, self.home = first.debug.name(first.subprogram), first.debug.home(first.subprogram)
        self.parameters = first.parameters()

    def program(self, arrays: Mapping[int, DType | None], sync: SyncMode) -> Program:
        """`arrays` has the dtype of the array that each pointer is given, by position, or None where it is null."""
        params: list[ArrayParam | TypedVar | None] = []
        for k, (name, scalar, _) in enumerate(self.parameters):
            dtype = arrays.get(k)
            params.append(TypedVar(name, scalar) if scalar else ArrayParam(name, dtype, None) if dtype else None)
        lessons = {half.core: Lessons() for half in self._halves}
        if self._is_inferred and len(self._halves) == 2 and self._halves[0].names == self._halves[1].names:
            # The macros change nothing that matters, unless the halves use different buffers.
            with suppress(PtileError):
                programs = [self._lifted([half], params, sync, lessons) for half in self._halves]
                if _buffers(programs[0]) == _buffers(programs[1]):
                    return programs["Vec" in _buffers(programs[1]) or not _buffers(programs[1])]
        return self._lifted(self._halves, params, sync, lessons)

    def _lifted(
        self,
        halves: Sequence[CoreCode],
        params: Sequence[ArrayParam | TypedVar | None],
        sync: SyncMode,
        lessons: Mapping[CoreKind, Lessons],
    ) -> Program:
        for _ in range(_MOST_ATTEMPTS):
            draft = ProgramDraft(self.target, self.home)
            with draft.builder.activated():
                for half in halves:
                    lessons[half.core].are_new = False
                    with draft.builder.section(half.core) if len(halves) > 1 else nullcontext():
                        half.lift(draft, params, lessons[half.core])
            if not any(lessons[half.core].are_new for half in halves):
                program = draft.builder.finish(self.name, sync, [p for p in params if p is not None], self.home)
                return replace(program, static_axes=frozenset(draft.static_axes))
        raise PtileError(
            "limit", "the kernel's loops pass too many pointers round", "use offsets in place of them", self.home
        )


def _buffers(program: Program) -> set[str]:
    calls = (stmt for stmt in walk(program.body) if isinstance(stmt, Call) and stmt.op not in _IDLE)
    return {tile.loc for call in calls for _, tile in tiles_of(call)}
