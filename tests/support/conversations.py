"""Scripted kernels whose cores talk: by cross-core flags, through words that they poll, or as the ranks of a world."""

import random

import numpy as np

import ptile as pt
from ptile import comm
from tests.support.scripted import DRAIN, MEET, VECTOR_PIPES, order, ordering

LOAD, STORE, DOUBLE, STEER, SCATTER, GATHER, SEND, RECEIVE, COUNT, RESET, PUT, GET, COPY = range(MEET, MEET + 13)
PIPE_OF = {LOAD: 2, STORE: 3, DOUBLE: 1, STEER: 0, SCATTER: 1, GATHER: 1, PUT: 3, GET: 3, COPY: 0}
ROWS, LINES = 8, 60


def work(op, a, b, g, picks):
    """`a` is the address of a tile, and `b` a row of `g`."""
    tile, indices = pt.Tile(pt.i32, (2, 16), addr=a), pt.Tile(pt.i32, (1, 8), valid=(1, 2), addr=1024)
    if op == LOAD:
        pt.tload(tile, g[b : b + 2, :16])
    elif op == STORE:
        pt.tstore(g[b : b + 2, :16], tile)
    elif op == DOUBLE:
        pt.tadd(tile, tile, tile)
    elif op == STEER:
        for _ in range(tile[0, 0] & 1, 2):
            pt.tload(pt.Tile(pt.i32, (1, 8), addr=2048), picks[tile[0, 1] & 1 :][:1, :8])
            pt.pipe_barrier("MTE2")
    elif op in (SCATTER, GATHER):
        pt.pipe_barrier("ALL")
        pt.tload(indices, picks[b : b + 1, :2])
        pt.pipe_barrier("ALL")
        if op == SCATTER:
            pt.mscatter(g[:, :16], tile, indices)
        else:
            pt.mgather(tile, g[:, :16], indices)


def by_flags(op, a, b, c, g, words, world):
    for pipe in pt.unroll(4):
        if op == SEND and a == pipe:
            pt.set_cross_core_flag(VECTOR_PIPES[pipe], b, mode=0)
        elif op == RECEIVE and a == pipe:
            pt.wait_cross_core_flag(b, VECTOR_PIPES[pipe])


def by_polling(op, a, b, c, g, words, world):
    if op in (SEND, RESET):
        words[b, 0] = c
    elif op == COUNT:
        pt.texpands(one := pt.Tile(pt.i32, (1, 16), addr=3072), 1)
        pt.set_wait_flag("V", "MTE3", 3)
        pt.tstore(words[b : b + 1, :16], one, atomic="AtomicAdd")
        pt.set_wait_flag("MTE3", "S", 3)
    elif op == RECEIVE:
        while words[b, 0] < c:
            pass


def by_ranks(op, a, b, c, g, words, world):
    stage = pt.Tile(pt.i32, (2, 16), addr=3072)
    if op in (SEND, RESET):
        comm.tnotify(comm.remote(world, words, a)[b, :1], c, "Set")
    elif op == COUNT:
        comm.tnotify(comm.remote(world, words, a)[b, :1], 1, "AtomicAdd")
    elif op == RECEIVE:
        comm.twait(words[b, :1], c, "GE")
    elif op == PUT:
        comm.tput(comm.remote(world, g, c)[b : b + 2, :16], g[6:8, :16], stage)
    elif op == GET:
        comm.tget(g[6:8, :16], comm.remote(world, g, c)[b : b + 2, :16], stage)
    elif op == COPY:
        session = comm.build_async_session(pt.Tile(pt.u8, (1, 256), addr=4096), words[ROWS - 1], 3)
        event = comm.tput_async(comm.remote(world, g, c)[b], g[7], session)
        if a == 0:
            comm.wait_async_event(event, session)


WAYS = {"flags": by_flags, "polling": by_polling, "ranks": by_ranks}


@pt.kernel
def conversation(g, words, scripts, picks, world, way: pt.Const):
    script = scripts[comm.rank(world) if way == "ranks" else pt.block_idx()]
    for line in range(script.shape[0]):
        op, a, b, c = (script[line, k] for k in range(4))
        if op < MEET:
            order(op, a, b, c, VECTOR_PIPES)
        elif op < SEND:
            work(op, a, b, g, picks)
        else:
            WAYS[way](op, a, b, c, g, words, world)


def _handover(rng, way, scripts, turn, last, care):
    """The core whose turn it was tells the others that it is done. Mostly it first waits for its pipe `last`."""
    sender, word = turn % len(scripts), rng.randrange(2)
    if way == "flags":
        for script in scripts:
            own = last if rng.random() < care else rng.randrange(4)
            pair = [(SEND, own, word), (RECEIVE, rng.choice([0, 0, 1, 2, 3]), word + (rng.random() > care**0.2))]
            script += pair[:: rng.choice([1, 1, -1]) if pair[1][1] not in (0, own) or rng.random() > care else 1]
            script += [(DRAIN,)] * (rng.random() < care - 0.3)
        return
    scripts[sender] += ordering(rng, last, 0) * (rng.random() < care)
    signal = rng.choice([SEND, COUNT])
    for core in range(len(scripts)) if way == "ranks" else [0]:
        scripts[sender].append((signal, core, turn, 1))
    for core, script in enumerate(scripts):
        script += [(RECEIVE, 0, turn, 1 + (rng.random() > care**0.1))] * (rng.random() < care**0.3)
        script += [(RESET, core, turn, 0)] * (rng.random() > care**0.2)


def random_conversation(seed, way):
    """The scripts of two or three cores, which take turns at the same rows, and a table of rows to pick."""
    rng = random.Random(seed)
    care, kinds = rng.choice([1, 1, 0.9, 0.7]), [LOAD, STORE, STORE, DOUBLE, STEER, SCATTER, GATHER]
    kinds += [PUT, GET, COPY] * 2 * (way == "ranks")
    scripts = [[(LOAD, 0, 6), (DRAIN,)] for _ in range(rng.choice([2, 3]))]
    for turn in range(rng.randrange(1, 4)):
        script, last = scripts[turn % len(scripts)], 0
        for op in rng.choices(kinds, k=rng.randrange(1, 4)):
            script += ordering(rng, last, 2 if op in (PUT, GET) else PIPE_OF[op]) * (rng.random() < care)
            rank = rng.randrange(len(scripts) + (rng.random() > care**0.2))
            script.append((op, 256 * (rng.random() > care), rng.randrange(4), rank))
            last = PIPE_OF[op]
        _handover(rng, way, scripts, turn, last, care)
    lines = np.full((len(scripts), LINES, 4), (DRAIN, 0, 0, 0), np.int32)
    for core, script in enumerate(scripts):
        lines[core, : len(script)] = [(*line, 0, 0, 0)[:4] for line in script]
    return lines[:, : max(map(len, scripts))], np.int32([rng.sample(range(ROWS), 8) for _ in range(4)])
