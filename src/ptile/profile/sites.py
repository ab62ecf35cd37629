"""The lines of source that a profile's page refers to."""

import linecache
from typing import Any

from ptile.errors import Location

_CONTEXT = 12  # lines of source around those that the profile names


class Sites:
    """Numbers the instructions and tiles of the source, and collects the lines around them."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[Location | None, str], int] = {}

    def number(self, location: Location | None, name: str) -> int:
        return self._numbers.setdefault((location, name), len(self._numbers))

    def data(self) -> dict[str, Any]:
        """Each site has its own line and then those of its callers, each as a file's number and a line's."""
        chains = [list(location.chain()) if location else [] for location, _ in self._numbers]
        files: dict[str, dict[int, str]] = {}
        for file, line in dict.fromkeys((place.file, place.line) for chain in chains for place in chain):
            lines, shown = linecache.getlines(file), files.setdefault(file, {})
            for near in range(max(line - _CONTEXT, 1), min(line + _CONTEXT, len(lines)) + 1):
                shown[near] = lines[near - 1].rstrip()
        numbers = {file: number for number, file in enumerate(files)}
        return {
            "sites": [
                {"name": name, "chain": [[numbers[place.file], place.line] for place in chain]}
                for (_, name), chain in zip(self._numbers, chains)
            ],
            "files": [{"path": path, "lines": sorted(lines.items())} for path, lines in files.items()],
        }
