"""Plans without lanes against no passes, on kernels that fold narrow tiles both ways, in arrays of either order."""

import random

import numpy as np
import pytest

import ptile as pt
from ptile.native import regroup
from ptile.native.regroup import batches, schedule
from tests.support.common import assert_same
from tests.support.regrouping import COLS, MISHAPS, ROWS, offered, outcome, tiles
from tests.support.tuning import SEEDS, numbers

SHAPES = TILE, ROW, COLUMN, ONE = (ROWS, COLS), (1, COLS), (ROWS, 1), (1, 1)
KINDS = ["add", "add", "scale", "look", "keep", "spread", "reload", "store", "atomic", "atomic"]


def both_ways(body):
    """Each tile gives a part of each shape, and a block has a total and an output for each. `body` works on those."""

    def kernel(each, below, beside, ends, x, down: int, along: int, by_strips: int, span: int, mishap: int, when: int):
        parts, totals = ({shape: pt.Tile(x.dtype, shape) for shape in SHAPES} for _ in range(2))
        block = pt.Tile(x.dtype, (ROWS, 32 // x.dtype.itemsize))
        for total in totals.values():
            pt.texpands(total, 1)

        def visit(r, c, h, w, now, _):
            windows = each[r : r + h, c : c + w], below[:, c : c + w], beside[r : r + h], ends[:1]
            for shape, size in zip(SHAPES, ((h, w), (1, w), (h, 1), (1, 1))):
                pt.set_valid(parts[shape], *size)
                pt.set_valid(totals[shape], *size)
            pt.tload(parts[TILE], x[r : r + h, c : c + w])
            pt.tcolsum(parts[ROW], parts[TILE])
            if not now["stale"]:
                pt.trowsum(parts[COLUMN], parts[TILE])
            pt.trowmax(parts[ONE], parts[ROW]) if len(body) % 2 else pt.tcolsum(parts[ONE], parts[COLUMN])
            for what, shape in body:
                part, total, window = parts[shape], totals[shape], windows[SHAPES.index(shape)]
                if what == "add":
                    pt.tadd(total, total, part)
                elif what == "scale":
                    pt.tmuls(total, total, 1 - 2 * now["scalar"])
                elif what == "look":
                    pt.tsub(part, part, total)
                elif what == "keep":
                    pt.tmov(total, part)
                elif what == "spread" and shape in (ROW, COLUMN):
                    (pt.tcolexpandsub if shape == ROW else pt.trowexpandsub)(parts[TILE], parts[TILE], part)
                elif what == "spread":
                    pt.set_valid(block, h, block.shape[1])
                    pt.trowexpand(block, parts[COLUMN])
                    pt.trowexpandsub(parts[TILE], parts[TILE], block)
                elif what == "reload":
                    pt.tload(part, window)
                else:
                    pt.tstore(window, part, atomic="AtomicAdd" if what == "atomic" else "AtomicNone")

        tiles(x, down, along, by_strips, span, mishap, when, visit)
        for shape in SHAPES:
            pt.set_valid(totals[shape], *shape)
        pt.tcolexpandadd(totals[TILE], totals[TILE], totals[ROW])
        pt.trowexpandadd(totals[TILE], totals[TILE], totals[COLUMN])
        pt.trowsum(totals[COLUMN], totals[TILE])
        pt.tcolsum(last := pt.Tile(x.dtype, ONE), totals[COLUMN])
        pt.tadd(last, last, totals[ONE])
        pt.tstore(ends[pt.block_idx() + 1 : pt.block_idx() + 2], last)

    return pt.kernel(kernel, target="generic")


def agree_on_many_walks(body, name, order, rng, monkeypatch, count):
    kernels, disabled = [both_ways(body) for _ in range(2)], ("all", rng.choice(["", "", "", "fuse"]))
    planned = offered(monkeypatch)
    monkeypatch.setattr(batches, "_MOST_GROWTH", 1000)
    for trial in range(count):
        rows, cols = rng.choice([(160, 80), (37, 203), (130, 21)] if trial else [(144, 96)])
        tile = rng.choice([(ROWS, COLS), (ROWS, COLS), (1, COLS), (5, 3), (ROWS, 1)]) if trial else TILE
        mishap = rng.choice([0, rng.randrange(len(MISHAPS))]) * (trial > 0), rng.randrange(30)
        walk = *tile, int(rng.random() < 0.3), rng.choice([1, 1, 4, 10]), *mishap
        blocks, results = rng.choice([1, 1, 2, 3, 8]), []
        monkeypatch.setattr(schedule, "BAND", rng.choice([1 << 13, 1 << 14, 1 << 20]))
        monkeypatch.setattr(batches, "HOST_PAGE", rng.choice([64, 64, 4096]))
        monkeypatch.setattr(batches, "NARROW_ROW", rng.choice([32, 2048]))
        for kernel, passes in zip(kernels, disabled):
            shapes = (rows, cols), (1, cols), (rows, 1), (blocks + 1, 1), (rows, cols)
            arrays = [np.asarray(numbers(shape, name), order=order) for shape in shapes]
            results.append(outcome(kernel, passes, arrays, *arrays, *walk, blocks=blocks, threads=1))
        assert results[0][1] == results[1][1]
        for got, want in zip(results[1][0], results[0][0]):
            assert_same(got, want)
    return planned


@pytest.mark.parametrize(
    ("order", "body"),
    [
        ("C", [("add", shape) for shape in SHAPES]),
        ("C", [("spread", TILE), ("store", TILE), ("atomic", ROW), ("atomic", COLUMN), ("atomic", ONE)]),
        ("C", [("look", ROW), ("keep", ROW), ("store", ROW), ("add", COLUMN), ("look", COLUMN), ("atomic", COLUMN)]),
        ("F", [("add", TILE), ("add", ONE), ("atomic", ROW), ("atomic", COLUMN), ("spread", ROW), ("store", TILE)]),
    ],
)
def test_totals_of_every_shape(order, body, monkeypatch):
    planned = agree_on_many_walks(body, "f32", order, random.Random(0), monkeypatch, 16 * SEEDS)
    assert planned[0] and not all(planned)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_work_on_totals(seed, monkeypatch):
    rng = random.Random(seed)
    body = [(rng.choice(KINDS), rng.choice(SHAPES)) for _ in range(rng.randint(2, 8))]
    agree_on_many_walks(body, rng.choice(["f32", "f16", "i32"]), rng.choice("CCF"), rng, monkeypatch, 16)


def from_the_right(out, x):
    tile, total, row = pt.Tile(x.dtype, TILE), pt.Tile(x.dtype, TILE), pt.Tile(x.dtype, ROW)
    pt.texpands(total, 0)
    for c in range(x.shape[1] - COLS, -1, -COLS):
        pt.tload(tile, x[:ROWS, c : c + COLS])
        pt.tadd(total, total, tile)
    for c in range(0, x.shape[1], COLS):
        for r in range(0, x.shape[0], ROWS):
            pt.tload(tile, x[r : r + ROWS, c : c + COLS])
            pt.tcolsum(row, tile)
            pt.tstore(out[r + 1 : r + 2, c : c + COLS], row)
    pt.tcolsum(row, total)
    pt.tstore(out[:1, :COLS], row)


def running_sums(out, x):
    tile, column, total = pt.Tile(x.dtype, TILE), pt.Tile(x.dtype, COLUMN), pt.Tile(x.dtype, COLUMN)
    pt.texpands(total, 0)
    for c in range(0, x.shape[1], COLS):
        pt.tload(tile, x[:ROWS, c : c + COLS])
        pt.trowsum(column, tile)
        pt.tadd(total, total, column)
        pt.tstore(out[:ROWS, c : c + 1], total)


def five_totals(out, x):
    """Each row of tiles starts and ends with only some of the totals."""
    tile, total = pt.Tile(x.dtype, TILE), pt.Tile(x.dtype, TILE)
    for k in range(5):
        pt.texpands(total, 0)
        for number in range(k, 240, 5):
            r, c = number // 24 * ROWS, number % 24 * COLS
            pt.tload(tile, x[r : r + ROWS, c : c + COLS])
            pt.tadd(total, total, tile)
        pt.tstore(out[:ROWS, k * COLS : k * COLS + COLS], total)


def with_gaps(out, x):
    """Rows of every tile are folded, but columns only of every other one."""
    tile, row, column = pt.Tile(x.dtype, TILE), pt.Tile(x.dtype, ROW), pt.Tile(x.dtype, COLUMN)
    for c in range(0, x.shape[1], COLS):
        pt.tload(tile, x[:ROWS, c : c + COLS])
        pt.trowsum(column, tile)
        pt.tstore(out[:ROWS, c : c + 1], column)
        if c % (2 * COLS) == 0:
            pt.tcolsum(row, tile)
            pt.tstore(out[ROWS : ROWS + 1, c : c + COLS], row)


def part_of_a_block(out, x):
    """Each tile of six columns starts again at the first of the block's eight."""
    tile, block = pt.Tile(x.dtype, TILE, valid=(ROWS, 6)), pt.Tile(x.dtype, (ROWS, 8))
    pt.tload(block, x[ROWS : 2 * ROWS, :8])
    for c in range(0, x.shape[1], 6):
        pt.tload(tile, x[:ROWS, c : c + 6])
        pt.trowexpandsub(tile, tile, block)
        pt.tstore(out[:ROWS, c : c + 6], tile)


def read_as_columns(out, x):
    """A tile of the other layout lies over the one that is loaded."""
    tile, other = pt.Tile(x.dtype, (8, 8), addr=0), pt.Tile(x.dtype, (8, 8), addr=0, blayout="ColMajor")
    row, one = pt.Tile(x.dtype, ROW, addr=256), pt.Tile(x.dtype, ONE, addr=512)
    pt.set_valid(other, 1, 8)
    for c in range(0, x.shape[1], 8):
        pt.tload(tile, x[:8, c : c + 8])
        pt.tstore(out[:1, c : c + 8], other)
        pt.tcolsum(row, tile)
        pt.trowsum(one, row)
        pt.tstore(out[1:2, c : c + 1], one)


def positions(out, x):
    tile, column = pt.Tile(x.dtype, TILE), pt.Tile(pt.i32, COLUMN)
    for c in range(0, 96, COLS):
        for r in range(0, x.shape[0], ROWS):
            pt.tload(tile, x[r : r + ROWS, c : c + COLS])
            pt.trowargmax(column, tile)
            pt.tstore(out[r : r + ROWS, c : c + 1], column)
            pt.ttri(tile, 2)
            pt.tstore(out[r : r + ROWS, c + 96 : c + 96 + COLS], tile)


def into_a_column(out, x):
    tile, column = pt.Tile(x.dtype, TILE), pt.Tile(x.dtype, COLUMN)
    for r in range(0, x.shape[0], ROWS):
        pt.tload(tile, x[r : r + ROWS, :COLS])
        pt.trowsum(column, tile)
        pt.tstore(out[r : r + ROWS, :1], column)


@pytest.mark.parametrize(
    ("function", "name", "orders", "is_planned"),
    [
        (from_the_right, "f32", "CC", True),
        (running_sums, "f32", "CC", True),
        (five_totals, "f32", "CC", True),
        (with_gaps, "f32", "CC", True),
        (part_of_a_block, "f32", "CC", True),
        (read_as_columns, "f32", "CC", False),
        (positions, "i32", "FF", True),
        (into_a_column, "f32", "CF", False),
    ],
)
def test_kernels_that_must_not_be_joined_in_the_usual_way(function, name, orders, is_planned, monkeypatch):
    planned, results, best_plan = offered(monkeypatch), [], regroup.best_plan
    monkeypatch.setattr(regroup, "best_plan", lambda records, layout, _: best_plan(records, layout, []))
    monkeypatch.setattr(batches, "HOST_PAGE", 64)
    monkeypatch.setattr(batches, "_MOST_GROWTH", 1000)
    monkeypatch.setattr(batches, "NARROW_ROW", 128)
    for disabled in ("all", ""):
        out, x = (np.asarray(numbers((160, 192), name), order=order) for order in orders)
        results.append(outcome(pt.kernel(function, target="generic"), disabled, out, out, x))
    assert results[0][1] is results[1][1] is None
    assert_same(results[1][0], results[0][0])
    assert planned == [is_planned]
