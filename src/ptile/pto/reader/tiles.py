"""Declarations of tiles, and views of them."""

from dataclasses import replace
from math import prod
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import Value, minimum, same
from ptile.ir.tile import Tile
from ptile.isa.control import scalar
from ptile.machine.enums import BLayout
from ptile.machine.layouts import TileSpec, usual_layout
from ptile.pto.reader.state import Inferred, Reader, handles, result_type
from ptile.pto.reader.views import element_result
from ptile.pto.spelling import FAMILY
from ptile.pto.syntax.literals import tile_option
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import TILE_OPTIONS, Shaped, TileBuf, agree


def declare(r: Reader, spec: TileSpec, valid: tuple[Value, Value], addr: Value | None = None) -> Tile:
    spec.verify(r.target)
    return Tile.numbered(spec, r.builder.declare(spec, valid, addr))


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
    return TileBuf(replace(spec, **options), (None, None))


def declared(r: Reader, op: SyntaxOperation, addr: Value | None = None) -> Tile:
    """The operation's result as a new tile. A `?` in its valid size takes an operand, or else the capacity."""
    memref = op.types and isinstance(op.types[0], Shaped)
    type = _memref_tile(r, op, result_type(op, Shaped)) if memref else result_type(op, TileBuf)
    valid = []
    for role, fixed, capacity in zip(("rows", "cols"), type.valid, (type.spec.rows, type.spec.cols)):
        given = r.integers(op, role)
        if given and fixed is not None:
            message = f"`{op.name}` is given valid {role}, and its type fixes them at {fixed}"
            raise PtileError("operand", message, "write `?` in the type's valid size")
        valid.append(given[0] if given else capacity if fixed is None else fixed)
    tile = declare(r, type.on(r.target), (valid[0], valid[1]), addr)
    static = tuple(axis for axis, fixed in enumerate(type.valid) if fixed is not None)
    family = op.get(FAMILY, int) if FAMILY in op.attributes else None
    r.builder.tiles[-1] = replace(r.builder.tiles[-1], static_axes=static, family=family)
    return tile


@handles("pto.alloc_tile", "pto.declare_tile", "pto.declare_tile_memref", "memref.alloc", "memref.alloca")
@handles("pto.pointer_cast")
def _allocate(r: Reader, op: SyntaxOperation) -> Tile:
    addr = r.scalar(op, "addr") if op.operands.get("addr") else None
    if (
        not isinstance(addr, int)
        or not op.results
        or not isinstance(type := op.types[0] if op.types else None, TileBuf)
    ):
        return declared(r, op, addr)
    frame = r.frames[-1]
    earlier = frame.pinned.setdefault((addr, type), [])
    while earlier and frame.values.get(earlier[-1][0], (None,))[0] is not earlier[-1][1]:
        earlier.pop()  # its region has ended
    if earlier and None not in type.valid and op.results[0] in frame.function.stand_ins:
        return earlier[-1][1]
    earlier.append((op.results[0], declared(r, op, addr)))
    return earlier[-1][1]


@handles("memref.dealloc", "pto.set_ffts")
def _nothing(r: Reader, op: SyntaxOperation) -> None:
    """The planner finds live ranges itself, and cross-core flags need no address here."""


@handles("pto.treshape", "pto.bitcast", "pto.bind_tile")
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


@handles("pto.subset")
def _subset(r: Reader, op: SyntaxOperation) -> Inferred:
    source, type = r.one(op, "source", Tile), r.type_of(op, "source")
    starts, sizes = r.integers(op, "offsets"), op.get("sizes", list)
    if not isinstance(type, TileBuf) or len(starts) != 2 or [isinstance(n, int) and n > 0 for n in sizes] != [True] * 2:
        raise PtileError("operand", "`pto.subset` needs a tile, two offsets and two sizes", "write [row, col]")
    spec, by_row = source.spec, source.spec.blayout == BLayout.RowMajor
    if spec.boxed and sizes[by_row] != source.shape[by_row]:
        message = f"a subset of a tile with fractals must keep all its {'columns' if by_row else 'rows'}"
        raise PtileError("operand", message, "use textract")
    # PTOAS takes the source's valid size as a period, so that both halves of a double buffer have one.
    have = [fixed if fixed is not None else source.valid[axis] for axis, fixed in enumerate(type.valid)]
    rows, cols = (minimum(size, n - start % n) if not same(n, 0) else 0 for size, n, start in zip(sizes, have, starts))
    view = replace(spec, rows=sizes[0]) if by_row else replace(spec, cols=sizes[1])  # it keeps the source's pitch
    tile = declare(r, view, (rows, cols))
    scalar.tsubview(tile, source, *starts)
    valid = tuple(extent if isinstance(extent, int) else None for extent in (rows, cols))
    return Inferred(tile, TileBuf(replace(type.spec, rows=sizes[0], cols=sizes[1]), (valid[0], valid[1])))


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
