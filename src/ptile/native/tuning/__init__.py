"""The native engine's optimisations, which rewrite the steps of an expanded program.

They change no result and no error, because every check stays in place and a write is removed only if each of its
readers is known. docs/architecture.md lists the passes.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from ptile.ir.program import Call, Program, Stmt, transform
from ptile.ir.records import Frozen
from ptile.ir.steps import ExpandedCall, Read, Step
from ptile.ir.verify import inspected
from ptile.native.tuning.assumptions import Setting, Sharing
from ptile.native.tuning.deferral import Deferrer, can_rehearse
from ptile.native.tuning.flow import COMPUTING, INERT, DataFlow, FlowEvent
from ptile.native.tuning.forward import Forwarder, as_map, drop_unread, fix_numbers, is_skipped
from ptile.native.tuning.hints import add_hints
from ptile.native.tuning.steps import with_accesses
from ptile.native.tuning.switches import Pass, Passes
from ptile.runtime.scheduler import holds_single_pipes

_ROUNDS = 4
_MOST_DEFERRALS = 3  # rounds: a tile may pass through so many buffers, a trip at a time


class Tuned(Frozen):
    """An optimised program, with the assumptions that it is valid under.

    `cleared` has the buffers whose bytes at the start of a block may be read. None stands for all.
    """

    program: Program
    setting: Setting
    cleared: frozenset[object] | None = None


def _with_steps(program: Program, function: Callable[[Step], Iterable[Step]]) -> Program:
    """`function` is given the steps that an engine acts on, in source order, and gives those that replace each."""

    def change(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, ExpandedCall) and not all(isinstance(step, INERT) for step in stmt.steps):
            steps = ((step,) if isinstance(step, INERT) else function(step) for step in stmt.steps)
            stmt = replace(stmt, steps=tuple(chain.from_iterable(steps)))
        yield stmt

    return replace(program, body=transform(program.body, change))


def tune(programs: tuple[Program, ...], setting: Setting, refused: Collection[Call] = ()) -> list[Tuned]:
    """Optimises the programs of one block's cores. Removing one write can expose another, so the passes run for a few
    rounds. No guess is made about the instructions in `refused`.
    """

    def specialised(step: Step) -> Iterator[Step]:
        step = as_map(step) if Pass.FUSE in setting.passes else step
        yield with_accesses(step, setting.specialised) if isinstance(step, (*COMPUTING, Read)) else step

    programs = tuple(_with_steps(program, specialised) for program in programs)
    if not setting.passes:
        return [Tuned(program, setting) for program in programs]
    # A core that passes a wait goes on in code without passes, which needs every tile that is still to be read.
    may_defer = {Pass.DEFER, Pass.FORWARD, Pass.DROP} <= setting.passes and not holds_single_pipes(programs)
    rounds, deferrals = _ROUNDS, _MOST_DEFERRALS * may_defer
    while True:
        flows = {program: DataFlow(program, setting.twins, setting.equals) for program in programs}
        cores = {program: flow.events for program, flow in flows.items()}
        sharings = [Sharing(program, cores, setting) for program in programs]
        if deferrals and (deferrers := _deferrers(cores, sharings, refused)):
            deferrals, last = deferrals - 1, False
            for deferrer in deferrers:
                deferrer.run()
        else:
            cleared, more = zip(*(_trim(flow, each, setting.passes) for flow, each in zip(flows.values(), sharings)))
            rounds -= 1
            last = not (rounds and (any(more) or (deferrals and _deferrers(cores, sharings, refused))))
        if last:
            for events, sharing in zip(cores.values(), sharings):
                fix_numbers(events)
                add_hints(events, sharing, setting.passes)
        programs = tuple(inspected(_rebuilt(program, events), "tune") for program, events in cores.items())
        if last:
            return [Tuned(program, setting, spaces) for program, spaces in zip(programs, cleared)]


def _deferrers(
    cores: dict[Program, list[FlowEvent]], sharings: list[Sharing], refused: Collection[Call]
) -> list[Deferrer]:
    """One for each core that has reads to defer."""
    return [
        deferrer
        for (program, events), sharing in zip(cores.items(), sharings)
        if (deferrer := Deferrer(events, sharing, refused)).reads and can_rehearse(program, events, sharing)
    ]


def _trim(flow: DataFlow, sharing: Sharing, passes: Passes) -> tuple[frozenset[object] | None, bool]:
    cleared: frozenset[object] | None = None
    if Pass.DROP in passes:
        drop_unread(flow.events, sharing)
        cleared = frozenset(use.region.space for use in flow.unwritten if not is_skipped(use))
    return cleared, Forwarder(flow.events, sharing, passes).run()


def _rebuilt(program: Program, events: list[FlowEvent]) -> Program:
    results = ((*event.before, event.step, *event.after) for event in events if event.step is not None)
    return _with_steps(program, lambda _: next(results))
