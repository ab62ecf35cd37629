"""Makes a run stop where the cube would look for an operand or a result with another pitch than it was written with.

The checker remembers the pitches of every byte. An engine cannot afford that, so it remembers only the latest write
to each of the cube's buffers, and compares a read that starts at the same address. For the other tiles with fractals,
and for FIFOs, it stops at a read whose constant pitches agree with no write anywhere in the kernel.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ptile.ir.access import Access, tile_access
from ptile.ir.expr import Value, Var, any_of, select
from ptile.ir.pitches import PITCH_FIXES, Pitches, pitches_of
from ptile.ir.program import Assign, Program, Stmt, edited, every, transform, walk
from ptile.ir.steps import ExpandedCall, Require, Scratch
from ptile.machine.enums import TileType
from ptile.passes.tile_families import families

_GUARDED = (TileType.Left, TileType.Right, TileType.Acc)


class Placed(NamedTuple):
    """Where an access starts, and its pitches."""

    base: Value
    pitches: Pitches

    def check(self, read: "Placed", space: str, name: str) -> Require:
        """The test of a read by the instruction `name`, which follows this write."""
        return _agreement(any_of(self.base != read.base, self.pitches.agree(read.pitches)), space, name)


def _agreement(holds: Value, space: str, name: str) -> Require:
    message = (
        f"{name}: the {space} tile was written with another pitch than it is read with, so a device computes with"
        " the wrong elements"
    )
    return Require(holds, "operand", message, (), PITCH_FIXES[space])


def placed(*accesses: Access) -> dict[str, Placed]:
    """The last of these accesses to each guarded buffer."""
    return {
        str(access.space): Placed(select(access.is_empty, -1, access.base), pitches_of(access) or Pitches(0, 0, 0))
        for access in accesses
        if access.space in _GUARDED
    }


def sides_of(stmt: Stmt) -> tuple[dict[str, Placed], dict[str, Placed]]:
    """What a statement reads from the guarded buffers, and what it writes to them."""
    steps = [step for step in stmt.steps if not isinstance(step, Scratch)] if isinstance(stmt, ExpandedCall) else []
    return placed(*(a for step in steps for a in step.reads)), placed(*(a for step in steps for a in step.writes))


def guard_pitches(program: Program, lowered: tuple[Program, ...]) -> tuple[Program, ...]:
    """`lowered`, which is the expansion of `program` for each kind of core, with those tests."""
    if not program.target.is_device or not any(tile.spec.boxed for tile in program.tiles):
        return lowered
    hopeless = dict(_hopeless_reads(lowered, families(program)))

    def stopped(call: ExpandedCall) -> ExpandedCall:
        return replace(call, checks=(*call.checks, hopeless[call])) if call in hopeless else call

    parts = (edited(part, ExpandedCall, stopped) for part in lowered) if hopeless else lowered
    return tuple(map(_guard_cube_buffers, parts))


def _handovers(
    call: ExpandedCall, on_cube: bool, family: Mapping[int, int]
) -> Iterator[tuple[Hashable, str, Access, bool]]:
    """The accesses of a call to a FIFO's slots, and to tiles in Mat and Vec.

    Each comes with a key that its writers and readers share, the name of its place, and whether it writes.
    """
    name, operands = call.call.op, call.call.arguments
    steps = [step for step in call.steps if not isinstance(step, Scratch)]
    reads, writes = [a for step in steps for a in step.reads], [a for step in steps for a in step.writes]
    if name == "tpush":
        yield from (((operands["fifo"], on_cube), "FIFO", access, True) for access in writes)
    elif name == "tpop" and (tile := operands.get("tile")):
        for access in reads or [tile_access(tile, 0, tile.shape)]:
            yield (operands["fifo"], not on_cube), "FIFO", access, False
    for access in (*reads, *writes):
        if access.tile and access.tile.loc in (TileType.Mat, TileType.Vec):
            key = family[access.tile.which] if isinstance(access.tile.which, int) else None
            yield key, str(access.tile.loc), access, access in writes


def _hopeless_reads(lowered: tuple[Program, ...], family: Mapping[int, int]) -> Iterator[tuple[Stmt, Require]]:
    """A write to a tile that is chosen at run time has the key None, and counts for every tile."""
    written: dict[Hashable, list[Pitches | None]] = defaultdict(list)
    reads = []
    for part in lowered:
        for call in every(ExpandedCall, part):
            for key, place, access, writes in _handovers(call, part.core == "cube", family):
                pitches = pitches_of(access) if place == "FIFO" or (access.tile and access.tile.spec.boxed) else None
                if writes:
                    written[key].append(pitches)
                elif pitches and key is not None:
                    reads.append((call, key, place, access, pitches))
    for call, key, place, access, pitches in reads:
        writers = written[key] + (written[None] if place != "FIFO" else [])
        if written[key] and all(each is not None and each.agree(pitches) is False for each in writers):
            yield call, _agreement(access.is_empty, place, call.call.op)


def _guard_cube_buffers(program: Program) -> Program:
    """A buffer whose accesses are certain to agree gets no tests."""
    sides = {stmt: sides_of(stmt) for stmt in walk(program.body) if isinstance(stmt, ExpandedCall)}
    latest: dict[str, tuple[Var, ...]] = {}
    for space in map(str, _GUARDED):
        reads, writes = (
            [each[side][space].pitches for each in sides.values() if space in each[side]] for side in (0, 1)
        )
        if reads and writes and not _certain_to_agree([*reads, *writes]):
            latest[space] = tuple(Var(f"{space}.{name}") for name in ("base", *Pitches._fields))

    def guard(stmt: Stmt) -> Iterator[Stmt]:
        reads, writes = sides.get(stmt, ({}, {})) if isinstance(stmt, ExpandedCall) else ({}, {})
        for space, (base, *pitches) in latest.items():
            if space in reads and isinstance(stmt, ExpandedCall):
                check = Placed(base, Pitches(*pitches)).check(reads[space], space, stmt.call.op)
                stmt = stmt if check.condition is True else replace(stmt, checks=(*stmt.checks, check))
        yield stmt
        for space in (space for space in latest if space in writes):
            yield Assign(latest[space], (writes[space].base, *writes[space].pitches), location=stmt.location)

    start = tuple(Assign(each, (0,) * len(each), location=program.location) for each in latest.values())
    return replace(program, body=start + transform(program.body, guard)) if latest else program


def _certain_to_agree(all_pitches: list[Pitches]) -> bool:
    return all(
        all(isinstance(pitch, int) for pitch in alike) and len(set(alike) - {0}) <= 1 for alike in zip(*all_pitches)
    )
