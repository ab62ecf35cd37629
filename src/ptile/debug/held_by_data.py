"""Held pipes for step debugging with `sync="auto"`, where no flags have been inserted."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ptile.ir.access import Access
from ptile.ir.analysis import tiles_of
from ptile.ir.arrays import Array
from ptile.ir.steps import Await, ExpandedCall, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.ir.tile import Tile
from ptile.reference.held_pipes import HeldPipes, QueuedStep
from ptile.reference.observer import Observer


class _Touched(NamedTuple):
    """Where the bytes of an access lie: in a buffer, or else at addresses of the host."""

    buffer: str | None
    places: Array
    writes: bool

    def conflicts(self, other: "_Touched") -> bool:
        may_conflict = (self.writes or other.writes) and self.buffer == other.buffer
        return may_conflict and bool(np.isin(self.places, other.places).any())


class HeldByData(HeldPipes):
    """A step also waits for the queued steps whose bytes it conflicts with, which is what inserted flags make it do.

    As in flag insertion, a FIFO's signals and waits count as writes to all its slots.
    """

    def __init__(self, observer: Observer, storage: Callable[[Tile], Access]) -> None:
        super().__init__(observer)
        self._storage = storage
        self._touched: dict[QueuedStep, list[_Touched]] = {}

    def hold(self, issue: ExpandedCall, step: Step) -> QueuedStep:
        queued, own = super().hold(issue, step), list(self._touches(issue, step))
        self._touched = {earlier: each for earlier, each in self._touched.items() if not earlier.done}
        for earlier, others in self._touched.items():
            if earlier.pipe is not queued.pipe and any(a.conflicts(b) for a in own for b in others):
                queued.after.append(earlier)
        self._touched[queued] = own
        return queued

    def _touches(self, issue: ExpandedCall, step: Step) -> Iterator[_Touched]:
        yield from (self._bytes(access, mode != "read") for access, mode in step.accesses())
        fifo = issue.call.arguments.get("fifo")
        if fifo is None or not isinstance(step, Signal | Await) or any(each.accesses() for each in issue.steps):
            return
        if fifo.gm is None:
            yield from (self._bytes(self._storage(tile), True) for name, tile in tiles_of(issue.call) if name == "fifo")
        else:
            array = self.core.arrays[fifo.gm.view.source]
            yield _Touched(None, array.address + np.arange(*array.span), True)

    def _bytes(self, access: Access, writes: bool) -> _Touched:
        bits, space = access.dtype.bits, access.space
        starts = self.core.value(access.base) + self.core.place(access).offsets() * bits // 8
        places = starts[..., None] + np.arange(max(bits // 8, 1))
        if isinstance(space, ArrayParam):
            return _Touched(None, self.core.arrays[space].address + places, writes)
        return _Touched(space, places, writes)
