"""Sets the compiled judge up for a launch, hands it the records, and answers its questions."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from ptile.check.accesses import Picks
from ptile.check.fast import clocks, judge, shadow, structs
from ptile.check.fast.cores import LoggingCode, LoggingCore
from ptile.check.fast.plans import Plans, StepPlan
from ptile.check.fast.recording import MODES, Doubt, LoggingPrograms, Pause, pipe_number
from ptile.check.memories import Memory
from ptile.check.pipes import SLOTS
from ptile.ir.expr import Var
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import Program, Stmt
from ptile.ir.steps import CONFLICTS, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import TileType
from ptile.machine.targets import CACHE_LINE, GENERIC_BUFFER, SECOND_VEC
from ptile.native import heap
from ptile.native.subset import WORD, Arena, CompiledFunctions, view, words_at
from ptile.reference.indexed_steps import picked
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, needs_scheduler


class CompiledJudge:
    """The judge's entry points. Each returns 0, or the position of a reason."""

    def __init__(self) -> None:
        entries = judge.read_records, judge.add_plan, clocks.send, clocks.receive, shadow.require_defined, heap.free_all
        unit = CompiledFunctions(entries, structs.STRUCTS)
        self.reasons = unit.reasons
        self.read, self.add_plan, self.send, self.receive, self.require_defined, self.free = (unit[f] for f in entries)


compiled_judge = cache(CompiledJudge)


class LoggingKernel(LoggingCode):
    """A kernel's logging programs as native code, for arguments that overlap in one way."""

    def __init__(
        self,
        program: Program,
        lowered: tuple[Program, ...],
        memories: Mapping[ArrayParam, Hashable],
        constant: frozenset[ArrayParam],
    ) -> None:
        super().__init__(LoggingPrograms(lowered, memories, constant))
        self.is_scheduled = needs_scheduler(lowered)
        self._new_plans = partial(Plans, self.logging, program, lowered)
        self._plans = self._new_plans()

    def plans(self) -> Plans:
        if self._plans.is_full:
            self._plans = self._new_plans()
        return self._plans


