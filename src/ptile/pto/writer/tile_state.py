"""PTOAS has no operation that reads a tile's address or valid size, so a kernel that does follows them in variables."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, cast

from ptile.ir.analysis import TileChoices
from ptile.ir.expr import Value, Var, select
from ptile.ir.program import Assign, Call, Declare, Program, Stmt, transform, walk
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext, Slot, TileState
from ptile.isa.declare.table import TABLE
from ptile.passes.prune import prune

_VIEWS = ("treshape", "tsubview")
_FOLLOWED = (*_VIEWS, "tassign", "set_valid", "set_conv", "get_valid", "tget_scale_addr")


class _Follower:
    """The `TileState` that those instructions' meanings run against."""

    core = None

    def __init__(self, program: Program) -> None:
        self.program, self.choices = program, TileChoices(program.body)
        self._variables: dict[tuple[int, Slot], Var] = {}
        self.updates: dict[Var, Value] = {}
        self.address: Value = 0

    def _variable(self, number: int, slot: Slot) -> Var:
        return self._variables.setdefault((number, slot), Var(""))

    def get(self, tile: Tile, slot: Slot) -> Value:
        *others, last = self.choices(tile)
        value: Value = self._variable(last, slot)
        for number in others:
            value = select(tile.which == number, self._variable(number, slot), value)
        return value

    def set(self, tile: Tile, slot: Slot, value: Value) -> None:
        self.address = value
        for number in self.choices(tile):
            var = self._variable(number, slot)
            self.updates[var] = select(tile.which == number, value, var)

    def name(self, tile: Tile) -> str:
        return "the tile"


def followed(program: Program, reshapes: Collection[Call]) -> Program:
    """Each view of a tile becomes a `tassign`, except these `reshapes` and views of what a FIFO has placed."""
    calls = [stmt for stmt in walk(program.body) if isinstance(stmt, Call)]
    if not any(call.op in (*_VIEWS, "get_valid") and call not in reshapes for call in calls):
        return program
    state = _Follower(program)
    unknown: set[int] = set()  # the tiles whose addresses cannot be followed
    count = -1
    while count < len(unknown):
        count = len(unknown)
        for call in calls:
            tiles = {key: state.choices(tile) for key, tile in call.arguments.items() if isinstance(tile, Tile)}
            if call.op not in _FOLLOWED or not unknown.isdisjoint(tiles.get("src", ())):
                unknown.update(number for key in TABLE[call.op].moves for number in tiles.get(key, ()))

    def follow(stmt: Stmt) -> Iterator[Stmt]:
        state.updates = {}
        if isinstance(stmt, Declare):
            tile = Tile.numbered(program.tiles[stmt.tile].spec, stmt.tile)
            slots: tuple[Slot, ...] = ("addr", "rows", "cols")
            for slot, value in zip(slots, (stmt.addr, *stmt.valid)):
                state.set(tile, slot, 0 if value is None else value)
        elif isinstance(stmt, Call) and stmt.op in _FOLLOWED:
            op = CallContext(stmt.op, program.target, cast(TileState, state), None, stmt.result)
            TABLE[stmt.op].forms[stmt.form].meaning(op, **stmt.arguments)
            if stmt.result is not None and op.answer is not None:
                yield Assign((stmt.result,), (op.answer,), location=stmt.location)
                return
            if stmt.op in _VIEWS and stmt not in reshapes and unknown.isdisjoint(state.choices(stmt.arguments["src"])):
                arguments: dict[str, Any] = {"tile": stmt.arguments["dst"], "addr": state.address}
                stmt = Call("tassign", 0, arguments, location=stmt.location)
        yield stmt
        if state.updates:
            yield Assign(tuple(state.updates), tuple(state.updates.values()), location=stmt.location)

    return prune(replace(program, body=transform(program.body, follow)))
