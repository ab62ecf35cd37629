import numpy as np

import ptile as pt
from ptile import comm
from tests.support.twins import Twins, tile


def holding(flag, number, instruction, *operands, **options):
    """A kernel that has a flag pending across one instruction, and its argument."""
    array = next((operand for operand in operands if isinstance(operand, np.ndarray)), np.zeros(1))
    parts = tuple(... if operand is array else operand for operand in operands)

    @pt.kernel(sync="auto")
    def kernel(x):
        given = [x if part is ... else part() if callable(part) else part for part in parts]
        pt.set_flag(*flag.split("->"), number)
        instruction(*given, **options)
        pt.wait_flag(*flag.split("->"), number)

    return kernel, array


def twins(targets, case, flag, *call, **options):
    faulty, sound = (holding(flag, number, *call, **options) for number in (0, 1))
    return Twins(targets, f"uses flag {flag} id 0 inside", faulty, sound, case)


def only_if(targets, case, flag, faulty, sound, **options):
    """Both hold id 0, and the sound call takes a path without a handshake."""
    calls = (holding(flag, 0, *call, **options) for call in (faulty, sound))
    return Twins(targets, f"uses flag {flag} id 0 inside", *calls, case)


ints, floats, mask = tile(pt.i32, 8, 64), tile(pt.f32, 8, 64), tile(pt.u8, 8, 32, valid=(8, 8))
one, row = tile(pt.f32, 1, 8, valid=(1, 1)), tile(pt.f32, 1, 8)
index, table = tile(pt.i32, 1, 8), np.zeros((8, 64), np.float32)


def column(dtype):
    return tile(dtype, 8, 1, blayout="ColMajor")


def gather_into_mat(x):
    pt.mgather(pt.Tile(pt.f32, (16, 16), loc="Mat"), x[:16, :16], pt.GlobalTensor(x, (1, 16), (16, 1), dtype=pt.i32))


def conv(layout, *shape):
    return lambda: pt.ConvTile(pt.f32, shape, layout=layout, loc="Vec")


def reduce(x, *tiles):
    comm.treduce(comm.Group([x[0:1], x[1:2], x[2:3]], 0), x[3:4], *tiles)


def put(x, *tiles):
    comm.tput(x[4:], x[:4], *tiles)


def get(x, *tiles):
    comm.tget(x[4:], x[:4], *tiles)


def collective(instruction):
    return lambda x, *tiles: instruction(comm.Group([x[:4]], 0), x[4:], *tiles)


def merge(exhausted):
    return lambda: pt.tmrgsort(
        floats_in_a_row(), None, tile(pt.f32, 1, 128)(), floats_in_a_row(), floats_in_a_row(), exhausted=exhausted
    )


def last_id(flag, number, instruction, count):
    """With `count` staging tiles, the instruction takes the ids up to `number`. With one fewer, that id is free."""
    calls = (holding(flag, number, instruction, table, *[tile(pt.f32, 1, 64)] * n) for n in (count, count - 1))
    return Twins("a2a3 a5", f"uses flag {flag} id {number} inside", *calls, f"uses the flags {flag}")


def padded(pad):
    return pt.tfillpad, tile(pt.i8, 8, 64, pad="Zero"), tile(pt.i8, 8, 64, valid=(8, 40), pad=pad)


def joined(cols):
    return pt.tconcat, floats, tile(pt.f32, 8, 64, valid=(8, cols)), tile(pt.f32, 8, 64, valid=(8, 64 - cols))


def cut(cols):
    return pt.textract, *[tile(pt.f32, 16, 8, valid=(1, cols), blayout="ColMajor", slayout="RowMajor")] * 2, floats


@pt.kernel
def announce(out, signal, notifies: pt.Const):
    pt.texpands(filled := pt.Tile(pt.f32, (1, 8)), 1)
    if notifies:
        comm.tnotify(signal, 1)
    pt.tstore(out, filled)


def announced(notifies):
    return announce, np.zeros((1, 8), np.float32), np.zeros(1, np.int32), notifies


PLAIN, ON_INTEGERS, ON_FLOATS, LONG_ROWS = "It uses flag V->S", "On integers,", "On floats,", "On rows of more"


def counts():
    pt.texpands(filled := pt.Tile(pt.i32, (8, 8), valid=(8, 1)), 32)
    return filled


