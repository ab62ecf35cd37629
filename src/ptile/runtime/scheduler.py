"""Runs cores that wait for one another, on any number of threads.

An engine presents each core as a generator. A thread takes a block and runs its cores in turn until none can go on; a
signal from another block puts it back in the queue. On one thread the order is always the same.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable
from dataclasses import field
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from ptile.errors import PtileError
from ptile.ir.analysis import steps_in
from ptile.ir.program import CoreKind, Program, Stmt, While, walk
from ptile.ir.ranks import Communication, Poll
from ptile.ir.records import Mutable
from ptile.ir.steps import SECOND_CORE, Await, ExpandedCall, Signal
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import SECOND_VEC
from ptile.runtime.buffers import Buffers, aligned_zeros, allocate, buffer_sizes

if TYPE_CHECKING:
    from concurrent.futures import Executor

MAX_WAITING_BLOCKS = 4096  # blocks that wait for one another all hold their buffers at once
_LISTED = 6
PATIENCE = 256  # turns of a `while` loop before its block makes way, in case it is polling another block's writes
MOST_POLLING = 64  # blocks that take turns for that reason: more than a device holds at once


class CoreId(NamedTuple):
    """Identifies one core of a launch. `kind` is None in a kernel without sections, and `rank` outside a world of
    ranks.
    """

    block: int
    kind: CoreKind | None
    subblock: int = 0
    rank: int | None = None

    @property
    def subblocks(self) -> int:
        return 2 if self.kind == "vector" else 1

    @property
    def number(self) -> int:
        """Its place among the cores of its block."""
        return (self.kind == "vector") + self.subblock

    def __str__(self) -> str:
        core = {None: "", "cube": "the cube core (AIC) of ", "vector": f"vector core AIV{self.subblock} of "}[self.kind]
        return f"{core}block {self.block}" + ("" if self.rank is None else f" of rank {self.rank}")


class Request(NamedTuple):
    """A core's signal or wait, which it yields to the scheduler.

    A signal's `token` is handed to the wait that takes it, in a list with those of the signals that it joins.

    A `Poll`'s is the function that tests it.

    A core whose pipes wait for several flags lists the `others` too, and the `on_end` of the wait that ends is called.
    A wait that `may_pass` holds only one pipe. When no core can go on, it is answered with None instead of tokens.
    """

    step: Signal | Await
    id: int
    issue: ExpandedCall
    token: Any = None
    others: tuple["Request", ...] = ()
    on_end: Callable[[], None] | None = None
    may_pass: bool = False


class Spin(NamedTuple):
    """A loop that does nothing new until `changed` holds. If that never happens, `error` is raised."""

    changed: Callable[[], bool]
    error: PtileError


Running = Generator[Request | Spin | None, list[Any] | None, None]  # None lets the other cores have a turn


def needs_scheduler(programs: tuple[Program, ...]) -> bool:
    return len(programs) > 1 or any(isinstance(step, Signal | Await | Communication) for step in steps_in(*programs))


def holds_single_pipes(programs: tuple[Program, ...]) -> bool:
    """Whether a core may go on past one of its waits."""
    return any(isinstance(step, Await) and step.pipe is not Pipe.S for step in steps_in(*programs))


def may_poll(stmt: Stmt) -> bool:
    """Whether it is a `while` loop that reads global memory."""
    return isinstance(stmt, While) and any(isinstance(a.space, ArrayParam) for s in steps_in((stmt,)) for a in s.reads)


class SchedulePlan:
    """The cores and buffers of a block, which are the same for every block of every launch."""

    def __init__(self, programs: tuple[Program, ...]) -> None:
        self.mixed = len(programs) > 1
        self.joins_blocks = any(
            isinstance(s, Poll) or (isinstance(s, Signal) and s.audience in ("kind", "all"))
            for s in steps_in(*programs)
        )
        self.may_poll = any(may_poll(stmt) for program in programs for stmt in walk(program.body))
        self.sizes: dict[str, int] = {}
        for program in programs:
            for space, size in buffer_sizes(program)[0].items():
                self.sizes[space] = max(self.sizes.get(space, 0), size)

    def cores(self, block: int, rank: int | None = None) -> list[CoreId]:
        if not self.mixed:
            return [CoreId(block, None, 0, rank)]
        return [CoreId(block, "cube", 0, rank), CoreId(block, "vector", 0, rank), CoreId(block, "vector", 1, rank)]

    def buffers(self) -> list[Buffers]:
        """Each vector core has its own Vec buffer. All three cores can name the others, for A5's direct paths."""
        shared = allocate(self.sizes)
        if not self.mixed:
            return [shared]
        second = aligned_zeros(self.sizes.get(TileType.Vec, 0))
        return [shared | {SECOND_VEC: second}, shared, shared | {TileType.Vec: second}]


