"""Moves, products, accumulator stores and pushes."""

import numpy as np

import ptile as pt
from ptile import bf16, f16, f32, i8, i16, i32, u8, u64
from tests.support.twins import Twins, call, tile

BOTH = "a2a3 a5"
ND, DN = {"blayout": "RowMajor", "slayout": "NoneBox"}, {"blayout": "ColMajor", "slayout": "NoneBox"}
NZ, ZN = {"blayout": "ColMajor", "slayout": "RowMajor"}, {"blayout": "RowMajor", "slayout": "ColMajor"}
ZZ = {"blayout": "RowMajor", "slayout": "RowMajor"}
MAT, LEFT, ACC = {"loc": "Mat"}, {"loc": "Left"}, {"loc": "Acc"}
ONE = 0x3F800000  # a quantisation word with the scale 1


def move(dtype, dst, src, op=pt.tmov):
    return call(op, tile(dtype, 32, 32, **dst), tile(dtype, 32, 32, **src))


def row(loc, dtype, source, cols, op=pt.tmov):
    return call(op, tile(dtype, 1, cols, loc=loc), tile(source, 1, cols, **MAT, **ND))


def drain(dtype, *rest, op=pt.tmov, rows=32, **dst):
    return call(op, tile(dtype, rows, 32, **{**MAT, **dst}), tile(f32, 32, 32, **ACC), *rest)


def scales(layout):
    options = {"fractal": 32, **layout}
    return call(pt.tmov, tile(pt.f8e8m0, 32, 32, loc="ScaleLeft"), tile(pt.f8e8m0, 32, 32, **MAT, **options))


def window(op, dtype, rows=16, **options):
    layout = {key: value for key, value in options.items() if key != "valid"}
    tiles = tile(dtype, rows, 32, **options), tile(dtype, 32, 64, **layout)
    return call(op, *(tiles if op is pt.textract else tiles[::-1]))


def vector_at(col):
    return call(pt.textract, tile(f16, 1, 256, **LEFT), tile(f16, 1, 512, **MAT, **ND), 0, col)


def compact_left(row):
    return call(pt.textract, tile(f16, 32, 32, valid=(16, 32), compact=True, **LEFT), tile(f16, 32, 32, **MAT), row, 0)


def empty(op, m, k):
    return call(op, tile(f32, 16, 16, **ACC), tile(f16, 16, 16, valid=(m, k), **LEFT), tile(f16, 16, 16, loc="Right"))


def deep(k):
    left, right = tile(i8, 1, 4096, **LEFT), tile(i8, 4096, 16, loc="Right", valid=(k, 16))
    return call(pt.tgemv, tile(i32, 16, 16, **ACC), left, right)


def accumulate(addr):
    sums = tile(f32, 16, 16, addr=0, **ACC), tile(f32, 16, 16, addr=addr, **ACC)
    return call(pt.tmatmul_acc, *sums, tile(f16, 16, 16, **LEFT), tile(f16, 16, 16, loc="Right"))


def microscaled(k=64, scale_at=0):
    left = tile(pt.f8e4m3, 16, k, addr=0, **LEFT), tile(pt.f8e8m0, 16, 2, loc="ScaleLeft", addr=scale_at)
    right = tile(pt.f8e4m3, k, 32, loc="Right", addr=0), tile(pt.f8e8m0, 2, 32, loc="ScaleRight", addr=0)
    return call(pt.tmatmul_mx, tile(f32, 16, 32, **ACC), *left, *right)


def words_in(cols):
    return drain(i8, tile(f32, 1, cols, loc="Scaling"), op=pt.tmov_fp)


def laid_as_nz(split):
    return push(tile(f32, 16, 16, **ACC), tile(f32, 16, 16, **NZ), split, False, layout="NZ2NZ")


def words_at(addr):
    return drain(i8, tile(u64, 1, 32, loc="Scaling", addr=addr), op=pt.tmov_fp)


def product(rows=16, k=32, bias=None):
    operands = tile(f32, 16, 16, **ACC), tile(f16, rows, 32, valid=(1, k), **LEFT), tile(f16, 32, 16, loc="Right")
    return call(pt.tmatmul_bias, *operands, tile(f32, bias, 16, loc="Bias")) if bias else call(pt.tmatmul, *operands)


