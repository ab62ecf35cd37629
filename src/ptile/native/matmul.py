"""A `Matmul` as copies that widen and pack its operands, and a register-blocked product of the packed forms."""

from dataclasses import dataclass

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, same
from ptile.ir.lanes import load
from ptile.ir.steps import Map, Matmul, Step
from ptile.machine.layouts import round_up
from ptile.native import formulas
from ptile.native.routine import Grid, Routine
from ptile.native.text import Int, vector_type

TEMP = "temp"  # the space of the engine's own working memory
PANEL = 16  # columns: the width of an accumulator's fractals, so that it needs no repacking


@dataclass(frozen=True, eq=False)
class Product(Step):
    """`c = a @ b`, or `c += a @ b`, where `a` is row-major and the other two are in panels."""

    c: Access
    a: Access
    b: Access
    depth: Value
    accumulates: bool


def split(step: Matmul) -> tuple[list[Step], int]:
    """The steps, and the bytes of working memory that they need."""
    dst, dtype = step.dst, step.dst.dtype
    (rows, cols), size = dst.shape, dtype.bits // 8
    most_rows, most_depth, most_cols = step.most
    pitch, width = round_up(most_depth, PANEL), round_up(most_cols, PANEL)

    def panels(base: int, count: Value, most: int) -> Access:
        return Access(TEMP, dtype, base, Axis(count, (PANEL,)), Axis(cols, (1, most * PANEL), (PANEL,)))

    a = Access(TEMP, dtype, 0, Axis(rows, (pitch,)), Axis(step.depth, (1,)))
    b = panels(used := most_rows * pitch * size, step.depth, most_depth)
    used += most_depth * width * size
    form = (dst.rows.strides, dst.rows.start, dst.cols.strides[0], dst.cols.sizes, dst.cols.start)
    c = dst
    if not same(form, ((PANEL,), 0, 1, (PANEL,), 0)):
        c = panels(used, rows, most_rows)
        used += most_rows * width * size

    steps: list[Step] = [Map(a, step.a), Map(b, step.b)]
    if step.start is not None and not (step.start.op == "load" and _identical(step.start.data, c)):
        steps.append(Map(c, step.start))
    steps.append(Product(c, a, b, step.depth, step.start is not None))
    return (steps if c is dst else [*steps, Map(dst, load(c))]), used


def _identical(a: Access, b: Access) -> bool:
    return a.space == b.space and same(a.base, b.base) and a.same_elements(b)


def write_product(code: Routine, step: Product) -> None:
    a, b, c = (Grid(code, access) for access in (step.a, step.b, step.c))
    (rows, cols), depth = map(code.integer, step.c.shape), code.integer(step.depth)
    dtype, kind = c.dtype, vector_type(c.dtype, PANEL)
    per_row = -(-PANEL * dtype.bits // (8 * code.cpu.vector_bytes))  # registers
    tallest = max(1, min(14, (code.cpu.registers - per_row - 2) // per_row))

    def multiply_add(x: str, y: str, total: str) -> str:
        if dtype.is_float:
            return code.call(f"llvm.fmuladd.v{PANEL}f{dtype.bits}", kind, (kind, x), (kind, y), (kind, total))
        return code.op(f"add {kind} {code.op(f'mul {kind} {x}, {y}')}, {total}")

    def block(row: Int, col: Int, height: int) -> None:
        first = c.address(row, col)
        addresses = [code.offset(first, k * PANEL, c.kind) for k in range(height)]
        starts = [
            code.once(f"load {kind}, ptr {p}, align 1") if step.accumulates else "zeroinitializer" for p in addresses
        ]
        left, right = a.address(row, 0), b.address(0, col)
        with code.loop(0, depth, 1, [(kind, start) for start in starts]) as k:
            y = code.once(f"load {kind}, ptr {code.offset(right, code.mul(k.index, PANEL), b.kind)}, align 64")
            for line, total in enumerate(k.values):
                address = code.offset(code.offset(left, k.index, a.kind), code.mul(line, a.rows.strides[0]), a.kind)
                x = code.once(f"load {vector_type(dtype, 1)}, ptr {address}, align 1")
                k.next.append(multiply_add(formulas.splat(code, x, dtype, PANEL), y, total))
        for address, total in zip(addresses, k.values):
            if not isinstance(cols, int) or cols % PANEL:  # a last, narrower panel keeps its other columns
                limit = code.position(cols, PANEL, False)
                valid = code.op(f"icmp slt <{PANEL} x i32> {code.position(col, PANEL, True)}, {limit}")
                old = code.once(f"load {kind}, ptr {address}, align 1")
                total = code.op(f"select <{PANEL} x i1> {valid}, {kind} {total}, {kind} {old}")
            code.do(f"store {kind} {total}, ptr {address}, align 1")

    heights = [tallest, rows % tallest] if isinstance(rows, int) else [tallest, *(h for h in (4, 2, 1) if h < tallest)]
    done: Int = 0
    for height in filter(None, heights):
        stop = code.add(done, code.round_down(code.sub(rows, done), height))
        if stop != done:
            with code.loop(done, stop, height) as row, code.loop(0, cols, PANEL) as col:
                block(row.index, col.index, height)
        done = stop
