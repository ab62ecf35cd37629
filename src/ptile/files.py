"""Writes the files that users ask for."""

import os
import secrets
from pathlib import Path

from ptile.errors import PtileError, call_site


def write_whole(path: Path, data: bytes) -> None:
    """The file is replaced at once, or left as it was."""
    partial = path.parent / f".ptile-{secrets.token_hex(4)}.partial"
    try:
        try:
            partial.write_bytes(data)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        fix = "choose a file in a folder that exists and is writable"
        raise PtileError("operand", f"{path} cannot be written: {error.strerror}", fix, call_site()) from None
