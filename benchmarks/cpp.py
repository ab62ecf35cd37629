"""C++ kernels: the time from an edit to a verdict, the time to load a large file, and speed beside Python's kernels."""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import ptile as pt
from ptile.demos.workloads import best_times

EXAMPLES = Path(__file__).parent.parent / "examples"


def staged(example, kernel, stages):
    """The example's kernel as so many functions, and a kernel that calls them in turn."""
    head, _, function = (EXAMPLES / "cpp" / example).read_text().partition(f"__global__ AICORE void {kernel}")
    parameters = function[: function.index("{")]
    names = ", ".join(part.split()[-1] for part in parameters.strip(" ()").split(","))
    calls = "".join(f"    stage{k}({names});\n    pipe_barrier(PIPE_ALL);\n" for k in range(stages))
    functions = "".join(f"AICORE inline void stage{k}{function}" for k in range(stages))
    return f"{head}{functions}__global__ AICORE void {kernel}{parameters}{{\n{calls}}}\n"


def timed(*arguments):
    """Wall and processor seconds of a new process."""
    before, start = os.times(), time.perf_counter()
    subprocess.run([sys.executable, "-c", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def show(what, path, times):
    wall, processor = min(times)
    print(f"{what}, {len(path.read_text().splitlines())} lines: {wall:.2f} s ({processor:.2f} s of processor time)")


def edited(path, text, number, *arguments):
    path.write_text(f"{text}// edit {number}\n")
    return timed(*arguments)


with tempfile.TemporaryDirectory() as folder:
    os.environ["PTILE_CACHE_DIR"] = folder
    path = Path(folder, "kernel.cpp")
    check = ["from ptile.cli import main; main()", "check", path, "output:f32:64x1000", "randn:f32:64x1000", 64, 1000]
    text = staged("softmax.cpp", "softmax", 5)
    show("from an edit to the verdict", path, [edited(path, text, k, *check) for k in range(3)])
    show("the verdict when nothing changed", path, [timed(*check) for _ in range(3)])
    load = ["import sys, ptile; kernel = ptile.load(sys.argv[1]); kernel._example((), {}, kernel._target)", path]
    text = staged("matmul_relu.cpp", "matmul_relu", 43)
    show("compiling and lifting a mixed kernel", path, [edited(path, text, 0, *load)])


def compare(name, python, cpp):
    ours, theirs = best_times(cpp, python)
    print(f"{name}: C++ takes {ours * 1e3:.1f} ms, which is {ours / theirs:.2f} of the time of the Python kernel")


def both(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[name].run, pt.load(EXAMPLES / "cpp" / f"{name}.cpp").run


generator = np.random.default_rng(0)
a, b = generator.standard_normal((2, 1024, 1024)).astype(np.float16)
c = np.empty((1024, 1024), np.float32)
python, cpp = both("gemm")
compare("GEMM 1024^3", partial(python, c, a, b, threads=1), partial(cpp, c, a, b, 1024, 1024, 1024, threads=1))
x = generator.standard_normal((4096, 1024), np.float32)
out = np.empty_like(x)
python, cpp = both("softmax")
compare("softmax 4096x1024", partial(python, out, x, 1024, threads=1), partial(cpp, out, x, 4096, 1024, threads=1))
