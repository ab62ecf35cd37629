"""Finds races: conflicting accesses to the same bytes that a device might make in either order.

Shadow memory keeps the past accesses to each byte, and a new access is a race if its pipe's vector clock has not
reached one that conflicts with it. Most of the past can be forgotten, because order is transitive. A write is compared
with all earlier accesses and then replaces them: whatever follows the write follows them too. A read likewise replaces
the reads that it is known to follow. So the history stays short, and the first race on any byte is still found.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from ptile.check.accesses import UNFLUSHED, MemoryAccess
from ptile.check.byte_maps import ByteMap
from ptile.check.causes import Cause, Journal, between_cores, within_core
from ptile.check.long_vectors import VectorOverlap
from ptile.check.pipes import Clock, Queue
from ptile.check.report import Finding, Findings
from ptile.ir.steps import CONFLICTS, Mode
from ptile.machine.enums import Phase, Pipe, TileType
from ptile.machine.targets import CACHE_LINE, Target
from ptile.runtime.scheduler import CoreId

_GERUNDS = {"read": "read", "write": "written", "add": "added to", "line": "written back"}


@dataclass(slots=True, eq=False)
class Record:
    """One past access to some bytes. `earlier` links to older accesses that a later one could still race with.

    An access with a unit flag keeps its `clock`, which the access that meets that flag will join.
    """

    touch: MemoryAccess
    serial: int
    clock: Clock | None
    earlier: Record | None = None


class History:
    """The shadow of one memory: for each byte, its last write, and the accesses of each other mode since then."""

    def __init__(self, size: int) -> None:
        self.maps: dict[Mode, ByteMap[Record]] = {mode: ByteMap(size) for mode in CONFLICTS}

    def conflicts(self, touch: MemoryAccess) -> Iterable[Record]:
        seen: dict[int, Record] = {}
        for mode in CONFLICTS[touch.mode]:
            for record in self.maps[mode].get(touch.footprint):
                while record and id(record) not in seen:
                    seen[id(record)] = record
                    record = record.earlier
        return seen.values()

    def add(self, record: Record, queue: Queue) -> None:
        touch = record.touch
        if touch.mode == "write":
            for mode, values in self.maps.items():
                values.set(touch.footprint, record if mode == "write" else None)
            return

        def push(earlier: Record | None) -> Record:
            while (
                earlier
                and touch.polls <= (old := earlier.touch).polls
                and (queue.follows(old.slot, old.tick) or _repeats(touch, old))
            ):
                earlier = earlier.earlier
            return Record(touch, record.serial, record.clock, earlier) if earlier else record

        self.maps[touch.mode].update(touch.footprint, push)


def follows_access(queue: Queue, old: MemoryAccess, clock: Clock | None = None) -> bool:
    """Whether an access is complete before the pipe's next work, or by an earlier `clock` of the pipe."""
    if old.slot >= 0 and queue.follows(old.slot, old.tick, clock):
        return True
    return any(queue.follows(slot, tick, clock) for slot, tick in old.seen_at)


def _repeats(touch: MemoryAccess, old: MemoryAccess) -> bool:
    """Whatever follows an access also follows an equal one that came before it on its pipe."""
    return touch.slot == old.slot and touch.footprint.same_as(old.footprint)


@dataclass(slots=True, eq=False)
class StepAccesses:
    """The accesses of one step. `serial` counts in the order in which the engine ran them."""

    touches: list[MemoryAccess]
    serial: int
    free_id: Callable[[str, str], int]


