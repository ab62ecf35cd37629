"""Works out which arms of a program's branches a launch takes, by following the scalar code with the launch's numbers.

Whatever depends on the block, on memory or on a loop that does work is unknown, and a branch on that may take either
arm. So what is found holds on every core, each time that the branch is reached.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ptile.errors import PtileError
from ptile.ir.analysis import variables_set
from ptile.ir.expr import Value, Var, cast, evaluated
from ptile.ir.program import Assign, Body, For, If, Stmt, While, bodies, walk

_MOST_TRIPS = 1000  # of the scalar loops that are followed

Known = dict[Var, Any]  # the variables whose values are known, and None or nothing for the others


class BranchFollower:
    """`own_work` weighs a statement without those nested in it, and `work` has each statement's weight with them."""

    def __init__(self, body: Body, own_work: Callable[[Stmt], int]) -> None:
        self._body = body
        self._assigned: dict[Stmt, Known] = {}
        self.work: dict[Stmt, int] = {}
        for stmt in reversed(list(walk(body))):
            self.work[stmt] = own_work(stmt) + sum(self.work[inner] for arm in bodies(stmt) for inner in arm)

    def taken(self, known: Mapping[Var, Any]) -> dict[If, bool]:
        """Whether its condition holds, for each branch with work in it that these variables decide."""
        taken: dict[If, bool] = {}
        self._follow(self._body, dict(known), taken, iter(range(_MOST_TRIPS)))
        return taken

    def _follow(self, body: Body, known: Known, taken: dict[If, bool], trips: Iterator[int]) -> None:
        for stmt in body:
            if isinstance(stmt, Assign):
                known |= {var: _value(cast(value, var.kind), known) for var, value in zip(stmt.targets, stmt.values)}
            elif isinstance(stmt, If) and (holds := _value(stmt.condition, known)) is not None:
                if self.work[stmt]:
                    taken[stmt] = bool(holds)
                self._follow(stmt.body if holds else stmt.orelse, known, taken, trips)
            elif self.work[stmt] or not self._runs_out(stmt, known, trips):
                if stmt not in self._assigned:
                    self._assigned[stmt] = {var: None for inner in walk((stmt,)) for var in variables_set(inner)}
                unknown = self._assigned[stmt]
                for inner in bodies(stmt) if self.work[stmt] else ():
                    self._follow(inner, known | ({} if isinstance(stmt, If) else unknown), taken, trips)
                known |= unknown

    def _runs_out(self, loop: Stmt, known: Known, trips: Iterator[int]) -> bool:
        """Follows each trip of a loop that does no work, and says whether it got to the end."""
        if isinstance(loop, While):
            for _ in trips:
                self._follow(loop.head, known, {}, trips)
                if not (goes_on := _value(loop.condition, known)):
                    return goes_on is not None
                self._follow(loop.body, known, {}, trips)
        if not isinstance(loop, For):
            return False
        start, stop, step = (_value(limit, known) for limit in (loop.start, loop.stop, loop.step))
        if start is None or stop is None or not step:
            return False
        for known[loop.var] in range(start, stop, step):
            self._follow(loop.body, known, {}, trips)
            if (ends := _value(loop.until, known)) is None or next(trips, None) is None:
                return False
            if ends:
                break
        known[loop.var] = None
        return True


def _value(value: Value, known: Known) -> Any:
    """None if it is not known, or if computing it is an error."""

    def get(var: Var, _: int) -> Any:
        if known[var] is None:
            raise KeyError(var)
        return known[var]

    with suppress(LookupError, PtileError):
        return evaluated(get, value)
