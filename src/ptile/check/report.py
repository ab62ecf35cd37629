"""What the checker found, as objects, as text and as JSON."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ptile.check.accepting import comments_on
from ptile.errors import Kind, Location, PtileError, printable
from ptile.runtime.scheduler import CoreId

Severity = Literal["error", "warning"]
ACCEPTABLE = ("race", "block-race", "flag", "uninitialized", "clobber", "operand")
_LISTED = 5  # of the instructions that never ran, in the text


class Execution(NamedTuple):
    """One run of an instruction. `number` says how often that `core` had run it before, from the same line."""

    core: CoreId
    instruction: str
    number: int


class CitedLine(NamedTuple):
    """A line of source, and its part in a finding."""

    location: Location | None
    text: str = ""
    execution: Execution | None = None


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
    `causes` has the lines of a flag that was meant to prevent a race and does not.
    """

    kind: Kind
    message: str
    labels: list[CitedLine]
    fix: str
    notes: list[str] = field(default_factory=list)
    severity: Severity = "error"
    pipes: tuple[str, ...] = ()
    count: int = 1
    causes: list[CitedLine] = field(default_factory=list)
    cause: Hashable = field(default=None, repr=False)  # findings that share one are mended by one change
    is_fatal: bool = field(default=False, repr=False)  # the check could not go on

    @staticmethod
    def of(error: PtileError, *notes: str) -> Finding:
        labels = [CitedLine(error.location)]
        return Finding(error.kind, error.message, labels, error.fix, [*error.details, *notes], is_fatal=True)

    @property
    def can_be_accepted(self) -> bool:
        """Whether the check goes on past it, so that accepting it hides nothing else."""
        return self.kind in ACCEPTABLE and not self.is_fatal

    @property
    def is_accepted(self) -> bool:
        """Whether one of its lines has the comment `ptile: ignore[KIND]`."""
        return self.can_be_accepted and any(kind == self.kind for _, _, kind in comments_on(self.locations))

    @property
    def locations(self) -> list[Location]:
        """The lines of source that are involved. A race has the earlier access first."""
        return [label.location for label in self.labels if label.location]

    def worded(self) -> Finding:
        """With its names in the language of the file."""
        reword = self.locations[0].reword if self.locations else str
        labels, causes = (
            [line._replace(text=reword(line.text)) for line in each] for each in (self.labels, self.causes)
        )
        message, fix, *notes = map(reword, (self.message, self.fix, *self.notes))
        return replace(self, message=message, labels=labels, causes=causes, fix=fix, notes=notes)

    def body(self) -> list[str]:
        """The lines between the headline and the help."""
        lines = []
        for location, text, _ in self.labels + self.causes:
            lines += location.describe() if location else []
            lines += [f"      {text}"] if text else []
        repeats = [f"it happens {self.count} times; this is the first"] if self.count > 1 else []
        return lines + [f"  {note}" for note in self.notes + repeats]

    def __str__(self) -> str:
        fix = [f"help: {self.fix}"] if self.fix else []
        return printable([f"{self.severity}[{self.kind}]: {self.message}", *self.body(), *fix])

    def to_dict(self) -> dict[str, Any]:
        """The finding as plain data, as it appears in `Report.to_json`."""
        locations, causes = (
            [_as_dict(place) | {"label": text} for place, text, _ in lines if place]
            for lines in (self.labels, self.causes)
        )
        head = {"kind": self.kind, "severity": self.severity, "message": self.message, "count": self.count}
        return head | {
            "locations": locations,
            "causes": causes,
            "pipes": list(self.pipes),
            "notes": self.notes,
            "fix": self.fix,
        }


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each cause. It names the lines of the others."""
    kept: dict[Hashable, Finding] = {}
    for finding in findings:
        key = id(finding) if finding.cause is None else (finding.severity, finding.cause)
        if (first := kept.setdefault(key, finding)) is not finding:
            first.notes.append(f"for the same reason, {finding.message} ({', '.join(map(str, finding.locations))})")
    return list(kept.values())


class Report:
    """The result of `Kernel.check`. Print it to read it. Errors come before warnings.

    The verdict covers only what ran: `unreached` has the location of each instruction that never did. Unless
    `ordering_judged`, the flags that were checked are ptile's own, and a device may get others. If the compiled
    checker did not give the verdict, `observed_because` says why the slower observer did. `accepted` has the
    findings that a comment `ptile: ignore[KIND]` accepts; they are not among the `findings`.
    """

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.unreached: list[Location] = []
        self.ordering_judged = True
        self.observed_because: str | None = None
        worded = sorted(map(Finding.worded, findings), key=lambda finding: finding.severity != "error")
        self.accepted = [finding for finding in worded if finding.is_accepted]
        self.findings = _merged(finding for finding in worded if not finding.is_accepted)

    def warn_of_idle_comments(self, executed: Iterable[Location]) -> None:
        """Adds a warning for each `ptile: ignore` that accepts nothing on these lines, if the check came to its end."""
        if any(finding.is_fatal or finding.kind == "deadlock" for finding in self.findings):
            return
        used = {each for found in self.accepted for each in comments_on(found.locations) if each[2] == found.kind}
        for file, line, kind in sorted(set(comments_on(executed)) - used):
            message, fix = f"`ptile: ignore[{kind}]` accepts nothing, as this line has no such finding", "remove it"
            if kind not in ACCEPTABLE:
                message = f"`ptile: ignore{f'[{kind}]' * bool(kind)}` does not name a kind that can be accepted"
                fix = f"write `ptile: ignore[KIND]` with one of: {', '.join(ACCEPTABLE)}"
            labels = [CitedLine(Location(file, line))]
            self.findings.append(Finding("unused-ignore", message, labels, fix, severity="warning"))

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

    def raise_for_errors(self, strict: bool = False) -> None:
        """Raises a `PtileError` of the first error's kind, whose text holds every error. If `strict`, warnings
        count as errors.
        """
        if self.findings if strict else self.errors:
            raise CheckFailed(self, strict)

    def to_json(self) -> str:
        """The verdict, what it covers and every finding, as a JSON object."""
        import json  # every process loads this module, and few need that

        return json.dumps(self.to_dict(), indent=2)

    def to_dict(self) -> dict[str, Any]:
        """What `to_json` writes, as plain data."""
        verdict = {"ok": self.ok, "summary": self._summary(), "ordering_judged": self.ordering_judged}
        findings, unreached = [finding.to_dict() for finding in self.findings], list(map(_as_dict, self.unreached))
        accepted = [finding.to_dict() for finding in self.accepted]
        return verdict | {"findings": findings, "accepted": accepted, "unreached": unreached}

    def _summary(self) -> str:
        counts = {"error": len(self.errors), "warning": len(self.findings) - len(self.errors)}
        parts = [", ".join(f"{count or 'no'} {noun}{'s' * (count != 1)}" for noun, count in counts.items())]
        if self.accepted:
            parts.append(f"{len(self.accepted)} accepted")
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
    """The error that `Report.raise_for_errors` raises. Its text has every error of the report."""

    def __init__(self, report: Report, strict: bool = False) -> None:
        self._failures = report.findings if strict else report.errors
        first = self._failures[0]
        super().__init__(first.kind, first.message, first.fix, next(iter(first.locations), None))
        self.report, self._strict = report, strict

    def __str__(self) -> str:
        return str(Report(self._failures))

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckFailed, (self.report, self._strict)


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
            if self.stop_at_error and self.by_key[key].severity == "error" and not self.by_key[key].is_accepted:
                raise Enough
        elif occasion is None or occasion is not self._latest[key]:
            self.by_key[key].count += 1
        self._latest[key] = occasion

    def report(self) -> Report:
        return Report(self.by_key.values())
