"""Puts the backlog of the pass `merge` in the order of memory, and joins the calls that adjoin.

A call there reads only arrays that nothing writes, or the very elements that it writes. So calls with destinations that
lie apart may run in any order, and on any thread. If any two may meet, the backlog stays as it is.
"""

from collections.abc import Callable
from concurrent.futures import wait

import numpy as np
from numpy.typing import NDArray

from ptile.native import pool
from ptile.native.codegen.row_merge import LONGEST_ROW, CallRecord

_SHARED = 1 << 20  # elements; fewer are not worth waking a thread for


def _lie_apart(calls: NDArray[np.int64], record: CallRecord) -> bool:
    """For calls in the order of their destinations. Each must start beside the last, or below all before it."""
    size, rows, pitches = record.advances[record.dst], calls[record.rows], calls[record.pitch]
    start = calls[record.dst] - calls[record.dst, 0]
    end, pitch = start + calls[record.cols] * size, int(pitches[0]) * size
    if rows.max() <= 1:
        return bool((end[:-1] <= start[1:]).all())
    if pitch <= 0 or pitches.min() != pitches.max():
        return False
    row = start // pitch
    below = np.maximum.accumulate(row + rows)[:-1] <= row[1:]
    beside = (row[:-1] == row[1:]) & (end[:-1] <= start[1:])
    return bool((below | beside).all() and (end - row * pitch <= pitch).all())


def joined(calls: NDArray[np.int64], record: CallRecord) -> NDArray[np.int64] | None:
    """Fewer and wider calls that do the same, in any order. None if their order may matter.

    `calls` has a row for each word of the record, and a column for each call.
    """
    order, varies = calls[record.dst].argsort(kind="stable"), (calls.min(1) != calls.max(1)).tolist()
    words = [word.take(order) if differs else word for word, differs in zip(calls, varies)]
    cols, starts = words[record.cols], np.zeros(len(order), bool)
    starts[0] = True
    for k, (word, advance) in enumerate(zip(words, record.advances)):
        if k != record.cols and (advance or varies[k]):
            starts[1:] |= word[1:] - word[:-1] != (cols[:-1] if varies[record.cols] else cols[0]) * advance
    if words[record.rows].max() <= 1:
        pieces = words[record.dst] // LONGEST_ROW
        starts[1:] |= pieces[1:] != pieces[:-1]
    firsts = starts.nonzero()[0]
    fewer = np.array([word[firsts] for word in words])
    fewer[record.cols] = np.add.reduceat(cols, firsts)
    return fewer if _lie_apart(fewer, record) else None


def make_calls(drain: Callable[[], object], calls: NDArray[np.int64], record: CallRecord, threads: int) -> None:
    """Runs `drain` on as many threads as are worth it."""
    elements = int(calls[record.rows] @ calls[record.cols])
    futures = [pool.helpers().submit(drain) for _ in range(min(threads, calls.shape[1], elements // _SHARED) - 1)]
    try:
        drain()
    finally:  # the arguments must outlive every thread that uses them
        wait([future for future in futures if not future.cancel()])
