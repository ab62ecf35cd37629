"""How long `Kernel.check` takes: from process start, at production size, and as the work grows.

Each case runs in a process of its own, so that its start-up and its peak memory are its own.
"""

import resource
import subprocess
import sys
import time
from typing import Any

import numpy as np

import ptile as pt
from ptile.demos import gemm as demo


def small() -> None:
    a = np.ones((256, 256), np.float16)
    demo.gemm.check(np.empty((256, 256), np.float32), a, a, blocks=2).raise_for_errors()


def gemm(m: int, k: int, n: int) -> None:
    demo.N = 256  # tiles of 128x64x256, so that 6144^3 takes 110,592 matmuls
    a, b = np.ones((m, k), np.float16), np.ones((k, n), np.float16)
    demo.gemm.check(np.empty((m, n), np.float32), a, b, blocks=24, values=False).raise_for_errors()


@pt.kernel
def double_in_place(x: Any) -> None:
    """Its tiles are ragged, and all interleave in global memory, which is the hard case for finding overlaps."""
    tile = pt.Tile(x.dtype, (16, 64), valid=(16, 63))
    for first in range(pt.block_idx() * 63, x.shape[1], pt.block_num() * 63):
        pt.tload(tile, x[:, first : first + 63])
        pt.set_wait_flag("MTE2", "V")
        pt.tadd(tile, tile, tile)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(x[:, first : first + 63], tile)
        pt.set_wait_flag("MTE3", "MTE2")


def columns(tiles: int, blocks: int) -> None:
    double_in_place.check(np.ones((16, 63 * tiles), np.float32), blocks=blocks).raise_for_errors()


def measure(job: str, *sizes: int) -> tuple[float, float, float]:
    """Seconds from process start, CPU seconds of the check alone, and peak megabytes."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, __file__, job, *map(str, sizes)], stdout=subprocess.PIPE, check=True)
    seconds, megabytes = map(float, done.stdout.split())
    return time.perf_counter() - start, seconds, megabytes


def main() -> None:
    print(f"small GEMM, from process start: {min(measure('small')[0] for _ in range(5)):.2f} s (target: 1 s)")
    wall, whole, megabytes = measure("gemm", 6144, 6144, 6144)
    print(f"GEMM 6144^3, 24 blocks, values=False: {wall:.1f} s, {whole:.1f} s of CPU (target: 60 s)")
    print(f"  its peak memory, with 151 MB of inputs: {megabytes:.0f} MB (target: 1000 MB)")
    for name, job, few, many in [
        ("GEMM", "gemm", (128, 6144, 6144), (1280, 6144, 6144)),
        ("ragged tiles", "columns", (2000, 8), (20000, 8)),
        ("ragged tiles, a block for each", "columns", (1000, 1000), (10000, 10000)),
    ]:
        short, long = (min(measure(job, *sizes)[1] for _ in range(2)) for sizes in (few, many))
        print(f"ten times the instructions, {name}: {long / short:.1f} times {short:.2f} s (target: 12 times)")


if __name__ == "__main__" and len(sys.argv) == 1:
    main()
elif __name__ == "__main__":
    begun = time.process_time()
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(time.process_time() - begun, peak)
