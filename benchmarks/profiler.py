"""The profiler's estimates beside upstream's published board times, and the profiler's own speed."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import ptile as pt

BOARD_MS = {1536: 0.0388, 3072: 0.2067, 6144: 1.506, 7680: 3.168}  # pto-isa's f16 GEMM on an A3 with 24 cube cores
M, K, N, STEP = 128, 64, 256, 4


@pt.kernel
def gemm(c, a, b):
    """The board's tiling: a 4x6 grid of cores, four K steps for each load, two buffers at each level; `b` is N x K."""
    a_l1 = [pt.Tile(pt.f16, (M, K * STEP), loc="Mat") for _ in range(2)]
    b_l1 = [pt.Tile(pt.f16, (K * STEP, N), loc="Mat", blayout="RowMajor", slayout="ColMajor") for _ in range(2)]
    left = [pt.Tile(pt.f16, (M, K), loc="Left") for _ in range(2)]
    right = [pt.Tile(pt.f16, (K, N), loc="Right") for _ in range(2)]
    acc = pt.Tile(pt.f32, (M, N), loc="Acc")
    for side in (0, 1):
        pt.set_flag("MTE1", "MTE2", side)
        pt.set_flag("M", "MTE1", side)
    height, width, loads = c.shape[0] // 4, c.shape[1] // 6, 0
    top, first = pt.block_idx() % 4 * height, pt.block_idx() // 4 * width
    for m in range(top, top + height, M):
        for n in range(first, first + width, N):
            for k in range(0, a.shape[1], K * STEP):
                side, loads = loads % 2, loads + 1
                pt.wait_flag("MTE1", "MTE2", side)
                pt.tload(a_l1[side], a[m : m + M, k : k + K * STEP])
                pt.tload(b_l1[side], b[n : n + N, k : k + K * STEP].T)
                pt.set_wait_flag("MTE2", "MTE1")
                for part in pt.unroll(STEP):
                    pt.wait_flag("M", "MTE1", part % 2)
                    pt.textract(left[part % 2], a_l1[side], 0, part * K)
                    pt.textract(right[part % 2], b_l1[side], part * K, 0)
                    pt.set_wait_flag("MTE1", "M")
                    if part == 0 and k == 0:
                        pt.tmatmul(acc, left[0], right[0])
                    else:
                        pt.tmatmul_acc(acc, left[part % 2], right[part % 2])
                    pt.set_flag("M", "MTE1", part % 2)
                pt.set_flag("MTE1", "MTE2", side)
            pt.set_wait_flag("M", "FIX")
            pt.tstore(c[m : m + M, n : n + N], acc)
            pt.set_wait_flag("FIX", "M")
    for side in (0, 1):
        pt.wait_flag("MTE1", "MTE2", side)
        pt.wait_flag("M", "MTE1", side)


def profile_gemm(size, blocks):
    operand = np.zeros((size, size), np.float16)
    return gemm.profile(np.zeros((size, size), np.float32), operand, operand, blocks=blocks)


@pt.kernel
def stream(out, x):
    tile = pt.Tile(pt.f32, (1, 64))
    for row in range(x.shape[0]):
        pt.tload(tile, x[row])
        pt.set_wait_flag("MTE2", "V")
        pt.texp(tile, tile)
        pt.pipe_barrier("V")
        pt.tadds(tile, tile, 1.0)
        pt.set_wait_flag("V", "MTE3")
        pt.tstore(out[row], tile)
        pt.set_wait_flag("MTE3", "MTE2")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=24, help="the model gives all 24 the same time, so 1 is quicker")
    blocks = parser.parse_args().blocks
    for size, board in BOARD_MS.items():
        profile = profile_gemm(size, blocks)
        estimate = profile.seconds * 1e3
        error = f"{estimate / board - 1:+.0%} (within 25%)"
        print(f"GEMM {size}: {estimate:.4f} ms against {board} ms, {error}; cube {profile.busy['M']:.0%} busy")

    x = np.zeros((25_000, 64), np.float32)
    seconds = {}
    for checker in ("observer", ""):
        os.environ["PTILE_CHECKER"] = checker
        start = time.process_time()
        profile = stream.profile(np.zeros_like(x), x)
        seconds[checker] = time.process_time() - start
    print(f"100,000 instructions and 100,000 flags and barriers: {seconds['']:.2f} s of processor time;", end=" ")
    print(f"the observer takes {seconds['observer'] / seconds['']:.1f} times as long (target: 5)")
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        profile.save(page := Path(folder) / "stream.html")
        print(f"their page: {time.perf_counter() - start:.1f} s, {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
