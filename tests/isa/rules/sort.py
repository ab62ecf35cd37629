import ptile as pt
from tests.support.twins import Twins, call, tile


def sort(cols):
    dst, src, idx = (
        tile(dtype, 1, n * 8160, valid=(1, n * cols)) for dtype, n in ((pt.f16, 4), (pt.f16, 1), (pt.u32, 1))
    )
    return call(pt.tsort32, dst, src, idx, tile(pt.f16, 1, 32))


def short_group(*tmp):
    dst, src, idx = (tile(dtype, 1, n * 64, valid=(1, n * 40)) for dtype, n in ((pt.f32, 2), (pt.f32, 1), (pt.u32, 1)))
    return call(pt.tsort32, dst, src, idx, *tmp)


def merge(cols, run=64, shape=(1, 24576)):
    return call(pt.tmrgsort, *(tile(pt.f32, *shape, valid=(1, cols)) for _ in range(2)), run)


def many_runs(groups, dtype=pt.f16, run=64):
    cols = 4 * run * groups
    return call(pt.tmrgsort, tile(dtype, 1, cols), tile(dtype, 1, cols), run)


def count(cols=256, dtype=pt.u16, idx=(32, 1), **options):
    layout = {"blayout": "ColMajor"} if idx[1] == 1 else {}
    return call(pt.thistogram, tile(pt.u32, 2, cols), tile(dtype, 2, 64), tile(pt.u8, *idx, **layout), **options)


def best_row(dtype, rows, with_value=False):
    results = [tile(dtype, 1, 32, valid=(1, 16)), tile(pt.i16, 1, 16)] if with_value else [tile(pt.i32, 1, 16)]
    return call(pt.tcolargmax, *results, tile(dtype, rows, 32, valid=(rows, 16)), None)


TWINS = [
    Twins("a2a3 a5", "would be dropped", short_group(), short_group(tile(pt.f32, 1, 64))),
    Twins("a2a3 a5", "each have one row", merge(256, shape=(2, 256)), merge(256)),
    Twins("a2a3", "A run has a multiple of 64", merge(256, 32), merge(256)),
    Twins("a5", "A run is a multiple of 32 bytes", merge(256, 4), merge(256, 8)),
    Twins("a5", "groups of four runs", many_runs(256, run=16), many_runs(255, run=16)),
    Twins("a5", "`dst` has 256 columns", count(264), count()),
    Twins("a5", "For u16, `idx` is one", count(idx=(2, 32)), count()),
    Twins("a5", "For u16, `idx` is one", count(dtype=pt.u32, idx=(3, 64)), count(dtype=pt.u32, idx=(2, 64))),
    Twins("a5", "does not take bytes", best_row(pt.i8, 8, True), best_row(pt.i8, 8)),
    Twins("a2a3", "at most 2,049 valid rows", best_row(pt.f16, 2050), best_row(pt.f16, 2049)),
    Twins("a5", "no multiple of 255", sort(8159), sort(8160)),
    Twins("a2a3", "less than the whole vector buffer", merge(24576), merge(24320)),
]
