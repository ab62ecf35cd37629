"""How a tool watches a run of the interpreter, or takes part in it."""

from collections.abc import Callable
from typing import Any

from ptile.ir.pitches import ItemAwait, ItemSignal, agreement, layouts_agree
from ptile.ir.program import For, Stmt, While
from ptile.ir.steps import Await, ExpandedCall, Signal, Step
from ptile.reference.core import CoreState
from ptile.runtime.scheduler import CoreId, Spin


class Observer:
    """Follows one core, in program order. This base class only runs the steps.

    Time and order on a device are the observer's to model: `Order` steps arrive through `step`, and what one core's
    `signal` returns is handed to the `awaited` of the cores that it releases.
    """

    def __init__(self, core: CoreState) -> None:
        self.core = core

    def statement(self, stmt: Stmt) -> None:
        """Called before a statement runs, and for a loop again before each test of its condition or its `until`."""

    def trip(self, loop: For | While, number: int) -> Spin | None:
        """A loop has run its body this many times. A `while` loop is held up for as long as the result says."""
        return None

    def leave(self, loop: For | While) -> None:
        """A loop has ended."""

    def step(self, issue: ExpandedCall, step: Step) -> None:
        """Runs a step, or skips it. The instruction's checks have passed."""
        self.core.execute(step)

    def signal(self, issue: ExpandedCall, step: Signal, number: int) -> Any:
        """Returns the token that the signal carries."""
        return self.core.value(step.layout) if isinstance(step, ItemSignal) else None

    def awaited(self, issue: ExpandedCall, step: Await, number: int, tokens: list[Any]) -> None:
        """The wait has ended, by the signals with these tokens."""
        if isinstance(step, ItemAwait):
            wanted = self.core.value(step.layout)
            if any(token and token != wanted and not layouts_agree(token, wanted) for token in tokens):
                raise agreement(False, "FIFO", issue.call.op).error(()).at(issue.location)

    def bookmark(self) -> Any:
        """The current step may be run late, because its pipe is held. The result is given to `revisit` before that."""

    def revisit(self, bookmark: Any) -> None:
        """The next call is for a step that was issued at this bookmark. None returns to the current statement."""

    def finish(self) -> None:
        """The core has run its last statement."""


Observe = Callable[[CoreId, CoreState], Observer]
