"""The command line: arguments in, text out. Each command has a file of its own."""

import gc
from typing import Annotated

import typer

from ptile.cli import check, emit, execute, profile, run
from ptile.cli.demo import demo
from ptile.cli.failure import for_terminal
from ptile.cli.isa import isa
from ptile.cli.options import TAKES_NUMBERS
from ptile.errors import PtileError

_HELP = {"help_option_names": ["-h", "--help"]}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, context_settings=_HELP)
app.command()(demo)
app.command(context_settings=TAKES_NUMBERS, epilog=run.EXAMPLES)(run.run)
app.command(context_settings=TAKES_NUMBERS, epilog=check.EXAMPLES)(check.check)
app.command(context_settings=TAKES_NUMBERS, epilog=profile.EXAMPLES)(profile.profile)
app.command(context_settings=TAKES_NUMBERS, epilog=emit.EXAMPLES)(emit.emit)
app.command("exec", cls=execute.PassesOnArguments, epilog=execute.EXAMPLES)(execute.execute)
app.command()(isa)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        typer.echo(f"ptile {version('ptile')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Prints the version.")] = False,
) -> None:
    """Run PTO tile kernels for Ascend NPUs on this CPU."""


def main() -> None:
    gc.freeze()  # what the imports made lives to the end, so the collector need not search it
    gc.set_threshold(50_000)  # and so does most of what a command makes
    try:
        app(prog_name="ptile")
    except PtileError as error:
        typer.echo(str(for_terminal(error)), err=True)
        raise SystemExit(2) from None
    except MemoryError:
        typer.echo(str(PtileError("limit", "the arrays do not fit in memory", "use smaller ones")), err=True)
        raise SystemExit(2) from None
