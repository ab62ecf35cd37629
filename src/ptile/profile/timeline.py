"""The events of one core, in the order in which it issues them."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from ptile.ir.access import Access
from ptile.ir.expr import Value, maximum, minimum
from ptile.ir.indexed_steps import Verify
from ptile.ir.ranks import Stage
from ptile.ir.steps import Await, ExpandedCall, Mode, Order, Scratch, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Phase, Pipe, TileType
from ptile.machine.targets import CACHE_LINE, Target
from ptile.profile.events import Kind, TimedEvent
from ptile.profile.pricing import Price, pricer
from ptile.runtime.scheduler import CoreId

OPERAND_VALUES = 4  # its first byte, the one past its last, its tile's number, and whether it is empty
_S = Pipe.S


@dataclass
class BufferUse:
    """The bytes of a buffer that a tile used, from its first event to its last."""

    low: int
    high: int
    first: TimedEvent
    last: TimedEvent


def _bounds(access: Access, mode: Mode) -> tuple[Value, Value]:
    if mode == "line":
        return access.base - CACHE_LINE, access.base + CACHE_LINE
    if not isinstance(access.space, ArrayParam):
        return access.base, access.end()
    low = high = access.base
    for axis in (access.rows, access.cols):
        for size, stride in zip((*axis.sizes, axis.start + axis.count), axis.strides):
            reach = (size - 1) * stride * max(access.dtype.bits // 8, 1)
            low, high = low + minimum(reach, 0), high + maximum(reach, 0)
    return low, high + max(access.dtype.bits // 8, 1)


@dataclass(eq=False, slots=True)
class _Outcome:
    """Of a step with certain values: its price, the bytes of each tile, and the accumulators that have unit flags."""

    price: Price | None
    tiles: list[tuple[str, int, int, int]]
    accumulators: list[int]


class PreparedWork:
    """A step that has accesses. `values` has the `size_count` sizes that set its price, and then those of each operand.

    Operands on the chip come first, so the first `key_length` values are all that a timeline needs.
    """

    def __init__(self, issue: ExpandedCall, step: Step, target: Target) -> None:
        self.issue = issue
        self._pricing = None if isinstance(step, Scratch | Verify | Stage) else pricer(issue, step, target)
        self.operands = sorted(step.accesses(), key=lambda operand: isinstance(operand[0].space, ArrayParam))
        self.values = list(self._pricing.sizes if self._pricing else ())
        self.size_count = len(self.values)
        self.key_length = self.size_count + OPERAND_VALUES * sum(isinstance(a.space, str) for a, _ in self.operands)
        for access, mode in self.operands:
            self.values += *_bounds(access, mode), access.tile.which if access.tile else -1, access.is_empty
        self.outcomes: dict[tuple[int, ...], _Outcome] = {}

    def work_out(self, key: tuple[int, ...]) -> _Outcome:
        outcome = self.outcomes[key] = _Outcome(self._pricing and self._pricing.price(*key[: self.size_count]), [], [])
        phased = self.issue.call.arguments.get("phase", Phase.Unspecified) != Phase.Unspecified
        for (access, _), at in zip(self.operands, range(self.size_count, len(key), OPERAND_VALUES)):
            low, high, tile, empty = key[at : at + OPERAND_VALUES]
            if not empty:
                outcome.tiles += [(str(access.space), tile, low, high)] * (tile >= 0)
                outcome.accumulators += [low] * (phased and access.space == TileType.Acc)
        return outcome


class PreparedOrder(NamedTuple):
    """`flags` names the set of flags that its id chooses from, which for buffer tokens is empty."""

    issue: ExpandedCall
    kind: Kind
    pipe: Pipe
    flags: tuple[Pipe, ...]
    step: Order

    @staticmethod
    def of(issue: ExpandedCall, step: Order) -> "PreparedOrder":
        kinds: dict[str, Kind] = {
            "set": "set",
            "rls_buf": "set",
            "wait": "wait",
            "get_buf": "wait",
            "barrier": "barrier",
        }
        flags = step.pipes if len(step.pipes) == 2 else ()
        return PreparedOrder(issue, kinds[step.action], step.pipes[step.action == "wait"], flags, step)


class Timeline:
    """`uses` goes by buffer and tile, and is kept for the first block only.

    The steps of one instruction add to one event, `open_work`, until something else happens.
    """

    def __init__(self, who: CoreId) -> None:
        self.who = who
        self.events: list[TimedEvent] = []
        self.uses: dict[tuple[str, int], list[BufferUse]] = defaultdict(list)
        self.open_work: TimedEvent | None = None
        self._last: dict[Pipe, TimedEvent] = {}
        self._unpaired: dict[Hashable, deque[TimedEvent]] = defaultdict(deque)  # a flag's sets, or else its waits
        self._accumulators: dict[int, TimedEvent] = {}
        self._uses_of: dict[_Outcome, list[BufferUse]] = {}
        self.add("edge", _S, None)

    def add(self, kind: Kind, pipe: Pipe, issue: ExpandedCall | None) -> TimedEvent:
        last = self._last
        event = last[pipe] = TimedEvent(kind, pipe, issue, last.get(pipe), last.get(_S))
        self.events.append(event)
        self.open_work = None
        return event

    def cross(self, issue: ExpandedCall, step: Signal | Await, number: int) -> TimedEvent:
        """Adds a signal to other cores, or a wait for one."""
        event = self.add("set" if isinstance(step, Signal) else "wait", step.pipe, issue)
        event.step, event.flag = step, number
        return event

    def drain(self, kind: Kind, issue: ExpandedCall | None) -> None:
        sources = list(self._last.values())
        self.add(kind, _S, issue).sources = sources

    def work(self, work: PreparedWork, key: tuple[int, ...]) -> None:
        outcome, issue = work.outcomes.get(key) or work.work_out(key), work.issue
        event = self.open_work = self.open_work or self.add("work", issue.pipe, issue)
        if outcome.price:
            head, busy, tail = outcome.price
            event.head, event.busy = event.head or head, event.busy + busy
            if tail > event.tail:
                event.tail = tail
        for low in outcome.accumulators:  # unit flags order the cube and FIX through the accumulator itself
            if (other := self._accumulators.get(low)) and other.pipe != issue.pipe:
                event.sources = [other]
            self._accumulators[low] = event
        if not self.who.block:
            for use in self._uses_of.get(outcome) or self._find_uses(outcome, event):
                use.last = event

    def _find_uses(self, outcome: _Outcome, event: TimedEvent) -> list[BufferUse]:
        found = self._uses_of[outcome] = []
        for space, tile, low, high in outcome.tiles:
            uses = self.uses[space, tile]
            if not (use := next((use for use in uses if use.low <= high and low <= use.high), None)):
                uses.append(use := BufferUse(low, high, event, event))
            use.low, use.high = min(use.low, low), max(use.high, high)
            found.append(use)
        return found

    def order(self, order: PreparedOrder, number: int) -> TimedEvent | None:
        """Returns the earlier set or wait that this one is paired with, if there is one."""
        issue, kind, pipe, flags, step = order
        if kind == "barrier":
            self.drain(kind, issue) if pipe == "ALL" else self.add(kind, pipe, issue)
            self.events[-1].step = step
            return None
        event, unpaired = self.add(kind, pipe, issue), self._unpaired[flags, number]
        event.step, event.flag = step, number
        if unpaired and unpaired[0].kind != kind:
            partner = unpaired.popleft()
            if kind == "wait":
                event.sources = (partner,)
            else:
                partner.sources = (event,)
            return partner
        if kind == "wait" and not flags:  # a token starts free
            event.sources = ()
        else:
            unpaired.append(event)
        return None
