"""The routine of a `Map`: vectors where the geometry allows, and single elements for what is left."""

from collections.abc import Iterator

from ptile.ir.access import Access
from ptile.ir.expr import same
from ptile.ir.formulas import Formula
from ptile.ir.steps import Map
from ptile.native.codegen import formulas
from ptile.native.codegen.lanes import LaneOrder
from ptile.native.codegen.llvm import Int, vector_type
from ptile.native.codegen.routine import Grid, Routine
from ptile.native.tuning.steps import is_dense
from ptile.runtime.buffers import HOST_CACHE_LINE, HOST_PAGE

_LONG_CHAIN = 14  # operations, as in a polynomial: it takes more vectors at once to hide their latency
_GATHERED = 8  # the widest vector that is put together from single elements
_STREAMED_LINES = 2  # in a shorter row there may be no whole line
_ALIGNED_LINES = 128  # in so long a row, it pays to start at a whole line even if the stores are not streamed
_ALIASED = 256  # bytes
_PIECE = 16  # bytes: the vectors at the ends of a streamed row. Arrays are usually aligned to this


def _runs_down(accesses: list[Access]) -> bool:
    """Whether vectors should lie along the rows' axis. The first access that has a dense axis decides."""
    dst = accesses[0]
    if same(dst.rows.count, 1) or same(dst.cols.count, 1):
        return not same(dst.rows.count, 1)
    return next((is_dense(a.rows) for a in accesses if is_dense(a.rows) != is_dense(a.cols)), False)


def _longest_chain(nodes: list[Formula]) -> int:
    """Of the operations on floats, which take some cycles each, the most that wait for one another."""
    lengths: dict[Formula, int] = {}
    for node in nodes:
        is_slow = node.dtype.is_float and node.op != "bitcast"
        lengths[node] = is_slow + max((lengths.get(arg, 0) for arg in node.args), default=0)
    return max(lengths.values(), default=0)


