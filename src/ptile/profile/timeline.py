"""Compiled: turns the records of one core into events, in the order in which it issues them."""

from __future__ import annotations

from typing import cast

from ptile.check.fast import structs
from ptile.check.fast.structs import RecordSite
from ptile.native.heap import allocate
from ptile.native.memos import recall
from ptile.native.subset import NULL, Array
from ptile.profile import credits
from ptile.profile.credits import ALL, S
from ptile.profile.structs import (
    BARS,
    EDGE,
    OPERAND_VALUES,
    PIPES,
    SETS,
    TICKS,
    WAITS,
    WORKS,
    FlagQueue,
    Follower,
    Ledger,
    Lessons,
    Needs,
    Outcome,
    RegionList,
    SentFlag,
    TimedEvent,
)

UNPRICED = "a step has new sizes"


def event_at(ledger: Ledger, number: int) -> TimedEvent:
    return ledger.table[TimedEvent.WORDS * number :]  # type: ignore[no-any-return]


def begin(ledger: Ledger, core: Follower) -> None:
    heap = ledger.heap
    core.clocks, core.lessons = allocate(heap, PIPES * PIPES), allocate(heap, PIPES * PIPES * Lessons.WORDS)
    core.regions = allocate(heap, ledger.memory_count * RegionList.WORDS)
    core.flags, core.barriers = allocate(heap, ledger.flag_count * FlagQueue.WORDS), allocate(heap, 2 * PIPES)
    core.awaits, core.worked, core.earlier = allocate(heap, PIPES), allocate(heap, PIPES), allocate(heap, PIPES)
    core.lasts = allocate(heap, PIPES)
    _add(ledger, core, EDGE, S, 0)


def finish(ledger: Ledger, core: Follower) -> None:
    _drain(ledger, core, EDGE, 0)


def follow(ledger: Ledger, core: Follower, end: int) -> None:
    """Reads on from `ledger.record`. It stops at one that Python has yet to price, and can then be called again."""
    while cast(int, ledger.record) < end:
        source, values = ledger.sources[ledger.record[0]], ledger.record[1:]
        kind = source.kind
        if source.opens:
            core.open_work = 0
        if kind == structs.WORK:
            _work(ledger, core, source, values)
        elif kind == structs.ITEM:
            _add(ledger, core, WORKS, source.pipe, source.number)
            ledger.needed[source.number] = True
        elif kind in (structs.SIGNAL, structs.AWAIT):
            _cross(ledger, core, source, values[0])
        elif kind >= structs.SET:
            _order(ledger, core, source, values[0])
        ledger.record = values[source.length :]


def _add(ledger: Ledger, core: Follower, sort: int, pipe: int, label: int) -> TimedEvent:
    number = core.position = ledger.event_count = ledger.event_count + 1
    event = event_at(ledger, number)
    event.label, event.sort, event.lane, event.done = label, sort, core.first_lane + pipe, -1
    event.previous, event.gate, core.lasts[pipe] = core.lasts[pipe], core.lasts[S], number
    event.busy = 0 if sort in (WORKS, EDGE) else TICKS
    event.needs, core.open_work = NULL if sort == WAITS else ledger.no_needs, number if sort == WORKS else 0
    return event


def _needs(ledger: Ledger, events: Array[int], count: int) -> Needs:
    """Of those that are not 0."""
    needs: Needs = allocate(ledger.heap, Needs.WORDS + count)
    for k in range(count):
        needs.events[needs.need_count], needs.need_count = events[k], needs.need_count + (events[k] != 0)
    needs.untimed = needs.need_count
    return needs


def _wait_for(ledger: Ledger, event: TimedEvent, other: int) -> None:
    needs = event.needs = allocate(ledger.heap, Needs.WORDS + 1)
    needs.need_count, needs.untimed, needs.events[0], event.partner = 1, 1, other, other


def _drain(ledger: Ledger, core: Follower, sort: int, label: int) -> None:
    needs = _needs(ledger, core.lasts, PIPES)
    _add(ledger, core, sort, S, label).needs = needs


