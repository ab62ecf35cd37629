"""Tiles whose sharing of bytes is meant. The checker warns of a clobber only between different families."""

from ptile.ir.analysis import TileChoices, tiles_of
from ptile.ir.program import Call, Program, walk
from ptile.isa.declare.table import TABLE
from ptile.machine.enums import Pipe


def families(program: Program) -> dict[int, int]:
    """For each tile, the first of its family: those that are views of one another, or that are declared to be."""
    choices, groups = TileChoices(program.body), {number: {number} for number in range(len(program.tiles))}
    related: dict[object, list[int]] = {}
    for number, tile in enumerate(program.tiles):
        if tile.family is not None:
            related.setdefault(tile.family, []).append(number)
    for stmt in walk(program.body):
        if isinstance(stmt, Call) and TABLE[stmt.op].moves and len(tiles := list(tiles_of(stmt))) > 1:
            related[stmt] = [number for _, tile in tiles for number in choices(tile)]
    for numbers in related.values():
        joined = set().union(*(groups[number] for number in numbers))
        groups |= dict.fromkeys(joined, joined)
    return {number: min(group) for number, group in groups.items()}


def loaders(program: Program) -> set[int]:
    """The tiles of a C++ kernel that are only loaded, set or padded, and so can only be meant to fill another's bytes.

    A valid size or a pad value is part of a tile's type there, so kernels make such a tile for a single load.
    """
    if program.static_axes is None:
        return set()
    choices, loaded, used = TileChoices(program.body), set[int](), set[int]()
    for call in (stmt for stmt in walk(program.body) if isinstance(stmt, Call)):
        entry = TABLE[call.op]
        fills = call.op in ("tload", "set_value") or call.op.startswith("tfillpad")
        if fills or entry.forms[call.form].pipe != Pipe.S or call.op in ("get_value", "treshape", "tsubview"):
            (loaded if fills else used).update(number for _, tile in tiles_of(call) for number in choices(tile))
    return loaded - used
