"""Finds a file whose one function does the work of both kinds of core."""

from collections.abc import Sequence

from ptile.check.report import CitedLine, Finding
from ptile.ir.program import Program, every
from ptile.ir.steps import ExpandedCall
from ptile.passes.cores import buffers_of, core_with
from ptile.passes.sections import SECTIONS_FIX, lacks_sections


def missing_sections(program: Program, lowered: Sequence[Program]) -> list[Finding]:
    if not lacks_sections(program):
        return []
    calls = list(every(ExpandedCall, lowered[0]))
    first = {core_with(buffer): call for call in reversed(calls) for buffer in buffers_of(call.steps)}
    if len(first) < 2:
        return []
    labels = [CitedLine(call.location, f"{call.call.op} needs a {kind} core") for kind, call in sorted(first.items())]
    message = "the kernel has no sections, and no one core of a device can run all of it"
    return [Finding("operand", message, labels, f"{SECTIONS_FIX}; or build what `ptile emit` writes, which has both")]
