"""Liveness analysis: when each storage holds a value that is still needed, as ranges of positions in a core's program.

A read keeps its storage live back to the last write that is certain to have run and to cover it. If there is no such
write, the storage is live from its first use, and throughout every loop that could carry a value to the read. Every
doubt thus lengthens a lifetime, which may cost room but never a value.
"""

from collections import ChainMap
from typing import NamedTuple

from ptile.errors import Location
from ptile.ir.access import Access
from ptile.ir.analysis import tiles_of, variables_in, variables_set
from ptile.ir.expr import Var, same
from ptile.ir.indexed_steps import Merge, Pack, Scatter
from ptile.ir.program import Body, Declare, For, If, Program, Stmt, While, bodies, walk
from ptile.ir.ranks import Stage
from ptile.ir.records import Mutable
from ptile.ir.steps import ExpandedCall, Scratch
from ptile.ir.tensor import ArrayParam
from ptile.ir.tile import Tile
from ptile.machine.enums import TileType
from ptile.passes.expand import expand
from ptile.passes.memory.storage import Storage, Storages

ALWAYS = range(1 << 62)
_WRITES_KEPT = 4  # for each storage


class TileWrite(NamedTuple):
    """A write to a storage, at a position in the program. It is `whole` if it covers all the storage's bytes."""

    position: int
    access: Access
    whole: bool


class LoopSpan(Mutable):
    """A loop of the program, with the tiles that it declares and the storages that are live throughout it."""

    start: int
    declared: set[int]
    spanned: dict[Storage, None]  # live from its start to its end
    running: bool = True


def _covers(write: TileWrite, read: Access) -> bool:
    counts = zip(write.access.shape, read.shape)
    enough = all(same(a, b) or (isinstance(a, int) and isinstance(b, int) and a >= b) for a, b in counts)
    return write.whole or (enough and same(write.access.base, read.base) and write.access.same_elements(read))


