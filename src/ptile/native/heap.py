"""Compiled by `native.subset`: memory that is taken in chunks, and given back all at once."""

from __future__ import annotations

from typing import Any

from ptile.native.subset import NULL, WORD, Array, Struct, calloc, free

_CHUNK = 1 << 17  # words
MOST_WORDS = 1 << 29


class Heap(Struct):
    """A list of chunks, and the words of the latest that are still unused."""

    chunks: Array[Any]
    unused: Array[int]
    unused_count: int
    taken: int


def allocate(heap: Heap, count: int) -> Any:
    """So many words of zeros."""
    if count > heap.unused_count:
        size = max(count, _CHUNK)
        heap.taken += size
        chunk = calloc(size + 1, WORD) if heap.taken <= MOST_WORDS else NULL
        assert chunk, "compiled code has run out of memory"
        chunk[0], heap.chunks = heap.chunks, chunk
        heap.unused, heap.unused_count = chunk[1:], size
    words = heap.unused
    heap.unused, heap.unused_count = words[count:], heap.unused_count - count
    return words


def free_all(heap: Heap) -> None:
    while heap.chunks:
        chunk, heap.chunks = heap.chunks, heap.chunks[0]
        free(chunk)


def copy(destination: Any, origin: Any, count: int) -> None:
    for k in range(count):
        destination[k] = origin[k]


def clear(words: Any, count: int) -> None:
    for k in range(count):
        words[k] = 0
