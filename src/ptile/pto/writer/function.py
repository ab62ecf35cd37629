"""A function's control flow. Variables that change become the values that loops and branches carry."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ptile.analysis.intervals import ANY, NATURAL
from ptile.ir.analysis import reachable, variables_in, variables_set
from ptile.ir.c_types import Size, TypedVar
from ptile.ir.expr import Expr, Value, Var, all_of, maximum, negate, same, select
from ptile.ir.program import Assign, Body, Call, Declare, For, If, Program, Stmt, While, walk
from ptile.ir.tensor import ArrayParam
from ptile.passes.export import Export
from ptile.pto.scalars import WIDEST
from ptile.pto.writer.calls import CallWriter
from ptile.pto.writer.lines import Lines, Name, TextBlock, identifier, indented, listed, typed
from ptile.pto.writer.operands import Views
from ptile.pto.writer.tiles import Tiles
from ptile.pto.writer.values import Values


class Parameter(NamedTuple):
    """A parameter of the written function. `size_of` is set if it carries a size or a stride of an array."""

    param: ArrayParam | Var
    type: str
    size_of: Size | None


class Slot:
    """One variable's place among what a loop or branch carries. `sources` go in, and `leaves` come out."""

    def __init__(self, stmt: Stmt, var: Var) -> None:
        self.stmt, self.var, self.hint = stmt, var, var.name.removeprefix("_ptile_")
        self.type = var.type if isinstance(var, TypedVar) and var.kind == "float" else WIDEST[var.kind]
        self.sources: list[Value] = []
        self.leaves: list[Var] = []

    @property
    def is_unchanged(self) -> bool:
        later = self.sources[1:]
        return bool(later) and all(any(source is leaf for leaf in self.leaves) for source in later)


@dataclass
class Drafts:
    """What the earlier drafts of a function have found."""

    omitted: set[tuple[Stmt, Var]] = field(default_factory=set)  # what a loop or branch need not carry
    rewritten: dict[For, Body] = field(default_factory=dict)  # the loops that `scf.for` cannot say as they are
    as_numbers: set[Call] = field(default_factory=set)  # the calls whose slot of a FIFO is used other than as a view


def reads(body: Body) -> Counter[Var]:
    reads: Counter[Var] = Counter()
    for stmt in walk(body):
        reads.update(variables_in(stmt.values if isinstance(stmt, Assign) else stmt))
        if isinstance(stmt, Call) and stmt.result is not None:
            reads[stmt.result] -= 1
    return reads


def _types(slots: Sequence[Slot]) -> str:
    return f"({', '.join(slot.type for slot in slots)})"


def _only_computes(stmt: If) -> bool:
    return all(isinstance(inner, Assign | If) for inner in walk((stmt,)))


