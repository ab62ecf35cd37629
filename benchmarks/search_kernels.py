"""Kernels whose fault shows at few sizes. With `bad=False`, each is its own sound twin.

`CASES` gives the smallest failing sizes of each, which follow from its text.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ptile as pt


class Case(NamedTuple):
    make: object  # from `bad` to a kernel
    arguments: object
    ranges: dict
    smallest: dict
    kind: str


CASES = {}
N, BLOCKS = range(1, 100_001), range(1, 49)
MATRIX = {"m": range(1, 5000), "n": range(8, 4097, 8)}


def vectors(n):
    return pt.output(np.empty((1, n), np.float32)), np.ones((1, n), np.float32)


def matrices(m, n):
    return pt.output(np.empty((m, n), np.float32)), np.ones((m, n), np.float32)


def with_count(n):
    return *vectors(n), n


def case(kind, smallest, arguments=vectors, **ranges):
    def register(make):
        CASES[make.__name__] = Case(make, arguments, ranges or {"n": N}, smallest, kind)

    return register


def copy(out, x, tile, first, width, row=0, skip=False):
    """Copies part of a row. With `skip`, the store does not wait for the load."""
    pt.set_valid(tile, 1, width)
    pt.tload(tile, x[row : row + 1, first : first + width])
    if not skip:
        pt.set_wait_flag("MTE2", "MTE3")
    pt.tstore(out[row : row + 1, first : first + width], tile)
    pt.set_wait_flag("MTE3", "MTE2")


def racing_when(condition):
    """A kernel that shares tiles of 64 among the blocks, and leaves out a flag for a tile that meets the condition."""

    def make(bad):
        @pt.kernel
        def kernel(out, x):
            tile, (m, n) = pt.Tile(pt.f32, (1, 64)), x.shape
            for row in range(m):
                for first in range(64 * pt.block_idx(), n, 64 * pt.block_num()):
                    width = min(64, n - first)
                    if condition(m, n, first // 64, width):
                        copy(out, x, tile, first, width, row, skip=bad)
                    else:
                        copy(out, x, tile, first, width, row)

        return kernel

    make.__name__ = condition.__name__
    return make


@case("race", {"n": 37})
@racing_when
def one_tail_width(m, n, index, width):
    return width == 37


@case("race", {"n": 64 * 300 + 1})
@racing_when
def one_late_trip(m, n, index, width):
    return index == 300


@case("race", {"n": 64 * 80 + 53})
@racing_when
def tail_after_many_trips(m, n, index, width):
    return index >= 80 and width == 53


@case("race", {"n": 40_777})
@racing_when
def rare_remainder(m, n, index, width):
    return n % 1000 == 777 and n > 40_000


@case("race", {"n": 99_991})
@racing_when
def remainder_past_a_threshold(m, n, index, width):
    return n > 99_000 and n % 10_000 == 9991


@case("race", {"m": 200, "n": 200}, matrices, **MATRIX)
@racing_when
def large_square(m, n, index, width):
    return m == n and m >= 200


@case("race", {"m": 17, "n": 3856, "blocks": 1}, matrices, **MATRIX, blocks=BLOCKS)
@racing_when
def product_past_16_bits(m, n, index, width):
    return m * n > 65_536


@case("race", {"m": 4, "n": 4096}, matrices, **MATRIX)
@racing_when
def one_sum(m, n, index, width):
    return m + n == 4100


@case("race", {"m": 3, "n": 40, "blocks": 5}, matrices, **MATRIX, blocks=BLOCKS)
@racing_when
def three_at_once(m, n, index, width):
    return m % 16 == 3 and width == 40 and pt.block_num() == 5


@case("race", {"n": 64 * 14 + 1, "blocks": 7}, n=N, blocks=BLOCKS)
@racing_when
def tiles_against_blocks(m, n, index, width):
    return pt.block_num() > 6 and (n + 63) // 64 == 2 * pt.block_num() + 1


@case("race", {"n": 64 * 3 + 1})
def wrap_of_the_third_buffer(bad):
    @pt.kernel
    def kernel(out, x):
        tiles, n = [pt.Tile(pt.f32, (1, 64)) for _ in range(3)], x.shape[1]
        for first in range(0, n, 64):
            trip, width = first // 64, min(64, n - first)
            tile = tiles[trip % 3]
            if trip >= (4 if bad else 3):
                pt.set_wait_flag("MTE3", "MTE2")
            pt.set_valid(tile, 1, width)
            pt.tload(tile, x[:, first : first + width])
            pt.set_wait_flag("MTE2", "MTE3")
            pt.tstore(out[:, first : first + width], tile)

    return kernel


@case("deadlock", {"n": 1, "blocks": 2}, n=N, blocks=BLOCKS)
def block_with_no_work(bad):
    @pt.kernel
    def kernel(out, x):
        tile, n, start = pt.Tile(pt.f32, (1, 64)), x.shape[1], 64 * pt.block_idx()
        for first in range(start, n, 64 * pt.block_num()):
            copy(out, x, tile, first, min(64, n - first))
            if first == start:
                pt.set_flag("MTE3", "V", 1)
        if bad or start < n:
            pt.wait_flag("MTE3", "V", 1)

    return kernel


@case("uninitialized", {"n": 65_537})
def masked_offset(bad):
    @pt.kernel
    def kernel(out, x):
        tile, n = pt.Tile(pt.f32, (1, 256)), x.shape[1]
        for first in range(0, n, 256):
            copy(out, x, tile, first & (0xFFFF if bad else 0xFFFFFF), min(256, n - first))

    return kernel


@case("uninitialized", {"n": 129, "blocks": 2}, n=N, blocks=BLOCKS)
def tiles_left_over(bad):
    @pt.kernel
    def kernel(out, x):
        tile, n, blocks = pt.Tile(pt.f32, (1, 64)), x.shape[1], pt.block_num()
        tiles = (n + 63) // 64
        share = max(tiles // blocks, 1) if bad else (tiles + blocks - 1) // blocks
        for index in range(share * pt.block_idx(), min(share * (pt.block_idx() + 1), tiles)):
            copy(out, x, tile, 64 * index, min(64, n - 64 * index))

    return kernel


@case("uninitialized", {"n": 64 * 255 + 1})
def eight_bit_count(bad):
    @pt.kernel
    def kernel(out, x):
        tile, n = pt.Tile(pt.f32, (1, 64)), x.shape[1]
        for index in range((n + 63) // 64 % (256 if bad else 65_536)):
            copy(out, x, tile, 64 * index, min(64, n - 64 * index))

    return kernel


@case("race", {"n": 1025})
def tiles_that_grow_together(bad):
    """No comparison tells of this fault: two tiles overlap once a row is long enough."""

    @pt.kernel
    def kernel(out, x):
        a, b, n = pt.Tile(pt.f32, (1, 2048)), pt.Tile(pt.f32, (1, 2048)), x.shape[1]
        pt.tassign(a, 0)
        pt.tassign(b, 4096 if bad else 8192)
        for first in range(0, n, 2048):
            pt.set_valid(b, 1, 8)
            pt.texpands(b, 0.0)
            copy(out, x, a, first, min(2048, n - first))
            pt.pipe_barrier("ALL")

    return kernel


@case("race", {"rows": 1, "heads": 13}, lambda rows, heads: vectors(rows + 96 * heads), rows=range(1, 96), heads=BLOCKS)
@racing_when
def size_from_arithmetic(m, n, index, width):
    return n // 96 == 13


@case("race", {"n": 64 * 21})
def sizes_that_an_assert_refuses(bad):
    @pt.kernel
    def kernel(out, x):
        tile, n = pt.Tile(pt.f32, (1, 64)), x.shape[1]
        assert n % 192 == 0
        for first in range(0, n, 64):
            if first == 64 * 19:
                copy(out, x, tile, first, 64, skip=bad)
            else:
                copy(out, x, tile, first, 64)

    return kernel


@case("race", {"n": 4321}, lambda n: (*vectors(n), np.array([n], np.int32)))
def size_in_an_array(bad):
    @pt.kernel
    def kernel(out, x, sizes):
        tile, n = pt.Tile(pt.f32, (1, 64)), sizes[0]
        for first in range(0, n, 64):
            if n == 4321:
                copy(out, x, tile, first, min(64, n - first), skip=bad)
            else:
                copy(out, x, tile, first, min(64, n - first))

    return kernel


@case("race", {"m": 21, "n": 296}, lambda m, n: (*matrices(m, n), (m, n)), m=range(1, 300), n=range(8, 1025, 8))
def constant_shape(bad):
    @pt.kernel
    def kernel(out, x, shape: pt.Const):
        tile, (m, n) = pt.Tile(pt.f32, (1, 64)), shape
        for row in range(m):
            for first in range(0, n, 64):
                if row == 20 and first == 256 and n - first == 40:
                    copy(out, x, tile, first, 40, row, skip=bad)
                else:
                    copy(out, x, tile, first, min(64, n - first), row)

    return kernel


@case("race", {"n": 512 + 491}, with_count, n=range(1, 5000))
def constant_that_unrolls(bad):
    @pt.kernel
    def kernel(out, x, n: pt.Const):
        tile = pt.Tile(pt.f32, (1, 512))
        for trip in pt.unroll((n + 511) // 512):
            width = min(512, n - 512 * trip)
            copy(out, x, tile, 512 * trip, width, skip=bad and trip == 1 and width == 491)

    return kernel


def chunks(n):
    return pt.output(np.empty((n + 0xFFFFF >> 20, 8), np.float32)), n


@case("uninitialized", {"n": (1 << 24) + 1}, chunks, n=range(1, 1 << 40))
def count_in_single_precision(bad):
    @pt.kernel(sync="auto")
    def kernel(out, n):
        tile, trips = pt.Tile(pt.f32, (1, 8)), int(n / 1048576.0) if bad else n >> 20
        if trips < n / 1048576.0 if bad else n & 0xFFFFF:
            trips += 1
        pt.texpands(tile, 0.0)
        for trip in range(trips):
            pt.tstore(out[trip : trip + 1, :], tile)

    return kernel


@case("deadlock", {"n": 65, "blocks": 3}, n=N, blocks=range(3, 49))
def meeting_in_a_ragged_round(bad):
    @pt.kernel
    def kernel(out, x):
        tile, n = pt.Tile(pt.f32, (1, 64)), x.shape[1]
        for start in range(0, n, 64 * pt.block_num()):
            first = start + 64 * pt.block_idx()
            if first < n:
                copy(out, x, tile, first, min(64, n - first))
            if not bad or first < n or n <= 64:
                pt.syncall()

    return kernel


@case("uninitialized", {"m": 161, "n": 72, "blocks": 1}, matrices, **MATRIX, blocks=BLOCKS)
def last_group_of_a_swizzle(bad):
    @pt.kernel(sync="auto")
    def kernel(out, x):
        tile, (m, n) = pt.Tile(pt.f32, (32, 64)), x.shape
        down, across = (m + 31) // 32, (n + 63) // 64
        for index in range(pt.block_idx(), down * across, pt.block_num()):
            group, place = index // (4 * across), index % (4 * across)
            height = min(4, down - 4 * group)
            top, left = 32 * (4 * group + place % height), 64 * (place // height)
            if bad and group > 0 and height == 2:
                left = 64 * (place // 4)
            rows, cols = min(32, m - top), min(64, n - left)
            pt.set_valid(tile, rows, cols)
            pt.tload(tile, x[top : top + rows, left : left + cols])
            pt.tstore(out[top : top + rows, left : left + cols], tile)

    return kernel


def loaded(name, text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_text(text, encoding="utf-8")
        return pt.load(path)


CPP = """#include <pto/pto-inst.hpp>
#include <cassert>
using namespace pto;
__global__ AICORE void copy(__gm__ float* out, __gm__ float* x, int n) {
    using View = GlobalTensor<float, Shape<1, 1, 1, 1, -1>, Stride<1, 1, 1, 64, 1>>;
    assert(n != 5);
    for (int i = get_block_idx(); i * 64 < n; i += get_block_num()) {
        OFFSET first = i * 64;
        int width = n - i * 64 < 64 ? n - i * 64 : 64;
        Tile<TileType::Vec, float, 1, 64, BLayout::RowMajor, 1, -1> row(width);
        TASSIGN(row, 0);
        View source(x + first, {width}), result(out + first, {width});
        TLOAD(row, source);
        if (NEEDS_FLAG) PtoSetWaitFlag<PIPE_MTE2, PIPE_MTE3>();
        TSTORE(result, row);
        PtoSetWaitFlag<PIPE_MTE3, PIPE_MTE2>();
    }
}
"""


def from_cpp(offset="int", needs_flag="true"):
    return loaded("copy.cpp", CPP.replace("OFFSET", offset).replace("NEEDS_FLAG", needs_flag))


@case("out-of-bounds", {"n": 32_769, "blocks": 1}, with_count, n=N, blocks=BLOCKS)
def cpp_short_offset(bad):
    return from_cpp(offset="int16_t" if bad else "int32_t")


@case("uninitialized", {"n": 65_537, "blocks": 1}, with_count, n=N, blocks=BLOCKS)
def cpp_unsigned_offset(bad):
    return from_cpp(offset="uint16_t" if bad else "uint32_t")


@case("race", {"n": 64 * 11 + 24, "blocks": 12}, with_count, n=range(8, 100_001, 8), blocks=BLOCKS)
def cpp_tail_on_one_block(bad):
    return from_cpp(needs_flag="width != 24 || get_block_idx() != 11" if bad else "width > 0")


@case("race", {"n": 64 * 6 + 9}, with_count)
def pto_tail_on_one_trip(bad):
    @pt.kernel
    def kernel(out, x, n):
        tile = pt.Tile(pt.f32, (1, 64))
        out, x = (pt.GlobalTensor(array, (1, n), (n, 1)) for array in (out, x))
        for first in range(0, n, 64):
            if first // 64 % 7 == 6 and n - first == 9:
                copy(out, x, tile, first, 9, skip=bad)
            else:
                copy(out, x, tile, first, min(64, n - first))

    return loaded("copy.pto", kernel.emit("pto", *with_count(64)))