class MapWriter:
    """Writes the routine of a `Map`, choosing the direction and the vector width from its accesses."""

    def __init__(self, code: Routine, step: Map) -> None:
        self.code, self.may_stream = code, code.hints.streams is not False and code.cpu.streams_quickly
        self.transposed = _runs_down([step.dst, *step.reads])
        self.formula = code.prepared(step.value)
        self.dst = Grid(code, step.dst, self.transposed)
        self.sources = {n: Grid(code, n.data, self.transposed) for n in self.formula.nodes if n.op == "load"}
        self.rows, self.cols = map(code.integer, step.dst.shape[::-1] if self.transposed else step.dst.shape)
        self.grids = [self.dst, *self.sources.values()]
        self._varying = [node for node in self.formula.nodes if node not in code.uniform and node.op != "const"]
        self.is_long = _longest_chain(self._varying) >= _LONG_CHAIN
        self.width = self._width()
        self.height, self.across = self._transposition()
        if any(not (g.dense or g.cols.repeats or g in self.across) for g in self.grids):
            self.width, self.height, self.across = min(self.width, _GATHERED), 1, []
        self.straight = self.dst.dense and all(
            (g.dense or g.cols.repeats) and not (g.cols.sizes or g.packed) for g in self.grids
        )
        self._join_rows()
        self._per_row = [g for g in self.sources.values() if g.cols.repeats and not self.dst.cols.repeats]
        self._row_values: dict[Grid, str] = {}
        if self._per_row and not (isinstance(self.cols, int) and self.cols > 0):  # an empty row must read nothing
            self.rows = code.select(code.compare("sgt", self.cols, 0), self.rows, 0)

    def _join_rows(self) -> None:
        """Rows that follow one another in memory are one long row."""
        code, positions = self.code, any(node.op in ("row", "col") for node in self.formula.nodes)
        if positions or not self.straight or any(g.rows.sizes or g.cols.strides != [1] for g in self.grids):
            return
        pitches = [grid.rows.strides[0] for grid in self.grids]
        if isinstance(self.cols, int) and isinstance(self.rows, int) and all(p == self.cols for p in pitches):
            self.rows, self.cols = min(self.rows, 1), self.rows * self.cols
        elif 0 not in pitches and self.rows != 1 and (self.may_stream or not isinstance(self.cols, int)):
            adjoining = [code.compare("eq", pitch, self.cols) for pitch in pitches]
            joined = code.all([*adjoining, code.compare("sgt", self.rows, 0)])
            self.cols = code.select(joined, code.mul(self.rows, self.cols), self.cols)
            self.rows = code.select(joined, 1, self.rows)

    def _width(self) -> int:
        """Some registers of the widest type, unless rows or fractals are shorter."""
        widest = max(node.dtype.bits for node in (self.formula, *self._varying))
        registers = 4 if self.is_long else 2
        width = min(64, registers * self.code.cpu.vector_bytes * 8 // max(widest, 8))
        if isinstance(self.cols, int):
            width = min(width, 1 << max(self.cols, 1).bit_length() - 1)
        return min([width, *(grid.cols.longest_run() for grid in self.grids if grid.dense)])

    def _transposition(self) -> tuple[int, list[Grid]]:
        """The sources that are dense along the other axis, and how many rows of them one block takes."""
        across = [g for g in self.sources.values() if g.rows.dense and not (g.dense or g.cols.repeats or g.packed)]
        if not across:
            return 1, []
        height = 128 // across[0].dtype.bits
        width = min([max(self.width, height), self.code.cpu.vector_bytes // 16 * height])
        width = min([width, *(g.cols.longest_run() for g in self.grids if g.dense or g in across)])
        fits = all(g.dtype.bits * height == 128 and g.rows.longest_run() >= height for g in across)
        if not fits or width < height or any(isinstance(n, int) and n < height for n in (self.rows, self.cols)):
            return 1, []
        self.width = width
        return height, across

    def write(self) -> None:
        code, rows, cols = self.code, self.rows, self.cols
        conditions = [c for g in self.grids if g.dense for c in g.cols.conditions(self.width, dense=True)]
        for grid in self.across:
            conditions += grid.rows.conditions(self.height, dense=True) + grid.cols.conditions(self.width, dense=False)
        vectorised = code.select(code.all(conditions), cols, 0) if conditions else cols
        line = HOST_CACHE_LINE * 8 // self.dst.dtype.bits
        if self.may_stream and self.straight and not (isinstance(cols, int) and cols < _STREAMED_LINES * line):
            self._streamed(vectorised, line)
            return
        if not self.across:
            with code.loop(0, rows) as row:
                self._row(row.index, vectorised)
            return
        block_rows, block_cols = code.round_down(rows, self.height), code.round_down(vectorised, self.width)
        with code.loop(0, block_rows, self.height) as row, code.loop(0, block_cols, self.width) as col:
            blocks = {g: g.load_across(row.index, col.index, self.height, self.width) for g in self.across}
            for k in range(self.height):
                self._vector(code.add(row.index, k), col.index, self.width, {g: v[k] for g, v in blocks.items()})
        if (block_rows, block_cols) != (rows, cols):
            with code.loop(code.select(code.compare("eq", block_cols, cols), block_rows, 0), rows) as row:
                self._span(row.index, code.select(code.compare("slt", row.index, block_rows), block_cols, 0), cols, 1)

    def _streamed(self, vectorised: Int, line: int) -> None:
        """A cache line at a time, and then the ends of the row, whose lines have been fetched meanwhile.

        A line must not get both kinds of store, and streaming only a part of one is slow.
        """
        code, cols, dst, size = self.code, self.cols, self.dst, self.dst.dtype.bits // 8
        piece = _PIECE // size
        wanted = code.all(
            [code.parameter("i1", code.hints.streams), code.compare("sge", vectorised, _STREAMED_LINES * line)]
        )
        aligns = code.op(f"or i1 {wanted}, {code.compare('sge', vectorised, _ALIGNED_LINES * line)}")
        with code.loop(0, self.rows) as row:
            self._start_row(row.index, streamed=True)
            first = code.as_word("ptr", dst.address(row.index, 0))
            gap, odd = code.divmod(code.divmod(code.sub(0, first), HOST_CACHE_LINE)[1], size)
            streams = code.all([wanted, code.compare("eq", odd, 0), *self._clear_of_sources(row.index, first)])
            head = code.select(code.all([aligns, code.compare("eq", odd, 0)]), gap, 0)
            end = code.add(head, code.round_down(code.sub(vectorised, head), line))
            for has_end, col_at in ((code.compare("sgt", head, 0), 0), (code.compare("slt", end, cols), end)):
                with code.when(has_end):
                    code.prefetch(dst.address(row.index, col_at))
            done: Int = head
            for width in [self.width] * (self.width > line) + [line]:
                start, done = done, code.add(head, code.round_down(code.sub(vectorised, head), width))
                with code.loop(start, done, width) as col:
                    self._stream_if(streams, row.index, col.index, width)
            with code.loop(code.select(code.compare("eq", head, 0), 1, 0), 2) as side:
                is_head = code.compare("eq", side.index, 0)
                start, stop = code.select(is_head, 0, end), code.select(is_head, head, cols)
                middle = code.add(start, code.round_down(code.sub(code.minimum(stop, vectorised), start), piece))
                self._span(row.index, self._span(row.index, start, middle, piece), stop, 1)

    def _clear_of_sources(self, row: Int, first: Int) -> Iterator[str]:
        """Conditions for a long formula's row not to start just past a source's, counted within their pages.

        There each load seems to the processor to depend on the latest streamed store, and waits for all its arithmetic.
        Arrays that are allocated one after the other often lie so.
        """
        code = self.code
        for grid in self.sources.values() if self.is_long else ():
            if grid.dense and grid.dtype.bits == self.dst.dtype.bits:
                distance = code.sub(first, code.add(code.as_word("ptr", grid.address(row, 0)), 1))
                yield code.compare("uge", code.op(f"and i64 {distance}, {HOST_PAGE - 1}"), _ALIASED)

    def _stream_if(self, condition: str, row: Int, col: Int, width: int) -> None:
        code, dst = self.code, self.dst
        value, kind = self._value(row, col, width, {}), vector_type(dst.dtype, width)
        alignment = min(width * dst.dtype.bits // 8, HOST_CACHE_LINE)
        streamed = f"store {kind} {value}, ptr {dst.address(row, col)}, align {alignment}, !nontemporal !0"
        code.either(condition, lambda: code.do(streamed), lambda: dst.store(row, col, width, True, value))

    def _start_row(self, row: Int, streamed: bool = False) -> None:
        """A streamed destination is never read, so a prefetch there would only cost a walk of the page tables."""
        for grid in self._per_row:  # no pass would move these out of the inner loops
            self._row_values[grid] = value = grid.load(row, 0, 1, False)
            formulas.splat(self.code, value, grid.dtype, self.width)
        for grid in self.grids:
            self.code.offset(grid.pointer, grid.rows.offset(row), grid.kind)
            if streamed and grid is self.dst:
                continue
            if grid.ahead and grid.dense and not grid.cols.sizes:  # a row that is not aligned has one more line
                grid.prefetch(grid.address(row, self.code.sub(self.cols, 1)), 1)

    def _row(self, row: Int, vectorised: Int) -> None:
        self._start_row(row)
        done: Int = 0
        for width in [self.width] + [_GATHERED] * (self.width > _GATHERED):
            if width > 1:
                done = self._span(row, done, self.code.round_down(vectorised, width), width)
        self._span(row, done, self.cols, 1)

    def _span(self, row: Int, start: Int, stop: Int, width: int) -> Int:
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= 2 * width:
            for col in range(start, stop, width):
                self._vector(row, col, width, {})
        elif start != stop:
            with self.code.loop(start, stop, width) as loop:
                self._vector(row, loop.index, width, {})
        return stop

    def _vector(self, row: Int, col: Int, width: int, loaded: dict[Grid, str]) -> None:
        self.dst.store(row, col, width, self.dst.dense, self._value(row, col, width, loaded))

    def _value(self, row: Int, col: Int, width: int, loaded: dict[Grid, str]) -> str:
        def leaf(node: Formula) -> str:
            if node.op == "load":
                if (grid := self.sources[node]) in self._row_values:
                    return formulas.splat(self.code, self._row_values[grid], grid.dtype, width)
                return loaded.get(grid) or grid.load(row, col, width, grid.dense)
            along = (node.op == "col") != self.transposed
            return self.code.position(col if along else row, width, along)

        order = LaneOrder(self.code, width, [grid.dtype for grid in self.grids if not grid.cols.repeats])
        value = formulas.emit(self.code, self.formula, width, leaf, self.code.uniform, order)
        return order.restored(value, self.dst.dtype)
