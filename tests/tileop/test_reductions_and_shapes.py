"""Reductions, fills, rearrangements, sorts, quantisation and the online softmax, against NumPy."""

from functools import partial

import numpy as np
import pytest

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same, random, refused
from tests.support.tileop import DEVICES, edgy, run

on_devices = pytest.mark.parametrize("target", DEVICES)
FOLDS = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min}


@pytest.mark.parametrize("fold", FOLDS)
@on_devices
def test_reductions_along_any_axis(fold, target):
    x = random((2, 3, 4, 70), np.int32)
    for axis in (-1, 2, 1 if target == "a5" else 0):
        want = FOLDS[fold](x, axis, keepdims=True).astype(np.int32)
        line = partial(getattr(tileop, f"row_{fold}_line"), axis=axis)
        assert_same(run(getattr(tileop, f"row_{fold}_single") if axis < 0 else line, ~want, x, target=target), want)


@pytest.mark.parametrize("fold", ["max", "min"])
@on_devices
def test_the_first_extreme_wins(fold, target):
    x = random((5, 6, 70)).round().astype(np.float32)
    for axis in (0, 1, 2):
        value, index = FOLDS[fold](x, axis, keepdims=True), getattr(np, f"arg{fold}")(x, axis, keepdims=True)
        line = partial(getattr(tileop, f"row_arg_{fold}_with_value_line"), axis=axis)
        operation = getattr(tileop, f"row_arg_{fold}_with_value_single") if axis == 2 else line
        got = run(operation, (value + 1, np.full(index.shape, 9, np.int32)), x, target=target)
        assert (got[0].tolist(), got[1].tolist()) == (value.tolist(), index.tolist())
    want = x.argmax(int(fold == "max"), keepdims=True).astype(np.int32)
    assert_same(run(partial(tileop.row_arg_max_line, axis=int(fold == "max")), ~want, x, target=target), want)


@pytest.mark.parametrize("axis", [0, 1, 2])
@on_devices
def test_running_totals(axis, target):
    x, whole = random((3, 4, 9), np.float16), random((3, 4, 9), np.int32)
    assert_same(run(partial(tileop.cum_operation, axis=axis), x * 0, x, target=target), np.cumsum(x, axis))
    in_place = run(lambda dst: tileop.cum_operation(dst, dst, axis, product=True), whole, target=target)
    assert_same(in_place, np.cumprod(whole, axis, np.int32))


@pytest.mark.parametrize(("fold", "meaning"), [*zip(FOLDS, (np.add, np.multiply, np.maximum, np.minimum))])
@on_devices
def test_pairs_of_unequal_size(fold, meaning, target):
    a, b = random((2, 4, 20)), random((2, 3, 9), seed=1)
    want = a.copy()
    want[:, :3, :9] = meaning(a[:, :3, :9], b)
    assert_same(run(getattr(tileop, f"pair_{fold}"), a * 0, a, b, target=target), want)


@on_devices
def test_fills_and_rearrangements(target):
    x, truths = edgy((2, 5, 19), np.float32), random((2, 1, 1)) > 0
    for operation, inputs, want in [
        (tileop.vec_dup, (2.5,), np.full_like(x, 2.5)),
        (tileop.expand, (truths,), np.broadcast_to(truths, x.shape)),
        (tileop.pad, (x, -1), np.pad(x, ((0, 1), (0, 2), (0, 9)), constant_values=-1)),
        (tileop.range, (0.5, -2), np.tile(np.arange(300, dtype=np.float16) * -2 + 0.5, (2, 1))),
        (tileop.range, (-5, 3), np.arange(-5, 100, 3, dtype=np.int16)),
        (tileop.tri_ul, (x, -1), np.tril(x, -1)),
        (partial(tileop.tri_ul, upper=True), (x, 2), np.triu(x, 2)),
        (tileop.trans, (x,), x.swapaxes(1, 2)),
        (partial(tileop.gather_mask, pattern="P0100"), (x,), x[..., 2::4]),
    ]:
        assert_same(run(operation, np.zeros(want.shape, want.dtype), *inputs, target=target), want)


@on_devices
def test_fill_pad_fills_the_capacity(target):
    def pad_corner(x):
        corner = x.with_valid(2, 2, 5)
        tileop.fill_pad(corner, corner, -np.inf)

    x = random((2, 3, 16), np.float16)
    want = np.pad(x[:, :2, :5], ((0, 0), (0, 1), (0, 11)), constant_values=-np.inf)
    assert_same(run(pad_corner, x, target=target), want)
    assert_same(
        run(
            partial(tileop.fill_pad, value=-np.inf),
            np.zeros((2, 4, 32), np.float16),
            x[:, :2, :5].copy(),
            target=target,
        )[:, :3, :16],
        want,
    )


def test_interleaving():
    a, b = random((2, 3, 10)), random((2, 3, 10), seed=1)
    zipped = np.split(np.stack([a, b], -1).reshape(2, 3, 20), 2, -1)
    assert_same(np.stack(run(tileop.interleave, (a, a), a, b, target="a5")), np.stack(zipped))
    assert_same(np.stack(run(tileop.de_interleave, (a, a), *zipped, target="a5")), np.stack([a, b]))


