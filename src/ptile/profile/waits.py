"""Says in words which flag, FIFO or barrier an event belongs to."""

from collections.abc import Iterable

from ptile.ir.fifo import Fifo
from ptile.ir.program import CoreKind, Program
from ptile.ir.ranks import Poll
from ptile.ir.steps import Order, Signal
from ptile.profile.events import Events

_OTHER_END: dict[CoreKind | None, str] = {"cube": "the vector cores", "vector": "the cube core", None: "other cores"}


def fifo_name(fifo: Fifo, program: Program) -> str:
    slots = next(tile for tile in (fifo.c2v, fifo.v2c) if tile is not None)
    name = program.tiles[slots.which].name if isinstance(slots.which, int) else ""
    return f"FIFO `{name}`" if name else f"the FIFO at flag {fifo.flag_id}"


def subject(events: Events, number: int, program: Program, ids: Iterable[int] = ()) -> str:
    """What a wait or a barrier waits for, or what a set gives. Work has no subject.

    `ids` stands in for the event's own id, where it speaks for several events.
    """
    source, core = events.source(number), events.core(number).kind
    step, numbers = source.step, ", ".join(map(str, sorted(ids or (events.rows["flag"][number],))))
    if step is None or source.issue is None:
        return ""
    if isinstance(step, Order):
        if step.action == "barrier":
            return "all pipes to finish" if step.pipes[0] == "ALL" else f"{step.pipes[0]} to finish"
        return f"flag {' -> '.join(step.pipes)} id {numbers}" if len(step.pipes) == 2 else f"buffer token {numbers}"
    if isinstance(step, Poll):
        return "a signal in global memory"
    signal = step if isinstance(step, Signal) else events.source(events.rows["partner"][number]).step
    if not isinstance(signal, Signal):  # a wait that holds only its pipe, and that no signal ever ended
        return f"cross-core flag {numbers}"
    peers = _OTHER_END[core if signal.audience in ("peer", "partners") else None]
    direction = f"{'to' if signal is step else 'from'} {peers}"
    if isinstance(fifo := source.issue.call.arguments.get("fifo"), Fifo):
        return f"{'a free slot' if signal.credit else 'an item'} of {fifo_name(fifo, program)} {direction}"
    return f"cross-core flag {numbers} {direction}"
