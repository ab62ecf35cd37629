"""The routines that multiply. Each sum runs over K in order, so all of them give the same bits."""

from contextlib import nullcontext

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Expr, Value, negate, same
from ptile.ir.formulas import Formula
from ptile.ir.steps import Step
from ptile.machine.dtypes import DType
from ptile.native.codegen import formulas
from ptile.native.codegen.llvm import Int, vector_type
from ptile.native.codegen.routine import Grid, Routine
from ptile.native.cpu import Cpu
from ptile.runtime.buffers import HOST_CACHE_LINE, HOST_PAGE

PANEL = 16  # columns: the width of an accumulator's fractals, so that it needs no repacking
SHORT = 4  # the rows of the block that takes what the tall ones leave; fewer would wait on their own sums
EXCESS = 128
_DEEP = 256  # a block of this depth prefetches the next block's rows of `a`. For shallow ones that proved slower
_SHALLOW = 32  # up to this depth, short blocks proved 5% quicker than tall ones with AVX2
_STREAMS, _CHUNK = 4, 64 << 10  # memory gives one core most where it reads a few runs at once, each of some pages
_THIN_DEPTH = 8  # rows of `b` that a thin product reads side by side
_PAIR_SUMS = {16: "llvm.x86.sse2.pmadd.wd", 32: "llvm.x86.avx2.pmadd.wd", 64: "llvm.x86.avx512.pmaddw.d.512"}


class Product(Step):
    """A product of packed operands: `c = a @ b` or `c += a @ b`, where `a` may be row-major and the rest is in panels.

    An element of `a` or `b` is a word of `group` narrower integers, which are neighbours along K.
    """

    c: Access
    a: Access
    b: Access
    depth: Value
    accumulates: Value
    group: int
    most: tuple[int, int]  # rows and depth


class ThinProduct(Step):
    """A `Product` of at most one row. Each element of `b` is used once, so it is read where it lies."""

    c: Access
    a: Access
    b: Formula
    depth: Value
    accumulates: Value


def has_excess(cpu: Cpu, group: int) -> bool:
    """Whether each byte of `a` is packed with `EXCESS` added, because VNNI takes its first factor to be unsigned.

    The sums then start lower by that many times their column of `b`. They wrap, so the result is exact.
    """
    return cpu.is_x86 and group == 4


def _truth(code: Routine, value: Value) -> str:
    return code.parameter("i1", value) if isinstance(value, Expr) else str(value).lower()


def _multiply_add(code: Routine, dtype: DType, width: int, x: str, y: str, total: str, group: int = 1) -> str:
    kind = vector_type(dtype, width)
    if dtype.is_float:
        return code.call(f"llvm.fmuladd.v{width}f{dtype.bits}", kind, (kind, x), (kind, y), (kind, total))
    if group == 1:
        return code.op(f"add {kind} {code.op(f'mul {kind} {x}, {y}')}, {total}")
    narrow = f"<{width * group} x i{32 // group}>"
    factors = [(narrow, code.op(f"bitcast {kind} {value} to {narrow}")) for value in (x, y)]
    if not code.cpu.is_x86:
        return code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", kind, (kind, total), *factors)
    if has_excess(code.cpu, group):
        return code.call(f"llvm.x86.avx512.vpdpbusd.{width * 32}", kind, (kind, total), *factors)
    return code.op(
        f"add {kind} {total}, {code.call(_PAIR_SUMS[width * 4], kind, *factors)}"
    )  # with VNNI, one instruction


