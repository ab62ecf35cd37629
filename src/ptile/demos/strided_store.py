"""A store through a five-dimensional strided view."""

from typing import Any

import numpy as np

import ptile as pt


@pt.kernel
def strided_store(out: Any, x: Any, shape: pt.Const) -> None:
    """Fills `out`, which has any outer strides, from the rows of `x`, a piece of `shape` at a time along axis 0."""
    rows = shape[0] * shape[1] * shape[2] * shape[3]
    tile = pt.Tile(x.dtype, (rows, shape[4]), addr=0)
    for i in range(pt.block_idx(), out.shape[0] // shape[0], pt.block_num()):
        pt.tload(tile, x[i * rows : (i + 1) * rows])
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(out[i * shape[0] : (i + 1) * shape[0]], tile)
        pt.set_wait_flag("MTE3", "MTE2")


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((96, 16), np.float32)
    whole, expected = np.zeros((2, 4, 3, 5, 6, 20), np.float32)
    window = np.s_[:, :2, ::2, 1:5, 2:18]
    strided_store.run(whole[window], x, (2, 2, 3, 4, 16))
    expected[window] = x.reshape(4, 2, 3, 4, 16)
    np.testing.assert_array_equal(whole, expected)
    print("strided_store matches NumPy")
