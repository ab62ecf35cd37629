"""Replaces each instruction call with its checks and steps, and so verifies it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ptile.errors import PtileError
from ptile.ir.analysis import TileChoices, tiles_of, variables_in
from ptile.ir.expr import Kind, Value, Var, pick, same, select
from ptile.ir.program import (
    Assign,
    Body,
    Call,
    CoreKind,
    Declare,
    For,
    If,
    Program,
    Stmt,
    While,
    bodies,
    every,
    walk,
    with_bodies,
)
from ptile.ir.scalars import Overflow
from ptile.ir.steps import ExpandedCall
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext, Slot
from ptile.isa.declare.table import TABLE
from ptile.machine.enums import Pipe
from ptile.machine.targets import Target
from ptile.passes.cores import check_core, for_core
from ptile.passes.static_sizes import static_axes
from ptile.passes.tile_families import near_the_end

Key = tuple[int, Slot]
T = TypeVar("T")
_LONGEST_CHAIN = 8  # of tests for which tile was chosen


class BoundCall(Call):
    """A call that means what it does on another target than its program's. That target has the same buffers."""

    target: Target = field(kw_only=True)


class Expander:
    """Expands the calls of one program, following each tile's address and valid size. Each of those is kept in a
    variable. Where its value is known at a use, that value stands in, so that checks fold away.
    """

    def __init__(self, program: Program, registers: Mapping[Hashable, Value] | None = None) -> None:
        self.program, self.core = program, program.core
        self.obeys_rules, self.is_from_cpp = program.obeys_rules, program.is_from_cpp
        self.latched: dict[Hashable, Any] = {}
        self._initial = registers or {}
        self.choices = TileChoices(program.body)
        self.known: dict[Key, Value] = {}
        self._if_chosen: dict[Key, tuple[Value, Value]] = {}  # a choice of tile, and the value if it falls on this one
        self._variables: dict[Key, Var] = {}
        self._counters: dict[Hashable, Var] = {}
        self._volatile: dict[Var, None] = {}  # the variables and counters
        self._updates: dict[Var, Value] = {}
        self._learned: dict[Key, Value] = {}
        self._chosen_now: dict[Key, tuple[Value, Value]] = {}
        self._changes: dict[Stmt, frozenset[Key]] = {}

    def run(self) -> Program:
        body = self.body(self.program.body)
        counters = tuple(self._counters.values())
        values = tuple(self._initial.get(key, 0) for key in self._counters)
        start = (Assign(counters, values, location=self.program.location),) if counters else ()
        return replace(self.program, body=start + body)

    # The `State` that instructions see

    def get(self, tile: Tile, slot: Slot) -> Value:
        *others, last = self.choices(tile)
        entries = [self._if_chosen.get((number, slot)) for number in (last, *others)]
        if others and entries[0] and all(entry is entries[0] for entry in entries) and same(entries[0][0], tile.which):
            return entries[0][1]
        value = self._value((last, slot))
        if len(others) >= _LONGEST_CHAIN:  # a table by tile number, with any value for the tiles that are never chosen
            options = {number: self._value((number, slot)) for number in others}
            return pick(tile.which - others[0], [options.get(number, value) for number in range(others[0], last + 1)])
        for number in others:
            value = select(tile.which == number, self._value((number, slot)), value)
        return value

    def set(self, tile: Tile, slot: Slot, value: Value) -> None:
        entry = tile.which, value
        for number in self.choices(tile):
            key = number, slot
            self._chosen_now[key] = entry
            new = select(tile.which == number, value, self._value(key))
            self._updates[self._variable(key)] = new
            self._learned[key] = new

    def is_static(self, tile: Tile, axis: int) -> bool | None:
        return all((number, axis) in self._static_axes for number in self.choices(tile))

    @cached_property
    def _static_axes(self) -> frozenset[tuple[int, int]]:
        return static_axes(self.program)

    def name(self, tile: Tile) -> str:
        return " or ".join(self.program.tiles[number].name for number in self.choices(tile))

    def count(self, key: Hashable, advance: bool = True) -> Var:
        counter = self._counters.setdefault(key, Var("count"))
        self._volatile[counter] = None
        if advance:
            self._updates[counter] = counter + 1
        return counter

    def register(self, key: Hashable, value: Value | None = None, kind: Kind = "int") -> Var:
        register = self._counters.setdefault(key, Var("register", kind))
        self._volatile[register] = None
        if value is not None:
            self._updates[register] = self.latched[key] = value
        return register

    def uses(self, tile: Tile, instruction: str) -> list[Call]:
        calls = (call for call in every(Call, self.program) if call.op == instruction)
        return [call for call in calls if self.choices.among([call]).intersection(self.choices(tile))]

    def is_only_scratch(self, tile: Tile) -> bool:
        return all(self._roles[number] == {"tmp"} for number in self.choices(tile))

    @cached_property
    def _roles(self) -> list[frozenset[str]]:
        """For each tile, the names of the operands that it is given as, or "size" where the kernel reads that."""
        roles: list[list[str]] = [[] for _ in self.program.tiles]
        for call in (stmt for stmt in walk(self.program.body) if isinstance(stmt, Call) and stmt.op != "tassign"):
            for name, tile in tiles_of(call):
                for number in self.choices(tile):
                    roles[number].append("size" if call.op == "get_valid" else name)
        return list(map(frozenset, roles))

    def _may_overhang(self, tile: Tile) -> bool:
        return bool(self._near_the_end) and not self._near_the_end.isdisjoint(self.choices(tile))

    @cached_property
    def _near_the_end(self) -> frozenset[int]:
        return near_the_end(self.program)

    def may_be_set(self, key: Hashable, setter: str) -> bool:
        return key in self._initial or setter in self._called

    @cached_property
    def _called(self) -> frozenset[str]:
        return frozenset(call.op for call in every(Call, self.program))

    def _variable(self, key: Key) -> Var:
        if key not in self._variables:
            self._variables[key] = Var(f"{self.program.tiles[key[0]].name}.{key[1]}")
            self._volatile[self._variables[key]] = None
        return self._variables[key]

    def _value(self, key: Key) -> Value:
        return self.known[key] if key in self.known else self._variable(key)

    # Statements

    def body(self, body: Body) -> Body:
        return tuple(new for stmt in body for new in self._statement(stmt))

    def _statement(self, stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, Call | Declare):
            try:
                yield from self._instruction(stmt)
            except PtileError as error:
                raise (error.of_address() if isinstance(error, Overflow) else error).at(stmt.location) from None
            return
        if isinstance(stmt, Assign):
            yield stmt
            return
        changed = self._changed_by(stmt)
        if isinstance(stmt, For | While):
            self._forget(changed)
        before, after = dict(self.known), []
        inner, chosen = [], dict(self._if_chosen)
        for body in bodies(stmt):
            if isinstance(stmt, If):
                self.known, self._if_chosen = dict(before), dict(chosen)
            inner.append(self.body(body))
            after.append(self.known)
        self.known = before
        self._forget(changed)
        if isinstance(stmt, If):
            agreed = [key for key in changed if all(isinstance(state.get(key), int) for state in after)]
            self.known |= {key: after[0][key] for key in agreed if same(after[0][key], after[1][key])}
        yield with_bodies(stmt, inner)

    def _forget(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.known.pop(key, None)
            self._if_chosen.pop(key, None)

    def _changed_by(self, stmt: Stmt) -> frozenset[Key]:
        """It is kept for each statement, as every loop and branch around that asks again."""
        if stmt not in self._changes:
            keys = [key for body in bodies(stmt) for inner in body for key in self._changed_by(inner)]
            if isinstance(stmt, Declare):
                keys += ((stmt.tile, slot) for slot in ("addr", *self._sizes(stmt.tile)))
            elif isinstance(stmt, Call) and ((instruction := TABLE[stmt.op]).moves or instruction.resizes):
                keys += ((number, "addr") for number in self.choices.among([stmt], instruction.moves))
                for number in self.choices.among([stmt], instruction.resizes):
                    keys += ((number, slot) for slot in self._sizes(number))
            self._changes[stmt] = frozenset(keys)
        return self._changes[stmt]

    def _sizes(self, number: int) -> tuple[Slot, ...]:
        return "rows", "cols", *self.program.tiles[number].spec.adjustable

    def _first_valid(self, stmt: Declare) -> tuple[Value, ...]:
        """A constant size may exceed the tile where a device makes nothing of it.

        It ignores that of scratch, so kernels give it the source's. And a region without columns has nothing in its
        rows, however many a C++ constructor is given.
        """
        spec = self.program.tiles[stmt.tile].spec
        held = tuple(min(n, most) if isinstance(n, int) else n for n, most in zip(stmt.valid, (spec.rows, spec.cols)))
        if same(held, stmt.valid):
            return stmt.valid
        roles, is_empty = self._roles[stmt.tile], any(same(size, 0) for size in held)
        return held if roles == {"tmp"} or (is_empty and self.is_from_cpp and "size" not in roles) else stmt.valid

    def _instruction(self, stmt: Call | Declare) -> Iterator[Stmt]:
        self._updates, self._learned, self._chosen_now = {}, {}, {}
        if isinstance(stmt, Declare):
            call = Call("Tile", 0, {}, location=stmt.location)
            op = CallContext(call.op, self.program.target, self, None)
            op.may_overhang = self._may_overhang
            op.pipe, tile = Pipe.S, Tile.numbered(self.program.tiles[stmt.tile].spec, stmt.tile)
            op.resize(tile, *self._first_valid(stmt))
            for slot, value in (*tile.spec.adjustable.items(), *stmt.settings):
                self.set(tile, slot, value)
            is_view = self.program.tiles[stmt.tile].family is not None
            op.move(tile, Var("unplaced") if stmt.addr is None else stmt.addr, is_view)
        else:
            call, form = stmt, TABLE[stmt.op].forms[stmt.form]
            target = call.target if isinstance(call, BoundCall) else self.program.target
            op = CallContext(call.op, target, self, form.dtypes, call.result)
            op.pipe, op.may_overhang = form.pipe, self._may_overhang
            rules = [rule for rule in TABLE[stmt.op].rules if self.program.is_from_cpp or not rule.only_in_cpp]
            for rule in rules:
                if rule.guards:
                    rule.enforce(op, call.arguments)
            form.meaning(op, **call.arguments)
            operands = [operand for _, operand in tiles_of(call)]
            for operand in operands:
                op.stays_in_buffer(operand)
                op.has_reachable_rows(operand, *operands)
            for rule in rules:
                if not rule.guards and (self.program.obeys_rules or rule.kind == "flag"):  # those also add order
                    rule.enforce(op, call.arguments)
        assert op.pipe is not None
        if self.core:
            check_core(op, self.core)
        if op.aside:
            yield from _by_pipe(op, op.pipe, call)
        elif op.checks or op.steps:
            yield ExpandedCall(
                call, op.pipe, tuple(op.checks), tuple(op.steps), tuple(op.disjoint), location=stmt.location
            )
        if call.result is not None and op.answer is not None:
            self._updates[call.result] = op.answer
        if self._updates:
            yield Assign(tuple(self._updates), tuple(self._updates.values()), location=stmt.location)
        self._learn(self.known, self._learned)
        self._learn(self._if_chosen, self._chosen_now)

    def _learn(self, facts: dict[Key, T], new: dict[Key, T]) -> None:
        """A value that reads a state variable would go stale with it, so only the variable itself is used then."""
        for key, value in new.items():
            facts[key] = value
            if any(var in self._volatile for var in variables_in(value)):
                del facts[key]


def expand(program: Program) -> Program:
    return Expander(program).run()


_EXPANSIONS: WeakKeyDictionary[Program, dict[CoreKind | None, Program]] = WeakKeyDictionary()


def expand_for(program: Program, core: CoreKind | None) -> Program:
    """The expansion of what one kind of core runs. It is kept if flags are to be inserted, which needs it again."""
    kept = _EXPANSIONS.setdefault(program, {}) if program.sync == "auto" else {}
    if core not in kept:
        kept[core] = expand(for_core(program, core) if core else program)
    return kept[core]


def _by_pipe(op: CallContext, pipe: Pipe, call: Call) -> Iterator[ExpandedCall]:
    """A call of which the scalar unit does a part, as one statement for each run of steps on one pipe."""
    checks = tuple(op.checks)
    for is_aside, steps in groupby(op.steps, op.aside.__contains__):
        on = Pipe.S if is_aside else pipe
        yield ExpandedCall(call, on, checks, tuple(steps), tuple(op.disjoint), location=call.location)
        checks = ()
