"""What a search found."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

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
    counts the sizes that an assertion turned down. `unreached` has the instructions that no launch ran. `accepted`
    has the findings that comments accept, and `idle_comments` a warning for each comment that no launch needed.
    """

    faults: list[SizedFinding]
    launches: int
    candidates: int
    refused: int
    largest: dict[str, int]
    unreached: list[Location] = field(default_factory=list)
    ordering_judged: bool = True
    accepted: list[Finding] = field(default_factory=list)
    idle_comments: list[Finding] = field(default_factory=list)
    command: Callable[[dict[str, int]], str] | None = field(default=None, compare=False)  # that repeats one launch

    @property
    def findings(self) -> list[Finding]:
        """Each distinct finding once, in the order of `faults`."""
        return [fault.finding for fault in self.faults] + self.idle_comments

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

    def raise_for_errors(self, strict: bool = False) -> None:
        """Raises a `PtileError` whose text holds every error, each with its sizes. `strict` adds warnings."""
        self._report().raise_for_errors(strict)

    def _report(self) -> Report:
        report = Report([])
        for sizes, finding in self.faults:
            notes = [f"the smallest sizes found: {spelled(sizes)}"]
            notes += [f"to repeat it: {self.command(sizes)}"] if self.command else []
            report.findings.append(replace(finding, notes=finding.notes + notes))
        report.findings += self.idle_comments
        report.accepted = self.accepted
        report.unreached, report.ordering_judged = self.unreached, self.ordering_judged
        return report

    def _extent(self) -> str:
        text = f"checked {self.launches:,} of {self.candidates:,} possible launches"
        text += f", the longest at {spelled(self.largest)}"
        text += f"; assertions refused {self.refused:,} others" * bool(self.refused)
        return text + "; the rest may still fail" * (self.launches + self.refused < self.candidates)

    def to_json(self) -> str:
        """What `Report.to_json` gives, with the sizes of each finding and what the search covered."""
        return json.dumps(self.to_dict(), indent=2)

    def to_dict(self) -> dict[str, Any]:
        """What `to_json` writes, as plain data."""
        whole = self._report().to_dict()
        for entry, (sizes, _) in zip(whole["findings"], self.faults):
            entry |= {"sizes": sizes} | ({"command": self.command(sizes)} if self.command else {})
        counts = {name: getattr(self, name) for name in ("sizes", "launches", "candidates", "refused", "largest")}
        return whole | counts

    def __repr__(self) -> str:
        return f"{self._report()}\n{printable([self._extent()])}"
