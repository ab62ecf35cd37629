"""Which valid sizes are part of a tile's type. The writers spell those as constants, and some device rules ask."""

from collections.abc import Container

from ptile.ir.analysis import TileChoices, tiles_of
from ptile.ir.program import Call, Declare, Program, walk
from ptile.isa.declare.table import TABLE


def static_valid_sizes(program: Program, resizing: Container[str] = ()) -> tuple[tuple[int, int] | None, ...]:
    """PTO makes a valid size part of the tile's type, unless it is marked dynamic. A static one cannot be 0.

    `resizing` names instructions that count as changing the valid size of all their tiles.
    """
    sizes: list[tuple[int, int] | None] = [None] * len(program.tiles)
    declared: set[int] = set()
    resized: set[int] = set()
    groups: set[tuple[int, ...]] = set()
    choices = TileChoices(program.body)
    for stmt in walk(program.body):
        if isinstance(stmt, Declare):
            rows, cols = stmt.valid
            size = (rows, cols) if isinstance(rows, int) and isinstance(cols, int) and rows and cols else None
            sizes[stmt.tile] = size if stmt.tile not in declared or sizes[stmt.tile] == size else None
            declared.add(stmt.tile)
        elif isinstance(stmt, Call):
            for name, tile in tiles_of(stmt):
                groups.add(group := tuple(choices(tile)))
                resized.update(group if name in TABLE[stmt.op].resizes or stmt.op in resizing else ())
    for number in resized:
        sizes[number] = None
    while mixed := [group for group in groups if len({sizes[number] for number in group}) > 1]:
        for group in mixed:
            for number in group:
                sizes[number] = None
    return tuple(sizes)


def static_axes(program: Program) -> frozenset[tuple[int, int]]:
    """Each tile's number and axis whose valid size is a constant of the tile's type."""
    if program.static_axes is not None:
        return program.static_axes
    return frozenset((tile, axis) for tile, size in enumerate(static_valid_sizes(program)) if size for axis in (0, 1))
