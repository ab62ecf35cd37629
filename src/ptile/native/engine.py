"""Launches compiled code: fills in frames, shares blocks among threads, and serves the sites where code stops."""

import ctypes
import itertools
import time
from collections.abc import Callable, Hashable
from functools import partial

from ptile.errors import PtileError
from ptile.ir.arrays import HostArray
from ptile.ir.expr import Var
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_NUM
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam
from ptile.native import crew, frame, jit, pool
from ptile.native.codegen import pack_cache
from ptile.native.codegen.driver import Driver
from ptile.native.codegen.entry import StopSite
from ptile.native.cpu import host
from ptile.native.frame import Frame
from ptile.native.tuning import Tuned
from ptile.reference.core import CoreState
from ptile.reference.interpreter import located
from ptile.runtime.buffers import Buffers, allocate
from ptile.runtime.launch import Launch
from ptile.runtime.recent import Recent

_FIRST_FUEL = 400_000  # some tens of microseconds
_WORTH_A_THREAD = 80e-6  # seconds of work that is left, for each helper
FUEL = frame.FULL_TANK
_ATOMIC_LOCK = (ctypes.c_int64 * 16)()
LAUNCHES = itertools.count(1)


class Worker:
    """One core's frame and buffers. They serve one launch after another."""

    def __init__(self, code: "NativeCode", buffers: Buffers | None = None) -> None:
        self.code, self.frame = code, Frame(code.layout)
        self.counter = ctypes.c_int64()
        self._own = allocate({s: n for s, n in code.sizes.items() if s not in (buffers or ())})
        self.buffers = self._own if buffers is None else buffers
        self._moves = -1
        self.find_buffers()
        self.set(frame.CLEARS, buffers is None)
        self.set(frame.LOCK, ctypes.addressof(_ATOMIC_LOCK))
        self.set(SUBBLOCK_NUM, 1)

    def set(self, key: Hashable, value: int) -> None:
        if (slot := self.frame.slots.get(key)) is not None:
            self.frame.ints[slot] = value

    def find_buffers(self) -> None:
        """Tells the code where the buffers are, if one has grown since it was last told."""
        if self._moves != self.buffers.moves:
            self._moves = self.buffers.moves
            for space, memory in (*self._own.items(), *self.buffers.items()):
                self.set(space, memory.ctypes.data)
                self.set(frame.size(space), len(memory))

    def begin(self, launch: Launch, counter: ctypes.c_int64, end: int, fuel: int, number: int = 0) -> None:
        """Prepares to take blocks from `counter` until it reaches `end`. Those with one `number` share operands."""
        self.code.describe(launch, self.frame)
        self.aim(counter, end, launch.blocks, fuel, number)

    def aim(self, counter: ctypes.c_int64, end: int, blocks: int, fuel: int, number: int) -> None:
        """`begin`, for a frame that has its arguments."""
        ints, slots = self.frame.ints, self.frame.slots
        ints[slots[frame.NEXT_BLOCK]], ints[slots[frame.END_BLOCK]] = ctypes.addressof(counter), end
        ints[slots[frame.FUEL]], ints[slots[BLOCK_NUM]] = fuel, blocks
        if self.code.packs:
            self.set(frame.LAUNCH, number or next(LAUNCHES))
            self.sit()

    def sit(self, seat: pack_cache.Seat | None = None) -> None:
        """Gives the code the seat of the thread that will run it, which by default is this one."""
        if self.code.packs:
            seat = seat or pack_cache.own_seat()
            self.set(frame.SHELF, seat.shelf)
            self.set(frame.SEAT, seat.pins)

    def serve(self, site: StopSite, launch: Launch) -> None:
        if site.stmt is None:
            self.set(frame.FUEL, FUEL)
            return
        core = CoreState(self.frame, self.buffers, launch.arrays())
        try:
            if site.step is not None:
                core.execute(site.step)
                self.find_buffers()
                return
            if isinstance(site.stmt, ExpandedCall):
                core.check(site.stmt)
            for value in site.values:
                core.value(value)
        except PtileError as error:
            raise located(error, site.stmt, core) from None
        raise AssertionError(f"native code faults where the reference engine does not, at {site.stmt.location}")


