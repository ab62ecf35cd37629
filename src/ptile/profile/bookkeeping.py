"""Hands a launch's records to the compiled timeline, prices them, and has the events timed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from ptile.check.fast.structs import RecordSite
from ptile.check.memories import Memories
from ptile.check.pipes import NUMBERS
from ptile.errors import PtileError
from ptile.ir.steps import Order
from ptile.ir.tensor import ArrayParam
from ptile.isa.control.sync import BUFFER_TOKENS
from ptile.machine.targets import EVENT_IDS, Target
from ptile.native import heap, memos
from ptile.native.subset import WORD, Arena, CompiledFunctions, view, words_at
from ptile.profile import structs, timeline, timing
from ptile.profile.events import ROW, BufferUse, Events, Numbers, groups
from ptile.profile.needless_flags import Verdicts
from ptile.profile.records import PricedStep, ProfileLogging
from ptile.profile.structs import PIPES, TICKS
from ptile.runtime.scheduler import CoreId

MAX_EVENTS = 10_000_000
_CORES_OF_A_BLOCK = 3
_GROWTH = 32


class CompiledTimeline:
    """The profiler's compiled functions, which build the events and time them.

    Each returns 0, or the position of a reason.
    """

    def __init__(self) -> None:
        entries = timeline.begin, timeline.follow, timeline.finish, timing.simulate, timing.trace, heap.free_all
        unit = CompiledFunctions(entries, structs.STRUCTS)
        self.reasons = unit.reasons
        self.begin, self.follow, self.finish, self.simulate, self.trace, self.free = (unit[each] for each in entries)


_compiled = cache(CompiledTimeline)


class Books:
    """The table of a launch's events, which grows as the cores' logs are read.

    A core is known by its place in `cores`. `edges` has its first and last.
    """

    def __init__(self, logging: ProfileLogging, memories: Memories, target: Target) -> None:
        self._logging, self._code, self._arena = logging, _compiled(), Arena()
        self.cores: list[CoreId] = []
        self.edges: list[list[int]] = []
        self._followers: list[int] = []
        self._priced: list[tuple[PricedStep, int]] = []  # each with the address of its uses
        self._signals: dict[int, list[int]] = {}
        self._meetings: dict[int, int] = {}  # the address of their needs, by their first signal
        self._rows = np.zeros(1, ROW)
        new, words, numbers = self._arena.new, self._arena.words, range(len(logging.sources))
        self._address = new(
            structs.Ledger,
            heap=new(heap.Heap),
            sources=words([new(RecordSite, **source.fields) for source in logging.sources]),
            operands=words([words(self._operands(k, memories)) if k in logging.work else 0 for k in numbers]),
            needed=self._arena.zeros(len(numbers)),
            memory_count=len(logging.spaces),
            buffer_count=len(logging.buffers),
            flag_count=BUFFER_TOKENS + EVENT_IDS * len(logging.flags),
            in_order_pipes=sum(1 << NUMBERS[pipe] for pipe in target.in_order),
            outcomes=self._arena.zeros(memos.BUCKETS),
            no_needs=new(structs.Needs),
        )
        self._ledger = view(structs.Ledger, self._address)

    def _operands(self, number: int, memories: Memories) -> list[int]:
        first: Mapping[object, ArrayParam] = {memory: param for param, (memory, _) in memories.items()}
        words = []
        for access, mode in self._logging.work[number].operands:
            memory, origin = memories[access.space] if isinstance(access.space, ArrayParam) else (None, 0)
            words += [self._logging.spaces[first.get(memory, access.space)], origin, mode != "read"]
        return words

    def close(self) -> None:
        self._code.free(self._ledger.heap)

    @property
    def event_count(self) -> int:
        return int(self._ledger.event_count)

    def _make_room(self, count: int) -> None:
        """The table's pages come as they are touched."""
        if (used := self.event_count + 1) > MAX_EVENTS:
            raise PtileError("limit", f"the run has more than {MAX_EVENTS} events", "profile a smaller size")
        if used + count > len(self._rows):
            old, self._rows = self._rows, np.zeros(min(_GROWTH * (used + count), MAX_EVENTS + count), ROW)
            self._rows[:used].view(np.int64)[...] = old[:used].view(np.int64)
            self._ledger.table = self._rows.ctypes.data

    def _heed(self, reason: int) -> None:
        if reason:
            raise PtileError(
                "limit", f"the run cannot be profiled: {self._code.reasons[reason]}", "profile a smaller size"
            )

    def begin(self, who: CoreId) -> int:
        self._make_room(1)
        use_at = -1 if who.block else 2 * who.number
        self._followers.append(self._arena.new(structs.Follower, first_lane=PIPES * len(self.cores), use_at=use_at))
        self._heed(self._code.begin(self._address, self._followers[-1]))
        self.cores.append(who)
        self.edges.append([self.event_count])
        return len(self.cores) - 1

    def finish(self, core: int) -> None:
        self._make_room(1)
        self._heed(self._code.finish(self._address, self._followers[core]))
        self.edges[core].append(self.event_count)

    def read(self, core: int, start: int, end: int) -> None:
        """Takes the records that lie between two addresses."""
        self._make_room((end - start) // WORD)
        self._ledger.record = start
        while (
            self._code.reasons[reason := self._code.follow(self._address, self._followers[core], end)]
            == timeline.UNPRICED
        ):
            self._price()
        self._heed(reason)

    def _price(self) -> None:
        work = self._logging.work[words_at(self._ledger.record, 1)[0]]
        step, uses = (
            work.priced(words_at(self._ledger.record, 1 + work.key_length)[1:]),
            self._arena.zeros(2 * _CORES_OF_A_BLOCK),
        )
        prices = dict(zip(("head_price", "busy_price", "tail_price"), (round(each * TICKS) for each in step.price)))
        accumulators = self._arena.words([len(step.accumulators), *step.accumulators])
        outcome = self._arena.new(structs.Outcome, uses=uses, accumulators=accumulators, **prices)
        view(memos.Memo, self._ledger.unpriced).said = outcome
        self._priced.append((step, uses))

    def take_signals(self, signals: list[int]) -> None:
        """The latest event is a wait, which these have ended. Many cores that meet share their list of needs."""
        wait = self.event_count
        self._signals[wait] = signals
        if len(signals) <= _CORES_OF_A_BLOCK:
            self.require(wait, signals)
        elif signals[0] in self._meetings:
            self._rows["needs"][wait] = self._meetings[signals[0]]
        else:
            self._meetings[signals[0]] = self.require(wait, signals)

    def require(self, number: int, others: Sequence[int]) -> int:
        needs = self._arena.new(structs.Needs, others, need_count=len(others), untimed=len(others))
        self._rows["needs"][number] = needs
        return needs

    def timed(self) -> tuple[Events, Numbers]:
        """The events, and for each core and pipe 1 more than the ticks for which it works, if it does."""
        ledger, (totals, covered) = self._ledger, np.zeros((2, len(self.cores), PIPES), np.int64)
        ledger.totals, ledger.covered = totals.ctypes.data, covered.ctypes.data
        events = Events(self._rows[: self.event_count + 1], self._logging.sources, self.cores, self._signals)
        if self._code.simulate(self._address):
            issue = events.source(ledger.stuck).issue
            assert issue
            message = f"pipe {events.pipe(ledger.stuck)} would wait here for ever, so the kernel has no running time"
            raise PtileError("deadlock", message, "run check(), which says what each pipe awaits", issue.location)
        for wait, signals in self._signals.items():
            if len(signals) > _CORES_OF_A_BLOCK:
                signals = self._signals[wait] = [view(structs.Needs, int(self._rows["needs"][wait])).last]
            self._rows["partner"][wait] = signals[0] if signals else 0
        return events, totals

    def critical_path(self) -> Numbers:
        """The chain of causes from the event that is done last back to the first."""
        ends, path = np.array([edges[-1] for edges in self.edges]), np.zeros(self.event_count + 1, np.int64)
        self._code.trace(self._address, int(ends[self._rows["done"][ends].argmax()]), path.ctypes.data)
        return path[: np.count_nonzero(path)]

    def verdicts(self, events: Events) -> Verdicts:
        verdicts, sources, labels = Verdicts(), self._logging.sources, events.rows["label"].copy()
        needed = words_at(self._ledger.needed, len(sources))
        verdicts.needed.update(source.issue for source, is_needed in zip(sources, needed) if is_needed and source.issue)
        partners = labels[events.rows["partner"]]
        for first in groups(labels, partners)[0]:
            own, other = sources[labels[first]], sources[partners[first]]
            if own.issue and isinstance(own.step, Order):
                verdicts.pair(own.issue, other.issue)
        return verdicts

    def buffer_uses(self) -> dict[CoreId, dict[tuple[str, int], list[BufferUse]]]:
        """For each core of the first block, by buffer and tile."""
        found: dict[CoreId, dict[tuple[str, int], list[BufferUse]]] = {}
        for who in (who for who in self.cores if not who.block):
            found[who] = defaultdict(list)
            spans = [(words_at(uses + 2 * WORD * who.number, 2)[:], step) for step, uses in self._priced]
            for (first, last), step in sorted((each for each in spans if each[0][0]), key=lambda each: each[0][0]):
                for space, tile, low, high in step.tiles:
                    uses = found[who][space, tile]
                    if not (use := next((use for use in uses if use.low <= high and low <= use.high), None)):
                        uses.append(use := BufferUse(low, high, first, last))
                    use.low, use.high, use.last = min(use.low, low), max(use.high, high), max(use.last, last)
        return found
