"""Compiled: credits each dependence between two instructions to the cheapest thing that orders it.

That is a barrier on their own pipe, else the earliest flags, else a barrier of all pipes. Whatever is never credited
can go, all together. Accesses are compared by the bounds of their bytes, so a doubtful flag counts as needed.
"""

from __future__ import annotations

from typing import cast

from ptile.check.pipes import NUMBERS
from ptile.machine.enums import Pipe
from ptile.native.heap import allocate, copy
from ptile.native.subset import NULL, Array
from ptile.profile.structs import PIPES, Follower, Ledger, Lessons, RegionList, RegionUse, SentFlag

S, ALL = NUMBERS[Pipe.S], NUMBERS[Pipe.ALL]
_MOST_REGIONS = 256  # of one memory; beyond that, it counts as a single region
# Where a region's three clocks start. The last read but one is kept, as work in place hides the last.
_READS, _EARLIER_READS, _WRITES = 0, PIPES, 2 * PIPES


def signal(ledger: Ledger, core: Follower, pipe: int) -> None:
    """Another core may rely on all that this pipe knows to be complete."""
    for other in range(PIPES):
        core.earlier[other] = core.awaits[other] or core.worked[other]
    _depend(ledger, core, pipe)


def barrier(ledger: Ledger, core: Follower, pipe: int, place: int) -> None:
    """One on S completes the flushes of the scalar unit's cache, which are not followed here."""
    core.barriers[2 * pipe], core.barriers[2 * pipe + 1] = core.position, place
    ledger.needed[place] |= pipe == S


def send(core: Follower, pipe: int, sent: SentFlag) -> None:
    copy(sent.known, core.clocks[PIPES * pipe :], PIPES)
    copy(sent.known[PIPES:], core.clocks[PIPES * S :], PIPES)


def wait(ledger: Ledger, core: Follower, pipe: int, place: int, sent: SentFlag) -> None:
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
    if regions.count > _MOST_REGIONS:
        whole, other = regions.first_region, regions.first_region.next
        while other:
            for k in range(3 * PIPES):
                whole.positions[k] = max(whole.positions[k], other.positions[k])
            other = other.next
        for pipe in range(PIPES):
            whole.positions[_EARLIER_READS + pipe] = min(whole.positions[_READS + pipe], core.position - 1)
        whole.next, regions.count, regions.is_merged = NULL, 1, True
    region = regions.first_region
    while region and not regions.is_merged and (region.low != low or region.high != high):
        region = region.next
    if not region:
        region = allocate(ledger.heap, RegionUse.WORDS + 3 * PIPES)
        region.next, region.low, region.high, regions.first_region = regions.first_region, low, high, region
        regions.count += 1
    return region


def touch(ledger: Ledger, core: Follower, pipe: int, operand: Array[int], bounds: Array[int]) -> None:
    regions: RegionList = core.regions[RegionList.WORDS * operand[0] :]
    region, writes = _region(ledger, core, regions, operand[1] + bounds[0], operand[1] + bounds[1]), operand[2]
    copy(core.earlier, core.awaits, PIPES)
    other, first = regions.first_region, _READS if writes else _WRITES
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
                _credit_barrier(ledger, core, ALL, position)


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
