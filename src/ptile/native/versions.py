"""The native engine: it picks, or compiles, the code that suits a launch's arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

from ptile.ir.analysis import assignments, steps_in, variables_in, with_sources, written_arrays
from ptile.ir.expr import Var
from ptile.ir.program import Call, For, Program, While, walk
from ptile.ir.steps import Map, Matmul, Read, Step
from ptile.ir.tensor import ArrayParam
from ptile.native.engine import NativeCode
from ptile.native.jobs import Job, MovableLaunch, Places, Runner
from ptile.native.rehearsal import first_fault
from ptile.native.tuning import Tuned, hints, tune
from ptile.native.tuning.assumptions import Setting
from ptile.native.tuning.branches import BranchChooser, Choice
from ptile.native.tuning.deferral import guesses_follow_data
from ptile.native.tuning.flow import assigned_in
from ptile.native.tuning.switches import Pass, enabled
from ptile.passes.collection import without_collection
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch
from ptile.runtime.recent import Recent
from ptile.runtime.scheduler import Scheduler, needs_scheduler

if TYPE_CHECKING:
    from ptile.native.cores import NativeCores
    from ptile.native.regroup import Regrouper
    from ptile.native.regroup.turns import RunsOfTrips

# Each array's axis of stride 1; the pairs of arrays that overlap, each with whether the two are the same view; if
# any are, for each integer that places elements, the first that has its value; whether an output is large; and
# which of `Native._fitting` hold. Every launch makes one, and a named tuple would take half a microsecond longer.
Key = tuple[tuple[int | None, ...], tuple[tuple[int, int, bool], ...], tuple[int, ...], bool, tuple[bool, ...]]
_MOST_ATTEMPTS = 2  # with guesses
REGROUPED_BYTES = 1 << 20  # of an array. A smaller one stays in the cache, where narrow tiles cost little
_SHORT_ROW, _LARGE_TILE = 4096, 8192  # bytes


class Version:
    """The code for one `Setting` and one choice of branches. It may be compiled several times, with fewer guesses."""

    def __init__(self, programs: tuple[Program, ...], setting: Setting) -> None:
        self._programs, self._setting = programs, setting
        self._attempts: dict[frozenset[Call] | None, Runner] = {}
        self._tuned = cache(self._tune)

    @without_collection()
    def _tune(self, refused: frozenset[Call] | None) -> list[Tuned]:
        """The programs that make no guess about these instructions, or with None about any."""
        return tune(
            self._programs, _without_guesses(self._setting) if refused is None else self._setting, refused or ()
        )

    @without_collection()
    def _attempt(self, refused: frozenset[Call] | None) -> Runner:
        if refused not in self._attempts:
            tuned, scheduled = self._tuned(refused), needs_scheduler(self._programs)
            self._attempts[refused] = _cores(self._programs, tuned) if scheduled else NativeCode(tuned[0])
        return self._attempts[refused]

    @cached_property
    def certain(self) -> Runner | None:
        """The code, if it makes no guess."""
        first = self._attempt(frozenset())
        return None if any(code.guesses for code in _codes(first)) else first

    @cached_property
    @without_collection()
    def regrouper(self) -> Regrouper | RunsOfTrips | None:
        from ptile.native.regroup import Regrouper  # only launches on large arrays pay for the import
        from ptile.native.regroup.turns import RunsOfTrips

        has_product = any(isinstance(step, Matmul) for step in steps_in(*self._programs))
        return (RunsOfTrips if has_product else Regrouper).of(self._tuned(frozenset())[0])

    @cached_property
    def _follows_data(self) -> bool:
        return any(guesses_follow_data(program, self._setting) for program in self._programs)

    def rehearsed(self, launch: Launch) -> tuple[Runner, bool]:
        """Code whose guesses hold for this launch, and whether that is the answer whatever its arrays hold."""
        refused: frozenset[Call] = frozenset()
        for _ in range(_MOST_ATTEMPTS):
            runner = self._attempt(refused)
            faults = (first_fault(code, launch) for code in _codes(runner) if code.guesses)
            if (site := next(filter(None, faults), None)) is None:
                return runner, not self._follows_data
            if site.guess is None:
                return self._attempt(None), False
            refused |= {site.guess}
        return self._attempt(None), not self._follows_data


def _cores(programs: tuple[Program, ...], tuned: list[Tuned]) -> NativeCores:
    from ptile.native.cores import NativeCores  # most kernels have one core, which waits for no other

    return NativeCores(programs, tuned)


def _codes(runner: Runner) -> Iterable[NativeCode]:
    return (runner,) if isinstance(runner, NativeCode) else runner.codes.values()


def _without_guesses(setting: Setting) -> Setting:
    return replace(setting, passes=setting.passes - {Pass.DEFER})


def _narrow_loads(program: Program) -> dict[object, int]:
    """The arrays that are loaded into tiles with short rows. Beside a product, only batches of small matrices count.

    Each has the columns that it must exceed, as a matrix, for that to be slow: large tiles of whole rows are not.
    """
    steps, loads = list(steps_in(program)), dict[object, int]()
    for step in steps:
        for tile in (written.tile for written in step.writes if written.tile is not None):
            if tile.spec.cols * tile.spec.dtype.bits <= 8 * _SHORT_ROW:
                cols = tile.spec.cols if tile.nbytes >= _LARGE_TILE else 0
                loads |= {read.space: min(cols, loads.get(read.space, cols)) for read in step.reads}
    if not any(isinstance(step, Matmul) for step in steps):
        return loads
    loops = sum(isinstance(stmt, For | While) for stmt in walk(program.body))
    is_batch = loops == 1 and not any(isinstance(step, Read) for step in steps)  # so its trips are short and alike
    return {array: 0 for array, cols in loads.items() if is_batch and not cols}


def _fitting(steps: list[Step]) -> dict[Var, int]:
    """For each size of a batch of matrices that a load takes from the array, the size of the tile that it fills.

    Only if the two are known to be equal does the load write the whole tile, so that its readers can read the array.
    """
    loads = ((read.space, step.dst) for step in steps if isinstance(step, Map) for read in step.reads)
    return {
        size: most
        for array, dst in loads
        if isinstance(array, ArrayParam) and len(array.shape) > 2 and dst.tile
        for size, most in zip(dst.shape, dst.tile.shape)
        if isinstance(size, Var) and size in set(array.shape)
    }


class Native:
    """The native engine for one kernel. It keeps a compiled version for each `Setting` that launches have needed."""

    def __init__(self, programs: tuple[Program, ...]) -> None:
        self._programs, self._passes = programs, enabled()
        self._arrays = {k: param for k, param in enumerate(programs[0].params) if isinstance(param, ArrayParam)}
        written = written_arrays(tuple(stmt for program in programs for stmt in program.body))
        self._strided = [k for k, param in self._arrays.items() if param.rank]
        self._written = [k for k, param in self._arrays.items() if param in written]
        self._pairs = [(a, b) for a in self._written for b in self._arrays if b > a or b not in self._written]
        choosers = [BranchChooser(program) for program in programs] if Pass.CHOOSE in self._passes else []
        self._choosers = choosers if any(chooser.is_useful for chooser in choosers) else []
        steps = list(steps_in(*programs))
        narrow = _narrow_loads(programs[0]) if Pass.REGROUP in self._passes and not needs_scheduler(programs) else {}
        self._narrow = [(k, narrow[param]) for k, param in self._arrays.items() if param in narrow]
        fits = _fitting(steps) if Pass.FORWARD in self._passes else {}
        axes = ((k, axis, size) for k, param in self._arrays.items() for axis, size in enumerate(param.shape))
        self._fitting = [(k, axis, fits[size]) for k, axis, size in axes if size in fits]
        self._versions: dict[tuple[Key | None, tuple[Choice, ...]], Version] = {}
        self._for_any_sizes: dict[Key | None, Runner] = {}
        self._for_sizes = Recent[Runner]()
        self._choices = Recent[tuple[Choice, ...]]()
        self._scheduled: dict[Key, NativeCores] = {}

    def run(self, launch: Launch, threads: int | None = None, buffers: Buffers | None = None) -> None:
        """Buffers that are given outlive the launch, so every write to them is made."""
        key = self._key(launch.arguments) if buffers is None else None
        if key and self._narrow and (each := self._regrouper(key, launch)) and (job := each.job(launch, threads)):
            job.runner.run(job.launch, threads)
        else:
            (self._for_any_sizes.get(key) or self._runner(key, launch)[0]).run(launch, threads, buffers)

    def movable(self, launch: Launch, places: Places, threads: int | None) -> MovableLaunch:
        return MovableLaunch(self._job, launch, places, threads)

    def _job(self, launch: Launch, threads: int | None) -> Job:
        """What `run` would carry out."""
        key = self._key(launch.arguments)
        regrouper = self._regrouper(key, launch)
        if regrouper and (job := regrouper.job(launch, threads)):
            return job
        runner, lasts = self._runner(key, launch)
        return Job(runner, launch, lasts, makeshift=regrouper is not None)  # it may yet make a plan

    def scheduler(self, launch: Launch) -> Scheduler:
        """The launch, ready to take turns with those of other ranks."""
        key = self._key(launch.arguments)
        if key not in self._scheduled:
            tuned = tune(self._programs, _without_guesses(self._setting(key)))
            self._scheduled[key] = _cores(self._programs, tuned)
        return self._scheduled[key].scheduler(launch)

    def _regrouper(self, key: Key, launch: Launch) -> Regrouper | RunsOfTrips | None:
        """None unless the pass `regroup` may have a plan for the launch."""
        for k, cols in self._narrow:
            array = launch.arguments[k]
            if array.span[1] - array.span[0] >= REGROUPED_BYTES and (len(array.shape) != 2 or array.shape[1] > cols):
                return self._version(key, launch).regrouper
        return None

    def _runner(self, key: Key | None, launch: Launch) -> tuple[Runner, bool]:
        """The code for a launch, and whether it serves whatever the arrays hold. The latest such answers are kept."""
        if runner := self._for_any_sizes.get(key) or self._for_sizes.get(sizes := (key, launch.sizes())):
            return runner, True
        version = self._version(key, launch)
        runner, lasts = (version.certain, True) if version.certain else version.rehearsed(launch)
        if not lasts:
            return runner, False
        if version.certain and not (key and self._choosers):
            self._for_any_sizes[key] = runner
        else:
            self._for_sizes.keep(sizes, runner)
        return runner, True

    def _version(self, key: Key | None, launch: Launch) -> Version:
        choices: tuple[Choice, ...] = ()
        if key and self._choosers and not (choices := self._choices.get(sizes := (key, launch.sizes()), ())):
            pairs = zip(self._choosers, self._programs)
            choices = self._choices.keep(sizes, tuple(each.choice(launch.known_on(part.core)) for each, part in pairs))
        if (key, choices) not in self._versions:
            programs = tuple(map(BranchChooser.chosen, self._choosers, choices)) or self._programs
            self._versions[key, choices] = Version(programs, Setting() if key is None else self._setting(key))
        return self._versions[key, choices]

    def _key(self, arguments: Sequence[Any]) -> Key:
        """Every launch pays for this, and plain loops start sooner than comprehensions."""
        units, overlaps, firsts, is_large = [], [], [], False
        fits: tuple[bool, ...] = ()
        for k in self._strided:
            units.append(arguments[k].geometry.unit_axis)
        for k in self._written:
            geometry = arguments[k].geometry
            is_large |= geometry.span[1] - geometry.span[0] >= hints.STREAMED_BYTES
            if geometry.crowded:
                overlaps.append((k, k, False))
        for j, k in self._pairs:
            a, b = arguments[j], arguments[k]
            if a.span[0] - b.span[1] < b.address - a.address < a.span[1] - b.span[0]:
                alike = (a.address, a.dtype, a.shape, a.strides) == (b.address, b.dtype, b.shape, b.strides)
                overlaps.append((j, k, alike and self._arrays[j].rank == self._arrays[k].rank))
                if alike and self._placing:
                    numbers = [arguments[position] for position in self._placing]
                    firsts = [*map(numbers.index, numbers)]
        for k, axis, size in self._fitting:
            fits += (arguments[k].shape[axis] == size,)
        return tuple(units), tuple(overlaps), tuple(firsts), is_large, fits

    @cached_property
    def _placing(self) -> dict[int, Var]:
        """The integer parameters that addresses in arrays depend on, by position, unless every array has the same.

        A kernel from a file takes each array's sizes as numbers. Only if those are equal does it work in place.
        """
        values, used = assignments(*self._programs), defaultdict[object, set[Var]](set)
        for access in (access for step in steps_in(*self._programs) for access in (*step.reads, *step.writes)):
            if isinstance(access.space, ArrayParam):
                used[access.space].update(variables_in((access.base, access.rows.strides, access.cols.strides)))
        needs = [with_sources(own, values) for own in used.values()]
        numbers = {k: p for k, p in enumerate(self._programs[0].params) if isinstance(p, Var) and p.kind == "int"}
        changed = {var for program in self._programs for var in assigned_in(program.body)}
        placing = {k: p for k, p in numbers.items() if p not in changed and any(p in own for own in needs)}
        return {} if all(p in own for p in placing.values() for own in needs) else placing

    def _setting(self, key: Key) -> Setting:
        units, overlaps, firsts, is_large, fits = key
        ones = frozenset(self._arrays[k].strides[axis] for k, axis in zip(self._strided, units) if axis)
        twins: dict[ArrayParam, ArrayParam] = {}
        for j, k, alike in overlaps:
            if alike:
                twins.setdefault(self._arrays[k], twins.get(self._arrays[j], self._arrays[j]))
        overlapping = frozenset(self._arrays[n] for j, k, alike in overlaps if not alike for n in (j, k))
        numbers = list(self._placing.values()) if firsts else []
        equals = {numbers[k]: numbers[first] for k, first in enumerate(firsts) if first != k}
        overlapping |= {twins.get(array, array) for array in overlapping}
        passes = self._passes if is_large else self._passes - {Pass.STREAM}  # its code is slow to compile
        sizes = {self._arrays[k].shape[axis]: size for k, axis, size in compress(self._fitting, fits)}
        return Setting(passes, ones, overlapping, twins, equals, sizes)
