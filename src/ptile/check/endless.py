"""Loops that never end: those that come back to a state that they were in, and those that outrun a budget of steps."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ptile.errors import PtileError
from ptile.ir.access import Access
from ptile.ir.analysis import assignments, reachable, steps_in, variables_in
from ptile.ir.expr import Var
from ptile.ir.program import Assign, Body, For, If, Stmt, While, bodies, walk
from ptile.ir.ranks import Communication, Poll
from ptile.ir.steps import Await, ExpandedCall, Read, Signal, Step
from ptile.reference.core import CoreState
from ptile.reference.memory import Place
from ptile.runtime.scheduler import Spin

Loop = For | While

MAX_STEPS = 200_000_000  # of one core. A 16384^3 GEMM on a single core takes about 60 million.
OBSERVED_STEPS = 1_000_000  # of one core, in a launch that only the observer can run, and that may not end
FIRST_PROBE = 16  # trips of a `while` loop before its state is first remembered
LONGEST_CYCLE = 64  # trips


class OverBudget(PtileError):
    """The error for a core that has used up the check's budget of steps.

    `trips` has the loops that the core is in, each with the trips that it has made since it last began.
    """

    def __init__(self, trips: Mapping[Loop, int], budget: int) -> None:
        loop = max(trips, key=trips.__getitem__)
        message = f"this loop has made {trips[loop]:,} trips, and its core has used the check's {budget:,} steps"
        super().__init__("limit", message, "see that the loop ends, or check a smaller size", loop.location)


def instructions_in(body: Body) -> int:
    """How many a body holds outside its loops, on both sides of each branch."""
    branches = (inner for stmt in body if isinstance(stmt, If) for inner in bodies(stmt))
    return sum(isinstance(stmt, ExpandedCall) for stmt in body) + sum(map(instructions_in, branches))


class LoopFacts(NamedTuple):
    """What is known about a loop before the run.

    `nest` has the loop and those around it, and `cost` is what a trip takes from the budget.
    """

    nest: tuple[Loop, ...]
    cost: int


def loops_of(body: Body, around: tuple[Loop, ...] = ()) -> dict[Loop, LoopFacts]:
    loops: dict[Loop, LoopFacts] = {}
    for stmt in body:
        nest = around
        if isinstance(stmt, Loop):
            nest = (*around, stmt)
            loops[stmt] = LoopFacts(nest, 1 + sum(map(instructions_in, bodies(stmt))))
        for inner in bodies(stmt):
            loops |= loops_of(inner, nest)
    return loops


def deciding_state(loop: While) -> tuple[list[Var], bool]:
    """The variables that decide whether a loop ends or faults, and whether memory does so too."""
    values = assignments((loop,))

    def with_sources(*nodes: object) -> set[Var]:
        return reachable(
            (var for node in nodes for var in variables_in(node)), lambda v: variables_in(tuple(values[v]))
        )

    deciding = with_sources(*(_conditions(stmt) for stmt in walk((loop,)) if not isinstance(stmt, Assign)))
    in_memory = any(isinstance(step, Read | Poll) and step.target in deciding for step in steps_in((loop,)))
    return list(deciding | with_sources(*steps_in((loop,))) if in_memory else deciding), in_memory


def _conditions(stmt: Stmt) -> object:
    return tuple(check.condition for check in stmt.checks) if isinstance(stmt, ExpandedCall) else stmt


class _Probe:
    """The state of a `while` loop after some trip: its deciding variables, and the bytes that it has since used."""

    def __init__(self, loop: While, core: CoreState, trip: int) -> None:
        self.core, self.trip = core, trip
        self.variables, self.in_memory = deciding_state(loop)
        self.values = self._values()
        # What a loop reads after it has met other cores is no matter of this core's state alone.
        self.conclusive = not (
            self.in_memory and any(isinstance(s, Communication | Signal | Await) for s in steps_in((loop,)))
        )
        self.places: dict[Hashable, tuple[Place, bytes]] = {}

    def _values(self) -> list[str]:
        return [repr(self.core.value(var)) for var in self.variables]  # a NaN must equal itself

    def note(self, access: Access) -> None:
        place = self.core.place(access)
        if (key := (access.space, *place[1:])) not in self.places:
            self.places[key] = place, place.read().tobytes()

    def memory_changed(self) -> bool:
        return any(place.read().tobytes() != before for place, before in self.places.values())

    def repeats(self) -> bool:
        return self.conclusive and self._values() == self.values and not self.memory_changed()


class LoopWatch:
    """Follows the loops of one core.

    A `while` loop whose state repeats will go round for ever, unless another core changes the memory that it reads. Its
    state is remembered after 16, 32, 64, ... trips and compared for a while, so a loop that ends pays next to nothing.
    """

    def __init__(
        self, core: CoreState, loops: Mapping[Loop, LoopFacts], budget: int, first_probe: int = FIRST_PROBE
    ) -> None:
        self._first_probe = first_probe
        self.core, self.loops, self.budget, self.steps = core, loops, budget, 0
        self.probes: dict[Loop, _Probe] = {}
        self._trips: dict[Loop, int] = {}

    def note(self, step: Step) -> None:
        """Called before a step runs, while there are `probes`."""
        for probe in self.probes.values():
            for access in (*step.reads, *step.writes) if probe.in_memory and probe.conclusive else ():
                probe.note(access)

    def trip(self, loop: Loop, number: int) -> Spin | None:
        """The loop has made this many trips. The result says that it now only waits for memory to change."""
        nest, cost = self.loops[loop]
        self.steps += cost
        self._trips[loop] = number
        if self.steps > self.budget:
            raise OverBudget({each: self._trips.get(each, 0) for each in nest}, self.budget)
        if isinstance(loop, For):
            return None
        probe = self.probes.get(loop)
        if probe and probe.repeats():
            message = f"this loop never ends: after {number} trips, all that decides it is as it was after {probe.trip}"
            error = PtileError("deadlock", message, "change what its condition tests inside the loop", loop.location)
            if not probe.in_memory:
                raise error
            error.fix += ", or let another core that is running write it"
            return Spin(probe.memory_changed, error)
        if number >= self._first_probe and number.bit_count() == 1:
            self.probes[loop] = _Probe(loop, self.core, number)
        elif probe and number > probe.trip + LONGEST_CYCLE:
            del self.probes[loop]
        return None

    def leave(self, loop: Loop) -> None:
        self.probes.pop(loop, None)
        self._trips.pop(loop, None)
