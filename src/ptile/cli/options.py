"""The arguments and options that the commands on kernels share."""

from typing import Annotated

import typer

KERNEL_HELP = "file.cpp, file.pto or file.py, with :entry if it has several kernels."
ARGUMENT_HELP = (
    "A .npy or raw .bin file, a number, None, a list such as [3,5]:i32, or a generator such as randn:f16:64x128 (also "
    "rand, zeros, ones, arange; workspace and output start undefined). NAME=ARG gives one by name. A .pto kernel's "
    "arrays may be left out if its views give their sizes. In C++, {1,2} is a struct."
)
KernelName = Annotated[str, typer.Argument(metavar="KERNEL", help=KERNEL_HELP)]
Arguments = Annotated[list[str] | None, typer.Argument(metavar="ARG", help=ARGUMENT_HELP, show_default=False)]
Target = Annotated[str | None, typer.Option(metavar="a2a3|a5|generic", help="Overrides the kernel's own target.")]
Blocks = Annotated[int, typer.Option(min=1, help="How many blocks to run.")]
Sync = Annotated[
    str | None,
    typer.Option(metavar="manual|auto", help="manual: the kernel's flags are all there are. auto: add the missing."),
]

Dialect = Annotated[
    str | None,
    typer.Option(metavar="2026-04|2026-08", help="Of a .pto file. By default the newer, unless it shows its age."),
]

_CPP = "For C++"
Include = Annotated[
    list[str] | None, typer.Option("-I", metavar="DIR", help="A folder of headers.", rich_help_panel=_CPP)
]
Define = Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="A macro.", rich_help_panel=_CPP)]
Core = Annotated[
    str | None,
    typer.Option(metavar="vector|cube|mixed", help="By default, what the kernel's code shows.", rich_help_panel=_CPP),
]

TAKES_NUMBERS = {"ignore_unknown_options": True}
"""Context settings that let an ARG be negative. `arguments.parse` refuses real unknown options."""


def examples(*lines: str) -> str:
    """A command's epilog."""
    return "\n\n".join(("Examples:", *lines))
