"""The routine of a `Reduce`, in the order that the step defines."""

from ptile.ir.formulas import Formula
from ptile.ir.steps import FOLDS, REDUCE_LANES, Reduce, neutral
from ptile.native.codegen import formulas
from ptile.native.codegen.lanes import LaneOrder
from ptile.native.codegen.llvm import Int, element_type, vector_type
from ptile.native.codegen.routine import Grid, Routine

_PART = 8  # the width of the vectors in the tail of a row


class ReduceWriter:
    """Writes the routine of a `Reduce`, along rows or down columns."""

    def __init__(self, code: Routine, step: Reduce) -> None:
        self.code, self.step, self.dtype = code, step, step.value.dtype
        self.value, self.result = code.prepared(step.value), code.prepared(step.result)
        self.folding = FOLDS[step.fold](Formula("a", self.dtype), Formula("b", self.dtype))
        self.neutral = formulas.constant(neutral(step.fold, self.dtype).data, self.dtype)
        self.dst = Grid(code, step.dst)
        self.sources = {node: Grid(code, node.data) for node in self.value.nodes if node.op == "load"}
        self.length = code.integer(step.length)

    def _adjacent(self, grid: Grid, width: int) -> bool:
        return grid.dense and grid.cols.longest_run() >= width and not grid.cols.conditions(width, dense=True)

    def _values(self, row: Int, col: Int, width: int, order: LaneOrder | None = None) -> str:
        def leaf(node: Formula) -> str:
            if node.op == "load":
                return self.sources[node].load(row, col, width, self._adjacent(self.sources[node], width))
            return self.code.position(col if node.op == "col" else row, width, node.op == "col")

        return formulas.emit(self.code, self.value, width, leaf, self.code.uniform, order)

    def _fold(self, a: str, b: str, width: int) -> str:
        return formulas.emit(self.code, self.folding, width, lambda node: a if node.op == "a" else b)

    def _store(self, row: Int, col: Int, width: int, total: str) -> None:
        result = formulas.emit(self.code, self.result, width, lambda _: total, self.code.uniform)
        self.dst.store(row, col, width, self._adjacent(self.dst, width), result)

    def along_rows(self) -> None:
        code, width = self.code, REDUCE_LANES
        kind = vector_type(self.dtype, width)
        whole = code.round_down(self.length, width)
        order = LaneOrder(code, width, [grid.dtype for grid in self.sources.values() if not grid.cols.repeats])
        tail = code.once(f"alloca {kind}, align 64")
        with code.loop(0, code.integer(self.step.dst.rows.count)) as row:
            with code.loop(0, whole, width, [(kind, self.neutral)]) as chunk:
                chunk.next = [self._fold(chunk.values[0], self._values(row.index, chunk.index, width, order), width)]
            total = order.restored(chunk.values[0], self.dtype)
            if whole != self.length:
                code.do(f"store {kind} {self.neutral}, ptr {tail}")
                middle = code.round_down(self.length, _PART)
                for start, stop, count in ((whole, middle, _PART), (middle, self.length, 1)):
                    if start != stop:
                        with code.loop(start, stop, count) as col:
                            lane = code.offset(tail, code.sub(col.index, whole), element_type(self.dtype))
                            values = self._values(row.index, col.index, count)
                            code.do(f"store {vector_type(self.dtype, count)} {values}, ptr {lane}, align 1")
                total = self._fold(total, code.once(f"load {kind}, ptr {tail}"), width)
            while width > 1:
                pairs = [
                    code.shuffle(vector_type(self.dtype, width), total, "poison", range(k, width, 2)) for k in (0, 1)
                ]
                width //= 2
                total = self._fold(pairs[0], pairs[1], width)
            self._store(row.index, 0, 1, total)

    def down_columns(self) -> None:
        code = self.code
        rows, cols = map(code.integer, self.step.dst.shape)
        widths = [w for w in (32, 8) if all(self._adjacent(grid, w) for grid in self.sources.values())]
        with code.when(code.compare("sgt", rows, 0)):
            done: Int = 0
            for width in (*widths, 1):
                stop = code.round_down(cols, width)
                if stop == done:
                    continue
                carried = [(vector_type(self.dtype, width), self.neutral)]
                with code.loop(done, stop, width) as col:
                    with code.loop(0, self.length, 1, carried) as row:
                        row.next = [self._fold(row.values[0], self._values(row.index, col.index, width), width)]
                    self._store(0, col.index, width, row.values[0])
                done = stop


def write_reduce(code: Routine, step: Reduce) -> None:
    writer = ReduceWriter(code, step)
    (writer.along_rows if step.axis else writer.down_columns)()
