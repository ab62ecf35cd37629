"""TileTensors, their views, and their loads and stores."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from ptile import tileop
from tests.support.common import assert_same, random, refused


@pt.kernel(sync="auto")
def move(out, x, capacity: pt.Const, *numbers):
    rank = len(capacity)
    tensor = pt.TileTensor(x.dtype, capacity, valid=numbers[:rank])
    tileop.load(tensor, x, numbers[rank : 2 * rank])
    tileop.store(out, tensor, numbers[2 * rank :])


@pytest.mark.parametrize(
    ("capacity", "dtype", "target"),
    [
        ((32,), np.bool_, "a2a3"),
        ((3, 16), np.float16, "a5"),
        ((2, 3, 5), np.float64, "generic"),
        ((2, 3, 1, 8), np.int32, "a2a3"),
        ((2, 3, 2, 3, 4), np.int64, "a5"),
    ],
)
@settings(max_examples=12)
@given(data=st.data())
def test_a_window_moves_to_another(capacity, dtype, target, engine, data):
    valid = [data.draw(st.sampled_from([n, *range(n, -1, -1)])) for n in capacity]
    here, there = ([data.draw(st.integers(0, 2)) for _ in capacity] for _ in range(2))
    x = (random([n + 2 for n in capacity]) * 3).astype(np.int8).astype(dtype)
    out, want = np.zeros_like(x), np.zeros_like(x)
    move.run(out, x, capacity, *valid, *here, *there, target=target, engine=engine)
    source, place = (tuple(slice(c, c + n) for c, n in zip(corner, valid)) for corner in (here, there))
    want[place] = x[source]
    assert_same(out, want)


def test_ranks_are_aligned_at_the_right():
    x = random((3, 4, 2, 8))
    with pt.Core(engine="reference") as core:
        low, high = pt.TileTensor(pt.f32, (2, 8)), pt.TileTensor(pt.f32, (1, 1, 2, 2, 8), valid=(1, 1, 1, 2, 8))
        tileop.load(low, x, (2, 1, 0, 0))
        tileop.load(high, x[0, 3])
        assert_same(core.read(low), x[2, 1])
        assert_same(core.read(high)[0, 0, 0], x[0, 3])


def test_a_tile_is_a_view_at_run_time_indices(engine):
    @pt.kernel(sync="auto")
    def scale_planes(out, x):
        buffers = [pt.TileTensor(pt.f32, (2, 3, 4, 8)) for _ in range(2)]
        for n in range(x.shape[0]):
            tensor = buffers[n % 2].with_valid(*x.shape[1:])
            tileop.load(tensor, x[n])
            for i in range(x.shape[1]):
                for j in range(x.shape[2]):
                    pt.tmuls(tensor.tile(i, j), tensor.tile(0, i, j), i * 3 + j)
            tileop.store(out, tensor, (n, 0, 0, 0, 0))

    x = random((3, 2, 3, 3, 5))
    out = np.zeros_like(x)
    scale_planes.run(out, x, engine=engine)
    assert_same(out, x * np.arange(6, dtype=np.float32).reshape(2, 3, 1, 1))


def test_views_take_no_room_in_a_core():
    with pt.Core(engine="reference") as core:
        tensor = pt.TileTensor(pt.f32, (2, 96, 256))
        core.write(tensor, 1)
        pt.texpands(tensor.tile(1), 5)
        assert core.read(tensor).sum((1, 2)).tolist() == [96 * 256, 5 * 96 * 256]


@pytest.mark.parametrize("coord", [(3, 0), (0, 1), (-2, 0)])
def test_a_window_outside_the_tensor_is_refused_before_anything_moves(coord, engine):
    out = np.zeros((4, 16), np.float16)
    with refused("out-of-bounds", "store", "(2, 16) elements", at="tileop.store"):
        move.run(out, out + 1, (3, 16), 2, 16, 0, 0, *coord, engine=engine, target="a5")
    assert not out.any()
    with pt.Core(engine=engine), refused("out-of-bounds", str(coord), at="tileop.load"):
        tileop.load(pt.TileTensor(pt.f16, (2, 16)), out, coord)


def test_bad_tensors_are_refused():
    x = np.zeros((4, 16), np.float16)
    with refused("out-of-bounds", "valid extent 4", at="pt.TileTensor"):
        move.run(x, x, (3, 16), 4, 16, 0, 0, 0, 0, target="a5")
    with pt.Core():
        with refused("alignment", "(2, 3, 8) with valid=(2, 3, 5)"):
            pt.TileTensor(pt.f32, (2, 3, 5))
        with refused("operand", "1 to 5"):
            pt.TileTensor(pt.f32, (1, 1, 1, 1, 1, 8))
        with refused("operand", "2 axes"):
            pt.TileTensor(pt.f32, (2, 8), valid=(8,))
        with refused("capacity"):
            pt.TileTensor(pt.f32, (4, 64, 256))
        tensor = pt.TileTensor(pt.f32, (2, 2, 8))
        with refused("out-of-bounds", "index 2"):
            tensor.tile(2)
        with refused("operand", "0 indices"):
            tensor.tile()
        with refused("operand", "must be a TileTensor"):
            tileop.load(x, tensor)
        with refused("operand", "coordinate"):
            tileop.load(tensor, x, 3)
