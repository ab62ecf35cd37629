"""Builds the tree of one core's program from the steps that its instructions expand to."""

import math
from bisect import bisect_left
from collections.abc import Container, Hashable, Iterator
from typing import TypeVar

from ptile.analysis.intervals import NATURAL, Bounds, Span, combine
from ptile.ir.access import Access
from ptile.ir.analysis import parts_of, tiles_of, variables_in
from ptile.ir.expr import Expr, Op, Value, Var, same
from ptile.ir.fifo import Fifo
from ptile.ir.program import Assign, Body, Call, CoreKind, For, If, Program, Section, Stmt, While, bodies, walk
from ptile.ir.ranks import Communication, Notify
from ptile.ir.steps import CONFLICTS, AvoidGaps, Await, ExpandedCall, Mode, Order, Read, Scratch, Signal
from ptile.ir.tensor import ArrayParam
from ptile.isa.declare.table import spans_pipes
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import EVENT_IDS
from ptile.passes.cores import for_core
from ptile.passes.expand import expand_for
from ptile.passes.flags.cases import Cases
from ptile.passes.flags.disjoint import Boxes
from ptile.passes.flags.forms import Atom, Form, Forms
from ptile.passes.flags.regions import divide
from ptile.passes.flags.tree import BlockNode, BranchNode, Key, LoopNode, Node, Touch, WorkNode
from ptile.passes.flags.wraps import CountedLoop, start_of
from ptile.passes.memory.storage import Storages

N = TypeVar("N", bound=Node)
_DIVISIONS = ("floordiv", "mod", "truediv", "truncdiv", "truncmod", "udiv", "umod")
_NAMES_FOLLOWED = 4  # from an address back to the value that chooses it


def _compounds(body: Body, core: CoreKind | None) -> Iterator[Stmt]:
    """The loops and branches that a core runs, in source order."""
    for stmt in body:
        if isinstance(stmt, If | For | While):
            yield stmt
        if not isinstance(stmt, Section) or stmt.kind == core:
            for inner in bodies(stmt):
                yield from _compounds(inner, core)


def _reassigned(body: Body, pinned: Container[Var]) -> dict[Stmt, list[Var]]:
    """For each loop and branch, the variables that it may change."""
    found: dict[Stmt, list[Var]] = {}

    def changed_by(stmt: Stmt) -> list[Var]:
        if isinstance(stmt, Assign):
            return [var for var in stmt.targets if var.definition is None and var not in pinned]
        if inner := bodies(stmt):
            found[stmt] = list({var: None for part in inner for each in part for var in changed_by(each)})
        return found.get(stmt, [])

    for stmt in body:
        changed_by(stmt)
    return found


def _spelling(value: Value) -> Hashable:
    """It is equal for values that are the `same`."""
    return (
        (value.name, *map(_spelling, value.args))
        if isinstance(value, Op)
        else (id(value),)
        if isinstance(value, Expr)
        else value
    )


