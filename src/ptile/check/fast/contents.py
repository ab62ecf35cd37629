"""Compiled: the rules of `check.contents`, which apply to the steps of a core in program order."""

from __future__ import annotations

from typing import Any, cast

from ptile.check.fast import asking, ordering, queues, shadow, structs
from ptile.check.fast.asking import report, tally
from ptile.check.fast.cells import new
from ptile.check.fast.structs import (
    ADD,
    ALL_BITS,
    READ,
    TAINT,
    WRITE,
    Answer,
    Deed,
    Judge,
    JudgedCore,
    RecordSite,
    Runner,
    Segment,
    Taint,
)
from ptile.native.memos import recall
from ptile.native.subset import NULL, Array

QUESTION_WORDS = 4 << 16
QUESTION_HEAD = 5  # -1, the plan, a bit for each undefined scalar, whether operands overlap, and where the runs end
PARTLY_UNDEFINED = "a gather may pick undefined bytes"


def scalar_taint(runner: Runner, scalars: Array[int]) -> Taint:
    """That of the first of these variables that is undefined."""
    for k in range(scalars[0] if scalars else 0):
        if runner.taints[scalars[k + 1]]:
            return runner.taints[scalars[k + 1]]
    return cast(Taint, NULL)


def assign(judge: Judge, runner: Runner, source: RecordSite) -> None:
    """Its `scalars` are the number of targets, and for each its variable and a list of those that it comes from."""
    words: Array[Any] = source.scalars
    taints: Array[Any] = judge.question
    for k in range(words[0]):
        taints[k] = scalar_taint(runner, words[2 * k + 2])
    for k in range(words[0]):
        runner.taints[words[2 * k + 1]] = taints[k]


def follow(judge: Judge, core: JudgedCore, source: RecordSite, deeds: Deed) -> None:
    """`Contents.step`, and `check_overlaps`."""
    judge.question_length, deed, last, taint = QUESTION_HEAD, deeds, deeds, NULL
    while deed:
        if deed.part.in_ring and deed.part.mode == READ and _came_as_tile(judge, deed):
            _expire(judge, deed)
        if deed.memory.followed and deed.part.mode in (READ, ADD):
            found = _read(judge, deed)
            taint = taint or found
        deed, last = deed.following, deed
    taint, overlaps = taint or scalar_taint(core.runner, source.scalars), _overlaps(deeds, last)
    answer: Answer = _answer(judge, core, source, deeds, overlaps) if taint or overlaps else NULL
    if answer and answer.to_index:
        report_undefined(judge, core, source, taint, NULL, answer)
    if source.sets:
        core.runner.taints[source.sets] = taint if answer and answer.to_scalar else NULL
    deed, k = deeds, 0
    while deed:
        spoilt = answer.spoilt[k] if answer else NULL
        if spoilt and answer.to_output >> k & 1 and not _returns(judge, deeds, deed, spoilt):
            report_undefined(judge, core, source, taint, deed, answer)
            spoilt = NULL
        if deed.part.mode in (WRITE, ADD):
            _write(judge, deed, taint, spoilt)
        deed, k = deed.following, k + 1
    if answer and answer.overtakes:
        report(judge, tally(judge, asking.OVERLAP, source.place, 0, 0), core.occasion, deeds, NULL, NULL)


def follow_far(judge: Judge, deed: Deed) -> None:
    """`Watcher.communicate`, and `ranks.follow_far`."""
    while deed:
        if deed.part.is_scratch:
            _write(judge, deed, NULL, NULL)
        elif deed.memory.starts_undefined and _define(judge, deed) and deed.part.mode != WRITE:
            report(judge, tally(judge, asking.FAR, deed.source.place, 0, 0), deed.occasion, deed, NULL, NULL)
        deed = deed.following


def _define(judge: Judge, deed: Deed) -> int:
    """Returns the bits that were undefined in any byte of an access. Unless it only reads, they no longer are."""
    part, undefined = deed.part, 0
    for run in range(part.run_count):
        byte, stop = deed.first + part.runs[2 * run], deed.first + part.runs[2 * run + 1]
        while byte < stop:
            segment = shadow.cut(judge, deed.memory, byte, stop)
            byte, undefined = segment.stop, undefined | segment.undefined
            segment.undefined *= part.mode == READ
    return undefined


