"""The pass `choose`: leaves out the branches that a launch cannot take, so that they are not compiled.

A kernel that picks one of many tile sizes from its arguments is mostly code that a given launch never runs. This
keeps the arms that `analysis.known_branches` cannot rule out, so the program that is left does exactly the same.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ptile.analysis.known_branches import BranchFollower
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Var
from ptile.ir.program import Assign, Body, If, Program, Stmt, bodies, walk, with_bodies
from ptile.ir.steps import ExpandedCall
from ptile.native.tuning.flow import INERT, assigned_in

LEAST_STEPS = 40  # a shorter program compiles quickly enough as a whole
_MOST_KEPT = 0.4  # of the steps. Each choice is compiled by itself, so one that saves less is not worth a version

Choice = frozenset[tuple[If, bool]]  # branches, each with the arm that is taken


class BranchChooser:
    """Works out which arms of one program's branches a launch takes."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._follower = BranchFollower(program.body, _steps_of)
        self._steps = self._follower.work
        self.total = sum(self._steps[stmt] for stmt in program.body)
        self.is_useful = self.total >= LEAST_STEPS and self._least(program.body) <= self.total * _MOST_KEPT

    def _least(self, body: Body) -> int:
        """The steps that are left if every branch takes its shorter arm."""
        return sum(
            (min if isinstance(stmt, If) else sum)([*map(self._least, bodies(stmt))] or [self._steps[stmt]])
            for stmt in body
        )

    def choice(self, known: Mapping[Var, Any]) -> Choice:
        """Given the variables that are the same on every core. It is empty if too little would be left out."""
        taken = self._follower.taken(known)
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


def _steps_of(stmt: Stmt) -> int:
    return sum(not isinstance(step, INERT) for step in stmt.steps) if isinstance(stmt, ExpandedCall) else 0
