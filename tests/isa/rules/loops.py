"""The elementwise instructions and the comparisons."""

import ptile as pt
from tests.support.twins import Twins, as_written, call, tile

f32, i32, i64, u8 = pt.f32, pt.i32, pt.i64, pt.u8
PLAIN = {"loc": "Mat", "blayout": "RowMajor", "slayout": "NoneBox"}


def long_rows(instruction, cols, sources, *scalar):
    return call(instruction, *[tile(f32, 2, 16448, valid=(2, cols), addr=0)] * (1 + sources), *scalar)


def from_wide(instruction, cols, *scalar, src=(4, 2048)):
    return call(instruction, tile(f32, 4, 128, valid=(4, cols)), tile(f32, *src, valid=(4, cols)), *scalar)


def columns(rows):
    return call(pt.tmuls, *[tile(f32, 16, 2, blayout="ColMajor", valid=(rows, 2))] * 2, 2.0)


def longs(instruction, cols, sources, *scalar, width=96):
    return call(instruction, *[tile(i64, 2, width, valid=(2, cols))] * (1 + sources), *scalar)


def fill(rows, cols, **options):
    return call(pt.texpands, tile(f32, 16, 64, valid=(rows, cols), **options), 1.0)


def xor_through(width):
    return call(pt.txors, *[tile(i32, 4, 8)] * 2, 1, tile(i32, 4, width, valid=(4, 8)))


def fill_mat(dtype, value):
    return call(pt.texpands, tile(dtype, 8, 32, **PLAIN), value)


def fill_filters(*shape):
    return call(pt.texpands, lambda: pt.ConvTile(pt.f16, shape, layout="FRACTAL_Z"), 0)


def through(instruction, dtype, sources, valid, *scalar):
    operands = [tile(dtype, 4, 64, valid=(4, 32))] * (1 + sources)
    return call(instruction, *operands, *scalar, tile(dtype, 8, 72, valid=valid))


def sums(rows):
    return call(pt.tadddeqrelu, tile(pt.f16, 4, 16), *[tile(i32, 4, 16)] * 2, 1.0, tile(i32, 4, 16, valid=(rows, 16)))


def power(dtype, precision="HIGH_PRECISION"):
    return call(pt.tpows, *[tile(dtype, 4, 16)] * 2, 2, precision=precision)


def remainder(at):
    return call(pt.trems, tile(pt.u64, 4, 8, addr=at), tile(pt.u64, 4, 8, addr=0), 3)


def compare(instruction, other, rows=4, mask=u8):
    return call(instruction, tile(mask, 8, 32, valid=(rows, 8)), tile(f32, 4, 64), other, "LT")


def select(dtype, cols, mask=u8):
    data = tile(dtype, 4, 512, valid=(4, cols))
    return call(pt.tsel, data, tile(mask, 4, 64), data, data)


def select_from(rows):
    return call(pt.tsels, tile(f32, 4, 64), tile(u8, 4, 32), tile(f32, 8, 64, valid=(rows, 64)), 0.0)


OTHER, TALL = tile(f32, 4, 64), {"src": (256, 64)}


def powers(rows):
    return call(pt.tpows, *[tile(pt.f16, 1100, 64, valid=(rows, 64), addr=0)] * 2, 2.0)


TWINS = [
    Twins("a5", "the last 64 valid elements", powers(1025), powers(1024)),
    Twins("a2a3", "number of repeats in a row", long_rows(pt.tadd, 16384, 2), long_rows(pt.tadd, 16320, 2)),
    Twins("a2a3", "number of repeats in a row", long_rows(pt.texp, 16384, 1), long_rows(pt.texp, 16385, 1)),
    Twins("a2a3", "number of repeats in a row", long_rows(pt.tadds, 16384, 1, 1), long_rows(pt.tadds, 16448, 1, 1)),
    Twins("a2a3", "only the first 256 bytes", from_wide(pt.tmuls, 65, 2), from_wide(pt.tmuls, 64, 2)),
    Twins("a2a3", "only the first 256 bytes", from_wide(pt.tneg, 128), from_wide(pt.tneg, 128, src=(4, 2040))),
    Twins("a2a3", "whole repeats of each row", from_wide(pt.texp, 64), from_wide(pt.texp, 63)),
    Twins("a2a3", "whole repeats of each row", from_wide(pt.tabs, 64, **TALL), from_wide(pt.tabs, 64, src=(255, 64))),
    Twins("a2a3 a5", "one unbroken run", columns(8), columns(16)),
    Twins("a5", "at most 64 valid columns: the rest", longs(pt.tadds, 65, 1, 1), longs(pt.tadds, 64, 1, 1)),
    Twins("a5", "at most 64 valid columns: the rest", longs(pt.tdiv, 65, 2), longs(pt.tadd, 65, 2)),
    Twins("a5", "whole rounds of 32", longs(pt.tadd, 40, 2, width=40), longs(pt.tadd, 40, 2, width=64)),
    Twins("a2a3", "If `dst` has several valid rows", as_written(fill(16, 8)), as_written(fill(1, 8))),
    Twins("a2a3", "If `dst` has several valid rows", as_written(fill(8, 64, blayout="ColMajor")), fill(16, 8)),
    Twins("a2a3", "If `tmp` has several valid rows", as_written(xor_through(16)), xor_through(16)),
    Twins("a2a3 a5", "An i8 for a `Mat` tile", fill_mat(pt.i8, -2), fill_mat(pt.i8, -1)),
    Twins("a5", "filled only in a row-major `Vec` tile", fill_mat(i64, 5), fill_mat(i32, 5)),
    Twins("a2a3 a5", "has five axes", fill_filters(2, 1, 16, 16), fill_filters(2, 1, 1, 16, 16)),
    Twins(
        "a2a3",
        "`tmp` has the same valid size as `dst`.",
        through(pt.txor, i32, 2, (4, 16)),
        through(pt.txor, i32, 2, (4, 32)),
    ),
    Twins("a2a3", "For floats, `tmp` has", through(pt.tpow, f32, 2, (8, 32)), through(pt.tpow, f32, 2, (4, 32))),
    Twins("a2a3", "holds an i32 for each", sums(3), sums(4)),
    Twins("a2a3", "holds a valid row", through(pt.trems, f32, 1, (1, 31), 3), through(pt.trems, f32, 1, (1, 32), 3)),
    Twins("a5", "only at high precision", power(pt.bf16, "DEFAULT"), power(pt.bf16)),
    Twins("a5", "takes only floats", power(i32), power(f32)),
    Twins("a5", "For u64 it does not work in place", remainder(0), remainder(256)),
    Twins("a2a3", "as many valid rows as `src0`", compare(pt.tcmp, OTHER, 8), compare(pt.tcmp, OTHER)),
    Twins("a2a3 a5", "as many valid rows as `src0`", compare(pt.tcmps, 0.0, 8), compare(pt.tcmps, 0.0)),
    Twins("a2a3", "mask is a tile of u8", compare(pt.tcmps, 0.0, mask=pt.u32), compare(pt.tcmps, 0.0)),
    Twins("a5", "is a tile of bytes", select(f32, 64, pt.u32), select(f32, 64)),
    Twins("a5", "at most 256 valid columns", select(pt.i8, 257), select(pt.i8, 256)),
    Twins("a2a3 a5", "`src` has the valid size of `dst`", select_from(8), select_from(4)),
]
