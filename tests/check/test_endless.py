"""Kernels that never end get a finding."""

from dataclasses import replace

import numpy as np
import pytest

import ptile as pt
from ptile.check.checker import Checker, Limits
from tests.support.checking import assert_clean, found, ones, zeros


def limited(kernel, *args, blocks=1, **limits):
    compiled, launch = kernel._launch(args, {}, blocks, None)
    synced = compiled.synced
    ranks = {None: replace(launch, program=synced.program)}
    return Checker(synced.lowered, ranks, True, Limits(**limits)).watch().report()


def test_a_loop_that_forgets_its_counter():
    @pt.kernel(sync="auto")
    def stuck(out, n):
        tile, row, trips = pt.Tile(pt.f32, (1, 8)), 0, 0
        pt.texpands(tile, 0.0)
        while row < n:
            pt.tadds(tile, tile, 1.0)
            pt.tstore(out[row], tile)
            trips += 1
        out[0, 0] = trips

    found(stuck.check(zeros(4, 8), 4), ("deadlock", "while row < n"))
    assert_clean(stuck.check(zeros(4, 8), 0))


def test_a_cycle_of_several_trips():
    @pt.kernel
    def ring(out, goal):
        at = 0
        while at != goal:
            at = (at + 2) % 50
        out[0] = at

    found(ring.check(zeros(1), 7), ("deadlock", "while at != goal"))
    assert_clean(ring.check(zeros(1), 48))


@pytest.mark.parametrize("values", [True, False])
@pytest.mark.parametrize("step", [0.0, 1.0])
def test_memory_is_part_of_the_state(step, values):
    @pt.kernel(sync="auto")
    def count(out, step):
        tile = pt.Tile(pt.f32, (1, 8))
        pt.texpands(tile, 0.0)
        while tile[0, 0] < 70:
            pt.tadds(tile, tile, step)
        pt.tstore(out, tile)

    found(count.check(zeros(8), step, values=values), *[("deadlock", "while tile")] * (step == 0))


@pytest.mark.parametrize("blocks", [1, 3, 1000])
def test_polling_a_word_that_nothing_writes(blocks):
    @pt.kernel
    def poll(flag):
        while flag[0] == 0:
            pass

    found(poll.check(zeros(1, dtype=np.int32), blocks=blocks), ("deadlock", "while flag"))


def test_the_budget_names_the_loop_that_goes_on():
    @pt.kernel
    def overshoot(out, n):
        for _ in range(3):
            at = 0
            while at != n:
                for k in range(n):
                    out[k] = at
                at += 2

    finding = found(limited(overshoot, zeros(8), 5, steps=1000), ("limit", "while at != n"))
    assert "1,000 steps" in finding.message
    assert_clean(limited(overshoot, zeros(8), 6, steps=1000))


def test_a_check_can_stop_at_its_first_error():
    @pt.kernel
    def careless(out, x):
        tile = pt.Tile(pt.f32, (1, 8))
        for row in range(x.shape[0]):
            pt.tload(tile, x[row])
            pt.tstore(out[row], tile)

    everything, first = (limited(careless, zeros(9, 8), ones(9, 8), stop_at_error=stop) for stop in (False, True))
    assert len(everything.errors) > 1 and everything.errors[0].count > 1
    assert [(f.message, f.count) for f in first.findings] == [(everything.errors[0].message, 1)]
