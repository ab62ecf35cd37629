"""Writes files whole: a reader sees the old contents or the new, and never a part."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from ptile.errors import PtileError, call_site

_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/")  # names for a file that some process has open


def replace_file(path: Path, data: bytes, like: os.stat_result | None = None) -> None:
    """Writes a new file beside `path`, and renames it. It gets the mode and the owner of `like`."""
    partial = path.parent / f".ptile-{os.urandom(8).hex()}.partial"
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if like else 0o666)) as file:
            file.write(data)
        if like:
            if hasattr(os, "chown"):
                os.chown(partial, like.st_uid, like.st_gid)
            os.chmod(partial, stat.S_IMODE(like.st_mode))
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _overwrite(path: Path, data: bytes) -> None:
    """Writes into the file itself. The space is reserved first, so that a full disk leaves the old contents."""
    with open(path, "r+b") as file:
        if data and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, len(data))
        file.write(data)
        file.truncate()


def _write(path: Path, data: bytes) -> None:
    target = Path(os.path.realpath(path))
    try:
        old = path.stat()
    except FileNotFoundError:
        return replace_file(target, data)
    if not stat.S_ISREG(old.st_mode) or os.path.abspath(path).startswith(_DESCRIPTORS):
        with open(path, "ab") as stream:
            stream.write(data)
        return None
    if old.st_nlink == 1 and os.access(target, os.W_OK):
        with suppress(PermissionError):  # the folder is read-only, or the file is someone else's
            return replace_file(target, data, old)
    return _overwrite(target, data)


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file that the user has named, as a compiler's `-o` does.

    Links are followed, a pipe or a device is written into, and a file that exists keeps its mode and its owner.
    """
    try:
        _write(path, data)
    except OSError as error:
        fix = "choose a file in a folder that exists and is writable"
        raise PtileError("operand", f"{path} cannot be written: {error.strerror}", fix, call_site()) from None
