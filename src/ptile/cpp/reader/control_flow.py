"""Lifts the blocks of a function in the nesting that `graph` finds, as branches, loops and exits from blocks.

Only what can run is lifted: a branch on a constant is followed one way. So a kernel is specialised for the pointers
that are null, and code for another kind of core is never judged.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from ptile.cpp.reader.arithmetic import gives_unsigned
from ptile.cpp.reader.counted_loops import LoopParts, as_counted
from ptile.cpp.reader.evaluation import Evaluator
from ptile.cpp.reader.graph import graph_of, merge_joins, trap_of
from ptile.cpp.reader.llvm_text import LlvmInstruction, Operand, ParsedFunction
from ptile.cpp.reader.markers import is_setup
from ptile.cpp.reader.memory import Cells, held_type
from ptile.cpp.reader.state import LiftState, LoopLessons, plain_name
from ptile.cpp.reader.values import NUMBER, Carrier, Datum, Outline, either, without_sign
from ptile.errors import Kind
from ptile.ir.early_exits import Label
from ptile.ir.expr import Value, any_of, negate
from ptile.ir.flow_graph import IrreducibleLoop
from ptile.ir.program import Assign, If, Stmt, While

MAX_UNROLLED = 256
_RETURN = "return"  # stands for a block after the function
_DEEPEST_ELSE = 24  # past this, what follows a branch that always leaves is not nested in its `else`

_OVERFLOW = "use a wider or an unsigned type: the result is undefined in C++"
_TRAPS: dict[int, tuple[Kind, str, str]] = {
    0: ("operand", "a signed addition overflows", _OVERFLOW),
    1: ("operand", "`__builtin_unreachable()` is reached", "handle this case"),
    3: ("operand", "an integer is divided by zero, or the lowest one by -1", "test the divisor with `if` first"),
    5: ("operand", "a float is converted to an integer that cannot hold it", "clamp it first"),
    11: ("operand", "a function ends without returning a value", "return one on every path"),
    12: ("operand", "a signed multiplication overflows", _OVERFLOW),
    13: ("operand", "a signed negation overflows", _OVERFLOW),
    18: ("out-of-bounds", "an index lies outside its array", "keep the index below the array's length"),
    20: ("operand", "a shift's count is negative, or not below the width of its type", "shift a wider type"),
    21: ("operand", "a signed subtraction overflows", _OVERFLOW),
}

Way = tuple[Value, str]  # a condition, and the block that is next if it holds


@dataclass
class Join:
    """A block that jumps lead to. Each way in has the values of its phis, and the state of memory."""

    label: Label
    before: Cells
    carriers: list[Carrier] | None  # None where the one way in leaves the assignments to the loop
    ways: list[tuple[list[Datum], Cells]] = field(default_factory=list)
    condition: Value | None = None  # chooses the first of two ways, where no branch was needed to get here


class FunctionLifter:
    """Turns the basic blocks of one LLVM function into the IR's loops and branches."""

    def __init__(self, state: LiftState, function: ParsedFunction, lessons: LoopLessons) -> None:
        self._state, self._builder, self._lessons = state, state.builder, lessons
        merge_joins(function)
        self.evaluator = Evaluator(state, function)
        self._memory, self._blocks = self.evaluator.memory, function.blocks
        try:
            self._graph = graph_of(function)
        except IrreducibleLoop as error:
            self.evaluator.locate(function.blocks[error.args[0]].body[-1])
            state.refuse("a jump into the middle of a loop", "enter the loop at its top")
        self._joins: dict[str, Join] = {}
        self._next: str | None = None  # the join that the code being lifted runs on into, with no jump
        self._depth = 0

    def lift(self) -> None:
        with self._join(_RETURN, None):
            self._sequence(self._graph.order[0])

    # Each of these lifts some code, and returns the block that comes straight after it, if there is one.

    def _sequence(self, name: str | None) -> None:
        while name is not None:
            if name in self._graph.loops:
                name = self._before(self._graph.exits[name], partial(self._loop, name))
            else:
                name = self._block(name)

    def _block(self, name: str) -> str | None:
        self._instructions(name)
        return self._before(self._graph.followers[name], partial(self._arms, name, self._ways(name)))

    def _instructions(self, name: str) -> None:
        for instruction in self._blocks[name].body[:-1]:
            self.evaluator.run(instruction)

    def _before(self, joins: Sequence[str], code: Callable[[], str | None]) -> str | None:
        """The code, and then the blocks that it jumps to."""
        if not joins:
            return code()
        with self._join(joins[-1], self._carriers(joins[-1])) as join:
            self._sequence(self._before(joins[:-1], code))
        return joins[-1] if self._arrive(joins[-1], join) else None

    def _arms(self, name: str, ways: Sequence[Way]) -> str | None:
        """Ends a block. An arm that is not last in its body ends in a jump on every path, so it needs no `else`."""
        if not ways:
            self._leave(_RETURN)
            return None
        place, cells = self._state.draft.here, self._memory.snapshot()
        for k, (condition, target) in enumerate(ways[:-1]):
            has_else = self._depth < _DEEPEST_ELSE
            with self._arm(self._next if has_else else None) as body:
                self._sequence(self._jump(name, target))
            self._memory.restore(cells)
            self._state.draft.here = place
            with self._arm(self._next) as orelse:
                self._sequence(self._arms(name, ways[k + 1 :]) if has_else else None)
            if len(ways) > 2 or not self._is_choice(condition, cells, body, orelse):
                self._builder.emit(If(condition, tuple(body), tuple(orelse), location=place))
            if has_else:
                return None
        return self._jump(name, ways[-1][1])

    def _is_choice(self, condition: Value, cells: Cells, *arms: Sequence[Stmt]) -> bool:
        """Whether the arms only give values to the phis of the next block, as those of `a ? b : c` do. Those are then
        chosen by a select.
        """
        name = self._next or _RETURN
        join = self._joins[name]
        if (
            not join.carriers
            or name in self._graph.loops
            or not len(join.ways) == len(self._graph.predecessors[name]) == 2
        ):
            return False
        first = join.carriers[0].value
        assigns = (len(arm) == 1 and isinstance(arm[0], Assign) and arm[0].targets[0] is first for arm in arms)
        if all(assigns) and all(after is cells for _, after in join.ways):
            join.condition = self._state.hold(condition) if len(join.carriers) > 1 else condition
        return join.condition is not None

    @contextmanager
    def _arm(self, following: str | None) -> Iterator[list[Stmt]]:
        outer, self._next, self._depth = self._next, following, self._depth + 1
        with self._builder.block() as body, self._state.branch():
            yield body
        self._next, self._depth = outer, self._depth - 1

    def _leave(self, join: str) -> None:
        if join != self._next:
            self._builder.leave(self._joins[join].label)

    def _ways(self, name: str) -> list[Way]:
        """Where a block may go on to: the first target whose condition holds. A branch to a trap becomes a check."""
        last = self._blocks[name].body[-1]
        self.evaluator.locate(last)
        if last.op not in ("br", "switch", "ret", "unreachable"):
            self._state.refuse(last.detail)
        if last.op == "unreachable":
            self._state.check(False, "operand", "code is reached that must not be", fix="handle this case")
        if not last.operands:
            ways: list[Way] = [(True, label) for label in last.labels]
        elif last.op == "br":
            condition = self.evaluator.used(last.operands[0]).value
            ways = [(condition, last.labels[0]), (negate(condition), last.labels[1])]
        else:
            subject, cases = self.evaluator.used(last.operands[0]), dict[str, Value]()
            value = self._state.hold(subject.value)
            for case, label in zip(last.operands[1:], last.labels[1:]):
                cases[label] = any_of(
                    cases.get(label, False), value == self.evaluator.datum(case).held_as(subject.type).value
                )
            cases.pop(last.labels[0], None)
            ways = [*((condition, label) for label, condition in cases.items()), (True, last.labels[0])]
        kept = []
        for condition, label in ways:
            if (code := trap_of(self._blocks[label])) is not None:
                kind, message, fix = _TRAPS.get(code, _TRAPS[1])
                passed = (
                    len(last.labels) == 2
                    and last.op == "br"
                    and (self.evaluator.datum(last.operands[0]), last.labels.index(label))
                )
                if not passed or passed not in self._state.known:
                    self._state.check(negate(condition), kind, message, fix=fix)
                    self._state.known[passed] = True
            elif condition is not False:
                kept.append((condition, label))
            if condition is True:
                break
        return kept

    def _jump(self, source: str, target: str) -> str | None:
        phis = self._blocks[target].phis
        data = [self.evaluator.datum(phi.operands[phi.labels.index(source)]) for phi in phis]
        if (join := self._joins.get(target)) is None:
            self._bind(target, data)
            return target
        self._state.carry(join.carriers or [], data)
        join.ways.append((data, self._memory.snapshot()))
        self._leave(target)
        return None

    # Joins

    def _bind(self, name: str, data: Sequence[Datum]) -> None:
        for phi, datum in zip(self._blocks[name].phis, data):
            self.evaluator.define(phi.name, self._state.settled(datum))

    def _carriers(self, name: str) -> list[Carrier]:
        return [Carrier(plain_name(phi.name), self._held_type(phi)) for phi in self._blocks[name].phis]

    def _held_type(self, phi: LlvmInstruction) -> str:
        """Unsigned if one of the values that it takes is."""
        for name in (operand.value for operand in phi.operands if isinstance(operand.value, str)):
            known, made = self.evaluator.values.get(name), self.evaluator.definitions.get(name)
            if (isinstance(known, Datum) and known.type[0] == "u") or (made and gives_unsigned(made)):
                return without_sign(held_type(phi.type))
        return held_type(phi.type)

    @contextmanager
    def _join(self, name: str, carriers: list[Carrier] | None) -> Iterator[Join]:
        outer, self._next = self._next, name
        with self._builder.labelled() as label, self._state.branch():
            self._joins[name] = Join(label, self._memory.snapshot(), carriers)
            yield self._joins[name]
        self._next = outer
        del self._joins[name]

    def _arrive(self, name: str, join: Join) -> bool:
        """Takes up the block's phis and memory from the ways that were found into it, if there are any."""
        if join.ways and join.carriers is not None:
            columns = zip(*(data for data, _ in join.ways))
            if join.condition is None:
                self._bind(name, [carrier.merged(data) for carrier, data in zip(join.carriers, columns)])
            else:
                self._bind(name, [either(join.condition, *data) for data in columns])
            self._memory.merge(join.before, [cells for _, cells in join.ways])
        return bool(join.ways)

    # Loops

    def _loop(self, header: str) -> str | None:
        inside = [made for name in self._graph.loops[header] for made in self._blocks[name].body]
        if header not in self._lessons.rolled and is_setup(inside, self._state.module):
            self._unrolled(header)
            return None
        with self._state.branch():
            return self._rolled(header)

    def _exits_taken(self) -> int:
        return sum(len(join.ways) for join in self._joins.values())

    def _unrolled(self, header: str) -> None:
        """A loop that only makes and places tiles is run now, so that each tile is its own and has a known address."""
        for _ in range(MAX_UNROLLED):
            exits = self._exits_taken()
            with self._join(header, self._carriers(header)) as again:
                self._sequence(self._block(header))
            if not self._arrive(header, again):
                return
            if self._exits_taken() > exits:
                break
        self._lessons.rolled.add(header)
        self._lessons.are_new = True

    def _rolled(self, header: str) -> str | None:
        """A loop is its head, a test that leaves it, and its body. Without such a test, all its exits are jumps."""
        phis, carriers, values = self._blocks[header].phis, self._carriers(header), self.evaluator.values
        first = [self.evaluator.datum(Operand(phi.type, phi.name)) for phi in phis]
        assumed = self._assume(header, carriers, first)
        top, exits = self._memory.snapshot(), self._exits_taken()
        with self._builder.block() as head:
            name, ways = self._head(header)
        place, tested = self._state.draft.here, self._memory.snapshot()
        staying = [way for way in ways if way[1] in self._graph.loops[header]]
        is_test = len(ways) == 2 and len(staying) == 1
        with self._builder.block() as body, self._join(header, None) as again:
            arms = partial(self._arms, name, staying if is_test else ways)
            self._sequence(self._before(self._graph.followers[name], arms))
        following = first
        for following, cells in again.ways:
            changed: dict[object, Datum] = {cell: datum for cell, datum in cells.items() if top.get(cell) is not datum}
            self._learn(header, assumed, {**changed, **{phi.name: datum for phi, datum in zip(phis, following)}})

        self._state.draft.here = place
        condition = True if not is_test else ways[0][0] if staying[0] is ways[0] else negate(ways[0][0])
        parts = LoopParts(carriers, first, following, head, condition, body, self._exits_taken() > exits)
        outside = next((way[1] for way in ways if way is not staying[0]), None) if is_test else None
        if (
            outside
            and again.ways
            and self._hands_on_only_phis(header, name, outside)
            and as_counted(self._state, parts)
        ):
            for phi, carrier in zip(phis, carriers):
                values[phi.name] = self._state.settled(carrier.read(assumed[phi.name]))
        else:
            self._state.carry(carriers, first)
            with self._builder.block() as tail:
                self._state.carry(carriers, following)
            self._builder.emit(While(tuple(head), condition, (*body, *tail), location=place))
        self._memory.restore(tested)
        return outside and self._jump(name, outside)

    def _head(self, name: str) -> tuple[str, list[Way]]:
        """Lifts the start of a loop, as far as its first choice of ways."""
        graph = self._graph
        inside = graph.loops[name]
        while True:
            self._instructions(name)
            ways = self._ways(name)
            following = ways[0][1] if len(ways) == 1 and not graph.followers[name] else ""
            if following not in inside or len(graph.predecessors[following]) > 1:
                return name, ways
            self._jump(name, following)
            name = following

    def _hands_on_only_phis(self, header: str, test: str, outside: str) -> bool:
        """Whether the code after the loop reads nothing that its head computes."""
        computed = {made.name for name in self._graph.loops[header] for made in self._blocks[name].body}
        return not any(phi.operands[phi.labels.index(test)].value in computed for phi in self._blocks[outside].phis)

    def _assume(self, header: str, carriers: Sequence[Carrier], first: Sequence[Datum]) -> dict[object, Outline]:
        """Makes the phis, and the cells that the loop is known to change, stand for their values in any trip."""
        known, memory = self._lessons.carried.setdefault(header, {}), self._memory
        assumed: dict[object, Outline] = {}
        for phi, carrier, datum in zip(self._blocks[header].phis, carriers, first):
            guess = Outline(frozenset(() if carrier.type == "i64" else {NUMBER}))  # if only the loop sets it
            assumed[phi.name] = outline = datum.outline.joined(known.get(phi.name, Outline() if datum.bases else guess))
            self.evaluator.values[phi.name] = self._state.settled(carrier.read(outline))
        entry = memory.snapshot()
        for cell, outline in known.items():
            if isinstance(cell, tuple) and cell[0] in memory.objects:
                assumed[cell] = outline = memory.held(entry, cell).outline.joined(outline)
                memory.note(cell, memory.carrier(cell).read(outline))
        return assumed

    def _learn(self, header: str, assumed: Mapping[object, Outline], following: Mapping[object, Datum]) -> None:
        """Notes each value that comes round the loop and is not like what was assumed of it."""
        known = self._lessons.carried[header]
        for key, datum in following.items():
            old = assumed.get(key)
            if (new := datum.outline.joined(old or Outline())) == old:
                continue
            if old and old.offsets and new.offsets and new.offsets != old.offsets:  # a pointer that walks an array
                new = new._replace(offsets=self._memory.anywhere(replace(datum, offsets=new.offsets), new.offsets.step))
            if known.get(key) != (new := new.joined(known.get(key, Outline()))):
                known[key], self._lessons.are_new = new, True
