"""The native passes on against off, on loops of small products that are joined into chains."""

import random

import numpy as np
import pytest

import ptile as pt
from ptile.native.tuning import links
from tests.support.tuning import SEEDS, assert_agree, numbers

TYPES = [("f16", "f32"), ("bf16", "f32"), ("f32", "f32"), ("i8", "i32")]
TRIPS = 11
# What happens in some trips. Each must end a chain, or keep the loop from having any.
MISHAPS = [
    *("jump left", "jump right", "stand still", "shallow", "empty", "narrow", "other stride", "odd address"),
    *("restart", "bias", "from other", "move", "overlap", "peek", "feed back", "scale", "beyond", "beyond by table"),
]


@pytest.mark.parametrize("seed", range(len(MISHAPS) * SEEDS))
def test_products_that_add_to_the_same_sums(seed, monkeypatch):
    rng, mishap = random.Random(seed), MISHAPS[seed % len(MISHAPS)]
    monkeypatch.setattr(links, "_DEEPEST", rng.choice([64, 1024]))
    name, sums = ("f32", "f32") if mishap in ("feed back", "scale") else rng.choice(TYPES)
    (m, n), depth = rng.choice([(16, 16), (1, 32), (7, 21)]), rng.choice([16, 16, 6])
    count = 2 if mishap in ("from other", "overlap") else rng.randint(1, 2)  # of accumulators
    ahead, transposed, unrolls = rng.random() < 0.3, rng.random() < 0.3, rng.random() < 0.5
    advance = rng.choice([depth, depth, -depth, 2 * depth])
    spoiled = sum(1 << trip for trip in rng.sample(range(TRIPS), 3))
    each, start = pt.unroll if unrolls else range, 200 * (advance < 0)

    def program(c, a, b, table, spoiled):
        staged = [pt.Tile(a.dtype, (16, 16), loc="Mat") for _ in range(2)]
        left, right = pt.Tile(a.dtype, (16, 16), loc="Left"), pt.Tile(a.dtype, (16, 32), loc="Right")
        apart = 1024 if mishap == "overlap" else 2048
        accs = [pt.Tile(c.dtype, (16, 32), loc="Acc", valid=(m, n), addr=k * apart) for k in range(count)]
        bias = pt.Tile(c.dtype, (1, 32), loc="Bias", valid=(1, n))
        pt.texpands(bias, 3)

        def unless(what, trip, usual, other):
            return (other if spoiled >> trip & 1 else usual) if mishap == what else usual

        def depth_at(trip):
            return unless("empty", trip, unless("shallow", trip, depth, 5), 0)

        def fetch(trip):
            p, d = start + unless("stand still", trip, trip, 0) * advance, depth_at(trip)
            p = unless("beyond", trip, p, 500) + unless("jump left", trip, 0, 3)
            p += table[trip] if mishap == "beyond by table" else 0
            pt.set_valid(staged[trip % 2], m, d)
            pt.tload(staged[trip % 2], (c if mishap == "feed back" else a)[:m, p : p + d])

        def multiply(trip, j, k):
            q, d, w = (
                start + trip * advance + unless("jump right", trip, 0, 2),
                depth_at(trip),
                unless("narrow", trip, n, 9),
            )
            pt.set_valid(right, d, w)
            if mishap == "other stride":
                pt.tload(right, pt.GlobalTensor(b, (d, w), (unless(mishap, trip, 80, 160), 1), offset=q * 80))
            elif mishap == "odd address":
                pt.tload(right, pt.GlobalTensor(b, (d, w), (80, 1), offset=q * 80 + trip))
            else:
                pt.tload(right, b[q : q + d, j + k : j + k + w])
            if mishap == "scale":
                pt.tmuls(right, right, unless(mishap, trip, 2, 3))
            if mishap == "move":
                pt.tassign(accs[k], k * 2048 + (spoiled >> trip & 1) * 64)
            if trip == 0 or unless("restart", trip, False, True):
                pt.tmatmul(accs[k], left, right)
            elif unless("bias", trip, False, True):
                pt.tmatmul_bias(accs[k], left, right, bias)
            elif unless("from other", trip, False, True):
                pt.tmatmul_acc(accs[k], accs[count - 1 - k], left, right)
            else:
                pt.tmatmul_acc(accs[k], accs[k], left, right)
            if unless("peek", trip, False, True):
                pt.tstore(c[32 : 32 + m, :n], accs[k])

        for j in range(0, 48, 24):
            if ahead:
                fetch(0)
            for trip in range(TRIPS):
                if trip + ahead < TRIPS:
                    fetch(trip + ahead)
                pt.set_valid(left, m, depth_at(trip))
                pt.tmov(left, staged[trip % 2])
                for k in each(count):
                    multiply(trip, j, k)
            for k in range(count):
                pt.tstore(c[16 * k : 16 * k + m, j : j + n], accs[k])

    def make_arguments():
        c, a = numbers((48, 400), sums), numbers((16, 400), name)
        b = (
            numbers((80, 400), name).T
            if transposed and mishap not in ("other stride", "odd address")
            else numbers((400, 80), name)
        )
        return c, (c, a, b, np.int32([0] * 7 + [500] * 4), spoiled)

    error = assert_agree(rng, program, make_arguments)
    assert (error is not None) == mishap.startswith("beyond"), error
