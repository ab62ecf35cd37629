"""Findings in SARIF 2.1.0, the format from which code hosts annotate a pull request."""

import json
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ptile.cli import kernels
from ptile.cli.jobs import BAD_INPUT, CheckOutcome

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_RULES = {
    "race": "Two accesses on one core may happen in either order.",
    "block-race": "Two cores may access the same bytes in either order.",
    "deadlock": "A wait never ends.",
    "flag": "A flag or a buffer token is misused.",
    "out-of-bounds": "An access leaves its array or tile.",
    "uninitialized": "Undefined bytes reach global memory, an index or a branch.",
    "clobber": "A tile is read after another tile replaced its bytes.",
    "capacity": "Tiles do not fit their buffer.",
    "alignment": "An address or a size is not aligned.",
    "operand": "The device would not do this as written.",
    "syntax": "The input cannot be read.",
    "limit": "A limit of ptile is exceeded.",
    "unused-ignore": "A comment accepts no finding.",
}


def _text(text: str) -> str:
    """SARIF takes square brackets for a link."""
    return re.sub(r"[][\\]", r"\\\g<0>", text)


def _location(place: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A file under the working folder is relative to it, as a code host expects."""
    path, root = (folder / place["file"]).resolve(), Path.cwd().resolve()
    is_inside = path.is_relative_to(root)
    uri = quote(bytes(path.relative_to(root)).replace(b"\\", b"/")) if is_inside else path.as_uri()
    artifact = {"uri": uri} | ({"uriBaseId": "%SRCROOT%"} if is_inside else {})
    region = {"startLine": max(place["line"], 1)} | ({"startColumn": place["column"]} if place.get("column") else {})
    label = {"message": {"text": _text(place["label"])}} if place.get("label") else {}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}} | label


def _result(finding: dict[str, Any], outcome: CheckOutcome) -> dict[str, Any]:
    """A race stands at its later access. The message links to every line, since a code host shows only those."""
    job = outcome.job
    places = finding["locations"] or [{"file": str(kernels.split(job.kernel)[0]), "line": 1}]
    main = places[-1 if finding["kind"] in ("race", "block-race", "clobber") else 0]
    related = [
        each
        for place in (*places, *finding["causes"])
        for each in (place, *(caller | {"label": "called from here"} for caller in place.get("callers", ())))
    ]
    related = related if len(related) > 1 else []
    names = (f"{_text(Path(at['file']).name)}:{at['line']}" for at in related)
    links = (f"[{name}]({k}) {_text(at['label'])}" for k, (name, at) in enumerate(zip(names, related), 1))
    notes = [*finding["notes"], *[f"help: {finding['fix']}"] * bool(finding["fix"])]
    return {
        "ruleId": finding["kind"],
        "level": "error" if job.strict else finding["severity"],
        "message": {"text": "\n".join([_text(finding["message"]), *links, *map(_text, notes)])},
        "locations": [_location(main, job.folder)],
        "relatedLocations": [{"id": k} | _location(at, job.folder) for k, at in enumerate(related, 1)],
        "occurrenceCount": finding["count"],
    }


def _results(outcome: CheckOutcome) -> Iterator[dict[str, Any]]:
    yield from (_result(finding, outcome) for finding in outcome.data["findings"])
    for finding in outcome.data["accepted"]:
        yield _result(finding, outcome) | {"level": "note", "suppressions": [{"kind": "inSource"}]}


def write(outcomes: Sequence[CheckOutcome]) -> str:
    """A finding that several jobs share, as two targets often do, is listed once."""
    results = {json.dumps(result): result for outcome in outcomes for result in _results(outcome)}
    rules = [{"id": kind, "shortDescription": {"text": text}} for kind, text in _RULES.items()]
    run = {
        "tool": {"driver": {"name": "ptile", "version": version("ptile"), "rules": rules}},
        "invocations": [{"executionSuccessful": all(outcome.status != BAD_INPUT for outcome in outcomes)}],
        "results": list(results.values()),
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)
