"""Compiled: the queues of `check.pipes`, in which a pipe's work stays while it waits."""

from __future__ import annotations

from typing import Any, cast

from ptile.check.cross_core import COUNTER_LIMIT
from ptile.check.fast import asking, clocks, history, line_cache
from ptile.check.fast.cells import clone, linked, links_of, new, pop, push
from ptile.check.fast.clocks import S
from ptile.check.fast.structs import (
    CHAIN,
    JOB,
    PIPE,
    STAMP,
    Chain,
    Judge,
    JudgedCore,
    Link,
    PipeJob,
    PipeState,
    Shadow,
    Stamp,
)
from ptile.check.pipes import MAX_QUEUED, SCALAR_WRITES, SLOTS
from ptile.native.heap import copy
from ptile.native.subset import NULL

RUN, RELEASE, ACQUIRE, BARRIER, FENCE, FLUSH, MEET, TAKE, SORT, NOTE_CLOCK, CALL = range(11)  # actions
STALLED = "too much work has queued up behind a wait"


def pipe_of(judge: Judge, core: JudgedCore, number: int) -> PipeState:
    pipe = core.pipes[number]
    if not pipe:
        pipe = core.pipes[number] = new(judge, PIPE)
        pipe.core, pipe.pipe_number, pipe.clock = core, number, new(judge, STAMP)
        pipe.own_slot = core.position * SLOTS + number
        pipe.write_slot = core.position * SLOTS + (SCALAR_WRITES if number == S else number)
        pipe.in_order = judge.in_order_pipes >> number & 1
        core.used_pipes = push(judge, core.used_pipes, pipe, 0)
    return pipe


def channel_of(judge: Judge, core: JudgedCore, label: int) -> Chain:
    channel = core.channels
    while channel and channel.label != label:
        channel = channel.next
    if not channel:
        channel = new(judge, CHAIN)
        channel.label, channel.next, core.channels = label, core.channels, channel
    return channel


def issue(judge: Judge, core: JudgedCore, number: int, action: int, subject: Any, detail: int) -> None:
    """`Pipes.issue`. The judge's own job is only copied if it has to wait."""
    job = judge.job
    job.occasion, job.source, job.issued_by = core.occasion, judge.present, core.issued_at
    job.target, job.action, job.subject, job.detail = pipe_of(judge, core, number), action, subject, detail
    _take(judge, core.pipes[S], job)
    while judge.woken.count:
        _resume(judge, pop(judge.woken).held)


def issue_flush(judge: Judge, core: JudgedCore, memory: Shadow, byte: int) -> None:
    """Of one line, or without a memory of all."""
    issue(judge, core, S, FLUSH, linked(judge, NULL, cast(int, memory), NULL), byte)


def _kept(judge: Judge, job: PipeJob) -> PipeJob:
    return clone(judge, JOB, job) if job is judge.job else job


def _take(judge: Judge, pipe: PipeState, job: PipeJob) -> None:
    if pipe.waiting:
        pipe.pending = push(judge, pipe.pending, _kept(judge, job), 0)
        assert pipe.pending.count <= MAX_QUEUED, STALLED
    else:
        _perform(judge, pipe, job)


def _resume(judge: Judge, pipe: PipeState) -> None:
    job, pipe.waiting = pipe.waiting, NULL
    pipe.core.block.blocked -= 1
    _perform(judge, pipe, job)
    while links_of(pipe.pending) and not pipe.waiting:
        _perform(judge, pipe, pop(pipe.pending).held)


def _forward(judge: Judge, scalar: PipeState, job: PipeJob) -> None:
    """S hands work to a pipe, which so follows all that S has waited for."""
    pipe = job.target
    if job.issued_by:
        _follow(judge, pipe, job.issued_by)
    elif pipe.issued_after != pipe.core.scalar_changes:
        pipe.issued_after = pipe.core.scalar_changes
        _follow(judge, pipe, clocks.snapshot(judge, scalar) if pipe.waiting else scalar.clock)
    _take(judge, pipe, job)


def _follow(judge: Judge, pipe: PipeState, clock: Stamp) -> None:
    if pipe.waiting:
        joining: PipeJob = new(judge, JOB)
        joining.target, joining.action, joining.subject = pipe, ACQUIRE, clock
        _take(judge, pipe, joining)
    else:
        clocks.join(judge, pipe, clock)


