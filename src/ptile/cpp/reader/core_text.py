"""A C++ file as clang compiles it for each kind of core. clang can work in the background while ptile is imported."""

import linecache
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from ptile import cache
from ptile.cpp.reader.clang import Compilation, SourceFile
from ptile.cpp.reader.declarations import declarations
from ptile.errors import PtileError
from ptile.ir.program import CoreKind
from ptile.machine.targets import Target

T = TypeVar("T")
CHOSEN = "__ptile_entry"  # the variable that points at the entry that was named

_CORE_MACROS = re.compile(rb"__DAV_|ASCEND_IS_AI")
# A template that nothing instantiates leaves no trace in clang's output. This finds it only so as to suggest it.
_TEMPLATE = re.compile(r"\btemplate\s*<([^;{}]{1,999}?)>[^;{}<>]{0,99}\(\(global\)\)[^;{}]{0,99}?\bvoid\s+(\w+)\s*\(")


class Once(Generic[T]):
    """A function that is called only once, by whichever thread first needs its result. A `PtileError` is kept too."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._outcome: list[T | PtileError] = []

    def __call__(self) -> T:
        with self._lock:
            try:
                self._outcome = self._outcome or [self._function()]
            except PtileError as error:
                self._outcome = [error]
        if isinstance(outcome := self._outcome[0], PtileError):
            raise copy(outcome)
        return outcome


class CoreText:
    """The file after preprocessing. `files` has the user's own files, by the names that messages give them, and
    `llvm()` gives clang's output.
    """

    def __init__(self, source: SourceFile, entry: str | None, target: Target, core: CoreKind) -> None:
        chosen = f"__attribute__((device, used)) auto* {CHOSEN} = &{entry};"
        after = f'namespace pto {{}} extern "C" {{ namespace __ptile_chosen {{ using namespace pto; {chosen} }} }}'
        self.compilation = Compilation(source, target, core, after if entry else "")
        self._preprocessed, self._headers = self.compilation.preprocess()
        self._contents = self._read()
        self.files = {source.name: source.text} | dict(zip(map(source.shown, self._headers), self._contents))
        self.llvm = Once(self._to_llvm)

    def _read(self) -> list[bytes]:
        return [Path(path).read_bytes() for path in self._headers]

    def _to_llvm(self) -> str:
        key = self.compilation.fingerprint(self._preprocessed, self._contents)
        if (stored := cache.fetch(key)) is None:
            stored = self.compilation.to_llvm(self._preprocessed)
            if self._read() == self._contents:  # no header was saved while clang ran
                cache.store(key, stored)
        return stored.decode()

    @property
    def tests_core(self) -> bool:
        """Whether the user's files or macros name a macro that tells the kinds of core apart."""
        return any(map(_CORE_MACROS.search, (*self.files.values(), *map(str.encode, self.compilation.source.define))))

    def has_name(self, name: str) -> bool:
        return bool(re.search(rf"\b{name}\b".encode(), declarations().encode() + self._preprocessed))

    def kernel_templates(self) -> list[str]:
        text = re.sub(r"(?m)^#.*", "", self._preprocessed.decode(errors="replace"))
        found = [(name, re.sub(r"\s+", " ", parameters)) for parameters, name in _TEMPLATE.findall(text)]
        return list({name: f"{name}<{parameters}>" for name, parameters in found}.values())


class CoreTexts:
    """A file's `CoreText` for each kind of core, each of which is made when it is first needed."""

    def __init__(self, source: SourceFile, entry: str | None, target: Target) -> None:
        self.source, self.entry, self.target = source, entry, target
        self._texts = {kind: Once(partial(CoreText, source, entry, target, kind)) for kind in core_kinds(None)}
        self._threads: list[threading.Thread] = []

    def __getitem__(self, kind: CoreKind) -> CoreText:
        return self._texts[kind]()

    def start(self, core: str | None) -> None:
        """Starts to compile what a kernel for this `core` will need. Errors wait until their text is asked for."""

        def compile(kind: CoreKind) -> None:
            with suppress(PtileError, OSError):
                if core or kind == "vector" or self["vector"].tests_core:
                    self[kind].llvm()

        self._threads = [threading.Thread(target=compile, args=(kind,), daemon=True) for kind in core_kinds(core)]
        for thread in self._threads:
            thread.start()

    @property
    def is_busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)


def core_kinds(core: str | None) -> list[CoreKind]:
    """Those that `core` names, or both if it is "mixed" or None."""
    return ["cube"] if core == "cube" else ["vector"] if core == "vector" else ["vector", "cube"]


def show_sources(files: dict[str, bytes]) -> None:
    """Makes messages quote the text that was compiled, whatever its encoding and whatever is saved later."""
    for name, text in files.items():
        lines = [line.decode("utf-8-sig", errors="replace") + "\n" for line in text.splitlines()]
        linecache.cache[name] = (len(text), None, lines, name)
