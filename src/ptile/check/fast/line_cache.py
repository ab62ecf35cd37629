"""Compiled: the lines in a core's scalar cache. `check.scalar_cache` has the rules."""

from __future__ import annotations

from ptile.check.accesses import UNFLUSHED
from ptile.check.fast.clocks import S
from ptile.check.fast.shadow import cut
from ptile.check.fast.structs import MODES, READ, CacheLine, Judge, JudgedCore, Shadow
from ptile.check.pipes import FLUSHES, SLOTS
from ptile.machine.targets import CACHE_LINE
from ptile.native.heap import allocate, copy
from ptile.native.subset import NULL

_BUCKETS = 256
_MOST_LINES = 1 << 17


def fetch(judge: Judge, core: JudgedCore, memory: Shadow, byte: int) -> CacheLine:
    """The line that holds a byte, which is fetched now unless the cache has it."""
    if not core.lines:
        core.lines = allocate(judge.heap, _BUCKETS)
    first, bucket = byte - byte % CACHE_LINE, byte // CACHE_LINE % _BUCKETS
    line = core.lines[bucket]
    while line and (line.memory is not memory or line.first_byte != first):
        line = line.next
    if line:
        return line
    assert core.line_count < _MOST_LINES, "the scalar unit has cached too many lines"
    line = judge.spare_lines or allocate(judge.heap, CacheLine.WORDS + judge.slots + 1)
    judge.spare_lines, core.line_count = line.next, core.line_count + 1
    line.next, line.memory, line.first_byte, line.dirty = core.lines[bucket], memory, first, False
    copy(line.fetched, core.pipes[S].clock, judge.slots + 1)
    core.lines[bucket] = line
    return line


def _write_back(judge: Judge, core: JudgedCore, line: CacheLine) -> None:
    """The core's stores to the line get the time of this flush."""
    scalar, byte = core.pipes[S], line.first_byte
    while byte < line.first_byte + CACHE_LINE:
        segment = cut(judge, line.memory, byte, line.first_byte + CACHE_LINE)
        for mode in range(MODES):
            use = segment.uses[mode]
            while use and mode != READ:
                if use.tick == UNFLUSHED and use.owner == core.first + scalar.own_slot:
                    use.slot, use.tick = core.first + core.number * SLOTS + FLUSHES, scalar.ticks
                use = use.next
        byte = segment.stop


def _drop_lines(judge: Judge, core: JudgedCore, bucket: int, memory: Shadow, first: int, writes_back: bool) -> None:
    """One line of a bucket, or without a memory all of them."""
    line, core.lines[bucket] = core.lines[bucket], NULL
    while line:
        following = line.next
        if memory and (line.memory is not memory or line.first_byte != first):
            line.next, core.lines[bucket] = core.lines[bucket], line
        else:
            if line.dirty and writes_back:
                _write_back(judge, core, line)
            line.next, judge.spare_lines, core.line_count = judge.spare_lines, line, core.line_count - 1
        line = following


def flush_line(judge: Judge, core: JudgedCore, memory: Shadow, byte: int) -> None:
    core.pipes[S].ticks += 1
    if core.line_count and byte >= 0:
        _drop_lines(judge, core, byte // CACHE_LINE % _BUCKETS, memory, byte - byte % CACHE_LINE, True)


def drop_all(judge: Judge, core: JudgedCore, writes_back: bool) -> None:
    core.pipes[S].ticks += writes_back
    for bucket in range(_BUCKETS if core.line_count else 0):
        _drop_lines(judge, core, bucket, NULL, 0, writes_back)
