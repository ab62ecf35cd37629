"""A complete program, with the engines that run it."""

import importlib
import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from ptile import passes
from ptile.analysis.intervals import MAX_BLOCKS
from ptile.cpp.spelling import is_surely_writable
from ptile.errors import PtileError
from ptile.ir.analysis import written_arrays
from ptile.ir.program import Program
from ptile.ir.tensor import ArrayParam
from ptile.passes.collection import without_collection
from ptile.passes.export import Export, export, unit_stride_axes
from ptile.passes.flushes import with_flushes
from ptile.passes.pitch_guard import guard_pitches
from ptile.passes.sections import add_sections, lacks_sections
from ptile.passes.supply_scratch import spell_scratch
from ptile.reference.interpreter import Interpreter
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch, check_writable
from ptile.runtime.scheduler import Scheduler, holds_single_pipes

if TYPE_CHECKING:
    from ptile.check.checks import Checks
    from ptile.native.versions import Native
    from ptile.python import Traced

EngineName = Literal["native", "reference"]
Format = Literal["pto", "cpp", "json"]
ENGINES = ("native", "reference")
# Each one's module, which has `write(export)`.
FORMATS = {"pto": "ptile.pto.writer", "cpp": "ptile.cpp.writer.file", "json": "ptile.cpp.writer.interface"}


def check_count(name: str, count: object) -> int:
    if type(count) is int and 0 < count <= MAX_BLOCKS:
        return count
    if not isinstance(count, numbers.Integral) or int(count) < 1:
        raise PtileError("operand", f"{name}={count!r} is not a positive integer", f"pass {name}=1 or more")
    if int(count) > MAX_BLOCKS:
        raise PtileError("limit", f"{name}={count} is more than {MAX_BLOCKS}", "loop inside the kernel")
    return int(count)


def check_engine(name: object) -> None:
    if name not in ENGINES:
        raise PtileError("operand", f"there is no engine {name!r}", f"use one of: {', '.join(ENGINES)}")


class Compiled:
    """One version of a kernel, ready to run. Its engines, checker and flags are made on first use.

    `program` has every address filled in, and `lowered` is its expansion for each kind of core. A kernel that was
    `traced` from Python leaves the scalar unit's cache to ptile.
    """

    def __init__(self, program: Program, lowered: tuple[Program, ...] = (), traced: "Traced | None" = None) -> None:
        self.program, self.lowered, self.traced = program, lowered or passes.lower(program), traced
        written = written_arrays(*self.lowered)
        arrays = [(k, param) for k, param in enumerate(program.params) if isinstance(param, ArrayParam)]
        self.outputs = [(k, param, written[param]) for k, param in arrays if param in written]

    def is_current(self) -> bool:
        """Whether the Python objects that it was compiled from, if any, are as they were."""
        return self.traced is None or self.traced.is_current()

    @cached_property
    def _for_device(self) -> Program:
        return passes.synchronize(with_flushes(self.program, self.lowered, self.traced is not None))

    @cached_property
    def synced(self) -> "Compiled":
        """This with all its scratch and flags, as a device would run it. Running needs neither, so they come on demand.

        A device gets its kernels as C++, so what cannot be written as C++ is refused here.
        """
        needs_writing = self.program.target.is_device and not self.program.is_from_cpp
        if needs_writing and not is_surely_writable(spell_scratch(self._shipped)):
            self.emit("cpp")
        return self if self._for_device is self.program else Compiled(self._for_device)

    @cached_property
    def sectioned(self) -> "Compiled | None":
        """`synced` with its work shared out among a block's cores, if it needs sections on a device and has none."""
        return Compiled(add_sections(self._for_device)) if lacks_sections(self.program) else None

    @cached_property
    def unit_axes(self) -> dict[ArrayParam, int]:
        return unit_stride_axes(self.lowered)

    @property
    def _shipped(self) -> Program:
        return self.sectioned.program if self.sectioned else self._for_device

    def exported(self) -> Export:
        """The program that `check` and `profile` see, ready to be written."""
        return export(self._shipped, (param for _, param, _ in self.outputs), self.unit_axes)

    def emit(self, format: str) -> str:
        """As text in one of `FORMATS`."""
        return str(importlib.import_module(FORMATS[format]).write(self.exported()))

    @cached_property
    def native(self) -> "Native":
        with without_collection():
            from ptile.native.versions import Native  # LLVM is loaded only by those who use it

        return Native(self._guarded())

    @cached_property
    def reference(self) -> Interpreter:
        return Interpreter(self._guarded())

    @cached_property
    def checks(self) -> "Checks":
        from ptile.check.checks import Checks  # only those who check pay for loading it

        return Checks(self.lowered)

    @cached_property
    def runnable(self) -> tuple[Program, ...]:
        """`lowered`, with its flags if a wait may hold a single pipe, as only they tell what else that holds up."""
        needs_flags = self.program.sync == "auto" and holds_single_pipes(self.lowered)
        return passes.lower(passes.with_flags(self.program)) if needs_flags else self.lowered

    def _guarded(self) -> tuple[Program, ...]:
        return guard_pitches(self.program, self.runnable)

    def launch(self, arguments: Sequence[Any], blocks: int) -> Launch:
        """Binds the arguments. Each array that the program writes must be writable."""
        launch = Launch(self.program, arguments, blocks)
        for position, param, location in self.outputs:
            check_writable(param, arguments[position], location)
        return launch

    def run(self, launch: Launch, engine: str, threads: int | None = None, buffers: Buffers | None = None) -> None:
        if engine == "native":
            self.native.run(launch, threads, buffers)
        else:
            check_engine(engine)
            self.reference.run(launch, threads, buffers)

    def scheduler(self, launch: Launch, engine: str, rank: int) -> Scheduler:
        """One rank's launch, ready to run."""
        scheduler = (self.native if engine == "native" else self.reference).scheduler(launch)
        scheduler.rank = rank
        return scheduler
