"""The plans that the pass `regroup` makes, and when it makes them."""

import numpy as np
import pytest

import ptile as pt
from ptile.native import regroup
from ptile.native.regroup.records import AHEAD, SHAPE
from tests.support.common import assert_same, random
from tests.support.tuning import numbers


@pytest.fixture
def plans(monkeypatch):
    """Each plan that is made, or None where the calls were listed in vain."""
    made = []

    def noting(plan):
        return lambda *given: made.append(plan(*given)) or made[-1]

    monkeypatch.setattr(regroup, "best_plan", noting(regroup.best_plan))
    monkeypatch.setattr(regroup.CallJoiner, "plan", noting(regroup.CallJoiner.plan))
    return made


def whole_numbers(shape):
    """Their sums are the same in any order."""
    return np.rint(random(shape) * 9)


def scaled(out, x, factor: float, first_rows):
    """Scales as many rows as the first of `first_rows` says."""
    tile = pt.Tile(x.dtype, (64, 16))
    for c in range(16 * pt.block_idx(), x.shape[1], 16 * pt.block_num()):
        for r in range(0, first_rows[0], 64):
            pt.tload(tile, x[r : r + 64, c : c + 16])
            pt.tmuls(tile, tile, 1 / factor)
            pt.tstore(out[r : r + 64, c : c + 16], tile)


def test_a_plan_serves_for_other_floats_and_arrays_but_not_for_another_table(plans):
    kernel = pt.kernel(scaled, sync="auto")
    for factor, rows, count in ((2.0, 256, 1), (0.5, 256, 1), (0.5, 128, 2), (4.0, 256, 2)):
        x, out = random((256, 1024)), np.zeros((256, 1024), np.float32)
        kernel.run(out, x, factor, np.array([rows], np.int32), blocks=8, threads=2)
        assert_same(out[:rows], x[:rows] / factor)
        assert not out[rows:].any() and len(plans) == count
    assert plans[0].calls[:, SHAPE : SHAPE + 2].tolist() == [[64, 1024]] * 4
    with pytest.raises(pt.PtileError, match="by zero"):
        kernel.run(out, x, 0.0, np.array([256], np.int32), blocks=8)


