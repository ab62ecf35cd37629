"""Masks, indices and sorts, against NumPy, where the recorded vectors do not reach."""

import numpy as np
import pytest

import ptile as pt
from tests.support.common import assert_same, random, refused
from tests.support.isa import bench_on

bench, a2a3, a5 = bench_on("generic"), bench_on("a2a3"), bench_on("a5")

LOOKUPS = {
    "tgather": lambda data, index, table: pt.tgather(pt.Tile(pt.f32, (1, 8)), data, index),
    "tscatter": lambda data, index, table: pt.tscatter(data, pt.Tile(pt.f32, (1, 8)), index),
    "tgatherb": lambda data, index, table: pt.tgatherb(pt.Tile(pt.f32, (1, 64)), data, index),
    "mgather rows": lambda data, index, table: pt.mgather(pt.Tile(pt.f32, (8, 8)), table.reshape(8, 8), index),
    "mgather": lambda data, index, table: pt.mgather(data, table[:8], index, coalesce="Elem"),
    "mscatter rows": lambda data, index, table: pt.mscatter(table.reshape(8, 8), pt.Tile(pt.f32, (8, 8)), index),
    "mscatter": lambda data, index, table: pt.mscatter(table[:8], data, index, coalesce="Elem", atomic="Add"),
}


@pytest.mark.parametrize("bad", [8, -1, 2**31 - 1])
@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range_changes_nothing(a5, name, bad):
    data, table = a5.tile(np.ones(8, np.float32)), np.full(64, 5, np.float32)
    with refused("out-of-bounds", f"holds {bad} at", "6"):
        LOOKUPS[name](data, a5.tile(np.int32([0, 0, 0, 0, 0, 0, bad, 0])), table)
    assert (table == 5).all() and (a5.read(data) == 1).all()


def test_counts_out_of_range(bench):
    wide, narrow = bench.tile(np.ones((2, 32), np.float32)), pt.Tile(pt.i32, (2, 8))
    with refused("out-of-bounds", "32", "room for 8"):
        pt.tgather(narrow, wide, bench.tile(np.int32([0, 0])), pt.Tile(pt.i32, (1, 2)), None)
    counts = bench.tile(np.int32([[4], [40]]))
    with refused("out-of-bounds", "10", "8 columns"):
        pt.tconcat(pt.Tile(pt.i32, (2, 32)), narrow, narrow, counts, counts)


@pytest.mark.parametrize("oob", ["Clamp", "Wrap", "Zero"])
@pytest.mark.parametrize("coalesce", ["Row", "Elem"])
def test_policies_on_a_strided_table(bench, coalesce, oob):
    table = random((14, 42))[::-2, 1::2]
    index = np.int32([[0, 6, 7, 146, 147, -1, 1000, 3]])
    lines = table if coalesce == "Row" else table.reshape(-1, 1)
    dst, unsigned = pt.Tile(pt.f32, (8, 21) if coalesce == "Row" else (1, 8)), index[0].view(np.uint32)
    pt.mgather(dst, table, bench.tile(index), coalesce=coalesce, oob=oob)
    want = lines[unsigned % len(lines) if oob == "Wrap" else np.minimum(unsigned, len(lines) - 1)]
    want[(unsigned >= len(lines)) & (oob == "Zero")] = 0
    assert_same(bench.read(dst), want.reshape(dst.shape))


@pytest.mark.parametrize("coalesce", ["Row", "Elem"])
def test_a_table_in_fractals(bench, coalesce):
    matrix = random((32, 16))
    stored = matrix.reshape(2, 16, 2, 8).transpose(2, 0, 1, 3).copy()
    table = pt.GlobalTensor(stored, (1, 2, 2, 16, 8), (512, 256, 128, 8, 1), layout="NZ")
    index, dst = np.int32([31, 0, 17, 9]), pt.Tile(pt.f32, (4, 16) if coalesce == "Row" else (1, 4))
    pt.mgather(dst, table, bench.tile(index), coalesce=coalesce)
    assert_same(bench.read(dst), matrix[index] if coalesce == "Row" else matrix.ravel()[None, index])


@pytest.mark.parametrize(("atomic", "ufunc"), [("Add", np.add), ("Max", np.maximum), ("Min", np.minimum)])
def test_equal_indices_combine_in_order(bench, atomic, ufunc):
    table, values = random((5, 24), np.float16), random((32, 24), np.float16, seed=1)
    index, want = np.random.default_rng(2).integers(0, 5, 32, np.int32), table.copy()
    ufunc.at(want, index, values)
    pt.mscatter(table, bench.tile(values), bench.tile(index), atomic=atomic)
    assert_same(table, want)


@pt.kernel(target="a5", sync="auto")
def count_words(counts, words):
    ones, index = pt.Tile(pt.i32, (1, 256)), pt.Tile(pt.i32, (1, 256))
    pt.texpands(ones, 1)
    pt.tload(index, words[pt.block_idx()])
    pt.mscatter(counts, ones, index, coalesce="Elem", atomic="Add")


def test_blocks_scatter_atomically():
    words, counts = np.random.default_rng(0).integers(0, 7, (3000, 256), np.int32), np.zeros(7, np.int32)
    count_words.run(counts, words, blocks=3000, threads=4)
    assert counts.tolist() == np.bincount(words.ravel()).tolist()