def _returns(judge: Judge, tile: Deed, store: Deed, spoilt: Array[int]) -> bool:
    """Whether a store only puts undefined bytes back where a load found them, and they are still undefined there."""
    if store.source.transfer != structs.STORE or tile.following is not store or store.part.mode != WRITE:
        return False
    for run in range(tile.part.run_count):
        byte, stop = tile.first + tile.part.runs[2 * run], tile.first + tile.part.runs[2 * run + 1]
        while byte < stop:
            segment = shadow.cut(judge, tile.memory, byte, stop)
            if not (segment.write and _is_as_loaded(segment.write, store)):
                return False
            byte = segment.stop
    for run in range(spoilt[0]):
        start, stop = store.first + spoilt[3 * run + 1], store.first + spoilt[3 * run + 2]
        byte, size = start, store.part.bits // 8
        while byte < stop:
            segment = shadow.cut(judge, store.memory, byte, stop)
            byte = segment.stop
            if size == 0:  # smaller than a byte
                if spoilt[3 * run + 3] & segment.undefined != spoilt[3 * run + 3]:
                    return False
            elif segment.undefined:
                start += (byte - start + size - 1) // size * size  # the next element that may be wholly defined
            elif byte >= start + size:
                return False
    return True


def _is_as_loaded(write: Deed, store: Deed) -> bool:
    if not write.taint:
        return not write.part.is_scratch
    load = write.taint.reading
    is_same = load.memory is store.memory and shadow.have_same_bytes(load, store)
    return is_same and load.source.transfer == structs.LOAD and load.occasion is write.occasion


def report_undefined(
    judge: Judge, core: JudgedCore, source: RecordSite, taint: Taint, output: Deed, answer: Answer
) -> None:
    memo = tally(judge, asking.UNDEFINED, source.place, taint.reading.source.place, 0)
    report(judge, memo, core.occasion, taint, output or core.occasion, output and answer)


def _overlaps(deed: Deed, write: Deed) -> bool:
    while deed:
        if deed.part.overtaking and deed.memory is write.memory:
            in_place = deed.first == write.first and deed.part.overtaking == structs.UNLESS_IN_PLACE
            distance = write.first - deed.first
            if not in_place and -distance < write.part.span and distance < deed.part.span:
                return True
        deed = deed.following
    return False


def _answer(judge: Judge, core: JudgedCore, source: RecordSite, deeds: Deed, overlaps: bool) -> Answer:
    """The question has the undefined runs that the step reads. This adds all else that the answer depends on."""
    question, values, length, scalars = judge.question, judge.record[1:], judge.question_length, 0
    for k in range(source.scalars[0] if source.scalars else 0):
        scalars |= (core.runner.taints[source.scalars[k + 1]] is not NULL) << k
    question[0], question[1], question[2], question[3], question[4] = -1, judge.plan_in_use, scalars, overlaps, length
    if source.is_watched or source.picks <= judge.picks_up_to:
        return cast(Answer, asking.ask(judge, asking.ANSWER, core.runner, deeds))
    for k in range(source.length - source.key_length):
        at = source.key_length + k
        question[length + k] = values[at] if at >= source.bases_end else overlaps * (values[at] - values[at - k])
    memo = recall(judge.heap, judge.memos, question, length + source.length - source.key_length)
    memo.said = memo.said or asking.ask(judge, asking.ANSWER, core.runner, deeds)
    return cast(Answer, memo.said)


def _new_taint(judge: Judge, reading: Deed, spoiler: Deed) -> Taint:
    taint: Taint = new(judge, TAINT)
    taint.reading, taint.spoiler = reading, spoiler
    return taint


def _came_as_tile(judge: Judge, pop: Deed) -> bool:
    """`FifoLedger.writes_of`. A pop may be issued before its push, so this is known only once it reads."""
    link = queues.channel_of(judge, pop.agent.block.cores[0], ordering.TILE_ITEMS + pop.source.ring).oldest
    while link and link.value != pop.occasion.item:
        link = link.next
    return link is not NULL


def _expire(judge: Judge, pop: Deed) -> None:
    """What a pop reads of a slot beyond its own item is undefined."""
    part = pop.part
    for run in range(part.run_count):
        byte, stop = pop.first + part.runs[2 * run], pop.first + part.runs[2 * run + 1]
        while byte < stop:
            segment = shadow.cut(judge, pop.memory, byte, stop)
            byte, push = segment.stop, segment.write
            if not (push and push.part.in_ring and push.part.mode != READ and _is_same_item(push, pop)):
                pop.taint, pop.memory.followed = pop.taint or _new_taint(judge, pop, NULL), True
                segment.write, segment.undefined = pop, ALL_BITS


def _is_same_item(push: Deed, pop: Deed) -> bool:
    a, b = push.occasion, pop.occasion
    return push.source.ring == pop.source.ring and a.item == b.item and a.core.base == b.core.base


