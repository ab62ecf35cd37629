"""A double-buffered GEMM with manual flags: while the cube multiplies one pair of tiles, the next is on its way."""

from typing import Any

import numpy as np

import ptile as pt

M, K, N = 128, 64, 128


@pt.kernel
def gemm(c: Any, a: Any, b: Any) -> None:
    """`c = a @ b`, for sizes that are multiples of the tiles'. Blocks take the tiles of `c` in turn."""
    a_l1 = [pt.Tile(a.dtype, (M, K), loc="Mat") for _ in range(2)]
    b_l1 = [pt.Tile(b.dtype, (K, N), loc="Mat") for _ in range(2)]
    left = [pt.Tile(a.dtype, (M, K), loc="Left") for _ in range(2)]
    right = [pt.Tile(b.dtype, (K, N), loc="Right") for _ in range(2)]
    acc = pt.Tile(pt.i32 if a.dtype == pt.i8 else pt.f32, (M, N), loc="Acc")

    for side in (0, 1):  # every buffer starts free
        pt.set_flag("MTE1", "MTE2", side)
        pt.set_flag("M", "MTE1", side)
    pt.set_flag("FIX", "M", 0)

    across = c.shape[1] // N
    assert c.shape[0] % M == 0 and c.shape[1] % N == 0 and a.shape[1] > 0, "sizes must be multiples of the tiles'"
    for tile in range(pt.block_idx(), c.shape[0] // M * across, pt.block_num()):
        m, n = tile // across * M, tile % across * N
        pt.wait_flag("FIX", "M", 0)
        for k in range(0, a.shape[1], K):
            side = k // K % 2
            pt.wait_flag("MTE1", "MTE2", side)
            pt.tload(a_l1[side], a[m : m + M, k : k + K])
            pt.tload(b_l1[side], b[k : k + K, n : n + N])
            pt.set_wait_flag("MTE2", "MTE1", side)

            pt.wait_flag("M", "MTE1", side)
            pt.tmov(left[side], a_l1[side])
            pt.tmov(right[side], b_l1[side])
            pt.set_flag("MTE1", "MTE2", side)
            pt.set_wait_flag("MTE1", "M", side)

            if k == 0:
                pt.tmatmul(acc, left[side], right[side])
            else:
                pt.tmatmul_acc(acc, acc, left[side], right[side])
            pt.set_flag("M", "MTE1", side)
        pt.set_wait_flag("M", "FIX", 0)
        pt.tstore(c[m : m + M, n : n + N], acc)
        pt.set_flag("FIX", "M", 0)

    for side in (0, 1):  # leave no flag raised
        pt.wait_flag("MTE1", "MTE2", side)
        pt.wait_flag("M", "MTE1", side)
    pt.wait_flag("FIX", "M", 0)


if __name__ == "__main__":
    a, b = (np.random.default_rng(seed).standard_normal((512, 512)).astype(np.float16) for seed in (0, 1))
    c = np.empty((512, 512), np.float32)
    gemm.run(c, a, b, blocks=4)
    np.testing.assert_allclose(c, a.astype(np.float32) @ b.astype(np.float32), atol=1e-3)
    print("gemm matches NumPy")
