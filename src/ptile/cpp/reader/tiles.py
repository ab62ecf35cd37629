"""The members of `pto::Tile`. Each object is one tile of the IR, and a copy is another on the same bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import Any

from ptile.cpp.reader.operands import HANDLERS, MAKERS, Alternatives, CallScope, TileOperand
from ptile.cpp.reader.values import Base, Datum
from ptile.cpp.spelling import CUSTOM_PAD
from ptile.ir.expr import Value, cast
from ptile.ir.tile import Tile
from ptile.isa.control.scalar import set_valid, treshape
from ptile.machine import dtypes
from ptile.machine.enums import BLayout, CompactMode, PadValue, SLayout, TileType
from ptile.machine.layouts import TileSpec

StaticValid = tuple[int | None, int | None]  # the valid rows and columns, where they are constants of the type


class Unset(IntFlag):
    """The settings that a C++ kernel has not yet given a tile.

    On a device, each holds whatever was in its register.
    """

    ADDRESS = 1
    ROWS = 2
    COLS = 4


@dataclass
class PlainTile(TileOperand):
    """A `Tile` that is passed to an instruction. `numbers` has each tile that it may be."""

    tile: Tile
    numbers: list[int]
    unset: Value

    def resolved(self, scope: CallScope, call: str, operands: Sequence[Any]) -> Tile:
        return self.tile

    @property
    def is_set(self) -> bool:
        return isinstance(self.unset, int) and not self.unset

    def require_set(self, scope: CallScope, only_address: bool = False) -> bool:
        if self.is_set:
            return True
        name = " or ".join(f"`{scope.state.builder.tiles[number].name}`" for number in self.numbers[:4])
        is_placed = self.unset & int(Unset.ADDRESS) == 0
        is_sized = only_address or self.unset & int(Unset.ROWS | Unset.COLS) == 0
        fix = "call TASSIGN on it first, or define __PTO_AUTO__"
        scope.state.check(is_placed, "uninitialized", f"{name} is used before it is given an address", fix=fix)
        message = f"{name} has a DYNAMIC valid size, and is used before that is set"
        fix = "give the size to its constructor, or call SetValidShape"
        scope.state.check(is_sized, "uninitialized", message, fix=fix)
        return is_placed is not False and is_sized is not False

    def type(self, scope: CallScope) -> tuple[TileSpec, StaticValid]:
        """Equal for tiles of one C++ type."""
        return replace(self.tile.spec, k_aligned=False), scope.objects["valid", self.numbers[0]]


@MAKERS.of("tile")
def _tile(scope: CallScope, handle: Datum, unset: Datum) -> PlainTile | Alternatives:
    state = scope.state
    ways = [(condition, state.numbers[base]) for condition, base in state.alternatives(handle) if base.kind == "tile"]
    if not ways:
        state.refuse("a tile that is reached through a cast, or before it is made", "use the tile itself")

    def among(numbers: list[int]) -> PlainTile:
        tile = Tile.numbered(state.builder.tiles[numbers[0]].spec, numbers[0] if len(numbers) == 1 else handle.which)
        return PlainTile(tile, numbers, unset.value)

    if len({state.builder.tiles[number].spec for _, number in ways}) == 1:
        return among([number for _, number in ways])
    return Alternatives([(condition, lambda number=number: among([number])) for condition, number in ways])  # type: ignore[misc]


def handle_of(scope: CallScope, tile: Tile, name: str, valid: StaticValid) -> Datum:
    """Registers a new tile, and gives what its C++ object holds."""
    number = int(tile.which)
    scope.state.builder.name_tile(tile, name or "temporary")
    scope.state.draft.static_axes |= {(number, axis) for axis in (0, 1) if valid[axis] is not None}
    scope.objects["valid", number] = valid
    return scope.state.new_base(Base("tile", scope.site), number)


@HANDLERS.of("new_tile")
def _new_tile(
    scope: CallScope,
    loc: TileType,
    dtype: str,
    blayout: BLayout,
    slayout: SLayout,
    compact: CompactMode,
    *numbers: Datum,
) -> Datum:
    rows, cols, fractal, pad, is_automatic, *is_static = (int(number.value) for number in numbers[:7])
    valid = cast(numbers[7].value, "int"), cast(numbers[8].value, "int")
    padding = (list(PadValue)[pad], 0) if pad < CUSTOM_PAD else (PadValue.Custom, pad % CUSTOM_PAD)
    spec = TileSpec(dtypes.BY_NAME[dtype], rows, cols, loc, blayout, slayout, fractal, *padding, compact)
    spec.verify(scope.state.builder.target, by_use=not is_automatic)
    tile = Tile.numbered(spec, scope.state.builder.declare(spec, valid, None if is_automatic else 0))
    static = [int(size) if fixed else None for size, fixed in zip(valid, is_static)]
    return handle_of(scope, tile, scope.state.names.current(), (static[0], static[1]))


def _twin(scope: CallScope, source: PlainTile, spec: TileSpec, name: str) -> Datum:
    builder, first = scope.state.builder, source.numbers[0]
    static = scope.objects["valid", first]
    valid = source.tile.valid if None in static else static
    valid = tuple(size if fixed is None else fixed for size, fixed in zip(valid, static))
    tile = Tile.numbered(spec, builder.declare(spec, valid, 0))
    treshape(tile, source.tile)
    return handle_of(scope, tile, name or builder.tiles[first].name, static)


@HANDLERS.of("copy_tile")
def _copy_tile(scope: CallScope, source: PlainTile) -> Datum:
    return _twin(scope, source, source.tile.spec, scope.state.names.current())


@HANDLERS.of("align_k")
def _align_k(scope: CallScope, source: PlainTile, is_aligned: Datum) -> Datum:
    """Only A2A3's products of f32 heed it."""
    matters = scope.state.builder.target.name == "a2a3" and source.tile.spec.dtype is dtypes.f32
    return _twin(scope, source, replace(source.tile.spec, k_aligned=matters and bool(is_aligned.value)), "")


