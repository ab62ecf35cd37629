"""`ptile exec`."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

import click

from ptile.api.kernel import parse_sync
from ptile.check import Finding
from ptile.cli import options
from ptile.errors import PtileError, printable
from ptile.machine import targets
from ptile.progress import progress

_BINARIES = (".o", ".a", ".so", ".dylib")


class PassesOnArguments(click.Command):
    """A command that leaves the words after `--` unparsed, for the host program."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["passed"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command(
    "exec",
    cls=PassesOnArguments,
    epilog=options.examples(
        "ptile exec main.cpp add_kernel.cpp",
        "ptile exec main.cpp add_kernel.cpp -I include -D ROWS=16 --target a5 -- input.bin",
        "ptile exec add_test.cpp add_kernel.cpp -l gtest_main -l gtest -- '--gtest_filter=Add.*'",
    ),
)
@click.argument("files", nargs=-1, required=True, metavar="FILE... [-- ARG...]")
@click.option("--check/--no-check", default=True, help="--no-check only runs the kernels, at native speed.")
@click.option("--target", default="a2a3", metavar="a2a3|a5|generic", help="The device; a2a3 by default.")
@options.sync
@options.for_cpp
@click.option("-l", "libraries", multiple=True, metavar="NAME", help="For linking: a library.")
@click.option("-L", "folders", multiple=True, metavar="DIR", help="For linking: a folder of libraries.")
@click.pass_context
def execute(
    context: click.Context,
    files: Sequence[str],
    check: bool,
    target: str,
    sync: str | None,
    include: Sequence[str],
    define: Sequence[str],
    core: str | None,
    libraries: Sequence[str],
    folders: Sequence[str],
) -> None:
    """Build a host program and run it, checking each launch. Exits with its code, or 1 if that is 0 despite errors.

    A FILE is a source or an object file. ARGs go to the program.
    """
    from ptile.api.host_program import HostProgram, check_launch, run_launch
    from ptile.cpp.reader.clang import SourceFile
    from ptile.host.build import HostBuild, scratch_folder

    names = {os.path.abspath(name): name for name in files if not name.endswith(_BINARIES)}.values()
    sources = [SourceFile.read(name, include, define) for name in names]
    is_automatic = any(macro.partition("=")[0] == "__PTO_AUTO__" for macro in define)
    device = targets.parse(target)
    program = HostProgram(sources, device, parse_sync(sync or ("auto" if is_automatic else "manual")), core)
    session = program.session(check_launch if check else run_launch, check, _show)
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the folder is removed
    try:
        with scratch_folder() as scratch:
            with progress("building"):
                path = program.build(HostBuild(device, scratch, _say), _linked(files, folders, libraries))
            status = session.run(path, context.meta["passed"])
    except KeyboardInterrupt:
        status = -signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, earlier)
    if status < 0:
        _say("interrupted" if status == -signal.SIGINT else session.crash(-status))
    if status != -signal.SIGINT:
        count = session.launches.count
        launches = f"{count or 'no'} launch{'es' * (count != 1)}"
        _say(f"{launches} checked: {session.report._summary()}" if check else f"{launches} run, unchecked")
    raise SystemExit(128 - status if status < 0 else status or int(not session.report.ok))


def _linked(files: Sequence[str], folders: Sequence[str], libraries: Sequence[str]) -> list[str]:
    """The linker's arguments. A shared library is found again where it was at the link."""
    binaries = [os.path.abspath(name) for name in files if name.endswith(_BINARIES)]
    if missing := next((name for name in binaries if not os.path.isfile(name)), None):
        raise PtileError("operand", f"there is no file {missing}", "check the path")
    searched = [word for folder in map(os.path.abspath, folders) for word in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    return [*binaries, *searched, *(f"-l{name}" for name in libraries)]


def _say(text: str) -> None:
    click.echo(printable([f"ptile: {text}"]), err=True)


def _show(finding: Finding) -> None:
    click.echo(f"{finding}\n", err=True)
