"""A cache of packed matmul operands, so that a thread widens each tile of an argument only once in a launch.

Each thread has a *shelf*: a header, a hash table and a ring of bytes. An entry's key is the launch, the packing
routines and their arguments. Only arrays that the kernel never writes are cached, so an equal key means equal bytes.

Caching a tile that never comes back only evicts others, so each call site has a credit, its *trust*. Caching a tile not
seen before spends one, and seeing a tile again earns one. At zero, new tiles are packed at `home`, a fixed place that
stays in the CPU's cache.
"""

import threading

from ptile.native import frame, pool
from ptile.native.codegen.entry import EntryFunction
from ptile.native.codegen.llvm import Int
from ptile.native.codegen.routine import Routine
from ptile.runtime.buffers import HOST_CACHE_LINE, aligned_zeros

_ALL_SHELVES, _LARGEST_RING, _SMALLEST_RING = 128 << 20, 40 << 20, 1 << 20
_LARGEST_TILE = 256 << 10
_SMALLEST_TILE = 8 << 10  # packing less is as quick as looking it up

_LAUNCH, _RING, _TOP, _CLOCK = range(4)  # the header: `top` counts the bytes stored, and `clock` those packed
_FOLLOWER, _STORED_AT, _SEEN_AT, _KEY = range(4)  # an entry. Its follower is the one that was looked up next
_ENTRY_WORDS, _TABLE_BITS = 16, 14
_RING_START = (1 + (1 << _TABLE_BITS)) * _ENTRY_WORDS * 8
# The words that the frame keeps for each call site.
_TRUST, _PLACE, _MISSING, _PREVIOUS = _SITE = range(4)
_MOST_TRUST = 64
_MIXER = 0x9E3779B97F4A7C15 - (1 << 64)

_local = threading.local()


def address() -> int:
    """The address of the calling thread's shelf. Its pages are taken from the system only as they are used."""
    if not hasattr(_local, "address"):
        ring = max(_SMALLEST_RING, min(_LARGEST_RING, _ALL_SHELVES // pool.cores() >> 6 << 6))
        _local.memory = aligned_zeros(_RING_START + ring + _LARGEST_TILE)
        _local.memory[:_RING_START].view("i8")[_RING] = ring
        _local.address = _local.memory.ctypes.data
    return int(_local.address)


def holds(size: int, arguments: int) -> bool:
    return _SMALLEST_TILE <= size <= _LARGEST_TILE and _KEY + 2 + arguments <= _ENTRY_WORDS


def look_up(
    entry: EntryFunction, recipe: int, arguments: list[tuple[str, str]], size: int, home: str
) -> tuple[str, str]:
    """Where the packed tile is, and whether it has yet to be put there. `size` is a multiple of 64."""
    code = entry.code
    key: list[Int] = [entry.load(frame.LAUNCH), recipe, *(code.as_word(*each) for each in arguments)]
    site = code.offset("%frame", entry.layout.reserve(len(_SITE)), "i64")
    pointers = [("ptr", pointer) for pointer in (entry.load(frame.SHELF, "ptr"), site, home)]
    code.invoke(_routine(Routine(code.module), len(key)), *pointers, *(("i64", word) for word in (size, *key)))
    return code.word(site, _PLACE, "ptr"), code.compare("ne", code.word(site, _MISSING), 0)


def _routine(code: Routine, words: int) -> str:
    shelf, site, home = (code.parameter("ptr", 0) for _ in range(3))
    size, *key = (code.parameter("i64", 0) for _ in range(1 + words))
    launch, ring, top, clock = (code.word(shelf, field) for field in (_LAUNCH, _RING, _TOP, _CLOCK))
    top = code.select(code.compare("eq", launch, key[0]), top, ring)  # each launch starts on the same, warm, bytes
    reach = code.sub(ring, 2 * _LARGEST_TILE)  # what is found must outlast the storing of the other operand

    mixed: Int = 0
    for word in key[1:]:
        mixed = code.mul(code.add(code.op(f"xor i64 {mixed}, {code.op(f'lshr i64 {mixed}, 29')}"), word), _MIXER)
    index = code.mul(code.op(f"lshr i64 {mixed}, {64 - _TABLE_BITS}"), _ENTRY_WORDS)
    table = code.offset(shelf, _ENTRY_WORDS, "i64")
    entry = code.offset(table, index, "i64")
    for line in range(0, _ENTRY_WORDS * 8, HOST_CACHE_LINE):  # the operands push the table out of the cache
        code.prefetch(code.offset(code.offset(table, code.word(entry, _FOLLOWER), "i64"), line))
    code.set_word(code.offset(table, code.word(site, _PREVIOUS), "i64"), _FOLLOWER, index)
    code.set_word(site, _PREVIOUS, index)
    known = code.all([code.compare("eq", code.word(entry, k), word) for k, word in enumerate(key, _KEY)])
    stored_at = code.word(entry, _STORED_AT)
    found = code.all([known, code.compare("sle", code.sub(top, stored_at), reach)])
    recent = code.all([known, code.compare("sle", code.sub(clock, code.word(entry, _SEEN_AT)), reach)])

    trust = code.word(site, _TRUST)
    trusted = code.compare("sgt", trust, 0)
    comes_back = code.op(f"or i1 {found}, {recent}")
    changed = code.select(comes_back, code.minimum(code.add(trust, 1), _MOST_TRUST), code.sub(trust, 1))
    kept = code.op(f"or i1 {comes_back}, {trusted}")
    code.set_word(site, _TRUST, code.select(kept, changed, 0))

    stored_at = code.select(found, stored_at, code.select(kept, top, 0))
    place = code.offset(code.offset(shelf, _RING_START), code.op(f"urem i64 {stored_at}, {ring}"))
    code.set_word(site, _PLACE, code.select(kept, place, home, "ptr"), "ptr")
    code.set_word(site, _MISSING, code.select(found, 0, 1))
    packed = code.select(found, 0, size)
    for field, value in enumerate((stored_at, clock, *key), _STORED_AT):
        code.set_word(entry, field, value)
    code.set_word(shelf, _LAUNCH, key[0])
    code.set_word(shelf, _TOP, code.add(top, code.select(kept, packed, 0)))
    code.set_word(shelf, _CLOCK, code.add(clock, packed))
    return code.finish()
