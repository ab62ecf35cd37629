"""`ptile profile`."""

from pathlib import Path
from typing import Annotated

import typer

from ptile.cli import arguments, kernels, options
from ptile.progress import progress

EXAMPLES = options.examples(
    "ptile profile add.pto -o trace.html",
    "ptile profile gemm.py:gemm zeros:f32:256x256 zeros:f16:256x256 zeros:f16:256x256 --blocks 4 -o trace.json",
)


def profile(
    kernel: options.KernelName,
    args: options.Arguments = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A page (.html) or a Perfetto trace (.json).")
    ] = None,
    target: options.Target = None,
    blocks: options.Blocks = 1,
    sync: options.Sync = None,
    dialect: options.Dialect = None,
    include: options.Include = None,
    define: options.Define = None,
    core: options.Core = None,
) -> None:
    """Estimate the cycles on the device, and show which pipes and lines they go to."""
    with progress("profiling"):
        found = kernels.find(kernel, target, sync, include, define, core, dialect)
        arguments.protect_inputs([output] if output else [], kernel, args)
        result = found.profile(*arguments.parse(found, args, ("profile", kernel), blocks), blocks=blocks)
        if output:
            result.save(output)
    print(result)
