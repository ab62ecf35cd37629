"""Compiled: a memory as segments, which are cut at the edges of accesses and joined again by writes.

So an access costs by its runs of bytes and its pages, and a launch needs memory by the data that it touches.
"""

from __future__ import annotations

from typing import Any, cast

from ptile.check.fast.cells import clone, new
from ptile.check.fast.structs import MODES, RECENT_PAGES, SEGMENT, STRIPS, Deed, Judge, Segment, Shadow, Writers
from ptile.native.heap import allocate, clear, copy
from ptile.native.subset import NULL, WORD, Array, calloc, free

_PAGE_BITS = 13
PAGE, _STOP_BITS = 1 << _PAGE_BITS, _PAGE_BITS + 1
_STRIP_BITS, _SCATTER = 7, 1021
_FEW_STEPS = 3  # along a page's list, which cost less than a look at the strips
_SEARCHED = 16  # of the latest styles, for one that fits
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
    if is_folded(memory.pages[number]):
        _unfold(judge, memory, number)
    elif not memory.pages[number]:
        segment = memory.pages[number] = new(judge, SEGMENT)
        segment.start, segment.stop = number << _PAGE_BITS, number + 1 << _PAGE_BITS
        segment.writers = judge.no_writers
        _begin_blank(judge, memory, segment)
    return memory.pages[number]


def is_folded(page: Segment) -> bool:
    return cast(int, page) & 1 != 0


def fold(judge: Judge, memory: Shadow, number: int, count: int) -> None:
    """Packs each of a page's segments into a word: its stop, and a style, which is any segment that looks like it."""
    words, segment = calloc(count, WORD), memory.pages[number]
    for k in range(count if words else 0):
        words[k] = cast(int, _style(judge, segment)) << _STOP_BITS | segment.stop - (number << _PAGE_BITS)
        segment = segment.next
    memory.pages[number] = words + 1 if words else segment


def _style(judge: Judge, segment: Segment) -> Segment:
    style = judge.styles
    for _ in range(_SEARCHED):
        if style and look_alike(style, segment):
            return style
        style = style and style.next
    style = cast(Segment, clone(judge, SEGMENT, segment))
    style.next, judge.styles = judge.styles, style
    return style


def _folded_words(memory: Shadow, number: int) -> Array[Any]:
    return cast("Array[Any]", cast(int, memory.pages[number]) - 1)


def _unfold(judge: Judge, memory: Shadow, number: int) -> None:
    words, byte, last, k = _folded_words(memory, number), number << _PAGE_BITS, NULL, 0
    while byte < number + 1 << _PAGE_BITS:
        segment: Segment = clone(judge, SEGMENT, words[k] >> _STOP_BITS)
        segment.next, segment.start, segment.stop = NULL, byte, (number << _PAGE_BITS) + words[k] % (1 << _STOP_BITS)
        if last:
            last.next = segment
        else:
            memory.pages[number] = segment
        byte, last, k = segment.stop, segment, k + 1
    free(words)


def free_folded(judge: Judge) -> None:
    for k in range(judge.memory_count):
        for number in range(judge.memories[k].page_count):
            if is_folded(judge.memories[k].pages[number]):
                free(_folded_words(judge.memories[k], number))


