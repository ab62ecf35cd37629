"""Compiled: pairs sets with waits as `check.flags` does, and passes signals as `runtime.scheduler` does.

A core has a channel for each flag. Their labels are the numbers of the buffer tokens and of the flags between pipes,
and from `CROSS_CORE` on those of the flags that other cores raise, and of the signals that await the rest of a group.
"""

from __future__ import annotations

from typing import cast

from ptile.check.causes import REMEMBERED
from ptile.check.cross_core import COUNTER_LIMIT
from ptile.check.fast import asking, queues, structs
from ptile.check.fast.cells import linked, links_of, new, pop, push
from ptile.check.fast.clocks import SDMA, S
from ptile.check.fast.queues import ACQUIRE, RELEASE, channel_of, issue
from ptile.check.fast.structs import (
    ENTRY,
    EXACT,
    STAMP,
    Chain,
    Judge,
    JudgedCore,
    Link,
    Noted,
    RecordSite,
    Runner,
    Stamp,
)
from ptile.ir.steps import SECOND_CORE
from ptile.native.subset import NULL

CROSS_CORE = 1 << 12
IDS = 2 * SECOND_CORE  # of cross-core flags of one sort
_JOINING = CROSS_CORE + 2 * IDS
_GATHERING = 2 * CROSS_CORE  # added to the label of a signal, for the queue of the cores that have sent it
_SENT = 4 * CROSS_CORE  # from here on, the labels of a core's latest signals on each flag
TILE_ITEMS = 5 * CROSS_CORE  # likewise, of the items under way in each FIFO that were pushed as tiles
_RANK = 8 * CROSS_CORE  # keeps the gatherings of ranks apart


def note(judge: Judge, core: JudgedCore, source: RecordSite, flag: int) -> Noted:
    """What a finding may need to cite. It is null unless findings are worded."""
    if judge.closeness != EXACT:
        return cast(Noted, NULL)
    entry: Noted = new(judge, ENTRY)
    entry.occasion, entry.source, entry.flag = core.occasion, source, flag
    entry.time = judge.serials = judge.serials + 1
    if source.kind != structs.GET:
        core.journal = push(judge, core.journal, entry, 0)
        if core.journal.count > REMEMBERED:
            pop(core.journal)
    return entry


def order(judge: Judge, core: JudgedCore, source: RecordSite, number: int) -> None:
    """`Flags.order`."""
    kind = source.kind
    if kind == structs.BARRIER:
        issue(judge, core, source.pipe, queues.BARRIER, NULL, 0)
    elif kind == structs.FENCE:
        issue(judge, core, source.pipe, queues.FENCE, NULL, 0)
    elif kind == structs.DRAIN:
        _drain(judge, core)
    else:
        assert number >= 0 and number < source.ids, "an id is out of range"
        channel = channel_of(judge, core, source.first_flag + number)
        if kind in (structs.GET, structs.RELEASE):
            _use_token(judge, core, source, number, channel)
        else:
            _use_flag(judge, core, source, number, channel)


def _drain(judge: Judge, core: JudgedCore) -> None:
    link = core.used_pipes.oldest
    while link:
        if link.held.pipe_number != SDMA:
            stamp = new(judge, STAMP)
            issue(judge, core, link.held.pipe_number, RELEASE, stamp, 0)
            issue(judge, core, S, ACQUIRE, stamp, link.held.pipe_number)
        link = link.next


def _report_misuse(judge: Judge, core: JudgedCore, source: RecordSite, number: int, pending: Link) -> None:
    earlier = pending.held.entry if pending else NULL
    memo = asking.tally(judge, asking.FLAG, source.number, earlier.source.number if earlier else 0, 0)
    asking.report(judge, memo, NULL, core, source, number)


def _use_flag(judge: Judge, core: JudgedCore, source: RecordSite, number: int, channel: Chain) -> None:
    kind = source.kind
    if channel.count and kind != structs.WAIT and not (kind == structs.SET and channel.wanted):
        _report_misuse(judge, core, source, number, channel.oldest if channel.wanted else channel.newest)
    if kind != structs.COLLIDE:
        stamp = new(judge, STAMP) if kind == structs.SHAKE else _paired(judge, core, source, number, channel)
        if kind != structs.WAIT:
            issue(judge, core, source.pipe, RELEASE, stamp, 0)
        if kind != structs.SET:
            issue(judge, core, source.second_pipe, ACQUIRE, stamp, number)


def _paired(judge: Judge, core: JudgedCore, source: RecordSite, number: int, channel: Chain) -> Stamp:
    entry, is_wait = note(judge, core, source, number), source.kind == structs.WAIT
    channel.since = channel.since or (entry.time if entry else 0)
    if channel.count and channel.wanted != is_wait:
        stamp: Stamp = pop(channel).held
        core.in_use -= 1
        if entry:
            entry.partner, stamp.entry.partner = stamp.entry, entry
        return stamp
    stamp = cast(Stamp, new(judge, STAMP))
    stamp.entry, channel.wanted, core.in_use = entry, is_wait, core.in_use + 1
    push(judge, channel, stamp, 0)
    return stamp


def _use_token(judge: Judge, core: JudgedCore, source: RecordSite, number: int, channel: Chain) -> None:
    """The channel holds the release of each pipe that has asked for the token, and has `met` the latest of all."""
    holder = channel.oldest
    while holder and holder.value != source.pipe:
        holder = holder.next
    is_held = holder and holder.held
    if source.kind == structs.RELEASE and is_held:
        stamp, holder.held, core.in_use = holder.held, NULL, core.in_use - 1
        issue(judge, core, source.pipe, RELEASE, stamp, 0)
    elif source.kind == structs.RELEASE or is_held:
        _report_misuse(judge, core, source, number, holder if is_held else NULL)
    if source.kind == structs.GET:
        if channel.met:
            issue(judge, core, source.pipe, ACQUIRE, channel.met, number)
        holder = holder or push(judge, channel, NULL, source.pipe).newest
        channel.met = holder.held = new(judge, STAMP)
        channel.met.entry, core.in_use = note(judge, core, source, number), core.in_use + (not is_held)


