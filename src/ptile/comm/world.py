"""The ranks of a job, their symmetric buffers, and launches on all of them."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from numpy.typing import NDArray

from ptile.api.compiled import Compiled, EngineName, Format, check_count, check_engine
from ptile.api.kernel import Kernel, checks_every_launch
from ptile.api.options import takes_options
from ptile.check import Report
from ptile.comm.addressing import table
from ptile.comm.fabric import Fabric
from ptile.errors import Location, PtileError, at_call_site, call_site
from ptile.ir.arrays import UndefinedArray
from ptile.ir.program import every
from ptile.ir.ranks import RANK_PITCH, Deliver
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam
from ptile.machine import dtypes
from ptile.machine.targets import TargetName
from ptile.reference.ranks import SymmetricArray, SymmetricWindow
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import run_together

MAX_RANKS = 1024  # in one process
_LAUNCHER_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")  # one of these is set by every mpiexec


class Symmetric:
    """A buffer of one shape on every rank. `buffer[rank]` is the NumPy array of a rank in this process."""

    def __init__(self, copies: dict[int, SymmetricArray]) -> None:
        self._copies = copies

    def __getitem__(self, rank: int) -> NDArray[Any]:
        if rank not in self._copies:
            fix = "loop over world.local_ranks"
            raise PtileError("out-of-bounds", f"rank {rank} is not in this process", fix, call_site())
        return self._copies[rank].array


def _refuse_mixed_atomics(compiled: Compiled, launch: Launch) -> None:
    """Between processes, an atomic `tput` takes a lock and an atomic store does not, so adds could be lost."""
    arguments = dict(zip(compiled.program.params, launch.arguments))
    put: set[SymmetricWindow] = set()
    stored: dict[SymmetricWindow, Location | None] = {}
    for stmt in every(ExpandedCall, *compiled.lowered):
        for step in (step for step in stmt.steps if getattr(step, "atomic", False)):
            space = step.writes[0].space
            if isinstance(space, ArrayParam) and isinstance(array := arguments[space], SymmetricArray):
                if isinstance(step, Deliver):
                    put.add(array.window)
                else:
                    stored.setdefault(array.window, stmt.location)
    for window in put & stored.keys():
        message = "under mpiexec, this atomic store is not atomic against the atomic tput to the same buffer"
        raise PtileError("operand", message, "add with an atomic tput to this rank's own copy", stored[window])


class World:
    """The ranks that run a kernel together. `with World(ranks) as world:` makes that many in this process.

    Under `mpiexec` there is one rank for each process instead, whatever `ranks` says. Every process must then call the
    same methods in the same order, and an error that leaves the `with` ends the whole job.
    """

    def __init__(self, ranks: int = 1) -> None:
        with at_call_site():
            check_count("ranks", ranks)
            if ranks > MAX_RANKS:
                raise PtileError("limit", f"{ranks} ranks are more than {MAX_RANKS}", "use fewer, or mpiexec")
        self._ranks = int(ranks)
        self._connected: Fabric | None = None

    def __enter__(self) -> Self:
        if not any(name in os.environ for name in _LAUNCHER_VARIABLES):
            self._connected = Fabric(self._ranks)
            return self
        try:
            from ptile.comm.mpi import MpiFabric
        except ImportError as error:
            fix = "install ptile with its extra `mpi`"
            raise PtileError("operand", f"this process runs under mpiexec, but {error}", fix, call_site()) from None
        self._connected = MpiFabric()
        return self

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        fabric, self._connected = self._fabric, None
        fabric.close(error, traceback)

    @property
    def _fabric(self) -> Fabric:
        if self._connected is None:
            fix = "use it inside `with comm.World(ranks) as world:`"
            raise PtileError("syntax", "the world is not open", fix, call_site())
        return self._connected

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._fabric.size

    @property
    def local_ranks(self) -> Sequence[int]:
        """The ranks in this process: all of them, or under `mpiexec` one."""
        return self._fabric.local_ranks

    def symmetric(self, shape: int | Sequence[int], dtype: Any) -> Symmetric:
        """A zeroed buffer on every rank."""
        with at_call_site():
            element = dtypes.parse(dtype)
            sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
            nbytes = math.prod(sizes) * element.array.itemsize
            if min(sizes, default=0) < 0 or nbytes >= RANK_PITCH // 2:
                raise PtileError("limit", f"a symmetric buffer cannot have the shape {sizes}", "use 0 to 512 GiB")
            self._fabric.meet(f"allocate {sizes} of {element}")
            window, copies = self._fabric.allocate(nbytes)
            arrays = {rank: memory.view(element.array).reshape(sizes) for rank, memory in copies.items()}
            known = dtypes.from_numpy(element.array)
            return Symmetric({rank: SymmetricArray(array, known, window, rank) for rank, array in arrays.items()})

    def _on(self, rank: int, value: Any) -> Any:
        if value is self:
            return table(rank, self.size)
        if isinstance(value, UndefinedArray):
            return UndefinedArray(self._on(rank, value.array), value.role)
        return value._copies[rank] if isinstance(value, Symmetric) else value

    def _launches(
        self, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any], blocks: int, target: str | None
    ) -> tuple[Compiled, dict[int, Launch]]:
        launches = {}
        for rank in self.local_ranks:
            given = [self._on(rank, value) for value in args], {k: self._on(rank, v) for k, v in kwargs.items()}
            compiled, launches[rank] = kernel._launch(*given, blocks, target)
        for position, param, location in compiled.outputs:
            if not isinstance(launches[rank].arguments[position], SymmetricArray):
                message = f"`{param.name}` is written here, but each rank does not have its own"
                raise PtileError("operand", message, "make it with world.symmetric()", location)
        return compiled, launches

    @takes_options
    def run(
        self,
        kernel: Kernel,
        /,
        *args: Any,
        blocks: int = 1,
        engine: EngineName = "native",
        target: TargetName | None = None,
        **kwargs: Any,
    ) -> None:
        """Runs the kernel on every rank, between two barriers.

        A rank gets its own copy of each symmetric buffer, and for the world itself the table that `comm.rank`,
        `comm.size` and `comm.remote` read. Other arguments are the same for all, and may not be written.
        """
        check_engine(engine)
        compiled, launches = self._launches(kernel, args, kwargs, blocks, target)
        if checks_every_launch() and len(launches) == self.size:
            kernel._checked(compiled, launches[0], True, list(launches.values())).raise_for_errors()
            return
        if len(launches) < self.size:
            _refuse_mixed_atomics(compiled, *launches.values())
        schedulers = [compiled.scheduler(launch, engine, rank) for rank, launch in launches.items()]
        self._fabric.meet(f"run {compiled.program.name}")
        run_together(schedulers, may_progress=self._fabric.may_progress)
        self._fabric.meet(f"finish {compiled.program.name}")

    @takes_options
    def check(
        self,
        kernel: Kernel,
        /,
        *args: Any,
        blocks: int = 1,
        target: TargetName | None = None,
        values: bool = True,
        **kwargs: Any,
    ) -> Report:
        """`Kernel.check`, over all ranks together."""
        if len(self.local_ranks) < self.size:
            raise PtileError("operand", "a check needs all ranks in one process", "run the script without mpiexec")
        compiled, launches = self._launches(kernel, args, kwargs, blocks, target)
        return kernel._checked(compiled, launches[0], values, list(launches.values()))

    @takes_options
    def emit(
        self, kernel: Kernel, format: Format, /, *args: Any, target: TargetName | None = None, **kwargs: Any
    ) -> str:
        """`Kernel.emit`. Every rank runs the same text."""
        rank = self.local_ranks[0]
        given = {name: self._on(rank, value) for name, value in kwargs.items()}
        return kernel.emit(format, *(self._on(rank, value) for value in args), target=target, **given)
