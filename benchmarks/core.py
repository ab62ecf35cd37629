"""The native engine beside NumPy, torch and a plain copy, on one thread and on all; and its fixed costs."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import ptile as pt
from ptile.demos import workloads
from ptile.demos.add_scalar import add_scalar
from ptile.demos.gemm import gemm
from ptile.demos.workloads import best_times
from ptile.native.pool import cores

BLOCKS = 64


def as_torch(array):
    import torch

    return (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype == pt.bf16
        else torch.from_numpy(array)
    )


def copy_of(x):
    return partial(np.copyto, np.empty_like(x).view(np.uint8), x.view(np.uint8))


def add_case(dtype, target):
    import torch

    work = workloads.add_scalar_workload(dtype=getattr(pt, dtype))
    x = work.run.args[1]
    peers = {"torch": partial(torch.add, as_torch(x), 1.5, out=as_torch(np.empty_like(x))), "copy": copy_of(x)}
    return work, {"target": "a5"}, peers, {"NumPy": target, "torch": 1}  # A2A3 has no bf16 arithmetic


def softmax_case():
    import torch

    work = workloads.softmax_workload()
    x = work.run.args[1]
    peers = {"torch": partial(torch.softmax, as_torch(x), 1, out=as_torch(np.empty_like(x))), "copy": copy_of(x)}
    return work, {}, peers, {"NumPy": 3, "torch": 1}


def gemm_case(size, dtype):
    import torch

    work = workloads.gemm_workload(size, getattr(pt, dtype))
    a, b = map(as_torch, work.peer.args)  # both peers are given f32
    return work, {}, {"torch": partial(torch.mm, a, b, out=torch.empty(size, size))}, {"NumPy": 0.95}


def transfer_case(make):
    return make(), {}, {}, {"NumPy": 1}


CASES = [
    *(partial(add_case, *each) for each in (("f32", 1.2), ("f16", 30), ("bf16", 7))),
    softmax_case,
    *(partial(gemm_case, size, dtype) for size in (1024, 2048) for dtype in ("f16", "bf16")),
    *(partial(transfer_case, make) for make in (workloads.strided_store_workload, workloads.mask_scatter_workload)),
]


def compare(case, repeats):
    """Prints a line for each number of threads, and says whether the results are right."""
    import torch

    work, options, peers, targets = case()
    peers, times = {"NumPy": work.peer} | peers, {}
    for threads in sorted({1, cores()}):
        torch.set_num_threads(threads)
        ours = partial(work.run, blocks=BLOCKS, threads=threads, **options)
        with threadpool_limits(threads):
            # One after the other: a peer's idle threads spin for a while, and would take a core from the next.
            times[threads] = (
                best_times(ours, *peers.values(), repeats=repeats)
                if threads == 1
                else [settled(job, repeats) for job in (ours, *peers.values())]
            )
        own, *others = times[threads]
        ratios = [
            f"{other / own:.2f}x {name}" + (f" (at least {targets[name]})" if name in targets else "")
            for name, other in zip(peers, others)
        ]
        print(
            f"{work.name:31} {threads:2} thread{'s' if threads > 1 else ' '} {own * 1e3:7.2f} ms  {', '.join(ratios)}"
        )
    if work.run.func.__self__ is gemm and len(times) > 1:
        own, blas = (times[1][k] / times[cores()][k] for k in (0, 1))
        print(f"{'':31} scales {own:.2f}x (at least OpenBLAS's {blas:.2f}x)")
    if not work.agrees():
        print(f"{work.name}: WRONG")
    return work.agrees()


def settled(job, repeats):
    time.sleep(0.2)
    return best_times(job, repeats=repeats)[0]


def launch_time():
    x = np.ones((8, 16), np.float32)
    out, count = np.empty_like(x), 1000

    def launches():
        for _ in range(count):
            add_scalar.run(out, x, 1.5)

    return best_times(launches, repeats=20)[0] / count


@pt.kernel(sync="auto")
def sixty_instructions(out, x):
    """Each tile has a shape of its own, so that no routine serves twice."""
    for k in pt.unroll(6):
        rows, cols = 8 * (k + 1), 32 + 8 * k
        a, b, column = pt.Tile(x.dtype, (rows, cols)), pt.Tile(x.dtype, (rows, cols)), pt.Tile(x.dtype, (rows, 1))
        pt.tload(a, x[:rows, :cols])
        pt.tmuls(a, a, 0.5)
        pt.trowmax(column, a, b)
        pt.trowexpandsub(a, a, column)
        pt.texp(a, a)
        pt.tsqrt(b, a)
        pt.tadd(a, a, b)
        pt.trowsum(column, a, b)
        pt.trowexpanddiv(a, a, column)
        pt.tstore(out[k, :rows, :cols], a)


def first_launch():
    """In seconds, with the import of LLVM."""
    x = workloads.random((64, 128))
    start = time.perf_counter()
    sixty_instructions.run(np.empty((6, *x.shape), x.dtype), x)
    return time.perf_counter() - start


def memory_beyond_arguments():
    """In MB, at the peak, and with Python, NumPy and LLVM: over 1 GB of arguments, and a GEMM that keeps operands."""
    arrays = np.ones((2, 8192, 16384), np.float32)
    add_scalar.run(*arrays, 1.5, blocks=BLOCKS)
    a, b = arrays[1].reshape(-1).view(np.float16)[: 2 << 24].reshape(2, 4096, 4096)
    gemm.run(arrays[0, :4096, :4096], a, b, blocks=BLOCKS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (peak - arrays.nbytes) / 1e6


def in_new_process(function, cache):
    command = [sys.executable, __file__, "--measure", function.__name__]
    return float(subprocess.check_output(command, env=os.environ | {"PTILE_CACHE_DIR": cache}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--measure", choices=["first_launch", "memory_beyond_arguments"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(globals()[options.measure]())
        return
    with tempfile.TemporaryDirectory() as cache:  # first, as a child starts with the peak memory of its parent
        cold, warm = (in_new_process(first_launch, cache) for _ in range(2))
        print(f"first launch of 60 instructions: {cold:.2f} s (under 0.5), and {warm:.2f} s from the disk cache")
        print(f"memory beyond the arguments: {in_new_process(memory_beyond_arguments, cache):.0f} MB (under 300)")
    print(f"launch of a cached tiny kernel: {launch_time() * 1e6:.1f} us (under 20)")
    if not all([compare(case, options.repeats) for case in CASES]):  # noqa: C419 (every case runs)
        sys.exit(1)


if __name__ == "__main__":
    main()
