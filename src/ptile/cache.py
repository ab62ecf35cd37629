"""Compiled code on disk. A file is whole or absent, and one that is damaged is compiled again."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from ptile.files import replace_file

MAX_BYTES = 256 << 20
_TRIM_EVERY = 64  # about one store in this many looks at the size of the folder
_DIGEST = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("PTILE_CACHE_DIR") or platformdirs.user_cache_dir("ptile"))


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def fetch(key: str) -> bytes | None:
    try:
        stored = (folder() / f"{key}.ptobj").read_bytes()
    except OSError:
        return None
    return stored[_DIGEST:] if stored[:_DIGEST] == _checksum(key, stored[_DIGEST:]) else None


def store(key: str, code: bytes) -> None:
    """A folder that cannot be written costs only time."""
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(folder() / f"{key}.ptobj", _checksum(key, code) + code)
        if int(key, 16) % _TRIM_EVERY == 0:
            trim(MAX_BYTES)


def trim(limit: int) -> None:
    """Removes the oldest entries until the rest fit."""
    entries = sorted(((path.stat(), path) for path in folder().glob("*.ptobj")), key=lambda entry: -entry[0].st_mtime)
    for status, path in entries:
        limit -= status.st_size
        if limit < 0:
            path.unlink(missing_ok=True)
