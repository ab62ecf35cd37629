"""Turns a program into one that logs its accesses and flags, and computes only what an index or a branch depends on."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ptile.check.accesses import Site, sites_of
from ptile.check.endless import Loop, loops_of
from ptile.check.fast import structs
from ptile.check.fast.templates import StepTemplate
from ptile.check.fifos import ring_of
from ptile.check.pipes import NUMBERS
from ptile.check.relevance import relevant_steps
from ptile.check.wait_loops import wait_loops
from ptile.ir import indexed_steps, steps
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Value, Var, any_of, cast
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import BLOCK_IDX, Assign, Body, Call, For, If, Program, Stmt, While, bodies, walk, with_bodies
from ptile.ir.steps import Await, ExpandedCall, Flush, Mode, Order, Reach, Read, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.isa.control.sync import BUFFER_TOKENS
from ptile.machine.enums import Phase, Pipe, TileType
from ptile.machine.targets import EVENT_IDS, SECOND_VEC
from ptile.native.tuning.steps import Log
from ptile.runtime.scheduler import steps_of

# All that the judge understands. A step of another kind, or with a further field, sends its kernel to the observer.
_KNOWN_STEPS: dict[type[Step], str] = {
    steps.Map: "dst value atomic cached",
    steps.Reduce: "dst fold axis length value result",
    steps.Matmul: "dst a b depth most start",
    steps.Read: "target value",
    steps.Scratch: "area",
    steps.AvoidGaps: "area sound",
    steps.AvoidOverlap: "area sound by_row",
    steps.Reach: "space end",
    steps.Order: "action pipes id when amid flushes",
    steps.Flush: "array byte",
    steps.Signal: "audience pipe id when credit",
    steps.Await: "from_peer pipe id when",
    indexed_steps.Verify: "shape index limit message fix",
    indexed_steps.Gather: "table shape row col dst otherwise",
    indexed_steps.Scatter: "table shape row col value combine atomic cached",
    indexed_steps.Pack: "table shape keep value",
    indexed_steps.Sort: "dst key value",
    indexed_steps.Merge: "dst lists key stops_early taken",
}
_KNOWN_PIPES = (Pipe.S, Pipe.V, Pipe.M, Pipe.MTE1, Pipe.MTE2, Pipe.MTE3, Pipe.FIX)
_ACTIONS = {"set": structs.SET, "wait": structs.WAIT, "handshake": structs.SHAKE, "barrier": structs.BARRIER}
_ACTIONS |= {"get_buf": structs.GET, "rls_buf": structs.RELEASE}
MODES: dict[Mode, int] = {"read": structs.READ, "write": structs.WRITE, "add": structs.ADD, "line": structs.LINE}

CURSOR, LOG_END, STEPS, BUDGET = Var("cursor"), Var("log_end"), Var("steps"), Var("budget")


class Doubt(Exception):
    """The compiled checker cannot vouch for the launch. The argument says why not."""


def pipe_number(pipe: Pipe) -> int:
    if pipe not in _KNOWN_PIPES:
        raise Doubt(f"the kernel uses the pipe {pipe}")
    return NUMBERS[pipe]


def _require_known(issue: ExpandedCall, step: Any) -> None:
    known = _KNOWN_STEPS.get(type(step)) == " ".join(each.name for each in fields(step))
    if not (known and all(mode in MODES for _, mode in step.accesses()) and getattr(step, "action", "set") in _ACTIONS):
        raise Doubt(f"the kernel uses {issue.call.op}")


@dataclass(frozen=True, eq=False)
class Pause(Step):
    """Stops for Python to read the log. It has the loops around it with their counts of `trips`, or the next `step`."""

    trips: tuple[tuple[Loop, Var], ...] = ()
    step: Step | None = None


@dataclass
class LogSource:
    """What Python knows of a `structs.Source`, which has the `fields`."""

    fields: dict[str, int]
    site: Site | None = None
    step: Step | None = None
    template: StepTemplate | None = field(default=None, repr=False)


class LoggingPrograms:
    """A kernel's programs, rewritten so that each step logs its shapes and addresses.

    `memories` is equal for arguments that overlap, and nothing writes those that are `constant`.

    `bodies` has a variable for each body, which is set once that runs. `spaces` has the buffers and then the arguments.
    """

    def __init__(
        self, lowered: tuple[Program, ...], memories: Mapping[ArrayParam, Hashable], constant: frozenset[ArrayParam]
    ) -> None:
        self.sites = {site.stmt: site for program in lowered for site in sites_of(program, program.body)}
        for issue in (stmt for stmt in self.sites if isinstance(stmt, ExpandedCall)):
            for step in issue.steps:
                _require_known(issue, step)
        if any(any(wait_loops(program, constant)) for program in lowered):
            raise Doubt("the kernel polls global memory")
        self._constant, self.relevant = constant, relevant_steps(lowered, memories)
        self._unknown = _not_computed(lowered, self.relevant)
        used = {access.space for step in steps_of(lowered) for access, _ in step.accesses()}
        self.buffers = sorted({TileType.Vec, SECOND_VEC, *(space for space in used if isinstance(space, str))})
        self.spaces = {space: number for number, space in enumerate([*self.buffers, *memories])}
        computed = (step for step in steps_of(lowered) if step in self.relevant or isinstance(step, Indexed))
        self._uses_buffers = any(isinstance(access.space, str) for step in computed for access, _ in step.accesses())
        self.sources: list[LogSource] = []
        self.places: dict[str, int] = {}
        self.rings: dict[Hashable, int] = {}
        self.signalling: dict[Step, Site] = {}
        self.bodies: dict[Var, Body] = {}
        self._flags: dict[tuple[Pipe, ...], int] = {}
        self._loops = loops_of(tuple(stmt for program in lowered for stmt in program.body))
        self._trips = {loop: Var("trips") for loop in self._loops}
        self.programs = tuple(map(self._program, lowered))

    @property
    def flag_count(self) -> int:
        return BUFFER_TOKENS + EVENT_IDS * len(self._flags)

    def _program(self, program: Program) -> Program:
        begin = _added(self._log(LogSource({"kind": structs.BEGIN}), BLOCK_IDX))
        end = _added(self._log(LogSource({"kind": structs.END})))
        body = _assign(STEPS, 0), begin, *self._body(program.body), end, _pause_if(CURSOR > LOG_END, Pause())
        return replace(program, body=body)

    def _body(self, body: Body) -> Body:
        if not body:
            return ()
        self.bodies[ran := Var("ran")] = body
        return _assign(ran, 1), *(new for stmt in body for new in self._statement(stmt))

    def _statement(self, stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, ExpandedCall):
            first = len(self.sources)
            yield replace(stmt, steps=tuple(self._steps(stmt)))
            for source in self.sources[first : first + 1]:
                source.fields["opens"] = True
        elif isinstance(stmt, For | While):
            *head, body = map(self._body, bodies(stmt))
            (nest, cost), trips = self._loops[stmt], self._trips[stmt]
            count = Assign((trips, STEPS), (trips + 1, STEPS + cost), location=None)
            pause = _pause_if(any_of(CURSOR > LOG_END, STEPS > BUDGET), Pause(tuple((k, self._trips[k]) for k in nest)))
            yield _assign(trips, 0)
            yield with_bodies(stmt, [*head, (*body, count, pause)])
        else:
            assert isinstance(stmt, Assign | If)
            yield with_bodies(stmt, map(self._body, bodies(stmt)))

    def _log(self, source: LogSource, *values: Value) -> Log:
        source.fields["length"] = len(values)
        self.sources.append(source)
        return Log(CURSOR, (len(self.sources) - 1, *(cast(value, "int") for value in values)))

    def _steps(self, issue: ExpandedCall) -> Iterator[Step]:
        yield from self._opening(issue)
        for step in issue.steps:
            if isinstance(step, Signal | Await):
                pipe_number(step.pipe)
                self.signalling[step] = self.sites[issue]
                yield step
                continue
            yield from self._records(issue, step)
            is_idle = isinstance(step, Order | Flush) or (isinstance(step, Reach) and not self._uses_buffers)
            if step in self.relevant and not is_idle:
                yield step

    def _opening(self, issue: ExpandedCall) -> Iterator[Step]:
        """The records that come before an instruction's steps."""
        site = self.sites[issue]
        if site.fifo and site.name in ("tpush", "tpop"):
            ring = self.rings.setdefault(ring_of(site), len(self.rings) + 1)
            yield self._log(LogSource({"kind": structs.ITEM, "ring": ring}))

    def _records(self, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        if isinstance(step, Order):
            yield self._log(LogSource(self._order(step)), step.when, step.id)
        elif not isinstance(step, Flush):
            yield from self._work(self.sites[issue], issue, step)
        elif step.array is None:
            yield self._log(LogSource({"kind": structs.FLUSH_ALL}))
        elif step.array not in self._constant:
            yield self._log(LogSource({"kind": structs.FLUSH_LINE}), self.spaces[step.array], step.byte)

    def _order(self, step: Order) -> dict[str, int]:
        if step.action == "barrier" and step.pipes[0] is Pipe.ALL:
            return {"kind": structs.DRAIN}
        kind = structs.FENCE if step.flushes else structs.COLLIDE if step.amid else _ACTIONS[step.action]
        known = {"kind": kind, "pipe": pipe_number(step.pipes[0]), "second_pipe": pipe_number(step.pipes[-1])}
        if len(step.pipes) == 1:
            return known | {"ids": BUFFER_TOKENS}
        pair = self._flags.setdefault(step.pipes, len(self._flags))
        return known | {"first_flag": BUFFER_TOKENS + EVENT_IDS * pair, "ids": EVENT_IDS}

    def _work(self, site: Site, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        if all(access.space in self._constant for access, _ in step.accesses()):
            return
        template = StepTemplate(step, self._constant, self._unknown)
        access, mode = template.operands[0]
        cached = isinstance(access.space, ArrayParam) and (isinstance(step, Read) or mode == "line")
        if issue.pipe is not Pipe.S or template.depends_on_data if cached else "line" in step.write_modes:
            raise Doubt(f"{site.name} goes through the scalar unit's cache")
        known = {
            "kind": structs.WORK,
            "pipe": pipe_number(issue.pipe),
            "key_length": -1 if template.depends_on_data else template.key_length,
            "place": self.places.setdefault(site.key, len(self.places)),
            "phased": site.phase is not None,
            "final": site.phase == Phase.Final,
            "cached": cached,
        }
        yield self._log(LogSource(known, site, step, template), *template.values)
        if template.depends_on_data:
            yield Pause(step=step)


def _assign(variable: Var, value: int) -> Assign:
    return Assign((variable,), (value,), location=None)


def _added(step: Step) -> ExpandedCall:
    return ExpandedCall(Call("", 0, {}, location=None), Pipe.S, (), (step,), location=None)


def _pause_if(condition: Value, pause: Pause) -> If:
    return If(condition, (_added(pause),), location=None)


def _not_computed(lowered: tuple[Program, ...], relevant: set[Step]) -> set[Var]:
    """The variables that come from memory by a step that is skipped."""
    unknown = {step.target for step in steps_of(lowered) if isinstance(step, Read) and step not in relevant}
    assigns = [stmt for program in lowered for stmt in walk(program.body) if isinstance(stmt, Assign)]
    pairs = [
        (target, set(variables_in(value)))
        for stmt in assigns
        if unknown
        for target, value in zip(stmt.targets, stmt.values)
    ]
    while more := {target for target, sources in pairs if target not in unknown and sources & unknown}:
        unknown |= more
    return unknown
