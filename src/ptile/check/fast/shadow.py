"""Compiled: a memory as segments, which are cut at the edges of accesses and joined again by writes.

So an access costs by its runs of bytes and its pages, and a launch needs memory by the data that it touches.
"""

from __future__ import annotations

from ptile.check.fast.cells import clone, new
from ptile.check.fast.structs import MODES, SEGMENT, Deed, Judge, Segment, Shadow, Writers
from ptile.native.heap import allocate, clear, copy
from ptile.native.subset import NULL, Array

_PAGE_BITS = 13
DEFINED, SPOILT = MODES, MODES + 1  # beside the modes of access, what `find_runs` can look for


def _split(judge: Judge, segment: Segment, byte: int) -> Segment:
    """Returns the upper part."""
    upper: Segment = clone(judge, SEGMENT, segment)
    segment.next, segment.stop, upper.start = upper, byte, byte
    return upper


def _page(judge: Judge, memory: Shadow, number: int) -> Segment:
    if number >= memory.page_count:
        pages: Array[Segment] = allocate(judge.heap, 2 * number + 1)
        copy(pages, memory.pages, memory.page_count)
        memory.pages, memory.page_count = pages, 2 * number + 1
    if not memory.pages[number]:
        segment = memory.pages[number] = new(judge, SEGMENT)
        segment.start, segment.stop = number << _PAGE_BITS, number + 1 << _PAGE_BITS
        segment.writers = judge.no_writers
        _begin_blank(judge, memory, segment)
    return memory.pages[number]


def _begin_blank(judge: Judge, memory: Shadow, segment: Segment) -> None:
    """A byte is undefined if an odd number of the edges of the blanks lie at or below it."""
    edge, high = 0, 2 * memory.blank_count
    while edge < high:
        if memory.blanks[(edge + high) // 2] <= segment.start:
            edge = (edge + high) // 2 + 1
        else:
            high = (edge + high) // 2
    segment.undefined = edge & 1
    while edge < 2 * memory.blank_count and memory.blanks[edge] < segment.stop:
        segment, edge = _split(judge, segment, memory.blanks[edge]), edge + 1
        segment.undefined = edge & 1


def cut(judge: Judge, memory: Shadow, start: int, stop: int) -> Segment:
    """The segment that starts at a byte, and ends at `stop` or before."""
    segment = memory.recent
    if not (segment and segment.start <= start and segment.start >> _PAGE_BITS == start >> _PAGE_BITS):
        segment = _page(judge, memory, start >> _PAGE_BITS)
    while segment.stop <= start:
        segment = segment.next
    if segment.start < start:
        segment = _split(judge, segment, start)
    if segment.stop > stop:
        _split(judge, segment, stop)
    memory.recent = segment
    return segment


def absorb_next(memory: Shadow, segment: Segment) -> None:
    segment.stop, segment.next, memory.recent = segment.next.stop, segment.next.next, segment


def have_same_contents(a: Segment, b: Segment) -> bool:
    return a.write is b.write and a.undefined == b.undefined and a.writers is b.writers


def have_same_bytes(a: Deed, b: Deed) -> bool:
    return a.first == b.first and a.part.fingerprint == b.part.fingerprint and a.part.fingerprint != 0


def reset(memory: Shadow) -> None:
    memory.recent = NULL
    clear(memory.pages, memory.page_count)


def includes(writers: Writers, family: int) -> bool:
    while writers and writers.member != family:
        writers = writers.parent
    return writers is not NULL


def including(judge: Judge, writers: Writers, family: int) -> Writers:
    """Each set is made once. The empty one has the member 0, which is the family of what is no tile."""
    if includes(writers, family):
        return writers
    child = writers.children
    while child and child.member != family:
        child = child.sibling
    if not child:
        child = allocate(judge.heap, Writers.WORDS)
        child.sibling, child.parent, child.member, writers.children = writers.children, writers, family, child
    return child


def find_runs(judge: Judge, memory: Shadow, wanted: int) -> None:
    """Counts the runs of bytes that have a use in a mode, or that a write has left defined or spoilt.

    Their starts and stops go to `found_runs`, unless that is null.
    """
    judge.found_count, end = 0, -1
    for number in range(memory.page_count):
        segment = memory.pages[number]
        while segment:
            if segment.uses[wanted] if wanted < MODES else segment.write and segment.undefined == wanted - DEFINED:
                judge.found_count += segment.start != end
                if judge.found_runs:
                    run = judge.found_runs[2 * judge.found_count - 2 :]
                    run[0], run[1] = run[0] if segment.start == end else segment.start, segment.stop
                end = segment.stop
            segment = segment.next