floats_in_a_row = tile(pt.f32, 1, 64)
one_index = tile(pt.i32, 1, 8, valid=(1, 1))
TWINS = [
    Twins("a2a3 a5", "error[race]", announced(False), announced(True), "ends with a barrier on all pipes"),
    last_id("MTE2->V", 2, reduce, 3),
    *(last_id("MTE2->MTE3", 1, copy, 2) for copy in (put, get, *map(collective, (comm.tgather, comm.tscatter)))),
    twins("a2a3 a5", "uses the flags MTE2->MTE3", "MTE3->MTE2", put, table, floats_in_a_row),
    *(twins("a2a3", PLAIN, "V->S", shift, ints, ints, ints) for shift in (pt.tshl, pt.tshr)),
    twins("a2a3", ON_INTEGERS, "V->S", pt.tpow, ints, ints, ints),
    twins("a2a3", ON_INTEGERS, "V->S", pt.tpows, ints, ints, 2),
    twins("a2a3", ON_FLOATS, "V->S", pt.tpow, floats, floats, floats),
    twins("a2a3", ON_FLOATS, "V->S", pt.tpows, floats, floats, 2.0),
    *(twins("a2a3", ON_INTEGERS, "V->S", fold, column(pt.i32), ints) for fold in (pt.trowmax, pt.trowmin)),
    only_if("a2a3", ON_INTEGERS, "V->S", (pt.trowsum, column(pt.i32), ints), (pt.trowsum, column(pt.f32), floats)),
    twins("a2a3", PLAIN, "V->S", pt.trowprod, column(pt.f32), floats),
    *(
        only_if("a2a3", LONG_ROWS, "V->S", (find, column(pt.u32), tile(pt.f32, 8, 72)), (find, column(pt.u32), floats))
        for find in (pt.trowargmax, pt.trowargmin)
    ),
    twins("a2a3", "Unless it spreads", "V->S", pt.trowexpand, floats, tile(pt.f32, 8, 8, valid=(8, 1))),
    twins("a2a3", PLAIN, "V->S", pt.tdequant, floats, tile(pt.i16, 8, 64), column(pt.f32), column(pt.f32)),
    twins("a2a3", "With a pattern", "V->S", pt.tscatter, floats, tile(pt.f32, 8, 32), mask_pattern="P0101"),
    twins("a2a3", "With indices,", "V->S", pt.tscatter, floats, floats, ints),
    twins("a2a3", "By comparison, it", "V->S", pt.tgather, ints, floats, column(pt.i32), column(pt.i32), None),
    only_if("a2a3 a5", "With `exhausted`, it", "V->S", (merge(True),), (merge(False),)),
    twins("a2a3", "For rows into Vec", "V->S", pt.mgather, floats, table, index),
    twins("a2a3", "For elements into Vec", "MTE2->S", pt.mgather, row, table, index, coalesce="Elem"),
    twins("a2a3 a5", "Into Mat, it", "S->MTE2", gather_into_mat, np.zeros((32, 16), np.float32)),
    twins("a2a3", "For rows, it", "V->S", pt.mscatter, table, floats, index),
    twins("a2a3", "For rows that it adds", "S->V", pt.mscatter, table, floats, index, atomic="Add"),
    twins("a2a3", "For elements, it", "MTE3->S", pt.mscatter, table, row, index, coalesce="Elem"),
    only_if(
        "a5",
        "For elements into Vec",
        "V->S",
        (pt.mgather, one, table, one_index),
        (pt.mgather, row, table, index),
        coalesce="Elem",
    ),
    only_if(
        "a5",
        "For elements, where",
        "V->S",
        (pt.mscatter, table, one, one_index),
        (pt.mscatter, table, row, index),
        coalesce="Elem",
    ),
    only_if("a2a3", "On bytes in Vec", "V->S", padded("Null"), padded("Zero")),
    only_if("a2a3", "Without counts", "V->S", joined(30), joined(32)),
    twins("a2a3", "With counts,", "MTE2->S", pt.tconcat, floats, floats, floats, counts, counts),
    only_if("a2a3 a5", "one of two results", "V->S", cut(1), cut(8)),
    only_if(
        "a2a3 a5", "Vec to Vec, where the type of `dst`", "V->S", (pt.textract, one, floats), (pt.textract, row, floats)
    ),
    only_if("a2a3 a5", "to Vec, where the type of `src`", "V->S", (pt.tinsert, floats, one), (pt.tinsert, floats, row)),
    only_if(
        "a2a3",
        "a plain `dst`",
        "V->S",
        (pt.ttrans, tile(pt.f32, 64, 8), floats),
        (pt.ttrans, *[tile(pt.f32, 16, 16)] * 2),
    ),
    twins(
        "a2a3",
        "From NCDHW, it",
        "MTE3->V",
        pt.ttrans,
        conv("FRACTAL_Z_3D", 16, 1, 16, 8),
        conv("NCDHW", 16, 8, 2, 1, 8),
    ),
    only_if(
        "a2a3",
        "From NC1HWC0 to FRACTAL_Z, where",
        "V->S",
        *((pt.ttrans, conv("FRACTAL_Z", 4, 1, 16, c0), conv("NC1HWC0", 16, 1, 2, 2, c0)) for c0 in (4, 8)),
    ),
    twins("a2a3", "It uses flag S->V", "S->V", pt.tsels, floats, mask, floats, None, 1.0),
    only_if("a2a3 a5", "On integers", "V->S", (pt.tdivs, ints, ints, 3), (pt.tdivs, floats, floats, 3)),
    only_if("a2a3 a5", "On integers", "V->S", (pt.trecip, ints, ints), (pt.trecip, floats, floats)),
    only_if(
        "a2a3",
        "Where `src1` is a tile",
        "V->S",
        (pt.tcmps, mask, floats, row, "LT"),
        (pt.tcmps, mask, floats, 1.0, "LT"),
    ),
]
