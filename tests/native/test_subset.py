"""Python is the oracle of the compiler for its subset."""

from __future__ import annotations

import itertools

import pytest

from ptile.native import heap
from ptile.native.subset import NULL, Arena, Array, CompiledFunctions, Struct, Tail, words_at

LIMIT = 40


def mixed(a: int, b: int) -> int:
    assert a != 13, "unlucky"
    total = steps = 0
    for k in range(min(abs_of(a), LIMIT)):
        if k in (3, b) or (k % 5 == 4 and not b):
            total, steps = steps - total, total
        elif k * b > 90:
            break
        else:
            total += (k << 2 ^ b >> 1) & 63 | k // 3
    while steps < 0:
        steps += 7
    return (total or -b) + (steps and max(a, b)) + (1 if a <= b else 2)


def abs_of(a: int) -> int:
    return -a if a < 0 else a


def store(out: Array[int], a: int, b: int) -> None:
    out[0] = mixed(a, b)


class Link(Struct):
    next: Link
    squares: Tail[int]


def sum_of_a_list(out: Array[int], memory: heap.Heap, count: int) -> None:
    head = NULL
    for k in range(count):
        link = heap.allocate(memory, Link.WORDS + 2)
        link.next, link.squares[1], head = head, k * k, link
    while head:
        out[0], head = out[0] + head.squares[0] + head.squares[1:][0], head.next
    heap.free_all(memory)


def test_arithmetic_and_control_flow():
    unit, out = CompiledFunctions([store], []), (arena := Arena()).words([0])
    for a, b in itertools.product((-50, -9, 0, 1, 12, 30), (-7, 0, 3, 8)):
        assert unit[store](out, a, b) == 0 and words_at(out, 1)[0] == mixed(a, b), (a, b)
    assert unit.reasons[unit[store](arena.words([0]), 13, 0)] == "unlucky"


def test_structs_on_a_heap_of_several_chunks():
    arena, count = Arena(), 100_000
    CompiledFunctions([sum_of_a_list], [Link, heap.Heap])[sum_of_a_list](
        out := arena.words([0]), arena.new(heap.Heap), count
    )
    assert words_at(out, 1)[0] == sum(k * k for k in range(count))


def skips(a: int) -> None:
    for _ in range(a):
        continue


def test_what_lies_outside_the_subset_is_refused():
    with pytest.raises(NotImplementedError, match="continue"):
        CompiledFunctions([skips], [])
