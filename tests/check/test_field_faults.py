"""Faults that users of PTO have reported, each beside its repaired twin."""

import numpy as np
import pytest

import ptile as pt
from tests.support.checking import assert_clean, found, ones, operand, zeros
from tests.support.common import refused


def divide_after_loop(out, o, total, n):
    sums, column = pt.Tile(pt.f32, (16, 64)), pt.Tile(pt.f32, (16, 1))
    pt.tload(sums, o)
    pt.tload(column, total)
    for _ in range(1, n):
        pt.set_wait_flag("MTE2", "V")
    pt.trowexpanddiv(sums, sums, column)
    pt.set_wait_flag("V", "MTE3")
    pt.tstore(out, sums)


def test_a_loop_that_never_runs_hides_the_only_wait():
    arrays = zeros(16, 64), 6 * ones(16, 64), 2 * ones(16, 1)
    report = pt.kernel(divide_after_loop).check(*arrays, 1)
    found(report, ("race", "tload(sums", "trowexpanddiv"), ("race", "tload(column", "trowexpanddiv"))
    for sync, n in ("manual", 3), ("auto", 1), ("auto", 3):
        arrays[0].fill(0)
        assert_clean(pt.kernel(sync=sync)(divide_after_loop).check(*arrays, n))
        assert (arrays[0] == 3).all()


def test_the_next_matmul_overwrites_the_accumulator_during_its_store():
    @pt.kernel
    def batched(c, a, b, repaired: pt.Const):
        staged = [pt.Tile(pt.f32, (32, 32), loc="Mat") for _ in range(2)]
        left, right, acc = (pt.Tile(pt.f32, (32, 32), loc=loc) for loc in ("Left", "Right", "Acc"))
        for item in range(a.shape[0]):
            pt.tload(staged[0], a[item])
            pt.tload(staged[1], b[item])
            pt.set_wait_flag("MTE2", "MTE1")
            pt.tmov(left, staged[0])
            pt.tmov(right, staged[1])
            pt.set_wait_flag("MTE1", "M")
            pt.tmatmul(acc, left, right)
            pt.set_wait_flag("M", "MTE2")
            pt.set_wait_flag("M", "FIX")
            pt.tstore(c[item], acc)
            if repaired:
                pt.set_wait_flag("FIX", "M")

    c, a = zeros(2, 32, 32), ones(2, 32, 32)
    race = found(batched.check(c, a, a, False), ("race", "tstore", "tmatmul"))
    assert race.pipes == ("FIX", "M")
    assert all(
        part in str(race) for part in ("item = 0", "item = 1", "`acc`", "[0:4096] of Acc", 'set_flag("FIX", "M"')
    )
    assert_clean(batched.check(c, a, a, True))
    assert_clean(batched.check(c[:1], a[:1], a[:1], False))
    assert (c == 32).all()


def test_tci_without_scratch_runs_on_the_scalar_pipe():
    @pt.kernel
    def doubled(out, repaired: pt.Const):
        tile = pt.Tile(pt.i32, (1, 32))
        pt.tci(tile, 0)
        if repaired:
            pt.set_wait_flag("S", "V")
        pt.tmuls(tile, tile, 2)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out, tile)

    out = zeros(1, 32, dtype=np.int32)
    assert found(doubled.check(out, False), ("race", "tci", "tmuls")).pipes == ("S", "V")
    assert_clean(doubled.check(out, True))
    assert out[0].tolist() == list(range(0, 64, 2))


def test_tci_with_scratch_runs_on_the_vector_pipe():
    @pt.kernel
    def falling(out, pipe: pt.Const):
        tile = pt.Tile(pt.i32, (1, 32))
        pt.tci(tile, 0, pt.Tile(pt.f32, (1, 192)), descending=True)
        pt.set_wait_flag(pipe, "MTE3")
        pt.tstore(out, tile)

    out = zeros(1, 32, dtype=np.int32)
    assert found(falling.check(out, "S"), ("race", "tci", "tstore")).pipes == ("V", "MTE3")
    assert_clean(falling.check(out, "V"))
    assert out[0].tolist() == list(range(0, -32, -1))


