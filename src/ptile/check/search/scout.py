"""Runs the scalars of an expanded kernel as one generated Python function, which takes readings as it goes.

A *gauge* is the set of values that one expression takes in a launch. There is one for each comparison, remainder,
quotient, wrap, branch and loop. Instructions are looked at only in the first and last trips of a loop. That loses
little, because any other trip is the last one of a smaller launch. Where only running a loop tells its last trip, a
launch is followed twice.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Literal, NamedTuple

from ptile.check.checks import allowance
from ptile.check.endless import instructions_in
from ptile.check.relevance import relevant_steps
from ptile.errors import PtileError
from ptile.ir.analysis import parts_of, steps_in, variables_in
from ptile.ir.expr import SYMBOLS, Op, Value, Var, constant, kind_of
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import IDENTITY, Assign, Body, For, If, Program, Stmt, While, bodies, every
from ptile.ir.scalars import NARROW_INTS, fit
from ptile.ir.steps import ExpandedCall, Reach, Read, Step
from ptile.ir.tensor import ArrayParam
from ptile.reference.core import CoreState
from ptile.reference.scalars import PythonSource
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import SchedulePlan, needs_scheduler

Measure = Literal["order", "equality", "remainder", "quotient", "trips", "truth"]
_INFIX = {name: symbol for name, symbol in SYMBOLS.items() if name not in ("shl", "truediv")}
_REMAINDERS, _QUOTIENTS = ("mod", "truncmod", "umod"), ("floordiv", "truncdiv", "udiv")
_FIRST_TRIPS, _LAST_TRIPS = 4, 2
_BLIND_TRIPS = 24  # that are all looked at, in a loop whose length is not known yet
_MOST_TERMS = 6  # of a condition whose terms are each read again where the others let it decide
_NESTING = 12  # of statements in one function, since Python takes 20 nested loops
_WIDEST_TILE = 32_768  # a smaller bound, as in `min(64, n - i)`, counts as a divisor
_POLLS = 64  # trips of a `while` loop that may be waiting for another core
_OPERATIONS_PER_WORK = 24
_STEP_WORK = 30  # a step on the reference engine takes about as long as so many trips


def is_assertion(message: str) -> bool:
    """Whether an error says that the kernel's own `assert` or `raise` refuses its arguments."""
    return message.startswith(("assert: ", "C++: the assertion "))


class Gauge(NamedTuple):
    """A place at which the scout records values, such as a comparison, a remainder or a loop.

    `key` names it in every version of a kernel.
    """

    key: Hashable
    measure: Measure


class Readings(NamedTuple):
    """The values that the gauges recorded during one launch.

    `steps` counts as the checker does, and `work` is the scout's own, in trips of a loop.
    """

    values: list[set[int]]  # of each gauge
    divisors: set[int]
    steps: int
    work: int
    stopped_by: Hashable | None  # a run-time check that failed
    is_refused: bool
    is_cut_short: bool


class _Stop(Exception):
    """Ends a launch early. Its argument is the failed check's place and message, or None if the launch is too long."""


class _Lengths:
    """The trips of the long loops that end by a condition, by the order in which a launch enters such loops."""

    def __init__(self, known: dict[int, int]) -> None:
        self._known, self.enter = known, count().__next__
        self.found: dict[int, int] = {}

    def recall(self, run: int) -> float:
        return self._known.get(run, math.inf)


def _defined(value: Value) -> Value:
    while isinstance(value, Var) and value.definition is not None:
        value = value.definition
    return value


def _joined(condition: Value) -> tuple[str, Sequence[Value]]:
    """Whether a condition is an "and" or an "or", and of what. One that may stop at its first term is a `select`."""
    if isinstance(condition, Op) and condition.kind == "bool":
        if condition.name in ("and", "or"):
            return condition.name, condition.args
        if condition.name == "select" and condition.args[2] is False:
            return "and", condition.args[:2]
        if condition.name == "select" and condition.args[1] is True:
            return "or", condition.args[::2]
    return "", ()


def _terms(condition: Value) -> tuple[str, list[Value]]:
    """How a condition is joined, and its terms however they are bracketed. It has none if they are too many."""
    pending = [_defined(condition)]
    terms: list[Value] = []
    joint, _ = _joined(pending[0])
    while joint and pending:
        if len(pending) + len(terms) > _MOST_TERMS:
            return joint, []
        own, parts = _joined(term := pending.pop())
        if own == joint:
            pending += map(_defined, parts)
        else:
            terms.append(term)
    return joint, terms


