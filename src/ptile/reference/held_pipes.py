"""Lets a core go on past a wait that holds only one of its pipes, as a cross-core wait does on A5.

An engine keeps program order for as long as any core can. Only when none can does the scheduler let a core pass
such a wait. The work of the held pipe then queues up behind the wait, with the values that its operands had, and so
does the work of any pipe that waits for a flag from it. The rest runs, and may send the signal that the others lack.
Steps therefore run in an order that the kernel's flags allow, which for a sound kernel gives the same values.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from ptile.errors import located_at
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Var
from ptile.ir.ranks import Communication
from ptile.ir.records import Mutable
from ptile.ir.steps import Await, ExpandedCall, Order, Reach, Read, Signal, Step
from ptile.machine.enums import Pipe
from ptile.reference.observer import Observer
from ptile.runtime.scheduler import Request, Running


class QueuedStep(Mutable):
    """A step, with its instruction's variables and the observer's bookmark at the time when it was issued."""

    issue: ExpandedCall
    step: Step
    pipe: Pipe
    id: int  # of its flag
    variables: dict[Var, Any]
    bookmark: Any
    after: list[QueuedStep]  # the steps on other pipes that it waits for
    done: bool = False

    def request(self, on_end: Callable[[], None]) -> Request:
        assert isinstance(self.step, Await)
        return Request(self.step, self.id, self.issue, on_end=on_end)


def route(issue: ExpandedCall, step: Step) -> tuple[Pipe, Pipe | None]:
    """The pipe that a step runs on, and the pipe whose earlier work it needs, which may be ALL."""
    if isinstance(step, Signal | Await | Communication):
        return step.pipe, None
    if isinstance(step, Order) and step.pipes[0] is Pipe.ALL:
        return Pipe.S, Pipe.ALL
    if isinstance(step, Order):
        source, destination = step.pipes[0], step.pipes[-1]
        return source if step.action == "set" else destination, source if step.action == "handshake" else None
    if isinstance(step, Reach):
        return Pipe.S, None
    return (Pipe.S, issue.pipe) if isinstance(step, Read) else (issue.pipe, None)


class HeldPipes:
    """The queues of one core. There are none while it keeps program order."""

    def __init__(self, observer: Observer) -> None:
        self.observer, self.core = observer, observer.core
        self.queues: dict[Pipe, deque[QueuedStep]] = {}
        self._last_use: dict[Hashable, QueuedStep] = {}  # of each flag and buffer token
        self._used: dict[ExpandedCall, set[Var]] = {}

    def hold(self, issue: ExpandedCall, step: Step) -> QueuedStep:
        """Puts a step in its pipe's queue. The uses of one flag or token keep their order in the program."""
        pipe, drained = route(issue, step)
        after = [queue[-1] for other, queue in self.queues.items() if drained in (other, Pipe.ALL)]
        number = self.core.value(step.id) if isinstance(step, Signal | Await | Order) else 0
        queued = QueuedStep(issue, step, pipe, number, self._values(issue), self.observer.bookmark(), after)
        if isinstance(step, Order) and step.action != "barrier":
            name = step.pipes if len(step.pipes) == 2 else "token", number
            after += [self._last_use[name]] if name in self._last_use else []
            self._last_use[name] = queued
        self.queues.setdefault(pipe, deque()).append(queued)
        return queued

    def _values(self, issue: ExpandedCall) -> dict[Var, Any]:
        variables = self.core.variables
        if issue not in self._used:
            self._used[issue] = set(variables_in(issue))
        return {var: variables[var] for var in self._used[issue] if var in variables}

    def issue(self, issue: ExpandedCall, step: Step) -> Running:
        """Takes the core's next step. After a signal the others may be able to go on, so it waits for them again."""
        if isinstance(step, Signal | Await | Order) and not self.core.value(step.when):
            return
        queued = self.hold(issue, step)
        yield from self._run(lambda: queued.done or queued.pipe is not Pipe.S)
        if isinstance(step, Signal | Await):
            yield from self.drain(may_pass=True)

    def drain(self, may_pass: bool = False) -> Running:
        yield from self._run(lambda: not self.queues, may_pass)

    def _run(self, enough: Callable[[], bool], may_pass: bool = False) -> Running:
        """Runs all that can run, and waits for signals until that is `enough`.

        The earliest queued step waits for no other, so if nothing can run, there is a wait for a signal to offer.
        """
        while True:
            heads = [queue[0] for queue in self.queues.values() if all(other.done for other in queue[0].after)]
            if ready := next((head for head in heads if not isinstance(head.step, Await)), None):
                yield from self._perform(ready, [])
                continue
            if enough():
                break
            ended: list[QueuedStep] = []
            first, *others = (head.request(partial(ended.append, head)) for head in heads)
            self.observer.revisit(heads[0].bookmark)  # where a deadlock is reported
            tokens = yield first._replace(others=tuple(others), may_pass=may_pass)
            if tokens is None:
                break
            yield from self._perform(ended[0], tokens)
        self.observer.revisit(None)

    def _perform(self, queued: QueuedStep, tokens: list[Any]) -> Running:
        issue, step, variables = queued.issue, queued.step, self.core.variables
        self.observer.revisit(queued.bookmark)
        present = {} if queued.pipe is Pipe.S else self._values(issue)  # S is never behind, and may set a variable
        variables.update(queued.variables)
        with located_at(issue.location):
            if isinstance(step, Signal):
                token = self.observer.signal(issue, step, queued.id)
            elif isinstance(step, Await):
                self.observer.awaited(issue, step, queued.id, tokens)
            else:
                self.observer.step(issue, step)
        variables.update(present)
        if isinstance(step, Signal):
            yield Request(step, queued.id, issue, token)
        queued.done, queued.after = True, []
        self.queues[queued.pipe].popleft()
        if not self.queues[queued.pipe]:
            del self.queues[queued.pipe]
