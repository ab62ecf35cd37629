"""Compiled by `native.subset`: a hash table whose keys are runs of words."""

from __future__ import annotations

from typing import Any, cast

from ptile.native.heap import Heap, allocate, copy
from ptile.native.subset import Array, Struct, Tail

BUCKETS = 1 << 12
_HASH_FACTOR = 0x9E3779B1


class Memo(Struct):
    """An entry of a hash table in which compiled code keeps Python's answers.

    What Python has `said` about a key. If that is a finding, its `repeats` are counted, once for each visit.
    """

    next_memo: Memo
    said: Any
    repeats: int
    last_visit: int
    key_words: int
    key: Tail[int]


def recall(heap: Heap, table: Array[Memo], key: Array[int], length: int) -> Memo:
    """The memo for these words, which is blank if they are new."""
    mixed = 0
    for k in range(length):
        mixed = (mixed ^ mixed >> 29) * _HASH_FACTOR + key[k]
    bucket = mixed * _HASH_FACTOR >> 20 & BUCKETS - 1
    memo: Memo = table[bucket]
    while memo:
        differs = memo.key_words ^ length
        for k in range(0 if differs else length):
            differs |= memo.key[k] ^ key[k]
        if not differs:
            return memo
        memo = memo.next_memo
    memo = cast(Memo, allocate(heap, Memo.WORDS + length))
    memo.next_memo, memo.key_words, table[bucket] = table[bucket], length, memo
    copy(memo.key, key, length)
    return memo
