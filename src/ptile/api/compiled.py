"""A complete program, with the engines that run it."""

import importlib
import numbers
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from ptile import passes
from ptile.analysis.intervals import MAX_BLOCKS
from ptile.errors import PtileError
from ptile.ir.analysis import written_arrays
from ptile.ir.program import Program
from ptile.ir.steps import Await
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe
from ptile.passes.export import Export, export, unit_stride_axes
from ptile.passes.pitch_guard import guard_pitches
from ptile.passes.sections import add_sections, lacks_sections
from ptile.reference.interpreter import Interpreter
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch, check_writable
from ptile.runtime.scheduler import Deadlock, Scheduler, steps_of

if TYPE_CHECKING:
    from ptile.check.checks import Checks

EngineName = Literal["native", "reference"]
Format = Literal["pto", "cpp", "json"]
ENGINES = ("native", "reference")
# Each one's module, which has `write(export)`.
FORMATS = {"pto": "ptile.pto.writer", "cpp": "ptile.cpp.writer", "json": "ptile.cpp.writer.interface"}
_OUT_OF_ORDER = (
    "runs on the reference engine, which is far slower, because a core signals past a wait that holds only one pipe."
    " To keep native speed, signal before you wait."
)


class Engine(Protocol):
    """What runs a compiled program: the native engine or the reference interpreter."""

    def run(self, launch: Launch, threads: int | None = None, buffers: Buffers | None = None) -> None: ...
    def scheduler(self, launch: Launch) -> Scheduler: ...


def check_count(name: str, count: object) -> None:
    if not (type(count) is int or isinstance(count, numbers.Integral)) or int(count) < 1:
        raise PtileError("operand", f"{name}={count!r} is not a positive integer", f"pass {name}=1 or more")
    if int(count) > MAX_BLOCKS:
        raise PtileError("limit", f"{name}={count} is more than {MAX_BLOCKS}", "loop inside the kernel")


def check_engine(name: object) -> None:
    if name not in ENGINES:
        raise PtileError("operand", f"there is no engine {name!r}", f"use one of: {', '.join(ENGINES)}")


class Compiled:
    """One version of a kernel, ready to run. Its engines, checker and flags are made on first use.

    `program` has every address filled in, and `lowered` is its expansion for each kind of core.
    """

    def __init__(self, program: Program, lowered: tuple[Program, ...] = ()) -> None:
        self.program, self.lowered = program, lowered or passes.lower(program)
        written = written_arrays(tuple(stmt for part in self.lowered for stmt in part.body))
        arrays = [(k, param) for k, param in enumerate(program.params) if isinstance(param, ArrayParam)]
        self.outputs = [(k, param, written[param]) for k, param in arrays if param in written]
        self._in_order: bool | None = None  # whether the native engine got through, once a launch has shown it

    @cached_property
    def _for_device(self) -> Program:
        return passes.synchronize(self.program)

    @cached_property
    def synced(self) -> "Compiled":
        """This with all its scratch and flags, as a device would run it. Running needs neither, so they come on demand.

        A device gets its kernels as C++, so what cannot be written as C++ is refused here.
        """
        if self.program.target.is_device and not self.program.is_from_cpp:
            self.emit("cpp")
        return self if self._for_device is self.program else Compiled(self._for_device)

    @cached_property
    def sectioned(self) -> "Compiled | None":
        """`synced` with its work shared out among a block's cores, if it needs sections on a device and has none."""
        return Compiled(add_sections(self._for_device)) if lacks_sections(self.program) else None

    @cached_property
    def unit_axes(self) -> dict[ArrayParam, int]:
        return unit_stride_axes(self.lowered)

    def exported(self) -> Export:
        """The program that `check` and `profile` see, ready to be written."""
        program = self.sectioned.program if self.sectioned else self._for_device
        return export(program, (param for _, param, _ in self.outputs), self.unit_axes)

    def emit(self, format: str) -> str:
        """As text in one of `FORMATS`."""
        return str(importlib.import_module(FORMATS[format]).write(self.exported()))

    @cached_property
    def native(self) -> Engine:
        from ptile.native.versions import Native  # LLVM is loaded only by those who use it

        return Native(self._guarded())

    @cached_property
    def reference(self) -> Engine:
        return Interpreter(self._guarded())

    @cached_property
    def checks(self) -> "Checks":
        from ptile.check.checks import Checks  # only those who check pay for loading it

        return Checks(self.lowered)

    def _guarded(self) -> tuple[Program, ...]:
        return guard_pitches(self.program, self.lowered)

    def check_outputs(self, launch: Launch) -> None:
        for position, param, location in self.outputs:
            check_writable(param, launch.arguments[position], location)

    def run(self, launch: Launch, engine: str, threads: int | None = None, buffers: Buffers | None = None) -> None:
        check_engine(engine)
        self.check_outputs(launch)
        if engine != "native":
            finished = self._run_in_order(launch, engine, threads, buffers, is_trial=True)
        else:
            known = self._in_order
            finished = known is not False and self._run_in_order(launch, engine, threads, buffers, known is None)
        if not finished:
            self.synced.reference.run(launch, threads, buffers)  # out of order, a core needs every flag
        if engine == "native":
            self._in_order = finished
            if not finished:
                warnings.warn(f"`{self.program.name}` {_OUT_OF_ORDER}", RuntimeWarning, stacklevel=2)

    def _run_in_order(
        self, launch: Launch, engine: str, threads: int | None, buffers: Buffers | None, is_trial: bool
    ) -> bool:
        """False, with the arguments as they were, if the cores all wait but a device might let one of them go on.

        To undo a launch takes a copy of the arrays that it updates, which only a trial makes.
        """
        saved = [(array, array.copy()) for array in self._updated(launch)] if is_trial and self._holds_pipes else []
        try:
            (self.native if engine == "native" else self.reference).run(launch, threads, buffers)
        except Deadlock as deadlock:
            could_pass = engine == "reference" and self.program.sync == "manual"
            if could_pass or all(request.step.pipe is Pipe.S for request in deadlock.waits.values()):
                raise
            if not is_trial and self._updated(launch):
                deadlock.details.append("a device may go on, as these waits hold only their pipes: `check` will tell")
                self._in_order = None
                raise
            for array, original in saved:
                array[...] = original
            return False
        return True

    @cached_property
    def _holds_pipes(self) -> bool:
        return any(isinstance(step, Await) and step.pipe is not Pipe.S for step in steps_of(self.lowered))

    @cached_property
    def _inputs(self) -> set[str | ArrayParam]:
        return {access.space for step in steps_of(self.lowered) for access in step.reads}

    def _updated(self, launch: Launch) -> list[NDArray[Any]]:
        """The outputs that the kernel may also read, so that a second run would not find them as the first did."""
        inputs = [host.array for param, host in launch.arrays().items() if param in self._inputs]
        outputs = (launch.arguments[position].array for position, _, _ in self.outputs)
        return [array for array in outputs if any(np.may_share_memory(array, other) for other in inputs)]

    def scheduler(self, launch: Launch, engine: str, rank: int) -> Scheduler:
        """One rank's launch, ready to run."""
        scheduler = (self.native if engine == "native" else self.reference).scheduler(launch)
        scheduler.rank = rank
        return scheduler
