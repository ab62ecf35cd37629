"""Declarations of tiles, and views of them."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from ptile.errors import PtileError
from ptile.ir.context import require
from ptile.ir.expr import Expr, Value, all_of, same, select
from ptile.ir.records import Frozen
from ptile.ir.tile import Tile
from ptile.isa.control import scalar
from ptile.machine.enums import BLayout, CompactMode, TileType
from ptile.machine.layouts import TileSpec, round_up, usual_layout
from ptile.machine.targets import BLOCK
from ptile.pto.reader.state import Inferred, Reader, handles, result_type
from ptile.pto.reader.views import element_result
from ptile.pto.spelling import FAMILY
from ptile.pto.syntax.literals import tile_option
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import TILE_OPTIONS, MultiTileBuf, Shaped, TileBuf, agree, widened_axis

_SLOT_COUNTS = range(2, 17)
_CUBE_BUFFERS = (TileType.Left, TileType.Right, TileType.Acc)


def declare(r: Reader, spec: TileSpec, valid: tuple[Value, Value], addr: Value | None = None) -> Tile:
    spec.verify(r.target)
    number = r.builder.declare(spec, valid, addr)
    r.sizes[number] = valid
    if isinstance(addr, int):
        r.addresses[number] = addr
    return Tile.numbered(spec, number)


def _memref_tile(r: Reader, op: SyntaxOperation, type: Shaped) -> TileBuf:
    """A local memref is a tile whose leading dimensions are rows, in the usual layout unless a `config` gives one."""
    shape = [extent or 0 for extent in type.shape]
    if type.loc is None or not shape or min(shape) < 1:
        raise PtileError("operand", f"`{op.name}` cannot make {type}", "give it a constant shape, in a local buffer")
    spec = TileSpec(type.dtype, prod(shape[:-1]), shape[-1], type.loc, *usual_layout(type.loc, r.target))
    config: dict[str, Any] = op.get("config", dict, {})
    options = {key: tile_option(key, value) for key, value in config.items() if key in TILE_OPTIONS}
    if isinstance(config.get("s_fractal_size"), int):
        options["fractal"] = config["s_fractal_size"]
    return TileBuf(replace(spec, **options), (None, None), exact=type.exact)


def _valid_size(r: Reader, op: SyntaxOperation, type: TileBuf) -> tuple[Value, Value]:
    """That of a new tile. A `?` takes an operand, or else the capacity."""
    own, valid = type.on(r.target), []
    widened = None if type.exact or not r.target.is_device else widened_axis(own)
    for axis, (role, fixed, unit) in enumerate(zip(("rows", "cols"), type.valid, type.units(r.target))):
        given = r.integers(op, role)
        if given and fixed is not None and not (op.name == "pto.subview" and same(given[0], fixed)):
            message = f"`{op.name}` is given valid {role}, and its type fixes them at {fixed}"
            raise PtileError("operand", message, "write `?` in the type's valid size")
        size = (given[0] if given else None) if fixed is None else None if axis == widened else fixed
        valid.append((own.rows, own.cols)[axis] if size is None else size * unit)
    return valid[0], valid[1]


def _of_type(r: Reader, op: SyntaxOperation, type: TileBuf, addr: Value | None, spec: TileSpec | None = None) -> Tile:
    """A new tile, with the type's shape or else that of `spec`."""
    tile = declare(r, spec or type.on(r.target), _valid_size(r, op, type), addr)
    static = tuple(axis for axis, fixed in enumerate(type.valid) if fixed is not None)
    family = op.get(FAMILY, int) if FAMILY in op.attributes else None
    r.builder.tiles[-1] = replace(r.builder.tiles[-1], static_axes=static, family=family)
    return tile


def declared(r: Reader, op: SyntaxOperation, addr: Value | None = None) -> Tile:
    """The operation's result as a new tile."""
    memref = op.types and isinstance(op.types[0], Shaped)
    return _of_type(r, op, _memref_tile(r, op, result_type(op, Shaped)) if memref else result_type(op, TileBuf), addr)


@handles("pto.alloc_tile", "pto.declare_tile", "memref.alloc", "memref.alloca")
def _allocate(r: Reader, op: SyntaxOperation) -> Tile:
    """A stand-in is of one family with the others at its address, and with the tiles there that it can see.

    The checker then takes them for the same bytes. The numbers that a file gives to families are not negative.
    """
    addr = r.scalar(op, "addr") if op.operands.get("addr") else None
    tile, frame, tiles = declared(r, op, addr), r.frames[-1], r.builder.tiles
    if not isinstance(addr, int) or not op.results or r.is_emitted:
        return tile
    earlier = frame.pinned.setdefault(key := (addr, op.types[0]), [])
    earlier.append((op.results[0], tile))
    if op.results[0] in frame.function.stand_ins:
        family = frame.families.setdefault(key, -1 - int(tile.which))
        for name, other in earlier:
            if other is tile or frame.values.get(name, (None,))[0] is other:
                tiles[int(other.which)] = replace(tiles[int(other.which)], family=family)
        earlier.clear()
    return tile