# Between cores


def signal(judge: Judge, core: JudgedCore, source: RecordSite, number: int) -> None:
    """`Watcher.signal` and `Scheduler._signal`."""
    assert number >= 0 and number < IDS, "an id is out of range"
    sent: Stamp = new(judge, STAMP)
    judge.signal_count += 1
    if judge.closeness:
        if source.ring:
            core.runner.credits[source.ring] += source.credit
        elif source.audience >= structs.KIND and judge.block_count > judge.most_blocks:
            asking.report(judge, asking.tally(judge, asking.CROWD, source.place, 0, 0), NULL, core.occasion, NULL, NULL)
        sent.entry, sent.first_slot = note(judge, core, source, number), core.base
        issue(judge, core, source.pipe, RELEASE, sent, 0)
        if judge.has_overtaking:
            _let_overtake(judge, core, source, number, sent)
    if source.audience != structs.PEER:
        _gather(judge, core, source, number, sent)
    elif core.position:
        label = CROSS_CORE + IDS + number + SECOND_CORE * (core.position - 1)
        _raise(judge, core.block.cores[0], label, _signals_of(judge, source, sent))
    elif judge.core_count > 1:
        label = CROSS_CORE + IDS + number % SECOND_CORE
        _raise(judge, core.block.cores[1 + number // SECOND_CORE], label, _signals_of(judge, source, sent))


def _let_overtake(judge: Judge, core: JudgedCore, source: RecordSite, number: int, sent: Stamp) -> None:
    """`Overtaking.sent`."""
    latest = push(judge, channel_of(judge, core, _SENT + IDS * source.audience + number), sent, 0)
    if latest.count > COUNTER_LIMIT:
        pop(latest)
    link, newest_first = latest.oldest, NULL
    while link:
        link, newest_first = link.next, linked(judge, link.held, 0, newest_first)
    issue(judge, core, source.pipe, queues.SORT, newest_first, 0)


def _signals_of(judge: Judge, source: RecordSite, sent: Stamp) -> Chain:
    """The signals that make one count of a flag. Each has the number of its source."""
    return push(judge, NULL, sent, source.number)


def _gather(judge: Judge, core: JudgedCore, source: RecordSite, number: int, sent: Stamp) -> None:
    """The flag rises once every core of the group has signalled."""
    audience, is_vector = source.audience, core.position != 0
    label, size = _JOINING + IDS * (2 * audience + (is_vector and audience != structs.ALL)) + number, 1 + is_vector
    if audience >= structs.KIND:
        size = judge.block_count * (judge.core_count if audience == structs.ALL else size)
    place = judge.hub if audience >= structs.KIND else core.block.cores[0]
    arrived = channel_of(judge, place, _GATHERING + label + _RANK * core.runner.berth.first_block)
    if push(judge, channel_of(judge, core, label), sent, source.number).count == 1:
        push(judge, arrived, core, 0)
    signals: Chain = NULL
    for _ in range(size if arrived.count == size else 0):
        sender: JudgedCore = pop(arrived).held
        own = channel_of(judge, sender, label)
        link = pop(own)
        signals = push(judge, signals, link.held, link.value)
        if own.count:
            push(judge, arrived, sender, 0)
        if audience != structs.PARTNERS:
            _raise(judge, sender, CROSS_CORE + number, signals)
    for k in range(judge.core_count if signals and audience == structs.PARTNERS else 0):
        if (k != 0) != is_vector:
            _raise(judge, core.block.cores[k], CROSS_CORE + number, signals)


def _raise(judge: Judge, core: JudgedCore, label: int, signals: Chain) -> None:
    channel, berth = push(judge, channel_of(judge, core, label), signals, 0), core.runner.berth
    core.block.unclaimed += 1
    if channel.count == 1:
        channel.since = judge.serials = judge.serials + 1
    if berth.is_parked:
        berth.is_parked, judge.parked = False, judge.parked - 1
        push(judge, judge.ready, NULL, cast(int, berth))


def awaited(judge: Judge, runner: Runner) -> Chain:
    """The channel of the flag that a core waits for."""
    assert runner.awaited_id >= 0 and runner.awaited_id < IDS, "an id is out of range"
    return channel_of(judge, runner.judged, CROSS_CORE + IDS * runner.awaiting.from_peer + runner.awaited_id)


def receive(judge: Judge, runner: Runner, channel: Chain) -> None:
    """`Watcher.awaited`."""
    core, source = runner.judged, runner.awaiting
    signals: Chain = pop(channel).held
    sender = judge.sources[signals.oldest.value]
    runner.awaiting, core.block.unclaimed = NULL, core.block.unclaimed - 1
    if not judge.closeness:
        return
    judge.present, entry = source, note(judge, core, source, runner.awaited_id)
    if entry:
        entry.signals = signals
    if sender.audience >= structs.KIND:
        issue(judge, core, source.pipe, queues.MEET, signals, channel.label)
        return
    link = links_of(signals)
    while link:
        issue(judge, core, source.pipe, ACQUIRE, link.held, channel.label)
        link = link.next
    if sender.audience <= structs.PARTNERS and not sender.credit:
        issue(judge, core, source.pipe, queues.TAKE, signals, channel.label)
