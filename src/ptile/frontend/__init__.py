"""From a Python function to a program. Only control flow is rewritten; the rest runs as ordinary Python."""

from ptile.frontend.trace import Traced, trace

__all__ = ["Traced", "trace"]
