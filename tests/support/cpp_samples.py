"""Kernels whose C++ is kept in `cpp/`, each with arguments that it runs on."""

import numpy as np

import ptile as pt
from ptile import comm
from ptile.demos.gemm import gemm
from tests.support.common import random


@pt.kernel
def arithmetic(out, reals, a, b, x):
    out[0], out[1] = a // b, a % b
    out[2] = out.shape[0] // 3 + out.shape[0] % 3
    out[3] = (1 << abs(b) + 30) - (a >> 1) - (a - b) * -a
    out[4] = (100000 if a < b else 7) * 100000
    out[5] = (a & 6 | 1) == 3 or (not a > b and b != 0)
    out[6], out[7] = (10, 20, 30)[a % 3], max(a, b) + int(x) + round(x)
    reals[0], reals[1] = x // 2, x % 2
    reals[2] = min(x, 0.1) + a / b - abs(x) ** 0.5
    reals[3] = float("-inf") if out[0] < 0 else reals[0]


@pt.kernel
def control_flow(out, x, n, step):
    a, b, total = 0, 1, 0
    for _ in range(n):
        a, b = b, a + b
    for i in range(n, -3, -2):
        if x[abs(i)] < 0:
            continue
        total += i // 2
        if total > 100:
            break
    for i in range(0, n, step):
        last = i
    while b > 1:
        if b % 2:
            out[3] = b
            b -= 1
        elif b % 3:
            b //= 2
        else:
            out[4] = b
            b //= 3
    k = 0
    while x[k] != 7:
        k += 1
    assert k < 100
    out[0], out[1], out[2] = a + k, total, last


@pt.kernel
def chosen_tiles(out, x):
    ring = [pt.Tile(x.dtype, (1, 16)) for _ in range(3)]
    new, old = pt.Tile(x.dtype, (1, 16)), pt.Tile(x.dtype, (1, 16), valid=(1, 8))
    pt.set_valid(old, 1, 16)
    pt.texpands(old, 0.5)
    for i in range(x.shape[0]):
        pt.tload(ring[i % 3], x[i])
        pt.set_wait_flag("MTE2", "V", i % 3)
        pt.tadd(new, old, ring[i % 3])
        pt.set_wait_flag("V", "S")
        new[0, i] = new[0, i] + new.valid[1]
        pt.set_wait_flag("S", "V")
        pt.tmuls(new, ring[0] if i < 2 else new, i)
        pt.pipe_barrier("ALL")
        new, old = old, new
    pt.tstore(out[:16], old)


@pt.kernel
def main(größe, 输入, int, half=2):
    tile, TLOAD = pt.Tile(pt.f32, (1, 8)), pt.Tile(pt.f32, (1, 8))
    for new in range(int):
        pt.tload(tile, 输入[new])
        pt.pipe_barrier("ALL")
        blocks = __x = new * half
        pt.tadds(TLOAD, tile, blocks + __x)
        pt.pipe_barrier("ALL")
        pt.tstore(größe[new], TLOAD)


def _product(a, b):
    in_l1 = pt.Tile(pt.f16, (32, 32), loc="Mat"), pt.Tile(pt.f16, (32, 32), loc="Mat")
    left, right = pt.Tile(pt.f16, (32, 32), loc="Left"), pt.Tile(pt.f16, (32, 32), loc="Right")
    acc = pt.Tile(pt.f32, (32, 32), loc="Acc")
    pt.tload(in_l1[0], a[:32, :32])
    pt.tload(in_l1[1], b[:32, :32])
    pt.set_wait_flag("MTE2", "MTE1")
    pt.tmov(left, in_l1[0])
    pt.tmov(right, in_l1[1])
    pt.set_wait_flag("MTE1", "M")
    pt.tmatmul(acc, left, right)
    pt.set_wait_flag("M", "FIX")
    return acc


def _rectify(out, part):
    row = pt.subblock_idx() * 16
    pt.set_wait_flag("MTE2", "V")
    pt.trelu(part, part)
    pt.set_wait_flag("V", "MTE3")
    pt.tstore(out[row : row + 16, :32], part)


@pt.kernel
def fifo(out, a, b, ring):
    pipe = pt.Fifo(0, "DIR_C2V", 4096, 2, gm=ring)
    with pt.cube():
        pt.tpush(pipe, _product(a, b), split="TILE_UP_DOWN")
    with pt.vector():
        part = pt.Tile(pt.f32, (16, 32))
        pt.tpop(pipe, part, split="TILE_UP_DOWN")
        _rectify(out, part)
        pt.set_wait_flag("MTE3", "V")
        pt.tfree(pipe, split="TILE_UP_DOWN")


@pt.kernel
def fifo_of_views(out, a, b, ring):
    pipe = pt.Fifo(2, "DIR_C2V", 4096, 2, gm=ring)
    with pt.cube():
        slot = pt.talloc(pipe, pt.GlobalTensor(ring, (32, 32), (32, 1)), split="TILE_UP_DOWN")
        pt.tstore(slot, _product(a, b))
        pt.tpush(pipe, slot, split="TILE_UP_DOWN")
    with pt.vector():
        part = pt.Tile(pt.f32, (16, 32))
        slot = pt.tpop(pipe, pt.GlobalTensor(ring, (16, 32), (32, 1)), split="TILE_UP_DOWN")
        pt.tload(part, slot)
        pt.tfree(pipe, slot, split="TILE_UP_DOWN")
        _rectify(out, part)