class Lifetimes:
    """Walks one core's program, and fills in `live` and `pipes` for each storage that it uses.

    `lines` has the source line of each position.
    """

    def __init__(self, program: Program, storages: Storages) -> None:
        self._core, self._storages = program.core, storages
        self._owners = {storage: number for number, storage in storages.free.items()}
        self.lines: list[Location | None] = []
        self.uses_hidden_scratch = False
        self._loops: list[LoopSpan] = []
        self._writes: ChainMap[Storage, list[TileWrite]] = ChainMap()  # those that are certain to have run
        self._begun: ChainMap[Storage, bool] = ChainMap()  # written at all, if every loop takes a trip
        self._first: dict[Storage, tuple[int, list[LoopSpan]]] = {}  # its first use, and the loops round that
        self._assigned: dict[Var, int] = {}
        loops = [stmt for stmt in walk(program.body) if isinstance(stmt, For | While)]
        self._declared = ({stmt.tile for stmt in walk((loop,)) if isinstance(stmt, Declare)} for loop in loops)
        self._body(expand(program).body)

    def _body(self, body: Body) -> None:
        for stmt in body:
            self.lines.append(stmt.location)
            if isinstance(stmt, ExpandedCall):
                self._issue(stmt)
            elif isinstance(stmt, If):
                self._branch(stmt)
            elif isinstance(stmt, For | While):
                self._loop(stmt)
            self._note_assignments(stmt)

    def _note_assignments(self, stmt: Stmt) -> None:
        self._assigned |= dict.fromkeys(() if isinstance(stmt, For) else variables_set(stmt), len(self.lines) - 1)

    def _branch(self, stmt: If) -> None:
        writes, begun = [], []
        for body in bodies(stmt):
            self._writes, self._begun = self._writes.new_child(), self._begun.new_child()
            self._body(body)
            writes.append(self._writes.maps.pop(0))
            begun.append(self._begun.maps.pop(0))
        self._begun.update(dict.fromkeys(begun[0].keys() & begun[1].keys(), True))
        for storage in writes[0].keys() & writes[1].keys():
            for first in writes[0][storage]:
                seconds = [w for w in writes[1][storage] if w.whole or (not first.whole and _covers(w, first.access))]
                if seconds:
                    self._remember(storage, first._replace(position=min(first.position, seconds[0].position)))

    def _loop(self, stmt: For | While) -> None:
        loop = LoopSpan(len(self.lines) - 1, next(self._declared), {})
        for inner in walk((stmt,)):
            self._note_assignments(inner)
        self._loops.append(loop)
        self._writes = self._writes.new_child()
        for body in bodies(stmt):
            self._body(body)
        self._writes = self._writes.parents
        self._loops.pop().running = False
        for storage in loop.spanned:
            storage.live.append(range(loop.start, len(self.lines)))

    def _issue(self, issue: ExpandedCall) -> None:
        now = len(self.lines) - 1
        if not any(step.reads or step.writes for step in issue.steps):
            return
        touched = [access.tile for step in issue.steps for access in (*step.reads, *step.writes)]
        touched += [tile for pair in issue.disjoint for tile in pair]
        tiles = [tile for name, tile in tiles_of(issue.call) if name != "tmp" or any(tile is t for t in touched)]
        tiles += [area.tile for step in issue.steps if isinstance(step, Stage) for area in step.tiles if area.tile]
        operands = {storage: None for tile in tiles for storage in self._storages.of(tile)}  # but for idle scratch
        for storage in operands:  # so no two operands of one instruction overlap
            if not self._is_foreign(storage):
                storage.live.append(range(now, now + 1))
                storage.pipes |= {issue.pipe}
        for step in issue.steps:
            for access, writing in [(a, False) for a in step.reads] + [(a, True) for a in step.writes]:
                if isinstance(step, Scratch):
                    self.uses_hidden_scratch |= access.tile is None
                elif not isinstance(access.space, ArrayParam):
                    storages = self._storages.of(access.tile) if access.tile else list(operands)
                    self._access(access, writing, isinstance(step, Scatter | Pack | Merge), storages)

    def _is_foreign(self, storage: Storage) -> bool:
        return self._core is not None and (storage.loc == TileType.Vec) != (self._core == "vector")

    def _access(self, access: Access, writing: bool, sparse: bool, storages: list[Storage]) -> None:
        """A `sparse` write changes only some of the elements that it names."""
        now = len(self.lines) - 1
        for storage in storages:
            if self._is_foreign(storage):
                storage.live.append(ALWAYS)  # another core's pace is its own
                continue
            self._first.setdefault(storage, (now, self._loops[:]))
            if not writing:
                self._read(storage, access)
                continue
            rows, cols = access.shape
            known = isinstance(rows, int) and isinstance(cols, int) and len(storages) == 1
            whole = known and int(rows) * int(cols) * access.dtype.bits >= 8 * storage.size
            if not sparse:
                self._remember(storage, TileWrite(now, access, whole))
            self._begun[storage] = True

    def _remember(self, storage: Storage, write: TileWrite) -> None:
        writes = [write, *self._writes.get(storage, ())]
        self._writes[storage] = sorted(writes, key=lambda write: -write.position)[:_WRITES_KEPT]

    def _is_current(self, write: TileWrite) -> bool:
        """Whether the values in a write's address and size still mean what they did."""
        parts = write.access.base, write.access.rows, write.access.cols
        return write.whole or all(self._assigned.get(var, -1) < write.position for var in variables_in(parts))

    def _read(self, storage: Storage, access: Access) -> None:
        covering = (w for w in self._writes.get(storage, ()) if _covers(w, access) and self._is_current(w))
        if write := next(covering, None):
            start = write.position
            loops = [loop for loop in self._loops if loop.start > start]
        else:
            start, around = self._first[storage]
            start = next((loop.start for loop in around if not loop.running), start)
            loops = [loop for loop in self._loops if not self._starts_afresh(storage, access.tile, loop)]
        storage.live.append(range(start, len(self.lines)))
        if loops:
            loops[0].spanned[storage] = None

    def _starts_afresh(self, storage: Storage, tile: Tile | None, loop: LoopSpan) -> bool:
        """A tile that a loop declares and then writes holds nothing from the trip before, unless a name carries it."""
        if tile is None or storage not in self._begun:
            return False
        carried = isinstance(tile.which, Var) and tile.which.definition is None
        return not carried and {self._owners.get(storage), *self._storages.choices(tile)} <= loop.declared
