"""A kernel as structured statements. There are no jumps: the front end turns `break` and `return` into flags."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from ptile.errors import Location
from ptile.ir.expr import Value, Var
from ptile.ir.records import Frozen
from ptile.ir.tensor import ArrayParam
from ptile.machine.layouts import TileSpec
from ptile.machine.targets import Target

CoreKind = Literal["cube", "vector"]
SyncMode = Literal["manual", "auto"]

BLOCK_IDX, BLOCK_NUM = Var("block_idx"), Var("block_num")
SUBBLOCK_IDX, SUBBLOCK_NUM = Var("subblock_idx"), Var("subblock_num")
IDENTITY = (BLOCK_IDX, BLOCK_NUM, SUBBLOCK_IDX, SUBBLOCK_NUM)


class Stmt(Frozen):
    """A statement of a program, with the place in the user's source that it came from."""

    location: Location | None = field(kw_only=True)


Body = tuple[Stmt, ...]
_Kind = TypeVar("_Kind", bound=Stmt)


class Assign(Stmt):
    """Computes all the values, then sets all the variables.

    A path may leave a variable unassigned where the program guards every use of it; it then holds any value.
    """

    targets: tuple[Var, ...]
    values: tuple[Value, ...]


class If(Stmt):
    """Runs `body` if `condition` holds, and otherwise `orelse`."""

    condition: Value
    body: Body
    orelse: Body = ()


class For(Stmt):
    """A counted loop, like `for var in range(start, stop, step)`.

    It ends early if `until` holds after an iteration.
    """

    var: Var
    start: Value
    stop: Value
    step: Value
    body: Body
    until: Value = False


class While(Stmt):
    """Runs `head`, leaves unless `condition` holds, runs `body`, and starts again."""

    head: Body
    condition: Value
    body: Body


class Section(Stmt):
    """Code that only the cube core, or only the vector cores, of a block run."""

    kind: CoreKind
    body: Body


class Declare(Stmt):
    """The statement that gives tile number `tile` its first valid size and address.

    `addr` is None until the tile is placed.

    A `ConvTile` gets its declared shape and padding, but for the `settings` that a `Core` has changed by then.
    """

    tile: int
    valid: tuple[Value, Value]
    addr: Value | None
    settings: tuple[tuple[str, Value], ...] = ()


class Call(Stmt):
    """A call of the instruction `op`, in its form number `form`.

    `arguments` has every parameter of that form, in order.
    """

    op: str
    form: int
    arguments: Mapping[str, Any]
    result: Var | None = None


@dataclass(frozen=True)
class TileDecl:
    """What is fixed about one of a program's tiles. Statements refer to it by its position in `Program.tiles`."""

    name: str
    spec: TileSpec
    location: Location | None
    scope: int | None = None  # the TileOp call that alone uses it. Different calls may share bytes with no flags.
    family: int | None = None  # tiles with the same number here are meant to be the same bytes
    static_axes: tuple[int, ...] | None = None  # those whose valid size is a constant of its type, if it came with one
    keeps_pitch: bool = False  # it has no fractals, and yet its writer and its reader must agree: `passes.same_matrix`


class Program(Frozen):
    """A kernel in the IR: its parameters, its tiles and its statements, for one target."""

    name: str
    target: Target
    sync: SyncMode
    params: tuple[ArrayParam | Var, ...]
    tiles: tuple[TileDecl, ...]
    body: Body
    location: Location | None
    core: CoreKind | None = None  # set once a program with sections has been split
    # Each tile's number and axis whose valid size is a constant of its type. None leaves it to `passes.static_sizes`.
    static_axes: frozenset[tuple[int, int]] | None = None
    is_from_cpp: bool = False  # so a device runs its calls as they are, and no writer can respell them
    obeys_rules: bool = True  # whether expanding it enforces the `Rule`s of its target

    @property
    def given(self) -> set[Var]:
        """The variables that a launch sets."""
        parts = ((p,) if isinstance(p, Var) else (*p.shape, *p.strides, p.low, p.high, p.dense) for p in self.params)
        return {*IDENTITY}.union(*parts)


_BODIES: dict[type, tuple[str, ...]] = {If: ("body", "orelse"), For: ("body",), While: ("head", "body")}
_BODIES[Section] = ("body",)


def bodies(stmt: Stmt) -> tuple[Body, ...]:
    return tuple(getattr(stmt, name) for name in _BODIES.get(type(stmt), ()))


def with_bodies(stmt: Stmt, new: Iterable[Body]) -> Stmt:
    """The statement with these in place of its `bodies`."""
    inner: dict[str, Any] = dict(zip(_BODIES.get(type(stmt), ()), new))
    return replace(stmt, **inner) if inner else stmt


def walk(body: Body) -> Iterator[Stmt]:
    """Every statement, nested ones included, in source order."""
    for stmt in body:
        yield stmt
        for name in _BODIES.get(type(stmt), ()):
            yield from walk(getattr(stmt, name))


def every(kind: type[_Kind], *parts: Program | Body) -> Iterator[_Kind]:
    """The statements of one kind in these programs or bodies, nested ones included."""
    return (s for part in parts for s in walk(part if isinstance(part, tuple) else part.body) if isinstance(s, kind))


def transform(body: Body, function: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """Replaces each statement with those that `function` gives for it, from the inside out."""
    result: list[Stmt] = []
    for stmt in body:
        if type(stmt) in _BODIES:
            stmt = with_bodies(stmt, [transform(inner, function) for inner in bodies(stmt)])
        result += function(stmt)
    return tuple(result)


def edited(program: Program, kind: type[_Kind], function: Callable[[_Kind], Stmt | None]) -> Program:
    """The program with each statement of one kind replaced by `function` of it, or dropped where that gives None."""
    body = transform(program.body, lambda stmt: filter(None, [function(stmt) if isinstance(stmt, kind) else stmt]))
    return replace(program, body=body)
