"""The memory planner. Each kernel needs more than the vector buffer unless tiles share it."""

from functools import partial

import numpy as np
import pytest

import ptile as pt
from ptile.ir.program import Declare, walk
from tests.support.common import assert_same, random, refused

ROWS, COLS = 128, 128  # 64 KiB of f32: A2A3 has room for three
X = random((ROWS, COLS))
big = partial(pt.Tile, pt.f32, (ROWS, COLS))


def run(function, *numbers, outputs=1, **options):
    out = np.zeros((outputs, ROWS, COLS), np.float32)
    pt.kernel(sync="auto")(function).run(out, X, *numbers, engine="reference", **options)
    return out


def addresses(function, *args, target="a2a3"):
    program = pt.kernel(target=target)(function)._launch(args, {}, 1, None)[0].program
    return {program.tiles[stmt.tile].name: stmt.addr for stmt in walk(program.body) if isinstance(stmt, Declare)}


def double_through_scratch(out, x):
    a, b = big(), big()
    pt.tload(a, x)
    pt.tadd(b, a, a)
    pt.tstore(out, b)


def test_tiles_share_nothing_while_there_is_room():
    def kernel(out, x):
        a, b, c = big(), big(), big()
        for tile in (a, b, c):
            pt.tload(tile, x)
            pt.tstore(out, tile)

    assert addresses(kernel, X, X) == {"a": 0, "b": 65536, "c": 131072}


def test_a_chain_of_tiles_fits():
    def kernel(out, x):
        tile = big()
        pt.tload(tile, x)
        for _ in pt.unroll(20):
            new = big()
            pt.tadd(new, tile, tile)
            tile = new
        pt.tstore(out[0], tile)

    assert_same(run(kernel)[0], X * 2**20)


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_value_lives_round_a_loop_whose_scratch_is_shared(trips):
    def kernel(out, x, trips):
        total = big()
        pt.tload(total, x)
        for _ in range(trips):
            pt.tadd(total, total, total)
            pt.tstore(out[0], total)
            for k in (1, 2):
                double_through_scratch(out[k], x)

    assert_same(
        run(kernel, trips, outputs=3),
        np.stack([X * 2**trips, 2 * X, 2 * X]) if trips else np.zeros((3, ROWS, COLS), "f"),
    )


def test_a_tile_declared_in_a_loop_keeps_what_only_the_first_trip_writes():
    def kernel(out, x):
        for i in range(3):
            double_through_scratch(out[1], x)
            total = big()
            if i == 0:
                pt.tload(total, x)
            pt.tadd(total, total, total)
            pt.tstore(out[0], total)
            double_through_scratch(out[1], x)

    assert_same(run(kernel, outputs=2)[0], X * 8)


def test_tiles_declared_at_the_top_share_within_a_loop_with_run_time_sizes():
    def kernel(out, x, rows):
        tiles = [big() for _ in range(5)]
        for _ in range(2):
            for k, tile in enumerate(tiles):
                pt.set_valid(tile, rows, COLS)
                pt.tload(tile, x[:rows, :COLS])
                pt.tadds(tile, tile, k)
                pt.tstore(out[k, :rows, :COLS], tile)

    assert_same(run(kernel, 5, outputs=5)[:, :5], np.stack([X[:5] + k for k in range(5)]))


def test_a_partial_write_does_not_end_a_life():
    def kernel(out, x):
        kept = big()
        pt.tload(kept, x)
        for k in (1, 2):
            double_through_scratch(out[k], x)
        pt.set_valid(kept, 1, COLS)
        pt.texpands(kept, 7.0)
        pt.set_valid(kept, ROWS, COLS)
        pt.tstore(out[0], kept)

    assert_same(run(kernel, outputs=3)[0], np.vstack([np.full_like(X[:1], 7), X[1:]]))


def test_a_view_keeps_its_parent_alive():
    def kernel(out, x):
        parent, view = big(), big()
        pt.tload(parent, x)
        pt.treshape(view, parent)
        for k in (1, 2):
            double_through_scratch(out[k], x)
        pt.tstore(out[0], view)

    assert_same(run(kernel, outputs=3)[0], X)


@pytest.mark.parametrize("side", [0, 1])
def test_branches_share(side):
    def kernel(out, x, side):
        kept = big()
        pt.tload(kept, x)
        if side:
            double_through_scratch(out[1], x)
        else:
            double_through_scratch(out[2], x)
        pt.tstore(out[0], kept)

    out = run(kernel, side, outputs=3)
    assert_same(out[[0, 2 - side]], np.stack([X, 2 * X]))