class _SourceWriter:
    """Writes the source of the Python function that runs the scalar code of one kind of core."""

    def __init__(self, scout: Scout, program: Program) -> None:
        self._scout, self._source = scout, PythonSource(_INFIX, IDENTITY)
        self.scope = self._source.scope
        self.scope |= {"Stop": _Stop, "fit": fit, "Failure": (PtileError, ArithmeticError, IndexError)}
        self._functions: list[list[str]] = [[]]
        self._lines, self._depth = self._functions[0], 2
        self._full = "True"  # the variable that says whether this trip is one whose instructions are looked at
        self._read: set[str] = set()  # the expressions that a gauge already reads on the way to this point
        self._body(program.body)

    def text(self) -> str:
        names = ", ".join(self._source.variables.values())
        lines = ["def follow(get, adders, divisor, execute, lengths, meter, most):"]
        lines += [f" g{k} = adders[{k}]" for k in range(len(self._scout.gauges))]
        lines += self._source.loads()
        lines += [" steps, work = meter"]
        for number, body in list(enumerate(self._functions))[1:]:
            lines += [f" def part{number}(full):", f"  nonlocal steps, work, {names}", *body]
        return "\n".join([*lines, " try:", *self._functions[0], " finally:", "  meter[:] = steps, work"])

    def _line(self, text: str) -> None:
        self._lines.append(" " * self._depth + text)

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(head)
        self._depth, read = self._depth + 1, set(self._read)
        self._line("pass")
        yield
        self._depth, self._read = self._depth - 1, read

    # Gauges

    def _gauge(self, stmt: Stmt, measure: Measure, source: str) -> str:
        return f"g{self._scout.add_gauge(stmt, measure)}({source})"

    def _measures(self, op: Op) -> Iterator[tuple[Measure, str]]:
        if any(kind_of(arg) == "float" for arg in op.args) or op.name in ("add", "sub", "mul"):
            return
        name, a, b, known = op.name, self._source(op.args[0]), self._source(op.args[-1]), constant(op.args[-1])
        if name in ("lt", "le", "min", "max", "eq", "ne"):
            yield "equality" if name in ("eq", "ne") else "order", f"{a} - {b}"
        elif name in NARROW_INTS:
            yield "quotient", f"{a} >> {NARROW_INTS[name] - 1}"  # it may be read as signed or as unsigned
        elif name in (*_REMAINDERS, *_QUOTIENTS, "shr", "ushr") or (name == "and" and op.kind == "int" and known):
            divisor = {"and": f"(1 << {b}.bit_length())", "shr": f"(1 << ({b} & 63))"}.get(name.lstrip("u"), b)
            yield "remainder", f"{a} & {b}" if name == "and" else f"{a} % {divisor}"
            yield "quotient", f"divisor({divisor}) or {a} // {divisor}"
        elif name == "select":
            yield "truth", a

    def _observe(self, stmt: Stmt, node: object, but: Measure | None = None) -> None:
        """Reads the gauges of the operations in a node. One may fail where the kernel would not have computed it."""
        for op in {part: None for part in parts_of(node) if isinstance(part, Op)}:
            found = [pair for pair in self._measures(op) if pair[0] != but and pair[1] not in self._read]
            if found:
                self._read.update(source for _, source in found)
                self._line(f"try: {'; '.join(self._gauge(stmt, *pair) for pair in found)}")
                self._line("except Failure: pass")
            if op.name == "min" or (op.name in ("lt", "le") and not isinstance(stmt, ExpandedCall)):
                self._scout.constants.update(arg for arg in op.args if isinstance(arg, int) and arg <= _WIDEST_TILE)

    def _observe_terms(self, stmt: Stmt, condition: Value) -> None:
        """Reads each term of `a and b` again, but only where the others hold, so that a launch can be led to all."""
        joint, terms = _terms(condition)
        negation = "not " * (joint == "or")
        for k, term in enumerate(terms):
            others = " and ".join(negation + self._source(other) for other in terms[:k] + terms[k + 1 :])
            with self._block("try:"), self._block(f"if {others}:"):
                self._read = set()
                self._observe(stmt, term)
            self._line("except Failure: pass")

    # Statements

    def _body(self, body: Body) -> None:
        if self._depth > _NESTING:
            self._line(f"part{len(self._functions)}({self._full})")
            outer, self._lines, self._depth, self._full = (self._lines, self._depth, self._full), [], 2, "full"
            self._functions.append(self._lines)
            self._body(body)
            self._lines, self._depth, self._full = outer
            return
        self._line("pass")
        for stmt in body:
            if isinstance(stmt, ExpandedCall):
                self._instruction(stmt)
            elif isinstance(stmt, Assign):
                self._observe(stmt, stmt.values)
                values = (f"fit({self._source(v)})" if _multiplies(v) else self._source(v) for v in stmt.values)
                self._line(f"{', '.join(map(self._source, stmt.targets))} = {', '.join(values)}")
                if any(target.definition is None for target in stmt.targets):
                    self._read = set()
            elif isinstance(stmt, If):
                self._branch(stmt)
            elif isinstance(stmt, For | While):
                self._loop(stmt)

    def _instruction(self, stmt: ExpandedCall) -> None:
        executed = [step for step in stmt.steps if step in self._scout.executed]
        is_guard = any(is_assertion(check.message) for check in stmt.checks)
        if not (executed or stmt.checks or next(parts_of(stmt.steps), None) is not None):
            return
        with self._block(f"if {bool(executed) or is_guard or self._full}:"):
            self._observe(stmt, stmt.steps)
            self._observe(stmt, tuple(check.condition for check in stmt.checks), None if is_guard else "order")
            for check in stmt.checks:
                failure = self._source.bind((stmt.location, check.message))
                self._line(f"if not {self._source(check.condition)}: raise Stop({failure})")
            for step in executed:
                known = ", ".join(f"{self._source.bind(var)}: {self._source(var)}" for var in set(variables_in(step)))
                result = self._source(step.target) if isinstance(step, Read) else "_"
                self._line(f"{result} = execute({self._source.bind(step)}, {{{known}}}); work += {_STEP_WORK}")

    def _branch(self, stmt: If) -> None:
        self._observe(stmt, stmt.condition)
        self._observe_terms(stmt, stmt.condition)
        gauge = self._scout.add_gauge(stmt, "truth")
        for head, taken, body in ((f"if {self._source(stmt.condition)}:", 1, stmt.body), ("else:", 0, stmt.orelse)):
            with self._block(head):
                self._line(f"g{gauge}({taken})")
                self._body(body)

    def _loop(self, stmt: For | While) -> None:
        outer, trip, full, length = self._full, f"trip{self._depth}", f"full{self._depth}", f"length{self._depth}"
        cost = 1 + instructions_in(stmt.body) + instructions_in(getattr(stmt, "head", ()))
        extra = sum(map(_operations, bodies(stmt))) // _OPERATIONS_PER_WORK
        self._line(f"{trip} = 0")
        if isinstance(stmt, For):
            start, stop, step = bounds = [self._source(value) for value in (stmt.start, stmt.stop, stmt.step)]
            self._observe(stmt, (stmt.start, stmt.stop, stmt.step))
            self._line(self._gauge(stmt, "remainder", f"divisor({step}) or ({stop} - {start}) % {step}"))
            self._line(f"{length} = len(indices := range({', '.join(bounds)}))")
            head = f"for {self._source(stmt.var)} in indices:"
        else:
            head = "while True:" if self._scout.is_exact else f"while {trip} < {_POLLS}:"
        first = _FIRST_TRIPS
        if is_open := isinstance(stmt, While) or stmt.until is not False:
            self._line(f"{length} = lengths.recall(run{self._depth} := lengths.enter())")
            first = _BLIND_TRIPS
        with self._block(head):
            self._line(f"{full} = {outer} and ({trip} < {first} or {trip} >= {length} - {_LAST_TRIPS})")
            self._line(f"steps += {cost}; work += {cost + 3 * extra} if {full} else {1 + extra}")
            self._line("if work > most: raise Stop(None)")
            self._full, self._read = full, set()
            if isinstance(stmt, While):
                self._body(stmt.head)
                self._leave_if(stmt, stmt.condition, "not")
            self._line(f"{trip} += 1")
            self._body(stmt.body)
            if isinstance(stmt, For) and stmt.until is not False:
                self._leave_if(stmt, stmt.until, "")
        self._full = outer
        self._line(self._gauge(stmt, "trips", trip))
        if is_open:
            self._line(f"if {outer} and {trip} > {_BLIND_TRIPS}: lengths.found[run{self._depth}] = {trip}")

    def _leave_if(self, stmt: Stmt, condition: Value, negation: str) -> None:
        self._observe(stmt, condition)
        self._line(f"if {negation} {self._source(condition)}: break")


