"""Sets the compiled judge up for a launch, and serves its requests."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ptile.check.accesses import Picks
from ptile.check.byte_maps import Offsets, Runs
from ptile.check.cross_core import most_blocks
from ptile.check.fast import asking, cells, contents, errands, queues, shadow, structs, turns
from ptile.check.fast.clocks import PIPES
from ptile.check.fast.cores import LoggingCode, LoggingCore, at_stop
from ptile.check.fast.cues import GuidedLogging
from ptile.check.fast.plans import LoggedStep, Plans, StepAnswer, StepPlan
from ptile.check.fast.recording import CURSOR, MODES, STEPS, Doubt, Pause
from ptile.check.fast.records import INDICES, PICKS_UP_TO, CheckLogging, Variety
from ptile.check.fast.wording import KeyedFindings, NeedsValues, Wording, deeds_from
from ptile.check.memories import Memories, Memory
from ptile.check.overtaking import may_overtake
from ptile.check.pipes import NUMBERS, SLOTS, Stalled
from ptile.check.watching import Ranks
from ptile.errors import PtileError
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import Call, Program, Stmt
from ptile.ir.steps import CONFLICTS
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import TileType
from ptile.machine.targets import A2A3, CACHE_LINE, GENERIC_BUFFER, SECOND_VEC
from ptile.native import heap, memos
from ptile.native.subset import WORD, Arena, CompiledFunctions, view, words_at
from ptile.reference.indexed_steps import picked
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, SchedulePlan, holds_single_pipes, needs_scheduler

if TYPE_CHECKING:
    from ptile.check.fast.proxies import IssuedActions

_NO_HINTS = [0] * structs.RECENT_PAGES
_SLAB_WORDS = 1 << 12


_ENTRIES: tuple[Callable[..., object], ...] = (
    *(turns.prepare, turns.run_launch, turns.turn, queues.issue, queues.issue_flush),
    *(errands.read_step, errands.stamp_issue, errands.read_again, errands.find_undefined, errands.see),
    *(errands.renew_far_clock, errands.wake, shadow.find_runs, shadow.free_folded, cells.sweep_pool, heap.free_all),
)


class Stuck(Doubt):
    """The launch needs a guide: its cores wait for one another, or one of its loops repeats its state."""


@cache
def compiled_judge() -> tuple[dict[Callable[..., object], Callable[..., int]], list[str]]:
    """The machine code of the judge's entry points, and the reasons whose positions they return."""
    unit = CompiledFunctions(_ENTRIES, structs.STRUCTS)
    return {function: unit[function] for function in _ENTRIES}, unit.reasons


class LoggingKernel(LoggingCode):
    """A kernel's logging programs as native code, in one `Variety`. They change the arguments that are `written`.

    Once a launch has shown that it `has_partial_tables`, a coarse pass no longer takes a gather to read its whole tile.
    """

    def __init__(self, program: Program, lowered: tuple[Program, ...], variety: Variety) -> None:
        self.logging = (GuidedLogging if variety.guided else CheckLogging)(program, lowered, variety)
        super().__init__(self.logging.rewritten(), self.logging.sources)
        self.variety, self.schedule = variety, SchedulePlan(lowered) if variety.guided else self.schedule
        self.takes_turns = needs_scheduler(lowered) or self.schedule.may_poll
        self.holds_pipes, self.has_overtaking = holds_single_pipes(lowered), any(map(may_overtake, lowered))
        spaces = (access.space for step in self.logging.computed for access in step.writes)
        self.written = {space for space in spaces if isinstance(space, ArrayParam)}
        self.has_partial_tables = False
        self._new_plans = partial(Plans, self.logging, program, lowered)
        self._plans = self._new_plans()

    def plans(self) -> Plans:
        if self._plans.is_full:
            self._plans = self._new_plans()
        return self._plans


