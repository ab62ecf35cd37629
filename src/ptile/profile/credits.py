"""Compiled by `native.subset`: `needless_flags.Purposes`, on the records of a logging program."""

from __future__ import annotations

from typing import cast

from ptile.check.fast import structs
from ptile.check.fast.clocks import PIPES, S
from ptile.check.fast.structs import RecordSite
from ptile.check.pipes import NUMBERS
from ptile.machine.enums import Pipe
from ptile.native.heap import Heap, allocate, copy
from ptile.native.subset import NULL, Array, Struct, Tail
from ptile.profile.needless_flags import MOST_REGIONS
from ptile.profile.timeline import OPERAND_VALUES

_ALL = NUMBERS[Pipe.ALL]
_READS, _EARLIER_READS, _WRITES = 0, PIPES, 2 * PIPES  # where a region's three clocks start


class SentFlag(Struct):
    """A flag that has been set and not yet waited for. `known` has the clock of its pipe, and then that of S."""

    next: SentFlag
    sender: int
    sent_at: int
    known: Tail[int]


class FlagQueue(Struct):
    """The sets of one flag that no wait has taken. `waits_ahead` counts the waits that came before their sets."""

    oldest: SentFlag
    newest: SentFlag
    waits_ahead: int


class Lessons(Struct):
    """How one pipe learned of another's work. Each entry is a position, the place of a wait, and the `SentFlag`."""

    entries: Array[int]
    count: int
    capacity: int


class RegionUse(Struct):
    """A range of one memory, with the positions at which each pipe last read and wrote it."""

    next: RegionUse
    low: int
    high: int
    positions: Tail[int]


class RegionList(Struct):
    """The `RegionUse`s of one memory. Once there are too many, they are merged into one."""

    head: RegionUse
    count: int
    is_merged: int


class Ledger(Struct):
    """The record of which flags and barriers a launch needs. `needed` has a word for each place."""

    heap: Heap
    sources: Array[RecordSite]
    operands: Array[Array[int]]  # of each source: for each operand its memory, its origin there, and whether it writes
    needed: Array[int]
    memory_count: int
    flag_count: int
    in_order_pipes: int


class Follower(Struct):
    """What is known of one core as its log is read.

    `clocks` has a clock for each pipe, and `barriers` the position and place of each pipe's latest.
    """

    position: int
    is_working: int
    clocks: Array[int]
    lessons: Array[int]
    regions: Array[int]
    flags: Array[int]
    barriers: Array[int]
    awaits: Array[int]
    worked: Array[int]
    earlier: Array[int]


STRUCTS = (Heap, RecordSite, SentFlag, FlagQueue, Lessons, RegionUse, RegionList, Ledger, Follower)