class Races:
    """Compares each access with the history of its bytes, and reports the conflicts that the clocks do not order."""

    def __init__(self, target: Target, findings: Findings) -> None:
        self.target, self.findings = target, findings
        self.journals: dict[CoreId, Journal] = {}  # of the cores that are under way
        self._overlaps: WeakKeyDictionary[Queue, VectorOverlap] = WeakKeyDictionary()
        self._blamed: dict[str, Cause] = {}  # the flag that fails to follow an instruction, by that one's place

    def run(self, queue: Queue, work: StepAccesses) -> None:
        """Checks and records the accesses of a step, at the moment when its pipe starts it."""
        touches = work.touches
        slot = queue.start(writes=touches[-1].mode != "read")
        if overlap := self._overlap_of(queue):
            overlap.begin(touches, queue.tick)
        flagged = touches[0].visit.site.phase is not None
        in_turn = touches[::-1] if touches[0].mode == "line" else touches  # a scalar store's element first
        conflicts = [(touch, record) for touch in in_turn for record in touch.memory.history.conflicts(touch)]
        twins: dict[MemoryAccess, Record] = {}  # either may come last, so a later access must follow both
        for touch, record in conflicts if flagged else ():
            if record.clock and _unit_flags_meet(record.touch, touch):
                queue.join(record.clock)
        for touch, record in conflicts:
            old = record.touch
            if (_repeats_twin(old, touch) or _repeats_twin(touch, old)) and old.footprint.same_as(touch.footprint):
                twins[touch] = replace(record, earlier=None)
            if not (follows_access(queue, old) or self._needs_no_order(old, touch, queue, touches)):
                is_outlasted = overlap is not None and old.slot == slot and overlap.outlasts(old, touch)
                self.report(record, touch, work, is_outlasted)
            elif record.serial > work.serial:
                self.report_reversal(old, touch)
        clock = queue.completed() if flagged else None
        for touch in touches:
            touch.slot, touch.tick = slot, queue.tick
            touch.memory.history.add(Record(touch, work.serial, clock, twins.get(touch)), queue)

    def _overlap_of(self, queue: Queue) -> VectorOverlap | None:
        """None but for a vector pipe that needs barriers."""
        if queue.pipe is not Pipe.V or Pipe.V in self.target.in_order:
            return None
        return self._overlaps.get(queue) or self._overlaps.setdefault(queue, VectorOverlap(self.target))

    def _needs_no_order(self, old: MemoryAccess, new: MemoryAccess, queue: Queue, touches: list[MemoryAccess]) -> bool:
        if old.visit.core != new.visit.core:
            return old.polls or new.polls
        if old.visit is new.visit:
            return True
        if old.pipe != queue.pipe:
            return False
        if queue.pipe in self.target.in_order or (old.is_hidden_scratch and new.is_hidden_scratch):
            return True
        return (overlap := self._overlap_of(queue)) is not None and overlap.excuses(old, new, touches)

    def report(self, record: Record, new: MemoryAccess, work: StepAccesses, is_outlasted: bool = False) -> None:
        first, second = (record.touch, new) if record.serial < work.serial else (new, record.touch)
        one_core = first.visit.core == second.visit.core
        harmless = _repeats_twin(first, second)
        key = "race", one_core, harmless or is_outlasted, first.visit.site.key, second.visit.site.key

        def describe() -> Finding:
            finding = _race(first, second, work.free_id)
            if "line" in (first.mode, second.mode):
                _blame_line(finding, first, second)
            elif first.tick != UNFLUSHED and (cause := self._cause(first, second, work)):
                finding.cause, finding.causes, finding.fix = cause
            if first.tick == UNFLUSHED:
                finding.notes.append(f"the {first.op} may still be in the scalar unit's cache")
                finding.fix = f"flush the line with dcci and dsb after the {first.op}, before the {second.op}"
            if is_outlasted:
                finding.severity = "warning"
                finding.notes.append("a long vector instruction between the two very probably keeps them apart")
            if harmless:
                finding.severity = "warning"
                verb = "push" if second.visit.site.is_push else "write"
                finding.notes.append(f"both vector cores {verb} the same bytes here, so the order did not matter")
            return finding

        self.findings.add(key, describe, new.visit)

    def _cause(self, first: MemoryAccess, second: MemoryAccess, work: StepAccesses) -> Cause | None:
        own, other = (self.journals.get(access.visit.core) for access in (first, second))
        if not (own and other):
            return None
        if own is other and first.pipe == second.pipe:  # their order was to come by way of another pipe or core
            return self._blamed.get(first.visit.site.key)
        if own is other:
            cause = within_core(own, first, second, work.free_id)
        elif not (cause := between_cores(own, other, first, second)):
            first, cause = second, between_cores(other, own, second, first)  # an early signal let the reader go first
        if cause:
            self._blamed[first.visit.site.key] = cause
        return cause

    def report_reversal(self, first: MemoryAccess, second: MemoryAccess) -> None:
        def describe() -> Finding:
            message = f"flags make {second.op} follow {first.op}, though it comes first in the program"
            note = f"both use {second.subject}, and ptile computes in program order, so a device gives other values"
            labels, fix = [second.label(), first.label()], "write them in the order in which they are to run"
            return Finding("race", message, labels, fix, [note], "warning", (second.pipe, first.pipe))

        self.findings.add(("reversed", first.visit.site.key, second.visit.site.key), describe, second.visit)


