"""`ptile isa`."""

import textwrap
from typing import Annotated

import typer

from ptile.isa import manual


def isa(
    name: Annotated[str | None, typer.Argument(help="An instruction, such as tadd or TMRGSORT.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown; with no NAME, every entry.")] = False,
) -> None:
    """List the instructions, or describe one: operands, dtypes for each target, pipe, meaning and pitfalls."""
    if markdown:
        typer.echo(manual.reference() if name is None else manual.entry_text(manual.find(name)), nl=False)
    elif name is not None:
        _, _, *lines = manual.entry_text(manual.find(name)).splitlines()
        typer.echo("\n".join(line for line in lines if not line.startswith("```")))
    else:
        for title, entries in manual.families():
            typer.secho(title, bold=True)
            typer.echo(textwrap.indent(textwrap.fill(" ".join(map(manual.public_name, entries)), 100), "  "))
