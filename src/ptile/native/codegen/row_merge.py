"""The pass `merge`: combines the iterations of a loop over adjacent column tiles into one call over whole rows.

The loop's only map is put off. If the next call has the same arguments but starts where that one ends, the two become
one wider call. Otherwise, and before the code leaves the loop or stops, the waiting call is made.
"""

from collections.abc import Callable
from dataclasses import replace

from ptile.ir.access import Access
from ptile.ir.expr import Var, same
from ptile.ir.steps import ExpandedCall, Map
from ptile.native.codegen.entry import EntryFunction
from ptile.native.codegen.routine import Routine
from ptile.native.tuning.steps import with_accesses


class RowMerger:
    """Emits the code that merges the calls of one map. The frame keeps the waiting call's arguments, with 0 columns if
    there is none.
    """

    def __init__(self, entry: EntryFunction, step: Map) -> None:
        self.entry, self._original, self._cols = entry, step, Var("columns")
        self.step: Map = with_accesses(step, lambda a: replace(a, cols=replace(a.cols, count=self._cols)))

    def prepare(self, routine: Routine, name: str) -> str:
        """The instruction that makes the waiting call, given the routine of `step`."""
        self._parameters = routine.parameters
        self._first = self.entry.layout.reserve(len(self._parameters))
        self._count = self._first + next(k for k, (_, source) in enumerate(self._parameters) if source is self._cols)
        code = Routine(routine.module)
        frame = code.parameter("ptr", 0)
        with code.when(code.compare("sgt", code.word(frame, self._count), 0)):
            kinds = enumerate((kind for kind, _ in self._parameters), self._first)
            code.invoke(name, *[(kind, code.word(frame, slot, kind)) for slot, kind in kinds])
            code.set_word(frame, self._count, 0)
        self._flush = f"call fastcc void {code.finish()}(ptr %frame)"
        return self._flush

    def add(self, issue: ExpandedCall, arguments: Callable[[], list[str]]) -> None:
        entry, code, dst = self.entry, self.entry.code, self._original.dst
        cols, rows, pitch = entry.values(issue, [dst.cols.count, dst.rows.count, dst.rows.strides[0]])
        entry.write(self._cols, cols)
        values, waiting = arguments(), code.word("%frame", self._count)
        total = code.add(waiting, cols)
        # Rows that ran into one another would be written in another order.
        apart = code.op(f"or i1 {code.compare('sge', pitch, total)}, {code.compare('eq', rows, 1)}")
        conditions = [code.compare("sgt", waiting, 0), code.compare("sge", cols, 0), apart]
        for slot, ((kind, source), value) in enumerate(zip(self._parameters, values), self._first):
            if slot != self._count:
                expected = code.as_word(kind, code.word("%frame", slot, kind))
                if isinstance(source, Access) and same(source.cols.strides, (1,)):
                    expected = str(code.add(expected, code.mul(waiting, source.dtype.bits // 8)))
                conditions.append(code.compare("eq", expected, code.as_word(kind, value)))

        def start() -> None:
            code.do(self._flush)
            for slot, ((kind, _), value) in enumerate(zip(self._parameters, values), self._first):
                code.set_word("%frame", slot, value, kind)

        code.either(code.all(conditions), lambda: code.set_word("%frame", self._count, total), start)
