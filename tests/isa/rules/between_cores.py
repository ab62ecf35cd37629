import numpy as np

import ptile as pt
from tests.support.twins import Twins

RING = np.zeros(1 << 16, np.float32)


@pt.kernel(sync="auto")
def half_of_a_view(ring, rows, constant: pt.Const):
    fifo = pt.Fifo(0, "DIR_V2C_GM", 1024, 2, gm=ring)
    with pt.vector():
        pt.talloc(fifo, pt.GlobalTensor(ring, (8 if constant else rows, 16), (16, 1)), split="TILE_UP_DOWN")


@pt.kernel(sync="auto")
def through_global(ring, rows: pt.Const, cols: pt.Const, valid: pt.Const):
    fifo = pt.Fifo(0, "DIR_V2C", rows * cols * 4, 1, gm=ring, local_slot_num=1)
    with pt.vector():
        pt.tpush(fifo, pt.Tile(pt.f32, (rows // 2, cols), valid=(rows // 2, valid)), split="TILE_UP_DOWN")
    with pt.cube():
        mat = pt.Tile(pt.f32, (rows, cols), loc="Mat", blayout="RowMajor", slayout="NoneBox", valid=(rows, valid))
        pt.tpop(fifo, mat, split="TILE_UP_DOWN")


@pt.kernel(sync="auto")
def six_items(ring, slots: pt.Const):
    fifo = pt.Fifo(0, "DIR_V2C_GM", 1024, slots, gm=ring)
    for _ in range(6):
        with pt.vector():
            pt.tpush(fifo, pt.Tile(pt.f32, (8, 16)), split="TILE_UP_DOWN")
        with pt.cube():
            pt.tpop(fifo, pt.Tile(pt.f32, (16, 16), loc="Mat"), split="TILE_UP_DOWN")
            pt.tfree(fifo, split="TILE_UP_DOWN")


@pt.kernel(sync="auto")
def pushed_out(ring, layout: pt.Const = "NZ2ND", relu: pt.Const = "NoRelu"):
    fifo = pt.Fifo(0, "DIR_C2V_GM", 1024, 2, gm=ring)
    with pt.cube():
        pt.tpush(fifo, pt.Tile(pt.f32, (16, 16), loc="Acc"), layout=layout, relu=relu)


TWINS = [
    Twins("a2a3 a5", "through global memory only as ND", (pushed_out, RING, "NZ2DN"), (pushed_out, RING)),
    Twins("a5", "converts or rectifies", (pushed_out, RING, "NZ2ND", "NormalRelu"), (pushed_out, RING)),
    Twins("a2a3 a5", "an odd number of slots", (six_items, RING, 5), (six_items, RING, 4)),
    Twins("a2a3 a5", "from the type of the view", (half_of_a_view, RING, 8, False), (half_of_a_view, RING, 8, True)),
    Twins("a2a3", "4,096 valid rows", (through_global, RING, 4096, 8, 8), (through_global, RING, 4094, 8, 8)),
    Twins("a2a3", "popped in whole blocks", (through_global, RING, 16, 16, 12), (through_global, RING, 16, 16, 8)),
]