class ProductWriter:
    """Writes the routine of a `Product`. A block of sums stays in registers for the whole depth: 6x16 with AVX2 and
    NEON, and 12x32 with AVX-512.
    """

    def __init__(self, code: Routine, step: Product) -> None:
        self.code, self.step, self.dtype = code, step, step.c.dtype
        code.own_prefetch = True
        self.a, self.b, self.c = (Grid(code, access) for access in (step.a, step.b, step.c))
        (self.rows, self.cols), self.depth = map(code.integer, step.c.shape), code.integer(step.depth)
        self.accumulates = _truth(code, step.accumulates)
        self.lanes = min(PANEL, code.cpu.vector_bytes * 8 // self.dtype.bits)
        self.kind = vector_type(self.dtype, self.lanes)
        self.panels = 2 if self.lanes == PANEL and not (isinstance(self.cols, int) and self.cols <= PANEL) else 1
        per_row = self.panels * PANEL // self.lanes
        self.unroll = 4 if self.dtype.is_float else 2  # with more, sums of integers are reordered and spill
        self.tall = max(1, min(12, (code.cpu.registers - per_row - 2) // per_row))
        if code.cpu.vector_bytes == 32 and self.dtype.is_float and step.most[1] <= _SHALLOW:
            self.tall = min(self.tall, SHORT)

    def write(self) -> None:
        code, rows, tall, short = self.code, self.rows, self.tall, min(self.tall, SHORT)
        stop = code.round_down(rows, tall)
        if tall % short == 2:  # two short blocks do better than a tall one and a short one that is half empty
            left = code.sub(rows, stop)
            if isinstance(left, int) and isinstance(stop, int):
                stop -= tall * (left in (1, 2) and stop > 0)
            else:
                swaps = code.all([code.compare("ult", code.sub(left, 1), 2), code.compare("sgt", stop, 0)])
                stop = code.select(swaps, code.sub(stop, tall), stop)
        exact = isinstance(rows, int) and isinstance(stop, int) and (rows - stop) % short == 0
        last = code.round_down(code.sub(self.cols, 1), PANEL)
        with code.loop(0, self.cols, self.panels * PANEL) as col:
            # An odd panel at the end is computed twice, which takes less code than a block of its own.
            panels = [col.index, *(code.minimum(code.add(col.index, PANEL), last) for _ in range(self.panels - 1))]
            parts = [(panel, lane) for panel in panels for lane in range(0, PANEL, self.lanes)]
            excess = self._excess(parts) if has_excess(code.cpu, self.step.group) else []
            for start, end, height, whole in ((0, stop, tall, True), (stop, rows, short, exact)):
                if start != end:
                    with code.loop(start, end, height) as row:
                        self._block(row.index, parts, height, whole, excess)

    def _excess(self, parts: list[tuple[Int, int]]) -> list[str]:
        """What a row of `a` that is all zeros would add to each vector of sums."""
        code, kind = self.code, self.kind
        zeros = formulas.constant(int.from_bytes([EXCESS] * 4, signed=True), self.dtype)
        with code.loop(0, self.depth, 1, [(kind, "zeroinitializer")] * len(parts)) as k:
            for (col, lane), total in zip(parts, k.values):
                y = code.once(f"load {kind}, ptr {code.offset(self.b.address(k.index, col), lane, 'i32')}, align 1")
                k.next.append(_multiply_add(code, self.dtype, self.lanes, zeros, y, total, self.step.group))
        return k.values

    def _block(self, row: Int, parts: list[tuple[Int, int]], height: int, whole: bool, excess: list[str]) -> None:
        """`parts` has the panel's first column, and the first lane there, of each vector of a row."""
        code, kind, element, last_panel = self.code, self.kind, self.c.kind, parts[-1][0]
        spare = code.sub(code.sub(self.rows, row), 1)
        places = [
            code.offset(code.offset(self.c.address(row, col), code.mul(line, PANEL), element), lane, element)
            for line in (k if whole else code.minimum(k, spare) for k in range(height))
            for col, lane in parts
        ]
        starts = self._starts(places)
        if excess:
            starts = [code.op(f"sub {kind} {start}, {more}") for start, more in zip(starts, excess * height)]
        left, rights = (
            self.a.address(row, 0),
            [code.offset(self.b.address(0, col), lane, element) for col, lane in parts],
        )
        coming = self._look_ahead(row, last_panel, left) if height == self.tall else []
        totals, unrolled = starts, code.round_down(self.depth, self.unroll) if height == self.tall else 0
        for start, stop, count in ((0, unrolled, self.unroll), (unrolled, self.depth, 1)):
            if start != stop:
                with code.loop(start, stop, count, [(kind, total) for total in totals]) as k:
                    k.next = k.values
                    for turn in range(count):
                        k.next = self._deeper(k.next, left, rights, k.index, turn)
                        if code.cpu.registers == 32:  # or LLVM loads several rows of `b` at once, and spills sums
                            code.do('call void asm sideeffect "", "~{memory}"()')
                    for first, pace in coming * (count > 1):
                        for line in range(0, count * pace, HOST_CACHE_LINE):
                            code.prefetch(code.offset(code.offset(first, code.mul(k.index, pace)), line))
                totals = k.values

        def store(masked: bool) -> None:
            # From the bottom up, so that the last valid row replaces those past it, which were given its address.
            for place, total, (col, lane) in reversed(list(zip(places, totals, parts * height))):
                value = self._valid_part(place, total, code.add(col, lane)) if masked else total
                code.do(f"store {kind} {value}, ptr {place}, align 1")

        if isinstance(self.cols, int) and self.cols % PANEL == 0:
            store(False)
        else:  # masked stores are very slow on some processors
            is_full = code.compare("sle", code.add(last_panel, PANEL), self.cols)
            code.either(is_full, lambda: store(False), lambda: store(True))

    def _starts(self, places: list[str]) -> list[str]:
        code, before = self.code, self.code.block
        if self.accumulates == "false":
            return ["zeroinitializer"] * len(places)
        with nullcontext() if self.accumulates == "true" else code.when(self.accumulates):
            sums, inside = [code.once(f"load {self.kind}, ptr {place}, align 1") for place in places], code.block
        if inside == before:
            return sums
        return [code.once(f"phi {self.kind} [zeroinitializer, %{before}], [{total}, %{inside}]") for total in sums]

    def _look_ahead(self, row: Int, col: Int, left: str) -> list[tuple[str, int]]:
        """What a tall block prefetches: runs of memory, each with its bytes for a step along the depth.

        They are rows of `a`, and its share of the next panels of `b`. Operands that were packed long ago have left
        the cache, so beside the last panel come those of the next product. Prefetching a share all at once would hold
        up the block's own loads.
        """
        code, a, b, size = self.code, self.a, self.b, self.dtype.bits // 8
        if not (a.ahead and b.ahead):
            return []
        is_last = code.compare("sge", code.add(col, PANEL), self.cols)
        following = code.select(is_last, code.offset(b.pointer, b.ahead), b.address(0, code.add(col, PANEL)), "ptr")
        most_rows, most_depth = self.step.most
        blocks = max(most_rows // self.tall, 1)

        def share(first: str, lines: int) -> tuple[str, int]:
            pace = -(-lines * size // blocks)
            return code.offset(first, code.mul(code.divmod(row, self.tall)[0], code.mul(self.depth, pace))), pace

        if a.cols.sizes:  # in panels, a block's rows are not one run
            return [share(code.offset(a.pointer, a.ahead), most_rows), share(following, self.panels * PANEL)]
        below = code.mul(a.rows.strides[0], self.tall * size * (most_depth >= _DEEP))
        rows = code.offset(left, code.select(is_last, a.ahead, below)), self.tall * size
        return [rows, share(following, self.panels * PANEL)]

    def _deeper(self, totals: list[str], left: str, rights: list[str], k: Int, turn: int) -> list[str]:
        """The sums after step `k + turn` along the depth."""
        code, dtype, lanes = self.code, self.dtype, self.lanes

        def load(pointer: str, index: Int, constant: Int, width: int) -> str:
            address = code.offset(code.offset(pointer, index, self.c.kind), constant, self.c.kind)
            return code.once(f"load {vector_type(dtype, width)}, ptr {address}, align 1")

        ys, sums = [load(right, code.mul(k, PANEL), turn * PANEL, lanes) for right in rights], []
        along = self.a.cols.offset(k)  # the turns from there stay in one panel
        for line in range(len(totals) // len(ys)):
            x = formulas.splat(
                code, load(left, along, code.add(code.mul(line, self.a.rows.strides[0]), turn), 1), dtype, lanes
            )
            pairs = zip(ys, totals[line * len(ys) :])
            sums += [_multiply_add(code, dtype, lanes, x, y, total, self.step.group) for y, total in pairs]
        return sums

    def _valid_part(self, place: str, total: str, col: Int) -> str:
        """A last, narrower panel keeps its other columns."""
        code, lanes, kind = self.code, self.lanes, self.kind
        limit = code.position(self.cols, lanes, False)
        valid = code.op(f"icmp slt <{lanes} x i32> {code.position(col, lanes, True)}, {limit}")
        return code.op(
            f"select <{lanes} x i1> {valid}, {kind} {total}, {kind} {code.once(f'load {kind}, ptr {place}, align 1')}"
        )


def _in_runs(axis: Axis, length: int) -> bool:
    return not axis.sizes or same((axis.sizes[0] % length, axis.start % length), (0, 0))


def _runs_along_rows(b: Access) -> bool:
    return same(b.cols.strides[0], 1) and _in_runs(b.cols, PANEL)


def suits_thin_product(b: Formula) -> bool:
    leaves = [node for node in b.nodes if node.op in ("load", "row", "col")]
    if [node.op for node in leaves] != ["load"] or not 8 <= leaves[0].dtype.bits <= 32:
        return False
    access: Access = leaves[0].data
    down = same(access.rows.strides[0], 1) and _in_runs(access.rows, 128 // access.dtype.bits) and not access.cols.sizes
    return down or _runs_along_rows(access)


class ThinProductWriter:
    """Writes the routine of a `ThinProduct`, which reads `b` in the order of its memory. Down the columns, it
    transposes small blocks in registers.
    """

    def __init__(self, code: Routine, step: ThinProduct) -> None:
        (access,) = step.b.loads()
        self.code, self.step, self.dtype, self.along_rows = code, step, step.c.dtype, _runs_along_rows(access)
        code.own_prefetch = True
        self.formula = code.prepared(step.b)
        self.a, self.b, self.c = (Grid(code, each) for each in (step.a, access, step.c))
        (self.rows, self.cols), self.depth = map(code.integer, step.c.shape), code.integer(step.depth)

    def write(self) -> None:
        code, cols, depth = self.code, self.cols, self.depth
        with code.when(code.compare("sgt", self.rows, 0)):
            whole = code.round_down(cols, PANEL)
            with code.when(_truth(code, negate(self.step.accumulates))):
                for at, width in code.loops((0, whole, PANEL), (whole, cols, 1)):
                    self.c.store(0, at, width, True, "zeroinitializer")
            done_depth, done_cols = self._by_rows(whole) if self.along_rows else self._by_columns(whole)
            if (done_depth, done_cols) != (depth, cols):
                with code.loop(code.select(code.compare("eq", done_depth, depth), done_cols, 0), cols) as col:
                    first = code.select(code.compare("slt", col.index, done_cols), done_depth, 0)
                    total = self.c.load(0, col.index, 1, True)
                    with code.loop(first, depth, 1, [(vector_type(self.dtype, 1), total)]) as k:
                        k.next = [self._add(k.values[0], k.index, self.b.load(k.index, col.index, 1, True), 1)]
                    self.c.store(0, col.index, 1, True, k.values[0])

    def _factor(self, k: Int, width: int) -> str:
        address = self.a.address(0, k)
        x = self.code.op(f"load {vector_type(self.dtype, 1)}, ptr {address}, align 1")  # nothing here writes `a`
        return formulas.splat(self.code, x, self.dtype, width)

    def _add(self, total: str, k: Int, loaded: str, width: int) -> str:
        y = formulas.emit(self.code, self.formula, width, lambda _: loaded, self.code.uniform)
        return _multiply_add(self.code, self.dtype, width, self._factor(k, width), y, total)

    def _prefetch(self, first: str, position: Int, count: int, lines: int) -> None:
        """For a turn that reads `count` elements at `position` in each of the `lines` that start at `first`.

        If the lines follow one another, the next chunk of memory is prefetched as a few runs, side by side.
        """
        code, b, size = self.code, self.b, self.b.dtype.bits // 8
        if not b.ahead or b.cols.sizes or b.rows.sizes:
            return
        length, pitch = (self.cols, b.rows.strides[0]) if self.along_rows else (self.depth, b.cols.strides[0])
        adjoin, pitch = code.compare("eq", length, pitch), code.mul(pitch, size)
        sharing = max(HOST_CACHE_LINE // (count * size), 1)  # the turns that read one cache line
        small = code.compare("sle", code.mul(self.cols, self.depth), code.cpu.most_prefetched // size)
        apart = code.add(code.select(small, b.ahead, code.mul(pitch, lines)), code.mul(position, size))
        apart = code.add(apart, code.mul(code.divmod(code.divmod(position, count)[0], sharing)[1], pitch))
        turns, step = lines // sharing, code.mul(pitch, sharing)
        streams, here = min(turns, _STREAMS), code.as_word("ptr", first)
        within = code.divmod(code.add(here, code.mul(position, size * lines)), _CHUNK)[1]
        along = code.add(code.sub(code.mul(position, size * lines), within), code.divmod(within, streams)[0])
        start = code.offset(first, code.select(adjoin, code.add(along, _CHUNK), apart))
        across, down = (
            code.select(adjoin, _CHUNK // streams, step),
            code.select(adjoin, HOST_CACHE_LINE, code.mul(step, streams)),
        )
        for k in range(turns):
            code.prefetch(code.offset(code.offset(start, code.mul(across, k % streams)), code.mul(down, k // streams)))

    def _by_rows(self, cols: Int) -> tuple[Int, Int]:
        code, whole = self.code, self.code.round_down(self.depth, _THIN_DEPTH)
        # The hardware does better alone on pieces of rows that lie apart, and are longer than a page.
        is_short = code.compare("slt", self.cols, HOST_PAGE * 8 // self.b.dtype.bits)
        wants_help = code.op(f"or i1 {is_short}, {code.compare('eq', self.cols, self.b.rows.strides[0])}")
        for k, height in code.loops((0, whole, _THIN_DEPTH), (whole, self.depth, 1)):
            lines = [code.add(k, line) for line in range(height)]
            for line in lines:  # no pass would move these out of the inner loop
                self._factor(line, PANEL), self.b.address(line, 0)
            with code.loop(0, cols, PANEL) as col:
                total = self.c.load(0, col.index, PANEL, True)
                if height > 1 and self.b.ahead:
                    with code.when(wants_help):
                        self._prefetch(self.b.address(k, 0), col.index, PANEL, height)
                for line in lines:
                    total = self._add(total, line, self.b.load(line, col.index, PANEL, True), PANEL)
                self.c.store(0, col.index, PANEL, True, total)
        return self.depth, cols

    def _by_columns(self, cols: Int) -> tuple[Int, Int]:
        code, height = self.code, 128 // self.b.dtype.bits
        width = min(PANEL, code.cpu.vector_bytes // 16 * height)
        whole = code.round_down(self.depth, height)
        with code.loop(0, cols, PANEL) as col:
            parts = [code.add(col.index, lane) for lane in range(0, PANEL, width)]
            starts = [(vector_type(self.dtype, width), self.c.load(0, part, width, True)) for part in parts]
            with code.loop(0, whole, height, starts) as k:
                self._prefetch(self.b.address(0, col.index), k.index, height, PANEL)
                for part, total in zip(parts, k.values):
                    for line, loaded in enumerate(self.b.load_across(k.index, part, height, width)):
                        total = self._add(total, code.add(k.index, line), loaded, width)
                    k.next.append(total)
            for part, total in zip(parts, k.values):
                self.c.store(0, part, width, True, total)
        return whole, cols
