"""Instructions and their accesses as they happen, and how a report describes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.check.byte_maps import Footprint, Offsets, Pattern, rectangle, scattered
from ptile.check.report import CitedLine, Execution
from ptile.ir.access import Access
from ptile.ir.expr import Expr, Value, Var
from ptile.ir.fifo import Fifo
from ptile.ir.indexed_steps import Indexed
from ptile.ir.program import Body, For, Program, Stmt, bodies
from ptile.ir.steps import ExpandedCall, Mode, Scratch, Signal, Step
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import Phase, Pipe
from ptile.reference.core import CoreState
from ptile.reference.scalars import ScalarEvaluator
from ptile.runtime.scheduler import CoreId

UNFLUSHED = 1 << 62  # the tick of a scalar store that is still in its core's cache: nothing follows it
_VERBS = {"read": "reads", "write": "writes", "add": "adds atomically to", "line": "writes back the cache line at"}


class Site:
    """A statement of the program, with the variables of the loops around it. Sites with equal `key`s are reported as
    one. Only an instruction has a `name`, a `pipe`, `arguments` and `steps`.

    It `is_push` if it announces its own writes to other cores, as a push into a FIFO does. `phase` is its unit flag.
    """

    def __init__(self, stmt: Stmt, loops: tuple[Var, ...], program: Program) -> None:
        self.stmt, self.loops, self.program = stmt, loops, program
        issue = stmt if isinstance(stmt, ExpandedCall) else None
        self.name, self.arguments = (issue.call.op, issue.call.arguments) if issue else ("", {})
        self.pipe = issue.pipe if issue else None
        self.steps = issue.steps if issue else ()
        self.is_push = any(isinstance(step, Signal) for step in self.steps)
        self.fifo: Fifo | None = self.arguments.get("fifo")
        phase = Phase.Final if self.fifo and self.fifo.unit_flag else self.arguments.get("phase")
        self.phase: str | None = None if phase == Phase.Unspecified else phase

    @cached_property
    def key(self) -> str:
        chain = self.stmt.location.chain() if self.stmt.location else ()
        return " ".join([self.name, *map(str, chain)])


def sites_of(program: Program, body: Body, loops: tuple[Var, ...] = ()) -> Iterator[Site]:
    for stmt in body:
        yield Site(stmt, loops, program)
        for inner in bodies(stmt):
            yield from sites_of(program, inner, (*loops, stmt.var) if isinstance(stmt, For) else loops)


@dataclass(slots=True, eq=False)
class Visit:
    """One execution of a statement. A push or a pop has the number of its `item` in the FIFO.

    `number` counts the core's earlier visits to sites with the same key.
    """

    site: Site
    core: CoreId
    iteration: list[int]
    number: int = 0
    item: int = 0
    chained_at: int = 0  # the tick at which a vector instruction began to read its long result, with no barrier

    @property
    def where(self) -> str:
        loops = ", ".join(f"{var} = {index}" for var, index in zip(self.site.loops, self.iteration))
        return f"on {self.core}" + (f", with {loops}" if loops else "")

    def label(self, text: str) -> CitedLine:
        execution = Execution(self.core, self.site.name, self.number)
        return CitedLine(self.site.stmt.location, f"{text} {self.where}", execution)


@dataclass(slots=True, eq=False)
class MemoryAccess:
    """One read or write that an execution of an instruction makes. `origin` is where its tile's buffer, or its
    argument, starts in `memory`.

    `slot` and `tick` are its place in the order of events, once its pipe has come to it. `changes_nothing` is set for a
    write that both vector cores make, if the place already held the same bytes.
    """

    visit: Visit
    access: Access
    mode: Mode
    scratch: bool
    tile: int | None
    memory: Any
    origin: int
    footprint: Footprint
    changes_nothing: bool = False
    own_pipe: Pipe | None = None  # of a step that does not run on its instruction's
    on_rank: int | None = None
    polls: bool = False  # it is a wait loop's look at global memory, which does not race with other cores
    seen_at: tuple[tuple[int, int], ...] = ()  # the slots and ticks at which such loops knew it to be complete
    slot: int = -1
    tick: int = 0

    def see(self, slot: int, tick: int) -> None:
        """A wait loop that ended at this slot and tick knew it to be complete."""
        self.seen_at += ((slot, tick),)

    @property
    def op(self) -> str:
        return self.visit.site.name

    @property
    def pipe(self) -> str:
        return str(self.own_pipe or self.visit.site.pipe)

    @property
    def is_global(self) -> bool:
        return isinstance(self.access.space, ArrayParam)

    @property
    def spills(self) -> bool:
        """Whether it is junk that an instruction leaves in its own destination."""
        dst = self.visit.site.arguments.get("dst")
        return self.scratch and dst is not None and self.access.tile is dst

    @property
    def is_hidden_scratch(self) -> bool:
        return self.scratch and self.tile is None

    @property
    def subject(self) -> str:
        if isinstance(self.access.space, ArrayParam):
            return f"`{self.access.space.name}`"
        if self.tile is None:
            return "the library's hidden scratch" if self.scratch else f"the {self.access.space} buffer"
        return f"`{self.visit.site.program.tiles[self.tile].name}`"

    def bytes(self, start: int, stop: int, count: int) -> str:
        space = self.access.space
        where = f"`{space.name}`" if isinstance(space, ArrayParam) else space
        where += "" if self.on_rank is None else f" of rank {self.on_rank}"
        some = f"{count} of " if count < stop - start else ""
        return f"{some}bytes [{start - self.origin}:{stop - self.origin}] of {where}"

    def label(self) -> CitedLine:
        start, pattern = self.footprint
        extent = self.bytes(start, start + pattern.span, pattern.size)
        what = extent if self.is_global else f"{self.subject}, {extent},"
        return self.visit.label(f"{self.pipe} {_VERBS[self.mode]} {what}")


class Picks(NamedTuple):
    """The elements that a gather or a scatter touches: which positions pick one, and at which offsets in the table."""

    chosen: NDArray[np.bool_]
    offsets: Offsets


class PreparedAccess:
    """One access of a step, prepared for finding its bytes quickly."""

    def __init__(self, access: Access, mode: Mode, step: Step) -> None:
        self.access, self.mode, self.scratch = access, mode, isinstance(step, Scratch)
        self.cached = access.cached
        self._is_table = isinstance(step, Indexed) and access is step.table
        self._is_stored = isinstance(step, Indexed) and mode == "read" and access not in step.index_reads
        self._scalars = ScalarEvaluator((access.base, -1 if access.tile is None else access.tile.which))
        axes = access.rows, access.cols
        shape: list[Value] = [v for axis in axes for v in (axis.count, axis.start, *axis.strides, *axis.sizes)]
        self._shape = ScalarEvaluator(value for value in shape if isinstance(value, Expr))
        self._varies = any(isinstance(value, Expr) for value in shape)
        self._known: tuple[list[int] | None, Pattern | None] = None, None

    def locate(self, core: CoreState, picks: Picks | None) -> tuple[int, int | None, Pattern | None]:
        """The base, the tile's number, and the pattern if it has any bytes."""
        base, tile = self._scalars(core)
        return base, None if tile < 0 else tile, self.pattern(core, picks)

    def pattern(self, core: CoreState, picks: Picks | None) -> Pattern | None:
        """None if it has no bytes."""
        access = self.access
        if picks and self._is_table:
            return scattered(access.dtype.bits, picks.offsets)
        if picks and self._is_stored:
            offsets = np.broadcast_to(core.place(access).offsets(), picks.chosen.shape)
            return scattered(access.dtype.bits, offsets[picks.chosen])
        if (shape := self._shape(core) if self._varies else []) != self._known[0]:
            self._known = shape, rectangle(access.dtype.bits, *core.line(access.rows), *core.line(access.cols))
        return self._known[1]


def operands_of(step: Step) -> list[PreparedAccess]:
    return [PreparedAccess(access, mode, step) for access, mode in step.accesses()]
