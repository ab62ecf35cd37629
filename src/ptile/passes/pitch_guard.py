"""Makes a run stop where the cube would look for an operand or a result with another pitch than it was written with.

The checker remembers the pitches of every byte. An engine cannot afford that, so it remembers only the latest write
to each of the cube's buffers, and compares a read that starts at the same address.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ptile.ir.access import Access
from ptile.ir.expr import Value, Var, any_of, select
from ptile.ir.pitches import PITCH_FIXES, Pitches, pitches_of
from ptile.ir.program import Assign, Program, Stmt, transform, walk
from ptile.ir.steps import ExpandedCall, Require, Scratch
from ptile.machine.enums import TileType

_GUARDED = (TileType.Left, TileType.Right, TileType.Acc)


class Placed(NamedTuple):
    """Where an access starts, and its pitches."""

    base: Value
    pitches: Pitches

    def check(self, read: "Placed", space: str, name: str) -> Require:
        """The test of a read by the instruction `name`, which follows this write."""
        agree = any_of(self.base != read.base, self.pitches.agree(read.pitches))
        message = (
            f"{name}: the {space} tile was written with another pitch than it is read with, so a device computes with"
            " the wrong elements"
        )
        return Require(agree, "operand", message, (), PITCH_FIXES[space])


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


def guard_pitches(program: Program) -> Program:
    """An expanded program with those tests. A buffer whose accesses are certain to agree gets none."""
    if not program.target.is_device or not any(tile.spec.loc in _GUARDED for tile in program.tiles):
        return program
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
