"""TileOps for the cube. Its operands are two-dimensional and have fractals, so they are plain tiles.

`load` fills a `Mat` tile and `store` empties an `Acc` tile.
"""

from collections.abc import Sequence
from typing import Any

import ptile as pt
from ptile.ir.expr import Value
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import Coord, TileTensor, view_tile
from ptile.tileop.gathers import each_paged_row
from ptile.tileop.operands import refuse, require, tileop
from ptile.tileop.transfer import nz_window

Scale = Tile | Value | None

_TURNED = {"NZ": ("RowMajor", "ColMajor"), "ZN": ("ColMajor", "RowMajor")}  # the same bytes, seen transposed


def _placed(role: str, tile: object, *places: str) -> None:
    if not isinstance(tile, Tile) or tile.loc not in places:
        refuse(f"`{role}` is {tile!r:.80}", f"give a pt.Tile in {' or '.join(places)}")


def _corner(coord: Sequence[Value]) -> tuple[Value, Value]:
    if not isinstance(coord, tuple | list) or len(coord) != 2:
        refuse(f"the coordinate is {coord!r:.60}", "give (row, col)")
    return coord[0], coord[1]


@tileop
def extract_l1_to_l0(dst: Tile, src: Tile, coord: Sequence[Value] = (0, 0), *, transpose: bool = False) -> None:
    """Fills a `Left` or `Right` tile from a window of a `Mat` tile, or with its transpose. It runs on MTE1.

    `coord` is in the axes of `src`.
    """
    _placed("dst", dst, "Left", "Right")
    _placed("src", src, "Mat")
    row, col = _corner(coord)
    if not transpose:
        pt.textract(dst, src, row, col)
        return
    if src.spec.layout not in _TURNED:
        refuse(f"`src` is {src.spec.layout}", "transpose from an NZ or ZN tile")
    blayout, slayout = _TURNED[src.spec.layout]
    turned = view_tile(src.dtype, src.shape[::-1], loc="Mat", blayout=blayout, slayout=slayout)
    pt.treshape(turned, src)
    pt.textract(dst, turned, col, row)


def _extract_row(place: str, dst: Tile, src: Tile, coord: Sequence[Value]) -> None:
    _placed("dst", dst, place)
    _placed("src", src, "Mat")
    (row, col), width = _corner(coord), dst.valid[1]
    if src.spec.layout != "ND":
        refuse(f"`src` is {src.spec.layout}", 'declare it with blayout="RowMajor" and slayout="NoneBox"')
    message, fix = "{} columns at {} do not lie inside a row of {}", "move the coordinate, or narrow `dst`"
    require(col + width <= src.shape[1], "out-of-bounds", message, width, col, src.shape[1], fix=fix)
    part = view_tile(src.dtype, dst.shape, (1, width), loc="Mat", slayout="NoneBox")
    pt.tsubview(part, src, row, col)
    pt.tmov(dst, part)


@tileop
def extract_l1_to_bt(dst: Tile, src: Tile, coord: Sequence[Value] = (0, 0)) -> None:
    """Fills a `Bias` tile from a part of a row of an ND `Mat` tile. It runs on MTE1."""
    _extract_row("Bias", dst, src, coord)


@tileop
def extract_l1_to_fb(dst: Tile, src: Tile, coord: Sequence[Value] = (0, 0)) -> None:
    """Fills a `Scaling` tile with quantisation words from a part of a row of an ND `Mat` tile. It runs on FIX."""
    _extract_row("Scaling", dst, src, coord)


@tileop
def extract_mx(dst: Tile, src: Tile, operand: Tile, coord: Sequence[Value] = (0, 0)) -> None:
    """Puts a scale tile where the cube looks for the scales of `operand`, and fills it from `src`. It runs on MTE1."""
    _placed("dst", dst, "ScaleLeft", "ScaleRight")
    pt.tget_scale_addr(dst, operand)
    pt.textract(dst, src, *_corner(coord))


def _in_ub(role: str, operand: Tile | TileTensor) -> Tile:
    tile = operand.tile() if isinstance(operand, TileTensor) and operand.ndim <= 2 else operand
    _placed(role, tile, "Vec")
    assert isinstance(tile, Tile)
    return tile


def _copy_window(dst: Tile, src: Tile, dst_coord: Coord, src_coord: Coord, scale: Scale = None, **options: str) -> None:
    """All of `src` goes to `dst_coord`, or all of `dst` comes from `src_coord`."""
    if dst_coord is not None and src_coord is not None:
        refuse("both `dst_coord` and `src_coord` are given", "give only that of the larger tile")
    plain, by_column = (pt.textract, pt.textract_fp) if dst_coord is None else (pt.tinsert, pt.tinsert_fp)
    instruction: Any = by_column if isinstance(scale, Tile) else plain
    coord = dst_coord if dst_coord is not None else (0, 0) if src_coord is None else src_coord
    row, col = _corner(coord)
    if isinstance(scale, Tile) and dst_coord is None and pt.target() == "generic":  # a device skips `col` words itself
        words, scale = scale, view_tile(scale.dtype, (1, dst.shape[1]), loc=scale.loc)
        pt.tsubview(scale, words, 0, col)
    instruction(dst, src, *([] if scale is None else [scale]), row, col, **options)


