"""Forms of the vector instructions that the devices' headers take, and what they then give."""

import numpy as np
import pytest

import ptile as pt
from tests.support.twins import as_written, call, errors, tile

DEVICES = ["a2a3", "a5"]
X = np.arange(1, 17, dtype=np.float32).reshape(1, 16)


def checked(kernel, out, *args, target):
    kernel.check(out, *args, target=target).raise_for_errors()
    return out


@pytest.mark.parametrize("target", DEVICES)
def test_a_column_takes_scalar_instructions_and_is_spread(target):
    @pt.kernel(sync="auto")
    def kernel(out, x):
        row, column, doubled = pt.Tile(pt.f32, (1, 16)), pt.Tile(pt.f32, (16, 1)), pt.Tile(pt.f32, (16, 1))
        wide = pt.Tile(pt.f32, (16, 64))
        pt.tload(row, x)
        pt.treshape(column, row)
        pt.tmuls(doubled, column, 2)
        pt.trowexpand(wide, doubled)
        pt.tstore(out, wide)

    assert (checked(kernel, np.zeros((16, 64), np.float32), X, target=target) == 2 * X.T).all()


@pytest.mark.parametrize(("target", "dtype", "bits"), [("a2a3", pt.f16, np.uint16), ("a5", pt.f32, np.uint32)])
def test_floats_are_joined_by_their_bits(target, dtype, bits):
    @pt.kernel(sync="auto")
    def kernel(out, x, y):
        a, b = pt.Tile(dtype, (1, 16)), pt.Tile(dtype, (1, 16))
        pt.tload(a, x)
        pt.tload(b, y)
        pt.tand(a, a, b)
        pt.tstore(out, a)

    x, y = X.astype(dtype), (-X / 3).astype(dtype)
    assert (checked(kernel, x * 0, x, y, target=target).view(bits) == x.view(bits) & y.view(bits)).all()


@pytest.mark.parametrize(("target", "want"), [("a2a3", -(1 << 24)), ("a5", -(1 << 24) - 1)])
def test_a2a3_subtracts_an_i32_that_went_through_f32(target, want):
    @pt.kernel(sync="auto")
    def kernel(out):
        zeros = pt.Tile(pt.i32, (1, 8))
        pt.texpands(zeros, 0)
        pt.tsubs(zeros, zeros, (1 << 24) + 1)
        pt.tstore(out, zeros)

    assert (checked(kernel, np.zeros((1, 8), np.int32), target=target) == want).all()


@pytest.mark.parametrize("target", DEVICES)
def test_the_row_of_a_column_broadcast_may_be_longer(target):
    part = tile(pt.f32, 4, 64, valid=(4, 40))
    assert errors(*call(pt.tcolexpandmul, part, part, tile(pt.f32, 1, 64)), target=target) == ""
    assert "calls for" in errors(*call(pt.tcolexpandmul, part, part, tile(pt.f32, 1, 32)), target=target)


@pytest.mark.parametrize(("target", "dynamic"), [("a2a3", True), ("a5", False)])
def test_a_narrow_fill_is_emitted_with_a_dynamic_size_where_that_matters(target, dynamic):
    kernel, x = call(pt.texpands, tile(pt.f32, 16, 64, valid=(16, 8)), 1.0)
    assert ("DYNAMIC" in kernel.emit("cpp", x, target=target)) == dynamic


def test_a5_spreads_from_a_wide_source_which_is_dynamic_in_cpp():
    kernel, x = twin = call(pt.trowexpand, tile(pt.f32, 8, 16), tile(pt.f32, 8, 8))
    assert "DYNAMIC" in kernel.emit("cpp", x, target="a5")
    assert errors(*as_written(twin), target="a5") == ""


@pt.kernel(sync="auto")
def pad_computed_rows(out, source_pad: pt.Const):
    short = pt.Tile(pt.f32, (1, 16), valid=(1, 5), pad=source_pad)
    whole = pt.Tile(pt.f32, (1, 16), pad="Max")
    pt.texpands(short, 1.0)
    pt.tfillpad(whole, short)
    pt.tstore(out, whole)