def _operations(body: Body) -> int:
    """How many a body's assignments and branches have outside its loops."""
    own = sum(isinstance(part, Op) for stmt in body if isinstance(stmt, Assign | If) for part in parts_of(stmt))
    return own + sum(_operations(inner) for stmt in body if isinstance(stmt, If) for inner in bodies(stmt))


def _multiplies(value: Value) -> bool:
    """Whether it could make a variable grow without bound, unless overflow is tested for."""
    products = (part for part in parts_of(value) if isinstance(part, Op) and part.name == "mul")
    return any(not any(isinstance(arg, int) for arg in product.args) for product in products)


class Scout:
    """Runs only the scalar code of an expanded kernel's launches, one core at a time, and takes readings.

    It never writes to an argument. `calls` are the kernel's, and `allowance` is what the observer has for its checks.
    `seats` is the number of a block's cores if they take turns, and otherwise 0.

    Steps are run only where a scalar depends on them. Unless `is_exact`, some scalar depends on a store to global
    memory or on another core, so the readings are a guess.
    """

    def __init__(self, lowered: tuple[Program, ...]) -> None:
        self._plan = SchedulePlan(lowered)
        self.calls, self.allowance = list(every(ExpandedCall, *lowered)), allowance(lowered)
        self.seats = len(self._plan.cores(0)) * needs_scheduler(lowered)
        self.gauges: list[Gauge] = []
        self.constants: set[int] = set()
        self._ordinals: dict[Hashable, int] = {}
        self.executed: set[Step] = set()
        self.is_exact = True
        if any(isinstance(step, Read) for step in steps_in(*lowered)):
            self._choose_steps(lowered)
        self._functions = {program.core: self._compiled(program) for program in lowered}

    def _choose_steps(self, lowered: tuple[Program, ...]) -> None:
        arrays = [param for param in lowered[0].params if isinstance(param, ArrayParam)]
        relevant = relevant_steps(lowered, {param: param for param in arrays})
        data = {step for step in relevant if step.writes or isinstance(step, Read | Indexed)}
        self.executed = {step for step in data if not any(access.space in arrays for access in step.writes)}
        on_chip = any(isinstance(access.space, str) for step in data for access in step.reads)
        self.is_exact = self.executed == data and not (on_chip and len(lowered) > 1)
        self.executed |= {step for step in relevant if on_chip and isinstance(step, Reach)}

    def add_gauge(self, stmt: Stmt, measure: Measure) -> int:
        ordinal = self._ordinals[stmt.location, measure] = self._ordinals.get((stmt.location, measure), 0) + 1
        self.gauges.append(Gauge((stmt.location, measure, ordinal), measure))
        return len(self.gauges) - 1

    def _compiled(self, program: Program) -> Callable[..., None]:
        writer = _SourceWriter(self, program)
        exec(writer.text(), writer.scope)
        function: Callable[..., None] = writer.scope["follow"]
        return function

    def follow(self, launch: Launch, most: int) -> Readings:
        """Runs the launch until it ends, fails a check, or has done the `most` work."""
        readings = self._follow(launch, most, lengths := _Lengths({}))
        if not lengths.found:
            return readings
        again = self._follow(launch, most, _Lengths(lengths.found))
        return again._replace(work=readings.work + again.work)

    def _follow(self, launch: Launch, most: int, lengths: _Lengths) -> Readings:
        values: list[set[int]] = [set() for _ in self.gauges]
        adders, divisors, meter = [found.add for found in values], set(self.constants), [0, 0]
        given, arrays = launch.variables(), launch.arrays()
        stop: Any = ()

        def execute(step: Step, variables: dict[Var, Any]) -> Any:
            with suppress(PtileError):
                CoreState(variables, buffers, arrays).execute(step)
            return variables.get(step.target, 0) if isinstance(step, Read) else None

        try:
            for block in range(launch.blocks):
                memories = self._plan.buffers() if self.executed else []
                for core in self._plan.cores(block):
                    buffers: Any = memories and memories[core.number]
                    given |= launch.identity(block, core.subblock, core.subblocks)
                    self._functions[core.kind](given.get, adders, divisors.add, execute, lengths, meter, most)
                    meter[:] = meter[0] + _STEP_WORK, meter[1] + 2
                if meter[1] > most:
                    raise _Stop(None)
        except _Stop as stopped:
            (stop,) = stopped.args
        except (PtileError, ArithmeticError, IndexError, ValueError):
            stop = None, "arithmetic"
        is_refused = bool(stop) and self.is_exact and is_assertion(stop[1])
        return Readings(values, divisors, meter[0], meter[1], stop or None, is_refused, stop is None)
