"""Makes a run stop where an instruction would look for elements with another pitch than they were written with.

The checker remembers the pitches of every byte, which an engine cannot afford. Instead, a read is tested only if some
write to its bytes is not certain to agree with it:

- Within a core, variables hold the last two writes to such bytes. A read must agree with the newer that it starts in.
- A FIFO's signal carries the pitches of its item to the pop.
- Other writes from core to core are not followed, so a read stops only if its constant pitches agree with none of them.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ptile.ir.access import Access, tile_access
from ptile.ir.expr import Value, Var, all_of, any_of, same, select
from ptile.ir.pitches import (
    PITCH_FIXES,
    ItemAwait,
    ItemSignal,
    Pitches,
    agree,
    agreement,
    item_layout,
    pitches_of,
    takes_part,
)
from ptile.ir.program import Assign, Program, Stmt, every, transform
from ptile.ir.steps import Await, ExpandedCall, Require, Scratch, Signal, Step
from ptile.machine.enums import TileType
from ptile.passes.cores import core_with
from ptile.passes.memory.storage import Storages

_OF_THE_CUBE = (TileType.Left, TileType.Right, TileType.Acc)
_ANY = Pitches(0, 0, 0)


class Placed(NamedTuple):
    """Where an access starts, and its pitches."""

    base: Value
    pitches: Pitches

    def check(self, read: "Placed", space: str, name: str) -> Require:
        """The test of a read by the instruction `name`, which follows this write."""
        return agreement(any_of(self.base != read.base, agree(self.pitches, read.pitches)), space, name)


def placed(*accesses: Access) -> dict[str, Placed]:
    """The last of these accesses to each of the cube's own buffers. `pt.Core` remembers these by address."""
    return {
        str(access.space): Placed(select(access.is_empty, -1, access.base), pitches_of(access) or _ANY)
        for access in accesses
        if access.space in _OF_THE_CUBE
    }


def _sides(stmt: Stmt) -> tuple[list[Access], list[Access]]:
    """What a statement reads, and what it writes."""
    steps = [step for step in stmt.steps if not isinstance(step, Scratch)] if isinstance(stmt, ExpandedCall) else []
    return [access for step in steps for access in step.reads], [access for step in steps for access in step.writes]


def sides_of(stmt: Stmt) -> tuple[dict[str, Placed], dict[str, Placed]]:
    reads, writes = _sides(stmt)
    return placed(*reads), placed(*writes)


def _outline(access: Access) -> tuple[int | None, ...]:
    """The pitches that an access may have, with None for one that only the run knows."""
    return tuple(pitch if isinstance(pitch, int) else None for pitch in pitches_of(access, whether_taken=False) or _ANY)


def _may_differ(first: tuple[int | None, ...], second: tuple[int | None, ...]) -> bool:
    return any(0 not in pair and (None in pair or pair[0] != pair[1]) for pair in zip(first, second))


class _Use(NamedTuple):
    """An access to a buffer, with the bytes that it cannot leave. It is `foreign` if the buffer is another core's.

    Its pitches count only if it `takes_part` in the agreement.
    """

    call: ExpandedCall
    access: Access
    loc: TileType
    area: range
    foreign: bool
    takes_part: bool

    @property
    def pitches(self) -> Pitches:
        return (self.takes_part and pitches_of(self.access)) or _ANY

    def pads(self, other: "_Use") -> bool:
        """Whether it only goes on with the other's instruction and layout, as the padding of a load does."""
        a, b = self.access, other.access
        return self.call is other.call and same((a.rows.strides, a.cols.strides), (b.rows.strides, b.cols.strides))

    def meets(self, loc: TileType, area: range) -> bool:
        return self.loc == loc and self.area.start < area.stop and area.start < self.area.stop


class _History:
    """The variables for the last writes to one area of a buffer, newest first: each one's bytes and pitches."""

    def __init__(self, loc: TileType, writes: list[_Use]) -> None:
        first = writes[0].access.base
        depth = 1 if isinstance(first, int) and all(same(write.access.base, first) for write in writes) else 2
        self.entries = [[Var(f"{loc}.{name}") for name in ("base", "end", *Pitches._fields)] for _ in range(depth)]
        self.variables = tuple(var for entry in self.entries for var in entry)

    def record(self, write: _Use) -> Assign:
        access = write.access
        newest = access.base, select(access.is_empty, 0, access.end()), *write.pitches
        return Assign(self.variables, (*newest, *self.variables[: -len(newest)]), location=write.call.location)

    def test(self, read: _Use) -> Require:
        start, holds = read.access.base, all_of()
        for base, end, *pitches in reversed(self.entries):
            holds = select(all_of(base <= start, start < end), agree(pitches, read.pitches), holds)
        return agreement(any_of(read.access.is_empty, holds), read.loc, read.call.call.op)


