import numpy as np

import ptile as pt
from ptile.isa.transfer.load_store import tprefetch_async
from tests.support.twins import Twins, call, in_cpp, tile

ROWS = {"blayout": "RowMajor", "slayout": "NoneBox"}
SCALES = {"loc": "Mat", "blayout": "RowMajor", "slayout": "RowMajor", "fractal": 32}


def move(instruction, make_tile, shape, stride, dtype=pt.f32, layout="ND", offset=0):
    """A transfer through a view with constant sizes."""

    @pt.kernel(sync="auto")
    def kernel(x):
        view = pt.GlobalTensor(x, shape, stride, layout=layout, offset=offset, dtype=dtype)
        instruction(*((make_tile(), view) if instruction is pt.tload else (view, make_tile())))

    return kernel, np.zeros(offset + max(n * abs(step) for n, step in zip(shape, stride)) + 64, np.float32)


def rows_apart(instruction, stride, **options):
    return move(instruction, tile(pt.f32, 2, 16, **options), (2, 16), (stride, 1), offset=16)


def into_fractals(stride):
    return move(pt.tload, tile(pt.f32, 16, 16, loc="Mat"), (16, 16), (stride, 1))


def in_64_bits(**options):
    return call(pt.tload, tile(pt.i64, 16, 16, **options), np.zeros((16, 16), np.int64))


def many_lines(rows):
    return call(pt.tstore, np.zeros((rows, 8), np.float32), tile(pt.f32, 4096, 8, valid=(rows, 8)))


def in_mat(instruction, stride):
    return rows_apart(instruction, stride, loc="Mat", **ROWS)


def line(instruction, rows, cols):
    return move(instruction, tile(pt.f32, rows, 16, loc="Mat", valid=(1, cols), **ROWS), (1, cols), (16, 1))


def long_line(cols):
    return call(pt.tload, tile(pt.i8, 1, 1 << 16, loc="Mat", valid=(1, cols), **ROWS), np.zeros(cols, np.int8))


def tall(rows):
    return call(pt.tload, tile(pt.f32, rows, 8, valid=(9, 8)), np.zeros((9, 8), np.float32))


def fractals(size):
    return call(pt.tload, tile(pt.f32, 16, 16, loc="Mat", fractal=size), np.zeros((16, 16), np.float32))


def longs(pad):
    return call(pt.tload, tile(pt.i64, 8, 8, pad=pad), np.zeros((8, 8), np.int64))


def constant(shape):
    return move(pt.tload, tile(pt.f32, 8, 16, valid=(4, 8)), shape, (16, 1))


def fp4(rows, layout="ND"):
    stride = (1, 64) if layout == "DN" else (64, 1)
    mat = tile(pt.f4e2m1x2, rows, 64, loc="Mat", valid=(64, 64))
    return move(pt.tload, mat, (64, 64), stride, pt.f4e2m1x2, layout)


def scales(dtype, cols=2):
    return move(pt.tload, tile(dtype, 16, 2, valid=(16, cols), **SCALES), (16, 1, 2), (2, 2, 1), dtype, "MX_A_ND")


def wide_accumulator(cols):
    return move(pt.tstore, tile(pt.f32, 16, cols, loc="Acc", valid=(16, 16)), (16, 16), (16, 1))


def strips(count, stride):
    accumulator = tile(pt.f32, 16, 32, loc="Acc", valid=(16, 8 * count))
    return move(pt.tstore, accumulator, (count, 1, 16, 8), (stride, 128, 8, 1), layout="NZ")


def feature_map(dtype, c0, pitch=1):
    def map_tile():
        return pt.ConvTile(dtype, (1, 1, 2, 1, c0))

    return move(pt.tload, map_tile, (1, 1, 2, 1, c0), (0, 0, pitch * c0, c0, 1), dtype)


def paired(instruction, layout, **options):
    shape, stride = ((1, 16, 8), (128, 8, 1)) if layout == "NZ" else ((16, 8), (8, 1))
    return move(instruction, tile(pt.f32, 16, 8, **options), shape, stride, layout=layout)


