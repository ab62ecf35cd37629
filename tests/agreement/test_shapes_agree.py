"""The native passes on against off, on kernels that load ahead, take narrow tiles in turn, or are long."""

import random

import numpy as np
import pytest

import ptile as pt
from ptile.native.tuning import branches, flow
from tests.agreement.test_tuning_agrees import COLS, ROWS, act, random_body
from tests.support.tuning import SEEDS, assert_agree, numbers, two_arrays

MISHAPS = ["corner", "element", "no load", "store ahead", "beyond", "data", "twice", "other array", "shrink"]


@pytest.mark.parametrize("seed", range(14 * SEEDS))
def test_tiles_that_are_loaded_ahead(seed):
    """In one trip something may spoil a tile or its source, so that a guess about it is wrong."""
    rng = random.Random(seed)
    name, depth, width = rng.choice(["f32", "f16", "i32"]), rng.randint(2, 3), rng.choice([16, 32])
    ahead, mishap = rng.choice([1, depth - 1] * 4 + [depth]), rng.choice([None] * 9 + MISHAPS)
    in_place, by_address, stores_late, takes_window = (rng.random() < p for p in (0.5, 0.5, 0.25, 0.25))
    apart = 8 * width * (4 if rng.random() < 0.9 else 1)  # bytes; too few make the tiles overlap
    advance, when, blocks = rng.choice([width] * 4 + [width - 8]), rng.randrange(6), rng.randint(1, 2)

    def program(out, x, spoiled):
        rows, cols = x.shape
        ring = [pt.Tile(x.dtype, (8, width), addr=k * apart) for k in range(2 * depth)]
        across = (cols + advance - 1) // advance
        count = (rows + 7) // 8 * across

        def tile_for(number, first=0):
            r, c = number // across * 8, number % across * advance
            h, w = min(8, rows - r), min(width, cols - c)
            tile = pt.Tile(x.dtype, (8, width), addr=0) if by_address else ring[first + number % depth]
            if by_address:
                pt.tassign(tile, (first + number % depth) * apart)
            pt.set_valid(tile, h, w)
            return tile, (slice(r, r + h), slice(c, c + w))

        def fetch(number):
            tile, place = tile_for(number)
            if mishap == "other array" and number == spoiled:
                pt.tload(tile, out[place])
            elif mishap == "beyond" and number == spoiled:
                pt.tload(tile, x[rows : rows + tile.valid[0], place[1]])
            elif mishap == "data":
                if out[0, 0] > 0:
                    pt.tload(tile, x[place])
            elif mishap == "shrink" and number == spoiled:
                pt.set_valid(tile, 1, 1)
                pt.tload(tile, x[:1, :1])
            elif mishap != "no load" or number != spoiled:
                pt.tload(tile, x[place])

        def spoil(number):
            tile, place = tile_for(min(number + 1, count - 1))
            if mishap == "corner":
                pt.set_valid(tile, 1, 8)
                pt.texpands(tile, 7)
            elif mishap == "element":
                tile[0, 0] = 9
            elif mishap == "twice":
                pt.tadds(tile, tile, 1)
            elif mishap == "store ahead":
                pt.tstore(x[place], tile_for(min(number + 1, count - 1), depth)[0])

        for number in range(min(ahead, count)):
            fetch(number)
        for number in range(count + stores_late):
            if number + ahead < count:
                fetch(number + ahead)
            if number == spoiled:
                spoil(number)
            if number < count:
                (tile, place), (result, _) = tile_for(number), tile_for(number, 0 if in_place else depth)
                if takes_window and not in_place:
                    pt.set_valid(result, tile.valid[0] - 1, tile.valid[1])
                    pt.textract(result, tile, 1, 0)
                else:
                    pt.tadds(result, tile, number // 3)
            if number >= stores_late:
                result, place = tile_for(number - stores_late, 0 if in_place else depth)
                pt.tstore(out[place], result)

    arrays = two_arrays(rng, name, rng.choice([16, 21]), rng.choice([3 * width, 100]))

    def make_arguments():
        memory, pair = arrays()
        return memory, (*pair, when)

    assert assert_agree(rng, program, make_arguments, blocks=blocks) is None or mishap == "beyond"


@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_products_whose_operands_are_loaded_ahead(seed):
    rng = random.Random(seed)
    (name, sums), depth = rng.choice([("f16", "f32"), ("f32", "f32"), ("i8", "i32")]), rng.randint(2, 3)
    m, k, n = rng.randint(1, 32), rng.randint(1, 300), rng.randint(1, 32)
    ahead, transposed, feeds_back = rng.randint(1, depth), rng.random() < 0.5, rng.random() < 0.3 and name == sums

    def program(c, a, b):
        (h, total), w = a.shape, b.shape[1]
        a_l1, b_l1 = ([pt.Tile(a.dtype, (64, 64), loc="Mat") for _ in range(depth)] for _ in range(2))
        left, right = pt.Tile(a.dtype, (32, 32), loc="Left"), pt.Tile(a.dtype, (32, 32), loc="Right")
        acc = pt.Tile(c.dtype, (32, 32), loc="Acc", valid=(h, w))
        for p in range(-64 * ahead, total, 64):
            if (coming := p + 64 * ahead) < total:
                size, side = min(64, total - coming), coming // 64 % depth
                pt.set_valid(a_l1[side], h, size)
                pt.set_valid(b_l1[side], size, w)
                pt.tload(a_l1[side], a[:, coming : coming + size])
                pt.tload(b_l1[side], b[coming : coming + size])
            for q in range(0, min(64, total - p) * (p >= 0), 32):
                pt.set_valid(left, h, min(32, total - p - q))
                pt.set_valid(right, min(32, total - p - q), w)
                pt.textract(left, a_l1[p // 64 % depth], 0, q)
                pt.textract(right, b_l1[p // 64 % depth], q, 0)
                pt.tmatmul_acc(acc, acc, left, right)
                if feeds_back:
                    pt.tstore(c, acc)
        pt.tstore(c, acc)

    def make_arguments():
        a, b = numbers((m, 300), name), numbers((n, k), name).T if transposed else numbers((k, n), name)
        c = a if feeds_back else np.zeros((m, n), getattr(pt, sums))
        return c, (c[:, 100 : 100 + n] if feeds_back else c, a[:, :k], b)

    error = assert_agree(rng, program, make_arguments)
    assert error is None or ahead == depth  # a tile is then resized before it is read


@pytest.mark.parametrize("seed", range(4 * SEEDS))
def test_narrow_tiles_in_any_order(seed):
    """Some overlap, leave gaps, differ in their scalars, or run off the array."""
    rng = random.Random(seed)
    name, height, width = rng.choice(["f32", "f16", "i8"]), rng.choice([1, 4, 8]), rng.choice([16, 32])
    down, along = (rng.choice([n] * 5 + [n + 1, max(1, n - 3)]) for n in (height, width))
    by_strips, in_place, varies, faults, skews = (rng.random() < p for p in (0.5, 0.25, 0.4, 0.15, 0.2))
    spreads = rng.choice([None, None, "tcolexpandadd", "trowexpandadd"])

    def program(out, x):
        (rows, cols), tile = x.shape, pt.Tile(x.dtype, (height, width))
        bands, across = (rows + down - 1) // down, (cols + along - 1) // along
        for number in range(pt.block_idx(), bands * across, pt.block_num()):
            i, j = (number % bands, number // bands) if by_strips else divmod(number, across)
            r, c = min(i * down + j % 2 * skews, rows - 1), j * along
            h, w = min(height, rows - r), min(width, cols - c + (faults and number > 8) * 50)
            pt.set_valid(tile, h, w)
            pt.tload(tile, (out if in_place else x)[r : r + h, c : c + w])
            pt.tadds(tile, tile, number // 3 if varies else 3)
            if spreads:
                shape = (1, w) if spreads == "tcolexpandadd" else (h, 1)
                line = pt.Tile(x.dtype, (1, width) if spreads == "tcolexpandadd" else (height, 1), valid=shape)
                pt.tload(line, x[r : r + shape[0], c : c + shape[1]])
                getattr(pt, spreads)(tile, tile, line)
            pt.tstore(out[r : r + h, c : c + w], tile)

    arrays = two_arrays(rng, name, rng.randint(9, 30), rng.choice([64, 100]))
    assert assert_agree(rng, program, arrays, blocks=rng.choice([1, 3, 8])) is None or faults


@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_long_programs_with_branches_on_their_arguments(seed, monkeypatch):
    """The limits are lowered, so that writes are lost and branches left out in a program that compiles quickly."""
    rng = random.Random(seed)
    monkeypatch.setattr(flow, "_MOST_VISIBLE", rng.choice([2, 4, 6]))
    monkeypatch.setattr(branches, "LEAST_STEPS", 0)
    monkeypatch.setattr(branches, "_MOST_KEPT", 1)
    arms = [[("load", 0, 0, 0), *random_body(rng, 4), ("store", 0, rng.randrange(4), 1)] for _ in range(3)]
    mode, by_block, name = rng.randrange(4), rng.random() < 0.3, rng.choice(["f32", "i32"])

    def execute(body, ts, out, x, turn):
        for what, d, a, b in body:
            if what == "loop":
                for inner in range(b):
                    execute(a, ts, out, x, inner)
            elif what == "if":
                if turn % 2 == d % 2:
                    execute(a, ts, out, x, turn)
            elif what not in ("scatter", "move"):
                act(what, ts[d % 4], ts[a % 4], ts[b % 4], out, x, ROWS, COLS, turn, b)

    def program(out, x, mode):
        ts, turn = [pt.Tile(x.dtype, (ROWS, COLS)) for _ in range(4)], 0
        for k in range(mode):
            turn += k
        for k in pt.unroll(3):
            if (mode + pt.block_idx() * by_block) % 3 == k:
                execute(arms[k], ts, out, x, turn)
                turn = k

    arrays = two_arrays(rng, name, 2 * ROWS, COLS + 16)

    def make_arguments():
        memory, pair = arrays()
        return memory, (*pair, mode)

    assert assert_agree(rng, program, make_arguments, blocks=2) is None
