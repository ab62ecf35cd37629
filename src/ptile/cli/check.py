"""`ptile check`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from ptile.check import Finding, Report
from ptile.cli import arguments, kernels, options
from ptile.cli.failure import for_terminal
from ptile.cli.progress import progress
from ptile.errors import PtileError

EXAMPLES = options.examples(
    "ptile check add.pto",
    "ptile check add.pto --sync manual --json",
    "ptile check gemm.py:gemm zeros:f32:256x256 randn:f16:256x256 randn:f16:256x256 --blocks 4",
)


def check(
    kernel: options.KernelName,
    args: options.Arguments = None,
    json: Annotated[bool, typer.Option("--json", help="Prints the findings as JSON.")] = False,
    target: options.Target = None,
    blocks: options.Blocks = 1,
    sync: options.Sync = None,
) -> None:
    """Report what would go wrong on the device. Exits with 0 for no error, 1 for errors, and 2 for bad input."""
    try:
        with progress("checking"), redirect_stdout(sys.stderr if json else sys.stdout):
            found = kernels.find(kernel, target, sync)
            report = found.check(*arguments.parse(found, args, ("check", kernel), blocks), blocks=blocks, values=False)
        status = int(not report.ok)
    except PtileError as error:
        report = Report([Finding.of(for_terminal(error))])
        status = 2 if error.kind in ("syntax", "limit") or error.location is None else 1
        if status == 2 and not json:
            raise
    print(report.to_json() if json else report)
    raise typer.Exit(status)
