"""The native engine's optimisations, which rewrite the steps of an expanded program.

They change no result and no error, because every check stays in place and a write is removed only if each of its
readers is known. docs/architecture.md lists the passes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ptile.ir.program import Program, Stmt, transform, walk
from ptile.ir.steps import ExpandedCall, Step
from ptile.ir.verify import inspected
from ptile.native.tuning.assumptions import Setting, Sharing
from ptile.native.tuning.flow import COMPUTING, INERT, DataFlow, FlowEvent
from ptile.native.tuning.forward import Forwarder, drop_unread, is_skipped
from ptile.native.tuning.hints import add_hints
from ptile.native.tuning.steps import with_accesses
from ptile.native.tuning.switches import Pass, Passes

MOST_STEPS = 1000  # a longer program is compiled as it stands, since the analysis grows faster than its length
_ROUNDS = 4


@dataclass(frozen=True)
class Tuned:
    """An optimised program, with the assumptions that it is valid under.

    `cleared` has the buffers whose bytes at the start of a block may be read. None stands for all.
    """

    program: Program
    setting: Setting
    cleared: frozenset[object] | None = None


def _with_steps(program: Program, function: Callable[[Step], Step]) -> Program:
    """`function` is given the steps that an engine acts on, in source order."""

    def change(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, ExpandedCall):
            stmt = replace(stmt, steps=tuple(s if isinstance(s, INERT) else function(s) for s in stmt.steps))
        yield stmt

    return replace(program, body=transform(program.body, change))


def tune(programs: tuple[Program, ...], setting: Setting) -> list[Tuned]:
    """Optimises the programs of one block's cores. Removing one write can expose another, so the passes run for a few
    rounds.
    """

    def specialised(step: Step) -> Step:
        return with_accesses(step, setting.specialised) if isinstance(step, COMPUTING) else step

    programs = tuple(_with_steps(program, specialised) for program in programs)
    issues = [stmt for program in programs for stmt in walk(program.body) if isinstance(stmt, ExpandedCall)]
    if not setting.passes or sum(not isinstance(s, INERT) for issue in issues for s in issue.steps) > MOST_STEPS:
        return [Tuned(program, setting) for program in programs]
    for rounds_left in reversed(range(_ROUNDS)):
        flows = {program: DataFlow(program, setting.twins) for program in programs}
        cores = {program: flow.events for program, flow in flows.items()}
        sharings = [Sharing(program, cores, setting) for program in programs]
        cleared, more = zip(*(_trim(flow, sharing, setting.passes) for flow, sharing in zip(flows.values(), sharings)))
        if last := not (rounds_left and any(more)):
            for events, sharing in zip(cores.values(), sharings):
                add_hints(events, sharing, setting.passes)
        programs = tuple(inspected(_rebuilt(program, events), "tune") for program, events in cores.items())
        if last:
            break
    return [Tuned(program, setting, spaces) for program, spaces in zip(programs, cleared)]


def _trim(flow: DataFlow, sharing: Sharing, passes: Passes) -> tuple[frozenset[object] | None, bool]:
    cleared: frozenset[object] | None = None
    if Pass.DROP in passes:
        drop_unread(flow.events, sharing)
        cleared = frozenset(use.region.space for use in flow.unwritten if not is_skipped(use))
    return cleared, Forwarder(flow.events, sharing, passes).run()


def _rebuilt(program: Program, events: list[FlowEvent]) -> Program:
    results = (event.step for event in events if event.step is not None)
    return _with_steps(program, lambda _: next(results))
