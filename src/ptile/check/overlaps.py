"""Finds a vector instruction that overwrites a source before it has read it.

The engines act as if an instruction read everything first, which would hide the fault. A device is inferred to work
forwards, row by row and a repeat at a time, so working in place, or towards lower addresses, is sound.
"""

from functools import partial

import numpy as np

from ptile.check.accesses import MemoryAccess
from ptile.check.byte_maps import Offsets
from ptile.check.report import Finding, Findings
from ptile.ir.steps import Map, Scratch
from ptile.machine.targets import REPEAT
from ptile.reference.core import CoreState


def check_overlaps(core: CoreState, step: Map, touches: list[MemoryAccess], findings: Findings) -> None:
    *reads, write = touches
    start, end = write.footprint.start, write.footprint.start + write.footprint.pattern.span
    for read in reads:
        other, pattern = read.footprint
        if read.memory is not write.memory or other >= end or start >= other + pattern.span:
            continue
        in_place = read.footprint == write.footprint  # only accesses of one width, shape and strides share a pattern
        if (
            not in_place
            and not _is_staged(write)
            and not _is_one_operand(read, write)
            and _overtakes(core, step, read, write)
        ):
            findings.add(("overlap", write.visit.site.key), partial(_describe, read, write), write.visit)


def _is_one_operand(read: MemoryAccess, write: MemoryAccess) -> bool:
    """A meaning may work in its own result, as a running total does. The kernel has then overlapped nothing."""
    tile, operands = write.access.tile, write.visit.site.arguments.values()
    return tile is not None and read.access.tile is tile and sum(operand is tile for operand in operands) == 1


def _is_staged(write: MemoryAccess) -> bool:
    """Whether the device goes through scratch. Junk that it leaves beside the result is none."""
    return any(isinstance(step, Scratch) and step.area.tile is not write.access.tile for step in write.visit.site.steps)


def _describe(read: MemoryAccess, write: MemoryAccess) -> Finding:
    message = f"{write.op} overwrites {read.subject} through {write.subject} before it has read all of it"
    note = "ptile reads first, so its result is not the one that a device gives"
    fix = "give them separate addresses, or the very same address, dtype and pitch"
    return Finding("operand", message, [write.label(), read.label()], fix, [note])


def _first_bits(core: CoreState, touch: MemoryAccess) -> Offsets:
    place = core.place(touch.access)
    return place.base * 8 + place.offsets() * place.dtype.bits


def _overtakes(core: CoreState, step: Map, read: MemoryAccess, write: MemoryAccess) -> bool:
    sources, targets = _first_bits(core, read), _first_bits(core, write)
    if sources.shape != targets.shape:
        return False
    (rows, cols), widths = targets.shape, (read.access.dtype.bits, write.access.dtype.bits)
    per_repeat = REPEAT * 8 // max(widths)
    is_copy = all(node.op in ("load", "bitcast") for node in step.value.nodes)
    changes = sources != targets if is_copy else np.ones(targets.shape, np.bool_)
    # A value for a whole row is read as the row starts.
    read_at = np.arange(cols) * (sources[:, :1] != sources).any()
    # Rows may be worked on one by one, or as one long row. It is a fault only if it goes wrong either way.
    for pitch in (-(-cols // per_repeat) * per_repeat, cols):
        row_starts, unit = np.arange(rows)[:, None] * pitch, min(widths)
        first = min(sources.min(), targets.min())
        last_read = np.full((max(sources.max(), targets.max()) - first + max(widths)) // unit + 1, -1)
        for part in range(widths[0] // unit):
            np.maximum.at(last_read, (sources - first) // unit + part, (row_starts + read_at) // per_repeat)
        written_at = (row_starts + np.arange(cols)) // per_repeat
        later = [last_read[(targets - first) // unit + part] > written_at for part in range(widths[1] // unit)]
        if not (np.any(later, axis=0) & changes).any():
            return False
    return True
