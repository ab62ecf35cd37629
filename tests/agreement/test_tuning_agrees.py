"""The native passes on against off, on random programs whose tiles alias and whose arguments overlap."""

import random

import numpy as np
import pytest

import ptile as pt
from tests.support.layouts import LAYOUTS
from tests.support.tuning import SEEDS, assert_agree, numbers, outcome, two_arrays

ROWS, COLS = 32, 64
UNARY = ["tabs", "tneg", "tmov", "tmov", "trowexpand", "tcolexpand", "trowsum", "tcolmax"]
BINARY = ["tadd", "tsub", "tmul", "tmax", "tcolexpandadd"]
RARE = ["part", "window", "element", "move", "flip", "select", "scatter"]


def execute(body, ts, out, x, h, w, turn):
    for name, d, a, b in body:
        if name == "loop":
            for inner in range(b):
                execute(a, ts, out, x, h, w, inner)
        elif name == "if":
            if turn % 2 == d % 2:
                execute(a, ts, out, x, h, w, turn)
            else:
                execute(b, ts, out, x, h, w, turn)
        else:
            alike = ts[0].spec == ts[1].spec
            dst, src = (ts[:2][(turn + k) % 2] if k >= 4 and alike else ts[k % 4] for k in (d, a))
            act(name, dst, src, ts[b % 4], out, x, h, w, turn, b)


