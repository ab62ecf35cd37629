"""Tensors of up to five dimensions in the vector buffer: the operands of TileOps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ptile.errors import PtileError, at_call_site
from ptile.ir.context import current, require
from ptile.ir.expr import Expr, Value, all_of, integer
from ptile.ir.tensor import MAX_RANK
from ptile.ir.tile import Tile
from ptile.machine import dtypes
from ptile.machine.layouts import round_up

Coord = Sequence[Value] | None  # where a tensor starts inside a larger one: an offset along each axis


class TileTensor:
    """A tensor of one to five dimensions in the vector buffer.

    `shape` is the capacity, fixed at compile time, and the elements are stored densely in that shape. TileOps work on
    the `valid` region at its start, whose extents may be run-time values. Without `addr`, ptile places the tensor.
    """

    __slots__ = ("shape", "storage", "valid")
    shape: tuple[int, ...]
    valid: tuple[Any, ...]
    storage: Tile  # the whole capacity, with the outer axes flattened into rows

    def __init__(
        self, dtype: Any, shape: Sequence[int], *, valid: Sequence[Value] | None = None, addr: Value | None = None
    ) -> None:
        target = current("pt.TileTensor").target
        with at_call_site():
            self.shape, element = _capacity(shape), dtypes.parse(dtype)
            *outer, cols = self.shape
            if target.is_device and cols % element.per_block:
                message = f"a row of {cols} {element} is misaligned: {target} needs a multiple of 32 bytes"
                fix = f"declare it as {(*outer, round_up(cols, element.per_block))} with valid={self.shape}"
                raise PtileError("alignment", message, fix)
            self.valid = self.shape if valid is None else self._checked(valid)
            self.storage = Tile(element, (math.prod(outer), cols), blayout="RowMajor", addr=addr)

    @staticmethod
    def of(storage: Tile, shape: tuple[int, ...], valid: tuple[Value, ...]) -> TileTensor:
        """A tensor on a tile that has already been declared."""
        tensor = object.__new__(TileTensor)
        tensor.storage, tensor.shape, tensor.valid = storage, shape, valid
        return tensor

    @property
    def dtype(self) -> Any:
        """The type of the elements."""
        return self.storage.dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the tensor takes in the vector buffer."""
        return self.storage.nbytes

    def with_valid(self, *valid: Value) -> TileTensor:
        """A view of the same bytes with another valid shape. This tensor keeps its own."""
        with at_call_site():
            return TileTensor.of(self.storage, self.shape, self._checked(valid))

    def tile(self, *outer: Value) -> Tile:
        """A tile that views the last two axes, at these indices of the outer axes. Leading zeros may pad the indices to
        three.
        """
        with at_call_site():
            if not self.ndim - 2 <= len(outer) <= MAX_RANK - 2:
                message = f"tile() is given {len(outer)} indices for {self!r}"
                raise PtileError("operand", message, "give one for each axis but the last two")
            *extents, rows, cols = (1,) * (len(outer) + 2 - self.ndim) + self.shape
            plane: Value = 0
            for given, extent in zip(outer, extents):
                index = integer(given, "an index")
                message, fix = "the index {} is outside an axis of {}", "keep it from 0 to below the capacity"
                require(all_of(index >= 0, index < extent), "out-of-bounds", "tile", message, index, extent, fix=fix)
                plane = plane * extent + index
            return subview(self.storage, (rows, cols), (1, *self.valid)[-2:], plane * rows)

    def _checked(self, valid: object) -> tuple[Value, ...]:
        if not isinstance(valid, tuple | list) or len(valid) != self.ndim:
            message = f"the valid shape {valid!r} does not have the {self.ndim} axes of {self.shape}"
            raise PtileError("operand", message, "give one extent for each axis")
        context = current("pt.TileTensor")
        extents = [integer(extent, "a valid extent") for extent in valid]
        for axis, (extent, most) in enumerate(zip(extents, self.shape)):
            message = f"the valid extent {{}} does not fit axis {axis} of {self.shape}"
            fix = "keep it between 0 and the capacity, with min() and max()"
            require(all_of(extent >= 0, extent <= most), "out-of-bounds", "TileTensor", message, extent, fix=fix)
        return tuple(context.hold(n) if isinstance(n, Expr) and n.depth > 1 else n for n in extents)

    def __repr__(self) -> str:
        return f"TileTensor({self.storage.spec.dtype}, shape={self.shape}, valid={self.valid})"


def view_tile(dtype: Any, shape: tuple[int, int], valid: Sequence[Value] | None = None, **options: Any) -> Tile:
    """A tile that takes no room of its own, because `tsubview` or `treshape` is about to move it."""
    size = None if valid is None else (valid[0], valid[1])
    return Tile(dtype, shape, valid=size, addr=current("a view").unplaced, **{"blayout": "RowMajor", **options})


def subview(
    parent: Tile, shape: tuple[int, int], valid: Sequence[Value], row: Value, col: Value = 0, dtype: Any = None
) -> Tile:
    """A row-major tile that starts at an element of another."""
    tile = view_tile(parent.dtype if dtype is None else dtype, shape, valid)
    current("a view").call("tsubview", 0, {"dst": tile, "src": parent, "row_idx": row, "col_idx": col}, None)
    return tile


def _capacity(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or not 1 <= len(shape) <= MAX_RANK:
        message = f"a TileTensor's shape is a tuple of 1 to {MAX_RANK} integers, not {shape!r}"
        raise PtileError("operand", message, "merge the outer axes, or loop over them")
    extents = tuple(integer(extent, "an extent") for extent in shape)
    if any(isinstance(extent, Expr) for extent in extents):
        fix = "give it a constant shape (or a parameter annotated pt.Const), and the run-time size as valid="
        raise PtileError("operand", f"a TileTensor's shape is fixed at compile time, and {shape} is not", fix)
    if min(extents) < 1:
        raise PtileError("operand", f"a TileTensor cannot have the shape {shape}", "make it empty with valid=")
    return tuple(map(int, extents))
