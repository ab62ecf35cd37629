"""Compiled: the vector clocks of `check.pipes`, and the flags of `check.flags`.

No pipe ever queues its work here, since a wait that comes before its set is left to the observer. A clock may know less
than the observer's does, which can only cause a doubt: of two meetings it keeps the later, and old ones are forgotten.
"""

from __future__ import annotations

from ptile.check.fast.structs import COLLIDE, GET, RELEASE, SET, WAIT, Flag, Judge, JudgedCore, PipeState, RecordSite
from ptile.check.pipes import FLUSHES, NUMBERS, SCALAR_WRITES, SLOTS
from ptile.machine.enums import Pipe
from ptile.native.heap import allocate, clear, copy
from ptile.native.subset import Array

KEPT_MEETINGS = 8
S = NUMBERS[Pipe.S]
PIPES = NUMBERS[Pipe.SDMA]  # those before it are the pipes that flags reach


def reset_pipes(judge: Judge, core: JudgedCore) -> None:
    if not core.pipes:
        core.pipes, core.flags = allocate(judge.heap, PIPES), allocate(judge.heap, judge.flag_count)
        for number in range(PIPES):
            pipe = core.pipes[number] = allocate(judge.heap, PipeState.WORDS + judge.slots + 1)
            pipe.own_slot = core.number * SLOTS + number
            pipe.write_slot = core.number * SLOTS + (SCALAR_WRITES if number == S else number)
            pipe.in_order = judge.in_order_pipes >> number & 1
    for number in range(PIPES):
        pipe = core.pipes[number]
        pipe.ticks, pipe.published_at = 0, 0
        clear(pipe.clock, judge.slots + 1)
    for number in range(judge.flag_count):
        if core.flags[number]:
            clear(core.flags[number].sent, judge.slots + 1)


def follows(judge: Judge, core: JudgedCore, clock: Array[int], slot: int, tick: int) -> bool:
    """Whether that work is complete by this clock of the core's. The slot counts over all blocks."""
    near, meeting = slot - core.first, clock[judge.slots]
    if near >= 0 and near < judge.slots and clock[near] >= tick:
        return True
    return meeting > max(judge.meetings - KEPT_MEETINGS, 0) and judge.far[meeting % KEPT_MEETINGS][slot] >= tick


def join(judge: Judge, core: JudgedCore, pipe: PipeState, clock: Array[int]) -> None:
    for k in range(judge.slots + 1):
        pipe.clock[k] = max(pipe.clock[k], clock[k])
    core.scalar_changes += pipe is core.pipes[S]


def issue(judge: Judge, core: JudgedCore, number: int) -> PipeState:
    """S hands work to a pipe, which so follows all that S has waited for."""
    pipe = core.pipes[number]
    if number != S and pipe.issued_after != core.scalar_changes:
        pipe.issued_after = core.scalar_changes
        join(judge, core, pipe, core.pipes[S].clock)
    return pipe


def start(core: JudgedCore, pipe: PipeState, writes: bool) -> int:
    """Starts a piece of work, and returns its slot among all blocks'."""
    pipe.ticks += 1
    if not writes and pipe.own_slot != pipe.write_slot:
        pipe.clock[pipe.own_slot] = pipe.ticks
        core.scalar_changes += 1
    return core.first + (pipe.write_slot if writes else pipe.own_slot)


def complete(judge: Judge, core: JudgedCore, pipe: PipeState, clock: Array[int]) -> None:
    """Sets a clock to the pipe's, once all its work so far is complete."""
    copy(clock, pipe.clock, judge.slots + 1)
    clock[pipe.write_slot] = pipe.ticks
    if pipe is core.pipes[S]:
        clock[core.number * SLOTS + FLUSHES] = pipe.ticks


def barrier(judge: Judge, core: JudgedCore, number: int) -> None:
    pipe = issue(judge, core, number)
    complete(judge, core, pipe, pipe.clock)
    core.scalar_changes += number == S


def fence(core: JudgedCore) -> None:
    scalar = core.pipes[S]
    scalar.clock[core.number * SLOTS + FLUSHES] = scalar.ticks
    core.scalar_changes += 1


def drain(judge: Judge, core: JudgedCore) -> None:
    for number in range(PIPES):
        complete(judge, core, core.pipes[number], judge.letter)
        join(judge, core, core.pipes[S], judge.letter)


def order(judge: Judge, core: JudgedCore, source: RecordSite, number: int) -> None:
    """An action on a flag or a buffer token."""
    assert number >= 0 and number < source.ids, "an id is out of range"
    flag, kind = core.flags[source.first_flag + number], source.kind
    if not flag:
        flag = core.flags[source.first_flag + number] = allocate(judge.heap, Flag.WORDS + judge.slots + 1)
    if kind == WAIT:
        assert flag.state, "a wait comes before its set"
        join(judge, core, issue(judge, core, source.second_pipe), flag.sent)
        flag.state, core.flags_in_use = 0, core.flags_in_use - 1
    elif kind == RELEASE:
        assert flag.state == source.pipe + 1, "a buffer token is released by a pipe that does not hold it"
        complete(judge, core, issue(judge, core, source.pipe), flag.sent)
        flag.state, core.flags_in_use = 0, core.flags_in_use - 1
    else:
        assert not flag.state, "a flag or a buffer token is still in use"
        if kind == GET:
            join(judge, core, issue(judge, core, source.pipe), flag.sent)
        elif kind != COLLIDE:
            complete(judge, core, issue(judge, core, source.pipe), flag.sent)
        if kind in (SET, GET):
            flag.state, core.flags_in_use = source.pipe + 1, core.flags_in_use + 1
        elif kind != COLLIDE:
            join(judge, core, issue(judge, core, source.second_pipe), flag.sent)


def send(judge: Judge, core: JudgedCore, number: int) -> None:
    """Leaves in `letter` the clock of a signal from this pipe."""
    complete(judge, core, issue(judge, core, number), judge.letter)


def receive(judge: Judge, core: JudgedCore, number: int, counted: int) -> None:
    """The pipe waits for the clock in `letter`. A `counted` wait is a piece of work, and leaves its tick there."""
    pipe = issue(judge, core, number)
    join(judge, core, pipe, judge.letter)
    if counted:
        start(core, pipe, False)
        judge.letter[0] = pipe.ticks