class Survey:
    """The accesses of one core's program, arranged as a tree of its loops and branches.

    `root` is the tree, and `works` lists its leaves, the instructions, in program order. Building it also writes each
    address as a polynomial, and tells `cases` which values choose buffers and event ids.
    """

    def __init__(self, program: Program, core: CoreKind | None) -> None:
        part = for_core(program, core) if core else program
        expanded = expand_for(program, core)
        self.target, self.cases, self.root = program.target, Cases(), BlockNode(None, ())
        self.works: list[WorkNode] = []
        self.nodes: list[Node] = []
        self._arrays = [param for param in program.params if isinstance(param, ArrayParam)]
        self._core, self._storages, self._forms = core, Storages(part), Forms(Bounds(expanded))
        self._boxes, self._changed = Boxes(self._forms), _reassigned(expanded.body, self._forms.pinned)
        self._spans: dict[Op, Span] = {}
        self._chosen: dict[Hashable, tuple[Value, int] | None] = {}
        self._addresses: dict[Hashable, tuple[Form, Key | None]] = {}  # on the chip, since a variable last changed
        self._compounds, self._position = _compounds(program.body, core), 0
        self._counted: list[CountedLoop] = []  # the loops round this point, up to the nearest branch
        self._assigned: dict[Var, list[int]] = {}
        self._internal = {var for stmt in walk(expanded.body) if isinstance(stmt, Assign) for var in stmt.targets}
        for stmt in walk(part.body):
            self._internal -= {*stmt.targets} if isinstance(stmt, Assign) else set()
            self._internal -= {stmt.result} if isinstance(stmt, Call) else set()
        self.fences = divide(self._fill(self.root, expanded.body))
        used = {pipe for work in self.works for order, _ in work.orders for pipe in order.pipes}
        used |= {work.pipe for work in self.works}
        self.pipes = [pipe for pipe in Pipe if pipe in used and pipe != Pipe.ALL]
        for work in self.works:
            chosen = [touch.box.start for touch in work.touches if touch.box and isinstance(touch.space, str)]
            for form in dict.fromkeys((*chosen, *(number for _, number in work.orders))):
                self.cases.demand(form, work.end)
            for key in (touch.key for touch in work.touches if touch.key):
                self.cases.demand(key.form, work.ancestry[0].end)  # a flag may use it later in any loop round it

    def is_steady(self, key: Key, first: Node, last: Node) -> bool:
        """Whether a key that is used from one node to another can be computed before the first, with the same value."""
        for var in variables_in(key.value):
            positions = self._assigned.get(var, [])
            if bisect_left(positions, first.start) != bisect_left(positions, last.end + 1):
                return False
        return True

    def may_fail(self, key: Key) -> bool:
        """Whether computing a key can raise an error, so that it must not move out of the branch that guards it."""
        return any(
            part.name == "defined" or (part.name in _DIVISIONS and self._forms.bounds(part.args[1]).low <= 0)
            for part in parts_of(key.value)
            if isinstance(part, Op)
        )

    # Control flow

    def _fill(self, block: BlockNode, body: Body) -> BlockNode:
        for stmt in body:
            self._position += 1
            if isinstance(stmt, Assign):
                pairs = zip(stmt.targets, stmt.values)
                for var, form in [(var, self._forms(value)) for var, value in pairs if var not in self._forms.pinned]:
                    self._assign(var, form)
                for var in self._forms.pinned.intersection(stmt.targets):
                    self._assigned.setdefault(var, []).append(self._position)
            elif isinstance(stmt, ExpandedCall):
                self._work(block, stmt)
            else:
                assert isinstance(stmt, If | For | While)
                outer, self._counted = self._counted, [*self._counted] if isinstance(stmt, For) else []
                node = self._branch(block, stmt) if isinstance(stmt, If) else self._loop(block, stmt)
                self._counted = outer
                node.end = self._position = self._position + 1
        return block

    def _node(self, kind: type[N], block: BlockNode, stmt: Stmt) -> N:
        block.nodes.append(node := kind(stmt, block, len(block.nodes), self._position, self._position))
        self.nodes.append(node)
        return node

    def _assign(self, var: Var, form: Form) -> None:
        self._forms.variables[var] = form
        self._addresses.clear()
        self._assigned.setdefault(var, []).append(self._position)

    def _join(self, var: Var, sources: list[Form]) -> Atom:
        atom = Atom(self._forms.bounds(var), self._forms.nest, sources=sources, end=self._position + 1)
        self._forms.variables[var] = Form.of(atom)
        self._addresses.clear()
        return atom

    def _current(self, variables: list[Var]) -> dict[Var, Form]:
        return {var: self._forms.variables.get(var) or self._forms.unknown(var) for var in variables}

    def _branch(self, block: BlockNode, stmt: If) -> Node:
        branch = self._node(BranchNode, block, next(self._compounds))
        changed = self._changed[stmt]
        before, after = self._current(changed), []
        for body in bodies(stmt):
            self._forms.variables |= before
            self._addresses.clear()
            branch.arms.append(self._fill(BlockNode(branch, block.nest), body))
            after.append(self._current(changed))
        for var in changed:
            if after[0][var] != after[1][var]:
                atom = self._join(var, [forms[var] for forms in after])
                for arm, forms in zip(branch.arms, after):
                    arm.moves.append((atom, forms[var]))
        return branch

    def _loop(self, block: BlockNode, stmt: For | While) -> Node:
        loop, forms, changed = self._node(LoopNode, block, next(self._compounds)), self._forms, self._changed[stmt]
        first = self._current(changed)
        start, stop, step = map(forms, (stmt.start, stmt.stop, stmt.step) if isinstance(stmt, For) else (0, 0, 0))
        forms.nest = (*block.nest, loop.start)
        carried = {var: self._join(var, [first[var]]) for var in changed}
        loop.entering = [(atom, first[var]) for var, atom in carried.items()]
        loop.head, loop.body = BlockNode(loop, forms.nest), BlockNode(loop, forms.nest)
        if isinstance(stmt, For):
            length, stride = (stop - start).span, step.span.low
            trips = (
                Span(0, max((length.high - 1) // stride, 0)) if stride > 0 and math.isfinite(length.high) else NATURAL
            )
            trip = Atom(trips, forms.nest, sources=[], is_trip=True)
            loop.takes_a_trip = stride > 0 and length.low > 0
            self._counted.append(CountedLoop(trip, [] if loop.takes_a_trip else (stop - start).atoms + step.atoms))
            loop.entering.append((trip, Form()))
            loop.body.moves.append((trip, Form.of(trip) + Form.of(1)))
            self._assign(stmt.var, start + step * Form.of(trip))
        else:
            self._fill(loop.head, stmt.head)
        leaving = self._current(changed)
        self._fill(loop.body, stmt.body)
        loop.body.moves[:0] = [(carried[var], form) for var, form in self._current(changed).items()]
        for (atom, on_entry), (_, after_trip) in zip(loop.entering, loop.body.moves):
            atom.sources, atom.end = [on_entry, after_trip], self._position + 1
        forms.nest = block.nest
        loop.leaving = [(self._join(var, [form]), form) for var, form in leaving.items()]
        return loop

    # Instructions

    def _work(self, block: BlockNode, issue: ExpandedCall) -> None:
        accesses = [step.accesses() for step in issue.steps]
        if not any(accesses) and not any(isinstance(step, (Order, Signal, Await)) for step in issue.steps):
            return
        if spans_pipes(issue.call, self.target):  # it stands between barriers on all pipes
            return
        work = self._node(WorkNode, block, issue.call)
        communicates = any(isinstance(step, Communication) for step in issue.steps)
        work.pipe = Pipe.S if communicates else issue.pipe  # it spans several pipes, so the core waits before and after
        self.works.append(work)
        raw = {step.area.space for step in issue.steps if isinstance(step, AvoidGaps)}
        for step, used in zip(issue.steps, accesses):
            if isinstance(step, Order) and not step.flushes:  # `dsb` completes cache operations, and orders no pipe
                work.orders.append((step, self._forms(step.id)))
            for access, mode in used:
                if isinstance(step, Scratch) and access.tile is None:
                    mode = "add"  # like atomic adds, writes to the library's hidden scratch need no order of their own
                if not any(isinstance(count, int) and count <= 0 for count in access.shape):
                    work.touches.append(self._touch(work, issue, access, mode, access.space in raw))
            if isinstance(step, Read):
                self._assign(step.target, self._forms.unknown(step.target))
        if any(isinstance(step, Notify) for step in issue.steps):  # it announces every transfer before it
            work.touches += [Touch(work, array, None, CONFLICTS["write"], in_step=True) for array in self._arrays]
        if not work.touches:
            work.touches += self._handovers(work, issue)

    def _touch(self, work: WorkNode, issue: ExpandedCall, access: Access, mode: Mode, raw: bool) -> Touch:
        seen_as = None if work.pipe == Pipe.S and mode == "read" else mode  # done before anything later is issued
        start, key = self._address(access.base, isinstance(access.space, str))
        start = start_of(start, access, issue, self._counted, self._forms)
        box = None if mode == "line" else self._boxes(access, start, raw)  # a line may reach into any other row
        touch = Touch(work, access.space, seen_as, CONFLICTS[mode], box)
        if not isinstance(access.space, ArrayParam):
            tile, fixed = access.tile, isinstance(access.base, int)
            touch.size = tile.nbytes if tile else None
            touch.areas = self._storages.areas(tile) if tile and not fixed else []
            touch.key = key
        return touch

    def _address(self, base: Value, on_chip: bool) -> tuple[Form, Key | None]:
        if not on_chip or isinstance(base, int):
            return self._forms(base), None
        if (spelling := _spelling(base)) not in self._addresses:
            self._addresses[spelling] = self._forms(base), self._key(base, spelling)
        return self._addresses[spelling]

    def _handovers(self, work: WorkNode, issue: ExpandedCall) -> Iterator[Touch]:
        """A FIFO's wait or signal that moves no data gives its slots to this core, or takes them away."""
        places: list[tuple[str | ArrayParam, list[range]]] = []
        for name, fifo in issue.call.arguments.items():
            if isinstance(fifo, Fifo) and fifo.gm is not None:
                assert isinstance(fifo.gm.view.source, ArrayParam)
                places.append((fifo.gm.view.source, []))
            elif isinstance(fifo, Fifo):
                slots = [tile for operand, tile in tiles_of(issue.call) if operand == name]
                own = [tile for tile in slots if (tile.loc == TileType.Vec) == (self._core == "vector")]
                places += [(tile.loc, self._storages.areas(tile)) for tile in own]
        for space, areas in places:
            if any(isinstance(step, Signal) for step in issue.steps):
                yield Touch(work, space, None, CONFLICTS["write"], areas=areas, in_step=True)
            if any(isinstance(step, Await) and step.pipe != Pipe.S for step in issue.steps):
                yield Touch(work, space, "write", (), areas=areas, in_step=True)

    # Keys

    def _key(self, base: Value, spelling: Hashable) -> Key | None:
        """The value that chooses a buffer for an address, if there is just one and the kernel itself can compute it."""
        if spelling not in self._chosen:
            self._chosen[spelling] = self._chooser(base)
        if (chosen := self._chosen[spelling]) is None:
            return None
        return Key(chosen[0], self._forms(chosen[0]), chosen[1])

    def _chooser(self, base: Value) -> tuple[Value, int] | None:
        found = self._choosers(base, _NAMES_FOLLOWED)
        if not found or any(not same(found[0], other) for other in found):
            return None
        if any(var in self._internal for var in variables_in(found[0])):
            return None
        low, high = map(int, self._span(found[0]))
        return found[0] - low, high - low + 1

    def _span(self, value: Value) -> Span:
        """As `Bounds` gives it, but without going down the whole expression again for each of its parts."""
        if not isinstance(value, Op) or value.kind != "int":
            return self._forms.bounds(value)
        if value not in self._spans:
            self._spans[value] = combine(value.name, [*map(self._span, value.args)])
        return self._spans[value]

    def _choosers(self, value: Value, names: int) -> list[Value]:
        """The outermost parts of a value that have only a few values, leaving out tile numbers and tests of them."""
        if not isinstance(value, Expr):
            return []
        span = self._span(value)
        few = 0 < span.high - span.low < EVENT_IDS
        if isinstance(value, Var):
            named = value.definition if names and value.definition is not None else 0
            return [value] if few else self._choosers(named, names - 1)
        if not isinstance(value, Op):
            return []
        if value.name == "mod" and few and self._span(value.args[0]) == span:
            return [value.args[0]]
        if few and (value.name in ("mod", "and", "xor", "sub") or (value.kind == "bool" and value.name != "eq")):
            return [value]
        inner = [part for arg in value.args for part in self._choosers(arg, names)]
        return inner or ([value] if few else [])
