"""Instructions that make, pick, join, pad and sort elements."""

import numpy as np

import ptile as pt
from tests.support.common import assert_same
from tests.support.form_cases.cases import (
    A2A3,
    A5,
    ALL,
    COLS,
    ENGINES,
    ROWS,
    case,
    numbers,
    out,
    scene,
    scratch,
    tile,
)

f32, i32, u32 = np.float32, np.int32, np.uint32
a, b = numbers(), numbers(seed=1)
rng = np.random.default_rng(0)

# Made from nothing
for descending, step in ((False, 1), (True, -1)):
    case("tci", out(i32([100 + step * np.arange(COLS)])), 100, descending=descending)
    case("tci", out(i32([step * np.arange(COLS)])), 0, scratch(shape=(1, 512)), descending=descending)
case("tci", out(np.float16([2048 + np.arange(COLS)])), 2049, on=A2A3)  # f16 has no 2049
case("tci", out(f32([0.5 - np.arange(COLS)])), 0.5, descending=True, on=A2A3, engines=ENGINES)
for diagonal in (-2, 0, 3):
    case("ttri", out(np.tril(np.ones_like(a), diagonal)), diagonal)
    case("ttri", out(np.triu(np.ones_like(a), diagonal)), diagonal, upper=True)

PHILOX = [  # the known answers of Random123, for a key and a counter that repeat one word
    (0, 10, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    (2**32 - 1, 10, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (0, 7, [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]),
]


@scene("trandom", ENGINES, known=PHILOX)
def philox(engine, known):
    """The first row advances the counter by 64, so columns 12 to 15 of the second come from `counter + 67`."""
    word, rounds, want = known
    counter = (word * sum(1 << 32 * k for k in range(4)) - 67) % 2**128
    with pt.Core("a5", engine) as core:
        dst = pt.Tile(pt.u32, (2, 256))
        pt.trandom(dst, [word] * 2, [counter >> 32 * k & 2**32 - 1 for k in range(4)], rounds=rounds)
        assert core.read(dst)[1, 12:16].tolist() == want


# Masks. Each pattern has a period and a phase.
x = numbers(np.int16, (4, 32))
PATTERNS = {
    "P0101": (2, 0),
    "P1010": (2, 1),
    "P0001": (4, 0),
    "P0010": (4, 1),
    "P0100": (4, 2),
    "P1000": (4, 3),
    "P1111": (1, 0),
}
for pattern, (period, phase) in PATTERNS.items():
    for axis, shape, chosen in (
        ("ROW", (4, 32 * period), np.s_[:, phase::period]),
        ("COL", (4 * period, 32), np.s_[phase::period]),
    ):
        spread, full = np.zeros(shape, x.dtype), numbers(x.dtype, shape, seed=1)
        spread[chosen] = x
        options = {"mask_pattern": pattern, "engines": ENGINES if pattern == "P0010" else ENGINES[:1]}
        case("tscatter", out(spread, shape=shape), tile(x, shape=x.shape), axis=f"SCATTER_{axis}", **options)
        case("tgather", out(full[chosen], shape=x.shape), tile(full, shape=shape), axis=f"GATHER_{axis}", **options)

# Indices count the elements of a tile's storage, whose rows have 96.
rows, cols = np.divmod(rng.permutation(a.size)[: ROWS * 64].reshape(ROWS, 64), COLS)
offsets = i32(rows * 96 + cols)
case("tgather-1", out(a[rows, cols]), a, offsets)
scattered = np.zeros((8, 96), f32)
scattered[rows, cols] = b[:, :64]
case("tscatter-1", out(scattered), b[:, :64], offsets)
blocks = rng.integers(0, 8 * 12, (ROWS, 8))
whole = numbers(shape=(8, 96))
case("tgatherb", out(whole.reshape(-1, 8)[blocks].reshape(ROWS, 64)), whole, tile(u32(blocks * 32), shape=(8, 8)))


@scene("tgather-2", ENGINES, mode=["GT", "EQ"])
def gather_by_comparison(engine, mode):
    x, bounds = np.round(numbers(shape=(8, 64)) / 2), u32(np.arange(8)[:, None] % 3)
    with pt.Core("generic", engine) as core:
        dst, counts = pt.Tile(pt.i32, (8, 64)), pt.Tile(pt.i32, (8, 1))
        core.write(src := pt.Tile(pt.f32, (8, 64), valid=(8, 50)), x)
        core.write(k := pt.Tile(pt.u32, (8, 1)), bounds)
        pt.tgather(dst, src, k, counts, None, 1000, cmp_mode=mode)
        hits = (x > bounds if mode == "GT" else x == bounds)[:, :50]
        for row, (found, (count,)) in enumerate(zip(core.read(dst), core.read(counts))):
            assert found[:count].tolist() == (1000 + 64 * row + np.flatnonzero(hits[row])).tolist()
        pt.tgather(dst, src, k, counts, None, cmp_mode=mode, k_fill=1)
        assert core.read(counts)[:, 0].tolist() == (x > 1 if mode == "GT" else x == 1)[:, :50].sum(1).tolist()


# Joined and split
case("tconcat", out(np.hstack([a[:, :24], b[:, :37]])), a[:, :24], b[:, :37])
for first, second, on in (  # A2A3 cannot take an empty part of a row
    ([3, 0, 16, 24, 9], [5, 7, 0, 20, 1], A5),
    ([3, 1, 16, 24, 9], [5, 7, 2, 20, 0], ALL),
):
    joined = np.full((ROWS, 64), 3, f32)
    for row, (m, n) in enumerate(zip(first, second)):
        joined[row, : m + n] = np.hstack([a[row, :m], b[row, :n]])
    in_bytes = [tile(4 * i32(each)[:, None], shape=(8, 8)) for each in (first, second)]
    totals = out(4 * (i32(first) + i32(second))[:, None], shape=(8, 8))
    case("tconcat-1", out(joined), a[:, :32], b[:, :32], *in_bytes, on=on)
    case("tconcat-2", out(joined), a[:, :32], b[:, :32], totals, *in_bytes, on=on)
zipped = np.stack([a, b], 2).reshape(ROWS, -1)
case("tinterleave", out(zipped[:, COLS:]), out(zipped[:, :COLS]), b, a, on=A5)
case("tdeinterleave", out(b), out(a), zipped[:, COLS:], zipped[:, :COLS], on=A5)
case("tdeinterleave-1", out(b), out(a), zipped, on=A5)
case("ttrans", out(a.T, shape=(96, 16)), tile(a, shape=(16, 96)))

# Padding
for pad, value in (("Zero", 0), ("Max", np.inf), ("Min", -np.inf)):
    padded = np.pad(a, [(0, 8 - ROWS), (0, 96 - COLS)], constant_values=value)
    larger = np.pad(padded, [(0, 8), (0, 32)], constant_values=value)
    case("tfillpad", out(padded, pad=pad), a)
    case("tfillpad", out(larger, pad=pad), a, mode="Expand")
    case("tfillpad_expand", out(larger, pad=pad), a)
    in_place = out(padded, pad=pad, addr=0), tile(a, padded, addr=0)
    case("tfillpad", *in_place, mode="InPlace")
    case("tfillpad_inplace", *in_place)


# Sorting
def records(values, indices):
    """Pairs of an f32 and its u32 index, in falling order along each row. Ties keep their order."""
    order = np.argsort(-values, axis=-1, kind="stable")
    pairs = np.take_along_axis(values, order, -1), np.take_along_axis(u32(indices), order, -1).view(f32)
    return np.stack(pairs, -1).reshape(len(values), -1)


x, places = a[:, :64], u32(np.arange(ROWS * 64).reshape(ROWS, 64))
case("tsort32", out(records(x.reshape(-1, 32), places.reshape(-1, 32)).reshape(ROWS, -1)), x, places)
want = np.hstack([records(x[:, :32], places[:, :32]), records(x[:, 32:45], places[:, 32:45])])
case("tsort32", out(want, shape=(8, 128)), x[:, :45], places[:, :45], scratch())
values, places = numbers(shape=(8, 32)), np.arange(256).reshape(8, 32)
runs = records(values, places)
case("tmrgsort", out(records(values.reshape(2, -1), places.reshape(2, -1)).reshape(1, -1)), runs.reshape(1, -1), 64)
for n in (2, 3, 4):
    merged, tmp = records(values[:n].reshape(1, -1), places[:n].reshape(1, -1)), scratch(shape=(1, 64 * n))
    case("tmrgsort-1", out(merged), None, tmp, *runs[:n, None], returns=(32,) * n + (0,) * (4 - n))


@scene("tmrgsort-1")
def merge_until_a_list_is_used_up(engine):
    """The first list holds 100 to 69. Of the second, 90.5 to 59.5, the 22 from 90.5 to 69.5 come before its end."""
    values, executed = f32([[100], [90.5]]) - np.arange(32, dtype=f32), [0] * 4
    with pt.Core("a2a3", engine) as core:
        dst, tmp, *lists = (pt.Tile(pt.f32, (1, n)) for n in (128, 128, 64, 64))
        for each, run in zip(lists, records(values, places[:2])):
            core.write(each, run[None])
        pt.tmrgsort(dst, executed, tmp, *lists, exhausted=True)
        assert executed == [32, 22, 0, 0]
        assert_same(core.read(dst)[:, :108], records(values.reshape(1, -1), places[:2].reshape(1, -1))[:, :108])


# Histograms
def cumulative(digits, counted):
    return u32([np.bincount(row[kept], minlength=256).cumsum() for row, kept in zip(digits, counted)])


digits = rng.choice(np.uint8([2, 200]), (ROWS, COLS, 4), p=[0.3, 0.7])
digits[..., 0] = rng.integers(0, 256, (ROWS, COLS))
for byte in range(4):
    higher = tile(np.full((max(3 - byte, 1), COLS), 200, np.uint8), shape=(max(3 - byte, 1), 96))
    want = cumulative(digits[..., byte], (digits[..., byte + 1 :] == 200).all(2))
    case("thistogram", out(want), digits.view(u32)[..., 0], higher, byte=f"BYTE_{byte}", on=A5)
high = np.uint8([[2], [200], [200], [7], [2]])
want = cumulative(digits[..., 0], digits[..., 1] == high)
case("thistogram", out(want), digits.view(np.uint16)[..., 0], tile(high, shape=(32, 1)), byte="BYTE_0", on=A5)
