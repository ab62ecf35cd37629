import ptile as pt
from tests.support.twins import Twins, call, tile


def in_place(on):
    dst, wide = tile(pt.f32, 8, 16, addr=on), tile(pt.f32, 8, 16, addr=0)
    return call(pt.tpartadd, dst, wide, tile(pt.f32, 8, 16, valid=(8, 8), addr=512))


def ranked(dtype=pt.f32, index=pt.i32, cols=64, last=None):
    indices = [tile(index, 4, 128, valid=(4, count)) for count in (cols, cols, last or cols)]
    return call(pt.tpartargmax, *[tile(dtype, 4, 128, valid=(4, cols))] * 3, *indices)


def ranked_in_place(on):
    values = [tile(pt.f32, 8, 16, valid=(8, cols)) for cols in (16, 16, 8)]
    indices = [tile(pt.i32, 8, 16, valid=(8, cols), addr=at) for cols, at in ((16, on), (16, 0), (8, 512))]
    return call(pt.tpartargmin, *values, *indices)


TWINS = [
    Twins("a2a3", "fewer valid columns does not overlap", in_place(512), in_place(0)),
    Twins("a2a3", "fewer valid columns does not overlap", ranked_in_place(512), ranked_in_place(0)),
    Twins("a2a3 a5", "the valid size of its tile of values", ranked(last=65), ranked()),
    Twins("a2a3", "share at most 64 valid columns", ranked(pt.f16, cols=65), ranked(pt.f16)),
]
