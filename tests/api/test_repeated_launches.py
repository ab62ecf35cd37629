"""A launch that is repeated from its record does what a fresh one would."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from ptile.api.kernel import Kernel
from ptile.native import versions
from ptile.native.regroup import keeping
from tests.support.common import assert_same, random, refused

OFTEN = range(5)  # a form is recorded at its second call, and gets its frame at the third


def scale_rows(out, x, factor):
    tile = pt.Tile(x.dtype, (1, 16))
    for row in range(pt.block_idx(), out.shape[0], pt.block_num()):
        for col in range(0, out.shape[1], 16):
            pt.tload(tile, x[row : row + 1, col : col + 16])
            pt.tmuls(tile, tile, factor)
            pt.tstore(out[row : row + 1, col : col + 16], tile)


def fresh(function=scale_rows):
    return pt.kernel(function, sync="auto", target="generic")


@pytest.fixture
def prepared(monkeypatch):
    """Has an item for each call whose arguments were read."""
    calls, launch = [], Kernel._launch
    monkeypatch.setattr(Kernel, "_launch", lambda *given: calls.append(1) or launch(*given))
    return calls


def test_other_arrays_of_one_form_are_neither_read_again_nor_kept(prepared):
    kernel, outputs = fresh(), []
    for seed in OFTEN:
        x, out = random((4, 48), seed=seed)[::-1, 16:], np.zeros((4, 32), np.float32)
        kernel.run(out, x, factor=3.0, blocks=2)
        assert_same(out, x * 3)
        outputs.append(weakref.ref(out))
    del out
    gc.collect()
    assert len(prepared) == 2 and all(output() is None for output in outputs)


def test_a_number_that_keeps_changing_does_not_end_repeats_for_good(prepared):
    kernel, (out, x) = fresh(), random((2, 1, 16))
    for number in range(300):
        kernel.run(out, x, float(number))
        assert_same(out, x * number)
    for _ in range(300):
        kernel.run(out, x, 0.5)
    before = len(prepared)
    kernel.run(out, x, 0.5)
    assert len(prepared) == before
    assert_same(out, x / 2)


_KERNEL = fresh()
_PLACES = st.tuples(st.sampled_from([0, 8, 32, 128]), st.sampled_from([(32, 1), (32, 1), (16, 1), (1, 2)]))
_CALLS = st.tuples(_PLACES, _PLACES, st.sampled_from([0.0, -0.0, 0, 2, 2.0, True]), st.sampled_from([1, 2]))


@settings(max_examples=25)
@given(st.lists(_CALLS, min_size=1, max_size=4))
def test_any_series_of_calls_agrees_with_the_reference_engine(calls):
    memories = {engine: random((256,)) for engine in ("native", "reference")}
    for *places, factor, blocks in calls * 4:
        for engine, memory in memories.items():
            out, x = (
                np.lib.stride_tricks.as_strided(memory[start:], (2, 16), (4 * down, 4 * across))
                for start, (down, across) in places
            )
            _KERNEL.run(out, x, factor, blocks=blocks, threads=1, engine=engine)
        assert_same(*memories.values())
        for memory in memories.values():
            memory += np.arange(256) * (memory == 0)


def test_what_python_has_changed_is_noticed():
    factors = [2.0]

    def function(out, x, extra: pt.Const = [1.0]):  # noqa: B006
        scale_rows(out, x, factors[0] * extra[0])

    kernel, (out, x) = fresh(function), random((2, 1, 16))
    for changed, value, want in ((factors, 2.0, 2), (factors, 4.0, 4), (function.__defaults__[0], 0.5, 2)):
        changed[0] = value
        for _ in OFTEN:
            kernel.run(out, x)
            assert_same(out, x * want)


def test_an_array_that_is_a_constant_counts_by_its_contents():
    def function(out, x, table: pt.Const):
        scale_rows(out, x, float(table[0]))

    kernel, (out, x) = fresh(function), random((2, 1, 16))
    for number in OFTEN:
        kernel.run(out, x, np.array([number]))
        assert_same(out, x * number)


def test_so_does_one_that_is_a_number_of_a_file(load):
    out, x = random((2, 1, 16))
    kernel = load(pt.kernel(scale_rows, sync="auto").emit("pto", out, x, 1.0))
    for number in OFTEN:
        kernel.run(out, x, np.array(number, np.float32))
        assert_same(out, x * number)


def test_errors_are_those_of_a_first_launch(monkeypatch):
    @pt.kernel
    def pick(out, x, rows):
        tile, row = pt.Tile(pt.f32, (1, 16)), rows[0]
        pt.tload(tile, x[row : row + 1, :])
        pt.tstore(out, tile)

    out, x = random((1, 16)), random((5, 16))
    for row in OFTEN:
        pick.run(out, x, np.array([row]))
        assert_same(out[0], x[row])
    with refused("out-of-bounds", at="pt.tload"):
        pick.run(out, x, np.array([5]))
    with refused("operand", "read-only"):
        pick.run(np.frombuffer(bytes(64), np.float32).reshape(1, 16), x, np.array([0]))
    with refused("operand", "blocks=1.0"):
        pick.run(out, x, np.array([0]), blocks=1.0)
    monkeypatch.setenv("PTILE_CHECK", "1")
    with pytest.raises(pt.PtileError, match="race"):
        pick.run(out, x, np.array([0]))


def test_a_plan_that_was_dropped_is_made_again(monkeypatch):
    monkeypatch.setattr(versions, "REGROUPED_BYTES", 0)
    monkeypatch.setattr(keeping, "_MOST_PLANS", 1)
    kernel = fresh()
    for rows in (8, 12, 8):
        for seed in OFTEN:
            x, out = random((rows, 256), seed=seed), np.zeros((rows, 256), np.float32)
            kernel.run(out, x, 3.0, blocks=4)
            assert_same(out, x * 3)


def test_threads_may_repeat_one_launch_at_once():
    kernel = fresh()

    def job(seed):
        x, out = random((64, 1024), seed=seed), np.zeros((64, 1024), np.float32)
        kernel.run(out, x, 3.0, blocks=8)
        return np.array_equal(out, x * 3)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(job, range(100)))
