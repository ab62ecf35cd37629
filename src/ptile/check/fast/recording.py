"""Turns a program into one that logs its work and its flags, and computes only what an index or a branch depends on."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from ptile.check.endless import LONGEST_CYCLE, Loop, loops_of
from ptile.check.fast import structs
from ptile.check.pipes import NUMBERS
from ptile.check.relevance import relevant_steps
from ptile.check.wait_loops import wait_loops
from ptile.ir import indexed_steps, ranks, steps
from ptile.ir.analysis import steps_in
from ptile.ir.expr import Value, Var, all_of, any_of, cast
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import BLOCK_IDX, Assign, Body, Call, For, If, Program, Stmt, While, bodies, every, with_bodies
from ptile.ir.steps import ExpandedCall, Flush, Mode, Order, Reach, Step
from ptile.ir.tensor import ArrayParam
from ptile.isa.control.sync import BUFFER_TOKENS
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import EVENT_IDS, SECOND_VEC
from ptile.native.tuning.steps import Log
from ptile.runtime.scheduler import may_poll

# All that the judge understands. A step of another kind, or with a further field, sends its kernel to the observer.
_KNOWN_STEPS: dict[type[Step], str] = {
    steps.Map: "dst value atomic",
    steps.Reduce: "dst fold axis length value result",
    steps.Matmul: "dst a b depth most start",
    steps.Read: "target value",
    steps.Scratch: "area",
    steps.Host: "function outputs inputs scalars",
    steps.AvoidGaps: "area sound",
    steps.AvoidOverlap: "area sound by_row",
    steps.Reach: "space end",
    steps.Order: "action pipes id when amid flushes",
    steps.Flush: "array byte",
    steps.Signal: "audience pipe id when credit",
    steps.Await: "from_peer pipe id when",
    ranks.Stage: "pipe loaded tiles",
    ranks.Deliver: "pipe dst parts combine atomic event",
    ranks.AwaitCopies: "pipe event",
    ranks.Notify: "pipe word value adds target",
    ranks.Poll: "from_peer pipe id when words comparison value target",
    indexed_steps.Verify: "shape index limit message fix",
    indexed_steps.Gather: "table shape row col dst otherwise",
    indexed_steps.Scatter: "table shape row col value combine atomic",
    indexed_steps.Pack: "table shape keep value",
    indexed_steps.Sort: "dst key value",
    indexed_steps.Merge: "dst lists key stops_early taken",
}
_ACTIONS = {"set": structs.SET, "wait": structs.WAIT, "handshake": structs.SHAKE, "barrier": structs.BARRIER}
_ACTIONS |= {"get_buf": structs.GET, "rls_buf": structs.RELEASE}
MODES: dict[Mode, int] = {"read": structs.READ, "write": structs.WRITE, "add": structs.ADD, "line": structs.LINE}

FIRST_LOOK, LOOK_PERIOD = 1 << 10, 1 << 20  # trips
CURSOR, LOG_END, STEPS, BUDGET = Var("cursor"), Var("log_end"), Var("steps"), Var("budget")


class Doubt(Exception):
    """The compiled checker cannot judge the launch. The argument says why not."""


def _require_known(issue: ExpandedCall, step: Any) -> None:
    known = _KNOWN_STEPS.get(type(step)) == " ".join(each.name for each in fields(step))
    known &= all(mode in MODES for _, mode in step.accesses()) and not getattr(step, "outputs", ())
    if not (known and getattr(step, "action", "set") in _ACTIONS):
        raise Doubt(f"the kernel uses {issue.call.op}")


def require_known(lowered: tuple[Program, ...]) -> None:
    """Raises a `Doubt` if only the interpreter can follow the kernel."""
    for issue in every(ExpandedCall, *lowered):
        for step in issue.steps:
            _require_known(issue, step)


def waits_in_memory(lowered: tuple[Program, ...], unwritten: frozenset[ArrayParam]) -> bool:
    """Whether a kernel polls global memory, or communicates. It writes none of the `unwritten` arguments."""
    communicates = any(isinstance(step, ranks.Communication | ranks.Poll) for step in steps_in(*lowered))
    return communicates or any(any(wait_loops(program, unwritten)) for program in lowered)


class Cue(Step):
    """Stops for a guide: in place of a step, before or after a loop, after a trip of it, or at the program's end."""

    kind: Literal["step", "enter", "leave", "trip", "end"]
    stmt: Stmt | None = None
    step: Step | None = None
    trips: Var | None = None


class Pause(Step):
    """Stops for the log to be read. It has the loops around it with their counts of `trips`, or the next `step`.

    At the end of a trip that may have polled global memory, the core `makes_way` for others. Now and then a `while`
    loop stops in some trips that follow one another, so that its state can be `probed` for a repeat.
    """

    trips: tuple[tuple[Loop, Var], ...] = ()
    step: Step | None = None
    makes_way: bool = False
    probed: tuple[While, Var] | None = None


@dataclass
class LogSource:
    """What Python knows of a `structs.RecordSite`, which has the `fields`. A record shows that `covers` have run.

    A record of undefined scalars has the statement that they would have `steered`.
    """

    fields: dict[str, int]
    issue: ExpandedCall | None = None
    step: Step | None = None
    steered: Stmt | None = None
    covers: list[Stmt] = field(default_factory=list)


