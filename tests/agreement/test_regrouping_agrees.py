"""The pass `regroup` against no passes, on kernels that walk over narrow tiles in many ways.

How a kernel walks is given at run time, so that one compilation serves for many launches.
"""

import itertools
import random

import pytest
from hypothesis import given, settings, strategies as st

import ptile as pt
from tests.support.common import assert_same
from tests.support.regrouping import COLS, MISHAPS, ROWS, offered, outcome, tiles
from tests.support.tuning import SEEDS, numbers


def two_outputs(out, x, factor, *walk):
    """A tile is computed once and used twice, and the second output may be the source."""
    tile, bias = pt.Tile(x.dtype, (ROWS, COLS)), pt.Tile(x.dtype, (1, COLS))

    def visit(r, c, h, w, now, ends):
        pt.set_valid(tile, h - now["short"], w)
        if not now["stale"]:
            pt.tload(tile, x[r : r + h - now["short"], c : c + w])
        pt.set_valid(tile, h, w)
        pt.tmuls(tile, tile, 1 / factor)
        pt.tadds(tile, tile, now["scalar"] * 0.5)
        pt.tstore(out[r : r + h, c : c + w], tile)
        pt.set_valid(tile, h, w := max(w - now["narrow"], 0))
        pt.set_valid(bias, 1, w)
        pt.tcolmax(bias, tile)
        pt.tcolexpandsub(tile, tile, bias)
        pt.tstore(x[r : r + h, c : c + w], tile)

    tiles(x, *walk, visit)


def elementwise(out, x, factor, *walk):
    tile = pt.Tile(x.dtype, (ROWS, COLS))

    def visit(r, c, h, w, now, ends):
        pt.set_valid(tile, h, w)
        pt.tload(tile, x[r : r + h, c : c + w])
        pt.tmuls(tile, tile, factor + now["scalar"])
        pt.tstore(out[r : r + h, c : c + w], tile)

    tiles(x, *walk, visit)


def atomic_sums(out, x, factor, *walk):
    tile, sums = pt.Tile(x.dtype, (ROWS, COLS)), pt.Tile(x.dtype, (1, COLS))

    def visit(r, c, h, w, now, ends):
        pt.set_valid(tile, h, w)
        pt.set_valid(sums, 1, w)
        pt.tload(tile, x[r : r + h, c : c + w])
        if not now["stale"]:
            pt.tcolsum(sums, tile)
        pt.tstore(out[:1, c : c + w], sums, atomic="AtomicAdd")

    tiles(x, *walk, visit)


def atomic_row_sums(out, x, factor, *walk):
    """Some sums are added twice, and some are changed in place first."""
    tile, sums, peaks = pt.Tile(x.dtype, (ROWS, COLS)), pt.Tile(x.dtype, (ROWS, 1)), pt.Tile(x.dtype, (ROWS, 1))

    def visit(r, c, h, w, now, ends):
        pt.set_valid(tile, h, w)
        pt.set_valid(sums, h, 1)
        pt.set_valid(peaks, h, 1)
        pt.tload(tile, x[r : r + h, c : c + w])
        if not now["stale"]:
            pt.trowsum(sums, tile)
        pt.trowmax(peaks, tile)
        if c % 5 == 1:
            pt.tmul(sums, sums, peaks)
        pt.tstore(out[r : r + h, :1], sums, atomic="AtomicAdd")
        if c % 3 == 0:
            pt.tstore(out[r : r + h, :1], peaks, atomic="AtomicAdd")

    tiles(x, *walk, visit)


