"""What rewritten code calls. With compile-time operands, each method does what the Python that it replaces would."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from ptile.analysis.differences import difference
from ptile.ir.builder import Builder
from ptile.ir.expr import Expr, Op, Value, Var, cast
from ptile.ir.fifo import Fifo
from ptile.ir.program import For, Stmt, While
from ptile.ir.scalars import fit
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor
from ptile.isa.control.scalar import check_that
from ptile.python import catching
from ptile.python.builtins import Range, RunTimeIndexed, comparisons, opposite
from ptile.python.calls import Calls
from ptile.python.loops import LoopTracer
from ptile.python.merge import UNSET, Cells
from ptile.python.messages import PRINT_NOTE, Message, is_reporter, reporting
from ptile.python.regions import BREAK, CONTINUE, DONE, GONE, NEXT, RETURN, Jump, Statements, Tracer
from ptile.python.snapshot import Snapshot
from ptile.python.stand_ins import holds_run_time_value
from ptile.python.state import attributes_of

_COMPILE_TIME_ITERATIONS = 4096  # of all `while` loops together; further ones happen at run time

Names = Callable[[], Any]  # a lambda that mentions some variables


class _Emits(BaseException):
    """A `while` iteration that was tried at compile time does something at run time."""


class TentativeBuilder(Builder):
    """A builder that, while `tentative` is set, stops at the first statement.

    A loop can thus be tried as plain Python.
    """

    tentative = False
    difference = staticmethod(difference)

    def emit(self, stmt: Stmt) -> None:
        if self.tentative:
            self.count += 1
            raise _Emits
        super().emit(stmt)


def _unless(kind: int, jump: Jump | None) -> Jump | None:
    """A jump that goes on past the end of the block that takes those of `kind`."""
    return None if jump is None or jump.among or jump.kind == kind else jump


def _has_no_value_yet(value: Any) -> bool:
    return isinstance(value, Expr | Message) or (isinstance(value, Tile) and str(value) == repr(value))


def _as_text(value: Any) -> Any:
    """A log may keep its arguments, and format them after the trace."""
    return str(value) if isinstance(value, Message) else value


class Control:
    """One is made for each trace."""

    BREAK, CONTINUE = Jump(BREAK), Jump(CONTINUE)
    opposite = staticmethod(opposite)

    def __init__(self, builder: TentativeBuilder, parameters: Sequence[Any]) -> None:
        self.builder, self.tracer = builder, Tracer(builder)
        self.calls = Calls(self.tracer, self, parameters)
        self.callee = builder.callee = self.calls.callee
        self.verify = self.tracer.verify
        self.trying, self.entered = partial(catching.trying, self.tracer), partial(catching.Entered, self.tracer)
        self._loops, self._comparisons = LoopTracer(self.tracer), comparisons(self.tracer)
        self._no_cells = self.tracer.cells(lambda: None)
        self._iterations_left = _COMPILE_TIME_ITERATIONS

    # Data

    def indexable(self, items: Any) -> Any:
        if RunTimeIndexed.takes(items):
            return RunTimeIndexed(items, self.tracer)
        return items

    def class_of(self, value: Any) -> Any:
        return self.callee(type)(value) if isinstance(value, Expr | Range) else value.__class__

    def subject(self, value: Any, types: list[type]) -> Any:
        """What a `match` tests, whose patterns name these types. Its other tests refuse a run-time value themselves."""
        numeric = any(issubclass(number, kind) for number in (bool, float) for kind in types)
        if numeric and holds_run_time_value([value]):
            self.refuse("a `match` on the type or truth of a value that is known only at run time", "use `if`")
        return value

    def refuse(self, what: str, fix: str) -> NoReturn:
        self.tracer.refuse(f"a kernel cannot have {what}", fix)

    def held(self, value: Any) -> Any:
        return self.builder.hold(value) if isinstance(value, Op) else value

    def name_attribute(self, owner: Any, name: str) -> None:
        """It looks in the object's own dictionary, so that no property is run."""
        if isinstance(value := attributes_of(owner).get(name), Tile | TileTensor | Fifo):
            self.named(value, name)

    def _name_tile(self, tile: Tile, name: str) -> None:
        place = self.builder.locate()
        self.builder.name_tile(tile, name, len([*place.chain()]) if place else 0)

    def named(self, value: Any, name: str) -> Any:
        """Gives a value the name that the user gave it, for messages and for emitted code."""
        if isinstance(value, Op):
            return self.builder.hold(value, name)
        if isinstance(value, Var) and not value.name:
            value.name = name
        elif isinstance(value, Tile):
            self._name_tile(value, name)
        elif isinstance(value, TileTensor):
            self._name_tile(value.storage, name)
        elif isinstance(value, Fifo):
            for slots in filter(None, (value.c2v, value.v2c)):
                self._name_tile(slots, name)
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Tile | TileTensor | list | tuple):
            for position, item in enumerate(value):
                if not isinstance(item, Expr):
                    self.named(item, f"{name}[{position}]")
        return value

    # Errors

    def reporting(self, report: Callable[[], Any]) -> Any:
        token = reporting.set(True)
        try:
            return report()
        finally:
            reporting.reset(token)

    def reported(self, function: Any, call: Callable[[Any], Any]) -> Any:
        """Calls a function that is named like one which prints or logs."""
        if not is_reporter(function):
            return call(self.callee(function))

        def report(*args: Any, **options: Any) -> Any:
            result = function(*map(_as_text, args), **options)
            if function is print and any(map(_has_no_value_yet, args)):
                print(PRINT_NOTE, file=sys.stderr)
            return result

        return self.reporting(lambda: call(report))

    def text(self, formatted: Callable[[], str]) -> str | Message:
        """An f-string."""
        before, text = self.tracer.inexact_texts, self.reporting(formatted)
        return text if reporting.get() or self.tracer.inexact_texts == before else Message(self.tracer, text)

    def check(self, condition: Any, message: Callable[[], Any]) -> None:
        if isinstance(condition, Expr) or not condition:
            truth = cast(condition, "bool") if isinstance(condition, Expr) else False
            self.tracer.check(truth, self.reporting(lambda: str(message())))

    def raising(self, error: Any) -> Any:
        error = error() if isinstance(error, type) else error
        self.tracer.raised = error, self.builder.locate()
        return error

    # Branches

    def branch(self, test: Any, then: Statements, otherwise: Statements, names: Names) -> Any:
        if isinstance(test, Expr):
            return self.tracer.branch(cast(test, "bool"), (then, otherwise), self.tracer.cells(names))
        return then() if test else otherwise()

    def choose(self, test: Any, a: Callable[[], Any], b: Callable[[], Any]) -> Any:
        if not isinstance(test, Expr):
            return a() if test else b()
        result = self.tracer.branch(cast(test, "bool"), (a, b), self._no_cells)
        return None if result is GONE else result

    def both(self, a: Any, b: Callable[[], Any]) -> Any:
        return self.choose(a, b, lambda: False if isinstance(a, Expr) and a.kind == "bool" else a)

    def either(self, a: Any, b: Callable[[], Any]) -> Any:
        return self.choose(a, lambda: True if isinstance(a, Expr) and a.kind == "bool" else a, b)

    def compare(self, left: Any, name: str, right: Any, *rest: tuple[str, Callable[[], Any]]) -> Any:
        result = self._comparisons[name](left, right)
        return self.both(result, lambda: self.compare(right, rest[0][0], rest[0][1](), *rest[1:])) if rest else result

    # Early exits

    def returning(self, value: Any) -> Jump:
        return Jump(RETURN, self.held(value))

    def function(self, body: Statements, names: Names, outliving: list[str]) -> Any:
        """The body of a function that may return early. Only the `outliving` variables can be read afterwards."""
        cells = self.tracer.cells(names)
        jump = self.tracer.block((RETURN,), lambda: body() or Jump(RETURN, None), cells, (body,), outliving)
        return None if jump is None or jump is GONE else jump.value

    def detained(self, body: Statements, names: Names) -> Jump | None:
        """Statements whose exits wait for `resume`."""
        return self.tracer.block((BREAK, CONTINUE, RETURN), body, self.tracer.cells(names), (body,))

    def resume(self, jump: Jump | None) -> Any:
        if jump is None or not jump.among:
            return jump
        last, *others = [None if k == NEXT else Jump(k, jump.value if k == RETURN else UNSET) for k in jump.among]
        for other in filter(None, others):
            self.tracer.branch(jump.kind == other.kind, (lambda: other, lambda: None), self._no_cells)  # noqa: B023
        return last

    # Loops

    def _iteration(self, body: Callable[..., Any], cells: Cells, *item: Any) -> Jump | None:
        return _unless(CONTINUE, self.tracer.block((CONTINUE,), partial(body, *item), cells, (body,)))

    def _breakable(self, loop: Statements, otherwise: Statements, cells: Cells, *roots: Any) -> Jump | None:
        """`break` skips the `else` clause, so that lies inside the block. But its own `break` is an outer loop's."""

        def whole() -> Jump | None:
            if jump := loop():
                return Jump(DONE) if jump.kind == BREAK else jump
            self.tracer.destinations[-1].kinds = (DONE,)
            return otherwise()

        return _unless(DONE, self.tracer.block((BREAK, DONE), whole, cells, (otherwise, *roots)))

    def for_loop(
        self, items: Any, sources: Names, body: Callable[..., Any], otherwise: Statements, names: Names, name: str
    ) -> Jump | None:
        """`sources` mentions what the items come from, since a run may stop taking them at any point."""
        cells = self.tracer.cells(names)

        def loop() -> Jump | None:
            if isinstance(items, Range) or (isinstance(items, range) and items):
                self._counted(items, body, cells, name)
                return None
            for item in items:
                if jump := self._iteration(body, cells, item):
                    return jump
            return None

        return self._breakable(loop, otherwise, cells, body, sources)

    def _counted(self, items: range | Range, body: Callable[..., Any], cells: Cells, name: str) -> None:
        start, end, step = fit(items.start), fit(items.stop), fit(items.step)
        if isinstance(step, Expr):
            check_that(step != 0, "the step of range() is 0", "use a step other than 0", name="range")
        var = Var(name)
        statements = self._loops.trace(lambda: self._iteration(body, cells, var), (body,), cells, type(items) is range)
        self.builder.emit(For(var, start, end, step, statements, location=self.builder.locate()))

    def while_loop(self, test: Callable[[], Any], body: Statements, otherwise: Statements, names: Names) -> Jump | None:
        cells = self.tracer.cells(names)

        def loop() -> Jump | None:
            ending = self._at_compile_time(test, body, cells) or self._at_run_time(test, body, cells)
            return None if ending.kind == NEXT else ending

        return self._breakable(loop, otherwise, cells, test, body)

    def _at_run_time(self, test: Callable[[], Any], body: Statements, cells: Cells) -> Jump:
        head: list[Stmt] = []
        condition: Value = True

        def iteration() -> Jump | None:
            nonlocal head, condition
            before = cells.get()
            with self.builder.block() as head:
                truth = test()
                condition = cast(truth, "bool") if isinstance(truth, Expr) else bool(truth)
            if any(value is not before[name] for name, value in cells.get().items()):
                self.refuse("a run-time `while` whose condition assigns a variable", "assign it in the loop")
            return self._iteration(body, cells)

        statements = self._loops.trace(iteration, (body, test), cells)
        self.builder.emit(While(tuple(head), condition, statements, location=self.builder.locate()))
        return GONE if condition is True else Jump(NEXT)

    def _at_compile_time(self, test: Callable[[], Any], body: Statements, cells: Cells) -> Jump | None:
        """Runs iterations as plain Python for as long as they involve nothing of run time, and says how the loop ended.

        The iteration that does involve it is undone, which is possible only if it has changed nothing but variables.
        """
        outer, self.builder.tentative = self.builder.tentative, True
        snapshot = Snapshot((test, body), cells.ids)
        try:
            while self._iterations_left:
                self._iterations_left -= 1
                before = cells.get()
                try:
                    truth = test()
                    if isinstance(truth, Expr):
                        break
                    if jump := self._iteration(body, cells) if truth else Jump(NEXT):
                        return jump
                except _Emits:
                    break
            else:
                return None
            cells.set(before)
            self.tracer.compare(self.tracer.followed(snapshot))
            return None
        finally:
            self.builder.tentative = outer
