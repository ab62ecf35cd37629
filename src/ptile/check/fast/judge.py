"""Compiled: reads a core's records, and hands each to the part of the judge that it concerns, as `Watcher` does."""

from __future__ import annotations

from typing import cast

from ptile.check.fast import asking, contents, line_cache, ordering, picks, queues, shadow, structs
from ptile.check.fast.cells import linked, new, pop, push
from ptile.check.fast.clocks import PIPES, S
from ptile.check.fast.structs import (
    EXACT,
    LINE,
    Berth,
    Deed,
    Judge,
    JudgedBlock,
    JudgedCore,
    Occasion,
    Part,
    Plan,
    RecordSite,
    Runner,
    Trip,
)
from ptile.check.pipes import SLOTS
from ptile.machine.targets import CACHE_LINE
from ptile.native.heap import clear
from ptile.native.memos import recall
from ptile.native.subset import NULL, Array


def read_record(judge: Judge, runner: Runner) -> None:
    source = judge.present = judge.sources[judge.record[0]]
    kind, values, core = source.kind, judge.record[1:], runner.judged
    judge.seen[source.number] = True
    if source.opens and source.opens <= judge.closeness:
        _open(judge, core, source)
    if kind == structs.BEGIN:
        if not runner.core_number:
            _begin(judge, runner.berth, runner.berth.first_block + values[0])
    elif kind == structs.END:
        _end(judge, core)
    elif kind == structs.SIGNAL:
        if values[0]:
            ordering.signal(judge, core, source, values[1])
    elif kind == structs.AWAIT:
        runner.awaiting, runner.awaited_id = source if values[0] else NULL, values[1]
    elif judge.closeness:
        _judge(judge, core, source, values)
    judge.record = values[source.length :]


def _judge(judge: Judge, core: JudgedCore, source: RecordSite, values: Array[int]) -> None:
    kind = source.kind
    if kind == structs.WORK:
        _work(judge, core, source, values)
    elif kind >= structs.SET:
        if values[0]:
            ordering.order(judge, core, source, values[1])
    elif kind == structs.TRIP:
        if judge.closeness == EXACT:
            _note_trip(judge, core, source.depth, values[0])
    elif kind in (structs.ITEM, structs.CLOSE):
        _count_item(judge, core, source)
    elif kind == structs.FLUSH_LINE:
        queues.issue_flush(judge, core, core.runner.spaces[values[0]], judge.origins[values[0]] + values[1])
    elif kind == structs.FLUSH_ALL:
        queues.issue_flush(judge, core, NULL, 0)
    elif kind == structs.ASSIGN:
        contents.assign(judge, core.runner, source)
    elif kind == structs.STEER:
        _steer(judge, core, source)


def _steer(judge: Judge, core: JudgedCore, source: RecordSite) -> None:
    """`Contents.statement`. A statement that is no instruction has a visit only for the sake of a finding."""
    taint = contents.scalar_taint(core.runner, source.scalars)
    if taint:
        if not source.opens:
            _open(judge, core, source)
        contents.report_undefined(judge, core, source, taint, NULL, NULL)


def _open(judge: Judge, core: JudgedCore, source: RecordSite) -> None:
    occasion: Occasion = new(judge, structs.OCCASION)
    occasion.core, occasion.source, occasion.trip, core.occasion = core, source, core.trip, occasion
    occasion.serial = judge.serials = judge.serials + 1
    occasion.earlier = core.runner.visits[source.place]
    core.runner.visits[source.place] += 1


def _note_trip(judge: Judge, core: JudgedCore, depth: int, index: int) -> None:
    trip: Trip = new(judge, structs.LOOP_TRIP)
    trip.outer, trip.level, trip.index, core.trip = core.trip, depth, index, trip
    while trip.outer and trip.outer.level >= depth:
        trip.outer = trip.outer.outer


def _count_item(judge: Judge, core: JudgedCore, source: RecordSite) -> None:
    """`FifoLedger.count`. A FIFO that is closed needs no credits for its last push."""
    block = core.block
    if source.kind == structs.ITEM:
        core.occasion.item = core.runner.items[source.ring]
        core.runner.items[source.ring] += 1
        _note_filling(judge, core, source, core.occasion.item)
    if source.kind == structs.CLOSE or source.is_push:
        last = block.pushes
        while last and last.value != source.ring:
            last = last.next
        if not last:
            last = block.pushes = linked(judge, NULL, source.ring, block.pushes)
        last.held = core.occasion if source.is_push else NULL


def _note_filling(judge: Judge, core: JudgedCore, source: RecordSite, item: int) -> None:
    """No core is still at an item whose slot has been filled twice since."""
    items = queues.channel_of(judge, core.block.cores[0], ordering.TILE_ITEMS + source.ring)
    if source.is_push and source.has_tile:
        push(judge, items, NULL, item)
    while not source.is_push and items.count and items.oldest.value < item - 2 * source.slot_count:
        pop(items)


