"""The native passes on against off, on loops of small products that are joined into chains."""

import random

import numpy as np
import pytest

import ptile as pt
from ptile.native.codegen import driver
from ptile.native.tuning import links
from tests.support.common import assert_same
from tests.support.tuning import SEEDS, numbers, outcome

TYPES = [("f16", "f32"), ("bf16", "f32"), ("f32", "f32"), ("i8", "i32")]
TRIPS = 11
# What happens in some trips. The first kind must end a chain, and the second may keep the loop from having any.
BREAKS = ["jump left", "jump right", "shallow", "empty", "narrow", "other stride", "other array", "restart", "bias"]
BREAKS += ["peek", "beyond", "beyond by data"]
BARS = ["from other", "move", "overlap", "feed back", "scale"]


@pytest.mark.parametrize("seed", range(len(BREAKS + BARS) * SEEDS))
def test_products_that_add_to_the_same_sums(seed, monkeypatch):
    rng, mishap = random.Random(seed), (BREAKS + BARS)[seed % len(BREAKS + BARS)]
    name, sums = ("f32", "f32") if mishap in ("scale", "other array") else rng.choice(TYPES)
    (m, n), depth = rng.choice([(16, 16), (1, 32), (7, 21)]), 16 if mishap == "shallow" else rng.choice([16, 16, 6])
    if mishap in ("overlap", "feed back"):
        m, n, name, sums = 16, 16, "f32", "f32"
    count = 2 if mishap in ("from other", "overlap") else rng.randint(1, 2)  # of accumulators
    ahead = mishap in ("other array", "beyond by data") or (
        mishap not in ("shallow", "empty", "feed back") and rng.random() < 0.3
    )
    transposed, each = rng.random() < 0.3 and mishap != "other stride", rng.choice([pt.unroll, range])
    advance = depth if mishap == "feed back" else rng.choice([depth, -depth, 2 * depth])
    start, spoiled = 200 * (advance < 0), rng.choice([0b01000010010, 0b00110000011]) | (mishap == "empty")
    stretches, chained = [], driver.chained
    monkeypatch.setattr(driver, "chained", lambda stretch: stretches.append(stretch) or chained(stretch))
    monkeypatch.setattr(links, "_DEEPEST", rng.choice([64, 1024]))

    def program(c, a, odd, b, spoiled):
        staged = [pt.Tile(a.dtype, (16, 16), loc="Mat", valid=(m, depth)) for _ in range(2)]
        left, right = pt.Tile(a.dtype, (16, 16), loc="Left"), pt.Tile(a.dtype, (16, 32), loc="Right")
        apart = 64 if mishap == "overlap" else 2048
        accs = [pt.Tile(c.dtype, (16, 32), loc="Acc", valid=(m, n), addr=k * apart) for k in range(count)]
        bias = pt.Tile(c.dtype, (1, 32), loc="Bias", valid=(1, n))
        pt.texpands(bias, 3)
        if mishap == "beyond by data":  # which a rehearsal does not see
            pt.texpands(number := pt.Tile(pt.i32, (1, 8)), 7)
            limit = 99 - number[0, 0] * 13

        def happens(what, trip):
            return mishap == what and spoiled >> trip & 1 == 1

        def depth_at(trip):
            return 5 if happens("shallow", trip) else 0 if happens("empty", trip) else depth

        def fetch(tile, trip):
            p = start + trip * advance + 3 * happens("jump left", trip) + 500 * happens("beyond", trip)
            if happens("other array", trip):
                pt.tload(tile, odd[:m, p : p + depth])
            else:
                pt.tload(tile, (c if mishap == "feed back" else a)[:m, p : p + depth_at(trip)])

        def multiply(trip, j, k):
            q, d = start + trip * advance + 2 * happens("jump right", trip), depth_at(trip)
            pt.set_valid(right, d, w := 9 if happens("narrow", trip) else n)
            if mishap == "other stride":
                pt.tload(right, pt.GlobalTensor(b, (d, w), (80 + 80 * happens(mishap, trip), 1), offset=q * 80))
            else:
                pt.tload(right, b[q : q + d, j + k : j + k + w])
            if mishap == "scale":
                pt.tmuls(right, right, -0.0 if happens(mishap, trip) else 2.0)
            if mishap == "move":
                pt.tassign(accs[k], k * 2048 + 64 * happens(mishap, trip))
            if trip == 0 or happens("restart", trip):
                pt.tmatmul(accs[k], left, right)
            elif happens("bias", trip):
                pt.tmatmul_bias(accs[k], left, right, bias)
            elif happens("from other", trip):
                pt.tmatmul_acc(accs[k], accs[count - 1 - k], left, right)
            else:
                pt.tmatmul_acc(accs[k], accs[k], left, right)
            if happens("peek", trip):
                pt.tstore(c[32 : 32 + m, :n], accs[k])

        for j in range(0, 48, 24):
            if ahead:
                fetch(staged[0], 0)
            for trip in range(TRIPS):
                pt.set_valid(left, m, depth_at(trip))
                if mishap == "beyond by data":
                    pt.set_valid(bias, 1, n + 99 * (trip >= limit))
                if not ahead:
                    fetch(left, trip)
                else:
                    if trip + 1 < TRIPS:
                        fetch(staged[(trip + 1) % 2], trip + 1)
                    pt.textract(left, staged[trip % 2], 0, 0)
                for k in each(count):
                    multiply(trip, j, k)
            for k in range(count):
                pt.tstore(c[16 * k : 16 * k + m, j : j + n], accs[k])

    def make_arguments():
        c, a = numbers((48, 400), sums), numbers((16, 400), name)
        odd = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)  # no whole elements from `a`
        odd[:] = a[::-1]
        return c, (c, a, odd, numbers((80, 400), name).T if transposed else numbers((400, 80), name), spoiled)

    (want, wanted_error), (got, error) = (outcome(program, disabled, make_arguments) for disabled in ("all", ""))
    assert_same(got, want)
    assert error == wanted_error
    assert (error is not None) == mishap.startswith("beyond"), error
    assert stretches or mishap in BARS
