"""The passes against none, on kernels whose blocks take the trips of a loop in turn."""

import random

import numpy as np
import pytest

import ptile as pt
from ptile.native import regroup, versions
from tests.support.common import assert_same
from tests.support.regrouping import offered, outcome
from tests.support.tuning import SEEDS, numbers

ROWS, COLS, BANDS = 4, 8, 6
ATOMIC = "AtomicNone", "AtomicAdd"
INDEPENDENT = ["plain", "in steps", "in place", "atomic"]
DEPENDENT = ["block", "named block", "carried", "carried in a branch", "old tile", "break", "other start"]
DEPENDENT += ["other step", "other stop", "reads its output", "last trip", "after"]


def kernel_with(trait):
    def kernel(out, x, table, across: int, advance: int):
        tile, total = pt.Tile(pt.f32, (ROWS, COLS)), pt.Tile(pt.f32, (ROWS, COLS))
        unit, own, count, last = 3 if trait == "in steps" else 1, pt.block_idx() + 1, 0, 0
        start = pt.block_idx() * (2 if trait == "other start" else unit)
        stop = BANDS * across * unit - (pt.block_idx() * 3 if trait == "other stop" else 0)
        for number in range(start, stop, pt.block_num() * (2 if trait == "other step" else unit)):
            band, j = divmod(number // unit, across)
            r, into, c = table[band, 0], table[band, 1], j * advance
            if trait == "carried" or (trait == "carried in a branch" and j == 0):
                count = count + 1 if trait == "carried" else band
            if trait == "in place":
                r = into
            pt.tload(tile, (out if trait in ("in place", "reads its output") else x)[r : r + ROWS, c : c + COLS])
            pt.tadds(tile, tile, pt.block_idx() if trait == "block" else own if trait == "named block" else count + 1)
            if trait == "old tile":
                pt.tadd(total, total, tile)
            source = total if trait == "old tile" else tile
            pt.tstore(out[into : into + ROWS, c : c + COLS], source, atomic=ATOMIC[trait == "atomic"])
            if trait == "last trip":
                last = number
            if trait == "break" and j == 2:
                break
        if trait == "last trip":
            assert last != 2 * BANDS - 2
        if trait == "after":
            pt.tstore(out[:ROWS, :COLS], tile)

    return pt.kernel(kernel, target="generic")


@pytest.mark.parametrize("trait", INDEPENDENT + DEPENDENT)
def test_trips_are_dealt_out_anew_only_if_they_are_independent(trait, monkeypatch):
    offered(monkeypatch)
    served, serves = [], regroup.RunsOfTrips.serves
    monkeypatch.setattr(regroup.RunsOfTrips, "serves", lambda *given: served.append(serves(*given)) or served[-1])
    monkeypatch.setattr(regroup.Regrouper, "_sought", lambda *_: None)
    monkeypatch.setattr(regroup, "_LONG_TABLES", 0)
    plain, tuned, rng = kernel_with(trait), kernel_with(trait), random.Random(0)
    for _ in range(60 * SEEDS):
        table = np.array([rng.choices(range(BANDS * ROWS - 3), k=BANDS), range(0, BANDS * ROWS, ROWS)]).T.copy()
        if rng.random() < 0.4:  # a fault, or stores that overlap
            table[rng.randrange(BANDS), rng.randrange(2)] += rng.choice([-ROWS, -1, 1, 99])
        walk, blocks = (rng.choice([0, 1, 2, 5]), rng.choice([COLS, COLS, COLS + 1, COLS - 1])), rng.choice([2, 3, 8])
        results = []
        for kernel, disabled in ((plain, "all"), (tuned, "")):
            memory = numbers((2, BANDS * ROWS + 1, 48), "f32")
            results.append(outcome(kernel, disabled, memory, *memory, table, *walk, blocks=blocks, threads=1))
        assert results[0][1] == results[1][1]
        assert_same(results[1][0], results[0][0])
    assert (any(served) and not all(served)) if trait in INDEPENDENT else not served


@pytest.mark.parametrize("trait", ["plain", "adds up", "overlap"])
def test_a_batch_of_products(trait, monkeypatch):
    def batch(c, a, b, count: int, places: int):
        left, right, acc = (pt.Tile(pt.f32, (16, 16), loc=loc) for loc in ("Left", "Right", "Acc"))
        for n in range(pt.block_idx(), count, pt.block_num()):
            pt.tload(left, a[n])
            pt.tload(right, b[n])
            if trait == "adds up":
                pt.tmatmul_acc(acc, acc, left, right)
            else:
                pt.tmatmul(acc, left, right)
            pt.tstore(c[n % places], acc)

    monkeypatch.setattr(versions, "REGROUPED_BYTES", 0)
    served, serves = [], regroup.RunsOfTrips.serves
    monkeypatch.setattr(regroup.RunsOfTrips, "serves", lambda *given: served.append(serves(*given)) or served[-1])
    plain, tuned = (pt.kernel(batch, target="generic") for _ in range(2))
    for walk in [(20, 20), (20, 7), (21, 20), (0, 1)] * 2:  # sound; stores that collide; a fault; nothing
        results = []
        for kernel, disabled in ((plain, "all"), (tuned, "")):
            memory = numbers((3, 21, 16, 16), "f32")
            c, a, b = memory[0, :20], memory[0, 1:] if trait == "overlap" else memory[1, :20], memory[2, :20]
            results.append(outcome(kernel, disabled, memory, c, a, b, *walk, blocks=3, threads=1))
        assert results[0][1] == results[1][1]
        assert_same(results[1][0], results[0][0])
    assert served == ([True, False, False, True] if trait == "plain" else [])
