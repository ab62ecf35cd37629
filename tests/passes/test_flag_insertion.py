"""`sync="auto"`. The checker, which shares no analysis with the pass, says whether the flags are enough."""

from dataclasses import replace

import numpy as np
import pytest

import ptile as pt
from ptile.demos.gemm import gemm
from ptile.ir.program import transform
from ptile.passes.flags import regions
from tests.support import flags, random_programs
from tests.support.common import assert_same, import_file, python, random
from tests.support.random_programs import random_arguments

auto = pt.kernel(sync="auto")
ROWS, COLS = 8, 64
X = random((6, ROWS, COLS))


def tile(**options):
    return pt.Tile(pt.f32, (ROWS, COLS), **options)


def clean(kernel, *args, **options):
    report = kernel.check(*args, **options)
    assert not report.findings, str(report)


def inserted(kernel, *args):
    return flags.synced(flags.written(kernel, *args))


def gemm_arguments():
    return np.zeros((256, 256), np.float32), random((256, 320), np.float16), random((320, 256), np.float16, 1)


# Random programs


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_check_clean_and_give_the_same_in_little_room(seed, tmp_path):
    (path := tmp_path / "program.py").write_text(random_programs.source(seed))
    target, top = ("a2a3", 192 * 1024) if seed % 3 else ("a5", 256 * 1024)
    kernel = pt.kernel(target=target, sync="auto")(import_file(path).kernel)
    for trips in ((0, 0), (1, 2), (4, 3)):
        want, got = random_arguments(*trips, (top - 32, top)), random_arguments(*trips, (14 * 2048, top))
        kernel.run(*want, engine="reference")
        clean(kernel, *got)
        for a, b in zip(got[:3], want):
            assert_same(a, b)


@pytest.mark.parametrize(("seed", "nodes", "loops"), [(20, 4, 6), (21, 1000, 1), (22, 9, 2), (23, 2, 1)])
def test_random_programs_check_clean_when_divided_into_regions(seed, nodes, loops, tmp_path, monkeypatch):
    monkeypatch.setattr(regions, "MOST_NODES", nodes)
    monkeypatch.setattr(regions, "MOST_LOOPS", loops)
    (path := tmp_path / "program.py").write_text(random_programs.source(seed))
    kernel = auto(import_file(path).kernel)
    for trips in ((0, 0), (4, 3)):
        clean(kernel, *random_arguments(*trips, (14 * 2048, 192 * 1024)), values=False)


# The GEMM


def test_the_gemm_gets_the_flags_of_the_manual_one():
    args = gemm_arguments()
    manual = flags.written(gemm, *args)
    program = flags.synced(manual, without=flags.is_flag)
    assert sorted(flags.spelled(flags.last_loop(program).body)) == sorted(flags.spelled(flags.last_loop(manual).body))
    assert flags.count(program.body) == flags.count(manual.body)
    assert not flags.findings(program, gemm, *args)


def test_a_kernel_that_has_all_its_flags_gets_no_more():
    manual = flags.written(gemm, *gemm_arguments())
    assert flags.spelled(flags.synced(manual).body) == flags.spelled(manual.body)


@pytest.mark.parametrize("pair", ["MTE2 MTE1", "MTE1 MTE2", "MTE1 M", "M MTE1", "M FIX", "FIX M"])
def test_only_the_missing_flags_are_added(pair):
    args = gemm_arguments()
    manual = flags.written(gemm, *args)
    program = flags.synced(manual, lambda stmt: flags.is_flag(stmt) and f" {pair} " in flags.spelled((stmt,))[0])
    assert flags.count(program.body) == flags.count(manual.body)
    assert not flags.findings(program, gemm, *args)


# Double buffering


def by_index(out, x, n):
    tiles = [tile(), tile()]
    for i in range(n):
        pt.tload(tiles[i % 2], x[i])
        pt.tadds(tiles[i % 2], tiles[i % 2], 1.0)
        pt.tstore(out[i], tiles[i % 2])


