"""On A5 a cross-core wait holds only its pipe, so the core may go on to send the signal that the wait depends on."""

import numpy as np
import pytest

import ptile as pt
from ptile import comm
from ptile.reference.core import CoreState
from tests.support.checking import assert_clean, found, operand, zeros
from tests.support.common import refused


def square_twice(out, x, staged, held: pt.Const, flagged: pt.Const = True):
    """The vector cores wait for each product, and use it, before they send the operand that it needs."""
    half = pt.Tile(pt.f32, (8, 16), addr=0)
    with pt.cube():
        for k in range(x.shape[0] // 16):
            pt.wait_intra_block("S", 1)
            pt.wait_intra_block("S", 17)
            acc, part = pt.Tile(pt.f32, (16, 16), loc="Acc"), staged[16 * k : 16 * k + 16, :16]
            pt.tmatmul(acc, operand(part, "Left"), operand(part, "Right"))
            pt.set_wait_flag("M", "FIX")
            pt.tmov(half, acc, acc_mode="DualModeSplitM")
            pt.set_intra_block("FIX", 0)
            pt.set_intra_block("FIX", 16)
            pt.pipe_barrier("ALL")
    with pt.vector():
        for k in range(x.shape[0] // 16):
            own, top = pt.Tile(pt.f32, (8, 16), addr=1024), 16 * k + 8 * pt.subblock_idx()
            pt.wait_intra_block(held, 0)
            pt.tadds(half, half, k + 1)
            pt.tload(own, x[top : top + 8])
            pt.set_wait_flag("MTE2", "MTE3")
            pt.tstore(staged[top : top + 8], own)
            pt.set_intra_block("MTE3", 1)
            if flagged:
                pt.set_wait_flag("V", "MTE3")
            pt.tstore(out[top : top + 8], half, atomic="AtomicAdd")
            pt.pipe_barrier("ALL")


X = np.random.default_rng(0).integers(-3, 4, (48, 16)).astype(np.float32)
EXPECTED = np.concatenate([part @ part + k + 1 for k, part in enumerate(np.split(X, 3))])
manual, auto = (pt.kernel(square_twice, target="a5", sync=sync) for sync in ("manual", "auto"))


@pytest.mark.parametrize("kernel", [manual, auto])
@pytest.mark.parametrize("how", ["native", "reference", "debug", "stop_on_nan"])
def test_the_other_pipes_go_on(how, kernel):
    options = {"engine": how} if how in ("native", "reference") else {"engine": "reference", how: True}
    kernel.run(out := zeros(48, 16), X, zeros(48, 16), "V", kernel is manual, **options)
    np.testing.assert_array_equal(out, EXPECTED)


def test_the_last_writer_is_found_past_a_wait():
    out = zeros(48, 16)
    assert auto.last_writer(out, X, zeros(48, 16), "V", False, output=out, index=(40, 0)).loops == {"k": 2}


def test_check_and_profile_see_no_deadlock():
    assert_clean(manual.check(out := zeros(48, 16), X, zeros(48, 16), "V"))
    np.testing.assert_array_equal(out, EXPECTED)
    assert manual.profile(zeros(48, 16), X, zeros(48, 16), "V").cycles > 0


def test_work_behind_the_wait_is_still_checked_for_races():
    report = manual.check(zeros(48, 16), X, zeros(48, 16), "V", False)
    assert any(finding.kind == "race" and set(finding.pipes) == {"V", "MTE3"} for finding in report.errors)


@pytest.mark.parametrize("held", ["S", "MTE2", "MTE3"])
def test_a_wait_that_holds_up_the_signal_deadlocks(engine, held):
    with refused("deadlock"):
        manual.run(zeros(48, 16), X, zeros(48, 16), held, engine=engine)
    assert [f.kind for f in manual.check(zeros(48, 16), X, zeros(48, 16), held).errors].count("deadlock") == 1


@pt.kernel(target="a5", sync="auto")
def count_then_meet(counts, early):
    row, tile = counts[pt.block_idx() : pt.block_idx() + 1, :16], pt.Tile(pt.f32, (1, 16))
    pt.tload(tile, row)
    if early:
        pt.set_cross_core_flag("MTE2", 3, mode=0)
    pt.wait_cross_core_flag(3, "V")
    pt.tadds(tile, tile, 1)
    pt.tstore(row, tile)
    if not early:
        pt.set_cross_core_flag("MTE2", 3, mode=0)


def test_a_later_launch_in_place_may_be_the_first_to_pass_a_wait(engine):
    counts = zeros(5, 16)
    for launches, early in enumerate((1, 0, 1, 0), 1):
        count_then_meet.run(counts, early, blocks=5, engine=engine)
        assert (counts == launches).all()
    assert_clean(count_then_meet.check(counts, 0, blocks=5))
    found(count_then_meet.check(counts, 0, blocks=5, target="a2a3"), ("deadlock", "wait_cross_core_flag"))


def test_no_step_of_a_held_pipe_leaves_native_code(monkeypatch):
    monkeypatch.setattr(CoreState, "execute", lambda *_: pytest.fail("the reference engine ran a step"))
    manual.run(out := zeros(48, 16), X, zeros(48, 16), "V")
    np.testing.assert_array_equal(out, EXPECTED)


@pt.kernel(target="a5", sync="auto")
def notify_past_a_wait(world, out, signals):
    tile = pt.Tile(pt.f32, (1, 16))
    pt.wait_cross_core_flag(3, "V")
    pt.texpands(tile, comm.rank(world) + 1)
    if not comm.ttest(signals, 5):
        pt.set_cross_core_flag("MTE2", 3, mode=0)
    pt.tstore(out[:1, :16], tile)
    comm.tnotify(comm.remote(world, signals, 1 - comm.rank(world)), 1)
    comm.twait(signals, 1)


def test_the_ranks_of_a_world_pass_waits(engine):
    with comm.World(2) as world:
        out, signals = world.symmetric((1, 16), np.float32), world.symmetric(1, np.int32)
        world.run(notify_past_a_wait, world, out, signals, engine=engine)
        assert [out[rank][0, 0] for rank in range(2)] == [1, 2]


@pt.kernel(target="a5")
def poll_past_a_wait(words):
    """Block 1 polls for a word that block 0 writes past its wait, and then for one that waits behind it."""
    if pt.block_idx() == 0:
        tile = pt.Tile(pt.i32, (1, 16))
        pt.wait_cross_core_flag(3, "V")
        pt.texpands(tile, 7)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(words[1:2, :16], tile)
        pt.set_cross_core_flag("S", 3, mode=0)
        words[0, 0] = 1
        while words[2, 0] == 0:
            pass
    else:
        while words[0, 0] == 0:
            pass
        pt.set_cross_core_flag("S", 3, mode=0)
        while words[1, 0] == 0:
            pass
        words[2, 0] = 2
        pt.wait_cross_core_flag(3)


def test_loops_that_poll_do_not_keep_a_core_at_its_wait(engine):
    poll_past_a_wait.run(words := zeros(3, 16, dtype=np.int32), blocks=2, engine=engine, threads=1)
    assert words[:, 0].tolist() == [1, 7, 2]


@pt.kernel(target="a5", sync="auto")
def shuffled(out, x, plan: pt.Const, late):
    """Work on four tiles, with waits on chosen pipes. Their signals come first, or else after all the work."""
    tiles = [pt.Tile(pt.f32, (8, 16)) for _ in range(4)]
    for number, tile in enumerate(tiles):
        pt.tload(tile, x[8 * number : 8 * number + 8, :16])
    for trip in range(x.shape[0] // 16):
        waits = sum(kind in PIPES for kind, *_ in plan)
        for _ in pt.unroll(waits):
            if not late:
                pt.set_cross_core_flag("S", 3, mode=0)
        for kind, a, b, c in plan:
            if kind in PIPES:
                pt.wait_cross_core_flag(3, kind)
            elif kind == "load":
                pt.tload(tiles[a], (x, out)[b % 2][8 * trip : 8 * trip + 8, :16])
            elif kind == "store":
                pt.tstore(out[8 * b : 8 * b + 8, :16], tiles[a])
            else:
                pt.tsub(tiles[a], tiles[b], tiles[c])
                pt.tadds(tiles[a], tiles[a], trip)
        for _ in pt.unroll(waits):
            if late:
                pt.set_cross_core_flag("S", 3, mode=0)
    pt.tstore(out[32:40, :16], tiles[0])


PIPES = ("V", "MTE2", "MTE3")


@pytest.mark.parametrize("seed", range(3))
def test_work_that_is_held_gives_the_values_of_program_order(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.permutation([*rng.choice(PIPES, 2), *rng.choice(["load", "store", "compute"], 10)])
    plan = tuple((str(kind), *rng.integers(4, size=3).tolist()) for kind in kinds)
    shuffled.run(expected := zeros(40, 16), X, plan, 0, engine="reference")
    for options in ({}, {"engine": "reference"}, {"engine": "reference", "debug": True}):
        shuffled.run(out := zeros(40, 16), X, plan, 1, **options)
        np.testing.assert_array_equal(out, expected)


@pt.kernel
def two_signals(staged, x, pipe: pt.Const, second: pt.Const, waits_for_both: pt.Const = False):
    with pt.cube():
        pt.tload(row := pt.Tile(pt.f32, (1, 16), loc="Mat", blayout="RowMajor", slayout="NoneBox"), x[:1, :16])
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(staged[:1, :16], row)
        pt.set_cross_core_flag("MTE3", 0)
        pt.set_cross_core_flag(pipe, second)
    with pt.vector():
        pt.wait_cross_core_flag(0)
        if waits_for_both:
            pt.wait_cross_core_flag(second)
        pt.tload(pt.Tile(pt.f32, (1, 16)), staged[:1, :16])
        if not waits_for_both:
            pt.wait_cross_core_flag(second)


@pytest.mark.parametrize("checker", ["observer", "compiled"])
def test_a_signal_from_another_pipe_may_overtake_one_on_its_flag(checker, monkeypatch):
    monkeypatch.setenv("PTILE_CHECKER", checker)
    found(two_signals.check(zeros(1, 16), X, "MTE2", 0), ("block-race", "tstore", "tload"))
    for sound in (("MTE2", 1), ("MTE3", 0), ("MTE2", 0, True)):
        assert_clean(two_signals.check(zeros(1, 16), X, *sound))


@pt.kernel
def meet(mixed: pt.Const):
    if mixed:
        with pt.cube():
            pt.syncall("Mix")
        with pt.vector():
            pt.syncall("Mix")
    else:
        pt.syncall()


@pytest.mark.parametrize(("target", "mixed", "most"), [("a2a3", True, 24), ("a2a3", False, 48), ("a5", True, 36)])
def test_blocks_that_meet_must_fit_the_device(target, mixed, most):
    assert_clean(meet.check(mixed, blocks=most, target=target))
    assert {finding.kind for finding in meet.check(mixed, blocks=most + 1, target=target).findings} == {"deadlock"}
    assert_clean(meet.check(mixed, blocks=most + 1, target="generic"))
