"""`pt.ConvTile`."""

from typing import Any

from ptile.errors import PtileError, call_site
from ptile.ir.expr import Value
from ptile.ir.tile import Tile
from ptile.machine import dtypes
from ptile.machine.enums import TileType
from ptile.machine.layouts import CONV_LAYOUTS, Convolution

_LARGEST = 65535


def _constants(values: Any, count: int, least: int, what: str) -> Any:
    fits = isinstance(values, tuple | list) and all(isinstance(n, int) and least <= n <= _LARGEST for n in values)
    if not fits or len(values) != count:
        fix = f"give {count} constant integers from {least} to {_LARGEST}"
        raise PtileError("operand", f"a ConvTile cannot have the {what} {values!r}", fix, call_site())
    return tuple(values)


class ConvTile(Tile):
    """A feature map (N, C1, H, W, C0) in the `Mat` buffer, with the convolution that `timg2col` unfolds it for.

    C0 is the elements in 32 bytes. As a tile it has a row of C0 for each (n, c1, h, w), so `tload` takes an array of
    the same five dimensions. `padding` is (left, right, top, bottom), and the other pairs are (height, width).

    With `loc="Vec"` it is an operand of `ttrans`, and its `layout` may also be "NCHW", which has a row of H * W for
    each (n, c), or "FRACTAL_Z", whose shape is (C1 * H * W, N1, 16, C0). A device loads and stores those through a
    plain tile, which `treshape` puts on the same bytes.
    """

    __slots__ = ()

    def __init__(
        self,
        dtype: Any,
        shape: tuple[int, ...],
        *,
        layout: str = "NC1HWC0",
        loc: TileType | str = "Mat",
        filter: tuple[int, int] = (1, 1),
        stride: tuple[int, int] = (1, 1),
        dilation: tuple[int, int] = (1, 1),
        padding: tuple[int, int, int, int] = (0, 0, 0, 0),
        pad_value: float = 0,
        addr: Value | None = None,
    ) -> None:
        if loc not in ("Mat", "Vec") or layout not in CONV_LAYOUTS[: 1 if loc == "Mat" else None]:
            fix = f'use NC1HWC0 in "Mat", or one of {", ".join(CONV_LAYOUTS)} with loc="Vec"'
            raise PtileError("operand", f"there is no {layout} ConvTile in {loc}", fix, call_site())
        shape = _constants(shape, 5 if layout == "NC1HWC0" else 4, 1, "shape")
        conv = Convolution(
            shape[:4],
            _constants(filter, 2, 1, "filter"),
            _constants(stride, 2, 1, "stride"),
            _constants(dilation, 2, 1, "dilation"),
            _constants(padding, 4, 0, "padding"),
            pad_value,
            str(layout),
        )
        try:
            dtype = dtypes.parse(dtype)
            if layout != "NCHW" and shape[-1] != dtype.per_block:
                raise PtileError("operand", f"C0 is {shape[-1]}, which is not 32 bytes", f"make it {dtype.per_block}")
            if min(conv.output) < 1:
                raise PtileError("operand", "the filter is larger than the padded feature map", "add padding")
            if not isinstance(pad_value, int | float):
                raise PtileError("operand", f"the pad value {pad_value!r} is not a constant", "give a number")
        except PtileError as error:
            raise error.at(call_site()) from None
        size = conv.matrix(dtype)
        super().__init__(dtype, size, loc=loc, blayout="RowMajor", slayout="NoneBox", addr=addr, _conv=conv)
