"""Compiled: what a guide has the judge do. An answer is left in `judge.result`."""

from __future__ import annotations

from ptile.check.fast import clocks, ordering, queues, shadow, structs
from ptile.check.fast.cells import clone, linked, new, push
from ptile.check.fast.structs import Deed, Judge, JudgedCore, PipeState, Runner, Shadow, Stamp
from ptile.check.fast.turns import read_log
from ptile.native.subset import NULL, Array


def read_step(judge: Judge, runner: Runner, end: int) -> None:
    """Reads the records that Python has written. If they are those of a wait, that has ended."""
    judge.polled_deeds = NULL
    read_log(judge, runner, end)
    if runner.awaiting:
        channel = ordering.awaited(judge, runner)
        assert channel.count, "a wait has ended without a signal"
        ordering.receive(judge, runner, channel)


def stamp_issue(judge: Judge, core: JudgedCore) -> None:
    """`Watcher.bookmark`."""
    stamp = new(judge, structs.STAMP)
    queues.issue(judge, core, clocks.S, queues.NOTE_CLOCK, stamp, 0)
    judge.result = stamp


def read_again(judge: Judge, core: JudgedCore, reads: Array[Deed], count: int) -> None:
    deeds: Deed = NULL
    judge.serials += 1
    for k in range(count):
        deed: Deed = clone(judge, structs.DEED, reads[count - 1 - k])
        deed.following, deed.serial, deed.polls, deed.is_cached, deeds = deeds, judge.serials, False, False, deed
    queues.issue(judge, core, clocks.S, queues.RUN, deeds, 0)


def find_undefined(judge: Judge, memory: Shadow, start: int, stop: int) -> None:
    judge.result = 0
    while start < stop:
        segment = shadow.cut(judge, memory, start, stop)
        judge.result, start = judge.result | segment.undefined, segment.stop


def see(judge: Judge, deed: Deed, slot: int, tick: int) -> None:
    """`MemoryAccess.see`."""
    deed.seen_at = linked(judge, NULL, tick * judge.far_slots + slot, deed.seen_at)


def renew_far_clock(judge: Judge, clock: Stamp) -> None:
    """Python fills it in."""
    clock.far = clocks.new_far(judge)


def wake(judge: Judge, pipe: PipeState) -> None:
    push(judge, judge.woken, pipe, 0)
