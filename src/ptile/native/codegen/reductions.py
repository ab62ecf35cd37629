"""The routine of a `Reduce`, in the order that the step defines."""

from collections.abc import Mapping
from functools import partial

from ptile.ir.formulas import Formula
from ptile.ir.steps import FOLDS, REDUCE_LANES, Reduce, neutral
from ptile.native.codegen import formulas
from ptile.native.codegen.lanes import LaneOrder
from ptile.native.codegen.llvm import Int, element_type, vector_type
from ptile.native.codegen.routine import Grid, Routine
from ptile.native.tuning.forward import are_column_major, operations
from ptile.runtime.buffers import HOST_CACHE_LINE

_PART = 8  # the width of the vectors in the tail of a row, and the rows whose totals are folded together
_STRIP = 1 << 14  # bytes of the totals that a reduction down columns works on at a time
_STREAMS = 8  # the rows of arrays that it reads at once. Memory serves fewer, or more, less well
_ROWS_AHEAD, _SHORT_ROW = 16, 512
_LEVELS, _LEVEL = REDUCE_LANES.bit_length(), _STRIP + 256  # of the tree of running totals, and the bytes of each
_PIECE = 16  # bytes of each column in a block that is transposed
_SHORT = 4  # operations in a formula that may be written once for each of eight rows
_LONG_ROW = 256  # elements, beside which folding the totals takes no time


