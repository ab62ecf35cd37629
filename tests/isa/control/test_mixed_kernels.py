"""Cores that wait for one another, on both engines and under the checker."""

import numpy as np
import pytest
import torch

import ptile as pt
from tests.support.checking import assert_clean, found, operand, zeros
from tests.support.common import ROOT, import_file, random, refused

ROUTES = [("a2a3", ""), ("a5", ""), ("a5", "_GM"), ("generic", "")]


@pt.kernel
def round_trip(out, x, eye, workspace, direction: pt.Const, split: pt.Const, slots: pt.Const, valid: pt.Const):
    """Each matrix goes to the vector cores and back. Each adds its number, and one more."""
    block = pt.block_idx()
    fifo = pt.Fifo(4, direction, 32 * 64 * 4, slots, gm=workspace[block] if workspace is not None else None)
    with pt.cube():
        identity, acc = operand(eye[:64, :64], "Right"), pt.Tile(pt.f32, (32, 64), loc="Acc")
        popped, left = pt.Tile(pt.f32, (32, 64), loc="Mat", valid=valid), pt.Tile(pt.f32, (32, 64), loc="Left")
        for i in range(block, x.shape[0], pt.block_num()):
            pt.set_valid(acc, 32, 64)
            pt.tmatmul(acc, operand(x[i, :32, :64], "Left"), identity)
            pt.set_wait_flag("M", "FIX")
            pt.set_valid(acc, *valid)
            pt.tpush(fifo, acc, split=split)
            pt.tpop(fifo, popped, split=split)
            pt.pipe_barrier("ALL")
            pt.tmov(left, popped)
            pt.tfree(fifo, split=split)
            pt.set_wait_flag("MTE1", "M")
            pt.tmatmul(acc, left, identity)
            pt.set_wait_flag("M", "FIX")
            pt.tstore(out[i, : valid[0], : valid[1]], acc)
            pt.pipe_barrier("ALL")
    with pt.vector():
        down, across = 1 + (split == "TILE_UP_DOWN"), 1 + (split == "TILE_LEFT_RIGHT")
        shape, own = (32 // down, 64 // across), (valid[0] // down, valid[1] // across)
        given, result = pt.Tile(pt.f32, shape, valid=own), pt.Tile(pt.f32, shape, valid=own)
        boxed = pt.Tile(pt.f32, shape, blayout="ColMajor", slayout="RowMajor") if workspace is None else None
        if split != "TILE_NO_SPLIT" or pt.subblock_idx() == 0 or pt.target() == "a2a3":
            for _ in range(block, x.shape[0], pt.block_num()):
                pt.tpop(fifo, given, split=split)
                pt.pipe_barrier("ALL")
                pt.tadds(result, given, 1 + (pt.subblock_idx() if split != "TILE_NO_SPLIT" else 0))
                pt.tfree(fifo, split=split)
                if boxed is not None:
                    pt.pipe_barrier("V")
                    pt.set_valid(boxed, *own)
                    pt.tmov(boxed, result)
                pt.set_wait_flag("V", "MTE3")
                pt.tpush(fifo, boxed or result, split=split)


@pytest.mark.parametrize(("target", "suffix"), ROUTES)
@pytest.mark.parametrize(
    ("split", "slots", "rows"), [("TILE_NO_SPLIT", 1, 32), ("TILE_UP_DOWN", 2, 20), ("TILE_LEFT_RIGHT", 4, 32)]
)
def test_fifos(target, suffix, split, slots, rows):
    x = random((19, 32, 64), np.int8).astype(np.float32)
    expected = x[:, :rows] + 1
    expected[:, rows // 2 :] += split == "TILE_UP_DOWN"
    expected[:, :, 32:] += split == "TILE_LEFT_RIGHT"
    workspace = zeros(3, 2 * slots * 32 * 64) if suffix or target == "a2a3" else None
    rest = x, np.eye(64, dtype=np.float32), workspace, "DIR_BOTH" + suffix, split, slots, (rows, 64)
    report = round_trip.check(out := np.zeros_like(x), *rest, blocks=3, target=target)
    assert report.ok and all("push the same bytes" in str(finding) for finding in report.findings), report
    np.testing.assert_array_equal(out[:, :rows], expected)
    if target != "generic":
        round_trip.run(out := np.zeros_like(x), *rest, blocks=3, target=target, threads=2)
        np.testing.assert_array_equal(out[:, :rows], expected)


@pt.kernel
def odd_halves(out, x, eye, workspace, split: pt.Const, direction: pt.Const = "DIR_C2V_GM"):
    fifo, second = pt.Fifo(0, direction, 1024, 2, gm=workspace), pt.subblock_idx()
    with pt.cube():
        acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
        pt.tmatmul(acc, operand(x[:16, :16], "Left"), operand(eye[:16, :16], "Right"))
        pt.set_wait_flag("M", "FIX")
        pt.set_valid(acc, 15, 13)
        pt.tpush(fifo, acc, split=split)
    with pt.vector():
        rows, cols = (8 - second, 13) if split == "TILE_UP_DOWN_ODD" else (15, 7 - second)
        tile = pt.Tile(pt.f32, (16, 16), valid=(rows, cols))
        pt.tpop(fifo, tile, split=split)
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(out[second, :rows, :cols], tile)


@pytest.mark.parametrize("target", ["a2a3", "a5"])
@pytest.mark.parametrize(("split", "axis"), [("TILE_UP_DOWN_ODD", 0), ("TILE_LEFT_RIGHT_ODD", 1)])
def test_odd_splits_give_the_first_core_more(engine, target, split, axis):
    out, x = zeros(2, 16, 16), np.arange(256, dtype=np.float32).reshape(16, 16)
    arguments = out, x, np.eye(16, dtype=np.float32), zeros(512), split
    odd_halves.run(*arguments, engine=engine, target=target)
    for got, part in zip(out, np.array_split(x[:15, :13], 2, axis)):
        np.testing.assert_array_equal(got[: part.shape[0], : part.shape[1]], part)
    assert_clean(odd_halves.check(*arguments, target=target))
    with refused("operand", "global memory", at="tpush"):
        odd_halves.run(*arguments, "DIR_C2V", engine=engine, target="a5")


@pytest.mark.parametrize("target", ["a2a3", "a5"])
@pytest.mark.parametrize("slots", [1, 2, 3, 6, 8])
def test_a_producer_that_runs_ahead_waits_for_free_slots(target, slots):
    @pt.kernel(target=target)
    def stream(out, workspace, free_first: pt.Const):
        fifo, split = pt.Fifo(0, "DIR_V2C_GM", 1024, slots, gm=workspace), "TILE_UP_DOWN"
        with pt.vector():
            tile = pt.Tile(pt.f32, (8, 16))
            for i in range(out.shape[0]):
                slot = pt.talloc(fifo, pt.GlobalTensor(workspace, (8, 16), (16, 1)), split=split)
                pt.texpands(tile, 2 * i + pt.subblock_idx())
                pt.set_wait_flag("V", "MTE3")
                pt.tstore(slot, tile)
                pt.tpush(fifo, slot, split=split)
                pt.set_wait_flag("MTE3", "V")
        with pt.cube():
            staged, left = pt.Tile(pt.f32, (16, 16), loc="Mat"), pt.Tile(pt.f32, (16, 16), loc="Left")
            acc, identity = pt.Tile(pt.f32, (16, 16), loc="Acc"), operand(out[0, :16, :16], "Right")
            for i in range(out.shape[0]):
                slot = pt.tpop(fifo, pt.GlobalTensor(workspace, (16, 16), (16, 1)), split=split)
                if free_first:
                    pt.tfree(fifo, slot, split=split)
                pt.tload(staged, slot)
                if not free_first:
                    pt.tfree(fifo, slot, split=split)
                pt.set_wait_flag("MTE2", "MTE1")
                pt.tmov(left, staged)
                pt.set_wait_flag("MTE1", "M")
                pt.tmatmul(acc, left, identity)
                pt.set_wait_flag("M", "FIX")
                pt.tstore(out[i], acc)
                pt.pipe_barrier("ALL")

    def fresh():
        return np.tile(np.eye(16, dtype=np.float32), (20, 1, 1))

    expected = np.arange(40.0).reshape(20, 2, 1).repeat(8, 1).repeat(16, 2)
    assert_clean(stream.check(out := fresh(), zeros(256 * slots), False))
    np.testing.assert_array_equal(out, expected)
    if slots == 3:
        stream.run(out := fresh(), zeros(256 * slots), False)
        np.testing.assert_array_equal(out, expected)
        assert {finding.kind for finding in stream.check(fresh(), zeros(256 * slots), True).errors} == {"block-race"}


@pt.kernel
def rotate(ring, rounds, how: pt.Const):
    """In each round, every vector core takes the row of the next, and adds one."""

    def meet(pipe):
        if how == "syncall":
            pt.syncall()
        elif how is not None:
            pt.set_cross_core_flag(pipe, 1, mode=how)
            pt.wait_cross_core_flag(1)

    with pt.vector():
        tile, own = pt.Tile(pt.f32, (1, 8)), pt.block_idx() * pt.subblock_num() + pt.subblock_idx()
        for _ in range(rounds):
            pt.tload(tile, ring[own ^ 1 if how == 1 else (own + 1) % ring.shape[0]])
            pt.set_wait_flag("MTE2", "V")
            pt.tadds(tile, tile, 1.0)
            pt.set_wait_flag("V", "MTE3")
            meet("MTE2")
            pt.tstore(ring[own], tile)
            meet("MTE3")


@pytest.mark.parametrize("how", ["syncall", 0, 1])
def test_vector_cores_meet_on_any_number_of_threads(engine, how):
    start = np.arange(14 * 8, dtype=np.float32).reshape(14, 8)
    expected = (start[np.arange(14) ^ 1] if how == 1 else np.roll(start, -3, 0)) + 3
    for threads in (1, 2, 16):
        rotate.run(ring := start.copy(), 3, how, blocks=7, threads=threads, engine=engine)
        np.testing.assert_array_equal(ring, expected)
    assert_clean(rotate.check(start.copy(), 3, how, blocks=7))


def test_without_a_meeting_blocks_race():
    assert {finding.kind for finding in rotate.check(zeros(6, 8), 1, None, blocks=3).findings} == {"block-race"}


def test_syncall_joins_cube_and_vector_cores(engine):
    @pt.kernel
    def gather_counts(out, marks):
        with pt.vector():
            marks[pt.block_idx(), 16 * pt.subblock_idx()] = pt.block_idx() + 1
        pt.syncall()
        with pt.cube():
            total = 0
            for block in range(pt.block_num()):
                total += marks[block, 0] + marks[block, 16]
            out[pt.block_idx(), 0] = total

    out, marks = zeros(9, 16, dtype=np.int32), zeros(9, 32, dtype=np.int32)
    for target in ("a2a3", "a5", "generic"):
        gather_counts.run(out, marks.copy(), blocks=9, threads=2, engine=engine, target=target)
        assert (out[:, 0] == 90).all()
        assert_clean(gather_counts.check(out, marks.copy(), blocks=9, target=target))


def barrier_with(loc, core_type=None):
    @pt.kernel
    def meet(x):
        pt.tload(pt.Tile(pt.f16, (16, 16), loc=loc), x)
        pt.syncall(core_type)

    return meet, zeros(16, 16, dtype=np.float16)


@pytest.mark.parametrize(
    ("loc", "target", "scope", "build"),
    [
        ("Mat", "a2a3", "AICOnly", "dav-c220."),
        ("Mat", "a5", "AICOnly", "dav-c310-cube."),
        ("Vec", "a2a3", "AIVOnly", "dav-c220-vec."),
        ("Vec", "a5", "AIVOnly", "dav-c310-vec."),
    ],
)
def test_syncall_is_emitted_for_the_cores_that_the_kernel_has(loc, target, scope, build):
    kernel, x = barrier_with(loc)
    text = kernel.emit("cpp", x, target=target)
    assert f"SYNCALL<SyncCoreType::{scope}>" in text and build in text
    assert ('KERNEL_META(meet);\n\nextern "C"' in text) == (build == "dav-c220-vec.")
    assert ("defined(__DAV_CUBE__)" in text) == (build == "dav-c220.")


@pytest.mark.parametrize(("loc", "scope"), [("Mat", "AIVOnly"), ("Mat", "Mix"), ("Vec", "AICOnly"), ("Vec", "Mix")])
def test_syncall_cannot_join_cores_that_the_kernel_lacks(loc, scope):
    kernel, x = barrier_with(loc, scope)
    with refused("operand", "does not run on any", at="syncall"):
        kernel.run(x)
    assert_clean(kernel.check(x, blocks=2, target="generic"))


def test_a_syncall_that_names_no_cores_meets_a_mixed_one():
    @pt.kernel
    def meet():
        with pt.cube():
            pt.syncall()
        with pt.vector():
            pt.syncall("Mix")

    assert_clean(meet.check(blocks=2))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_block_that_skips_syncall_deadlocks(engine, threads):
    @pt.kernel
    def skip():
        if pt.block_idx() != 2:
            pt.syncall()

    with refused("deadlock", at="syncall") as caught:
        skip.run(blocks=5, threads=threads, engine=engine)
    assert "block 2 has finished" in str(caught.value)
    assert "block 2 has finished" in str(found(skip.check(blocks=5), ("deadlock", "syncall")))
    with refused("limit", "blocks"):
        skip.run(blocks=100_000, engine=engine)


def test_a_fault_in_one_core_ends_those_that_wait_for_it(engine):
    @pt.kernel
    def fault(x):
        with pt.vector():
            x[pt.block_idx()] = 1
        pt.syncall()

    with refused("out-of-bounds", "index 3", at="x[pt.block_idx()]"):
        fault.run(zeros(3), blocks=6, threads=2, engine=engine)


def test_a5_moves_an_accumulator_straight_to_both_vector_cores(engine):
    @pt.kernel(target="a5")
    def direct(out, x, eye, signalled: pt.Const):
        half = pt.Tile(pt.f32, (8, 16), addr=0)
        with pt.cube():
            acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
            pt.tmatmul(acc, operand(x[:16, :16], "Left"), operand(eye[:16, :16], "Right"))
            pt.set_wait_flag("M", "FIX")
            pt.tmov(half, acc, acc_mode="DualModeSplitM")
            pt.set_intra_block("FIX", 0)
            pt.set_intra_block("FIX", 16)
        with pt.vector():
            pt.wait_intra_block(signalled, 0)
            pt.tstore(out[pt.subblock_idx() * 8 :][:8], half)

    out, x, eye = zeros(16, 16), random((16, 16)), np.eye(16, dtype=np.float32)
    direct.run(out, x, eye, "MTE3", engine=engine)
    np.testing.assert_array_equal(out, x)
    assert_clean(direct.check(out, x, eye, "MTE3"))
    assert found(direct.check(out, x, eye, "V"), ("block-race", "tmov", "tstore")).count == 2


@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_flash_attention_matches_torch(engine, target):
    example = import_file(ROOT / "examples" / "flash_attention.py")
    out, *inputs = example.arguments(queries=320, keys=192, blocks=3)
    example.flash_attention.run(out, *inputs, blocks=3, threads=2, engine=engine, target=target)
    q, k, v = (torch.from_numpy(x).float()[None] for x in inputs[:3])
    np.testing.assert_allclose(out, torch.nn.functional.scaled_dot_product_attention(q, k, v)[0], atol=1e-3)


def test_a_block_may_poll_for_a_later_one():
    @pt.kernel
    def relay(marks):
        while marks[pt.block_idx() + 1] == 0:
            pass
        marks[pt.block_idx()] = marks[pt.block_idx() + 1] + 1

    marks = np.int32([0, 0, 0, 1])
    assert not relay.check(marks, blocks=3).findings
    assert marks.tolist() == [4, 3, 2, 1]
