"""A forward data-flow analysis that finds the accesses of one core which its flags leave unordered.

For each pipe, the state holds the set of earlier accesses that may still be running when that pipe starts its next
instruction. Setting a flag saves the source pipe's set, less that pipe's own accesses. Waiting for the flag intersects
the waiting pipe's set with the saved one, so order passes along chains of flags. An access is a hazard if it conflicts
with a member of its own pipe's set.

Where paths join, the sets are united, so an access counts as complete only if it is complete on every path. The sets at
the head of a loop only grow, and are finite, so following the loop until they stop changing ends and covers any number
of trips. Paths that choose different buffers keep separate states (see `cases`).
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from ptile.ir.steps import Order
from ptile.machine.enums import Pipe
from ptile.passes.flags.build_tree import Survey
from ptile.passes.flags.cases import Case, split
from ptile.passes.flags.forms import Atom
from ptile.passes.flags.hazards import Hazard, Table, extent
from ptile.passes.flags.tree import BlockNode, BranchNode, LoopNode, Mark, Moves, Node, Touch, WorkNode

T = TypeVar("T")
_MAX_CASES = 16  # at one point of the program; past that they are merged, which may cost flags but never safety
_DEEP = 4  # each loop round a point past this many halves its cases
_PIPES = tuple(pipe for pipe in Pipe if pipe != Pipe.ALL)


@dataclass
class OrderState:
    """What is known at one point of the program, on the paths that belong to one case.

    `unfinished` maps each pipe and each raised flag to a bit set of the accesses that it does not know to be complete.
    A flag that is missing is lowered, or gives no information. `fresh` holds the newest accesses, which belong in every
    set; `settled` adds them only when the sets are needed.
    """

    case: Case
    unfinished: dict[Hashable, int]
    fresh: int = 0

    def copy(self, case: Case) -> OrderState:
        return OrderState(case, dict(self.unfinished), self.fresh)

    def settled(self) -> dict[Hashable, int]:
        if self.fresh:
            self.unfinished, self.fresh = {name: bits | self.fresh for name, bits in self.unfinished.items()}, 0
        return self.unfinished

    def absorb(self, other: OrderState) -> bool:
        """Makes this state hold for the other's paths too, and says whether that changed it."""
        mine, theirs = self.settled(), other.settled()
        if mine.keys() == theirs.keys():
            self.unfinished = {name: bits | theirs[name] for name, bits in mine.items()}
        else:
            my_worst, their_worst = _worst(mine), _worst(theirs)
            self.unfinished = {name: mine.get(name, my_worst) | theirs.get(name, their_worst) for name in mine | theirs}
        return self.unfinished != mine

    def move(self, bits: int, shift: int) -> None:
        """Moves these bits to another plane, as when accesses of this trip become accesses of an earlier trip."""
        for name, old in self.settled().items():
            if moved := old & bits:
                self.unfinished[name] = old ^ moved | (moved << shift if shift > 0 else moved >> -shift)

    def learn(self, pipe: Pipe, bits: int) -> None:
        """Records that a pipe knows every access outside `bits` to be complete. S issues all work, so all pipes learn
        what it does.
        """
        unfinished = self.settled()
        for name in _PIPES if pipe in (Pipe.S, Pipe.ALL) else (pipe,):
            unfinished[name] &= bits


def _room(block: BlockNode) -> int:
    return max(_MAX_CASES >> max(len(block.nest) - _DEEP, 0), 1)


def _worst(unfinished: dict[Hashable, int]) -> int:
    worst = 0
    for pipe in _PIPES:
        worst |= unfinished[pipe]
    return worst


