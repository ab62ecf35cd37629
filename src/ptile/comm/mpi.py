"""One rank for each process, on MPI's one-sided windows."""

import atexit
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import print_exception
from types import TracebackType
from typing import Any

import numpy as np
from mpi4py import MPI

from ptile.comm.fabric import Fabric
from ptile.errors import PtileError
from ptile.ir.arrays import Array
from ptile.reference.memory import Place
from ptile.reference.ranks import SymmetricWindow, is_contiguous
from ptile.runtime.buffers import Bytes

_LOCK, _PROGRESS, _TESTS = range(3)  # the words of each rank's control window
_FINISHED = -1  # in `_TESTS`
# In a quiet round every rank has finished, or reports that it still waits. After the first, nothing is in flight; the
# last shows that each has tested its signals since.
_QUIET_ROUNDS = 3
_PATIENCE = 0.05  # seconds without progress between two looks for a deadlock


def _release(window: MPI.Win) -> None:
    if not MPI.Is_finalized():
        window.Unlock_all()
        window.Free()


def _open(nbytes: int, unit: int = 1) -> tuple[MPI.Win, Bytes]:
    window = MPI.Win.Allocate(max(nbytes, 1), unit, comm=MPI.COMM_WORLD)
    memory = np.asarray(window.tomemory(), np.uint8)[:nbytes]
    memory[:] = 0
    window.Lock_all(MPI.MODE_NOCHECK)
    atexit.register(_release, window)  # not sooner: the script may still hold arrays of it
    window.Sync()
    MPI.COMM_WORLD.Barrier()
    return window, memory


def _idle() -> None:
    """Lets MPI serve other ranks' requests, and other processes have the core."""
    MPI.COMM_WORLD.Iprobe()
    time.sleep(0)


class MpiWindow(SymmetricWindow):
    """A symmetric buffer as one of MPI's one-sided windows."""

    def __init__(self, fabric: "MpiFabric", window: MPI.Win) -> None:
        self.fabric, self.window, self.size = fabric, window, fabric.size

    @contextmanager
    def _target(self, rank: int, place: Place) -> Iterator[Any]:
        """The place as MPI names it. The transfer is complete afterwards."""
        (rows, cols), size = place.shape, place.dtype.bits // 8
        if is_contiguous(place):
            yield place.base + int(place.row(0).rows.offsets()[0]) * size, rows * cols * size, MPI.BYTE
            self.window.Flush(rank)
            return
        run = cols if not place.cols.sizes and place.cols.strides == (1,) else 1
        starts = place.base + (place.rows.offsets() if run == cols else place.offsets().ravel()) * size
        layout = MPI.BYTE.Create_hindexed_block(run * size, starts.tolist()).Commit()
        yield 0, 1, layout
        self.window.Flush(rank)
        layout.Free()

    def read(self, rank: int, place: Place) -> Array:
        if rank == self.fabric.rank:
            return place.read()
        values = np.empty(place.shape, place.dtype.storage)
        with self._target(rank, place) as target:
            self.window.Get((values.view(np.uint8), MPI.BYTE), rank, target)
        return values

    def write(self, rank: int, place: Place, values: Array) -> None:
        if rank == self.fabric.rank:
            place.write(values)
            return
        data = np.ascontiguousarray(values).view(np.uint8)
        with self._target(rank, place) as target:
            self.window.Put((data, MPI.BYTE), rank, target)

    @contextmanager
    def exclusive(self, rank: int) -> Iterator[None]:
        """MPI cannot add f16 or bf16, so an atomic add of any type reads and writes under that rank's lock."""
        while self.fabric.exchange(rank, _LOCK, 1):
            _idle()
        self.window.Sync()
        try:
            yield
        finally:
            self.window.Sync()
            self.fabric.exchange(rank, _LOCK, 0)

    def notify(self, rank: int, place: Place, value: int, adds: bool) -> None:
        self.fabric.sync()
        word = np.array([value], np.int32)
        self.window.Accumulate(
            (word, MPI.INT32_T), rank, (place.base, 1, MPI.INT32_T), MPI.SUM if adds else MPI.REPLACE
        )
        self.window.Flush(rank)

    def refresh(self) -> None:
        self.fabric.sync()


class MpiFabric(Fabric):
    """The transport between ranks under `mpiexec`, where each process is one rank."""

    def __init__(self) -> None:
        super().__init__(MPI.COMM_WORLD.size)
        self.rank = MPI.COMM_WORLD.rank
        self.local_ranks = [self.rank]
        self._control, _ = _open(3 * 8, 8)
        self._windows: list[MPI.Win] = []
        self._tests = self._quiet_rounds = 0
        self._seen: list[tuple[int, int]] = []
        self._next_look = 0.0

    def exchange(self, rank: int, word: int, value: int | None = None) -> int:
        """Reads a control word, and replaces it if there is a value."""
        new, old = np.array([value or 0], np.int64), np.zeros(1, np.int64)
        self._control.Fetch_and_op(new, old, rank, word, MPI.NO_OP if value is None else MPI.REPLACE)
        self._control.Flush(rank)
        return int(old[0])

    def sync(self) -> None:
        for window in self._windows:
            window.Sync()

    def allocate(self, nbytes: int) -> tuple[SymmetricWindow, dict[int, Bytes]]:
        window, memory = _open(nbytes)
        self._windows.append(window)
        return MpiWindow(self, window), {self.rank: memory}

    def meet(self, purpose: str) -> None:
        self.exchange(self.rank, _TESTS, _FINISHED)
        self.sync()
        request = MPI.COMM_WORLD.Ibarrier()
        while not request.Test():  # a blocking call would spin, on a core that another rank may need
            time.sleep(0)
        self.exchange(self.rank, _TESTS, self._tests)
        purposes = MPI.COMM_WORLD.allgather(purpose)
        self.sync()
        self._seen, self._next_look = [], time.monotonic() + _PATIENCE
        if other := [rank for rank, theirs in enumerate(purposes) if theirs != purpose]:
            message = f"rank {self.rank} came here to {purpose}, and rank {other[0]} to {purposes[other[0]]}"
            raise PtileError("deadlock", message, "make every rank call the world's methods in the same order")

    def may_progress(self, progress: int) -> bool:
        self._tests += 1
        _idle()
        if time.monotonic() < self._next_look:
            return True
        self._next_look = time.monotonic() + _PATIENCE
        self.exchange(self.rank, _PROGRESS, progress)
        self.exchange(self.rank, _TESTS, self._tests)
        seen = [(self.exchange(rank, _TESTS), self.exchange(rank, _PROGRESS)) for rank in range(self.size)]
        pairs = list(zip(self._seen, seen))
        if not pairs or any(old[1] != new[1] or (old[0] == _FINISHED) != (new[0] == _FINISHED) for old, new in pairs):
            self._seen, self._quiet_rounds = seen, 0
        elif all(new[0] == _FINISHED or new[0] > old[0] for old, new in pairs):
            self._seen, self._quiet_rounds = seen, self._quiet_rounds + 1
        return self._quiet_rounds < _QUIET_ROUNDS

    def close(self, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            try:
                self.meet("leave the world")
            except PtileError as mismatch:
                error = mismatch
            else:
                return
        print(f"rank {self.rank} of {self.size} failed:", file=sys.stderr)
        print_exception(type(error), error, None if isinstance(error, PtileError) else traceback)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_PATIENCE)  # the launcher forwards the message before the job is killed
        MPI.COMM_WORLD.Abort(1)
