"""The pass `choose`: leaves out the branches that a launch cannot take, so that they are not compiled.

A kernel that picks one of many tile sizes from its arguments is mostly code that a given launch never runs. This
follows the scalar code with the launch's numbers. Whatever depends on the block, on memory or on a loop that does work
is unknown, and a branch on that keeps both of its arms. So the program that is left does exactly the same on every
core.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ptile.errors import PtileError
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Value, Var, cast, evaluated
from ptile.ir.program import Assign, Body, For, If, Program, Stmt, bodies, walk, with_bodies
from ptile.ir.steps import ExpandedCall
from ptile.native.tuning.flow import INERT, assigned_in

LEAST_STEPS = 40  # a shorter program compiles quickly enough as a whole
_MOST_KEPT = 0.4  # of the steps. Each choice is compiled by itself, so one that saves less is not worth a version
_MOST_TRIPS = 1000  # of the scalar loops that are followed

Choice = frozenset[tuple[If, bool]]  # branches, each with the arm that is taken


class BranchChooser:
    """Works out which arms of one program's branches a launch takes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._steps: dict[Stmt, int] = {}
        self._assigned: dict[Stmt, frozenset[Var]] = {}
        self.total = self._count(program.body)
        self.is_useful = self.total >= LEAST_STEPS and self._least(program.body) <= self.total * _MOST_KEPT

    def _count(self, body: Body) -> int:
        for stmt in body:
            own = sum(not isinstance(step, INERT) for step in stmt.steps) if isinstance(stmt, ExpandedCall) else 0
            self._steps[stmt] = own + sum(map(self._count, bodies(stmt)))
        return sum(self._steps[stmt] for stmt in body)

    def _least(self, body: Body) -> int:
        """The steps that are left if every branch takes its shorter arm."""
        return sum(
            (min if isinstance(stmt, If) else sum)([*map(self._least, bodies(stmt))] or [self._steps[stmt]])
            for stmt in body
        )

    def choice(self, known: Mapping[Var, Any]) -> Choice:
        """Given the variables that are the same on every core. It is empty if too little would be left out."""
        taken: dict[If, bool] = {}
        self._follow(self._program.body, dict(known), taken, iter(range(_MOST_TRIPS)))
        left_out = sum(self._steps[stmt] for branch, arm in taken.items() for stmt in bodies(branch)[arm])
        return frozenset(taken.items() if self.total - left_out <= self.total * _MOST_KEPT else ())

    def chosen(self, choice: Choice) -> Program:
        taken = dict(choice)

        def trimmed(body: Body) -> Iterator[Stmt]:
            for stmt in body:
                if isinstance(stmt, If) and stmt in taken:
                    yield from trimmed(stmt.body if taken[stmt] else stmt.orelse)
                else:
                    yield with_bodies(stmt, [tuple(trimmed(inner)) for inner in bodies(stmt)])

        if not taken:
            return self._program
        body = tuple(trimmed(self._program.body))
        # The program guards its uses of a variable that only the other arms set, but every variable must be set.
        unset = set(assigned_in(self._program.body)) - set(assigned_in(body))
        used = tuple(dict.fromkeys(var for stmt in walk(body) for var in variables_in(stmt) if var in unset))
        return replace(self._program, body=(Assign(used, (0,) * len(used), location=None), *body))

    def _follow(self, body: Body, known: dict[Var, Any], taken: dict[If, bool], trips: Iterator[int]) -> None:
        """`known` has the variables whose values are known, and None or nothing for the others."""
        for stmt in body:
            if isinstance(stmt, Assign):
                known |= {var: _value(cast(value, var.kind), known) for var, value in zip(stmt.targets, stmt.values)}
            elif isinstance(stmt, If) and (holds := _value(stmt.condition, known)) is not None:
                if self._steps[stmt]:
                    taken[stmt] = bool(holds)
                self._follow(stmt.body if holds else stmt.orelse, known, taken, trips)
            elif not (isinstance(stmt, For) and not self._steps[stmt] and self._count_out(stmt, known, trips)):
                if stmt not in self._assigned:
                    self._assigned[stmt] = frozenset(assigned_in((stmt,)))
                unknown = dict.fromkeys(self._assigned[stmt])
                for inner in bodies(stmt) if self._steps[stmt] else ():
                    self._follow(inner, known | ({} if isinstance(stmt, If) else unknown), taken, trips)
                known |= unknown

    def _count_out(self, loop: For, known: dict[Var, Any], trips: Iterator[int]) -> bool:
        """Follows each trip of a loop that does no work, and says whether it got to the end."""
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


def _value(value: Value, known: Mapping[Var, Any]) -> Any:
    """None if it is not known, or if computing it is an error."""

    def get(var: Var, _: int) -> Any:
        if known[var] is None:
            raise KeyError(var)
        return known[var]

    with suppress(LookupError, PtileError):
        return evaluated(get, value)
