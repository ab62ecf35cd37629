"""The pass `merge`: combines the calls of a map on adjacent column tiles into one call over whole rows.

It applies to a *stretch* of a program: statements whose only work is maps of one form, between the same arrays. Each
call is put off. If the next has the same arguments but starts where that one ends, the two become one wider call.
Otherwise, and before the code leaves the stretch or stops, the waiting call is made.

Blocks that take narrow tiles in turn have no such neighbours in their own order. So where the stretch is the whole
program, narrow calls go to a *backlog*, which `native.backlog` sorts and joins once every block has added to it.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ptile.ir.access import Access
from ptile.ir.expr import Var, same
from ptile.ir.program import Body, If, Stmt, bodies, walk
from ptile.ir.steps import ExpandedCall, Map
from ptile.ir.tensor import ArrayParam
from ptile.native import frame
from ptile.native.codegen.entry import EntryFunction
from ptile.native.codegen.forms import Source, StepForm
from ptile.native.codegen.llvm import Int
from ptile.native.codegen.routine import Routine
from ptile.native.tuning.flow import INERT
from ptile.native.tuning.steps import NARROW_ROW, Hinted, Idle, with_accesses

ROWS, COLUMNS = Var("rows"), Var("columns")
BACKLOG, BACKLOG_COUNT, BACKLOG_NEXT = "backlog", "backlog count", "backlog next"  # a space, and two slots
BACKLOG_CALLS = 500_008  # when it is full, they are made in order. A power of two would crowd the cache's sets
LONGEST_ROW = 1 << 18  # bytes, about. A thread that joined more would take every block, and leave the others idle
BACKLOG_OUTPUT = 1 << 20  # bytes; a smaller array stays in the cache, so the order of its tiles matters little


class CallRecord(NamedTuple):
    """How the arguments of a map's call lie in words, and which of those are its size and its destination.

    `advances` has, for each word, how much it grows when the call starts one column further on.
    """

    advances: tuple[int, ...]
    dst: int
    cols: int
    rows: int
    pitch: int


def widened(hints: Hinted) -> Hinted:
    """A map that merges, with variables for its size. One of a single row keeps that."""
    assert isinstance(hints.step, Map)
    rows = 1 if same(hints.step.dst.rows.count, 1) else ROWS
    step = with_accesses(hints.step, lambda access: access.sized(rows, COLUMNS))
    ahead = tuple(access for access in (*step.reads, step.dst) if hints.ahead and isinstance(access.space, ArrayParam))
    return replace(hints, step=step, ahead=ahead, near=True, steady=())


class Stretches:
    """Finds the stretches of a program."""

    def __init__(self) -> None:
        self._work: dict[Stmt, dict[Hashable, Hinted | None]] = {}

    def _work_of(self, stmt: Stmt) -> dict[Hashable, Hinted | None]:
        """A map of each form that merges, and None under the key None for any other work."""
        if stmt not in self._work:
            work = self._work[stmt] = {}
            for step in stmt.steps if isinstance(stmt, ExpandedCall) else ():
                if isinstance(step, Hinted) and step.merges:
                    spaces = tuple(access.space for access in (*step.step.reads, *step.step.writes))
                    work[StepForm(widened(step)).key, spaces] = step
                elif not isinstance(step, (Idle, *INERT)):
                    work[None] = None
            for inner in chain(*bodies(stmt)):
                work |= self._work_of(inner)
        return self._work[stmt]

    def split(self, body: Body) -> Iterator[tuple[Body, Hinted | None]]:
        """Runs of statements, each with one of its maps if it is a stretch."""
        runs: list[tuple[list[Stmt], dict[Hashable, Hinted | None]]] = [([], {})]
        for stmt in body:
            work = self._work_of(stmt)
            if work and len(runs[-1][1] | work) > 1:
                runs.append(([], {}))
            runs[-1][0].append(stmt)
            runs[-1][1].update(work)
        for run, work in runs:
            model = next(iter(work.values())) if len(work) == 1 else None
            yield tuple(run), model if model and self._repeats(tuple(run)) else None

    def _repeats(self, body: Body) -> bool:
        """Whether it may call its map more than once."""
        working = [stmt for stmt in walk(body) if self._work_of(stmt) and not isinstance(stmt, If)]
        return len(working) > 1


class RowMerger:
    """Writes the routines that merge the calls of one stretch. They keep the waiting call's record in the frame, with 0
    columns if there is none.

    `add` takes the frame, the arguments of the map's routine, and the rows and the pitch of its destination.
    """

    def __init__(
        self, entry: EntryFunction, step: Map, name: str, parameters: Sequence[tuple[str, Source]], has_backlog: bool
    ) -> None:
        self._module, self._layout, self._name, self._dst = entry.code.module, entry.layout, name, step.dst
        self.kinds, sources = [kind for kind, _ in parameters] + ["i64"] * 2, [source for _, source in parameters]
        advances = [s.dtype.bits // 8 * same(s.cols.strides, (1,)) if isinstance(s, Access) else 0 for s in sources]
        dst, cols = (next(k for k, source in enumerate(sources) if source is x) for x in (step.dst, COLUMNS))
        self.record = CallRecord((*advances, 0, 0), dst, cols, len(sources), len(sources) + 1)
        self._first, self.has_backlog = entry.layout.reserve(len(self.kinds)), has_backlog
        self.backlog_bytes = BACKLOG_CALLS * len(self.kinds) * 8
        self.flush = f"call fastcc void {self._flushing()}(ptr %frame)"
        self.add = self._adding()

    def _begin(self) -> tuple[Routine, str, str]:
        """A new routine, its frame, and the waiting call's record."""
        code = Routine(self._module)
        slots = code.parameter("ptr", 0)
        return code, slots, code.offset(slots, self._first, "i64")

    def _make_call(self, code: Routine, record: str, stride: int = 1) -> None:
        code.invoke(
            self._name, *[(kind, code.word(record, k * stride, kind)) for k, kind in enumerate(self.kinds[:-2])]
        )

    def _logged(self, code: Routine, slots: str, number: Int) -> str:
        """The first word of a call in the backlog. The others follow `BACKLOG_CALLS` words apart."""
        return code.offset(code.word(slots, self._layout[BACKLOG], "ptr"), number, "i64")

    def draining(self) -> str:
        """The routine that makes the calls of the backlog. Several threads may run it with one frame."""
        code, slots, _ = self._begin()
        counter = code.offset(slots, self._layout[BACKLOG_NEXT], "i64")
        code.jump("take")
        code.label("take")
        number = code.once(f"atomicrmw add ptr {counter}, i64 1 monotonic")
        code.branch(code.compare("slt", number, code.word(slots, self._layout[BACKLOG_COUNT])), "make", "done")
        code.label("make")
        self._make_call(code, self._logged(code, slots, number), BACKLOG_CALLS)
        code.jump("take")
        code.label("done")
        return code.finish()

    def _flushing(self) -> str:
        code, slots, waiting = self._begin()
        if self.has_backlog:
            with code.when(code.compare("sgt", code.word(slots, self._layout[BACKLOG_COUNT]), 0)):
                code.set_word(slots, self._layout[BACKLOG_NEXT], 0)
                code.invoke(self.draining(), ("ptr", slots))
                code.set_word(slots, self._layout[BACKLOG_COUNT], 0)
        with code.when(code.compare("sgt", code.word(waiting, self.record.cols), 0)):
            self._make_call(code, waiting)
            code.set_word(waiting, self.record.cols, 0)
        return code.finish()

    def retiring(self) -> str:
        """The routine that moves the waiting call to the backlog if it is narrow or follows others there, and
        otherwise makes it.
        """
        if not self.has_backlog:
            return self._flushing()
        (code, slots, waiting), layout, record, array = self._begin(), self._layout, self.record, self._dst.space
        assert isinstance(array, ArrayParam)
        cols, rows, pitch = (code.word(waiting, k) for k in (record.cols, record.rows, record.pitch))
        count, size = code.word(slots, layout[BACKLOG_COUNT]), self._dst.dtype.bits // 8
        adjoining = code.compare("eq", pitch, cols)
        is_narrow = code.compare("slt", code.mul(cols, code.select(adjoining, rows, 1)), NARROW_ROW // size)
        span = code.sub(code.word(slots, layout[array.high]), code.word(slots, layout[array.low]))
        starts = code.all([is_narrow, code.compare("sge", span, BACKLOG_OUTPUT)])
        wanted = code.op(f"or i1 {starts}, {code.compare('sgt', count, 0)}")

        def append() -> None:
            logged = self._logged(code, slots, count)
            for k, kind in enumerate(self.kinds):
                code.set_word(logged, k * BACKLOG_CALLS, code.as_word(kind, code.word(waiting, k, kind)))
            code.set_word(slots, layout[BACKLOG_COUNT], code.add(count, 1))
            code.set_word(slots, layout[frame.FUEL], frame.FULL_TANK)  # a stop would make the calls in order
            code.set_word(waiting, record.cols, 0)

        with code.when(code.compare("sgt", cols, 0)):
            has_room = code.compare("slt", count, BACKLOG_CALLS)
            code.either(code.all([wanted, has_room]), append, lambda: code.invoke(self._flushing(), ("ptr", slots)))
        return code.finish()

    def _adding(self) -> str:
        (code, slots, waiting), record = self._begin(), self.record
        values = [code.parameter(kind, 0) for kind in self.kinds]
        before, cols = code.word(waiting, record.cols), values[record.cols]
        total = code.add(before, cols)
        # Rows that ran into one another would be written in another order.
        apart = code.compare("sge", values[record.pitch], total), code.compare("eq", values[record.rows], 1)
        conditions = [
            code.compare("sgt", before, 0),
            code.compare("slt", before, LONGEST_ROW * 8 // self._dst.dtype.bits),
            code.compare("sge", cols, 0),
            code.op(f"or i1 {', '.join(apart)}"),
        ]
        for k, (kind, value, advance) in enumerate(zip(self.kinds, values, record.advances)):
            if k != record.cols:
                expected = code.add(code.as_word(kind, code.word(waiting, k, kind)), code.mul(before, advance))
                conditions.append(code.compare("eq", expected, code.as_word(kind, value)))

        def start() -> None:
            code.invoke(self.retiring(), ("ptr", slots))
            for k, (kind, value) in enumerate(zip(self.kinds, values)):
                code.set_word(waiting, k, value, kind)

        code.either(code.all(conditions), lambda: code.set_word(waiting, record.cols, total), start)
        return code.finish()