def test_small_arrays_get_no_plan_and_later_sizes_get_one_when_they_recur(plans, monkeypatch):
    monkeypatch.setattr(regroup, "_EAGER_WITH_TABLES", 1)
    kernel, counts = pt.kernel(scaled, sync="auto"), []
    for rows in (64, 256, 320, 384, 320, 320, 320):
        x, out = random((rows, 1024)), np.zeros((rows, 1024), np.float32)
        kernel.run(out, x, 2.0, np.array([rows], np.int32), blocks=8)
        assert_same(out, x / 2)
        counts.append(len(plans))
    assert counts == [0, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(("axis", "tasks", "width"), [(0, 2, 2048), (1, 63, 8)])
def test_sums_of_narrow_tiles_go_along_the_rows_of_the_array(axis, tasks, width, plans):
    """Column sums take whole rows, which two threads share. Row sums take eight rows at a time."""

    @pt.kernel(target="generic")
    def sums(out, x):
        tile, part = pt.Tile(x.dtype, (64, 16)), pt.Tile(x.dtype, (64, 1) if axis else (1, 16))
        across = (x.shape[1] + 15) // 16
        for number in range(pt.block_idx(), (x.shape[0] + 63) // 64 * across, pt.block_num()):
            r, c = number // across * 64, number % across * 16
            h, w = min(64, x.shape[0] - r), min(16, x.shape[1] - c)
            pt.set_valid(tile, h, w)
            pt.set_valid(part, *((h, 1) if axis else (1, w)))
            pt.tload(tile, x[r : r + h, c : c + w])
            (pt.trowsum if axis else pt.tcolsum)(part, tile)
            pt.tstore(out[r : r + h] if axis else out[:, c : c + w], part, atomic="AtomicAdd")

    x = whole_numbers((501, 4093))
    out = np.zeros_like(want := x.sum(axis, keepdims=True))
    sums.run(out, x, blocks=8, threads=2)
    assert np.array_equal(out, want)
    assert (len(plans[0].tasks(2)[0]), plans[0].tasks(2)[1][2]) == (tasks, width)
    if axis:  # blocks take these tiles out of order, but the plan folds them from left to right
        calls = plans[0].calls[plans[0].calls[:, SHAPE + 1] == 16][:30]
        assert calls[:, SHAPE + 2].tolist() == [64 * k for k in range(30)]
        assert (calls[:, SHAPE + 2] + calls[:, AHEAD]).tolist() == [8 * 4093 * 4 + 512 * k for k in range(30)]


def test_calls_that_each_adjoin_are_not_joined_if_their_widths_differ(plans):
    @pt.kernel(target="generic")
    def first_halves(out, x):
        tile, sums = pt.Tile(x.dtype, (64, 16)), pt.Tile(x.dtype, (1, 16))
        for c in range(0, x.shape[1], 16):
            pt.set_valid(sums, 1, 16)
            pt.tload(tile, x[:, c : c + 16])
            pt.tcolsum(sums, tile)
            pt.set_valid(sums, 1, 8)
            pt.tstore(out[:, c // 2 : c // 2 + 8], sums)

    x, out = whole_numbers((64, 4096)), np.zeros((1, 2048), np.float32)
    first_halves.run(out, x)
    assert np.array_equal(out.reshape(-1, 8), x.sum(0).reshape(-1, 16)[:, :8])
    assert plans[0].style.axis is None


@pytest.mark.parametrize(("fold", "cols"), [("trowsum", 16), ("trowsum", None), ("trowmax", 5), ("trowprod", 72)])
def test_short_rows_that_are_folded_together_keep_the_order_of_the_reference(fold, cols):
    @pt.kernel(target="generic")
    def folded(out, x):
        (h, w), total = x.shape, pt.Tile(x.dtype, (24, 1))
        tile = pt.Tile(x.dtype, (24, 72))
        pt.set_valid(tile, h, cols or w)
        pt.set_valid(total, h, 1)
        pt.tload(tile, x[:, : cols or w])
        getattr(pt, fold)(total, tile)
        pt.tstore(out, total)

    for rows, length in ((24, 70), (19, 32), (1, 3)):
        x, (got, want) = random((rows, cols or length)), np.zeros((2, rows, 1), np.float32)
        x[1:2, 2], x[2:3], x[3:4, 0], x[3:4, 1:] = np.nan, -0.0, 0.0, -0.0
        folded.run(got, x)
        folded.run(want, x, engine="reference")
        assert_same(got, want)


@pytest.mark.parametrize("orders", ["FFF", "FFC", "CFF"])
def test_column_major_arrays_are_joined_along_their_columns(orders, plans):
    @pt.kernel(target="generic")
    def mixed(out, x, y, bias):
        a, b, row = pt.Tile(x.dtype, (64, 16)), pt.Tile(x.dtype, (64, 16)), pt.Tile(x.dtype, (1, 16))
        for r in range(64 * pt.block_idx(), x.shape[0], 64 * pt.block_num()):
            for c in range(0, x.shape[1], 16):
                pt.tload(a, x[r : r + 64, c : c + 16])
                pt.tload(b, y[r : r + 64, c : c + 16])
                pt.tload(row, bias[:, c : c + 16])
                pt.tmuls(a, a, 3)
                pt.tsub(a, a, b)
                pt.tcolexpandadd(a, a, row)
                pt.tstore(out[r : r + 64, c : c + 16], a)

    x, bias = random((1024, 256)), random((1, 256), seed=2)
    out, x, y = map(np.asarray, (np.zeros_like(x), x, random(x.shape, seed=1)), [None] * 3, orders)
    mixed.run(out, x, y, bias, blocks=8)
    assert_same(out, x * 3 - y + bias)
    assert [plan.calls[:, SHAPE : SHAPE + 2].tolist() for plan in plans] == [[[16, 1024]] * 16] * (orders == "FFF")


@pytest.mark.parametrize("is_direct", [False, True])
def test_a_long_list_of_calls_is_planned_when_its_size_recurs_unless_the_survey_joins_them(
    is_direct, plans, monkeypatch
):
    monkeypatch.setattr(regroup, "is_direct", lambda layout: is_direct)
    monkeypatch.setattr(regroup, "_FEWEST_ROWS", 1 << 14)

    @pt.kernel(target="generic")
    def doubled(out, x):
        tile = pt.Tile(x.dtype, (1, 16))
        for c in range(0, x.shape[1], 16):
            for r in range(x.shape[0]):
                pt.tload(tile, x[r : r + 1, c : c + 16])
                pt.tmuls(tile, tile, 2)
                pt.tstore(out[r : r + 1, c : c + 16], tile)

    x, counts = random((256, 1024)), []
    for _ in range(4):
        doubled.run(out := np.zeros_like(x), x)
        assert_same(out, x * 2)
        counts.append(len(plans))
    assert counts == [is_direct, is_direct, 1, 1] and plans[0]


def test_a_float_that_faults_does_not_cost_its_size_the_plan(plans):
    kernel, x, rows = pt.kernel(scaled, sync="auto"), random((256, 1024)), np.array([256], np.int32)
    with pytest.raises(pt.PtileError, match="by zero"):
        kernel.run(np.zeros_like(x), x, 0.0, rows)
    kernel.run(np.zeros_like(x), x, 2.0, rows)
    assert len(plans) == 1 and plans[0]


def test_numbers_that_place_one_array_twice_may_differ_from_launch_to_launch():
    """With equal numbers the kernel works in place. With others it reads what it has just written."""

    @pt.kernel(target="generic")
    def shifted(out, x, to: int, start: int):
        tile = pt.Tile(x.dtype, (8, 64))
        for r in range(0, 32, 8):
            pt.tload(tile, x[r + start : r + start + 8])
            pt.tmuls(tile, tile, 2)
            pt.tstore(out[r + to : r + to + 8], tile)

    for to, start in ((1, 1), (2, 1), (0, 3), (4, 4), (3, 0)):
        got, want = random((40, 64)), random((40, 64))
        shifted.run(got, got, to, start)
        for r in range(0, 32, 8):
            want[r + to : r + to + 8] = want[r + start : r + start + 8] * 2
        assert_same(got, want)


@pytest.mark.parametrize(("fold", "combine"), [("tcolsum", "tadd"), ("tcolmax", "tmax"), ("tcolprod", "tmul")])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_fold_of_one_row_becomes_part_of_the_next_call(fold, combine, dtype, plans):
    @pt.kernel(target="generic")
    def folded(out, x):
        tile, part, total = (pt.Tile(x.dtype, (1, 512)) for _ in range(3))
        for c in range(0, x.shape[1], 512):
            pt.texpands(total, -0.0 if fold == "tcolsum" else 1)
            for r in range(x.shape[0]):
                pt.set_valid(tile, h := min(1, x.shape[0] - r), 512)
                pt.tload(tile, x[r : r + h, c : c + 512])
                getattr(pt, fold)(part, tile)
                getattr(pt, combine)(total, total, part)
            pt.tstore(out[:, c : c + 512], total)

    x, (got, want) = random((8, 1 << 16), dtype), np.zeros((2, 1, 1 << 16), dtype)
    x[3, 0], x[:, 1], x[2, 2] = np.nan, -0.0, np.inf
    folded.run(got, x)
    folded.run(want, x, engine="reference")
    assert_same(got, want)
    assert len(plans[0].calls) == 1 + 8 + 1


@pytest.mark.parametrize(("each", "tasks", "most_threads"), [(True, 2, 8), (False, 1, 4)])
def test_tiles_that_are_folded_both_ways_are_read_a_band_at_a_time(each, tasks, most_threads, plans):
    """Bands are tasks of their own unless a total goes through them."""

    @pt.kernel(target="generic")
    def sums(out, x):
        tile, row, one = pt.Tile(x.dtype, (64, 16)), pt.Tile(x.dtype, (1, 16)), pt.Tile(x.dtype, (1, 1))
        for number in range(pt.block_idx(), 512, pt.block_num()):
            i, j = divmod(number, 256)
            pt.tload(tile, x[64 * i : 64 * i + 64, 16 * j : 16 * j + 16])
            pt.tcolsum(row, tile)
            pt.trowsum(one, row)
            pt.tstore(out[i : i + 1, j : j + 1] if each else out[:1, :1], one, atomic="AtomicAdd")

    x = whole_numbers((128, 4096))
    out = np.zeros_like(want := x.reshape(2, 64, 256, 16).sum((1, 3)) if each else x.sum(keepdims=True))
    sums.run(out, x, blocks=8, threads=2)
    assert np.array_equal(out, want)
    assert plans[0].calls[:2, SHAPE : SHAPE + 2].tolist() == [[64, 4096], [256, 16]]
    assert (len(plans[0].tasks(2)[0]), plans[0].most_threads) == (tasks, most_threads)


@pytest.mark.parametrize(
    ("fold", "name"),
    [("trowsum", "f32"), ("tcolsum", "f32"), ("trowmin", "f16"), ("tcolmax", "f16"), ("tcolsum", "i16")],
)
def test_folds_of_a_column_major_array_keep_the_order_of_the_reference(fold, name):
    @pt.kernel(target="generic")
    def folded(out, x):
        tile, total = pt.Tile(x.dtype, (104, 104)), pt.Tile(x.dtype, (104, 1) if "row" in fold else (1, 104))
        pt.set_valid(tile, *x.shape)
        pt.set_valid(total, *out.shape)
        pt.tload(tile, x)
        getattr(pt, fold)(total, tile)
        pt.tstore(out, total)

    for rows, cols in ((104, 104), (43, 70), (64, 32), (9, 17), (4, 3), (2, 2)):
        x = np.asfortranarray(numbers((rows, cols), name))
        if "f" in name:
            x[0], x[:, 0], x[::3, 0], x[0, ::3], x[3:4, 2:3] = -0.0, -0.0, 0.0, 0.0, np.nan
        got, want = np.zeros((2, *((rows, 1) if "row" in fold else (1, cols))), x.dtype)
        folded.run(got, x)
        folded.run(want, x, engine="reference")
        assert_same(got, want)


def test_lanes_that_join_only_the_totals_of_the_blocks_give_way_to_bands(plans):
    @pt.kernel(target="generic")
    def sums(out, x):
        tile, total = pt.Tile(x.dtype, (64, 16)), pt.Tile(x.dtype, (64, 16))
        pt.texpands(total, 0)
        for c in range(first := 16 * pt.block_idx(), x.shape[1], 16 * pt.block_num()):
            pt.tload(tile, x[:, c : c + 16])
            pt.tadd(total, total, tile)
        pt.tstore(out[:, first : first + 16], total)

    x, out = whole_numbers((64, 4096)), np.zeros((64, 128), np.float32)
    sums.run(out, x, blocks=8, threads=1)
    assert np.array_equal(out, x.reshape(64, -1, 128).sum(1))
    assert plans[0].style.axis is None


def test_tall_tiles_that_are_read_again_and_again_get_no_plan_that_is_larger_than_their_array(plans):
    @pt.kernel(target="generic")
    def sums(out, x):
        tile, total, row = pt.Tile(x.dtype, (1024, 8)), pt.Tile(x.dtype, (1024, 8)), pt.Tile(x.dtype, (1, 8))
        pt.texpands(total, 0)
        for number in range(20 * 32):
            r, c = number // 8 % 4 * 1024, number % 8 * 8
            pt.tload(tile, x[r : r + 1024, c : c + 8])
            pt.tadd(total, total, tile)
        pt.tcolsum(row, total)
        pt.trowsum(one := pt.Tile(x.dtype, (1, 1)), row)
        pt.tstore(out, one)

    sums.run(out := np.zeros((1, 1), np.float32), x := whole_numbers((4096, 64)))
    assert out == 20 * x.sum()
    assert len(plans) == 1 and (plans[0] is None or plans[0].calls.nbytes < x.nbytes)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_strips_are_sliced_only_if_they_lie_side_by_side(is_shuffled, plans):
    """Each strip goes to rows of the output that adjoin, which need no neighbours."""

    @pt.kernel(target="generic")
    def stacked(out, x, step: int):
        tile, row = pt.Tile(x.dtype, (64, 32)), pt.Tile(x.dtype, (64, 1))
        for number in range(256):
            i, j = divmod(number * step % 256, 64)
            pt.tload(tile, x[64 * i : 64 * i + 64, 32 * j : 32 * j + 32])
            pt.trowmax(row, tile)
            pt.trowexpandsub(tile, tile, row)
            pt.tstore(out[64 * number : 64 * number + 64], tile)

    x, out, step = random((256, 2048)), np.zeros((256 * 64, 32), np.float32), 65 if is_shuffled else 1
    stacked.run(out, x, step, threads=1)
    tiles = x.reshape(4, 64, 64, 32).swapaxes(1, 2).reshape(256, 64, 32)[np.arange(256) * step % 256]
    assert_same(out, (tiles - tiles.max(2, keepdims=True)).reshape(-1, 32))
    assert (plans[0] is not None and plans[0].style.axis == 0) != is_shuffled