def _work(ledger: Ledger, core: Follower, source: RecordSite, values: Array[int]) -> None:
    """The record has the step's sizes as far as `bases_end`, and then its operands."""
    memo = ledger.unpriced = recall(ledger.heap, ledger.outcomes, ledger.record, 1 + source.key_length)
    outcome: Outcome = memo.said
    assert outcome, UNPRICED
    if not core.open_work:
        _add(ledger, core, WORKS, source.pipe, source.number)
    event = event_at(ledger, core.open_work)
    event.head, event.busy = event.head or outcome.head_price, event.busy + outcome.busy_price
    event.tail = max(event.tail, outcome.tail_price)
    for k in range(outcome.accumulators[0]):
        _use_accumulator(ledger, core, event, outcome.accumulators[1 + k])
    if core.use_at >= 0:
        uses = outcome.uses[core.use_at :]
        uses[0], uses[1] = uses[0] or core.open_work, core.open_work
    for k in range((source.length - source.bases_end) // OPERAND_VALUES):
        bounds, operand = values[source.bases_end + OPERAND_VALUES * k :], ledger.operands[source.number][3 * k :]
        if not bounds[3]:
            pipe = event.lane - core.first_lane if operand[0] < ledger.buffer_count else source.pipe
            credits.touch(ledger, core, pipe, operand, bounds)


def _use_accumulator(ledger: Ledger, core: Follower, event: TimedEvent, address: int) -> None:
    """Unit flags order the cube and FIX through the accumulator itself. No source has a negative number."""
    core.earlier[0], core.earlier[1] = -1 - core.first_lane, address
    last = recall(ledger.heap, ledger.outcomes, core.earlier, 2)
    if last.said and event_at(ledger, last.said).lane != event.lane:
        _wait_for(ledger, event, last.said)
    last.said = core.open_work


def _cross(ledger: Ledger, core: Follower, source: RecordSite, number: int) -> None:
    """A signal to other cores, or a wait for one. Any later work may rely on what another core has done."""
    if source.kind == structs.SIGNAL:
        credits.signal(ledger, core, source.pipe)
        ledger.needed[source.number] = True  # syncall's own barrier
    _add(ledger, core, SETS if source.kind == structs.SIGNAL else WAITS, source.pipe, source.number).flag = number
    if source.kind == structs.AWAIT and source.pipe != S:
        core.awaits[source.pipe] = core.position


def _order(ledger: Ledger, core: Follower, source: RecordSite, number: int) -> None:
    kind, label = source.kind, source.number
    if kind == structs.DRAIN:
        _drain(ledger, core, BARS, label)
        credits.barrier(ledger, core, ALL, label)
    elif kind in (structs.BARRIER, structs.FENCE):
        _add(ledger, core, BARS, source.pipe, label)
        credits.barrier(ledger, core, source.pipe, label)
    else:
        assert number >= 0 and number < source.ids, "an id is out of range"
        ledger.needed[label] |= kind in (structs.GET, structs.RELEASE)
        queue: FlagQueue = core.flags[FlagQueue.WORDS * (source.first_flag + number) :]
        is_set = kind in (structs.SET, structs.RELEASE)
        event = _add(ledger, core, SETS if is_set else WAITS, source.pipe if is_set else source.second_pipe, label)
        event.flag, other = number, queue.oldest
        if other and event_at(ledger, other.sent_at).sort != event.sort:
            queue.oldest = other.next
            if is_set:
                _wait_for(ledger, event_at(ledger, other.sent_at), core.position)
            else:
                _wait_for(ledger, event, other.sent_at)
                credits.wait(ledger, core, source.second_pipe, label, other)
        elif kind == structs.GET:  # a token starts free
            event.needs = ledger.no_needs
        else:
            ledger.needed[label] |= not is_set
            _leave_unpaired(ledger, core, queue, source.pipe)


def _leave_unpaired(ledger: Ledger, core: Follower, queue: FlagQueue, pipe: int) -> None:
    sent: SentFlag = allocate(ledger.heap, SentFlag.WORDS + 2 * PIPES)
    sent.sender, sent.sent_at = pipe, core.position
    credits.send(core, pipe, sent)
    if queue.oldest:
        queue.newest.next = sent
    queue.oldest, queue.newest = queue.oldest or sent, sent