@dataclass
class Meeting:
    """A join point of the control flow, with one state for each case. Past `room` cases, all are merged into one."""

    room: int
    states: dict[frozenset[tuple[Atom, int]], OrderState] = field(default_factory=dict)
    merged: bool = False

    def add(self, arriving: Iterable[OrderState]) -> list[OrderState]:
        """Merges the arriving states in, and returns those that changed."""
        changed: dict[Hashable, OrderState] = {}
        for state in arriving:
            if len(self.states) >= self.room and frozenset(state.case.items()) not in self.states:
                others, self.states, self.merged, changed = self.states.values(), {}, True, {}
                for other in others:
                    state.absorb(other)
            state.case = {} if self.merged else state.case
            key = frozenset(state.case.items())
            if self.states.setdefault(key, state) is state or self.states[key].absorb(state):
                changed[key] = self.states[key]
        return list(changed.values())


def _copies(states: Iterable[OrderState]) -> list[OrderState]:
    return [state.copy(state.case) for state in states]


class OrderFlow:
    """Follows every path through a core's program, and collects in `hazards` the pairs of accesses that no flag orders.

    Without a table, it only records in `extents` which bytes each access can touch.
    """

    def __init__(self, survey: Survey, table: Table | None, extents: dict[Touch, dict[range, None]]) -> None:
        self._cases, self._table, self.extents = survey.cases, table, extents
        self.hazards: dict[Hazard, None] = {}
        self._loops: dict[LoopNode, tuple[Meeting, Meeting]] = {}
        self._room = _MAX_CASES
        self._block(survey.root, [OrderState({}, dict.fromkeys(_PIPES, 0))])

    def _ask(self, states: list[OrderState], question: Callable[[Case], T]) -> Iterator[tuple[OrderState, T | None]]:
        """Yields each state with its answer to a question. A state that cannot answer is split into cases,
        in `states`.
        """
        old, room = states[:], max(self._room // max(len(states), 1), 1)
        states.clear()
        for state in old:
            for case, answer in list(split(state.case, question, room)):
                states.append(state if case is state.case else state.copy(case))
                yield states[-1], answer

    # Control flow

    def _block(self, block: BlockNode, states: list[OrderState]) -> list[OrderState]:
        outer_room, self._room = self._room, _room(block)
        for node in block.nodes:
            for mark in node.before:
                self._mark(mark, states)
            if isinstance(node, WorkNode):
                self._work(node, states)
            elif isinstance(node, BranchNode):
                states = self._leave(node, [s for arm in node.arms for s in self._block(arm, _copies(states))])
            else:
                assert isinstance(node, LoopNode)
                states = self._leave(node, self._loop(node, states))
            for mark in node.after:
                self._mark(mark, states)
        states, self._room = self._assign(block.moves, states), outer_room
        return states

    def _assign(self, moves: Moves, states: list[OrderState]) -> list[OrderState]:
        cases = self._cases
        if followed := {atom: form for atom, form in moves if atom in cases.moduli}:

            def values(case: Case) -> dict[Atom, int]:
                found = {atom: cases.value(form, case, cases.moduli[atom]) for atom, form in followed.items()}
                return {atom: value for atom, value in found.items() if value is not None}

            for state, new in self._ask(states, values):
                state.case = {atom: value for atom, value in state.case.items() if atom not in followed} | (new or {})
        return states

    def _leave(self, node: Node, states: list[OrderState]) -> list[OrderState]:
        """Forgets what nothing after a loop or a branch needs."""
        depth, last, meeting = len(node.block.nest), self._cases.last, Meeting(_room(node.block))
        for state in states:
            state.case = {
                atom: value
                for atom, value in state.case.items()
                if len(atom.nest) < depth or (len(atom.nest) == depth and last[atom] > node.end)
            }
        meeting.add(states)
        return list(meeting.states.values())

    def _loop(self, loop: LoopNode, states: list[OrderState]) -> list[OrderState]:
        """Follows a loop until its states stop changing, and returns the states after it.

        The states are kept between visits, so an inner loop resumes from what it found before. Nested loops therefore
        cost their depth times their size, instead of a power of their depth.
        """
        starts, ends = self._loops.setdefault(loop, (Meeting(_room(loop.body)), Meeting(_room(loop.body))))
        depth, inside = len(loop.body.nest), self._table.inside(loop) if self._table else 0
        carried = {atom for atom, _ in loop.entering}
        states, first = self._assign(loop.entering, states), True
        while states:
            if not (first and loop.takes_a_trip) and not loop.head.nodes:
                ends.add(_copies(states))
            states = self._block(loop.head, _copies(starts.add(states)))
            if loop.head.nodes:
                ends.add(_copies(states))
            states, first = self._block(loop.body, states) if states else [], False
            for state in states:
                state.move(inside, depth)
                state.case = {a: value for a, value in state.case.items() if len(a.nest) < depth or a in carried}
        states = _copies(ends.states.values())
        for state in states:
            state.move(inside << depth, -depth)
        return self._assign(loop.leaving, states)

    # Work

    def _work(self, work: WorkNode, states: list[OrderState]) -> None:
        for order, form in work.orders:
            for state, number in self._ask(states, lambda case: self._cases.value(form, case)):  # noqa: B023
                self._order(order, number, state)
        if not work.touches:
            return
        chosen = [t for t in work.touches if t.box and isinstance(t.space, str) and t.box.start.constant is None]

        def resolve(case: Case) -> dict[Touch, range]:
            return {t: extent(t, self._cases.span(t.box.start, case)) for t in chosen if t.box}

        for state, areas in self._ask(states, resolve) if chosen else ((state, None) for state in states):
            self._touch(work, state, areas or {})

    def _touch(self, work: WorkNode, state: OrderState, areas: dict[Touch, range]) -> None:
        table = self._table
        if table is None:
            for touch, found in areas.items():
                self.extents[touch][found] = None
            return
        unfinished = state.unfinished[work.pipe] | state.fresh
        for touch in work.touches:
            extents, area = self.extents[touch], areas.get(touch)
            if area is None or area not in extents:
                area = next(iter(extents))  # the first holds in every case
            if bits := unfinished & table.clashing(touch, area):
                self.hazards.update(dict.fromkeys(table.hazards(touch, bits)))
            if touch.mode:
                state.fresh |= 1 << table.numbers[touch, area]

    def _completed(self, pipe: Pipe, state: OrderState) -> int:
        """What is still unfinished once all the work of a pipe is complete."""
        return state.settled()[pipe] & ~self._table.of_pipe[pipe] if self._table else 0

    def _order(self, order: Order, number: int | None, state: OrderState) -> None:
        """Applies one of the kernel's own flags, barriers or buffer tokens. One whose id is unknown adds no order."""
        pipe = order.pipes[0]
        name = (order.pipes if order.action in ("set", "wait") else "token", number)
        if order.action == "barrier":
            state.learn(pipe, 0 if pipe == Pipe.ALL else self._completed(pipe, state))
        elif order.action == "handshake":
            return  # the library may leave it out, so no order rests on it
        elif number is not None and order.action in ("set", "rls_buf"):
            state.settled()[name] = self._completed(pipe, state)
        elif number is not None:
            state.learn(order.pipes[-1], state.settled().pop(name, -1))

    def _mark(self, mark: Mark, states: list[OrderState]) -> None:
        """Applies a set or a wait that this pass has added."""
        action, flag = mark
        key = flag.key if flag.carried else None
        keyed = action in ("set", "wait")
        slots: Iterable[tuple[OrderState, int | None]] = ((state, 0) for state in states)
        for state, slot in (
            self._ask(states, lambda case: self._cases.value(key.form, case)) if key and keyed else slots
        ):
            for each in range(key.slots) if key and not keyed else () if slot is None else (slot,):
                if action in ("set", "both", "prime"):
                    state.settled()[flag, each] = self._completed(flag.source, state)
                if action in ("wait", "both", "drain"):
                    state.learn(flag.destination, state.settled().pop((flag, each), -1))
