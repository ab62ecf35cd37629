"""Compiled: reads a core's records, and applies the rules of `check.races` and `check.contents` to each step.

A step is first examined and then applied. Examining can be repeated, so the judge may stop between the two for Python,
and read the same record again.
"""

from __future__ import annotations

from typing import cast

from ptile.check.accesses import UNFLUSHED
from ptile.check.fast import clocks, line_cache, shadow, structs
from ptile.check.fast.structs import (
    ADD,
    LINE,
    MODES,
    READ,
    WRITE,
    Judge,
    JudgedCore,
    Part,
    PipeState,
    Plan,
    RecordSite,
    Segment,
    Tally,
    Use,
)
from ptile.check.pipes import NUMBERS, SLOTS
from ptile.machine.enums import Pipe
from ptile.machine.targets import CACHE_LINE
from ptile.native.heap import allocate, clear
from ptile.native.subset import NULL, Array

NEEDS_PLAN, NEEDS_ANSWER = "a step has new shapes", "a step reads undefined bytes, or overlaps its sources"
PLAN_BUCKETS = 1 << 12
QUESTION_WORDS = 3 << 14
_HASH_FACTOR = 0x9E3779B1
_M, _FIX = NUMBERS[Pipe.M], NUMBERS[Pipe.FIX]


def read_records(judge: Judge, core: JudgedCore, end: int) -> None:
    while cast(int, judge.record) < end:
        source, values = judge.sources[judge.record[0]], judge.record[1:]
        kind = source.kind
        if source.opens and not judge.answer:
            core.visit = judge.serials = judge.serials + 1
        if kind == structs.WORK:
            _work(judge, core, source, values)
        elif kind == structs.BEGIN:
            _begin(judge, core, values[0])
        elif kind == structs.END:
            assert not core.flags_in_use, "a flag or a buffer token is left in use"
        elif kind == structs.ITEM:
            core.items[source.ring] += 1
            core.current_item = core.items[source.ring] * (judge.ring_count + 1) + source.ring
        elif kind == structs.FLUSH_LINE:
            line_cache.flush_line(judge, core, core.spaces[values[0]], judge.origins[values[0]] + values[1])
        elif kind == structs.FLUSH_ALL:
            line_cache.drop_all(judge, core, True)
        elif values[0]:
            _order(judge, core, source, values[1])
        judge.record = values[source.length :]


def _begin(judge: Judge, core: JudgedCore, block: int) -> None:
    """A block's first core starts before the others, and finds the buffers undefined."""
    core.first, core.items = block * judge.slots, core.items or allocate(judge.heap, judge.ring_count + 1)
    clear(core.items, judge.ring_count + 1)
    clocks.reset_pipes(judge, core)
    line_cache.drop_all(judge, core, False)
    for space in range(0 if core.number else judge.buffer_count):
        shadow.reset(judge, core.spaces[space])


def _order(judge: Judge, core: JudgedCore, source: RecordSite, number: int) -> None:
    if source.kind == structs.BARRIER:
        clocks.barrier(judge, core, source.pipe)
    elif source.kind == structs.DRAIN:
        clocks.drain(judge, core)
    elif source.kind == structs.FENCE:
        clocks.fence(core)
    else:
        clocks.order(judge, core, source, number)


def _bucket(source: RecordSite, key: Array[int]) -> int:
    mixed = cast(int, source)
    for k in range(source.key_length):
        mixed = (mixed ^ mixed >> 29) * _HASH_FACTOR + key[k]
    return mixed * _HASH_FACTOR >> 20 & PLAN_BUCKETS - 1


def add_plan(judge: Judge, plan: Plan) -> None:
    bucket = _bucket(plan.source, plan.key)
    plan.next = judge.plans[bucket]
    judge.plans[bucket] = plan


def _find_plan(judge: Judge, source: RecordSite, key: Array[int]) -> Plan:
    if source.key_length < 0:
        return judge.given_plan
    plan = judge.plans[_bucket(source, key)]
    while plan:
        differs = plan.source is not source
        for k in range(0 if differs else source.key_length):
            differs |= plan.key[k] != key[k]
        if not differs:
            break
        plan = plan.next
    return plan


def _first_byte(judge: Judge, core: JudgedCore, part: Part, values: Array[int]) -> int:
    first = judge.origins[part.space] + values[part.base_at] + part.lead
    assert first >= 0 and first <= core.spaces[part.space].size - part.span, "an access is out of bounds"
    return first - first % CACHE_LINE if part.mode == LINE else first


