"""Launches that are long enough for the judge to collect its cells, forget old accesses, and call more threads."""

import random

import numpy as np
import pytest

import ptile as pt
from ptile.check import checks
from ptile.check.allocated import AllocatedArray, AllocatedBytes
from ptile.check.fast import launches
from ptile.machine.dtypes import f32
from tests.support.checking import found, ones, zeros

WIDTH, TILES = 7, 12_000


@pytest.fixture(autouse=True)
def compiled_on_three_threads(monkeypatch):
    monkeypatch.setenv("PTILE_CHECKER", "compiled")
    monkeypatch.setattr(launches.pool, "cores", lambda: 3)


@pt.kernel
def sweep(out, x, stray_at, stray_to, strays_by_load, skipped):
    """Copies interleaved tiles. The trip of tile `stray_at` also touches tile `stray_to` of `out`."""
    tile, extra = (pt.Tile(pt.f32, (2, 8), valid=(2, WIDTH)) for _ in range(2))
    for k in range(pt.block_idx(), x.shape[1] // WIDTH, pt.block_num()):
        pt.tload(tile, x[:, k * WIDTH : k * WIDTH + WIDTH])
        pt.set_wait_flag("MTE2", "MTE3")
        if k != skipped:
            pt.tstore(out[:, k * WIDTH : k * WIDTH + WIDTH], tile)
        if k == stray_at:
            there = out[:, stray_to * WIDTH : stray_to * WIDTH + WIDTH]
            if strays_by_load:
                pt.tload(extra, there)
            else:
                pt.tstore(there, tile)
        pt.set_wait_flag("MTE3", "MTE2")


@pytest.mark.parametrize("seed", range(12))
def test_one_stray_access_among_thousands(seed):
    """It races exactly if its tile is another block's, however long ago or on whichever thread that ran."""
    rng = random.Random(seed)
    blocks, to = rng.choice([1, 2, 5, 600]), rng.randrange(TILES // 2)
    at = to + blocks * rng.randrange(1, TILES // 2 // blocks) + (seed % 3 != 0)
    out, x = zeros(2, WIDTH * TILES), ones(2, WIDTH * TILES)
    report = sweep.check(pt.output(out), x, at, to, seed % 2, -1, blocks=blocks, values=False)
    assert report.observed_because is None
    assert [(f.kind, f.count) for f in report.findings] == [("block-race", 1)] * ((at - to) % blocks != 0)


@pytest.mark.parametrize("skipped", [0, 4321, TILES - 1])
def test_one_tile_of_an_output_is_missed(skipped):
    out, x = zeros(2, WIDTH * TILES), ones(2, WIDTH * TILES)
    finding = found(sweep.check(pt.output(out), x, -1, 0, 0, skipped, blocks=5, values=False), ("uninitialized",))
    assert finding.message.startswith(f"{2 * WIDTH} of") and finding.notes == [f"the first is (0, {skipped * WIDTH})"]


def test_a_sound_launch_needs_one_pass_on_all_threads(monkeypatch):
    judge, passes = launches.Judging, []
    monkeypatch.setattr(launches, "Judging", lambda shared, findings: passes.append(shared) or judge(shared, findings))
    out, x = zeros(2, WIDTH * TILES), ones(2, WIDTH * TILES)
    assert sweep.check(pt.output(out), x, -1, 0, 0, -1, blocks=5) and (out == 1).all()
    assert len(passes) == 3 and len(set(passes)) == 1


@pt.kernel
def look_back(out, back):
    """Its stores are never waited for, so the load at the end races with the one that it meets."""
    tile, other = pt.Tile(pt.f32, (1, 8)), pt.Tile(pt.f32, (1, 8))
    pt.texpands(tile, 1.0)
    pt.set_wait_flag("V", "MTE3")
    for row in range(out.shape[0] - 1):
        pt.tstore(out[row], tile)
    pt.tload(other, out[back])


@pytest.mark.parametrize("back", [0, 9000, 19_998, 19_999])
def test_a_race_with_an_access_that_has_been_forgotten(back):
    report = look_back.check(zeros(20_000, 8), back, values=False)
    found(report, *[("race", "tstore", "tload")] * (back < 19_999))
    assert report.ok or f"row = {back}" in str(report)


@pt.kernel
def tail(out, x, careless_from, overshoot):
    tile = pt.Tile(pt.f32, (1, 8))
    for row in range(pt.block_idx(), x.shape[0] + overshoot, pt.block_num()):
        pt.tload(tile, x[row])
        pt.set_flag("MTE2", "V", row % 2)
        if row < careless_from:
            pt.wait_flag("MTE2", "V", row % 2)
        pt.tadds(tile, tile, 1.0)
        if row >= careless_from:
            pt.wait_flag("MTE2", "V", row % 2)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out[row], tile)
        pt.set_wait_flag("MTE3", "MTE2")


@pytest.mark.parametrize(("careless_from", "overshoot"), [(899, 0), (100, 0), (850, 1)])
def test_findings_are_counted_and_traced_as_by_the_observer(careless_from, overshoot, monkeypatch):
    arguments = zeros(900, 8), ones(900, 8), careless_from, overshoot
    fast = tail.check(*arguments, blocks=2, values=False)
    monkeypatch.setenv("PTILE_CHECKER", "observer")
    assert fast.observed_because is None and fast.findings[0].causes
    assert fast.to_json() == tail.check(*arguments, blocks=2, values=False).to_json()


@pt.kernel
def shift(out, x, count):
    tile = pt.Tile(pt.f32, (1, 8))
    for k in range(pt.block_idx(), count, pt.block_num()):
        pt.tload(tile, x[24 * k : 24 * k + 8])
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(out[16 * k : 16 * k + 8], tile)
        pt.set_wait_flag("MTE3", "MTE2")


@pytest.mark.parametrize("seed", range(6))
def test_memory_that_outlasts_a_launch(seed, monkeypatch):
    """A host program's allocations get back their defined bits, and learn which bytes were touched."""
    results = []
    for checker in ("compiled", "observer"):
        monkeypatch.setenv("PTILE_CHECKER", checker)
        rng, size = np.random.default_rng(seed), 4 * 24 * 200
        bits = [
            np.where(rng.random(size // 32) < odds, 0, 0xFF).astype(np.uint8).repeat(32)
            for odds in (0.5, seed % 2 / 50)
        ]
        allocations = [AllocatedBytes(np.zeros(size, np.uint8), defined) for defined in bits]
        arrays = [AllocatedArray(allocation, 64, f32) for allocation in allocations[: 2 if seed < 4 else 1]]
        report = shift.check(arrays[0], arrays[-1], 150, blocks=3)
        assert (report.observed_because is None) == (checker == "compiled")
        touched = [[(writes, *map(list, runs)) for writes, *runs in each.take_accesses()] for each in allocations]
        results.append((report.to_json(), touched, [each.defined.tolist() for each in allocations]))
    assert results[0] == results[1] and results[0][1][0]


def test_a_loop_that_repeats_its_state_late_is_not_run_to_the_budget(monkeypatch):
    @pt.kernel(sync="auto")
    def settle(out):
        tile = pt.Tile(pt.f32, (1, 8))
        pt.texpands(tile, 0.0)
        while tile[0, 0] < 100:
            pt.tadds(tile, tile, 1.0)
            pt.tmins(tile, tile, 50.0)
        pt.tstore(out, tile)

    report = settle.check(zeros(8))
    found(report, ("deadlock", "while tile"))
    assert report.observed_because is None


def test_the_observer_alone_has_a_smaller_budget(monkeypatch):
    @pt.kernel
    def count(out, goal):
        at = 0
        while at != goal:
            at += 2
        out[0] = at

    monkeypatch.setenv("PTILE_CHECKER", "observer")
    monkeypatch.setattr(checks, "OBSERVED_STEPS", 500)
    assert "500 steps" in found(count.check(zeros(1), 7), ("limit", "while at")).message
