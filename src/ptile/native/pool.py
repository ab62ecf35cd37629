"""The threads that help the calling one, kept from launch to launch."""

import os
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Executor

MAX_THREADS = 1024


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def helpers() -> "Executor":
    """The shared pool of threads. It starts a thread only when none is idle."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and most launches need no pool

    return ThreadPoolExecutor(MAX_THREADS, "ptile")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=helpers.cache_clear)  # threads do not survive a fork