class CrossCoreFlag(NamedTuple):
    """One counting flag of the core that waits for it."""

    core: CoreId
    from_peer: bool
    id: int

    def __str__(self) -> str:
        return f"{'intra-block' if self.from_peer else 'cross-core'} flag {self.id}"


class Deadlock(PtileError):
    """The error for waits that nothing can end. `waits` has every core that cannot go on, and `notes` says why not."""

    def __init__(self, waits: dict[CoreId, Request], notes: list[str]) -> None:
        (core, first), *others = waits.items()
        fix = "make each core signal as often as the others wait, and signal before it waits itself"
        super().__init__("deadlock", f"{_waiting(core, first)}, and nothing will raise it", fix, first.issue.location)
        self.waits, self.notes = waits, notes
        self.details += [f"{_waiting(c, request)}, at {request.issue.location}" for c, request in others[:_LISTED]]
        self.details += notes


def _waiting(core: CoreId, request: Request) -> str:
    if isinstance(request.step, Poll):
        return f"{core} waits in {request.issue.call.op} for {request.step}"
    return f"{core} waits in {request.issue.call.op} (pipe {request.step.pipe}) for {_awaited(core, request)}"


class _Block(Mutable):
    """A block that has started: its cores' generators, and what each is waiting for."""

    number: int
    running: dict[CoreId, Running]
    waits: dict[CoreId, Request] = field(default_factory=dict)
    spinning: dict[CoreId, Spin] = field(default_factory=dict)
    spins: int = 0
    signals_seen: int = 0  # how many the launch had sent when the block last made way
    passing: CoreId | None = None  # the core that is to go on past its wait

    def let_pass(self) -> bool:
        self.passing = next((core for core, request in self.waits.items() if request.may_pass), None)
        return self.passing is not None


