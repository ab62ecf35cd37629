"""What a profile's tables say, and what it names as the limit."""

import json

import numpy as np
import pytest

import ptile as pt
from ptile.demos.gemm import gemm
from tests.support.common import ROOT, import_file


@pytest.fixture(scope="module", params=["a2a3", "a5"])
def attention(request):
    """Each block has 1 tile of queries and 6 of keys, so every push and pop runs 6 times on each core."""
    example = import_file(ROOT / "examples" / "flash_attention.py")
    return example.flash_attention.profile(*example.arguments(128, 384, 2), blocks=2, target=request.param)


def test_times_counts_instructions_and_not_their_flags(attention):
    pushes = [entry for entry in attention.critical_path if entry.instruction == "tpush"]
    assert max(entry.times for entry in pushes) == 6
    assert max(entry.times for entry in attention.stalls if entry.instruction == "tpop") == 6


def test_a_stall_at_a_fifo_names_it_and_the_other_core(attention):
    waits = {entry.location.text.partition(",")[0]: entry.waits_for for entry in attention.stalls}
    assert waits["pt.tpop(scores"] == "an item of FIFO `scores` from the cube core"
    assert waits["pt.tpop(weights"] == "an item of FIFO `weights` from the vector cores"


def test_no_stall_outlasts_the_run_and_those_on_the_critical_path_lead(attention):
    assert all(entry.cycles <= attention.cycles for entry in attention.stalls)
    held = [entry.critical for entry in attention.stalls]
    assert held == sorted(held, reverse=True) and 0 < sum(held) <= attention.cycles
    assert "FIFO" in attention.stalls[0].waits_for + attention.stalls[1].waits_for


def test_a_stall_names_its_flag():
    profile = gemm.profile(np.zeros((256, 256), "f4"), np.zeros((256, 256), "f2"), np.zeros((256, 256), "f2"))
    waits = {(entry.pipe, entry.waits_for) for entry in profile.stalls}
    assert {("M", "flag FIX -> M id 0"), ("MTE1", "flag MTE2 -> MTE1 id 0, 1")} <= waits
    assert "waits for flag FIX -> M id 0; holds up" in str(profile)
    assert profile.limit.startswith("Limited by pipes that wait") and str(profile).splitlines()[1] == profile.limit


@pt.kernel(sync="auto")
def total(out, x):
    tile, sums = pt.Tile(pt.f32, (64, 64)), pt.Tile(pt.f32, (64, 64))
    pt.texpands(sums, 0.0)
    for _ in range(20):
        pt.tload(tile, x)
        pt.tadd(sums, sums, tile)
    pt.tstore(out, sums)


def test_an_idle_pipe_does_not_lead_the_stalls():
    profile = total.profile(*np.zeros((2, 64, 64), np.float32), blocks=4)
    store = next(entry for entry in profile.stalls if entry.pipe == "MTE3")
    assert store is not profile.stalls[0] and 0.9 * profile.cycles < store.cycles < profile.cycles
    assert store.critical == pytest.approx(10 + 128 + 14, abs=3)  # the store could overlap only the last tadd
    assert profile.needless == []  # the flags are ptile's own


def test_a_busy_pipe_is_the_limit_even_on_one_core_of_many():
    @pt.kernel
    def lopsided(x):
        tile = pt.Tile(pt.f32, (64, 64))
        for _ in range(1 if pt.block_idx() else 30):
            pt.tload(tile, x)

    limit = lopsided.profile(np.zeros((64, 64), np.float32), blocks=4).limit
    assert limit.startswith("Limited by MTE2 (loads from global memory), which is busy 100% of the time on one core")
    assert "the tload at test_entries.py:" in limit


def test_an_empty_kernel_has_no_limit():
    @pt.kernel
    def nothing():
        pass

    assert nothing.profile().limit == "The kernel does no work that takes time."


def test_json_has_every_row(attention):
    data = json.loads(attention.to_json())
    assert (data["cycles"], data["blocks"], data["limit"]) == (attention.cycles, 2, attention.limit)
    assert [row["waits_for"] for row in data["stalls"]] == [entry.waits_for for entry in attention.stalls]
    assert data["critical_path"][0]["location"]["line"] == attention.critical_path[0].location.line