def _work(judge: Judge, core: JudgedCore, source: RecordSite, values: Array[int]) -> None:
    plan = _find_plan(judge, source, values)
    assert plan, NEEDS_PLAN
    if plan.part_count:
        pipe = clocks.issue(judge, core, source.pipe)
        _examine(judge, core, pipe, plan, values)
        judge.asked_about = plan
        assert judge.answer or not (judge.question_length or judge.overlaps), NEEDS_ANSWER
        _apply(judge, core, pipe, plan, values)
    judge.given_plan, judge.answer = NULL, NULL


# Examining a step


def _examine(judge: Judge, core: JudgedCore, pipe: PipeState, plan: Plan, values: Array[int]) -> None:
    source, last = plan.source, plan.parts[plan.part_count - 1]
    judge.question_length, judge.overlaps = 0, False
    for k in range(plan.part_count if source.phased else 0):
        if plan.parts[k].in_accumulator and (source.pipe == _M or source.pipe == _FIX):
            _meet_unit_flags(judge, core, source.pipe, plan.parts[k], _first_byte(judge, core, plan.parts[k], values))
    for k in range(plan.part_count):
        part, clock = plan.parts[k], cast("Array[int]", pipe.clock)
        first = _first_byte(judge, core, part, values)
        if (
            source.cached and k == 0
        ):  # what it reads, or writes back, must have been written before its line was fetched
            element = _first_byte(judge, core, last, values)
            assert element % CACHE_LINE + last.span <= CACHE_LINE, "a scalar lies in two cache lines"
            line = line_cache.fetch(judge, core, core.spaces[part.space], first)
            clock, line.dirty = line.fetched, line.dirty | (part.mode != READ)
        _examine_part(judge, core, pipe, clock, plan, k, first)
        if part.overtaking:
            written = _first_byte(judge, core, last, values)
            in_place = first == written and part.overtaking == structs.UNLESS_IN_PLACE
            shared = core.spaces[part.space] is core.spaces[last.space]
            judge.overlaps |= shared and first < written + last.span and written < first + part.span and not in_place


def _meet_unit_flags(judge: Judge, core: JudgedCore, number: int, part: Part, first: int) -> None:
    """The pipe follows each `Final` instruction of the other pipe that this access conflicts with."""
    pipe, other, latest = core.pipes[number], core.pipes[_M + _FIX - number], 0
    for run in range(part.run_count):
        byte, stop = first + part.runs[2 * run], first + part.runs[2 * run + 1]
        while byte < stop:
            segment = shadow.cut(judge, core.spaces[part.space], byte, stop)
            for mode in range(MODES):
                use = segment.uses[mode] if judge.conflicts[part.mode] >> mode & 1 else NULL
                while use:
                    if use.publishes and use.owner == core.first + other.own_slot:
                        latest = max(latest, use.tick)
                    use = use.next
            byte = segment.stop
    if other.published_at and other.published_at <= latest:
        clocks.join(judge, core, pipe, other.published)
    pipe.clock[other.write_slot] = max(pipe.clock[other.write_slot], latest)


def _examine_part(
    judge: Judge, core: JudgedCore, pipe: PipeState, clock: Array[int], plan: Plan, k: int, first: int
) -> None:
    part = plan.parts[k]
    memory, conflicts = core.spaces[part.space], judge.conflicts[part.mode]
    first_serial = first_author = 0
    for run in range(part.run_count):
        byte, stop = first + part.runs[2 * run], first + part.runs[2 * run + 1]
        while byte < stop:
            segment = shadow.cut(judge, memory, byte, stop)
            for mode in range(MODES):
                use = segment.uses[mode] if conflicts >> mode & 1 else NULL
                while use:
                    ordered = clocks.follows(judge, core, clock, use.slot, use.tick)
                    assert ordered or _needs_no_order(core, pipe, use, part, first), "two accesses may race"
                    use = use.next
            if byte == first:
                first_serial, first_author = segment.serial, segment.author
            if part.mode == READ or part.mode == ADD:
                in_padding = not first_serial or (segment.serial < first_serial and segment.author == first_author)
                assert in_padding or _fits(part.pitches, segment.arrangement), "a reader and a writer may disagree"
                _read_contents(judge, core, plan, k, first, segment)
            byte = segment.stop


def _needs_no_order(core: JudgedCore, pipe: PipeState, use: Use, part: Part, first: int) -> bool:
    if use.owner != core.first + pipe.own_slot:
        return False
    if pipe.in_order or use.during == core.visit or (use.hidden and part.is_hidden):
        return True
    return part.fingerprint != 0 and use.mark == part.fingerprint + first