def store(dtype):
    return call(pt.tstore, np.zeros((16, 16), dtype), tile(i32, 16, 16, **ACC), ONE)


def push(pushed, popped, split="TILE_UP_DOWN", to_cube=True, **options):
    @pt.kernel(sync="auto")
    def kernel():
        fifo = pt.Fifo(0, "DIR_V2C" if to_cube else "DIR_C2V", 8192, 2)
        with (pt.vector if to_cube else pt.cube)():
            pt.tpush(fifo, pushed(), split=split, **options)
        with (pt.cube if to_cube else pt.vector)():
            pt.tpop(fifo, popped(), split=split)
            pt.tfree(fifo, split=split)

    return (kernel,)


def up(dtype, **options):
    return push(tile(dtype, 16, 32, **options), tile(dtype, 32, 32, **MAT))


def sideways(cols):
    return push(tile(f16, 16, 32, valid=(16, cols), **NZ), tile(f16, 16, 64, **MAT), "TILE_LEFT_RIGHT")


def down(cols):
    return push(tile(f32, 16, cols, valid=(16, 32), **ACC), tile(f32, 16, cols // 2), "TILE_LEFT_RIGHT", False)


def in_fractals(dtype):
    return push(tile(dtype, 16, 16, **ACC), tile(dtype, 16, 16, **NZ), "TILE_NO_SPLIT", False, layout="NZ2NZ")


def part(op, layout, valid):
    return move(f16, {**MAT, **layout, "valid": valid}, {**layout, "valid": valid}, op)


def to_mat(rows):
    return call(pt.textract, tile(f16, 32, 32, valid=(16, 32), **MAT), tile(f16, rows, 32, **NZ))


def column(rows):
    return call(pt.tmov, *[tile(f32, 16, 8, valid=(rows, 8), **DN)] * 2)


def repack(rows):
    return call(pt.tmov, tile(f32, rows, 32, valid=(8, 32), **NZ), tile(f32, 16, 32, valid=(8, 32)))


def cut_in_two(rows):
    return call(pt.textract, *[tile(f32, rows, 32, valid=(8, 32), **NZ)] * 2, tile(f32, 16, 32))


def nibbles(op, cols, **layout):
    tiles = tile(pt.f4e2m1x2, 16, 64, valid=(1, cols), **layout), tile(pt.f4e2m1x2, 16, 64, **layout)
    return call(op, *(tiles if op is pt.textract else tiles[::-1]))


def narrow_right(**options):
    """`Right` is filled with the pitch of its 32 columns, unless it is compact, and read with that of the valid 16."""

    @pt.kernel(sync="auto")
    def kernel():
        right = pt.Tile(f16, (32, 32), loc="Right", valid=(32, 16), **options)
        pt.tmov(right, pt.Tile(f16, (32, 32), **MAT))
        pt.tmatmul(pt.Tile(f32, (16, 16), **ACC), pt.Tile(f16, (16, 32), **LEFT), right)

    return (kernel,)


def popped_as(cols):
    """Through global memory, which holds rows of the 16 valid columns that were pushed."""

    @pt.kernel(sync="auto")
    def kernel(ring):
        fifo = pt.Fifo(0, "DIR_C2V_GM", 2048, 2, gm=ring)
        with pt.cube():
            pt.tpush(fifo, pt.Tile(f32, (16, 16), **ACC), split="TILE_UP_DOWN")
        with pt.vector():
            pt.tpop(fifo, pt.Tile(f32, (8, 16), valid=(8, cols)), split="TILE_UP_DOWN")

    return kernel, np.zeros(1024, np.float32)


WORDS, IGNORED = tile(u64, 1, 32, loc="Scaling"), "the scale would be ignored"
TWINS = [
    Twins(BOTH, "error[operand]", narrow_right(), narrow_right(compact=True), "A product takes the pitches"),
    Twins(BOTH, "error[operand]", popped_as(8), popped_as(16), "Each end lays an item out"),
    Twins(BOTH, "words of 8 bytes are read", words_in(32), words_in(64)),
    Twins("a5", "only for an Acc that is not split", laid_as_nz("TILE_UP_DOWN"), laid_as_nz("TILE_NO_SPLIT")),
    Twins("a5", IGNORED, drain(f32, ONE), drain(f16, ONE)),
    Twins("a5", IGNORED, drain(f32, WORDS, op=pt.tmov_fp), drain(f16, WORDS, op=pt.tmov_fp)),
    Twins("a5", "gets the pitch of its valid rows", repack(8), repack(16)),
    Twins("a5", "gets the pitch of its valid rows", cut_in_two(8), cut_in_two(16)),
    Twins("a5", "What goes to `Left` or `Right`", move(u8, LEFT, MAT), move(i8, LEFT, MAT)),
    Twins("a5", "What goes to `Left` or `Right`", move(i32, MAT, NZ), move(f32, MAT, NZ)),
    Twins(BOTH, "multiples of 512 bytes", row("Left", f16, f16, 128), row("Left", f16, f16, 256)),
    Twins(
        BOTH,
        "only from a `Mat` tile with fractals",
        call(pt.textract, tile(f16, 1, 16, loc="Right"), tile(f16, 1, 16, **MAT, **ND)),
        move(f16, {"loc": "Right"}, MAT, pt.textract),
    ),
    Twins("a5", "ZZ for a move to `ScaleLeft`", scales(NZ), scales(ZZ)),
    Twins(BOTH, "A bias is i32 or f32", row("Bias", f16, f16, 32), row("Bias", f32, f16, 32)),
    Twins("a2a3", "A bias is i32 or f32", row("Bias", f32, bf16, 32), row("Bias", i32, i32, 32)),
    Twins("a2a3", "multiple of 64 bytes long", row("Bias", f32, f16, 16), row("Bias", f32, f16, 32)),
    Twins(BOTH, "holds 64-bit integers", row("Scaling", f32, f32, 32), row("Scaling", u64, u64, 32)),
    Twins(BOTH, "Nothing is moved to a `Bias`", row("Bias", f32, f32, 32, pt.textract), row("Bias", f32, f32, 32)),
    Twins(BOTH, "starts at a multiple of 512 bytes", vector_at(16), vector_at(256)),
    Twins("a2a3", "even if `dst` is compact", compact_left(16), compact_left(0)),
    Twins("a2a3", "goes only to an NZ `Mat` tile", drain(f16, **ND), drain(f16)),
    Twins("a2a3", "and not as u8", drain(u8, ONE), drain(i8, ONE)),
    Twins("a5", "only to an ND, DN or NZ tile", drain(f16, **ZN), drain(f16, **ND)),
    Twins(BOTH, "has room for the valid region", drain(i8, ONE, rows=16), drain(i8, ONE)),
    Twins("a5", "goes to `Mat` only as NZ", drain(f16, op=pt.textract, **ND), drain(f16, op=pt.textract)),
    Twins(
        "a5",
        "goes to `Vec` only as ND",
        drain(f16, op=pt.textract, loc="Vec", **NZ),
        drain(f16, op=pt.textract, loc="Vec"),
    ),
    Twins(
        "a2a3",
        "whole shape of an accumulator",
        call(pt.tinsert, tile(f16, 32, 32, **MAT), tile(f32, 32, 32, valid=(16, 32), **ACC), 16, 0),
        call(pt.tinsert, tile(f16, 32, 32, **MAT), tile(f32, 16, 32, **ACC), 16, 0),
    ),
    Twins("a2a3", "still copied row by row", column(8), column(16)),
    Twins("a5", "still copied row by row", move(f16, NZ, NZ), move(f16, ZN, ZN)),
    Twins("a5", "goes only to ND, NZ or ZN", move(f16, DN, {}), move(f16, NZ, {})),
    Twins("a5", "from row-major to fractals", move(i16, NZ, {}), move(u8, NZ, {})),
    Twins("a5", "From row-major to ZN", move(f16, {"valid": (32, 16), **ZN}, {}), move(f16, ZN, {})),
    Twins("a5", "keeps its layout", move(f16, MAT, {}), move(f16, {**MAT, **ND}, {})),
    Twins("a5", "keeps its layout", move(f16, MAT, {}, pt.tinsert), move(f16, MAT, NZ, pt.tinsert)),
    Twins("a5", "unless `src` is ND or NZ", part(pt.tmov, ZN, (32, 32)), part(pt.tinsert, ZN, (32, 32))),
    Twins("a5", "goes as one run", part(pt.tmov, ND, (32, 16)), part(pt.tmov, ND, (16, 32))),
    Twins("a5", "at least as many rows as `dst`", to_mat(16), to_mat(32)),
    Twins("a5", "`src` is ND, NZ or ZN", part(pt.tinsert, DN, (32, 32)), part(pt.tinsert, ND, (32, 32))),
    Twins("a5", "valid in whole 32-byte blocks", part(pt.tinsert, ND, (32, 24)), part(pt.tinsert, ND, (32, 16))),
    Twins(BOTH, "K is at least 1", product(k=0), product()),
    Twins(BOTH, "K is at least 1", empty(pt.tmatmul, 16, 0), empty(pt.tmatmul, 0, 0)),
    Twins(BOTH, "K is at least 1", empty(pt.tmatmul, 16, 0), empty(pt.tmatmul_acc, 16, 0)),
    Twins(BOTH, "M, K and N are at most 4095", deep(4096), deep(4095)),
    Twins(BOTH, "has the address of `c_out`", accumulate(1024), accumulate(0)),
    Twins("a5", "a multiple of 64 columns", microscaled(32), microscaled()),
    Twins("a5", "a sixteenth of its operand's address", microscaled(scale_at=64), microscaled()),
    Twins(BOTH, "is one row of a multiple of 64 bytes", row("Scaling", u64, u64, 8), row("Scaling", u64, u64, 16)),
    Twins(BOTH, "Nothing is inserted from", move(f16, LEFT, MAT, pt.tinsert), move(f16, LEFT, MAT, pt.textract)),
    Twins(BOTH, "The address of `fp`", words_at(64), words_at(128)),
    Twins(BOTH, "read in fractals of 16 rows", product(rows=1), product(rows=1, k=16)),
    Twins(BOTH, "`bias` has one row", product(bias=2), product(bias=1)),
    Twins("a2a3", "and not as i16", store(np.int16), store(np.float16)),
    Twins("a5", "keeps the layout of the tile", up(f16), up(f16, **NZ)),
    Twins("a5", "What is pushed straight", up(u8, **NZ), up(i8, **NZ)),
    Twins("a5", "pushed side by side", sideways(24), sideways(32)),
    Twins("a5", "multiple of 32 columns", down(48), down(32)),
    Twins("a5", "NZ tile of i32", in_fractals(i32), in_fractals(f32)),
]
for op, small in ((pt.textract, "dst"), (pt.tinsert, "src")):
    TWINS += [
        Twins("a5", IGNORED, drain(f32, ONE, 0, 0, op=op), drain(f16, ONE, 0, 0, op=op)),
        Twins("a5", "would move a whole byte", nibbles(op, 1, **NZ), nibbles(op, 64, **NZ)),
        Twins("a5", "reach twice as far", nibbles(op, 64), nibbles(op, 64, **NZ)),
        Twins(BOTH, "both are NZ", window(op, f16, **DN), window(op, f16, **NZ)),
        Twins(BOTH, f"shape of `{small}` is no larger", window(op, f16, 64, valid=(8, 32)), window(op, f16)),
        Twins("a2a3", "`Vec`, the elements have at most 32", window(op, u64), window(op, i32)),
        Twins("a2a3", f"a `{small}` of bytes", window(op, i8, valid=(8, 7)), window(op, i8, valid=(1, 1))),
        Twins("a2a3", "NZ tiles have a multiple of 16 rows", window(op, f16, 8, **NZ), window(op, f16, **NZ)),
        Twins("a5", "A window of a `Vec` tile", window(op, i16), window(op, f16)),
    ]