def _repeats_twin(first: MemoryAccess, second: MemoryAccess) -> bool:
    """Whether a block's two vector cores write the same bytes with one instruction.

    On A2A3 both must push into an unsplit FIFO, and many kernels do not trouble to leave a store to one of them.
    """
    if not second.changes_nothing or first.mode != "write":
        return False
    a, b = first.visit, second.visit
    return a.site is b.site and a.core != b.core and (a.core.rank, a.core.block) == (b.core.rank, b.core.block)


def _unit_flags_meet(old: MemoryAccess, new: MemoryAccess) -> bool:
    """A `Final` matmul publishes its accumulator to a read that has a phase, and a `Final` read frees it likewise."""
    between = new.access.space == TileType.Acc and {old.pipe, new.pipe} == {Pipe.M, Pipe.FIX}
    return between and old.visit.site.phase == Phase.Final


def _race(first: MemoryAccess, second: MemoryAccess, free_id: Callable[[str, str], int]) -> Finding:
    one_core = first.visit.core == second.visit.core
    verb = {"read": "read", "write": "overwrite", "add": "add to", "line": "write back"}[second.mode]
    other = first.op if one_core else f"{first.op} on another core"
    same = "it" if first.subject == second.subject else f"{first.subject}, which overlaps it"
    message = f"{second.op} may {verb} {second.subject} before {other} has {_GERUNDS[first.mode]} {same}"
    shared = second.bytes(*second.footprint.shared_with(first.footprint))
    if not one_core:
        why, fix = "nothing orders the two cores here", _fix_between_cores(first, second)
    elif first.pipe == Pipe.SDMA:
        why, fix = "no flag or barrier waits for an asynchronous copy", "put wait_async_event between them"
    elif second.pipe == Pipe.SDMA:
        why, fix = (
            f"nothing orders {first.pipe} before the copy",
            f'put set_wait_flag("{first.pipe}", "S") between them',
        )
    elif first.pipe == second.pipe:
        why = f"instructions on {first.pipe} start in order, but may overlap"
        fix = f'put pipe_barrier("{first.pipe}") between them'
    else:
        why = f"nothing orders {first.pipe} before {second.pipe} here"
        flag = f'("{first.pipe}", "{second.pipe}", {free_id(first.pipe, second.pipe)})'
        fix = f"put set_flag{flag} after the {first.op} and wait_flag{flag} before the {second.op}"
        if {first.pipe, second.pipe} == {Pipe.M, Pipe.FIX} and (first.visit.site.phase or second.visit.site.phase):
            fix += f', or give the {first.op} phase="Final" and the {second.op} a phase'
    labels, notes = [first.label(), second.label()], [f"both touch {shared}; {why}"]
    return Finding("race" if one_core else "block-race", message, labels, fix, notes, pipes=(first.pipe, second.pipe))


def _blame_line(finding: Finding, first: MemoryAccess, second: MemoryAccess) -> None:
    """Rewords a race in which only a cache line is shared."""
    store, other = (second, first) if second.mode == "line" else (first, second)
    finding.message = f"{store.op} may undo what {other.op} writes to the same cache line of {store.subject}"
    finding.notes.append(f"a scalar store reaches global memory as a whole line of {CACHE_LINE} bytes")
    if first.visit.core != second.visit.core:
        finding.fix = f"give each core its own {CACHE_LINE}-byte lines, or write the elements from a tile with tstore"


def _fix_between_cores(first: MemoryAccess, second: MemoryAccess) -> str:
    a, b = first.visit.core, second.visit.core
    if a.rank != b.rank:
        wait = "wait_async_event" if first.pipe == Pipe.SDMA else f'set_wait_flag("{first.pipe}", "S")'
        return f"put {wait} and then tnotify after the {first.op}, and a twait that needs it before the {second.op}"
    if a.block != b.block:
        return "give each block its own bytes, by pt.block_idx(); or add atomically; or put syncall() between them"
    if a.kind == b.kind:
        return "give each vector core its own bytes, by pt.subblock_idx() or a FIFO's split; or let only one run it"
    return (
        f"signal on {first.pipe} after the {first.op} and wait before the {second.op}, with a cross-core flag or a FIFO"
    )
