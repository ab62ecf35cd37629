import ptile as pt
from tests.support.twins import Twins, call, tile


def turn(src, dst):
    return call(pt.ttrans, tile(pt.i8, *dst), tile(pt.i8, *src, valid=(32, 32)))


def block_channels(dtype, c0, height, width):
    def source():
        return pt.ConvTile(dtype, (1, c0, height, width), layout="NCHW", loc="Vec")

    def result():
        return pt.ConvTile(dtype, (1, 1, height, width, c0), layout="NC1HWC0", loc="Vec")

    return call(pt.ttrans, result, source)


def change(old, new):
    """Each is a layout and a shape."""
    return call(pt.ttrans, *(lambda to=to: pt.ConvTile(pt.f16, to[1:], layout=to[0], loc="Vec") for to in (new, old)))


def groups(filters):
    return change(("GNC1HWC0", 2, filters, 1, 1, 1, 16), ("FRACTAL_Z", 2, 1, 16, 16))


def unblocked(c0):
    return change(("GNC1HWC0", 2, 1, 1, 4, 4, c0), ("GNCHW", 2, 1, c0, 4, 4))


def empty(shape, valid):
    return call(pt.ttrans, tile(pt.f32, *shape[::-1]), tile(pt.f32, *shape, valid=valid))


PLANES, BLOCKS = ("NCHW", 1, 16, 4, 4), ("NC1HWC0", 1, 1, 4, 4, 16)
TWINS = [
    Twins("a5", "The only changes of layout", change(BLOCKS, PLANES), change(PLANES, BLOCKS)),
    Twins("a2a3 a5", "C is a multiple of C0", change(("NCHW", 1, 12, 4, 4), BLOCKS), change(PLANES, BLOCKS)),
    Twins("a2a3 a5", "N is N1 * N0", groups(12), groups(16)),
    Twins("a2a3", "to GNCHW, C0 is 32 bytes", unblocked(32), unblocked(16)),
    Twins("a5", "or the other way round if", empty((8, 8), (0, 8)), empty((8, 8), (8, 0))),
    Twins("a5", "or the other way round if", empty((8, 16), (8, 0)), empty((8, 16), (0, 16))),
    Twins("a5", "16-bit indices", turn((288, 256), (32, 32)), turn((256, 256), (32, 32))),
    Twins("a5", "16-bit indices", turn((32, 64), (288, 256)), turn((64, 32), (288, 256))),
    Twins("a5", "16-bit indices", block_channels(pt.i8, 32, 65, 32), block_channels(pt.i8, 32, 64, 32)),
]