def test_the_barrier_sits_in_a_branch_that_is_not_taken():
    @pt.kernel
    def branching(out, n, rows: pt.Const, repaired: pt.Const = False):
        a, b, c, d = (pt.Tile(pt.f32, (rows, 64)) for _ in range(4))
        pt.texpands(a, 1.0)
        if n > 0:
            pt.texpands(b, 1.0)
            pt.pipe_barrier("V")
            pt.tadd(c, b, b)
        if repaired:
            pt.pipe_barrier("V")
        pt.tadd(d, a, a)
        pt.pipe_barrier("ALL")
        pt.tstore(out, d)

    out = zeros(1, 64)
    assert 'pipe_barrier("V")' in found(branching.check(out, 0, 1), ("race", "texpands(a", "tadd(d")).fix
    found(branching.check(zeros(15, 64), 0, 15), ("race", "texpands(a", "tadd(d"))
    assert_clean(branching.check(zeros(16, 64), 0, 16))
    assert_clean(branching.check(out, 1, 1))
    assert_clean(branching.check(out, 0, 1, target="a5"))
    assert_clean(branching.check(out, 0, 1, True))
    assert (out == 2).all()


@pt.kernel
def both_ways(to_vector, to_cube, workspace, items, eye, count):
    fifo, split = pt.Fifo(0, "DIR_BOTH", 1024, 2, gm=workspace), "TILE_UP_DOWN"
    with pt.cube():
        identity, acc = operand(eye[:16, :16], "Right"), pt.Tile(pt.f32, (16, 16), loc="Acc")
        popped, left = pt.Tile(pt.f32, (16, 16), loc="Mat"), pt.Tile(pt.f32, (16, 16), loc="Left")
        for i in range(count):
            pt.tmatmul(acc, operand(items[i, :16, :16], "Left"), identity)
            pt.set_wait_flag("M", "FIX")
            pt.tpush(fifo, acc, split=split)
            pt.pipe_barrier("ALL")
        for i in range(count):
            pt.tpop(fifo, popped, split=split)
            pt.set_wait_flag("MTE2", "MTE1")
            pt.tmov(left, popped)
            pt.tfree(fifo, split=split)
            pt.set_wait_flag("MTE1", "M")
            pt.tmatmul(acc, left, identity)
            pt.set_wait_flag("M", "FIX")
            pt.tstore(to_cube[i], acc)
            pt.pipe_barrier("ALL")
    with pt.vector():
        own, given, top = pt.Tile(pt.f32, (8, 16)), pt.Tile(pt.f32, (8, 16)), pt.subblock_idx() * 8
        for i in range(count):
            pt.texpands(own, 101 + i)
            pt.set_wait_flag("V", "MTE3")
            pt.tpush(fifo, own, split=split)
            pt.set_wait_flag("MTE3", "V")
        for i in range(count):
            pt.tpop(fifo, given, split=split)
            pt.set_wait_flag("MTE2", "MTE3")
            pt.tstore(to_vector[i, top : top + 8], given)
            pt.tfree(fifo, split=split)


def test_the_two_directions_of_a_fifo_have_their_own_slots(engine):
    def arguments(room, count):
        items = ones(3, 16, 16) * np.float32([1, 2, 3])[:, None, None]
        return zeros(3, 16, 16), zeros(3, 16, 16), zeros(room, dtype=np.uint8), items, np.eye(16, dtype="f4"), count

    both_ways.run(*(given := arguments(4096, 2)), engine=engine)
    assert [np.unique(item).tolist() for item in (*given[0][:2], *given[1][:2])] == [[1], [2], [101], [102]]
    assert_clean(both_ways.check(*given))
    found(both_ways.check(*arguments(2048, 2)), ("out-of-bounds", "tpush"))
    deadlock = found(both_ways.check(*arguments(4096, 3)), ("deadlock", "tpush(fifo, acc", "tpush(fifo, own"))
    assert all(core in str(deadlock) for core in ("AIC", "AIV0", "AIV1"))
    with refused("deadlock", at="tpush"):
        both_ways.run(*arguments(4096, 3), engine=engine)


@pt.kernel
def unsplit(out, workspace, eye, second_rows, second_value, pushers):
    fifo = pt.Fifo(0, "DIR_V2C", 512, 2, gm=workspace)
    with pt.vector():
        first = pt.subblock_idx() == 0
        side = 16 if first else second_rows
        tile = pt.Tile(pt.f16, (16, 16), valid=(side, side))
        pt.texpands(tile, 1 if first else second_value)
        pt.set_wait_flag("V", "MTE3")
        if pt.subblock_idx() < pushers:
            pt.tpush(fifo, tile)
    with pt.cube():
        popped, left = pt.Tile(pt.f16, (16, 16), loc="Mat"), pt.Tile(pt.f16, (16, 16), loc="Left")
        acc = pt.Tile(pt.f32, (16, 16), loc="Acc")
        pt.tpop(fifo, popped)
        pt.set_wait_flag("MTE2", "MTE1")
        pt.tmov(left, popped)
        pt.tfree(fifo)
        pt.tmatmul(acc, left, operand(eye[:16, :16], "Right"))
        pt.set_wait_flag("M", "FIX")
        pt.tstore(out, acc)


