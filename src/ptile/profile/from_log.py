"""Makes a launch's timelines from the records of native code, as the compiled checker reads them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from ptile.check.endless import MAX_STEPS
from ptile.check.fast import structs
from ptile.check.fast.cores import LoggingCode, LoggingCore
from ptile.check.fast.recording import Doubt, LoggingPrograms, LogSource, pipe_number
from ptile.check.memories import constant_arrays, global_memories
from ptile.ir.program import Program
from ptile.ir.steps import Await, ExpandedCall, Flush, Order, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.native import heap
from ptile.native.subset import WORD, Arena, CompiledFunctions, words_at
from ptile.passes.collection import without_collection
from ptile.profile import credits
from ptile.profile.timeline import PreparedOrder, PreparedWork, Timeline
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import CoreId, Request, Running, Scheduler

if TYPE_CHECKING:
    from ptile.profile.recorder import Recording


@cache
def _compiled() -> CompiledFunctions:
    return CompiledFunctions((credits.follow, credits.signal, credits.awaited, heap.free_all), credits.STRUCTS)


class ProfileLogging(LoggingPrograms):
    """Logs prices and bounds in place of exact bytes. A `place` numbers one of the `issues`."""

    def __init__(self, lowered: tuple[Program, ...], launch: Launch) -> None:
        self.memories, self._target = global_memories(launch.arrays()), launch.program.target
        self.prepared: dict[int, PreparedWork | PreparedOrder] = {}
        self.issues: dict[ExpandedCall, int] = {}
        groups = {param: memory for param, (memory, _) in self.memories.items()}
        super().__init__(lowered, groups, constant_arrays(lowered, self.memories))

    def _opening(self, issue: ExpandedCall) -> Iterator[Step]:
        return iter(())

    def _records(self, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        place = {"place": self.issues.setdefault(issue, len(self.issues))}
        if isinstance(step, Order) and step.action != "handshake":
            self.prepared[len(self.sources)] = PreparedOrder.of(issue, step)
            yield self._log(LogSource(self._order(step) | place), step.id)
        elif not isinstance(step, Flush) and step.accesses():
            work = self.prepared[len(self.sources)] = PreparedWork(issue, step, self._target)
            known = {"kind": structs.WORK, "pipe": pipe_number(issue.pipe), "key_length": work.size_count}
            yield self._log(LogSource(known), *work.values)


class LogReader:
    """Fills a recording's `cores` and `verdicts`."""

    def __init__(self, logging: ProfileLogging, recording: Recording) -> None:
        self._logging, self._recording, self._code, self._arena = logging, recording, LoggingCode(logging), Arena()
        self._log, self._unit = self._code.new_log(), _compiled()
        self._start: int = self._log.ctypes.data
        self._follow, self._signal, self._awaited = (
            self._unit[f] for f in (credits.follow, credits.signal, credits.awaited)
        )
        sources = [
            (1 + s.fields["length"], s.fields.get("opens"), logging.prepared.get(k))
            for k, s in enumerate(logging.sources)
        ]
        self._sources = [
            (*source, source[2].key_length + 1 if isinstance(source[2], PreparedWork) else 0) for source in sources
        ]
        words, self._heap = self._arena.words, self._arena.new(heap.Heap)
        self._needed = words([0] * (len(logging.issues) + 1))
        self._ledger = self._arena.new(
            credits.Ledger,
            heap=self._heap,
            sources=words([self._arena.new(structs.RecordSite, **source.fields) for source in logging.sources]),
            operands=words([words(self._operands(prepared)) for _, _, prepared in sources]),
            needed=self._needed,
            memory_count=len(logging.spaces),
            flag_count=logging.flag_count,
            in_order_pipes=sum(1 << pipe_number(pipe) for pipe in recording.launch.program.target.in_order),
        )

    def _operands(self, work: object) -> list[int]:
        memories, spaces, words = self._logging.memories, self._logging.spaces, []
        first: Mapping[object, ArrayParam] = {memory: param for param, (memory, _) in memories.items()}
        for access, mode in work.operands if isinstance(work, PreparedWork) else ():
            memory, origin = memories[access.space] if isinstance(access.space, ArrayParam) else (None, 0)
            words += [spaces[first.get(memory, access.space)], origin, mode != "read"]
        return words

    @without_collection()
    def run(self) -> None:
        recording = self._recording
        try:
            Scheduler(self._code.schedule, recording.launch.blocks, self._run_core).run()
        finally:
            self._unit[heap.free_all](self._heap)
        needed, verdicts = words_at(self._needed, len(self._logging.issues)), recording.verdicts
        verdicts.needed.update(issue for issue, place in self._logging.issues.items() if needed[place])

    def _heed(self, reason: int) -> None:
        if reason:
            raise Doubt(self._unit.reasons[reason])

    def _run_core(self, who: CoreId, buffers: Buffers) -> Running:
        recording = self._recording
        recording.cores.append(timeline := Timeline(who))
        core = LoggingCore(self._code, recording.launch, who, who.block + 1, buffers, self._start, MAX_STEPS)
        return self._turns(timeline, core, self._arena.new(credits.Follower))

    def _turns(self, timeline: Timeline, core: LoggingCore, follower: int) -> Running:
        for site in core.stops():
            self._read(timeline, follower, core.take_log())
            if isinstance(step := site.step, Signal | Await):
                issue, number = self._logging.signalling[step].stmt, core.state.value(step.id)
                assert isinstance(issue, ExpandedCall)
                if isinstance(step, Signal):
                    self._heed(self._signal(self._ledger, follower, pipe_number(step.pipe)))
                    yield Request(step, number, issue, self._recording.signal(timeline, issue, step, number))
                else:
                    self._recording.awaited(timeline, issue, step, number, (yield Request(step, number, issue)) or [])
                    self._heed(self._awaited(self._ledger, follower, pipe_number(step.pipe)))
            elif site.kind == "refuel":
                yield None
        self._read(timeline, follower, core.take_log())
        timeline.drain("edge", None)

    def _read(self, timeline: Timeline, follower: int, end: int) -> None:
        self._heed(self._follow(self._ledger, follower, self._start, end))
        words, before = tuple(self._log[: (end - self._start) // WORD].tolist()), len(timeline.events)
        sources: list[Any] = self._sources
        at, count, work, order = 0, len(words), timeline.work, timeline.order
        pairs = set()
        while at < count:
            length, opens, prepared, key_end = sources[words[at]]
            if key_end:
                if opens:
                    timeline.open_work = None
                work(prepared, words[at + 1 : at + key_end])
            elif prepared:
                partner = order(prepared, words[at + 1])
                pairs.add((prepared.issue, partner.issue if partner else None))
            at += length
        for issue, other in pairs:
            self._recording.verdicts.pair(issue, other)
        self._recording.count_events(len(timeline.events) - before)
