"""Vector clocks: the order that a device is certain to keep between the work of its pipes.

Each pipe numbers its work with rising *ticks*, and has a *slot* in every clock. A pipe's clock holds, for each slot,
the last tick that is certain to be complete before the pipe starts more work. Setting a flag copies the clock, with the
pipe's own work marked complete, and waiting for it takes the maximum of the two clocks. So a clock has reached a tick
exactly if a chain of flags and barriers leads from that work to this point. One run therefore judges every timing of
the pipes, not only one.

A pipe's own slot advances only at a barrier, because its instructions may overlap. S issues all work, so a pipe also
joins the clock that S had at the time of issue.

The engine runs a core in program order, and a device does not: a wait may come before its set. The work of a waiting
pipe is therefore queued until the signal arrives. If it never does, that is a deadlock.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptile.check.accesses import Visit
from ptile.machine.enums import Pipe

MAX_QUEUED = 200_000  # pieces of work behind a wait; a device's queues are far shorter, so it would stall for good
SLOTS = len(Pipe) + 1  # of each core in a clock
NUMBERS = {pipe: number for number, pipe in enumerate(Pipe)}
SCALAR_WRITES = NUMBERS[Pipe.ALL]  # unlike scalar reads, they may still be under way when later work is issued
FLUSHES = len(Pipe)  # the write-backs of the scalar unit's cache, which a `dsb` completes


class Stalled(Exception):
    """Too much work has queued up behind a wait."""


@dataclass(slots=True, eq=False)
class Clock:
    """A vector clock: for each slot, the tick up to which its work is complete.

    `near` has the slots of the clock's own block. `far` has those of all blocks, once blocks have met.
    """

    near: list[int]
    far: NDArray[np.int64] | None = None

    def joined(self, other: Clock) -> Clock:
        near = [a if a > b else b for a, b in zip(self.near, other.near)]
        if other.far is None or other.far is self.far:
            return Clock(near, self.far)
        if self.far is None or (other.far >= self.far).all():
            return Clock(near, other.far)
        return Clock(near, self.far if (self.far >= other.far).all() else np.maximum(self.far, other.far))

    def including(self, slot: int, tick: int) -> Clock:
        near = self.near.copy()
        near[slot] = tick
        return Clock(near, self.far)


@dataclass(slots=True, eq=False)
class Token:
    """One raising of a flag. It has a clock once the pipe that raises it has come that far."""

    clock: Clock | None = None
    waiters: list[Queue] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Wait:
    """A pipe's wait for a token. `what` names the flag, and is put into words only to report a deadlock."""

    token: Token
    visit: Visit
    what: tuple[Any, ...]
    joins: bool = True  # False for a token of another block, whose clock has other slots


Action = Callable[["Queue", Any], None]


