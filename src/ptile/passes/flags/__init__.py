"""Flag insertion: adds the flags and barriers that a kernel with `sync="auto"` lacks.

The pass works on one core at a time. `build_tree` reduces the program to its accesses, loops and branches. `flow` finds
the hazards: pairs of conflicting accesses that nothing orders on some path. `place_flags` adds flags for some of them,
and the two alternate until `flow` finds none. `ids` then numbers the flags. A very large program is first divided into
`regions`, so that the cost stays in proportion to it. Two accesses to an array are no hazard if `disjoint` proves that
they touch different elements, at any distance in trips that `pacing` allows.
The result is safe because that last run of `flow` sees every flag and errs only towards reporting too much. A poor
choice in `place_flags` can therefore cost time on a device, but cannot leave a race.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ptile.ir.program import Body, Call, CoreKind, Program, Section, Stmt, bodies, every, transform, walk
from ptile.isa.control.comm import STAGED
from ptile.isa.control.sync import pipe_barrier, set_wait_flag
from ptile.isa.declare.table import spans_pipes
from ptile.machine.enums import Pipe
from ptile.machine.targets import Target
from ptile.passes.collection import without_collection
from ptile.passes.cores import parts
from ptile.passes.flags.build_tree import Survey
from ptile.passes.flags.flow import OrderFlow
from ptile.passes.flags.hazards import Table
from ptile.passes.flags.ids import Ids
from ptile.passes.flags.place_flags import Chooser
from ptile.passes.flags.tree import BlockNode, FencedNode, FlagNode


def _chosen_flags(survey: Survey, region: BlockNode) -> list[FlagNode]:
    """Adds flags to one region of the tree until no hazard is left in it."""
    flow = OrderFlow(survey, region)
    if survey.cases.moduli:
        flow.run(None)
    table = Table(region, flow.extents, survey.target.in_order)
    chooser = Chooser(survey, table, flow.extents)
    while hazards := flow.run(table):
        chooser.add(hazards)
    return chooser.flags


def _barrier(beside: Stmt) -> Call:
    return Call(pipe_barrier.name, 0, {"pipe": Pipe.ALL}, location=beside.location)


def _flags_of(program: Program, core: CoreKind | None) -> Iterator[tuple[Stmt, Body, Body]]:
    """Yields statements of the program, each with calls that this core needs before it and after it, in their order."""
    survey = Survey(program, core)
    regions = [*(fence.body for fence in survey.fences), survey.root]
    ids = Ids(survey.works, [flag for region in regions for flag in _chosen_flags(survey, region)])

    for fence in reversed(survey.fences):
        follows_a_fence = fence.index > 0 and isinstance(fence.block.nodes[fence.index - 1], FencedNode)
        yield fence.stmt, (*ids.calls(fence.before, fence), *([] if follows_a_fence else [_barrier(fence.stmt)])), ()
    for node in survey.nodes:
        if node.before or node.after:
            yield node.stmt, tuple(ids.calls(node.before, node)), tuple(ids.calls(node.after, node))
    for fence in survey.fences:
        yield fence.last, (), (_barrier(fence.stmt), *ids.calls(fence.after, fence))


def _inside_out(body: Body) -> Iterator[Stmt]:
    """Every statement, in the order in which `transform` meets them."""
    for stmt in body:
        for inner in bodies(stmt):
            yield from _inside_out(inner)
        yield stmt


def _enclosed(stmt: Stmt, target: Target) -> Body:
    """A statement with the ordering that it needs whatever surrounds it.

    A transfer between ranks counts as work of the scalar pipe, so that pipe waits for its last store. Nothing else runs
    beside an instruction that spans pipes.
    """
    if isinstance(stmt, Call) and stmt.op in STAGED:
        return stmt, Call(set_wait_flag.name, *set_wait_flag.match((Pipe.MTE3, Pipe.S), {}), location=stmt.location)
    return (_barrier(stmt), stmt, _barrier(stmt)) if isinstance(stmt, Call) and spans_pipes(stmt, target) else (stmt,)


@without_collection()
def insert_flags(program: Program) -> Program:
    """Returns the program with every flag that it needs, marked `sync="manual"`. Its tiles must have their
    addresses.
    """
    enclosed = partial(_enclosed, target=program.target)
    if any(len(enclosed(stmt)) > 1 for stmt in walk(program.body)):  # otherwise its expansion serves again
        program = replace(program, body=transform(program.body, enclosed))
    sections = list(every(Section, program))
    in_section = {stmt for section in sections for stmt in walk(section.body)}
    added: dict[Stmt, tuple[list[Stmt], list[Stmt]]] = defaultdict(lambda: ([], []))
    for core in parts(program):
        for stmt, *sides in _flags_of(program, core):
            for side, calls in zip(added[stmt], sides):
                shared = core is not None and stmt not in in_section
                side += [Section(core, calls, location=stmt.location)] if core and shared and calls else calls
    originals = _inside_out(program.body)

    def surround(stmt: Stmt) -> list[Stmt]:
        before, after = added.get(next(originals), ([], []))
        return [*before, stmt, *after]

    return replace(program, sync="manual", body=transform(program.body, surround))