@HANDLERS.of("is_k_aligned")
def _is_k_aligned(scope: CallScope, source: PlainTile) -> int:
    return int(source.tile.spec.k_aligned)


@HANDLERS.of("assign_tile")
def _assign_tile(scope: CallScope, destination: PlainTile, source: PlainTile, is_dynamic: Datum) -> None:
    if destination.tile.spec != source.tile.spec:
        scope.state.refuse("an assignment between tiles that differ in SetKAligned", "call it on both first")
    treshape(destination.tile, source.tile)
    if is_dynamic.value:
        set_valid(destination.tile, *source.tile.valid)


@HANDLERS.of("set_valid_side")
def _set_valid_side(scope: CallScope, operand: PlainTile, axis: Datum, size: Datum) -> None:
    static = scope.objects["valid", operand.numbers[0]]
    other = static[1 - axis.value] or operand.tile.valid[1 - axis.value]
    set_valid(operand.tile, *((other, size.value) if axis.value else (size.value, other)))


def _position(scope: CallScope, operand: PlainTile, offset: Value) -> dict[str, Any]:
    operand.require_set(scope)
    spec = operand.tile.spec
    row, col = divmod(offset, spec.cols) if spec.blayout == BLayout.RowMajor else divmod(offset, spec.rows)[::-1]
    return {"tile": operand.tile, "row": row, "col": col}


@HANDLERS.of("get_value")
def _get_value(scope: CallScope, operand: PlainTile, offset: Datum) -> Value | None:
    position, is_float = _position(scope, operand, offset.value), operand.tile.spec.dtype.is_float
    return scope.state.builder.call("get_value", 0, position, "float" if is_float else "int")


@HANDLERS.of("set_value")
def _set_value(scope: CallScope, operand: PlainTile, offset: Datum, value: Datum) -> None:
    scope.state.builder.call("set_value", 0, {**_position(scope, operand, offset.value), "value": value.value}, None)