def _read(judge: Judge, deed: Deed) -> Taint:
    """Adds the undefined runs of an access to the question. If it has any, returns where they come from."""
    part, memory, asked = deed.part, deed.memory, judge.question_length
    first: Deed = NULL
    cause: Deed = NULL  # the first write that left anything undefined, or this deed if that is for want of one
    for run in range(part.run_count):
        byte, stop = deed.first + part.runs[2 * run], deed.first + part.runs[2 * run + 1]
        while byte < stop:
            segment = shadow.cut(judge, memory, byte, stop)
            write = segment.write
            first = write if byte == deed.first else first
            if write and _is_left_over(deed, write, first):
                deed.taint = deed.taint or _new_taint(judge, deed, first)
                segment.write, segment.undefined, write = deed, ALL_BITS, deed
            if write:
                _check_owner(judge, deed, segment)
                if _is_misread(judge, deed, write, first):
                    judge.question_length = asked
                    return cast(Taint, NULL)
            if not cause and (write.taint or write.part.is_scratch if write else memory.starts_undefined):
                cause = write or deed
            if segment.undefined:
                _add_run(judge, deed, segment)
            byte = segment.stop
    if judge.question_length == asked:
        return cast(Taint, NULL)
    assert part.fingerprint, PARTLY_UNDEFINED
    return cause.taint or _new_taint(judge, deed, NULL if cause is deed else cause)


def _is_left_over(deed: Deed, write: Deed, first: Deed) -> bool:
    """Whether a popped tile reads what an earlier item left in its slot on the chip."""
    if write is first or not (first and first.source.is_push and deed.part.tile_family and deed.part.pitches):
        return False
    if not (deed.part.pitches[3] and write.part.pitches and write.part.mode != READ and write.serial < first.serial):
        return False
    if write.source.is_push:
        return write.occasion.item != first.occasion.item
    return write.part.tile_family == deed.part.tile_family


def _check_owner(judge: Judge, deed: Deed, segment: Segment) -> None:
    family = deed.part.tile_family
    if family and segment.write.part.tile_family != family and shadow.includes(segment.writers, family):
        memo = tally(judge, asking.CLOBBER, segment.write.source.place, deed.source.place, 0)
        report(judge, memo, deed.occasion, segment.write, deed, NULL)


def _is_misread(judge: Judge, deed: Deed, write: Deed, first: Deed) -> bool:
    wanted, written, fits = deed.part.pitches, write.part.pitches, True
    for k in range(4 if wanted and written and wanted is not written and write.part.mode != READ else 0):
        fits &= not wanted[k] or not written[k] or wanted[k] == written[k]
    if fits or (deed.part.fingerprint and (not first or write.serial < first.serial)):
        return False
    report(judge, tally(judge, asking.MISREAD, write.source.place, deed.source.place, 0), deed.occasion, write, deed, 0)
    return True


def _add_run(judge: Judge, deed: Deed, segment: Segment) -> None:
    """Each run is the address of its part, its undefined bits, a start and a stop."""
    run, start = judge.question[judge.question_length :], segment.start - deed.first
    is_alike = judge.question_length > QUESTION_HEAD and run[-4] is deed.part and run[-3] == segment.undefined
    if is_alike and run[-1] == start:
        run[-1] = segment.stop - deed.first
    else:
        assert judge.question_length < QUESTION_WORDS, "a step reads too many runs of undefined bytes"
        run[0], run[1], run[2], run[3] = deed.part, segment.undefined, start, segment.stop - deed.first
        judge.question_length += 4


def _write(judge: Judge, deed: Deed, taint: Taint, spoilt: Array[int]) -> None:
    part, memory = deed.part, deed.memory
    memory.followed |= deed.source.is_push or spoilt is not NULL
    for run in range(part.run_count if memory.followed else 0):
        byte, stop = deed.first + part.runs[2 * run], deed.first + part.runs[2 * run + 1]
        while byte < stop:
            segment = shadow.cut(judge, memory, byte, stop)
            if part.renews:
                segment.writers = judge.no_writers
            elif not segment.write or segment.write.part.tile_family != part.tile_family:
                segment.writers = shadow.including(judge, segment.writers, part.tile_family)
            segment.write, segment.undefined, byte = deed, ALL_BITS * part.is_scratch, segment.stop
    for run in range(spoilt[0] if spoilt else 0):
        deed.taint, byte, stop = taint, deed.first + spoilt[3 * run + 1], deed.first + spoilt[3 * run + 2]
        while byte < stop:
            segment = shadow.cut(judge, memory, byte, stop)
            segment.undefined, byte = spoilt[3 * run + 3], segment.stop
