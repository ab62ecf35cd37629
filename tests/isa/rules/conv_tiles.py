import numpy as np

import ptile as pt
from tests.isa.rules.cube import BOTH, MAT, ND
from tests.isa.rules.load_store import move
from tests.support.twins import Twins, call, in_cpp, tile

MAP = (1, 2, 2, 4, 16)


def conv(shape, layout="NC1HWC0", dtype=pt.f16, **options):
    return lambda: pt.ConvTile(dtype, shape, layout=layout, **options)


def alike(shape, instruction=pt.tload, **options):
    operands = conv(shape, **options), np.zeros(shape, np.float16)
    return call(instruction, *(operands if instruction is pt.tload else operands[::-1]))


def from_planes(made, shape, layout):
    return move(pt.tload, made, shape, tuple(int(np.prod(shape[k + 1 :])) for k in range(len(shape))), pt.f16, layout)


def rows_apart(pitch):
    return move(pt.tload, conv((1, 1, 2, 1, 16)), (1, 1, 2, 1, 16), (0, 0, pitch, 16, 1), pt.f16)


def filters(count, dtype=pt.f16):
    c0 = 32 // np.dtype(dtype).itemsize
    return call(pt.textract, tile(dtype, c0, 16, loc="Right"), conv((1, 1, 1, count, c0), "FRACTAL_Z", dtype))


@pt.kernel(sync="auto")
def convolve(image, weights, bias, order: pt.Const):
    loads = {
        "image": (fmap := conv(MAP)(), image),
        "weights": (conv((2, 1, 16, 16), "FRACTAL_Z")(), weights),
        "bias": (pt.Tile(pt.f16, (1, 16), **MAT, **ND), bias),
    }
    for name in order.split():
        pt.tload(*loads[name])
    pt.timg2col(pt.Tile(pt.f16, (16, 16), loc="Left", valid=(8, 16)), fmap, mode="FMATRIX_A_AUTO")


def loading(order):
    return convolve, *(np.zeros(shape, np.float16) for shape in (MAP, (2, 1, 16, 16), (1, 16))), order


VOLUME, PLANES = conv((1, 2, 1, 2, 4, 16), "NDC1HWC0"), (16, 16, 2, 2)


def moved(*shape, layout="FRACTAL_Z"):
    return in_cpp(call(pt.tmov, tile(pt.f16, 32, 32, loc="Right"), conv(shape, layout)))


TWINS = [
    Twins(BOTH, "its fourth size is its number", moved(2, 2, 16, 16), moved(2, 1, 1, 32, 16)),
    Twins(BOTH, "FRACTAL_Z_3D nothing is moved", moved(2, 2, 16, 16, layout="FRACTAL_Z_3D"), moved(1, 2, 1, 32, 16)),
    Twins(BOTH, "only if it lies in `Mat`", alike(MAP, loc="Vec"), alike(MAP)),
    Twins(BOTH, "only if it lies in `Mat`", alike((1, 1, 2, 4, 4)), alike(MAP)),
    Twins("a2a3", "are not put into blocks", from_planes(conv(MAP), (1, 32, 2, 4), "NCHW"), alike(MAP)),
    Twins("a2a3", "counted in blocks of 32 bytes", rows_apart(24), rows_apart(32)),
    Twins("a5", "A `ConvTile` is not stored", alike(MAP, pt.tstore), alike(MAP)),
    Twins(
        "a5",
        "only from an NCDHW view",
        from_planes(VOLUME, (1, 2, 1, 2, 4), "NDC1HWC0"),
        from_planes(VOLUME, (1, 16, 2, 2, 4), "NCDHW"),
    ),
    Twins(
        "a5",
        "only to a tile of four axes",
        from_planes(conv((1, 2, 2, 16, 16), "FRACTAL_Z"), PLANES, "NCHW"),
        from_planes(conv((4, 1, 16, 16), "FRACTAL_Z"), PLANES, "NCHW"),
    ),
    Twins("a5", "until that is reset", loading("weights image bias"), loading("image weights bias")),
    Twins("a5", "until that is reset", loading("image bias"), loading("bias image")),
    Twins(BOTH, "only whole blocks are filled", *(call(pt.texpands, conv((1, n, 1, 3, 8)), 1) for n in (3, 2))),
    Twins(BOTH, "has a multiple of 16 filters", filters(24), filters(32)),
    Twins("a5", "The filters of a `ConvTile` are", filters(16, pt.f8e4m3), filters(16, pt.u8)),
]