class NativeCode:
    """One core's program, compiled to machine code, with the idle workers that can run it."""

    def __init__(self, tuned: Tuned) -> None:
        driver, program = Driver(tuned, host()), tuned.program
        self.layout, self.sites, self.sizes = driver.entry.layout, driver.entry.sites, driver.sizes
        self.limits, self.guesses, self.core = driver.limits, driver.calls.guesses, program.core
        self.packs = frame.SHELF in self.layout.slots
        self.function = jit.load(driver.text, host())
        self.address = ctypes.cast(self.function, ctypes.c_void_p).value or 0
        self.layout[BLOCK_NUM]
        params = [(position, param, self.layout[param]) for position, param in enumerate(program.params)]
        self.numbers = [(k, slot, p.kind == "float") for k, p, slot in params if isinstance(p, Var)]
        self.arrays = [(k, slot, len(frame.described(p))) for k, p, slot in params if isinstance(p, ArrayParam)]
        self._idle: list[Worker] = []
        self._timings = Recent[float]()  # the seconds of work in the latest long launch of each size

    def describe(self, launch: Launch, into: Frame) -> None:
        """Writes the arguments, which take a frame's first slots."""
        ints, arguments = into.ints, launch.arguments
        for position, slot, is_float in self.numbers:
            (into.floats if is_float else ints)[slot] = arguments[position]
        for position, slot, count in self.arrays:
            ints[slot] = (array := arguments[position]).address
            if into.geometries.get(slot) is not array.geometry:
                into.geometries[slot] = array.geometry
                ints[slot + 1 : slot + 1 + count] = array.geometry.words[:count]

    def take_worker(self) -> Worker:
        try:
            return self._idle.pop()
        except IndexError:
            return Worker(self)

    def release(self, worker: Worker) -> None:
        self._idle.append(worker)

    def run(self, launch: Launch, threads: int | None = None, buffers: Buffers | None = None) -> None:
        worker = self.take_worker() if buffers is None else Worker(self, buffers)
        self.describe(launch, worker.frame)
        self.carry_out(worker, launch, threads)
        if buffers is None:
            self.release(worker)

    def carry_out(
        self, worker: Worker, launch: Launch, threads: int | None, whole: Callable[[], Launch] | None = None
    ) -> None:
        """With a worker that has the arguments. If `launch` has only their sizes, `whole` makes the real one."""
        worker.counter.value, number, start = 0, next(LAUNCHES), time.perf_counter()
        may_share = launch.blocks > 1 and threads != 1
        worker.aim(worker.counter, launch.blocks, launch.blocks, _FIRST_FUEL if may_share else FUEL, number)
        expected = self._timings.get(_sizes(launch), 0) if may_share and self._timings else 0
        site = None if expected else self.function(worker.frame.address, 0)
        if site != 0:
            work = _Team(self, whole() if whole else launch, worker, number, threads).lead(site, start, expected)
            if may_share:
                self._timings.keep(_sizes(launch), work * (work >= _WORTH_A_THREAD))


def _sizes(launch: Launch) -> Hashable:
    sizes = [a.shape if isinstance(a, HostArray) else a for a in launch.arguments if type(a) is not float]
    return launch.blocks, *sizes


class _Team:
    """The threads of a launch that has outlasted its first fuel, or is expected to.

    A helper is hired only for work that is known to be there: because a launch of these sizes had it, or because the
    blocks that have begun took so long. So a short launch wakes no thread.
    """

    def __init__(self, code: NativeCode, launch: Launch, leader: Worker, number: int, threads: int | None) -> None:
        self.code, self.launch, self.leader, self.counter, self.number = code, launch, leader, leader.counter, number
        self.threads = min(threads or pool.cores(), pool.MAX_THREADS)
        self.last_wanted = launch.blocks  # earlier blocks finish after a fault, so that the first fault is certain
        self.faults: dict[int, Exception] = {}
        self.helpers: list[tuple[crew.Helper, Worker, float]] = []  # each with the time at which it was hired

    def lead(self, site: int | None, start: float, expected: float) -> float:
        """Goes on from a site, or else from the beginning, and returns the seconds that all the threads spent."""
        fuel = _FIRST_FUEL

        def refuel() -> None:
            nonlocal fuel
            left = self.launch.blocks - self.counter.value
            self._hire_for((time.perf_counter() - start) / self.counter.value * left, left)
            fuel = min(2 * fuel, FUEL) if len(self.helpers) < self.threads - 1 and left > 0 else FUEL
            self.leader.set(frame.FUEL, fuel)

        try:
            if site is None:
                self._hire_for(expected, self.launch.blocks - 1)
                self.leader.set(frame.FUEL, FUEL)
                site = self.code.function(self.leader.frame.address, 0)
            self._drive(self.leader, site, refuel)
            end = time.perf_counter()
            for helper, _, _ in self.helpers:
                helper.join()
        except BaseException:  # Ctrl-C: the arguments must outlive every thread that uses them
            self._abandon_after(-1)
            for helper, _, _ in self.helpers:
                helper.join()
            raise
        for helper, worker, _ in reversed(self.helpers):
            crew.dismiss(helper)
            self.code.release(worker)
        if self.faults:
            raise self.faults[min(self.faults)]
        return end - start + sum(end - hired for _, _, hired in self.helpers)

    def _hire_for(self, seconds: float, blocks: int) -> None:
        """For so much work, in so many blocks that no thread has begun."""
        wanted = min(self.threads - 1, self.launch.blocks - 1, int(seconds / _WORTH_A_THREAD))
        for _ in range(min(wanted - len(self.helpers), blocks)):
            helper, worker = crew.hire(), self.code.take_worker()
            worker.begin(self.launch, self.counter, self.launch.blocks, FUEL, self.number)
            worker.sit(helper.seat)
            self.helpers.append((helper, worker, time.perf_counter()))
            helper.post(self.code.address, worker.frame.address, partial(self._drive, worker))

    def _abandon_after(self, block: int) -> None:
        self.last_wanted = min(self.last_wanted, block)
        self.counter.value = self.launch.blocks

    def _drive(self, worker: Worker, site: int, refuel: Callable[[], None] | None = None) -> None:
        while site:
            stop, block = self.code.sites[site], worker.frame[BLOCK_IDX]
            try:
                if block > self.last_wanted:
                    return
                if refuel and stop.kind == "refuel":
                    refuel()
                else:
                    worker.serve(stop, self.launch)
            except Exception as error:
                self.faults[block] = error
                self._abandon_after(block)
                return
            site = self.code.function(worker.frame.address, site)
