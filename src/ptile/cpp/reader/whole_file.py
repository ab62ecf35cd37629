"""All the kernels of a file, from one compilation for each kind of core. A host program names them by their symbols."""

import re
from functools import partial

from ptile.cpp.reader.call_graph import CallGraph
from ptile.cpp.reader.clang import SourceFile
from ptile.cpp.reader.core_code import CoreCode, NoSuchKernel
from ptile.cpp.reader.core_text import CoreTexts, Once, core_kinds, show_sources
from ptile.cpp.reader.debug_info import DebugInfo
from ptile.cpp.reader.kernel_file import EntryReader
from ptile.cpp.reader.llvm_text import ParsedModule
from ptile.cpp.reader.simplify import simplified
from ptile.errors import Location, PtileError, located_at
from ptile.ir.program import CoreKind
from ptile.machine.targets import Target

_OF_ONE_FILE = re.compile(r"(?:__|\.)(?:static|intern)(?:__|\.)\w+$")  # what clang appends to a static kernel's symbol


class WholeFile:
    """A source file. `opened[kind]()` gives its module for one kind of core, with every kernel kept, and with the
    kernels' symbols by those that the host knows.
    """

    def __init__(self, source: SourceFile, target: Target) -> None:
        self.texts = CoreTexts(source, None, target)
        self.opened = {kind: Once(partial(self._open, kind)) for kind in core_kinds(None)}

    def _open(self, kind: CoreKind) -> tuple[ParsedModule, DebugInfo, dict[str, str]]:
        text, source = self.texts[kind], self.texts.source
        show_sources(text.files)
        with located_at(Location(source.name, 1)):
            module = ParsedModule(simplified(CallGraph(text.llvm(), every_kernel=True)))
        symbols = {_OF_ONE_FILE.sub("", symbol[1:].strip('"')): symbol for symbol in module.functions}
        return module, DebugInfo(module.text, source), symbols

    def compile(self, core: str | None) -> None:
        """Raises an error that no kernel of the file could escape, so that it comes before the program starts."""
        errors = []
        for kind in core_kinds(core):
            is_same = False
            try:
                is_same = not self.texts[kind].tests_core
                self.opened[kind]()
                return
            except PtileError as error:
                errors.append(error)
            if is_same:
                break
        raise errors[0]


class SharedCode(CoreCode):
    """One kernel of a `WholeFile`."""

    def __init__(self, file: WholeFile, kind: CoreKind, symbol: str) -> None:
        self.core, self.files = kind, file.texts[kind].files
        self.module, self.debug, symbols = file.opened[kind]()
        if (own := symbols.get(_OF_ONE_FILE.sub("", symbol))) is None:
            fix = "define and instantiate it outside `#ifndef __CCE_AICORE__`, as the device's compiler must see it"
            raise NoSuchKernel("operand", f"the device code of {file.texts.source.name} lacks this kernel", fix)
        self._choose(own)


class SymbolReader(EntryReader):
    """The reader of the kernel that has a certain symbol in a `WholeFile`."""

    def __init__(self, file: WholeFile, symbol: str) -> None:
        super().__init__(file.texts)
        self._file, self.entry = file, symbol

    def code(self, kind: CoreKind) -> CoreCode:
        return SharedCode(self._file, kind, str(self.entry))
