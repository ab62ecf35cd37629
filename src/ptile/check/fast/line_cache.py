"""Compiled: the lines in a core's scalar cache, in a hash table. `check.scalar_cache` has the rules."""

from __future__ import annotations

from ptile.check.fast import clocks
from ptile.check.fast.cells import new
from ptile.check.fast.structs import CACHED_LINE, CachedLine, Deed, Judge, Link, PipeState, Runner, Shadow
from ptile.machine.targets import CACHE_LINE
from ptile.native.heap import allocate
from ptile.native.subset import NULL


def _bucket(runner: Runner, number: int) -> int:
    return number % runner.bucket_count


def find(runner: Runner, memory: Shadow, number: int) -> CachedLine:
    line = runner.lines[_bucket(runner, number)] if runner.line_count else NULL
    while line and (line.fetch.memory is not memory or line.line_number != number):
        line = line.next
    return line


def fetch(judge: Judge, pipe: PipeState, deed: Deed, number: int) -> None:
    runner = pipe.core.runner
    line: CachedLine = new(judge, CACHED_LINE)
    line.fetch, line.fetched, line.line_number = deed, clocks.snapshot(judge, pipe), number
    if runner.line_count >= runner.bucket_count:
        count = 4 * runner.bucket_count + 3
        others, runner.bucket_count = take_all(runner), count
        if count > runner.bucket_room:
            runner.lines, runner.bucket_room = allocate(judge.heap, count), count
        _add_all(runner, others)
    _add_all(runner, line)


def _add_all(runner: Runner, line: CachedLine) -> None:
    while line:
        bucket, following = _bucket(runner, line.line_number), line.next
        line.next, runner.lines[bucket], runner.line_count = runner.lines[bucket], line, runner.line_count + 1
        line = following


def _take_bucket(runner: Runner, bucket: int, others: CachedLine, dropped: CachedLine) -> CachedLine:
    """Moves a bucket's lines to the list of `others`, but for the one that is `dropped`."""
    while runner.lines[bucket]:
        line = runner.lines[bucket]
        runner.lines[bucket], runner.line_count = line.next, runner.line_count - 1
        if line is not dropped:
            line.next, others = others, line
    return others


def take_all(runner: Runner) -> CachedLine:
    """Empties the cache, and returns a list of its lines."""
    lines: CachedLine = NULL
    for bucket in range(runner.bucket_count):
        lines = _take_bucket(runner, bucket, lines, NULL)
    runner.bucket_count = 0
    return lines


def flush(pipe: PipeState, memory: Shadow, byte: int) -> None:
    """One line, or without a memory all of them. A store gets the time of the flush of its last line."""
    runner = pipe.core.runner
    clocks.start(pipe, True)
    line = take_all(runner) if not memory else find(runner, memory, byte // CACHE_LINE) if byte >= 0 else NULL
    if line and memory:
        _add_all(runner, _take_bucket(runner, _bucket(runner, line.line_number), NULL, line))
        line.next = NULL
    while line:
        link = line.stores
        while link:
            store: Link = link.held
            store.value -= 1
            deed = NULL if store.value else store.held
            while deed:
                deed.slot, deed.tick, deed = pipe.core.base + clocks.flush_slot(pipe), pipe.last_tick, deed.following
            link = link.next
        line = line.next
