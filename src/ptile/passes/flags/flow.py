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

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import product, repeat
from operator import or_
from typing import Any, NamedTuple, TypeVar

from ptile.analysis.intervals import Span
from ptile.ir.steps import Order
from ptile.machine.enums import Pipe
from ptile.passes.flags.build_tree import Survey
from ptile.passes.flags.cases import Case, split
from ptile.passes.flags.forms import Atom, Form
from ptile.passes.flags.hazards import Hazard, Table, extent
from ptile.passes.flags.tree import BlockNode, BranchNode, FencedNode, LoopNode, Mark, Moves, Node, Touch, WorkNode

T = TypeVar("T")
Effect = tuple[Touch, tuple[int, int], int]  # an access, those that it conflicts with, and its own bit
_MAX_CASES = 16  # at one point of the program; past that they are merged, which may cost flags but never safety
_DEEP = 4  # each loop round a point past this many halves its cases


@dataclass(slots=True)
class OrderState:
    """What is known at one point of the program, on the paths that belong to one case.

    `pipes` maps each pipe to a bit set of the accesses that it does not know to be complete, and `flags` does so for
    each raised flag. A flag that is missing is lowered, or gives no information.

    A new access belongs in every set, but adding it to each would cost as much as there are flags. So it goes to
    `fresh`, which the pipes take in when they are next needed, and then to `recent`. A flag keeps `recent` as it was at
    its set, and the difference is what came later: no access runs twice before a loop's edge, where all is settled.
    """

    case: Case
    pipes: dict[Pipe, int]
    flags: dict[Hashable, tuple[int, int]] = field(default_factory=dict)
    fresh: int = 0
    recent: int = 0

    def copy(self, case: Case) -> OrderState:
        return OrderState(case, dict(self.pipes), dict(self.flags), self.fresh, self.recent)

    def current(self) -> dict[Pipe, int]:
        if fresh := self.fresh:
            self.pipes = {pipe: bits | fresh for pipe, bits in self.pipes.items()}
            self.fresh, self.recent = 0, self.recent | fresh
        return self.pipes

    def set(self, flag: Hashable, bits: int) -> None:
        self.current()
        self.flags[flag] = bits, self.recent

    def take(self, flag: Hashable) -> int | None:
        if flag not in self.flags:
            return None
        self.current()
        bits, then = self.flags.pop(flag)
        return bits if then is self.recent else bits | self.recent ^ then

    def _settle(self) -> None:
        self.current()
        if recent := self.recent:
            self.flags, self.recent = {flag: (bits | recent ^ then, 0) for flag, (bits, then) in self.flags.items()}, 0

    def absorb(self, other: OrderState) -> bool:
        """Makes this state hold for the other's paths too, and says whether that changed it."""
        self._settle()
        other._settle()
        before = self.pipes, self.flags
        mine, theirs = ((reduce(or_, state.pipes.values(), 0), 0) for state in (self, other))  # for a missing flag
        self.pipes = {pipe: bits | other.pipes[pipe] for pipe, bits in self.pipes.items()}
        if self.flags != other.flags:
            own, others = self.flags.get, other.flags.get
            self.flags = {flag: (own(flag, mine)[0] | others(flag, theirs)[0], 0) for flag in self.flags | other.flags}
        return (self.pipes, self.flags) != before

    def move(self, bits: int, shift: int) -> None:
        """Moves these bits to another plane, as when accesses of this trip become accesses of an earlier trip."""

        def shifted(old: int) -> int:
            moved = old & bits
            return old ^ moved | (moved << shift if shift > 0 else moved >> -shift) if moved else old

        self._settle()
        self.pipes = {pipe: shifted(old) for pipe, old in self.pipes.items()}
        self.flags = {flag: (shifted(pair[0]), 0) if pair[0] & bits else pair for flag, pair in self.flags.items()}

    def learn(self, pipe: Pipe, bits: int | None) -> None:
        """Records that a pipe knows every access outside `bits` to be complete. S issues all work, so all pipes learn
        what it does. None comes from a flag that tells nothing.
        """
        if bits is not None:
            pipes = self.current()
            for each in pipes if pipe is Pipe.S or pipe is Pipe.ALL else (pipe,):
                pipes[each] &= bits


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

    def current(self, states: Iterable[OrderState]) -> list[OrderState]:
        """Those that it holds now for the cases of these."""
        keys = {frozenset(() if self.merged else state.case.items()): None for state in states}
        return [self.states[key] for key in keys]


class LoopStates(NamedTuple):
    """The states at the start of a loop's trips, those after it, and the starts that are yet to take a trip."""

    starts: Meeting
    ends: Meeting
    waiting: list[OrderState]


def _is_chosen(touch: Touch) -> bool:
    return touch.box is not None and isinstance(touch.space, str) and touch.box.start.varies