def in_strips(width):
    return move(
        pt.tload,
        tile(pt.f32, 16, 16, loc="Mat"),
        (16 // width, 1, 16, width),
        (16 * width,) * 2 + (width, 1),
        layout="NZ",
    )


def matrices(count):
    return move(pt.tload, tile(pt.f32, 16, 8, loc="Mat"), (count, 16 // count, 8), (64, 8, 1))


def added(dtype):
    return call(pt.tstore, np.zeros((8, 8), dtype), tile(dtype, 8, 8), atomic="AtomicAdd")


def long_column(rows):
    return call(
        pt.tload, tile(pt.i8, rows, 1, loc="Mat", blayout="ColMajor", slayout="NoneBox"), np.zeros(rows, np.int8)
    )


def scale_pairs(shape, stride):
    return move(pt.tload, tile(pt.f8e8m0, 16, 4, **SCALES), shape, stride, pt.f8e8m0, "MX_A_ND")


@pt.kernel(sync="auto")
def one_of_a_batch(x, is_constant: pt.Const):
    pt.tload(pt.Tile(pt.f32, (16, 8), loc="Mat"), x[:1] if is_constant else x)


BATCH = np.zeros((1, 16, 8), np.float32)


def prefetch(cols):
    return call(lambda x: tprefetch_async(x[:2, :cols]), np.zeros((2, 16), np.float32))


TWINS = [
    Twins("a2a3 a5", "or else nothing is fetched", prefetch(8), prefetch(16)),
    *(
        Twins("a2a3 a5", "copies contiguous bursts", *(move(way, tile(pt.f32, 2, 8), (2, 8), (16, n)) for n in (2, 1)))
        for way in (pt.tload, pt.tstore)
    ),
    Twins("a2a3 a5", "In a load, the layouts", paired(pt.tload, "NZ"), paired(pt.tload, "ND")),
    Twins("a2a3 a5", "In a load, the layouts", paired(pt.tload, "ND", loc="Left"), paired(pt.tload, "ND", loc="Mat")),
    Twins("a2a3 a5", "In a store, the layouts", paired(pt.tstore, "ND", loc="Mat"), paired(pt.tstore, "ND")),
    Twins("a2a3 a5", "an NZ or NC1HWC0 view is 32 bytes", in_strips(16), in_strips(8)),
    Twins("a2a3 a5", "moves one matrix", matrices(2), matrices(1)),
    Twins("a2a3 a5", "Only these are added", added(np.uint32), added(np.int32)),
    Twins("a5", "at most 16,384 rows", long_column(16416), long_column(16384)),
    Twins("a5", "of an MX view is 2", scale_pairs((16, 1, 4), (4, 4, 1)), scale_pairs((16, 2, 2), (4, 2, 1))),
    Twins("a5", "constants of its type", in_cpp((one_of_a_batch, BATCH, False)), in_cpp((one_of_a_batch, BATCH, True))),
    *(
        twins
        for way in (pt.tload, pt.tstore)
        for twins in (
            Twins("a2a3 a5", "is negative", rows_apart(way, -16), rows_apart(way, 16)),
            Twins("a2a3", "do not overlap or repeat", rows_apart(way, 15), rows_apart(way, 16)),
            Twins("a2a3", "whole number of 32-byte blocks", in_mat(way, 20), in_mat(way, 24)),
            Twins("a2a3", "at most 65,535 of them", in_mat(way, 16 + 8 * 65536), in_mat(way, 16 + 8 * 65535)),
        )
    ),
    Twins("a2a3", "lines in whole blocks", line(pt.tload, 2, 9), line(pt.tload, 1, 9)),
    Twins("a2a3", "lines in whole blocks", line(pt.tstore, 1, 9), line(pt.tstore, 1, 8)),
    Twins("a2a3", "at most 65,535 elements", long_line(65536), long_line(65535)),
    Twins("a2a3", "fewer than 4,096 rows", tall(4096), tall(4095)),
    Twins("a2a3 a5", "fractals of 512 bytes only", fractals(1024), fractals(512)),
    Twins("a5", "no pad value other than zero", longs("Min"), longs("Zero")),
    Twins("a5", "tile are both constants", constant((4, 16)), constant((4, 8))),
    Twins("a5", "tile are both constants", constant((8, 8)), constant((4, 8))),
    Twins("a5", "DN view of fp4", fp4(64, "DN"), fp4(64)),
    Twins("a5", "at most 524,288 elements", fp4(8208), fp4(8192)),
    Twins("a5", "holds MX scales", scales(pt.u8), scales(pt.f8e8m0)),
    Twins("a5", "loaded move in pairs", scales(pt.f8e8m0, 1), scales(pt.f8e8m0)),
    Twins("a2a3 a5", "has elements of at most 32 bits", feature_map(pt.i64, 4), feature_map(pt.i32, 8)),
    Twins("a2a3", "rows of a feature map", feature_map(pt.f32, 8, 65537), feature_map(pt.f32, 8, 65536)),
    Twins("a2a3", "column stride of at most", into_fractals(65536), into_fractals(65535)),
    Twins("a2a3 a5", "64-bit elements move only", in_64_bits(loc="Mat"), in_64_bits()),
    Twins("a2a3", "at most 4,095 lines", many_lines(4096), many_lines(4095)),
    Twins("a2a3", "all lie in one place", into_fractals(0), into_fractals(16)),
    Twins("a5", "at most 4,095 columns", wide_accumulator(4096), wide_accumulator(4080)),
    Twins("a2a3 a5", "without gaps between its strips", strips(2, 256), strips(2, 128)),
    Twins("a2a3", "multiple of 16 valid columns", strips(3, 128), strips(4, 128)),
]
