"""A C++ file as one kind of core has it: compiles it, finds the entry, and lifts that."""

import linecache
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ptile import cache
from ptile.cpp.reader import address_spaces, simplify, tile_names
from ptile.cpp.reader.clang import Compilation, SourceFile
from ptile.cpp.reader.control_flow import FunctionLifter
from ptile.cpp.reader.debug_info import DebugInfo, KernelParameter
from ptile.cpp.reader.declarations import declarations
from ptile.cpp.reader.llvm_text import LlvmInstruction, ParsedModule
from ptile.cpp.reader.markers import called_names
from ptile.cpp.reader.state import LiftState, LoopLessons, ProgramDraft, plain_name
from ptile.cpp.reader.unread import drop_unread
from ptile.cpp.reader.values import Base, Datum
from ptile.errors import Location, PtileError
from ptile.ir.c_types import TypedVar
from ptile.ir.program import CoreKind
from ptile.ir.tensor import ArrayParam
from ptile.machine.targets import Target

Argument = ArrayParam | TypedVar | None

_CHOSEN = "__ptile_entry"
_MOST_LISTED = 30
# A template that nothing instantiates leaves no trace in clang's output. This finds it only so as to suggest it.
_TEMPLATE = re.compile(r"\btemplate\s*<([^;{}]{1,999}?)>[^;{}<>]{0,99}\(\(global\)\)[^;{}]{0,99}?\bvoid\s+(\w+)\s*\(")


class NoSuchKernel(PtileError):
    """The entry picks none of the file's kernels, as this kind of core has them, or picks several."""


class NotAKernel(PtileError):
    """The entry is a function of the host, which may launch kernels."""

    parameters: list[KernelParameter]


class CoreText:
    """The file after preprocessing. `files` has the user's own files, by the names that messages give them."""

    every_kernel = False  # whether all the kernels are made ready to lift, if there are several

    def __init__(self, source: SourceFile, entry: str | None, target: Target, core: CoreKind) -> None:
        chosen = f"__attribute__((device, used)) auto* {_CHOSEN} = &{entry};"
        after = f'namespace pto {{}} extern "C" {{ namespace ptile::chosen {{ using namespace pto; {chosen} }} }}'
        self.compilation = Compilation(source, target, core, declarations(), after if entry else "")
        self.preprocessed, self._headers = self.compilation.preprocess()
        self._contents = self._read()
        self.files = {source.name: source.text} | dict(zip(map(source.shown, self._headers), self._contents))

    def _read(self) -> list[bytes]:
        return [Path(path).read_bytes() for path in self._headers]

    def compiled(self) -> str:
        """The simplified LLVM text, from the cache if it is there."""
        show_sources(self.files)
        key = self.compilation.fingerprint(
            self.preprocessed, [*self._contents, *_rewriters(), b"*" * self.every_kernel]
        )
        if (stored := cache.fetch(key)) is None:
            text = self.compilation.to_llvm()
            chosen = re.search(rf'^@\S*{_CHOSEN}\S* = .*? ptr @"?([^\s",]+)', text, re.MULTILINE)
            stored = simplify.simplify(text, chosen[1] if chosen else None, self.every_kernel).encode()
            if self._read() == self._contents:  # no header was saved while clang ran
                cache.store(key, stored)
        return stored.decode()

    def kernel_templates(self) -> list[str]:
        text = re.sub(r"(?m)^#.*", "", self.preprocessed.decode(errors="replace"))
        found = [(name, re.sub(r"\s+", " ", parameters)) for parameters, name in _TEMPLATE.findall(text)]
        return list({name: f"{name}<{parameters}>" for name, parameters in found}.values())


def _rewriters() -> list[bytes]:
    """The code that rewrites clang's output, on which a cached text depends too."""
    return [Path(str(module.__file__)).read_bytes() for module in (simplify, address_spaces, tile_names)]


def show_sources(files: dict[str, bytes]) -> None:
    """Makes messages quote the text that was compiled, whatever its encoding and whatever is saved later."""
    for name, text in files.items():
        lines = [line.decode("utf-8-sig", errors="replace") + "\n" for line in text.splitlines()]
        linecache.cache[name] = (len(text), None, lines, name)


