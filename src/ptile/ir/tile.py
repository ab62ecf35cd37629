"""Tiles, as kernels see them."""

from __future__ import annotations

from typing import Any

from ptile.errors import PtileError, at_call_site, call_site
from ptile.ir.context import Context, active, current
from ptile.ir.expr import Expr, Number, Value, integer, is_number, lift
from ptile.machine import dtypes
from ptile.machine.convolution import Convolution
from ptile.machine.enums import BLayout, CompactMode, PadValue, SLayout, TileType
from ptile.machine.layouts import TileSpec, usual_layout
from ptile.machine.option_names import BLayoutName, CompactModeName, PadValueName, SLayoutName, TileTypeName


class Tile:
    """A typed two-dimensional view of bytes in an on-chip buffer.

    `shape` is the capacity, fixed at compile time; instructions work on the `valid` region at its top left. Layouts
    default to the usual ones of `loc` on the target. Without `addr`, ptile places the tile. Tiles may overlap, and
    declaring one never clears it.
    """

    __slots__ = ("_context", "spec", "which")
    _context: Context | None
    spec: TileSpec
    which: Value  # the tile's number, which is a run-time value after `tiles[i % 2]`

    def __init__(
        self,
        dtype: Any,
        shape: tuple[int, int],
        *,
        loc: TileTypeName = "Vec",
        valid: tuple[Value, Value] | None = None,
        blayout: BLayoutName | None = None,
        slayout: SLayoutName | None = None,
        fractal: int | None = None,
        pad: PadValueName = "Null",
        addr: Value | None = None,
        compact: CompactModeName | bool = "Null",
        k_aligned: bool = False,
        pad_bits: int | None = None,
        _conv: Convolution | None = None,
    ) -> None:
        self._context = context = current("pt.Tile")
        with at_call_site():
            rows, cols = _capacity(shape)
            loc = TileType.parse(loc)
            usual = usual_layout(loc, context.target)
            if loc == TileType.Vec and cols == 1 and rows > 1 and blayout is None and slayout is None:
                blayout = BLayout.ColMajor  # a one-column row-major tile cannot have 32-byte rows
            if isinstance(compact, bool):
                compact = "Normal" if compact else "Null"
            self.spec = TileSpec(
                dtypes.parse(dtype),
                rows,
                cols,
                loc,
                usual[0] if blayout is None else BLayout.parse(blayout),
                usual[1] if slayout is None else SLayout.parse(slayout),
                usual[2] if fractal is None else fractal,
                PadValue.parse(pad) if pad_bits is None else PadValue.Custom,
                int(integer(pad_bits or 0, "pad_bits")),
                CompactMode.parse(compact),
                bool(k_aligned),
                _conv,
            )
            self.spec.verify(context.target)
            valid = (rows, cols) if valid is None else _pair(valid, "a tile's valid size")
            self.which = context.declare(self.spec, valid, None if addr is None else integer(addr, "an address"))

    @staticmethod
    def numbered(spec: TileSpec, which: Value) -> Tile:
        """A tile that has already been declared."""
        tile = object.__new__(Tile)
        tile.spec, tile.which, tile._context = spec, which, active.get()
        return tile

    def check_owner(self, context: object) -> None:
        if self._context is not context:
            message = f"the tile ({self.spec}) belongs to another kernel or core"
            raise PtileError("operand", message, "declare it where it is used")

    @property
    def dtype(self) -> Any:
        """The type of the elements."""
        return self.spec.dtype.public

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns that the tile has room for."""
        return self.spec.rows, self.spec.cols

    @property
    def loc(self) -> TileType:
        """The buffer that holds the tile."""
        return self.spec.loc

    @property
    def nbytes(self) -> int:
        """The bytes that the tile takes in its buffer."""
        return self.spec.nbytes

    @property
    def valid(self) -> tuple[Value, Value]:
        """The valid rows and columns at this point of the kernel."""
        context = current("Tile.valid")
        rows, cols = (context.call("get_valid", 0, {"tile": self, "axis": axis}, "int") for axis in (0, 1))
        return rows, cols

    def __getitem__(self, index: tuple[Value, Value]) -> Any:
        row, col = _pair(index, "a tile's index")
        kind = "float" if self.spec.dtype.is_float else "int"
        return current("a tile's element").call("get_value", 0, {"tile": self, "row": row, "col": col}, kind)  # type: ignore[arg-type]

    def __setitem__(self, index: tuple[Value, Value], value: Number) -> None:
        row, col = _pair(index, "a tile's index")
        arguments = {"tile": self, "row": row, "col": col, "value": element(value)}
        current("a tile's element").call("set_value", 0, arguments, None)

    def __repr__(self) -> str:
        return f"Tile({self.spec})"

    def __str__(self) -> str:
        values = self._context.contents(self) if self._context else None
        return repr(self) if values is None else f"{self!r}, valid {values.shape[0]}x{values.shape[1]}\n{values}"


def element(value: object) -> Value:
    if not is_number(value):
        message = f"an element takes one number, not {type(value).__name__}"
        raise PtileError("operand", message, "move whole regions with tload, tstore or tmov", call_site())
    return lift(value)


def _pair(pair: object, what: str) -> tuple[Value, Value]:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not all(map(is_number, pair)):
        raise PtileError("operand", f"{what} is two integers, not {pair!r}", "write (rows, cols)", call_site())
    return integer(pair[0], what), integer(pair[1], what)


def _capacity(shape: object) -> tuple[int, int]:
    rows, cols = _pair(shape, "a tile's shape")
    if isinstance(rows, Expr) or isinstance(cols, Expr):
        fix = "give it a constant shape (or a parameter annotated pt.Const), and the run-time size as valid="
        fix += "; if it changes from trip to trip, unroll the loop: `for n in (256, 128)` or pt.unroll"
        raise PtileError("operand", f"a tile's shape is fixed at compile time, and {shape} is not", fix)
    if rows < 1 or cols < 1:
        raise PtileError("operand", f"a tile cannot have the shape {shape}", "give it at least one row and column")
    return rows, cols
