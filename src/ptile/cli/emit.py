"""`ptile emit`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import takewhile
from pathlib import Path
from typing import cast

import click

from ptile.api.compiled import Format
from ptile.api.kernel import Kernel
from ptile.api.pto_kernel import LoadedKernel
from ptile.cli import arguments, kernels, options
from ptile.errors import PtileError
from ptile.files import write_whole

_ARCHITECTURES = {"a2": "a2a3", "a3": "a2a3", "a2a3": "a2a3", "a5": "a5"}


def _agreed(own: str | None, theirs: str | None, names: str) -> str | None:
    if own and theirs and own != theirs:
        raise PtileError("operand", f"{names} disagree", "give only one of them")
    return own or theirs


def _check_level(kernel: Kernel, level: str | None) -> None:
    if level not in (None, "level1", "level2", "level3"):
        raise PtileError("operand", f"there is no level `{level}`", "use level1, level2 or level3")
    if level == "level3" and isinstance(kernel, LoadedKernel) and kernel._reading.unplaced:
        fix = "give it an `addr`, or leave out --pto-level to have it placed"
        raise PtileError(
            "operand", "at level 3 every tile has an address, and this has none", fix, kernel._reading.unplaced
        )


@options.kernel_command(
    "ptile emit add.pto --format cpp -o add.cpp",
    "ptile emit add.pto --pto-arch=a5 --pto-level=level3 --enable-insert-sync",
    "ptile emit scale.py:scale zeros:f16:1x1 zeros:f16:1x1 1.0 --format pto",
)
@options.kernel_and_arguments
@click.option("--format", metavar="cpp|pto|json", help="By default cpp, or FILE's type.")
@click.option("--output", "-o", type=options.PATH, metavar="FILE", help="Not standard output.")
@click.option("--blocks", type=options.COUNT, expose_value=False, help="No effect: the text is the same for any.")
@options.for_loading
@click.option("--pto-arch", metavar="a3|a5", help="As in PTOAS: --target.")
@click.option("--pto-level", metavar="level2|level3", help="As in PTOAS: level3 places no tile.")
@click.option("--enable-insert-sync", "insert_sync", is_flag=True, help="As in PTOAS: --sync auto.")
def emit(
    kernel: str,
    args: Sequence[str],
    format: str | None,
    output: Path | None,
    target: str | None,
    sync: str | None,
    dialect: str | None,
    include: Sequence[str],
    define: Sequence[str],
    core: str | None,
    pto_arch: str | None,
    pto_level: str | None,
    insert_sync: bool,
) -> None:
    """Write a kernel as PTO C++ or as .pto, with its addresses and flags. A Python kernel needs example ARGs."""
    if pto_arch and pto_arch.lower() not in _ARCHITECTURES:
        raise PtileError("operand", f"there is no architecture `{pto_arch}`", "use a3 or a5")
    target = _agreed(
        _ARCHITECTURES.get(target or "", target),
        pto_arch and _ARCHITECTURES[pto_arch.lower()],
        "--target and --pto-arch",
    )
    sync = _agreed(sync, "auto" if insert_sync else None, "--sync and --enable-insert-sync")
    with redirect_stdout(sys.stderr):
        found = kernels.find(kernel, target, sync, include, define, core, dialect)
        _check_level(found, pto_level)
        format = format or (output.suffix[1:] if output and output.suffix in (".pto", ".json") else "cpp")
        text = found.emit(cast(Format, format), *(arguments.parse(found, args, ("emit", kernel)) if args else ()))
    if format == "pto":
        for line in takewhile(lambda line: line.startswith("// "), text.splitlines()):
            print(f"note: {line.removeprefix('// ')}", file=sys.stderr)
    if output is None or str(output) == "-":
        sys.stdout.write(text)
    else:
        arguments.protect_inputs([output], kernel, args)
        write_whole(output, text.encode())
