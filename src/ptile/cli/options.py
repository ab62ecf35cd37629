"""The arguments and options that the commands on kernels share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])
PATH, COUNT = click.Path(path_type=Path), click.IntRange(min=1)

_WORDS = """KERNEL is file.cpp, file.pto or file.py, with :entry if it has several kernels.

ARG is a .npy or raw .bin file, a number, None, a list such as [3,5]:i32, or a generator such as randn:f16:64x128 (also
rand, zeros, ones, arange; workspace and output start undefined). NAME=ARG gives one by name. A .pto kernel's arrays may
be left out if its views give their sizes. In C++, {1,2} is a struct."""


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


kernel_and_arguments = _together(click.argument("kernel"), click.argument("args", nargs=-1, metavar="[ARG]..."))
blocks = click.option("--blocks", type=COUNT, default=1, help="How many blocks to run; 1 by default.")
sync = click.option(
    "--sync", metavar="manual|auto", help="manual: the kernel's flags are all there are. auto: add the missing."
)
for_cpp = _together(
    click.option("-I", "include", multiple=True, metavar="DIR", help="For C++: a folder of headers."),
    click.option("-D", "define", multiple=True, metavar="NAME[=VALUE]", help="For C++: a macro."),
    click.option("--core", metavar="vector|cube|mixed", help="For C++. By default, what the kernel's code shows."),
)
for_loading = _together(
    click.option("--target", metavar="a2a3|a5|generic", help="Overrides the kernel's own target."),
    sync,
    click.option(
        "--dialect", metavar="2026-04|2026-08", help="Of a .pto file. By default the newer, unless it shows its age."
    ),
    for_cpp,
)


def examples(*lines: str) -> str:
    """A command's epilog. The backspace tells click not to wrap the lines."""
    return "\n  ".join(("\b\nExamples:", *lines))


def kernel_command(*lines: str) -> Callable[[Callable[..., None]], click.Command]:
    """Declares a command that takes a KERNEL and ARGs, and gives these lines as examples.

    It lets unknown options pass, so that an ARG may be negative. `arguments.parse` refuses those that are no number.
    """
    return click.command(context_settings={"ignore_unknown_options": True}, epilog=f"{_WORDS}\n\n{examples(*lines)}")
