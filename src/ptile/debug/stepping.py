"""Step debugging: a kernel's own Python runs, and each instruction takes effect as it is called.

Nothing is compiled, so no planner can see ahead. Free tiles lie one after another beyond the device's own bytes.
"""

import ast
import contextlib
import io
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from ptile.debug.held_by_data import HeldByData
from ptile.debug.single import on_target
from ptile.errors import PtileError, call_site
from ptile.ir.access import Access
from ptile.ir.analysis import written_arrays
from ptile.ir.builder import Builder
from ptile.ir.expr import Kind, Value, Var
from ptile.ir.program import CoreKind, Declare, Stmt, TileDecl
from ptile.ir.steps import Await
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.table import TABLE
from ptile.machine.layouts import TileSpec, round_up
from ptile.machine.targets import BLOCK, GENERIC_BUFFER
from ptile.passes.cores import KINDS
from ptile.passes.expand import Expander
from ptile.python.bytecode import mentions
from ptile.python.source import rewritten, twin_of
from ptile.python.syntax import RUNTIME, snippet
from ptile.reference.core import CoreState
from ptile.reference.held_pipes import HeldPipes
from ptile.reference.interpreter import run_body
from ptile.reference.observer import Observe
from ptile.runtime.buffers import Buffers
from ptile.runtime.launch import Launch, check_writable
from ptile.runtime.scheduler import CoreId, Request, Running, SchedulePlan, Scheduler

_AREA = GENERIC_BUFFER // 4  # of each buffer, for pinned tiles, then those outside sections, and those inside

Meet = Callable[[Request], list[Any] | None]


class _OpenEndedExpander(Expander):
    """An expander that sees one statement at a time, and so cannot tell whether a later one changes a tile's valid
    size.
    """

    def is_static(self, tile: Tile, axis: int) -> None:
        return None


class Stepping(Builder):
    """A builder for one core that runs each statement at once, instead of collecting it."""

    unplaced = 0

    def __init__(self, launch: Launch, who: CoreId, core: CoreState, observe: Observe, meet: Meet) -> None:
        super().__init__(launch.program.target, call_site)
        self.who, self.core, self.meet, self.observer = who, core, meet, observe(who, core)
        roomy = replace(
            self.target, capacity={loc: GENERIC_BUFFER * bool(n) for loc, n in self.target.capacity.items()}
        )
        self._expander = _OpenEndedExpander(replace(launch.program, target=roomy, core=who.kind))
        is_auto = launch.program.sync == "auto"  # its flags are not known, since no pass sees the whole kernel
        self._held = HeldByData(self.observer, self._storage) if is_auto else HeldPipes(self.observer)
        self._used: dict[tuple[str, bool], int] = {}
        self._in_section = False

    def emit(self, stmt: Stmt) -> None:
        body = self._expander.body((stmt,))
        for param, location in written_arrays(body).items():
            check_writable(param, self.core.arrays[param], location)
        self._drive(run_body(body, self.core, self.observer, self._held))

    def drain(self) -> None:
        """Runs the work that still waits on held pipes."""
        self._drive(self._held.drain())

    def _drive(self, running: Running) -> None:
        with contextlib.suppress(StopIteration):
            request = next(running)
            while True:
                request = running.send(self.meet(request) if isinstance(request, Request) else None)

    def declare(self, spec: TileSpec, valid: tuple[Value, Value], addr: Value | None) -> int:
        if addr is None:  # all three cores must agree on the tiles that they all declare
            used = self._used.get(key := (spec.loc, self._in_section), 0)
            self._used[key], addr = used + round_up(spec.nbytes, BLOCK), (1 + self._in_section) * _AREA + used
            if self._used[key] > _AREA:
                message = f"step debugging has declared more than {_AREA >> 20} MiB of tiles"
                raise PtileError("limit", message, "declare tiles outside loops, or debug a smaller size")
        tile = TileDecl(f"tile{len(self.tiles)}", spec, self.locate())
        self.tiles.append(tile)
        self._expander.program = replace(self._expander.program, tiles=tuple(self.tiles))
        self.emit(Declare(len(self.tiles) - 1, valid, addr, location=tile.location))
        return len(self.tiles) - 1

    def call(self, op: str, form: int, arguments: Mapping[str, Any], result: Kind | None) -> Any:
        var = super().call(op, form, arguments, result)
        return None if var is None else on_target(self.core.value(var), self.target)

    def identity(self, which: Var) -> Value:
        return int(self.core.value(which))

    def contents(self, tile: Tile) -> Any:
        region = CallContext("print", self.target, self._expander, None).region(tile)
        return np.array(self.core.place(region).read()).view(tile.spec.dtype.array)

    def _storage(self, tile: Tile) -> Access:
        return CallContext("storage", self.target, self._expander, None).storage(tile)

    def runs(self, kind: str) -> bool:
        return kind == self.who.kind

    @contextlib.contextmanager
    def section(self, kind: CoreKind) -> Iterator[None]:
        if not self.runs(kind):
            fix = f"write `with pt.{kind}():` in the kernel itself, around the call of this function"
            raise PtileError("syntax", "step debugging cannot skip this section", fix, call_site())
        self._in_section = True
        yield
        self._in_section = False