class CoreCode:
    """The entry, compiled for one kind of core."""

    def __init__(self, text: CoreText, entry: str | None) -> None:
        compilation = text.compilation
        self.core, self.files, self._home = compilation.core, text.files, Location(compilation.source.name, 1)
        try:
            compiled = text.compiled()
        except PtileError as error:
            if entry is None or error.kind != "syntax" or error.location is not None:
                raise error.at(self._home) from None
            name = self._completed(compilation, entry, error)
            compiled = CoreText(compilation.source, name, compilation.target, self.core).compiled()
        self._open(compiled, compilation.source)
        kernels = self._kernels()
        if entry:  # every other function has been made internal
            named = (symbol for symbol in self.module.functions if "define internal" not in self.module.heading(symbol))
            if (symbol := next(named, None)) not in kernels:
                raise self._not_a_kernel(entry, symbol)
        if len(kernels) != 1:
            raise self._listing(f"the file has {len(kernels) or 'no'} kernel{'s' * bool(kernels)}", text)
        self._choose(*kernels)

    def _not_a_kernel(self, entry: str, symbol: str | None) -> PtileError:
        message, fix = f"`{entry}` is not a `__global__` function", "name a kernel, or a function that launches one"
        if symbol is None or not re.search(r"@cuda(?:ConfigureCall|LaunchDevice)\(", self.module.body(symbol)):
            return PtileError("operand", message, fix, self._home)
        self._choose(symbol)
        error = NotAKernel("operand", message, fix, self.debug.home(self.subprogram))
        error.parameters = self.parameters
        return error

    def _choose(self, symbol: str) -> None:
        self.symbol = symbol
        self.function = self.module.function(self.symbol)
        drop_unread(self.function)
        self.subprogram = self._subprogram(self.symbol)
        names = [plain_name(str(operand.value)) or f"arg{k}" for k, operand in enumerate(self.function.parameters)]
        self.parameters: list[KernelParameter] = self.debug.parameters(self.subprogram, names)

    def _open(self, compiled: str, source: SourceFile) -> None:
        self.module, self.debug = ParsedModule(compiled), DebugInfo(compiled, source)

    def _subprogram(self, symbol: str) -> str:
        if not (found := re.search(r"!dbg (!\d+)", self.module.heading(symbol))):
            raise PtileError("syntax", "a kernel has no debug information", "take `nodebug` off it", self._home)
        return found[1]

    def _kernels(self) -> dict[str, str]:
        """The name of each kernel, by its symbol."""
        symbols = [symbol for symbol in self.module.functions if "ptx_kernel " in self.module.heading(symbol)]
        return {symbol: self.debug.qualified_name(self._subprogram(symbol)) for symbol in symbols}

    def _completed(self, failed: Compilation, entry: str, error: PtileError) -> str:
        """The one kernel that an entry means which lacks its namespace or its template arguments."""
        text = CoreText(failed.source, None, failed.target, failed.core)
        self._open(text.compiled(), failed.source)
        pattern = re.compile(rf"(.*::)?{re.escape(entry)}(<.*)?")
        matches = [name for name in self._kernels().values() if pattern.fullmatch(name)]
        if len(matches) == 1 and matches[0] != entry:
            return matches[0]
        reason = "" if "<" not in entry or "'auto *'" in error.message else f": {error.message}"
        listing = self._listing(f"`{entry}` does not name exactly one of the file's kernels{reason}", text)
        listing.details += error.details
        raise listing

    def _listing(self, message: str, text: CoreText) -> PtileError:
        """Lists the entries that can be given."""
        names, templates = list(self._kernels().values()), text.kernel_templates()
        fix = f"name one as the entry, as in '{self._home.file}:{names[0]}'" if names else "mark one `__global__`"
        if templates and not names:
            message += ", as no template is instantiated" * message.endswith("no kernel")
            fix = f"name one as the entry, with arguments for its parameters: '{self._home.file}:{templates[0]}'"
        error = NoSuchKernel("operand", message, fix, self._home)
        listed = names or templates
        error.details = listed[:_MOST_LISTED] + [f"and {len(listed) - _MOST_LISTED} more"] * (
            len(listed) > _MOST_LISTED
        )
        return error

    def _instructions(self) -> Iterator[LlvmInstruction]:
        return (made for block in self.function.blocks.values() for made in (*block.phis, *block.body))

    @property
    def names(self) -> set[str]:
        """The instructions and built-ins that it calls."""
        return called_names(self._instructions(), self.module)

    @property
    def stores(self) -> bool:
        """Whether it stores through a pointer that does not plainly lead to one of its own variables."""
        local: set[object] = set()
        for made in self._instructions():
            if made.op == "alloca" or (made.op == "getelementptr" and made.operands[0].value in local):
                local.add(made.name)
            is_store = made.op == "store" or made.detail.startswith(("@llvm.mem", "@llvm.trap"))
            if is_store and (not made.operands or made.operands[made.op == "store"].value not in local):
                return True
        return False

    @property
    def code(self) -> str:
        """Its text, without the numbers of its debug locations."""
        return re.sub(r"!\d+|\.unset\d+", "", self.module.body(self.symbol))

    def lift(self, draft: ProgramDraft, arguments: Sequence[Argument], lessons: LoopLessons) -> None:
        """`arguments` has one entry for each number and pointer among the parameters, or inside them."""
        state, given = LiftState(draft, self.module, self.debug, self.core), iter(arguments)
        lifter = FunctionLifter(state, self.function, lessons)
        memory = lifter.evaluator.memory

        def datum(argument: Argument) -> Datum:
            if isinstance(argument, ArrayParam):
                pointer = state.new_base(Base("argument", argument.name))
                state.arrays[min(pointer.bases)] = argument
                return pointer
            return Datum(0, "i64") if argument is None else state.parameter(argument)

        lifter.evaluator.start_statics()
        for operand, parameter in zip(self.function.parameters, self.parameters):
            if parameter.members is None:
                value = datum(next(given))
            else:  # the kernel is handed the address of a copy
                value = memory.allocate(parameter.name, self.function.copied[str(operand.value)])
                for leaf in parameter.leaves():
                    memory.store(memory.moved(value, leaf.offset, 1), datum(next(given)), leaf.type)
            lifter.evaluator.values[str(operand.value)] = value
        lifter.lift()
