"""Builds a `Program`, statement by statement. Every front end uses it.

A loop or a branch is a `For`, `While` or `If` whose bodies were collected with `block`. Early exits are `labelled` and
`leave`, and `finish` lowers them, so that no program holds a jump:

    with builder.labelled("done") as done:
        with builder.block() as body, builder.labelled("skip") as skip:
            with builder.block() as then:
                builder.leave(done)  # `break`; `builder.leave(skip)` would be `continue`
            builder.emit(If(condition, tuple(then), location=here))
            ...
        builder.emit(For(i, 0, n, 1, tuple(body), location=here))
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ptile.errors import Location, PtileError
from ptile.ir.arrays import HostArray
from ptile.ir.context import Context, active
from ptile.ir.early_exits import Handover, Label, Labelled, Leave, lower_exits
from ptile.ir.expr import Expr, Kind, Value, Var
from ptile.ir.program import Assign, Call, CoreKind, Declare, Program, Section, Stmt, SyncMode, TileDecl
from ptile.ir.tensor import ArrayParam, GlobalTensor
from ptile.ir.tile import Tile
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import Target

MAX_NESTING = 100
MAX_STATEMENTS = 200_000


class Builder(Context):
    """Builds a `Program`. While it is `activated`, tiles and instructions add themselves to it.

    `locate` gives the current source line.
    """

    def __init__(self, target: Target, locate: Callable[[], Location | None]) -> None:
        self.target, self.locate = target, locate
        self.tiles: list[TileDecl] = []
        self._open: list[list[Stmt]] = [[]]
        self.current_section: CoreKind | None = None
        self._scope: int | None = None
        self._name_depths: dict[int, int] = {}
        self._labels: set[Label] = set()
        self.count = 0  # of the statements that were emitted

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = active.set(self)
        try:
            yield
        finally:
            active.reset(token)

    @contextmanager
    def block(self) -> Iterator[list[Stmt]]:
        """Collects statements for the body of a loop or a branch."""
        if len(self._open) > MAX_NESTING:
            message = f"loops and branches nest more than {MAX_NESTING} deep"
            raise PtileError("limit", message, "flatten the control flow, or end the recursion", self.locate())
        self._open.append([])
        try:
            yield self._open[-1]
        finally:
            self._open.pop()

    @contextmanager
    def labelled(self, name: str = "left") -> Iterator[Label]:
        """A block that `leave` can end early. It does not count as nesting, and costs nothing if it is never left."""
        label, statements = Label(name), self._open[-1]
        start = len(statements)
        self._labels.add(label)
        try:
            yield label
        finally:
            self._labels.remove(label)
            if label.used:
                statements[start:] = [Labelled(label, tuple(statements[start:]), location=self.locate())]

    def leave(self, label: Label) -> Handover:
        """Jumps to the end of an enclosing `labelled` block, out of any loops and branches in between.

        Assignments may be added to the result until `finish`. They are made just before the jump.
        """
        assert label in self._labels, "only a block that is being built can be left"
        self.emit(Leave(label, handover := Handover(), location=self.locate()))
        label.used = True
        return handover

    def include(self, statements: Sequence[Stmt]) -> None:
        """Adds statements that `block` collected, as they are."""
        self._open[-1] += statements

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._scope
        self._scope = len(self.tiles) if outer is None else outer
        try:
            yield
        finally:
            self._scope = outer

    @contextmanager
    def outermost(self) -> Iterator[None]:
        """Statements go ahead of the loop, branch or section that is being built, outside all of them."""
        self._open.append(self._open[0])
        try:
            yield
        finally:
            self._open.pop()

    def emit(self, stmt: Stmt) -> None:
        self.count += 1
        if self.count > MAX_STATEMENTS:
            message = f"the kernel has more than {MAX_STATEMENTS} statements"
            raise PtileError("limit", message, "use `for ... in range()`, which is not unrolled", stmt.location)
        self._open[-1].append(stmt)

    def assign(self, targets: Sequence[Var], values: Sequence[Value]) -> None:
        if targets:
            self.emit(Assign(tuple(targets), tuple(values), location=self.locate()))

    def hold(self, value: Expr, name: str = "") -> Var:
        var = Var(name, value.kind, value)
        self.assign([var], [value])
        return var

    def declare(self, spec: TileSpec, valid: tuple[Value, Value], addr: Value | None) -> int:
        location = self.locate()
        self.emit(Declare(len(self.tiles), valid, addr, location=location))
        self.tiles.append(TileDecl("" if self._scope is None else "scratch", spec, location, scope=self._scope))
        return len(self.tiles) - 1

    def name_tile(self, tile: Tile, name: str, depth: int = 0) -> None:
        """A tile keeps its first name, unless that is a helper's and its caller gives another. `depth` counts calls."""
        tile.check_owner(self)
        number = tile.which
        if isinstance(number, int) and (not self.tiles[number].name or depth < self._name_depths.get(number, 0)):
            self.tiles[number], self._name_depths[number] = replace(self.tiles[number], name=name), depth

    def _name_view(self, view: Tile, parent: Tile) -> None:
        """A TileOp's own view is called what its caller calls the operand."""
        name = self.tiles[parent.which].name if isinstance(parent.which, int) else ""
        self.tiles[int(view.which)] = replace(self.tiles[int(view.which)], name=name or "operand")

    def call(self, op: str, form: int, arguments: Mapping[str, Any], result: Kind | None) -> Var | None:
        for argument in arguments.values():
            if isinstance(argument, Tile):
                argument.check_owner(self)
            elif isinstance(argument, GlobalTensor) and isinstance(argument.view.source, HostArray):
                message = f"{op} is given an array that is not an argument of the kernel"
                raise PtileError("operand", message, "add a parameter for it, and pass it to run()")
        if self._scope is not None and op in ("tsubview", "treshape"):
            self._name_view(arguments["dst"], arguments["src"])
        var = Var("", result) if result else None
        self.emit(Call(op, form, arguments, var, location=self.locate()))
        return var

    def identity(self, which: Var) -> Value:
        return which

    @contextmanager
    def section(self, kind: CoreKind) -> Iterator[None]:
        location = self.locate()
        if self.current_section:
            message = f"a {kind} section cannot lie inside a {self.current_section} section"
            raise PtileError("syntax", message, "put the sections one after the other", location)
        self.current_section = kind
        try:
            with self.block() as body:
                yield
        finally:
            self.current_section = None
        self.emit(Section(kind, tuple(body), location=location))

    def finish(
        self, name: str, sync: SyncMode, params: Sequence[ArrayParam | Var], location: Location | None
    ) -> Program:
        tiles = tuple(replace(tile, name=tile.name or f"tile{k}") for k, tile in enumerate(self.tiles))
        body, _ = lower_exits(tuple(self._open[0]))
        return Program(name, self.target, sync, tuple(params), tiles, body, location)
