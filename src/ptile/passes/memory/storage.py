"""Which bytes each tile may stand for: room of its own, an address that the kernel gives, or another tile's."""

from collections.abc import Iterable, Iterator
from dataclasses import field
from functools import cached_property

from ptile.analysis.intervals import Bounds
from ptile.ir.analysis import TileChoices, reachable, tiles_of
from ptile.ir.expr import Value, Var
from ptile.ir.program import Body, Call, Declare, If, Program, Section, TileDecl, bodies
from ptile.ir.records import Mutable
from ptile.ir.tile import Tile
from ptile.isa.declare.table import TABLE
from ptile.machine.enums import Pipe, TileType


class Storage(Mutable):
    """Bytes of one buffer that live and die together: a tile to be placed, or a run of overlapping pinned tiles."""

    tile: TileDecl  # the first that lies there
    size: int
    pinned: int | None = None
    live: list[range] = field(default_factory=list)  # positions in the program of the buffer's core
    pipes: frozenset[Pipe] = frozenset()

    @property
    def loc(self) -> TileType:
        return self.tile.spec.loc


class Storages:
    """An alias analysis of tiles: maps each tile to the storages whose bytes it may use.

    `free` has the storage of each tile that is used before anything gives it an address.

    `unknown` names the buffers in which some tile goes to an address that has no bounds.
    """

    def __init__(self, program: Program) -> None:
        self._program, self.choices = program, TileChoices(program.body)
        self.free: dict[int, Storage] = {}
        self.pinned: list[Storage] = []
        self.unknown: set[TileType] = set()
        self._pins: list[tuple[range, int]] = []
        self._sources: dict[int, set[int]] = {}  # the tiles of which a tile becomes a view
        self._addressed: set[Value] = set()
        self._declared: dict[int, Value] = {}  # addresses from declarations that may yet be replaced before any use
        self._used: set[int] = set()  # where they were declared
        self._areas: dict[int, dict[range, None]] = {}
        self._overruns: list[tuple[Tile, int]] = []  # tiles, and how far past them the device writes
        self._scan(program.body)
        for number in sorted(self._declared.keys() - self._sources.keys()):
            self._pin(number, self._declared[number])
        self.free = dict(sorted(self.free.items()))
        self._own = {number: {storage: None} for number, storage in self.free.items()}
        self._merge_pins()
        self._reached: dict[int, list[int]] = {}
        sizes = [(storage, storage.size + excess) for tmp, excess in self._overruns for storage in self.of(tmp)]
        for storage, size in sizes:
            storage.size = max(storage.size, size)

    def of(self, tile: Tile) -> list[Storage]:
        return list({storage: None for number in self._behind(tile) for storage in self._own.get(number, ())})

    def areas(self, tile: Tile) -> list[range]:
        """In a program that has all its addresses, the bytes that a tile may cover."""
        return list({area: None for number in self._behind(tile) for area in self._areas.get(number, ())})

    def _behind(self, tile: Tile) -> Iterator[int]:
        """The tiles that this one may be, or be a view of."""
        for number in self.choices(tile):
            if number not in self._reached:
                self._reached[number] = sorted(reachable([number], lambda view: self._sources.get(view, ())))
            yield from self._reached[number]

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds(self._program)

    def _scan(self, body: Body) -> set[Value]:
        """Returns the tiles that the body is certain to give an address."""
        gained: set[Value] = set()
        for stmt in body:
            new: Iterable[Value] = ()
            if isinstance(stmt, Declare) and stmt.addr is not None:
                self._declared[stmt.tile] = stmt.addr
            elif isinstance(stmt, Call):
                new = self._call(stmt)
            elif inner := [self._scan(part) for part in bodies(stmt)]:
                new = inner[0] & inner[-1] if isinstance(stmt, If | Section) else ()
            gained |= (fresh := set(new) - self._addressed)
            self._addressed |= fresh
        self._addressed -= gained
        return gained

    def _call(self, call: Call) -> list[Value]:
        instruction, operands = TABLE[call.op], list(tiles_of(call))
        moved = [tile for name, tile in operands if name in instruction.moves]
        others = [tile for name, tile in operands if name not in instruction.moves + instruction.resizes]
        for names, reach in instruction.reaches:
            if tmp := next((call.arguments[name] for name in names if name in call.arguments), None):
                self._overruns.append((tmp, reach(self._program.target, **call.arguments) - tmp.nbytes))
        for tile in others:
            for number in self.choices(tile) if tile.which not in self._addressed else ():
                if number not in self._addressed and number not in self._used:
                    self._used.add(number)
                    if number in self._declared:
                        self._pin(number, self._declared.pop(number))
                    else:
                        self.free[number] = Storage(self._program.tiles[number], tile.nbytes)
        for tile in moved:
            sources = {number for other in others if other.loc == tile.loc for number in self.choices(other)}
            for number in self.choices(tile):
                self._sources.setdefault(number, set()).update(sources)
                if not sources and "addr" in call.arguments:
                    self._pin(number, call.arguments["addr"])
                elif not sources:  # its address follows that of a tile in another buffer
                    self._pin(number, Var("anywhere"))
        return [tile.which for tile in moved]

    def _pin(self, number: int, addr: Value) -> None:
        spec = self._program.tiles[number].spec
        low, high = (addr, addr) if isinstance(addr, int) else self._bounds(addr)
        capacity = self._program.target.capacity[spec.loc]
        if isinstance(addr, int) or max(low, 0) <= high <= capacity - spec.nbytes:
            area = range(int(max(low, 0)), int(high) + spec.nbytes)
            self._pins.append((area, number))
        else:
            area = range(capacity)
            self.unknown.add(spec.loc)
        self._areas.setdefault(number, {})[area] = None

    def _merge_pins(self) -> None:
        last: dict[TileType, tuple[int, Storage]] = {}
        for area, number in sorted(self._pins, key=lambda pin: pin[0].start):
            tile = self._program.tiles[number]
            start, storage = last.get(tile.spec.loc, (0, None))
            if storage is None or start + storage.size <= area.start:
                start, storage = last[tile.spec.loc] = area.start, Storage(tile, 0, area.start)
                self.pinned.append(storage)
            storage.size = max(storage.size, area.stop - start)
            self._own.setdefault(number, {})[storage] = None