class Scheduler:
    """Runs the cores of one launch as coroutines, and passes the signals between them.

    After a run, `flags` has the counts that no wait took, each as the tokens of its signals.
    """

    def __init__(self, plan: SchedulePlan, blocks: int, start: Callable[[CoreId, Buffers], Running]) -> None:
        if plan.joins_blocks and blocks > MAX_WAITING_BLOCKS:
            message = f"{blocks} blocks wait for one another, and at most {MAX_WAITING_BLOCKS} may"
            raise PtileError("limit", message, "use about as many blocks as the device has cores")
        self.plan, self.blocks, self.start = plan, blocks, start
        self.rank: int | None = None
        self.runs_ahead = False  # whether a core keeps its turn after a signal
        self.helpers: Executor | None = None  # with `threads`, set by an engine that can use several
        self.threads, self.patience = 1, PATIENCE
        self.flags: dict[CrossCoreFlag, deque[list[Any]]] = {}
        self._joining: dict[Hashable, dict[CoreId, deque[Any]]] = defaultdict(dict)
        self._ready: deque[_Block] = deque()
        self._parked: dict[int, _Block] = {}
        self._spinning: set[int] = set()  # the parked blocks in which a core spins
        self._started = self._busy = self._signals = 0
        self._last_wanted = blocks
        self._faults: dict[int, Exception] = {}
        self._changed = threading.Condition()

    def run(self) -> None:
        run_together([self])

    def advance(self) -> None:
        """Runs until every block has finished or has to wait."""
        futures = [self.helpers.submit(self._work) for _ in range(self.threads - 1)] if self.helpers else []
        try:
            self._work()
        except BaseException:
            self._abandon_after(-1)
            raise
        finally:
            for future in futures:
                future.exception()  # waits for it
        if self._faults:
            fault = self._faults[min(self._faults)]
            if self.rank is not None and isinstance(fault, PtileError):
                fault.details.append(f"on rank {self.rank}")
            raise fault

    def end_polls(self) -> int:
        """Lets the cores whose signals in global memory have arrived go on, and returns how many there are."""
        waits = [wait for block in self._parked.values() for wait in block.waits.items()]
        ended = [(core, request) for core, request in waits if isinstance(request.step, Poll) and request.token()]
        with self._changed:
            for core, request in ended:
                self._raise(_awaited(core, request), [])
            woken = [n for n in sorted(self._spinning) if any(s.changed() for s in self._parked[n].spinning.values())]
            for number in woken:
                self._wake(number)
        return len(ended) + len(woken)

    def pass_waits(self) -> int:
        """In each block that waits, lets a core go on past a wait that holds only one pipe. Returns how many do."""
        with self._changed:
            numbers = [number for number, block in self._parked.items() if block.let_pass()]
            for number in numbers:
                self._wake(number)
        return len(numbers)

    @property
    def finished(self) -> bool:
        return not self._parked

    def endless(self) -> PtileError | None:
        """Once no core can go on: the error of the first that spins, if any does."""
        if not self._spinning:
            return None
        core, spin = next(iter(self._parked[min(self._spinning)].spinning.items()))
        spin.error.details += [f"on {core}"] + [f"later blocks cannot start while {MOST_POLLING} wait"] * (
            self._started < self.blocks
        )
        return spin.error

    def deadlock(self) -> Deadlock:
        return self._deadlock([self._parked[number] for number in sorted(self._parked)])

    def _deadlock(self, blocks: list[_Block]) -> Deadlock:
        waits = {core: block.waits[core] for block in blocks for core in block.running}
        numbers = range(self.blocks) if self.plan.joins_blocks else [blocks[0].number]
        finished = [core for number in numbers for core in self.plan.cores(number, self.rank) if core not in waits]
        notes = [f"{core} has finished" for core in finished[:_LISTED]]
        for core, request in waits.items():
            arrived = self._joining.get(("partners", (core.block, "vector"), request.id))
            if core.kind == "cube" and arrived and core.block == blocks[0].number:
                sender = next(iter(arrived)).subblock
                notes.append(
                    f"flag {request.id} takes both vector cores: AIV{sender} has signalled, and AIV{1 - sender} has not"
                )
        return Deadlock(waits, notes)

    def _abandon_after(self, block: int) -> None:
        with self._changed:
            self._last_wanted = min(self._last_wanted, block)
            self._changed.notify_all()

    def _work(self) -> None:
        while block := self._take():
            try:
                self._advance(block)
            except Exception as error:
                self._faults[block.number] = error
                self._abandon_after(block.number - 1)
            finally:
                with self._changed:
                    self._busy -= 1
                    self._changed.notify_all()

    def _take(self) -> _Block | None:
        with self._changed:
            while self._last_wanted == self.blocks:
                if not self._ready:
                    self._start_next()
                if self._ready:
                    self._busy += 1
                    return self._ready.popleft()
                if not self._busy:
                    break
                self._changed.wait()
            return None

    def _start_next(self) -> None:
        if self._started < self.blocks and (self.plan.joins_blocks or len(self._spinning) < MOST_POLLING):
            cores = zip(self.plan.cores(self._started, self.rank), self.plan.buffers())
            self._ready.append(_Block(self._started, {core: self.start(core, memory) for core, memory in cores}))
            self._started += 1

    def _advance(self, block: _Block) -> None:
        while block.running and block.number <= self._last_wanted:
            for core in list(block.running):
                self._turn(block, core)
            with self._changed:
                if block.running and all(self._is_stuck(block, core) for core in block.running):
                    if self.plan.joins_blocks or block.spinning:
                        self._parked[block.number] = block
                        self._spinning.update([block.number] if block.spinning else [])
                        return
                    if not block.let_pass():
                        raise self._deadlock([block])
                if block.running and block.spins > self.patience:
                    if len(self._ready) < MOST_POLLING:
                        self._start_next()
                    if self.plan.may_poll and block.signals_seen == self._signals:
                        block.let_pass()  # the loop may be polling for what a core does past its wait
                        self.pass_waits()
                    block.spins, block.signals_seen = 0, self._signals
                    self._ready.append(block)
                    return

    def _is_stuck(self, block: _Block, core: CoreId) -> bool:
        if core in block.spinning:
            return not block.spinning[core].changed()
        return core in block.waits and self._ending(core, block.waits[core]) is None

    def _ending(self, core: CoreId, request: Request) -> Request | None:
        """The first of a core's waits whose flag is raised."""
        return next((wait for wait in (request, *request.others) if _awaited(core, wait) in self.flags), None)

    def _turn(self, block: _Block, core: CoreId) -> None:
        """Runs a core until it signals or has to wait."""
        if core in block.spinning:
            if not block.spinning[core].changed():
                return
            del block.spinning[core]
        while True:
            tokens = None
            if core == block.passing:
                block.passing = None
                del block.waits[core]
            elif core in block.waits:
                with self._changed:
                    if (ending := self._ending(core, block.waits[core])) is None:
                        return
                    if ending.on_end:
                        ending.on_end()
                    flag = _awaited(core, ending)
                    tokens = self.flags[flag].popleft()
                    if not self.flags[flag]:
                        del self.flags[flag]
                del block.waits[core]
            try:
                request = block.running[core].send(tokens)
            except StopIteration:
                del block.running[core]
                return
            if request is None:
                block.spins += 1
                return
            if isinstance(request, Spin):
                block.spinning[core] = request
                return
            if isinstance(request.step, Signal):
                with self._changed:
                    self._signal(core, request.step, request)
                if self.runs_ahead:
                    continue
                return
            block.waits[core] = request

    def _signal(self, core: CoreId, step: Signal, request: Request) -> None:
        number, mates = request.id, self.plan.cores(core.block, self.rank)
        self._signals += 1
        if step.audience == "peer":
            if core.kind == "cube":
                self._raise(
                    CrossCoreFlag(mates[1 + number // SECOND_CORE], True, number % SECOND_CORE), [request.token]
                )
            elif core.kind:
                self._raise(CrossCoreFlag(mates[0], True, number + SECOND_CORE * core.subblock), [request.token])
            return
        alike = sum(mate.kind == core.kind for mate in mates)
        group, size = {
            "partners": ((core.block, core.kind), alike),
            "pair": ((core.block, core.kind), alike),
            "kind": (core.kind, alike * self.blocks),
            "all": (None, len(mates) * self.blocks),
        }[step.audience]
        arrived = self._joining[key := (step.audience, group, number)]
        arrived.setdefault(core, deque()).append(request.token)
        if len(arrived) < size:
            return
        tokens = [queue.popleft() for queue in arrived.values()]
        self._joining[key] = {sender: queue for sender, queue in arrived.items() if queue}
        for receiver in [mate for mate in mates if mate.kind != core.kind] if step.audience == "partners" else arrived:
            self._raise(CrossCoreFlag(receiver, False, number), tokens)

    def _raise(self, flag: CrossCoreFlag, tokens: list[Any]) -> None:
        self.flags.setdefault(flag, deque()).append(tokens)
        self._wake(flag.core.block)

    def _wake(self, number: int) -> None:
        if block := self._parked.pop(number, None):
            self._spinning.discard(number)
            self._ready.append(block)
            self._changed.notify()


def run_together(schedulers: list[Scheduler], may_progress: Callable[[int], bool] = lambda _: False) -> None:
    """The ranks of this process take turns. While none can go on, `may_progress` says whether others may free them."""
    progress = 0
    for turn in count(1):
        for scheduler in schedulers:
            scheduler.advance()
        waiting = [scheduler for scheduler in schedulers if not scheduler.finished]
        if not waiting:
            return
        if turn % PATIENCE == 0:  # a loop of `ttest` may be polling for what a core does past its wait
            for scheduler in waiting:
                scheduler.pass_waits()
            continue
        while not (ended := sum(scheduler.end_polls() for scheduler in waiting)):
            if sum(scheduler.pass_waits() for scheduler in waiting):
                break
            if not may_progress(progress):
                if error := next(filter(None, (scheduler.endless() for scheduler in waiting)), None):
                    raise error
                deadlocks = [scheduler.deadlock() for scheduler in waiting]
                notes = [note for deadlock in deadlocks for note in deadlock.notes]
                notes += [f"rank {scheduler.rank} has finished" for scheduler in schedulers if scheduler.finished]
                waits = {core: request for deadlock in deadlocks for core, request in deadlock.waits.items()}
                raise Deadlock(waits, notes[: 2 * _LISTED])
        progress += ended


def _awaited(core: CoreId, request: Request) -> CrossCoreFlag:
    assert isinstance(request.step, Await)
    return CrossCoreFlag(core, request.step.from_peer, request.id)
