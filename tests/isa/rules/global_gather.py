import numpy as np

import ptile as pt
from tests.support.twins import Twins, tile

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

    plain, by_element = look_up(way), look_up(way, indices=(16, 16), coalesce="Elem")
    return [
        Twins("a2a3 a5", "exactly one index", look_up(way, indices=(1, 17)), plain),
        Twins("a2a3 a5", "exactly one index", look_up(way, indices=(17, 16), coalesce="Elem"), by_element),
        Twins("a2a3 a5", "evenly spaced", planes(256), planes(128)),
        Twins("a2a3", "all of its columns are valid", strips(8), strips(16)),
        Twins("a5", "addressed as plain matrices", strips(16), plain),
        Twins("a5", "addressed as plain matrices", look_up(way, stride=(1, 16), layout="DN"), plain),
        Twins("a5", "takes no outer dimensions", clamped((2, 8, 16)), clamped((1, 16, 16))),
    ]


TWINS = [
    *twins_of(pt.mgather),
    *twins_of(pt.mscatter),
    Twins("a2a3 a5", "and its table is ND.", into_mat("DN"), into_mat()),
    Twins("a2a3 a5", "Indices in global memory are adjacent", into_mat(step=2), into_mat()),
    Twins("a2a3 a5", "has the dtype of `dst`", into_mat(scratch=np.int32), into_mat(scratch=np.float32)),
]
