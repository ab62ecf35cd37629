"""Whether an instruction looks for the elements of a matrix where the one that wrote them put them.

Bytes remember the `Pitches` of the access that wrote them, and a read must have the same. That holds for tiles with
fractals, from a push to its pop, and wherever else an access `takes_part`. Kernels reshape other tiles freely.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from ptile.check.accesses import MemoryAccess
from ptile.check.report import Finding, Findings
from ptile.ir.access import Access, tile_access
from ptile.ir.analysis import TileChoices
from ptile.ir.pitches import BAND, PITCH_FIXES, Pitches, pitches_of, takes_part
from ptile.ir.program import Program, walk
from ptile.ir.steps import ExpandedCall
from ptile.ir.tile import Tile
from ptile.machine.targets import BLOCK
from ptile.reference.core import CoreState
from ptile.reference.scalars import ScalarEvaluator


class Arrangement(NamedTuple):
    """How an access lays out its elements: the pitches on which a writer and a reader must agree.

    `bits` is the size of an element where a FIFO makes it part of the agreement, and otherwise 0.
    """

    pitches: tuple[int, ...]
    bits: int

    def fits(self, other: "Arrangement") -> bool:
        pairs = zip((*self.pitches, self.bits), (*other.pitches, other.bits))
        return self == other or all(own == others or not own or not others for own, others in pairs)


class _Arrangements:
    """The accesses of one expanded program, each prepared for finding its arrangement quickly."""

    def __init__(self, program: Program) -> None:
        choices, calls = TileChoices(program.body), (s.call for s in walk(program.body) if isinstance(s, ExpandedCall))
        tiles = [call.arguments.get("tile") for call in calls if call.op == "tpop"]
        self._popped = {number for tile in tiles if isinstance(tile, Tile) for number in choices(tile)}
        self._on_device = program.target.is_device
        self._known: dict[tuple[Access, int | None], tuple[ScalarEvaluator, int] | None] = {}

    def of(self, touch: MemoryAccess, core: CoreState) -> Arrangement | None:
        key = touch.access, touch.tile
        if key not in self._known:
            self._known[key] = self._prepare(touch)
        known = self._known[key]
        return known and Arrangement(tuple(known[0](core)), known[1])

    def _prepare(self, touch: MemoryAccess) -> tuple[ScalarEvaluator, int] | None:
        access, tile, reads = touch.access, touch.access.tile, touch.mode == "read"
        if touch.scratch or not self._on_device:
            return None
        issue, program, popped = touch.visit.site.stmt, touch.visit.site.program, touch.tile in self._popped
        assert isinstance(issue, ExpandedCall)
        agrees = takes_part(issue, access, None if touch.tile is None else program.tiles[touch.tile])
        if not reads:
            in_fifo = touch.op == "tpush"
        elif tile is None:
            in_fifo = touch.op == "tpop"
        elif (in_fifo := popped) and not tile.spec.boxed:
            access = tile_access(tile, 0, tile.shape)  # the instruction may pick or repeat its elements
        pitches = pitches_of(access) if agrees or in_fifo else None
        if pitches is None and popped and not reads:
            pitches = Pitches(0, 0, 0)  # it agrees with all, and marks the bytes as part of an item
        return pitches and (ScalarEvaluator(pitches), access.dtype.bits * in_fifo)


_PREPARED: WeakKeyDictionary[Program, _Arrangements] = WeakKeyDictionary()


def arrangement_of(touch: MemoryAccess, core: CoreState) -> Arrangement | None:
    """None for an access that takes no part in the agreement."""
    program = touch.visit.site.program
    prepared = _PREPARED.get(program) or _PREPARED.setdefault(program, _Arrangements(program))
    return prepared.of(touch, core)


def _spelled(touch: MemoryAccess, own: Arrangement, other: Arrangement) -> str:
    """The first thing in which `own` differs."""
    if own.bits and other.bits and own.bits != other.bits:
        return f"elements of {own.bits} bits"
    mine, theirs = Pitches(*own.pitches), Pitches(*other.pitches)
    differs = next(name for name, a, b in zip(Pitches._fields, mine, theirs) if a and b and a != b)
    bits, tile = touch.access.dtype.bits, touch.access.tile
    lines, elements = ("columns", "rows") if tile and tile.spec.layout in ("ZN", "NN") else ("rows", "columns")
    if differs != "block":
        return f"a pitch of {getattr(mine, differs) // bits // (BAND if differs == 'band' else 1)} {elements}"
    count = mine.block // (bits * tile.spec.box[lines == "rows"] if tile and tile.spec.boxed else 8 * BLOCK)
    return f"a pitch of {count} {lines}" if count != 1 else f"dense {lines}"


def report_disagreement(
    findings: Findings, write: MemoryAccess, written: Arrangement, read: MemoryAccess, wanted: Arrangement
) -> None:
    key = "pitch", write.visit.site.key, read.visit.site.key
    findings.add(key, lambda: _disagreement(write, written, read, wanted), read.visit)


def _disagreement(write: MemoryAccess, written: Arrangement, read: MemoryAccess, wanted: Arrangement) -> Finding:
    message = (
        f"{write.op} writes {write.subject} with {_spelled(write, written, wanted)}, but {read.op} reads"
        f" {read.subject} with {_spelled(read, wanted, written)}, so a device computes with the wrong elements"
    )
    fix = PITCH_FIXES["FIFO" if written.bits else str(read.access.space)]
    return Finding("operand", message, [write.label(), read.label()], fix)
