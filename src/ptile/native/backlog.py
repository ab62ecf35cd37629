"""Puts the backlog of the pass `merge` in the order of memory, and joins the calls that adjoin.

A call there reads only arrays that nothing writes, or the very elements that it writes. So calls with destinations that
lie apart may run in any order, and on any thread. If any two may meet, the backlog stays as it is.
"""

from collections.abc import Callable
from concurrent.futures import wait

import numpy as np
from numpy.typing import NDArray

from ptile.native import pool
from ptile.native.codegen.row_merge import CallRecord

_PIECE = 1 << 18  # bytes: about the most that one joined call has of a row, so that threads can share the calls
_SHARED = 1 << 20  # elements; fewer are not worth waking a thread for


def _lie_apart(calls: NDArray[np.int64], record: CallRecord) -> bool:
    """For calls in the order of their destinations. Each must start beside the last, or below all before it."""
    size = record.advances[record.dst]
    start, width, rows = (
        calls[:, record.dst] - calls[0, record.dst],
        calls[:, record.cols] * size,
        calls[:, record.rows],
    )
    if (rows <= 1).all():
        return bool((start[:-1] + width[:-1] <= start[1:]).all())
    pitch = int(calls[0, record.pitch]) * size
    if pitch <= 0 or (calls[:, record.pitch] != calls[0, record.pitch]).any():
        return False
    row = start // pitch
    end = start + width
    below = np.maximum.accumulate(row + rows)[:-1] <= row[1:]
    beside = (row[:-1] == row[1:]) & (end[:-1] <= start[1:])
    return bool((below | beside).all() and (end - row * pitch <= pitch).all())


def joined(calls: NDArray[np.int64], record: CallRecord) -> NDArray[np.int64] | None:
    """Fewer and wider calls that do the same, in any order. None if their order may matter."""
    calls = calls.take(calls[:, record.dst].argsort(kind="stable"), axis=0)
    if not _lie_apart(calls, record):
        return None
    cols, dst = calls[:, record.cols], calls[:, record.dst]
    breaks = dst[1:] // _PIECE != dst[:-1] // _PIECE if (calls[:, record.rows] <= 1).all() else False
    for word, advance in enumerate(record.advances):
        if word != record.cols:
            breaks = breaks | (calls[1:, word] - calls[:-1, word] != (cols[:-1] * advance if advance else 0))
    firsts = np.flatnonzero(np.concatenate(([True], breaks)))
    result: NDArray[np.int64] = calls[firsts]
    result[:, record.cols] = np.add.reduceat(cols, firsts)
    return result


def make_calls(drain: Callable[[], object], calls: NDArray[np.int64], record: CallRecord, threads: int) -> None:
    """Runs `drain` on as many threads as are worth it."""
    elements = int(calls[:, record.rows] @ calls[:, record.cols])
    futures = [pool.helpers().submit(drain) for _ in range(min(threads, len(calls), elements // _SHARED) - 1)]
    try:
        drain()
    finally:  # the arguments must outlive every thread that uses them
        wait([future for future in futures if not future.cancel()])
