"""Gives sections to a kernel that has none, and yet uses the tiles of both kinds of core.

No core of a device has all those tiles, so the cube core and the first vector core take turns. Every core follows the
control flow and does its own instructions. To end its turn, a core drains its pipes and signals the other. So all work
on one core precedes all later work on the other, which is at least the order that the kernel's flags give.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from itertools import groupby
from typing import Any, NoReturn

from ptile.errors import PtileError
from ptile.ir.analysis import TileChoices, variables_in, variables_set, written_arrays
from ptile.ir.expr import Expr, Value, Var
from ptile.ir.program import (
    SUBBLOCK_IDX,
    SUBBLOCK_NUM,
    Assign,
    Body,
    Call,
    CoreKind,
    For,
    If,
    Program,
    Section,
    Stmt,
    bodies,
    every,
    transform,
    walk,
    with_bodies,
)
from ptile.ir.steps import Await, ExpandedCall, Order, Reach, Read, Signal, Step
from ptile.isa.declare.table import TABLE, changed_tiles
from ptile.machine.enums import Pipe, SyncCoreType
from ptile.passes.cores import KINDS, PIPES, buffers_of, core_kinds, core_with, has_sections
from ptile.passes.expand import expand
from ptile.passes.substitute import substitute

SECTIONS_FIX = "put the work of each core in a section of its own, and order the two with cross-core flags"
_FLAG = 0
_FIRST_CORE = SUBBLOCK_IDX == 0
_LAST_PIPE: dict[CoreKind, Pipe] = {"cube": Pipe.FIX, "vector": Pipe.MTE3}


def lacks_sections(program: Program) -> bool:
    return program.target.is_device and not has_sections(program) and len(core_kinds(program)) > 1


def add_sections(program: Program) -> Program:
    """`program` has all its flags."""
    if not lacks_sections(program):
        return program

    def as_one_core(value: Expr) -> Value:
        return 0 if value is SUBBLOCK_IDX else 1 if value is SUBBLOCK_NUM else value

    program = substitute(program, as_one_core)
    if any(isinstance(stmt, Call) and stmt.result is not None for stmt in walk(program.body)):
        program = _with_lasting_results(replace(program, body=transform(program.body, _one_at_a_time)))
    return replace(program, body=_Turns(program).body(program.body, None)[0])


def _one_at_a_time(stmt: Stmt) -> Iterator[Stmt]:
    """Splits an assignment to several variables, as one core alone may know some of the values."""
    if not isinstance(stmt, Assign) or len(stmt.targets) == 1:
        yield stmt
        return
    copies = [Var(target.name, target.kind) for target in stmt.targets]
    for target, value in (*zip(copies, stmt.values), *zip(stmt.targets, copies)):
        yield Assign((target,), (value,), location=stmt.location)


def _with_lasting_results(program: Program) -> Program:
    """What one core computes will stand in an `if` for that core, which only a plain variable outlives."""
    owners = _Turns(program).owners
    results = {stmt.result for stmt in owners if isinstance(stmt, Call)}
    targets = (var for stmt in owners if isinstance(stmt, Assign) for var in stmt.targets if var.definition is not None)
    plain: dict[Expr, Var] = {var: Var(var.name, var.kind) for var in targets}

    def kept(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, Call) and stmt.result is not None and stmt.result in results:
            yield replace(stmt, result=(read := copy(stmt.result)))
            yield Assign((stmt.result,), (read,), location=stmt.location)
        else:
            yield stmt

    return substitute(replace(program, body=transform(program.body, kept)), lambda value: plain.get(value, value))


def _refuse(what: str, stmt: Stmt) -> NoReturn:
    message = f"a device shares this kernel between a cube core and a vector core, and {what}"
    raise PtileError("operand", message, SECTIONS_FIX, stmt.location)


def _call(op: str, where: Stmt, **arguments: Any) -> Call:
    return Call(op, 0, arguments, location=where.location)


def _results(stmt: Stmt, choices: TileChoices) -> Iterator[Var | int]:
    """The variables that a statement sets, other than a loop's, and the tiles that it moves or resizes."""
    yield from () if isinstance(stmt, For) else variables_set(stmt)
    yield from changed_tiles(stmt, choices)


def _joined(statements: Iterable[Stmt]) -> Body:
    """With one section for each core in each run of sections, and one test for the first vector core in each run."""
    result: list[Stmt] = []
    for is_section, run in groupby(statements, lambda stmt: isinstance(stmt, Section)):
        sections = [*run]
        for kind in KINDS if is_section else ():
            if own := [part for s in sections if isinstance(s, Section) and s.kind == kind for part in s.body]:
                result.append(Section(kind, _joined_tests(own), location=own[0].location))
        result += () if is_section else sections
    return tuple(result)


def _joined_tests(statements: Iterable[Stmt]) -> Body:
    result: list[Stmt] = []
    for is_test, run in groupby(statements, lambda stmt: isinstance(stmt, If) and stmt.condition is _FIRST_CORE):
        tests = [*run]
        result += [with_bodies(tests[0], [tuple(s for test in tests for s in bodies(test)[0])])] if is_test else tests
    return tuple(result)


