"""`ptile check`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from ptile.api.loading import is_cpp
from ptile.check import Finding, Report
from ptile.cli import arguments, kernels, options
from ptile.cli.failure import for_terminal
from ptile.cli.progress import progress
from ptile.errors import PtileError

EXAMPLES = options.examples(
    "ptile check abs.cpp:vabs randn:f16:5000 output:f16:5000 5000 --blocks 8",
    "ptile check 'add.cpp:add<float, 64>' -I include -DROWS=16 output:f32:16x64 randn:f32:16x64",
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
    dialect: options.Dialect = None,
    include: options.Include = None,
    define: options.Define = None,
    core: options.Core = None,
) -> None:
    """Report what would go wrong on the device. Exits with 0 for no error, 1 for errors, and 2 for bad input."""
    is_loaded = False
    try:
        with progress("checking"), redirect_stdout(sys.stderr if json else sys.stdout):
            found = kernels.find(kernel, target, sync, include, define, core, dialect)
            is_loaded = True
            report = found.check(*arguments.parse(found, args, ("check", kernel), blocks), blocks=blocks, values=False)
        status = int(not report.ok)
    except PtileError as error:
        report = Report([Finding.of(for_terminal(error))])
        is_unread = not is_loaded and is_cpp(kernels.split(kernel)[0])  # loading C++ only compiles it
        status = 2 if error.kind in ("syntax", "limit") or error.location is None or is_unread else 1
        if status == 2 and not json:
            raise
    print(report.to_json() if json else report)
    raise typer.Exit(status)
