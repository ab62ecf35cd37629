"""What the checker's tests share."""

import numpy as np

import ptile as pt


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def assert_clean(report):
    assert not report.findings, report


def found(report, *expected, severity="error"):
    """The report has exactly these findings of this severity, each given as a kind and a part of each of its lines."""
    findings = [finding for finding in report.findings if finding.severity == severity]
    assert len(findings) == len(expected), report
    matched = []
    for kind, *parts in expected:
        for finding in findings:
            lines = [location.text for location in finding.locations]
            if finding.kind == kind and len(lines) >= len(parts) and all(p in s for p, s in zip(parts, lines)):
                matched.append(finding)
                break
        else:
            raise AssertionError(f"no {kind} at {parts} in\n{report}")
    assert report.ok == (severity != "error" or not expected), report
    return matched[0] if len(matched) == 1 else matched


def operand(array, loc):
    """A matrix, loaded through L1 into `Left` or `Right`, and ready for the cube. Its shape must be constant."""
    staged, tile = pt.Tile(array.dtype, array.shape, loc="Mat"), pt.Tile(array.dtype, array.shape, loc=loc)
    pt.tload(staged, array)
    pt.set_wait_flag("MTE2", "MTE1")
    pt.tmov(tile, staged)
    pt.set_wait_flag("MTE1", "M")
    return tile
