"""A cache of packed matmul operands, so that each tile of an argument is widened only once in a launch.

A few threads share a *shelf*: a header, a hash table and a ring of bytes. An entry's key is the launch, the packing
routines and their arguments. Only arrays that the kernel never writes are cached, so an equal key means equal bytes.

A lock guards the header and the table, but is not held while a tile is packed or multiplied. Instead each thread has a
*seat* with a *pin* for each operand, which holds the tile's position, plus 1 until it is packed. The ring never runs
over a pinned tile, and a thread that finds its tile unfinished packs a copy of its own. So none waits for long.

Caching a tile that never comes back only evicts others, so each call site has a credit, its *trust*. Caching a tile not
seen before spends its size, and seeing a tile again earns that. At zero, new tiles are packed at `home`, a fixed place
that stays in the CPU's cache.
"""

import os
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.native import frame, pool
from ptile.native.codegen.entry import EntryFunction
from ptile.native.codegen.llvm import Int
from ptile.native.codegen.routine import Routine
from ptile.runtime.buffers import HOST_CACHE_LINE, aligned_zeros

_ALL_SHELVES, _LARGEST_RING, _SMALLEST_RING = 128 << 20, 40 << 20, 2 << 20
_LARGEST_TILE = 512 << 10
_SMALLEST_TILE = 4 << 10  # packing less is as quick as looking it up

_SEATS = 4  # at a shelf. More threads would queue for its lock
_LOCK, _LAUNCH, _RING, _TOP, _CLOCK = range(5)  # the header: `top` counts the bytes stored, and `clock` those packed
_PINS = 8  # where they start in the header
_FOLLOWER, _STORED_AT, _SEEN_AT, _KEY = range(4)  # an entry. Its follower is the one that was looked up next
_ENTRY_WORDS, _TABLE_BITS = 16, 14
_RING_START = (1 + (1 << _TABLE_BITS)) * _ENTRY_WORDS * 8
# The words that the frame keeps for each call site.
_TRUST, _PLACE, _MISSING, _PREVIOUS = _SITE = range(4)
_MOST_TRUST = 4 << 20  # bytes
_MIXER = 0x9E3779B97F4A7C15 - (1 << 64)