def _perform(judge: Judge, pipe: PipeState, job: PipeJob) -> None:
    action = job.action
    if job.target is not pipe:
        _forward(judge, pipe, job)
    elif action == RUN:
        history.run(judge, pipe, job.subject)
    elif action == RELEASE:
        stamp = clocks.complete(judge, pipe, job.subject)
        while links_of(stamp.waiters):
            push(judge, judge.woken, pop(stamp.waiters).held, 0)
    elif action == ACQUIRE:
        if _has_come(judge, pipe, job, job.subject):
            clocks.join(judge, pipe, job.subject)
    elif action == BARRIER:
        clocks.complete(judge, pipe, pipe.clock)
        clocks.changed(pipe)
    elif action == FENCE:
        pipe.clock.ticks[clocks.flush_slot(pipe)] = pipe.last_tick
        clocks.changed(pipe)
    elif action == FLUSH:
        line_cache.flush(pipe, job.subject.value, job.detail)
    elif action == MEET:
        _meet(judge, pipe, job, job.subject)
    elif action == NOTE_CLOCK:
        copy(job.subject.ticks, pipe.clock.ticks, judge.slots)
        job.subject.far, job.subject.is_sent = pipe.clock.far, True
    elif action == CALL:
        if asking.ask(judge, asking.CALL, job.detail, pipe):
            _hold(judge, pipe, job)
    elif action == SORT:
        _sort(judge, job.subject)
    else:
        _count_taken(judge, pipe, job, job.subject)


def _has_come(judge: Judge, pipe: PipeState, job: PipeJob, stamp: Stamp) -> bool:
    """If not, the pipe does the job again when it has."""
    if not stamp.is_sent:
        stamp.waiters = push(judge, stamp.waiters, pipe, 0)
        _hold(judge, pipe, job)
    return stamp.is_sent != 0


def _hold(judge: Judge, pipe: PipeState, job: PipeJob) -> None:
    pipe.waiting = _kept(judge, job)
    pipe.core.block.blocked += 1


def _meet(judge: Judge, pipe: PipeState, job: PipeJob, signals: Chain) -> None:
    """`Meetings._meet`."""
    link = NULL if signals.met else signals.oldest
    while link:
        if not _has_come(judge, pipe, job, link.held):
            return
        link = link.next
    if not signals.met:
        signals.met = _joint_clock(judge, signals)
    clocks.join(judge, pipe, signals.met)


def _joint_clock(judge: Judge, signals: Chain) -> Stamp:
    far, known, link = clocks.new_far(judge), NULL, signals.oldest
    while link:
        sent: Stamp = link.held
        if sent.far and sent.far is not known:
            known = clocks.joined(judge, known, sent.far)
        for k in range(judge.slots):
            far.far_ticks[sent.first_slot + k] = max(far.far_ticks[sent.first_slot + k], sent.ticks[k])
        link = link.next
    for k in range(judge.far_slots if known else 0):
        far.far_ticks[k] = max(far.far_ticks[k], known.far_ticks[k])
    met: Stamp = new(judge, STAMP)
    met.far, far.covers = far, known and known.ordinal
    return met


def _sort(judge: Judge, link: Link) -> None:
    """`overtaking._sort`."""
    while link.next:
        later, earlier, link = link.held, link.next.held, link.next
        if later.is_sent and earlier.is_sent:
            clocks.sort(judge, earlier, later)


def _count_taken(judge: Judge, pipe: PipeState, job: PipeJob, signals: Chain) -> None:
    """`Counters.take`. The job's detail is the label of the flag, whose complement labels the ticks of its waits."""
    slot = clocks.start(pipe, False) - pipe.core.base
    taken = push(judge, channel_of(judge, pipe.core, -1 - job.detail), NULL, pipe.last_tick)
    if taken.count <= COUNTER_LIMIT:
        return
    tick, link = pop(taken).value, signals.oldest
    while link and link.held.is_sent and link.held.ticks[slot] < tick:
        link = link.next
    if not link:
        assert signals.oldest.held.entry, asking.SUSPECT
        memo = asking.tally(judge, asking.OVERFLOW, signals.oldest.held.entry.source.place, job.source.place, 0)
        asking.report(judge, memo, NULL, signals.oldest.held.entry, job, NULL)