def _begin(judge: Judge, berth: Berth, number: int) -> None:
    """A block's first core starts before the others, and finds the buffers undefined."""
    block: JudgedBlock = new(judge, structs.BLOCK)
    block.block_number, block.unfinished = number, judge.core_count
    for k in range(judge.core_count):
        runner = berth.runners[k]
        core = block.cores[k] = runner.judged = new(judge, structs.CORE)
        core.block, core.runner, core.base, core.position = block, runner, number * judge.slots, k
        queues.pipe_of(judge, core, S)
        line_cache.take_all(runner)
        clear(runner.visits, judge.place_count if judge.closeness == EXACT else 0)
        clear(runner.items, judge.ring_count + 1)
        clear(runner.credits, judge.ring_count + 1)
        clear(runner.taints, judge.variable_count + 1)
    for k in range(judge.buffer_count):
        shadow.reset(judge, berth.buffers[k])


def _end(judge: Judge, core: JudgedCore) -> None:
    """`Watcher.finish`. Python looks at whatever is left over."""
    block = core.block
    if core.in_use:
        assert judge.closeness == EXACT, asking.SUSPECT
        asking.ask(judge, asking.FINISH, core, NULL)
    block.unfinished -= 1
    if block.unfinished or not judge.closeness:
        return
    if block.blocked or block.unclaimed or (block.pushes and judge.counts_credits):
        asking.ask(judge, asking.RETIRE, block, NULL)
    block.is_retired = not (block.blocked and judge.joins_blocks)
    for k in range(judge.core_count if block.is_retired else 0):
        core = block.cores[k]
        core.journal, core.occasion, core.stand_ins = NULL, NULL, NULL
        if not judge.joins_blocks:
            core.channels, core.used_pipes = NULL, NULL
            clear(core.pipes, PIPES)


def _work(judge: Judge, core: JudgedCore, source: RecordSite, values: Array[int]) -> None:
    memo = recall(judge.heap, judge.memos, judge.record, 1 + source.key_length)
    plan: Plan = memo.said
    if not plan:
        plan = memo.said = asking.ask(judge, asking.PLAN, NULL, NULL)
        for k in range(plan.part_count):
            picks.measure(judge, plan.parts[k])
    deeds, judge.plan_in_use = _deeds(judge, core, source, plan, values), cast(int, plan)
    if source.communication:
        contents.follow_far(judge, deeds)
        if deeds and source.communication == structs.FAR:
            queues.issue(judge, core, source.pipe, queues.RUN, deeds, 0)
        return
    contents.follow(judge, core, source, deeds)
    if deeds and cast(int, values[source.length :]) != judge.cut_short:
        _issue(judge, core, source, deeds)


def _issue(judge: Judge, core: JudgedCore, source: RecordSite, deed: Deed) -> None:
    """The scalar unit makes its own accesses to global memory as it issues the instruction."""
    cached = others = last_cached = last_other = NULL
    while deed:
        following, deed.following = deed.following, NULL
        if source.is_polled:
            judge.polled_deeds = linked(judge, deed, 0, judge.polled_deeds)
        previous = last_cached if deed.is_cached else last_other
        if previous:
            previous.following = deed
        if deed.is_cached:
            cached, last_cached = cached or deed, deed
        else:
            others, last_other = others or deed, deed
        deed = following
    if cached:
        ordering.note(judge, core, source, S)
        queues.issue(judge, core, S, queues.RUN, cached, 0)
    if others:
        ordering.note(judge, core, source, source.pipe)
        queues.issue(judge, core, source.pipe, queues.RUN, others, 0)


def _deeds(judge: Judge, core: JudgedCore, source: RecordSite, plan: Plan, values: Array[int]) -> Deed:
    """The accesses of a step, each `following` the one before."""
    deed: Deed = NULL
    judge.serials += 1
    for k in range(plan.part_count):
        part = plan.parts[plan.part_count - 1 - k]
        base = judge.origins[part.space] + values[part.base_at]
        picked = picks.picked_part(judge, plan, part, base, source.picks <= judge.closeness) if part.row_axis else NULL
        if picked or not part.row_axis:
            deed = _deed(judge, core, source, cast(Part, picked.own_part) if picked else part, values, deed)
            deed.plan, deed.picked = plan, picked
        if source.twin and not k and part.mode == structs.WRITE:
            deed.changes_nothing = _changes_nothing(judge, core, source)
    return deed


def _deed(judge: Judge, core: JudgedCore, source: RecordSite, part: Part, values: Array[int], following: Deed) -> Deed:
    deed: Deed = new(judge, structs.DEED)
    deed.occasion, deed.source, deed.serial, deed.following = core.occasion, source, judge.serials, following
    deed.part, deed.memory = part, core.runner.spaces[part.space]
    deed.is_cached, deed.polls = part.through_cache, part.is_poll
    if part.hop_at:
        deed.memory = deed.memory.copies[values[part.hop_at]]
    deed.agent, deed.owner = core, core.base + core.position * SLOTS + (S if deed.is_cached else source.pipe)
    first = deed.first = judge.origins[part.space] + values[part.base_at] + part.lead
    assert first >= 0 and first <= deed.memory.size - part.span, "an access is out of bounds"
    if part.mode == LINE and first % CACHE_LINE:
        deed.first -= first % CACHE_LINE
        assert first % CACHE_LINE + following.part.span <= CACHE_LINE, "a scalar lies in two cache lines"
    return deed


def _changes_nothing(judge: Judge, core: JudgedCore, source: RecordSite) -> int:
    if not (judge.computes_all or source.is_relevant):
        return source.twin == structs.TWIN
    return asking.ask(judge, asking.COMPARE, core.runner, NULL) if source.is_watched else structs.ASSUMED
