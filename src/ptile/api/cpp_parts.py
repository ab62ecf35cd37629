"""The parts of a large C++ kernel that its launches reach. `run` reads and compiles only those.

A part is the kernel with some functions left out. Where one is called, the part has a check that fails. Up to the first
of those it does just what the whole kernel does, so it serves any launch that can reach none.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ptile.analysis.known_branches import BranchFollower
from ptile.api.compiled import Compiled
from ptile.cpp.reader.markers import left_out_function
from ptile.errors import PtileError
from ptile.ir.arrays import HostArray
from ptile.ir.program import Body, If, Stmt, bodies
from ptile.ir.steps import ExpandedCall
from ptile.passes.collection import without_collection
from ptile.runtime.launch import Launch
from ptile.runtime.recent import Recent

_MOST_ROUNDS = 4  # a function that is read may itself dispatch, or give a result that decides a later branch


class KernelPart:
    """One part, compiled. It `can_run` if it is sure to run on the same cores as the whole kernel."""

    def __init__(self, compiled: Compiled, can_run: bool) -> None:
        self.compiled, self.can_run = compiled, can_run
        self._followers = [BranchFollower(program.body, _work) for program in compiled.lowered]

    def missing(self, arguments: Sequence[Any], blocks: int) -> set[int]:
        """The functions that are left out, and that this launch may reach."""
        launch = Launch(self.compiled.program, arguments, blocks)
        found: set[int] = set()
        for program, follower in zip(self.compiled.lowered, self._followers):
            found.update(_reached(program.body, follower.taken(launch.known_on(program.core))))
        return found


def _work(stmt: Stmt) -> int:
    return isinstance(stmt, ExpandedCall) and (bool(stmt.steps) or left_out_function(stmt.call) is not None)


def _reached(body: Body, taken: dict[If, bool]) -> Iterator[int]:
    for stmt in body:
        if isinstance(stmt, ExpandedCall) and (number := left_out_function(stmt.call)) is not None:
            yield number
        for inner in [bodies(stmt)[not taken[stmt]]] if isinstance(stmt, If) and stmt in taken else bodies(stmt):
            yield from _reached(inner, taken)


class KernelParts:
    """`make` gives the part that has certain functions, or None if it would be most of the kernel."""

    def __init__(self, make: Callable[[frozenset[int]], KernelPart | None]) -> None:
        self._make = make
        self._parts: dict[frozenset[int], KernelPart | None] = {}
        self._latest = Recent[Compiled | None]()

    def serving(self, arguments: Sequence[Any], blocks: int) -> Compiled | None:
        """None if the launch needs the whole kernel."""
        numbers = blocks, *[repr(argument) for argument in arguments if not isinstance(argument, HostArray)]
        try:
            return self._latest[numbers]
        except KeyError:
            return self._latest.keep(numbers, self._search(arguments, blocks))

    @without_collection()
    def _search(self, arguments: Sequence[Any], blocks: int) -> Compiled | None:
        wanted: frozenset[int] = frozenset()
        for _ in range(_MOST_ROUNDS):
            if wanted not in self._parts:
                part = None
                with suppress(PtileError):  # the whole kernel gives the error, unless it came of what is left out
                    part = self._make(wanted)
                self._parts[wanted] = part
            if (part := self._parts[wanted]) is None:
                break
            if not (missing := part.missing(arguments, blocks)):
                return part.compiled if part.can_run else None
            wanted |= missing
        return None
