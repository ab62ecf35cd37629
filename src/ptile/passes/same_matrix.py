"""Finds the tiles without fractals whose pitch a reader must keep.

Kernels reshape such tiles freely, so another pitch is in general no fault. It is one where two tiles stand for the
same matrix: they have one address, layout, size of element and valid size, and one is never given a value of its own.
Each core of a mixed kernel declares its own tile for what passes between them, and that is where widths drift apart.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from ptile.ir.analysis import tiles_of
from ptile.ir.program import Call, Declare, Program, every
from ptile.ir.tile import Tile
from ptile.passes.memory.storage import Storages
from ptile.passes.tile_families import families


def _given(program: Program, storages: Storages) -> set[int]:
    """The tiles that some instruction fills without reading them."""
    given: set[int] = set()
    for call in every(Call, program):
        operands = [(name, number) for name, tile in tiles_of(call) for number in storages.choices(tile)]
        sources = {number for name, number in operands if name.startswith("src")}
        given |= {number for name, number in operands if name.startswith(("dst", "tmp")) or call.op == "tpop"} - sources
    return given


def mark_same_matrices(program: Program) -> Program:
    """Sets `keeps_pitch` on both tiles of each such pair whose pitches differ. Every tile must have its address."""
    alike: dict[Hashable, dict[int, int]] = defaultdict(dict)  # the pitch of each tile
    for stmt in every(Declare, program) if program.target.is_device else ():
        spec = program.tiles[stmt.tile].spec
        if not spec.boxed and all(isinstance(size, int) and size > 1 for size in stmt.valid):
            alike[spec.loc, spec.layout, spec.dtype.bits, stmt.valid][stmt.tile] = spec.stored[spec.layout == "ND"]
    if not (groups := [group for group in alike.values() if len(set(group.values())) > 1]):
        return program
    storages, family, marked = Storages(program), families(program), set()
    given = {family[number] for number in _given(program, storages)}
    for group in groups:
        at: dict[int, list[int]] = defaultdict(list)
        for number in group:
            for area in storages.areas(Tile.numbered(program.tiles[number].spec, number)):
                at[area.start].append(number)
        for numbers in at.values():
            sides = [[number for number in numbers if (family[number] in given) == side] for side in (True, False)]
            for own, others in (sides, sides[::-1]):
                pitches = {group[number] for number in others}
                marked |= {number for number in own if pitches - {group[number]}}
    tiles = tuple(replace(tile, keeps_pitch=True) if k in marked else tile for k, tile in enumerate(program.tiles))
    return replace(program, tiles=tiles) if marked else program
