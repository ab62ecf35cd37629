import numpy as np

import ptile as pt
from tests.support.twins import Twins, call, in_cpp, tile

NZ = {"blayout": "ColMajor", "slayout": "RowMajor"}
ROWS = tile(pt.f32, 16, 16)


def look_up(instruction, make_tile=ROWS, shape=(16, 16), stride=(16, 1), layout="ND", indices=(1, 16), **options):
    @pt.kernel(sync="auto")
    def kernel(x):
        pt.texpands(indexes := pt.Tile(pt.i32, (indices[0], -(-indices[1] // 8) * 8), valid=indices), 0)
        table = pt.GlobalTensor(x, shape, stride, layout=layout)
        operands = (make_tile(), table) if instruction is pt.mgather else (table, make_tile())
        instruction(*operands, indexes, **options)

    return kernel, np.zeros(1024, np.float32)


def into_mat(layout="ND", step=1, scratch=None):
    @pt.kernel(sync="auto")
    def kernel(x, ids, room):
        table = pt.GlobalTensor(x, (16, 16), (16, 1) if layout == "ND" else (1, 16), layout=layout)
        dst = pt.Tile(pt.f32, (16, 16), loc="Mat")
        if scratch is None:
            pt.mgather(dst, table, ids[0, 0 : 16 * step : step])
        else:
            pt.mgather(dst, table, ids, room, coalesce="Elem")

    return kernel, np.zeros(256, np.float32), np.zeros((16, 32), np.int32), np.zeros((16, 16), scratch or np.float32)


def twins_of(way):
    def strips(cols):
        return look_up(way, tile(pt.f32, 16, 16, valid=(16, cols), **NZ), (2, 1, 16, 8), (128, 128, 8, 1), "NZ")

    def planes(stride):
        return look_up(way, ROWS, (2, 8, 16), (stride, 16, 1), indices=(16, 16), coalesce="Elem")

    def clamped(shape):
        return look_up(way, ROWS, shape, (128, 16, 1), oob="Clamp")

    def large(cols):
        return look_up(way, tile(pt.f32, 16, cols, valid=(16, 16)))

    plain, by_element = look_up(way), look_up(way, indices=(16, 16), coalesce="Elem")
    return [
        Twins("a2a3", "both ND, or both NZ", look_up(way, stride=(1, 16), layout="DN"), plain),
        Twins("a2a3 a5", "of a row of an ND table are adjacent", look_up(way, stride=(32, 2)), plain),
        Twins("a5", "of a row of an ND table are adjacent", look_up(way, stride=(32, 1)), plain),
        Twins("a5", "is the width of the table", look_up(way, shape=(16, 32), stride=(32, 1)), plain),
        Twins("a2a3 a5", "and not down its first column", look_up(way, indices=(16, 1)), plain),
        Twins("a5", "or both `DYNAMIC`", in_cpp(by_element, dynamic=[0]), in_cpp(by_element, dynamic=[0, 1])),
        Twins("a5", "or both `DYNAMIC`", in_cpp(plain, dynamic=[0, 1]), in_cpp(plain)),
        Twins("a5", "at most 216 KiB", large(3456), large(3448)),
        Twins("a2a3 a5", "exactly one index", look_up(way, indices=(1, 17)), plain),
        Twins("a2a3 a5", "exactly one index", look_up(way, indices=(17, 16), coalesce="Elem"), by_element),
        Twins("a2a3 a5", "evenly spaced", planes(256), planes(128)),
        Twins("a2a3", "all of its columns are valid", strips(8), strips(16)),
        Twins("a5", "addressed as plain matrices", strips(16), plain),
        Twins("a5", "addressed as plain matrices", look_up(way, stride=(1, 16), layout="DN"), plain),
        Twins("a5", "takes no outer dimensions", clamped((2, 8, 16)), clamped((1, 16, 16))),
    ]


def halves(atomic):
    @pt.kernel(sync="auto")
    def kernel(x):
        pt.texpands(indexes := pt.Tile(pt.i32, (1, 8)), 0)
        pt.mscatter(x, pt.Tile(pt.f16, (8, 16)), indexes, atomic=atomic)

    return kernel, np.zeros((8, 16), np.float16)


def indices_in_vec():
    return call(pt.mgather, tile(pt.f32, 16, 16, loc="Mat"), np.zeros((16, 16), np.float32), tile(pt.i32, 1, 16))


TWINS = [
    Twins("a2a3 a5", "The indices for a `Mat` tile lie", indices_in_vec(), into_mat()),
    Twins("a2a3", "The only atomic operation", look_up(pt.mscatter, atomic="Max"), look_up(pt.mscatter, atomic="Add")),
    Twins("a5", "The atomic operations take", halves("Max"), halves("Add")),
    *twins_of(pt.mgather),
    *twins_of(pt.mscatter),
    Twins("a2a3 a5", "and its table is ND.", into_mat("DN"), into_mat()),
    Twins("a2a3 a5", "Indices in global memory are adjacent", into_mat(step=2), into_mat()),
    Twins("a2a3 a5", "has the dtype of `dst`", into_mat(scratch=np.int32), into_mat(scratch=np.float32)),
]
