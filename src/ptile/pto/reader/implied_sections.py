"""Sections for a function that has none, and yet signals between the cube core and the vector cores.

Such a function means each instruction for the core that has its tiles, and each signal for the core that has its pipe.
"""

from ptile.machine.enums import TileType
from ptile.pto.syntax.tree import SyntaxOperation, SyntaxRegion
from ptile.pto.syntax.types import TileBuf

_SIGNALS = ("pto.set_intra_block", "pto.wait_intra_block")
_PIPES = {"PIPE_V": "vector", "PIPE_M": "cube", "PIPE_MTE1": "cube", "PIPE_FIX": "cube"}


def _core_of(op: SyntaxOperation) -> str | None:
    """That of an instruction's first tile, or of a pipe that only one kind of core has."""
    for use in op.uses("ins", "outs"):
        if isinstance(use.type, TileBuf):
            return "vector" if use.type.spec.loc == TileType.Vec else "cube"
    pipes = (str(op.attributes.get(key)) for key in ("pipe", "src_pipe", "dst_pipe"))
    return next((_PIPES[pipe] for pipe in pipes if pipe in _PIPES), None)


def add_implied_sections(function: SyntaxOperation) -> None:
    """On a pipe that both cores have, a signal goes with the work before it, and a wait with the work after it."""
    operations = list(function.walk())
    if "pto.kernel_kind" in function.attributes or not any(op.name in _SIGNALS for op in operations):
        return
    cores = {op: core for op in operations if (core := _core_of(op))}
    has_both = {core for op, core in cores.items() if op.uses("ins", "outs")} == {"cube", "vector"}
    if not has_both or any(op.name.startswith("pto.section") for op in operations):
        return
    for name, order in zip(_SIGNALS, (operations, operations[::-1])):
        nearest = "vector"
        for op in order:
            nearest = cores.setdefault(op, nearest) if op.name == name else cores.get(op, nearest)
    for region in (region for op in operations for region in op.regions):
        region.operations = [
            SyntaxOperation(f"pto.section.{cores[op]}", op.offset, [], regions=[SyntaxRegion([], [op])])
            if op in cores and not op.results
            else op
            for op in region.operations
        ]
