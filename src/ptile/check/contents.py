"""What each byte holds, in program order: which tile wrote it, in what arrangement, and whether its value is defined.

Reading undefined bytes is no fault, as kernels compute on padding all the time. They are followed, element by element,
until they reach global memory, an index or a branch.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from ptile.check.accesses import MemoryAccess, Picks, Visit
from ptile.check.byte_maps import Footprint, rectangle
from ptile.check.handover import Arrangement, arrangement_of, report_disagreement
from ptile.check.report import CitedLine, Finding, Findings
from ptile.check.undefined import DefinedBits, Mask, Undefined, control_of
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Var
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import Assign, TileDecl
from ptile.ir.steps import ExpandedCall, Read, Step
from ptile.reference.core import CoreState

_READING = ("read", "add")
_NONE: frozenset[int] = frozenset()
_SERIALS = count()


class Origin(NamedTuple):
    """The first read of some undefined bytes. If they had been written, `scratch` is what spoiled them.

    For what an earlier item left in a slot, that is the push of the present one.
    """

    read: MemoryAccess
    scratch: MemoryAccess | None


@dataclass(slots=True, eq=False)
class Content:
    """What some bytes hold: the result of one write.

    `origin` is set if any of what the write stored is undefined. `displaced` has the tiles that lost these bytes.

    A later write has a larger `serial`.
    """

    write: MemoryAccess
    origin: Origin | None
    displaced: frozenset[int]
    arrangement: Arrangement | None
    serial: int


def named_after_roots(tiles: tuple[TileDecl, ...], family: Mapping[int, int]) -> tuple[TileDecl, ...]:
    """A view without a name of its own goes by that of the first tile of its family."""
    return tuple(replace(t, name=tiles[family[k]].name) if t.name == f"tile{k}" else t for k, t in enumerate(tiles))


def _returns(touches: list[MemoryAccess], bits: DefinedBits, spoiled: Mask) -> bool:
    """Whether a store only puts undefined bytes back where a load found them, and they are still undefined there.

    A kernel that changes part of a region loads and stores all of it, and the rest of it may never have been written.
    """
    if [touch.op for touch in touches] != ["tstore", "tstore"] or touches[1].mode != "write":
        return False
    tile, store = touches

    def is_as_loaded(content: Content | None) -> bool:
        if content is None or content.write.scratch:
            return False
        load = content.origin.read if content.origin else None
        return load is None or (
            (load.op, load.visit, load.memory) == ("tload", content.write.visit, store.memory)
            and load.footprint.same_as(store.footprint)
        )

    return all(map(is_as_loaded, tile.memory.contents.get(tile.footprint))) and not (spoiled & ~bits.undefined()).any()


def _first_content(read: MemoryAccess) -> Content | None:
    one_byte = rectangle(8, 1, (0,), (), 0, 1, (1,), (), 0)
    assert one_byte is not None
    found: list[Content | None] = read.memory.contents.get(Footprint(read.footprint.start, one_byte))
    return found[0]


class Contents:
    """Follows undefined values through one core's memory and scalars, as a taint analysis does, and reports clobbers.

    `variables` has the scalars that are undefined at present.
    """

    def __init__(self, core: CoreState, owners: Mapping[int, int | None], findings: Findings) -> None:
        self.core, self.owners, self.findings = core, owners, findings
        self.variables: dict[Var, Origin] = {}

    def statement(self, visit: Visit) -> None:
        """Needed only while some variable is undefined."""
        stmt = visit.site.stmt
        if isinstance(stmt, Assign):
            origins = [self._origin(variables_in(value)) for value in stmt.values]
            for target, origin in zip(stmt.targets, origins):
                self._assign(target, origin)
        elif origin := self._origin(control_of(stmt)):
            self.report_steering(origin, visit)

    def report_steering(self, origin: Origin, visit: Visit) -> None:
        is_call = isinstance(visit.site.stmt, ExpandedCall)
        self.report_undefined(origin, visit, "an address, a size or an index" if is_call else "a branch")

    def _origin(self, variables: Iterable[Var]) -> Origin | None:
        return next((self.variables[var] for var in variables if var in self.variables), None)

    def _assign(self, var: Var, origin: Origin | None) -> None:
        if origin:
            self.variables[var] = origin
        else:
            self.variables.pop(var, None)

    def step(self, step: Step, visit: Visit, touches: list[MemoryAccess], picks: Picks | None, computed: bool) -> None:
        """Called before the step runs. Unless it is `computed`, the values that it reads are not the true ones."""
        suspects = {
            t: origin for t in touches if t.memory.followed and t.mode in _READING and (origin := self._read(t))
        }
        origin = self._origin(variables_in(step)) if self.variables else None
        masks: list[Mask] = []
        if suspects or origin:
            found = {touch: mask for touch in suspects if (mask := self._bits(step, touch, picks).undefined()).any()}
            if origin := next((suspects[touch] for touch in found), origin):
                undefined = Undefined(self.core, {t.access: m for t, m in found.items()}, self.variables, computed)
                if undefined.in_index(step):
                    self.report_undefined(origin, visit, "an index")
                masks = undefined.results(step)
        if isinstance(step, Read):
            self._assign(step.target, origin if masks and masks[0].any() else None)
        for touch in touches:
            if touch.mode == "read":
                continue
            if origin and masks:
                bits = self._bits(step, touch, picks)
                spoiled = masks[step.writes.index(touch.access)] & (bits.picks.chosen if bits.picks else True)
                if spoiled.any() and (_returns(touches, bits, spoiled) or not self._is_output(touch, origin, spoiled)):
                    self._write(touch, origin)
                    bits.spoil(spoiled)
                    continue
            if touch.memory.followed or touch.op == "tpush":
                touch.memory.followed = True
                self._write(touch, None)

    def expire(self, pop: MemoryAccess, pushes: list[MemoryAccess]) -> None:
        """Makes undefined what a pop is about to read of a slot beyond its own item."""
        memory, footprint = pop.memory, pop.footprint
        if all(content and content.write in pushes for content in memory.contents.get(footprint)):
            return
        memory.followed = True
        stale = Content(pop, Origin(pop, None), _NONE, None, next(_SERIALS))
        memory.contents.update(footprint, lambda old: old if old and old.write in pushes else stale)
        kept = [(cells, memory.defined[cells].copy()) for cells in (push.footprint.cells(1) for push in pushes)]
        memory.defined[footprint.cells(1)] = 0
        for cells, bits in kept:
            memory.defined[cells] = bits

    def _bits(self, step: Step, touch: MemoryAccess, picks: Picks | None) -> DefinedBits:
        return DefinedBits(
            self.core, touch, picks if isinstance(step, Indexed) and touch.access is step.table else None
        )

    def _is_output(self, touch: MemoryAccess, origin: Origin, spoiled: Mask) -> bool:
        """Reports undefined elements in global memory. A FIFO's slot is no output: its consumer may ignore padding."""
        if touch.memory.on_chip or touch.visit.site.is_push:
            touch.memory.followed = True
            return False
        self.report_output(touch, origin, spoiled)
        return True

    def report_output(self, touch: MemoryAccess, origin: Origin, spoiled: Mask) -> None:
        self.report_undefined(origin, touch.visit, f"global memory ({touch.subject})", touch.label(), spoiled)

    def _read(self, touch: MemoryAccess) -> Origin | None:
        """Where undefined bytes would come from, if the access may have any."""
        origin, contents = None, touch.memory.contents.get(touch.footprint)
        if len(contents) > 1 and self._expire_left_overs(touch, contents):
            contents = touch.memory.contents.get(touch.footprint)
        for content in contents:
            if content is None:
                origin = origin or (Origin(touch, None) if touch.memory.starts_undefined else None)
                continue
            if content.displaced and touch.tile is not None and self.owners[touch.tile] in content.displaced:
                self.report_clobber(content.write, touch)
            if content.arrangement and self._is_misread(content, content.arrangement, touch):
                return None  # one finding says it all
            origin = origin or (Origin(touch, content.write) if content.write.scratch else content.origin)
        return origin

    def _expire_left_overs(self, read: MemoryAccess, contents: Iterable[Content | None]) -> bool:
        """Makes undefined what a popped tile is about to read of an earlier item on the chip, if anything."""
        marked = [content for content in contents if content and content.arrangement]
        if not any(content.write.op == "tpush" for content in marked) or read.tile is None:
            return False
        first, wanted, owner = _first_content(read), arrangement_of(read, self.core), self.owners[read.tile]
        if not (first and first.write.op == "tpush" and wanted and wanted.bits):
            return False

        def is_left_over(write: MemoryAccess) -> bool:
            if write.op == "tpush":
                return write.visit.item != first.write.visit.item
            return write.tile is not None and self.owners[write.tile] == owner

        old = [content for content in marked if content.serial < first.serial and is_left_over(content.write)]
        if old:
            stale = Content(read, Origin(read, first.write), _NONE, None, next(_SERIALS))
            read.memory.contents.update(read.footprint, lambda content: stale if content in old else content)
            read.memory.defined[read.memory.contents.bytes_with(stale, read.footprint)] = 0
        return bool(old)

    def _is_misread(self, content: Content, written: Arrangement, read: MemoryAccess) -> bool:
        """Reports it if so. A write that is older than that of the read's first byte is only left in its padding."""
        wanted = arrangement_of(read, self.core)
        if wanted is None or wanted.fits(written):
            return False
        if (first := _first_content(read)) is None or content.serial < first.serial:
            return False
        report_disagreement(self.findings, content.write, written, read, wanted)
        return True

    def _write(self, touch: MemoryAccess, origin: Origin | None) -> None:
        memory, footprint = touch.memory, touch.footprint
        writer = None if touch.tile is None else self.owners[touch.tile]

        arrangement, serial, was_defined = arrangement_of(touch, self.core), next(_SERIALS), True

        def overwrite(old: Content | None) -> Content:
            nonlocal was_defined
            was_defined = was_defined and old is not None and not old.origin and not old.write.scratch
            if old is None or (writer is None and touch.tile is not None):
                return Content(touch, origin, _NONE, arrangement, serial)
            loser = None if old.write.tile is None else self.owners[old.write.tile]
            if loser == writer:
                return Content(touch, origin, old.displaced, arrangement, serial)
            displaced = frozenset(n for n in (*old.displaced, loser) if n is not None and n != writer)
            return Content(touch, origin, displaced, arrangement, serial)

        memory.contents.update(footprint, overwrite)
        if touch.scratch or not was_defined:
            unit = footprint.unit
            memory.defined.reshape(-1, unit)[footprint.cells(unit)] = 0 if touch.scratch else 0xFF

    def report_undefined(
        self, origin: Origin, visit: Visit, sink: str, label: CitedLine | None = None, mask: Mask | None = None
    ) -> None:
        read, scratch = origin
        is_beyond = read.op == "tpop" or (scratch is not None and not scratch.scratch)

        def describe() -> Finding:
            how = f"that {scratch.op} used as scratch" if scratch else "that were never written"
            if scratch and scratch.spills:
                how = f"that {scratch.op} spoilt, beyond the valid region,"
            elif is_beyond:
                how = "that lie beyond the pushed item"
            message = f"bytes of {read.subject} {how} reach {sink}"
            labels = [label or visit.label("they are used")]
            labels += [touch.label() for touch in (read, scratch) if touch]
            notes = []
            if mask is not None:
                row, col = np.argwhere(mask)[0]
                notes.append(f"{mask.sum()} of {mask.size} elements are undefined; the first is ({row}, {col})")
            fix = f"write all of {read.subject} that is read (tload, texpands, tfillpad), or shrink its valid size"
            if is_beyond:
                fix = "pop a tile with the valid size of the one that is pushed, halved or doubled by the split"
            elif read.is_global:
                fix = (
                    f"write these bytes of {read.subject} before they are read, as they hold whatever was there before"
                )
            if scratch and scratch.spills:
                fix = f"write those bytes after the {scratch.op}, or give it a valid size in whole blocks"
            elif scratch and not is_beyond:
                fix = f"keep {read.subject} clear of {scratch.subject}, or write it again first"
            return Finding("uninitialized", message, labels, fix, notes)

        self.findings.add(("uninitialized", visit.site.key, read.visit.site.key), describe, visit)

    def report_clobber(self, write: MemoryAccess, read: MemoryAccess) -> None:
        def describe() -> Finding:
            message = f"{read.op} reads {read.subject} after {write.op} replaced its bytes through {write.subject}"
            notes = [f"both touch {read.bytes(*read.footprint.shared_with(write.footprint))}"]
            labels = [write.label(), read.label()]
            if write.is_hidden_scratch:
                area = read.visit.site.program.target.hidden_scratch
                fix = f"keep tiles below byte {area.start} of Vec, or give {write.op} a scratch tile of its own"
                return Finding("clobber", message, labels, fix, notes)
            fix = "give them separate addresses; if they are meant to alias, say so with treshape"
            return Finding("clobber", message, labels, fix, notes, "warning")

        self.findings.add(("clobber", write.visit.site.key, read.visit.site.key), describe, read.visit)
