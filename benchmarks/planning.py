"""How the cost of planning memory and of inserting flags grows with a kernel's length, and with its depth of loops.

With `--against SRC`, it compares flag insertion with that of another copy of ptile, such as an earlier release.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import ptile as pt
from ptile import passes

X = np.zeros((2, 8, 64), np.float32)


def kernel_of(instructions):
    """A double-buffered loop whose body has a new scratch tile for every four instructions."""

    @pt.kernel(sync="auto")
    def long(out, x):
        tiles = [pt.Tile(pt.f32, (8, 64)) for _ in range(2)]
        for i in range(x.shape[0]):
            for k in pt.unroll(instructions // 4):
                source, result = tiles[(i + k) % 2], pt.Tile(pt.f32, (8, 64))
                pt.tload(source, x[i])
                pt.tadds(result, source, 1.0)
                pt.tmul(result, result, source)
                pt.tstore(out[k], result)

    return long


def nest_of(depth):
    """Loops nested so deep, each of which loads before its inner loop, and computes and stores after it."""

    def level(out, x, tiles, total, left):
        for i in range(x.shape[0]):
            pt.tload(tiles[i % 2], x[i])
            if left > 1:
                level(out, x, tiles, total, left - 1)
            pt.tadds(total, tiles[i % 2], 1.0)
            pt.tstore(out[i], total)

    @pt.kernel(sync="auto")
    def deep(out, x):
        level(out, x, [pt.Tile(pt.f32, (8, 64)) for _ in range(2)], pt.Tile(pt.f32, (8, 64)), depth)

    return deep


def seconds(kernel):
    """Of CPU time: to trace, plan and expand, as `run` does, and then to insert flags."""
    start = time.thread_time()
    program = kernel._launch((X, X), {}, 1, None)[0].program
    middle = time.thread_time()
    passes.synchronize(program)
    return middle - start, time.thread_time() - middle


def table(make, sizes, factor, unit):
    """Prints the times, and returns how much they grow at most from one size to the next, among the last three."""
    times = {n: np.min([seconds(make(n)) for _ in range(3 if n < 10000 else 1)], axis=0) for n in sizes}
    for n, (front, flags) in times.items():
        print(f"{n:5} {unit}: {front:6.3f} s to trace, plan and expand, {flags:6.3f} s to insert flags")
    return np.max([times[n] / times[n // factor] for n in sizes[-2:]], axis=0)


def compare(source):
    """The two copies take turns, each time in a new process, so that a change in the machine's speed affects both."""
    for make, size, repeats in [("kernel_of", 400, 3), ("kernel_of", 4000, 1), ("nest_of", 6, 3), ("nest_of", 12, 1)]:
        script = f"from planning import *; seconds(kernel_of(4)); print(seconds({make}({size}))[1])"

        def timed(script=script, **variables):
            command, folder = [sys.executable, "-c", script], Path(__file__).parent
            return float(subprocess.check_output(command, cwd=folder, env=os.environ | variables))

        own, other = np.min([(timed(), timed(PYTHONPATH=str(source.resolve()))) for _ in range(repeats)], axis=0)
        print(
            f"{make}({size}): {own:.3f} s against {other:.3f} s, {other / own:.1f} times as fast (target: 5)",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="SRC", help="the folder that holds the other package")
    if other := parser.parse_args().against:
        compare(other)
        sys.exit()
    front, flags = table(kernel_of, (400, 4000, 40000), 10, "instructions")
    print(f"ten times the length takes {front:.1f} and {flags:.1f} times as long (target: at most 12)")
    front, flags = table(nest_of, (3, 6, 12, 24, 48), 2, "loops deep")
    print(f"twice the depth takes {front:.1f} and {flags:.1f} times as long (target: about 2)")
