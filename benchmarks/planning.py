"""How the cost of planning memory and of inserting flags grows with a kernel's length."""

import time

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


def seconds(instructions):
    """Of CPU time: to trace, plan and expand, as `run` does, and then to insert flags."""
    start = time.thread_time()
    program = kernel_of(instructions)._launch((X, X), {}, 1, None)[0].program
    middle = time.thread_time()
    passes.synchronize(program)
    return middle - start, time.thread_time() - middle


if __name__ == "__main__":
    times = {n: np.min([seconds(n) for _ in range(3)], axis=0) for n in (60, 400, 4000)}
    for n, (front, flags) in times.items():
        print(f"{n:5} instructions: {front:6.3f} s to trace, plan and expand, {flags:6.3f} s to insert flags")
    front, flags = times[4000] / times[400]
    print(f"ten times the length takes {front:.1f} and {flags:.1f} times as long (target: about 10)")
