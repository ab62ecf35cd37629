"""Upstream's device test of the mask scatter, with its manual addresses and flags."""

from typing import Any

import numpy as np

import ptile as pt


@pt.kernel(target="a5")
def mask_scatter(out: Any, x: Any, pattern: pt.Const, src_shape: pt.Const, dst_shape: pt.Const) -> None:
    """Spreads the rows of each matrix `x[i]` over `out[i]`, and zeroes the rest of it."""
    src = pt.Tile(x.dtype, src_shape, addr=0)
    dst = pt.Tile(x.dtype, dst_shape, addr=src.nbytes)
    for i in range(pt.block_idx(), x.shape[0], pt.block_num()):
        pt.tload(src, x[i])
        pt.set_wait_flag("MTE2", "V")
        pt.tscatter(dst, src, mask_pattern=pattern, axis="SCATTER_COL")
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out[i], dst)
        pt.set_wait_flag("MTE3", "MTE2")


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((3, 16, 64), np.float32)
    out, expected = np.ones((3, 32, 128), np.float32), np.zeros((3, 32, 128), np.float32)
    mask_scatter.run(out, x, "P1010", (16, 64), (32, 128))
    expected[:, 1::2, :64] = x
    np.testing.assert_array_equal(out, expected)
    print("mask_scatter matches NumPy")
