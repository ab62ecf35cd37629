"""`ptile isa`."""

import textwrap

import click

from ptile.isa import manual


@click.command()
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print Markdown; with no NAME, every entry.")
def isa(name: str | None, markdown: bool) -> None:
    """List the instructions, or describe one: operands, dtypes for each target, pipe, meaning and pitfalls.

    NAME is an instruction, such as tadd or TMRGSORT.
    """
    if markdown:
        click.echo(manual.reference() if name is None else manual.entry_text(manual.find(name)), nl=False)
    elif name is not None:
        _, _, *lines = manual.entry_text(manual.find(name)).splitlines()
        click.echo("\n".join(line for line in lines if not line.startswith("```")))
    else:
        for title, entries in manual.families():
            click.secho(title, bold=True)
            click.echo(textwrap.indent(textwrap.fill(" ".join(map(manual.public_name, entries)), 100), "  "))
