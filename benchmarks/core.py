"""The fixed costs of the native engine: compiling, launching, and memory."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

import ptile as pt
from ptile.demos import workloads
from ptile.demos.add_scalar import add_scalar
from ptile.demos.gemm import gemm
from ptile.demos.workloads import best_times

BLOCKS = 64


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


if __name__ == "__main__":
    main()