def test_a2a3_pads_the_last_block_only_between_two_pad_values():
    out, want = np.zeros((1, 16), np.float32), [[1] * 5 + [np.inf] * 11]
    assert checked(pad_computed_rows, out, "Null", target="a2a3").tolist() == want
    assert checked(pad_computed_rows, np.zeros_like(out), "Max", target="a5").tolist() == want
    assert [found.kind for found in pad_computed_rows.check(out, "Max", target="a2a3").findings] == ["uninitialized"]


@pytest.mark.parametrize("target", DEVICES)
def test_rows_past_those_valid_in_the_destination_are_not_padded(target):
    @pt.kernel(sync="auto")
    def kernel(out):
        short = pt.Tile(pt.f32, (4, 8), valid=(3, 8), pad="Zero")
        pt.texpands(short, 1.0)
        pt.tfillpad_inplace(short, short)
        pt.set_valid(short, 4, 8)
        pt.tstore(out, short)

    assert not kernel.check(np.zeros((4, 8), np.float32), target=target).ok


@pytest.mark.parametrize("target", DEVICES)
def test_a_pad_in_place_does_not_race_with_the_load(target):
    @pt.kernel
    def kernel(x):
        short = pt.Tile(pt.f32, (1, 64), valid=(1, 16), pad="Zero", addr=0)
        pt.tload(short, x)
        pt.tfillpad_inplace(pt.Tile(pt.f32, (1, 64), pad="Zero", addr=0), short)

    assert not kernel.check(X, target=target).findings


def test_a2a3_adds_a_multiple_of_a_column(engine):
    with pt.Core("a2a3", engine) as core:
        total, column = (pt.Tile(pt.f32, (16, 1), blayout="ColMajor") for _ in range(2))
        core.write(total, 1)
        core.write(column, X.T)
        pt.taxpy(total, column, 2)
        assert (core.read(total) == 1 + 2 * X.T).all()


def test_a5_spreads_exponents(engine):
    codes = np.arange(100, 132, dtype=np.uint8).reshape(1, 32)
    with pt.Core("a5", engine) as core:
        core.write(row := pt.Tile(pt.f8e8m0, (1, 32)), 2.0 ** (codes - 127.0))
        down, across = pt.Tile(pt.f8e8m0, (4, 32)), pt.Tile(pt.f8e8m0, (4, 32))
        pt.tcolexpand(down, row)
        pt.trowexpand(across, down)
        assert (core.read(down).view(np.uint8) == codes).all()
        assert (core.read(across).view(np.uint8) == 100).all()


def test_a5_merges_runs_of_one_block(engine):
    keys = -np.sort(-np.random.default_rng(0).permutation(16).astype(np.float32).reshape(4, 4)).ravel()
    pairs = np.stack([keys, np.arange(16, dtype=np.uint32).view(np.float32)], -1)
    with pt.Core("a5", engine) as core:
        core.write(src := pt.Tile(pt.f32, (1, 32)), pairs.reshape(1, 32))
        pt.tmrgsort(dst := pt.Tile(pt.f32, (1, 32)), src, 8)
        assert core.read(dst).tobytes() == pairs[np.argsort(-keys)].tobytes()


@pytest.mark.parametrize(("target", "count", "copied"), [("a2a3", 70, 128), ("a2a3", 60, 60), ("a5", 70, 70)])
def test_a2a3_joins_a_long_part_in_whole_repeats(engine, target, count, copied):
    x = np.arange(1, 129, dtype=np.float32).reshape(1, 128)
    with pt.Core(target, engine) as core:
        dst, first, second = (pt.Tile(pt.f32, (1, cols)) for cols in (160, 128, 128))
        short, long = pt.Tile(pt.i32, (1, 8)), pt.Tile(pt.i32, (1, 8))
        for each, values in ((dst, 0), (first, -x), (second, x), (short, 4 * 8), (long, 4 * count)):
            core.write(each, values)
        pt.tconcat(dst, first, second, short, long)
        assert core.read(dst).tolist() == [[*-x[0, :8], *x[0, :copied], *[0] * (152 - copied)]]
