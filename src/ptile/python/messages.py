"""Text for a person to read. A run-time value may appear in it by its name, so nothing may be computed from it."""

import sys
import warnings
from contextvars import ContextVar
from typing import Any, NoReturn

from ptile.python.regions import Tracer
from ptile.python.state import imported

reporting: ContextVar[bool] = ContextVar("ptile_reporting", default=False)
"""Set while such text is made."""

REPORT_FIX = "format it only to print, log, raise or assert"
PRINT_NOTE = 'note: print runs once, as the kernel is compiled. For values, run with engine="reference", debug=True.'
_LOGGING = ("debug", "info", "warning", "error", "exception", "critical", "log")
REPORTER_NAMES = frozenset({"print", "pprint", "warn", "write", "flush", *_LOGGING})
_REPORTERS = print, warnings.warn
_LOGGERS = "pprint.pprint", *(f"logging.{name}" for name in _LOGGING)


def is_reporter(function: Any) -> bool:
    """Whether a function with one of the `REPORTER_NAMES` only shows its arguments to a person."""
    owner = getattr(function, "__self__", None)
    is_log = isinstance(owner, imported("logging.Logger", "logging.LoggerAdapter"))
    is_stream = owner is sys.stdout or owner is sys.stderr
    return is_log or is_stream or any(function is other for other in (*_REPORTERS, *imported(*_LOGGERS)))


class Message:
    """An f-string that names a run-time value. It can be kept and reported, and every other use is refused."""

    def __init__(self, tracer: Tracer, text: str) -> None:
        self._tracer, self._text = tracer, text

    def __repr__(self) -> str:
        if not reporting.get():
            self._refuse()
        self._tracer.inexact_texts += 1
        return self._text

    def _refuse(self, *_: object) -> NoReturn:
        self._tracer.refuse(f"the text {self._text!r:.60} is known only at run time", REPORT_FIX)

    __eq__ = __hash__ = __len__ = __add__ = __radd__ = __getitem__ = __getattr__ = _refuse
