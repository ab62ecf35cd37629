"""Shows that a long run is still going."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_TERMINAL_PERIOD, _LOG_PERIOD = 1.0, 10.0  # seconds


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Counts seconds on standard error: in place on a terminal, and now and then on a new line in a log."""
    start, done, terminal = time.monotonic(), threading.Event(), sys.stderr.isatty()

    def count() -> None:
        line = ""
        while not done.wait(_TERMINAL_PERIOD if terminal else _LOG_PERIOD):
            line = f"{activity}: {time.monotonic() - start:.0f} s so far (Ctrl-C stops it)"
            print(line, end="\r" if terminal else "\n", file=sys.stderr, flush=True)
        if terminal and line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)

    thread = threading.Thread(target=count, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