class FunctionWriter:
    """Writes one core's program as a function in SSA form."""

    def __init__(
        self,
        program: Program,
        parameters: Sequence[Parameter],
        export: Export,
        families: dict[int, int],
        drafts: Drafts,
    ) -> None:
        self.lines, self.program, self._reads = Lines(), program, reads(program.body)
        self.values, pointers = Values(self.lines), {}
        self._drafts = drafts
        self._slots: list[Slot] = []
        self.parameters: list[Name] = []
        self.signature: list[str] = []
        for param, type, size in parameters:
            self.parameters.append(name := self.lines.name(identifier(param.name) or "arg", type))
            mark = f" {{ptile.{size.of} = [{size.position}, {size.axis}]}}" if size else ""
            self.signature.append(f"{name}: {type}{mark}")
            if isinstance(param, ArrayParam):
                pointers[param] = name
            else:
                self.values.assign(param, leaf := self.values.leaf(name))
                self.values.bounds.spans[leaf] = NATURAL if size and size.of == "shape" else ANY
        self.tiles = Tiles(self.values, program, export.valid, families)
        views = Views(self.values, pointers, program.target)
        self.calls = CallWriter(views, self.tiles, lambda var: self._reads[var] > 0, export, drafts.as_numbers)

    def text(self, heading: str, attributes: str) -> list[str]:
        self.tiles.allocate_escaping()
        self._body(self.program.body)
        self.lines.add(*self.calls.fifos.last_lines(), "return")
        first = f"func.func {heading}({', '.join(self.signature)}) attributes {{{attributes}}} {{"
        return [first, *indented(self.lines.constants, self.lines.top), "}"]

    def revise(self) -> bool:
        """Notes what the next draft must do otherwise, and returns whether there is anything.

        It leaves out the slots that no operand depends on, and those that a loop hands on unchanged.
        """
        sources = {leaf: tuple(slot.sources) for slot in self._slots for leaf in slot.leaves}
        needed = reachable(self.values.operands, lambda var: variables_in(sources.get(var, var.definition)))
        carried = (slot for slot in self._slots if slot.leaves)
        omitted = {(slot.stmt, slot.var) for slot in carried if needed.isdisjoint(slot.leaves) or slot.is_unchanged}
        as_numbers = set() if omitted else {call for offset, call in self.calls.offsets.items() if offset in needed}
        self._drafts.omitted |= omitted
        self._drafts.as_numbers |= as_numbers
        return bool(omitted or as_numbers)

    def _body(self, body: Body, guarded: bool = False) -> None:
        for stmt in body:
            if isinstance(stmt, Assign):
                for target, value in zip(stmt.targets, [self.values.of(value, guarded) for value in stmt.values]):
                    self.values.assign(target, value)
            elif isinstance(stmt, Declare):
                self.tiles.declare(stmt)
            elif isinstance(stmt, Call):
                self.calls.write(stmt)
            elif isinstance(stmt, If):
                self._if(stmt, guarded)
            elif isinstance(stmt, For):
                self._for(stmt)
            else:
                assert isinstance(stmt, While)
                self._while(stmt)

    # What is carried

    def _slots_for(self, stmt: Stmt, variables: Sequence[Var]) -> list[Slot]:
        slots = [Slot(stmt, var) for var in variables if (stmt, var) not in self._drafts.omitted]
        self._slots += slots
        return slots

    def _changed(self, stmt: Stmt) -> tuple[list[Slot], dict[Var, Value | None]]:
        """The variables that outlast one pass through the statement, and the values before it of all that it sets."""
        assigned = list(_results(stmt))
        inside, current = reads((stmt,)), self.values.current
        by_last_assignment = reversed(dict.fromkeys(reversed(assigned)))
        lasting = [
            v for v in by_last_assignment if (v.definition is None and v in current) or self._reads[v] > inside[v]
        ]
        return self._slots_for(stmt, lasting), {var: current.get(var) for var in assigned}

    def _restore(self, before: dict[Var, Value | None]) -> None:
        for var, value in before.items():
            self.values.current.pop(var, None)
            if value is not None:
                self.values.current[var] = value

    def _now(self, slots: Sequence[Slot]) -> list[Value]:
        return [self.values.of(slot.var) for slot in slots]

    def _given(self, slots: Sequence[Slot], values: Sequence[Value]) -> list[Name]:
        for slot, value in zip(slots, values):
            slot.sources.append(value)
        return [self.values.named(value, slot.type, is_operand=False) for slot, value in zip(slots, values)]

    def _taken(self, slots: Sequence[Slot], block: TextBlock | None = None) -> list[Name]:
        """New values for the variables. A loop's results are named after its arguments."""
        names = []
        for slot in slots:
            names.append(name := self.lines.name(slot.hint, slot.type, block))
            slot.hint = slot.hint if slot.leaves else name.text[1:]
            slot.leaves.append(self.values.leaf(name))
            self.values.assign(slot.var, slot.leaves[-1])
        return names

    def _yield(self, block: TextBlock, slots: Sequence[Slot], values: Sequence[Value]) -> None:
        with self.lines.inside(block):
            self.lines.add(*[f"scf.yield {typed(self._given(slots, values))}"] * bool(slots))

    def _region(
        self, block: TextBlock, body: Body, slots: Sequence[Slot], before: dict[Var, Value | None]
    ) -> list[Value]:
        with self.lines.inside(block):
            self._body(body)
        last = self._now(slots)
        self._restore(before)
        return last

    def _close(self, slots: Sequence[Slot], first: str, *rest: str) -> None:
        results = self._taken(slots)
        self.lines.add(f"{listed(results)} = {first}" if results else first, *rest, "}")

    # Branches and loops

    def _if(self, stmt: If, guarded: bool) -> None:
        condition = self.values.of(stmt.condition, guarded)
        if not isinstance(condition, Expr):
            self._body(stmt.body if condition else stmt.orelse, guarded)
            return
        slots, before = self._changed(stmt)
        if _only_computes(stmt):
            self._select(stmt, condition, slots, before)
            return
        test, blocks = self.values.named(condition, "i1"), (self.lines.inner(), self.lines.inner())
        arms = [self._region(block, body, slots, before) for block, body in zip(blocks, (stmt.body, stmt.orelse))]
        differing = [(slot, a, b) for slot, a, b in zip(slots, *arms) if not same(a, b)]
        for slot, value in zip(slots, arms[0]):
            self.values.current[slot.var] = value
        slots = [slot for slot, _, _ in differing]
        for side, block in enumerate(blocks):
            self._yield(block, slots, [ends[side] for _, *ends in differing])
        orelse = ["} else {", *indented(blocks[1])] if blocks[1].lines else []
        self._close(
            slots, f"scf.if {test}" + f" -> {_types(slots)}" * bool(slots) + " {", *indented(blocks[0]), *orelse
        )
        for slot in slots:
            self.values.bounds.learn(slot.leaves[0], *slot.sources)

    def _select(self, stmt: If, condition: Value, slots: list[Slot], before: dict[Var, Value | None]) -> None:
        arms = []
        for body in (stmt.body, stmt.orelse):
            self._body(body, guarded=True)
            arms.append(self._now(slots))
            self._restore(before)
        for slot, a, b in zip(slots, *arms):
            self.values.assign(slot.var, self.values.build("select", condition, a, b))

    def _for(self, stmt: For) -> None:
        if not same(stmt.until, False) or not self.values.bounds.natural(self.values.of(stmt.step)):
            rewrite = _counting_up if same(stmt.until, False) else _as_while
            rewritten = self._drafts.rewritten.setdefault(stmt, rewrite(stmt))
            self._reads.update(reads(rewritten))
            self._reads.subtract(reads((stmt,)))
            self._body(rewritten)
            return
        slots, before = self._changed(stmt)
        start, stop, step = (self.values.index(bound) for bound in (stmt.start, stmt.stop, stmt.step))
        first, block = self._given(slots, self._now(slots)), self.lines.inner()
        counter = self.values.leaf(name := self.lines.name(stmt.var.name, "index", block))
        limits = map(self.values.of, (stmt.start, stmt.stop, stmt.step))
        self.values.bounds.spans[counter] = self.values.bounds.counter(*limits)
        self.values.assign(stmt.var, counter)
        pairs = ", ".join(f"{inner} = {outer}" for inner, outer in zip(self._taken(slots, block), first))
        self._yield(block, slots, self._region(block, stmt.body, slots, before))
        heading = f"scf.for {name} = {start} to {stop} step {step}"
        self._close(slots, heading + f" iter_args({pairs}) -> {_types(slots)}" * bool(slots) + " {", *indented(block))

    def _while(self, stmt: While) -> None:
        slots, before = self._changed(stmt)
        first, head, block = self._given(slots, self._now(slots)), self.lines.inner(), self.lines.inner()
        pairs = ", ".join(f"{inner} = {outer}" for inner, outer in zip(self._taken(slots, head), first))
        with self.lines.inside(head):
            self._body(stmt.head)
            carried, early = {slot.var for slot in slots}, reads((replace(stmt, body=()),))
            made = dict.fromkeys(var for inner in stmt.head for var in _results(inner) if var not in carried)
            passed = slots + self._slots_for(stmt, [var for var in made if self._reads[var] > early[var]])
            test = self.values.named(self.values.of(stmt.condition), "i1")
            self.lines.add(f"scf.condition({test}) {typed(self._given(passed, self._now(passed)))}".rstrip())
        arguments = ", ".join(f"{name}: {name.type}" for name in self._taken(passed, block))
        self._yield(block, slots, self._region(block, stmt.body, slots, before))
        body = [*[f"^bb0({arguments}):"] * bool(passed), *indented(block), *["  scf.yield"] * (not slots)]
        heading = "scf.while" + f" ({pairs})" * bool(slots) + f" : {_types(slots)} -> {_types(passed)} {{"
        self._close(passed, heading, *indented(head), "} do {", *body)


def _results(stmt: Stmt) -> Iterator[Var]:
    return (var for inner in walk((stmt,)) if not isinstance(inner, For) for var in variables_set(inner))


def _counting_up(loop: For) -> Body:
    """`scf.for` takes only a positive step."""
    start, step, trip, place = Var(""), Var(""), Var(""), loop.location
    count = maximum(0 - (loop.start - loop.stop) // loop.step, 0)
    value = start + trip * step
    body = Assign((loop.var,), (value,), location=place), *loop.body
    return Assign((start, step), (loop.start, loop.step), location=place), For(trip, 0, count, 1, body, location=place)


def _as_while(loop: For) -> Body:
    """`scf.for` cannot end early."""
    counter, stop, step, going, place = Var(loop.var.name), Var(""), Var(""), Var("going", "bool"), loop.location
    inside = select(step > 0, counter < stop, counter > stop)
    first = Assign((counter, stop, step, going), (loop.start, loop.stop, loop.step, True), location=place)
    last = Assign((counter, going), (counter + step, negate(loop.until)), location=place)
    body = Assign((loop.var,), (counter,), location=place), *loop.body, last
    return first, While((), all_of(going, inside), body, location=place)
