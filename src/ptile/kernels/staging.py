"""Parts that the transformer kernels share: walking over a tensor, and computing in f32 whatever it holds."""

from typing import Any

import ptile as pt
from ptile.ir.expr import ceil_div
from ptile.kernels.tiling import power_of_two

TILE = 4096  # elements in an f32 working tile: a device has room for ten of them, and a CPU's first cache for two


def fitting(size: int, least: int, most: int) -> int:
    return max(power_of_two(size, most), least)


def band_shape(cols: int, target: str, widest: int = TILE) -> tuple[int, int]:
    """The capacity of a working tile for rows of this length. On `generic` one row may be as long as `widest`."""
    width = fitting(cols, 64, widest if target == "generic" else TILE)
    return max(TILE // width, 1), width


class Staging:
    """Moves f32 tiles from and to a tensor of any float type."""

    def __init__(self, dtype: Any, shape: tuple[int, int]) -> None:
        self.narrow = None if dtype == pt.f32 else pt.Tile(dtype, shape)

    def load(self, tile: pt.Tile, view: Any) -> None:
        pt.set_valid(tile, *view.shape)
        if self.narrow is None:
            pt.tload(tile, view)
        else:
            pt.set_valid(self.narrow, *view.shape)
            pt.tload(self.narrow, view)
            pt.tcvt(tile, self.narrow)

    def store(self, view: Any, tile: pt.Tile) -> None:
        if self.narrow is None:
            pt.tstore(view, tile)
        else:
            pt.set_valid(self.narrow, *view.shape)
            # A2A3 heeds `OFF` only in the form with scratch, though it does not use it here.
            pt.tcvt(self.narrow, tile, tile, "CAST_RINT", "OFF")
            pt.tstore(view, self.narrow)


class PerRow:
    """An f32 for each row of a tile. Reductions and broadcasts take the `column`, and arithmetic the `row`."""

    def __init__(self, rows: int) -> None:
        capacity = ceil_div(rows, 8) * 8
        self.column, self.row = pt.Tile(pt.f32, (capacity, 1)), pt.Tile(pt.f32, (1, capacity))
        pt.treshape(self.row, self.column)

    def resize(self, rows: Any) -> None:
        pt.set_valid(self.column, rows, 1)
        pt.set_valid(self.row, 1, rows)
