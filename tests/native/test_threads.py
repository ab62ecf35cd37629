"""When a launch takes helpers, and what they share."""

import ctypes
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ptile as pt
from ptile.demos.gemm import gemm
from ptile.demos.softmax import softmax
from ptile.native import crew, engine, jit, pool
from ptile.native.codegen import pack_cache
from ptile.native.cpu import host
from tests.support.common import random


@pytest.fixture
def hired(monkeypatch):
    """The helpers that launches have taken."""
    helpers, hire = [], crew.hire
    monkeypatch.setattr(crew, "hire", lambda: helpers.append(hire()) or helpers[-1])
    return helpers


@pytest.fixture
def shelves(monkeypatch):
    """New ones, and new helpers to sit at them."""
    monkeypatch.setattr(pack_cache, "_shelves", pack_cache._Shelves())
    monkeypatch.setattr(crew, "_unhired", [])
    monkeypatch.setattr(engine, "_WORTH_A_THREAD", 1e-9)
    return pack_cache._shelves


def whole_numbers(*shapes):
    return [(random(shape, np.int8, seed) // 8).astype(np.float16) for seed, shape in enumerate(shapes)]


def test_helpers_are_hired_only_for_work_that_is_there(hired, monkeypatch):
    class Clock:
        now = tick = 0.0

        def perf_counter(self):
            self.now += self.tick
            return self.now

    monkeypatch.setattr(engine, "time", clock := Clock())
    kernel, x = pt.kernel(softmax.__wrapped_kernel__), random((512, 1024))
    counts = []
    for clock.tick, rows, blocks in [(1e-9, 512, 8), (1e-9, 512, 8), (1, 512, 1), (1, 8, 8), (1, 512, 8), (1, 512, 2)]:
        hired.clear()
        kernel.run(out := np.zeros_like(x[:rows]), x[:rows], 1024, blocks=blocks, threads=4)
        np.testing.assert_allclose(out.sum(1), 1, rtol=1e-5)
        counts.append(len(hired))
    assert counts == [0, 0, 0, 0, 3, 1]


def test_a_helper_takes_a_job_whether_it_is_awake_or_asleep(shelves):
    lines = [
        "define i32 @run(ptr %p, i32 %site) #0 {",
        "%old = atomicrmw add ptr %p, i32 1 seq_cst",
        "ret i32 %old",
        "}",
    ]
    count = "\n".join([*lines, "attributes #0 = { nounwind }"])
    function, runs, stops, helper = jit.load(count, host()), np.zeros(1, np.int32), [], crew.hire()
    for number, sleeps in enumerate((False, False, True, False)):
        while sleeps and helper.is_watching:
            time.sleep(0.001)
        helper.post(ctypes.cast(function, ctypes.c_void_p).value, runs.ctypes.data, stops.append)
        while runs[0] == number:
            time.sleep(0.001)
        helper.join()
    assert stops == [1, 2, 3]


def test_a_thread_uses_what_another_has_packed(shelves, monkeypatch):
    monkeypatch.setattr(engine, "LAUNCHES", itertools.repeat(1))  # as if the two were parts of one launch
    a, b = whole_numbers((512, 256), (256, 512))
    gemm.run(np.zeros((512, 512), np.float32), a, b, threads=1)
    (shelf,) = shelves.memories
    header = shelf[:128].view(np.int64)
    packed = header[pack_cache._CLOCK]
    with ThreadPoolExecutor(1) as other:
        other.submit(gemm.run, c := np.zeros((512, 512), np.float32), a, b, threads=1).result()
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert header[pack_cache._CLOCK] == packed > 0 and len(shelves.memories) == 1
    assert not header[pack_cache._PINS :].any()


@pytest.mark.parametrize("threads", [1, 4, 6])
def test_more_operands_than_a_shelf_holds(threads, shelves, monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 1024)  # shelves are then the smallest, of 2 MB
    a, b = whole_numbers((1536, 256), (256, 1152))
    gemm.run(c := np.zeros((1536, 1152), np.float32), a, b, blocks=27, threads=threads)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


def test_the_ring_never_runs_over_a_pinned_tile(shelves, monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 1024)
    a, b = whole_numbers((2048, 256), (256, 256))
    stalled = pack_cache.Seat()
    (shelf,) = shelves.memories
    header, tile = shelf[:128].view(np.int64), shelf[pack_cache._RING_START :][:4096]
    header[(stalled.pins - stalled.shelf) // 8], tile[:] = header[pack_cache._TOP], 7
    header[pack_cache._TOP] += len(tile)
    gemm.run(c := np.zeros((2048, 256), np.float32), a, b, threads=1)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert (tile == 7).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_helpers_of_its_own(shelves):
    a, b = whole_numbers((512, 256), (256, 512))
    gemm.run(want := np.zeros((512, 512), np.float32), a, b, blocks=16, threads=2)
    if not (child := os.fork()):
        try:
            gemm.run(c := np.zeros_like(want), a, b, blocks=16, threads=2)
            os._exit(int((c != want).any() or pack_cache._shelves is shelves))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
