"""The reductions and the broadcasts."""

import ptile as pt
from tests.support.twins import Twins, as_written, call, in_cpp, tile

f32, i64 = pt.f32, pt.i64
COLUMN = tile(f32, 8, 1)


def row_max(*scratch):
    return call(pt.trowmax, tile(f32, 1, 8), tile(f32, 1, 128, valid=(1, 100)), tile(f32, *scratch))


def tree(dtype, width):
    return call(pt.tcolsum, tile(dtype, 1, 64), tile(dtype, 2, 64), tile(dtype, 8, width), True)


def wide_tree(width):
    return call(pt.tcolsum, tile(f32, 1, 128), tile(f32, 2, 128), tile(f32, 8, width), True)


def long_sum(cols):
    return call(pt.trowsum, tile(i64, 4, 4), tile(i64, 4, 128, valid=(4, cols)))


def expand(dtype, width):
    return call(pt.trowexpand, tile(dtype, 8, 16), tile(dtype, 8, width, valid=(8, 1)))


def by_columns(width, valid):
    spread = tile(f32, 8, width, blayout="ColMajor", valid=(8, valid))
    return call(pt.trowexpandmul, tile(f32, 8, 64), tile(f32, 8, 64), spread)


def column_first(cols):
    data = tile(f32, 8, 64, valid=(8, cols))
    return call(pt.trowexpandsub, data, COLUMN, data, tile(f32, 8, 8))


def narrow(pitch):
    return call(pt.trowexpandadd, tile(f32, 8, 16), tile(f32, 8, pitch, valid=(8, 16)), COLUMN)


def by_row(rows, cols):
    return call(pt.tcolexpandadd, tile(f32, rows, cols), tile(f32, rows, cols), tile(f32, 1, cols))


def in_rounds(rows):
    full = tile(f32, 480, 8, valid=(rows, 8))
    return call(pt.trowexpandadd, full, full, tile(f32, 480, 1, valid=(rows, 1)))


def from_wide(*dynamic):
    return in_cpp(call(pt.trowexpand, tile(f32, 8, 16), tile(f32, 8, 8)), dynamic)


def by_blocks(width, *tmp):
    return call(pt.trowexpandadd, tile(f32, 8, 64), tile(f32, 8, 64), tile(f32, 8, width, valid=(8, 8)), *tmp)


TWINS = [
    Twins("a2a3 a5", "steps by one block", by_blocks(16), by_blocks(8)),
    Twins("a2a3", "the broadcast source is a column, because", by_blocks(8, tile(f32, 8, 8)), by_blocks(8)),
    Twins("a5", "is 1 or `DYNAMIC`", from_wide(), from_wide(1)),
    Twins("a2a3", "in rounds of 240", in_rounds(473), in_rounds(472)),
    Twins("a2a3", "or nothing is computed", row_max(8, 8), row_max(1, 64)),
    Twins("a2a3 a5", "at least as long as a valid row", wide_tree(120), wide_tree(128)),
    Twins("a5", "not summed with `is_binary`", tree(i64, 64), tree(f32, 64)),
    Twins("a5", "at most 64 valid columns: the rest", long_sum(65), long_sum(64)),
    Twins("a5", "A source of 64-bit integers is row-major", expand(i64, 1), expand(i64, 4)),
    Twins("a2a3 a5", "source has one valid column", by_columns(2, 2), by_columns(1, 1)),
    Twins("a5", "holds one column", by_columns(2, 1), by_columns(1, 1)),
    Twins("a2a3 a5", "is not the broadcast source", column_first(1), column_first(2)),
    Twins("a5", "the full source has their pitch", as_written(narrow(32)), as_written(narrow(16))),
    Twins("a2a3", "like each pitch in blocks", as_written(by_row(256, 8)), as_written(by_row(255, 8))),
    Twins("a2a3", "like each pitch in blocks", as_written(by_row(2, 2048)), by_row(2, 2048)),
]
