"""The native engine: it picks, or compiles, the code that suits a launch's arrays."""

from collections.abc import Sequence
from typing import Any

from ptile.ir.analysis import written_arrays
from ptile.ir.program import Program
from ptile.ir.tensor import ArrayParam
from ptile.native.cores import NativeCores
from ptile.native.engine import NativeCode
from ptile.native.tuning import tune
from ptile.native.tuning.assumptions import Setting
from ptile.native.tuning.switches import enabled
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.scheduler import Scheduler, needs_scheduler

# Each array's axis of stride 1; and the pairs of arrays that overlap, each with whether the two are the same view
Key = tuple[tuple[int | None, ...], tuple[tuple[int, int, bool], ...]]


class Native:
    """The native engine for one kernel. It keeps a compiled version for each `Setting` that launches have needed."""

    def __init__(self, programs: tuple[Program, ...]) -> None:
        self._programs, self._passes = programs, enabled()
        self._arrays = {k: param for k, param in enumerate(programs[0].params) if isinstance(param, ArrayParam)}
        written = written_arrays(tuple(stmt for program in programs for stmt in program.body))
        self._strided = [k for k, param in self._arrays.items() if param.rank]
        self._written = [k for k, param in self._arrays.items() if param in written]
        self._pairs = [(a, b) for a in self._written for b in self._arrays if b > a or b not in self._written]
        self._versions: dict[Key | None, NativeCode | NativeCores] = {}
        self._scheduled: dict[Key, NativeCores] = {}

    def run(self, launch: Launch, threads: int | None = None, buffers: Buffers | None = None) -> None:
        """Buffers that are given outlive the launch, so every write to them is made."""
        key = self._key(launch.arguments) if buffers is None else None
        if (version := self._versions.get(key)) is None:
            version = self._versions[key] = self._compile(key)
        version.run(launch, threads, buffers)

    def scheduler(self, launch: Launch) -> Scheduler:
        """The launch, ready to take turns with those of other ranks."""
        key = self._key(launch.arguments)
        if key not in self._scheduled:
            self._scheduled[key] = NativeCores(self._programs, tune(self._programs, self._setting(key)))
        return self._scheduled[key].scheduler(launch)

    def _key(self, arguments: Sequence[Any]) -> Key:
        overlaps = [(k, k, False) for k in self._written if arguments[k].geometry.crowded]
        for j, k in self._pairs:
            a, b = arguments[j], arguments[k]
            if a.span[0] - b.span[1] < b.address - a.address < a.span[1] - b.span[0]:
                alike = (a.address, a.dtype, a.shape, a.strides) == (b.address, b.dtype, b.shape, b.strides)
                overlaps.append((j, k, alike and self._arrays[j].rank == self._arrays[k].rank))
        return tuple([arguments[k].geometry.unit_axis for k in self._strided]), tuple(overlaps)

    def _setting(self, key: Key) -> Setting:
        ones = frozenset(self._arrays[k].strides[axis] for k, axis in zip(self._strided, key[0]) if axis)
        twins: dict[ArrayParam, ArrayParam] = {}
        for j, k, alike in key[1]:
            if alike:
                twins.setdefault(self._arrays[k], twins.get(self._arrays[j], self._arrays[j]))
        overlapping = frozenset(self._arrays[n] for j, k, alike in key[1] if not alike for n in (j, k))
        return Setting(self._passes, ones, overlapping | {twins.get(array, array) for array in overlapping}, twins)

    def _compile(self, key: Key | None) -> NativeCode | NativeCores:
        tuned = tune(self._programs, Setting() if key is None else self._setting(key))
        return NativeCores(self._programs, tuned) if needs_scheduler(self._programs) else NativeCode(tuned[0])
