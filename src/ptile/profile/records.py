"""What a profile's log says of each step: the sizes that set its price, and the bounds of its bytes."""

from collections.abc import Iterator
from typing import NamedTuple

from ptile.check.fast import structs
from ptile.check.fast.recording import LoggingPrograms, LogSource
from ptile.check.memories import Memories
from ptile.check.pipes import NUMBERS
from ptile.ir.access import Access
from ptile.ir.expr import Value, maximum, minimum
from ptile.ir.indexed_steps import Verify
from ptile.ir.program import Program
from ptile.ir.ranks import Communication, Stage
from ptile.ir.steps import Await, ExpandedCall, Mode, Order, Scratch, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Phase, TileType
from ptile.machine.targets import CACHE_LINE, Target
from ptile.native.tuning.steps import Log
from ptile.profile.pricing import Price, pricer
from ptile.profile.structs import OPERAND_VALUES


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


class PricedStep(NamedTuple):
    """A step with certain values: its price, the bytes of each tile, and the accumulators that have unit flags."""

    price: Price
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

    def priced(self, key: list[int]) -> PricedStep:
        step = PricedStep(self._pricing.price(*key[: self.size_count]) if self._pricing else (0, 0, 0), [], [])
        phased = self.issue.call.arguments.get("phase", Phase.Unspecified) != Phase.Unspecified
        for (access, _), at in zip(self.operands, range(self.size_count, len(key), OPERAND_VALUES)):
            low, high, tile, empty = key[at : at + OPERAND_VALUES]
            if not empty:
                step.tiles.extend([(str(access.space), tile, low, high)] * (tile >= 0))
                step.accumulators.extend([low] * (phased and access.space == TileType.Acc))
        return step


class ProfileLogging(LoggingPrograms):
    """A kernel's programs, rewritten to log what the profiler needs. `logs` has the records of each step.

    `work` goes by source.

    An instruction's first record `opens` an event. So does that of the source `boundary`, for steps that run late.
    """

    def __init__(self, lowered: tuple[Program, ...], memories: Memories) -> None:
        super().__init__(lowered, {param: memory for param, (memory, _) in memories.items()})
        self.work: dict[int, PreparedWork] = {}
        self.logs: dict[tuple[ExpandedCall, Step], list[Log]] = {}
        self.issues: dict[Step, ExpandedCall] = {}
        self.boundary, self._target = len(self.sources), lowered[0].target
        self._log(LogSource({"kind": structs.PASS, "opens": True}))
        self.programs = self.rewritten()

    def _steps(self, issue: ExpandedCall) -> Iterator[Step]:
        first, steps = len(self.sources), list(super()._steps(issue))
        for source in self.sources[first : first + 1]:
            source.fields["opens"] = True
        return iter(steps)

    def _records(self, issue: ExpandedCall, step: Step) -> Iterator[Step]:
        self.issues[step] = issue
        logs = self.logs[issue, step] = list(self._logs(issue, step))
        return iter(() if isinstance(step, Signal | Await) else logs)  # the scheduler has those logged

    def _logs(self, issue: ExpandedCall, step: Step) -> Iterator[Log]:
        if isinstance(step, Signal | Await):
            kind = structs.SIGNAL if isinstance(step, Signal) else structs.AWAIT
            yield self._log(LogSource({"kind": kind, "pipe": NUMBERS[step.pipe]}, issue, step), step.id)
        elif isinstance(step, Order):
            if step.action != "handshake":  # that is part of its instruction's price
                yield self._log(LogSource(self._order(step), issue, step), step.id)
        else:
            if isinstance(step, Communication):  # priced as local copies, since no figures for the links are published
                yield self._log(LogSource({"kind": structs.ITEM, "pipe": NUMBERS[step.pipe]}, issue))
            if step.accesses():
                work = self.work[len(self.sources)] = PreparedWork(issue, step, self._target)
                known = {"kind": structs.WORK, "pipe": NUMBERS[issue.pipe], "key_length": work.key_length}
                yield self._log(LogSource(known | {"bases_end": work.size_count}, issue), *work.values)
