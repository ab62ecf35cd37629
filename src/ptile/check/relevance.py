"""The steps whose values an index or a branch may depend on. `check(values=False)` runs only those."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

from ptile.analysis.intervals import ANY, Bounds
from ptile.check.undefined import control_of
from ptile.ir.access import Access
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Op, Value, Var
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import Assign, Program, walk
from ptile.ir.steps import ExpandedCall, Read, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import TileType
from ptile.machine.targets import SECOND_VEC

Extent = tuple[Hashable, float, float]  # a memory, and bytes of it that include all that an access may touch


def _extent(access: Access, memories: Mapping[ArrayParam, Hashable], bounds: Bounds) -> Extent:
    if isinstance(access.space, ArrayParam):
        return memories[access.space], *ANY
    low, high = bounds(access.base) if access.tile else ANY
    space = TileType.Vec if access.space == SECOND_VEC else access.space
    return space, low, high + (access.tile.nbytes if access.tile else 0)


def relevant_steps(
    programs: tuple[Program, ...], memories: Mapping[ArrayParam, Hashable], watched: Collection[Step] = ()
) -> set[Step]:
    """The steps that must really run for the program to take its true path and use its true addresses.

    `memories` is equal for arguments that overlap. The steps that are `watched` must find their true operands too.
    """
    bounds = Bounds(replace(programs[0], body=tuple(stmt for program in programs for stmt in program.body)))
    sources: dict[Var, list[Value | Step]] = defaultdict(list)
    writers: dict[Extent, list[Step]] = defaultdict(list)
    pending: list[Value | Step | Access] = [*watched, *(access for step in watched for access in step.writes)]
    for stmt in (stmt for program in programs for stmt in walk(program.body)):
        if isinstance(stmt, Assign):
            for target, value in zip(stmt.targets, stmt.values):
                sources[target].append(value)
            continue
        pending += control_of(stmt)
        if isinstance(stmt, ExpandedCall):
            pending += [check.condition for check in stmt.checks]
            for step in stmt.steps:
                for access in step.writes:
                    writers[_extent(access, memories, bounds)].append(step)
                if isinstance(step, Indexed):
                    pending += [*step.index_reads, *variables_in(step.indices)]
                elif isinstance(step, Read):
                    sources[step.target].append(step)
                elif not step.writes:
                    pending.append(step)
    pending += [value for values in sources.values() for value in values if isinstance(value, Op)]  # it may fault
    relevant: set[Step] = set()
    searched: set[Extent] = set()
    while pending:
        item = pending.pop()
        if isinstance(item, Access):
            if (extent := _extent(item, memories, bounds)) not in searched:
                searched.add(extent)
                for other in [w for w in writers if w[0] == extent[0] and w[1] < extent[2] and extent[1] < w[2]]:
                    pending += writers.pop(other)
        elif not isinstance(item, Step):
            pending += [source for var in variables_in(item) for source in sources.pop(var, ())]
        elif item not in relevant:
            relevant.add(item)
            pending += [*item.reads, *variables_in(item)]
    return relevant
