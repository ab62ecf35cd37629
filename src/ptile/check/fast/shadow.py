"""Compiled: a memory as segments, which are cut at the edges of accesses and joined again by writes.

So an access costs by its runs of bytes and its pages, and a launch needs memory by the data that it touches.
"""

from __future__ import annotations

from ptile.check.fast.clocks import follows
from ptile.check.fast.structs import MODES, Judge, JudgedCore, PipeState, Segment, Shadow, Use, Writers
from ptile.native.heap import allocate, clear, copy
from ptile.native.subset import NULL, Array

_PAGE_BITS = 13
_SEGMENT_WORDS = Segment.WORDS + MODES
_SCANNED = 8  # uses at the head of a list, among which a new one looks for those that it can stand for


def new_use(judge: Judge, model: Use) -> Use:
    use = judge.spare_uses
    if use:
        judge.spare_uses = use.next
    else:
        use = allocate(judge.heap, Use.WORDS)
    copy(use, model, Use.WORDS)
    use.next = NULL
    return use


def _drop_use(judge: Judge, use: Use) -> Use:
    """Returns the next."""
    following, use.next, judge.spare_uses = use.next, judge.spare_uses, use
    return following


def forget_uses(judge: Judge, segment: Segment) -> None:
    for mode in range(MODES):
        while segment.uses[mode]:
            segment.uses[mode] = _drop_use(judge, segment.uses[mode])


def remember(judge: Judge, core: JudgedCore, pipe: PipeState, head: Use, new: Use) -> Use:
    """Puts a copy of a use before a list, which is returned.

    Whatever follows the new use also follows those that its pipe does, so they go. Earlier ones of the same slot become
    one, which is excused from a race only as all of them would be.
    """
    first = last = new_use(judge, new)
    summary, use, scanned = NULL, head, 0
    while use and scanned < _SCANNED:
        scanned += 1
        if follows(judge, core, pipe.clock, use.slot, use.tick):
            use = _drop_use(judge, use)
        elif summary and summary.slot == use.slot:
            summary.tick = max(summary.tick, use.tick)
            summary.mark = summary.mark if summary.mark == use.mark else 0
            summary.during = summary.during if summary.during == use.during else 0
            use = _drop_use(judge, use)
        else:
            summary = use if use.owner == new.owner else summary
            last.next, last, use = use, use, use.next
    last.next = use
    return first


def _new_segment(judge: Judge) -> Segment:
    segment = judge.spare_segments
    if not segment:
        return allocate(judge.heap, _SEGMENT_WORDS)  # type: ignore[no-any-return]
    judge.spare_segments = segment.next
    clear(segment, _SEGMENT_WORDS)
    return segment


def _drop_segment(judge: Judge, segment: Segment) -> Segment:
    """Returns the next."""
    forget_uses(judge, segment)
    following, segment.next, judge.spare_segments = segment.next, judge.spare_segments, segment
    return following


def absorb_next(judge: Judge, memory: Shadow, segment: Segment) -> None:
    segment.stop = segment.next.stop
    segment.next, memory.recent = _drop_segment(judge, segment.next), segment


def _split(judge: Judge, segment: Segment, byte: int) -> Segment:
    """Returns the upper part."""
    upper = _new_segment(judge)
    copy(upper, segment, Segment.WORDS)
    segment.next, segment.stop, upper.start = upper, byte, byte
    for mode in range(MODES):
        use = segment.uses[mode]
        if use:
            last = upper.uses[mode] = new_use(judge, use)
            while use.next:
                use = use.next
                last.next = new_use(judge, use)
                last = last.next
    return upper


def _page(judge: Judge, memory: Shadow, number: int) -> Segment:
    if number >= memory.page_count:
        pages: Array[Segment] = allocate(judge.heap, 2 * number + 1)
        copy(pages, memory.pages, memory.page_count)
        memory.pages, memory.page_count = pages, 2 * number + 1
    if not memory.pages[number]:
        segment = memory.pages[number] = _new_segment(judge)
        segment.start, segment.stop = number << _PAGE_BITS, number + 1 << _PAGE_BITS
        segment.undefined, segment.writers = memory.starts_undefined, judge.no_writers
    return memory.pages[number]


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


def reset(judge: Judge, memory: Shadow) -> None:
    memory.recent = NULL
    for number in range(memory.page_count):
        while memory.pages[number]:
            memory.pages[number] = _drop_segment(judge, memory.pages[number])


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
        child = child.next
    if not child:
        child = allocate(judge.heap, Writers.WORDS)
        child.next, child.parent, child.member, writers.children = writers.children, writers, family, child
    return child


def require_defined(judge: Judge, memory: Shadow, runs: Array[int], count: int) -> None:
    for run in range(count):
        byte = runs[2 * run]
        while byte < runs[2 * run + 1]:
            segment = cut(judge, memory, byte, runs[2 * run + 1])
            assert not segment.undefined, "part of an output may be unwritten"
            byte = segment.stop
