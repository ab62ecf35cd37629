"""Runs an expanded program, statement by statement."""

from functools import partial
from itertools import count
from weakref import WeakKeyDictionary

from ptile.errors import PtileError
from ptile.ir.program import BLOCK_IDX, BLOCK_NUM, Assign, Body, For, If, Program, Stmt, While
from ptile.ir.ranks import Poll
from ptile.ir.steps import Await, ExpandedCall, Signal, Step
from ptile.machine.enums import Pipe
from ptile.reference.core import CoreState
from ptile.reference.held_pipes import HeldPipes
from ptile.reference.observer import Observe, Observer
from ptile.reference.ranks import poll
from ptile.reference.scalars import ScalarEvaluator
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, Request, Running, SchedulePlan, Scheduler, may_poll


def located(error: PtileError, stmt: Stmt, core: CoreState) -> PtileError:
    """Says where a run-time fault happened."""
    if not error.details and core.value(BLOCK_NUM) > 1:
        error.details.append(f"in block {core.value(BLOCK_IDX)}")
    return error.at(stmt.location)


_SCALARS: WeakKeyDictionary[Stmt, ScalarEvaluator] = WeakKeyDictionary()


def _scalars(stmt: ExpandedCall | Assign) -> ScalarEvaluator:
    scalars = _SCALARS.get(stmt)
    if scalars is None:
        values = stmt.values if isinstance(stmt, Assign) else [check.condition for check in stmt.checks]
        scalars = _SCALARS[stmt] = ScalarEvaluator(values)
    return scalars


_POLLS: WeakKeyDictionary[Stmt, bool] = WeakKeyDictionary()


def _polls(loop: While) -> bool:
    return _POLLS[loop] if loop in _POLLS else _POLLS.setdefault(loop, may_poll(loop))


def _passes(issue: ExpandedCall, core: CoreState) -> bool:
    try:
        return all(_scalars(issue)(core))
    except PtileError:  # a check may rely on those before it
        return False


def run_body(body: Body, core: CoreState, observer: Observer | None = None, held: HeldPipes | None = None) -> Running:
    """Without `held`, every wait holds up the whole core."""
    value, variables, observer = core.value, core.variables, observer or Observer(core)
    for stmt in body:
        try:
            observer.statement(stmt)
            if isinstance(stmt, ExpandedCall):
                if stmt.checks and not _passes(stmt, core):
                    core.check(stmt)
                for step in stmt.steps:
                    if isinstance(step, (Signal, Await)) or (held and held.queues):
                        yield from take_turn(stmt, step, observer, held)
                    else:
                        observer.step(stmt, step)
            elif isinstance(stmt, Assign):
                variables.update(zip(stmt.targets, _scalars(stmt)(core)))
            elif isinstance(stmt, If):
                yield from run_body(stmt.body if value(stmt.condition) else stmt.orelse, core, observer, held)
            elif isinstance(stmt, For):
                for trip, index in enumerate(range(value(stmt.start), value(stmt.stop), value(stmt.step)), 1):
                    variables[stmt.var] = index
                    yield from run_body(stmt.body, core, observer, held)
                    observer.trip(stmt, trip)
                    if stmt.until is not False:
                        observer.statement(stmt)
                        if value(stmt.until):
                            break
                observer.leave(stmt)
            else:
                assert isinstance(stmt, While)
                for trip in count(1):
                    yield from run_body(stmt.head, core, observer, held)
                    observer.statement(stmt)
                    if not value(stmt.condition):
                        break
                    yield from run_body(stmt.body, core, observer, held)
                    if held and held.queues:  # the loop may be polling for what a held pipe has yet to do
                        yield from held.drain(may_pass=True)
                    if (spin := observer.trip(stmt, trip)) or _polls(stmt):  # or for memory that another core writes
                        yield spin
                observer.leave(stmt)
        except PtileError as error:
            raise located(error, stmt, core) from None


def waiting(issue: ExpandedCall, step: Await, core: CoreState, can_hold: bool = True) -> Request:
    """`can_hold` says whether the core could go on with only the wait's pipe held."""
    test = partial(poll, core, step) if isinstance(step, Poll) else None
    return Request(step, core.value(step.id), issue, test, may_pass=can_hold and step.pipe is not Pipe.S)


def take_turn(issue: ExpandedCall, step: Step, observer: Observer, held: HeldPipes | None) -> Running:
    """Runs a step that may let other cores go on: a signal, a wait, or any step while a pipe is held."""
    core = observer.core
    if held and held.queues:
        if not isinstance(step, Poll):
            yield from held.issue(issue, step)
            return
        # A `twait` that has to wait drains the pipes now and then.
        yield from held.drain(may_pass=step.target is not None or poll(core, step))
    assert isinstance(step, Signal | Await)
    if not core.value(step.when):
        return
    number = core.value(step.id)
    if isinstance(step, Signal):
        yield Request(step, number, issue, observer.signal(issue, step, number))
    elif (tokens := (yield waiting(issue, step, core, held is not None))) is not None:
        observer.awaited(issue, step, number, tokens)
    elif held:
        held.hold(issue, step)


class Interpreter:
    """The reference engine for one kernel. If a wait may hold a single pipe, the programs must have their flags."""

    def __init__(self, programs: tuple[Program, ...]) -> None:
        self.plan, self.programs = SchedulePlan(programs), {program.core: program for program in programs}

    def run(self, launch: Launch, threads: int | None = None, buffers: Buffers | None = None) -> None:
        """Runs the launch on one thread. Each block has fresh buffers, unless some are given."""
        self.scheduler(launch, buffers=buffers).run()

    def scheduler(
        self, launch: Launch, observe: Observe = lambda _, core: Observer(core), buffers: Buffers | None = None
    ) -> Scheduler:
        """The launch, ready to run, with `observe` making the observer of each core as its block starts."""
        arrays, given = launch.arrays(), launch.variables()

        def run_core(program: Program, observer: Observer) -> Running:
            held = HeldPipes(observer)
            yield from run_body(program.body, observer.core, observer, held)
            if held.queues:
                yield from held.drain()
            observer.finish()

        def start(core: CoreId, memory: Buffers) -> Running:
            identity = launch.identity(core.block, core.subblock, core.subblocks)
            state = CoreState(given | identity, buffers or memory, arrays)
            return run_core(self.programs[core.kind], observe(core, state))

        return Scheduler(self.plan, launch.blocks, start)