def _chosen_places(work: WorkNode) -> tuple[Form, ...]:
    """The addresses on the chip that an instruction is given at run time."""
    return tuple(touch.box.start for touch in work.touches if touch.box and _is_chosen(touch))


def _copies(states: Iterable[OrderState]) -> list[OrderState]:
    return [state.copy(state.case) for state in states]


class OrderFlow:
    """Follows every path through one region of a program, and collects the pairs of accesses that no flag orders.

    What it works out about cases does not depend on the flags, so it is kept from one run to the next. `visits` counts
    the times that a state has passed an instruction.
    """

    def __init__(self, survey: Survey, region: BlockNode) -> None:
        self._root, self._cases, works = region, survey.cases, list(region.works)
        self._pipes = survey.pipes
        self.extents = {touch: {extent(touch): None} for work in works for touch in work.touches}
        self._answers: dict[Hashable, list[tuple[Case | None, Any]]] = {}
        self._places: dict[WorkNode, tuple[Form, ...]] = {work: _chosen_places(work) for work in works}
        self._known_areas: dict[Hashable, dict[Touch, range]] = {}
        self._effects: dict[Hashable, list[Effect]] = {}
        self._room, self.visits = _MAX_CASES, 0

    def run(self, table: Table | None) -> list[Hazard]:
        """The hazards between two pipes or, if there are none, those within a pipe. A flag often mends those too.

        Without a table, it only records in `extents` which bytes each access can touch.
        """
        self._table = table
        self._between_pipes: dict[Hazard, None] = {}
        self._within_a_pipe: dict[Hazard, None] = {}
        self._loops: dict[LoopNode, LoopStates] = {}
        self._unsettled: set[Node] = set()  # the loops that have states waiting at their start, and all round them
        self._block(self._root, [self._idle({})])
        return list(self._between_pipes or self._within_a_pipe)

    def _idle(self, case: Case) -> OrderState:
        return OrderState(case, dict.fromkeys(self._pipes, 0))

    def _level(self, block: BlockNode) -> int:
        """How many of the region's loops lie round a block."""
        return len(block.nest) - len(self._root.nest)

    def _room_in(self, block: BlockNode) -> int:
        return _MAX_CASES >> max(self._level(block) - _DEEP, 0)

    def _ask(
        self, states: list[OrderState], name: Hashable, question: Callable[[Case], T]
    ) -> list[tuple[OrderState, T | None]]:
        """Each state with its answer to the question of this name. A state that cannot answer is split into cases, in
        `states`.
        """
        room, found = max(self._room // max(len(states), 1), 1), []
        for state in states:
            if (answers := self._answers.get(key := (name, room, *state.case.items()))) is None:
                parts = split(state.case, question, room)
                answers = self._answers[key] = [(None if case is state.case else case, each) for case, each in parts]
            for case, answer in answers:
                found.append((state if case is None else state.copy(case), answer))
        states[:] = [state for state, _ in found]
        return found

    def _value(self, states: list[OrderState], form: Form) -> list[tuple[OrderState, int | None]]:
        if form.constant is not None:
            return [(state, form.constant) for state in states]
        return self._ask(states, form, partial(self._cases.value, form))

    # Control flow

    def _block(self, block: BlockNode, states: list[OrderState]) -> list[OrderState]:
        outer_room, self._room = self._room, self._room_in(block)
        for node in block.nodes:
            if not states and node not in self._unsettled:
                continue
            for mark in node.before:
                self._mark(mark, states)
            if isinstance(node, WorkNode):
                self._work(node, states)
            elif isinstance(node, BranchNode):
                self._unsettled.discard(node)
                states = self._leave(node, [s for arm in node.arms for s in self._block(arm, _copies(states))])
            elif isinstance(node, FencedNode):
                states = self._leave(node, [self._idle(state.case) for state in states])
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

            for state, new in self._ask(states, id(moves), values):
                state.case = {atom: value for atom, value in state.case.items() if atom not in followed} | (new or {})
        return states

    def _leave(self, node: Node, states: list[OrderState]) -> list[OrderState]:
        """Forgets what nothing after a loop or a branch needs."""
        depth, last, meeting = len(node.block.nest), self._cases.last, Meeting(self._room_in(node.block))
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

        The states are kept between visits, so an inner loop resumes from what it found before. It takes one trip on
        each visit, and is left `_unsettled` for the outermost loop to come back to. All the levels of a nest thus
        settle together, instead of each one again for every trip of those round it.
        """
        if loop not in self._loops:
            self._loops[loop] = LoopStates(Meeting(self._room_in(loop.body)), Meeting(self._room_in(loop.body)), [])
        starts, ends, waiting = self._loops[loop]
        depth, level = len(loop.body.nest), self._level(loop.body)
        inside = self._table.inside(loop) if self._table else 0
        carried = {atom for atom, _ in loop.entering}
        states = self._assign(loop.entering, states)
        left = [] if loop.takes_a_trip or loop.head.nodes else ends.add(_copies(states))
        waiting += starts.add(states)
        while waiting or loop in self._unsettled:
            self._unsettled.discard(loop)
            states = self._block(loop.head, _copies(starts.current(waiting)))
            if loop.head.nodes:
                left += ends.add(_copies(states))
            states = self._block(loop.body, states)
            for state in states:
                state.move(inside, level)
                state.case = {a: value for a, value in state.case.items() if len(a.nest) < depth or a in carried}
            if not loop.head.nodes:
                left += ends.add(_copies(states))
            waiting[:] = starts.add(states)
            if level > 1:
                if waiting:
                    self._unsettled.update(loop.ancestry)
                break
        states = _copies(ends.current(left) if level > 1 else ends.states.values())
        for state in states:
            state.move(inside << level, -level)
        return self._assign(loop.leaving, states)

    # Work

    def _work(self, work: WorkNode, states: list[OrderState]) -> None:
        self.visits += len(states)
        for order, form in work.orders:
            for state, number in self._value(states, form):
                self._order(order, number, state)
        if not work.touches:
            return
        if places := self._places[work]:
            for state, spans in self._ask(states, places, partial(self._spans, places)):
                self._touch(work, state, spans or ())
        else:
            for state in states:
                self._touch(work, state, ())

    def _spans(self, places: tuple[Form, ...], case: Case) -> tuple[Span, ...]:
        return tuple(self._cases.span(place, case) for place in places)

    def _touch(self, work: WorkNode, state: OrderState, spans: tuple[Span, ...]) -> None:
        """`spans` says where the `_chosen_places` of the instruction lie in this case."""
        if self._table is None:
            for touch, area in self._areas(work, spans).items():
                self.extents[touch][area] = None
            return
        table = self._table  # of an access's extents, the first holds in every case
        if (effects := self._effects.get((work, spans))) is None:
            areas = {t: area for t, area in self._areas(work, spans).items() if area in self.extents[t]}
            places = ((t, areas[t] if t in areas else next(iter(self.extents[t]))) for t in work.touches)
            effects = self._effects[work, spans] = [
                (t, table.clashing(t, area), 1 << table.numbers[t, area] if t.mode else 0) for t, area in places
            ]
        unfinished = state.pipes[work.pipe] | state.fresh if state.fresh else state.pipes[work.pipe]
        for touch, (on_others, on_any), bit in effects:
            if bits := unfinished & (on_others if self._between_pipes else on_any):
                for hazard in table.hazards(touch, bits):
                    (self._within_a_pipe if hazard.earlier.work.pipe is work.pipe else self._between_pipes)[hazard] = (
                        None
                    )
            state.fresh |= bit

    def _areas(self, work: WorkNode, spans: tuple[Span, ...]) -> dict[Touch, range]:
        if (work, spans) not in self._known_areas:
            chosen = (touch for touch in work.touches if _is_chosen(touch))
            self._known_areas[work, spans] = {touch: extent(touch, span) for touch, span in zip(chosen, spans)}
        return self._known_areas[work, spans]

    def _completed(self, pipe: Pipe, state: OrderState) -> int:
        """What is still unfinished once all the work of a pipe is complete."""
        return state.current()[pipe] & self._table.off_pipe[pipe] if self._table else 0

    def _order(self, order: Order, number: int | None, state: OrderState) -> None:
        """Applies one of the kernel's own flags, barriers or buffer tokens. One whose id is unknown adds no order."""
        pipe = order.pipes[0]
        name = (order.pipes if order.action in ("set", "wait") else "token", number)
        if order.action == "barrier":
            state.learn(pipe, 0 if pipe == Pipe.ALL else self._completed(pipe, state))
        elif order.action == "handshake":
            return  # the library may leave it out, so no order rests on it
        elif number is not None and order.action in ("set", "rls_buf"):
            state.set(name, self._completed(pipe, state))
        elif number is not None:
            state.learn(order.pipes[-1], state.take(name))

    def _mark(self, mark: Mark, states: list[OrderState]) -> None:
        """Applies a set or a wait that this pass has added."""
        action, flag = mark
        key = flag.key if flag.carried else None
        if key is None:
            uses: Iterable[tuple[OrderState, int | None]] = zip(states, repeat(0))
        elif action in ("set", "wait"):
            uses = self._value(states, key.form)
        else:
            uses = product(states, range(key.slots))
        for state, slot in uses:
            if action == "both":
                state.learn(flag.destination, self._completed(flag.source, state))
            elif slot is not None and action in ("set", "prime"):
                state.set((flag, slot), self._completed(flag.source, state))
            elif slot is not None:
                state.learn(flag.destination, state.take((flag, slot)))
