"""Traces run-time branches and early exits: each path's Python runs once, and the paths are merged where they meet.

That is sound only if a path leaves no mark but the variables that it assigns. So each region takes a `Snapshot` of the
older objects that it can reach, and is refused if one of them changes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from functools import partial
from typing import Any, NamedTuple, NoReturn

from ptile.errors import Location, PtileError
from ptile.ir.builder import Builder
from ptile.ir.early_exits import Handover, Label
from ptile.ir.expr import Expr, Value, Var, kind_of, select, widest
from ptile.ir.join_values import Mismatch
from ptile.ir.program import If, Stmt
from ptile.ir.records import Mutable
from ptile.isa.control.scalar import check_that
from ptile.python.merge import MERGE_FIX, UNSET, Cells, Merger, alike
from ptile.python.snapshot import Snapshot

NEXT, BREAK, CONTINUE, RETURN, DONE, NOWHERE = range(6)  # `DONE` is a `break` that has left its loop
TRY_FIX = "test the value with `if` instead, or move the run-time code out of the `try`"
_ONCE = "whose Python runs only once, at compile time"
_EAGER_SIZE = 2000  # a larger snapshot is compared only at the end of its region, so that cost stays linear


class Jump(NamedTuple):
    """How some statements end, if not by going on. `kind` is a run-time value if it is one `among` several."""

    kind: Value
    value: Any = UNSET
    among: tuple[int, ...] = ()


GONE = Jump(NOWHERE)  # every run has left by an exit that is already recorded, or has raised

Statements = Callable[[], Jump | None]


class _Path(NamedTuple):
    """One way to the end of a region: how it ends, its variables, and where it can assign the merged ones."""

    jump: Jump
    state: dict[str, Any]
    handover: Handover
    in_loop: bool = False  # its values are made in a loop that has ended where the paths meet


class Destination(Mutable):
    """A block that jumps of some `kinds` lead to the end of. What follows an exit to it is a region, with a `watch`."""

    kinds: tuple[int, ...]
    label: Label
    cells: Cells
    roots: Sequence[Any]
    loops: int
    exits: list[_Path] = field(default_factory=list)
    watch: Snapshot | None = None


class Tracer:
    """The state of tracing one kernel: its builder, and the loops and `try` statements around the current point.

    `failure` is the first error that stands even if the kernel's Python catches it, such as a `refusal`.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder, self.merger = builder, Merger()
        self.destinations: list[Destination] = []
        self.loops = 0  # the run-time loops around the code that is being traced
        self.catchers = 0  # and the `try` and `with` statements that could stop an exception
        self.demands = 0  # how often an operation that may raise was applied to a run-time scalar
        self.inexact_texts = 0  # how often a text got something other than what Python would put in it
        self.volatile = False  # whether it called something, such as a clock, that may answer otherwise next time
        self.failure: Exception | None = None
        self.refusal: PtileError | None = None
        self.raised: tuple[BaseException | None, Location | None] = None, None  # by the last `raise` statement
        self._watches: list[Snapshot] = []

    @property
    def conditional(self) -> bool:
        """Whether only some runs come here, or some come more than once."""
        return bool(self._watches) or any(place.exits for place in self.destinations)

    def refuse(self, message: str, fix: str) -> NoReturn:
        error = PtileError("syntax", message, fix, self.builder.locate())
        self.failure, self.refusal = self.failure or error, self.refusal or error
        raise error

    def cells(self, mention: Callable[[], Any]) -> Cells:
        return Cells(mention, self.merger)

    # Older objects

    def watch(self, roots: Sequence[Any], cells: Cells) -> Snapshot:
        return self.followed(Snapshot(roots, cells.ids))

    def followed(self, snapshot: Snapshot) -> Snapshot:
        if snapshot.opaque:
            message = f"a run-time loop or branch, {_ONCE}, uses {snapshot.opaque} whose state ptile cannot follow"
            self.refuse(message, "put its items in a tuple first, and index that with a counter")
        return snapshot

    def compare(self, snapshot: Snapshot | None) -> None:
        if snapshot and (name := snapshot.change()) is not None:
            what = f"`{name}`" if name else "an older object"
            message = f"{what} is changed, as by append or assignment, inside a run-time loop or branch, {_ONCE}"
            self.refuse(message, "keep what changes in local variables or a tuple, or loop over pt.unroll(n)")

    def verify(self, fully: bool = False) -> None:
        """It follows each statement, so that a refusal names the line that made the change."""
        for snapshot in (*self._watches[-1:], *(place.watch for place in self.destinations)):
            if snapshot and snapshot.size < _EAGER_SIZE:
                self.compare(snapshot)
        frozen = self.merger.frozen
        if (fully or frozen.size < _EAGER_SIZE) and (name := frozen.change()):
            message = f"a {name} is changed after a run-time index, condition or loop has chosen among it and others"
            self.refuse(message, "keep what changes in local variables, or change a copy of it")

    @contextmanager
    def region(self, snapshot: Snapshot) -> Iterator[list[Stmt]]:
        self._watches.append(snapshot)
        try:
            with self.builder.block() as statements:
                yield statements
            self.compare(snapshot)
        finally:
            self._watches.pop()

    # Errors

    def check(self, condition: Value, message: str) -> None:
        if condition is False and self.conditional:  # a constant would be refused at compile time
            self.builder.assign([condition := Var("reached", "bool")], [False])
        check_that(condition, message, "give the kernel arguments that pass this test")

    def path(self, body: Callable[[], Any], is_region: Callable[[], object] = lambda: True) -> Any:
        """Runs code that only some runs come to. A `raise` that leaves it becomes an error of those runs alone."""
        try:
            return body()
        except Exception as error:
            if not is_region():
                raise
            if error is not self.raised[0] or isinstance(error, PtileError):
                self.failure = self.failure or error
                raise
            with self._located(self.raised[1]):
                if self.catchers:
                    self.refuse("a `try` or `with` cannot catch what is raised in a run-time loop or branch", TRY_FIX)
                self.check(False, f"{type(error).__name__}: {error}")
            return GONE

    @contextmanager
    def _located(self, location: Location | None) -> Iterator[None]:
        locate, self.builder.locate = self.builder.locate, lambda: location
        try:
            yield
        finally:
            self.builder.locate = locate

    # Branches

    def branch(self, condition: Value, arms: Sequence[Callable[[], Any]], cells: Cells, *roots: Any) -> Any:
        """Returns the merged results of the arms, or `GONE` if no run gets past them."""
        before, snapshot = cells.get(), self.watch((*arms, *roots), cells)
        bodies, paths = [], {}
        for position, arm in enumerate(arms):
            cells.set(before)
            with self.region(snapshot) as statements:
                result = self.path(arm)
                if isinstance(result, Jump):
                    self.leave(result)
                else:
                    paths[position] = _Path(Jump(NEXT, result), cells.get(), Handover())
            bodies.append(statements)
        location = self.builder.locate()
        if len(paths) < 2:  # the arm that stays can as well follow the branch, and then nothing needs merging
            body, orelse = (() if position in paths else tuple(bodies[position]) for position in (0, 1))
            self.builder.emit(If(condition, body, orelse, location=location))
            for position, path in paths.items():
                self.builder.include(bodies[position])
                cells.set(path.state)
                return path.jump.value
            return GONE
        try:
            result = self._meet([*paths.values()], cells, None if any(bodies) else condition)
        except Mismatch as mismatch:
            raise PtileError("syntax", f"a run-time condition cannot choose this: {mismatch}", MERGE_FIX) from None
        if any(bodies):
            body, orelse = ((*bodies[k], *paths[k].handover.statements(location)) for k in (0, 1))
            self.builder.emit(If(condition, body, orelse, location=location))
        return result.value

    def _meet(self, paths: list[_Path], cells: Cells, condition: Value | None = None) -> Jump:
        """Merges paths. With a `condition` they are two arms without statements, and a `select` does for a branch."""
        hidden = all(path.in_loop for path in paths)

        def combine(name: str, numbers: dict[int, Value]) -> Value:
            first, *_ = values = [*numbers.values()]
            visible = len(numbers) == len(paths) and not hidden
            if alike(values) and (visible or condition is not None or not isinstance(first, Expr)):
                return first
            if condition is not None:
                return select(condition, *values)
            var = Var(name, widest(*map(kind_of, values)))
            for position, number in numbers.items():
                paths[position].handover.add(var, number)
            return var

        def merged(name: str, values: list[Any], merge: Callable[..., Any] = self.merger.merged) -> Any:
            unchanged = not hidden and all(value is values[0] for value in values)
            return values[0] if unchanged else merge(name, values, partial(combine, name))

        variable = self.merger.merged_variable
        cells.set({name: merged(name, [path.state[name] for path in paths], variable) for name in paths[0].state})
        kinds = [path.jump.kind for path in paths]
        among = tuple(kind for kind in range(NOWHERE) if any(other is kind for other in kinds))
        return Jump(merged("exit", kinds), merged("", [path.jump.value for path in paths]), among)

    # Early exits

    def leave(self, jump: Jump) -> None:
        """Records a jump that only some runs make."""
        if jump is GONE:
            return
        place = next(place for place in reversed(self.destinations) if jump.kind in place.kinds)
        self.compare(place.watch)
        handover = self.builder.leave(place.label)
        place.exits.append(_Path(jump, place.cells.get(), handover, self.loops > place.loops))
        place.watch = self.watch((*place.roots, jump.value), place.cells)

    def block(
        self,
        kinds: tuple[int, ...],
        body: Statements,
        cells: Cells,
        roots: Sequence[Any],
        kept: Sequence[str] | None = None,
    ) -> Jump | None:
        """Runs statements that jumps of these `kinds` end, and says how they ended.

        `roots` reach what the statements can. If only some variables matter afterwards, `kept` names them.
        """
        with self.builder.labelled() as label:
            self.destinations.append(place := Destination(kinds, label, cells, roots, self.loops))
            try:
                jump = self.path(body, lambda: place.exits)
                if not place.exits:
                    return jump  # type: ignore[no-any-return]
                self.compare(place.watch)
                paths, handover = [*place.exits], Handover()
                if jump is None or jump.kind in place.kinds:
                    paths.append(_Path(jump or Jump(NEXT), cells.get(), handover))
                else:
                    self.leave(jump)
            finally:
                self.destinations.pop()
            if kept is not None:
                paths = [path._replace(state={k: v for k, v in path.state.items() if k in kept}) for path in paths]
            try:
                ending = self._meet(paths, cells)
            except Mismatch as mismatch:
                self.refuse(f"the function's result has no value here: {mismatch}", MERGE_FIX)
            self.builder.assign(handover.targets, handover.values)
            return ending