class Queue:
    """One pipe of one core: its clock, and the work that is queued while it waits.

    `first` is the first slot of its block in a `far` clock.
    """

    def __init__(self, pipe: Pipe, core: int, first: int, clock: Clock, woken: deque[Queue]) -> None:
        self.pipe, self.first, self.clock = pipe, first, clock
        self.slot = self.write_slot = core * SLOTS + NUMBERS[pipe]
        if pipe == Pipe.S:
            self.write_slot = core * SLOTS + SCALAR_WRITES
        self.flush_slot = core * SLOTS + FLUSHES
        self.tick = 0
        self.waiting: Wait | None = None
        self.pending: deque[tuple[Action, Any]] = deque()
        self.issued_after = clock  # the clock of S when it last handed work to this pipe
        self._woken = woken

    def take(self, action: Action, argument: Any) -> None:
        if self.waiting or self.pending:
            self.pending.append((action, argument))
            if len(self.pending) > MAX_QUEUED:
                raise Stalled
        else:
            action(self, argument)

    def resume(self) -> None:
        wait, self.waiting = self.waiting, None
        assert wait
        self.acquire(wait)
        while self.pending and not self.waiting:
            action, argument = self.pending.popleft()
            action(self, argument)

    def follows(self, slot: int, tick: int, clock: Clock | None = None) -> bool:
        """Whether that work is complete before this pipe's next starts, or by an earlier `clock` of this pipe.

        The slot counts over all blocks.
        """
        clock = clock or self.clock
        near, far = clock.near, clock.far
        if 0 <= slot - self.first < len(near) and near[slot - self.first] >= tick:
            return True
        return far is not None and far[slot] >= tick

    def completed(self) -> Clock:
        """The clock once all of the pipe's work so far is complete."""
        clock = self.clock.including(self.write_slot, self.tick)
        if self.pipe is Pipe.S:
            clock.near[self.flush_slot] = self.tick
        return clock

    def start(self, writes: bool) -> int:
        """Starts a piece of work, and returns its slot among all blocks'. `tick` is then its tick."""
        self.tick += 1
        if not writes and self.slot != self.write_slot:
            self.clock = self.clock.including(self.slot, self.tick)
        return self.first + (self.write_slot if writes else self.slot)

    # Actions

    def release(self, token: Token) -> None:
        token.clock = self.completed()
        self._woken.extend(token.waiters)

    def acquire(self, wait: Wait) -> None:
        if wait.token.clock is None:
            self.waiting = wait
            wait.token.waiters.append(self)
        elif wait.joins:
            self.join(wait.token.clock)

    def join(self, clock: Clock) -> None:
        self.clock = self.clock.joined(clock)

    def barrier(self, _: None) -> None:
        self.clock = self.completed()

    def complete_flushes(self, _: None) -> None:
        self.clock = self.clock.including(self.flush_slot, self.tick)

    def stamp(self, token: Token) -> None:
        token.clock = self.clock

    def forward_late(self, work: tuple[Queue, Action, Any, Token]) -> None:
        """Hands a pipe work that S issued earlier, so that it follows only what S had waited for by that stamp."""
        queue, action, argument, stamp = work
        queue.take(Queue.join, stamp.clock)
        queue.take(action, argument)

    def forward(self, work: tuple[Queue, Action, Any]) -> None:
        """Hands work from S to another pipe, which thereby follows all that S has waited for."""
        queue, action, argument = work
        if queue.issued_after is not self.clock:
            queue.issued_after = self.clock
            queue.take(Queue.join, self.clock)
        queue.take(action, argument)


class Pipes:
    """The pipes of core number `core` of a block that has `cores`. All cores share `woken`."""

    def __init__(self, block: int, core: int, cores: int, woken: deque[Queue]) -> None:
        self._place = core, block * cores * SLOTS, Clock([0] * cores * SLOTS), woken
        self._woken = woken
        self.scalar = Queue(Pipe.S, *self._place)
        self.queues = {Pipe.S: self.scalar}
        self.issued_at: Token | None = None  # while the engine catches up on a held pipe, when its step was issued

    def issue(self, pipe: Pipe, action: Action, argument: Any) -> None:
        scalar, queue = self.scalar, self.queues.get(pipe) or self.queues.setdefault(pipe, Queue(pipe, *self._place))
        if self.issued_at and queue is not scalar:
            scalar.take(Queue.forward_late, (queue, action, argument, self.issued_at))
        elif queue is scalar or (queue.issued_after is scalar.clock and not scalar.waiting):
            queue.take(action, argument)
        else:
            scalar.take(Queue.forward, (queue, action, argument))
        while self._woken:
            self._woken.popleft().resume()

    def drain(self, visit: Visit) -> None:
        """A barrier on all pipes."""
        for pipe in [pipe for pipe in self.queues if pipe is not Pipe.SDMA]:
            self.issue(pipe, Queue.release, token := Token())
            self.issue(Pipe.S, Queue.acquire, Wait(token, visit, ("pipe {} to drain", pipe)))

    def blocked(self) -> list[Queue]:
        return [queue for queue in self.queues.values() if queue.waiting]
