"""The routes, shapes and offsets of `tmov`, `textract` and `tinsert`, and the conversions of an accumulator."""

import numpy as np

import ptile as pt
from ptile import bf16, f16, f32, i32, u8
from tests.isa.rules.cube import ACC, BOTH, DN, LEFT, MAT, ND, NZ, ONE, ZN, ZZ, drain, move
from tests.support.twins import Twins, call, tile

VEC = {"loc": "Vec"}


def from_words(dtype, **options):
    return call(pt.tmov, tile(dtype, 32, 32, **MAT, **options), tile(i32, 32, 32, **ACC))


def stored(dtype, *word, source=f32):
    return call(pt.tstore, np.zeros((16, 16), dtype), tile(source, 16, 16, **ACC), *word)


def to_left(rows, cols=32, layout=NZ, at=None):
    operands = tile(f32, 16, cols, **LEFT), tile(f32, rows, 32, **MAT, **layout)
    return call(pt.textract, *operands, *at) if at else call(pt.tmov, *operands)


def turned(cols):
    return call(pt.textract, tile(f32, 16, cols, **LEFT), tile(f32, 16, 32, **MAT, **ZN))


def deep_nibbles(cols):
    return call(pt.tmov, *(tile(pt.f4e2m1x2, 16, cols, **where) for where in (LEFT, MAT)))


def compact_scales(cols):
    scales = tile(pt.f8e8m0, 16, 4, loc="ScaleLeft", valid=(16, cols), compact=True)
    return call(pt.tmov, scales, tile(pt.f8e8m0, 16, 4, **MAT, **ZZ, fractal=32))


def shared(mode, op=pt.tmov, dtype=f32, valid=(32, 64), half=(32, 64), **layout):
    @pt.kernel(sync="auto")
    def kernel():
        dst = pt.Tile(dtype, (32, 64), valid=half, **layout)
        with pt.cube():
            op(dst, pt.Tile(f32, (32, 64), valid=valid, **ACC), acc_mode=f"DualModeSplit{mode}")

    return (kernel,)


def out_of_acc(row, col):
    return call(pt.textract, tile(f16, 16, 16, **MAT), tile(f32, 32, 32, **ACC), row, col)


def into(dst, row, col, src=ACC, **options):
    return call(
        pt.tinsert, tile(f16, 64, 64, **dst), tile(f32 if src is ACC else f16, 16, 16, **src), row, col, **options
    )


def repacked(rows, moved):
    return call(pt.tmov, tile(f16, 32, 32, valid=(rows, 32), **NZ), tile(f16, 32, 32, valid=(moved, 32)))


def window(op, valid=(16, 16), at=(0, 0), **layout):
    tiles = tile(f16, 16, 16, valid=valid, **layout), tile(f16, 32, 64, **layout)
    return call(op, *(tiles if op is pt.textract else tiles[::-1]), *at)


def row_to_mat(row, col, cols=64):
    return call(pt.textract, tile(f16, 1, 16, **MAT, **ND), tile(f16, 4, 64, valid=(4, cols)), row, col)


def cut(first, second):
    return call(pt.textract, *(tile(f16, 16, 16, valid=valid, **NZ) for valid in (first, second)), tile(f16, 16, 32))


