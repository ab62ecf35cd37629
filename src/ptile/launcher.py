"""The kernel object: what every kernel can do, wherever its program comes from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ptile.compiled import Compiled, check_count
from ptile.errors import PtileError, call_site
from ptile.ir.program import SyncMode
from ptile.machine import targets
from ptile.machine.targets import Target
from ptile.runtime.launch import Launch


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
