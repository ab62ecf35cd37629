"""Marks the steps that the passes `prefetch`, `stream`, `merge`, `pack` and `thin` apply to.

A prefetch changes no memory, and `thin` only picks another routine with the same order of sums. A streamed store is
used only for an array that the kernel never reads, and a packed operand is kept only if nothing writes its array. A
merged map runs late, which nothing can notice because it is the only work in its loop.
"""

from collections import defaultdict

from ptile.ir import steps
from ptile.ir.access import Access
from ptile.ir.expr import Value, same
from ptile.ir.tensor import ArrayParam
from ptile.native.tuning.assumptions import Sharing
from ptile.native.tuning.flow import COMPUTING, FlowEvent, FlowLoop
from ptile.native.tuning.forward import operations
from ptile.native.tuning.steps import Hinted, Skipped, repeats
from ptile.native.tuning.switches import Pass, Passes

STREAMED_BYTES = 8 << 20  # a smaller output is better left in the cache, for whoever reads it next


def add_hints(events: list[FlowEvent], sharing: Sharing, passes: Passes) -> None:
    working = [event for event in events if event.step is not None and not isinstance(event.step, Skipped)]
    merging = _merging(events, sharing) if Pass.MERGE in passes else set()
    ahead = _prefetching(working) if Pass.PREFETCH in passes else {}
    # A product takes so long, and so much of the cache, that what was fetched for the next iteration would be gone.
    products = [event for event in working if isinstance(event.step, steps.Matmul)]
    slow = {event.loops[:depth] for event in products for depth in range(len(event.loops) + 1)}
    for event in working:
        if isinstance(step := event.step, COMPUTING):
            event.step = Hinted(
                step,
                ahead=tuple(ahead.get(event, ())),
                near=event.loops in slow,
                streams=_streams(step, sharing) if Pass.STREAM in passes else False,
                merges=event in merging,
                steady=tuple(filter(sharing.is_steady, step.reads)) if Pass.PACK in passes else (),
                thin=Pass.THIN in passes,
            )


def _streams(step: steps.Step, sharing: Sharing) -> Value:
    if type(step) is not steps.Map or not sharing.is_write_only(step.dst):
        return False
    assert isinstance(step.dst.space, ArrayParam)
    return step.dst.space.high - step.dst.space.low >= STREAMED_BYTES


def _prefetching(events: list[FlowEvent]) -> dict[FlowEvent, list[Access]]:
    """Of the steps that touch one part of an argument, the slowest prefetches, as it has time to spare."""

    def slowness(event: FlowEvent) -> int:
        return operations(event.step.value) if isinstance(event.step, steps.Map | steps.Reduce) else 0

    chosen: dict[FlowEvent, list[Access]] = defaultdict(list)
    taken: dict[tuple[object, ...], list[Value]] = defaultdict(list)
    for event in sorted(events, key=slowness, reverse=True):
        if isinstance(step := event.step, COMPUTING):
            for access in (*step.reads, step.dst):
                bases = taken[access.space, event.loops, isinstance(step, steps.Matmul) and event]
                if isinstance(access.space, ArrayParam) and not any(same(access.base, base) for base in bases):
                    bases.append(access.base)
                    chosen[event].append(access)
    return chosen


def _merging(events: list[FlowEvent], sharing: Sharing) -> set[FlowEvent]:
    """The maps that are the only work of an innermost loop, so that no other step can tell when they run."""
    outer = {loop for event in events for loop in event.loops[:-1]}
    bodies: dict[FlowLoop, list[FlowEvent]] = defaultdict(list)
    for event in events:
        if event.loops and event.loops[-1] not in outer and event.step and not isinstance(event.step, Skipped):
            bodies[event.loops[-1]].append(event)
    return {body[0] for body in bodies.values() if len(body) == 1 and _can_merge(body[0], sharing)}


def _can_merge(event: FlowEvent, sharing: Sharing) -> bool:
    step = event.step
    if type(step) is not steps.Map or step.atomic or not isinstance(step.dst.space, ArrayParam):
        return False
    if any(node.op == "col" for node in step.value.nodes) or step.dst.rows.sizes:
        return False
    if not all(a.dtype.bits >= 8 and not a.cols.sizes and same(a.cols.start, 0) for a in (step.dst, *step.reads)):
        return False
    (written,) = event.writes
    if not all(same(a.cols.strides, (1,)) or repeats(a.cols) for a in step.reads):
        return False
    in_place = sharing.allows_in_place(event, step.value)
    apart = all((in_place and written.same_as(read)) or not sharing.may_meet(written, read) for read in event.reads)
    return apart and same(step.dst.cols.strides, (1,))