def totals(axis):
    def kernel(out, x, factor, *walk):
        """A total is carried from tile to tile, in one of two places."""
        tile, shape = pt.Tile(x.dtype, (ROWS, COLS)), (ROWS, 1) if axis else (1, COLS)
        part, *sides = (pt.Tile(x.dtype, shape) for _ in range(3))

        def visit(r, c, h, w, now, ends):
            total, valid = sides[(r // ROWS if axis else c // COLS) % 2], (h, 1) if axis else (1, w)
            pt.set_valid(tile, h, w)
            pt.set_valid(part, *valid)
            pt.set_valid(total, *valid)
            if ends[0] and not now["stale"]:
                pt.texpands(total, factor)
            pt.tload(tile, x[r : r + h, c : c + w])
            (pt.trowsum if axis else pt.tcolsum)(part, tile)
            pt.tadd(total, total, part)
            if ends[1]:
                pt.tstore(out[r : r + h, :1] if axis else out[:1, c : c + w], total)

        tiles(x, *walk, visit)

    return kernel


def with_walk(function):
    def kernel(out, x, factor: float, down: int, along: int, by_strips: int, span: int, mishap: int, when: int):
        function(out, x, factor, down, along, by_strips, span, mishap, when)

    return pt.kernel(kernel, target="generic")


@pytest.mark.parametrize(
    ("function", "name", "by_strips"),
    [
        (elementwise, "f16", None),
        (two_outputs, "f32", None),
        (atomic_sums, "f32", None),
        (atomic_row_sums, "f32", None),
        (totals(0), "f32", True),
        (totals(1), "f32", False),
    ],
)
def test_any_walk_over_narrow_tiles(function, name, by_strips, monkeypatch):
    planned = offered(monkeypatch)
    plain, tuned = with_walk(function), with_walk(function)

    def agree(shape, pitch, tile, strips, mishap, factor, blocks):
        span = 1 if by_strips is None else -(-shape[not strips] // tile[not strips])
        results = []
        for kernel, disabled in ((plain, "all"), (tuned, "")):
            memory = numbers((2, shape[0], shape[1] + pitch), name)
            arguments = *memory[:, :, : shape[1]], factor, *tile, int(strips), span, *mishap
            results.append(outcome(kernel, disabled, memory, *arguments, blocks=blocks, threads=1))
        assert results[0][1] == results[1][1]
        assert_same(results[1][0], results[0][0])

    @settings(max_examples=30 * SEEDS, deadline=None, derandomize=True, database=None)
    @given(
        shape=st.tuples(st.integers(1, 70), st.sampled_from([8, 5, 64, 100, 300])),
        pitch=st.sampled_from([0, 3, 600]),
        tile=st.tuples(st.sampled_from([ROWS, ROWS, 1, 5]), st.sampled_from([COLS, COLS, 3])),
        strips=st.booleans() if by_strips is None else st.just(by_strips),
        mishap=st.just((0, 0)) | st.tuples(st.sampled_from(range(len(MISHAPS))), st.integers(0, 20)),
        factor=st.sampled_from([3.0, -0.1, 7.5, 0.0]),
        blocks=st.sampled_from([1, 3, 8]),
    )
    def agree_anywhere(**walk):
        agree(**walk)

    for rows, *mishap in itertools.product((ROWS, 1), range(len(MISHAPS)), (1, 3, 12)):
        agree((3 * rows, 96), 600, (rows, COLS), bool(by_strips), mishap, 3.0, 3)
    assert planned[0] and not all(planned)
    agree_anywhere()


@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_random_work_on_narrow_tiles(seed, monkeypatch):
    """Tiles may be read before they are written, be left from an earlier trip, or lie over one another.

    Every third has column-major arrays.
    """
    rng, planned = random.Random(seed), offered(monkeypatch)
    name, axis, is_wild = rng.choice(["f32", "f16", "i32"]), rng.randrange(2), rng.random() < 0.3
    kinds = ["tadd", "tmul", "tmax", "tadds", "fold", "spread", "load", "store", "store", "atomic", "reload"]
    body = [(rng.choice(kinds), *(rng.randrange(3) for _ in range(3))) for _ in range(rng.randint(2, 7))]
    body = [("load", k, 0, 0) for k in range(3 - is_wild)] + [("fold", 0, 0, 0), *body, ("store", 0, 0, 0)]
    is_column_major = seed % 3 == 2
    apart = ROWS * COLS * rng.choice([4, 4, 2] if is_wild else [4])
    shape = rng.choice([64, 70]), rng.choice([8, 5] if axis else [96, 100])
    shape = (200, 40) if is_column_major else shape

    def program(out, x):
        ts = [pt.Tile(x.dtype, (ROWS, COLS), addr=k * apart) for k in range(3)]
        line = pt.Tile(x.dtype, (ROWS, 1) if axis else (1, COLS), addr=4096)
        block = pt.Tile(x.dtype, (ROWS, 32 // x.dtype.itemsize), addr=8192)

        def visit(r, c, h, w, now, ends):
            for tile in ts:
                pt.set_valid(tile, h, w)
            pt.set_valid(line, *((h, 1) if axis else (1, w)))
            for what, d, a, b in body:
                if what in ("load", "reload"):
                    pt.tload(ts[d], (x if what == "load" else out)[r : r + h, c : c + w])
                elif what in ("store", "atomic"):
                    mode = "AtomicAdd" if what == "atomic" else "AtomicNone"
                    pt.tstore(out[r : r + h, c : c + w], ts[d], atomic=mode)
                elif what == "fold":
                    (pt.trowsum if axis else pt.tcolsum)(line, ts[a])
                elif what == "spread" and axis and seed % 3 == 1:
                    pt.set_valid(block, h, block.shape[1])
                    pt.trowexpand(block, line)
                    pt.trowexpandadd(ts[d], ts[a], block)
                elif what == "spread":
                    (pt.trowexpandadd if axis else pt.tcolexpandadd)(ts[d], ts[a], line)
                else:
                    getattr(pt, what)(ts[d], ts[a], b if what == "tadds" else ts[b])

        tiles(x, ROWS, COLS, seed % 2, 1, 0, 0, visit)

    results, in_place = [], rng.random() < 0.3
    for disabled in ("all", rng.choice(["", "", "fuse", "forward,fuse,drop"])):
        memory, kernel = numbers((2, *shape), name), pt.kernel(program, target="generic")
        memory = memory.swapaxes(1, 2).copy().swapaxes(1, 2) if is_column_major else memory
        results.append(outcome(kernel, disabled, memory, memory[0], memory[1 - in_place], blocks=3, threads=1))
    assert results[0][1] is results[1][1] is None
    assert_same(results[1][0], results[0][0])
    assert planned == [True] or is_wild or is_column_major