def embed(out, table, picks, by_hand: pt.Const):
    rows, index = pt.Tile(pt.f32, (8, 16)), pt.Tile(pt.i32, (1, 8))
    for k in range(2):
        pt.tload(index, picks[k])
        if by_hand:
            pt.set_wait_flag("MTE2", "V")
        pt.mgather(rows, table, index)
        pt.mscatter(out, rows, index, atomic="Add")
        if by_hand:
            pt.set_wait_flag("V", "MTE2")


@pytest.mark.parametrize("target", ["a2a3", "a5"])
@pytest.mark.parametrize(("sync", "by_hand"), [("manual", True), ("auto", False), ("manual", False)])
def test_lookups_are_ordered_as_work_on_v(target, sync, by_hand):
    table, out = random((16, 16)), np.zeros((16, 16), np.float32)
    picks = np.random.default_rng(0).permutation(16).astype(np.int32).reshape(2, 8)
    report = pt.kernel(target=target, sync=sync)(embed).check(out, table, picks, by_hand)
    assert {finding.kind for finding in report.findings} == (set() if by_hand or sync == "auto" else {"race"})
    assert_same(out, table)


def test_a_gather_onto_its_own_source_and_indices(bench):
    order = np.random.default_rng(0).permutation(64).astype(np.int32)
    tile = bench.tile(order)
    pt.tgather(tile, tile, tile)
    assert_same(bench.read(tile)[0], order[order])


@pytest.mark.parametrize("name", ["trowargmax", "trowargmin", "tcolargmax", "tcolargmin"])
def test_arg_reductions_take_the_first_like_numpy(bench, name):
    x = np.random.default_rng(0).choice(np.float32([0, -0.0, 1, -1, np.inf, -np.inf]), (40, 40))
    x[3, 7] = x[3, 9] = x[20, 7] = np.nan
    x[5], x[:, 5] = np.tile([-0.0, 0], 20), np.tile([0, -0.0], 20)
    axis = int("row" in name)
    dst = pt.Tile(pt.i32, (40, 1) if axis else (1, 40))
    getattr(pt, name)(dst, bench.tile(x))
    assert bench.read(dst).ravel().tolist() == getattr(np, name[4:])(x, axis).tolist()


@pt.kernel(target="a2a3", sync="auto")
def sort_row(order, taken, x):
    values, index = pt.Tile(pt.f32, (1, 512)), pt.Tile(pt.u32, (1, 512))
    runs, merged, tmp = (pt.Tile(pt.f32, (1, size)) for size in (1024, 1024, 2048))
    pt.tload(values, x)
    pt.tci(index, 0)
    pt.tsort32(runs, values, index)
    pt.tmrgsort(merged, runs, 64)
    pt.tmrgsort(runs, merged, 256)
    pt.tgather(index, runs, mask_pattern="P1010")
    pt.tstore(order, index)
    for k, count in enumerate(pt.tmrgsort(merged, None, tmp, runs, runs, exhausted=True)):
        taken[k] = count


def test_a_whole_sort_is_stable(engine):
    x, order, taken = random(512).round(1), np.zeros(512, np.uint32), np.zeros(4, np.int32)
    sort_row.run(order, taken, x, engine=engine)
    assert order.tolist() == np.argsort(-x, kind="stable").tolist()
    assert taken.tolist() == [512, 512 - (x == x.min()).sum(), 0, 0]
    assert sort_row.check(order, taken, x).ok


def test_what_a5_writes_past_the_valid_bits(a5):
    x, mask = random((2, 24)), a5.tile(np.full((2, 32), 255, np.uint8))
    pt.tcmps(mask, a5.tile(x, valid=(2, 21)), 0, "GT")
    assert_same(a5.read(mask)[:, :16], np.packbits(np.pad(x[:, :21] > 0, ((0, 0), (0, 107))), 1, "little"))
    assert (a5.read(mask)[:, 16:] == 255).all()


def test_what_a2a3_compares_in_its_own_way(a2a3):
    mask, words = pt.Tile(pt.u8, (1, 32)), pt.Tile(pt.i32, (1, 8))
    with refused("operand", "equality"):
        pt.tcmp(mask, words, words, "LT")
    x = np.int16([-3, -2, -1, 0, 1, 2, 3, -32768] * 2)
    pt.tcmps(mask, a2a3.tile(x), 2, "LT")
    assert_same(a2a3.read(mask)[0, :2], np.packbits(x.view(np.float16) < np.int16(2).view(np.float16), None, "little"))


def test_what_a_device_would_get_wrong_is_refused(a2a3):
    x, index, one = pt.Tile(pt.f32, (1, 40)), pt.Tile(pt.u32, (1, 40)), pt.Tile(pt.u32, (1, 8), valid=(1, 1))
    with refused("operand", "would be dropped"):
        pt.tsort32(pt.Tile(pt.f32, (1, 80)), x, index)
    with refused("operand", "only atomic operation"):
        pt.mscatter(np.zeros((4, 40), np.float32), x, one, atomic="Max")
    with refused("operand", "are adjacent"):
        pt.mgather(x, np.zeros((4, 80), np.float32)[:, ::2], one)
    with refused("operand", "does not have this instruction"):
        pt.taddc(x, x, x, x)
    with refused("out-of-bounds", "mask"):
        pt.tcmps(pt.Tile(pt.u8, (1, 32)), pt.Tile(pt.f32, (1, 264)), 0, "EQ")
