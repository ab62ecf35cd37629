"""How long `Kernel.check` takes: from process start, at production size beside the observer, and as the work grows.

Each case runs in a process of its own, so that its start-up and its peak memory are its own. Times are processor time,
and include tracing the kernel. Compiled code comes from the cache on disk, as it does after a first check.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import ptile as pt
from ptile.demos import gemm as demo

Case = tuple[pt.Kernel, tuple[Any, ...], int]  # a kernel, its arguments and its blocks


def small() -> Case:
    a = np.ones((256, 256), np.float16)
    return demo.gemm, (np.empty((256, 256), np.float32), a, a), 2


def gemm(m: int, k: int, n: int) -> Case:
    demo.N = 256  # tiles of 128x64x256, so that 6144^3 takes 110,592 matmuls
    return demo.gemm, (np.empty((m, n), np.float32), np.ones((m, k), np.float16), np.ones((k, n), np.float16)), 24


def attention(queries: int, keys: int) -> Case:
    sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
    import flash_attention

    return flash_attention.flash_attention, flash_attention.arguments(queries, keys, 24), 24


@pt.kernel
def double_in_place(x: Any, careless_from: int) -> None:
    """Its tiles are ragged, and all interleave in global memory, which is the hard case for finding overlaps.

    From a column on, it stores a tile without waiting for the sum.
    """
    tile = pt.Tile(x.dtype, (16, 64), valid=(16, 63))
    for first in range(pt.block_idx() * 63, x.shape[1], pt.block_num() * 63):
        pt.tload(tile, x[:, first : first + 63])
        pt.set_wait_flag("MTE2", "V")
        pt.tadd(tile, tile, tile)
        if first < careless_from:
            pt.set_wait_flag("V", "MTE3")
        pt.tstore(x[:, first : first + 63], tile)
        pt.set_wait_flag("MTE3", "MTE2")


def columns(tiles: int, blocks: int, faulty_tiles: int = 0) -> Case:
    return double_in_place, (np.ones((16, 63 * tiles), np.float32), 63 * (tiles - faulty_tiles)), blocks


@pt.kernel(target="generic")
def pass_round(rows: Any) -> None:
    tile, block = pt.Tile(pt.f32, (1, 64)), pt.block_idx()
    for turn in pt.unroll(2):
        pt.tload(tile, rows[turn, (block + 1) % pt.block_num()])
        pt.set_wait_flag("MTE2", "MTE3")
        pt.tstore(rows[turn + 1, block], tile)
        pt.syncall()


def meeting(blocks: int) -> Case:
    return pass_round, (np.zeros((3, blocks, 64), np.float32),), blocks


def work(action: str, job: str, *sizes: int) -> None:
    """Prints the seconds that one action takes, and the megabytes that it adds to the peak."""
    kernel, args, blocks = globals()[job](*sizes)

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)

    begun, before, clock = time.process_time(), peak(), time.perf_counter()
    if action in ("run", "profile"):
        getattr(kernel, action)(*args, blocks=blocks)
    else:
        report = kernel.check(*args, blocks=blocks, values=action == "values")
        if report.ok == (action == "fault"):
            raise SystemExit(f"{job} has the wrong verdict: {report}")
        if report.observed_because and job != "small" and os.environ.get("PTILE_CHECKER") != "observer":
            raise SystemExit(f"{job} fell back to the observer: {report.observed_because}")
    print(time.process_time() - begun, peak() - before, time.process_time(), time.perf_counter() - clock)


def on_threads(case: Case) -> str:
    """The wall-clock time of a later check, on one processor and on all."""
    (kernel, args, blocks), processors, seconds = case, os.sched_getaffinity(0), []
    for allowed in (processors, {min(processors)}, processors):
        os.sched_setaffinity(0, allowed)
        begun = time.perf_counter()
        kernel.check(*args, blocks=blocks, values=False)
        seconds.append(time.perf_counter() - begun)
    return f"{seconds[1]:.2f} s on one processor, and {seconds[2]:.2f} s on {len(processors)}"


def measure(action: str, *case: object, checker: str = "", repeats: int = 2) -> tuple[float, ...]:
    """The least seconds, with their megabytes, the seconds from process start, and those by the clock."""
    command, environment = (
        [sys.executable, __file__, "--work", action, *map(str, case)],
        os.environ | {"PTILE_CHECKER": checker},
    )
    runs = (subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment) for _ in range(repeats))
    return min(tuple(map(float, done.stdout.split())) for done in runs)


def main() -> None:
    default, observer = (measure("values", "small", checker=checker, repeats=3)[2] for checker in ("", "observer"))
    print(f"small GEMM, from process start: {default:.2f} s, {default / observer:.2f} times the observer's (target: 1)")
    for name, case, target in [
        ("GEMM 6144^3", ("gemm", 6144, 6144, 6144), 20),
        ("flash attention, 4096 tokens", ("attention", 4096, 4096), 10),
        ("20,000 ragged tiles", ("columns", 20000, 8), 10),
    ]:
        fast, megabytes, _, clock = measure("check", *case)
        slow, *_, slow_clock = measure("check", *case, checker="observer", repeats=1)
        print(f"{name}, values=False: {fast:.2f} s and {megabytes:.0f} MB; the observer takes {slow:.1f} s,", end=" ")
        print(f"{slow / fast:.0f} times as long, and {slow_clock / clock:.0f} by the clock (target: {target})")
        run, both = measure("run", *case)[0], measure("values", *case, repeats=1)[0]
        print(f"  with values: {both:.2f} s, {both / (run + fast):.2f} times a run and such a check (target: 1.3)")
    for name, faulty_tiles in [("the last", 1), ("each", 20000)]:
        fast, slow = (
            measure("fault", "columns", 20000, 8, faulty_tiles, checker=checker, repeats=1 if checker else 2)[0]
            for checker in ("", "observer")
        )
        print(
            f"a race in {name} of 20,000 ragged tiles: {fast:.2f} s; the observer takes {slow / fast:.0f} times as long"
        )
    for name, action, few, many in [
        ("GEMM, ten times as deep", "check", ("gemm", 3072, 1536, 3072), ("gemm", 3072, 15360, 3072)),
        ("ragged tiles on 8 blocks", "check", ("columns", 5000, 8), ("columns", 50000, 8)),
        ("ragged tiles, a block for each", "check", ("columns", 5000, 5000), ("columns", 50000, 50000)),
        ("400 and 4,000 blocks at a syncall", "check", ("meeting", 400), ("meeting", 4000)),
        ("their profile", "profile", ("meeting", 400), ("meeting", 4000)),
    ]:
        short, long = (measure(action, *case, checker="compiled") for case in (few, many))
        print(
            f"{name}: {long[0] / short[0]:.1f} times {short[0]:.2f} s (target: 12); {short[1]:.0f} and {long[1]:.0f} MB"
        )
    if sys.platform == "linux":
        print(f"GEMM 6144^3 again: {on_threads(gemm(6144, 6144, 6144))}")
        print(f"flash attention again: {on_threads(attention(4096, 4096))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", help="an action, a case and its sizes, to be measured in this process")
    if chosen := parser.parse_args().work:
        work(*chosen[:2], *map(int, chosen[2:]))
    else:
        main()
