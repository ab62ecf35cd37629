"""A kernel in a C++ file: finds out which kinds of core it runs on, and lifts it to a program."""

import re
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from functools import cached_property

from ptile.cpp.reader.core_code import Argument, CoreCode, NoSuchKernel
from ptile.cpp.reader.core_text import CoreText, CoreTexts, core_kinds
from ptile.cpp.reader.markers import IDLE
from ptile.cpp.reader.state import LoopLessons, ProgramDraft
from ptile.cpp.reader.tidy import tidied
from ptile.errors import PtileError
from ptile.ir.analysis import tiles_of
from ptile.ir.c_types import TypedVar
from ptile.ir.program import Body, Call, CoreKind, Program, Section, SyncMode, walk
from ptile.ir.tensor import ArrayParam
from ptile.machine.dtypes import DType

_MOST_ATTEMPTS = 100
_MOST_FRAMES = 50_000  # of Python's stack. The lifter takes a few for each case of a `switch` or each `else if`.
_LIMIT_LOCK = threading.RLock()
_SIGNALS = re.compile(r"cross_core|intra_block|fifo|tpush|tpop", re.IGNORECASE)
_UNDECLARED = re.compile(r"(?:use of undeclared identifier|unknown type name|no \w+ named) '(\w+)'")


class EntryReader:
    """Compiles one kernel of a file, for each kind of core that is asked for."""

    def __init__(self, texts: CoreTexts) -> None:
        self.texts, self.entry = texts, texts.entry

    def code(self, kind: CoreKind) -> CoreCode:
        return CoreCode(self.texts[kind], self.entry)


class KernelFile:
    """One kernel of a C++ file, compiled for one target. `core` is "vector", "cube", "mixed", or None to infer it.

    `inputs` are the numbers and pointers that it takes: its `parameters`, with each struct replaced by its members.
    If it `has_parts`, most of its code has been left out for now.
    """

    def __init__(self, reader: EntryReader, core: str | None) -> None:
        self.target, self._is_inferred = reader.texts.target, core is None
        if core is None:
            self._codes, self._excused = _compiled(reader)
        else:
            self._codes, self._excused = [reader.code(kind) for kind in reversed(core_kinds(core))], None
        if len({(_name(code), *_signature(code)) for code in self._codes}) > 1:
            self._codes = [code.reading(None) for code in self._codes]  # only the whole tells whether that matters
        self.has_parts = any(code.left_out for code in self._codes)
        halves = self._working(self._codes)
        first, last = halves[0], halves[-1]
        self.name, self.home = last.debug.name(last.subprogram), last.debug.home(last.subprogram)
        self.parameters = last.parameters
        self.inputs = [leaf for parameter in self.parameters for leaf in parameter.leaves()]
        self.files = {name: text for half in halves for name, text in half.files.items()}
        if _name(first) != _name(last):
            error = PtileError("operand", "the file has 2 kernels", "name one as the entry", self.home)
            error.details = [first.debug.name(first.subprogram), self.name]
            raise error
        if _signature(first) != _signature(last):
            message = f"`{self.name}` has other parameters on the cube core than on the vector cores"
            raise PtileError("operand", message, "give it the same ones on both, or name one kind of core", self.home)

    def _working(self, codes: list[CoreCode]) -> list[CoreCode]:
        """The halves that the kernel runs."""
        if not self._is_inferred:
            return codes
        busy = [code for code in codes if code.is_busy]
        if self._excused and not busy:
            raise copy(self._excused)
        if len(busy) == 2 and busy[0].code == busy[1].code:
            return busy[1:]
        if len(codes) == 2 and busy == codes[1:] and _asks(busy[0].code) == ["_subblock_idx"]:
            return codes  # it counts on there being two vector cores
        return busy or codes[-1:]

    @cached_property
    def _halves(self) -> list[CoreCode]:
        return self._working([code.reading(None) for code in self._codes])

    def program(self, arrays: Mapping[int, DType | None], sync: SyncMode) -> Program:
        """`arrays` has the dtype of the array that each pointer is given, by position, or None where it is null."""
        return self._program(self._halves, arrays, sync)

    def part(
        self, arrays: Mapping[int, DType | None], sync: SyncMode, wanted: Collection[int]
    ) -> tuple[Program, bool] | None:
        """The program with only the `wanted` ones of the large functions, and whether it has the whole kernel's cores.

        It is None if that would be most of the kernel.
        """
        codes = [code.reading(wanted) for code in self._codes]
        if any(before.left_out and not code.left_out for before, code in zip(self._codes, codes)):
            return None
        program = self._program(self._working(codes), arrays, sync)
        if not self._is_inferred:
            return program, True
        # What is left out must not be able to change what `_working` and `_program` infer.
        parts = [code for code in codes if code.left_out]
        is_mixed = sum(code.is_busy for code in codes) == 2
        if is_mixed or self._excused:
            works = all(code.names - IDLE - {"left_out"} or code.stores for code in parts)
            return program, works and is_mixed == any(isinstance(stmt, Section) for stmt in program.body)
        return program, len(codes) == 1 or all(_asks(code.code) == _asks(code.graph.text) for code in parts)

    def _program(self, halves: Sequence[CoreCode], arrays: Mapping[int, DType | None], sync: SyncMode) -> Program:
        arguments: list[Argument] = []
        for k, leaf in enumerate(self.inputs):
            dtype = arrays.get(k)
            array = ArrayParam(leaf.name, dtype, None) if dtype else None
            arguments.append(TypedVar(leaf.name, leaf.scalar) if leaf.scalar else array)
        lessons = {half.core: LoopLessons() for half in halves}
        with _deep_stack():
            program = self._lifted(halves, arguments, sync, lessons)
            if self._is_inferred and len(halves) == 2:
                # The two kinds of core have different buffers. Code that uses the same ones on both is meant for one.
                cube, vector = (_buffers(stmt.body) for stmt in program.body if isinstance(stmt, Section))
                if cube and cube == vector:
                    return self._lifted([halves["Vec" in vector]], arguments, sync, lessons)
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


