import ptile as pt
from tests.support.twins import Twins, call, tile


def nibbles(cols):
    return call(pt.tcvt, tile(pt.i4, 1, 256, valid=(1, cols)), tile(pt.f16, 1, 256, valid=(1, cols)))


def from_rows(cols, valid):
    return call(pt.tcvt, tile(pt.f16, 2, 32), tile(pt.i8, 2, cols, valid=(2, valid)))


def to_fp4(cols):
    return call(pt.tcvt, tile(pt.f4e2m1x2, 1, 64, valid=(1, cols)), tile(pt.bf16, 1, 64, valid=(1, cols)))


def pair(source, dtype):
    return call(pt.tcvt, tile(dtype, 1, 64), tile(source, 1, 64))


def in_place(cols, pitch=None):
    return call(pt.tcvt, tile(pt.f16, 8, pitch or cols, valid=(8, cols), addr=0), tile(pt.f32, 8, cols, addr=0))


def from_nibbles(pitch):
    return call(pt.tcvt, tile(pt.f16, 2, pitch, valid=(2, 64)), tile(pt.i4, 2, 64))


TWINS = [
    Twins("a2a3 a5", "The only conversions are", pair(pt.i8, pt.f32), pair(pt.i8, pt.f16)),
    Twins("a2a3", "in place to a shorter pitch", in_place(96), in_place(128)),
    Twins("a2a3", "in place to a shorter pitch", in_place(96), in_place(96, 192)),
    Twins("a2a3", "at most 4,080 columns", from_nibbles(4096), from_nibbles(4080)),
    Twins("a5", "To fp4, the valid width is even", to_fp4(31), to_fp4(32)),
    Twins("a2a3", "To or from i4", nibbles(192), nibbles(256)),
    Twins("a2a3", "end in part of a repeat", from_rows(65536, 32), from_rows(65504, 32)),
    Twins("a5", "one run of elements", from_rows(64, 64), from_rows(64, 63)),
]
