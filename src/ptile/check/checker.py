"""Runs a kernel on the interpreter, and hands what each core does to the parts of the checker."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from ptile.check.accesses import MemoryAccess, Picks, PreparedAccess, Site, Visit, operands_of, sites_of
from ptile.check.byte_maps import Footprint
from ptile.check.causes import Journal
from ptile.check.contents import Contents, named_after_roots
from ptile.check.coverage import report_unwritten
from ptile.check.cross_core import (
    Counters,
    SentSignal,
    awaited_flag,
    report_deadlock,
    report_too_many_blocks,
)
from ptile.check.endless import MAX_STEPS, Loop, instructions_in
from ptile.check.fifos import FifoLedger
from ptile.check.flags import Flags
from ptile.check.memories import Memory, global_memories
from ptile.check.overlaps import check_overlaps
from ptile.check.overtaking import Overtaking
from ptile.check.pipes import Pipes, Queue, Token
from ptile.check.races import Races, StepAccesses
from ptile.check.ranks import far_operands, follow_far
from ptile.check.relevance import relevant_steps
from ptile.check.report import Findings
from ptile.check.scalar_cache import ScalarCache, lines_round
from ptile.check.twin_cores import are_twins
from ptile.check.watching import CoreWatcher, Ranks, WatchedLaunch
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import Program, Stmt
from ptile.ir.ranks import Communication, Far, Notify
from ptile.ir.steps import Await, ExpandedCall, Flush, Map, Mode, Order, Reach, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import A2A3, CACHE_LINE, SECOND_VEC
from ptile.passes.tile_families import families, owners
from ptile.reference.core import CoreState
from ptile.reference.indexed_steps import picked
from ptile.reference.interpreter import Interpreter
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, Scheduler, Spin


class Limits(NamedTuple):
    """When a check stops early: once a core has made so many steps, and perhaps at the first error."""

    steps: int = MAX_STEPS
    stop_at_error: bool = False


DEFAULT_LIMITS = Limits()


class BlockChecker:
    """The watchers of a block's cores, and its buffers."""

    def __init__(self) -> None:
        self.watchers: list[Watcher] = []
        self.buffers: dict[str, Memory] = {}
        self.fifos = FifoLedger()
        self.running = 0

    def blocked(self) -> list[Queue]:
        """The pipes that wait, unless the flag that is to blame has been reported."""
        if any(watcher.flags.is_mismatched for watcher in self.watchers):
            return []
        return [queue for watcher in self.watchers for queue in watcher.pipes.blocked()]


class Checker(WatchedLaunch):
    """The observer's check of one launch. `blocks` has those that are under way, or that ended with a pipe waiting.

    `on_work` is told how many steps each core is making, as it goes.
    """

    def __init__(self, lowered: tuple[Program, ...], ranks: Ranks, values: bool, limits: Limits) -> None:
        memories = {rank: global_memories(each.arrays()) for rank, each in ranks.items()}
        super().__init__(lowered, ranks, memories, Findings(limits.stop_at_error))
        self.interpreter, self.limits, source = Interpreter(lowered), limits, self.launch.program
        self.on_work: Callable[[int], None] = lambda steps: None
        family, self.owners = families(source), owners(source, lowered)
        named = [replace(program, tiles=named_after_roots(program.tiles, family)) for program in lowered]
        self.sites = {p.core: {site.stmt: site for site in sites_of(p, p.body)} for p in named}
        self.operands: dict[Step, list[PreparedAccess]] = {}
        self.executed: set[Stmt] = set()
        groups = {param: memory for param, (memory, _) in next(iter(memories.values())).items()}
        self.relevant = None if values else relevant_steps(lowered, groups)
        self.streaming = Pipe.V if source.target.is_device else None  # it writes while it still reads
        self.races = Races(source.target, self.findings)
        self.woken: deque[Queue] = deque()
        self.serials = count()
        self.blocks: dict[int, BlockChecker] = {}

    @cached_property
    def has_twins(self) -> bool:
        return self.cores > 1 and are_twins(self.lowered)

    def _scheduler(self, launch: Launch) -> Scheduler:
        return self.interpreter.scheduler(launch, lambda who, core: Watcher(core, who, self))

    def _watcher(self, who: CoreId) -> Watcher:
        return self.blocks[self.block_of(who)].watchers[who.number]

    def _report_unwritten(self) -> None:
        for rank, launch in self.ranks.items():
            report_unwritten(self.findings, launch, self.lowered, self.memories[rank], rank)

    def _report_blocked(self, notes: list[str]) -> None:
        if queues := [queue for block in self.blocks.values() for queue in block.blocked()]:
            report_deadlock(self.findings, queues, notes)

    def retire(self, number: int) -> None:
        """A block has ended. Unless blocks meet, a pipe that still waits will do so for ever."""
        block = self.blocks[number]
        if self.launch.program.target is A2A3:
            block.fifos.report_missing_credits([watcher.who for watcher in block.watchers], self.findings)
        if queues := block.blocked():
            if self.plan.joins_blocks:
                return
            report_deadlock(self.findings, queues, [])
        for watcher in block.watchers:
            del self.races.journals[watcher.who]
        self.blocks.pop(number).watchers.clear()


