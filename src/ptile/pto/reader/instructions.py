"""The instructions of the table, as `pto.NAME ins(...) outs(...)` and as `ptile.NAME(parameter = ...)`."""

from dataclasses import replace
from itertools import islice
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import same
from ptile.ir.ranks import Group
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import view_tile
from ptile.isa.control import cores, scalar, sync
from ptile.isa.declare.spelling import PtoSpelling
from ptile.isa.declare.table import TABLE, Instruction, declared_in
from ptile.isa.vector import arithmetic
from ptile.machine.dtypes import unsigned
from ptile.machine.enums import TileType
from ptile.machine.layouts import TileSpec, round_up
from ptile.pto import spelling
from ptile.pto.reader.state import HANDLERS, Reader, handles
from ptile.pto.reader.tiles import declare
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import TileBuf

SYNC_OPERATIONS = {f"ptile.{name}" for module in (sync, cores) for name in declared_in(module.__name__)}
_OPERATIONS: dict[str, tuple[Instruction[...], PtoSpelling]] = {}  # as the table was when the last file was opened


def known_operations() -> dict[str, PtoSpelling | None]:
    """Every operation that can be read, with its record if it is an instruction's."""
    _OPERATIONS.update(current := spelling.operations())
    others = *(name for name in HANDLERS if "." in name), *(f"ptile.{name}" for name in TABLE.keys() - scalar.CHECKS)
    return dict.fromkeys(others) | {name: record for name, (_, record) in current.items()}


def _values(r: Reader, op: SyntaxOperation, *roles: str) -> list[Any]:
    return [r.value(use) for role in roles for use in op.operands.get(role, ())]


@handles("pto")
def _regular(r: Reader, op: SyntaxOperation) -> Any:
    return _spelled(r, op, _values(r, op, "outs"), _values(r, op, "ins"))


def _spelled(r: Reader, op: SyntaxOperation, outs: list[Any], ins: list[Any], instead: str = "") -> Any:
    """Issues the operation's instruction, or the one named `instead`. Operands that fit no layout go by position."""
    entry, record = _OPERATIONS[op.name]
    if instead:
        entry, record = TABLE[instead], next(other for other in TABLE[instead].pto if other.name == record.name)
    if record.result and op.types != [record.result]:
        raise PtileError("operand", f"`{op.name}` gives {record.result}", "correct its result's type")
    name, keywords = entry.name, _options(op, entry, record)
    named = op.operands.keys() & {key for form in entry.forms for key in form.types if f"%{key} " in record.format}
    keywords |= {role: r.value(use) for role in named for use in op.operands[role]}
    named_by = (_named(op, layout, {"outs": outs, "ins": ins}) for layout in spelling.stated_layouts(record))
    fitting = [given | keywords for given in named_by if given]
    found = spelling.by_keyword(name, *fitting) if fitting else TABLE[name].match((*outs, *ins), keywords)
    result = _issue(r, op, name, *found)
    return result if record.result else None


def _named(op: SyntaxOperation, layout: list[spelling.OperandSlot], operands: dict[str, list[Any]]) -> dict[str, Any]:
    """The operands by parameter, or nothing if their number does not fit. Optional slots are filled from the left."""
    given: dict[str, Any] = {}
    for role, values in operands.items():
        slots, rest = [slot for slot in layout if slot.role == role], iter(values)
        optional = [slot for slot in slots if slot.optional]
        spare = len(values) - sum(slot.length or 1 for slot in slots if not slot.optional)
        if not 0 <= spare <= len(optional):
            return {}
        for slot in (slot for slot in slots if slot not in optional[spare:]):
            value = tuple(islice(rest, slot.length)) if slot.length else next(rest)
            if slot.type == "flat" and isinstance(value, GlobalTensor) and not _is_flat(value):
                message = f"`{op.name}` takes views of one dimension, and this has the shape {list(value.shape)}"
                raise PtileError("operand", message, "view the same elements as one row")
            given[slot.name] = None if slot.type.startswith("vector") else value
    return given


def _is_flat(tensor: GlobalTensor) -> bool:
    return all(same(size, 1) for size in tensor.shape[:-1])


def _options(op: SyntaxOperation, entry: Instruction[...], record: PtoSpelling) -> dict[str, Any]:
    """A `layout` is ignored, as the view has it already; so is what the format has and no parameter stands for."""
    known = {attribute.key: attribute for attribute in record.attributes}
    options = {attribute.parameter: attribute.default for attribute in known.values() if attribute.default}
    for key, value in op.attributes.items():
        if key in known:
            options[known[key].parameter] = spelling.option_value(entry, known[key], value)
        elif "." not in key and key != "layout" and f"#{key}" not in record.format.split():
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


@handles("pto.tgather")
def _gather(r: Reader, op: SyntaxOperation) -> None:
    """With two outputs it gathers by comparison, and the second, the counts, follows the bound in PTO's order."""
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins", "indices", "tmp")
    if len(outs) == 2 and len(ins) > 1 and isinstance(ins[0], Tile):
        op.attributes.setdefault("cmpMode", "EQ")
        ins[1:2] = ins[1] if isinstance(ins[1], Tile) else _bounds(r, ins[0], ins[1]), outs.pop()
    _spelled(r, op, outs, ins)


@handles("pto.tload")
def _load(r: Reader, op: SyntaxOperation) -> None:
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins")
    if r.target.name == "a5" and len(ins) == len(outs) == 1 and isinstance(ins[0], GlobalTensor):
        ins[0] = _valid_part(ins[0], r.type_of(op, "outs"))
    _spelled(r, op, outs, ins)


@handles("pto.tmov")
def _move(r: Reader, op: SyntaxOperation) -> None:
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins")
    if r.target.name == "a5" and all(map(_is_in_columns, (*ins, *outs))):
        ins, outs = list(map(_as_rows, ins)), list(map(_as_rows, outs))
    has_scales = len(ins) > 1 and isinstance(ins[1], Tile) and ins[1].loc != TileType.Vec
    _spelled(r, op, outs, ins, "tmov_fp" * has_scales)


@handles("ptile")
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
