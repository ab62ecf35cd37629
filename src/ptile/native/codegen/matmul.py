"""A `Matmul` as copies that widen and pack its operands, and a product of the packed forms."""

from typing import NamedTuple

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, ceil_div, ceil_to, same
from ptile.ir.formulas import Formula, const, load
from ptile.ir.steps import Map, Matmul, Step
from ptile.machine.dtypes import DType, i8, i16, i32, u8, u32, unsigned
from ptile.machine.layouts import round_up
from ptile.native.codegen.products import EXCESS, PANEL, SHORT, Product, ThinProduct, has_excess, suits_thin_product
from ptile.native.cpu import Cpu
from ptile.runtime.buffers import HOST_CACHE_LINE

TEMP = "temp"  # the space of the engine's own working memory
_CROWDED = 2048  # bytes
_LEFT, _RIGHT = "packed left", "packed right"  # spaces whose addresses are set for each product


class JoinedMatmul(Matmul):
    """The product of a chain, which adds to its `start` only if it `accumulates`.

    It may be far shallower than `most` says, so both operands are packed in panels, and take room by their true depth.
    """

    accumulates: Value


class Packing(NamedTuple):
    """The copying of an operand into the layout that the product wants. The steps fill `size` bytes of `space`. There
    is room for the `most` that this can be at `home` in the working memory.
    """

    space: str
    home: int
    size: Value
    most: int
    steps: list[Map]


def _narrow_type(step: Matmul, cpu: Cpu) -> DType | None:
    """The type, if any, of which the processor multiplies several pairs at once and adds them to an i32."""
    if step.dst.dtype is not i32 or step.a.op != "convert" or step.b.op != "convert":
        return None
    sources = {step.a.args[0].dtype, step.b.args[0].dtype}
    if cpu.is_x86:
        if sources == {i8} and cpu.has_vnni:
            return i8
        return i16 if sources <= {i8, u8, i16} else None
    return i8 if sources == {i8} and cpu.has("dotprod") else None


class MatmulPlan:
    """The steps into which one `Matmul` is divided.

    `before` runs first and `after` last. Between them come either `packings` and `product`, or else `thin`.

    `size` is the working memory that they need.
    """

    def __init__(self, step: Matmul, cpu: Cpu) -> None:
        self.step, self.size = step, 0
        dst, dtype, (most_rows, most_depth, most_cols) = step.dst, step.dst.dtype, step.most
        self._width = round_up(most_cols, PANEL)
        form = (dst.rows.strides, dst.rows.start, dst.cols.strides[0], dst.cols.sizes, dst.cols.start)
        shares_a_buffer = any(a.space == dst.space for formula in (step.a, step.b) for a in formula.loads())
        c = dst
        if shares_a_buffer or not same(form, ((PANEL,), 0, 1, (PANEL,), 0)):
            c = self._panels(TEMP, self._take(most_rows * self._width, dtype), dst.rows.count, most_rows)
        start = step.start
        in_place = start is not None and start.op == "load" and _same_place(start.data, c)
        self.before: list[Step] = [] if start is None or in_place else [Map(c, start)]
        self.after: list[Step] = [] if c is dst else [Map(dst, load(c))]

        narrow = _narrow_type(step, cpu)
        group, size = 32 // narrow.bits if narrow else 1, dtype.bits // 8
        depth, most_words = ceil_div(step.depth, group), round_up(ceil_div(most_depth, group), PANEL)
        lines = most_rows + SHORT, self._width  # the last block may read rows that it does not use
        pitch: Value
        # Rows or panels whose distance is a large power of two would compete for the same sets of the caches.
        if isinstance(step, JoinedMatmul):
            pitch, widest, accumulates = ceil_to(depth, PANEL) | PANEL, most_words | PANEL, step.accumulates
            a = Access(_LEFT, dtype, 0, Axis(dst.rows.count, (PANEL,)), Axis(depth, (1, most_rows * PANEL), (PANEL,)))
        else:
            pitch = widest = most_words + PANEL * (most_words * size % _CROWDED == 0)
            a, accumulates = (
                Access(_LEFT, dtype, 0, Axis(dst.rows.count, (pitch,)), Axis(depth, (1,))),
                start is not None,
            )
        b = self._panels(_RIGHT, 0, depth, pitch)
        left, right = self._grouped(a, b, narrow, cpu) if narrow else ([Map(a, step.a)], [Map(b, step.b)])
        self.packings = [
            Packing(space, self._take(n * widest, dtype), pitch * (n * size), widest * n * size, steps)
            for space, n, steps in zip((_LEFT, _RIGHT), lines, (left, right))
        ]
        self.product = Product(c, a, b, depth, accumulates, group, (most_rows, most_words))

        row = Access(TEMP, dtype, self._take(most_depth, dtype), Axis(dst.rows.count, (0,)), Axis(step.depth, (1,)))
        thin = [Map(row, step.a), ThinProduct(c, row, step.b, step.depth, accumulates)]
        self.thin: list[Step] = thin if suits_thin_product(step.b) else []

    def _take(self, count: int, dtype: DType) -> int:
        start, self.size = self.size, self.size + round_up(count * dtype.bits // 8, HOST_CACHE_LINE)
        return start

    def _panels(self, space: str, base: int, rows: Value, most: Value) -> Access:
        cols = Axis(self.step.dst.cols.count, (1, most * PANEL), (PANEL,))
        return Access(space, self.step.dst.dtype, base, Axis(rows, (PANEL,)), cols)

    def _grouped(self, a: Access, b: Access, narrow: DType, cpu: Cpu) -> tuple[list[Map], list[Map]]:
        """Packs neighbours along K into words. Zeros fill up the last words of `b`, so those of `a` may be anything."""
        step, group = self.step, 32 // narrow.bits
        depth, cols = step.depth, b.cols.count
        along = Axis(depth, (1, *(n * group for n in a.cols.strides[1:])), tuple(n * group for n in a.cols.sizes))
        left = Access(_LEFT, narrow, 0, Axis(a.rows.count, (a.rows.strides[0] * group,)), along)
        base = self._take(round_up(step.most[1], group) * self._width, narrow)
        plain = Access(TEMP, narrow, base, Axis(depth, (self._width,)), Axis(cols, (1,)))
        right = [Map(plain, step.b.args[0].convert(narrow))]
        if not same(spare := ceil_to(depth, group) - depth, 0):
            right.append(Map(plain.window(depth, 0, spare, cols), const(0, narrow)))
        parts = (load(plain.every_row(k, group, b.rows.count)).bitcast(unsigned(narrow.bits)) for k in range(group))
        word: Formula = next(parts).convert(u32)
        for k, part in enumerate(parts, 1):
            word = word | part.convert(u32) << k * narrow.bits
        factor = step.a.args[0].convert(narrow)
        return [Map(left, factor ^ EXCESS if has_excess(cpu, group) else factor)], [*right, Map(b, word.bitcast(i32))]


def _same_place(a: Access, b: Access) -> bool:
    return a.space == b.space and same(a.base, b.base) and a.same_elements(b)