class Watcher(CoreWatcher):
    """The observer of one core. It hands each statement, step and signal to the parts of the checker that judge it."""

    def __init__(self, core: CoreState, who: CoreId, checker: Checker) -> None:
        super().__init__(core, who, checker, checker.limits.steps)
        self.checker, self.sites = checker, checker.sites[who.kind]
        self.block = checker.blocks.setdefault(checker.block_of(who), BlockChecker())
        self.block.watchers.append(self)
        self.block.running += 1
        self.pipes = Pipes(checker.block_of(who), who.number, checker.cores, checker.woken)
        self.journal = checker.races.journals[who] = Journal()
        self.flags, self.counters = Flags(self.pipes, self.journal, checker.findings), Counters(checker.findings)
        self.cache, self.overtaking = ScalarCache(checker.races), Overtaking()
        self.contents = Contents(core, checker.owners, checker.findings)
        self.memories: dict[str | ArrayParam, tuple[Memory, int]] = dict(checker.memories[who.rank].items())
        checker.on_work(1 + instructions_in(checker.interpreter.programs[who.kind].body))
        self._visits: dict[str, Iterator[int]] = defaultdict(count)
        self._present: Visit  # the latest, while `visit` is that of a step that runs late

    def statement(self, stmt: Stmt) -> None:
        self.checker.executed.add(stmt)
        if self.checker.polls:
            self.checker.polls.statement(self, stmt)
        if (type(stmt) is ExpandedCall and stmt.steps) or self.contents.variables:
            site: Site = self.sites[stmt]
            variables = self.core.variables
            self.visit = Visit(site, self.who, [variables[var] for var in site.loops], next(self._visits[site.key]))
            if site.fifo:
                self.block.fifos.count(self.visit)
            if self.contents.variables:
                self.contents.statement(self.visit)

    def trip(self, loop: Loop, number: int) -> Spin | None:
        self.checker.on_work(self.checker.loops[loop].cost)
        return super().trip(loop, number)

    def step(self, issue: ExpandedCall, step: Step) -> None:
        if self.loops.probes:
            self.loops.note(step)
        if type(step) is Order:
            if step.when is True or self.core.value(step.when):
                self.flags.order(step, self.core.value(step.id), self.visit)
            return
        if type(step) is Reach:
            self._reach(step)
            return
        if type(step) is Flush:
            self._flush(step)
            return
        if isinstance(step, Communication):
            self.rank_observer.step(issue, step)
            return
        checker, computed = self.checker, self.computes(step)
        picks = Picks(*picked(self.core, step)) if isinstance(step, Indexed) else None
        touches = self._touches(step, picks)
        change = checker.polls.before(self, step, touches) if checker.polls else None
        if self.visit.site.fifo:
            self._follow_item(touches)
        self.contents.step(step, self.visit, [touch for touch in touches if touch.mode != "line"], picks, computed)
        if len(touches) > 1 and type(step) is Map and issue.pipe is checker.streaming:
            check_overlaps(self.core, step, touches, checker.findings)
        if touches and self.who.kind == "vector" and type(step) is Map and self._may_repeat(touches[-1], computed):
            self._repeat(step, touches[-1], computed)
        elif computed:
            self.core.execute(step)
        if touches:
            self._issue(issue.pipe, touches)
        if change and checker.polls:
            checker.polls.after(self, issue.pipe, change)

    def computes(self, step: Step) -> bool:
        return self.checker.relevant is None or step in self.checker.relevant

    def _issue(self, pipe: Pipe, touches: list[MemoryAccess]) -> None:
        """The scalar unit makes its own accesses to global memory as it issues the instruction."""
        serial = next(self.checker.serials)
        if cached := [touch for touch in touches if touch.own_pipe]:
            self.journal.note("work", Pipe.S, self.visit)
            self.pipes.issue(Pipe.S, self.cache.run, StepAccesses(cached, serial, self.flags.free_id))
            touches = [touch for touch in touches if not touch.own_pipe]
        if touches:
            self.journal.note("work", pipe, self.visit)
            self.pipes.issue(pipe, self.checker.races.run, StepAccesses(touches, serial, self.flags.free_id))

    def _issue_unnoted(self, pipe: Pipe, touches: list[MemoryAccess]) -> None:
        work = StepAccesses(touches, next(self.checker.serials), self.flags.free_id)
        self.pipes.issue(pipe, self.checker.races.run, work)

    def read_again(self, reads: list[MemoryAccess]) -> None:
        self._issue_unnoted(Pipe.S, [replace(read, polls=False) for read in reads])

    def communicate(self, issue: ExpandedCall, step: Communication) -> None:
        touches = [touch for far, mode in far_operands(step) if (touch := self._far_touch(step, far, mode))]
        for touch in touches:
            if not touch.is_global:
                self.contents.step(step, self.visit, [touch], None, False)
            elif touch.memory.starts_undefined:
                follow_far(touch, self.checker.findings)
        if touches and not isinstance(step, Notify):  # a signal word does not race
            self._issue_unnoted(step.pipe, touches)

    def _far_touch(self, step: Communication, far: Far, mode: Mode) -> MemoryAccess | None:
        access, space, rank = far.access, far.access.space, self.rank_observer.rank_of(far)
        base, tile, pattern = PreparedAccess(access, mode, step).locate(self.core, None)
        if not pattern or space in self.checker.constant:
            return None
        memory, origin = self.checker.memories[rank][space] if isinstance(space, ArrayParam) else self.buffer(space)
        footprint = Footprint(origin + base + pattern.first, pattern)
        touch = MemoryAccess(self.visit, access, mode, memory.on_chip, tile, memory, origin, footprint)
        touch.own_pipe, touch.on_rank = step.pipe, None if memory.on_chip else rank
        return touch

    def has_undefined(self, memory: Memory, start: int, stop: int) -> bool:
        return bool((memory.defined[start:stop] != 0xFF).any())

    def _reach(self, step: Reach) -> None:
        if self.core.buffers.reach(step.space, self.core.value(step.end)):
            for space, memory in self.block.buffers.items():
                memory.grow(len(self.core.buffers[TileType.Vec if space == SECOND_VEC else space]))

    def _flush(self, step: Flush) -> None:
        if step.array is None:
            self.pipes.issue(Pipe.S, self.cache.flush, None)
        elif step.array not in self.checker.constant:
            memory, origin = self.memories[step.array]
            self.flush_line(memory, origin + self.core.value(step.byte))

    def flush_line(self, memory: Memory, byte: int) -> None:
        self.pipes.issue(Pipe.S, self.cache.flush, (memory, byte // CACHE_LINE))

    def _follow_item(self, touches: list[MemoryAccess]) -> None:
        """Notes what a push writes to a slot in global memory, and holds the pop to that."""
        writes = self.block.fifos.writes_of(self.visit)
        for touch in touches:
            if writes is not None and touch.is_global:
                if touch.mode == "read":
                    self.contents.expire(touch, writes)
                else:
                    writes.append(touch)

    def _may_repeat(self, touch: MemoryAccess, computed: bool) -> bool:
        """Whether the block's other vector core may write the same bytes here without harm."""
        if self.visit.site.is_push:
            return touch.is_global
        is_shared = touch.is_global or touch.access.space == TileType.Mat
        return is_shared and touch.mode == "write" and computed and self.checker.has_twins

    def _repeat(self, step: Step, touch: MemoryAccess, computed: bool) -> None:
        slot = self.core.place(touch.access)
        before = slot.read().tobytes()
        if computed:
            self.core.execute(step)
        touch.changes_nothing = touch.mode == "write" and slot.read().tobytes() == before

    def _touches(self, step: Step, picks: Picks | None) -> list[MemoryAccess]:
        operands = self.checker.operands.get(step)
        if operands is None:
            # Nothing can race on an argument that no core writes, and all of it is defined.
            operands = [operand for operand in operands_of(step) if operand.access.space not in self.checker.constant]
            self.checker.operands[step] = operands
        touches = []
        for operand in operands:
            base, tile, pattern = operand.locate(self.core, picks)
            if pattern:
                access = operand.access
                memory, origin = self.memories.get(access.space) or self.buffer(str(access.space))
                footprint = Footprint(origin + base + pattern.first, pattern)
                if operand.mode == "line":
                    footprint = lines_round(footprint)
                touches.append(
                    MemoryAccess(self.visit, access, operand.mode, operand.scratch, tile, memory, origin, footprint)
                )
                if operand.cached:
                    touches[-1].own_pipe = Pipe.S
            elif operand.mode != "read" and not picks and len(step.writes) == 1:
                return []  # with nothing to write, nothing is read
        return touches

    def buffer(self, space: str) -> tuple[Memory, int]:
        """Cores that the engine gives the same bytes share a `Memory`."""
        data, buffers = self.core.buffers[space], self.block.buffers
        name = SECOND_VEC if space == TileType.Vec and self.who.subblock else space
        if name not in buffers:
            hidden = self.checker.launch.program.target.hidden_scratch.stop if space == TileType.Vec else 0
            buffers[name] = Memory(max(len(data), hidden), on_chip=True)
        self.memories[space] = buffers[name], 0
        return self.memories[space]

    def signal(self, issue: ExpandedCall, step: Signal, number: int) -> SentSignal:
        blocks = self.checker.launch.blocks
        if self.visit.site.fifo:
            self.block.fifos.signalled(self.visit, step)
        elif step.audience in ("kind", "all") and blocks > self.checker.most_blocks:
            report_too_many_blocks(self.checker.findings, self.visit, blocks, self.checker.most_blocks)
        self.journal.note("signal", step.pipe, self.visit)
        sent = self.checker.meetings.send(self.pipes, step, self.visit)
        if self.checker.has_overtaking:
            self.overtaking.sent(self.pipes, step, number, sent.token)
        return sent

    def receive(self, issue: ExpandedCall, step: Await, number: int, tokens: list[Any]) -> None:
        self.journal.note("await", step.pipe, self.visit).signals = tuple(sent.visit for sent in tokens)
        self.checker.meetings.receive(self.pipes, step, number, tokens, self.visit)
        if tokens[0].step.audience in ("peer", "partners") and not tokens[0].step.credit:
            self.pipes.issue(step.pipe, self.counters.take, (tokens, self.visit, awaited_flag(step, number)))

    def bookmark(self) -> tuple[Visit, Token]:
        self.pipes.issue(Pipe.S, Queue.stamp, stamp := Token())
        return self.visit, stamp

    def revisit(self, bookmark: tuple[Visit, Token] | None) -> None:
        if not self.pipes.issued_at:
            self._present = self.visit
        self.visit, self.pipes.issued_at = bookmark or (self._present, None)

    def finish(self) -> None:
        self.flags.finish()
        self.block.running -= 1
        if not self.block.running:
            self.checker.retire(self.checker.block_of(self.who))
