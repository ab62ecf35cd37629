"""Compiled: the vector clocks of `check.pipes`."""

from __future__ import annotations

from ptile.check.fast.cells import clone, new
from ptile.check.fast.structs import FAR_CLOCK, STAMP, Deed, FarClock, Judge, PipeState, Stamp
from ptile.check.pipes import FLUSHES, NUMBERS, SLOTS
from ptile.machine.enums import Pipe
from ptile.native.heap import copy
from ptile.native.subset import NULL

S = NUMBERS[Pipe.S]
SDMA, PIPES = NUMBERS[Pipe.SDMA], NUMBERS[Pipe.ALL]


def follows(judge: Judge, pipe: PipeState, clock: Stamp, slot: int, tick: int) -> bool:
    """Whether that work is complete by this clock of the pipe's. The slot counts over all blocks, or is -1."""
    near = slot - pipe.core.base
    if near >= 0 and near < judge.slots and clock.ticks[near] >= tick:
        return True
    return clock.far.far_ticks[slot] >= tick if clock.far else False


def follows_deed(judge: Judge, pipe: PipeState, clock: Stamp, deed: Deed) -> bool:
    """`races.follows_access`."""
    if follows(judge, pipe, clock, deed.slot, deed.tick):
        return True
    seen = deed.seen_at
    while seen and not follows(judge, pipe, clock, seen.value % judge.far_slots, seen.value // judge.far_slots):
        seen = seen.next
    return seen is not NULL


def join(judge: Judge, pipe: PipeState, other: Stamp) -> None:
    clock = pipe.clock
    for k in range(judge.slots):
        clock.ticks[k] = max(clock.ticks[k], other.ticks[k])
    if other.far and other.far is not clock.far:
        clock.far = joined(judge, clock.far, other.far)
    changed(pipe)


def changed(pipe: PipeState) -> None:
    pipe.core.scalar_changes += pipe.pipe_number == S


def new_far(judge: Judge) -> FarClock:
    far: FarClock = new(judge, FAR_CLOCK)
    far.ordinal = judge.serials = judge.serials + 1
    return far


def joined(judge: Judge, a: FarClock, b: FarClock) -> FarClock:
    if not a or b.covers == a.ordinal or (a.covers != b.ordinal and _covers(judge, b, a)):
        return b
    if a.covers == b.ordinal or _covers(judge, a, b):
        return a
    both = new_far(judge)
    for k in range(judge.far_slots):
        both.far_ticks[k] = max(a.far_ticks[k], b.far_ticks[k])
    return both


def _covers(judge: Judge, later: FarClock, earlier: FarClock) -> bool:
    """All blocks ask this of the same two clocks, so the answer is kept."""
    for k in range(judge.far_slots):
        if later.far_ticks[k] < earlier.far_ticks[k]:
            return False
    later.covers = earlier.ordinal
    return True


def sort(judge: Judge, a: Stamp, b: Stamp) -> None:
    """Leaves the lesser tick of each slot in the first clock, and the greater in the second."""
    for k in range(judge.slots):
        a.ticks[k], b.ticks[k] = min(a.ticks[k], b.ticks[k]), max(a.ticks[k], b.ticks[k])
    if a.far and a.far is not b.far:
        least = b.far and new_far(judge)
        for k in range(judge.far_slots if least else 0):
            least.far_ticks[k] = min(a.far.far_ticks[k], b.far.far_ticks[k])
        a.far, b.far = least, joined(judge, b.far, a.far)


def start(pipe: PipeState, writes: bool) -> int:
    """Starts a piece of work, and returns its slot among all blocks'."""
    pipe.last_tick += 1
    if not writes and pipe.own_slot != pipe.write_slot:
        pipe.clock.ticks[pipe.own_slot] = pipe.last_tick
        changed(pipe)
    return pipe.core.base + (pipe.write_slot if writes else pipe.own_slot)


def flush_slot(pipe: PipeState) -> int:
    return pipe.core.position * SLOTS + FLUSHES


def complete(judge: Judge, pipe: PipeState, clock: Stamp) -> Stamp:
    """Sets a clock to the pipe's, once all its work so far is complete."""
    copy(clock.ticks, pipe.clock.ticks, judge.slots)
    clock.far, clock.is_sent, clock.ticks[pipe.write_slot] = pipe.clock.far, True, pipe.last_tick
    if pipe.pipe_number == S:
        clock.ticks[flush_slot(pipe)] = pipe.last_tick
    return clock


def snapshot(judge: Judge, pipe: PipeState) -> Stamp:
    stamp: Stamp = clone(judge, STAMP, pipe.clock)
    stamp.is_sent = True
    return stamp
