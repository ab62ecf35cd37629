"""Softmax and the norms: statistics of each row, and then a map over it."""

from collections.abc import Callable
from typing import Any

import ptile as pt
from ptile.ir.arrays import Array
from ptile.kernels.operands import keep_apart, merged, number, operand, output, shaped
from ptile.kernels.operation import LaunchPlan, Operation, blocks_for
from ptile.kernels.staging import PerRow, Staging, band_shape
from ptile.kernels.tiling import each_tile

_WIDEST = 1 << 16  # the longest row that `generic` keeps in one tile

Step = Callable[[pt.Tile, Any], None]  # changes a tile in place, given the column at which it starts


class _Bands:
    """The tiles with which a kernel works on a few rows at a time.

    Rows that fit the tile are loaded once, and steps change them in place. Longer ones stream through it for each
    reduction and for the store, and the steps so far are repeated on every piece.
    """

    def __init__(self, out: Any, x: Any, shape: tuple[int, int], streams: bool) -> None:
        self.out, self.x, self.streams = out, x, streams
        self.height, self.width = shape
        self.tile, self.squares = pt.Tile(pt.f32, shape), pt.Tile(pt.f32, shape)
        self.scratch = pt.Tile(pt.f32, shape) if pt.target() == "a2a3" else None
        self.reader = Staging(x.dtype, shape)
        self.writer = self.reader if out.dtype == x.dtype else Staging(out.dtype, shape)
        self.partial = PerRow(self.height)

    def each(self, work: Callable[["_Band"], None]) -> None:
        def visit(coord: list[Any], valid: list[Any]) -> None:
            where = (*coord[:-1], slice(coord[-1], coord[-1] + valid[-1]))
            work(_Band(self, self.out[where], self.x[where]))

        each_tile(self.x.shape[:-1], (1,) * (self.x.ndim - 2) + (self.height,), visit)


class _Band:
    """A few rows that are being worked on, with the elementwise steps that have been applied to them so far."""

    def __init__(self, tiles: _Bands, out: Any, x: Any) -> None:
        self.tiles, self.out, self.x = tiles, out, x
        self.steps: list[Step] = []
        if not tiles.streams:
            tiles.reader.load(tiles.tile, x)

    def apply(self, step: Step) -> None:
        if self.tiles.streams:
            self.steps.append(step)
        else:
            step(self.tiles.tile, 0)

    def _sweep(self, visit: Step) -> None:
        tiles, cols = self.tiles, self.x.shape[1]
        if not tiles.streams:
            visit(tiles.tile, 0)
            return
        for col in range(0, cols, tiles.width):
            tiles.reader.load(tiles.tile, self.x[:, col : col + min(tiles.width, cols - col)])
            for step in (*self.steps, visit):
                step(tiles.tile, col)

    def reduce(self, result: PerRow, reduction: Any, join: Any, squared: bool = False) -> None:
        tiles = self.tiles
        result.resize(self.x.shape[0])

        def visit(tile: pt.Tile, col: Any) -> None:
            if squared:
                pt.set_valid(tiles.squares, self.x.shape[0], tile.valid[1])
                pt.tmul(tiles.squares, tile, tile)
            source = tiles.squares if squared else tile
            if col == 0:
                reduction(result.column, source, tiles.scratch)
            else:
                tiles.partial.resize(self.x.shape[0])
                reduction(tiles.partial.column, source, tiles.scratch)
                join(result.row, result.row, tiles.partial.row)

        self._sweep(visit)

    def store(self) -> None:
        self._sweep(lambda tile, col: self.tiles.writer.store(self.out[:, col : col + tile.valid[1]], tile))


def _invert(result: PerRow, source: PerRow, rows: Any) -> None:
    result.resize(rows)
    pt.trecip(result.row, source.row)


