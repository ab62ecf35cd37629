"""Gathers, scatters and the cube's TileOps, against NumPy."""

from functools import partial

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same, random, refused
from tests.support.tileop import DEVICES, edgy, launch, run

on_devices = pytest.mark.parametrize("target", DEVICES)
each_axis = pytest.mark.parametrize(("axis", "target"), [(0, "a2a3"), (1, "a5"), (2, "a2a3"), (2, "a5")])
SHAPE = (3, 4, 5)


def indices(shape, extent, dtype=np.int32):
    return np.random.default_rng(0).integers(0, extent, shape).astype(dtype)


@each_axis
def test_along_an_axis_in_the_vector_buffer(axis, target):
    x, index = edgy(SHAPE, np.float16), indices(SHAPE, SHAPE[axis], np.int64)
    got = run(partial(tileop.gather_element, axis=axis), np.zeros_like(x), x, index, target=target)
    assert_same(got, np.take_along_axis(x, index, axis))

    x, new = random(SHAPE, np.int16), random(SHAPE, np.int16, 1)
    where = tuple(index if k == axis else grid for k, grid in enumerate(np.indices(SHAPE)))
    put, added, multiplied = x.copy(), x.copy(), x.copy()
    put[where] = new
    np.add.at(added, where, new)
    np.multiply.at(multiplied, where, -3)
    assert_same(run(partial(tileop.scatter, axis=axis), x, index, new, target=target), put)
    assert_same(run(partial(tileop.scatter, axis=axis, mode="add"), x, index, new, target=target), added)
    assert_same(
        run(partial(tileop.scatter_element_s, axis=axis, mode="multiply"), x, index, -3, target=target), multiplied
    )


@on_devices
def test_one_hot(target):
    index = indices((2, 3), 11)
    assert_same(
        run(tileop.one_hot, np.ones((2, 3, 11), np.float16), index, target=target), np.eye(11, dtype="f2")[index]
    )


def loaded(x, fill=True):
    """In a kernel, for arrays of up to 6 along each axis."""
    tensor = pt.TileTensor(x.dtype, (*[6] * (x.ndim - 1), 16), valid=x.shape)
    if fill:
        tileop.load(tensor, x)
    return tensor


@pt.kernel
def loading(out, operation: pt.Const, tensor, *operands):
    dst = loaded(out, fill=False)
    operation(dst, tensor, *[loaded(x) for x in operands])
    pt.set_wait_flag("MTE2", "MTE3")
    tileop.store(out, dst)


@pt.kernel
def storing(tensor, operation: pt.Const, *operands):
    operation(tensor, *[loaded(x) for x in operands])


@each_axis
def test_slices_are_gathered_and_added(axis, target):
    x, index = random(SHAPE), indices((2, 3), SHAPE[axis] - 1)
    want = np.take(x[1:, 1:, 1:], index, axis)
    out = np.zeros_like(want)
    launch(loading, out, partial(tileop.gather, axis=axis, coord=(1, 1, 1)), x, index, target=target, engine="check")
    assert_same(out, want)

    index = index.ravel()
    new, want = np.take(random(SHAPE, seed=1), index, axis), x.copy()
    np.add.at(want, (slice(None),) * axis + (index,), new * 2)
    assert_same(run(partial(tileop.index_add_ub, axis=axis, alpha=2), x, new, index, target=target), want)
    launch(storing, x, partial(tileop.index_add, axis=axis, alpha=2), new, index, target=target, engine="check")
    assert_same(x, want)


@pytest.mark.parametrize("accumulate", [False, True])
@on_devices
def test_index_put(accumulate, target):
    def put(tensor, src, *lists):
        tileop.index_put(tensor, src, lists, accumulate=accumulate)

    x, new, lists = random((3, 4, 2, 5)), random((4, 2, 5), seed=1), (np.array([2, 0, 2, 1]), np.array([3, 1, 3, 0]))
    want = x.copy()
    np.add.at(want, lists, new) if accumulate else want.__setitem__(lists, new)
    launch(storing, x, put, new, *lists, target=target, engine="check")
    assert_same(x, want)


