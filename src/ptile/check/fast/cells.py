"""Compiled: cells of memory that a mark-and-sweep collector frees, and lists and queues of them."""

from __future__ import annotations

from typing import Any

from ptile.check.fast import structs
from ptile.check.fast.structs import CHAIN, LINK, Chain, Judge, Link, Pool
from ptile.native.heap import allocate, clear, copy
from ptile.native.subset import NULL, Array, free

POOLS = len(structs.CELLS)


def new(judge: Judge, kind: int) -> Any:
    """A cell of zeros. The second word of a free one points to the next."""
    pool = judge.pools[kind]
    if not pool.spare:
        _grow(judge, pool)
    cell = pool.spare
    pool.spare, cell[0], cell[1] = cell[1], pool, NULL
    judge.debt += pool.words
    return cell


def _grow(judge: Judge, pool: Pool) -> None:
    slab = allocate(judge.heap, 1 + pool.slab_cells * pool.words)
    slab[0], pool.slabs = pool.slabs, slab
    for k in range(pool.slab_cells):
        cell = slab[1 + (pool.slab_cells - 1 - k) * pool.words :]
        cell[1], pool.spare = pool.spare, cell


def clone(judge: Judge, kind: int, original: Any) -> Any:
    cell = new(judge, kind)
    copy(cell[1:], original[1:], judge.pools[kind].words - 1)
    return cell


def mark(judge: Judge, root: Any) -> None:
    """Keeps all that can be reached from a cell through the next sweep."""
    _reach(judge, root)
    while judge.mark_count:
        judge.mark_count -= 1
        cell = judge.marks[judge.mark_count]
        pool: Pool = cell[0] - 1
        links, word = pool.links, cell
        while links:
            if links & 1:
                _reach(judge, word[0])
            links, word = links >> 1, word[1:]


def _reach(judge: Judge, cell: Any) -> None:
    if not cell or cell[0] & 1:
        return
    if judge.mark_count == judge.mark_room:
        judge.mark_room = 2 * judge.mark_room + 64
        marks: Array[Any] = allocate(judge.heap, judge.mark_room)
        copy(marks, judge.marks, judge.mark_count)
        judge.marks = marks
    cell[0] += 1
    judge.marks[judge.mark_count], judge.mark_count = cell, judge.mark_count + 1


def sweep(judge: Judge) -> int:
    """Frees the cells that are not marked, and returns how many words the others have."""
    kept = 0
    for kind in range(POOLS):
        kept += sweep_pool(judge, kind)
    return kept


def sweep_pool(judge: Judge, kind: int) -> int:
    pool, kept = judge.pools[kind], 0
    slab, words = pool.slabs, pool.words
    while slab:
        for k in range(pool.slab_cells):
            cell = slab[1 + (pool.slab_cells - 1 - k) * words :]
            if cell[0] & 1:
                cell[0], kept = cell[0] - 1, kept + words
            elif cell[0]:
                if kind == structs.PICKED:
                    free(cell[1])
                clear(cell, words)
                cell[1], pool.spare = pool.spare, cell
        slab = slab[0]
    return kept


def linked(judge: Judge, held: Any, value: int, rest: Link) -> Link:
    link: Link = new(judge, LINK)
    link.held, link.value, link.next = held, value, rest
    return link


def push(judge: Judge, chain: Chain, held: Any, value: int) -> Chain:
    """Returns the chain, which is made if it was null."""
    chain, link = chain or new(judge, CHAIN), linked(judge, held, value, NULL)
    if chain.count:
        chain.newest.next = link
    else:
        chain.oldest = link
    chain.newest, chain.count = link, chain.count + 1
    return chain


def pop(chain: Chain) -> Link:
    link = chain.oldest
    chain.oldest, chain.count = link.next, chain.count - 1
    if not chain.count:
        chain.newest = NULL
    return link


def links_of(chain: Chain) -> Link:
    return chain.oldest if chain else NULL
