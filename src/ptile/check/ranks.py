"""Communication between ranks: its accesses, and the order that signals and asynchronous copies give."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from ptile.check.accesses import MemoryAccess
from ptile.check.cross_core import SentSignal, report_too_many_blocks
from ptile.check.memories import Memory
from ptile.check.pipes import Queue, Token, Wait
from ptile.check.report import Finding, Findings
from ptile.ir.ranks import AwaitCopies, Communication, Deliver, Far, Notify, Poll
from ptile.ir.steps import ExpandedCall, Mode, Signal
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Pipe, WaitCmp
from ptile.reference.ranks import COMPARISONS, resolve
from ptile.runtime.scheduler import CoreId

if TYPE_CHECKING:
    from ptile.check.watching import CoreWatcher

_TO_ANY_CORE = Signal("all", Pipe.S, -1)


class _Change(NamedTuple):
    """One core's change to a signal word, with the signal that carries its clock.

    `total` is the sum of that core's changes up to this one, and `after` says how many of each core's changes to the
    word its sender had waited for.
    """

    by: int
    total: int
    sent: SentSignal
    after: Mapping[CoreId, int]


class Words:
    """The history of each signal word, from which a wait learns which signals it depends on."""

    def __init__(self) -> None:
        self.unset: set[Hashable] = set()  # those of workspaces that held nothing before their first signal
        self._changes: dict[Hashable, dict[CoreId, list[_Change]]] = defaultdict(lambda: defaultdict(list))
        self._lowered: set[Hashable] = set()  # those that some change has made smaller
        self._awaited: dict[tuple[Hashable, CoreId], Mapping[CoreId, int]] = {}

    def change(self, word: Hashable, by: int, sent: SentSignal) -> None:
        core = sent.visit.core
        own = self._changes[word][core]
        own.append(_Change(by, by + (own[-1].total if own else 0), sent, self._awaited.get((word, core), {})))
        if by < 0:
            self._lowered.add(word)

    def is_announced(self, word: Hashable, core: CoreId) -> bool:
        """Whether all that ever happened to a word is one signal from another core."""
        changes = self._changes[word]
        return core not in changes and sum(map(len, changes.values())) == 1

    def needed(self, word: Hashable, value: int, waiter: CoreId, comparison: WaitCmp, wanted: int) -> list[SentSignal]:
        """The last signal of each core that the wait could not have passed without.

        A wait for one count of three says nothing of any particular sender, though all three may have run by now. But
        without a signal, those that were sent only after waiting for it would be missing too, as at a second barrier.

        If the word only rises and the wait is for a least value, a signal that it needs makes all earlier ones needed
        too. Bisection then finds the last, however far the sender has run ahead.
        """
        history, counts = self._changes[word], dict[CoreId, int]()
        only_rises = comparison in (WaitCmp.GE, WaitCmp.GT) and word not in self._lowered

        def passes_without(core: CoreId, position: int) -> bool:
            """Whether the wait would pass without a core's changes from this position on."""
            changes, passes = history[core], COMPARISONS[comparison]
            without = value - changes[-1].total + changes[position].total - changes[position].by
            later = (_sent_after(other, core, position) for other in history.values() if other is not changes)
            return bool(passes(without, wanted) and passes(without - sum(later), wanted))

        for core, changes in history.items():
            positions = range(len(changes))
            if not passes_without(core, positions[-1]):
                counts[core] = len(changes)
            elif only_rises:
                counts[core] = bisect_left(positions, True, key=partial(passes_without, core))
            else:
                counts[core] = next((k + 1 for k in reversed(positions) if not passes_without(core, k)), 0)
        counts = {core: count for core, count in counts.items() if count}
        self._awaited[word, waiter] = {**self._awaited.get((word, waiter), {}), **counts}
        # Copies, as each wait merges its own set of clocks
        return [replace(history[core][count - 1].sent) for core, count in counts.items()]


def _sent_after(changes: list[_Change], core: CoreId, position: int) -> int:
    """The sum of those changes that followed a wait for the other core's change at this position."""
    return sum(each.by for each in takewhile(lambda each: each.after.get(core, 0) > position, reversed(changes)))


def far_operands(step: Communication) -> list[tuple[Far, Mode]]:
    """The accesses of a step that can race, or that define bytes. A tile among them is used as scratch."""
    staged = isinstance(step, Deliver) and step.pipe != Pipe.SDMA  # its sources were read on MTE2
    adds = step.adds if isinstance(step, Notify) else isinstance(step, Deliver) and step.atomic
    writing: Mode = "add" if adds else "write"
    reads: list[tuple[Far, Mode]] = [] if staged else [(far, "read") for far in step.ends(step.read_fields)]
    return reads + [(far, writing) for far in step.ends(step.written_fields)]


