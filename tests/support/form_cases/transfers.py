"""Transfers between global memory and `Vec` tiles, views of tiles, and printing."""

import contextlib
import io

import numpy as np

import ptile as pt
from tests.support.common import assert_same, refused
from tests.support.form_cases.cases import (
    A5,
    ALL,
    ENGINES,
    MemoryOperand,
    case,
    numbers,
    out,
    scene,
    tile,
)

a, b = numbers(), numbers(seed=1)
NZ = {"blayout": "ColMajor", "slayout": "RowMajor"}

case("tload", out(a), MemoryOperand(a))
case("tprefetch", out(a[:, :64]), MemoryOperand(a[:, :64].copy()))
case("tprefetch_async", MemoryOperand(a))
case("tprefetch_async", MemoryOperand(a), MemoryOperand(b))
case("tstore", MemoryOperand(b, a), a)
case("tstore", MemoryOperand(b, a + b), a, atomic="AtomicAdd")
case("tmov", out(a), a)
case("textract", out(a[2:, 8:40]), a, 2, 8)
inserted = b.copy()
inserted[1:4, 16:40] = a[:3, :24]
case("tinsert", tile(b, inserted), a[:3, :24], 1, 16)
x = numbers(np.float16, (40, 64))
case("textract-2", out(x[3:19, :32], **NZ), out(x[20:36, 32:], **NZ), x, 3, 0, 20, 32, engines=ENGINES)
x, around = numbers(np.float16, (16, 64)), numbers(np.float16, (32, 128), seed=1)
inserted = around.copy()
inserted[16:, 32:96] = x
for mode in ("SPLIT2", "SPLIT4"):
    case("tinsert", tile(around, inserted, loc="Mat"), tile(x, **NZ), 16, 32, mode=mode, on=A5)

# Lookups. The last three indices of each kind lie outside the table.
table, values = numbers(shape=(10, 24)), numbers(shape=(8, 24), seed=1)
for coalesce, lines, indices, data in (
    ("Row", table, np.int32([[9, 0, 4, 4, 7, 10, 23, -1]]), values),
    ("Elem", table.reshape(-1, 1), np.int32([[239, 0, 30, 30, 77, 240, 500, -1]]), values[:1, :8]),
):
    wanted = indices[0].view(np.uint32)
    inside, data_lines = wanted < len(lines), data.reshape(8, -1)
    for oob, places in (
        ("Undefined", np.where(inside, wanted, 1)),
        ("Clamp", np.minimum(wanted, len(lines) - 1)),
        ("Wrap", wanted % len(lines)),
        ("Zero", np.where(inside, wanted, len(lines))),
    ):
        given = np.int32([places]) if oob == "Undefined" else indices
        extended = np.vstack([lines, np.zeros_like(lines[:1])])  # with a line for what has no place
        case(
            "mgather",
            out(extended[places].reshape(data.shape)),
            MemoryOperand(table),
            given,
            coalesce=coalesce,
            oob=oob,
        )
        for atomic, combine, on in (
            ("None", lambda old, new: new, ALL),
            ("Add", np.add, ALL),
            ("Max", np.maximum, A5),
            ("Min", np.minimum, A5),
        ):
            after = extended.copy()
            for place, line in zip(places, data_lines):
                after[place] = combine(after[place], line)
            options = {"coalesce": coalesce, "atomic": atomic, "oob": oob.replace("Zero", "Skip")}
            case("mscatter", MemoryOperand(table, after[:-1].reshape(table.shape)), data, given, on=on, **options)
order = np.int32([[3, 1, 0, 2, 7, 5, 6, 4]])
case("mscatter", MemoryOperand(table[:8], values[np.argsort(order[0])]), values, order, conflict="Default")


@scene("tprefetch_async")
def only_contiguous_views_are_prefetched(engine):
    with pt.Core("a2a3", engine), refused("operand", "whole view is contiguous"):
        pt.tprefetch_async(a[:, :32])


@scene("mgather", how=[("a2a3", "Scalar"), ("a5", "Scalar"), ("a5", "Simt")])
def lookup_into_l1(engine, how):
    table, indices = numbers(np.float16, 300), np.int32(np.arange(16 * 32).reshape(16, 32) * 7 % 300)
    with pt.Core(how[0], engine) as core:
        dst = pt.Tile(pt.f16, (16, 32), loc="Mat")
        pt.mgather(dst, table, indices, np.zeros(16 * 32, np.float16), coalesce="Elem", exec=how[1])
        assert_same(core.read(dst), table[indices])


@scene("tassign set_valid treshape tsubview", target=ALL)
def views_share_bytes(engine, target):
    x = numbers(shape=(8, 32))
    with pt.Core(target, engine) as core:
        core.write(whole := pt.Tile(pt.f32, (8, 32), addr=1024), x)
        row, bits, part = pt.Tile(pt.f32, (1, 16)), pt.Tile(pt.i32, (4, 64)), pt.Tile(pt.f32, (3, 32))
        pt.tassign(row, 1024 + 4 * 40)
        assert_same(core.read(row), x[1:2, 8:24])
        pt.treshape(bits, whole)
        assert_same(core.read(bits), x.view(np.int32).reshape(4, 64))
        pt.tsubview(part, whole, 2, 8)
        pt.set_valid(part, 2, 13)
        pt.tneg(part, part)
        x[2:4, 8:21] *= -1
        assert_same(core.read(whole), x)


PRINTED = {
    "Width8_Precision4": ["  1.5000  -2.0000", "  0.2500   3.0000"],
    "Width8_Precision2": ["    1.50    -2.00", "    0.25     3.00"],
    "Width10_Precision6": ["  1.500000  -2.000000", "  0.250000   3.000000"],
}


@scene("tprint", ENGINES, format=PRINTED)
def printing(engine, format):
    with pt.Core("generic", engine) as core, contextlib.redirect_stdout(io.StringIO()) as text:
        core.write(src := pt.Tile(pt.f16, (2, 3), valid=(2, 2)), [[1.5, -2, 9], [0.25, 3, 9]])
        pt.tprint(src, format=format)
        pt.tprint(np.int8([[-7, 8]]))
    assert text.getvalue().splitlines() == ["tile0: f16 2x2", *PRINTED[format], "src: i8 1x2", "      -7        8"]


@scene("print_scalar", ENGINES)
def printing_a_number(engine):
    with pt.Core("generic", engine), contextlib.redirect_stdout(io.StringIO()) as text:
        pt.print_scalar(1.5)
        pt.print_scalar(-7, format=" [%4d%%]")
        pt.print_scalar(-1, format=" %x")
        pt.print_scalar(-1, format=" %lu")
        pt.print_scalar(1250.0, format=" %.2e\n")
    assert text.getvalue() == "1.500000 [  -7%] ffffffff 18446744073709551615 1.25e+03\n"
