"""The command line: arguments in, text out. Each command has a file of its own."""

import typer

from ptile.cli import check, emit, execute, profile, run
from ptile.cli.demo import demo
from ptile.cli.failure import for_terminal
from ptile.cli.isa import isa
from ptile.cli.options import TAKES_NUMBERS
from ptile.errors import PtileError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo)
app.command(context_settings=TAKES_NUMBERS, epilog=run.EXAMPLES)(run.run)
app.command(context_settings=TAKES_NUMBERS, epilog=check.EXAMPLES)(check.check)
app.command(context_settings=TAKES_NUMBERS, epilog=profile.EXAMPLES)(profile.profile)
app.command(context_settings=TAKES_NUMBERS, epilog=emit.EXAMPLES)(emit.emit)
app.command("exec", cls=execute.PassesOnArguments, epilog=execute.EXAMPLES)(execute.execute)
app.command()(isa)


@app.callback()
def _about() -> None:
    """Run PTO tile kernels for Ascend NPUs on this CPU."""


def main() -> None:
    try:
        app()
    except PtileError as error:
        typer.echo(str(for_terminal(error)), err=True)
        raise SystemExit(2) from None
    except MemoryError:
        typer.echo(str(PtileError("limit", "the arrays do not fit in memory", "use smaller ones")), err=True)
        raise SystemExit(2) from None