def _fits(wanted: Array[int], written: Array[int]) -> bool:
    for k in range(4 if wanted and written and wanted is not written else 0):
        if wanted[k] and written[k] and wanted[k] != written[k]:
            return False
    return True


def _read_contents(judge: Judge, core: JudgedCore, plan: Plan, k: int, first: int, segment: Segment) -> None:
    part, family = plan.parts[k], plan.parts[k].tile_family
    if family and segment.family != family and shadow.includes(segment.writers, family):
        _count_clobber(judge, core, plan.source.place, segment.written_at)
    own_block = segment.author >= core.first and segment.author < core.first + judge.slots
    if part.in_ring and not (segment.item == core.current_item and own_block):  # a pop, beyond what was pushed
        segment.undefined, segment.serial = True, segment.serial or 1
    if not segment.undefined:
        return
    question = judge.question[judge.question_length :]
    if judge.question_length and question[-3] == k and question[-1] == segment.start - first:
        question[-1] = segment.stop - first
    else:
        assert judge.question_length < QUESTION_WORDS, "a step reads too many runs of undefined bytes"
        question[0], question[1], question[2] = k, segment.start - first, segment.stop - first
        judge.question_length += 3


def _count_clobber(judge: Judge, core: JudgedCore, reader: int, writer: int) -> None:
    tally = judge.tallies[reader]
    while tally and tally.writer != writer:
        tally = tally.next
    if not tally:
        tally = allocate(judge.heap, Tally.WORDS)
        tally.next, tally.writer, judge.tallies[reader] = judge.tallies[reader], writer, tally
    tally.times, tally.last_visit = tally.times + (tally.last_visit != core.visit), core.visit


# Applying a step


def _apply(judge: Judge, core: JudgedCore, pipe: PipeState, plan: Plan, values: Array[int]) -> None:
    source, use = plan.source, judge.model_use
    writes = plan.parts[plan.part_count - 1].mode != READ
    use.slot = clocks.start(core, pipe, writes)
    use.tick = UNFLUSHED if source.cached and writes else pipe.ticks
    use.owner, use.during, use.publishes = core.first + pipe.own_slot, core.visit, source.final
    if source.final:
        pipe.published, pipe.published_at = pipe.published or allocate(judge.heap, judge.slots + 1), pipe.ticks
        clocks.complete(judge, core, pipe, pipe.published)
    for k in range(plan.part_count):
        part = plan.parts[k]
        first = _first_byte(judge, core, part, values)
        use.mark, use.hidden = part.fingerprint and part.fingerprint + first, part.is_hidden
        judge.serials += 1
        for run in range(part.run_count):
            _apply_run(judge, core, pipe, source, part, first + part.runs[2 * run], first + part.runs[2 * run + 1])
        spoilt = judge.answer[k] if judge.answer else NULL
        for run in range(spoilt[0] if spoilt else 0):
            byte, stop = first + spoilt[2 * run + 1], first + spoilt[2 * run + 2]
            while byte < stop:
                segment = shadow.cut(judge, core.spaces[part.space], byte, stop)
                segment.undefined, byte = True, segment.stop


def _apply_run(
    judge: Judge, core: JudgedCore, pipe: PipeState, source: RecordSite, part: Part, byte: int, stop: int
) -> None:
    memory, previous = core.spaces[part.space], NULL
    while byte < stop:
        segment = shadow.cut(judge, memory, byte, stop)
        byte = segment.stop
        if part.mode == WRITE or part.mode == ADD:
            if part.renews:
                segment.family, segment.writers = 0, judge.no_writers
            if segment.family != part.tile_family:
                segment.family, segment.writers = (
                    part.tile_family,
                    shadow.including(judge, segment.writers, part.tile_family),
                )
            segment.undefined, segment.arrangement, segment.serial = part.is_scratch, part.pitches, judge.serials
            segment.author, segment.written_at = core.first + core.number * SLOTS, source.place
            segment.item = core.current_item if part.in_ring else 0
        if part.mode != WRITE:
            segment.uses[part.mode] = shadow.remember(judge, core, pipe, segment.uses[part.mode], judge.model_use)
        elif previous and previous.next is segment and previous.writers is segment.writers:
            shadow.absorb_next(judge, memory, previous)
        else:
            shadow.forget_uses(judge, segment)
            segment.uses[WRITE], previous = shadow.new_use(judge, judge.model_use), segment
