"""On A5 a cross-core wait holds only its pipe, so the core may go on to send the signal that the wait depends on."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest

import ptile as pt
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


def slow_path(engine):
    return pytest.warns(RuntimeWarning, match="reference engine") if engine == "native" else nullcontext()


@pytest.mark.parametrize("kernel", [manual, auto])
def test_the_other_pipes_go_on(engine, kernel):
    with slow_path(engine):
        kernel.run(out := zeros(48, 16), X, zeros(48, 16), "V", kernel is manual, engine=engine)
    np.testing.assert_array_equal(out, EXPECTED)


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


@pt.kernel(target="a5")
def count_then_meet(counts):
    counts[pt.block_idx(), 0] += 1
    pt.wait_cross_core_flag(3, "V")
    pt.set_cross_core_flag("MTE3", 3, mode=0)


def test_blocks_meet_past_a_wait_and_nothing_is_done_twice(engine):
    counts = zeros(5, 16)
    for launches in (1, 2):
        with slow_path(engine):
            count_then_meet.run(counts, blocks=5, engine=engine)
        assert counts[:, 0].tolist() == [launches] * 5
    assert_clean(count_then_meet.check(counts, blocks=5))
    found(count_then_meet.check(counts, blocks=5, target="a2a3"), ("deadlock", "wait_cross_core_flag"))


@pt.kernel(target="a5")
def signal_then_wait(counts):
    counts[0] += 1
    pt.set_cross_core_flag("MTE3", 3, mode=0)
    pt.wait_cross_core_flag(3, "V")


def test_a_kernel_that_keeps_program_order_has_its_arrays_copied_only_once():
    signal_then_wait.run(counts := zeros(1 << 20))
    tracemalloc.start()
    signal_then_wait.run(counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts[0] == 2 and peak < counts.nbytes // 2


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
