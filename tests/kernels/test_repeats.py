"""A call that is not planned again does what a planned one would."""

import gc
import weakref

import numpy as np
import pytest

from ptile import kernels
from ptile.api.repeats import Repeats
from ptile.kernels.operation import Operation
from tests.support.common import assert_same, random, refused


@pytest.fixture
def plans(monkeypatch):
    """The names of the operations that have been planned."""
    names, planned = [], Operation._planned
    monkeypatch.setattr(Operation, "_planned", lambda op, *rest: names.append(op.__name__) or planned(op, *rest))
    for operation in (kernels.add, kernels.embedding, kernels.update_kv_cache):
        monkeypatch.setattr(operation, "_repeats", Repeats())
    return names


def test_other_arrays_of_the_same_form_need_no_plan(plans):
    results = []
    for seed in range(5):
        a, b = random((6, 40), seed=seed)[::-1, 3:], random((37,), seed=9 - seed)
        results.append((kernels.add(a, b), a + b))
    for got, want in results:
        assert_same(got, want)
    assert plans == ["add"] * 2

    gone = weakref.ref(b)
    del a, b
    gc.collect()
    assert gone() is None


def test_what_a_form_leaves_out_is_still_tested(plans):
    memory = random((40,))
    for _ in range(3):
        kernels.add(memory[:8], memory[8:16], out=memory[16:24])
    with refused("operand", "`out` overlaps `a`"):
        kernels.add(memory[:8], memory[24:32], out=memory[1:9])
    want = memory[:8] * 2
    assert_same(kernels.add(memory[:8], memory[:8], out=memory[:8]), want)
    with refused("operand", "read-only"):
        kernels.add(memory[:8], memory[8:16], out=np.frombuffer(bytes(32), np.float32))


def test_one_array_in_two_places_is_not_recorded_as_one(plans):
    a, b = random((2, 8))
    for _ in range(3):
        kernels.add(a, a, out=a)
        kernels.add(a, a[:])
    assert_same(kernels.add(a, b), a + b)
    want = a + b
    assert_same(kernels.add(a, b, out=b), want)
    assert len(plans) == 7


def test_indices_are_tested_each_time(plans):
    table, cache = random((5, 16)), np.zeros((2, 4, 16), np.float32)
    for number in range(4):
        ids = np.array([number, 4])
        assert_same(kernels.embedding(table, ids), table[ids])
        assert kernels.update_kv_cache(cache, table[:2], ids) is cache
    assert len(plans) == 4
    before = cache.copy()
    with refused("out-of-bounds", "`ids` holds 5", at="kernels.embedding"):
        kernels.embedding(table, np.array([0, 5]))
    with refused("out-of-bounds", "the index 8"):
        kernels.update_kv_cache(cache, table[2:4], np.array([0, 8]))
    assert_same(cache, before)


def test_a_launch_that_is_to_be_checked_is_planned(plans, monkeypatch):
    a, b = random((2, 8))
    for _ in range(3):
        kernels.add(a, b)
    monkeypatch.setenv("PTILE_CHECK", "1")
    kernels.add(a, b)
    assert len(plans) == 3
