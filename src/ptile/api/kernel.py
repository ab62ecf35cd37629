"""The kernel object: what every kernel can do, wherever its program comes from."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ptile.api.compiled import FORMATS, Compiled, EngineName, Format, check_count, check_engine
from ptile.api.options import takes_options
from ptile.api.repeats import KernelRepeats
from ptile.check import Report
from ptile.errors import Location, PtileError, at_call_site, printable
from ptile.ir.arrays import example_of
from ptile.ir.program import Program, SyncMode
from ptile.machine import targets
from ptile.machine.targets import Target, TargetName
from ptile.reference.core import CoreState
from ptile.reference.interpreter import Interpreter
from ptile.reference.observer import Observe, Observer
from ptile.runtime.launch import Launch

if TYPE_CHECKING:
    from ptile.check.checker import Limits
    from ptile.check.checks import Checked
    from ptile.check.search.result import SearchResult
    from ptile.debug.writers import LastWrite
    from ptile.profile.result import Profile

_CHECK_KEY = b"PTILE_CHECK" if os.supports_bytes_environ else "PTILE_CHECK"


def parse_sync(sync: object) -> SyncMode:
    if sync not in ("manual", "auto"):
        raise PtileError("operand", f"there is no sync mode {sync!r}", 'use "manual" or "auto"')
    return "auto" if sync == "auto" else "manual"


def checks_every_launch() -> bool:
    """`os.environ.get` raises twice for a name that is unset, and would take a tenth of a short launch."""
    may_be_set = _CHECK_KEY in getattr(os.environ, "_data", (_CHECK_KEY,))
    return may_be_set and os.environ.get("PTILE_CHECK", "0") not in ("", "0")


class DeclaredParameter(NamedTuple):
    """A kernel's parameter as its source declares it. The `kind` of a struct, or of most constants, is "other"."""

    name: str
    kind: Literal["array", "int", "float", "bool", "other"]
    default: Any = inspect.Parameter.empty
    by_keyword: bool = False


