"""From a Python function to a program. Only control flow is rewritten; the rest runs as ordinary Python."""

from ptile.python.trace import Traced, trace

__all__ = ["Traced", "trace"]