def _compiled(reader: EntryReader) -> tuple[list[CoreCode], PtileError | None]:
    """The code for each kind of core that the file is meant for, and the error of the other kind if it has one.

    A file that tests no core's macro is the same for both, and is compiled once.
    """
    codes: list[CoreCode] = []
    errors: list[PtileError] = []
    for kind in core_kinds(None):
        is_same = False
        try:
            is_same = not reader.texts[kind].tests_core
            codes.insert(0, reader.code(kind))
        except PtileError as error:
            errors.append(error)
        if is_same or any(error.kind == "limit" for error in errors):
            break
    if not errors:
        are_equal = len(codes) == 2 and all(code.left_out for code in codes) and len({c.graph.text for c in codes}) == 1
        return codes[are_equal:], None
    if codes and codes[0].left_out and any(map(_SIGNALS.search, codes[0].graph.strings)):
        codes = [codes[0].reading(None)]
    first = min(errors, key=lambda error: isinstance(error, NoSuchKernel))
    if not (codes and _is_only_for(codes[0], reader.texts[codes[0].core], first)):
        raise first
    return codes, first


def _asks(text: str) -> list[str]:
    """What this code asks about the vector cores of its block."""
    return [name for name in ("_subblock_idx", "_subblock_num") if name in text]


def _is_only_for(half: CoreCode, text: CoreText, error: PtileError) -> bool:
    """Whether the error that the other kind of core gets shows that the file is not meant for that kind.

    It does if the kernel or a name that it needs is declared only for this one, or if an `#error` says so. Any other
    error may lie in the other half of a mixed kernel, which must never be dropped silently.
    """
    if any(map(_SIGNALS.search, half.names)):
        return False
    if missing := _UNDECLARED.match(error.message):
        return text.has_name(missing[1])
    if isinstance(error, NoSuchKernel):
        return not any(half.debug.name(half.subprogram) in name for name in error.details)
    return bool(error.location and re.match(r"#\s*error", error.location.text))


def _name(half: CoreCode) -> str:
    return half.debug.name(half.subprogram).split("<")[0]


def _signature(half: CoreCode) -> list[tuple[str | None, int]]:
    return [(leaf.scalar, leaf.offset) for parameter in half.parameters for leaf in parameter.leaves()]


def _buffers(body: Body) -> set[str]:
    calls = (stmt for stmt in walk(body) if isinstance(stmt, Call) and stmt.op not in IDLE)
    return {tile.loc for call in calls for _, tile in tiles_of(call)}


@contextmanager
def _deep_stack() -> Iterator[None]:
    """Raises Python's limit on recursion. All threads share that, so they take turns here."""
    with _LIMIT_LOCK:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _MOST_FRAMES))
        try:
            yield
        except RecursionError:
            fix = "use a table or a loop"
            raise PtileError("limit", "the kernel's branches are too many or too deep", fix) from None
        finally:
            sys.setrecursionlimit(limit)
