"""What carries out a launch, and how to carry it out again on other arrays without working that out anew."""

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
_MOST_MAKESHIFTS = 10  # that count. From the fourth in a row on, each serves twice as many launches


class Job(NamedTuple):
    """The code for a launch, and the launch as that code takes it. Its last arguments may point into `plan`.

    It `lasts` if it also serves every launch that differs only in where the arrays lie and in what they hold, as long
    as the same ones overlap in the same way. A `makeshift` serves so too, but a later launch may get a quicker job.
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
    """A job that lasts, as the words of its arguments. It keeps alive neither the arrays nor the plan."""

    def __init__(self, code: NativeCode, job: Job, places: Places) -> None:
        self.code, self.model = code, _without_memory(job.launch, places)
        self.plan = weakref.ref(job.plan or code)
        code.describe(self.model, frame := Frame(code.layout))
        self.words = frame.ints[: code.layout.argument_slots]
        self.slots = [(slot, *places[position]) for position, slot, _ in code.arrays]


class MovableLaunch:
    """A launch that can be made again in other memory, where its arrays must overlap just as they did.

    While its jobs are makeshifts, it asks for a new one ever more rarely, as that takes longer than a small launch.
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
        self._makeshifts = min(self._makeshifts + 1, _MOST_MAKESHIFTS) if job.makeshift else 0
        uses = 0 if not job.lasts else (1 << self._makeshifts) // 16 if job.makeshift else math.inf
        self._filled = (
            _FilledFrame(job.runner, job, self._places) if uses and isinstance(job.runner, NativeCode) else None
        )
        self._uses = uses
