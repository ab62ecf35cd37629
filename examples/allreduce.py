"""All-reduce over four ranks in one process, or over as many as `mpiexec -n N python allreduce.py` starts."""

import numpy as np

import ptile as pt
from ptile import comm


@pt.kernel
def allreduce(world, out, x, signals, turn, ranks: pt.Const):
    """Each rank sums its share of everyone's `x`, and sends that to everyone's `out`. `turn` counts calls, from 1."""
    me, share = comm.rank(world), -(-x.shape[0] // ranks)
    start = min(me * share, x.shape[0])
    mine = slice(start, min(start + share, x.shape[0]))
    acc, received = pt.Tile(x.dtype, (1, 8192)), pt.Tile(x.dtype, (1, 8192))

    comm.treduce(comm.group(world, x[mine], ranks), out[mine], acc, received, "Sum")
    for step in range(1, ranks):
        comm.tput(comm.remote(world, out[mine], (me + step) % ranks), out[mine], acc)

    pt.set_wait_flag("MTE3", "S")  # the data must have landed before its signal leaves
    for peer in range(ranks):
        comm.tnotify(comm.remote(world, signals, peer), 1, "AtomicAdd")
    comm.twait(signals, turn * ranks, "GE")


def data(rank, size):
    return np.random.default_rng(rank).standard_normal(size, np.float32)


def main(size=100_003):
    with comm.World(ranks=4) as world:
        x, out = world.symmetric(size, np.float32), world.symmetric(size, np.float32)
        signals = world.symmetric(1, np.int32)
        for rank in world.local_ranks:
            x[rank][:] = data(rank, size)

        world.run(allreduce, world, out, x, signals, 1, world.size)

        for rank in world.local_ranks:
            np.testing.assert_array_equal(out[rank], sum(data(peer, size) for peer in range(world.size)))
            print(f"rank {rank} of {world.size}: all-reduce matches NumPy")


if __name__ == "__main__":
    main()