class LoggingPrograms:
    """A kernel's programs, rewritten to write records. A subclass chooses what to log of each statement.

    `memories` is equal for arguments that overlap.

    `spaces` numbers the buffers and then the arguments. The steps that are `computed` stay in the programs.
    """

    def __init__(
        self,
        lowered: tuple[Program, ...],
        memories: Mapping[ArrayParam, Hashable],
        watched: Collection[Step] = (),
    ) -> None:
        statements = tuple(stmt for program in lowered for stmt in program.body)
        self.computed = relevant_steps(lowered, memories, watched)
        used = {access.space for step in steps_in(*lowered) for access, _ in step.accesses()}
        self.buffers = sorted({TileType.Vec, SECOND_VEC, *(space for space in used if isinstance(space, str))})
        self.spaces = {space: number for number, space in enumerate([*self.buffers, *memories])}
        needed = (step for step in steps_in(*lowered) if step in self.computed or isinstance(step, Indexed))
        self._uses_buffers = any(isinstance(access.space, str) for step in needed for access, _ in step.accesses())
        self.sources: list[LogSource] = []
        self.flags: dict[tuple[Pipe, ...], int] = {}  # the number of the flag with id 0 between two pipes
        self._loops = loops_of(statements)
        self._trips = {loop: Var("trips") for loop in self._loops}
        self._lowered = lowered

    def rewritten(self) -> tuple[Program, ...]:
        return tuple(map(self._program, self._lowered))

    def _program(self, program: Program) -> Program:
        begin = added(self._log(LogSource({"kind": structs.BEGIN}), BLOCK_IDX))
        return replace(program, body=(_assign(STEPS, 0), begin, *self._body(program.body, None), *self._ending()))

    def _ending(self) -> Body:
        return added(self._log(LogSource({"kind": structs.END}))), stop_if(CURSOR > LOG_END, Pause())

    def _body(self, body: Body, owner: Stmt | None) -> Body:
        return tuple(new for stmt in body for new in self._statement(stmt))

    def _statement(self, stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, ExpandedCall):
            yield from self._instruction(stmt)
        elif isinstance(stmt, For | While):
            *head, body = (self._body(each, stmt) for each in bodies(stmt))
            (nest, cost), trips = self._loops[stmt], self._trips[stmt]
            count = Assign((trips, STEPS), (trips + 1, STEPS + cost), location=None)
            pause = Pause(tuple((loop, self._trips[loop]) for loop in nest))
            yield _assign(trips, 0)
            yield with_bodies(stmt, [*head, (*body, count, *self._after_trip(stmt, trips, pause))])
        else:
            assert isinstance(stmt, Assign | If)
            yield with_bodies(stmt, [self._body(each, stmt) for each in bodies(stmt)])

    def _after_trip(self, loop: Loop, trips: Var, pause: Pause) -> Iterator[Stmt]:
        if isinstance(loop, While):
            is_probed = all_of(trips % LOOK_PERIOD >= FIRST_LOOK, trips % LOOK_PERIOD <= FIRST_LOOK + LONGEST_CYCLE)
            yield stop_if(is_probed, Pause(probed=(loop, trips)))
        yield added(replace(pause, makes_way=True)) if may_poll(loop) else self._when_due(pause)

    @staticmethod
    def _when_due(pause: Pause) -> Stmt:
        return stop_if(any_of(CURSOR > LOG_END, STEPS > BUDGET), pause)

    def _log(self, source: LogSource, *values: Value) -> Log:
        source.fields.update(number=len(self.sources), length=len(values))
        self.sources.append(source)
        return Log(CURSOR, (len(self.sources) - 1, *(cast(value, "int") for value in values)))

    def _instruction(self, issue: ExpandedCall) -> Iterator[Stmt]:
        yield replace(issue, steps=tuple(self._steps(issue)))

    def _steps(self, issue: ExpandedCall) -> Iterator[Step]:
        return (new for step in issue.steps for new in self._step(issue, step))

    def _step(self, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        yield from self._records(issue, step)
        is_idle = isinstance(step, Order | Flush | ranks.Stage) or (isinstance(step, Reach) and not self._uses_buffers)
        if step in self.computed and not is_idle:
            yield step

    def _records(self, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        raise NotImplementedError

    def _order(self, step: Order) -> dict[str, int]:
        if step.action == "barrier" and step.pipes[0] is Pipe.ALL:
            return {"kind": structs.DRAIN}
        kind = structs.FENCE if step.flushes else structs.COLLIDE if step.amid else _ACTIONS[step.action]
        known = {"kind": kind, "pipe": NUMBERS[step.pipes[0]], "second_pipe": NUMBERS[step.pipes[-1]]}
        if len(step.pipes) == 1:
            return known | {"ids": BUFFER_TOKENS}
        first = self.flags.setdefault(step.pipes, BUFFER_TOKENS + EVENT_IDS * len(self.flags))
        return known | {"first_flag": first, "ids": EVENT_IDS}


def _assign(variable: Var, value: int) -> Assign:
    return Assign((variable,), (value,), location=None)


def added(step: Step) -> ExpandedCall:
    return ExpandedCall(Call("", 0, {}, location=None), Pipe.S, (), (step,), location=None)


def stop_if(condition: Value, stop: Pause | Cue) -> If:
    return If(condition, (added(stop),), location=None)
