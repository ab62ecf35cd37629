"""Compiled: the rules of `check.races` and `check.scalar_cache`, which apply when a pipe starts a step."""

from __future__ import annotations

from ptile.check.accesses import UNFLUSHED
from ptile.check.fast import asking, clocks, line_cache, shadow
from ptile.check.fast.asking import report, tally
from ptile.check.fast.cells import linked, new
from ptile.check.fast.clocks import follows, follows_deed
from ptile.check.fast.shadow import have_same_bytes
from ptile.check.fast.structs import ASSUMED, LINE, MODES, READ, STAMP, WRITE, Deed, Judge, Link, PipeState
from ptile.check.pipes import NUMBERS
from ptile.machine.enums import Pipe
from ptile.machine.targets import CACHE_LINE
from ptile.native.subset import NULL

_V, _M, _FIX = NUMBERS[Pipe.V], NUMBERS[Pipe.M], NUMBERS[Pipe.FIX]
# Purposes of a look at the accesses that conflict with one
_TEST, _REPORT, _MEET_UNIT_FLAGS, _FIND_STALE, _FIND_TWIN = range(5)


def run(judge: Judge, pipe: PipeState, deeds: Deed) -> None:
    """`Races.run`, and for accesses through the scalar unit's cache `ScalarCache.run`."""
    source, deed, last, before_last = deeds.source, deeds, deeds, NULL
    while deed:
        if deed.is_cached and deed.part.mode != WRITE:
            _look_up(judge, pipe, deed)
        before_last, last, deed = last, deed, deed.following
    slot, judge.step_deeds, judge.twin_deed = clocks.start(pipe, last.part.mode != READ), deeds, NULL
    if _overlaps(pipe):
        _begin_overlap(pipe, last)
    deed = deeds if source.phased else NULL
    while deed:
        if deed.part.in_accumulator and pipe.pipe_number in (_M, _FIX):
            _look(judge, pipe, deed, judge.conflicts[deed.part.mode], _MEET_UNIT_FLAGS)
        deed = deed.following
    if source.twin:
        _look(judge, pipe, last, 1 << WRITE, _FIND_TWIN)
    if deeds.part.mode == LINE:  # a scalar store's element first
        _compare(judge, pipe, last)
    deed = deeds
    while deed:
        _compare(judge, pipe, deed)
        deed = deed.following
    published, deed = clocks.complete(judge, pipe, new(judge, STAMP)) if source.final else NULL, deeds
    while deed:
        deed.slot, deed.tick, deed.published = slot, pipe.last_tick, published
        _remember(judge, pipe, deed)
        deed = deed.following
    if before_last.part.mode == LINE:
        _hold_store(judge, pipe, before_last)


def _look_up(judge: Judge, pipe: PipeState, deed: Deed) -> None:
    """Fetches the lines of an access. What it finds in the cache must have been written before that was fetched."""
    part = deed.part
    for run in range(part.run_count):
        byte, end = deed.first + part.runs[2 * run], deed.first + part.runs[2 * run + 1]
        while byte < end:
            number = byte // CACHE_LINE
            line = judge.line_in_use = line_cache.find(pipe.core.runner, deed.memory, number)
            stop = min(end, (number + 1) * CACHE_LINE)
            if not line:
                line_cache.fetch(judge, pipe, deed, number)
            for k in range(MODES if line and line.fetch is not deed else 0):
                deed.polls = False  # it looks at the cache, and not at memory
                _look_between(judge, pipe, deed, byte, stop, _nth_conflict(judge, deed, k), _FIND_STALE)
            byte = stop


