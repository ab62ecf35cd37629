"""What the checker found, as objects, as text and as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ptile.errors import Kind, Location, PtileError, printable

Severity = Literal["error", "warning"]
_LISTED = 5  # of the instructions that never ran, in the text


class CitedLine(NamedTuple):
    """A line of source, and its part in a finding."""

    location: Location | None
    text: str = ""


def _as_dict(location: Location) -> dict[str, Any]:
    own, *callers = (
        {"file": at.file, "line": at.line, "column": at.column, "function": at.function, "source": at.text}
        for at in location.chain()
    )
    return {**own, "callers": callers}


@dataclass
class Finding:
    """One fault that the checker found.

    `kind` is its class of fault, and `severity` is `"error"` or `"warning"`. `message` describes its first occurrence,
    `count` says how often it occurred, and `fix` suggests a change. `pipes` names the pipes that are involved.
    """

    kind: Kind
    message: str
    labels: list[CitedLine]
    fix: str
    notes: list[str] = field(default_factory=list)
    severity: Severity = "error"
    pipes: tuple[str, ...] = ()
    count: int = 1

    @staticmethod
    def of(error: PtileError, *notes: str) -> Finding:
        return Finding(error.kind, error.message, [CitedLine(error.location)], error.fix, [*error.details, *notes])

    @property
    def locations(self) -> list[Location]:
        """The lines of source that are involved. A race has the earlier access first."""
        return [label.location for label in self.labels if label.location]

    def worded(self) -> Finding:
        """With its names in the language of the file."""
        reword = self.locations[0].reword if self.locations else str
        labels, notes = [CitedLine(place, reword(text)) for place, text in self.labels], list(map(reword, self.notes))
        return replace(self, message=reword(self.message), labels=labels, fix=reword(self.fix), notes=notes)

    def body(self) -> list[str]:
        """The lines between the headline and the help."""
        lines = []
        for location, text in self.labels:
            lines += location.describe() if location else []
            lines += [f"      {text}"] if text else []
        repeats = [f"it happens {self.count} times; this is the first"] if self.count > 1 else []
        return lines + [f"  {note}" for note in self.notes + repeats]

    def __str__(self) -> str:
        fix = [f"help: {self.fix}"] if self.fix else []
        return printable([f"{self.severity}[{self.kind}]: {self.message}", *self.body(), *fix])

    def to_dict(self) -> dict[str, Any]:
        """The finding as plain data, as it appears in `Report.to_json`."""
        locations = [_as_dict(location) | {"label": text} for location, text in self.labels if location]
        head = {"kind": self.kind, "severity": self.severity, "message": self.message, "count": self.count}
        return head | {"locations": locations, "pipes": list(self.pipes), "notes": self.notes, "fix": self.fix}


class Report:
    """The result of `Kernel.check`. Print it to read it. Errors come before warnings.

    The verdict covers only what ran: `unreached` has the location of each instruction that never did. Unless
    `ordering_judged`, the flags that were checked are ptile's own, and a device may get others. If the compiled
    checker did not give the verdict, `observed_because` says why the slower observer did.
    """

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.unreached: list[Location] = []
        self.ordering_judged = True
        self.observed_because: str | None = None
        self.findings = sorted(map(Finding.worded, findings), key=lambda finding: finding.severity != "error")

    @property
    def errors(self) -> list[Finding]:
        """The findings that are errors."""
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not self.errors

    def __bool__(self) -> bool:
        """So that `assert kernel.check(...)` cannot pass by mistake."""
        return self.ok

    def raise_for_errors(self) -> None:
        """Raises a `PtileError` of the first error's kind, whose text holds every error."""
        if self.errors:
            raise CheckFailed(self)

    def to_json(self) -> str:
        """The verdict, what it covers and every finding, as a JSON object."""
        verdict = {"ok": self.ok, "summary": self._summary(), "ordering_judged": self.ordering_judged}
        findings, unreached = [finding.to_dict() for finding in self.findings], list(map(_as_dict, self.unreached))
        return json.dumps(verdict | {"findings": findings, "unreached": unreached}, indent=2)

    def _summary(self) -> str:
        counts = {"error": len(self.errors), "warning": len(self.findings) - len(self.errors)}
        parts = [", ".join(f"{count or 'no'} {noun}{'s' * (count != 1)}" for noun, count in counts.items())]
        if self.unreached:
            parts.append(f"{len(self.unreached)} instruction{'s' * (len(self.unreached) > 1)} never ran")
        if not self.ordering_judged:
            parts.append("ordering was not judged, as ptile inserted the flags")
        return "; ".join(parts)

    def __str__(self) -> str:
        skipped = [line for location in self.unreached[:_LISTED] for line in location.describe()]
        if len(self.unreached) > _LISTED:
            skipped.append(f"  and {len(self.unreached) - _LISTED} more")
        notes = [printable(["note: with these arguments, the check did not reach", *skipped])] if skipped else []
        return "\n\n".join([*map(str, self.findings), *notes, self._summary()])

    __repr__ = __str__  # what pytest and a notebook show


class CheckFailed(PtileError):
    def __init__(self, report: Report) -> None:
        first = report.errors[0]
        super().__init__(first.kind, first.message, first.fix, next(iter(first.locations), None))
        self.report = report

    def __str__(self) -> str:
        return str(Report(self.report.errors))

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckFailed, (self.report,)


class Enough(Exception):
    """The check has found the one error that was asked for."""


class Findings:
    """Collects findings. A fault that recurs is counted, and worded only once."""

    def __init__(self, stop_at_error: bool = False) -> None:
        self.stop_at_error = stop_at_error
        self.by_key: dict[Hashable, Finding] = {}
        self._latest: dict[Hashable, object] = {}

    def add(self, key: Hashable, describe: Callable[[], Finding], occasion: object = None) -> None:
        """Repeats on one `occasion`, such as for several operands of one instruction, count once."""
        if key not in self.by_key:
            self.by_key[key] = describe()
            if self.stop_at_error and self.by_key[key].severity == "error":
                raise Enough
        elif occasion is None or occasion is not self._latest[key]:
            self.by_key[key].count += 1
        self._latest[key] = occasion

    def report(self) -> Report:
        return Report(self.by_key.values())
