"""A profile as one HTML file. All of the user's text travels as JSON, and the page's script shows it only as text."""

import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

from ptile.check.report import Finding, Report
from ptile.profile.buffer_map import buffers
from ptile.profile.entries import CycleEntry
from ptile.profile.lanes import PIPE_ORDER, Lanes
from ptile.profile.recorder import Recording
from ptile.profile.sites import Sites

_SCRIPTS = ("dom", "model", "state", "timeline", "controls", "details", "source", "buffers", "panels")  # in this order


def _finding(finding: Finding, lanes: Lanes, sites: Sites) -> dict[str, Any]:
    lines = [
        {"site": sites.number(line.location, ""), "text": line.text, "event": lanes.cited(line)}
        for line in finding.labels + finding.causes
    ]
    return {key: getattr(finding, key) for key in ("severity", "kind", "message", "notes", "fix", "count")} | {
        "lines": lines
    }


def _row(entry: CycleEntry, sites: Sites) -> dict[str, Any]:
    return entry._asdict() | {"location": sites.number(entry.location, entry.instruction)}


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath("web", name).read_text("utf-8")


def render(
    recording: Recording,
    heading: Mapping[str, str],
    busy: Mapping[str, float],
    tables: Mapping[str, list[CycleEntry]],
    cycles: int,
    report: Report | None,
) -> str:
    sites = Sites()
    lanes = Lanes(recording, sites)
    data = {
        **heading,
        "cycles": cycles,
        "busy": [[pipe, busy[pipe]] for pipe in PIPE_ORDER if busy[pipe]],
        "tables": {title: [_row(entry, sites) for entry in entries] for title, entries in tables.items()},
        "buffers": buffers(recording, sites),
        "verdict": None if report is None else report.to_dict()["summary"],
        "findings": [] if report is None else [_finding(finding, lanes, sites) for finding in report.findings],
        **lanes.data(),
    }
    text = json.dumps(data | sites.data(), separators=(",", ":")).replace("<", "\\u003c")  # so no text ends the script
    script = "\n".join(_resource(f"{name}.js") for name in _SCRIPTS)
    shell = _resource("page.html").replace("/*STYLE*/", _resource("page.css")).replace("/*SCRIPT*/", script)
    return shell.replace("/*DATA*/", text)
