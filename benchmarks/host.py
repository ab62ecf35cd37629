"""Host programs: the time from an edit to a result, beside that of the first build."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-c", "from ptile.cli import main; main()", "exec", "main.cpp", "add_kernel.cpp"]


def execute(folder, edited=None):
    """Wall and processor seconds of the command, after a change to one file that no cache has seen."""
    if edited:
        with open(folder / edited, "a") as file:
            file.write(f"int edit{time.monotonic_ns()};\n")
    environment = os.environ | {"PTILE_CACHE_DIR": str(folder / "cache")}
    before, start = os.times(), time.perf_counter()
    subprocess.run(COMMAND, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


with tempfile.TemporaryDirectory() as name:
    folder = shutil.copytree(Path(__file__).parent.parent / "examples" / "host", Path(name, "host"))
    steps = {"nothing changed": None, "the kernel edited": "add_kernel.cpp", "the host edited": "main.cpp"}
    times = {"the first build": execute(folder)}
    times |= {step: min(execute(folder, file) for _ in range(3)) for step, file in steps.items()}
    for step, (wall, processor) in times.items():
        print(f"{step}: {wall:.2f} s ({processor:.2f} s of processor time)")
