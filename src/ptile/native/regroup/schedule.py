"""Puts the calls of a launch in the order of memory, as far as their dependences allow.

The *chief* array is the one that is read most. Its tiles are numbered in the order of their addresses, and cut into
*bands* that fit the cache. A call has the *position* of the tile that it reads there, or else the latest position of a
call that it depends on. If it depends on a later band than its own, it waits for another *sweep* over the array, whose
positions follow those of the first. A call's *level* is the most changes of form on any chain of dependences that leads
to it.

Calls are sorted by band, level, form and position, and last by the kernel's order. No call comes before one that it
depends on by that key, so the results stay the same. The calls of one band, level and form are a *run*.
"""

from collections import defaultdict
from heapq import heappop, heappush

import numpy as np

from ptile.ir.steps import Map
from ptile.machine.layouts import round_up
from ptile.native.regroup.records import BLOCK, FORM, RecordLayout, Words
from ptile.native.regroup.strands import Entangled, Strands, components
from ptile.runtime.buffers import HOST_CACHE_LINE

BAND = 1 << 20  # bytes


class BandSchedule:
    """The records of a launch in their new order, as `calls`, with the number of each one's run in place of its block.

    The chief array has tiles of `array_bytes` in all, with rows of `row_bytes`. `leads` says which calls have a
    position of their own. The kernel's own order `is_scattered` if it seldom goes from one position to the next.

    A call `waits` if it depends on another of its run, other than by updating the same elements in place. `parts` has
    the first call of each stretch that depends on no earlier one, and so can be a task. A task's tiles take `scratch`
    bytes.
    """

    def __init__(self, records: Words, layout: RecordLayout, strands: Strands) -> None:
        self._strands, count = strands, len(records)
        links = strands.links[:, strands.links[1].argsort(kind="stable")]
        links = links[:, np.not_equal(*links // layout.operands)]
        earlier, later = links // layout.operands
        own, band, sweep = self._own_positions()
        differs = records[earlier, FORM] != records[later, FORM]
        positions, levels = _propagated(own, earlier, later, differs, band, sweep)
        keys = np.stack([records[:, FORM], levels, positions // band])
        order = np.lexsort((positions, *keys))
        rank, changes = order.argsort(), np.diff(keys[:, order], prepend=-1) != 0
        runs = changes.any(0).cumsum()[rank]

        is_map = np.array([False, *(isinstance(form.step, Map) for form in layout.forms)])[records[:, FORM]]
        is_last_use = (np.bincount(earlier, ~strands.in_array.take(links[0]), count) == 1)[strands.source]
        updates = strands.in_place & is_map[:, None] & (strands.in_array | is_last_use)
        updates[:, -1] = True
        is_update = updates.take(links).all(0)
        waits = np.bincount(later[(runs[earlier] == runs[later]) & ~is_update], minlength=count) > 0

        calls = records.copy()
        calls[:, BLOCK] = runs
        homes = components(count, np.stack([earlier, later])[:, is_update & ~strands.in_array.take(links[0])])
        self.scratch = self._place_tiles(calls, layout, homes, order)
        self.calls, self.leads, self.waits = calls[order], own[order] >= 0, waits[order]
        self.is_scattered = 2 * (abs(np.diff(own[own >= 0])) > 1).sum() > self.leads.sum()
        reach = np.arange(count)
        np.maximum.at(reach, rank[earlier], rank[later])
        is_free = np.append(True, np.maximum.accumulate(reach)[:-1] < np.arange(1, count))
        self.parts = np.flatnonzero(is_free & changes[-1])

    def _own_positions(self) -> tuple[Words, int, int]:
        """The position of the tile that each call reads, or -1; and the number of positions in a band and in a sweep.

        An array with as many tiles as the chief one is probably read in step with it, so its tiles are numbered too.
        """
        strands = self._strands
        space, base, sizes = (part[:, :-1] for part in (strands.space, strands.base, strands.rows * strands.length))
        if not (is_read := strands.in_array[:, :-1]).any():
            raise Entangled
        traffic, own = np.bincount(space[is_read], sizes[is_read]), np.full(len(space), -1)
        numbered = {array: np.unique(base[space == array], return_inverse=True) for array in np.flatnonzero(traffic)}
        tiles, is_chief = len(numbered[traffic.argmax()][0]), space == traffic.argmax()
        for array, (starts, numbers) in numbered.items():
            if len(starts) == tiles:
                own[np.nonzero(space == array)[0]] = numbers
        tile_bytes, self.row_bytes = (int(part[is_chief].max()) for part in (sizes, strands.length[:, :-1]))
        self.array_bytes, band = tiles * tile_bytes, max(BAND // tile_bytes, 1)
        return own, band, round_up(tiles, band)

    def _place_tiles(self, calls: Words, layout: RecordLayout, homes: Words, order: Words) -> int:
        """Gives the tiles their addresses and pitches, and returns the bytes that they take.

        Each write gets a tile of its own, unless it updates one that nothing else reads. `homes` has the call that
        first wrote that. The new tiles of a run lie side by side in one matrix, which lasts until their last use.
        """
        strands, runs = self._strands, calls[:, BLOCK]
        in_tile, writer = (strands.space > 0) & ~strands.in_array, strands.source.copy()
        writer[:, -1] = np.arange(len(calls))
        home, address, pitch, end = homes[writer], np.zeros_like(runs), np.zeros_like(runs), 0
        strands.need_cover(np.flatnonzero(in_tile), (home[in_tile] + 1) * layout.operands - 1)
        if (new := order[(in_tile[:, -1] & (homes == writer[:, -1]))[order]]).size:
            made, firsts, matrix = np.unique(runs[new], return_index=True, return_inverse=True)
            last_uses, lengths = np.zeros(runs.max() + 1, np.int64), strands.length[new, -1]
            np.maximum.at(last_uses, runs[home[in_tile]], runs[np.nonzero(in_tile)[0]])
            widths, before = np.add.reduceat(lengths, firsts), lengths.cumsum() - lengths
            widths[widths % (8 * HOST_CACHE_LINE) == 0] += HOST_CACHE_LINE  # or its rows share sets of the cache
            sizes = widths * np.maximum.reduceat(strands.rows[new, -1], firsts)
            starts, end = _allocated(made, last_uses[made], sizes)
            address[new], pitch[new] = (starts - before[firsts])[matrix] + before, widths[matrix]
        calls[:, layout.bases] = np.where(in_tile, address[home], strands.base)
        pitches = np.where(in_tile, pitch[home], strands.pitch) * (strands.rows > 1)
        calls[:, layout.pitches] = pitches // np.maximum(strands.size, 1)
        return end


def _propagated(own: Words, earlier: Words, later: Words, differs: Words, band: int, sweep: int) -> tuple[Words, Words]:
    """The position and the level of each call, given the links in the order of their later calls.

    A call that needs nothing, such as one that clears a total, takes the position at which it is first needed.
    """
    leads, positions, levels = (own >= 0).tolist(), np.maximum(own, 0).tolist(), [0] * len(own)
    for a, b, changes in zip(earlier.tolist(), later.tolist(), differs.tolist()):
        if (level := levels[a] + changes) > levels[b]:
            levels[b] = level
        if (position := positions[a]) > positions[b]:
            if not leads[b]:
                positions[b] = position
            elif (behind := position - position % band * changes - positions[b]) > 0:
                positions[b] += round_up(behind, sweep)
    found = np.array(positions)
    is_free = ((own < 0) & (np.bincount(later, minlength=len(own)) == 0))[earlier]
    found[earlier[is_free]] = found.max()
    np.minimum.at(found, earlier[is_free], found[later[is_free]])
    return found, np.array(levels)


def _allocated(firsts: Words, lasts: Words, sizes: Words) -> tuple[Words, int]:
    """The address of each piece of memory that is needed from a first run to a last, and the end of them all."""
    free: dict[int, list[int]] = defaultdict(list)
    busy: list[tuple[int, int, int]] = []
    starts, end = [], 0
    for first, last, size in zip(firsts.tolist(), lasts.tolist(), sizes.tolist()):
        while busy and busy[0][0] < first:
            _, room, start = heappop(busy)
            free[room].append(start)
        if not free[room := max(1 << (size - 1).bit_length(), HOST_CACHE_LINE)]:
            free[room].append(end)
            end += room
        starts.append(free[room].pop())
        heappush(busy, (last, room, starts[-1]))
    return np.array(starts), end