class Kernel(ABC):
    """A tile kernel, from `@pt.kernel` or `pt.load`."""

    _positions: Mapping[str, int]  # of each parameter, by its name
    _ships_as_written = True  # whether a device's compiler takes the source itself, and not what `emit` makes of it

    def __init__(self, name: str, target: Target, sync: SyncMode) -> None:
        self._name, self._target, self._sync = name, target, sync
        self._repeats = KernelRepeats()

    def __repr__(self) -> str:
        return printable([f"<kernel {self._name} for {self._target}>"])

    @property
    def _ships_its_flags(self) -> bool:
        """Whether the flags that the checker sees are those that a device will get."""
        return True

    def _skipped(self, target: Target) -> Sequence[Location]:
        """The instructions of the source that never reached the program."""
        return ()

    @abstractmethod
    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        """The version for these arguments, and a `HostArray` or a number for each of its parameters."""

    @abstractmethod
    def _declared(self) -> list[DeclaredParameter]:
        """The parameters that a caller gives, in order."""

    def _written(self, args: Sequence[Any], kwargs: Mapping[str, Any], blocks: int) -> list[str]:
        """The names of the arrays that a launch may write."""
        return [param.name for _, param, _ in self._launch(args, kwargs, blocks, None)[0].outputs]

    def _example(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> Compiled:
        """The version for arguments that are only examples."""
        return self._version(args, kwargs, target)[0]

    def _target_for(self, override: str | None) -> Target:
        return self._target if override is None else targets.parse(override)

    def _launch(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], blocks: int, target: str | None, only_runs: bool = False
    ) -> tuple[Compiled, Launch]:
        """For a caller that `only_runs` it, the version may lack code that this launch cannot reach."""
        blocks = check_count("blocks", blocks)
        compiled, arguments = self._version(args, kwargs, self._target_for(target))
        return compiled, compiled.launch(arguments, blocks)

    @takes_options
    def run(
        self,
        /,
        *args: Any,
        blocks: int = 1,
        engine: EngineName = "native",
        threads: int | None = None,
        target: TargetName | None = None,
        debug: bool = False,
        debug_block: int = 0,
        stop_on_nan: bool = False,
        **kwargs: Any,
    ) -> None:
        """Runs the kernel as `blocks` blocks, and writes its outputs in place. By default it uses every CPU core, and
        `threads` limits that.

        `engine="reference"` is the NumPy interpreter. With it, `debug=True` runs the kernel's own Python, so that
        `print(tile)` and `breakpoint()` work in block `debug_block`; and `stop_on_nan=True` raises at the first
        instruction that makes a NaN or an infinity.

        With `PTILE_CHECK=1` in the environment, the launch is also checked, and an error is raised.
        """
        if threads is not None:
            check_count("threads", threads)
        if debug or stop_on_nan:
            if engine != "reference":
                raise PtileError("operand", "debugging needs the reference engine", 'add engine="reference"')
            self._debug(args, kwargs, blocks, target, debug_block if debug else None, stop_on_nan)
        elif checks_every_launch():
            compiled, launch = self._launch(args, kwargs, blocks, target)
            check_engine(engine)
            self._checked(compiled, launch, values=True).raise_for_errors()
        elif engine == "native" and self._repeats.are_worth_trying():
            options = check_count("blocks", blocks), threads, self._target_for(target), *kwargs
            prepare = partial(self._launch, args, kwargs, blocks, target, True)
            self._repeats.run((*args, *kwargs.values()), options, threads, prepare)
        else:
            compiled, launch = self._launch(args, kwargs, blocks, target, True)
            compiled.run(launch, engine, threads)

    def _debug(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        blocks: int,
        target: str | None,
        block: int | None,
        stop_on_nan: bool,
    ) -> None:
        from ptile.debug.nonfinite import NonFinite

        lowered: tuple[Program, ...] = ()

        def observe(_: object, core: CoreState) -> Observer:
            return NonFinite(core, lowered) if stop_on_nan else Observer(core)

        if block is None:
            compiled, launch = self._launch(args, kwargs, blocks, target)
            Interpreter(lowered := compiled.runnable).scheduler(launch, observe).run()
            return
        check_count("blocks", blocks)
        if block not in range(blocks):
            raise PtileError("operand", f"debug_block={block!r} is not one of the blocks", f"use 0 to {blocks - 1}")
        self._step(args, kwargs, self._target_for(target), blocks, block, observe)

    def _step(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target, blocks: int, block: int, observe: Observe
    ) -> None:
        raise PtileError("operand", f"`{self._name}` has no Python to step through", "use stop_on_nan=True, or tprint")

    @takes_options
    def last_writer(
        self, /, *args: Any, output: Any, index: Any, blocks: int = 1, target: TargetName | None = None, **kwargs: Any
    ) -> "LastWrite | None":
        """Runs the kernel on the reference engine, and says which instruction last wrote `output[index]`, if any did.

        `output` is one of the arguments.
        """
        from ptile.debug.writers import last_writer

        compiled, launch = self._launch(args, kwargs, blocks, target)
        return last_writer(compiled.runnable, launch, output, index)

    @takes_options
    def profile(self, /, *args: Any, blocks: int = 1, target: TargetName | None = None, **kwargs: Any) -> "Profile":
        """Estimates how the launch would run on a device. As with `check(values=False)`, outputs are not computed."""
        from ptile.profile.recorder import Recording
        from ptile.profile.result import Profile

        compiled, launch = self._launch(args, kwargs, blocks, target)
        synced = compiled.synced
        synced = compiled.sectioned or synced
        return Profile(Recording(synced.lowered, replace(launch, program=synced.program)), compiled.program)

    @takes_options
    def check(
        self, /, *args: Any, blocks: int = 1, target: TargetName | None = None, values: bool = True, **kwargs: Any
    ) -> Report:
        """Runs the kernel under the checker, and reports what would go wrong on the target's device.

        Outputs are written as by `run`. With `values=False` they are not: only the arithmetic that an index or a branch
        depends on is done, which suits production sizes. What is wrong before anything runs is raised.
        """
        compiled, launch = self._launch(args, kwargs, blocks, target)
        return self._checked(compiled, launch, values)

    def _checked(self, compiled: Compiled, launch: Launch, values: bool, ranks: Sequence[Launch] = ()) -> Report:
        from ptile.check.checker import DEFAULT_LIMITS  # only those who check pay for loading it
        from ptile.check.coverage import unreached

        report, executed = self._judged(compiled, launch, values, ranks, DEFAULT_LIMITS)
        skipped = self._skipped(compiled.program.target)
        report.unreached = unreached(compiled.program, compiled.synced.lowered, executed, skipped)
        report.warn_of_idle_comments(stmt.location for stmt in executed if stmt.location)
        return report

    def _judged(
        self, compiled: Compiled, launch: Launch, values: bool, ranks: Sequence[Launch], limits: "Limits"
    ) -> "Checked":
        """The findings of one launch, and the statements that it ran."""
        from ptile.check.sections import missing_sections

        synced = compiled.synced
        compute = partial(compiled.run, launch, "native") if values else None
        checked = synced.checks.check(replace(launch, program=synced.program), compute, ranks, limits)
        checked.report.ordering_judged = self._ships_its_flags
        if self._ships_as_written:
            checked.report.findings[:0] = missing_sections(synced.program, synced.lowered)
        return checked

    def search(
        self,
        make_args: Callable[..., Any],
        /,
        *,
        target: TargetName | None = None,
        seed: int = 0,
        effort: float = 1,
        **ranges: range | Sequence[int] | int,
    ) -> "SearchResult":
        """Looks for sizes at which `check` finds a fault, and reports each fault at the smallest sizes that show it.

        Each keyword names a size and gives its values, as in `n=range(1, 5000)`; `blocks` may be one of them.
        `make_args(**sizes)` returns the kernel's arguments. Sizes that an `assert` refuses are skipped. The kernel's
        constants guide the choice of sizes, so few are checked, and finding nothing is no proof. The same `seed` gives
        the same result, and `effort` scales the work that is allowed.
        """
        from ptile.api.search import search

        with at_call_site():
            return search(self, make_args, ranges, target, seed, effort)

    @takes_options
    def emit(self, format: Format, /, *args: Any, target: TargetName | None = None, **kwargs: Any) -> str:
        """The kernel as `"pto"` or `"cpp"` text, with its addresses and flags; or as `"json"`, how to call the C++.

        `args` are examples that fix dtypes, ranks and constants, and may be meta tensors. An array becomes a pointer.
        Its sizes become trailing arguments, and so do its strides, but for the one that a device takes to be 1.
        """
        if not isinstance(format, str) or format not in FORMATS:
            fix = f"give the format first, as one of: {', '.join(FORMATS)}"
            raise PtileError("operand", f"there is no format {format!r:.40}", fix)
        args, kwargs = tuple(map(example_of, args)), {name: example_of(value) for name, value in kwargs.items()}
        compiled = self._example(args, kwargs, self._target_for(target))
        return compiled.emit(format)
