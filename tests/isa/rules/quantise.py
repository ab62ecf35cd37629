import ptile as pt
from tests.support.twins import Twins, call, tile

COLUMN = tile(pt.f32, 8, 1)


def back(offset):
    return call(pt.tdequant, tile(pt.f32, 8, 32), tile(pt.i8, 8, 32), COLUMN, offset)


def to_bytes(offset):
    return call(pt.tquant, tile(pt.u8, 8, 32), tile(pt.f32, 8, 32), COLUMN, offset, quant_type="INT8_ASYM")


def zipped(rows, codes):
    tiles = tile(pt.f8e4m3, rows, 32), tile(pt.f32, rows, 32), tile(pt.u8, *codes), *[tile(pt.f32, 4, 32)] * 2
    return call(pt.tquant, *tiles, mx_alg="OcpMxFp8E4M3", grp_axis=0, interleave=True)


def flat_groups(cols, **options):
    groups = (tile(dtype, 1, 32) for dtype in (pt.u8, pt.f32, pt.f32))
    return call(pt.tquant, tile(pt.f8e4m3, 1, 64, valid=(1, cols)), tile(pt.f32, 1, cols), *groups, **options)


BY_TYPE, BY_AXIS = {"quant_type": "MXFP8"}, {"mx_alg": "OcpMxFp8E4M3"}
TWINS = [
    Twins("a5", "With `quant_type` and", flat_groups(40, **BY_TYPE), flat_groups(64, **BY_TYPE)),
    Twins("a5", "With `grp_axis=1` and", flat_groups(40, **BY_AXIS), flat_groups(64, **BY_AXIS)),
    Twins("a2a3 a5", "one shape and layout", back(tile(pt.f32, 8, 8, valid=(8, 1))), back(COLUMN)),
    Twins("a2a3 a5", "one shape and layout", to_bytes(tile(pt.f32, 16, 1, valid=(8, 1))), to_bytes(COLUMN)),
    Twins("a5", "With `interleave`", zipped(96, (2, 64)), zipped(128, (2, 64))),
    Twins("a5", "With `interleave`", zipped(128, (2, 96)), zipped(128, (2, 64))),
]
