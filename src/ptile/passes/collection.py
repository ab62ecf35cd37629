"""Pauses Python's garbage collector while a large program, or a long profile, is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    """Python's collector would search the growing structure again and again, so that time outgrew its size."""
    if was_enabled := gc.isenabled():  # otherwise the thread that paused it may just have resumed it
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