TWINS = [
    Twins("a2a3", "The routes are", move(f16, MAT, NZ), move(f16, LEFT, MAT)),
    Twins("a5", "The routes are", move(f16, NZ, MAT), move(f16, MAT, NZ)),
    Twins(BOTH, "The two shapes are equal", to_left(32), to_left(16)),
    Twins(BOTH, "A window of a `Mat` tile starts", to_left(32, at=(8, 0)), to_left(32, at=(16, 0))),
    Twins(BOTH, "transposes fractals goes in squares", turned(8), turned(16)),
    Twins("a5", "For fp4, the number", deep_nibbles(8192), deep_nibbles(8128)),
    Twins("a5", "Scales move in pairs", compact_scales(3), compact_scales(2)),
    Twins(
        BOTH, "Only an accumulator is quantised", call(pt.tmov, *[tile(f32, 8, 8)] * 2, relu="NormalRelu"), drain(f16)
    ),
    Twins(BOTH, "Without quantisation, an", stored(np.int8), stored(np.float16)),
    Twins("a2a3", "With quantisation, an", stored(np.float16, ONE), stored(np.int8, ONE)),
    Twins("a5", "With quantisation, an", stored(np.int16, ONE, source=i32), stored(np.int8, ONE, source=i32)),
    Twins("a2a3", "goes only to f16 or bf16", drain(f32), drain(bf16)),
    Twins("a5", "to e4m3 with a single word", drain(pt.f8e4m3, ONE), drain(u8, ONE)),
    Twins("a5", "fractals of 1024 bytes for i32", from_words(i32), from_words(i32, fractal=1024)),
    Twins("a5", "fractals of 1024 bytes for i32", drain(f16, fractal=1024), drain(f32, fractal=1024)),
    Twins("a5", "does not split them", drain(f32, op=pt.textract), drain(f32, op=pt.textract, fractal=1024)),
    Twins("a5", "neither quantises nor converts", shared("M", dtype=f16), shared("M")),
    Twins("a5", "neither quantises nor converts", shared("M", **DN), shared("M", **NZ)),
    Twins("a5", "splits an even number", shared("M", valid=(31, 64)), shared("M", valid=(30, 64))),
    Twins("a5", "splits an even number", shared("N", valid=(32, 48)), shared("N", valid=(32, 32))),
    Twins("a5", "is half of that", shared("M", pt.textract, half=(8, 64)), shared("M", pt.textract, half=(16, 64))),
    Twins(BOTH, "A window of an accumulator", out_of_acc(0, 8), out_of_acc(3, 16)),
    Twins(BOTH, "comes from another buffer", into(MAT, 0, 8), into(MAT, 3, 16)),
    Twins("a5", "comes from another buffer", into({**MAT, **ND}, 0, 8, VEC), into({**MAT, **ND}, 3, 16, VEC)),
    Twins("a5", "comes from another buffer", into({**MAT, **ZN}, 8, 0, ZN), into({**MAT, **ZN}, 16, 3, ZN)),
    Twins("a5", "A `mode` is only", into({**MAT, **ZN}, 0, 0, ZN, mode="SPLIT2"), into(MAT, 0, 0, NZ, mode="SPLIT2")),
    Twins("a5", "all the valid rows of `src` are moved", repacked(16, 17), repacked(9, 16)),
    Twins("a5", "`src` has a valid row unless", repacked(0, 0), repacked(1, 1)),
    Twins("a5", "valid width is taken for the pitch", row_to_mat(0, 8), row_to_mat(1, 16)),
    Twins("a5", "valid width is taken for the pitch", row_to_mat(1, 0, 32), row_to_mat(0, 0, 32)),
    Twins("a5", "`dst0` does not have valid columns", cut((0, 16), (16, 16)), cut((0, 0), (16, 16))),
    Twins("a5", "`dst1` does not have valid columns", cut((16, 16), (0, 16)), cut((16, 16), (16, 0))),
]
for op, small in ((pt.textract, "dst"), (pt.tinsert, "src")):
    ALIGNED = "a window of an NZ tile starts"
    TWINS += [
        Twins("a5", f"`{small}` does not have valid rows", window(op, (16, 0)), window(op, (0, 16))),
        Twins("a2a3", ALIGNED, window(op, at=(0, 8)), window(op, (1, 1), (3, 5))),
        Twins("a2a3", ALIGNED, window(op, at=(8, 0), **NZ), window(op, at=(16, 16), **NZ)),
        Twins("a5", ALIGNED, window(op, at=(0, 8), **NZ), window(op, at=(3, 16), **NZ)),
    ]