class Judging:
    """The judge of one launch. After a `doubt` it reads no more, and the launch only goes on to see if it ends."""

    def __init__(
        self,
        kernel: LoggingKernel,
        launch: Launch,
        memories: Mapping[ArrayParam, tuple[Memory, int]],
        values: bool,
        budget: int,
    ) -> None:
        self.kernel, self.launch, self.code = kernel, launch, compiled_judge()
        self.doubt: str | None = None
        self.executed: set[Stmt] = set()
        self._values, self._budget, self._arrays = values, budget, launch.arrays()
        self._plans, self._arena, logging = kernel.plans(), Arena(), kernel.logging
        self._unseen: dict[Var, Any] = dict(logging.bodies)
        self._log = kernel.new_log()
        self._question = np.empty(judge.QUESTION_WORDS, np.int64)
        self._start: int = self._log.ctypes.data
        self._given: StepPlan | None = None
        shadows = {
            memory: self._arena.new(
                structs.Shadow, size=memory.size + CACHE_LINE, starts_undefined=memory.starts_undefined
            )
            for memory, _ in memories.values()
        }
        self.shadows = {param: shadows[memory] for param, (memory, _) in memories.items()}
        self.slots = SLOTS * len(kernel.schedule.cores(0))
        words = self._arena.words
        self.address = self._arena.new(
            structs.Judge,
            heap=self._arena.new(heap.Heap),
            sources=self._plans.sources,
            plans=self._plans.table,
            conflicts=words([sum(1 << MODES[other] for other in CONFLICTS[mode]) for mode in MODES]),
            origins=words([0] * len(logging.buffers) + [origin for _, origin in memories.values()]),
            buffer_count=len(logging.buffers),
            flag_count=logging.flag_count,
            ring_count=len(logging.rings),
            slots=self.slots,
            in_order_pipes=sum(1 << pipe_number(pipe) for pipe in launch.program.target.in_order),
            far=words([0] * clocks.KEPT_MEETINGS),
            letter=words([0] * (self.slots + 1)),
            question=self._question.ctypes.data,
            model_use=self._arena.new(structs.Use),
            tallies=words([0] * len(logging.places)),
            no_writers=self._arena.new(structs.Writers),
        )
        self.state = view(structs.Judge, self.address)

    def close(self) -> None:
        self.code.free(self.state.heap)

    def new_block(self) -> list[int]:
        """The judge's cores for a block. They can serve one block after another."""
        buffers = {
            name: self._arena.new(structs.Shadow, size=GENERIC_BUFFER, starts_undefined=True)
            for name in self.kernel.logging.buffers
        }
        cores = []
        for who in self.kernel.schedule.cores(0):
            own = buffers | {TileType.Vec: buffers[SECOND_VEC]} if who.subblock else buffers
            cores.append(
                self._arena.new(
                    structs.JudgedCore,
                    number=who.number,
                    spaces=self._arena.words([*own.values(), *self.shadows.values()]),
                )
            )
        return cores

    def heed(self, reason: int) -> None:
        if reason:
            self.doubt = self.doubt or self.code.reasons[reason]

    def core(self, who: CoreId, end: int, buffers: Buffers | None) -> LoggingCore:
        return LoggingCore(self.kernel, self.launch, who, end, buffers, self._start, self._budget)

    def read_log(self, running: LoggingCore, core: int, stop: Step | None = None) -> None:
        """A pause that names a step comes right after that step's record, which needs the elements that it picks."""
        picks = None
        if isinstance(stop, Pause) and isinstance(stop.step, Indexed) and not self.doubt:
            picks = Picks(*picked(running.state, stop.step))
        end, self.state.record = running.take_log(), self._start
        while end != self._start and not self.doubt and (reason := self.code.read(self.address, core, end)):
            try:
                self._help(self.code.reasons[reason], picks)
            except Doubt as doubt:
                self.doubt = str(doubt)

    def _help(self, reason: str, picks: Picks | None) -> None:
        if reason not in (judge.NEEDS_PLAN, judge.NEEDS_ANSWER):
            raise Doubt(reason)
        state, at = self.state, (self.state.record - self._start) // WORD
        number = int(self._log[at])
        fields = self.kernel.logging.sources[number].fields
        values = self._log[at + 1 : at + 1 + fields["length"]].tolist()
        if reason == judge.NEEDS_ANSWER:
            plan = self._given if self._given and state.given_plan else self._plans[state.asked_about]
            question = self._question[: state.question_length].tobytes()
            state.answer = self._plans.answer(plan, values, question, bool(state.overlaps), self._arrays, self._values)
        elif fields["key_length"] < 0:
            self._given = self._plans.make(number, values, self._arrays, picks)
            state.given_plan = self._given.address
        else:
            self.code.add_plan(self.address, self._plans.make(number, values, self._arrays, None).address)

    def finish(self, running: LoggingCore, core: int) -> None:
        self.read_log(running, core)
        for ran in [ran for ran in self._unseen if ran in running.frame.slots and running.frame[ran]]:
            self.executed.update(self._unseen.pop(ran))

    def require_defined(self, param: ArrayParam, runs: np.ndarray[Any, Any]) -> None:
        self.heed(self.code.require_defined(self.address, self.shadows[param], self._arena.words(runs), len(runs) // 2))

    def clobbers(self) -> dict[tuple[str, str], int]:
        """How often each pair of places, a writer and a reader, had a `clobber`."""
        places, counts = list(self.kernel.logging.places), {}
        for reader, address in zip(places, words_at(self.state.tallies, len(places))):
            while address:
                tally = view(structs.Tally, address)
                counts[places[tally.writer], reader], address = tally.times, tally.next
        return counts
