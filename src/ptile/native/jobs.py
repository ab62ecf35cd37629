"""Jobs, which pair a launch with the code that runs it, and their reuse for later launches on other arrays."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ptile.ir.arrays import Array, MovedArray
from ptile.native.engine import NativeCode
from ptile.native.frame import Frame
from ptile.runtime.launch import Launch

if TYPE_CHECKING:
    from ptile.native.cores import NativeCores

Runner: TypeAlias = "NativeCode | NativeCores"
Places = Mapping[int, tuple[int, int]]  # for the position of each array: which memory it lies in, and how far into that
_MAKESHIFT_USES = (0, 0, 0, 1, 2, 4, 8, 16, 32, 64)  # the later launches that each makeshift in a row also serves


class Job(NamedTuple):
    """The code for a launch, and the launch as that code takes it. Its last arguments may point into `plan`.

    It `lasts` if it also serves every launch that differs only in where the arrays lie and in what they hold, as long
    as the same ones overlap in the same way. It is a `makeshift` if a later launch may get a quicker job, by a plan.
    """

    runner: Runner
    launch: Launch
    lasts: bool
    plan: object = None
    makeshift: bool = False


def _moved(model: Launch, places: Places, addresses: Sequence[int], owners: Sequence[Any]) -> Launch:
    arguments = list(model.arguments)
    for position, (source, offset) in places.items():
        arguments[position] = MovedArray(arguments[position], addresses[source] + offset, owners[source])
    return Launch(model.program, arguments, model.blocks)


def _without_memory(launch: Launch, places: Places) -> Launch:
    count = 1 + max((source for source, _ in places.values()), default=0)
    return _moved(launch, places, [0] * count, [None] * count)


class _FilledFrame:
    """A job that lasts, as the `words` that its arguments take in a frame.

    `slots` says which of those are addresses of arrays. It keeps alive neither the arrays nor the plan.
    """

    def __init__(self, code: NativeCode, job: Job, places: Places) -> None:
        self.code, self.model = code, _without_memory(job.launch, places)
        self.plan = weakref.ref(job.plan or code)
        code.describe(self.model, frame := Frame(code.layout))
        self.words = frame.ints[: code.layout.argument_slots]
        self.slots = [(slot, *places[position]) for position, slot, _ in code.arrays]


class MovableLaunch:
    """A launch that can be made again in other memory, where its arrays must overlap just as they did.

    It keeps its job, if that lasts. Asking for a job takes longer than a small launch, so it also keeps a makeshift
    for some launches, and for ever more while no better job comes.
    """

    def __init__(
        self, job: Callable[[Launch, int | None], Job], launch: Launch, places: Places, threads: int | None
    ) -> None:
        self._job, self._model, self._places, self._threads = job, _without_memory(launch, places), places, threads
        self._filled: _FilledFrame | None = None
        self._makeshifts, self._uses = 0, math.inf

    def run(self, addresses: Sequence[int], owners: Sequence[Array]) -> None:
        """Each of the `owners` has the memory that starts at its address."""
        self._uses -= 1
        if self._uses >= 0 and (filled := self._filled) and (_plan := filled.plan()):  # the name keeps it alive
            worker = filled.code.take_worker()
            ints, worker.frame.geometries = worker.frame.ints, {}
            ints[: len(filled.words)] = filled.words
            for slot, source, offset in filled.slots:
                ints[slot] = addresses[source] + offset
            whole = partial(_moved, filled.model, self._places, addresses, owners)
            filled.code.carry_out(worker, filled.model, self._threads, whole)
            filled.code.release(worker)
            return
        job = self._job(_moved(self._model, self._places, addresses, owners), self._threads)
        job.runner.run(job.launch, self._threads)
        uses = math.inf if job.lasts else 0
        if job.makeshift:
            uses = min(uses, _MAKESHIFT_USES[min(self._makeshifts, len(_MAKESHIFT_USES) - 1)])
        self._makeshifts = self._makeshifts + 1 if job.makeshift else 0
        code = job.runner
        self._filled = _FilledFrame(code, job, self._places) if uses and isinstance(code, NativeCode) else None
        self._uses = uses