class SlotTiles(Frozen):
    """The result of `alloc_multi_tile`."""

    tiles: Sequence[Tile]


@handles("pto.alloc_multi_tile")
def _allocate_slots(r: Reader, op: SyntaxOperation) -> SlotTiles:
    """Slots that are given an address follow one another, each aligned as PTOAS aligns a tile of their buffer."""
    type = result_type(op, MultiTileBuf)
    if type.count not in _SLOT_COUNTS:
        fix = f"use {_SLOT_COUNTS[0]} to {_SLOT_COUNTS[-1]}"
        raise PtileError("operand", f"a multi-tile buffer cannot have {type.count} slots", fix)
    if type.slot.spec.compact == CompactMode.RowPlusOne:
        raise PtileError("operand", "slots with a row of padding would overlap", "allocate them one by one")
    spec, base = type.slot.on(r.target), r.scalar(op, "addr") if op.operands.get("addr") else None
    step = round_up(spec.rows * spec.cols * spec.dtype.bits // 8, 512 if spec.loc in _CUBE_BUFFERS else BLOCK)
    tiles = [_of_type(r, op, type.slot, None if base is None else base + k * step) for k in range(type.count)]
    for k, tile in enumerate(tiles if op.results else ()):
        r.builder.name_tile(tile, f"{op.results[0]}[{k}]")
    return SlotTiles(tiles)


@handles("pto.multi_tile_get")
def _slot(r: Reader, op: SyntaxOperation) -> Tile:
    (*others, last), slot = r.one(op, "source", SlotTiles).tiles, r.scalar(op, "slot")
    type = r.type_of(op, "source")
    if not isinstance(type, MultiTileBuf) or result_type(op, TileBuf) != type.slot:
        raise PtileError("operand", f"a slot of {type} is not {op.types[0]}", "give the result the type of a slot")
    inside, message = all_of(slot >= 0, slot < type.count), "there is no slot {} among {}"
    require(inside, "out-of-bounds", op.name, message, slot, type.count, fix=f"take the remainder by {type.count}")
    which = last.which
    for k, tile in enumerate(others):
        which = select(slot == k, tile.which, which)
    return Tile.numbered(last.spec, r.hold(which) if isinstance(which, Expr) else which)


@handles("memref.dealloc", "pto.set_ffts")
def _nothing(r: Reader, op: SyntaxOperation) -> None:
    """The planner finds live ranges itself, and cross-core flags need no address here."""


@handles("pto.treshape", "pto.bitcast")
def _alias(r: Reader, op: SyntaxOperation) -> Tile:
    source, tile = r.one(op, "source", Tile), declared(r, op)
    if op.name == "pto.treshape" or (tile.nbytes, tile.spec.boxed) == (source.nbytes, source.spec.boxed):
        scalar.treshape(tile, source)
    elif tile.nbytes > source.nbytes:
        message = f"`{op.name}` makes {tile.nbytes} bytes of {source.nbytes}"
        raise PtileError("operand", message, "use a type that is no larger than the source's")
    else:
        scalar.tsubview(tile, source, 0, 0)
    return tile


def _window_type(r: Reader, op: SyntaxOperation) -> TileBuf:
    """The type of a subview. Its valid size is its operands, or its type's, or its sizes, and never the source's."""
    source, sizes = r.type_of(op, "source"), op.get("sizes", list)
    are_sizes = [isinstance(n, int) and n > 0 for n in sizes] == [True] * 2
    if not isinstance(source, TileBuf) or len(op.operands["offsets"]) != 2 or not are_sizes:
        raise PtileError("operand", "`pto.subview` needs a tile, two offsets and two sizes", "write [row, col]")
    given = [next(iter(r.integers(op, role)), size) for role, size in zip(("rows", "cols"), sizes)]
    rows, cols = (size if isinstance(size, int) else None for size in given)
    inferred = replace(source, spec=replace(source.spec, rows=sizes[0], cols=sizes[1]), valid=(rows, cols))
    type = result_type(op, TileBuf) if op.types else inferred
    too_large = any((n or 0) > size for n, size in zip((*type.valid, rows, cols), sizes * 2))
    if type.on(r.target) != inferred.on(r.target) or too_large or (None in type.valid and not op.operands.get("rows")):
        fix = (
            "give the result those sizes, the source's options, and a valid size within them; a `?` needs `valid [...]`"
        )
        raise PtileError("operand", f"a subview with the sizes {sizes} of {source} is not {type}", fix)
    return type


def _start_in_fractals(op: SyntaxOperation, spec: TileSpec, row: Value, col: Value) -> tuple[Value, Value]:
    """The indices that make `tsubview`, which ignores fractals, start at the fractal of this element."""
    height, width = spec.box
    aligned, message = all_of(row % height == 0, col % width == 0), "({}, {}) is not the start of a fractal"
    require(aligned, "alignment", op.name, message, row, col, fix=f"use multiples of ({height}, {width})")
    if spec.blayout == BLayout.RowMajor:
        return row + col * height // spec.cols, col * height % spec.cols
    return row * width % spec.rows, col + row * width // spec.rows


@handles("pto.subview")
def _subview(r: Reader, op: SyntaxOperation) -> Inferred:
    """The view keeps its source's pitch, which takes the source's width, or its height if that is what counts."""
    source, type = r.one(op, "source", Tile), _window_type(r, op)
    spec, window, by_row = source.spec, type.on(r.target), source.spec.blayout == BLayout.RowMajor
    row, col = (start * unit for start, unit in zip(r.integers(op, "offsets"), type.units(r.target)))
    if spec.boxed and (window.rows % spec.box[0] or window.cols % spec.box[1]):
        message = f"a subview of {spec} has whole fractals, and this is {window.rows}x{window.cols}"
        raise PtileError("alignment", message, "use multiples of ({}, {})".format(*spec.box))
    lines, length = (window.rows, window.cols) if by_row else (window.cols, window.rows)
    has_pitch = lines > 1 or spec.boxed or length % spec.dtype.per_block
    pitched = replace(spec, rows=window.rows) if by_row else replace(spec, cols=window.cols)
    tile = _of_type(r, op, type, None, pitched if has_pitch else window)
    rows, cols = _valid_size(r, op, type)
    inside = all_of(
        row >= 0, col >= 0, rows <= window.rows, cols <= window.cols, row + rows <= spec.rows, col + cols <= spec.cols
    )
    message = f"a view of {{}}x{{}} at ({{}}, {{}}) does not fit its sizes, or a tile of {spec.rows}x{spec.cols}"
    require(inside, "out-of-bounds", op.name, message, rows, cols, row, col, fix="keep it inside both")
    scalar.tsubview(tile, source, *(_start_in_fractals(op, spec, row, col) if spec.boxed else (row, col)))
    return Inferred(tile, type)


@handles("pto.get_validshape", "pto.tile_valid_rows", "pto.tile_valid_cols")
def _valid(r: Reader, op: SyntaxOperation) -> tuple[Inferred, ...]:
    tile, type = r.one(op, "source", Tile), r.type_of(op, "source")
    fixed = type.valid if isinstance(type, TileBuf) else (None, None)
    axes = {"pto.tile_valid_rows": (0,), "pto.tile_valid_cols": (1,)}.get(op.name, (0, 1))
    return tuple(Inferred(tile.valid[axis] if fixed[axis] is None else fixed[axis], "index") for axis in axes)


@handles("pto.set_validshape")
def _resize(r: Reader, op: SyntaxOperation) -> None:
    scalar.set_valid(r.one(op, "source", Tile), r.scalar(op, "rows"), r.scalar(op, "cols"))


@handles("pto.tassign")
def _move(r: Reader, op: SyntaxOperation) -> Tile:
    tile = r.one(op, "source", Tile)
    if not op.types or not agree(op.types[0], r.type_of(op, "source")):
        raise PtileError("operand", "`pto.tassign` cannot change a tile's type", "give its result the tile's type")
    scalar.tassign(tile, r.scalar(op, "addr"))
    return tile


def _element(tile: Tile, offset: Value) -> dict[str, Any]:
    """The element that lies at an offset in the tile's memory."""
    if tile.spec.boxed:
        raise PtileError("operand", f"an offset cannot name an element of {tile.spec}", "use a tile without fractals")
    by_row = tile.spec.layout == "ND"
    lines, length = tile.shape if by_row else tile.shape[::-1]
    line, along = (0, offset) if lines == 1 else (offset // length, offset % length)
    return {"tile": tile, "row": line if by_row else along, "col": along if by_row else line}


@handles("pto.tgetval")
def _get(r: Reader, op: SyntaxOperation) -> Any:
    tile = r.one(op, "source", Tile)
    return element_result(r, "get_value", _element(tile, r.scalar(op, "offset")), tile.spec.dtype, op.types)


@handles("pto.tsetval")
def _set(r: Reader, op: SyntaxOperation) -> None:
    parts = replace(op, operands={"offset": op.operands["ins"][:1], "value": op.operands["ins"][1:]})
    element = _element(r.one(op, "outs", Tile), r.scalar(parts, "offset"))
    r.builder.call("set_value", 0, {**element, "value": r.scalar(parts, "value", "int", "float", "bool")}, None)
