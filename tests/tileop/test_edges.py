"""Edges of the library that drawn cases seldom or never reach."""

from functools import partial

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same, random, refused
from tests.support.tileop import DEVICES, edgy, launch, run

on_devices = pytest.mark.parametrize("target", DEVICES)


@on_devices
def test_a_pair_may_differ_along_an_outer_axis(target):
    a, b = random((3, 2, 2, 9)), random((2, 2, 2, 9), seed=1)
    i, j = np.zeros(a.shape, np.int32), np.ones(b.shape, np.int32)
    value, index = run(tileop.pair_arg_max, (a * 0, i + 7), b, j, a, i, target=target)
    assert_same(value, np.concatenate([np.maximum(a[:2], b), a[2:]]))
    assert_same(index, np.concatenate([b >= a[:2], i[2:]]).astype(np.int32))


def test_an_empty_part_of_a_reduction_leaves_the_other_parts_result():
    def both(total, rest, x, y):
        tileop.row_sum_line(rest, y, 0)
        tileop.row_sum_line(total, x, 0)
        tileop.pair_sum(total, total, rest.with_valid(min(y.valid[0], 1), 9))

    x, ones = random((4, 9)).round(), np.ones((1, 9), np.float32)
    with pt.Core("a5") as core:
        total, rest, full = (pt.TileTensor(pt.f32, (n, 16), valid=(n, 9)) for n in (1, 1, 4))
        core.write(full, np.pad(x, ((0, 0), (0, 7))))
        core.write(rest, 1)
        both(total, rest, full, full.with_valid(0, 9))
        assert_same(core.read(rest)[:, :9], ones)
        np.testing.assert_array_equal(core.read(total)[0, :9], x.sum(0))