def in_place(out, x, n):
    tiles = [tile(), tile(), tile()]
    for i in range(pt.block_idx(), n, pt.block_num()):
        t = tiles[i // pt.block_num() % 3]
        pt.tload(t, out[i])
        pt.tadds(t, t, 1.0)
        pt.tstore(out[i], t)


def by_counter(out, x, n):
    tiles, side = [tile(), tile()], 0
    for i in range(0, n, 3):
        for j in range(i, min(i + 3, n)):
            pt.tload(tiles[side], x[j])
            pt.tadds(tiles[side], tiles[side], 1.0)
            pt.tstore(out[j], tiles[side])
            side = 1 - side


def by_swapping(out, x, n):
    this, other = tile(), tile()
    for i in range(n):
        pt.tload(this, x[i])
        pt.tadds(this, this, 1.0)
        pt.tstore(out[i], this)
        this, other = other, this


def by_address(out, x, n):
    t = tile()
    for i in range(n):
        pt.tassign(t, 4096 + (i & 1) * t.nbytes)
        pt.tload(t, x[i])
        pt.tadds(t, t, 1.0)
        pt.tstore(out[i], t)


def unrolled(out, x, n):
    tiles = [tile(), tile()]
    for i in range(0, n, 2):
        for side in (0, 1):
            if i + side < n:
                pt.tload(tiles[side], x[i + side])
                pt.tadds(tiles[side], tiles[side], 1.0)
                pt.tstore(out[i + side], tiles[side])


def fetching_ahead(out, x, n):
    sources, results = [tile(), tile()], [tile(), tile()]
    pt.tload(sources[0], x[0])
    for i in range(n):
        if i + 1 < n:
            pt.tload(sources[(i + 1) % 2], x[i + 1])
        pt.tadds(results[i % 2], sources[i % 2], 1.0)
        pt.tstore(out[i], results[i % 2])


BUFFERED = [by_index, in_place, by_counter, by_swapping, by_address, unrolled, fetching_ahead]


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
@pytest.mark.parametrize("function", BUFFERED)
def test_double_buffering_is_safe(function, trips):
    out = X.copy()
    clean(auto(function), out, X, trips)
    assert_same(out, np.concatenate([X[:trips] + 1, X[trips:]]))


@pytest.mark.parametrize("function", BUFFERED)
def test_double_buffering_keeps_its_overlap(function):
    """Each store lands on the rows that the next trip loads, so the checker sees if that load need not wait for it."""
    kernel, memory = auto(function), random((7, ROWS, COLS))
    program = inserted(kernel, X, X, 0)
    assert not any("barrier" in line for line in flags.spelled(program.body))
    if function is in_place:
        assert "wait_flag MTE3 MTE2 (i // block_num) % 3" in flags.spelled(flags.last_loop(program).body)
    else:
        found = flags.findings(program, kernel, memory[1:], memory[:-1], 2)
        assert any(finding.kind == "race" and set(finding.pipes) == {"MTE2", "MTE3"} for finding in found)


@pytest.mark.parametrize("function", [by_index, by_swapping, by_address, fetching_ahead])
def test_no_flag_of_a_double_buffered_loop_is_idle(function):
    kernel = auto(function)
    program = inserted(kernel, X, X, 0)
    for pair in {tuple(call.arguments.values())[:2] for call in flags.flags_in(program.body)}:

        def drop(stmt, pair=pair):
            return () if flags.is_flag(stmt) and tuple(stmt.arguments.values())[:2] == pair else (stmt,)

        found = flags.findings(replace(program, body=transform(program.body, drop)), kernel, X.copy(), X, 6)
        assert any(finding.kind == "race" for finding in found), pair


# Global memory and the scalar pipe


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(("step", "barriers"), [(COLS, 0), (COLS - 8, 1)])
def test_stores_get_a_barrier_only_if_they_may_overlap(step, barriers, raw):
    @auto
    def kernel(out):
        t = tile()
        pt.texpands(t, 1.0)
        for r in range(0, 32, ROWS):
            for c in range(0, 4 * step, step):
                view = pt.GlobalTensor(out, (ROWS, COLS), (256, 1), offset=r * 256 + c)
                pt.tstore(view if raw else out[r : r + ROWS, c : c + COLS], t)

    out = np.zeros((32, 256), np.float32)
    clean(kernel, out)
    assert flags.spelled(inserted(kernel, out).body).count("pipe_barrier MTE3") == barriers


def test_a_load_follows_the_store_of_the_trip_before():
    @auto
    def kernel(rows):
        tiles = [tile(), tile()]
        for i in range(1, rows.shape[0]):
            pt.tload(tiles[i % 2], rows[i - 1])
            pt.tadds(tiles[i % 2], tiles[i % 2], 1.0)
            pt.tstore(rows[i], tiles[i % 2])

    rows = np.zeros_like(X)
    clean(kernel, rows)
    assert (rows == np.arange(6)[:, None, None]).all()


def test_scalars_wait_for_tiles_and_tiles_for_scalars():
    @auto
    def kernel(out, x):
        t = tile()
        pt.tload(t, x[0])
        t[0, 0] = t[1, 1]
        pt.tstore(out[0], t)
        out[1, 0, 0] = out[0, 0, 0]
        pt.tload(t, out[1])

    clean(kernel, np.zeros_like(X), X)
    pairs = [line.split(maxsplit=1)[1][:-2] for line in flags.spelled(inserted(kernel, X, X).body)]
    assert pairs == ["MTE2 S", "S MTE3", "MTE3 S", "S MTE2"]


def test_dsb_does_not_count_as_order():
    @auto
    def kernel(out):
        counted = pt.Tile(pt.i32, (1, COLS))
        pt.tci(counted, 0)
        pt.dsb()
        pt.tadd(counted, counted, counted)
        pt.tstore(out[:1, :COLS], counted)

    clean(kernel, np.zeros((1, COLS), np.int32))


def test_a_while_loop_that_tests_a_tile():
    @auto
    def kernel(out):
        t = tile()
        pt.texpands(t, 0.0)
        while t[0, 0] < 3:
            pt.tadds(t, t, 1.0)
            pt.tstore(out[0], t)

    clean(kernel, out := np.zeros_like(X))
    assert (out[0] == 3).all()


# Ids


def test_more_buffers_in_flight_than_there_are_ids():
    @auto
    def kernel(out, x):
        tiles = [tile() for _ in range(20)]
        for _ in range(3):
            for k, t in enumerate(tiles):
                pt.tload(t, x[k % 6])
            for t in tiles:
                pt.tadds(t, t, 1.0)
            for k, t in enumerate(tiles):
                pt.tstore(out[k], t)

    clean(kernel, out := np.zeros((20, ROWS, COLS), np.float32), X)
    assert_same(out, X[np.arange(20) % 6] + 1)
    assert not any(line.endswith((" 7", "ALL")) for line in flags.spelled(inserted(kernel, out, X).body))


@pytest.mark.parametrize("held", [1, 7, 8])
def test_the_ids_that_a_kernel_holds_are_left_alone(held):
    @auto
    def kernel(out, x):
        for k in pt.unroll(held):
            pt.set_flag("MTE2", "V", k)
        by_index(out, x, 4)
        for k in pt.unroll(held):
            pt.wait_flag("MTE2", "V", k)

    clean(kernel, X.copy(), X)
    assert "pipe_barrier ALL" not in flags.spelled(inserted(kernel, X, X).body)


def test_a_barrier_of_all_pipes_counts_as_order():
    @auto
    def kernel(out, x):
        pt.tload(t := tile(), x[0])
        pt.pipe_barrier("ALL")
        pt.tstore(out[0], t)

    assert flags.spelled(inserted(kernel, X, X).body) == ["pipe_barrier ALL"]


def test_buffer_tokens_count_as_order():
    @pt.kernel(target="a5", sync="auto")
    def kernel(out, x):
        tiles = [tile(), tile()]
        for i in range(6):
            for pipe in ("MTE2", "MTE3"):
                pt.get_buf(pipe, i % 2)
                pt.tload(tiles[i % 2], x[i]) if pipe == "MTE2" else pt.tstore(out[i], tiles[i % 2])
                pt.rls_buf(pipe, i % 2)

    clean(kernel, X.copy(), X)
    assert not flags.spelled(inserted(kernel, X, X).body)


# Mixed kernels


@pytest.mark.parametrize("target", ["a2a3", "a5"])
@pytest.mark.parametrize("computes", [True, False])
def test_a_fifo_between_sections_in_a_shared_loop(target, computes):
    @pt.kernel(target=target, sync="auto")
    def kernel(out, a, ring):
        fifo = pt.Fifo(0, "DIR_C2V", 32 * 32 * 4, 2, gm=ring)
        mat, acc = pt.Tile(pt.f16, (32, 32), loc="Mat"), pt.Tile(pt.f32, (32, 32), loc="Acc")
        left, right = (pt.Tile(pt.f16, (32, 32), loc=loc) for loc in ("Left", "Right"))
        half = pt.Tile(pt.f32, (16, 32))
        for i in range(a.shape[0]):
            with pt.cube():
                pt.tload(mat, a[i])
                pt.tmov(left, mat)
                pt.tmov(right, mat)
                pt.tmatmul(acc, left, right)
                pt.tpush(fifo, acc, split="TILE_UP_DOWN")
            with pt.vector():
                pt.tpop(fifo, half, split="TILE_UP_DOWN")
                if computes:
                    pt.tmuls(half, half, 2.0)
                row = pt.subblock_idx() * 16
                pt.tstore(out[i, row : row + 16], half)
                pt.tfree(fifo, split="TILE_UP_DOWN")

    a, out = np.round(random((6, 32, 32))).astype(np.float16), np.zeros((6, 32, 32), np.float32)
    clean(kernel, out, a, np.zeros(8192, np.uint8))
    np.testing.assert_array_equal(out, a.astype(np.float32) @ a * (1 + computes))


# Faults from the field


@pytest.mark.parametrize("n", [1, 3])
def test_a_loop_of_no_trips_does_not_hide_the_only_wait(n):
    @auto
    def kernel(out, o, total, n):
        a, column, more = pt.Tile(pt.f32, (16, 64)), pt.Tile(pt.f32, (16, 1)), pt.Tile(pt.f32, (16, 64))
        pt.tload(a, o)
        pt.tload(column, total)
        for _ in range(1, n):
            pt.tload(more, o)
            pt.tmax(a, a, more)
        pt.trowexpanddiv(a, a, column)
        pt.tstore(out, a)

    clean(kernel, out := np.zeros((16, 64), np.float32), out + 6, np.full(16, 2, np.float32), n)
    assert (out == 3).all()


@pytest.mark.parametrize("scratch", [False, True])
def test_tci_is_ordered_on_the_pipe_that_its_operands_choose(scratch):
    @auto
    def kernel(out):
        t = pt.Tile(pt.i32, (1, 32))
        pt.tci(t, 0, *[pt.Tile(pt.f32, (1, 512)) for _ in range(scratch)], descending=True)
        pt.tstore(out, t)

    clean(kernel, out := np.zeros(32, np.int32))
    assert out.tolist() == list(range(0, -32, -1))
    assert flags.spelled(inserted(kernel, out).body)[0].split()[1:3] == ["V" if scratch else "S", "MTE3"]


@pytest.mark.parametrize("n", [0, 1])
@pytest.mark.parametrize("target", ["a2a3", "a5"])
def test_a_barrier_in_a_branch_does_not_count_after_it(target, n):
    @pt.kernel(target=target, sync="auto")
    def kernel(out, n):
        a, b, c, d = (pt.Tile(pt.f32, (1, 64)) for _ in range(4))
        pt.texpands(a, 1.0)
        if n > 0:
            pt.texpands(b, 1.0)
            pt.tadd(c, b, b)
        pt.tadd(d, a, a)
        pt.tstore(out, d)

    clean(kernel, out := np.zeros(64, np.float32), n)
    assert (out == 2).all()
    assert flags.spelled(inserted(kernel, out, n).body).count("pipe_barrier V") == (2 if target == "a2a3" else 0)


# Who sees the flags


def test_emitted_code_has_them():
    assert "wait_flag(PIPE_MTE3, PIPE_MTE2" in auto(by_index).emit("cpp", X, X, 1)


def test_running_does_not_pay_for_them():
    code = "from ptile.demos.add_scalar import add_scalar as k; import numpy as np, sys\n"
    code += (
        "x = np.ones((64, 128), 'f'); k.run(x, x, 1.0, engine='reference'); print('ptile.passes.flags' in sys.modules)"
    )
    result = python("-c", code)
    assert result.stdout.strip() == "False", result.stderr
