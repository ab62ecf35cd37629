"""Adds a number to a matrix of any size."""

from typing import Any

import numpy as np

import ptile as pt


@pt.kernel(sync="auto")
def add_scalar(out: Any, x: Any, number: float) -> None:
    rows, cols = x.shape
    tile = pt.Tile(x.dtype, (64, 128))
    for r in range(pt.block_idx() * 64, rows, pt.block_num() * 64):
        for c in range(0, cols, 128):
            h, w = min(64, rows - r), min(128, cols - c)
            pt.set_valid(tile, h, w)
            pt.tload(tile, x[r : r + h, c : c + w])
            pt.tadds(tile, tile, number)
            pt.tstore(out[r : r + h, c : c + w], tile)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((1000, 1000)).astype(np.float16)
    out = np.empty_like(x)
    add_scalar.run(out, x, 1.5, blocks=4)
    np.testing.assert_array_equal(out, x + 1.5)
    print("add_scalar matches NumPy")
