import ptile as pt
from tests.support.twins import Twins, call, tile


def nibbles(cols):
    return call(pt.tcvt, tile(pt.i4, 1, 256, valid=(1, cols)), tile(pt.f16, 1, 256, valid=(1, cols)))


def from_rows(cols, valid):
    return call(pt.tcvt, tile(pt.f16, 2, 32), tile(pt.i8, 2, cols, valid=(2, valid)))


def to_fp4(cols):
    return call(pt.tcvt, tile(pt.f4e2m1x2, 1, 64, valid=(1, cols)), tile(pt.bf16, 1, 64, valid=(1, cols)))


TWINS = [
    Twins("a5", "To fp4, the valid width is even", to_fp4(31), to_fp4(32)),
    Twins("a2a3", "To or from i4", nibbles(192), nibbles(256)),
    Twins("a2a3", "end in part of a repeat", from_rows(65536, 32), from_rows(65504, 32)),
    Twins("a5", "one run of elements", from_rows(64, 64), from_rows(64, 63)),
]
