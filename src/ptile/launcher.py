"""The kernel object: what every kernel can do, wherever its program comes from."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ptile.check import Report
from ptile.compiled import Compiled, check_count
from ptile.errors import PtileError, call_site
from ptile.ir.program import SyncMode
from ptile.machine import targets
from ptile.machine.targets import Target
from ptile.passes.export import export
from ptile.runtime.launch import Launch

_WRITERS = {"cpp": "ptile.cpp"}  # each format's module, which has `write(export)`


def parse_sync(sync: object) -> SyncMode:
    if sync not in ("manual", "auto"):
        raise PtileError("operand", f"there is no sync mode {sync!r}", 'use "manual" or "auto"')
    return "auto" if sync == "auto" else "manual"


class Kernel(ABC):
    """A tile kernel, from `@pt.kernel` or `pt.load`."""

    def __init__(self, name: str, target: Target, sync: SyncMode) -> None:
        self._name, self._target, self._sync = name, target, sync

    def __repr__(self) -> str:
        return f"<kernel {self._name} for {self._target}>"

    @abstractmethod
    def _version(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> tuple[Compiled, list[Any]]:
        """The version for these arguments, and a `HostArray` or a number for each of its parameters."""

    def _example(self, args: Sequence[Any], kwargs: Mapping[str, Any], target: Target) -> Compiled:
        """The version for arguments that are only examples."""
        return self._version(args, kwargs, target)[0]

    def _launch(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], blocks: int, target: str | None
    ) -> tuple[Compiled, Launch]:
        check_count("blocks", blocks)
        compiled, arguments = self._version(args, kwargs, self._target if target is None else targets.parse(target))
        return compiled, Launch(compiled.program, arguments, int(blocks))

    def run(
        self,
        *args: Any,
        blocks: int = 1,
        engine: str = "native",
        threads: int | None = None,
        target: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Runs `blocks` blocks, on `threads` threads (by default every core). Outputs are written in place.

        `engine="reference"` is the NumPy interpreter.
        """
        try:
            if threads is not None:
                check_count("threads", threads)
            compiled, launch = self._launch(args, kwargs, blocks, target)
            compiled.run(launch, engine, threads)
        except PtileError as error:
            raise error.at(call_site()) from error.__cause__

    def check(
        self, *args: Any, blocks: int = 1, target: str | None = None, values: bool = True, **kwargs: Any
    ) -> Report:
        """Runs the kernel under the checker, and reports what would go wrong on the target's device.

        Outputs are written as by `run`. With `values=False` they are not: only the arithmetic that an index or a branch
        depends on is done, which suits production sizes. What is wrong before anything runs is raised.
        """
        from ptile.check.watcher import Checker  # only those who check pay for loading it

        try:
            compiled, launch = self._launch(args, kwargs, blocks, target)
            compiled.check_outputs(launch)
            return Checker(compiled.lowered, launch, bool(values)).run()
        except PtileError as error:
            raise error.at(call_site()) from error.__cause__

    def emit(self, format: str, /, *args: Any, target: str | None = None, **kwargs: Any) -> str:
        """The kernel as `"pto"` or `"cpp"` text, with its addresses and flags filled in.

        `args` are examples that fix dtypes, ranks and constants. An array becomes a pointer, and each of its sizes and
        strides that the kernel reads becomes a trailing argument.
        """
        try:
            if not isinstance(format, str) or format not in _WRITERS:
                fix = f"give the format first, as one of: {', '.join(_WRITERS)}"
                raise PtileError("operand", f"there is no format {format!r:.40}", fix)
            compiled = self._example(args, kwargs, self._target if target is None else targets.parse(target))
            return str(importlib.import_module(_WRITERS[format]).write(export(compiled.program)))
        except PtileError as error:
            raise error.at(call_site()) from error.__cause__
