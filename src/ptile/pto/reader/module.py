"""A whole file: its target, its functions, and which of them is the kernel."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ptile.errors import Location, PtileError
from ptile.ir.builder import MAX_NESTING, MAX_STATEMENTS
from ptile.ir.c_types import Size, TypedVar
from ptile.ir.expr import Var
from ptile.ir.program import Program, SyncMode
from ptile.ir.tensor import ArrayParam, View
from ptile.machine import targets
from ptile.machine.targets import Target
from ptile.pto.reader import arith, control, fifos, flags, instructions, local_arrays, views  # noqa: F401  each adds its handlers
from ptile.pto.reader.state import FunctionReader, Reader
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.parser import parse
from ptile.pto.syntax.scanner import Source
from ptile.pto.syntax.tree import Argument, SyntaxOperation, SyntaxRegion
from ptile.pto.syntax.types import Pointer, Shaped

MAX_CHARACTERS = 16 << 20
_ARCHITECTURES = {"a2": "a2a3", "a3": "a2a3"}


@dataclass(frozen=True)
class Reading:
    program: Program
    views: Sequence[View]  # what the file says about the sizes of its arrays
    unplaced: Location | None  # of the first tile that has no address
    skipped: Sequence[Location]  # instructions that the program lacks, as a constant condition rules them out


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise PtileError("syntax", f"{path} cannot be read: {reason}", "give the path of a .pto file") from None
    if len(text) > MAX_CHARACTERS:
        message = f"{path} is larger than {MAX_CHARACTERS >> 20} MiB"
        raise PtileError("limit", message, "use loops in place of repeated operations", Location(path, 1))
    if "\0" in text:
        fix = "save it as UTF-8; PTOAS's `ptobc decode` turns bytecode into text"
        raise PtileError("syntax", f"{path} is not UTF-8 text", fix, Location(path, 1))
    return text


class ModuleReader:
    def __init__(self, path: str | os.PathLike[str], text: str | None = None) -> None:
        """`text` stands in for what the file holds."""
        self.source = Source(os.fspath(path), _text(os.fspath(path)) if text is None else text)
        root = parse(self.source, instructions.known_operations())
        self.functions: dict[str, FunctionReader] = {}
        for op in (op for region in root.regions for op in region.operations):
            with self._blamed(op):
                if op.name != "func.func":
                    raise PtileError("syntax", f"`{op.name}` stands outside any function", "put it in a `func.func`")
                function = FunctionReader(op)
                if self.functions.setdefault(function.name, function) is not function:
                    raise PtileError("syntax", f"`@{function.name}` is defined twice", "rename one")
        with self._blamed(root):
            name = root.get("pto.target_arch", str, "a2a3").lower()
            self.target = targets.parse(_ARCHITECTURES.get(name, name))
            self._flag_bases = fifos.pair_ends(self.source, self.functions.values())
        names = {op.name for function in self.functions.values() for op in function.operations}
        self.sync: SyncMode = "manual" if names & (flags.SYNC_OPERATIONS | instructions.SYNC_OPERATIONS) else "auto"

    def place(self, op: SyntaxOperation) -> Location:
        return Location(self.source.file, self.source.line(op.offset))

    @contextmanager
    def _blamed(self, op: SyntaxOperation) -> Iterator[None]:
        try:
            yield
        except PtileError as error:
            raise error.at(self.place(op)) from None

    def entry(self, name: str | None) -> list[FunctionReader]:
        """The kernel: one function, or a cube and a vector function that signal each other.

        Those two share their arguments if their signatures are equal, and else each has its own.
        """
        defined = [function for function in self.functions.values() if function.body]
        marked = [f for f in defined if f.op.attributes.keys() & {"pto.entry", "hacc.entry"}]
        called = {
            op.attributes.get("callee")
            for f in defined
            for op in f.operations
            if op.name == "func.call"
            if isinstance(op.attributes.get("callee"), str)
        }
        roots = [function for function in defined if function.name not in called] or defined
        public = [f for f in roots if f.op.attributes.get("sym_visibility") != "private"]
        found = [f for f in defined if f.name == name] if name is not None else marked or public or roots
        paired = {f.kind for f in found} == {"cube", "vector"}
        if len(found) == 1 or (len(found) == 2 and paired and self._signals(found)):
            return found
        names = ", ".join(f.name for f in found or defined)
        fix = f"choose with entry= or FILE:NAME from: {names:.500}" if defined else "write a `func.func` in it"
        problem = f"no function `{name}`" if name is not None else "several kernels" if found else "no kernel"
        place = self.place(found[1].op) if found else Location(self.source.file, 1)
        raise PtileError("syntax", f"{self.source.file} has {problem}", fix, place)

    @staticmethod
    def _signals(functions: Sequence[FunctionReader]) -> bool:
        crossing = (*fifos.INITIALIZERS, "pto.sync.set")
        return any(op.name in crossing for function in functions for op in function.operations)

    def read(self, entry: Sequence[FunctionReader], target: Target, sync: SyncMode) -> Reading:
        reached = self._reached(entry)
        operations = [op for function in reached for op in function.operations]
        unplaced = self._unplaced(operations)
        names = {op.name for op in operations}
        mixed = len({f.kind for f in reached} - {None}) > 1 or any(name.startswith("pto.section") for name in names)
        # What reaches across to another core needs all three, even where the file has code for only one.
        shares = any(op.attributes.get("accToVecMode", "single_mode_vec0") != "single_mode_vec0" for op in operations)
        sectioned = (
            bool(names.intersection(fifos.INITIALIZERS)) or shares or len(entry) > 1 or (mixed and not entry[0].kind)
        )
        r = Reader(self.source, self.functions, target, sectioned)
        r.flag_bases, r.location = self._flag_bases, self.place(entry[0].op)
        try:
            with r.builder.activated():
                params: list[ArrayParam | Var] = []
                values = {
                    f.signature: self._parameters(r, f, params) for f in entry[: len({f.signature for f in entry})]
                }
                fifos.reserve_buffers(r, self.functions, reached)
                for function in entry:
                    r.location = self.place(function.op)
                    with control.on_core(
                        r, "cube" if shares and not any(f.kind for f in reached) and not mixed else None
                    ):
                        control.invoke(r, function, values[function.signature])
        except PtileError as error:
            raise error.at(r.location) from None
        program = r.builder.finish(entry[0].name, sync, params, self.place(entry[0].op))
        return Reading(program, r.views, unplaced, r.skipped)

    def _reached(self, entry: Sequence[FunctionReader]) -> list[FunctionReader]:
        """The functions that run. Refuses recursion, and calls that would nest or multiply past the limits."""
        measured: dict[FunctionReader, tuple[int, int]] = {}

        def measure(
            regions: Sequence[SyntaxRegion], callers: tuple[FunctionReader, ...], depth: int
        ) -> tuple[int, int]:
            """How many operations there are, and how deep they nest, once calls are replaced with their functions."""
            size = deepest = 0
            for op in (op for region in regions for op in region.operations):
                with self._blamed(op):
                    inner = (0, 0)
                    if depth < MAX_NESTING and (op.regions or op.name == "func.call"):
                        inner = (
                            called(op, callers, depth) if not op.regions else measure(op.regions, callers, depth + 1)
                        )
                    size, deepest = size + 1 + inner[0], max(deepest, 1 + inner[1])
                    if depth + deepest > MAX_NESTING or size > MAX_STATEMENTS:
                        problem = f"{MAX_STATEMENTS} operations" if size > MAX_STATEMENTS else f"{MAX_NESTING} levels"
                        raise PtileError("limit", f"with its calls, the kernel has more than {problem}", "use loops")
            return size, deepest

        def called(op: SyntaxOperation, callers: tuple[FunctionReader, ...], depth: int) -> tuple[int, int]:
            name = op.get("callee", str)
            function = self.functions.get(name)
            if function is None or function.body is None:
                raise PtileError("syntax", f"`@{name}` is not defined in this file", "give the function its body")
            if function in callers:
                raise PtileError("syntax", f"`@{name}` calls itself, which a device cannot do", "use a loop")
            if function not in measured:
                measured[function] = measure(function.op.regions, (*callers, function), depth + 1)
            return measured[function]

        for function in entry:
            measure(function.op.regions, (function,), 0)
        return [*entry, *measured]

    def _unplaced(self, operations: Sequence[SyntaxOperation]) -> Location | None:
        """PTOAS either plans all memory or none of it."""
        free = [
            op for op in operations if op.name in ("pto.alloc_tile", "memref.alloc") and not op.operands.get("addr")
        ]
        for op in operations if free else ():
            if op.name == "pto.tassign" or (op.name == "pto.reserve_buffer" and op.attributes.get("auto") is False):
                message = f"this tile has no address, and `{op.name}` on line {self.place(op).line} sets one"
                raise PtileError("operand", message, "give every tile an `addr`, or none", self.place(free[0]))
        return self.place(free[0]) if free else None

    def _parameters(self, r: Reader, function: FunctionReader, params: list[ArrayParam | Var]) -> list[Any]:
        """Adds to the kernel's parameters, and returns the function's arguments."""
        if function.signature.results:
            fix = "store its results through a pointer"
            raise PtileError("operand", f"the kernel `@{function.name}` returns a value", fix)
        assert function.body
        values: list[Any] = []
        attributes = iter(function.op.get("arg_attrs", list, []))
        for name, type in function.body.arguments:
            name, marks = f"arg{name}" if name[:1].isdigit() else name, next(attributes, None)
            if isinstance(type, Shaped) and type.kind == "vector":
                values.append(arith.Counts())
            elif isinstance(type, Pointer) or (isinstance(type, Shaped) and type.loc is None):
                param, tensor = views.argument(r, name, type)
                params.append(param)
                values.append(tensor)
            else:
                params.append(var := _scalar_parameter(Argument(name, type), marks, params))
                values.append(var)
        return values


def _scalar_parameter(argument: Argument, marks: object, earlier: Sequence[ArrayParam | Var]) -> TypedVar:
    name, type = argument
    if not isinstance(type, str) or not kind_of_type(type):
        message = f"a kernel takes pointers, views and numbers, and `%{name}` is {type}"
        raise PtileError("operand", message, "call this function from one that makes that value")
    for of in ("shape", "strides"):
        match marks.get(f"ptile.{of}") if isinstance(marks, dict) else None:
            case [int(position), int(axis)] if 0 <= position < len(earlier) and axis >= 0:
                if isinstance(earlier[position], ArrayParam) and type == "index":
                    return TypedVar(name, type, Size(of, position, axis))
    return TypedVar(name, type)
