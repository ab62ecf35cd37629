"""A whole file: its target, its functions, and which of them is the kernel."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from ptile.errors import Location, PtileError, located_at
from ptile.ir.builder import MAX_NESTING, MAX_STATEMENTS
from ptile.ir.c_types import Size, TypedVar
from ptile.ir.expr import Var
from ptile.ir.program import IDENTITY, SUBBLOCK_IDX, Program, SyncMode
from ptile.ir.records import Frozen
from ptile.ir.tensor import ArrayParam, GlobalTensor, View
from ptile.machine import targets
from ptile.machine.dtypes import DType, u8
from ptile.machine.targets import Target
from ptile.pto import migration, verifier
from ptile.pto.reader import arith, control, fifos, flags, instructions, local_arrays, views  # noqa: F401  each adds its handlers
from ptile.pto.reader.implied_sections import add_implied_sections
from ptile.pto.reader.state import PtoFunction, Reader
from ptile.pto.reader.vocabulary import refuse_lacks
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.parser import parse
from ptile.pto.syntax.scanner import Source
from ptile.pto.syntax.tree import Argument, SyntaxOperation, SyntaxRegion
from ptile.pto.syntax.types import Pointer, Shaped, Type

MAX_CHARACTERS = 16 << 20
_INTRA_BLOCK = ("pto.set_intra_block", "pto.wait_intra_block")
_ENTRY_MARKS = {"pto.entry", "pto.kernel", "pto.aicore", "hacc.entry"}
_IN_GLOBAL = ("", "memref", "!pto.tensor_view", "!pto.partition_tensor_view")
_SUPPLIED = {f"__pypto_spmd_{var.name}": var for var in IDENTITY}  # the parameters that PyPTO's runtime fills in


class Reading(Frozen):
    """A kernel's program, with what else its file says about it."""

    program: Program
    views: Sequence[View]  # what the file says about the sizes of its arrays
    unplaced: Location | None  # of the first tile that has no address
    skipped: Sequence[Location]  # instructions that the program lacks, as a constant condition rules them out
    supplied: Sequence[str]  # the parameters that ptile fills in, and that a caller may also pass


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


def _members(module: SyntaxOperation) -> Iterator[SyntaxOperation]:
    """What a module and those inside it hold. A function is of its module's kind, unless it states its own."""
    for op in (op for region in module.regions for op in region.operations):
        if "pto.kernel_kind" in module.attributes:
            op.attributes.setdefault("pto.kernel_kind", module.attributes["pto.kernel_kind"])
        yield from _members(op) if op.name == "builtin.module" else (op,)


