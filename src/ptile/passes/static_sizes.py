"""Which valid sizes are part of a tile's type. The writers spell those as constants, and some device rules ask."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import cast

from ptile.ir.analysis import TileChoices, tiles_of
from ptile.ir.expr import Value, Var
from ptile.ir.program import Call, Declare, Program, every, walk
from ptile.ir.tile import Tile
from ptile.isa.control.comm import STAGED
from ptile.isa.declare.context import CallContext, Slot, TileState
from ptile.isa.declare.table import TABLE

Size = tuple[int, int] | None


class _DeclaredSizes:
    """As much of a `TileState` as a rule about types needs. What is not static is unknown."""

    def __init__(self, sizes: Sequence[Size], choices: TileChoices) -> None:
        self.sizes, self.choices = sizes, choices

    def get(self, tile: Tile, slot: Slot) -> Value:
        size = self.sizes[self.choices(tile)[0]]
        return size[slot == "cols"] if size and slot in ("rows", "cols") else Var(slot)

    def is_static(self, tile: Tile, axis: int) -> bool:
        return self.sizes[self.choices(tile)[0]] is not None


def _unsound_if_static(program: Program, calls: Iterable[Call], state: _DeclaredSizes) -> Iterator[int]:
    """The tiles whose static size would break a rule that a dynamic one keeps."""
    for call in calls:
        for rule in TABLE[call.op].rules:
            if rule.lifted_by:
                op = CallContext(call.op, program.target, cast(TileState, state), None)
                if rule.test(op, call.arguments) is not True:
                    yield from state.choices.among([call], rule.lifted_by)


def _make_dynamic(sizes: list[Size], numbers: Iterable[int], groups: set[tuple[int, ...]]) -> None:
    """Tiles that stand in for one another have one type, so each group that is left with two follows."""
    for number in numbers:
        sizes[number] = None
    while mixed := [group for group in groups if len({sizes[number] for number in group}) > 1]:
        for group in mixed:
            for number in group:
                sizes[number] = None


def static_valid_sizes(program: Program, resizing: Container[str] = ()) -> tuple[Size, ...]:
    """PTO makes a valid size part of the tile's type, unless it is marked dynamic. A static one cannot be 0.

    `resizing` names instructions that count as changing the valid size of all their tiles.
    """
    sizes: list[Size] = [None] * len(program.tiles)
    calls: list[Call] = []
    declared: set[int] = set()
    resized = {number for number, tile in enumerate(program.tiles) if tile.static_axes == ()}  # its file says so
    if (written := program.static_axes) is not None:
        resized |= {number for number in range(len(sizes)) if not {(number, 0), (number, 1)} <= written}
    groups: set[tuple[int, ...]] = set()
    choices = TileChoices(program.body)
    for stmt in walk(program.body):
        if isinstance(stmt, Declare):
            rows, cols = stmt.valid
            size = (rows, cols) if isinstance(rows, int) and isinstance(cols, int) and rows and cols else None
            sizes[stmt.tile] = size if stmt.tile not in declared or sizes[stmt.tile] == size else None
            declared.add(stmt.tile)
        elif isinstance(stmt, Call):
            calls.append(stmt)
            for name, tile in tiles_of(stmt):
                groups.add(group := tuple(choices(tile)))
                resized.update(group if name in TABLE[stmt.op].resizes or stmt.op in resizing else ())
    _make_dynamic(sizes, resized, groups)
    _make_dynamic(sizes, list(_unsound_if_static(program, calls, _DeclaredSizes(sizes, choices))), groups)
    return tuple(sizes)


def static_axes(program: Program) -> frozenset[tuple[int, int]]:
    """Each tile's number and axis whose valid size is a constant of the tile's type, as written or as chosen."""
    if program.static_axes is not None:
        return program.static_axes
    chosen = {(tile, axis) for tile, size in enumerate(static_valid_sizes(program)) if size for axis in (0, 1)}
    written = {(number, axis) for number, tile in enumerate(program.tiles) for axis in tile.static_axes or ()}
    staging = TileChoices(program.body).among(call for call in every(Call, program) if call.op in STAGED)
    return frozenset(pair for pair in chosen | written if pair[0] not in staging)  # the C++ writer makes those dynamic
