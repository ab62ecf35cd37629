import ptile as pt
from tests.support.twins import Twins, call, tile


def sort(cols):
    dst, src, idx = (
        tile(dtype, 1, n * 8160, valid=(1, n * cols)) for dtype, n in ((pt.f16, 4), (pt.f16, 1), (pt.u32, 1))
    )
    return call(pt.tsort32, dst, src, idx, tile(pt.f16, 1, 32))


def merge(cols):
    return call(pt.tmrgsort, *(tile(pt.f32, 1, 24576, valid=(1, cols)) for _ in range(2)), 64)


TWINS = [
    Twins("a5", "no multiple of 255", sort(8159), sort(8160)),
    Twins("a2a3", "less than the whole vector buffer", merge(24576), merge(24320)),
]
