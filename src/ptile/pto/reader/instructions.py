"""The instructions of the table, as `pto.NAME ins(...) outs(...)` and as `ptile.NAME(parameter = ...)`."""

from dataclasses import replace
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import same
from ptile.ir.ranks import Group
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import view_tile
from ptile.isa.control import (
    comm,  # noqa: F401  (importing it adds its instructions to the table)
    scalar,
)
from ptile.isa.declare.table import TABLE
from ptile.isa.vector import arithmetic
from ptile.machine.dtypes import unsigned
from ptile.machine.enums import TileType
from ptile.machine.layouts import TileSpec, round_up
from ptile.pto import spelling
from ptile.pto.reader.state import HANDLERS, Reader, handles
from ptile.pto.reader.tiles import declare
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.grammar import LOAD_CLAUSES
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import TileBuf

_SYNC = ("set_flag", "wait_flag", "set_wait_flag", "pipe_barrier", "get_buf", "rls_buf", "syncall")
_SYNC_ACROSS = ("set_cross_core_flag", "wait_cross_core_flag", "set_intra_block", "wait_intra_block")
SYNC_OPERATIONS = {f"ptile.{name}" for name in (*_SYNC, *_SYNC_ACROSS)}
_IGNORED = {"layout", *(clause[0] for clause in LOAD_CLAUSES)}  # the view has its layout already
_INTERNAL = ("check_that", "check_index", "check_multiple")


def register() -> None:
    """Makes each instruction in the table an operation."""
    for name in (*spelling.INPUTS, *(name for name in TABLE if name[0] in "tm")):
        if spelling.instruction_name(name) in TABLE:
            HANDLERS.setdefault(f"pto.{name}", _regular)
    for name in TABLE.keys() - _INTERNAL:
        HANDLERS.setdefault(f"ptile.{name}", _by_keyword)


def _options(op: SyntaxOperation, name: str, instruction: str) -> dict[str, Any]:
    known = spelling.attributes_of(name)
    options = {attribute.parameter: attribute.default for attribute in known.values() if attribute.default}
    for key, value in op.attributes.items():
        if key in known:
            options[known[key].parameter] = spelling.option_value(instruction, known[key], value)
        elif "." not in key and key not in _IGNORED:
            fix = f"use: {', '.join(known)}" if known else "remove it"
            raise PtileError("operand", f"`{op.name}` has no attribute `{key}`", fix)
    return options


def _bounds(r: Reader, src: Tile, bound: Any) -> Tile:
    """PTOAS compares with one scalar, and PTO with a tile that has a value for each row: on a device, an integer."""
    dtype = unsigned(max(src.spec.dtype.bits, 16)) if r.target.is_device else src.spec.dtype
    shape = 1, round_up(src.spec.rows, dtype.per_block)
    tile = declare(r, TileSpec(dtype, *shape), shape)
    arithmetic.texpands(tile, bound)
    return tile


def _valid_part(src: GlobalTensor, dst: object) -> GlobalTensor:
    """PTOAS's own code for A5 loads from a view that is larger than a constant valid size, which C++ would reject."""
    if not isinstance(dst, TileBuf) or (dst.spec.loc, dst.spec.layout) != (TileType.Vec, "ND") or src.ndim < 2:
        return src
    sizes = zip(src.shape[-2:], dst.valid)
    last = [min(size, valid) if isinstance(size, int) and valid else size for size, valid in sizes]
    return GlobalTensor.of(replace(src.view, shape=(*src.shape[:-2], *last)))


def _is_in_columns(operand: object) -> bool:
    return isinstance(operand, Tile) and (operand.loc, operand.spec.layout) == (TileType.Vec, "DN")


def _as_rows(tile: Tile) -> Tile:
    """On A5, PTOAS moves between column-major `Vec` tiles through row-major views, as the device cannot do it."""
    view = view_tile(tile.dtype, tile.shape[::-1], tile.valid[::-1])
    scalar.treshape(view, tile)
    return view


def _regular(r: Reader, op: SyntaxOperation) -> None:
    name = op.name.removeprefix("pto.")
    instruction = spelling.instruction_name(name)
    outs, ins = ([r.value(use) for use in op.operands.get(role, ())] for role in ("outs", "ins"))
    if name == "tmov" and len(ins) > 1 and isinstance(ins[1], Tile) and ins[1].loc != TileType.Vec:
        instruction = "tmov_fp"
    options = _options(op, name, name if name in TABLE else instruction)
    if name == "tgather" and len(outs) == 2 and len(ins) > 1 and isinstance(ins[0], Tile):
        options.setdefault("cmp_mode", "EQ")
        ins[1] = ins[1] if isinstance(ins[1], Tile) else _bounds(r, ins[0], ins[1])
    if name == "tload" and r.target.name == "a5" and len(ins) == len(outs) == 1 and isinstance(ins[0], GlobalTensor):
        ins[0] = _valid_part(ins[0], r.type_of(op, "outs"))
    if name == "tmov" and r.target.name == "a5" and all(map(_is_in_columns, (*ins, *outs))):
        ins, outs = list(map(_as_rows, ins)), list(map(_as_rows, outs))
    args, keywords = spelling.arranged(name, outs, ins)
    _issue(r, op, instruction, *TABLE[instruction].match(tuple(args), options | keywords))


@handles(*(f"pto.{name}" for name in spelling.ASYNCHRONOUS))
def _asynchronous(r: Reader, op: SyntaxOperation) -> Any:
    name, operands = op.name.removeprefix("pto."), tuple(r.value(use) for use in op.operands["ins"])
    if op.types != [spelling.ASYNCHRONOUS[name]]:
        raise PtileError("operand", f"`{op.name}` gives {spelling.ASYNCHRONOUS[name]}", "correct its result's type")
    for tensor in operands if name.endswith("_async") else ():
        if isinstance(tensor, GlobalTensor) and not all(same(size, 1) for size in tensor.shape[:-1]):
            message = f"`{op.name}` takes views of one dimension, and this has the shape {list(tensor.shape)}"
            raise PtileError("operand", message, "view the same elements as one row")
    return _issue(r, op, name, *TABLE[name].match(operands, {}))


def _by_keyword(r: Reader, op: SyntaxOperation) -> Any:
    given: dict[str, Any] = {}
    for role, uses in op.operands.items():
        values = [r.value(use) for use in uses]
        given[role.removesuffix("[]")] = tuple(values) if role.endswith("[]") else values[0] if values else None
    if isinstance(given.get("group"), tuple):
        given["group"] = Group(given["group"], given.pop("root", None))
    name = op.name.removeprefix("ptile.")
    result = _issue(r, op, name, *spelling.by_keyword(name, given | op.attributes))
    if op.types and (result is None or kind_of_type(op.types[0]) != result.kind):
        raise PtileError("operand", f"`{op.name}` does not give {op.types[0]}", "correct the type of its result")
    return result if op.types else None


def _issue(r: Reader, op: SyntaxOperation, instruction: str, form: int, arguments: dict[str, Any]) -> Any:
    sides = {tile.loc == TileType.Vec for tile in arguments.values() if isinstance(tile, Tile)}
    if r.core and not r.sectioned and sides == {r.core == "cube"}:
        message = f"`{op.name}` works on tiles that the {r.core} core does not have"
        raise PtileError("operand", message, "move it to a function of the other `pto.kernel_kind`")
    result = TABLE[instruction].forms[form].result
    if instruction in ("get_value", "load_scalar"):
        source = arguments["tile"].spec if instruction == "get_value" else arguments["src"].view
        result = "float" if source.dtype.is_float else "int"
    return r.builder.call(instruction, form, arguments, result)