class _Turns:
    """Divides a program into the turns of the cube core and of the vector core.

    `owners` has the statements that only one core can do. All the cores do the rest.
    """

    def __init__(self, program: Program) -> None:
        expanded = expand(program).body
        self._written = written_arrays(expanded)
        self._expanded: dict[Stmt, ExpandedCall] = {s.call: s for s in walk(expanded) if isinstance(s, ExpandedCall)}
        self.owners: dict[Stmt, CoreKind] = {
            call: kind for call in every(Call, program) if (kind := self._worker(call))
        }
        while self._spread(program):
            pass
        # The other cores skip these, so their ends of such flags would not pair up
        self._uneven = {order.pipes for stmt in self.owners for order in self._orders(stmt) if len(order.pipes) == 2}

    def _steps(self, stmt: Stmt) -> list[Step]:
        """Those that a device has. A `Reach` only makes room in ptile's own buffers."""
        return [s for s in self._expanded[stmt].steps if not isinstance(s, Reach)] if stmt in self._expanded else []

    def _worker(self, call: Call) -> CoreKind | None:
        steps = self._steps(call)
        if call.op == "syncall" and call.arguments["core_type"] == SyncCoreType.Mix:
            return None
        if any(type(step) in (Signal, Await) for step in steps):
            _refuse(f"{call.op} does not say which of them it is for", call)
        if buffers := buffers_of(steps):
            return core_with(min(buffers))
        if TABLE[call.op].role == "cube setting":
            return "cube"
        reads = [access for step in steps for access in step.reads]
        unchanging = all(isinstance(step, Read) for step in steps) and not any(a.space in self._written for a in reads)
        return None if unchanging or self._orders(call) else "vector"

    def _orders(self, stmt: Stmt) -> list[Order]:
        steps = self._steps(stmt)
        orders = [step for step in steps if isinstance(step, Order)]
        return orders if len(orders) == len(steps) else []

    def _spread(self, program: Program) -> bool:
        """What a core reads from memory is known to it alone, and so is all that follows from it."""
        count, known = len(self.owners), dict[Var | int, CoreKind]()
        choices = TileChoices(program.body)
        for stmt, kind in self.owners.items():
            known |= dict.fromkeys(_results(stmt, choices), kind)
        for stmt in walk(program.body):
            tiles = choices.among([stmt]) if isinstance(stmt, Call) else ()
            for kind in {known[item] for item in (*variables_in(stmt), *tiles) if item in known}:
                for part in walk((stmt,)):
                    if self.owners.setdefault(part, kind) != kind or (isinstance(part, Call) and part.op == "syncall"):
                        _refuse(f"this depends on a value that only the {kind} core can read", part)
                    known |= dict.fromkeys(_results(part, choices), kind)
        return len(self.owners) > count

    def body(self, body: Body, turn: CoreKind | None) -> tuple[Body, CoreKind | None]:
        """The statements in sections, and whose turn it is after them. It is nobody's before any work."""
        result: list[Stmt] = []
        for stmt in body:
            kinds = [self.owners[part] for part in walk((stmt,)) if part in self.owners]
            if kinds and (turn is None or turn not in kinds):
                result += self._handover(turn, kinds[0], stmt)
                turn = kinds[0]
            if stmt in self.owners:
                result.append(self._owned(stmt, self.owners[stmt]))
            elif self._orders(stmt):
                result += (Section(kind, self._order(stmt, kind, turn), location=stmt.location) for kind in KINDS)
            else:
                result.append(with_bodies(stmt, (self._closed(inner, turn, stmt) for inner in bodies(stmt))))
        return _joined(result), turn

    def _closed(self, body: Body, turn: CoreKind | None, where: Stmt) -> Body:
        """The body of a loop or branch ends in the turn that it starts in."""
        statements, last = self.body(body, turn)
        return _joined([*statements, *self._handover(last, turn, where)])

    @staticmethod
    def _handover(old: CoreKind | None, new: CoreKind | None, where: Stmt) -> Iterator[Stmt]:
        if old and new and old != new:
            signal = _call("set_cross_core_flag", where, pipe=_LAST_PIPE[old], flag_id=_FLAG, mode=2)
            wait = _call("wait_cross_core_flag", where, flag_id=_FLAG, pipe=Pipe.S)
            yield Section(old, (_call("pipe_barrier", where, pipe=Pipe.ALL), signal), location=where.location)
            yield Section(new, (wait,), location=where.location)

    def _owned(self, stmt: Stmt, kind: CoreKind) -> Stmt:
        def localised(part: Stmt) -> Body:
            return self._order(part, kind, kind) if self._orders(part) else (part,)

        body = transform((stmt,), localised)
        if kind == "vector":
            body = (If(_FIRST_CORE, body, location=stmt.location),)
        return Section(kind, body, location=stmt.location)

    def _order(self, stmt: Stmt, kind: CoreKind, turn: CoreKind | None) -> Body:
        """A flag, barrier or token on one core. Where the core cannot have both ends, the wait drains all its pipes."""
        orders = self._orders(stmt)
        whole = all(PIPES[kind].issuperset(order.pipes) and order.pipes not in self._uneven for order in orders)
        if whole and not any(order.action.endswith("_buf") for order in orders):
            return (stmt,)
        waits = any(order.action in ("wait", "get_buf") and order.pipes[-1] in PIPES[kind] for order in orders)
        return (_call("pipe_barrier", stmt, pipe=Pipe.ALL),) if waits and kind == turn else ()
