"""Softmax along rows, with flags left to ptile."""

from typing import Any

import numpy as np

import ptile as pt


@pt.kernel(sync="auto")
def softmax(out: Any, x: Any, width: pt.Const) -> None:
    """The softmax of each row of `x`.

    `width` is the capacity of a tile's rows: at least the columns of `x`, and a multiple of 32 bytes.
    """
    rows, cols = x.shape
    height = 32 // x.dtype.itemsize  # the shortest column that a tile can be
    tile, tmp = pt.Tile(x.dtype, (height, width)), pt.Tile(x.dtype, (height, width))
    column = pt.Tile(x.dtype, (height, 1))
    for r in range(pt.block_idx() * height, rows, pt.block_num() * height):
        h = min(height, rows - r)
        pt.set_valid(tile, h, cols)
        pt.set_valid(column, h, 1)
        pt.tload(tile, x[r : r + h])
        pt.trowmax(column, tile, tmp)
        pt.trowexpandsub(tile, tile, column)
        pt.texp(tile, tile)
        pt.trowsum(column, tile, tmp)
        pt.trowexpanddiv(tile, tile, column)
        pt.tstore(out[r : r + h], tile)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((100, 1000), np.float32)
    out = np.empty_like(x)
    softmax.run(out, x, 1024, blocks=4)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    print("softmax matches NumPy")