def test_pinned_tiles_that_alias_live_together_and_then_give_way():
    def kernel(out, x):
        pt.tload(big(addr=65536), x)
        for k in (1, 2):
            double_through_scratch(out[k], x)
        pt.tstore(out[0], big(addr=65536))
        a, b, c = big(), big(), big()
        pt.tload(a, x)
        pt.tload(b, x)
        pt.tadd(c, a, b)
        pt.tstore(out[3], c)

    assert_same(run(kernel, outputs=4), np.stack([X, 2 * X, 2 * X, 2 * X]))


@pytest.mark.parametrize("target", ["a2a3", "generic"])
@pytest.mark.parametrize("bounded", [True, False])
def test_tiles_keep_clear_of_run_time_addresses(bounded, target):
    def kernel(out, x, n):
        kept, moving = pt.Tile(pt.f32, (8, COLS)), pt.Tile(pt.f32, (8, COLS))
        pt.tload(kept, x[:8])
        for i in range(n):
            pt.tassign(moving, (i % 4 if bounded else i) * moving.nbytes)
            pt.texpands(moving, 1.0)
        pt.tstore(out[0, :8], kept)

    assert_same(run(kernel, 6, target=target)[0, :8], X[:8])


def test_tiles_that_do_not_fit_are_listed():
    def kernel(out, x):
        dead = big()
        pt.tload(dead, x)
        a, b, c = big(), big(), big()
        d = pt.Tile(pt.f32, (8, COLS))
        for tile in (a, b, c):
            pt.tload(tile, x)
        pt.texpands(d, 1.0)
        for tile in (a, b, c):
            pt.tstore(out[0], tile)

    with refused("capacity", "4 tiles", "200704", "196608", at="d = pt.Tile") as caught:
        run(kernel)
    text = str(caught.value)
    assert all(f"65536 bytes  `{name}`" in text for name in "abc") and "4096 bytes  `d`" in text
    assert "pt.texpands(d" in text and "`dead`" not in text


@pytest.mark.parametrize("broadcasts", [True, False])
def test_the_top_of_the_vector_buffer_is_kept_for_the_library_only_if_it_is_used(broadcasts):
    def kernel(out, x):
        floor = pt.Tile(pt.f32, (1, 44 * 1024), addr=0)
        a, column = pt.Tile(pt.f32, (16, 64)), pt.Tile(pt.f32, (16, 1))
        b, c = pt.Tile(pt.f32, (16, 64)), pt.Tile(pt.f32, (8, 64))
        pt.texpands(floor, 0.0)
        pt.tload(a, x[:16, :64])
        pt.trowmax(column, a, b)
        if broadcasts:
            pt.trowexpandmul(a, a, column)
        pt.texpands(c, 1.0)
        pt.tadds(floor, floor, 1.0)

    if broadcasts:
        with refused("capacity", "188416") as caught:
            addresses(kernel, X, X)
        assert "scratch for PTO's own library" in str(caught.value)
    else:
        assert max(addresses(kernel, X, X).values()) >= 188416


def test_the_operands_of_one_instruction_never_overlap():
    def kernel(out, x):
        for _ in pt.unroll(4):
            source, scratch, column = big(), big(), pt.Tile(pt.f32, (ROWS, 1))
            pt.tload(source, x)
            pt.trowmax(column, source, scratch)
            pt.tstore(pt.GlobalTensor(out, (ROWS,), (1,)), column)

    assert_same(run(kernel)[0, 0], X.max(axis=1))


@pytest.mark.parametrize("sync", ["auto", "manual"])
def test_scratch_that_only_emitted_code_needs_shares_bytes_only_under_auto_flags(sync):
    @pt.kernel(sync=sync)
    def kernel(out, x):
        for k in pt.unroll(8):
            source, column = pt.Tile(pt.f32, (ROWS - 8 * k, COLS)), pt.Tile(pt.f32, (ROWS - 8 * k, 1))
            pt.tload(source, x[: ROWS - 8 * k, :COLS])
            pt.trowmax(column, source)
            pt.tstore(out[: ROWS - 8 * k], column)

    if sync == "manual":
        with refused("capacity", "tmp=", at="pt.trowmax"):
            kernel.emit("pto", X[0], X)
    else:
        assert kernel.emit("pto", X[0], X).count("pto.trowmax") == 8


def test_a_tile_that_another_core_writes_is_never_shared():
    def kernel(out):
        acc, handed = pt.Tile(pt.f32, (ROWS, COLS), loc="Acc"), big()
        with pt.cube():
            pt.tmov(handed, acc)
            pt.set_intra_block("FIX", 0)
        with pt.vector():
            first, second, third, fourth = big(), big(), big(), big()
            for tile in (first, second, third, fourth):
                pt.tload(tile, out)
            if pt.subblock_idx() == 0:
                pt.wait_intra_block("MTE3", 0)
                pt.tstore(out, handed)

    placed = addresses(kernel, X, target="a5")
    assert all(abs(placed["handed"] - placed[name]) >= 65536 for name in ("first", "second", "third", "fourth"))
