"""index_outcast, against worked examples and plain loops."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same, random, refused
from tests.support.tileop import launch


@pt.kernel
def outcast(cache, values, index, capacity: pt.Const, mode: pt.Const, page: pt.Const = 128, coord: pt.Const = None):
    src = pt.TileTensor(values.dtype, capacity, valid=values.shape)
    slots = pt.TileTensor(index.dtype, (3, 16)[-index.ndim :], valid=index.shape)
    tileop.load(src, values)
    tileop.load(slots, index)
    tileop.index_outcast(cache, src, slots, coord, cache_mode=mode, block_size=page)


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(("target", "engine"), [("a2a3", "native"), ("a5", "reference"), ("generic", "reference")])
def test_worked_examples(target, engine):
    cache = np.zeros((4, 8), np.float32)
    values = counting(1, 8) + np.float32([[0], [10]])
    outcast.run(cache, values, np.array([2, 0]), (2, 8), 0, target=target, engine=engine)
    assert cache.tolist() == [[*range(11, 19)], [0] * 8, [*range(1, 9)], [0] * 8]

    cache = np.zeros((4, 16), np.float32)
    outcast.run(cache, counting(1, 16), np.array([3]), (1, 16), 1, 2, target=target, engine=engine)
    assert cache.ravel().tolist() == [0] * 40 + [*range(1, 9)] + [0] * 8 + [*range(9, 17)]

    cache = np.zeros((2, 2, 1, 3), np.float32)
    index = np.array([[3, -1], [0, 1]])
    outcast.run(cache, counting(2, 2, 1, 3), index, (2, 2, 1, 8), 2, target=target, engine=engine)
    assert cache.reshape(4, 3).tolist() == [[7, 8, 9], [10, 11, 12], [0, 0, 0], [1, 2, 3]]


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize(
    ("dtype", "index_dtype", "target"),
    [
        (pt.f32, pt.i64, "a2a3"),
        (pt.f16, pt.i32, "a5"),
        (pt.bf16, pt.i16, "a2a3"),
        (pt.i32, pt.i16, "generic"),
        (pt.i16, pt.i64, "a5"),
    ],
)
@settings(max_examples=4)
@given(b=st.integers(0, 2), n=st.integers(1, 2), s=st.integers(0, 5), d=st.integers(0, 48), seed=st.integers(0, 99))
def test_against_loops(mode, dtype, index_dtype, target, b, n, s, d, seed):
    b, s, d = 2 - b, 5 - s, 48 - d
    index = np.random.default_rng(seed).integers(-2, 8, (b, s)).astype(index_dtype)
    values = random((b, s, n, d) if mode == 2 else (b, n, s, d), dtype, seed)
    before = random((2, 4, n, d) if mode == 2 else (3, n, 12, 48), dtype, 1)
    want, block = before.copy(), 32 // before.itemsize
    for (i, k), v in np.ndenumerate(index):
        if v >= 0 and mode == 2:
            want[v // 4, v % 4] = values[i, k]
        elif v >= 0 and mode == 0:
            want[i + 1, :, v + 4, :d] = values[i, :, k]
        elif v >= 0:
            columns = np.arange(d)
            pages = want.reshape(3, n, 3, 48 // block, 4, block)
            pages[i + 1, :, v // 4 + 1, columns // block, v % 4, columns % block] = values[i, :, k].T
    capacity, coord = ((2, 6, 3, 64), None) if mode == 2 else ((2, 3, 6, 64), (1, 0, 4, 0))
    for engine in ("native", "check"):
        cache = before.copy()
        launch(outcast, cache, values, index, capacity, mode, 4, coord, target=target, engine=engine)
        assert_same(cache, want)


@pytest.mark.parametrize("shape", [(6, 8), (2, 3, 8)])
def test_mode_2_takes_sources_without_an_axis_of_heads(shape):
    cache, index = np.zeros((2, 4, 8), np.float32), np.array([[7, 0, 3], [1, 0, 5]])
    outcast.run(cache, counting(*shape), index, shape, 2, engine="reference")
    assert cache[:, :, 0].ravel().tolist() == [33, 25, 0, 17, 0, 41, 0, 1]


def test_three_axes_are_batches_of_rows_in_mode_0():
    cache = np.zeros((2, 3, 8), np.float32)
    outcast.run(cache, counting(2, 2, 8), np.array([[2, 0], [1, -1]]), (2, 2, 8), 0, engine="reference")
    assert cache[:, :, 0].tolist() == [[9, 0, 1], [0, 17, 0]]


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize("value", [4, 2**32, 2**63 - 1])
def test_an_index_past_the_cache_is_out_of_bounds(mode, value, engine):
    whole = np.zeros((8, 8), np.float32)
    with refused("out-of-bounds", f"the index {value}", at="tileop.index_outcast"):
        outcast.run(whole[:4], counting(1, 8), np.array([value]), (1, 8), mode, 2, engine=engine)
    assert not whole.any()


def test_a_slice_that_leaves_its_array_is_no_way_around_the_bounds(engine):
    @pt.kernel
    def kernel(cache, rows):
        src, index = pt.TileTensor(pt.f32, (1, 8)), pt.TileTensor(pt.i32, (8,), valid=(1,))
        pt.texpands(index.tile(), 6)
        tileop.index_outcast(cache[:rows], src, index)

    with refused("out-of-bounds", "size 4"):
        kernel.run(np.zeros((4, 8), np.float32), 8, engine=engine)


def test_bad_operands_are_refused():
    cache = np.zeros((4, 8), np.float32)
    with pt.Core(engine="reference"):
        src, index = pt.TileTensor(pt.f32, (2, 8)), pt.TileTensor(pt.i32, (8,), valid=(2,))
        for mention, call in {
            "no coordinate": lambda: tileop.index_outcast(cache, src, index, (1, 0)),
            "no cache mode 3": lambda: tileop.index_outcast(cache, src, index, cache_mode=3),
            "block_size": lambda: tileop.index_outcast(cache, src, index, cache_mode=1, block_size=0),
            "same dtype": lambda: tileop.index_outcast(cache.view(np.int32), src, index),
            "`index` is f32": lambda: tileop.index_outcast(cache, src, src),
            "3 rows of `src`": lambda: tileop.index_outcast(cache, src, index.with_valid(3), cache_mode=0),
        }.items():
            with refused("operand", mention, at="lambda: tileop."):
                call()
        for coord in ((0, 1), (4, 0), (-1, 0), (1, 0, 0)):
            with refused("out-of-bounds"):
                tileop.index_outcast(cache, src, index, coord, cache_mode=0)
