"""The on-chip buffers of a launch's first block: which tile has which bytes and when, and what is left."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ptile.ir.fifo import Fifo
from ptile.ir.program import Call, Declare, Program, every, walk
from ptile.machine.enums import TileType
from ptile.machine.targets import SECOND_VEC
from ptile.profile.events import BufferUse
from ptile.profile.recorder import Recording
from ptile.profile.sites import Sites
from ptile.profile.structs import TICKS

Span = tuple[int, int]  # a first byte, and the one past the last
Uses = dict[int, list[BufferUse]]  # by the number of the tile


def _size(spans: Iterable[Span]) -> int:
    """The number of bytes that lie in any of them."""
    size = reach = 0
    for low, high in sorted(spans):
        size, reach = size + max(high - max(low, reach), 0), max(reach, high)
    return size


def _uses(recording: Recording) -> dict[tuple[TileType, str], Uses]:
    """By each buffer's kind and name. A cube core that writes to a vector core's buffer counts as its user."""
    buffers: dict[tuple[TileType, str], Uses] = defaultdict(lambda: defaultdict(list))
    for who, own in recording.uses.items():
        for (space, number), uses in own.items():
            loc = TileType.Vec if space == SECOND_VEC else TileType(space)
            second = space == SECOND_VEC or who.subblock
            name = f"Vec of AIV{int(second)}" if loc == TileType.Vec and who.kind else str(loc)
            buffers[loc, name][number] += uses
    for loc in {tile.spec.loc for tile in recording.launch.program.tiles} - {loc for loc, _ in buffers}:
        buffers[loc, str(loc)] = {}
    return buffers


def _lifetime(recording: Recording, use: BufferUse) -> tuple[int, int]:
    rows = recording.events.rows
    return round(rows["start"][use.first] / TICKS), round(rows["done"][use.last] / TICKS)


def _declared(program: Program) -> dict[int, Span]:
    """The bytes of each tile whose address is a constant."""
    declarations = every(Declare, program)
    return {d.tile: (d.addr, d.addr + program.tiles[d.tile].spec.nbytes) for d in declarations if type(d.addr) is int}


def _slots(program: Program) -> set[object]:
    """The numbers of the tiles that hold FIFOs' slots."""
    fifos = (stmt.arguments.get("fifo") for stmt in walk(program.body) if isinstance(stmt, Call))
    tiles = (tile for fifo in fifos if isinstance(fifo, Fifo) for tile in (fifo.c2v, fifo.v2c))
    return {tile.which for tile in tiles if tile is not None and isinstance(tile.which, int)}


def buffers(recording: Recording, sites: Sites) -> list[dict[str, Any]]:
    """Bytes are `used` if an instruction touched them. They are `reserved` if not, and a tile or the library has them.

    A tile that needs no bytes of its own is declared at address 0, so there only a use shows that it has them.
    """
    program, result = recording.launch.program, []
    declared, slots, target = _declared(program), _slots(program), program.target
    for (loc, name), uses in sorted(
        _uses(recording).items(), key=lambda item: (list(TileType).index(item[0][0]), item[0])
    ):
        rows: list[dict[str, Any]] = []
        held: list[Span] = []
        for number, tile in enumerate(program.tiles):
            if tile.spec.loc != loc:
                continue
            own, span = uses.get(number, []), declared.get(number)
            row = {"name": tile.name or "unnamed", "site": sites.number(tile.location, str(tile.spec))}
            rows += [row | {"bytes": (u.low, u.high), "cycles": _lifetime(recording, u)} for u in own]
            if span and not (span[0] or number in slots or any(use.low < span[1] for use in own)):
                span = None
            held += [span] if span else []
            rows += [] if own else [row | {"bytes": span, "idle": "FIFO slots" if number in slots else "not used"}]
        if loc == TileType.Vec and (scratch := target.hidden_scratch):
            held.append((scratch.start, scratch.stop))
            rows.append({"name": "(library)", "bytes": held[-1], "idle": "scratch of PTO's own library"})
        touched = [(use.low, use.high) for own in uses.values() for use in own]
        sizes = {"used": _size(touched), "reserved": _size(touched + held) - _size(touched)}
        rows.sort(key=lambda row: (row["bytes"] is None, row["bytes"] and row["bytes"][0]))
        capacity = target.capacity[loc] if target.is_device else None
        result.append({"name": name, "capacity": capacity, **sizes, "held": held, "tiles": rows})
    return result
