"""The judge's pipes and accesses in the form of the observer's, so that `polling` and `ranks` can work on them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import fields
from itertools import count
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from ptile.check.accesses import MemoryAccess
from ptile.check.byte_maps import Offsets
from ptile.check.fast import errands, queues, structs
from ptile.check.pipes import NUMBERS, Action, Clock, Pipes, Queue
from ptile.machine.enums import Pipe
from ptile.native.subset import WORD, view, words_at

if TYPE_CHECKING:
    from ptile.check.fast.runner import Judging


class JudgedAccess(MemoryAccess):
    """A deed. Its place in the order of events is whatever the judge has given it so far."""

    def __init__(self, judging: Judging, address: int) -> None:
        model = judging.wording.access(address)
        for name in (each.name for each in fields(model) if each.name not in ("slot", "tick")):
            setattr(self, name, getattr(model, name))
        self._judging, self.address, self._deed = judging, address, view(structs.Deed, address)
        judging.pinned[self] = (address,)

    @property
    def slot(self) -> int:  # type: ignore[override]
        return int(self._deed.slot) if self._deed.tick else -1

    @property
    def tick(self) -> int:  # type: ignore[override]
        return int(self._deed.tick)

    def see(self, slot: int, tick: int) -> None:
        super().see(slot, tick)
        self._judging.do(errands.see, self.address, slot, tick)


class IssuedActions:
    """The observer's actions that have been issued to the judge's pipes. It calls back when a pipe comes to one."""

    def __init__(self, judging: Judging) -> None:
        self.judging, self.woken = judging, deque[Queue]()
        self.far_clocks: WeakValueDictionary[int, Offsets] = WeakValueDictionary()  # by their ordinals
        self._numbers: Iterator[int] = count()
        self._issued: dict[int, tuple[JudgedPipes, Action, Any]] = {}

    def add(self, pipes: JudgedPipes, action: Action, argument: Any) -> int:
        self._issued[number := next(self._numbers)] = pipes, action, argument
        return number

    def queue(self, number: int, pipe: int) -> JudgedQueue:
        return self._issued[number][0].queue_at(pipe)

    def make(self, number: int, pipe: int) -> bool:
        """Replies whether the pipe has to wait. It then makes the same call when it is woken."""
        queue, (_, action, argument) = self.queue(number, pipe), self._issued[number]
        if queue.waiting:
            queue.resume()
        else:
            action(queue, argument)
        while self.woken:
            woken = self.woken.popleft()
            assert isinstance(woken, JudgedQueue)
            self.judging.do(errands.wake, woken.address)
        if not queue.waiting:
            del self._issued[number]
        return queue.waiting is not None


class JudgedQueue(Queue):
    """A `PipeState`. Only what an action of the observer's leaves to do is `pending` here."""

    def __init__(self, calls: IssuedActions, address: int) -> None:
        self._calls, self.address, self._state = calls, address, view(structs.PipeState, address)
        self._core, self._stamp = view(structs.JudgedCore, self._state.core), view(structs.Stamp, self._state.clock)
        self._ticks = words_at(self._state.clock + WORD * structs.Stamp.WORDS, calls.judging.state.slots)
        tick = self.tick
        super().__init__(
            list(Pipe)[self._state.pipe_number], self._core.position, self._core.base, self.clock, calls.woken
        )
        self.tick = tick
        calls.judging.pinned[self] = (address,)

    @property
    def tick(self) -> int:
        return int(self._state.last_tick)

    @tick.setter
    def tick(self, tick: int) -> None:
        self._state.last_tick = tick

    @property
    def clock(self) -> Clock:
        return Clock(self._ticks[:], self._far())

    @clock.setter
    def clock(self, clock: Clock) -> None:
        self._ticks[:] = clock.near
        self._core.scalar_changes += self._state.pipe_number == NUMBERS[Pipe.S]
        if clock.far is not None and clock.far is not self._far():
            self._calls.judging.do(errands.renew_far_clock, self._state.clock)
            self._far_ticks()[:] = self._calls.far_clocks[self._ordinal()] = clock.far

    def _ordinal(self) -> int:
        return int(view(structs.FarClock, self._stamp.far).ordinal)

    def _far_ticks(self) -> Offsets:
        ticks = words_at(self._stamp.far + WORD * structs.FarClock.WORDS, self._calls.judging.state.far_slots)
        return np.frombuffer(ticks, np.int64)

    def _far(self) -> Offsets | None:
        if not self._stamp.far:
            return None
        if (far := self._calls.far_clocks.get(self._ordinal())) is None:
            far = self._calls.far_clocks[self._ordinal()] = self._far_ticks().copy()
        return far


class JudgedPipes(Pipes):
    """The pipes of the `JudgedCore` at an address."""

    def __init__(self, calls: IssuedActions, core: int) -> None:
        self._calls, self._address = calls, core
        self._queues: dict[int, JudgedQueue] = {}
        self.scalar = self.queue_at(words_at(core + WORD * structs.JudgedCore.WORDS, len(Pipe))[NUMBERS[Pipe.S]])

    def queue_at(self, address: int) -> JudgedQueue:
        return self._queues.get(address) or self._queues.setdefault(address, JudgedQueue(self._calls, address))

    def issue(self, pipe: Pipe, action: Action, argument: Any) -> None:
        number = self._calls.add(self, action, argument)
        self._calls.judging.do(queues.issue, self._address, NUMBERS[pipe], queues.CALL, 0, number)
