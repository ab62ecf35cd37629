"""The command line: arguments in, text out. Each command has a file of its own."""

import typer

from ptile.cli.demo import demo
from ptile.cli.isa import isa
from ptile.errors import PtileError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(isa)


@app.callback()
def _about() -> None:
    """Run PTO tile kernels for Ascend NPUs on this CPU."""


def main() -> None:
    try:
        app()
    except PtileError as error:
        typer.echo(str(error), err=True)
        raise SystemExit(2) from None
