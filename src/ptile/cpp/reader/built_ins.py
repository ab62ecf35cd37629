"""What ptile's headers call that is not simply an instruction of the table: the members of `Tile`, and built-ins."""

import linecache
import re
from collections.abc import Callable
from typing import Any

from ptile.cpp.reader import instructions
from ptile.cpp.reader.operands import CallScope, TemplateArgument
from ptile.cpp.reader.values import Base, Datum, known_bits
from ptile.ir.expr import Value
from ptile.ir.tile import Tile
from ptile.isa.control.cores import set_cross_core_flag
from ptile.isa.control.scalar import set_valid, treshape
from ptile.machine import dtypes
from ptile.machine.enums import BLayout, CompactMode, PadValue, Pipe, SLayout, TileType

HANDLERS: dict[str, Callable[..., Any]] = {}
_CUSTOM_PAD = 1 << 32


def _handler(function: Callable[..., Any]) -> Callable[..., Any]:
    HANDLERS[function.__name__.lstrip("_")] = function
    return function


def _declared_name(scope: CallScope) -> str:
    """The name at the place where a tile is made, which for a variable is its own."""
    here = scope.state.draft.here
    found = re.match(rb"(\w+)\s*(\[)?", linecache.getline(here.file, here.line).encode()[max(here.column - 1, 0) :])
    if not found:
        return ""
    earlier = sum(tile.location is here for tile in scope.state.builder.tiles) - 1
    return found[1].decode() + (f"[{earlier}]" if found[2] else "")


def _handle(scope: CallScope, tile: Tile, name: str, static: list[bool]) -> Datum:
    number = int(tile.which)
    scope.state.builder.name_tile(tile, name)
    scope.state.draft.static_axes |= {(number, axis) for axis in (0, 1) if static[axis]}
    return scope.state.new_base(Base("tile", scope.site), number)


@_handler
def _new_tile(
    scope: CallScope,
    loc: TileType,
    dtype: str,
    blayout: BLayout,
    slayout: SLayout,
    compact: CompactMode,
    *numbers: Datum,
) -> Datum:
    rows, cols, fractal, pad, static_rows, static_cols = (int(number.value) for number in numbers[:6])
    tile = Tile(
        dtypes.BY_NAME[dtype],
        (rows, cols),
        loc=loc,
        valid=(numbers[6].value, numbers[7].value),
        blayout=blayout,
        slayout=slayout,
        fractal=fractal,
        pad=list(PadValue)[pad] if pad < _CUSTOM_PAD else "Null",
        pad_bits=None if pad < _CUSTOM_PAD else pad % _CUSTOM_PAD,
        compact=compact,
    )
    return _handle(scope, tile, _declared_name(scope), [bool(static_rows), bool(static_cols)])


@_handler
def _copy_tile(scope: CallScope, source: Tile, static_rows: Datum, static_cols: Datum) -> Datum:
    """A copy is another tile on the same bytes. It is called what its source is."""
    builder, static = scope.state.builder, [bool(static_rows.value), bool(static_cols.value)]
    tile = Tile.numbered(source.spec, builder.declare(source.spec, source.valid, None))
    treshape(tile, source)
    return _handle(scope, tile, builder.tiles[source.which].name if isinstance(source.which, int) else "", static)


@_handler
def _assign_tile(scope: CallScope, tile: Tile, source: Tile, is_static: Datum) -> None:
    treshape(tile, source)
    if not is_static.value:
        set_valid(tile, *source.valid)


@_handler
def _tassign(scope: CallScope, first: Any, second: Any) -> None:
    """The address is an operand, or a template argument."""
    tile, address = (second, first.value) if isinstance(first, TemplateArgument) else (first, second)
    instructions.issue(scope, "tassign", [tile, address])


def _position(tile: Tile, offset: Value) -> dict[str, Any]:
    spec = tile.spec
    row, col = divmod(offset, spec.cols) if spec.blayout == BLayout.RowMajor else divmod(offset, spec.rows)[::-1]
    return {"tile": tile, "row": row, "col": col}


@_handler
def _get_value(scope: CallScope, tile: Tile, offset: Datum) -> Value | None:
    kind = "float" if tile.spec.dtype.is_float else "int"
    return scope.state.builder.call("get_value", 0, _position(tile, offset.value), kind)  # type: ignore[arg-type]


@_handler
def _set_value(scope: CallScope, tile: Tile, offset: Datum, value: Datum) -> None:
    scope.state.builder.call("set_value", 0, {**_position(tile, offset.value), "value": value.value}, None)


@_handler
def _ffts_cross_core_sync(scope: CallScope, pipe: Pipe, message: Datum) -> None:
    """The message packs the mode into bits 4 and 5, and the flag's id into bits 8 to 11."""
    mode, flag = message.value >> 4 & 3, scope.state.hold(message.value >> 8 & 15, "flag")
    if (known := known_bits(message.value, 0b11 << 4)) is not None:
        set_cross_core_flag(pipe, flag, known >> 4)
        return
    scope.state.check(mode < 3, "flag", "there is no cross-core mode {}", mode, fix="use 0, 1 or 2")
    for candidate in range(3):
        with scope.state.when(mode == candidate):
            set_cross_core_flag(pipe, flag, candidate)


@_handler
def _unsupported(scope: CallScope, what: str, fix: str) -> None:
    scope.state.refuse(what, fix)
