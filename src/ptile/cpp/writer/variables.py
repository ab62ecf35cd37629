"""Puts the author's variables back together.

The IR has a new variable for each assignment, and copies them at the ends of branches and loops. Two that are copied
to one another can be one, unless either is set while the other is still needed.
"""

import re
from collections.abc import Iterable
from typing import Any

from ptile.ir.analysis import tiles_of, variables_in, variables_set
from ptile.ir.expr import Var
from ptile.ir.program import Assign, Body, Call, For, If, Program, Section, Stmt, While, every, walk
from ptile.passes.prune import prune
from ptile.passes.substitute import substitute


class _Conflicts:
    """Follows, from the end backwards, which of the `watched` variables are still needed."""

    def __init__(self, watched: Iterable[Var]) -> None:
        self.of: dict[Var, set[Var]] = {var: set() for var in watched}
        self._read_first: dict[Stmt, set[Var]] = {}

    def _reads(self, node: Any) -> set[Var]:
        return {var for var in variables_in(node) if var in self.of}

    def body(self, body: Body, live: set[Var]) -> set[Var]:
        live = set(live)
        for stmt in reversed(body):
            if isinstance(stmt, For | While):
                live = self._loop(stmt, live)
            elif isinstance(stmt, If | Section):
                other = self.body(stmt.orelse, live) if isinstance(stmt, If) else live
                live = self.body(stmt.body, live) | other | self._reads(stmt)
            elif isinstance(stmt, Assign):
                self._set(dict(zip(stmt.targets, stmt.values)), live)
                live |= self._reads(stmt.values)
            elif isinstance(stmt, Call):
                self._set({} if stmt.result is None else {stmt.result: None}, live)
                live |= self._reads(stmt.arguments)
            else:
                live |= self._reads(stmt)
        return live

    def _set(self, values: dict[Var, Any], live: set[Var]) -> None:
        targets = values.keys() & self.of.keys()
        for target in targets:
            for other in targets | (live - {values[target]}):
                if other is not target:
                    self.of[target].add(other)
                    self.of[other].add(target)
        live -= targets

    def _loop(self, loop: For | While, after: set[Var]) -> set[Var]:
        def trip(again: set[Var]) -> set[Var]:
            if isinstance(loop, While):
                return self.body(loop.head, self.body(loop.body, again) | again | self._reads(loop))
            return self.body(loop.body, again | self._reads((loop.stop, loop.step, loop.until)))

        if loop not in self._read_first:
            self._read_first[loop] = trip(set())
        again = after | self._read_first[loop]
        return trip(again) | again | self._reads(loop.start if isinstance(loop, For) else ())


def joined(program: Program) -> Program:
    assigned = {var for stmt in walk(program.body) if not isinstance(stmt, For) for var in variables_set(stmt)}
    pairs = (pair for stmt in every(Assign, program) for pair in zip(stmt.targets, stmt.values))
    copies = [(to, x) for to, x in pairs if isinstance(x, Var) and x in assigned and x.name in (to.name, "")]
    conflicts = _Conflicts(var for copy in copies for var in copy)
    conflicts.body(program.body, set())
    groups = {var: {var} for var in conflicts.of}
    for target, source in copies:
        small, large = sorted((groups[target], groups[source]), key=len)
        if small is not large and all(conflicts.of[var].isdisjoint(large) for var in small):
            large |= small
            groups |= dict.fromkeys(small, large)

    choosers = {tile.which for call in every(Call, program) for _, tile in tiles_of(call)}  # these hold a tile's number
    new: dict[Any, Var] = {}
    for var in assigned:
        if var not in new:
            group = groups.get(var, {var})
            name = re.sub(r"^_+ptile_([a-z]+)\d*", r"\1", max(member.name for member in group))
            name = name if group.isdisjoint(choosers) else f"which_{name}"
            new |= dict.fromkeys(group, Var(name, var.kind, var.definition if len(group) == 1 else None))
    return prune(substitute(program, lambda value: new.get(value, value)))
