"""Checks the rules that every program keeps, whichever front end or pass made it. A broken one is ptile's own fault.

`inspected` is called with the result of each pass. `PTILE_VERIFY_IR=1` makes it verify, and `PTILE_PRINT_IR=all` makes
it print to standard error; the latter also takes the names of passes, with commas between them.
"""

import os
import sys
from weakref import WeakKeyDictionary

from ptile.ir.analysis import tiles_of, values_in, variables_set
from ptile.ir.expr import Op, Var, kind_of
from ptile.ir.program import Assign, Body, Call, Declare, For, Program, Section, Stmt, bodies, walk
from ptile.ir.scalars import OPERATIONS
from ptile.ir.tensor import GlobalTensor

# What each sound statement reads. Most statements pass unchanged from one program to the next.
_variables: WeakKeyDictionary[Stmt, set[Var]] = WeakKeyDictionary()


class MalformedProgram(AssertionError):
    """A program that breaks a rule of the IR."""


def inspected(program: Program, after: str) -> Program:
    """The same program, which the pass named `after` has just made."""
    wanted = os.environ.get("PTILE_PRINT_IR")
    if wanted and not {"1", "all", after}.isdisjoint(map(str.strip, wanted.split(","))):
        from ptile.ir.printer import printed

        print(f"# after {after}\n{printed(program)}", file=sys.stderr)
    if os.environ.get("PTILE_VERIFY_IR", "0") not in ("", "0"):
        try:
            verify(program)
        except MalformedProgram as error:
            raise MalformedProgram(f"after {after}, in `{program.name}`: {error}") from None
    return program


def verify(program: Program) -> None:
    """Raises `MalformedProgram` at the first broken rule."""
    IrVerifier(program).body(program.body, in_section=program.core is not None)


class IrVerifier:
    """Walks a program, and raises `MalformedProgram` at the first broken rule of the IR."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._set = program.given.union(*map(variables_set, walk(program.body)))

    def body(self, body: Body, in_section: bool) -> None:
        for stmt in body:
            if fault := self._fault(stmt, in_section):
                raise MalformedProgram(f"{type(stmt).__name__} at {stmt.location}: {fault}")
            for inner in bodies(stmt):
                self.body(inner, in_section or isinstance(stmt, Section))

    def _fault(self, stmt: Stmt, in_section: bool) -> str | None:
        tiles = range(len(self._program.tiles))
        if isinstance(stmt, Assign):
            if len(stmt.targets) != len(stmt.values) or len(set(stmt.targets)) != len(stmt.targets):
                return "it needs one value for each variable, and no variable twice"
            for target, value in zip(stmt.targets, stmt.values):
                if kind_of(value) == "float" != target.kind:
                    return f"the {target.kind} `{target}` is given a float"
        elif isinstance(stmt, For) and "float" in map(kind_of, (stmt.var, stmt.start, stmt.stop, stmt.step)):
            return "a loop counts in floats"
        elif isinstance(stmt, Section) and in_section:
            return "a section lies inside the code of one kind of core"
        elif isinstance(stmt, Declare) and stmt.tile not in tiles:
            return f"there is no tile {stmt.tile}"
        elif isinstance(stmt, Call):
            if any(isinstance(tile.which, int) and tile.which not in tiles for _, tile in tiles_of(stmt)):
                return f"`{stmt.op}` uses a tile of another program"
            sources = (x.view.source for x in stmt.arguments.values() if isinstance(x, GlobalTensor))
            if any(all(source is not param for param in self._program.params) for source in sources):
                return f"`{stmt.op}` uses an array that is no parameter"
        if stmt not in _variables:
            parts = {*values_in(stmt)}
            pending = [part for part in parts if isinstance(part, Op)]
            while pending:
                if fault := _operation_fault(node := pending.pop()):
                    return fault
                operands = {arg for arg in node.args if isinstance(arg, Var | Op)} - parts
                parts |= operands
                pending += [arg for arg in operands if isinstance(arg, Op)]
            _variables[stmt] = {part for part in parts if isinstance(part, Var)}
        if self._program.core:  # it may read the other core's variables, which `passes.cores` reports to the user
            return None
        return next((f"nothing sets the variable `{var}`" for var in _variables[stmt] - self._set), None)


def _operation_fault(node: Op) -> str | None:
    if node.name not in OPERATIONS and node.name not in ("select", "pick"):
        return f"there is no operation `{node.name}`"
    alike = node.args[1:] if node.name in ("select", "pick") else node.args[: 1 if node.name == "defined" else None]
    return f"`{node}` mixes floats and integers" if len({kind_of(x) == "float" for x in alike}) > 1 else None
