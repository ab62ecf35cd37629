"""All the kernels of a file, from one compilation for each kind of core. A host program names them by their symbols."""

import re
from copy import copy
from functools import cached_property

from ptile.cpp.reader.clang import SourceFile
from ptile.cpp.reader.core_code import CoreCode, CoreText, NoSuchKernel
from ptile.cpp.reader.debug_info import DebugInfo
from ptile.cpp.reader.kernel_file import EntryReader, tests_core
from ptile.cpp.reader.llvm_text import ParsedModule
from ptile.errors import Location, PtileError
from ptile.ir.program import CoreKind
from ptile.machine.targets import Target

_OF_ONE_FILE = re.compile(r"(?:__|\.)(?:static|intern)(?:__|\.)\w+$")  # what clang appends to a static kernel's symbol


class WholeText(CoreText):
    """A file's LLVM text for one kind of core, with every kernel kept."""

    every_kernel = True

    @cached_property
    def opened(self) -> tuple[ParsedModule, DebugInfo, dict[str, str]] | PtileError:
        """With the kernels' symbols, by those that the host knows. An error is kept, so as to compile only once."""
        try:
            compiled = self.compiled()
        except PtileError as error:
            return error.at(Location(self.compilation.source.name, 1))
        module = ParsedModule(compiled)
        symbols = {_OF_ONE_FILE.sub("", symbol[1:].strip('"')): symbol for symbol in module.functions}
        return module, DebugInfo(compiled, self.compilation.source), symbols


class SharedCode(CoreCode):
    """One kernel of a `WholeText`."""

    def __init__(self, text: WholeText, symbol: str) -> None:
        if isinstance(text.opened, PtileError):
            raise copy(text.opened)
        self.core, self.files = text.compilation.core, text.files
        self.module, self.debug, symbols = text.opened
        if (own := symbols.get(_OF_ONE_FILE.sub("", symbol))) is None:
            fix = "define and instantiate it outside `#ifndef __CCE_AICORE__`, as the device's compiler must see it"
            raise NoSuchKernel("operand", f"the device code of {text.compilation.source.name} lacks this kernel", fix)
        self._choose(own)


class WholeFile:
    """A source file and its `WholeText`s, each of which is made when it is first needed."""

    def __init__(self, source: SourceFile, target: Target) -> None:
        self.source, self.target = source, target
        self._texts: dict[CoreKind, WholeText] = {}

    def text(self, kind: CoreKind) -> WholeText:
        if kind not in self._texts:
            self._texts[kind] = WholeText(self.source, None, self.target, kind)
        return self._texts[kind]

    def compile(self, core: str | None) -> None:
        """Raises an error that no kernel of the file could escape, so that it comes before the program starts."""
        errors = []
        kinds: list[CoreKind] = ["cube"] if core == "cube" else ["vector"] if core == "vector" else ["vector", "cube"]
        for kind in kinds:
            try:
                text = self.text(kind)
            except PtileError as error:
                errors.append(error)
                continue
            if not isinstance(text.opened, PtileError):
                return
            errors.append(text.opened)
            if not tests_core(text):
                break
        raise errors[0]


class SymbolReader(EntryReader):
    """The reader of the kernel that has a certain symbol in a `WholeFile`."""

    def __init__(self, file: WholeFile, symbol: str) -> None:
        super().__init__(file.source, symbol, file.target)
        self._file, self._symbol = file, symbol

    def text(self, kind: CoreKind) -> CoreText:
        return self._file.text(kind)

    def code(self, text: CoreText) -> CoreCode:
        return SharedCode(self._file.text(text.compilation.core), self._symbol)
