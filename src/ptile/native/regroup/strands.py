"""Sorts the calls of a launch into strands, which are the connected parts of the graph of their dependences.

A *place* is an address at which operands start. If the operands at different places share no byte, a call depends only
on calls that touch one of its places. In an array that is written, all of those are linked. In a buffer, a read is
linked only to the latest write, which must cover it: the rest is the reuse of a tile, and strands have tiles of their
own. So the strands may run in any order, or at once, as long as each keeps the order of its calls.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ptile.ir.tensor import ArrayParam
from ptile.native.regroup.records import BLOCK, FORM, SHAPE, RecordLayout, Words, period_of, varying_axes


class Entangled(Exception):
    """Operands overlap in a way that places do not describe."""


def _need(*conditions: NDArray[np.bool_]) -> None:
    if not all(condition.all() for condition in conditions):
        raise Entangled


def lie_apart(start: Words, length: Words, rows: Words, pitches: Words) -> bool:
    """Whether rectangles of an array are certain to share no byte. They come in the order of their starts, and
    `pitches` are those of the ones with several rows. Each must start beside the last, or below all before it.
    """
    end = start + length
    if not pitches.size:
        return bool((end[:-1] <= start[1:]).all())
    if (pitch := pitches[0]) <= 0 or (pitches != pitch).any():
        return False
    row = start // pitch
    is_below = np.maximum.accumulate(row + rows)[:-1] <= row[1:]
    is_beside = (row[:-1] == row[1:]) & (end[:-1] <= start[1:])
    return bool((is_below | is_beside).all() and (end <= (row + 1) * pitch).all())


class Strands:
    """The strands of some records, for lanes along `axis` if that is given.

    Arrays have a row for each call, and most have a column for each operand. Distances are in bytes. `links` has the
    pairs of operands that must keep their order, each counted through all the records. For a tile, `source` has the
    call that wrote what is read, and `slot` says where it lies in scratch memory, which takes `lane_bytes` for each
    lane. An operand is `in_place` if it is the destination, or lies where that does.
    """

    def __init__(self, records: Words, layout: RecordLayout, axis: int | None) -> None:
        self._axis, self._blocks, self._count = axis, records[:, BLOCK], layout.operands
        kinds = np.zeros((7, len(layout.forms) + 1, layout.operands), np.int32)
        for number, (step, _, _) in enumerate(layout.forms, 1):
            for k, access in layout.placed(step):
                space, in_array = 1 + layout.spaces.index(access.space), isinstance(access.space, ArrayParam)
                across = 1 if in_array else access.cols.strides[0], period_of(access)
                kinds[:, number, k] = (
                    space,
                    access.dtype.bits // 8,
                    in_array,
                    *varying_axes(step, access, axis),
                    *across,
                )
        self.space, self.size, in_array, is_tall, is_wide, stride, period = kinds.take(records[:, FORM], 1)
        if axis is None:
            is_tall, is_wide = is_tall * (records[:, SHAPE, None] > 1), is_wide * (records[:, SHAPE + 1, None] > 1)
        self._stride = stride * is_wide
        self.in_array, self.is_wide = in_array.astype(bool), is_wide.astype(bool)
        self.base = np.ascontiguousarray(records[:, layout.bases])
        self.pitch = records[:, layout.pitches] * (self.size * is_tall)
        self.rows = np.where(is_tall, records[:, SHAPE, None], 1)
        cols = np.where(is_wide, records[:, SHAPE + 1, None], 1)
        self.length = np.minimum(cols, period, out=cols, where=period > 0) * self.size
        self.source, self.slot, self.lane_bytes = np.zeros_like(self.base), np.zeros_like(self.base), 0
        self.in_place = (self.space == self.space[:, -1:]) & (self.base == self.base[:, -1:])
        parts = self.size, self.pitch, is_tall, is_wide, self._stride, period
        _need(*((part == part[:, -1:])[self.in_place] for part in parts))
        self.links = np.hstack(list(self._links(layout)))

    @cached_property
    def first(self) -> Words:
        """The first call of each call's strand."""
        return components(len(self.base), self.links // self._count)

    def need_cover(self, reads: Words, writes: Words) -> None:
        """Refuses reads of tiles that are not part of what those writes wrote, in the same layout.

        Without lanes this is left to the caller, who may know of an earlier write that is still visible.
        """
        _need(*(part.take(reads) <= part.take(writes) for part in (self.rows, self.length)))
        _need(*(((own := part.take(reads)) == part.take(writes)) | (own == 0) for part in (self.pitch, self._stride)))

    def _links(self, layout: RecordLayout) -> Iterator[Words]:
        for number, space in enumerate(layout.spaces, 1):
            operands = np.flatnonzero(self.space == number)
            is_array = isinstance(space, ArrayParam)
            if operands.size and (space in layout.written or not is_array):
                operands = operands[self.base.take(operands).argsort(kind="stable")]
                base = self.base.take(operands)
                is_new = np.append(True, base[1:] != base[:-1])
                yield (self._in_array if is_array else self._in_buffer)(operands, is_new)
        yield np.zeros((2, 0), np.int64)

    def _in_array(self, operands: Words, is_new: NDArray[np.bool_]) -> Words:
        places, again = np.flatnonzero(is_new), np.flatnonzero(~is_new)
        size, rows = self.size.take(operands), self.rows.take(operands)
        length, height = (np.maximum.reduceat(part, places) for part in (self.length.take(operands), rows))
        _need(size[again] == size[again - 1])
        if not lie_apart(self.base.take(operands[places]), length, height, self.pitch.take(operands)[rows > 1]):
            raise Entangled
        return np.stack([operands[again - 1], operands[again]])

    def _in_buffer(self, operands: Words, is_new: NDArray[np.bool_]) -> Words:
        places, is_write = np.flatnonzero(is_new), operands % self._count == self._count - 1
        parts = self.base, self.size, self.pitch, self.rows, self.length, self.is_wide, self._stride
        base, size, pitch, rows, length, is_wide, stride = (part.take(operands) for part in parts)
        height, width = (rows - 1) * pitch + size, (length - size) * stride + size
        ends = np.maximum.reduceat(base + height + width - size, places)
        is_apart = (width <= pitch) | (height <= np.maximum(stride, 1) * size)  # its rows, or else its columns
        _need(is_write[places], ends[:-1] <= base[places[1:]], is_apart)
        reads = np.flatnonzero(~is_write)
        writes = np.maximum.accumulate(np.arange(len(operands)) * is_write)[reads]
        block = self._blocks[operands // self._count]
        _need(*(part[reads] == part[writes] for part in (block, size)))
        if self._axis is not None:  # a lane's tile has one layout
            _need(is_wide[reads] == is_wide[writes])
            self.need_cover(operands[reads], operands[writes])
        self.source.put(operands[reads], operands[writes] // self._count)
        room = np.maximum.reduceat(rows * size if self._axis else np.where(is_wide, pitch, size), places)
        self.slot.put(operands, (self.lane_bytes + room.cumsum() - room)[is_new.cumsum() - 1])
        self.lane_bytes += int(room.sum())
        return np.stack([operands[writes], operands[reads]])


def components(count: int, links: Words) -> Words:
    """For each node of a graph, the least that it is connected to.

    Each round hangs every root on its least neighbouring root, and then halves the paths until all lead to a root.
    """
    root = np.arange(count)
    while (links := links[:, links[0] != links[1]]).size:
        np.minimum.at(root, links.max(0), links.min(0))
        while not np.array_equal(above := root[root], root):
            root = above
        links = root[links]
    return root
