"""What rewritten code calls. With compile-time operands, each method does what the Python that it replaces would."""

import inspect
import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NoReturn

from ptile.errors import PtileError
from ptile.ir.builder import Builder
from ptile.ir.expr import Expr, Op, Value, Var, any_of, cast, is_number, negate
from ptile.ir.fifo import Fifo
from ptile.ir.program import For, Stmt, While
from ptile.ir.scalars import fit
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor
from ptile.isa.control.scalar import check_that
from ptile.python.builtins import MUTATORS, REPLACEMENTS, Range, RunTimeIndexed
from ptile.python.regions import UNSET, Cells, Tracer
from ptile.python.source import rewritten, source_of, twin_of, wants_rewriting

_COMPILE_TIME_ITERATIONS = 4096  # of all `while` loops together; further ones happen at run time
_NO_CELLS = Cells(lambda: None)


class _Emits(BaseException):
    """A `while` iteration that was tried at compile time does something at run time."""


class TentativeBuilder(Builder):
    tentative = False

    def emit(self, stmt: Stmt) -> None:
        if self.tentative:
            raise _Emits
        super().emit(stmt)


def _contains(item: Any, items: Any) -> Any:
    if isinstance(item, Expr) or (isinstance(items, tuple | list) and any(isinstance(x, Expr) for x in items)):
        return any_of(*(item == other for other in items))
    return item in items


def _construct(kind: type, initialise: Callable[..., None], /, *args: Any, **kwargs: Any) -> object:
    instance: object = object.__new__(kind)
    initialise(instance, *args, **kwargs)
    return instance


def _opposite(value: Any) -> Any:
    return negate(value) if isinstance(value, Expr) else not value


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge, "Eq": operator.eq},
    **{"NotEq": operator.ne, "Is": operator.is_, "IsNot": operator.is_not, "In": _contains},
    "NotIn": lambda item, items: _opposite(_contains(item, items)),
}