@tileop
def extract_l0c_to_l1(
    dst: Tile, src: Tile, *, dst_coord: Coord = None, src_coord: Coord = None, relu: str = "NoRelu", scale: Scale = None
) -> None:
    """Fills a `Mat` tile from an `Acc` tile at `src_coord`, or puts all of that at `dst_coord`. It runs on FIX.

    `relu` and `scale` are those of `store`. A tile of words has one for each column of `src`.
    """
    _placed("dst", dst, "Mat")
    _placed("src", src, "Acc")
    _copy_window(dst, src, dst_coord, src_coord, scale, relu=relu)


@tileop
def copy_l0c_to_ub(
    dst: Tile | TileTensor,
    src: Tile,
    *,
    dst_coord: Coord = None,
    src_coord: Coord = None,
    relu: str = "NoRelu",
    scale: Scale = None,
    acc_mode: str = "SingleModeVec0",
) -> None:
    """`extract_l0c_to_l1` into the buffer of the vector core, or both, that `acc_mode` names. Not on A2A3."""
    _placed("src", src, "Acc")
    out = _in_ub("dst", dst)
    _copy_window(out, src, dst_coord, src_coord, scale, relu=relu, acc_mode=acc_mode)


@tileop
def move_nd_to_nz(dst: Tile, src: Tile | TileTensor) -> None:
    """Repacks a row-major matrix as an NZ `Vec` tile, for `copy_ub_to_l1`. It runs on V. Not on A2A3."""
    _placed("dst", dst, "Vec")
    rows = _in_ub("src", src)
    if (rows.spec.layout, dst.spec.layout) != ("ND", "NZ"):
        message = f"`src` is {rows.spec.layout} and `dst` is {dst.spec.layout}"
        refuse(message, 'give an ND source, and declare `dst` with blayout="ColMajor", slayout="RowMajor"')
    pt.tmov(dst, rows)


@tileop
def copy_ub_to_l1(dst: Tile, src: Tile, *, dst_coord: Coord = None, src_coord: Coord = None) -> None:
    """Fills a `Mat` tile from an NZ `Vec` tile at `src_coord`, or puts all of that at `dst_coord`.

    It runs on MTE3. Not on A2A3.
    """
    _placed("dst", dst, "Mat")
    _placed("src", src, "Vec")
    if src.spec.layout != "NZ":
        refuse(f"`src` is {src.spec.layout}", "repack it with move_nd_to_nz")
    _copy_window(dst, src, dst_coord, src_coord)


@tileop
def gather_in_l1(dst: Tile, tensor: Any, index: Any, block_table: Any, block_size: int) -> None:
    """`gather_in_ub` into an NZ `Mat` tile. The cube core has no vector buffer, so give it indices in global memory."""
    _placed("dst", dst, "Mat")
    if dst.spec.layout != "NZ" or dst.spec.compact != "Null":
        refuse(f"`dst` is {dst.spec}", "give a plain NZ tile")
    shape = dst.valid

    def load(position: Value, row: GlobalTensor) -> None:
        pt.tload(nz_window(dst, position, 0, (1, shape[1])), row)

    each_paged_row(tensor, index, block_table, block_size, shape, load)


@tileop
def matmul(
    c: Tile, a: Tile, b: Tile, bias: Tile | None = None, *, accumulate: Value = False, tf32: str = "CAST_NONE"
) -> None:
    """`c = a @ b`, plus `bias`; or, if the run-time value `accumulate` is true, `c += a @ b`. It runs on M.

    With `tf32` of `"CAST_RINT"` or `"CAST_ROUND"`, f32 operands are first rounded as in `pt.set_mad_tf32_mode`.
    """
    shortens = pt.RoundMode.parse(tf32) != "CAST_NONE"
    if shortens:
        pt.set_mad_tf32_mode(a, pt.RoundMode.parse(tf32))
    if accumulate:
        pt.tmatmul_acc(c, c, a, b)
    elif bias is None:
        pt.tmatmul(c, a, b)
    else:
        pt.tmatmul_bias(c, a, b, bias)
    if shortens:
        pt.reset_mad_mode(a)


@tileop
def matmul_mx(
    c: Tile, a: Tile, a_scale: Tile, b: Tile, b_scale: Tile, bias: Tile | None = None, *, accumulate: Value = False
) -> None:
    """`matmul` with an e8m0 scale for each 32 elements along K. Not on A2A3."""
    if accumulate:
        pt.tmatmul_mx(c, c, a, a_scale, b, b_scale)
    else:
        pt.tmatmul_mx(c, a, a_scale, b, b_scale, bias)
