"""A kernel in a C++ file: finds out which kinds of core it runs on, and lifts it to a program."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from ptile.cpp.reader.clang import SourceFile
from ptile.cpp.reader.core_code import Argument, CoreCode, CoreText, NoSuchKernel
from ptile.cpp.reader.markers import IDLE
from ptile.cpp.reader.state import LoopLessons, ProgramDraft
from ptile.cpp.reader.tidy import tidied
from ptile.errors import PtileError
from ptile.ir.analysis import tiles_of
from ptile.ir.c_types import TypedVar
from ptile.ir.program import Body, Call, CoreKind, Program, Section, SyncMode, walk
from ptile.ir.tensor import ArrayParam
from ptile.machine.dtypes import DType
from ptile.machine.targets import Target

_MOST_ATTEMPTS = 100
_MOST_FRAMES = 50_000  # of Python's stack. The lifter takes a few for each case of a `switch` or each `else if`.
_CORE_MACROS = re.compile(rb"__DAV_|ASCEND_IS_AI")
_SIGNALS = re.compile(r"cross_core|intra_block|fifo|tpush|tpop", re.IGNORECASE)
_UNDECLARED = re.compile(r"(?:use of undeclared identifier|unknown type name|no \w+ named) '(\w+)'")


class EntryReader:
    """Compiles one kernel of a file, for each kind of core that is asked for."""

    def __init__(self, source: SourceFile, entry: str | None, target: Target) -> None:
        self.source, self.entry, self.target = source, entry, target

    def text(self, kind: CoreKind) -> CoreText:
        return CoreText(self.source, self.entry, self.target, kind)

    def code(self, text: CoreText) -> CoreCode:
        return CoreCode(text, self.entry)


class KernelFile:
    """One kernel of a C++ file, compiled for one target. `core` is "vector", "cube", "mixed", or None to infer it.

    `inputs` are the numbers and pointers that it takes: its `parameters`, with each struct replaced by its members.
    """

    def __init__(self, reader: EntryReader, core: str | None) -> None:
        self.target, self._is_inferred = reader.target, core is None
        if core is None:
            self._halves = _inferred(reader)
        else:
            kinds: list[CoreKind] = ["cube", "vector"] if core == "mixed" else ["cube" if core == "cube" else "vector"]
            self._halves = [reader.code(reader.text(kind)) for kind in kinds]
        last = self._halves[-1]
        self.name, self.home = last.debug.name(last.subprogram), last.debug.home(last.subprogram)
        self.parameters = last.parameters
        self.inputs = [leaf for parameter in self.parameters for leaf in parameter.leaves()]
        self.files = {name: text for half in self._halves for name, text in half.files.items()}
        if (other := self._halves[0].debug.name(self._halves[0].subprogram)).split("<")[0] != self.name.split("<")[0]:
            error = PtileError("operand", "the file has 2 kernels", "name one as the entry", self.home)
            error.details = [other, self.name]
            raise error
        if _signature(self._halves[0]) != _signature(last):
            message = f"`{self.name}` has other parameters on the cube core than on the vector cores"
            raise PtileError("operand", message, "give it the same ones on both, or name one kind of core", self.home)

    def program(self, arrays: Mapping[int, DType | None], sync: SyncMode) -> Program:
        """`arrays` has the dtype of the array that each pointer is given, by position, or None where it is null."""
        arguments: list[Argument] = []
        for k, leaf in enumerate(self.inputs):
            dtype = arrays.get(k)
            array = ArrayParam(leaf.name, dtype, None) if dtype else None
            arguments.append(TypedVar(leaf.name, leaf.scalar) if leaf.scalar else array)
        lessons = {half.core: LoopLessons() for half in self._halves}
        with _deep_stack():
            program = self._lifted(self._halves, arguments, sync, lessons)
            if self._is_inferred and len(self._halves) == 2:
                # The two kinds of core have different buffers. Code that uses the same ones on both is meant for one.
                cube, vector = (_buffers(stmt.body) for stmt in program.body if isinstance(stmt, Section))
                if cube and cube == vector:
                    return self._lifted([self._halves["Vec" in vector]], arguments, sync, lessons)
        return program

    def _lifted(
        self,
        halves: Sequence[CoreCode],
        arguments: Sequence[Argument],
        sync: SyncMode,
        lessons: Mapping[CoreKind, LoopLessons],
    ) -> Program:
        for _ in range(_MOST_ATTEMPTS):
            draft = ProgramDraft(self.target, self.home)
            with draft.builder.activated():
                for half in halves:
                    lessons[half.core].are_new = False
                    with draft.builder.section(half.core) if len(halves) > 1 else nullcontext():
                        half.lift(draft, arguments, lessons[half.core])
            if not any(lessons[half.core].are_new for half in halves):
                program = draft.builder.finish(self.name, sync, [p for p in arguments if p is not None], self.home)
                return tidied(replace(program, static_axes=frozenset(draft.static_axes), is_from_cpp=True))
        fix = "use offsets in place of them"
        raise PtileError("limit", "the kernel's loops pass too many pointers round", fix, self.home)


def tests_core(text: CoreText) -> bool:
    """Whether the user's files or macros name a macro that tells the kinds of core apart."""
    return any(map(_CORE_MACROS.search, (*text.files.values(), *map(str.encode, text.compilation.source.define))))


