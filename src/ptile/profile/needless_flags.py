"""Finds the flags and barriers that order nothing.

Each dependence between two instructions is credited to the cheapest thing that orders it: a barrier on their own pipe,
else the earliest flags, else a barrier of all pipes. Whatever is never credited can go, all together. Accesses are
compared by the bounds of their bytes, so a doubtful flag counts as needed.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from ptile.errors import Location
from ptile.ir.program import Call, Program, walk
from ptile.ir.steps import ExpandedCall, Order
from ptile.machine.enums import Pipe
from ptile.machine.targets import Target

MOST_REGIONS = 256  # of one memory; beyond that, it counts as a single region
_EVERYWHERE = -(1 << 63), 1 << 63

Line = tuple[str, int]  # a file, and a line of it
Clock = dict[Pipe, int]  # for each pipe, the position in the core's run up to which its work is complete


def _later(a: Clock, b: Clock) -> Clock:
    return a | {pipe: position for pipe, position in b.items() if position > a.get(pipe, 0)}


class Verdicts:
    """Which flags and barriers a launch needs. A set and the waits that take it are needed, or needless, together."""

    def __init__(self) -> None:
        self.partners: dict[ExpandedCall, set[ExpandedCall]] = defaultdict(set)
        self.needed: set[ExpandedCall] = set()

    def pair(self, issue: ExpandedCall, partner: ExpandedCall | None) -> None:
        """A set, a wait or a barrier has run, and has met this other end of its flag, if any."""
        partners = self.partners[issue]
        if partner:
            partners.add(partner)
            self.partners[partner].add(issue)

    def removable(self, source: Program) -> dict[ExpandedCall, Location]:
        """The flags and barriers that order nothing and that the author can delete, each with the line to delete.

        A line may stand for many calls: it is in a helper or an unrolled loop, or it calls a helper or a TileOp. It can
        go only if all of them can, so never if one does other work, was not reached, or has a partner that must stay.
        `source` is the program as written, which lacks the flags that ptile added.
        """
        lines = {stmt: _lines(stmt) for stmt in walk(source.body) if isinstance(stmt, Call)}
        calls_at: dict[Line, list[Call]] = defaultdict(list)
        for call, own in lines.items():
            for line in own:
                calls_at[line].append(call)
        partners: dict[Call, set[Call]] = defaultdict(set)
        for issue, others in self.partners.items():
            partners[issue.call].update(other.call for other in others)

        pending = [issue.call for issue in self.needed] + [call for call in lines if call not in partners]
        pending += [call for call in partners if not lines.get(call)]
        pending += [issue.call for issue in self.partners if not all(isinstance(step, Order) for step in issue.steps)]
        staying: set[Call] = set()
        while pending:
            if (call := pending.pop()) in staying:
                continue
            staying.add(call)
            pending += partners.get(call, ())
            for line in list(lines.get(call, ())):
                for other in calls_at.pop(line, ()):
                    del lines[other][line]
                    pending += [] if lines[other] else [other]
        return {issue: next(iter(lines[issue.call].values())) for issue in self.partners if issue.call not in staying}


def _lines(call: Call) -> dict[Line, Location]:
    """The lines whose deletion would delete this call: its own, and then its callers'."""
    return {(place.file, place.line): place for place in call.location.chain()} if call.location else {}


class FlagKnowledge(NamedTuple):
    """What a flag carries: what its own pipe knew to be complete, and what the scalar pipe did."""

    pipe: Pipe
    position: int
    known: Clock
    issued_after: Clock


class _Region:
    """A range of bytes, with the position of each pipe's latest read and write of it."""

    __slots__ = ("earlier_reads", "overlapping", "reads", "writes")

    def __init__(self) -> None:
        self.overlapping = [self]
        self.reads: Clock = {}
        self.earlier_reads: Clock = {}  # the last but one, as an instruction that works in place hides the last
        self.writes: Clock = {}


