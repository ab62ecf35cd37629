"""The pass `merge`: combines the calls of a map on adjacent column tiles into one call over whole rows.

It applies to a *stretch* of a program: statements whose only work is maps of one form, between the same arrays. Each
call is put off. If the next has the same arguments but starts where that one ends, the two become one wider call.
Otherwise, and before the code leaves the stretch or stops, the waiting call is made.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import chain

from ptile.ir.access import Access
from ptile.ir.expr import Var, same
from ptile.ir.program import Body, If, Stmt, bodies
from ptile.ir.steps import ExpandedCall, Map
from ptile.ir.tensor import ArrayParam
from ptile.native.codegen.entry import EntryFunction
from ptile.native.codegen.forms import Callee, Maker, StepForm
from ptile.native.codegen.routine import Routine
from ptile.native.tuning.flow import INERT
from ptile.native.tuning.steps import Hinted, Idle, with_accesses

ROWS, COLUMNS = Var("rows"), Var("columns")
_LONGEST_ROW = 1 << 18  # bytes, about. A thread that joined more would take every block, and leave the others idle


def widened(hints: Hinted) -> Hinted:
    """A map that merges, with variables for its size. One of a single row keeps that."""
    assert isinstance(hints.step, Map)
    rows = 1 if same(hints.step.dst.rows.count, 1) else ROWS
    step = with_accesses(hints.step, lambda access: access.sized(rows, COLUMNS))
    ahead = tuple(access for access in (*step.reads, step.dst) if hints.ahead and isinstance(access.space, ArrayParam))
    return replace(hints, step=step, ahead=ahead, near=True, steady=())


def most_steps(body: Body, counts: Callable[[Stmt], object]) -> int:
    """How many of the calls that count one pass through a body may make. A loop with any is taken for two."""
    return sum(
        max(most_steps(arm, counts) for arm in bodies(stmt)) if isinstance(stmt, If) else 2 if bodies(stmt) else 1
        for stmt in body
        if counts(stmt)
    )


class Stretches:
    """Finds the stretches of a program."""

    def __init__(self) -> None:
        self._work: dict[Stmt, dict[Hashable, Hinted | None]] = {}

    def _work_of(self, stmt: Stmt) -> dict[Hashable, Hinted | None]:
        """A map of each form that merges, and None under the key None for any other work."""
        if stmt not in self._work:
            work = self._work[stmt] = {}
            for step in stmt.steps if isinstance(stmt, ExpandedCall) else ():
                if isinstance(step, Hinted) and step.merges and isinstance(step.step, Map):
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
            yield tuple(run), model if model and most_steps(tuple(run), self._work_of) > 1 else None


class RowMerger:
    """Writes the routines that merge the calls of one stretch. They keep the waiting call's arguments in the frame,
    with 0 columns if there is none.

    `add` takes the frame, the arguments of the map's routine, and the rows and the pitch of its destination.
    """

    def __init__(self, entry: EntryFunction, callee: Callee, make: Maker) -> None:
        self._module, self._callee, self._make, self._dst = entry.code.module, callee, make, callee.step.writes[0]
        self.kinds, self._sources = [*callee.kinds, "i64", "i64"], [source for _, source in callee.parameters]
        self._cols = next(k for k, source in enumerate(self._sources) if source is COLUMNS)
        self._first = entry.layout.reserve(len(self.kinds))
        self._flusher = self._flushing()
        self.flush = f"call fastcc void {self._flusher}(ptr %frame)"
        self.add = self._adding()

    def _begin(self) -> tuple[Routine, str, str]:
        """A new routine, its frame, and the waiting call's arguments."""
        code = Routine(self._module)
        slots = code.parameter("ptr", 0)
        return code, slots, code.offset(slots, self._first, "i64")

    def _flushing(self) -> str:
        code, slots, waiting = self._begin()
        with code.when(code.compare("sgt", code.word(waiting, self._cols), 0)):
            values = [code.word(waiting, k, kind) for k, kind in enumerate(self._callee.kinds)]
            self._make(code, slots, self._callee, values)
            code.set_word(waiting, self._cols, 0)
        return code.finish()

    def _adding(self) -> str:
        code, slots, waiting = self._begin()
        *_, rows, pitch = values = [code.parameter(kind, 0) for kind in self.kinds]
        before, cols = code.word(waiting, self._cols), values[self._cols]
        total = code.add(before, cols)
        # Rows that ran into one another would be written in another order.
        apart = code.compare("sge", pitch, total), code.compare("eq", rows, 1)
        conditions = [
            code.compare("sgt", before, 0),
            code.compare("slt", before, _LONGEST_ROW * 8 // self._dst.dtype.bits),
            code.compare("sge", cols, 0),
            code.op(f"or i1 {', '.join(apart)}"),
        ]
        for k, (kind, value, source) in enumerate(zip(self.kinds, values, [*self._sources, 0, 0])):
            if k != self._cols:
                advance = source.dtype.bits // 8 * same(source.cols.strides, (1,)) if isinstance(source, Access) else 0
                expected = code.add(code.as_word(kind, code.word(waiting, k, kind)), code.mul(before, advance))
                conditions.append(code.compare("eq", expected, code.as_word(kind, value)))

        def start() -> None:
            code.invoke(self._flusher, ("ptr", slots))
            for k, (kind, value) in enumerate(zip(self.kinds, values)):
                code.set_word(waiting, k, value, kind)

        code.either(code.all(conditions), lambda: code.set_word(waiting, self._cols, total), start)
        return code.finish()