def _guard_sections(function: ast.FunctionDef | ast.Lambda) -> None:
    """`with` cannot skip its body, so a section for another core gets an `if` around it. Nothing else changes."""

    class Guard(ast.NodeTransformer):
        def visit_With(self, node: ast.With) -> Any:
            self.generic_visit(node)
            opened = node.items[0].context_expr
            kind = ast.unparse(opened.func).rpartition(".")[2] if isinstance(opened, ast.Call) else ""
            return snippet(f"if {RUNTIME}.runs({kind!r}): BODY", node, BODY=[node]) if kind in KINDS else node

    Guard().visit(function)


def _alone(run: Callable[[Meet], None]) -> Running:
    def meet(request: Request) -> None:
        if isinstance(request.step, Await):
            fix = "call it from the kernel itself, not from a helper"
            raise PtileError("syntax", "step debugging did not foresee this wait for other cores", fix, call_site())

    run(meet)
    yield None


class _Abandoned(BaseException):
    """Unwinds the Python of a core that is being stepped, once the run has ended without it."""


def _in_turns(run: Callable[[Meet], None]) -> Running:
    """Python cannot pause a plain function, so a core that may wait gets a thread. Only one ever runs at a time."""
    asked: queue.SimpleQueue[Request | BaseException | None] = queue.SimpleQueue()
    answered: queue.SimpleQueue[list[Any] | _Abandoned | None] = queue.SimpleQueue()

    def meet(request: Request) -> list[Any] | None:
        asked.put(request)
        if isinstance(answer := answered.get(), _Abandoned):
            raise answer
        return answer

    def main() -> None:
        try:
            run(meet)
        except BaseException as error:
            asked.put(error)
        asked.put(None)

    threading.Thread(target=main, daemon=True).start()
    try:
        while (message := asked.get()) is not None:
            if isinstance(message, BaseException):
                raise message
            answered.put((yield message))
    finally:
        answered.put(_Abandoned())


def _muted(running: Running) -> Running:
    """While it runs, `print` and `breakpoint` do nothing."""
    answer = None
    while True:
        hook, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                request = running.send(answer)
        except StopIteration:
            return
        finally:
            sys.breakpointhook = hook
        answer = yield request


def step_through(
    function: FunctionType,
    source: str,
    call: Callable[[FunctionType], Any],
    launch: Launch,
    block: int,
    observe: Observe,
) -> None:
    """`call` invokes the function on the launch's arguments. The launch's program has only its parameters."""
    code = function.__code__
    names = mentions(code).attributes
    guarded = rewritten(code, code.co_filename, source, _guard_sections) if names & {*KINDS} else None
    mixed = guarded is not None and RUNTIME in guarded.co_freevars
    plan = SchedulePlan((launch.program,))
    may_wait = any(TABLE[name].role == "between cores" for name in names & TABLE.keys())
    plan.mixed, plan.joins_blocks = mixed, mixed or may_wait
    plan.sizes = {loc: 0 for loc, size in launch.program.target.capacity.items() if size}  # they grow

    def start(who: CoreId, buffers: Buffers) -> Running:
        identity = launch.identity(who.block, who.subblock, who.subblocks)
        core = CoreState(launch.variables() | identity, buffers, launch.arrays())

        def run(meet: Meet) -> None:
            stepping = Stepping(launch, who, core, observe, meet)
            with stepping.activated():
                call(twin_of(function, guarded, stepping) if guarded and mixed else function)
            stepping.drain()

        running = _in_turns(run) if plan.joins_blocks else _alone(run)
        return running if who.block == block else _muted(running)

    Scheduler(plan, launch.blocks, start).run()