def test_both_vector_cores_push_into_one_slot():
    out = zeros(16, 16)
    arrays = out, zeros(1024, dtype=np.uint8), np.eye(16, dtype=np.float16)
    assert_clean(unsplit.check(*arrays, 0, 0, 2))
    assert (out == 1).all()
    race = found(unsplit.check(*arrays, 16, 2, 2), ("block-race", "tpush", "tpush"))
    assert "AIV0" in str(race) and "AIV1" in str(race)
    found(unsplit.check(*arrays, 16, 1, 2), ("block-race", "tpush", "tpush"), severity="warning")
    assert "AIV1 has not" in str(found(unsplit.check(*arrays, 0, 0, 1), ("deadlock", "tpop")))
    assert_clean(unsplit.check(*arrays, 0, 0, 1, target="a5"))


def test_the_top_of_the_vector_buffer_belongs_to_the_library():
    @pt.kernel
    def scale_beside(out, addr: pt.Const, own_scratch: pt.Const = False):
        kept = pt.Tile(pt.f32, (16, 64), addr=addr)
        x, column = pt.Tile(pt.f32, (16, 64)), pt.Tile(pt.f32, (16, 1))
        row = pt.Tile(pt.f32, (1, 16))
        pt.treshape(row, column)
        pt.texpands(kept, 7.0)
        pt.texpands(x, 1.0)
        pt.texpands(row, 2.0)
        pt.pipe_barrier("V")
        pt.trowexpandmul(x, x, column, pt.Tile(pt.f32, (16, 8)) if own_scratch else None)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out, kept)

    out = zeros(16, 64)
    clobber, _ = found(
        scale_beside.check(out, 188416), ("clobber", "trowexpandmul", "tstore"), ("uninitialized", "tstore")
    )
    assert "hidden scratch" in clobber.message and "`kept`" in clobber.message
    assert_clean(scale_beside.check(out, 188416 - 4096))
    assert_clean(scale_beside.check(out, 188416, True))
    assert_clean(scale_beside.check(out, 188416, target="a5"))
    assert (out == 7).all()


def test_concatenation_writes_over_its_own_source():
    @pt.kernel
    def join(out, x, y, addr: pt.Const):
        a, b = pt.Tile(pt.f32, (32, 16), addr=0), pt.Tile(pt.f32, (32, 16), addr=4096)
        both = pt.Tile(pt.f32, (32, 32), addr=addr)
        pt.tload(a, x)
        pt.tload(b, y)
        pt.set_wait_flag("MTE2", "V")
        pt.tconcat(both, a, b)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out, both)

    out, (x, y) = zeros(32, 32), np.arange(1024, dtype=np.float32).reshape(2, 32, 16)
    with refused("operand", "overlaps", "`both`", "`a`", at="tconcat"):
        join.check(out, x, y, 0)
    assert_clean(join.check(out, x, y, 8192))
    assert_clean(join.check(out, x, y, None))
    assert (out == np.hstack([x, y])).all()


@pt.kernel
def reduce_rows(out, x, fold: pt.Const, shape: pt.Const, scratch: pt.Const, reload: pt.Const = False):
    tile, tmp, column = pt.Tile(pt.f32, shape), pt.Tile(pt.f32, scratch), pt.Tile(pt.f32, (shape[0], 1))
    pt.tload(tile, x)
    pt.set_wait_flag("MTE2", "V")
    getattr(pt, fold)(column, tile, tmp)
    if reload:
        pt.tload(tmp, x)
    pt.set_wait_flag("V", "MTE3")
    pt.tstore(out, column)