@pt.kernel
def cross_core_flag(out, a, b, between):
    with pt.cube():
        pt.tstore(between[:32, :32], _product(a, b))
        pt.set_cross_core_flag("FIX", 3)
    with pt.vector():
        part, first = pt.Tile(pt.f32, (16, 32)), pt.subblock_idx() * 16
        pt.wait_cross_core_flag(3)
        pt.tload(part, between[first : first + 16, :32])
        _rectify(out, part)


@pt.kernel
def left_out_scratch(out, bits, x):
    tile, column = pt.Tile(pt.f32, (8, 128)), pt.Tile(pt.f32, (8, 1))
    a, b = (pt.Tile(pt.i16, (2, 16), valid=(bits.shape[0], 16)) for _ in range(2))
    pt.tload(tile, x[:8, :128])
    pt.tload(a, bits[:, :16])
    pt.set_wait_flag("MTE2", "V")
    pt.trowmax(column, tile)
    pt.txors(b, a, 0xFFF0)
    pt.set_wait_flag("V", "MTE3")
    pt.tstore(out[:8], column)
    pt.tstore(bits[:, :16], b)


@pt.kernel(target="a5")
def convolution(out, x, weights):
    image = pt.ConvTile(pt.f16, (1, 1, 4, 8, 16), filter=(3, 3), stride=(1, 2), padding=(1, 1, 1, 1), pad_value=0.5)
    in_l1, right = pt.Tile(pt.f16, (144, 16), loc="Mat"), pt.Tile(pt.f16, (144, 16), loc="Right")
    left, acc = pt.Tile(pt.f16, (16, 144), loc="Left"), pt.Tile(pt.f32, (16, 16), loc="Acc")
    pt.tload(image, pt.GlobalTensor(x, (1, 1, 4, 8, 16), (512, 512, 128, 16, 1)))
    pt.tload(in_l1, pt.GlobalTensor(weights, (144, 16), (16, 1)))
    pt.set_wait_flag("MTE2", "MTE1")
    pt.timg2col(left, image, mode="FMATRIX_A_AUTO")
    pt.tmov(right, in_l1)
    pt.set_wait_flag("MTE1", "M")
    pt.tmatmul(acc, left, right)
    pt.set_wait_flag("M", "FIX")
    pt.tstore(pt.GlobalTensor(out, (16, 16), (16, 1)), acc, relu="NormalRelu")


@pt.kernel
def ranks(world, out, x, signal, workspace):
    acc, received = pt.Tile(pt.f32, (1, 64)), pt.Tile(pt.f32, (1, 64))
    peer = 1 - comm.rank(world)
    comm.treduce(comm.group(world, x, 2), out, acc, received, "Max")
    comm.tput(comm.remote(world, out, peer), x, acc, atomic="AtomicAdd")
    session = comm.build_async_session(pt.Tile(pt.u8, (1, 256)), workspace)
    event = comm.tget_async(out, comm.remote(world, x, peer), session)
    comm.wait_async_event(event, session)
    comm.tnotify(comm.remote(world, signal, peer), peer + 1, "Set")
    while not comm.ttest(signal, 1):
        pass


def _mixed(*last):
    return np.zeros((32, 32), np.float32), random((32, 32), np.float16), random((32, 32), np.float16, 1), *last


SAMPLES = {
    "gemm": (
        gemm,
        "a2a3",
        (np.zeros((128, 256), np.float32), *(random(s, np.float16) for s in ((128, 192), (192, 256)))),
    ),
    "arithmetic": (arithmetic, "a2a3", (np.zeros(8, np.int64), np.zeros(4, np.float32), -7, 2, -2.5)),
    "control_flow": (control_flow, "a2a3", (np.zeros(5, np.int32), np.int32([1, 2, 3, -1, 4, 7, 1, 1, 1, 1]), 9, 4)),
    "chosen_tiles": (chosen_tiles, "a2a3", (np.zeros(16, np.float16), random((5, 16), np.float16))),
    "names": (main, "a2a3", (np.zeros((3, 8), np.float32), random((3, 8)), 3, 2)),
    "fifo_a2a3": (fifo, "a2a3", _mixed(np.zeros(2048, np.float32))),
    "fifo_a5": (fifo, "a5", _mixed(np.zeros(2048, np.float32))),
    "fifo_of_views": (fifo_of_views, "a2a3", _mixed(np.zeros(2048, np.float32))),
    "cross_core_flag": (cross_core_flag, "a2a3", _mixed(np.zeros((32, 32), np.float32))),
    "convolution": (convolution, "a5", (np.zeros(256, np.float32), random(512, np.float16), random(2304, np.float16))),
    "ranks": (ranks, "a2a3", (np.zeros(4, np.int64), *random((2, 100)), np.zeros(1, np.int32), np.zeros(64, np.uint8))),
    "left_out_scratch": (
        left_out_scratch,
        "a2a3",
        (np.zeros(8, np.float32), random((2, 16), np.int16), random((8, 128))),
    ),
}
