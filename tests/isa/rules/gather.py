import ptile as pt
from tests.support.twins import Twins, call, tile


def spread(rows, cols):
    return call(pt.tscatter, tile(pt.f32, 8, 32, valid=(rows, cols)), tile(pt.f32, 4, 8), mask_pattern="P0101")


def spread_rows(rows):
    dst, src = tile(pt.i8, 4 * rows, 1024, valid=(4 * rows, 32)), tile(pt.i8, rows, 32)
    return call(pt.tscatter, dst, src, mask_pattern="P0001", axis="SCATTER_COL")


def pick_rows(rows):
    dst, src = tile(pt.f16, 4 * rows, 16, valid=(rows, 16)), tile(pt.f16, 4 * rows, 1024, valid=(4 * rows, 16))
    return call(pt.tgather, dst, src, mask_pattern="P0001", axis="GATHER_COL")


def pick(cols):
    return call(pt.tgather, tile(pt.f32, 2, 16, valid=(2, cols)), tile(pt.f32, 2, 32), mask_pattern="P0101")


def longs(rows, cols, room, axis="GATHER_ROW"):
    return call(pt.tgather, tile(pt.i64, rows, room), tile(pt.i64, rows, cols), mask_pattern="P0101", axis=axis)


def blocks(rows, cols, offsets):
    @pt.kernel(sync="auto")
    def kernel():
        pt.texpands(offset := pt.Tile(pt.u32, (rows, offsets)), 0)
        pt.tgatherb(pt.Tile(pt.f32, (rows, cols), valid=(rows, 32)), pt.Tile(pt.f32, (1, 64)), offset)

    return (kernel,)


def compared(dtype, mode):
    bounds = tile(pt.u32, 8, 1, blayout="ColMajor")
    return call(pt.tgather, tile(pt.i32, 8, 64), tile(dtype, 8, 64), bounds, bounds, None, cmp_mode=mode)


def no_blocks(rows):
    return call(pt.tgatherb, tile(pt.f32, 2, 64, valid=(rows, 0)), tile(pt.f32, 1, 64), tile(pt.u32, 2, 8))


TWINS = [
    Twins("a2a3 a5", "The comparison is `GT` or `EQ`", compared(pt.f32, "LT"), compared(pt.f32, "GT")),
    Twins("a2a3", "The comparison is `GT` or `EQ`", compared(pt.i32, "GT"), compared(pt.i32, "EQ")),
    Twins("a5", "The comparison is `GT` or `EQ`", compared(pt.u16, "GT"), compared(pt.u16, "EQ")),
    Twins("a5", "A valid row of `dst` has a valid column", no_blocks(2), no_blocks(0)),
    Twins("a2a3 a5", "times the pattern's period", spread(4, 32), spread(4, 16)),
    Twins("a2a3 a5", "times the pattern's period", spread(8, 16), spread(4, 16)),
    Twins("a2a3 a5", "last selected row of `dst`", spread_rows(17), spread_rows(16)),
    Twins("a2a3 a5", "last selected row of `src`", pick_rows(17), pick_rows(16)),
    Twins("a2a3", "every column of `dst` is valid", pick(8), pick(16)),
    Twins("a5", "gathers 64-bit elements", longs(2, 16, 16, "GATHER_COL"), longs(2, 16, 16)),
    Twins("a5", "gathers 64-bit elements", longs(1, 132, 132), longs(1, 128, 128)),
    Twins("a5", "gathers 64-bit elements", longs(2, 16, 8), longs(1, 16, 8)),
    Twins("a2a3", "is still gathered that far", blocks(1, 32, 8), blocks(1, 64, 8)),
    Twins("a2a3", "is still gathered that far", blocks(2, 64, 16), blocks(2, 64, 8)),
]