class ModuleReader:
    """A parsed `.pto` file, from which the program of any of its kernels can be read."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        text: str | None = None,
        dialect: str | None = None,
        target: Target | None = None,
    ) -> None:
        """`text` stands in for what the file holds. `dialect` and `target` override the file's own."""
        self.source = Source(os.fspath(path), _text(os.fspath(path)) if text is None else text)
        self.stated_dialect, known = dialect, instructions.known_operations()
        root, lacks = parse(self.source, known | migration.dropped_operations(known))
        refuse_lacks(self.source, lacks | instructions.unknown_attributes(root))
        with located_at(self.place(root)):
            self.target = target or self._own_target(root)
            is_own = root.attributes.get("pto.target_arch") == self.target.name
            self.is_released = is_own and migration.is_from_first_release(root)  # so it ran on this target
            self.dialect = migration.dialect_of(root, dialect, self.target is targets.A5)
        self.is_emitted = migration.MARK in root.attributes and self.dialect == migration.TODAY
        if self.dialect == migration.APRIL:
            migration.migrate(root, self.target is targets.A5)
        elif op := migration.first_dropped(root):
            fix = f'load an older file with dialect="{migration.APRIL}"'
            raise self.source.error(op.offset, f"the dialect {self.dialect} no longer has `{op.name}`", fix)
        elif not self.is_emitted:
            self._verify(root)
        self.functions: dict[str, PtoFunction] = {}
        for op in _members(root):
            with located_at(self.place(op)):
                self._add(op)
        with located_at(self.place(root)):
            self._pairs = fifos.pair_ends(self.source, self.functions.values())
        names = {op.name for function in self.functions.values() for op in function.operations}
        self.sync: SyncMode = "manual" if names & (flags.SYNC_OPERATIONS | instructions.SYNC_OPERATIONS) else "auto"

    def retargeted(self, target: Target) -> "ModuleReader":
        """What a file means, and what it may hold, depends on its target."""
        if target is self.target:
            return self
        return ModuleReader(self.source.file, self.source.text, self.stated_dialect, target)

    @staticmethod
    def _own_target(root: SyntaxOperation) -> Target:
        inner = [op for region in root.regions for op in region.operations if op.name != "func.func"]
        names = (op.get("name" if op.name == "ptile.target" else "pto.target_arch", str, "") for op in (root, *inner))
        return targets.parse(next(filter(None, names), "a2a3").lower())

    def _verify(self, root: SyntaxOperation) -> None:
        for op, rule in verifier.broken_rules(root, self.target):
            fix = f'change that; or use target="generic", or for an older file dialect="{migration.APRIL}"'
            raise PtileError("operand", f"PTOAS refuses this `{op.name}`: {rule}", fix, self.place(op))

    def _add(self, op: SyntaxOperation) -> None:
        """A function's definition replaces its declaration in another module."""
        if op.name == "ptile.target":
            return
        if op.name != "func.func":
            raise PtileError("syntax", f"`{op.name}` stands outside any function", "put it in a `func.func`")
        add_implied_sections(op)
        function = PtoFunction(op)
        earlier = self.functions.setdefault(function.name, function)
        if earlier.body is None:
            self.functions[function.name] = function
        elif function.body and {earlier.kind, function.kind} == {"cube", "vector"}:  # two halves of one kernel
            self.functions[f"{function.name} {function.kind}"] = function
        elif function.body and earlier is not function:
            raise PtileError("syntax", f"`@{function.name}` is defined twice", "rename one")

    def place(self, op: SyntaxOperation) -> Location:
        return Location(self.source.file, self.source.line(op.offset))

    def entry(self, name: str | None) -> list[PtoFunction]:
        """The kernel: one function, or a cube and a vector function that signal each other.

        Those two share their arguments if those are of equal types, and else each has its own.
        """
        defined = [function for function in self.functions.values() if function.body]
        marked = [f for f in defined if f.op.attributes.keys() & _ENTRY_MARKS]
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
        paired = len(found) == 2 and {f.kind for f in found} == {"cube", "vector"}
        if len(found) == 1 or (paired and (found[0].name == found[1].name or self._signals(found))):
            return found
        names = ", ".join(f.name for f in found or defined)
        fix = f"choose with entry= or FILE:NAME from: {names:.500}" if defined else "write a `func.func` in it"
        problem = f"no function `{name}`" if name is not None else "several kernels" if found else "no kernel"
        place = self.place(found[1].op) if found else Location(self.source.file, 1)
        raise PtileError("syntax", f"{self.source.file} has {problem}", fix, place)

    @staticmethod
    def _signals(functions: Sequence[PtoFunction]) -> bool:
        crossing = (*fifos.INITIALIZERS, "pto.sync.set", "pto.set_intra_block")
        return any(op.name in crossing for function in functions for op in function.operations)

    def read(self, entry: Sequence[PtoFunction], sync: SyncMode, takes_block: bool, target: Target) -> Reading:
        """With `takes_block`, PyPTO's parameters for the block's index and the number of blocks stay parameters."""
        supplied = {name: var for name, var in _SUPPLIED.items() if not takes_block or var is SUBBLOCK_IDX}
        reached = self._reached(entry)
        operations = [op for function in reached for op in function.operations]
        unplaced = self._unplaced(operations)
        names = {op.name for op in operations}
        mixed = len({f.kind for f in reached} - {None}) > 1 or any(name.startswith("pto.section") for name in names)
        # What reaches across to another core needs all three, even where the file has code for only one.
        shares = any(op.attributes.get("accToVecMode", "single_mode_vec0") != "single_mode_vec0" for op in operations)
        crossing = {*fifos.INITIALIZERS, *(_INTRA_BLOCK if entry[0].kind == "cube" and target is targets.A5 else ())}
        sectioned = bool(names & crossing) or shares or len(entry) > 1 or (mixed and not entry[0].kind)
        r = Reader(self.source, self.functions, target, sectioned, self.is_emitted or self.is_released)
        r.pairs, r.location = self._pairs, self.place(entry[0].op)
        try:
            with r.builder.activated():
                params: list[ArrayParam | Var] = []
                lists: dict[tuple[Type, ...], list[Any]] = {}
                values = {f: self._arguments(r, f, supplied, params, lists) for f in entry}
                fifos.reserve_buffers(r, self.functions, reached)
                for function in entry:
                    r.location = self.place(function.op)
                    with control.on_core(
                        r, "cube" if shares and not any(f.kind for f in reached) and not mixed else None, function.op
                    ):
                        control.invoke(r, function, values[function])
        except PtileError as error:
            raise error.at(r.location) from None
        program = r.builder.finish(entry[0].name, sync, params, self.place(entry[0].op))
        names = {argument.name for f in entry if f.body for argument in f.body.arguments}
        left_out = tuple(name for name, var in supplied.items() if name in names and var is not SUBBLOCK_IDX)
        return Reading(program, r.views, unplaced, r.skipped, left_out)

    def _reached(self, entry: Sequence[PtoFunction]) -> list[PtoFunction]:
        """The functions that run. Refuses recursion, and calls that would nest or multiply past the limits."""
        measured: dict[PtoFunction, tuple[int, int]] = {}

        def measure(regions: Sequence[SyntaxRegion], callers: tuple[PtoFunction, ...], depth: int) -> tuple[int, int]:
            """How many operations there are, and how deep they nest, once calls are replaced with their functions."""
            size = deepest = 0
            for op in (op for region in regions for op in region.operations):
                with located_at(self.place(op)):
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

        def called(op: SyntaxOperation, callers: tuple[PtoFunction, ...], depth: int) -> tuple[int, int]:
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
        allocations = ("pto.alloc_tile", "pto.alloc_multi_tile", "memref.alloc")
        free = [op for op in operations if op.name in allocations and not op.operands.get("addr")]
        for op in operations if free else ():
            if op.name == "pto.tassign" or (op.name == "pto.reserve_buffer" and op.attributes.get("auto") is False):
                message = f"this tile has no address, and `{op.name}` on line {self.place(op).line} sets one"
                raise PtileError("operand", message, "give every tile an `addr`, or none", self.place(free[0]))
        return self.place(free[0]) if free else None

    def _arguments(
        self,
        r: Reader,
        function: PtoFunction,
        supplied: Mapping[str, Var],
        params: list[ArrayParam | Var],
        lists: dict[tuple[Type, ...], list[Any]],
    ) -> list[Any]:
        """The function's arguments. Adds to the kernel's `params`, unless `lists` has arguments of the same types."""
        if function.signature.results:
            fix = "store its results through a pointer"
            raise PtileError("operand", f"the kernel `@{function.name}` returns a value", fix)
        assert function.body
        arguments, marks = function.body.arguments, function.op.get("arg_attrs", list, [])
        known = {name: supplied[name] for name, type in arguments if name in supplied and kind_of_type(type) == "int"}
        own = [pair for pair in zip_longest(arguments, marks[: len(arguments)]) if pair[0].name not in known]
        if (types := tuple(argument.type for argument, _ in own)) not in lists:
            pointees = views.pointees(r, function)
            lists[types] = [_parameter(r, each, mark, pointees.get(each.name), params) for each, mark in own]
        rest = iter(lists[types])
        return [known[name] if name in known else next(rest) for name, _ in arguments]


def _parameter(
    r: Reader, argument: Argument, marks: object, pointee: DType | None, params: list[ArrayParam | Var]
) -> Any:
    """Adds a parameter to the kernel, and returns its value. An integer with a `pointee` is the address of an array."""
    name, type = f"arg{argument.name}" if argument.name[:1].isdigit() else argument.name, argument.type
    if isinstance(type, Shaped) and type.kind == "vector":
        return arith.Counts()
    type = Pointer(pointee) if pointee else type
    if isinstance(type, Pointer) or (isinstance(type, Shaped) and type.loc is None and type.kind in _IN_GLOBAL):
        param, tensor = views.argument(r, name, type)
        params.append(param)
        r.arrays.append(param)
        return GlobalTensor.of(replace(tensor.view, dtype=u8)) if pointee else tensor
    params.append(_scalar_parameter(Argument(name, type), marks, params))
    return params[-1]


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