class _Shelves:
    """The shelves of this process, and the seats that threads have left."""

    def __init__(self) -> None:
        self.memories: list[NDArray[np.uint8]] = []
        self.vacant: list[int] = []
        self.lock, self.local = threading.Lock(), threading.local()

    def take(self) -> int:
        with self.lock:
            if not self.vacant:
                ring = max(_SMALLEST_RING, min(_LARGEST_RING, _ALL_SHELVES * _SEATS // pool.cores() >> 6 << 6))
                memory = aligned_zeros(_RING_START + ring + _LARGEST_TILE)  # pages are taken only as they are used
                memory[:_RING_START].view("i8")[[_RING, _TOP]] = ring
                self.vacant += range(len(self.memories) * _SEATS, (len(self.memories) + 1) * _SEATS)
                self.memories.append(memory)
            self.vacant.remove(number := min(self.vacant))
            return number


_shelves = _Shelves()


class Seat:
    """One thread's place at a shelf: the addresses of that shelf, and of the thread's pins."""

    def __init__(self) -> None:
        self._shelves, self._number = _shelves, _shelves.take()
        self.shelf: int = _shelves.memories[self._number // _SEATS].ctypes.data
        self.pins = self.shelf + (_PINS + 2 * (self._number % _SEATS)) * 8

    def __del__(self) -> None:
        self._shelves.vacant.append(self._number)


def own_seat() -> Seat:
    """That of the calling thread."""
    if not hasattr(_shelves.local, "seat"):
        _shelves.local.seat = Seat()
    seat: Seat = _shelves.local.seat
    return seat


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_shelves=_Shelves()))  # a lock there may be held


def holds(size: int, arguments: int) -> bool:
    return _SMALLEST_TILE <= size <= _LARGEST_TILE and _KEY + 2 + arguments <= _ENTRY_WORDS


class Shelved(NamedTuple):
    """Where a packed tile is; whether it has yet to be put there; and the pin that keeps it there."""

    place: str
    is_missing: str
    pin: str


def look_up(
    entry: EntryFunction, recipe: int, arguments: list[tuple[str, str]], size: Int, home: str, side: int
) -> Shelved:
    """Finds a place for operand number `side` of a product. `size` is a multiple of 64."""
    code = entry.code
    key: list[Int] = [entry.load(frame.LAUNCH), recipe, *(code.as_word(*each) for each in arguments)]
    site = code.offset("%frame", entry.layout.reserve(len(_SITE)), "i64")
    pin = code.offset(entry.load(frame.SEAT, "ptr"), side, "i64")
    pointers = [("ptr", pointer) for pointer in (entry.load(frame.SHELF, "ptr"), site, home, pin)]
    name = code.module.shared((_LookUpWriter, len(key)), lambda: _LookUpWriter(Routine(code.module), len(key)).write())
    code.invoke(name, *pointers, *(("i64", word) for word in (size, *key)))
    return Shelved(code.word(site, _PLACE, "ptr"), code.compare("ne", code.word(site, _MISSING), 0), pin)


class _LookUpWriter:
    """Writes the routine that finds a tile's place. Its key has so many `words`."""

    def __init__(self, code: Routine, words: int) -> None:
        self.code = code
        self.shelf, self.site, self.home, self.pin = (code.parameter("ptr", 0) for _ in range(4))
        self.size, *self.key = (code.parameter("i64", 0) for _ in range(1 + words))
        self.lock = code.offset(self.shelf, _LOCK, "i64")
        code.acquire(self.lock)
        self.ring, self.top, self.clock = (code.word(self.shelf, field) for field in (_RING, _TOP, _CLOCK))
        self.reach = code.sub(self.ring, 2 * _LARGEST_TILE)  # a tile that is older would soon hold the ring up

    def write(self) -> str:
        """Tiles mostly come back in the order that they had before, so it first tries the last one's follower."""
        code, site = self.code, self.site
        previous = self._entry(code.word(site, _PREVIOUS))
        index = code.word(previous, _FOLLOWER)
        entry = self._entry(index)
        stored_at = code.word(entry, _STORED_AT)

        def follow() -> None:
            self._visit(index)
            code.set_word(site, _TRUST, self._more_trust())
            self._answer(self._place(stored_at), 0, stored_at)

        is_there = [self._has_key(entry), self._is_near(stored_at, self.top), self._is_packed(stored_at)]
        code.either(code.all(is_there), follow, lambda: self._search(previous))
        code.release(self.lock)
        return code.finish()

    def _entry(self, index: Int) -> str:
        return self.code.offset(self.code.offset(self.shelf, _ENTRY_WORDS, "i64"), index, "i64")

    def _pins(self) -> list[str]:
        places = (self.code.offset(self.shelf, _PINS + k, "i64") for k in range(2 * _SEATS))
        return [self.code.once(f"load atomic i64, ptr {place} acquire, align 8") for place in places]

    def _has_key(self, entry: str) -> str:
        code = self.code
        return code.all([code.compare("eq", code.word(entry, k), word) for k, word in enumerate(self.key, _KEY)])

    def _is_near(self, then: Int, now: Int) -> str:
        return self.code.compare("sle", self.code.sub(now, then), self.reach)

    def _is_packed(self, stored_at: Int) -> str:
        return self.code.all([self.code.compare("ne", pin, self.code.add(stored_at, 1)) for pin in self._pins()])

    def _place(self, stored_at: Int) -> str:
        code = self.code
        return code.offset(code.offset(self.shelf, _RING_START), code.op(f"urem i64 {stored_at}, {self.ring}"))

    def _more_trust(self) -> Int:
        code = self.code
        return code.minimum(code.add(code.word(self.site, _TRUST), self.size), _MOST_TRUST)

    def _visit(self, index: Int) -> None:
        code, entry = self.code, self._entry(index)
        for line in range(0, _ENTRY_WORDS * 8, HOST_CACHE_LINE):  # the operands push the table out of the cache
            code.prefetch(code.offset(self._entry(code.word(entry, _FOLLOWER)), line))
        code.set_word(self.site, _PREVIOUS, index)
        code.set_word(entry, _SEEN_AT, self.clock)

    def _answer(self, place: str, is_missing: Int, pin: Int) -> None:
        self.code.set_word(self.site, _PLACE, place, "ptr")
        self.code.set_word(self.site, _MISSING, is_missing)
        self.code.set_word(self.pin, 0, pin)

    def _is_recent(self, entry: str) -> str:
        is_current = self.code.compare("eq", self.code.word(entry, _KEY), self.key[0])
        return self.code.all([is_current, self._is_near(self.code.word(entry, _SEEN_AT), self.clock)])

    def _hashed(self) -> Int:
        """Two tiles with one entry would evict each other at every use, so the later takes the entry's neighbour."""
        code = self.code
        mixed: Int = 0
        for word in self.key[1:]:
            mixed = code.mul(code.add(code.op(f"xor i64 {mixed}, {code.op(f'lshr i64 {mixed}, 29')}"), word), _MIXER)
        index = code.mul(code.op(f"lshr i64 {mixed}, {64 - _TABLE_BITS}"), _ENTRY_WORDS)
        entry = self._entry(index)
        is_taken = code.all([self._is_recent(entry), code.op(f"xor i1 {self._has_key(entry)}, true")])
        return code.select(is_taken, code.op(f"xor i64 {index}, {_ENTRY_WORDS}"), index)

    def _search(self, previous: str) -> None:
        code, shelf, size, ring, key = self.code, self.shelf, self.size, self.ring, self.key
        launch = code.word(shelf, _LAUNCH)
        is_new = code.compare("slt", launch, key[0])  # each launch starts on the same, warm, bytes
        top = code.select(is_new, code.mul(code.divmod(code.add(self.top, code.sub(ring, 1)), ring)[0], ring), self.top)
        entry = self._entry(index := self._hashed())
        known, stored_at = self._has_key(entry), code.word(entry, _STORED_AT)
        is_stored = code.all([known, self._is_near(stored_at, top)])
        found = code.all([is_stored, self._is_packed(stored_at)])

        trust = code.word(self.site, _TRUST)
        comes_back = code.op(f"or i1 {is_stored}, {code.all([known, self._is_recent(entry)])}")
        changed = code.select(comes_back, self._more_trust(), code.sub(trust, size))
        wanted = code.op(f"or i1 {comes_back}, {code.compare('sgt', trust, 0)}")
        code.set_word(self.site, _TRUST, code.select(wanted, changed, 0))

        overrun = code.sub(code.add(top, size), ring)  # storing this tile would overwrite any that lies before here
        has_room = [code.compare("uge", code.sub(pin, 1), overrun) for pin in self._pins()]  # as an unused pin, 0, has
        stores = code.all([wanted, code.op(f"xor i1 {is_stored}, true"), *has_room])
        stored_at = code.select(is_stored, stored_at, code.select(stores, top, 0))
        is_shelved, is_missing = code.op(f"or i1 {found}, {stores}"), code.select(found, 0, 1)
        place = code.select(is_shelved, self._place(stored_at), self.home, "ptr")
        self._answer(place, is_missing, code.select(is_shelved, code.add(stored_at, is_missing), 0))
        self._visit(index)
        code.set_word(previous, _FOLLOWER, index)
        code.set_word(entry, _STORED_AT, stored_at)
        for field, word in enumerate(key, _KEY):
            code.set_word(entry, field, word)
        code.set_word(shelf, _LAUNCH, code.select(is_new, key[0], launch))
        code.set_word(shelf, _TOP, code.add(top, code.select(stores, size, 0)))
        code.set_word(shelf, _CLOCK, code.add(self.clock, code.select(is_stored, 0, size)))