def follow(ledger: Ledger, core: Follower, record: Array[int], end: int) -> None:
    while cast(int, record) < end:
        source, values = ledger.sources[record[0]], record[1:]
        core.is_working &= not source.opens
        if source.kind == structs.BEGIN:
            _begin(ledger, core)
        elif source.kind == structs.WORK:
            core.position, core.is_working = core.position + (not core.is_working), True
            operands = ledger.operands[record[0]]
            for k in range((source.length - source.key_length) // OPERAND_VALUES):
                bounds, operand = values[source.key_length + OPERAND_VALUES * k :], operands[3 * k :]
                if not bounds[3]:
                    regions = core.regions[RegionList.WORDS * operand[0] :]
                    region = _region(ledger, core, regions, operand[1] + bounds[0], operand[1] + bounds[1])
                    _touch(ledger, core, source.pipe, regions, region, operand[2])
        elif source.kind != structs.END:
            core.position, core.is_working = core.position + 1, False
            _order(ledger, core, source, values[0])
        record = values[source.length :]


def _begin(ledger: Ledger, core: Follower) -> None:
    heap, core.position = ledger.heap, 1
    core.clocks, core.lessons = allocate(heap, PIPES * PIPES), allocate(heap, PIPES * PIPES * Lessons.WORDS)
    core.regions = allocate(heap, ledger.memory_count * RegionList.WORDS)
    core.flags, core.barriers = allocate(heap, ledger.flag_count * FlagQueue.WORDS), allocate(heap, 2 * _ALL + 2)
    core.awaits, core.worked, core.earlier = allocate(heap, PIPES), allocate(heap, PIPES), allocate(heap, PIPES)


def signal(ledger: Ledger, core: Follower, pipe: int) -> None:
    for other in range(PIPES):
        core.earlier[other] = core.awaits[other] or core.worked[other]
    _depend(ledger, core, pipe)
    core.position, core.is_working = core.position + 1, False


def awaited(ledger: Ledger, core: Follower, pipe: int) -> None:
    core.position, core.is_working = core.position + 1, False
    if pipe != S:
        core.awaits[pipe] = core.position


def _order(ledger: Ledger, core: Follower, source: RecordSite, number: int) -> None:
    kind = source.kind
    if kind in (structs.BARRIER, structs.FENCE, structs.DRAIN):
        pipe = _ALL if kind == structs.DRAIN else source.pipe
        core.barriers[2 * pipe], core.barriers[2 * pipe + 1] = core.position, source.place
        ledger.needed[source.place] |= pipe == S
        return
    assert number >= 0 and number < source.ids, "an id is out of range"
    ledger.needed[source.place] |= kind in (structs.GET, structs.RELEASE)
    queue: FlagQueue = core.flags[FlagQueue.WORDS * (source.first_flag + number) :]
    if kind in (structs.SET, structs.RELEASE):
        _set(ledger, core, queue, source.pipe)
    elif queue.oldest:
        _wait(ledger, core, source.second_pipe, source.place, queue.oldest)
        queue.oldest = queue.oldest.next
    elif kind == structs.WAIT:
        queue.waits_ahead, ledger.needed[source.place] = queue.waits_ahead + 1, True


def _set(ledger: Ledger, core: Follower, queue: FlagQueue, pipe: int) -> None:
    if queue.waits_ahead:
        queue.waits_ahead -= 1
        return
    sent: SentFlag = allocate(ledger.heap, SentFlag.WORDS + 2 * PIPES)
    sent.sender, sent.sent_at = pipe, core.position
    copy(sent.known, core.clocks[PIPES * pipe :], PIPES)
    copy(sent.known[PIPES:], core.clocks[PIPES * S :], PIPES)
    if queue.oldest:
        queue.newest.next = sent
    queue.oldest, queue.newest = queue.oldest or sent, sent


def _wait(ledger: Ledger, core: Follower, pipe: int, place: int, sent: SentFlag) -> None:
    clock = core.clocks[PIPES * pipe :]
    for other in range(PIPES):
        learned = sent.sent_at if other == sent.sender else max(sent.known[other], sent.known[PIPES + other])
        if learned > clock[other]:
            lessons: Lessons = core.lessons[Lessons.WORDS * (PIPES * pipe + other) :]
            if lessons.count == lessons.capacity:
                lessons.capacity = 2 * lessons.count + 1
                entries = allocate(ledger.heap, 3 * lessons.capacity)
                copy(entries, lessons.entries, 3 * lessons.count)
                lessons.entries = entries
            entry, lessons.count = lessons.entries[3 * lessons.count :], lessons.count + 1
            clock[other], entry[0], entry[1], entry[2] = learned, learned, place, sent


def _region(ledger: Ledger, core: Follower, regions: RegionList, low: int, high: int) -> RegionUse:
    if regions.count > MOST_REGIONS:
        whole, other = regions.head, regions.head.next
        while other:
            for k in range(3 * PIPES):
                whole.positions[k] = max(whole.positions[k], other.positions[k])
            other = other.next
        for pipe in range(PIPES):
            whole.positions[_EARLIER_READS + pipe] = min(whole.positions[_READS + pipe], core.position - 1)
        whole.next, regions.count, regions.is_merged = NULL, 1, True
    region = regions.head
    while region and not regions.is_merged and (region.low != low or region.high != high):
        region = region.next
    if not region:
        region = allocate(ledger.heap, RegionUse.WORDS + 3 * PIPES)
        region.next, region.low, region.high, regions.head = regions.head, low, high, region
        regions.count += 1
    return region


def _touch(ledger: Ledger, core: Follower, pipe: int, regions: RegionList, region: RegionUse, writes: int) -> None:
    copy(core.earlier, core.awaits, PIPES)
    other, first = regions.head, _READS if writes else _WRITES
    while other:
        if other is region or (other.low < region.high and region.low < other.high):
            for k in range(3 * PIPES - first):
                if other.positions[first + k] < core.position:
                    core.earlier[k % PIPES] = max(core.earlier[k % PIPES], other.positions[first + k])
        other = other.next
    _depend(ledger, core, pipe)
    core.worked[pipe], own = core.position, region.positions
    if writes:
        own[_WRITES + pipe] = core.position
    elif pipe != S and own[_READS + pipe] < core.position:
        own[_EARLIER_READS + pipe], own[_READS + pipe] = own[_READS + pipe], core.position


def _depend(ledger: Ledger, core: Follower, pipe: int) -> None:
    """The pipe depends on the work in `earlier`."""
    for other in range(PIPES):
        position = core.earlier[other]
        in_order = other == pipe and ledger.in_order_pipes >> pipe & 1
        if position and not in_order and not (other == pipe and _credit_barrier(ledger, core, pipe, position)):
            known, issued_after = core.clocks[PIPES * pipe :], core.clocks[PIPES * S :]
            if max(known[other], issued_after[other]) >= position:
                _credit(ledger, core, pipe if known[other] >= position else S, other, position)
            else:
                _credit_barrier(ledger, core, _ALL, position)


def _credit_barrier(ledger: Ledger, core: Follower, pipe: int, position: int) -> bool:
    follows = core.barriers[2 * pipe] > position
    ledger.needed[core.barriers[2 * pipe + 1]] |= follows
    return follows


def _credit(ledger: Ledger, core: Follower, pipe: int, other: int, position: int) -> None:
    """Credits the chain by which a pipe first learned that the work of another at a position is complete."""
    while True:
        lessons: Lessons = core.lessons[Lessons.WORDS * (PIPES * pipe + other) :]
        low, high = 0, lessons.count - 1
        while low < high:
            if lessons.entries[3 * ((low + high) // 2)] < position:
                low = (low + high) // 2 + 1
            else:
                high = (low + high) // 2
        sent = cast(SentFlag, lessons.entries[3 * low + 2])
        ledger.needed[lessons.entries[3 * low + 1]] = True
        if sent.sender == other:
            break
        pipe = sent.sender if sent.known[other] >= position else S