@pytest.mark.parametrize(("width", "k", "dtype"), [(5, 5, pt.f32), (64, 7, pt.bf16), (301, 301, pt.f16)])
@on_devices
def test_sorts_are_stable(width, k, dtype, target):
    x = (random((2, width)) * 20).round().astype(dtype)
    x[0, :2] = np.inf, -np.inf
    operation, keys = (tileop.sort, x) if k == width else (tileop.top_k, -x)
    order = np.argsort(keys.astype(float), -1, kind="stable")[:, :k]
    for engine in ("check", "native")[: 1 + (target == "a5")]:
        value, index = run(operation, (x[:, :k], np.zeros((2, k), np.int32)), x, target=target, engine=engine)
        assert index.tolist() == order.tolist()
        assert_same(value, np.take_along_axis(x, order, -1))


@on_devices
def test_the_steps_of_a_sort_join_two_tensors(target):
    def smallest(value, index, *parts):
        lists = [pt.TileTensor(pt.f32, (2, 256), valid=(2, 40)) for _ in parts]
        for k, (part, records) in enumerate(zip(parts, lists)):
            groups = records.with_valid(2, 2 * part.valid[1])
            tileop.bit_sort(groups, part, k * parts[0].valid[1], descending=False)
            tileop.mrg_sort(records, groups)
        best = pt.TileTensor(pt.f32, (2, 40))
        tileop.tiled_mrg_sort(best, *lists)
        tileop.extract(value, best, descending=False)
        tileop.extract(index, best)

    x = random((2, 145))
    value, index = run(smallest, (x[:, :20], np.zeros((2, 20), np.uint32)), x[:, :100], x[:, 100:], target=target)
    assert_same(value, np.sort(x)[:, :20])
    assert index.tolist() == np.argsort(x)[:, :20].tolist()


@on_devices
def test_quantisation_by_rows(target):
    x, scale, offset = random((2, 5, 40)), np.abs(random((2, 5, 1), seed=1)) * 90, random((2, 5, 1), seed=2) * 50
    signed, unsigned = np.rint(x * scale).clip(-128, 127), np.rint(x * scale + offset).clip(0, 255)
    assert_same(run(tileop.quant, np.zeros(x.shape, np.int8), x, scale, target=target), signed.astype(np.int8))
    got = run(tileop.quant, np.zeros(x.shape, np.uint8), x, scale, offset, target=target)
    assert_same(got, unsigned.astype(np.uint8))
    assert_same(run(tileop.dequant, x, signed.astype(np.int8), scale, offset, target=target), (signed - offset) * scale)


def test_mx_quantisation():
    x = random((2, 3, 96)) * np.float32(1000)
    exponent = np.floor(np.log2(np.abs(x).reshape(2, 3, 3, 32).max(-1))) - 8
    want = (x / np.repeat(2**exponent, 32, -1)).clip(-448, 448).astype(pt.f8e4m3)
    codes, scales = run(tileop.quant_mx, (np.zeros_like(want), np.zeros((2, 3, 3), np.uint8)), x, target="a5")
    assert_same(codes, want)
    assert_same(scales, (exponent + 127).astype(np.uint8))


@on_devices
def test_two_halves_of_an_online_softmax_make_the_whole(target):
    scores, values = random((40, 24)) * 9, random((40, 5), seed=1)
    weights = np.exp(0.5 * scores - 0.5 * scores.max(0))
    halves, statistic = [], np.zeros((1, 24), np.float32)
    for rows in (slice(25), slice(25, 40)):
        part, peak, total = run(
            tileop.online_softmax, (scores[rows], statistic, statistic), scores[rows], 0.5, target=target
        )
        halves += [peak, total, values[rows].T @ part]

    def update(*six):
        tileop.online_softmax_update(six[:3], six[:3], six[3:])

    peak, total, output = run(update, tuple(halves[:3]), *halves[3:], target=target)
    assert_same(peak[0], 0.5 * scores.max(0))
    np.testing.assert_allclose(output / total, values.T @ (weights / weights.sum(0)), atol=1e-5)


def test_bad_operands_are_refused():
    with pt.Core("a2a3", "reference"):
        x, y, index = (pt.TileTensor(dtype, (4, 32)) for dtype in (pt.f32, pt.f32, pt.i32))
        for mention, call in {
            "(4, 1) is called for": lambda: tileop.row_sum_single(y, x),
            "not an axis": lambda: tileop.row_max_line(y, x, 2),
            "first 32 of 8": lambda: tileop.top_k(y, index, x.with_valid(4, 8)),
            "(32, 4) is called for": lambda: tileop.trans(y, x),
            "fill_pad": lambda: tileop.pad(x, x),
            "not a constant of i32": lambda: tileop.fill_pad(index, index, 0.5),
            "three tensors": lambda: tileop.online_softmax_update(x, x, x),
        }.items():
            with refused("operand", mention, at="lambda: tileop."):
                call()