class ReduceWriter:
    """Writes the routine of a `Reduce`, along rows or down columns.

    Column-major sources have routines of their own, which keep the step's order. Their rows are folded as the columns
    of `transposed` grids.
    """

    def __init__(self, code: Routine, step: Reduce) -> None:
        self.code, self.step, self.dtype = code, step, step.value.dtype
        self.value, self.result = code.prepared(step.value), code.prepared(step.result)
        self.folding = FOLDS[step.fold](Formula("a", self.dtype), Formula("b", self.dtype))
        self.neutral = formulas.constant(neutral(step.fold, self.dtype).data, self.dtype)
        self.is_column_major = are_column_major(step.reads)
        self.transposed = self.is_column_major and step.axis == 1
        self.dst = Grid(code, step.dst, self.transposed)
        self.sources = {node: Grid(code, node.data, self.transposed) for node in self.value.nodes if node.op == "load"}
        self.length = code.integer(step.length)

    def write(self) -> None:
        if self.step.axis:
            (self.down_columns if self.transposed else self.along_rows)()
        else:
            (self.down_dense_columns if self.is_column_major else self.down_columns)()

    def _adjacent(self, grid: Grid, width: int) -> bool:
        return grid.dense and grid.cols.longest_run() >= width and not grid.cols.conditions(width, dense=True)

    def _values(
        self, row: Int, col: Int, width: int, order: LaneOrder | None = None, loaded: Mapping[Grid, str] = {}
    ) -> str:
        def leaf(node: Formula) -> str:
            if grid := self.sources.get(node):
                return loaded.get(grid) or grid.load(row, col, width, self._adjacent(grid, width))
            along = (node.op == "col") != self.transposed
            return self.code.position(col if along else row, width, along)

        return formulas.emit(self.code, self.value, width, leaf, self.code.uniform, order)

    def _fold(self, a: str, b: str, width: int, code: Routine | None = None) -> str:
        return formulas.emit(code or self.code, self.folding, width, lambda node: a if node.op == "a" else b)

    def _store(self, row: Int, col: Int, width: int, total: str) -> None:
        result = formulas.emit(self.code, self.result, width, lambda _: total, self.code.uniform)
        self.dst.store(row, col, width, self._adjacent(self.dst, width), result)

    def along_rows(self) -> None:
        """Each row gives a vector of running totals, whose lanes are then folded in pairs.

        That last step is done for eight rows at once, unless the rows are few or long. Their vectors stay in registers
        if each row is just one vector, and the formula is short enough to be written eight times.
        """
        code, rows, length = self.code, self.code.integer(self.step.dst.rows.count), self.length
        width = REDUCE_LANES
        while isinstance(length, int) and width > _PART and length <= width // 2:
            width //= 2  # the other totals would stay neutral
        totals = code.once(f"alloca {vector_type(self.dtype, _PART * width)}, align 64")
        if (isinstance(rows, int) and rows < _PART) or (isinstance(length, int) and length > _LONG_ROW):
            self._single_rows(0, rows, width, totals)
        elif length == width and operations(self.step.value) <= _SHORT:
            with code.loop(0, whole := code.round_down(rows, _PART), _PART) as band:
                each = [self._row_totals(code.add(band.index, k), width, totals) for k in range(_PART)]
                code.do(f"store {vector_type(self.dtype, _PART)} {self._across(code, each, width)}, ptr {totals}")
                self._store_column(band.index, _PART, totals)
            if whole != rows:
                self._single_rows(whole, rows, width, totals)
        else:
            with code.loop(0, rows, _PART) as band:
                count = code.minimum(code.sub(rows, band.index), _PART)
                with code.loop(0, count) as row:
                    place = code.offset(totals, code.mul(row.index, width), element_type(self.dtype))
                    total = self._row_totals(code.add(band.index, row.index), width, place)
                    code.do(f"store {vector_type(self.dtype, width)} {total}, ptr {place}, align 1")
                across = code.module.shared((self.step.fold, self.dtype, width), lambda: self._across_in_memory(width))
                code.invoke(across, ("ptr", totals))
                self._store_column(band.index, count, totals)

    def _single_rows(self, first: Int, end: Int, width: int, spare: str) -> None:
        with self.code.loop(first, end) as row:
            total = self._row_totals(row.index, width, spare)
            for half in (width >> k for k in range(1, width.bit_length())):
                whole = vector_type(self.dtype, 2 * half)
                pairs = [self.code.shuffle(whole, total, "poison", range(k, 2 * half, 2)) for k in (0, 1)]
                total = self._fold(pairs[0], pairs[1], half)
            self._store(row.index, 0, 1, total)

    def _row_totals(self, row: Int, width: int, spare: str) -> str:
        """The running totals of a row. `spare` has room for as many."""
        code, kind, whole = self.code, vector_type(self.dtype, width), self.code.round_down(self.length, width)
        order = LaneOrder(code, width, [grid.dtype for grid in self.sources.values() if not grid.cols.repeats])
        if self.length == width:
            return order.restored(self._values(row, 0, width, order), self.dtype)
        with code.loop(0, whole, width, [(kind, self.neutral)]) as chunk:
            chunk.next = [self._fold(chunk.values[0], self._values(row, chunk.index, width, order), width)]
        total = order.restored(chunk.values[0], self.dtype)
        if whole == self.length:
            return total
        code.do(f"store {kind} {self.neutral}, ptr {spare}, align 1")
        middle = code.round_down(self.length, _PART)
        for col, count in code.loops((whole, middle, _PART), (middle, self.length, 1)):
            lane = code.offset(spare, code.sub(col, whole), element_type(self.dtype))
            code.do(f"store {vector_type(self.dtype, count)} {self._values(row, col, count)}, ptr {lane}, align 1")
        return self._fold(total, code.once(f"load {kind}, ptr {spare}, align 1"), width)

    def _across(self, code: Routine, rows: list[str], width: int) -> str:
        """The results of eight rows, from their running totals, which are folded in pairs.

        Two vectors give one, of their even lanes folded with their odd ones, so no lane is idle. The first two rounds
        keep within halves of a vector, which is quicker.
        """
        kind, whole, parts = vector_type(self.dtype, _PART), vector_type(self.dtype, width), []
        in_halves = [[k + lane for lane in (0, 2, 8, 10, 4, 6, 12, 14)] for k in (0, 1)]
        of_halves = [[k + lane for lane in (0, 1, 2, 3, 8, 9, 10, 11)] for k in (0, 4)]
        for first in range(0, width, _PART):
            vectors = [code.shuffle(whole, row, "poison", range(first, first + _PART)) for row in rows]
            for picks in (in_halves, in_halves, of_halves):
                pairs = zip(vectors[::2], vectors[1::2])
                sides = [[code.shuffle(kind, a, b, each) for each in picks] for a, b in pairs]
                vectors = [self._fold(even, odd, _PART, code) for even, odd in sides]
            parts += vectors
        while len(parts) > 1:
            parts = [self._fold(a, b, _PART, code) for a, b in zip(parts[::2], parts[1::2])]
        return parts[0]

    def _across_in_memory(self, width: int) -> str:
        """The routine that does that for totals in memory, and leaves the results first."""
        code, kind = Routine(self.code.module), vector_type(self.dtype, width)
        totals = code.parameter("ptr", 0)
        places = (code.offset(totals, row * width, element_type(self.dtype)) for row in range(_PART))
        results = self._across(code, [code.once(f"load {kind}, ptr {place}, align 1") for place in places], width)
        code.do(f"store {vector_type(self.dtype, _PART)} {results}, ptr {totals}")
        return code.finish()

    def _store_column(self, first: Int, count: Int, totals: str) -> None:
        code, dst = self.code, self.dst

        def one_by_one() -> None:
            with code.loop(0, count) as row:
                place = code.offset(totals, row.index, element_type(self.dtype))
                total = code.once(f"load {vector_type(self.dtype, 1)}, ptr {place}")
                self._store(code.add(first, row.index), 0, 1, total)

        def together() -> None:
            total = code.once(f"load {vector_type(self.dtype, _PART)}, ptr {totals}")
            result = formulas.emit(code, self.result, _PART, lambda _: total, code.uniform)
            code.do(f"store {vector_type(dst.dtype, _PART)} {result}, ptr {dst.address(first, 0)}, align 1")

        pitch = dst.rows.strides[0]
        if (pitch == 1 or isinstance(pitch, str)) and not (dst.rows.sizes or dst.packed):
            is_vector = code.all([code.compare("eq", count, _PART), code.compare("eq", pitch, 1)])
            code.either(is_vector, together, one_by_one)
        else:
            one_by_one()

    def down_dense_columns(self) -> None:
        """For column-major sources. Each column must be folded from top to bottom, so it is one lane of a vector.

        The sources are therefore read in small blocks, which are transposed in registers.
        """
        code, (rows, cols) = self.code, map(self.code.integer, self.step.dst.shape)
        height = _PIECE * 8 // max(grid.dtype.bits for grid in self.sources.values() if not grid.rows.repeats)
        side = max(height, _PART)
        with code.when(code.compare("sgt", rows, 0)):
            for col, width in code.loops((0, whole := code.round_down(cols, side), side), (whole, cols, 1)):
                middle, total = code.round_down(self.length, height) if width > 1 else 0, self.neutral
                for start, stop, count in ((0, middle, height), (middle, self.length, 1)):
                    if start != stop:
                        with code.loop(start, stop, count, [(vector_type(self.dtype, width), total)]) as row:
                            row.next = [self._block(row.values[0], row.index, col, count, width)]
                        total = row.values[0]
                self._store(0, col, width, total)

    def _block(self, total: str, row: Int, col: Int, height: int, width: int) -> str:
        """Folds some rows into a total. The blocks of a cache line each prefetch a share of the columns."""
        code, per_line = self.code, HOST_CACHE_LINE // _PIECE
        across = [g for g in self.sources.values() if g.dtype.bits * height == _PIECE * 8 and not g.rows.repeats]
        blocks = {grid: grid.load_across(row, col, height, width) for grid in across}
        for grid in across:
            first = code.add(col, code.divmod(code.divmod(row, height)[0], per_line)[1])
            for k in range(0, width, per_line):
                grid.prefetch(grid.address(row, code.add(first, k)), 1)
        for k in range(height):
            loaded = {grid: block[k] for grid, block in blocks.items()}
            total = self._fold(total, self._values(code.add(row, k), col, width, loaded=loaded), width)
        return total

    def down_columns(self) -> None:
        """A few rows at a time, so that memory is read nearly in its own order. The totals wait on the stack.

        With `transposed` grids it folds the step's rows, and so must keep the order of `along_rows`. A band is then not
        a few rows, but a few of the `REDUCE_LANES` running totals.
        """
        code, kind = self.code, element_type(self.dtype)
        rows, cols = map(code.integer, self.step.dst.shape[::-1] if self.transposed else self.step.dst.shape)
        totals = code.once(f"alloca i8, i64 {_LEVELS * _LEVEL if self.transposed else _STRIP}, align 64")
        most, streams = _STRIP * 8 // self.dtype.bits, sum(not g.rows.repeats for g in self.sources.values()) or 1
        widths = [w for w in (32, 8) if all(self._adjacent(grid, w) for grid in self.sources.values())]
        guesses = {grid: grid.ahead for grid in self.sources.values() if grid.ahead and not grid.rows.sizes}
        bands = code.select(code.compare("sgt", self.length, 0), self.length, 1)  # with no rows, it stores the neutral
        last, fold_band = self.length, self._band
        if self.transposed:
            highest = code.sub(code.minimum(bands, REDUCE_LANES), 1)
            zeros = code.call("llvm.ctlz.i64", "i64", ("i64", highest), ("i1", 0))
            bands = last = code.op(f"shl i64 1, {code.sub(64, zeros)}")
            fold_band = partial(self._band_in_pairs, last)
            streams *= 1 if isinstance(self.length, int) and self.length <= REDUCE_LANES else 2
        height = max(_STREAMS // streams, 2)
        with code.when(code.compare("sgt", rows, 0)), code.loop(0, cols, most) as strip:
            count = cols if isinstance(cols, int) and cols <= most else code.minimum(code.sub(cols, strip.index), most)
            with code.loop(0, bands, height) as band:
                end = code.minimum(code.add(band.index, height), last)
                for grid, guess in guesses.items():
                    grid.ahead = self._rows_ahead(grid, guess, band.index, cols)
                    with code.loop(band.index, end) as row:  # a row that is not aligned has one more line
                        grid.prefetch(grid.address(row.index, code.add(strip.index, code.sub(count, 1))), 1)
                done: Int = 0
                for width in (*widths, 1):
                    if (stop := code.round_down(count, width)) != done:
                        with code.loop(done, stop, width) as col:
                            total = code.offset(totals, col.index, kind)
                            fold_band(band.index, end, code.add(strip.index, col.index), width, total)
                    done = stop

    def _rows_ahead(self, grid: Grid, guess: str, row: Int, cols: Int) -> str:
        """How far to prefetch. All the short rows of a tall tile would not fit the few sets of the cache that they
        share, so it keeps some rows ahead, and goes on into the next call's place.
        """
        code, pitch = self.code, self.code.mul(grid.rows.strides[0], grid.dtype.bits // 8)
        is_last = code.compare("sge", code.add(row, _ROWS_AHEAD), self.length)
        wrapped = code.select(is_last, code.sub(guess, code.mul(self.length, pitch)), 0)
        is_tall = code.all([code.compare("sgt", self.length, _ROWS_AHEAD), code.compare("slt", cols, _SHORT_ROW)])
        return code.select(is_tall, code.add(code.mul(pitch, _ROWS_AHEAD), wrapped), guess)

    def _band_in_pairs(self, count: Int, first: str, end: Int, col: Int, width: int, partials: str) -> None:
        """Makes some of the `count` running totals, which is a power of two, and folds each pair that is complete.

        `partials` is like a binary counter: its row k has the fold of the latest 2**k totals, which await as many more.
        """
        code, kind = self.code, vector_type(self.dtype, width)

        def place(level: Int) -> str:
            return code.offset(partials, code.mul(level, _LEVEL))

        def zeros(number: Int) -> str:
            return code.call("llvm.cttz.i64", "i64", ("i64", number), ("i1", 0))

        with code.loop(first, end) as lane:
            with code.loop(lane.index, self.length, REDUCE_LANES, [(kind, self.neutral)]) as row:
                row.next = [self._fold(row.values[0], self._values(row.index, col, width), width)]
            carries = zeros(code.add(lane.index, 1))
            with code.loop(0, carries, 1, [(kind, row.values[0])]) as level:
                earlier = code.once(f"load {kind}, ptr {place(level.index)}, align 1")
                level.next = [self._fold(earlier, level.values[0], width)]
            code.do(f"store {kind} {level.values[0]}, ptr {place(carries)}, align 1")
        with code.when(code.compare("eq", end, count)):
            self._store(0, col, width, code.once(f"load {kind}, ptr {place(zeros(count))}, align 1"))

    def _band(self, first: str, end: Int, col: Int, width: int, total: str) -> None:
        code, kind = self.code, vector_type(self.dtype, width)
        earlier = code.once(f"load {kind}, ptr {total}, align 1")
        with code.loop(
            first, end, 1, [(kind, code.select(code.compare("eq", first, 0), self.neutral, earlier, kind))]
        ) as row:
            row.next = [self._fold(row.values[0], self._values(row.index, col, width), width)]
        code.either(
            code.compare("sge", end, self.length),
            lambda: self._store(0, col, width, row.values[0]),
            lambda: code.do(f"store {kind} {row.values[0]}, ptr {total}, align 1"),
        )
