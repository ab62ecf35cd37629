"""Shows that a long run is still going."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_TERMINAL_PERIOD, _LOG_PERIOD = 1.0, 10.0  # seconds


@contextmanager
def progress(activity: str, status: Callable[[], str] = str) -> Iterator[None]:
    """Counts seconds on standard error: in place on a terminal, and now and then on a new line in a log.

    `status` says how far the work has come. It is called on another thread.
    """
    start, done, stream = time.monotonic(), threading.Event(), sys.stderr
    terminal = stream.isatty()
    if (pools := sys.modules.get("multiprocessing")) and pools.parent_process():
        done.set()  # the workers of a pool would write over one another

    def count() -> None:
        line = ""
        while not done.wait(_TERMINAL_PERIOD if terminal else _LOG_PERIOD):
            so_far = ", ".join(filter(None, (f"{time.monotonic() - start:.0f} s so far", status())))
            line = f"{activity}: {so_far} (Ctrl-C stops it)"
            print(line, end="\r" if terminal else "\n", file=stream, flush=True)
        if terminal and line:
            print(" " * len(line), end="\r", file=stream, flush=True)

    thread = threading.Thread(target=count, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
