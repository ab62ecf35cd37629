"""How long a cold `ptile run` takes on a file of 150 lines, and how reading time grows with the text."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ptile as pt
from ptile.demos.workloads import best_times

OPERATIONS = ("tadd", "tmul", "tmax", "tsub", "tmin")


def tile(dtype):
    layout = "blayout=row_major, slayout=none_box, fractal=512, pad=0"
    return f"!pto.tile_buf<loc=vec, dtype={dtype}, rows=16, cols=64, v_row=16, v_col=64, {layout}>"


def program(stages):
    """Each stage is a loop of 10 lines, which works on strips of bf16 in f32."""
    wide, narrow = tile("f32"), tile("bf16")
    view, part = "!pto.tensor_view<?x?xbf16>", "!pto.partition_tensor_view<16x64xbf16>"
    lines = ["func.func @stages(%out: !pto.ptr<bf16>, %x: !pto.ptr<bf16>) {"]
    lines += [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 16, 64, 256)]
    for name in ("out", "x"):
        lines.append(f"%{name}s = pto.make_tensor_view %{name}, shape = [%c256, %c64], strides = [%c64, %c1] : {view}")
    lines += [f"%a = pto.alloc_tile : {narrow}", f"%b = pto.alloc_tile : {wide}"]
    for stage in range(stages):
        window = f"offsets = [%r, %c0], sizes = [%c16, %c64] : {view} -> {part}"
        lines += [
            "scf.for %r = %c0 to %c256 step %c16 {",
            f"%from = pto.partition_view %xs, {window}",
            f"%to = pto.partition_view %outs, {window}",
            f"pto.tload ins(%from : {part}) outs(%a : {narrow})",
            f"pto.tcvt ins(%a : {narrow}) outs(%b : {wide})",
            f"pto.{OPERATIONS[stage % len(OPERATIONS)]} ins(%b, %b : {wide}, {wide}) outs(%b : {wide})",
            f"pto.texp ins(%b : {wide}) outs(%b : {wide})",
            f"pto.tcvt ins(%b : {wide}) outs(%a : {narrow})",
            f"pto.tstore ins(%a : {narrow}) outs(%to : {part})",
            "}",
        ]
    return "\n".join([*lines, "return", "}"])


def cold_run(path):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", "from ptile.cli import main; main()", "run", path]
        start = time.perf_counter()
        subprocess.run(command, env=os.environ | {"PTILE_CACHE_DIR": cache}, check=True, capture_output=True)
        return time.perf_counter() - start


with tempfile.TemporaryDirectory() as folder:
    paths = [Path(folder, f"{stages}.pto") for stages in (14, 140, 1400)]
    for path in paths:
        path.write_text(program(int(path.stem)))
    lines = [len(path.read_text().splitlines()) for path in paths]
    cold = min(cold_run(paths[0]) for _ in range(3))
    print(f"ptile run, {lines[0]} lines, nothing cached: {cold:.2f} s (target: under 1.5)")
    times = best_times(*(partial(pt.load, path) for path in paths), repeats=3)
    for count, short, long in zip(lines[1:], times, times[1:]):
        print(f"pt.load, {count} lines: {long:.2f} s, {long / short:.1f}x a tenth of the text (target: at most 12)")
