"""Products, with the TileOp under test at its place among the steps that feed and empty the cube."""

from types import SimpleNamespace

import numpy as np

import ptile as pt
from ptile import tileop
from tests.support.tileop_cases.drawing import FLOATS, Case, Global, case
from tests.support.tileop_cases.indexed import paged

NZ = {"blayout": "ColMajor", "slayout": "RowMajor"}


def steps(draw, *roles):
    """The library, with the TileOp under test in these roles too."""
    return SimpleNamespace(**vars(tileop) | dict.fromkeys((draw.name, *roles), draw.op))


def program(call, want, *arrays, **options):
    return Case(call, [Global(np.ones_like(want)), *map(Global, arrays)], [want], None, **options)


def in_l1(tensor, shape, **options):
    tile = pt.Tile(tensor.dtype, shape, loc="Mat", **options)
    tileop.load(tile, tensor)
    return tile


def row_in_l1(tensor, width):
    return in_l1(tensor, (1, width), blayout="RowMajor", slayout="NoneBox")


def product(ops, order, a, b, bias=None, **options):
    """Of two 32x32 `Mat` tiles."""
    left, right = pt.Tile(a.dtype, (32, 32), loc="Left"), pt.Tile(b.dtype, (32, 32), loc="Right")
    acc = pt.Tile(pt.i32 if a.dtype == pt.i8 else pt.f32, (32, 32), loc="Acc")
    order("MTE2", "MTE1")
    ops.extract_l1_to_l0(left, a)
    ops.extract_l1_to_l0(right, b)
    order("MTE1", "M")
    ops.matmul(acc, left, right, bias, **options)
    order("M", "FIX")
    return acc


def factors(draw, most=3):
    a, b = (draw.small((32, 32), most=most) for _ in range(2))
    return a, b, (a.astype(float) @ b.astype(float)).astype(np.float32 if draw.is_float else np.int32)


@case("matmul extract_l1_to_l0 extract_l1_to_bt", FLOATS + "i8")
def _in_steps_with_a_bias(draw):
    ops, transpose, (m, n) = steps(draw), draw.coin(), (draw.integer(17, 32) for _ in range(2))
    a, b = draw.small((m, 64)), draw.small((64, n))
    bias = draw.small((1, 64), np.float32 if draw.is_float else np.int32)

    def call(order, out, a, b, bias):
        a_l1 = in_l1(a, (32, 64), valid=(m, 64))
        b_l1 = in_l1(b, (32, 64), valid=(n, 64)) if transpose else in_l1(b, (64, 32), valid=(64, n))
        left = pt.Tile(a.dtype, (32, 32), loc="Left", valid=(m, 32))
        right = pt.Tile(a.dtype, (32, 32), loc="Right", valid=(32, n))
        acc, table = pt.Tile(out.dtype, (32, 32), loc="Acc", valid=(m, n)), pt.Tile(out.dtype, (1, 32), loc="Bias")
        staged = row_in_l1(bias, 64)
        order("MTE2", "MTE1")
        ops.extract_l1_to_bt(table, staged, (0, 32))
        for k in range(0, 64, 32):
            ops.extract_l1_to_l0(left, a_l1, (0, k))
            ops.extract_l1_to_l0(right, b_l1, (0, k) if transpose else (k, 0), transpose=transpose)
            order("MTE1", "M")
            ops.matmul(acc, left, right, table, accumulate=k > 0)
            order("M", "MTE1")
        order("M", "FIX")
        ops.store(out, acc)

    want = (a.astype(float) @ b.astype(float) + bias[:, 32 : 32 + n]).astype(bias.dtype)
    return program(call, want, a, b.T.copy() if transpose else b, bias, ulps=0.1)


@case("gather_in_l1", FLOATS + "i8")
def _gathered_rows(draw):
    (cache, tokens, pages, a), b = paged(draw, 32, 32), draw.small((32, 32))

    def call(order, out, cache, tokens, pages, b):
        rows = pt.Tile(cache.dtype, (32, 32), loc="Mat")
        draw.op(rows, cache, tokens, pages, 4)
        tileop.store(out, product(tileop, order, rows, in_l1(b, (32, 32))))

    want = (a.astype(float) @ b.astype(float)).astype(np.float32 if draw.is_float else np.int32)
    return program(call, want, cache, tokens, pages, b, ulps=0.1, index=(2, 12))


