"""Events. They are flags under another spelling."""

from collections import Counter
from typing import Any
from weakref import WeakKeyDictionary

from ptile.errors import PtileError, at_call_site
from ptile.ir.context import Context, current
from ptile.ir.expr import Value
from ptile.ir.steps import Order
from ptile.isa.control.sync import pipe_barrier, set_flag, wait_flag
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A5, Rule
from ptile.isa.declare.table import TABLE, Awaited, Instruction, instruction, obeying
from ptile.machine.enums import Pipe
from ptile.machine.option_names import PipeName
from ptile.machine.targets import EVENT_IDS

_A5_BARRIERS = (Pipe.MTE2, Pipe.MTE3, Pipe.ALL)
_handed_out: WeakKeyDictionary[Context, Counter[tuple[Pipe, Pipe]]] = WeakKeyDictionary()


def _pipe_of(end: Any) -> Pipe:
    if isinstance(end, str) and end.lower() in TABLE:
        end = TABLE[end.lower()]
    if not isinstance(end, Instruction):
        return Pipe.parse(end)
    if (pipe := end.forms[0].pipe) is None:
        raise PtileError("operand", f"the pipe of {end.name} depends on its operands", 'name the pipe, as in "MTE3"')
    return pipe


class Event(Awaited):
    """A flag from one pipe to another. Each end is a pipe, or an instruction that has only one.

    Without `event_id`, the events of a pair of pipes take the ids in turn. Passing an event as the last operand of an
    instruction waits for it first. Within one pipe, `record` does nothing and `wait` is a barrier.
    """

    def __init__(self, src: Any, dst: Any, event_id: Value | None = None) -> None:
        counts = _handed_out.setdefault(current("pt.Event"), Counter())
        with at_call_site():
            self.pipes = _pipe_of(src), _pipe_of(dst)
        self.event_id = counts[self.pipes] % EVENT_IDS if event_id is None else event_id
        counts[self.pipes] += event_id is None

    def record(self) -> None:
        """Raises the flag once all earlier work on the source pipe is complete."""
        if self.pipes[0] != self.pipes[1]:
            set_flag(*self.pipes, self.event_id)

    def wait(self) -> None:
        """Makes the destination pipe wait until the flag is raised, and lowers it."""
        if self.pipes[0] != self.pipes[1]:
            wait_flag(*self.pipes, self.event_id)
        elif current("pt.Event").target.name != "a5" or self.pipes[0] in _A5_BARRIERS:
            pipe_barrier(self.pipes[0])


_HAS_A_BARRIER = Rule(
    A5,
    "npu/a5/TSync.hpp",
    "The pipe is MTE2, MTE3 or ALL.",
    "leave it out: the other pipes keep their order",
    lambda op, pipe: pipe is None or pipe in _A5_BARRIERS,
)


@obeying(_HAS_A_BARRIER)
@instruction(pipe=None)
def tsync(op: CallContext, pipe: PipeName | None = None) -> None:
    """Waits for the `pt.Event`s that it is given; or, given a pipe, is a barrier on it."""
    op.pipe = Pipe(pipe or Pipe.S)
    if pipe is not None:
        op.steps.append(Order("barrier", (op.pipe,)))


__all__ = ["tsync"]
