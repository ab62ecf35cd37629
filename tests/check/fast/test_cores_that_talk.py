"""Launches that poll, communicate, go past their waits or get stuck have the observer's findings in compiled code."""

import os
from collections import Counter

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from ptile.check.fast import guide
from tests.support.checking import assert_clean, ones, zeros
from tests.support.conversations import ROWS, conversation, random_conversation

ROUNDS = int(os.environ.get("PTILE_TEST_ROUNDS", "1"))


def checked(seed, way):
    """The report, and what the launch leaves in the array on which the cores work."""
    scripts, picks = random_conversation(seed, way)
    first, options = np.arange(ROWS * 16, dtype=np.int32).reshape(ROWS, 16), {"target": "a5", "values": seed % 2 == 0}
    g_role, words_role = (pt.workspace if seed % period == 1 else lambda array: array for period in (5, 11))
    if way != "ranks":
        arguments = g_role(first), words_role(np.zeros_like(first)), scripts, picks, zeros(1), way
        return conversation.check(*arguments, blocks=len(scripts), **options), first
    with comm.World(len(scripts)) as world:
        g, words = (world.symmetric(first.shape, np.int32) for _ in range(2))
        for rank in world.local_ranks:
            g[rank][:] = first + rank
        report = world.check(conversation, g_role(g), words_role(words), scripts, picks, world, way, **options)
        return report, np.stack([g[rank] for rank in world.local_ranks])


@pytest.mark.parametrize("way", ["flags", "polling", "ranks"])
def test_random_conversations(way, monkeypatch):
    outcomes = Counter()
    for seed in range(30 * ROUNDS):
        monkeypatch.setenv("PTILE_CHECKER", "observer")
        slow, expected = checked(seed, way)
        monkeypatch.setenv("PTILE_CHECKER", "compiled")
        fast, result = checked(seed, way)
        assert fast.to_json() == slow.to_json() and fast.observed_because is None, f"seed {seed}"
        if slow.ok and seed % 2 == 0:
            np.testing.assert_array_equal(result, expected, f"seed {seed}")
        outcomes.update({finding.kind for finding in fast.findings} or {"clean"})
    assert outcomes["clean"] >= 5 and {"block-race", "deadlock", "uninitialized"} <= set(outcomes), outcomes


@pt.kernel(sync="auto")
def relay(out, x, done):
    """Each block copies many rows, and the second waits for the first."""
    tile = pt.Tile(pt.f32, (1, 8))
    while pt.block_idx() == 1 and done[0] == 0:
        pass
    for row in range(x.shape[0]):
        pt.tload(tile, x[row])
        pt.tstore(out[row], tile)
    pt.pipe_barrier("ALL")
    if pt.block_idx() == 0:
        done[0] = 1


def test_python_sees_only_the_steps_that_wait_or_signal(monkeypatch):
    """The launch is long enough for the judge to collect its garbage, which must spare what Python refers to."""
    monkeypatch.setenv("PTILE_CHECKER", "compiled")
    step, seen = guide.Guide.step, []
    monkeypatch.setattr(guide.Guide, "step", lambda *args: seen.append(1) or step(*args))
    report = relay.check(out := zeros(20_000, 8), ones(20_000, 8), zeros(1, dtype=np.int32), blocks=2)
    assert_clean(report)
    assert report.observed_because is None and (out == 1).all() and 0 < len(seen) < 10


@pt.kernel(sync="auto")
def stream(world, rows, sent, lag):
    """The first rank sends all its rows before the second takes any. That reads each `lag` signals too soon."""
    tile = pt.Tile(pt.f32, (1, 8))
    for row in range(rows.shape[0]):
        if comm.rank(world) == 0:
            comm.tput(comm.remote(world, rows, 1)[row], rows[row], tile)
            comm.tnotify(comm.remote(world, sent, 1), 1, "AtomicAdd")
        else:
            comm.twait(sent, row + 1 - lag * (row == 17), "GE")
            pt.tload(tile, rows[row])


@pytest.mark.parametrize("lag", [0, 1])
def test_a_wait_follows_just_the_signals_that_it_counts(lag):
    with comm.World(2) as world:
        report = world.check(stream, world, world.symmetric((40, 8), np.float32), world.symmetric(1, np.int32), lag)
    assert [(finding.kind, finding.count) for finding in report.findings] == [("block-race", 1)] * lag
