"""Comments that accept a finding where it stands: `ptile: ignore[race]`, in Python, C++ or `.pto`."""

import linecache
import re
from collections.abc import Iterable, Iterator

from ptile.errors import Location

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_OPENER = re.compile(rf"{_STRING}|(#|//|/\*)")
_DIRECTIVE = re.compile(r"\bptile:\s*ignore\b(?:\s*\[([^\]]*)\])?")

AcceptingComment = tuple[str, int, str]  # its file, its line, and one kind that it names; "" if it names none


def _kinds(line: str) -> list[str]:
    if "ptile:" not in line:
        return []
    comment = next((line[found.start() :] for found in _OPENER.finditer(line) if found[1]), "")
    return [kind.strip() for found in _DIRECTIVE.finditer(comment) for kind in (found[1] or "").split(",")]


def comments_on(locations: Iterable[Location]) -> Iterator[AcceptingComment]:
    """Those on these lines, and on the lines that called them."""
    for file, line in dict.fromkeys((place.file, place.line) for location in locations for place in location.chain()):
        for kind in _kinds(linecache.getline(file, line)):
            yield file, line, kind
