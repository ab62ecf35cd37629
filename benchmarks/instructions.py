"""The irregular instructions on tiles that stay in the vector buffer, beside NumPy doing the same to arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import ptile as pt
from ptile.demos.workloads import best_times

ROWS, COLS, TRIPS = 32, 256, 200
TARGET = 1.0  # times NumPy's speed

rng = np.random.default_rng(0)
X = rng.standard_normal((ROWS, COLS)).astype(np.float32)
FLAT = rng.integers(0, X.size, X.shape, np.int32)
TABLE, PICKS = rng.standard_normal((4096, COLS)).astype(np.float32), FLAT[0, :ROWS] // 2
MASK, SPREAD, HALVES = X > 0, np.zeros(X.size, np.float32), FLAT.astype(np.uint16)
RUNS = np.sort(X.reshape(-1, 32)).reshape(-1, 128)


def tile(dtype: Any, rows: int = ROWS, cols: int = COLS) -> pt.Tile:
    return pt.Tile(dtype, (rows, cols))


def loaded(array: Any) -> pt.Tile:
    made = tile(array.dtype)
    pt.tload(made, array)
    return made


def sorted_runs(x: pt.Tile, index: pt.Tile) -> pt.Tile:
    runs = tile(pt.f32, cols=2 * COLS)
    pt.tsort32(runs, x, index)
    return runs


def picks(index: pt.Tile) -> pt.Tile:
    halved = tile(pt.i32)
    pt.tshrs(halved, index, 1)
    return halved


def mask_of(x: pt.Tile) -> pt.Tile:
    mask = tile(pt.u8, cols=COLS // 8)
    pt.tcmps(mask, x, 0, "GT")
    return mask


def converted(source: pt.Tile, dtype: Any) -> pt.Tile:
    made = tile(dtype)
    pt.tcvt(made, source)
    return made


def numpy_mx() -> Any:
    groups = X.reshape(-1, 32)
    exponents = np.frexp(abs(groups).max(axis=1, keepdims=True))[1]
    return np.ldexp(groups, 9 - exponents).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)


def numpy_histogram() -> Any:
    return [np.bincount(row >> 8, minlength=256).cumsum() for row in HALVES]


# For each: the instruction, its operands (the result first) from the tiles of X and FLAT and the table, and the peer
CASES: dict[str, tuple[Callable[..., Any], Callable[..., tuple[Any, ...]], Callable[[], Any]]] = {
    "tcmps": (pt.tcmps, lambda x, i, t: (tile(pt.u8, cols=32), x, 0, "GT"), lambda: np.packbits(X > 0)),
    "tsels": (pt.tsels, lambda x, i, t: (tile(pt.f32), mask_of(x), x, 0), lambda: np.where(MASK, X, 0)),
    "tgather": (pt.tgather, lambda x, i, t: (tile(pt.f32), x, i), lambda: X.take(FLAT)),
    "tscatter": (pt.tscatter, lambda x, i, t: (tile(pt.f32), x, i), lambda: SPREAD.put(FLAT, X)),
    "mgather": (pt.mgather, lambda x, i, t: (tile(pt.f32), t, picks(i)), lambda: TABLE.take(PICKS, 0)),
    "trowargmax": (pt.trowargmax, lambda x, i, t: (tile(pt.i32, cols=1), x), lambda: X.argmax(1)),
    "tcolargmax": (pt.tcolargmax, lambda x, i, t: (tile(pt.i32, rows=1), x), lambda: X.argmax(0)),
    "tsort32": (pt.tsort32, lambda x, i, t: (tile(pt.f32, cols=512), x, i), lambda: X.reshape(-1, 32).argsort()),
    "tmrgsort": (
        pt.tmrgsort,
        lambda x, i, t: (tile(pt.f32, cols=512), sorted_runs(x, i), 64),
        lambda: RUNS.argsort(kind="stable"),
    ),
    "thistogram": (pt.thistogram, lambda x, i, t: (tile(pt.u32), converted(i, pt.u16), tile(pt.u8)), numpy_histogram),
    "trandom": (
        pt.trandom,
        lambda x, i, t: (tile(pt.u32), (1, 2), (3, 4, 5, 6)),
        lambda: PHILOX.random_raw(X.size // 2),
    ),
    "tcvt to fp8": (pt.tcvt, lambda x, i, t: (tile(pt.f8e4m3), x), lambda: X.astype(ml_dtypes.float8_e4m3fn)),
    "tquant MXFP8": (
        pt.tquant,
        lambda x, i, t: (tile(pt.f8e4m3), x, tile(pt.u8, 1), tile(pt.f32, 1), tile(pt.f32, 1)),
        numpy_mx,
    ),
}
PHILOX = np.random.Philox(0)


@pt.kernel(target="generic")
def repeat(out, x, flat, table, trips, instruction: pt.Const, operands: pt.Const):
    """It is not given `CASES`, as each launch would then make sure that the peers' arrays have not changed."""
    result, *rest = operands(loaded(x), loaded(flat), table)
    for trip in range(trips):
        instruction(result, *rest)
        out[trip] = result[trip % result.shape[0], trip % result.shape[1]] != 0  # so that every trip is needed


def main() -> None:
    out = np.zeros(TRIPS, np.float32)
    print(f"{'':14}{'ns/element':>11}{'NumPy':>8}{'ratio':>8}{'target':>8}")
    for name, (instruction, operands, peer) in CASES.items():
        ours, theirs = best_times(
            partial(repeat.run, out, X, FLAT, TABLE, TRIPS, instruction, operands),
            lambda peer=peer: [peer() is None for _ in range(TRIPS)],
        )
        scale = 1e9 / TRIPS / X.size
        print(f"{name:14}{ours * scale:11.2f}{theirs * scale:8.2f}{theirs / ours:8.1f}{TARGET:8.1f}")


if __name__ == "__main__":
    main()