def _hold_store(judge: Judge, pipe: PipeState, lines: Deed) -> None:
    store, part = linked(judge, lines, 0, NULL), lines.part
    lines.tick = lines.following.tick = UNFLUSHED
    for run in range(part.run_count):
        for k in range((part.runs[2 * run + 1] - part.runs[2 * run]) // CACHE_LINE):
            line = line_cache.find(pipe.core.runner, lines.memory, (lines.first + part.runs[2 * run]) // CACHE_LINE + k)
            line.stores, store.value = linked(judge, store, 0, line.stores), store.value + 1


def _nth_conflict(judge: Judge, deed: Deed, k: int) -> int:
    return judge.conflicts[MODES * (1 + deed.part.mode) + k]


def _compare(judge: Judge, pipe: PipeState, deed: Deed) -> None:
    """Findings come mode by mode, as the observer's do, so that the same occurrence of each is the first."""
    for k in range(MODES if _look(judge, pipe, deed, judge.conflicts[deed.part.mode], _TEST) else 0):
        _look(judge, pipe, deed, _nth_conflict(judge, deed, k), _REPORT)


def _look(judge: Judge, pipe: PipeState, deed: Deed, modes: int, purpose: int) -> bool:
    """Goes through the earlier accesses to its bytes in these modes. A test says whether any is to be reported."""
    runs = deed.part.runs
    for run in range(deed.part.run_count if modes else 0):
        if _look_between(judge, pipe, deed, deed.first + runs[2 * run], deed.first + runs[2 * run + 1], modes, purpose):
            return True
    return False


def _look_between(judge: Judge, pipe: PipeState, deed: Deed, byte: int, stop: int, modes: int, purpose: int) -> bool:
    while byte < stop:
        segment = shadow.cut(judge, deed.memory, byte, stop)
        for mode in range(MODES):
            use = segment.uses[mode] if modes >> mode & 1 else NULL
            while use:
                if purpose != _TEST:
                    _consider(judge, pipe, use.held, deed, purpose)
                elif use.held.serial > deed.serial or not _is_ordered(judge, pipe, use.held, deed):
                    return True
                use = use.next
        byte = segment.stop
    return False


def _is_ordered(judge: Judge, pipe: PipeState, old: Deed, deed: Deed) -> bool:
    if follows_deed(judge, pipe, pipe.clock, old) or old.occasion is deed.occasion:
        return True
    if old.owner != pipe.core.base + pipe.own_slot:
        return old.agent is not deed.agent and (old.polls or deed.polls) != 0
    if pipe.in_order or (old.part.is_hidden and deed.part.is_hidden):
        return True
    return _overlaps(pipe) and _excuses(pipe, old, deed, judge.step_deeds)


def _overlaps(pipe: PipeState) -> bool:
    return pipe.pipe_number == _V and not pipe.in_order


def _begin_overlap(pipe: PipeState, last: Deed) -> None:
    """`VectorOverlap.begin`."""
    if last.occasion.serial != pipe.overlap_visit:
        pipe.overlap_visit, pipe.before = last.occasion.serial, pipe.last_tick - 1
        pipe.outlasted = pipe.outlasting
    if last.part.outlasts:
        pipe.outlasting = pipe.before


def _excuses(pipe: PipeState, old: Deed, deed: Deed, other: Deed) -> bool:
    """`VectorOverlap.excuses`. `other` is the first deed of the step."""
    if old.occasion and old.occasion.chained_at and old.occasion.chained_at <= pipe.before:
        return True
    if not old.part.is_long or old.part.mode != WRITE or old.part.is_scratch or deed.part.is_scratch:
        return False
    while other and not (other.part.mode == READ and have_same_bytes(old, other)):
        other = other.following
    if not (other and have_same_bytes(old, deed)):
        return False
    old.occasion.chained_at = old.occasion.chained_at or pipe.before + 1
    return True


def _consider(judge: Judge, pipe: PipeState, old: Deed, deed: Deed, purpose: int) -> None:
    line = judge.line_in_use
    if purpose == _MEET_UNIT_FLAGS:
        if old.published and old.source.pipe == _M + _FIX - pipe.pipe_number:
            clocks.join(judge, pipe, old.published)
    elif purpose == _FIND_TWIN:
        if old.occasion and (_repeats_twin(old, deed) or _repeats_twin(deed, old)) and have_same_bytes(old, deed):
            judge.twin_deed = old
    elif purpose == _FIND_STALE:
        is_done = old.owner != deed.owner and follows_deed(judge, pipe, pipe.clock, old)
        if is_done and not follows_deed(judge, pipe, line.fetched, old):
            memo = tally(judge, asking.STALE, old.source.place, deed.source.place, 0)
            report(judge, memo, deed.occasion, line.fetch, old, deed)
    elif not _is_ordered(judge, pipe, old, deed):
        is_past = _overlaps(pipe) and old.owner == deed.owner and old.tick <= pipe.outlasted
        _report_race(judge, old, deed, is_past and old.part.is_long != 0 and have_same_bytes(old, deed))
    elif old.serial > deed.serial:
        memo = tally(judge, asking.REVERSAL, old.source.place, deed.source.place, 0)
        report(judge, memo, deed.occasion, old, deed, NULL)


def _report_race(judge: Judge, old: Deed, deed: Deed, is_outlasted: bool) -> None:
    assert old.occasion, asking.SUSPECT
    first, second = old if old.serial < deed.serial else deed, deed if old.serial < deed.serial else old
    variety = 2 * (_repeats_twin(first, second) or is_outlasted) + (first.agent is second.agent)
    memo = tally(judge, asking.RACE, first.source.place, second.source.place, variety)
    report(judge, memo, deed.occasion, old, deed, is_outlasted)


def _repeats_twin(first: Deed, second: Deed) -> bool:
    is_twin = first.occasion.source is second.occasion.source and first.agent is not second.agent
    if not (is_twin and first.agent.base == second.agent.base and first.part.mode == WRITE):
        return False
    assert second.changes_nothing != ASSUMED, asking.NEEDS_VALUES
    return second.changes_nothing != 0


def _remember(judge: Judge, pipe: PipeState, deed: Deed) -> None:
    """`History.add`."""
    part, memory, mode = deed.part, deed.memory, deed.part.mode
    twin = linked(judge, judge.twin_deed, 0, NULL) if judge.twin_deed and not deed.following else NULL
    alone, before, after = linked(judge, deed, 0, twin), NULL, NULL
    for run in range(part.run_count):
        byte, stop, previous = deed.first + part.runs[2 * run], deed.first + part.runs[2 * run + 1], NULL
        while byte < stop:
            segment = shadow.cut(judge, memory, byte, stop)
            byte = segment.stop
            if mode != WRITE:
                if segment.uses[mode] is not before or not after:
                    before = segment.uses[mode]
                    rest = _unfollowed(judge, pipe, deed, before)
                    after = linked(judge, deed, 0, rest) if rest else alone
                segment.uses[mode] = after
            elif previous and previous.next is segment and shadow.have_same_contents(previous, segment):
                shadow.absorb_next(memory, previous)
            else:
                for other in range(MODES):
                    segment.uses[other] = alone if other == WRITE else NULL
                previous = segment


def _unfollowed(judge: Judge, pipe: PipeState, deed: Deed, use: Link) -> Link:
    while use:
        old: Deed = use.held
        repeats = old.slot == deed.slot and have_same_bytes(old, deed)
        if deed.polls > old.polls or not (repeats or follows(judge, pipe, pipe.clock, old.slot, old.tick)):
            break
        use = use.next
    return use
