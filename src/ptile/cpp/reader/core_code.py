"""A kernel as one kind of core has it: finds the entry in clang's output, and lifts that."""

import re
from collections.abc import Collection, Iterator, Sequence
from copy import copy

from ptile.cpp.reader.call_graph import CallGraph
from ptile.cpp.reader.clang import Compilation
from ptile.cpp.reader.control_flow import FunctionLifter
from ptile.cpp.reader.core_text import CoreText, show_sources
from ptile.cpp.reader.debug_info import DebugInfo, KernelParameter
from ptile.cpp.reader.llvm_text import LlvmInstruction, ParsedModule
from ptile.cpp.reader.markers import IDLE, called_names
from ptile.cpp.reader.simplify import simplified
from ptile.cpp.reader.state import LiftState, LoopLessons, ProgramDraft, plain_name
from ptile.cpp.reader.unread import drop_unread
from ptile.cpp.reader.values import Base, Datum
from ptile.errors import Location, PtileError
from ptile.ir.c_types import TypedVar
from ptile.ir.tensor import ArrayParam

Argument = ArrayParam | TypedVar | None

_MOST_LISTED = 30


class NoSuchKernel(PtileError):
    """The entry picks none of the file's kernels, as this kind of core has them, or picks several."""


class NotAKernel(PtileError):
    """The entry is a function of the host, which may launch kernels."""

    parameters: list[KernelParameter]


class CoreCode:
    """The entry, compiled for one kind of core. The functions of `graph` that are `left_out` are not read."""

    graph: CallGraph
    left_out: frozenset[str] = frozenset()

    def __init__(self, text: CoreText, entry: str | None) -> None:
        compilation = text.compilation
        self.core, self.files, self._source = compilation.core, text.files, compilation.source
        self._home = Location(self._source.name, 1)
        show_sources(self.files)
        try:
            self._open(CallGraph(text.llvm()))
        except PtileError as error:
            if entry is None or error.kind != "syntax" or error.location is not None:
                raise error.at(self._home) from None
            name = self._completed(compilation, entry, error)
            self._open(CallGraph(CoreText(self._source, name, compilation.target, self.core).llvm()))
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
        if self.left_out:  # the launches may lie in what was left out
            self._open(self.graph, None)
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

    def _open(self, graph: CallGraph, wanted: Collection[int] | None = ()) -> None:
        self.left_out = frozenset() if wanted is None else graph.left_out(wanted)
        if self.left_out:
            self.graph = graph
        compiled = simplified(graph, self.left_out)
        self.module, self.debug = ParsedModule(compiled), DebugInfo(compiled, self._source)

    def reading(self, wanted: Collection[int] | None) -> "CoreCode":
        """The same entry with these of the functions that are left out, or for None with all."""
        if not self.left_out or wanted == frozenset():
            return self
        other = copy(self)
        other._open(self.graph, wanted)
        other._choose(self.symbol)
        return other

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
        self._open(CallGraph(text.llvm()))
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
    def is_busy(self) -> bool:
        """Whether it takes part in the kernel, as a function that is left out is presumed to."""
        return bool(self.names - IDLE) or self.stores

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
