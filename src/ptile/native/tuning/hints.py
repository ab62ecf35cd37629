"""Marks the steps that the passes `prefetch`, `stream`, `merge`, `pack` and `thin` apply to.

A prefetch changes no memory, and `thin` only picks another routine with the same order of sums. A streamed store is
used only for an array that the kernel never reads, and a packed operand is kept only if nothing writes its array. A
merged map runs late, which nothing can notice because other work ends its stretch.
"""

from collections import defaultdict
from collections.abc import Hashable
from math import prod

from ptile.ir import steps
from ptile.ir.access import Access
from ptile.ir.expr import Expr, Op, Value, same
from ptile.ir.tensor import ArrayParam
from ptile.native.tuning.assumptions import Sharing
from ptile.native.tuning.flow import COMPUTING, FlowEvent
from ptile.native.tuning.forward import operations
from ptile.native.tuning.links import can_link
from ptile.native.tuning.steps import Hinted, Idle, TableRead, repeats
from ptile.native.tuning.switches import Pass, Passes
from ptile.runtime.processor import cache_sizes

# A smaller output is better left in the cache, for whoever reads it next. Many cores share the largest caches.
STREAMED_BYTES = min(cache_sizes().last // 4, 32 << 20)
_SHORT_PRODUCT = 64**3  # multiplications


def add_hints(events: list[FlowEvent], sharing: Sharing, passes: Passes) -> None:
    working = [event for event in events if event.step is not None and not isinstance(event.step, Idle)]
    ahead = _prefetching(working) if Pass.PREFETCH in passes else {}
    slow = {event.loops[:depth] for event in working if _is_long(event.step) for depth in range(len(event.loops) + 1)}
    for event in working:
        if isinstance(step := event.step, steps.Read) and all(map(sharing.is_steady, step.reads)):
            event.step = TableRead(step.target, step.value)
    queued = Pass.PREFETCH in passes and _can_queue([event.step for event in working])
    for event in working:
        if isinstance(step := event.step, COMPUTING):
            event.step = Hinted(
                step,
                ahead=tuple(ahead.get(event, ())),
                near=event.loops in slow,
                streams=_streams(step, sharing) if Pass.STREAM in passes else False,
                merges=Pass.MERGE in passes and _can_merge(event, sharing),
                steady=tuple(filter(sharing.is_steady, step.reads)) if Pass.PACK in passes else (),
                thin=Pass.THIN in passes,
                queued=queued,
            )


def _can_queue(work: list[steps.Step | None]) -> bool:
    """Whether the scalar code goes through a table, and never needs a result of the work."""
    entries = (read.base for step in work if isinstance(step, TableRead) for read in step.reads)
    is_plain = all(type(step) in (steps.Map, steps.Reduce, TableRead) for step in work)
    return is_plain and any(isinstance(entry, Expr) for entry in entries)


def _is_long(step: steps.Step | None) -> bool:
    """Whether it is a product so large that what was fetched for the next trip would leave the cache again."""
    return isinstance(step, steps.Matmul) and prod(step.most) > _SHORT_PRODUCT


def _streams(step: steps.Step, sharing: Sharing) -> Value:
    if type(step) is not steps.Map or not sharing.is_write_only(step.dst):
        return False
    assert isinstance(step.dst.space, ArrayParam)
    return step.dst.space.high - step.dst.space.low >= STREAMED_BYTES


def _prefetching(events: list[FlowEvent]) -> dict[FlowEvent, list[Access]]:
    """Of the steps that touch one part of an argument, the slowest prefetches, as it has time to spare. None
    prefetches what every trip of a loop reads.
    """

    def slowness(event: FlowEvent) -> int:
        return operations(event.step.value) if isinstance(event.step, steps.Map | steps.Reduce) else 0

    chosen: dict[FlowEvent, list[Access]] = defaultdict(list)
    taken: set[tuple[object, ...]] = set()
    for event in sorted(events, key=slowness, reverse=True):
        if isinstance(step := event.step, COMPUTING):
            for access in (*step.reads, step.dst):
                part = access.space, _structure(access.base), event.loops, isinstance(step, steps.Matmul) and event
                is_cached = event.loops and access is not step.dst and not isinstance(access.base, Expr)
                if isinstance(access.space, ArrayParam) and part not in taken and not is_cached:
                    taken.add(part)
                    chosen[event].append(access)
    return chosen


def _structure(value: Value) -> Hashable:
    """Equal for integers that are the `same`."""
    return (
        (value.name, *map(_structure, value.args))
        if isinstance(value, Op)
        else id(value)
        if isinstance(value, Expr)
        else str(value)
    )


def _can_merge(event: FlowEvent, sharing: Sharing) -> bool:
    step = event.step
    if isinstance(step, steps.Matmul):
        return can_link(event, sharing)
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