class LaunchPass:
    """One pass over a launch, which its threads share. `blanks` has those of each memory's `Shadow`.

    `on_pulse` is called now and then, and may raise an exception to end the pass.
    """

    def __init__(
        self,
        kernel: LoggingKernel,
        ranks: Ranks,
        memories: Mapping[int | None, Memories],
        blanks: dict[Memory, Offsets],
        closeness: int,
        values: bool,
        budget: int,
        prints: bool,
    ) -> None:
        self.kernel, self.ranks, self.memories, self.blanks = kernel, ranks, memories, blanks
        self.launch = next(iter(ranks.values()))
        self.closeness, self.values, self.budget = closeness, values, budget
        self.picks_up_to = structs.EXACT if closeness and kernel.has_partial_tables else closeness
        self.plans, self.arrays, self.prints = kernel.plans(), self.launch.arrays(), prints
        self.threads, self._blocks, self._lock = 1, range(self.launch.blocks), threading.Lock()
        self.on_pulse: Callable[[], None] = lambda: None

    def next_blocks(self) -> range:
        """A thread's share of those that are left. Neighbours often touch adjacent bytes, whose segments merge."""
        with self._lock:
            count = 1 if self.kernel.takes_turns else -(-len(self._blocks) // self.threads)
            blocks, self._blocks = self._blocks[:count], self._blocks[count:]
        return blocks


class Judging:
    """One thread's judge. The methods that `asking.REQUESTS` names serve it.

    After `run`, `fault` is the error at which a core stopped, if one did. `memories` has the memory and the rank of
    each global `Shadow`. A guided pass has `calls`.
    """

    def __init__(self, shared: LaunchPass, findings: KeyedFindings) -> None:
        self.shared, self.kernel, self._arena = shared, shared.kernel, Arena()
        self._code, self._reasons = compiled_judge()
        self.fault: PtileError | None = None
        self._faulty: Call | None = None
        self._log, self._question = self.kernel.new_log(), np.empty(contents.QUESTION_WORDS + (1 << 10), np.int64)
        self.cores: dict[int, LoggingCore] = {}  # by the address of their runners
        self._stops = {
            kind: self._arena.words([at_stop(site, shared.prints, self.kernel.has_overtaking) for site in code.sites])
            for kind, code in self.kernel.codes.items()
        }
        self.plans: dict[int, StepPlan] = {}  # by address
        self.answers: dict[int, StepAnswer] = {}
        self._latest_answer = 0
        self._indices = np.empty(2 * WORD * self.kernel.logging.index_room, np.uint8)
        self.needs_values = False
        self.shadows = {memory: self._shadow(memory, blanks) for memory, blanks in shared.blanks.items()}
        self.memories = {self.shadows[m]: (m, rank) for rank, own in shared.memories.items() for m, _ in own.values()}
        self.origins: dict[object, int] = {}
        for param in shared.arrays:
            copies = [self.shadows[own[param][0]] for own in shared.memories.values()]
            first, self.origins[param] = self._arena.words(copies), next(iter(shared.memories.values()))[param][1]
            for position, copy in enumerate(copies):
                view(structs.Shadow, copy).copies = first + WORD * position
        self.address = self._new_judge()
        self.state = view(structs.Judge, self.address)
        self.wording = Wording(self, findings)
        self.calls: IssuedActions
        self.pinned: WeakKeyDictionary[object, tuple[int, ...]] = WeakKeyDictionary()  # the cells that each refers to
        self._raised: BaseException | None = None
        next(serving := self._serving())
        self._callback = ctypes.CFUNCTYPE(None)(serving.__next__)
        self.state.callback = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _shadow(self, memory: Memory, blanks: Offsets) -> int:
        """A push makes a memory followed. Another thread's may have done so, for all that a coarse judge knows."""
        return self._arena.new(
            structs.Shadow,
            _NO_HINTS,
            size=memory.size + CACHE_LINE,
            blanks=self._arena.words(blanks),
            blank_count=len(blanks),
            starts_undefined=memory.starts_undefined,
            followed=memory.followed or (self.shared.closeness == structs.COARSE and bool(self.kernel.logging.rings)),
        )

    def _new_judge(self) -> int:
        shared, logging, new, words = self.shared, self.kernel.logging, self._arena.new, self._arena.words
        launch, cores, zeros = shared.launch, len(self.kernel.schedule.cores(0)), self._arena.zeros
        in_order = [[1 << MODES[other] for other in CONFLICTS[mode]] for mode in MODES]
        far_slots = len(shared.ranks) * launch.blocks * cores * SLOTS
        tails: dict[type, int] = {structs.FarClock: far_slots, structs.Stamp: cores * SLOTS}
        tails |= {structs.Segment: structs.MODES, structs.JudgedCore: PIPES, structs.JudgedBlock: cores}
        stranger = {"source": words_at(shared.plans.sources, 1)[0], "part": new(structs.Part), "slot": -1, "owner": -1}
        return new(
            structs.Judge,
            heap=new(heap.Heap),
            sources=shared.plans.sources,
            seen=zeros(len(logging.sources)),
            closeness=shared.closeness,
            picks_up_to=shared.picks_up_to,
            computes_all=shared.values,
            conflicts=words([*map(sum, in_order), *(bit for bits in in_order for bit in [*bits, 0, 0][: len(MODES)])]),
            origins=words([self.origins.get(space, 0) for space in logging.spaces]),
            memories=words(list(self.shadows.values())),
            memory_count=len(self.shadows),
            buffer_count=len(logging.buffers),
            place_count=len(logging.places),
            ring_count=len(logging.rings),
            variable_count=len(logging.scalars),
            core_count=cores,
            block_count=launch.blocks,
            far_slots=far_slots,
            is_guided=self.kernel.variety.guided,
            most_blocks=most_blocks(launch) if self.kernel.schedule.joins_blocks else launch.blocks,
            joins_blocks=self.kernel.schedule.joins_blocks,
            holds_pipes=self.kernel.holds_pipes,
            slots=cores * SLOTS,
            in_order_pipes=sum(1 << NUMBERS[pipe] for pipe in launch.program.target.in_order),
            counts_credits=launch.program.target is A2A3,
            long_vector=launch.program.target.long_vector,
            outlasting_vector=launch.program.target.outlasting_vector,
            has_overtaking=self.kernel.has_overtaking,
            budget=shared.budget,
            indices=self._indices.ctypes.data,
            index_room=logging.index_room,
            strips=zeros(2 * structs.STRIPS),
            request=zeros(asking.REQUEST_WORDS),
            memos=zeros(memos.BUCKETS),
            question=self._question.ctypes.data,
            log=self._log.ctypes.data,
            job=new(structs.PipeJob),
            no_writers=new(structs.Writers),
            stranger=new(structs.Deed, **stranger),
            pools=words([self._pool(kind, tails.get(kind, 0)) for kind in structs.CELLS]),
        )

    def _pool(self, kind: type[structs.Cell], tail: int) -> int:
        cells = {"Any", *(each.__name__ for each in structs.CELLS)}
        links, words = 0, kind.WORDS + tail
        for position, name in enumerate(kind.TYPES.values()):
            if name.removeprefix("Tail[").removesuffix("]") in cells:
                links |= (1 << (tail if name.startswith("Tail") else 1)) - 1 << position
        return self._arena.new(structs.Pool, words=words, links=links, slab_cells=_SLAB_WORDS // words + 1)

    def run(self) -> str:
        """Runs the launch, and returns the reason why the judge stopped early, if it did."""
        return self._enter(turns.run_launch)

    def do(self, function: Callable[..., object], *words: int) -> None:
        """Calls an entry point for a guide. Where the judge stops early, this raises what the observer would."""
        if reason := self._enter(function, *words):
            if reason == turns.FAULT and self.fault:
                raise self.fault
            raise {queues.STALLED: Stalled, asking.NEEDS_VALUES: NeedsValues}.get(reason, Doubt)(reason)

    def _enter(self, function: Callable[..., object], *words: int) -> str:
        """What a request raises is raised here."""
        position = self._code[function](self.address, *words)
        if position and self._raised:
            raise self._raised
        return self._reasons[position]

    def _serving(self) -> Iterator[None]:
        """Ctrl-C strikes as soon as Python runs again. In a generator that is inside the `try`, so it is not lost."""
        state, request = self.state, words_at(self.state.request, asking.REQUEST_WORDS)
        methods = [getattr(self, name, None) or getattr(self.wording, name) for name in asking.REQUESTS]
        try:
            while True:
                yield
                state.reply = methods[request[0]](request[1], request[2]) or 0
        except GeneratorExit:
            return
        except BaseException as error:
            self._raised = error
        yield

    def close(self) -> None:
        del self._callback
        self._enter(shadow.free_folded)
        self._enter(cells.sweep_pool, structs.PICKED)
        self._code[heap.free_all](self.state.heap)

    def executed(self) -> set[Stmt]:
        sources = self.kernel.logging.sources
        seen = (source for source, is_seen in zip(sources, words_at(self.state.seen, len(sources))) if is_seen)
        faulty = {source.issue for source in sources if source.issue and source.issue.call is self._faulty}
        return {stmt for source in seen for stmt in source.covers} | faulty

    def runs(self, memory: Memory, wanted: int, pages: tuple[int, int] = (0, 1 << 62)) -> Runs:
        """See `shadow.find_runs`."""
        self.state.found_runs = 0
        self._enter(shadow.find_runs, self.shadows[memory], wanted, *pages)
        runs = np.empty((self.state.found_count, 2), np.int64)
        self.state.found_runs = runs.ctypes.data
        self._enter(shadow.find_runs, self.shadows[memory], wanted, *pages)
        return runs[:, 0], runs[:, 1]

    def record(self, runner: int | None = None) -> LoggedStep:
        """The record of work that the judge is reading."""
        source = self.kernel.logging.sources[words_at(self.state.record, 1)[0]]
        assert source.step
        values = words_at(self.state.record, 1 + source.fields["length"])[1:]
        live = self.cores[runner].state if runner else None
        return LoggedStep(source, self.kernel.logging.templates[source.step], values, self.shared.arrays, live)

    # Requests

    def pulse(self, *_: int) -> None:
        self.shared.on_pulse()

    def berth(self, idle: int, _: int) -> int:
        """Blocks that never take turns all run on one core."""
        schedule, takes_turns = self.kernel.schedule, self.kernel.takes_turns
        if not (blocks := self.shared.next_blocks()):
            return 0
        berth = idle or self.new_berth(None)
        if takes_turns or not idle:
            for who, buffers in zip(schedule.cores(blocks.start), schedule.buffers() if takes_turns else [None]):
                self.seat(berth, self.shared.launch, who, buffers)
        if not takes_turns:
            next(iter(self.cores.values())).take(blocks)
        return berth

    def seat(self, berth: int, launch: Launch, who: CoreId, buffers: Buffers | None) -> int:
        """Gives a new `LoggingCore` to a runner of the berth, and returns the runner."""
        address: int = words_at(view(structs.Berth, berth).runners, self.state.core_count)[who.number]
        core = LoggingCore(self.kernel, launch, who, buffers, self.state.log, self.shared.budget)
        if self._indices.size:
            core.lend(INDICES, self._indices)
            core.worker.set(PICKS_UP_TO, self.shared.picks_up_to)
        self.cores[address], runner = core, view(structs.Runner, address)
        runner.code = ctypes.cast(core.worker.code.function, ctypes.c_void_p).value
        runner.frame, runner.stops = core.worker.frame.address, self._stops[who.kind]
        runner.cursor, runner.steps = core.address(CURSOR), core.address(STEPS)
        return address

    def new_berth(self, rank: int | None) -> int:
        arena, logging = self._arena, self.kernel.logging
        blank = {"size": GENERIC_BUFFER, "blanks": arena.words([0, structs.ALL_BITS]), "blank_count": 1}
        buffers = {
            name: arena.new(structs.Shadow, _NO_HINTS, starts_undefined=1, followed=1, **blank)
            for name in logging.buffers
        }
        place = {"next_berth": self.state.berths, "first_block": (rank or 0) * self.shared.launch.blocks}
        berth = self.state.berths = arena.new(structs.Berth, buffers=arena.words(list(buffers.values())), **place)
        arrays = [self.shadows[self.shared.memories[rank][param][0]] for param, _ in self.kernel.variety.groups]
        sizes, runners = (len(logging.places), len(logging.rings), len(logging.rings), len(logging.scalars)), []
        for who in self.kernel.schedule.cores(0):
            own = buffers | {TileType.Vec: buffers[SECOND_VEC]} if who.subblock else buffers
            tables = {
                name: arena.zeros(size + 1) for name, size in zip(("visits", "items", "credits", "taints"), sizes)
            }
            spaces = arena.words([*own.values(), *arrays])
            runners.append(arena.new(structs.Runner, berth=berth, core_number=who.number, spaces=spaces, **tables))
        view(structs.Berth, berth).runners = arena.words(runners)
        return berth

    def call(self, number: int, pipe: int) -> bool:
        return self.calls.make(number, pipe)

    def pins(self, *_: int) -> int:
        """The number of the cells that Python refers to, and their addresses."""
        cells = [address for addresses in list(self.pinned.values()) for address in addresses]
        self._pins = np.array([len(cells), *cells], np.int64)
        return int(self._pins.ctypes.data)

    def serve(self, address: int, is_over_budget: int) -> int:
        """Replies 1 at a fault, or 2 if it lies in the step of the latest record."""
        runner, core = view(structs.Runner, address), self.cores[address]
        site = core.worker.code.sites[runner.site]
        if isinstance(site.step, Pause) and site.step.probed and core.repeats(*site.step.probed):
            raise Stuck
        try:
            core.serve(site)
        except PtileError as error:
            if is_over_budget:
                raise
            self.fault, self._faulty = error, getattr(site.stmt, "call", None)
            return 1 + (site.step in self.kernel.logging.templates)
        for other in words_at(view(structs.Berth, runner.berth).runners, self.state.core_count):
            self.cores[other].worker.find_buffers()  # the step may have grown one
        return 0

    def plan(self, *_: int) -> int:
        record = self.record()
        plan = self.shared.plans.plan(record, record.source.fields["picks"] <= self.shared.picks_up_to)
        self.plans[plan.address] = plan
        return plan.address

    def answer(self, runner: int, deeds: int) -> int:
        record, plan = self.record(runner), self.plans[self.state.plan_in_use]
        if record.source.fields["picks"] <= self.shared.picks_up_to:
            assert record.live and isinstance(record.source.step, Indexed)
            parts = [view(structs.Deed, deed).part for deed in deeds_from(deeds)]
            picks = Picks(*picked(record.live, record.source.step))
            plan = plan._replace(touches={part: plan.touch(part) for part in parts}, picks=picks)
        question = self._question[: self.state.question_length]
        answer = self.shared.plans.answer(record, plan, question, self.shared.values)
        if plan.picks or record.source.fields["is_watched"]:  # it serves only once
            self.answers.pop(self._latest_answer, None)
            self._latest_answer = answer.address
        self.answers[answer.address] = answer
        self.needs_values |= answer.needs_values
        return answer.address

    def compare(self, runner: int, _: int) -> bool:
        """Whether a write would leave its place as it is."""
        core, step = self.cores[runner].state, self.record().source.step
        assert step
        slot = core.place(step.writes[-1])
        before: Any = slot.read().copy()
        core.execute(step)
        is_same = slot.read().tobytes() == before.tobytes()
        slot.write(before)
        return bool(is_same)
