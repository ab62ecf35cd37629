"""Follows the addresses and valid sizes of tiles in variables, where PTOAS cannot read or change them.

PTOAS has no operation that reads a tile's address. Its `pto.tassign` is declared free of effects and yet changes its
operand, so it may be dropped or merged with another. ptile never writes it: a tile that moves is allocated anew, where
it is next used, from the variables.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, cast

from ptile.ir.analysis import TileChoices, tiles_of
from ptile.ir.expr import Value, Var, select
from ptile.ir.program import Assign, Body, Call, Declare, Program, Stmt, bodies, every, walk, with_bodies
from ptile.ir.tile import Tile
from ptile.isa.control.scalar import MOVES
from ptile.isa.declare.context import CallContext, Slot, TileState
from ptile.isa.declare.table import TABLE, changed_tiles
from ptile.passes.prune import prune
from ptile.passes.tile_families import families
from ptile.pto.writer.tiles import TileUses

StaticSizes = tuple[tuple[int, int] | None, ...]


class _Follower:
    """The `TileState` that those instructions' meanings run against."""

    core = None
    is_from_cpp = False

    def __init__(self, program: Program) -> None:
        self.program, self.choices = program, TileChoices(program.body)
        self._variables: dict[tuple[int, Slot], Var] = {}
        self.updates: dict[Var, Value] = {}

    def _variable(self, number: int, slot: Slot) -> Var:
        return self._variables.setdefault((number, slot), Var(""))

    def get(self, tile: Tile, slot: Slot) -> Value:
        *others, last = self.choices(tile)
        value: Value = self._variable(last, slot)
        for number in others:
            value = select(tile.which == number, self._variable(number, slot), value)
        return value

    def set(self, tile: Tile, slot: Slot, value: Value) -> None:
        for number in self.choices(tile):
            var = self._variable(number, slot)
            self.updates[var] = select(tile.which == number, value, var)

    def name(self, tile: Tile) -> str:
        return "the tile"


def _closed(numbers: set[int], groups: Collection[list[int]]) -> set[int]:
    """The tiles, and all that stand in for one of them."""
    while new := {number for group in groups if not numbers.isdisjoint(group) for number in group} - numbers:
        numbers = numbers | new
    return numbers


def _moving(uses: TileUses) -> set[int]:
    """The tiles that move, but for those whose state variables cannot hold: a `ConvTile`'s, and what a FIFO places."""
    program, choices = uses.program, uses.choices
    calls = list(every(Call, program))
    groups = [choices(tile) for call in calls for _, tile in tiles_of(call) if not isinstance(tile.which, int)]
    moving = set(filter(uses.needs_moving, uses.declarations))
    placed: set[int] = set()
    kept = {number for number, tile in enumerate(program.tiles) if tile.spec.conv}
    views = []
    for call in calls:
        moved = sorted(choices.among([call], TABLE[call.op].moves))
        kept |= choices.among([call], [name for name, tile in tiles_of(call) if call.arguments[name] is not tile])
        if TABLE[call.op].role != "tile state":
            placed.update(moved)
        elif "src" in call.arguments:
            views.append((choices(call.arguments["src"]), moved))
        if call.op in MOVES and not (moved and uses.reshapes.get(moved[0]) is call):
            moving.update(moved)
    while new := {number for src, dst in views if not placed.isdisjoint(src) for number in dst} - placed:
        placed |= new
    return _closed(moving, groups) - _closed(placed | kept, groups)


class _Reallocator:
    """Rewrites a program. `tiles` and `valid` grow by an entry for each new allocation."""

    def __init__(self, uses: TileUses, moving: set[int]) -> None:
        program, self.moving, self.choices = uses.program, moving, uses.choices
        self.state, self.target, self.valid = _Follower(program), program.target, list(uses.valid)
        # The text no longer shows which tiles are views of one another, or one and the same, so it numbers them.
        family = families(program)
        marked = {
            family[number] for number, tile in enumerate(program.tiles) if number in moving or tile.family is not None
        }
        self.tiles = [replace(t, family=family[k]) if family[k] in marked else t for k, t in enumerate(program.tiles)]

    def body(self, body: Body, current: dict[int, Tile]) -> Body:
        """`current` has the allocations that still stand for their moving tiles at the start of the body."""
        result: list[Stmt] = []
        for stmt in body:
            changed = self.moving & {number for part in walk((stmt,)) for number in changed_tiles(part, self.choices)}
            current = {number: tile for number, tile in current.items() if number not in changed}
            if isinstance(stmt, Call | Declare):
                result += self._followed(stmt, not changed, current)
            else:
                result.append(with_bodies(stmt, [self.body(inner, current) for inner in bodies(stmt)]))
        return tuple(result)

    def _followed(self, stmt: Call | Declare, stays: bool, current: dict[int, Tile]) -> list[Stmt]:
        state, where = self.state, stmt.location
        state.updates = {}
        if isinstance(stmt, Declare):
            tile = Tile.numbered(self.tiles[stmt.tile].spec, stmt.tile)
            for slot, value in zip(("addr", "rows", "cols"), (stmt.addr, *stmt.valid)):
                state.set(tile, slot, 0 if value is None else value)
        elif TABLE[stmt.op].role == "tile state":
            op = CallContext(stmt.op, self.target, cast(TileState, state), None, stmt.result)
            TABLE[stmt.op].forms[stmt.form].meaning(op, **stmt.arguments)
            if stmt.result is not None and op.answer is not None:
                return [Assign((stmt.result,), (op.answer,), location=where)]
        kept = [] if not stays else list(self._allocated(stmt, current)) if isinstance(stmt, Call) else [stmt]
        return kept + [Assign(tuple(state.updates), tuple(state.updates.values()), location=where)] * bool(
            state.updates
        )

    def _allocated(self, call: Call, current: dict[int, Tile]) -> Iterator[Stmt]:
        """The call, after an allocation for each moving operand that has none."""
        chosen: dict[Value, Tile] = {}  # at run time, which holds only for this call
        arguments = dict(call.arguments)
        for name, tile in call.arguments.items():
            if not isinstance(tile, Tile) or (first := self.choices(tile)[0]) not in self.moving:
                continue
            known: dict[Any, Tile] = current if isinstance(tile.which, int) else chosen
            if tile.which not in known:
                number, size = len(self.tiles), self.valid[first]
                self.tiles.append(self.tiles[first])
                self.valid.append(size)
                valid = size or (self.state.get(tile, "rows"), self.state.get(tile, "cols"))
                yield Declare(number, valid, self.state.get(tile, "addr"), location=call.location)
                known[tile.which] = Tile.numbered(tile.spec, number)
            arguments[name] = known[tile.which]
        yield replace(call, arguments=arguments)


def followed(program: Program, valid: StaticSizes) -> tuple[Program, StaticSizes]:
    """The program with no `get_valid` and no tile that moves, where that can be done, and its tiles' valid sizes."""
    uses = TileUses(program, valid)
    moving = _moving(uses)
    if not moving and not any(isinstance(stmt, Call) and stmt.op == "get_valid" for stmt in walk(program.body)):
        return program, valid
    rewriter = _Reallocator(uses, moving)
    body = rewriter.body(program.body, {})
    return prune(replace(program, tiles=tuple(rewriter.tiles), body=body)), tuple(rewriter.valid)
