"""The steps of `ir.ranks`. Both engines run them from here: each is a few large copies."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.errors import PtileError
from ptile.ir.arrays import Array, HostArray
from ptile.ir.ranks import Deliver, Far, Notify, Poll
from ptile.ir.steps import Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.dtypes import DType
from ptile.reference.memory import ConcreteAxis, Place

if TYPE_CHECKING:
    from ptile.reference.core import CoreState

COMPARISONS = {name: getattr(operator, name.lower()) for name in ("EQ", "NE", "GT", "GE", "LT", "LE")}
_PIECE = 1 << 18  # bytes: small enough to stay in the cache between its read and its write
_ATOMIC = threading.RLock()


class SymmetricWindow:
    """Every rank's copy of a symmetric buffer. A `Place`'s `base` counts from the start of a copy.

    In this base class, all the `copies` lie in this process.
    """

    def __init__(self, copies: list[NDArray[np.uint8]]) -> None:
        self.copies, self.size = copies, len(copies)

    def read(self, rank: int, place: Place) -> Array:
        return place._replace(memory=self.copies[rank]).read()

    def write(self, rank: int, place: Place, values: Array) -> None:
        place._replace(memory=self.copies[rank]).write(values)

    def exclusive(self, rank: int) -> AbstractContextManager[object]:
        """Keeps other atomic updates of that rank's copy out."""
        return _ATOMIC

    def notify(self, rank: int, place: Place, value: int, adds: bool) -> None:
        with self.exclusive(rank):
            self.write(rank, place, self.read(rank, place) * adds + np.int32(value))

    def refresh(self) -> None:
        """Makes what other ranks have written visible in this process."""


class SymmetricArray(HostArray):
    """One rank's whole copy of a symmetric buffer."""

    def __init__(self, array: NDArray[Any], dtype: DType, window: SymmetricWindow, rank: int) -> None:
        super().__init__(array, dtype)
        self.window, self.rank = window, rank


class Remote(NamedTuple):
    """A place in one rank's copy of a symmetric buffer."""

    window: SymmetricWindow
    rank: int
    place: Place


def resolve(core: CoreState, far: Far) -> Remote:
    param, hop = far.access.space, core.value(far.hop)
    assert isinstance(param, ArrayParam)
    array, place = core.arrays[param], core.place(far.access)
    if not isinstance(array, SymmetricArray):
        if hop:
            fix = "make it with world.symmetric(), and launch with world.run()"
            raise PtileError("out-of-bounds", f"`{param.name}` exists on no other rank", fix)
        return Remote(SymmetricWindow([array.bytes]), 0, place)
    if not 0 <= array.rank + hop < array.window.size:
        fix = f"use a rank from 0 to {array.window.size - 1}"
        raise PtileError("out-of-bounds", f"the view of `{param.name}` is on rank {array.rank + hop}", fix)
    return Remote(array.window, array.rank + hop, place)


def is_contiguous(place: Place) -> bool:
    """Whether its elements lie one after another, row by row."""
    dense = 1
    for line in (place.cols, place.rows):
        left = line.length
        for size, stride in zip((*line.sizes, left), line.strides):
            if min(size, left) > 1 and stride != dense:
                return False
            dense, left = dense * min(size, left), -(-left // size)
    return True


def _pieces(places: list[Place]) -> Iterator[list[Place]]:
    (rows, cols), size = places[0].shape, places[0].dtype.bits // 8
    if not rows or not cols:
        return
    if all(map(is_contiguous, places)):
        for start in range(0, rows * cols, _PIECE // size):
            run = ConcreteAxis(min(_PIECE // size, rows * cols - start), (1,), (), 0)
            yield [p._replace(base=p.base + start * size, rows=ConcreteAxis(1, (0,), (), 0), cols=run) for p in places]
        return
    height = 1 if places[0].overlaps_itself() else max(_PIECE // (cols * size), 1)
    for start in range(0, rows, height):
        yield [p._replace(rows=p.rows._replace(length=min(height, rows - start), start=start)) for p in places]


def _deliver(core: CoreState, step: Deliver) -> None:
    dst = resolve(core, step.dst)
    sources = [dst] * step.atomic + [resolve(core, part) for part in step.parts]
    for place, *parts in _pieces([remote.place for remote in (dst, *sources)]):
        with dst.window.exclusive(dst.rank) if step.atomic else nullcontext():
            total, *others = (source.window.read(source.rank, part) for source, part in zip(sources, parts))
            for other in others:
                assert step.combine is not None
                total = core.formula(step.combine, place.shape, a=total, b=other)
            dst.window.write(dst.rank, place, total)


def _notify(core: CoreState, step: Notify) -> None:
    window, rank, place = resolve(core, step.word)
    with window.exclusive(rank) if step.target is not None else nullcontext():
        if step.target is not None:
            core.variables[step.target] = window.read(rank, place).item()
        window.notify(rank, place, core.value(step.value), step.adds)


def poll(core: CoreState, step: Poll) -> bool:
    """Whether the core may go on."""
    window, _, place = resolve(core, Far(step.words, 0))
    window.refresh()
    holds = bool(COMPARISONS[step.comparison](place.read(), core.value(step.value)).all())
    window.refresh()  # the data that the signal announces
    if step.target is not None:
        core.variables[step.target] = holds
    return holds or step.target is not None


ACTIONS: dict[type[Step], Callable[[CoreState, Any], None]] = {Deliver: _deliver, Notify: _notify}
