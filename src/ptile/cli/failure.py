"""Errors, as the command line shows them."""

import os

import click

from ptile.errors import PtileError


def for_terminal(error: PtileError) -> PtileError:
    """A bad argument is blamed on the line of Python that passed it, which here is the command-line library's."""
    if error.location and error.location.file.startswith(os.path.dirname(click.__file__) + os.sep):
        error.location = None
    return error
