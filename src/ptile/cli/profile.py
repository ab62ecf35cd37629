"""`ptile profile`."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ptile.cli import arguments, kernels, options
from ptile.progress import progress

EXAMPLES = options.examples(
    "ptile profile add.pto -o trace.html",
    "ptile profile add.pto --check -o trace.html",
    "ptile profile add.pto --json",
    "ptile profile gemm.py:gemm zeros:f32:256x256 zeros:f16:256x256 zeros:f16:256x256 --blocks 4 -o trace.json",
)


def profile(
    kernel: options.KernelName,
    args: options.Arguments = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A page (.html) or a Perfetto trace (.json).")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Prints the profile as JSON.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Also checks the launch, and marks the findings on the page.")
    ] = False,
    target: options.Target = None,
    blocks: options.Blocks = 1,
    sync: options.Sync = None,
    dialect: options.Dialect = None,
    include: options.Include = None,
    define: options.Define = None,
    core: options.Core = None,
) -> None:
    """Estimate the cycles on the device, and show which pipes and lines they go to."""
    status = 0
    with redirect_stdout(sys.stderr if json else sys.stdout), progress("profiling"):
        found = kernels.find(kernel, target, sync, include, define, core, dialect)
        arguments.protect_inputs([output] if output else [], kernel, args)
        result = found.profile(*arguments.parse(found, args, ("profile", kernel), blocks), blocks=blocks)
        if check:
            with redirect_stderr(io.StringIO()):  # the note on arrays that are made up has been printed once
                fresh = arguments.parse(found, args, ("profile", kernel), blocks)
            report = found.check(*fresh, blocks=blocks, values=False)
            result, status = result.with_findings(report), int(not report.ok)
        if output:
            result.save(output)
    print(result.to_json() if json else result)
    raise typer.Exit(status)
