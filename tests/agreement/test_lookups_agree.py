"""The passes against none, on kernels that look up their addresses, lengths and factors in a table.

Each kernel is compiled once. Its launches differ in their walks and their tables, which may repeat rows or be wrong.
"""

import random

import numpy as np
import pytest

import ptile as pt
from ptile.native import regroup
from ptile.native.tuning import hints
from tests.support.common import assert_same
from tests.support.regrouping import offered, outcome
from tests.support.tuning import SEEDS, numbers

ROWS, COLS, BANDS = 20, 8, 12
SOURCE, TARGET, HEIGHT, FACTOR = range(4)


def copies(out, other, x, tiles, source, target, factor):
    pt.tload(tiles[0], x[source])
    pt.tmuls(tiles[0], tiles[0], factor)
    pt.tstore(out[target], tiles[0])


def moves_in_place(out, other, x, tiles, source, target, factor):
    copies(out, other, out, tiles, target, target, factor)


def moves_within(out, other, x, tiles, source, target, factor):
    copies(out, other, out, tiles, source, target, factor)


def copies_twice(out, other, x, tiles, source, target, factor):
    pt.tload(tiles[0], x[source])
    pt.tstore(other[source], tiles[0])
    pt.tload(tiles[1], x[target])
    pt.tadd(tiles[0], tiles[0], tiles[1])
    pt.tstore(out[target], tiles[0])


def reads_its_output(out, other, x, tiles, source, target, factor):
    copies(out, other, x, tiles, source, target, factor)
    copies(other, out, out, tiles, source, target, 2)


def accumulates(out, other, x, tiles, source, target, factor):
    """The second tile starts as zeros in each block."""
    pt.tload(tiles[0], x[source])
    pt.tadd(tiles[1], tiles[1], tiles[0])
    pt.tstore(out[target], tiles[1], atomic="AtomicAdd")


def adds_to_a_shifted_tile(out, other, x, tiles, source, target, factor):
    """The third tile starts a row into the first."""
    pt.tload(tiles[1], x[source])
    pt.tadd(tiles[0], tiles[0], tiles[1])
    pt.tadds(tiles[2], tiles[0], factor)
    pt.tstore(out[target], tiles[2])


def walking(work, is_staged=False, is_ahead=False):
    def kernel(out, other, x, table, down: int, along: int, by_strips: int, span: int):
        tiles = [pt.Tile(x.dtype, (ROWS, COLS), addr=addr) for addr in (0, 1024, COLS * x.dtype.itemsize)]
        across, entries = (x.shape[1] + along - 1) // along, table
        if is_staged:
            pt.tload(entries := pt.Tile(table.dtype, (BANDS, 4), addr=2048), table[:BANDS, :4])

        def place(number, column):
            band, j = (number % BANDS, number // BANDS) if by_strips else divmod(number, across)
            r, c = entries[band, column], j * along
            return band, (
                slice(r, r + min(entries[band, HEIGHT] + j % 3 // 2, down)),
                slice(c, min(c + along, x.shape[1])),
            )

        def size(tile, window):
            pt.set_valid(tile, *(part.stop - part.start for part in window))

        def fetch(number, side):
            size(tiles[side], source := place(number, SOURCE)[1])
            pt.tload(tiles[side], x[source])

        for first in range(pt.block_idx() * span, BANDS * across, pt.block_num() * span):
            stop = min(first + span, BANDS * across)
            if is_ahead:
                fetch(first, first % 2)
            for number in range(first, stop):
                (band, source), (_, target) = place(number, SOURCE), place(number, TARGET)
                if is_ahead:
                    if number + 1 < stop:
                        fetch(number + 1, (number + 1) % 2)
                    pt.tstore(out[target], tiles[:2][number % 2])
                    continue
                for tile in tiles:
                    size(tile, source)
                work(out, other, x, tiles, source, target, entries[band, FACTOR])

    return pt.kernel(kernel, target="generic")


def random_table(rng, down):
    """Its bands lie apart, until up to two entries are spoiled."""
    starts = [np.array(rng.choice([range(BANDS), rng.sample(range(BANDS), BANDS)])) * down for _ in range(2)]
    heights = [down] * BANDS if rng.random() < 0.7 else [rng.randint(0, down) for _ in range(BANDS)]
    table = np.array([*starts, heights, rng.choice([[3] * BANDS, range(BANDS)])], np.int32).T.copy()
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        band, column = rng.randrange(BANDS), rng.choice([SOURCE, TARGET, TARGET])
        table[band, column] = rng.choice([table[band - 1, column], table[band, column] + 1] * 2 + [-1, 1 << 30])
    return table


@pytest.mark.parametrize(
    ("work", "form", "joins"),
    [
        (copies, {}, True),
        (copies, {"is_staged": True}, True),
        (None, {"is_ahead": True}, True),
        (moves_in_place, {}, True),
        (copies_twice, {}, True),
        (moves_within, {}, False),
        (reads_its_output, {}, False),
        (accumulates, {}, False),
        (adds_to_a_shifted_tile, {}, False),
    ],
)
def test_any_table(work, form, joins, monkeypatch):
    planned, joined, plan = offered(monkeypatch), [], regroup.CallJoiner.plan
    monkeypatch.setattr(regroup.CallJoiner, "plan", lambda *given: joined.append(plan(*given)) or joined[-1])
    monkeypatch.setattr(hints, "STREAMED_BYTES", 0)
    plain, tuned, rng = walking(work, **form), walking(work, **form), random.Random(0)
    for _ in range(25 * SEEDS):
        down, along, width = rng.choice([1, 1, 3, ROWS]), rng.choice([COLS, COLS, 3]), rng.choice([COLS, 64, 100])
        walk, blocks = (down, along, rng.randrange(2), rng.choice([1, 1, 5])), rng.choice([1, 3, 8])
        monkeypatch.setattr(regroup, "_SMALL_TABLE", rng.choice([0, 4096]))
        table, pitch = random_table(rng, down), width + rng.choice([0, 5])
        for changes in (False, False, True):
            table[:] = random_table(rng, down) if changes else table
            results = []
            for kernel, disabled in ((plain, "all"), (tuned, "")):
                memory = numbers((3, BANDS * down + 1, pitch), "f32")
                results.append(
                    outcome(kernel, disabled, memory, *memory[..., :width], table, *walk, blocks=blocks, threads=1)
                )
            assert results[0][1] == results[1][1]
            assert_same(results[1][0], results[0][0])
    assert not all(planned) and (any(joined) and not all(joined) if joins else not joined)
