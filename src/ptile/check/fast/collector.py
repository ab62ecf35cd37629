"""Compiled: frees what the judge no longer needs, so that its memory does not grow with the number of instructions.

A coarse judge also forgets who made the older accesses to global memory. One deed stands in for all those of a slot,
with the latest of their ticks, and another for all those of blocks that have ended. Whatever follows a stand-in follows
all that it stands for, so no race is lost. Neighbouring segments then look alike, and become one.
"""

from __future__ import annotations

from ptile.check.accesses import UNFLUSHED
from ptile.check.fast import asking, shadow
from ptile.check.fast.cells import clone, linked, mark, sweep
from ptile.check.fast.structs import COARSE, DEED, MODES, Deed, Judge, Link, Runner, Segment, Shadow
from ptile.native.subset import NULL

_LEAST_DEBT = 1 << 16  # words that are taken between two collections, unless more than that are in use
_RECENT = 1 << 12  # serials. A stand-in's tick is so old that later work has most likely come to follow it.
_MOST_WARM, _MOST_HASTE = 1 << 12, 5  # segments of global memory that are not folded; see `collect`
_NEAR = 8  # how far down a list a stand-in is looked for


def collect(judge: Judge) -> None:
    """While recent accesses cut memory into more segments than a processor's cache holds, it forgets them sooner."""
    style, pages, warm = judge.styles, 0, 0
    while style:
        _forget(judge, style)
        style = style.next
    for k in range(judge.memory_count if judge.closeness == COARSE else 0):
        warm += _coarsen(judge, judge.memories[k])
    if judge.core_count == 1:  # the cores of a mixed kernel lag further behind one another
        judge.haste = max(min(judge.haste + (warm > _MOST_WARM) - (4 * warm < _MOST_WARM), _MOST_HASTE), 0)
    for k in range(judge.memory_count):
        _mark_memory(judge, judge.memories[k])
        pages += judge.memories[k].page_count
    berth = judge.berths
    while berth:
        for k in range(judge.buffer_count):
            _mark_memory(judge, berth.buffers[k])
        for k in range(judge.core_count):
            _mark_runner(judge, berth.runners[k])
        berth = berth.next_berth
    pins = asking.ask(judge, asking.PINS, NULL, NULL) if judge.is_guided else NULL
    for k in range(pins[0] if pins else 0):
        mark(judge, pins[k + 1])
    mark(judge, judge.polled_deeds)
    mark(judge, judge.styles)
    mark(judge, judge.ready)
    mark(judge, judge.woken)
    mark(judge, judge.hub)
    mark(judge, judge.stranger)
    judge.debt = -max(sweep(judge) + pages, _LEAST_DEBT)


def _mark_memory(judge: Judge, memory: Shadow) -> None:
    shadow.forget_searches(judge, memory)
    for number in range(memory.page_count):
        if memory.pages[number] and not shadow.is_folded(memory.pages[number]):
            mark(judge, memory.pages[number])


def _mark_runner(judge: Judge, runner: Runner) -> None:
    mark(judge, runner.judged)
    for k in range(judge.variable_count + 1):
        mark(judge, runner.taints[k])
    for k in range(runner.bucket_count):
        mark(judge, runner.lines[k])


def _coarsen(judge: Judge, memory: Shadow) -> int:
    """A page with nothing but stand-ins has not been touched for long, and is folded. Counts the others' segments."""
    warm = 0
    for number in range(memory.page_count):
        segment = NULL if shadow.is_folded(memory.pages[number]) else memory.pages[number]
        previous, count, is_cold = NULL, 0, True
        while segment:
            is_cold &= _forget(judge, segment)
            if previous and shadow.look_alike(previous, segment):
                shadow.absorb_next(memory, previous)
            else:
                previous, count = segment, count + 1
            segment = segment.next
        if count and is_cold:
            shadow.fold(judge, memory, number, count)
        else:
            warm += count
    return warm


def _forget(judge: Judge, segment: Segment) -> bool:
    """Returns whether the latest access in each mode has a stand-in."""
    write = segment.write
    if write and not (write.taint or write.part.pitches or write.part.in_ring or write.part.is_scratch):
        segment.write = judge.stranger
    is_cold = not write or segment.write is judge.stranger
    for mode in range(MODES):
        use = segment.uses[mode] = segment.uses[mode] and _with_stand_ins(judge, segment.uses[mode])
        is_cold &= not use or not use.held.occasion
    return is_cold


def _with_stand_ins(judge: Judge, head: Link) -> Link:
    """Changes a list in place, which is right for all that share a part of it. A link's value says when it last was."""
    use = head
    while use and use.value != judge.serials:
        use.held, use.value, use = _stand_in(judge, use.held), judge.serials, use.next
    end, head = use, _without_repeats(head)
    use = head
    while use and use is not end and use.next is not end:
        use.next = _without_repeats(use.next)
        use = use.next
    return head


def _without_repeats(use: Link) -> Link:
    """Skips the links whose deeds soon come again."""
    later, distance = use and use.next, 0
    while later and distance < _NEAR:
        if later.held is use.held:
            use, later, distance = use.next, use.next.next, 0
        else:
            later, distance = later.next, distance + 1
    return use


def _stand_in(judge: Judge, deed: Deed) -> Deed:
    if deed.owner < 0:
        return deed
    core = deed.agent
    if core.block.is_retired and not judge.joins_blocks:
        return judge.stranger
    if not deed.occasion or deed.serial > judge.serials - (_RECENT >> judge.haste) or deed.tick == UNFLUSHED:
        return deed
    known = core.stand_ins
    while known and known.value != deed.slot:
        known = known.next
    if not known:
        known = core.stand_ins = linked(judge, clone(judge, DEED, judge.stranger), deed.slot, core.stand_ins)
    twin: Deed = known.held
    twin.agent, twin.slot, twin.owner = core, deed.slot, deed.owner
    twin.tick, twin.serial = max(twin.tick, deed.tick), max(twin.serial, deed.serial)
    return twin