class _Guards:
    """Collects what is to be added before, in and after the statements of all cores."""

    def __init__(self, program: Program, lowered: tuple[Program, ...]) -> None:
        self.lowered, self._storages = lowered, Storages(program)
        self.before: dict[Stmt, list[Stmt]] = defaultdict(list)
        self.after: dict[Stmt, list[Stmt]] = defaultdict(list)
        self.checks: dict[Stmt, list[Require]] = defaultdict(list)
        self.steps: dict[Step, Step] = {}
        self.variables: dict[Program, list[Var]] = defaultdict(list)

    def _uses(self, part: Program, loc: TileType, side: int) -> Iterator[_Use]:
        """Its reads of one kind of buffer, or with `side` 1 its writes."""
        whole, foreign = range(part.target.capacity[loc]), part.core not in (None, core_with(loc))
        for call in every(ExpandedCall, part):
            for access in _sides(call)[side]:
                if (access.tile.loc if access.tile else access.space) == loc:
                    areas = (access.tile and self._storages.areas(access.tile)) or [whole]
                    area = range(min(each.start for each in areas), max(each.stop for each in areas))
                    number = access.tile.which if access.tile else None
                    tile = part.tiles[number] if isinstance(number, int) else None
                    yield _Use(call, access, loc, area, foreign or not access.tile, takes_part(call, access, tile))

    def guard_buffer(self, loc: TileType) -> None:
        [own] = [part for part in self.lowered if part.core in (None, core_with(loc))]
        writes = [write for part in self.lowered for write in self._uses(part, loc, 1)]
        kinds = {(write.area, _outline(write.access)): write for write in writes if write.takes_part}
        doubtful = []
        for read in (read for read in self._uses(own, loc, 0) if read.takes_part):
            wanted = _outline(read.access)
            if any(write.meets(loc, read.area) and _may_differ(given, wanted) for (_, given), write in kinds.items()):
                doubtful.append(read)
        for area, reads in _neighbours(doubtful):
            met = [write for write in writes if write.meets(loc, area)]
            if any(write.foreign for write in met):
                self._stop_if_hopeless(reads, met)
                continue
            met[1:] = [write for before, write in pairwise(met) if not write.pads(before)]
            history = _History(loc, met)
            self.variables[own] += history.variables
            for write in met:
                self.after[write.call].append(history.record(write))
            for read in reads:
                self.checks[read.call].append(history.test(read))

    def _stop_if_hopeless(self, reads: list[_Use], writes: list[_Use]) -> None:
        for read in reads:
            if all(agree(w.pitches, read.pitches) is False for w in writes if w.meets(read.loc, read.area)):
                self.checks[read.call].append(agreement(read.access.is_empty, read.loc, read.call.call.op))

    def guard_fifos(self) -> None:
        rings: dict[Hashable, tuple[list[tuple[ExpandedCall, Access]], ...]] = defaultdict(lambda: ([], []))
        for part in self.lowered:
            for call in every(ExpandedCall, part):
                if call.call.op in ("tpush", "tpop") and (tile := call.call.arguments.get("tile")):
                    pops, (reads, writes) = call.call.op == "tpop", _sides(call)
                    items = reads or [tile_access(tile, 0, tile.shape)] if pops else writes
                    ring = call.call.arguments["fifo"].identity, (part.core == "cube") == pops
                    rings[ring][pops].extend((call, item) for item in items[:1])
        for ends in rings.values():
            pushed, popped = ({(*_outline(item), item.dtype.bits) for _, item in end} for end in ends)
            if any(_may_differ(given, wanted) for given in pushed for wanted in popped):
                for call, item in (*ends[0], *ends[1]):
                    self._label(call, item)

    def _label(self, call: ExpandedCall, item: Access) -> None:
        layout = Var("layout")
        self.before[call].append(Assign((layout,), (item_layout(item),), location=call.location))
        for step in call.steps:
            if call.call.op == "tpush" and isinstance(step, Signal):
                self.steps[step] = ItemSignal(step.audience, step.pipe, step.id, step.when, layout=layout)
            elif call.call.op == "tpop" and isinstance(step, Await):
                self.steps[step] = ItemAwait(step.from_peer, step.pipe, step.id, step.when, layout)

    def added_to(self, part: Program) -> Program:
        def guard(stmt: Stmt) -> Iterator[Stmt]:
            yield from self.before.get(stmt, ())
            if isinstance(stmt, ExpandedCall) and (stmt in self.checks or stmt in self.before):
                steps = tuple(self.steps.get(step, step) for step in stmt.steps)
                yield replace(stmt, checks=(*stmt.checks, *self.checks[stmt]), steps=steps)
            else:
                yield stmt
            yield from self.after.get(stmt, ())

        variables = tuple(self.variables[part])
        start = (Assign(variables, (0,) * len(variables), location=part.location),) * bool(variables)
        return replace(part, body=start + transform(part.body, guard)) if self.checks or self.before else part


def _neighbours(uses: list[_Use]) -> list[tuple[range, list[_Use]]]:
    """Groups the uses whose areas overlap, each with the bytes of all of them."""
    groups: list[tuple[range, list[_Use]]] = []
    for use in sorted(uses, key=lambda use: use.area.start):
        area, members = groups.pop() if groups and use.area.start < groups[-1][0].stop else (use.area, [])
        members.append(use)
        groups.append((range(area.start, max(area.stop, use.area.stop)), members))
    return groups


def guard_pitches(program: Program, lowered: tuple[Program, ...]) -> tuple[Program, ...]:
    """`lowered`, which is the expansion of `program` for each kind of core, with those tests."""
    buffers = dict.fromkeys(tile.spec.loc for tile in program.tiles if tile.spec.boxed or tile.keeps_pitch)
    if not (program.target.is_device and buffers):
        return lowered
    guards = _Guards(program, lowered)
    for loc in filter(PITCH_FIXES.__contains__, buffers):
        guards.guard_buffer(loc)
    guards.guard_fifos()
    return tuple(map(guards.added_to, lowered))
