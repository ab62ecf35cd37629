"""`pt.ConvTile`."""

from typing import Any

from ptile.errors import at_call_site
from ptile.ir.expr import Value
from ptile.ir.tile import Tile
from ptile.machine import dtypes
from ptile.machine.convolution import Convolution
from ptile.machine.option_names import TileTypeName


class ConvTile(Tile):
    """A feature map or a set of filters, with the convolution that `timg2col` unfolds a feature map for.

    In `Mat`, `layout` is "NC1HWC0", "NDC1HWC0", "FRACTAL_Z" or "FRACTAL_Z_3D". In `Vec`, where it is an operand of
    `ttrans`, it may also be "NCHW", "NCDHW", "GNCHW" or "GNC1HWC0". `shape` has the axes that the name spells, and for
    filters it is (C1 * H * W, N1, 16, C0), or for "FRACTAL_Z" also (C1, H, W, N, C0). As a tile it has a row for each
    block of C0 channels, or else for each plane of H * W.

    `padding` is (left, right, top, bottom), and the other pairs are (height, width). `pt.set_conv` changes the shape
    and the padding at run time. `timg2col` describes the settings from `transpose` on.
    """

    __slots__ = ()

    def __init__(
        self,
        dtype: Any,
        shape: tuple[int, ...],
        *,
        layout: str = "NC1HWC0",
        loc: TileTypeName = "Mat",
        filter: tuple[int, int] = (1, 1),
        stride: tuple[int, int] = (1, 1),
        dilation: tuple[int, int] = (1, 1),
        padding: tuple[int, int, int, int] = (0, 0, 0, 0),
        pad_value: float = 0,
        addr: Value | None = None,
        transpose: bool = False,
        repeat_time: int = 1,
        repeat_stride: int = 0,
        repeat_mode: int = 0,
        dst_m_position: int = 0,
    ) -> None:
        lists: list[Any] = [shape, filter, stride, dilation, padding]
        shape, *window, sides = (tuple(entry) if isinstance(entry, list) else entry for entry in lists)
        repeats = repeat_time, repeat_stride, repeat_mode, dst_m_position
        conv = Convolution(
            shape, window[0], window[1], window[2], sides, pad_value, str(layout), bool(transpose), *repeats
        )
        with at_call_site():
            conv.verify(dtypes.parse(dtype), loc)
        super().__init__(dtype, conv.matrix, loc=loc, blayout="RowMajor", slayout="NoneBox", addr=addr, _conv=conv)