def act(name, dst, src, other, out, x, h, w, turn, b):
    if name == "load":
        pt.tload(dst, (x, x, out)[b % 3][turn * b : turn * b + h, b : b + w])
    elif name == "store":
        pt.tstore((out, out, x)[b % 3][turn * b : turn * b + h, b : b + w], src)
    elif name == "part":  # a write that covers only a corner
        pt.set_valid(dst, min(h, 1 + turn + b), min(w, 8 * b))
        pt.texpands(dst, b)
        pt.set_valid(dst, h, w)
    elif name == "window":
        pt.set_valid(dst, h - min(h, turn), w - min(w, 16 * (b % 2)))
        pt.textract(dst, src, min(h, turn), min(w, 16 * (b % 2)))
        pt.tstore(out[ROWS : ROWS + dst.valid[0], : dst.valid[1]], dst)
        pt.set_valid(dst, h, w)
    elif name == "move":
        pt.tassign(dst, 10000 * ((turn + b) % 4) + 64 * (b // 4))
    elif name == "flip":  # the same bytes, seen as their transpose
        flipped = pt.Tile(src.dtype, (COLS, ROWS), valid=(w, h), **LAYOUTS["DN"])
        pt.treshape(flipped, src)
        pt.tstore(out[b : b + h, :w].T, flipped)
    elif name == "select":
        mask = pt.Tile(pt.u8, (ROWS, 32), valid=(h, (w + 7) // 8))
        pt.tcmp(mask, src, other, "LT")
        pt.tsel(dst, mask, other, src)
    elif name == "scatter":
        pt.set_valid(src, h // 2, w)
        pt.tscatter(
            spread := pt.Tile(src.dtype, (ROWS, COLS), valid=(h, w)), src, mask_pattern="P1010", axis="SCATTER_COL"
        )
        pt.set_valid(src, h, w)
        pt.tadd(dst, spread, other)
    elif name == "element":
        dst[0, b] = src[b, 0]
    elif name == "scalar":
        pt.tadds(dst, src, turn + b)
    elif name in BINARY:
        getattr(pt, name)(dst, src, other)
    else:
        getattr(pt, name)(dst, src)


def random_body(rng, length, depth=0):
    body, last = [], rng.randrange(6)
    for _ in range(length):
        name = rng.choice([*UNARY, *BINARY, *["load", "store", "scalar"] * 4, *RARE])
        if depth < 2 and rng.random() < 0.2:
            inner = random_body(rng, rng.randint(1, 3), depth + 1)
            other = random_body(rng, rng.randint(0, 1), depth + 1)
            body.append(("loop", 0, inner, rng.randrange(4)) if rng.random() < 0.7 else ("if", last, inner, other))
        else:  # most instructions read what the last one wrote
            src, last = (last if rng.random() < 0.7 else rng.randrange(6)), rng.choice([last, rng.randrange(6)])
            body.append((name, last, src, rng.randrange(6)))
    return body


@pytest.mark.parametrize("seed", sorted({*range(40 * SEEDS), 95}))  # 95 stores fractals to rows that interleave
def test_random_programs(seed):
    rng = random.Random(seed)
    name = rng.choice(["f32", "f32", "f16", "bf16", "i16", "i32"])
    layouts = [rng.choice(["ND"] * 9 + list(LAYOUTS)) for _ in range(4)]
    addresses = [rng.choice([10000 * k] * 5 + [0, 64, 256 * k]) for k in range(4)]
    body = [("load", rng.randrange(4), 0, 0), *random_body(rng, rng.randint(3, 8))]
    body += [("store", 0, rng.choice([body[-1][1], rng.randrange(4)]), rng.randrange(2))]
    size, is_fixed = rng.choice([(ROWS, COLS), (rng.randint(1, ROWS), rng.randint(1, COLS))]), rng.random() < 0.4

    def program(out, x, rows, cols):
        h, w = size if is_fixed else (rows, cols)
        ts = [pt.Tile(x.dtype, (ROWS, COLS), valid=(h, w), addr=a, **LAYOUTS[k]) for k, a in zip(layouts, addresses)]
        for turn in range(2):
            execute(body, ts, out, x, h, w, turn)

    arrays = two_arrays(rng, name, 2 * ROWS, COLS + 16)

    def make_arguments():
        memory, pair = arrays()
        return memory, (*pair, *size)

    error = assert_agree(rng, program, make_arguments, blocks=2)
    assert error is None or "overlaps" in error  # a scatter refuses that


@pytest.mark.parametrize("seed", range(16 * SEEDS))
def test_loops_over_column_tiles(seed):
    """These merge and stream. Some leave gaps, go backwards, or run off the array."""
    rng = random.Random(seed)
    name, width = rng.choice(["f32", "f16", "i8"]), rng.choice([16, 64, 96])
    advance, beyond = rng.choice([width] * 4 + [width + 8, width - 8]), rng.choice([0, 0, 0, 40])
    in_place, varies, backwards, spreads = (rng.random() < 0.25 for _ in range(4))

    def program(out, x):
        rows, cols = x.shape
        tile, column = pt.Tile(x.dtype, (8, width)), pt.Tile(x.dtype, (8, 1))
        for r in range(0, rows, 8):
            h = min(8, rows - r)
            pt.set_valid(column, h, 1)
            pt.tload(column, x[r : r + h, :1])
            for turn in range(0, cols, advance):
                c = cols - 1 - turn if backwards else turn
                w = min(width, cols + beyond * (r > 0) - c)
                pt.set_valid(tile, h, w)
                pt.tload(tile, (out if in_place else x)[r : r + h, c : c + w])
                pt.tadds(tile, tile, c // 200 if varies else 3)
                if spreads:
                    pt.trowexpandmul(tile, tile, column)
                pt.tstore(out[r : r + h, c : c + w], tile)

    error = assert_agree(rng, program, two_arrays(rng, name, rng.randint(9, 20), rng.choice([50, 300, 1100])))
    assert beyond or error is None


@pytest.mark.parametrize("seed", range(16 * SEEDS))
def test_tiled_products(seed):
    rng = random.Random(seed)
    name, sums = rng.choice([("f16", "f32"), ("bf16", "f32"), ("f32", "f32"), ("i8", "i32")])
    m, k, n = rng.choice([1, 1, rng.randint(2, 70), 64]), rng.randint(1, 150), rng.randint(1, 150)
    transposed, two_sides, feeds_back = rng.random() < 0.5, rng.random() < 0.5, rng.random() < 0.2 and name == sums

    def program(c, a, b):
        a_l1 = [pt.Tile(a.dtype, (32, 64), loc="Mat") for _ in range(2)]
        b_l1 = [pt.Tile(a.dtype, (64, 48), loc="Mat") for _ in range(2)]
        left, right = pt.Tile(a.dtype, (32, 32), loc="Left"), pt.Tile(a.dtype, (32, 48), loc="Right")
        acc = pt.Tile(c.dtype, (32, 48), loc="Acc")
        for i in range(0, a.shape[0], 32):
            for j in range(0, b.shape[1], 48):
                h, w = min(32, a.shape[0] - i), min(48, b.shape[1] - j)
                pt.set_valid(acc, h, w)
                for p in range(0, a.shape[1], 64):
                    depth, side = min(64, a.shape[1] - p), p // 64 % 2 if two_sides else 0
                    pt.set_valid(a_l1[side], h, depth)
                    pt.set_valid(b_l1[side], depth, w)
                    pt.tload(a_l1[side], a[i : i + h, p : p + depth])
                    pt.tload(b_l1[side], b[p : p + depth, j : j + w])
                    for q in range(0, depth, 32):
                        pt.set_valid(left, h, min(32, depth - q))
                        pt.set_valid(right, min(32, depth - q), w)
                        pt.textract(left, a_l1[side], 0, q)
                        pt.textract(right, b_l1[side], q, 0)
                        if p + q == 0:
                            pt.tmatmul(acc, left, right)
                        else:
                            pt.tmatmul_acc(acc, acc, left, right)
                pt.tstore(c[i : i + h, j : j + w], acc)

    def make_arguments():
        a, b = numbers((m, 150), name), numbers((n, k), name).T if transposed else numbers((k, n), name)
        c = a if feeds_back else np.zeros((m, n), getattr(pt, sums))
        return c, (c, a[:, :k], b)

    assert assert_agree(rng, program, make_arguments) is None
    if not feeds_back:
        _, (_, a, b) = make_arguments()
        got = outcome(program, "", make_arguments)[0]
        np.testing.assert_allclose(got, a.astype(np.float64) @ b.astype(np.float64), atol=2e-3)
