"""The command line: arguments in, text out. Each command has a file of its own."""

import gc
import signal
from typing import Any

import click

from ptile.cli import check, demo, emit, execute, isa, profile, run
from ptile.cli.failure import for_terminal
from ptile.errors import PtileError


class Commands(click.Group):
    """The commands, listed in their own order with whole sentences. Ctrl-C ends one with the code 130."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(limit=200)) for name, each in self.commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)


@click.group(
    cls=Commands,
    commands=[demo.demo, run.run, check.check, profile.profile, emit.emit, execute.execute, isa.isa],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="ptile", message="ptile %(version)s", help="Prints the version.")
def app() -> None:
    """Run PTO tile kernels for Ascend NPUs on this CPU."""


def main() -> None:
    gc.freeze()  # what the imports made lives to the end, so the collector need not search it
    gc.set_threshold(50_000)  # and so does most of what a command makes
    try:
        app(prog_name="ptile")
    except PtileError as error:
        click.echo(str(for_terminal(error)), err=True)
        raise SystemExit(2) from None
    except MemoryError:
        click.echo(str(PtileError("limit", "the arrays do not fit in memory", "use smaller ones")), err=True)
        raise SystemExit(2) from None
