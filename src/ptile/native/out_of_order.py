"""Native code for a core that has gone on past a wait that holds only one of its pipes.

Tuned code keeps program order, and its passes have moved work from pipe to pipe. So a core that is let past such a wait
changes to a second version of its program, which is compiled when that first happens. The change is possible because no
pass moves work across such a wait, so that both versions have the same variables and live tiles there.

The second version stops before each step of a held pipe, which `HeldPipes` then queues. It also has an appendix that it
never reaches by itself, with an entry before every step. A queued step runs natively from there, as far as the next
entry.
"""

from collections.abc import Iterator
from dataclasses import replace

from ptile.errors import PtileError
from ptile.ir.expr import Var
from ptile.ir.program import If, Program, Stmt, transform
from ptile.ir.steps import Await, ExpandedCall, Flush, Order, Scratch, Signal, Step
from ptile.machine.enums import Pipe
from ptile.native.engine import NativeCode, Worker
from ptile.native.tuning import Tuned
from ptile.native.tuning.assumptions import Setting
from ptile.reference.core import CoreState
from ptile.reference.held_pipes import HeldPipes, route
from ptile.reference.interpreter import located, take_turn
from ptile.reference.observer import Observer
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import Running

_HELD = Var("held pipes")  # a bit for each
_BITS = {pipe: 1 << number for number, pipe in enumerate(Pipe)}


class Gate(Step):
    """Stands in for a step that may have to wait."""

    step: Step


class Entry(Step):
    """The place in the appendix from which a step is run. The last has no step."""

    step: Step | None


def _gated(program: Program) -> Program:
    appendix: list[Stmt] = []

    def gate(stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, ExpandedCall):
            yield stmt
            return
        yield replace(stmt, steps=())
        for step in stmt.steps:
            alone, pipes = replace(stmt, checks=(), steps=(step,)), {*route(stmt, step)} - {Pipe.S, None}
            if isinstance(step, Signal | Await | Flush | Scratch) or not (pipes or isinstance(step, Order)):
                yield alone
                continue
            bits = -1 if isinstance(step, Order) else sum(bit for pipe, bit in _BITS.items() if pipe in pipes)
            yield If((_HELD & bits) != 0, (replace(alone, steps=(Gate(step),)),), (alone,), location=stmt.location)
            if not isinstance(step, Order):
                appendix.extend((replace(alone, steps=(Entry(step), step, Entry(None))),))

    body = transform(program.body, gate)
    return replace(program, body=(*body, If(_HELD < 0, tuple(appendix), location=program.location)))


class GatedCode(NativeCode):
    """The second version of one core's program."""

    def __init__(self, program: Program) -> None:
        super().__init__(Tuned(_gated(program), Setting()))
        self.numbers_of = {site.step: number for number, site in enumerate(self.sites)}
        self.entries = {step.step: number for step, number in self.numbers_of.items() if isinstance(step, Entry)}


class OutOfOrderCore(Observer):
    """A core that runs the second version. To its `HeldPipes`, it is what carries steps out."""

    def __init__(self, code: GatedCode, worker: Worker, launch: Launch) -> None:
        super().__init__(CoreState(worker.frame, worker.buffers, launch.arrays()))
        self._code, self._worker, self._launch = code, worker, launch

    def go_on(self, stopped: Worker, issue: ExpandedCall, wait: Await) -> Running:
        """Runs the rest of the program, from the wait at which the tuned code has `stopped`."""
        code, worker, held = self._code, self._worker, HeldPipes(self)
        counterpart = dict(zip(stopped.code.limits, code.limits, strict=True))
        for var, value in stopped.frame.items():
            if (own := counterpart.get(var, var)) in worker.frame.slots:
                worker.frame[own] = value
        held.hold(issue, wait)
        number = code.numbers_of[wait]
        while True:
            worker.set(_HELD, sum(_BITS[pipe] for pipe in held.queues))
            if not (number := self._resume(number)):
                break
            site = code.sites[number]
            step = site.step.step if isinstance(site.step, Gate) else site.step
            if isinstance(site.step, Gate | Signal | Await):
                assert isinstance(site.stmt, ExpandedCall) and step is not None
                try:
                    yield from take_turn(site.stmt, step, self, held)
                except PtileError as error:
                    raise located(error, site.stmt, self.core) from None
                continue
            worker.serve(site, self._launch)
            if site.kind == "refuel":
                yield from held.drain(may_pass=True)  # a loop may be polling for what a held pipe has yet to do
                yield None
        yield from held.drain()

    def step(self, issue: ExpandedCall, step: Step) -> None:
        number = self._code.entries.get(step, 0)
        while number and not isinstance((site := self._code.sites[number := self._resume(number)]).step, Entry):
            self._worker.serve(site, self._launch)

    def _resume(self, number: int) -> int:
        self._worker.find_buffers()  # another core of the block may have grown one
        return int(self._code.function(self._worker.frame.address, number))
