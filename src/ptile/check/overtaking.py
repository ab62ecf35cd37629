"""Signals that one core sends on one flag from several pipes, and that may therefore arrive in either order.

A flag only counts. After its nth wait, some n of the signals have arrived, so what is certain of a pipe's work is the
nth smallest of their ticks for it. Sorting the signals' clocks, slot by slot, gives each wait just that. The checker
lets such a core run ahead until it has to wait, so that a signal is seen before the one that it may overtake is taken.
"""

from collections import defaultdict, deque
from collections.abc import Hashable
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from ptile.analysis.intervals import Bounds
from ptile.check.cross_core import COUNTER_LIMIT
from ptile.check.pipes import Clock, Pipes, Queue, Token
from ptile.ir.analysis import steps_in
from ptile.ir.program import Program
from ptile.ir.steps import Signal


def may_overtake(program: Program) -> bool:
    """Whether two of its pipes may signal on one flag."""
    signals = [step for step in steps_in(program) if isinstance(step, Signal)]
    if len({step.pipe for step in signals}) < 2:
        return False
    bounds = Bounds(None if all(isinstance(step.id, int) for step in signals) else program)
    uses = {(step.audience, step.pipe, bounds(step.id)) for step in signals}
    return any(
        audience == other and pipe is not other_pipe and ids.low <= other_ids.high and other_ids.low <= ids.high
        for (audience, pipe, ids), (other, other_pipe, other_ids) in combinations(uses, 2)
    )


class Overtaking:
    """The latest signals of one core, on each flag."""

    def __init__(self) -> None:
        self._sent: dict[Hashable, deque[Token]] = defaultdict(partial(deque, maxlen=COUNTER_LIMIT))

    def sent(self, pipes: Pipes, step: Signal, number: int, token: Token) -> None:
        (tokens := self._sent[step.audience, number]).append(token)
        pipes.issue(step.pipe, _sort, list(reversed(tokens)))


def _sort(_: Queue, newest_first: list[Token]) -> None:
    for later, earlier in pairwise(newest_first):
        if later.clock and earlier.clock:
            a, b = earlier.clock, later.clock
            far = None if a.far is None or b.far is None else np.minimum(a.far, b.far)
            earlier.clock, later.clock = Clock(list(map(min, a.near, b.near)), far), a.joined(b)
