"""The observer is the oracle: with the compiled checker in front of it, every report and output must stay the same."""

import os
import random
from collections import Counter

import numpy as np
import pytest

import ptile as pt
from ptile.errors import PtileError
from tests.support.scripted import random_launch

ROUNDS = int(os.environ.get("PTILE_TEST_ROUNDS", "1"))


def both(monkeypatch, method, make_arguments, **options):
    """The results of the two checkers. Each gets arguments of its own, and must leave the same values in them."""
    results, outputs = [], []
    for checker in ("observer", "compiled"):
        monkeypatch.setenv("PTILE_CHECKER", checker)
        arguments = make_arguments()
        try:
            results.append(method(*arguments, **options))
        except PtileError as error:
            results.append(error)
        outputs.append(np.asarray(getattr(arguments[0], "array", arguments[0])))
    if options.get("values") and results[0].ok:
        np.testing.assert_allclose(*outputs, rtol=1e-5)
    return results


def outcome(slow, fast, seed):
    """The kinds of finding, or why the observer had to give them."""
    assert fast.to_json() == slow.to_json(), f"seed {seed}"
    return {fast.observed_because} if fast.observed_because else {each.kind for each in fast.findings} or {"clean"}


@pytest.mark.parametrize(("kind", "target"), [("vector", "a2a3"), ("meeting", "a5"), ("cube", "a2a3")])
def test_random_instructions(kind, target, monkeypatch):
    outcomes = Counter()
    for seed in range(70 * ROUNDS):
        kernel, arguments, blocks = random_launch(seed, kind)
        slow, fast = both(monkeypatch, kernel.check, arguments, blocks=blocks, target=target, values=seed % 3 == 0)
        outcomes.update(outcome(slow, fast, seed))
    assert outcomes["clean"] >= 8 and {"race", "block-race", "uninitialized", "operand"} <= set(outcomes)
    assert not any(" " in each for each in outcomes)


@pytest.mark.parametrize(("kind", "target"), [("vector", "a2a3"), ("meeting", "a5"), ("cube", "a2a3")])
def test_profiles_of_random_instructions(kind, target, monkeypatch):
    needless = 0
    for seed in range(6 * ROUNDS):
        kernel, arguments, blocks = random_launch(seed, kind)
        slow, fast = both(monkeypatch, kernel.profile, arguments, blocks=blocks, target=target)
        assert str(fast) == str(slow), f"seed {seed}"
        if not isinstance(slow, PtileError):
            assert fast._recording.is_native and fast._page() == slow._page()
            assert fast._recording.verdicts.needed == slow._recording.verdicts.needed
            needless += len(slow._recording.verdicts.partners.keys() - slow._recording.verdicts.needed)
    assert needless


SLOT = 32 * 32 * 4


@pt.kernel
def pipeline(out, x, ring, items, skipped, popped_rows):
    """The cube core sends products to its vector cores. Each number in `skipped` leaves out one piece of ordering."""
    fifo = pt.Fifo(0, "DIR_C2V_GM", SLOT, 2, gm=ring[pt.block_idx()])
    with pt.cube():
        staged = pt.Tile(pt.f16, (32, 32), loc="Mat")
        left, right = pt.Tile(pt.f16, (32, 32), loc="Left"), pt.Tile(pt.f16, (32, 32), loc="Right")
        acc = pt.Tile(pt.f32, (32, 32), loc="Acc", valid=(32 - 16 * (skipped == 1), 32))
        pt.tload(staged, x)
        pt.set_wait_flag("MTE2", "MTE1")
        pt.tmov(left, staged)
        pt.tmov(right, staged)
        pt.set_wait_flag("MTE1", "M")
        for item in range(items):
            pt.tmatmul(acc, left, right)
            pt.set_wait_flag("M", "FIX")
            pt.tpush(fifo, acc, split="TILE_UP_DOWN")
            if skipped != 2 or item < 3:
                pt.set_wait_flag("FIX", "M")
            if skipped == 6:
                pt.set_cross_core_flag("FIX", 8)
    with pt.vector():
        half = pt.Tile(pt.f32, (16, 32), valid=(popped_rows, 32))
        for item in range(items - (skipped == 3)):
            pt.tpop(fifo, half, split="TILE_UP_DOWN")
            pt.set_wait_flag("MTE2", "MTE3")
            pt.tstore(out[pt.block_idx(), item, pt.subblock_idx() * (skipped != 4), :popped_rows], half)
            if skipped != 5:
                pt.set_wait_flag("MTE3", "MTE2")
            if skipped == 6 and item > 0:
                pt.wait_cross_core_flag(8)


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_cores_with_a_fifo(target, monkeypatch):
    outcomes, rng = Counter(), random.Random(0)
    for seed in range(21 * ROUNDS):
        blocks, items, rows = rng.randrange(1, 3), rng.randrange(1, 7), rng.choice([16, 16, 16, 8])

        def arguments(blocks=blocks, items=items, rows=rows, seed=seed):
            out, ring = np.zeros((blocks, items, 2, 16, 32), np.float32), np.zeros((blocks, 2 * SLOT), np.uint8)
            return out, np.ones((32, 32), np.float16), pt.workspace(ring), items, seed % 7, rows

        slow, fast = both(monkeypatch, pipeline.check, arguments, blocks=blocks, target=target, values=False)
        outcomes.update(outcome(slow, fast, seed))
        if seed % 7 == 0:
            slow, fast = both(monkeypatch, pipeline.profile, arguments, blocks=blocks, target=target)
            assert fast._recording.is_native and fast._page() == slow._page()
    assert {"clean", "flag", "race", "block-race", "uninitialized"} <= set(outcomes), outcomes
