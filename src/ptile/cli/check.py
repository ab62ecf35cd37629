"""`ptile check`."""

import io
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ptile.api.compiled import check_count
from ptile.api.kernel import Kernel
from ptile.api.loading import is_cpp
from ptile.check import Finding, Report
from ptile.cli import arguments, kernels, options, sizes
from ptile.cli.failure import for_terminal
from ptile.errors import PtileError
from ptile.progress import progress

if TYPE_CHECKING:
    from ptile.check.search.result import SearchResult

EXAMPLES = options.examples(
    "ptile check abs.cpp:vabs randn:f16:5000 output:f16:5000 5000 --blocks 8",
    "ptile check 'add.cpp:add<float, 64>' -I include -DROWS=16 output:f32:16x64 randn:f32:16x64",
    "ptile check k.cpp:add output:f32:N randn:f32:N N --for N=1..100000 --blocks 1..48",
    "ptile check add.pto",
    "ptile check add.pto --sync manual --json",
    "ptile check gemm.py:gemm zeros:f32:256x256 randn:f16:256x256 randn:f16:256x256 --blocks 4",
)

_SEARCH = "To search over sizes"
Ranges = Annotated[
    list[str] | None,
    typer.Option(
        "--for",
        metavar="NAME=RANGE",
        help="A size that ARGs use by name, such as N=1..1000, N=8..4096:8 or N=1,2,48.",
        rich_help_panel=_SEARCH,
    ),
]


def _search(
    kernel: Kernel,
    name: str,
    words: Sequence[str],
    ranges: Mapping[str, Sequence[int]],
    rest: Sequence[str],
    **how: Any,
) -> "SearchResult":
    """`rest` has the options that a command needs to check one of the launches again."""
    from ptile.api.search import search

    template = sizes.Template(words, [size for size in ranges if size != "blocks"])

    def make_args(blocks: int, **named: int) -> list[Any]:
        with redirect_stderr(io.StringIO()):  # the note on arrays that are made up would come for every size
            return arguments.parse(kernel, template(named | {"blocks": blocks}), ("check", name), blocks)

    def command(at: dict[str, int]) -> str:
        return shlex.join(["ptile", "check", name, *template(at), "--blocks", str(at["blocks"]), *rest])

    result = search(kernel, make_args, ranges, None, **how)
    result.command = command
    return result


def check(
    kernel: options.KernelName,
    args: options.Arguments = None,
    json: Annotated[bool, typer.Option("--json", help="Prints the findings as JSON.")] = False,
    target: options.Target = None,
    blocks: Annotated[str, typer.Option(metavar="COUNT|RANGE", help="How many blocks to run, or a range.")] = "1",
    ranges: Ranges = None,
    seed: Annotated[int, typer.Option(help="Of the search's random choices.", rich_help_panel=_SEARCH)] = 0,
    effort: Annotated[float, typer.Option(help="Scales the search's work.", rich_help_panel=_SEARCH)] = 1,
    sync: options.Sync = None,
    dialect: options.Dialect = None,
    include: options.Include = None,
    define: options.Define = None,
    core: options.Core = None,
) -> None:
    """Report what would go wrong on the device. Exits with 0 for no error, 1 for errors, and 2 for bad input."""
    is_loaded = False
    report: Report | SearchResult
    try:
        grid = sizes.parse_ranges(ranges or ()) | {"blocks": sizes.parse_range(blocks, "--blocks")}
        is_search, count = bool(ranges) or len(grid["blocks"]) > 1, grid["blocks"][0]
        check_count("blocks", count)
        with redirect_stdout(sys.stderr if json else sys.stdout):
            with progress("checking"):
                found = kernels.find(kernel, target, sync, include, define, core, dialect)
                is_loaded = True
                if not is_search:
                    given = arguments.parse(found, args, ("check", kernel), count)
                    report = found.check(*given, blocks=count, values=False)
            if is_search:
                chosen = {"target": target, "sync": sync, "dialect": dialect, "core": core}
                rest = [f"--{name}={value}" for name, value in chosen.items() if value]
                rest += [*(f"-I{folder}" for folder in include or ()), *(f"-D{macro}" for macro in define or ())]
                report = _search(found, kernel, args or (), grid, rest, seed=seed, effort=effort)
        status = int(not report.ok)
    except PtileError as error:
        report = Report([Finding.of(for_terminal(error))])
        is_unread = not is_loaded and is_cpp(kernels.split(kernel)[0])  # loading C++ only compiles it
        status = 2 if error.kind in ("syntax", "limit") or error.location is None or is_unread else 1
        if status == 2 and not json:
            raise
    print(report.to_json() if json else report)
    raise typer.Exit(status)