@pt.kernel(target="generic", sync="auto")
def softmax_rows(out: Any, x: Any, shape: pt.Const, streams: pt.Const) -> None:
    peak, total, factor = PerRow(shape[0]), PerRow(shape[0]), PerRow(shape[0])

    def work(band: _Band) -> None:
        band.reduce(peak, pt.trowmax, pt.tmax)
        band.apply(lambda tile, _: pt.trowexpandexpdif(tile, tile, peak.column))
        band.reduce(total, pt.trowsum, pt.tadd)
        _invert(factor, total, band.x.shape[0])
        band.apply(lambda tile, _: pt.trowexpandmul(tile, tile, factor.column))
        band.store()

    _Bands(out, x, shape, streams).each(work)


def _per_column(instruction: Any, vector: Any, bands: _Bands) -> Step:
    """The step that applies a weight or a bias."""
    reader = Staging(vector.dtype, (1, bands.width))
    values = pt.Tile(pt.f32, (1, bands.width))
    # Beside a long row, bf16 leaves room in a CPU's first cache, and is as quick to widen as f32 is to load.
    reloads = bands.streams or (pt.target() == "generic" and bands.height == 1 and vector.dtype == pt.bf16)
    if not reloads:
        reader.load(values, vector[None])

    def step(tile: pt.Tile, col: Any) -> None:
        if reloads:
            reader.load(values, vector[None, col : col + tile.valid[1]])
        instruction(tile, tile, values)

    return step


@pt.kernel(target="generic", sync="auto")
def norm_rows(
    out: Any, x: Any, weight: Any, bias: Any, eps: Any, centres: pt.Const, shape: pt.Const, streams: pt.Const
) -> None:
    bands = _Bands(out, x, shape, streams)
    mean, spread, factor = PerRow(shape[0]), PerRow(shape[0]), PerRow(shape[0])
    affine = [
        _per_column(instruction, vector, bands)
        for instruction, vector in ((pt.tcolexpandmul, weight), (pt.tcolexpandadd, bias))
        if vector is not None
    ]
    cols = float(x.shape[-1])

    def work(band: _Band) -> None:
        if centres:
            band.reduce(mean, pt.trowsum, pt.tadd)
            pt.tdivs(mean.row, mean.row, cols)
            band.apply(lambda tile, _: pt.trowexpandsub(tile, tile, mean.column))
        band.reduce(spread, pt.trowsum, pt.tadd, squared=True)
        pt.tdivs(spread.row, spread.row, cols)
        pt.tadds(spread.row, spread.row, eps)
        pt.tsqrt(spread.row, spread.row)
        _invert(factor, spread, band.x.shape[0])
        band.apply(lambda tile, _: pt.trowexpandmul(tile, tile, factor.column))
        for step in affine:
            band.apply(step)
        band.store()

    bands.each(work)


def _plan(kernel: pt.Kernel, x: Any, out: Any, target: str, *args: Any, **vectors: Any) -> LaunchPlan:
    source = operand("x", x, rank=1)
    cols = source.shape[-1]
    given = {name: None if value is None else shaped(name, value, (cols,)) for name, value in vectors.items()}
    result, into = output(out, x, source.shape, source.dtype)
    keep_apart(into, in_place=True, x=source)
    keep_apart(into, in_place=False, **given)
    arrays: list[Array] = merged((into, source), keep=1, least=2)
    if not cols:
        arrays = [array[..., :0, :] for array in arrays]
    shape = band_shape(cols, target, _WIDEST)
    arguments = (*arrays, *given.values(), *args, shape, cols > shape[1])
    return LaunchPlan(kernel, arguments, result, blocks_for(4 * source.size), repeats=True)


@Operation
def softmax(x: Any, *, out: Any = None, target: str = "generic") -> LaunchPlan:
    """The softmax along the last axis."""
    return _plan(softmax_rows, x, out, target)


@Operation
def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5, out: Any = None, target: str = "generic"
) -> LaunchPlan:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, along the last axis."""
    return _plan(norm_rows, x, out, target, number("eps", eps), True, weight=weight, bias=bias)


@Operation
def rms_norm(x: Any, weight: Any = None, *, eps: float = 1e-6, out: Any = None, target: str = "generic") -> LaunchPlan:
    """`x / sqrt(mean(x * x) + eps) * weight`, along the last axis."""
    return _plan(norm_rows, x, out, target, number("eps", eps), False, weight=weight, bias=None)
