"""A complete program, with the engines that run it."""

import numbers
from functools import cached_property
from typing import Protocol

from ptile import passes
from ptile.errors import PtileError
from ptile.ir.analysis import written_arrays
from ptile.ir.program import Program
from ptile.ir.tensor import ArrayParam
from ptile.reference.interpreter import Interpreter
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch, check_writable
from ptile.runtime.scheduler import Scheduler

ENGINES = ("native", "reference")
MAX_BLOCKS = 1 << 31


class Engine(Protocol):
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
    """`program` has every address filled in, and `lowered` is its expansion for each kind of core."""

    def __init__(self, program: Program, lowered: tuple[Program, ...] = ()) -> None:
        self.program, self.lowered = program, lowered or passes.lower(program)
        written = written_arrays(tuple(stmt for part in self.lowered for stmt in part.body))
        arrays = [(k, param) for k, param in enumerate(program.params) if isinstance(param, ArrayParam)]
        self.outputs = [(k, param, written[param]) for k, param in arrays if param in written]

    @cached_property
    def synced(self) -> "Compiled":
        """This with every flag, as a device would run it. Running needs none, so they are added only on demand."""
        program = passes.synchronize(self.program)
        return self if program is self.program else Compiled(program)

    @cached_property
    def native(self) -> Engine:
        from ptile.native.versions import Native  # LLVM is loaded only by those who use it

        return Native(self.lowered)

    @cached_property
    def reference(self) -> Engine:
        return Interpreter(self.lowered)

    def check_outputs(self, launch: Launch) -> None:
        for position, param, location in self.outputs:
            check_writable(param, launch.arguments[position], location)

    def run(self, launch: Launch, engine: str, threads: int | None = None, buffers: Buffers | None = None) -> None:
        check_engine(engine)
        self.check_outputs(launch)
        (self.native if engine == "native" else self.reference).run(launch, threads, buffers)

    def scheduler(self, launch: Launch, engine: str, rank: int) -> Scheduler:
        """One rank's launch, ready to run."""
        scheduler = (self.native if engine == "native" else self.reference).scheduler(launch)
        scheduler.rank = rank
        return scheduler
