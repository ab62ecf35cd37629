"""Logging programs for a guided pass, which stop at *cues* for whatever Python has to see or to decide.

Signals, waits and the steps of polling always stop. Any other step stops only while its core needs `ATTENTION` on the
step's pipe, and otherwise runs at full speed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptile.check.endless import FIRST_PROBE, Loop
from ptile.check.fast import structs
from ptile.check.fast.recording import Cue, LogSource, Pause, added, stop_if
from ptile.check.fast.records import CheckLogging, Variety
from ptile.check.pipes import NUMBERS
from ptile.check.ranks import far_operands
from ptile.check.wait_loops import wait_loops
from ptile.ir.analysis import steps_in
from ptile.ir.expr import Value, Var, all_of, any_of
from ptile.ir.program import Body, If, Program, Stmt, While
from ptile.ir.ranks import AwaitCopies, Communication, Notify
from ptile.ir.steps import Await, ExpandedCall, Order, Reach, Signal, Step
from ptile.machine.enums import Pipe
from ptile.reference.held_pipes import route
from ptile.runtime.scheduler import may_poll

ATTENTION = Var("attention")  # a bit for each pipe, by its number, and `LOOPS`
EVERY_PIPE = (1 << len(Pipe)) - 1
LOOPS = EVERY_PIPE + 1


class GuidedLogging(CheckLogging):
    """`parts` has what stands for each step of an instruction when it does not stop: its records, and perhaps itself.

    `hops` has variables for the least and the greatest distance to a rank that has a copy of each argument.
    """

    def __init__(self, program: Program, lowered: tuple[Program, ...], variety: Variety) -> None:
        super().__init__(program, lowered, variety)
        self._waits = [loop for each in lowered for loop in wait_loops(each, variety.constant)]
        self.polled = {step: loop.arrays for loop in self._waits for step in loop.polls}
        groups = dict(variety.groups)
        memories = {groups[param] for loop in self._waits for param in loop.arrays}
        changed = {param for param, first in groups.items() if first in memories}
        for step in steps_in(*lowered):
            if any(access.space in changed for access in step.writes):
                self.polled[step] = frozenset()
            if variety.values or isinstance(step, Notify):
                self.computed.add(step)
        self._uses_buffers = True  # a loop's probe looks at them
        self.parts: dict[tuple[ExpandedCall, Step], tuple[Step, ...]] = {}
        self.hops = {param: (Var("least_hop"), Var("greatest_hop")) for param in groups}

    def _ending(self) -> Body:
        return stop_if(ATTENTION != 0, Cue("end")), *super()._ending()

    def _statement(self, stmt: Stmt) -> Iterator[Stmt]:
        if any(stmt is loop.statements[0] for loop in self._waits):
            yield added(Cue("enter", stmt))
        yield from super()._statement(stmt)
        if isinstance(stmt, While):
            is_wait = any(stmt is loop.statements[-1] for loop in self._waits)
            yield stop_if(any_of(is_wait, ATTENTION != 0), Cue("leave", stmt))

    def _after_trip(self, loop: Loop, trips: Var, pause: Pause) -> Iterator[Stmt]:
        yield self._when_due(pause)
        if isinstance(loop, While):
            begins_probe = all_of(trips >= FIRST_PROBE, (trips & trips - 1) == 0)
            yield stop_if(any_of(may_poll(loop), begins_probe, ATTENTION != 0), Cue("trip", loop, trips=trips))

    def _counting(self, issue: ExpandedCall) -> Iterator[Step]:
        """The visit opens when the instruction is issued, however late its steps run."""
        yield self._log(LogSource({"kind": structs.PASS}))
        yield from super()._counting(issue)

    def _step(self, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        self.parts[issue, step] = tuple(super()._step(issue, step))
        yield Cue("step", issue, step)

    def _instruction(self, issue: ExpandedCall) -> Iterator[Stmt]:
        steps = list(self._steps(issue))
        yield replace(issue, steps=tuple(step for step in steps if not isinstance(step, Cue)))
        for cue in steps:
            if isinstance(cue, Cue) and cue.step:
                stops, plain = (
                    self._stops(issue, cue.step),
                    replace(issue, checks=(), steps=self.parts[issue, cue.step]),
                )
                if isinstance(stops, bool):
                    yield added(cue) if stops else plain
                else:
                    yield If(stops, (added(cue),), (plain,), location=issue.location)

    def _stops(self, issue: ExpandedCall, step: Step) -> Value:
        if isinstance(step, Reach):
            return False
        pipes = {*route(issue, step), *getattr(step, "pipes", ())} - {None}
        if step in self.polled or Pipe.SDMA in pipes or isinstance(step, Signal | Await | Notify | AwaitCopies):
            return True
        is_shared = Pipe.ALL in pipes or (isinstance(step, Order) and step.action in ("get_buf", "rls_buf"))
        bits = EVERY_PIPE if is_shared else sum(1 << number for pipe, number in NUMBERS.items() if pipe in pipes)
        return any_of((ATTENTION & bits) != 0, *self._misses(step))

    def _misses(self, step: Step) -> Iterator[Value]:
        """Whether each operand lies on a rank that does not exist."""
        for far, _ in far_operands(step) if isinstance(step, Communication) else ():
            if not isinstance(far.access.space, str):
                least, greatest = self.hops[far.access.space]
                yield any_of(far.hop < least, far.hop > greatest)
