"""What a search found."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ptile.check.report import Finding, Report
from ptile.errors import Location, printable


class SizedFinding(NamedTuple):
    """One fault, as the checker reports it at the smallest sizes that were found to show it."""

    sizes: dict[str, int]
    finding: Finding


def spelled(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


@dataclass(repr=False)
class SearchResult:
    """The result of `Kernel.search`. Print it to read it.

    `faults` has each finding with its own sizes: errors first, and the smallest first. `launches` counts the sizes that
    were checked, of the `candidates` that the ranges hold, and `largest` is the longest of those launches. `refused`
    counts the sizes that an assertion turned down. `unreached` has the instructions that no launch ran.
    """

    faults: list[SizedFinding]
    launches: int
    candidates: int
    refused: int
    largest: dict[str, int]
    unreached: list[Location] = field(default_factory=list)
    ordering_judged: bool = True
    command: Callable[[dict[str, int]], str] | None = field(default=None, compare=False)  # that repeats one launch

    @property
    def findings(self) -> list[Finding]:
        """Each distinct finding once, in the order of `faults`."""
        return [fault.finding for fault in self.faults]

    @property
    def ok(self) -> bool:
        """Whether no launch had an error. It is no proof that the other sizes have none."""
        return self.sizes is None

    @property
    def sizes(self) -> dict[str, int] | None:
        """The smallest sizes that were found to fail, or None."""
        return next((sizes for sizes, finding in self.faults if finding.severity == "error"), None)

    def __bool__(self) -> bool:
        return self.ok

    def raise_for_errors(self) -> None:
        """Raises a `PtileError` whose text holds every error, each with its sizes."""
        self._report().raise_for_errors()

    def _report(self) -> Report:
        report = Report([])
        for sizes, finding in self.faults:
            notes = [f"the smallest sizes found: {spelled(sizes)}"]
            notes += [f"to repeat it: {self.command(sizes)}"] if self.command else []
            report.findings.append(replace(finding, notes=finding.notes + notes))
        report.unreached, report.ordering_judged = self.unreached, self.ordering_judged
        return report

    def _extent(self) -> str:
        text = f"checked {self.launches:,} of {self.candidates:,} possible launches"
        text += f", the longest at {spelled(self.largest)}"
        text += f"; assertions refused {self.refused:,} others" * bool(self.refused)
        return text + "; the rest may still fail" * (self.launches + self.refused < self.candidates)

    def to_json(self) -> str:
        """What `Report.to_json` gives, with the sizes of each finding and what the search covered."""
        whole = json.loads(self._report().to_json())
        for entry, (sizes, _) in zip(whole["findings"], self.faults):
            entry |= {"sizes": sizes} | ({"command": self.command(sizes)} if self.command else {})
        counts = {name: getattr(self, name) for name in ("sizes", "launches", "candidates", "refused", "largest")}
        return json.dumps(whole | counts, indent=2)

    def __repr__(self) -> str:
        return f"{self._report()}\n{printable([self._extent()])}"
