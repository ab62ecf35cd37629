"""A GEMM whose K axis is split among ranks. The cube computes each rank's part, and the vector cores all-reduce it.

It runs four ranks in one process, or as many as `mpiexec -n N python tensor_parallel_gemm.py` starts.
"""

import numpy as np

import ptile as pt
from ptile import comm

M, K, N = 128, 64, 128


@pt.kernel(sync="auto")
def parallel_gemm(world, c, partial, a, b, signals):
    """`c` starts as zeros, and ends as the sum of `a @ b` over all ranks. Each block has one row of tiles."""
    rows = slice(pt.block_idx() * M, pt.block_idx() * M + M)
    with pt.cube():
        a_l1, b_l1 = pt.Tile(a.dtype, (M, K), loc="Mat"), pt.Tile(b.dtype, (K, N), loc="Mat")
        left, right = pt.Tile(a.dtype, (M, K), loc="Left"), pt.Tile(b.dtype, (K, N), loc="Right")
        acc = pt.Tile(pt.f32, (M, N), loc="Acc")
        for n in range(0, b.shape[1], N):
            for k in range(0, a.shape[1], K):
                pt.tload(a_l1, a[rows, k : k + K])
                pt.tload(b_l1, b[k : k + K, n : n + N])
                pt.tmov(left, a_l1)
                pt.tmov(right, b_l1)
                if k == 0:
                    pt.tmatmul(acc, left, right)
                else:
                    pt.tmatmul_acc(acc, acc, left, right)
            pt.tstore(partial[rows, n : n + N], acc)
        pt.set_cross_core_flag("FIX", 0)

    with pt.vector():
        top = rows.start + pt.subblock_idx() * (M // 2)
        stage, arrived = pt.Tile(pt.f32, (M // 2, N)), signals[pt.block_idx(), pt.subblock_idx(), None]
        pt.wait_cross_core_flag(0)
        for peer in range(comm.size(world)):
            there = comm.remote(world, c[top : top + M // 2], peer)
            comm.tput(there, partial[top : top + M // 2], stage, atomic="AtomicAdd")
            comm.tnotify(comm.remote(world, arrived, peer), 1, "AtomicAdd")
        comm.twait(arrived, comm.size(world), "GE")


def main(m=256, depth_per_rank=128, n=256):
    with comm.World(ranks=4) as world:
        rng, depth = np.random.default_rng(0), depth_per_rank * world.size
        whole_a, whole_b = (rng.standard_normal(shape).astype(np.float16) for shape in ((m, depth), (depth, n)))
        a, b = world.symmetric((m, depth_per_rank), np.float16), world.symmetric((depth_per_rank, n), np.float16)
        c, partial = world.symmetric((m, n), np.float32), world.symmetric((m, n), np.float32)
        signals = world.symmetric((m // M, 2), np.int32)
        for rank in world.local_ranks:
            share = slice(rank * depth_per_rank, (rank + 1) * depth_per_rank)
            a[rank][:], b[rank][:] = whole_a[:, share], whole_b[share]

        world.run(parallel_gemm, world, c, partial, a, b, signals, blocks=m // M)

        for rank in world.local_ranks:
            np.testing.assert_allclose(c[rank], whole_a.astype(np.float32) @ whole_b.astype(np.float32), atol=1e-3)
            print(f"rank {rank} of {world.size}: tensor-parallel GEMM matches NumPy")


if __name__ == "__main__":
    main()