class Control:
    """One is made for each trace. `functions` has those that it rewrote, with the globals that each reads."""

    UNSET = UNSET
    opposite = staticmethod(_opposite)

    def __init__(self, builder: TentativeBuilder) -> None:
        self.builder, self.tracer = builder, Tracer(builder)
        builder.callee = self.callee
        self.functions: dict[FunctionType, tuple[FunctionType, frozenset[str]]] = {}
        self._iterations_left = _COMPILE_TIME_ITERATIONS

    # Calls and data

    def twin(self, function: FunctionType, source: str | None = None) -> FunctionType | None:
        if function not in self.functions:
            code = function.__code__
            found = rewritten(code, code.co_filename, source_of(code) if source is None else source)
            if found is None:
                return None
            self.functions[function] = twin_of(function, found.code, self), found.globals_read
        return self.functions[function][0]

    def callee(self, function: Any) -> Any:
        if isinstance(function, FunctionType):
            return (self.twin(function) or function) if wants_rewriting(function) else function
        if isinstance(function, MethodType):
            return MethodType(self.callee(function.__func__), function.__self__)
        if isinstance(function, partial):
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if isinstance(body := getattr(function, "__wrapped_kernel__", None), FunctionType):
            return self.callee(body)
        if type(function) is type and function.__new__ is object.__new__:  # type: ignore[comparison-overlap, unused-ignore]
            initialise = inspect.getattr_static(function, "__init__")
            if isinstance(initialise, FunctionType) and wants_rewriting(initialise):
                return partial(_construct, function, self.callee(initialise))
        owner = getattr(function, "__self__", None)
        if isinstance(owner, list | dict | set) and function.__name__ in MUTATORS:
            self.mutated(owner)
        return REPLACEMENTS.get(id(function), function)

    def indexable(self, items: Any) -> Any:
        return RunTimeIndexed(items) if isinstance(items, list | tuple) else items

    def mutated(self, item: Any) -> Any:
        regions = self.tracer.regions
        immutable = is_number(item) or isinstance(item, Tile | GlobalTensor | tuple | str)
        if regions and not immutable and regions[-1].predates(item):
            message = (
                f"a {type(item).__name__} is changed, by append or assignment, inside a run-time loop or branch, "
                "whose Python runs only once, at compile time"
            )
            raise PtileError("syntax", message, "build it with a comprehension, or loop over pt.unroll(n)")
        return item

    def global_assigned(self, name: str) -> None:
        if self.tracer.regions:
            self.refuse(f"an assignment to the global `{name}` in a run-time loop or branch", "use a local variable")

    def refuse(self, what: str, fix: str) -> NoReturn:
        raise PtileError("syntax", f"a kernel cannot have {what}", fix)

    def name_attribute(self, owner: Any, name: str) -> None:
        """It looks in the object's own dictionary, so that no property is run."""
        if isinstance(value := getattr(owner, "__dict__", {}).get(name), Tile | TileTensor | Fifo):
            self.named(value, name)

    def named(self, value: Any, name: str) -> Any:
        """Gives a value the name that the user gave it, for messages and for emitted code."""
        if name.startswith("_ptile_"):  # a variable that rewriting added: the caller will name the value
            return self.builder.hold(value) if isinstance(value, Op) else value
        if isinstance(value, Op):
            return self.builder.hold(value, name)
        if isinstance(value, Var) and not value.name:
            value.name = name
        elif isinstance(value, Tile):
            self.builder.name_tile(value, name)
        elif isinstance(value, TileTensor):
            self.builder.name_tile(value.storage, name)
        elif isinstance(value, Fifo):
            for slots in filter(None, (value.c2v, value.v2c)):
                self.builder.name_tile(slots, name)
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Tile | TileTensor | list | tuple):
            for position, item in enumerate(value):
                if not isinstance(item, Expr):
                    self.named(item, f"{name}[{position}]")
        return value

    def check(self, condition: Any, message: Callable[[], Any]) -> None:
        if isinstance(condition, Expr):
            self._check_at_run_time(cast(condition, "bool"), str(message()))
        elif not condition:
            self._check_at_run_time(False, str(message()))

    def raised(self, error: Any) -> None:
        """Under a run-time branch or loop, a `raise` happens only if the run comes to it."""
        if isinstance(error, PtileError) or not self.tracer.regions:
            raise error
        instance = error() if isinstance(error, type) else error
        self._check_at_run_time(False, f"{type(instance).__name__}: {instance}")

    def _check_at_run_time(self, condition: Value, message: str) -> None:
        if condition is False and self.tracer.regions:  # a constant would be refused at compile time
            self.builder.assign([condition := Var("reached", "bool")], [False])
        check_that(condition, message, "give the kernel arguments that pass this test")

    # Branches

    def branch(self, test: Any, then: Callable[[], None], otherwise: Callable[[], None], names: Any) -> None:
        if isinstance(test, Expr):
            self.tracer.branch(cast(test, "bool"), (then, otherwise), Cells(names))
        else:
            (then if test else otherwise)()

    def choose(self, test: Any, a: Callable[[], Any], b: Callable[[], Any]) -> Any:
        if isinstance(test, Expr):
            return self.tracer.branch(cast(test, "bool"), (a, b), _NO_CELLS)
        return a() if test else b()

    def both(self, a: Any, b: Callable[[], Any]) -> Any:
        return self.choose(a, b, lambda: False if isinstance(a, Expr) and a.kind == "bool" else a)

    def either(self, a: Any, b: Callable[[], Any]) -> Any:
        return self.choose(a, lambda: True if isinstance(a, Expr) and a.kind == "bool" else a, b)

    def compare(self, left: Any, link: tuple[str, Callable[[], Any]], *rest: tuple[str, Callable[[], Any]]) -> Any:
        right = link[1]()
        result = _COMPARISONS[link[0]](left, right)
        return self.both(result, lambda: self.compare(right, *rest)) if rest else result

    # Loops

    def for_loop(self, items: Any, body: Callable[..., None], names: Any, stop: str | None, name: str) -> None:
        cells = Cells(names)
        if isinstance(items, range | Range):
            if isinstance(items, Range) or items:
                self._counted(items, body, cells, stop, name)
            return
        for item in items:
            stopped = cells.get()[stop] if stop else False
            self.branch(_opposite(stopped), lambda: body(item), lambda: None, names)  # noqa: B023 (called at once)
            if stop and cells.get()[stop] is True:
                break

    def _counted(
        self, items: range | Range, body: Callable[..., None], cells: Cells, stop: str | None, name: str
    ) -> None:
        start, end, step = fit(items.start), fit(items.stop), fit(items.step)
        if isinstance(step, Expr):
            check_that(step != 0, "the step of range() is 0", "use a step other than 0")
        var = Var(name)

        def iteration() -> None:
            if stop:
                cells.set({stop: False})
            body(var)

        statements, until = self.tracer.loop(iteration, body, cells, stop)
        self.builder.emit(For(var, start, end, step, statements, until, location=self.builder.locate()))

    def while_loop(self, test: Callable[[], Any], body: Callable[[], None], names: Any, stop: str | None) -> None:
        cells = Cells(names)
        if self._finishes_at_compile_time(test, body, cells):
            return
        head: list[Stmt] = []
        condition: Value = True

        def iteration() -> None:
            nonlocal head, condition
            with self.builder.block() as head:
                truth = test()
                condition = cast(truth, "bool") if isinstance(truth, Expr) else bool(truth)
            if stop:
                cells.set({stop: False})
            body()

        statements, _ = self.tracer.loop(iteration, body, cells, stop)
        self.builder.emit(While(tuple(head), condition, statements, location=self.builder.locate()))

    def _finishes_at_compile_time(self, test: Callable[[], Any], body: Callable[[], None], cells: Cells) -> bool:
        """Runs iterations as plain Python, for as long as they involve nothing that belongs to run time."""
        outer, self.builder.tentative = self.builder.tentative, True
        try:
            while self._iterations_left:
                self._iterations_left -= 1
                before = cells.get()
                try:
                    truth = test()
                    if isinstance(truth, Expr):
                        break
                    if not truth:
                        return True
                    body()
                except _Emits:
                    cells.set(before)
                    break
            return False
        finally:
            self.builder.tentative = outer