@on_devices
def test_two_axes_are_swapped_on_the_way(target):
    def store_swapped(tensor, src):
        pt.set_wait_flag("MTE2", "MTE3")
        tileop.trans_move_out(tensor, src, 0, 1, (1, 0, 0))

    x, out, back = random(SHAPE), np.zeros((5, 3, 5), np.float32), np.zeros((3, 5, 5), np.float32)
    launch(storing, out, store_swapped, x, target=target, engine="check")
    assert_same(out[1:], x.swapaxes(0, 1))
    launch(loading, back, partial(tileop.trans_move_in, axis0=0, axis1=-2), out, target=target, engine="check")
    assert_same(back[:, 1:], x)


PAGES, TOKENS = np.array([3, 0, 2], np.int32), np.array([11, 0, 5, 6, 5], np.int32)
ROWS = PAGES[TOKENS // 4] * 4 + TOKENS % 4


@on_devices
def test_paged_rows(target):
    cache, out = random((16, 9)), np.zeros((5, 9), np.float32)
    launch(
        loading, out, partial(tileop.gather_in_ub, block_size=4), cache, TOKENS, PAGES, target=target, engine="check"
    )
    assert_same(out, cache[ROWS])


@pytest.mark.parametrize("value", [-1, 5])
def test_an_index_outside_its_axis_is_out_of_bounds(value, engine):
    tensor = np.zeros((5, 8), np.float32)
    with pt.Core("a5", engine) as core:
        x, y = (pt.TileTensor(pt.f32, (5, 8), valid=(5, 5)) for _ in range(2))
        index, row = pt.TileTensor(pt.i32, (5, 8), valid=(5, 5)), pt.TileTensor(pt.i32, (8,), valid=(5,))
        core.write(index, value)
        core.write(row, value)
        for call in (
            lambda: tileop.gather_element(y, x, index, 0),
            lambda: tileop.scatter(y, index, x, 1),
            lambda: tileop.one_hot(y, row),
            lambda: tileop.gather(y, tensor, row, 0),
            lambda: tileop.gather_in_ub(y, tensor, row, row, 1),
            lambda: tileop.index_put(tensor, x, [row]),
            lambda: tileop.index_add(tensor, x, row, 0),
            lambda: tileop.index_add_ub(y, x, row, 1),
        ):
            with refused("out-of-bounds", f"the index {value} is outside an axis of 5", at="lambda: tileop."):
                call()


def row_in_l1(dtype, width):
    return pt.Tile(dtype, (1, width), loc="Mat", blayout="RowMajor", slayout="NoneBox")


@pt.kernel(sync="auto")
def paged_product(out, cache, tokens, pages, weights, bias):
    """`relu(cache[rows] @ weights.T + bias[16:])`, in two steps along K."""
    a_l1, b_l1 = pt.Tile(pt.f16, (16, 64), loc="Mat", valid=(5, 64)), pt.Tile(pt.f16, (32, 64), loc="Mat")
    left, right = pt.Tile(pt.f16, (16, 32), loc="Left", valid=(5, 32)), pt.Tile(pt.f16, (32, 32), loc="Right")
    acc, bias_l1 = pt.Tile(pt.f32, (16, 32), loc="Acc", valid=(5, 32)), row_in_l1(pt.f32, 48)
    bias_table = pt.Tile(pt.f32, (1, 32), loc="Bias")
    tileop.gather_in_l1(a_l1, cache, tokens, pages, 4)
    tileop.load(b_l1, weights)
    tileop.load(bias_l1, bias)
    tileop.extract_l1_to_bt(bias_table, bias_l1, (0, 16))
    for k in range(0, 64, 32):
        tileop.extract_l1_to_l0(left, a_l1, (0, k))
        tileop.extract_l1_to_l0(right, b_l1, (0, k), transpose=True)
        tileop.matmul(acc, left, right, bias_table, accumulate=k > 0)
    tileop.store(out, acc, (1, 0), relu="NormalRelu")


@pytest.mark.parametrize(("target", "engine"), [("a2a3", "check"), ("a5", "check"), ("a2a3", "native")])
def test_a_product_with_gathered_rows_a_transpose_and_a_bias(target, engine):
    cache, weights, bias = random((16, 64), np.float16), random((32, 64), np.float16, 1), random(48, seed=2)
    out = np.zeros((6, 32), np.float32)
    launch(paged_product, out, cache, TOKENS, PAGES, weights, bias, target=target, engine=engine)
    np.testing.assert_allclose(out[1:], (cache[ROWS].astype(float) @ weights.T + bias[16:]).clip(0), atol=1e-4)


def operands(a, b):
    left, right = pt.Tile(a.dtype, (16, 64), loc="Left"), pt.Tile(b.dtype, (64, 16), loc="Right")
    for tile, tensor in ((left, a), (right, b)):
        staged = pt.Tile(tensor.dtype, (64, 64), loc="Mat", valid=tile.shape)
        tileop.load(staged, tensor)
        tileop.extract_l1_to_l0(tile, staged)
    return left, right


@on_devices
def test_a_product_is_scaled_by_column_on_its_way_out(target):
    @pt.kernel(sync="auto")
    def kernel(out, a, b, words):
        acc, staged = pt.Tile(pt.f32, (16, 16), loc="Acc"), row_in_l1(pt.u64, 16)
        scales = pt.Tile(pt.u64, (1, 16), loc="Scaling")
        tileop.load(staged, words)
        tileop.extract_l1_to_fb(scales, staged)
        tileop.matmul(acc, *operands(a, b))
        tileop.store(out, acc, scale=scales)

    a, b = (random(shape, seed=len(shape)).round().astype(np.float16) for shape in ((16, 64), (64, 16)))
    scales, out = (2.0 ** (np.arange(16) % 3)).astype(np.float32), np.zeros((16, 16), np.int8)
    launch(kernel, out, a, b, scales.view(np.uint32).astype(np.uint64) | 1 << 46, target=target, engine="check")
    assert_same(out, (a.astype(float) @ b * scales).clip(-128, 127).astype(np.int8))


def test_an_mx_product():
    @pt.kernel(sync="auto")
    def kernel(out, a, b, a_scale, b_scale):
        acc, (left, right) = pt.Tile(pt.f32, (16, 16), loc="Acc"), operands(a, b)
        scales = pt.Tile(pt.f8e8m0, (16, 2), loc="ScaleLeft"), pt.Tile(pt.f8e8m0, (2, 16), loc="ScaleRight")
        for tile, operand, tensor, layout in zip(scales, (left, right), (a_scale, b_scale.T), ("RowMajor", "ColMajor")):
            staged = pt.Tile(pt.f8e8m0, tile.shape, loc="Mat", blayout=layout, slayout=layout, fractal=32)
            tileop.load(staged, tensor)
            tileop.extract_mx(tile, staged, operand)
        for twice in range(2):
            tileop.matmul_mx(acc, left, scales[0], right, scales[1], accumulate=twice)
        tileop.store(out, acc)

    a, b = random((16, 64), pt.f8e4m3), random((64, 16), pt.f8e4m3, 1)
    powers, out = 2.0 ** indices((16, 2), 4), np.zeros((16, 16), np.float32)
    launch(kernel, out, a, b, powers.astype(pt.f8e8m0), powers.astype(pt.f8e8m0), target="a5", engine="check")
    spread = np.repeat(powers, 32, 1)
    np.testing.assert_allclose(out, 2 * (a.astype(float) * spread) @ (b.astype(float) * spread.T), atol=1e-2)
