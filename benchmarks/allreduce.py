"""A 64 MB all-reduce beside MPI's own. Start it with `mpiexec -n 2` or `-n 4`."""

import itertools
import runpy
from pathlib import Path

import numpy as np
from mpi4py import MPI

from ptile import comm
from ptile.demos.workloads import best_times

SIZE = (64 << 20) // 4
example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "allreduce.py"))

with comm.World() as world:
    (rank,), turns = world.local_ranks, itertools.count(1)
    x, out, signals = world.symmetric(SIZE, np.float32), world.symmetric(SIZE, np.float32), world.symmetric(1, np.int32)
    x[rank][:] = example["data"](rank, SIZE)
    expected = np.empty(SIZE, np.float32)

    def theirs():
        MPI.COMM_WORLD.Allreduce(x[rank], expected)
        MPI.COMM_WORLD.Barrier()

    times = best_times(lambda: world.run(example["allreduce"], world, out, x, signals, next(turns), world.size), theirs)
    np.testing.assert_allclose(out[rank], expected, atol=1e-5)
    if rank == 0:
        ours, peer = (1e3 * time for time in times)
        print(
            f"{world.size} ranks: ptile {ours:.0f} ms, MPI {peer:.0f} ms: {ours / peer:.2f} times as long (at most 3)"
        )
