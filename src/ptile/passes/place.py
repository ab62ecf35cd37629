"""Gives an address to each tile that has none."""

from collections.abc import Iterator
from dataclasses import replace

from ptile.errors import PtileError
from ptile.ir.analysis import TileChoices, tiles_of
from ptile.ir.program import Call, Declare, Program, Stmt, TileDecl, transform, walk
from ptile.isa.table import TABLE
from ptile.machine.enums import TileType
from ptile.machine.layouts import round_up
from ptile.machine.targets import Target

_ALIGNMENT = 32


def first_gap(tile: TileDecl, taken: list[range], target: Target) -> int:
    addr, spec = 0, tile.spec
    for used in sorted(taken, key=lambda r: r.start):
        if addr + spec.nbytes > used.start:
            addr = max(addr, round_up(used.stop, _ALIGNMENT if target.is_device else 2 * _ALIGNMENT))
    if addr + spec.nbytes > (capacity := target.capacity[spec.loc]):
        message = f"`{tile.name}` needs {spec.nbytes} bytes of {spec.loc}, and {addr} of its {capacity} are taken"
        raise PtileError("capacity", message, "use smaller tiles, or fewer", tile.location)
    return addr


def place(program: Program) -> Program:
    """Tiles lie one after another in each buffer, clear of those at constant addresses."""
    choices = TileChoices(program.body)
    taken: dict[TileType, list[range]] = {loc: [] for loc in TileType}
    needs_room: dict[int, bool] = {}  # decided by a tile's first use

    def pin(number: int, addr: object) -> None:
        spec = program.tiles[number].spec
        needs_room.setdefault(number, False)
        if isinstance(addr, int):
            taken[spec.loc].append(range(addr, addr + spec.nbytes))

    for stmt in walk(program.body):
        if isinstance(stmt, Declare) and stmt.addr is not None:
            pin(stmt.tile, stmt.addr)
        for name, operand in tiles_of(stmt) if isinstance(stmt, Call) else ():
            assert isinstance(stmt, Call)
            for number in choices(operand):
                if name in TABLE[stmt.op].moves:
                    pin(number, stmt.arguments.get("addr"))
                elif name not in TABLE[stmt.op].resizes:
                    needs_room.setdefault(number, True)

    def assign(stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, Declare) or stmt.addr is not None:
            yield stmt
            return
        tile, addr = program.tiles[stmt.tile], 0
        if needs_room.get(stmt.tile):
            addr = first_gap(tile, taken[tile.spec.loc], program.target)
            pin(stmt.tile, addr)
        yield replace(stmt, addr=addr)

    return replace(program, body=transform(program.body, assign))
