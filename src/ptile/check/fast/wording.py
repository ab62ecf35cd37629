"""Words what the judge finds. It rebuilds the few objects that a finding cites, for the observer's code."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

from ptile.check.accesses import MemoryAccess, Visit
from ptile.check.causes import FLAG, Journal, JournalEntry
from ptile.check.contents import Contents, Origin
from ptile.check.cross_core import (
    Meetings,
    SentSignal,
    awaited_flag,
    report_deadlock,
    report_overflow,
    report_too_many_blocks,
)
from ptile.check.fast import asking, structs
from ptile.check.fast.ordering import CROSS_CORE, IDS
from ptile.check.fast.plans import report_overlaps
from ptile.check.fast.queues import CALL
from ptile.check.fast.recording import Doubt, LogSource
from ptile.check.fifos import require_credits
from ptile.check.flags import Flags
from ptile.check.handover import report_disagreement
from ptile.check.pipes import Clock, Pipes, Queue, Token, Wait
from ptile.check.races import Races, Record, StepAccesses
from ptile.check.ranks import report_undefined_far
from ptile.check.report import Finding, Findings
from ptile.check.scalar_cache import ScalarCache, within
from ptile.ir.steps import Await, Order, Signal
from ptile.machine.enums import Pipe
from ptile.native.memos import Memo
from ptile.native.subset import WORD, Struct, view, words_at
from ptile.reference.core import CoreState
from ptile.runtime.buffers import Buffers
from ptile.runtime.scheduler import CoreId, CrossCoreFlag

if TYPE_CHECKING:
    from ptile.check.fast.runner import Judging

_PIPES = list(Pipe)
_ACTIONS: dict[int, Any] = {structs.WORK: "work", structs.SET: "set", structs.WAIT: "wait"}
_ACTIONS |= {structs.SIGNAL: "signal", structs.AWAIT: "await"}


class Suspect(Exception):
    """A coarse pass cannot vouch for the launch."""


class NeedsValues(Doubt):
    """A finding depends on values that the logging programs do not compute."""


class KeyedFindings(Findings):
    """Remembers the key of the `latest` finding. Unless it `words` them, any finding is only a suspicion."""

    def __init__(self, words: bool, stop_at_error: bool = False) -> None:
        super().__init__(stop_at_error)
        self.words = words
        self.latest: Hashable = None

    def add(self, key: Hashable, describe: Callable[[], Finding], occasion: object = None) -> None:
        if not self.words:
            raise Suspect
        self.latest = key
        super().add(key, describe, occasion)


class _Unheeded:
    """Stands in for the pipes of a core whose flags are only replayed."""

    def issue(self, *_: object) -> None:
        pass


def _links(chain: int) -> Iterator[Any]:
    return cells_from(chain and view(structs.Chain, chain).oldest)


def cells_from(address: int, kind: type[Struct] = structs.Link) -> Iterator[Any]:
    while address:
        yield (cell := view(kind, address))
        address = cell.next


def deeds_from(address: int) -> Iterator[int]:
    """Those of one step."""
    while address:
        yield address
        address = view(structs.Deed, address).following


def _tail(kind: type[Struct], address: int, count: int) -> list[int]:
    return list(words_at(address + WORD * kind.WORDS, count))


class Wording:
    """Serves the requests of one judge that concern findings. Its methods take the addresses of the judge's cells."""

    def __init__(self, judging: Judging, findings: KeyedFindings) -> None:
        self._judging, self._logging, self.findings = judging, judging.kernel.logging, findings
        self._races = Races(judging.shared.launch.program.target, findings)
        self._contents = Contents(CoreState({}, Buffers(), {}), {}, findings)
        self._memos: dict[Hashable, list[Any]] = defaultdict(list)  # by the observer's key
        self._visits: dict[int, Visit] = {}  # for as long as one request lasts
        self._mismatched: set[int] = set()  # blocks
        self._left: list[tuple[int, CrossCoreFlag, list[list[SentSignal]]]] = []

    # The observer's objects

    def _source(self, address: int) -> LogSource:
        return self._logging.sources[int(view(structs.RecordSite, address).number)]

    def _who(self, address: int) -> CoreId:
        core = view(structs.JudgedCore, address)
        judging = self._judging
        rank, block = divmod(core.base // judging.state.slots, judging.state.block_count)
        return judging.kernel.schedule.cores(block, rank if rank in judging.shared.ranks else None)[int(core.position)]

    def _visit(self, address: int) -> Visit:
        occasion = view(structs.Occasion, address)
        if occasion.serial not in self._visits:
            source, indices, trip = self._source(occasion.source), [], occasion.trip
            stmt = source.issue or source.steered
            assert stmt
            while trip:
                indices.append((trip := view(structs.Trip, trip)).index)
                trip = trip.outer
            site = self._logging.sites[stmt]
            iteration = indices[::-1][: len(site.loops)]
            visit = Visit(site, self._who(occasion.core), iteration, occasion.earlier, occasion.item)
            self._visits[occasion.serial] = visit
        return self._visits[occasion.serial]

    def _access(self, address: int) -> MemoryAccess:
        deed = view(structs.Deed, address)
        touch = self._judging.plans[deed.plan].touch(deed.part)
        memory, rank = self._judging.memories.get(deed.memory, (touch.access.space, None))
        return replace(
            touch,
            visit=self._visit(deed.occasion),
            memory=memory,
            on_rank=rank if view(structs.RecordSite, deed.source).communication else None,
            origin=self._judging.origins.get(touch.access.space, 0),
            footprint=touch.footprint._replace(start=deed.first),
            changes_nothing=bool(deed.changes_nothing),
            tick=deed.tick,
        )

    def _journal(self, core: int) -> Journal:
        journal, entries = Journal(), {}

        def entry_at(address: int) -> JournalEntry:
            if address not in entries:
                entry = view(structs.Noted, address)
                source = self._source(entry.source)
                kind = source.fields["kind"]
                pipe = source.fields["second_pipe" if kind == structs.WAIT else "pipe"]
                pipe = entry.flag if kind == structs.WORK else pipe
                entries[address] = JournalEntry(_ACTIONS[kind], _PIPES[pipe], self._visit(entry.occasion), entry.time)
                if isinstance(source.step, Order):
                    entries[address].flag = source.step.pipes[0], source.step.pipes[1], entry.flag
                entries[address].partner = entry_at(entry.partner) if entry.partner else None
                entries[address].signals = tuple(self._visit(self._entry(s).occasion) for s in _links(entry.signals))
            return entries[address]

        journal.entries.extend(entry_at(link.held) for link in _links(view(structs.JudgedCore, core).journal))
        return journal

    @staticmethod
    def _entry(link: Any) -> Any:
        """That of the stamp that a link holds."""
        return view(structs.Noted, view(structs.Stamp, link.held).entry)

    def _flags(self, core: int) -> Flags:
        """The core's flags as they stand, from a replay of the sets, waits and tokens that are pending."""
        flags = Flags(cast(Pipes, _Unheeded()), Journal(), Findings())
        replayed: list[tuple[int, Any]] = []
        names = {first: pipes for pipes, first in self._logging.flags.items()}
        channels = cells_from(view(structs.JudgedCore, core).channels, structs.Chain)
        for channel in sorted((each for each in channels if 0 <= each.label < CROSS_CORE), key=lambda each: each.since):
            entries = [self._entry(link) for link in cells_from(channel.oldest) if link.held]
            pairs = {(a.source, b.source): (a, b) for a, b in pairwise(entries)}  # one of each that may be reported
            kept = {entry.time: entry for pair in (*pairs.values(), entries[:1], entries[-1:]) for entry in pair}
            replayed += kept.items()
            if channel.since:
                first = max(first for first in names if first <= channel.label)
                flags.mention((names[first][0], names[first][1], channel.label - first))
        for _, entry in sorted(replayed, key=lambda pair: pair[0]):
            step = self._source(entry.source).step
            assert isinstance(step, Order)
            flags.order(step, entry.flag, self._visit(entry.occasion))
        flags.findings = self.findings
        return flags

    def visit(self, occasion: int) -> Visit:
        self._visits.clear()
        return self._visit(occasion)

    def access(self, deed: int) -> MemoryAccess:
        self._visits.clear()
        return self._access(deed)

    # Requests

    def word(self, memo: int, finding: int) -> bool:
        self._visits.clear()
        getattr(self, f"_{asking.FINDINGS[finding]}")(*words_at(self._judging.state.request, asking.REQUEST_WORDS)[3:])
        self._memos[self.findings.latest].append(view(Memo, memo))
        return True

    def finish(self, core: int, _: int) -> None:
        """A mismatch takes the place of other findings, which start afresh if they come again."""
        self._visits.clear()
        (flags := self._flags(core)).finish()
        if flags.is_mismatched:
            self._mismatched.add(view(structs.JudgedCore, core).block)
        for key in self._memos.keys() - self.findings.by_key.keys():
            for memo in self._memos.pop(key):
                memo.said = memo.repeats = 0

    def retire(self, address: int, _: int) -> None:
        """`Checker.retire`."""
        self._visits.clear()
        block, state = view(structs.JudgedBlock, address), self._judging.state
        cores = _tail(structs.JudgedBlock, address, state.core_count)
        for last in reversed(list(cells_from(block.pushes))) if state.counts_credits else ():
            runners = {self._who(core): view(structs.Runner, view(structs.JudgedCore, core).runner) for core in cores}
            credits = {who: words_at(runner.credits, last.value + 1)[last.value] for who, runner in runners.items()}
            if last.held:
                require_credits(self._visit(last.held), credits, self.findings)
        if not state.joins_blocks:
            self._report_blocked([address], [])
            self._note_left_over(address)
            self._mismatched.discard(address)

    # The end of a pass

    def _blocks(self) -> list[int]:
        """Those that still have a berth."""
        blocks, berth = [], self._judging.state.berths
        while berth:
            runner = view(structs.Runner, words_at(view(structs.Berth, berth).runners, 1)[0])
            blocks += [view(structs.JudgedCore, runner.judged).block] if runner.judged else []
            berth = view(structs.Berth, berth).next_berth
        return sorted(blocks, key=lambda block: view(structs.JudgedBlock, block).block_number)

    def report_blocked(self, notes: list[str]) -> None:
        self._visits.clear()
        self._report_blocked([each for each in self._blocks() if not view(structs.JudgedBlock, each).is_retired], notes)

    def report_left_over(self) -> None:
        for block in self._blocks() if self._judging.state.joins_blocks else ():
            self._note_left_over(block)
        left: Any = {flag: counts for _, flag, counts in sorted(self._left, key=lambda each: each[0])}
        Meetings(0, self.findings).left_over(left)

    def count_repeats(self) -> None:
        for key, memos in self._memos.items():
            if key in self.findings.by_key:
                self.findings.by_key[key].count += sum(memo.repeats for memo in memos)

    def require_certainty(self) -> None:
        """Before undefined bytes are reported."""
        if self._judging.needs_values:
            raise NeedsValues(asking.NEEDS_VALUES)

    def _cores(self, block: int) -> list[int]:
        return _tail(structs.JudgedBlock, block, self._judging.state.core_count)

    def _report_blocked(self, blocks: list[int], notes: list[str]) -> None:
        queues = []
        for block in (b for b in blocks if view(structs.JudgedBlock, b).blocked and b not in self._mismatched):
            if not self.findings.words:
                raise Suspect
            pipes = (
                link.held for core in self._cores(block) for link in _links(view(structs.JudgedCore, core).used_pipes)
            )
            queues += [self._queue(pipe) for pipe in pipes if view(structs.PipeState, pipe).waiting]
        if queues:
            report_deadlock(self.findings, queues, notes)

    def _queue(self, address: int) -> Queue:
        """A pipe that waits."""
        pipe = view(structs.PipeState, address)
        job = view(structs.PipeJob, pipe.waiting)
        if job.action == CALL:
            return self._judging.calls.queue(job.detail, address)
        queue = Queue(_PIPES[pipe.pipe_number], 0, 0, Clock([]), deque())
        queue.waiting = Wait(Token(), self._visit(job.occasion), self._awaited(job))
        return queue

    def _awaited(self, job: Any) -> tuple[Any, ...]:
        step = self._source(job.source).step
        if isinstance(step, Await):
            return awaited_flag(step, job.detail % IDS)
        assert isinstance(step, Order)
        if step.pipes[0] is Pipe.ALL:
            return "pipe {} to drain", _PIPES[job.detail]
        return (FLAG, *step.pipes, job.detail) if len(step.pipes) == 2 else ("buffer token {}", job.detail)

    def _note_left_over(self, block: int) -> None:
        for core in self._cores(block) if view(structs.JudgedBlock, block).unclaimed else ():
            for channel in cells_from(view(structs.JudgedCore, core).channels, structs.Chain):
                if channel.count and CROSS_CORE <= channel.label < CROSS_CORE + 2 * IDS:
                    last = view(structs.Link, view(structs.Chain, view(structs.Link, channel.newest).held).newest)
                    step = self._logging.sources[last.value].step
                    assert isinstance(step, Signal)
                    if step.credit:
                        continue
                    if not self.findings.words:
                        raise Suspect
                    sent = SentSignal(Token(), self._visit(self._entry(last).occasion), step, 0)
                    from_peer, number = divmod(channel.label - CROSS_CORE, IDS)
                    flag = CrossCoreFlag(self._who(core), bool(from_peer), number)
                    self._left.append((channel.since, flag, [[sent]] * channel.count))

    # Findings, by their names in `asking.FINDINGS`

    def _race(self, old: int, new: int, is_outlasted: int) -> None:
        deeds = view(structs.Deed, old), view(structs.Deed, new)
        cores = {deed.agent: view(structs.JudgedCore, deed.agent) for deed in deeds}
        running = (address for address, core in cores.items() if not view(structs.JudgedBlock, core.block).is_retired)
        self._races.journals = {self._who(core): self._journal(core) for core in running}
        work = StepAccesses([], deeds[1].serial, self._flags(deeds[1].agent).free_id)
        self._races.report(
            Record(self._access(old), deeds[0].serial, None), self._access(new), work, bool(is_outlasted)
        )

    def _reversal(self, old: int, new: int, _: int) -> None:
        self._races.report_reversal(self._access(old), self._access(new))

    def _stale(self, fetch: int, write: int, deed: int) -> None:
        runner = view(structs.Runner, view(structs.JudgedCore, view(structs.Deed, deed).agent).runner)
        lines = (
            line
            for first in words_at(runner.lines, runner.bucket_count)
            for line in cells_from(first, structs.CachedLine)
        )
        touch = within(self._access(deed), [line.line_number for line in lines if line.fetch == fetch])
        ScalarCache(self._races).report_stale(self._access(fetch), self._access(write), touch)

    def _clobber(self, write: int, read: int, _: int) -> None:
        self._contents.report_clobber(self._access(write), self._access(read))

    def _misread(self, write: int, read: int, _: int) -> None:
        deeds = view(structs.Deed, write), view(structs.Deed, read)
        written, wanted = (self._judging.plans[deed.plan].arrangement(deed.part) for deed in deeds)
        assert written and wanted
        report_disagreement(self.findings, self._access(write), written, self._access(read), wanted)

    def _undefined(self, address: int, sink: int, answer: int) -> None:
        self.require_certainty()
        taint = view(structs.Taint, address)
        origin = Origin(self._access(taint.reading), self._access(taint.spoiler) if taint.spoiler else None)
        if answer:
            mask = self._judging.answers[answer].outputs[view(structs.Deed, sink).part]
            self._contents.report_output(self._access(sink), origin, mask)
        elif self._source(self._judging.state.present).steered:
            self._contents.report_steering(origin, self._visit(sink))
        else:
            self._contents.report_undefined(origin, self._visit(sink), "an index")

    def _overlap(self, deed: int, *_: int) -> None:
        report_overlaps(self._judging.record(), list(map(self._access, deeds_from(deed))), self.findings)

    def _flag(self, core: int, source: int, number: int) -> None:
        step = self._source(source).step
        assert isinstance(step, Order)
        self._flags(core).order(step, number, self._visit(view(structs.JudgedCore, core).occasion))

    def _crowd(self, occasion: int, *_: int) -> None:
        state = self._judging.state
        report_too_many_blocks(self.findings, self._visit(occasion), state.block_count, state.most_blocks)

    def _overflow(self, signal: int, wait: int, _: int) -> None:
        job, sender = view(structs.PipeJob, wait), self._visit(view(structs.Noted, signal).occasion)
        report_overflow(self.findings, sender, self._visit(job.occasion), self._awaited(job))

    def _far(self, deed: int, *_: int) -> None:
        report_undefined_far(self._access(deed), self.findings)
