"""The checker: would this kernel be right on a device? It watches a run of the reference interpreter."""

from ptile.check.report import Finding as Finding, Report as Report
