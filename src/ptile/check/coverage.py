"""What a check did not cover: instructions that never ran, and elements of outputs that were never written."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ptile.check.memories import Memories, Memory
from ptile.check.report import CitedLine, Finding, Findings
from ptile.errors import Location
from ptile.ir.analysis import written_arrays
from ptile.ir.arrays import HostArray
from ptile.ir.program import Body, Call, Program, Stmt, bodies, every
from ptile.ir.steps import ExpandedCall
from ptile.isa.declare.table import TABLE
from ptile.runtime.launch import Launch

_Key = tuple[str, Location | None]  # a call is known by this before and after expansion, and no inserted flag has it


def _calls(body: Body, ran: dict[_Key, bool]) -> Iterator[tuple[Call, bool]]:
    """The calls, each with whether it ran. One that expands to nothing, such as a resize, goes by its neighbours."""
    calls = [stmt for stmt in body if isinstance(stmt, Call)]
    known = [ran[key] for call in calls if (key := (call.op, call.location)) in ran]
    for call in calls:
        yield call, ran.get((call.op, call.location), any(known) or not known)
    for stmt in body:
        for inner in bodies(stmt):
            yield from _calls(inner, ran)


def unreached(
    source: Program, lowered: Sequence[Program], executed: Container[Stmt], skipped: Sequence[Location]
) -> list[Location]:
    """The lines of `source` that hold instructions, and on which no core ran any.

    Lines are the unit because one may stand for many calls, as a TileOp or an unrolled loop does, and it is no gap if
    some of those are idle. If a helper's line ran for one caller only, the other caller's line is the one listed.
    `source` has no inserted flags, and lacks the `skipped` instructions, which its reader saw could never run.
    """
    ran: dict[_Key, bool] = {}
    for stmt in every(ExpandedCall, *lowered):
        key = stmt.call.op, stmt.location
        ran[key] = ran.get(key, False) or stmt in executed
    if all(ran.values()) and not skipped:
        return []
    calls = [(call, [*call.location.chain()], did) for call, did in _calls(source.body, ran) if call.location]
    busy = {(place.file, place.line) for _, chain, did in calls if did for place in chain}
    idle: dict[tuple[str, int], Location] = {}
    chains = [chain for call, chain, _ in calls if TABLE[call.op].role != "check"]
    for chain in chains + [[*location.chain()] for location in skipped]:
        place = next((place for place in chain if (place.file, place.line) not in busy), None)
        if place:
            idle.setdefault((place.file, place.line), place)
    return list(idle.values())


def report_unwritten(
    findings: Findings, launch: Launch, lowered: Sequence[Program], memories: Memories, rank: int | None = None
) -> None:
    stores = written_arrays(tuple(stmt for program in lowered for stmt in program.body))
    for param, array in launch.arrays().items():
        place = stores.get(param) or launch.program.location
        if array.role == "output" and (gap := unwritten(param.name, array, *memories[param], place)):
            gap.notes += [] if rank is None else [f"on rank {rank}"]
            findings.add(("unwritten", param), partial(replace, gap))


def unwritten(name: str, array: HostArray, memory: Memory, origin: int, place: Location | None) -> Finding | None:
    """The finding for an argument that `pt.output` marks, unless every element of it has been written."""
    bits = memory.bits_of(array, origin)
    missing = bits != np.iinfo(bits.dtype).max
    if not (count := np.count_nonzero(missing)):
        return None
    first = tuple(map(int, np.unravel_index(missing.argmax(), missing.shape)))
    message = f"{count} of the {missing.size} elements of the output `{name}` were never written"
    fix = "make the loops cover all of it, with a shorter last tile if need be; or mark it as a workspace"
    return Finding("uninitialized", message, [CitedLine(place)], fix, [f"the first is {first}"])