def test_floor_division_of_two_tensors_is_exact_on_a2a3():
    a, b = edgy((60, 1), np.int32), edgy((1, 60), np.int32, 1)
    with np.errstate(all="ignore"):
        want = np.where(b == 0, np.select([a < 0, a > 0], [-(2**31), 2**31 - 1]), a // b).astype(np.int32)
    assert_same(run(tileop.floor_div, want * 0, a, b, target="a2a3"), want)


def test_a2a3_may_spoil_no_source_that_a_broadcast_reads_again():
    a, b = np.arange(-27, 27, dtype=np.int32).reshape(3, 2, 9), np.int32([[[7], [-4]]]).repeat(9, 2)
    assert_same(run(tileop.remainder, a * 0, a, b, target="a2a3"), a % b)


@pytest.mark.parametrize("dtype", [np.uint32, np.int64, np.uint64])
def test_wide_integers_wrap_on_the_scalar_pipe(dtype, engine):
    x, index = random((2, 9), dtype) | 1, np.zeros((2, 9), np.int32)
    for mode, fold in (("add", np.add), ("multiply", np.multiply)):
        got = run(partial(tileop.scatter, axis=1, mode=mode), x[:, :1], index, x, target="a5", engine=engine)
        assert_same(got, fold(x[:, :1], fold.reduce(x, 1, dtype, keepdims=True)))


def test_an_odd_row_of_bytes_is_padded_on_a2a3():
    x = random((2, 5), np.int8)
    want = np.pad(x, ((0, 1), (0, 3)), constant_values=-7)
    assert_same(run(tileop.pad, want * 0, x, -7, target="a2a3"), want)


def test_scratch_of_any_shape_serves_if_it_has_the_bytes():
    x = random((20, 9), np.int32)
    assert_same(run(tileop.bitwise_xors, x * 0, x, 5, np.zeros(2048, np.uint8), target="a2a3"), x ^ 5)


def in_boxes(x):
    """As NZ lies in memory."""
    rows, cols = x.shape
    return np.ascontiguousarray(x.reshape(1, rows // 16, 16, cols // 16, 16).transpose(0, 3, 1, 2, 4))


def product(a_l1, b_l1, **options):
    left, right = pt.Tile(a_l1.dtype, (32, 32), loc="Left"), pt.Tile(b_l1.dtype, (32, 32), loc="Right")
    tileop.extract_l1_to_l0(left, a_l1)
    tileop.extract_l1_to_l0(right, b_l1)
    tileop.matmul(acc := pt.Tile(pt.f32, (32, 32), loc="Acc"), left, right, **options)
    return acc


@pt.kernel(sync="auto")
def boxed_product(out, a, b, row):
    a_l1, b_l1 = (
        pt.Tile(pt.f16, (32, 32), loc="Mat"),
        pt.Tile(pt.f16, (32, 32), loc="Mat", blayout="RowMajor", slayout="ColMajor"),
    )
    tileop.load(a_l1, pt.GlobalTensor(a, a.shape, a.stride, layout="NZ"), (row, 32))
    tileop.load(b_l1, b.T, (1, 2))
    tileop.store(pt.GlobalTensor(out, out.shape, out.stride, layout="NZ"), product(a_l1, b_l1), (16, 0))


@on_devices
def test_windows_of_matrices_in_boxes_and_by_columns(target):
    a, b = (random((48, 64), seed=seed).round().astype(np.float16) for seed in (0, 1))
    want = np.zeros((48, 32), np.float16)
    launch(boxed_product, out := in_boxes(want), in_boxes(a), b, 16, target=target, engine="check")
    want[16:] = a[16:, 32:] @ b.T[1:33, 2:34]
    np.testing.assert_array_equal(out, in_boxes(want))
    for kind, words, row in (("alignment", "whole boxes", 8), ("out-of-bounds", "do not lie inside", 32)):
        with refused(kind, words):
            boxed_product.run(out, in_boxes(a), b, row, target=target, engine="reference")


@pt.kernel(sync="auto")
def product_of_quarters(out, a, eye, shift):
    a_l1, b_l1 = pt.Tile(pt.f16, (32, 32), loc="Mat", valid=(16, 16)), pt.Tile(pt.f16, (32, 32), loc="Mat")
    boxes = pt.GlobalTensor(a, a.shape, a.stride, layout="NZ")
    for k in range(4):
        tileop.load(a_l1, boxes, (0, 16 * k), dst_coord=(k // 2 * 16, k % 2 * 16 + shift))
    tileop.load(b_l1, eye)
    tileop.store(out, product(a_l1, b_l1))


@on_devices
@pytest.mark.parametrize("engine", ["check", "native"])
def test_a_load_lands_at_a_coordinate_of_a_mat_tile(target, engine):
    a, eye, out = random((16, 64), np.float16), np.eye(32, dtype=np.float16), np.zeros((32, 32), np.float16)
    launch(product_of_quarters, out, in_boxes(a), eye, 0, target=target, engine=engine)
    assert_same(out, np.vstack([a[:, :32], a[:, 32:]]))
    for kind, shift in (("alignment", 8), ("out-of-bounds", 16)):
        with refused(kind, "dst"):
            product_of_quarters.run(out, in_boxes(a), eye, shift, target=target)


@pytest.mark.parametrize(("target", "fraction"), [("a2a3", 11), ("a5", 10)])
def test_tf32_rounds_the_operands_of_one_product_only(target, fraction):
    @pt.kernel(sync="auto")
    def kernel(short, full, a, b):
        a_l1, b_l1 = (pt.Tile(pt.f32, (32, 32), loc="Mat") for _ in range(2))
        tileop.load(a_l1, a)
        tileop.load(b_l1, b)
        tileop.store(short, product(a_l1, b_l1, tf32="CAST_RINT"))
        tileop.store(full, product(a_l1, b_l1))

    a = 1 + np.random.default_rng(0).random((32, 32), np.float32)
    launch(kernel, short := a * 0, full := a * 0, a, np.eye(32, dtype=np.float32), target=target, engine="check")
    assert_same(short, np.rint(a * 2**fraction) / 2**fraction)
    assert_same(full, a)


@on_devices
def test_a_product_over_no_k_is_zero_on_generic_and_refused_on_a_device(target):
    @pt.kernel(sync="auto")
    def kernel(out, depth):
        left = pt.Tile(pt.f16, (16, 16), loc="Left", valid=(16, depth))
        right = pt.Tile(pt.f16, (16, 16), loc="Right", valid=(depth, 16))
        acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
        for again in range(2):
            tileop.matmul(acc, left, right, accumulate=again)
            pt.pipe_barrier("M")
        tileop.store(out, acc)

    launch(kernel, out := np.ones((16, 16), np.float32), 0, target="generic", engine="check")
    assert not out.any()
    assert "K is at least 1" in str(kernel.check(out, 0, target=target))


@pytest.mark.parametrize("name", ["atan2", "hypot"])
def test_functions_of_a_point_over_the_whole_range(name):
    y, x = (random((64, 128), np.uint32, seed).view(np.float32) for seed in (0, 1))
    with np.errstate(all="ignore"):
        x[32:] = y[32:] * random((32, 128))
        want = getattr(np, name)(y.astype(float), x.astype(float))
        got, rounded = run(getattr(tileop, name), x, y, x, target="a5", engine="reference"), np.float32(want)
        assert_same(got[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)])
        assert np.nanmax(np.abs(got - want) / np.spacing(np.abs(rounded))) <= 4


def test_mx_quantisation_to_fp4_along_either_axis():
    levels = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = np.random.default_rng(0).integers(0, 16, (64, 64), np.uint8)
    codes[::32], codes[:, ::32] = 7, 7
    with pt.Core("a5", "reference") as core:
        x, out = pt.TileTensor(pt.bf16, (64, 64)), pt.TileTensor(pt.f4e2m1x2, (64, 64))
        core.write(x, levels[codes % 8] * np.where(codes < 8, 8, -8))
        for axis, shape in ((-1, (64, 2)), (-2, (1, 128))):
            exponent = pt.TileTensor(pt.u8, (64, 128), valid=shape)
            core.write(out, 0)
            tileop.quant_mx(out, exponent, x, axis=axis)
            assert_same(core.read(out), codes)
            assert (core.read(exponent)[: shape[0], : shape[1]] == 127 + 3).all()


@on_devices
@pytest.mark.parametrize("engine", ["check", "native"])
def test_an_accumulator_is_quantised_into_a_window_of_boxes(target, engine):
    @pt.kernel(sync="auto")
    def kernel(out, a, b, words):
        a_l1, b_l1 = pt.Tile(pt.f16, (16, 16), loc="Mat"), pt.Tile(pt.f16, (16, 64), loc="Mat")
        staged = pt.Tile(pt.u64, (1, 64), loc="Mat", blayout="RowMajor", slayout="NoneBox")
        for tile, tensor in ((a_l1, a), (b_l1, b), (staged, words)):
            tileop.load(tile, tensor)
        left, right = pt.Tile(pt.f16, (16, 16), loc="Left"), pt.Tile(pt.f16, (16, 64), loc="Right")
        acc, scale = pt.Tile(pt.f32, (16, 64), loc="Acc"), pt.Tile(pt.u64, (1, 64), loc="Scaling")
        for tile, source in ((left, a_l1), (right, b_l1), (scale, staged)):
            pt.tmov(tile, source)
        pt.tmatmul(acc, left, right)
        boxes = pt.GlobalTensor(out, (1, 2, 2, 16, 32), (0, 1024, 512, 32, 1), layout="NZ")
        tileop.store(boxes, acc, (16, 0), scale=scale)

    b, scales = random((16, 64), np.float16).round(), np.float32(1 + np.arange(64) % 3)
    out, words = np.zeros((2, 32, 32), np.int8), scales.view(np.uint32).astype(np.uint64) | 1 << 46
    launch(kernel, out, np.eye(16, dtype=np.float16), b, words[None], target=target, engine=engine)
    assert_same(np.hstack(out), np.vstack([np.zeros((16, 64)), b * scales]).astype(np.int8))
