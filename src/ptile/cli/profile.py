"""`ptile profile`."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import click

from ptile.cli import arguments, kernels, options
from ptile.progress import progress


@options.kernel_command(
    "ptile profile add.pto -o trace.html",
    "ptile profile add.pto --check -o trace.html",
    "ptile profile add.pto --json",
    "ptile profile gemm.py:gemm zeros:f32:256x256 zeros:f16:256x256 zeros:f16:256x256 --blocks 4 -o trace.json",
)
@options.kernel_and_arguments
@click.option("--output", "-o", type=options.PATH, help="A page (.html) or a Perfetto trace (.json).")
@click.option("--json", is_flag=True, help="Prints the profile as JSON.")
@click.option("--check", is_flag=True, help="Also checks the launch, and marks the findings on the page.")
@options.blocks
@options.for_loading
def profile(
    kernel: str,
    args: Sequence[str],
    output: Path | None,
    json: bool,
    check: bool,
    blocks: int,
    **loading: Any,
) -> None:
    """Estimate the cycles on the device, and show which pipes and lines they go to."""
    status = 0
    with redirect_stdout(sys.stderr if json else sys.stdout), progress("profiling"):
        found = kernels.find(kernel, **loading)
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
    raise SystemExit(status)
