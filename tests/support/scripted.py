"""Kernels that take their instructions from an array, so that one compilation serves any number of random programs."""

import random

import numpy as np

import ptile as pt
from ptile.ir.context import current

VECTOR_PIPES, CUBE_PIPES = ("S", "V", "MTE2", "MTE3"), ("MTE2", "MTE1", "M", "FIX")
SET, WAIT, BARRIER, DRAIN, GET, RELEASE, MEET, WORK = range(8)  # the first kind of work; the others follow
ROWS, COLS, WIDTH = 16, 64, 96  # a whole tile is long enough to need no barrier on V


def order(op, a, b, c, pipes):
    for i in pt.unroll(4):
        if a == i:
            if op == BARRIER:
                pt.pipe_barrier(pipes[i])
            elif op == GET and pt.target() == "a5":
                pt.get_buf(pipes[i], c)
            elif op == RELEASE and pt.target() == "a5":
                pt.rls_buf(pipes[i], c)
            for j in pt.unroll(4):
                if i != j and b == j:
                    if op == SET:
                        pt.set_flag(pipes[i], pipes[j], c)
                    elif op == WAIT:
                        pt.wait_flag(pipes[i], pipes[j], c)
    if op == DRAIN:
        pt.pipe_barrier("ALL")


def vector_work(op, a, b, c, d, e, g, meets):
    """`a` and `b` are addresses, `c` and `d` a valid size, and `e` a row of this block's or the next's part of `g`."""
    x, y = (pt.Tile(pt.f32, (ROWS, COLS), valid=(c, d), addr=at) for at in (a, b))
    whole, again = pt.Tile(pt.f32, (ROWS, COLS), addr=a), pt.Tile(pt.f32, (ROWS, COLS), addr=a)
    column, tmp = pt.Tile(pt.f32, (ROWS, 1), valid=(c, 1), addr=b), pt.Tile(pt.f32, (ROWS, COLS), addr=3 * 4096)
    part = g[(pt.block_idx() + e // 8) % pt.block_num()]
    window = part[e % 8 : e % 8 + c, a // 1024 : a // 1024 + d]
    if op == MEET and meets:
        pt.syncall()
    elif op == WORK:
        pt.tload(x, window)
    elif op == WORK + 1:
        pt.tstore(window, x)
    elif op == WORK + 2:
        pt.tstore(window, x, atomic="AtomicAdd")
    elif op == WORK + 3:
        pt.tadd(x, x, y)
    elif op == WORK + 4:
        pt.tadds(y, x, 1.0)
    elif op == WORK + 5:
        pt.texpands(whole, 1.0)
    elif op == WORK + 6:
        pt.tadds(again, whole, 1.0)
    elif op == WORK + 7:
        pt.trowsum(column, x, tmp)
    elif op == WORK + 8:
        whole[c - 1, d - 1] = 2.0
    elif op == WORK + 9:
        part[e % 8, d] = whole[c - 1, d - 1]
    elif op == WORK + 10:
        current("").call("store_scalar", 0, {"dst": part[e % 8, d : d + 1], "value": 3, "cached": True}, None)
    elif op == WORK + 11:
        current("").call("load_scalar", 0, {"src": part[e % 8, d : d + 1], "cached": True}, "float")
    elif op == WORK + 12:
        pt.dcci(part[e % 8, d : d + 1])
    elif op == WORK + 13:
        pt.dcci()
        pt.dsb()
    elif op == WORK + 14:
        pt.tfillpad(pt.Tile(pt.f32, (ROWS, COLS), addr=b, pad="Zero"), x)
    elif op == WORK + 15:
        pt.tadds(y, x, whole[ROWS - 1, d - 1] + 1.0)
    elif op == WORK + 16:
        mask = pt.Tile(pt.u8, (ROWS, 32), valid=(ROWS, COLS // 8), addr=5 * 4096)
        pt.tcmps(mask, whole, 100.0 * e, "LT")
        pt.pipe_barrier("V")
        pt.tsel(whole, mask, whole, pt.Tile(pt.f32, (ROWS, COLS), addr=b), tmp)
    elif op > WORK + 16:
        indices, row = pt.Tile(pt.i32, (1, 8), addr=4 * 4096), pt.Tile(pt.f32, (1, 8), addr=b)
        pt.tci(indices, d)
        pt.set_wait_flag("S", "V", 7)
        if op == WORK + 17:
            pt.tgather(row, whole, indices)
        elif op == WORK + 18:
            pt.mgather(row, part[e % 8 : e % 8 + 1], indices, coalesce="Elem")
        else:
            pt.mscatter(part[e % 8 : e % 8 + 1], row, indices, coalesce="Elem")
        pt.set_wait_flag("V", "S", 7)


VECTOR_WORK = ["MTE2", "MTE3", "MTE3", "V", "V", "V", "V", "V", "S", "S", "S", "S", "S", "S"] + ["V"] * 6
VECTOR_WEIGHTS = 6, 5, 1, 3, 3, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1


def cube_work(op, a, b, c, d, e, g, h):
    """`a` and `b` choose buffers, and `c` the rows of a product, which a compact tile takes its pitch from."""
    staged = pt.Tile(pt.f16, (32, 32), loc="Mat", addr=a)
    left = pt.Tile(pt.f16, (32, 32), loc="Left", valid=(c, 32), compact="Normal", addr=b)
    right = pt.Tile(pt.f16, (32, 32), loc="Right", addr=b)
    acc = pt.Tile(pt.f32, (32, 32), loc="Acc", valid=(c, 32), compact="Normal", addr=a)
    window = g[(pt.block_idx() + e // 8) % pt.block_num(), e % 8 : e % 8 + c, :32]
    if op == WORK:
        pt.tload(staged, h)
    elif op == WORK + 1:
        pt.textract(left, staged, 0, 0)
        pt.tmov(right, staged)
    elif op == WORK + 2:
        pt.tmatmul(acc, left, right)
    elif op == WORK + 3:
        pt.tmatmul_acc(acc, acc, left, right, phase="Final")
    elif op == WORK + 4:
        pt.tmatmul(acc, left, right, phase="Partial")
    elif op == WORK + 5:
        pt.tstore(window, acc)
    elif op == WORK + 6:
        pt.tstore(window, acc, phase="Final")


CUBE_WORK = ["MTE2", "MTE1", "M", "M", "M", "FIX", "FIX"]


@pt.kernel
def vector_script(g, script, meets: pt.Const):
    for line in range(script.shape[0]):
        op, a, b, c, d, e = (script[line, k] for k in range(6))
        if op < MEET:
            order(op, a, b, c, VECTOR_PIPES)
        else:
            vector_work(op, a, b, c, d, e, g, meets)


@pt.kernel
def cube_script(g, script, h):
    for line in range(script.shape[0]):
        op, a, b, c, d, e = (script[line, k] for k in range(6))
        if op < MEET:
            order(op, a, b, c, CUBE_PIPES)
        else:
            cube_work(op, a, b, c, d, e, g, h)


def ordering(rng, source, destination):
    way, number = rng.random(), rng.randrange(1, 3)
    if way < 0.15:
        return [(DRAIN,)]
    if source == destination:
        return [(BARRIER, source)]
    if way < 0.2:
        return [(op, pipe, 0, number) for pipe in (source, destination) for op in (GET, RELEASE)]
    return [(SET, source, destination, number), (WAIT, source, destination, number)]


def _script(rng, work, pipes, prologue):
    """Each piece of work is ordered after the last, but now and then that is left out, or a flag is moved."""
    lines, last, care = [*prologue, (DRAIN,)], None, rng.choice([1, 0.95, 0.8, 0.5])
    for line, pipe in work:
        if last is not None and rng.random() < care:
            lines += ordering(rng, pipes.index(last), pipes.index(pipe))
        lines, last = [*lines, line], pipe
    if flags := [k for k, line in enumerate(lines) if line[0] < DRAIN and rng.random() > care]:
        lines.insert(max(flags[0] + rng.randrange(-3, 4), 0), lines.pop(flags[0]))
    return np.array([(*line, 0, 0, 0, 0, 0)[:6] for line in lines], np.int32)


def random_launch(seed, kind):
    """A kernel, a function that makes its arguments, and its blocks. `kind` is "vector", "meeting" or "cube"."""
    rng = random.Random(seed)
    blocks, role = rng.choice([1, 2, 3]), rng.choice([lambda g: g] * 6 + [pt.workspace, pt.output])
    rows = [0, 0, 1, 3] + [8] * (rng.random() < (0.7 if kind == "meeting" else 0.15))

    def g():
        return role(np.arange(blocks * 40 * WIDTH, dtype=np.float32).reshape(blocks, 40, WIDTH) % 251)

    if kind == "cube":
        heights, places = rng.choice([[32], [16], [32, 32, 16]]), rng.choice([[0], [0, 4096]])
        chosen = rng.choices(range(len(CUBE_WORK)), k=rng.randrange(2, 9))
        work = [
            ((WORK + k, *rng.choices(places, k=2), rng.choice(heights), 0, rng.choice(rows)), CUBE_WORK[k])
            for k in chosen
        ]
        filled = [line for k in range(3) for at in places for line in ((WORK + k, at, at, heights[0]), (DRAIN,))]
        script = _script(rng, work, CUBE_PIPES, filled[: rng.choice([99, 99, 99, 2])])
        return cube_script, lambda: (g(), script, np.ones((32, 32), np.float16)), blocks
    sizes = rng.choice([[(ROWS, COLS)], [(ROWS, COLS), (3, 8)], [(5, 24), (5, 20), (2, COLS)]])
    places, work = rng.choice([[0], [0, 4096], [0, 4096, 8192], [0, 256, 4096]]), []
    for k in rng.choices(range(len(VECTOR_WORK)), VECTOR_WEIGHTS, k=rng.randrange(2, 10)):
        work.append(((WORK + k, *rng.choices(places, k=2), *rng.choice(sizes), rng.choice(rows)), VECTOR_WORK[k]))
        if kind == "meeting" and rng.random() < 0.5:
            work.append(((MEET, 0, 0, 1, 1), "S"))
    filling = rng.choice([(WORK + 5, 1, 1), (WORK + 5, 1, 1), (WORK, *sizes[0])])
    script = _script(
        rng, work, VECTOR_PIPES, [line for at in places for line in ((filling[0], at, at, *filling[1:]), (DRAIN,))]
    )
    return vector_script, lambda: (g(), script, kind == "meeting"), blocks
