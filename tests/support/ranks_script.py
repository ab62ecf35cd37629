"""Every communication instruction, on however many ranks there are. It prints a digest of each rank's results.

python ranks_script.py RANKS ENGINE [FAULT]
"""

import hashlib
import sys

import numpy as np

import ptile as pt
from ptile import comm
from tests.support.common import random

ROWS, COLS = 6, 40


def barrier(world, signals, turn):
    pt.pipe_barrier("ALL")
    for peer in range(comm.size(world)):
        comm.tnotify(comm.remote(world, signals[comm.rank(world), None], peer), turn, "Set")
    comm.twait(signals, turn, "GE")


@pt.kernel(target="a5")
def everything(
    world, x, ring, pulled, sums, spread, gathered, dealt, peaks, copied, signals, workspace, ranks: pt.Const
):
    me, root = comm.rank(world), ranks - 1
    after = (me + 1) % ranks
    ping, pong, acc = (pt.Tile(x.dtype, (2, 16)) for _ in range(3))
    comm.tput(comm.remote(world, ring[1::2, 3:30], after), x[:3, :27], ping, pong)
    comm.tget(pulled, comm.remote(world, x, after), ping)
    comm.tput(comm.remote(world, sums, 0), x, ping, atomic="AtomicAdd")
    if me == root:
        comm.tbroadcast(comm.group(world, spread, ranks), x, ping)
        comm.tgather(comm.group(world, x, ranks), gathered, ping, pong)
        comm.tscatter(comm.group(world, dealt, ranks), gathered, ping)
        comm.treduce(comm.group(world, x, ranks), peaks, acc, ping, pong, "Max")

    session = comm.build_async_session(pt.Tile(pt.u8, (1, 256)), workspace)
    comm.tput_async(comm.remote(world, copied[0], after), x, session)
    event = comm.tget_async(copied[1], comm.remote(world, x, after), session)
    comm.wait_async_event(event, session)
    barrier(world, signals, 1)
    while not comm.ttest(signals, 1, "EQ"):
        pass


@pt.kernel
def faulty(world, signals, fault: pt.Const):
    if fault == "bounds" and comm.rank(world) == 1:
        comm.tnotify(comm.remote(world, signals[:1], 99), 1)
    comm.twait(signals, 1)


def data(rank):
    return (random((ROWS, COLS), seed=rank) * 8).round().astype(np.float16)  # whole numbers add exactly in any order


def exercise(world, launch):
    """Returns what `launch` does, and the digest of each local rank."""
    n, shape = world.size, (ROWS, COLS)
    shapes = [shape] * 5 + [(n * ROWS, COLS), shape, shape, (2, *shape)]
    x, *outputs = (world.symmetric(each, np.float16) for each in shapes)
    for rank in world.local_ranks:
        x[rank][:] = data(rank)
    result = launch(everything, world, x, *outputs, world.symmetric(n, np.int32), np.zeros(64, np.uint8), n)

    everyone, zeros, digests = [data(rank) for rank in range(n)], np.zeros(shape), {}
    for rank in world.local_ranks:
        before, after, is_root = everyone[rank - 1], everyone[(rank + 1) % n], rank == n - 1
        ring = zeros.copy()
        ring[1::2, 3:30] = before[:3, :27]
        expected = [ring, after, sum(everyone) * (rank == 0), everyone[-1], np.concatenate(everyone) * is_root]
        expected += [everyone[rank], np.max(everyone, 0) * is_root, [before, after]]
        for output, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(output[rank], wanted)
        digests[rank] = hashlib.sha256(b"".join(output[rank].tobytes() for output in outputs)).hexdigest()
    return result, digests


def main(ranks, engine, fault=None):
    with comm.World(int(ranks)) as world:
        if fault is None:
            for rank, digest in exercise(world, lambda *args: world.run(*args, engine=engine))[1].items():
                sys.stdout.write(f"{rank} {digest}\n")
        elif fault == "raises" and 1 in world.local_ranks:
            raise ValueError("the disk is on fire")
        elif fault != "leaves" or 1 not in world.local_ranks:
            world.run(faulty, world, world.symmetric(1, np.int32), fault, engine=engine)


if __name__ == "__main__":
    main(*sys.argv[1:])