def test_reduction_scratch_shaped_like_the_output():
    out, x = zeros(16, 1), np.add.outer(np.arange(16), np.arange(1, 513)).astype(np.float32)
    with refused("operand", "has 64 bytes", "needs 4096", at="fold"):
        reduce_rows.check(out, x, "trowmax", (16, 512), (16, 1))
    assert_clean(reduce_rows.check(out, x, "trowmax", (16, 512), (16, 1), target="a5"))
    found(reduce_rows.check(out, x, "trowmax", (16, 512), (16, 512), True), ("race", "fold", "tload(tmp"))
    assert_clean(reduce_rows.check(out, x, "trowmax", (16, 512), (16, 512)))
    assert out[:, 0].tolist() == list(range(512, 528))


@pytest.mark.parametrize(
    ("fold", "shape", "enough", "short"),
    [
        ("trowmax", (16, 384), (16, 64), (16, 56)),
        ("trowmax", (16, 384), (16, 64), (15, 64)),
        ("trowmin", (16, 72), (16, 64), (32, 32)),
        ("trowsum", (16, 384), (16, 192), (16, 128)),
        ("trowsum", (16, 192), (16, 64), (16, 32)),
        ("trowsum", (64, 128), (1, 1024), (1, 1016)),
        ("trowsum", (16, 64), (1, 8), None),
    ],
)
def test_the_scratch_that_a2a3_needs(fold, shape, enough, short):
    arrays = zeros(shape[0], 1), ones(*shape)
    assert_clean(reduce_rows.check(*arrays, fold, shape, enough))
    if short:
        with refused("operand", "scratch", at="fold"):
            reduce_rows.check(*arrays, fold, shape, short)


def test_a_short_m_changes_the_pitch_of_the_accumulator():
    @pt.kernel
    def short(out, a, b, n: pt.Const, compact: pt.Const):
        m = a.shape[0]
        staged, left = (pt.Tile(pt.f16, (64, 64), loc=loc, valid=(m, 64)) for loc in ("Mat", "Left"))
        acc = pt.Tile(pt.f32, (64, n), loc="Acc", valid=(m, n), compact=compact)
        pt.tload(staged, a)
        pt.set_wait_flag("MTE2", "MTE1")
        pt.tmov(left, staged)
        pt.tmatmul(acc, left, operand(b[:64, :n], "Right"))
        pt.set_wait_flag("M", "FIX")
        pt.tstore(out[:m, :n], acc)

    out, a, b = zeros(64, 64), ones(64, 64, dtype=np.float16), np.tile(np.arange(64, dtype=np.float16), (64, 1))
    pitch = found(short.check(out, a[:16], b, 64, False), ("operand", "tmatmul"))
    assert "pitch of 16" in pitch.message and "pitch of 64" in pitch.message and "compact" in pitch.fix
    assert_clean(short.check(out, a[:16], b, 64, True))
    assert (out[:16] == 64 * np.arange(64)).all()
    assert_clean(short.check(out, a[:49], b, 64, False))
    assert_clean(short.check(out, a[:16], b, 16, False))


def test_a_column_store_ignores_the_stride():
    @pt.kernel
    def store_column(out, x):
        column = pt.Tile(pt.f32, (8, 1))
        pt.tload(column, x)
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(out[:, 1:2], column)

    out, x = zeros(8, 2), np.arange(1, 9, dtype=np.float32)[:, None]
    assert "ignores the stride 2" in found(store_column.check(out, x), ("operand", "tstore")).message
    assert_clean(store_column.check(zeros(2, 8).T, x))
    assert_clean(store_column.check(out, x, target="generic"))
    assert out.ravel()[1::2].tolist() == list(range(1, 9)) and not out[:, 0].any()


def test_a_row_is_summed_in_adjacent_pairs():
    out, x = zeros(8, 1), zeros(8, 64)
    x[0, :4] = 2**24, 1, 1, -(2**24)
    assert_clean(reduce_rows.check(out, x, "trowsum", (8, 64), (8, 64), target="a5"))
    assert out[0, 0] == 1


def test_an_accumulator_is_added_to_the_finished_product():
    """On the reference engine, as the manual states. Seeding a chain of additions with it would give 2**24."""

    @pt.kernel(sync="auto")
    def onto(out, large, a):
        acc, right = pt.Tile(pt.f32, (16, 16), loc="Acc"), operand(a[:16, :16], "Right")
        pt.tmatmul(acc, operand(large[:16, :16], "Left"), right)
        pt.tmatmul_acc(acc, acc, operand(a[:16, :16], "Left"), right)
        pt.tstore(out, acc)

    assert_clean(onto.check(out := zeros(16, 16), 2**20 * ones(16, 16), ones(16, 16)))
    assert (out == 2**24 + 16).all()