@case("extract_l1_to_fb", "f16 i8")
def _scaled_by_column(draw):
    (a, b, ab), scales = factors(draw), np.float32(2) ** draw.rng.integers(0, 3, 48, np.int8)

    def call(order, out, a, b, words):
        staged, table = row_in_l1(words, 48), pt.Tile(pt.u64, (1, 32), loc="Scaling")
        acc = product(tileop, order, in_l1(a, (32, 32)), in_l1(b, (32, 32)))
        draw.op(table, staged, (0, 16))
        order("FIX", "FIX")
        tileop.store(out, acc, scale=table)

    words = scales.view(np.uint32).astype(np.uint64) | 1 << 46
    return program(call, (ab * scales[16:]).clip(-128, 127).astype(np.int8), a, b, words)


@case("extract_l0c_to_l1", "f16 bf16")
def _fed_back(draw):
    a, b, ab = factors(draw)

    def call(order, out, a, b):
        first, right = pt.Tile(a.dtype, (32, 32), loc="Mat"), in_l1(b, (32, 32))
        draw.op(first, product(tileop, order, in_l1(a, (32, 32)), right), relu="NormalRelu")
        order("FIX", "MTE1")
        tileop.store(out, product(tileop, order, first, right))

    return program(call, ab.clip(0) @ np.float32(b), a, b, ulps=0.1)


@case("move_nd_to_nz move_nd2nz copy_ub_to_l1 copy_ub2l1 copy_l0c_to_ub copy_l0c2ub", "", FLOATS + "i8")
def _through_the_vector_buffer(draw):
    role = {"move_nd2nz": "move_nd_to_nz", "copy_ub2l1": "copy_ub_to_l1", "copy_l0c2ub": "copy_l0c_to_ub"}
    ops, (a, b, ab) = steps(draw, role.get(draw.name, draw.name)), factors(draw)

    def call(order, out, a, b):
        rows, boxes = pt.TileTensor(a.dtype, (32, 32)), pt.Tile(a.dtype, (32, 32), **NZ)
        left, result = pt.Tile(a.dtype, (32, 32), loc="Mat"), pt.TileTensor(out.dtype, (32, 32))
        tileop.load(rows, a)
        order("MTE2", "V")
        ops.move_nd_to_nz(boxes, rows)
        order("V", "MTE3")
        ops.copy_ub_to_l1(left, boxes)
        order("MTE3", "MTE1")
        ops.copy_l0c_to_ub(result, product(ops, order, left, in_l1(b, (32, 32))))
        order("FIX", "MTE3")
        tileop.store(out, result)

    return program(call, ab, a, b, ulps=0.1)


@case("matmul_mx extract_mx load_amx load_bmx", "", "f8e4m3 f8e5m2")
def _with_scales(draw):
    ops, a, b = steps(draw), draw.small((16, 64), most=4), draw.small((64, 16), most=4)
    a_powers, b_powers = (2.0 ** draw.rng.integers(0, 3, (32, 4)) for _ in range(2))

    def call(order, out, a, b, a_scales, b_scales):
        left, right = pt.Tile(a.dtype, (16, 64), loc="Left"), pt.Tile(b.dtype, (64, 16), loc="Right")
        of_left, of_right = pt.Tile(pt.f8e8m0, (16, 2), loc="ScaleLeft"), pt.Tile(pt.f8e8m0, (2, 16), loc="ScaleRight")
        a_staged, b_staged = (
            pt.Tile(pt.f8e8m0, tile.shape, loc="Mat", blayout=layout, slayout=layout, fractal=32)
            for tile, layout in ((of_left, "RowMajor"), (of_right, "ColMajor"))
        )
        ops.load_amx(a_staged, pt.GlobalTensor(a_scales, (1, 1, 32, 2, 2), (0, 0, 4, 2, 1), layout="MX_A_ND"), (16, 2))
        ops.load_bmx(b_staged, pt.GlobalTensor(b_scales, (1, 1, 32, 2, 2), (0, 0, 4, 2, 1), layout="MX_B_DN"), (2, 16))
        a_l1, b_l1, acc = in_l1(a, (16, 64)), in_l1(b, (64, 32), valid=(64, 16)), pt.Tile(pt.f32, (16, 16), loc="Acc")
        order("MTE2", "MTE1")
        for operand, source, scale, staged in ((left, a_l1, of_left, a_staged), (right, b_l1, of_right, b_staged)):
            tileop.extract_l1_to_l0(operand, source)
            ops.extract_mx(scale, staged, operand)
        order("MTE1", "M")
        for again in range(2):
            ops.matmul_mx(acc, left, of_left, right, of_right, accumulate=again)
            order("M", "M")
        order("M", "FIX")
        tileop.store(out, acc)

    left, right = (x.astype(float) * np.repeat(p[16:, 2:], 32, 1) for x, p in ((a, a_powers), (b.T, b_powers)))
    scales = [powers.astype(pt.f8e8m0) for powers in (a_powers, b_powers)]
    return program(call, np.float32(2 * left @ right.T), a, b, *scales, ulps=0.1)