class Purposes:
    """Follows one core in program order, and credits each dependence to the flag or barrier that orders it."""

    def __init__(self, target: Target, verdicts: Verdicts) -> None:
        self.verdicts = verdicts
        self._in_order = target.in_order
        self.position = 0
        self._clocks: dict[Pipe, Clock] = {pipe: {} for pipe in Pipe}
        self._lessons: dict[tuple[Pipe, Pipe], list[tuple[int, ExpandedCall, FlagKnowledge]]] = defaultdict(list)
        self._regions: dict[Hashable, dict[tuple[int, int], _Region]] = defaultdict(dict)
        self._barriers: dict[Pipe, tuple[int, ExpandedCall]] = {}  # the latest
        self._awaits: Clock = {}
        self._worked: Clock = {}

    def set(self, pipe: Pipe) -> FlagKnowledge:
        return FlagKnowledge(pipe, self.position, self._clocks[pipe], self._clocks[Pipe.S])

    def wait(self, issue: ExpandedCall, pipe: Pipe, sent: FlagKnowledge | None) -> None:
        """Without `sent`, the set comes later in the program."""
        if sent is None:
            self.verdicts.needed.add(issue)
            return
        learned, clock = _later(sent.known, sent.issued_after) | {sent.pipe: sent.position}, self._clocks[pipe]
        news = {other: position for other, position in learned.items() if position > clock.get(other, 0)}
        for other, position in news.items():
            self._lessons[pipe, other].append((position, issue, sent))
        self._clocks[pipe] = clock | news  # a new one: flags in flight hold the old

    def barrier(self, issue: ExpandedCall, pipe: Pipe) -> None:
        self._barriers[pipe] = self.position, issue
        if pipe == Pipe.S:  # it completes the flushes of the scalar unit's cache, which are not followed here
            self.verdicts.needed.add(issue)

    def signal(self, pipe: Pipe) -> None:
        """Another core may rely on all that this pipe knows to be complete."""
        self._depend(pipe, self._worked | self._awaits)

    def awaited(self, pipe: Pipe) -> None:
        """And any later work may rely on what another core has done."""
        if pipe != Pipe.S:
            self._awaits[pipe] = self.position

    def touch(self, pipe: Pipe, memory: Hashable, bounds: tuple[int, int], writes: bool) -> None:
        region, earlier = self._region(memory, bounds), dict(self._awaits)
        for other in region.overlapping:
            for clock in (other.writes, other.reads, other.earlier_reads) if writes else (other.writes,):
                for source, position in clock.items():
                    if earlier.get(source, 0) < position < self.position:
                        earlier[source] = position
        self._depend(pipe, earlier)
        self._worked[pipe] = self.position
        if writes:
            region.writes[pipe] = self.position
        elif pipe != Pipe.S and (last := region.reads.get(pipe, 0)) < self.position:  # a scalar read ends at once
            region.earlier_reads[pipe] = last
            region.reads[pipe] = self.position

    def _region(self, memory: Hashable, bounds: tuple[int, int]) -> _Region:
        regions = self._regions[memory]
        if len(regions) > MOST_REGIONS:
            whole = _Region()
            for region in regions.values():
                whole.reads, whole.writes = _later(whole.reads, region.reads), _later(whole.writes, region.writes)
            whole.earlier_reads = {pipe: min(last, self.position - 1) for pipe, last in whole.reads.items()}
            regions = self._regions[memory] = {_EVERYWHERE: whole}
        if _EVERYWHERE in regions:
            return regions[_EVERYWHERE]
        if bounds not in regions:
            new = _Region()
            for (low, high), other in regions.items():
                if low < bounds[1] and bounds[0] < high:
                    new.overlapping.append(other)
                    other.overlapping.append(new)
            regions[bounds] = new
        return regions[bounds]

    def _depend(self, pipe: Pipe, earlier: Clock) -> None:
        for source, position in earlier.items():
            if source == pipe and (pipe in self._in_order or self._credit_barrier(pipe, position)):
                continue
            if not self._credit(pipe, self._clocks[pipe], self._clocks[Pipe.S], source, position):
                self._credit_barrier(Pipe.ALL, position)

    def _credit_barrier(self, pipe: Pipe, position: int) -> bool:
        follows = pipe in self._barriers and self._barriers[pipe][0] > position
        if follows:
            self.verdicts.needed.add(self._barriers[pipe][1])
        return follows

    def _credit(self, pipe: Pipe, known: Clock, issued_after: Clock, source: Pipe, position: int) -> bool:
        """Credits the chain by which `pipe` first learned that the work of `source` at `position` is complete."""
        if known.get(source, 0) < position:
            if issued_after.get(source, 0) < position:
                return False
            pipe = Pipe.S
        lessons = self._lessons[pipe, source]
        _, issue, sent = lessons[bisect_left(lessons, (position,))]
        self.verdicts.needed.add(issue)
        if sent.pipe != source:
            self._credit(sent.pipe, sent.known, sent.issued_after, source, position)
        return True
