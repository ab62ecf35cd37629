"""A rectangle of elements in memory. One form covers every tile layout and every strided tensor."""

from __future__ import annotations

from dataclasses import replace

from ptile.ir.expr import Value, any_of, ceil_to, minimum, same
from ptile.ir.records import Frozen
from ptile.ir.tensor import ArrayParam
from ptile.ir.tile import Tile
from ptile.machine.dtypes import DType
from ptile.machine.enums import CompactMode, TileType
from ptile.machine.layouts import TileSpec


class Axis(Frozen):
    """The rows or the columns of an access: `count` positions from `start`. A position is split into digits by `sizes`,
    innermost first; each digit is multiplied by its stride, in elements. The last stride has no size: it takes what is
    left.

    `usually_dense` is a hint for speed: a first stride that is a run-time value will most often be 1.
    """

    count: Value
    strides: tuple[Value, ...]
    sizes: tuple[Value, ...] = ()
    start: Value = 0
    usually_dense: bool = False

    @staticmethod
    def merging(count: Value, dimensions: list[tuple[Value, Value]]) -> Axis:
        """Several (size, stride) dimensions, outermost first, flattened into one."""
        levels = [level for level in reversed(dimensions) if not same(level[0], 1)] or dimensions[-1:]
        return Axis(count, tuple(stride for _, stride in levels), tuple(size for size, _ in levels[:-1]))

    def offset(self, position: Value) -> Value:
        position = position + self.start
        total: Value = 0
        for size, stride in zip(self.sizes, self.strides):
            total, position = total + position % size * stride, position // size
        return total + position * self.strides[-1]

    def furthest(self) -> Value:
        """The largest offset, if offsets grow with the position, as a tile's do, or start again after one block."""
        repeats = len(self.sizes) == 1 and same(self.strides[1], 0)
        return self.offset((minimum(self.count, self.sizes[0]) if repeats else self.count) - 1)

    def same_as(self, other: Axis) -> bool:
        """Whether equal positions are certain to have equal offsets."""
        return same((self.strides, self.sizes, self.start), (other.strides, other.sizes, other.start))


class Access(Frozen):
    """A matrix of elements in memory. Element (r, c) lies `rows.offset(r) + cols.offset(c)` elements past byte `base`
    of `space`.

    `space` is an on-chip buffer, named by its `TileType`, or an argument. `tile` is the tile that is meant, if any.
    A `cached` access to an argument is made by the scalar unit, through its cache, whatever its instruction's pipe.
    """

    space: str | ArrayParam
    dtype: DType
    base: Value
    rows: Axis
    cols: Axis
    tile: Tile | None = None
    cached: bool = False

    @property
    def shape(self) -> tuple[Value, Value]:
        return self.rows.count, self.cols.count

    @property
    def is_empty(self) -> Value:
        return any_of(self.rows.count <= 0, self.cols.count <= 0)

    @property
    def T(self) -> Access:
        return replace(self, rows=self.cols, cols=self.rows)

    def sized(self, rows: Value, cols: Value) -> Access:
        return replace(self, rows=replace(self.rows, count=rows), cols=replace(self.cols, count=cols))

    def window(self, row: Value, col: Value, rows: Value, cols: Value) -> Access:
        """`rows` by `cols` elements from (row, col)."""
        return self._from_row(row).T._from_row(col).T.sized(rows, cols)

    def _from_row(self, row: Value) -> Access:
        axis = self.rows
        whole_boxes = len(axis.sizes) == 1 and same((axis.start, row % axis.sizes[0]), (0, 0))
        if self.dtype.bits >= 8 and (not axis.sizes or whole_boxes):
            skipped = replace(axis, start=0).offset(row)
            return replace(self, base=self.base + skipped * (self.dtype.bits // 8))
        return replace(self, rows=replace(axis, start=axis.start + row))

    def every_row(self, first: int, period: int, count: Value) -> Access:
        """Rows `first`, `first + period`, and so on. A fractal's height must be a multiple of the period."""
        axis = self.rows
        assert same(axis.start, 0)
        if axis.sizes and same(axis.sizes[0] % period, 0):
            sizes = (axis.sizes[0] // period, *axis.sizes[1:])
            rows = Axis(count, (axis.strides[0] * period, *axis.strides[1:]), sizes)
        else:
            assert not axis.sizes
            rows = Axis(count, (axis.strides[0] * period,))
        return replace(self, base=self.base + axis.offset(first) * self.dtype.bits // 8, rows=rows)

    def repeat_row(self, rows: Value) -> Access:
        """The first row, seen `rows` times."""
        first = self.rows.offset(0)
        return replace(self, base=self.base + first * self.dtype.bits // 8, rows=Axis(rows, (0,)))

    def repeat_col(self, cols: Value) -> Access:
        return self.T.repeat_row(cols).T

    def viewed_as(self, dtype: DType) -> Access:
        """The same elements as another type of the same width."""
        assert dtype.bits == self.dtype.bits
        return replace(self, dtype=dtype)

    def end(self) -> Value:
        """The byte past the last element of an access to a tile."""
        last = self.rows.furthest() + self.cols.furthest()
        return self.base + ((last + 1) * self.dtype.bits + 7) // 8

    def same_elements(self, other: Access) -> bool:
        """Whether equal positions are the same bytes, given equal bases."""
        return self.dtype.bits == other.dtype.bits and self.rows.same_as(other.rows) and self.cols.same_as(other.cols)


def flat(space: str | ArrayParam, dtype: DType, base: Value, count: Value, tile: Tile | None = None) -> Access:
    """One row of adjacent elements."""
    return Access(space, dtype, base, Axis(1, (0,)), Axis(count, (1,)), tile)


def stored_shape(spec: TileSpec, valid: tuple[Value, Value]) -> tuple[Value, Value]:
    """The rows and columns that set a tile's pitch. A compact tile of the cube packs its valid fractals together."""
    can_pack = spec.loc not in (TileType.Vec, TileType.Mat) or spec.packs_anywhere
    packs = spec.compact == CompactMode.Normal and spec.boxed and can_pack
    return packed_shape(spec, valid) if packs else spec.stored


def packed_shape(spec: TileSpec, valid: tuple[Value, Value]) -> tuple[Value, Value]:
    """So many rows and columns, in whole fractals of the tile."""
    rows, cols = (minimum(ceil_to(n, unit), limit) for n, unit, limit in zip(valid, spec.box, spec.stored))
    return rows, cols


def tile_access(
    tile: Tile, addr: Value, valid: tuple[Value, Value], stored: tuple[Value, Value] | None = None
) -> Access:
    """A tile's valid region. `stored` is for an instruction that takes the pitch from another shape than the tile's."""
    spec = tile.spec
    (height, width), (rows, cols) = spec.box, stored or stored_shape(spec, valid)
    down, across = {
        "ND": (((cols,), ()), ((1,), ())),
        "DN": (((1,), ()), ((rows,), ())),
        "NZ": (((width,), ()), ((1, rows * width), (width,))),
        "ZN": (((1, cols * height), (height,)), ((height,), ())),
        "ZZ": (((width, cols * height), (height,)), ((1, height * width), (width,))),
        "NN": (((1, height * width), (height,)), ((height, rows * width), (width,))),
    }[spec.layout]
    return Access(spec.loc, spec.dtype, addr, Axis(valid[0], *down), Axis(valid[1], *across), tile)
