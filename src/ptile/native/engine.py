"""Launches compiled code: fills in frames, shares blocks among threads, and serves the sites where code stops."""

import ctypes
import itertools
from collections.abc import Hashable
from concurrent.futures import Future, wait
from functools import partial

from ptile.errors import PtileError
from ptile.ir.expr import Var
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, SUBBLOCK_NUM
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam
from ptile.native import backlog, frame, jit, pool
from ptile.native.codegen import pack_cache
from ptile.native.codegen.driver import Driver
from ptile.native.codegen.entry import StopSite
from ptile.native.codegen.row_merge import BACKLOG, BACKLOG_COUNT, BACKLOG_NEXT
from ptile.native.cpu import host
from ptile.native.frame import Frame
from ptile.native.tuning import Tuned
from ptile.reference.core import CoreState
from ptile.reference.interpreter import located
from ptile.runtime.buffers import Buffers, allocate
from ptile.runtime.launch import Launch

_FIRST_FUEL = 400_000  # some tens of microseconds: a launch that ends sooner is not worth waking a thread for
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
        """Prepares to take blocks from `counter` until it reaches `end`. Those with one `number` share a shelf."""
        ints, slots = self.frame.ints, self.frame.slots
        for position, slot, is_float in self.code.numbers:
            (self.frame.floats if is_float else ints)[slot] = launch.arguments[position]
        for position, slot, count in self.code.arrays:
            array = launch.arguments[position]
            ints[slot], ints[slot + 1 : slot + 1 + count] = array.address, array.geometry.words[:count]
        ints[slots[frame.NEXT_BLOCK]], ints[slots[frame.END_BLOCK]] = ctypes.addressof(counter), end
        ints[slots[frame.FUEL]], ints[slots[BLOCK_NUM]] = fuel, launch.blocks
        if self.code.packs:
            self.set(frame.LAUNCH, number or next(LAUNCHES))
            self.set(frame.SHELF, pack_cache.address())

    def finish_backlog(self, site: StopSite, threads: int) -> None:
        """Sorts the calls that the code has put off, and makes them."""
        ints, slots, record = self.frame.ints, self.frame.slots, self.code.backlog
        assert record is not None
        calls = self._own[BACKLOG].view("i8").reshape(-1, len(record.advances))[: ints[slots[BACKLOG_COUNT]]]
        if len(calls) and (fewer := backlog.joined(calls, record)) is not None:
            calls[: len(fewer)], calls = fewer, fewer
        else:
            threads = 1
        ints[slots[BACKLOG_COUNT]], ints[slots[BACKLOG_NEXT]] = len(calls), 0
        drain = partial(self.code.function, self.frame.address, self.code.sites.index(site))
        backlog.make_calls(drain, calls, record, threads)
        ints[slots[BACKLOG_COUNT]] = 0

    def serve(self, site: StopSite, launch: Launch) -> None:
        if site.kind == "backlog":
            self.finish_backlog(site, 1)
            return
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
        self.limits, self.backlog, self.guesses, self.core = (
            driver.limits,
            driver.backlog,
            driver.calls.guesses,
            program.core,
        )
        self.packs = frame.SHELF in self.layout.slots
        self.function = jit.load(driver.text, host())
        self.layout[BLOCK_NUM]
        params = [(position, param, self.layout[param]) for position, param in enumerate(program.params)]
        self.numbers = [(k, slot, p.kind == "float") for k, p, slot in params if isinstance(p, Var)]
        self.arrays = [(k, slot, len(frame.described(p))) for k, p, slot in params if isinstance(p, ArrayParam)]
        self._idle: list[Worker] = []

    def take_worker(self) -> Worker:
        try:
            return self._idle.pop()
        except IndexError:
            return Worker(self)

    def release(self, worker: Worker) -> None:
        self._idle.append(worker)

    def run(self, launch: Launch, threads: int | None = None, buffers: Buffers | None = None) -> None:
        worker = self.take_worker() if buffers is None else Worker(self, buffers)
        worker.counter.value = 0
        worker.begin(launch, worker.counter, launch.blocks, _FIRST_FUEL)
        site = self.function(worker.frame.address, 0)
        if site:
            _Team(self, launch, worker.counter, threads).lead(worker, site)
        if buffers is None:
            self.release(worker)


class _Team:
    """The threads of a launch that has outlasted its first fuel."""

    def __init__(self, code: NativeCode, launch: Launch, counter: ctypes.c_int64, threads: int | None) -> None:
        self.code, self.launch, self.counter = code, launch, counter
        self.threads = min(threads or pool.cores(), pool.MAX_THREADS)
        self.last_wanted = (
            launch.blocks
        )  # later blocks are abandoned; earlier ones finish, so the first fault is certain
        self.faults: dict[int, Exception] = {}

    def lead(self, worker: Worker, site: int) -> None:
        futures: list[Future[None]] = []
        try:
            if self.code.sites[site].kind != "fault":
                for _ in range(min(self.threads - 1, self.launch.blocks - self.counter.value)):
                    futures.append(pool.helpers().submit(self._help))
            self._drive(worker, site)
            wait([future for future in futures if not future.cancel()])
        except BaseException:  # Ctrl-C: the arguments must outlive every thread that uses them
            self._abandon_after(-1)
            wait(futures)
            raise
        for future in futures:
            if not future.cancelled():
                future.result()
        if self.faults:
            raise self.faults[min(self.faults)]

    def _abandon_after(self, block: int) -> None:
        self.last_wanted = min(self.last_wanted, block)
        self.counter.value = self.launch.blocks

    def _help(self) -> None:
        worker = self.code.take_worker()
        worker.begin(self.launch, self.counter, self.launch.blocks, FUEL)
        self._drive(worker, self.code.function(worker.frame.address, 0))
        self.code.release(worker)

    def _drive(self, worker: Worker, site: int) -> None:
        while site:
            if self.code.sites[site].kind == "backlog":  # its calls may be from blocks that are still wanted
                worker.finish_backlog(self.code.sites[site], self.threads)
                return
            if (block := worker.frame[BLOCK_IDX]) > self.last_wanted:
                return
            try:
                worker.serve(self.code.sites[site], self.launch)
            except Exception as error:
                self.faults[block] = error
                self._abandon_after(block)
                return
            site = self.code.function(worker.frame.address, site)
