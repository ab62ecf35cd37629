"""What the native engine makes of kernels that look things up in tables."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ptile as pt
from ptile.native import regroup, versions
from ptile.native.regroup.records import SHAPE
from tests.support.common import assert_same, random


def gathered(out, x, table, rows: pt.Const, cols: pt.Const):
    tile = pt.Tile(x.dtype, (rows, cols))
    for number in range(pt.block_idx(), table.shape[0] * (x.shape[1] // cols), pt.block_num()):
        i, j = divmod(number, x.shape[1] // cols)
        r, c = table[i] * rows, j * cols
        pt.tload(tile, x[r : r + rows, c : c + cols])
        pt.tstore(out[i * rows : i * rows + rows, c : c + cols], tile)


def permutation(count, seed=0):
    return np.random.default_rng(seed).permutation(count).astype(np.int32)


@pytest.fixture
def surveys(monkeypatch):
    """The records of each survey."""
    monkeypatch.setattr(regroup, "_FEWEST_ROWS", 1 << 15)
    made, records = [], regroup.CallSurvey.records
    monkeypatch.setattr(regroup.CallSurvey, "records", lambda *given: made.append(records(*given)) or made[-1])
    return made


@pytest.mark.parametrize("blocks", [1, 3, 8, 24])
def test_narrow_tiles_become_whole_rows_at_every_launch_until_the_table_repeats(blocks, surveys):
    kernel, x, counts = pt.kernel(gathered, target="generic"), random((4096, 256)), []
    for seed in (0, 1, 2, 2, 2, 0):
        kernel.run(out := np.zeros_like(x), x, table := permutation(2048, seed), 2, 16, blocks=blocks, threads=1)
        assert_same(out, x.reshape(2048, -1)[table].reshape(x.shape))
        counts.append(len(surveys))
    assert counts == [1, 2, 3, 4, 4, 5]
    assert all(count == 2048 * 16 and np.median(calls[:, SHAPE + 1]) >= 128 for calls, count in surveys)


def test_whole_rows_are_surveyed_ever_more_rarely(surveys):
    kernel, x = pt.kernel(gathered, target="generic"), random((1 << 15, 64))
    for count in range(3000, 3020):
        kernel.run(out := np.zeros_like(x), x, table := permutation(count), 1, 64, blocks=8, threads=1)
        assert_same(out[:count], x[table])
    assert len(surveys) == 5


def test_whole_rows_by_a_large_table_get_no_other_plan_when_it_repeats(surveys):
    kernel, x, table = pt.kernel(gathered, target="generic"), random((1 << 15, 16)), permutation(1 << 15)
    for _ in range(9):
        kernel.run(out := np.zeros_like(x), x, table, 1, 16, blocks=8, threads=1)
        assert_same(out, x[table])
    assert len(surveys) == 2


def test_a_small_launch_that_recurs_seldom_asks_for_a_plan(monkeypatch):
    asked, job = [], regroup.Regrouper.job
    monkeypatch.setattr(regroup.Regrouper, "job", lambda *given: asked.append(given) or job(*given))
    kernel, x, out = pt.kernel(gathered, target="generic"), random((4096, 64)), np.zeros((8, 64), np.float32)
    for seed in range(200):
        kernel.run(out, x, table := permutation(4096, seed)[:8].copy(), 1, 64, blocks=8, threads=1)
        assert_same(out, x[table])
    assert 10 < len(asked) < 16


@pytest.mark.parametrize("threads", [1, 2])
def test_each_of_very_many_blocks_runs_once(threads):
    @pt.kernel(target="generic")
    def counted(out, table):
        pt.texpands(tile := pt.Tile(out.dtype, (1, 8)), 1)
        r = table[pt.block_idx()]
        pt.tstore(out[r : r + 1], tile, atomic="AtomicAdd")

    counted.run(out := np.zeros((20011, 8), np.float32), permutation(20011), blocks=20011, threads=threads)
    assert (out == 1).all()


def test_python_threads_share_a_kernel_but_not_their_tables(surveys):
    kernel, x = pt.kernel(gathered, target="generic"), random((4096, 128))

    def is_right(seed):
        kernel.run(out := np.zeros_like(x), x, table := permutation(4096, seed % 3), 1, 16, blocks=8, threads=2)
        return np.array_equal(out, x[table])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(40)))


def test_a_table_that_is_also_the_output_is_read_after_each_store(monkeypatch):
    @pt.kernel(target="generic")
    def chained(out, table, x):
        tile = pt.Tile(x.dtype, (1, 8))
        for r in range(1, out.shape[0]):
            for c in range(0, 32, 8):
                source = table[r - 1, 0]
                pt.tload(tile, x[source : source + 1, c : c + 8])
                pt.tstore(out[r : r + 1, c : c + 8], tile)

    monkeypatch.setattr(versions, "REGROUPED_BYTES", 0)
    x, out = np.arange(1, 21, dtype=np.int32)[:, None].repeat(32, 1), np.zeros((20, 32), np.int32)
    chained.run(out, out, x)
    assert_same(out, x - 1)


@pytest.mark.parametrize("in_place", [False, True])
def test_guesses_are_tested_once_if_a_table_cannot_spoil_them(in_place, monkeypatch):
    """In place, the table decides whether a row is overwritten between its load and its use."""

    @pt.kernel(target="generic")
    def ahead(out, x, table):
        tiles = [pt.Tile(x.dtype, (1, 64)) for _ in range(2)]
        for r in range(out.shape[0] + 1):
            if r < out.shape[0]:
                source = table[r]
                pt.tload(tiles[r % 2], x[source : source + 1])
            if r > 0:
                pt.tadds(tile := tiles[(r - 1) % 2], tile, 1)
                pt.tstore(out[r - 1 : r], tile)

    rehearsals, first_fault = [], versions.first_fault
    monkeypatch.setattr(versions, "first_fault", lambda *given: rehearsals.append(given) or first_fault(*given))
    with pytest.raises(pt.PtileError, match="out-of-bounds"):
        ahead.run(x := random((8, 64)), x if in_place else x.copy(), np.full(8, 8, np.int32))
    for table in (np.arange(8), np.arange(8).clip(1) - 1, permutation(8)):
        got, want = random((2, 8, 64)), random((2, 8, 64))
        for memory, engine in ((got, "native"), (want, "reference")):
            ahead.run(memory[0], memory[1 - in_place], table.astype(np.int32), engine=engine)
        assert_same(got, want)
    assert len(rehearsals) >= 4 if in_place else len(rehearsals) == 2


@pytest.mark.parametrize("name", ["i8", "u32", "i64", "f16", "bf16"])
def test_entries_of_each_type(name):
    @pt.kernel(target="generic")
    def spread(out, table):
        tile = pt.Tile(out.dtype, (1, 8))
        for r in range(table.shape[0]):
            pt.texpands(tile, table[r])
            pt.tstore(out[r : r + 1], tile)

    table = np.array([0, 1, 7, -3, 100, -128]).astype(getattr(pt, name))[::-1]
    spread.run(out := np.zeros((6, 8), np.float32), table)
    assert_same(out, table.astype(np.float32)[:, None].repeat(8, 1))
