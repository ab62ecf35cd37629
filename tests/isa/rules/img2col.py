import numpy as np

import ptile as pt
from tests.support.twins import Twins, call, tile


def unfold(row):
    def two_images():
        return pt.ConvTile(pt.f16, (2, 1, 4, 8, 16))

    return call(pt.timg2col, tile(pt.f16, 16, 16, loc="Left"), two_images, row, 0, mode="FMATRIX_A_AUTO")


def configured(dtype=pt.f16, **options):
    def feature_map():
        return pt.ConvTile(dtype, (1, 1, 8, 8, 32 // np.dtype(dtype).itemsize), **options)

    return call(pt.timg2col, tile(dtype, 32, 32, loc="Left", valid=(16, 32)), feature_map, mode="FMATRIX_A_AUTO")


@pt.kernel(sync="auto")
def by_hand(latches: pt.Const):
    fmap = pt.ConvTile(pt.f16, (1, 1, 4, 8, 16))
    pt.set_img2col_rpt(fmap)
    if latches:
        pt.setfmatrix(fmap)
    pt.timg2col(pt.Tile(pt.f16, (16, 16), loc="Left"), fmap)


@pt.kernel(sync="auto")
def move_after(repeats: pt.Const):
    pt.set_img2col_rpt(pt.ConvTile(pt.f16, (1, 1, 4, 8, 16), repeat_time=repeats))
    pt.tmov(pt.Tile(pt.f16, (16, 16), loc="Left"), pt.Tile(pt.f16, (16, 16), loc="Mat"))


def in_short_blocks(count):
    left, mode = tile(pt.f16, 16, 16, loc="Left"), "FMATRIX_A_AUTO"
    return call(pt.timg2col, left, lambda: pt.ConvTile(pt.f16, (1, count, 4, 4, 8)), mode=mode)


TWINS = [
    Twins("a2a3 a5", "with C1 = 1", in_short_blocks(2), in_short_blocks(1)),
    Twins("a2a3 a5", "within the first image", unfold(17), unfold(16)),
    Twins("a2a3 a5", "a stride at most 63", configured(stride=(1, 64)), configured(stride=(1, 63))),
    Twins("a2a3 a5", "each padding is at most", configured(padding=(0, 0, 256, 0)), configured(padding=(0, 0, 255, 0))),
    Twins("a2a3 a5", "In a MANUAL mode", (by_hand, False), (by_hand, True)),
    Twins("a2a3", "Bytes are not transposed", configured(pt.i8, transpose=True), configured(transpose=True)),
    Twins("a2a3", "no `dst_m_position`", configured(dst_m_position=1), configured()),
    Twins("a2a3", "would be repeated", (move_after, 2), (move_after, 1)),
]
