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


TWINS = [
    Twins("a5", "16-bit indices", turn((288, 256), (32, 32)), turn((256, 256), (32, 32))),
    Twins("a5", "16-bit indices", turn((32, 64), (288, 256)), turn((64, 32), (288, 256))),
    Twins("a5", "16-bit indices", block_channels(pt.i8, 32, 65, 32), block_channels(pt.i8, 32, 64, 32)),
]
