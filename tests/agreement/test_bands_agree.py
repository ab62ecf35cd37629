"""Plans without lanes against no passes, on kernels that fold narrow tiles both ways, in arrays of either order."""

import random

import numpy as np
import pytest

import ptile as pt
from ptile.native.regroup import schedule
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
    for trial in range(count):
        rows, cols = rng.choice([(160, 80), (37, 203), (130, 21)] if trial else [(144, 96)])
        tile = rng.choice([(ROWS, COLS), (ROWS, COLS), (1, COLS), (5, 3), (ROWS, 1)]) if trial else TILE
        mishap = rng.choice([0, rng.randrange(len(MISHAPS))]) * (trial > 0), rng.randrange(30)
        walk = *tile, int(rng.random() < 0.3), rng.choice([1, 1, 4, 10]), *mishap
        blocks, results = rng.choice([1, 1, 2, 3, 8]), []
        monkeypatch.setattr(schedule, "BAND", rng.choice([1 << 13, 1 << 14, 1 << 20]))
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
