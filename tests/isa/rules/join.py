import ptile as pt
from tests.support.twins import Twins, call, tile


def join(dtype, rows, cols=64):
    return call(pt.tconcat, tile(dtype, rows, cols), tile(dtype, rows, 32), tile(dtype, rows, 32))


def by_counts(rows=8, totals=1, count=4):
    @pt.kernel(sync="auto")
    def kernel():
        pt.texpands(counts := pt.Tile(pt.i32, (8, 8)), 4 * count)
        sources = pt.Tile(pt.f32, (8, 8)), pt.Tile(pt.f32, (8, 8), valid=(rows, 8))
        pt.tconcat(pt.Tile(pt.f32, (8, 16)), *sources, pt.Tile(pt.i32, (8, 8), valid=(8, totals)), counts, counts)

    return (kernel,)


def pairs(instruction, *widths):
    return call(instruction, *(tile(pt.f32, 2, cols, valid=(2, 16)) for cols in widths))


def unzipped(rows):
    return call(pt.tdeinterleave, *[tile(pt.f32, 2, 16, valid=(rows, 0))] * 4)


TWINS = [
    Twins("a2a3", "at least one element of `src0`", by_counts(count=0), by_counts(count=1)),
    Twins("a5", "With two sources, the results", unzipped(2), unzipped(0)),
    Twins("a5", "add up to that of `dst`", join(pt.f32, 2, 72), join(pt.f32, 2)),
    Twins("a5", "first 256 elements", join(pt.i8, 5), join(pt.i8, 4)),
    Twins("a2a3 a5", "the sources have the valid rows", by_counts(rows=7), by_counts()),
    Twins("a2a3 a5", "`dst_idx` has one valid column", by_counts(totals=2), by_counts()),
    Twins("a5", "each pair has one", pairs(pt.tinterleave, 16, 32, 16, 16), pairs(pt.tinterleave, 32, 32, 16, 16)),
    Twins("a5", "each pair has one", pairs(pt.tdeinterleave, 16, 16, 32, 16), pairs(pt.tdeinterleave, 16, 16, 32, 32)),
]