def follow_far(touch: MemoryAccess, findings: Findings) -> None:
    """In a workspace or an output, what communication reads must be defined, and what it writes then is."""
    unit = touch.footprint.unit
    defined, cells = touch.memory.defined.reshape(-1, unit), touch.footprint.cells(unit)
    if touch.mode != "write" and (defined[cells] != 0xFF).any():
        report_undefined_far(touch, findings)
    if touch.mode != "read":
        defined[cells] = 0xFF


def report_undefined_far(touch: MemoryAccess, findings: Findings) -> None:
    message = f"{touch.op} uses bytes of {touch.subject} that were never written"
    finding = Finding("uninitialized", message, [touch.label()], "write them first, or do not mark the array")
    findings.add(("uninitialized", touch.visit.site.key), lambda: finding, touch.visit)


class RankObserver:
    """One core's communication. Signal words are atomic, so accesses to them do not race."""

    def __init__(self, watcher: CoreWatcher) -> None:
        self.watcher, self.watched, self.core = watcher, watcher.watched, watcher.core
        self._copies: dict[int, Token] = {}

    def step(self, issue: ExpandedCall, step: Communication) -> None:
        watcher = self.watcher
        if isinstance(step, Notify):
            self._notify(issue, step)
        elif isinstance(step, AwaitCopies):
            wait = Wait(self._copies[self.core.value(step.event)], watcher.visit, ("an asynchronous copy",))
            watcher.pipes.issue(Pipe.S, Queue.acquire, wait)
        else:
            watcher.communicate(issue, step)
        if isinstance(step, Deliver):
            if watcher.computes(step):
                self.core.execute(step)
            if step.pipe == Pipe.SDMA:
                watcher.pipes.issue(
                    step.pipe, Queue.release, self._copies.setdefault(self.core.value(step.event), Token())
                )

    def rank_of(self, far: Far) -> int | None:
        own = self.watcher.who.rank
        if not isinstance(far.access.space, ArrayParam):
            return own
        resolve(self.core, far)  # refuses a rank that does not exist
        return None if own is None else own + int(self.core.value(far.hop))

    def _word(self, far: Far, offset: int) -> tuple[Memory, int]:
        assert isinstance(far.access.space, ArrayParam)
        memory, origin = self.watched.memories[self.rank_of(far)][far.access.space]
        return memory, origin + self.core.value(far.access.base) + 4 * offset

    def _is_undefined(self, far: Far, offset: int) -> bool:
        memory, start = self._word(far, offset)
        return memory.starts_undefined and self.watcher.has_undefined(memory, start, start + 4)

    def _require_defined(self, step: Poll) -> None:
        """What a workspace held before could end the wait, even if in this run the first signal came before it."""
        far, words, visit = Far(step.words, 0), self.watched.words, self.watcher.visit
        for offset in self.core.place(step.words).offsets().ravel().tolist():
            word = self._word(far, offset)
            if self._is_undefined(far, offset) or (word in words.unset and words.is_announced(word, self.watcher.who)):
                message = f"{step} is tested before it has been reset, so an earlier launch may have left it raised"
                fix = "reset it and let the cores meet before any signal is sent, or pass zeros that are not marked"
                finding = Finding("uninitialized", message, [visit.label("it is tested here")], fix)
                self.watched.findings.add(("uninitialized", visit.site.key), partial(replace, finding), visit)

    def _notify(self, issue: ExpandedCall, step: Notify) -> None:
        window, rank, place = resolve(self.core, step.word)
        if self._is_undefined(step.word, 0):
            self.watched.words.unset.add(self._word(step.word, 0))
        self.watcher.communicate(issue, step)
        before = window.read(rank, place).item()
        watched = self.watched
        if step.target is not None and self.watcher.who.block >= watched.most_blocks:
            report_too_many_blocks(watched.findings, self.watcher.visit, watched.launch.blocks, watched.most_blocks)
        self._flush(step.word, [0])
        self.core.execute(step)
        sent = self.watched.meetings.send(self.watcher.pipes, _TO_ANY_CORE, self.watcher.visit)
        self.watched.words.change(self._word(step.word, 0), window.read(rank, place).item() - before, sent)

    def _flush(self, words: Far, offsets: list[int]) -> None:
        """Every instruction on signals flushes the lines of its words."""
        for memory, start in (self._word(words, offset) for offset in offsets):
            self.watcher.flush_line(memory, start)

    def polled(self, step: Poll) -> None:
        self._flush(Far(step.words, 0), self.core.place(step.words).offsets().ravel().tolist())
        self._require_defined(step)
        if step.target is not None and not self.core.value(step.target):
            return
        place, wanted = self.core.place(step.words), self.core.value(step.value)
        words = zip(place.offsets().ravel().tolist(), place.read().ravel().tolist())
        needed = partial(self.watched.words.needed, waiter=self.watcher.who, comparison=step.comparison, wanted=wanted)
        if signals := [s for offset, value in words for s in needed(self._word(Far(step.words, 0), offset), value)]:
            self.watched.meetings.receive(self.watcher.pipes, step, -1, signals, self.watcher.visit)