def _inferred(reader: EntryReader) -> list[CoreCode]:
    """The halves that do something. A file that tests no core's macro is the same for both, and is compiled once."""
    texts: dict[CoreKind, CoreText] = {}
    halves: list[CoreCode] = []
    errors: list[PtileError] = []
    kinds: tuple[CoreKind, ...] = ("vector", "cube")
    for kind in kinds:
        try:
            texts[kind] = text = reader.text(kind)
            halves.insert(0, reader.code(text))
        except PtileError as error:
            errors.append(error)
        if (kind in texts and not tests_core(texts[kind])) or any(error.kind == "limit" for error in errors):
            break
    busy = [half for half in halves if half.names - IDLE or half.stores]
    if errors and not (busy and _is_only_for(busy[0], texts[busy[0].core], errors[0])):
        raise min(errors, key=lambda error: isinstance(error, NoSuchKernel))
    if len(busy) == 2 and busy[0].code == busy[1].code:
        return busy[1:]
    if busy and busy[0].core == "vector" and "_subblock_idx" in busy[0].code and "_subblock_num" not in busy[0].code:
        return halves  # it counts on there being two vector cores
    return busy or halves[-1:]


def _is_only_for(half: CoreCode, text: CoreText, error: PtileError) -> bool:
    """Whether the error that the other kind of core gets shows that the file is not meant for that kind.

    It does if the kernel or a name that it needs is declared only for this one, or if an `#error` says so. Any other
    error may lie in the other half of a mixed kernel, which must never be dropped silently.
    """
    if any(map(_SIGNALS.search, half.names)):
        return False
    if missing := _UNDECLARED.match(error.message):
        return bool(re.search(rf"\b{missing[1]}\b".encode(), text.preprocessed))
    if isinstance(error, NoSuchKernel):
        return not any(half.debug.name(half.subprogram) in name for name in error.details)
    return bool(error.location and re.match(r"#\s*error", error.location.text))


def _signature(half: CoreCode) -> list[tuple[str | None, int]]:
    return [(leaf.scalar, leaf.offset) for parameter in half.parameters for leaf in parameter.leaves()]


def _buffers(body: Body) -> set[str]:
    calls = (stmt for stmt in walk(body) if isinstance(stmt, Call) and stmt.op not in IDLE)
    return {tile.loc for call in calls for _, tile in tiles_of(call)}


@contextmanager
def _deep_stack() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _MOST_FRAMES))
    try:
        yield
    except RecursionError:
        raise PtileError("limit", "the kernel's branches are too many or too deep", "use a table or a loop") from None
    finally:
        sys.setrecursionlimit(limit)
