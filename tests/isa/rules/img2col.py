import ptile as pt
from tests.support.twins import Twins, call, tile


def unfold(row):
    def two_images():
        return pt.ConvTile(pt.f16, (2, 1, 4, 8, 16))

    return call(pt.timg2col, tile(pt.f16, 16, 16, loc="Left"), two_images, row, 0, mode="FMATRIX_A_AUTO")


TWINS = [Twins("a2a3 a5", "within the first image", unfold(17), unfold(16))]