def _begin_blank(judge: Judge, memory: Shadow, segment: Segment) -> None:
    edge, high = 0, memory.blank_count
    while edge < high:
        if memory.blanks[2 * ((edge + high) // 2)] <= segment.start:
            edge = (edge + high) // 2 + 1
        else:
            high = (edge + high) // 2
    segment.undefined = memory.blanks[2 * edge - 1]
    while edge < memory.blank_count and memory.blanks[2 * edge] < segment.stop:
        segment, edge = _split(judge, segment, memory.blanks[2 * edge]), edge + 1
        segment.undefined = memory.blanks[2 * edge - 1]


def _hint(memory: Shadow, byte: int) -> Any:
    return memory.recent[(byte >> _PAGE_BITS) % RECENT_PAGES :]


def cut(judge: Judge, memory: Shadow, start: int, stop: int) -> Segment:
    """The segment that starts at a byte, and ends at `stop` or before."""
    hint = _hint(memory, start)
    segment: Segment = hint[0]
    if not (segment and segment.start <= start and segment.start >> _PAGE_BITS == start >> _PAGE_BITS):
        segment = _page(judge, memory, start >> _PAGE_BITS)
    for _ in range(_FEW_STEPS):
        if segment.stop > start:
            break
        segment = segment.next
    if segment.stop <= start:
        segment = _search(judge, memory, segment, start)
    if segment.start < start:
        segment = _split(judge, segment, start)
    if segment.stop > stop:
        _split(judge, segment, stop)
    hint[0] = segment
    return segment


def _search(judge: Judge, memory: Shadow, segment: Segment, byte: int) -> Segment:
    """Goes on to the segment that holds a byte, from where the last search in the same strip ended if that is nearer.

    So a tile that is written a column at a time, which cuts its pages very finely, costs no more for each element.
    """
    strip = judge.strips[2 * (((byte >> _STRIP_BITS) + memory.era * _SCATTER) % STRIPS) :]
    if strip[0] == memory.era and strip[1].start > segment.start and strip[1].start <= byte:
        segment = strip[1]
    while segment.stop <= byte:
        segment = segment.next
    strip[0], strip[1] = memory.era, segment
    return segment


def absorb_next(memory: Shadow, segment: Segment) -> None:
    """No search will start from the segment that is dropped, as it seems to lie before all others."""
    dropped = segment.next
    segment.stop, segment.next, dropped.start = dropped.stop, dropped.next, -1
    hint = _hint(memory, segment.start)
    hint[0] = segment


def have_same_contents(a: Segment, b: Segment) -> bool:
    return a.write is b.write and a.undefined == b.undefined and a.writers is b.writers


def have_same_bytes(a: Deed, b: Deed) -> bool:
    return a.first == b.first and a.part.fingerprint == b.part.fingerprint and a.part.fingerprint != 0


def look_alike(a: Segment, b: Segment) -> bool:
    for mode in range(MODES):
        own, other = a.uses[mode], b.uses[mode]
        while own is not other and own and other and own.held is other.held:
            own, other = own.next, other.next
        if own is not other:
            return False
    return have_same_contents(a, b)


def forget_searches(judge: Judge, memory: Shadow) -> None:
    """Before any of its segments is freed."""
    clear(memory.recent, RECENT_PAGES)
    memory.era = judge.eras = judge.eras + 1


def reset(judge: Judge, memory: Shadow) -> None:
    forget_searches(judge, memory)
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


def find_runs(judge: Judge, memory: Shadow, wanted: int, first_page: int, end_page: int) -> None:
    """Counts the runs of bytes that have a use in a mode, or that a write has left defined or spoilt.

    Their starts and stops go to `found_runs`, unless that is null.
    """
    judge.found_count, judge.found_end = 0, -1
    for k in range(min(end_page, memory.page_count) - first_page):
        segment, byte, words = memory.pages[first_page + k], first_page + k << _PAGE_BITS, NULL
        if is_folded(segment):
            segment, words = NULL, _folded_words(memory, first_page + k)
        while words and byte < first_page + k + 1 << _PAGE_BITS:
            stop = (first_page + k << _PAGE_BITS) + words[0] % (1 << _STOP_BITS)
            _note_run(judge, words[0] >> _STOP_BITS, wanted, byte, stop)
            byte, words = stop, words[1:]
        while segment:
            _note_run(judge, segment, wanted, segment.start, segment.stop)
            segment = segment.next


def _note_run(judge: Judge, style: Segment, wanted: int, start: int, stop: int) -> None:
    is_known = style.write or (judge.is_guided and wanted == DEFINED)  # communication defines bytes without a write
    if style.uses[wanted] if wanted < MODES else is_known and (style.undefined != 0) == wanted - DEFINED:
        judge.found_count += start != judge.found_end
        if judge.found_runs:
            run = judge.found_runs[2 * judge.found_count - 2 :]
            run[0], run[1] = run[0] if start == judge.found_end else start, stop
        judge.found_end = stop
