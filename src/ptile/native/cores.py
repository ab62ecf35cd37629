"""The native engine for cores that wait for one another."""

from functools import partial

from ptile.ir.analysis import steps_in
from ptile.ir.program import SUBBLOCK_IDX, SUBBLOCK_NUM, CoreKind, Program
from ptile.ir.ranks import Deliver
from ptile.ir.steps import Await, ExpandedCall, Signal
from ptile.native import pool
from ptile.native.engine import FUEL, LAUNCHES, NativeCode, Worker
from ptile.native.out_of_order import GatedCode, OutOfOrderCore
from ptile.native.tuning import Tuned
from ptile.reference.core import CoreState
from ptile.reference.interpreter import waiting
from ptile.reference.observer import Observer
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, Request, Running, SchedulePlan, Scheduler


class NativeCores:
    """The compiled programs of cores that wait for one another.

    Each stops at a signal or a wait, and the scheduler picks the next to run.
    """

    def __init__(self, programs: tuple[Program, ...], tuned: list[Tuned]) -> None:
        self.plan = SchedulePlan(programs)
        self._adds_in_python = any(isinstance(step, Deliver) and step.atomic for step in steps_in(*programs))
        self.codes = {each.program.core: NativeCode(each) for each in tuned}
        self._programs = {program.core: program for program in programs}
        self._gated: dict[CoreKind | None, GatedCode] = {}

    def run(self, launch: Launch, threads: int | None = None, buffers: Buffers | None = None) -> None:
        self.scheduler(launch, threads).run()

    def scheduler(self, launch: Launch, threads: int | None = None) -> Scheduler:
        scheduler = Scheduler(self.plan, launch.blocks, partial(self._run_core, launch, next(LAUNCHES)))
        if self.plan.may_poll:
            scheduler.patience = 0  # native code has made very many trips by the time it refuels
        if not self._adds_in_python:  # such an add cannot take the lock that native code's atomic steps hold
            scheduler.helpers = pool.helpers()
            scheduler.threads = min(threads or pool.cores(), launch.blocks, pool.MAX_THREADS)
        return scheduler

    def _run_core(self, launch: Launch, serial: int, core: CoreId, memory: Buffers) -> Running:
        def worker_for(code: NativeCode, next_block: int) -> Worker:
            worker = Worker(code, memory)
            worker.counter.value = next_block
            worker.begin(launch, worker.counter, core.block + 1, FUEL // 50, serial)
            worker.set(SUBBLOCK_IDX, core.subblock)
            worker.set(SUBBLOCK_NUM, core.subblocks)
            return worker

        worker = worker_for(code := self.codes[core.kind], core.block)
        state, number = CoreState(worker.frame, worker.buffers, launch.arrays()), 0
        observer = Observer(state)
        while number := code.function(worker.frame.address, number):
            site = code.sites[number]
            if isinstance(step := site.step, Signal | Await):
                assert isinstance(site.stmt, ExpandedCall)
                if isinstance(step, Signal):
                    yield Request(step, state.value(step.id), site.stmt, observer.signal(site.stmt, step, 0))
                elif (tokens := (yield waiting(site.stmt, step, state))) is not None:
                    observer.awaited(site.stmt, step, 0, tokens)
                else:  # it is let past the wait
                    if core.kind not in self._gated:
                        self._gated[core.kind] = GatedCode(self._programs[core.kind])
                    successor = worker_for(gated := self._gated[core.kind], core.block + 1)
                    yield from OutOfOrderCore(gated, successor, launch).go_on(worker, site.stmt, step)
                    return
            else:
                worker.serve(site, launch)
                if site.kind == "refuel":
                    yield None
            worker.find_buffers()  # another core of the block may have grown one
            worker.sit()  # the core may now be on another thread
