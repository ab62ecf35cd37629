"""Tells whether the two vector cores of a block merely repeat each other's work."""

from collections.abc import Sequence

from ptile.ir.analysis import variables_in
from ptile.ir.program import SUBBLOCK_IDX, Program, walk
from ptile.ir.steps import ExpandedCall
from ptile.machine.enums import TileType
from ptile.machine.targets import SECOND_VEC


def are_twins(lowered: Sequence[Program]) -> bool:
    """They are if neither asks which one it is, and no instruction of the cube core divides its result between them.

    When twins store equal bytes to one place, the order does not matter. When other cores do, that is more likely a
    coincidence of the test's data, which hides that they were to store to different places.
    """
    for program in lowered:
        for stmt in walk(program.body):
            steps = stmt.steps if isinstance(stmt, ExpandedCall) else ()
            if {TileType.Vec, SECOND_VEC} <= {access.space for step in steps for access in step.writes}:
                return False
            if program.core == "vector" and any(var is SUBBLOCK_IDX for var in variables_in(stmt)):
                return False
    return True
