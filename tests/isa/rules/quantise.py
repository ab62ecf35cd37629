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


def to_mx(src, dst=None, exp=(1, 32), source=pt.f32, dtype=pt.f8e4m3, exp_layout=None, **options):
    result = tile(dtype, *(dst or (src[0], 64)), valid=src)
    work = [tile(source, 1, 256)] * 2
    options = options if "mx_alg" in options else {"quant_type": "MXFP8", **options}
    return call(pt.tquant, result, tile(source, *src), tile(pt.u8, *exp, **(exp_layout or {})), *work, **options)


def to_fp4(name, source=pt.bf16, **options):
    return to_mx((2, 64), source=source, dtype=pt.f4e2m1x2, mx_alg=f"{name}MxFp4E2M1", **options)


def scaled_by(scale):
    return call(pt.tquant, tile(pt.i8, 8, 32), tile(pt.f32, 8, 32), scale)


def repack(src, groups=2, **options):
    boxes = tile(pt.u8, 32, 2, valid=(32, groups), blayout="RowMajor", slayout="RowMajor", fractal=32)
    return call(pt.tmov, boxes, src, tile(pt.u8, 1, 128), **options)


@pt.kernel(sync="auto")
def repack_with_tmp_at(address: pt.Const):
    """The device takes the 64 scales from the first 64 bytes of the source."""
    boxes = pt.Tile(pt.u8, (32, 2), blayout="RowMajor", slayout="RowMajor", fractal=32, addr=1024)
    pt.tmov(boxes, pt.Tile(pt.u8, (1, 512), addr=0), pt.Tile(pt.u8, (1, 128), addr=address), grp_axis=1)


DOWN, BY_COLUMN = {"mx_alg": "OcpMxFp8E4M3", "grp_axis": 0}, {"blayout": "ColMajor", "slayout": "NoneBox"}
WHOLE, LINE, PAIRS = "the width of `src` is a multiple of 32", tile(pt.u8, 1, 64), "an even number of groups"
TWINS = [
    Twins("a5", "(bytes 0 to 64), which a5 does not allow", (repack_with_tmp_at, 32), (repack_with_tmp_at, 64)),
    Twins("a5", WHOLE, to_mx((1, 40)), to_mx((1, 64))),
    Twins("a5", WHOLE, to_mx((1, 48), exp=(2, 32), source=pt.f16), to_mx((1, 48), exp=(2, 32))),
    Twins("a5", "f32 is not quantised to fp4", to_fp4("Ocp", pt.f32), to_fp4("Ocp")),
    Twins("a5", "Otherwise the device uses `OCP`", to_fp4("Nv"), to_fp4("Nv", exp=(2, 32))),
    Twins("a5", "steps through `dst`", to_mx((2, 64), (2, 96)), to_mx((2, 64))),
    Twins("a5", "An `exp` of several rows", to_mx((64, 64), exp=(2, 96), **DOWN), to_mx((64, 64), exp=(2, 64), **DOWN)),
    Twins(
        "a5", "An `exp` of several rows", to_mx((2, 64), exp=(32, 1), exp_layout=BY_COLUMN), to_mx((2, 64), exp=(2, 32))
    ),
    Twins("a2a3 a5", "has them in one valid row", scaled_by(tile(pt.f32, 8, 8, valid=(8, 1))), scaled_by(COLUMN)),
    Twins("a5", "no column to spare", repack(tile(pt.u8, 32, 32)), repack(LINE)),
    Twins("a5", PAIRS, repack(LINE, 1), repack(LINE)),
    Twins("a5", PAIRS, repack(tile(pt.u8, 1, 32), grp_axis=0), repack(tile(pt.u8, 2, 32), grp_axis=0)),
    Twins("a2a3 a5", "one shape and layout", back(tile(pt.f32, 8, 8, valid=(8, 1))), back(COLUMN)),
    Twins("a2a3 a5", "one shape and layout", to_bytes(tile(pt.f32, 16, 1, valid=(8, 1))), to_bytes(COLUMN)),
    Twins("a5", "With `interleave`", zipped(96, (2, 64)), zipped(128, (2, 64))),
    Twins("a5", "With `interleave`", zipped(128, (2, 96)), zipped(128, (2, 64))),
]
