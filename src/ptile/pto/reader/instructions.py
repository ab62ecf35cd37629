"""The instructions of the table, as `pto.NAME ins(...) outs(...)` and as `ptile.NAME(parameter = ...)`."""

from dataclasses import replace
from itertools import islice
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import same
from ptile.ir.ranks import Group
from ptile.ir.records import Frozen
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import view_tile
from ptile.isa.control import cores, debug, scalar, sync
from ptile.isa.declare.spelling import PtoSpelling
from ptile.isa.declare.table import TABLE, Instruction, declared_in
from ptile.isa.transfer import load_store
from ptile.machine.dtypes import unsigned
from ptile.machine.enums import TileType
from ptile.machine.layouts import TileSpec, round_up
from ptile.machine.targets import Target
from ptile.pto import spelling
from ptile.pto.reader.state import HANDLERS, Reader, handles
from ptile.pto.reader.tiles import declare
from ptile.pto.reader.views import as_boxed_scales
from ptile.pto.scalars import kind_of_type
from ptile.pto.syntax.grammar import FORMATS
from ptile.pto.syntax.scanner import Lack
from ptile.pto.syntax.tree import SyntaxOperation, ValueUse
from ptile.pto.syntax.types import TileBuf

SYNC_OPERATIONS = {f"ptile.{name}" for module in (sync, cores) for name in declared_in(module.__name__)}
_OPERATIONS: dict[str, list[tuple[Instruction[...], PtoSpelling]]] = {}  # as of when the last file was opened
# A view has its layout already. The others are notes for PTOAS's own templates, or that it never reads.
_IGNORED = ("layout", "candidates", "src1Col", "src0eqdst", "highPrecision")
# The attributes that stand for no parameter
_HANDLED: dict[str, tuple[str, ...]] = {"pto.tmrgsort": ("no_tmp",), "pto.tfillpad": ("padValue",)}
_HANDLED |= dict.fromkeys((f"pto.comm.{name}" for name in ("tbroadcast", "tgather", "tscatter", "treduce")), ("root",))
_IN_TWO_STEPS = {"pto.taddc": "tadd", "pto.tsubc": "tsub", "pto.taddsc": "tadds", "pto.tsubsc": "tsubs"}
_BY_LANE = [f"pto.t{name}" for name in ("add", "sub", "mul", "div", "max", "min", "colexpand")]
_BY_ROW = [f"pto.trowexpand{name}" for name in ("add", "sub", "mul", "div", "max", "min")]
_QUEUE = ("block_bytes", "comm_block_offset", "queue_num", "channel_group_idx")  # they change no value
_HANDLED["pto.comm.build_async_session"] = _QUEUE


def known_operations() -> dict[str, PtoSpelling | None]:
    """Every operation that can be read, with the record that gives its format if it is an instruction's."""
    _OPERATIONS.update(current := spelling.operations())
    others = *(name for name in HANDLERS if "." in name), *(f"ptile.{x.name}" for x in TABLE.values() if x.is_written)
    return dict.fromkeys(others) | {name: found[0][1] for name, found in current.items() if name not in FORMATS}


def _has_meaning(op: SyntaxOperation, key: str) -> bool:
    """Whether the attribute must stand for a parameter of the instruction."""
    is_other = "." in key or key in _IGNORED or key in _HANDLED.get(op.name, ())
    return not is_other and not (op.name == "pto.tload" and f"#{key}" in _OPERATIONS[op.name][0][1].format.split())


def unknown_attributes(module: SyntaxOperation) -> dict[str, Lack]:
    """PTOAS ignores an attribute that it does not know, which would hide a misspelt one."""
    lacks: dict[str, Lack] = {}
    for op in module.walk():
        if op.attributes and op.name in _OPERATIONS and op.name not in FORMATS:
            known = dict.fromkeys(each.key for _, record in _OPERATIONS[op.name] for each in record.attributes)
            for key in (key for key in op.attributes if key not in known and _has_meaning(op, key)):
                fix = f"use: {', '.join(known)}" if known else "remove it"
                lack = Lack(op.offset, f"`{op.name}` has no attribute `{key:.60}`", fix, "operand")
                lacks.setdefault(f"{key} of {op.name}", lack)
    return lacks


def _values(r: Reader, op: SyntaxOperation, *roles: str) -> list[Any]:
    return [r.value(use) for role in roles for use in op.operands.get(role, ())]


@handles("pto")
def _regular(r: Reader, op: SyntaxOperation) -> Any:
    return _spelled(r, op, _values(r, op, "outs"), _values(r, op, "ins"))


def _spelled(r: Reader, op: SyntaxOperation, outs: list[Any], ins: list[Any], only: str = "", **extra: Any) -> Any:
    """Issues the first of the operation's instructions that its operands fit, or the one named `only`.

    If they fit none, the error is that of the first instruction that has all its attributes.
    """
    keys = {key for key in op.attributes if _has_meaning(op, key)}
    candidates = [found for found in _OPERATIONS[op.name] if only in ("", found[0].name)]
    errors: list[PtileError] = []
    for entry, record in (found for found in candidates if keys <= {each.key for each in found[1].attributes}):
        try:
            form, arguments = _bound(r, op, entry, record, {"outs": outs, "ins": ins}, extra)
        except PtileError as error:
            errors.append(error)
            continue
        if record.result and op.types != [record.result]:
            raise PtileError("operand", f"`{op.name}` gives {record.result}", "correct its result's type")
        result = _issue(r, op, entry.name, form, arguments)
        return result if record.result else outs[0] if op.types and outs else None
    message = f"no form of `{op.name}` has these operands and the attributes {', '.join(sorted(keys))}"
    raise errors[0] if errors else PtileError("operand", message, "remove those that belong to another form")


def _bound(
    r: Reader,
    op: SyntaxOperation,
    entry: Instruction[...],
    record: PtoSpelling,
    operands: dict[str, list[Any]],
    extra: dict[str, Any],
) -> tuple[int, dict[str, Any]]:
    """The form of the instruction and its arguments. A record that states no layout takes its operands by position."""
    keywords = _options(op, entry, record) | extra
    named = {role for form in entry.forms for role in op.operands if role in form.types}
    keywords |= {role: r.value(use) for role in named - {"group"} for use in op.operands[role]}
    if "group" in named:
        keywords["group"] = Group(_values(r, op, "group"), op.get("root", int))
    named_by = (_named(op, layout, operands) for layout in spelling.stated_layouts(record))
    if fitting := [given | keywords for given in named_by if given]:
        return spelling.by_keyword(entry.name, *fitting)
    if record.operands and any(operands.values()):
        counts = " and ".join(f"{len(values)} in `{role}`" for role, values in operands.items())
        raise PtileError(
            "operand", f"`{op.name}` has operands that it cannot take: {counts}", f"give: {record.operands}"
        )
    return entry.match((*operands["outs"], *operands["ins"]), keywords)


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
    options: dict[str, Any] = {}
    for attribute in (attribute for attribute in record.attributes if attribute.key in op.attributes):
        value = spelling.option_value(entry, attribute, op.attributes[attribute.key])
        if options.setdefault(attribute.parameter, value) != value:
            raise PtileError("operand", f"`{attribute.key}` contradicts another attribute of `{op.name}`", "keep one")
    return {attribute.parameter: attribute.default for attribute in record.attributes if attribute.default} | options


def _bounds(r: Reader, src: Tile) -> Tile:
    """PTOAS compares with one scalar, and PTO with a tile that has a value for each row: on a device, an integer."""
    dtype = unsigned(max(src.spec.dtype.bits, 16)) if r.target.is_device else src.spec.dtype
    shape = 1, round_up(src.spec.rows, dtype.per_block)
    return declare(r, TileSpec(dtype, *shape), shape)


def _valid_part(src: GlobalTensor, dst: object, target: Target) -> GlobalTensor:
    """PTOAS's own code for A5 loads from a view that is larger than a constant valid size, which C++ would reject."""
    if not isinstance(dst, TileBuf) or (dst.spec.loc, dst.spec.layout) != (TileType.Vec, "ND") or src.ndim < 2:
        return src
    sizes = zip(src.shape[-2:], (n and n * unit for n, unit in zip(dst.valid, dst.units(target))))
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
    """With two outputs it gathers by comparison."""
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins", "gathered", "scratch")
    compares = len(outs) == 2 and ins and isinstance(ins[0], Tile)
    _spelled(r, op, outs, ins, "", **({"k_value": _bounds(r, ins[0])} if compares else {}))


@handles("pto.tload")
def _load(r: Reader, op: SyntaxOperation) -> None:
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins")
    if r.target.name == "a5" and len(ins) == len(outs) == 1 and isinstance(ins[0], GlobalTensor):
        type = r.type_of(op, "outs")
        if isinstance(type, TileBuf) and not type.exact:
            ins[0] = GlobalTensor.of(as_boxed_scales(r, ins[0].view, type.spec))
        ins[0] = _valid_part(ins[0], type, r.target)
    _spelled(r, op, outs, ins)


@handles("pto.tmov")
def _move(r: Reader, op: SyntaxOperation) -> Any:
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins")
    if r.target.name == "a5" and all(map(_is_in_columns, (*ins, *outs))):
        ins, outs = list(map(_as_rows, ins)), list(map(_as_rows, outs))
    has_scales = len(ins) > 1 and isinstance(ins[1], Tile) and ins[1].loc != TileType.Vec
    return _spelled(r, op, outs, ins, "tmov_fp" if has_scales else "tmov")


@handles("pto.tfillpad")
def _pad(r: Reader, op: SyntaxOperation) -> None:
    """The mode follows from the shapes and the addresses of the operands."""
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins")
    tiles = [tile for tile in (*outs, *ins) if isinstance(tile, Tile) and tile.loc == TileType.Vec]
    places = {r.addresses.get(int(t.which), f"tile {t.which}") if isinstance(t.which, int) else id(t) for t in tiles}
    mode = "Expand" if len({tile.shape for tile in tiles}) > 1 else "InPlace" if len(places) == 1 else "Normal"
    if op.attributes.get("padValue", "zero") not in ("zero", "null"):
        raise PtileError("operand", "`padValue` is for `mat` tiles, which are padded only with zeros", "remove it")
    _spelled(r, op, outs, ins, "tfillpad", mode=mode)


@handles(*_IN_TWO_STEPS)
def _with_carry(r: Reader, op: SyntaxOperation) -> None:
    """No device has these, so PTOAS computes the first two operands, and then adds the third."""
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins")
    if not r.target.is_device or len(ins) != 3:
        _spelled(r, op, outs, ins)
        return
    for name, operands in ((_IN_TWO_STEPS[op.name], ins[:2]), ("tadd", (*outs, ins[2]))):
        _issue(r, op, name, *TABLE[name].match((*outs, *operands), {}))


@handles(*_BY_LANE, *_BY_ROW)
def _loosely_sized(r: Reader, op: SyntaxOperation) -> Any:
    """PyPTO may give a source fewer valid columns than the result, or a column of factors more valid rows.

    A device goes by the size of the result, and only a debug build objects. That is followed where the tiles have
    addresses, and keep the sizes that they were allocated with.
    """
    outs, ins, axis = _values(r, op, "outs"), _values(r, op, "ins"), int(op.name in _BY_LANE)
    wanted = _allocated_size(r, op.uses("outs")[0], axis) if outs else None
    for k, use in enumerate(op.uses("ins")[:2]):
        size, source = _allocated_size(r, use, axis), ins[k]
        if size and wanted and (size < wanted <= source.spec.cols if axis else size > wanted and source.spec.cols == 1):
            rows, cols = r.sizes[source.which]
            ins[k] = declare(r, source.spec, (rows, wanted) if axis else (wanted, cols))
            r.builder.name_tile(ins[k], r.builder.tiles[source.which].name)
            scalar.treshape(ins[k], source)
    return _spelled(r, op, outs, ins)


def _allocated_size(r: Reader, use: ValueUse, axis: int) -> int | None:
    tile, type = r.lookup(use)
    if not (isinstance(type, TileBuf) and isinstance(tile.which, int) and type.valid[axis] is None) or r.is_emitted:
        return None
    size, is_kept = r.sizes[tile.which][axis], use.name not in r.frames[-1].function.resized
    return size if isinstance(size, int) and is_kept and tile.which in r.addresses else None


@handles("pto.tmrgsort")
def _merge(r: Reader, op: SyntaxOperation) -> None:
    """With `no_tmp`, PTOAS supplies a scratch tile that holds all the lists."""
    outs, ins = _values(r, op, "outs"), _values(r, op, "ins")
    if "no_tmp" in op.attributes and all(isinstance(tile, Tile) for tile in (outs[0], *ins)):
        shape = 1, max(outs[0].spec.cols, sum(tile.spec.cols for tile in ins))
        ins.append(declare(r, TileSpec(outs[0].spec.dtype, *shape), shape))
    _spelled(r, op, outs, ins)


@handles("pto.tquant.mx")
def _quantise_by_groups(r: Reader, op: SyntaxOperation) -> None:
    """Without `exp_zz`, PTOAS calls the form that has the format and the algorithm as one option."""
    outs, ins, options = _values(r, op, "outs"), _values(r, op, "ins"), dict(op.attributes)
    if len(outs) > 4:
        _spelled(r, op, outs, ins)
        return
    key = str(options.pop("quant_type", None)), str(options.pop("quantScaleAlg", "ocp"))
    if key not in spelling.MX_ALGORITHMS:
        raise PtileError(
            "operand", f"there is no MX quantisation {key!s:.80}", "use MXFP8 or MXFP4_E2M1, and ocp or nv"
        )
    _spelled(r, replace(op, attributes=options), outs, ins, mx_alg=spelling.MX_ALGORITHMS[key])


@handles("pto.print")
def _print(r: Reader, op: SyntaxOperation) -> None:
    debug.print_scalar(r.scalar(op, "value", "int", "float", "bool"), format=op.get("format", str) or "%f")


class Prefetching(Frozen):
    """The context, session or event of a prefetch. It changes no value, so there is nothing to wait for."""

    workspace: GlobalTensor


@handles("pto.make_prefetch_async_context", "pto.get_prefetch_async_session", "pto.tprefetch_async")
def _prefetch(r: Reader, op: SyntaxOperation) -> Prefetching:
    if op.name == "pto.make_prefetch_async_context":
        return Prefetching(r.one(op, "source", GlobalTensor))
    context = r.one(op, "context" if op.name == "pto.tprefetch_async" else "source", Prefetching)
    if op.name == "pto.tprefetch_async":
        load_store.tprefetch_async(r.one(op, "source", GlobalTensor), context.workspace)
    return context


@handles("pto.comm.wait_async_event", "pto.comm.test_async_event")
def _join(r: Reader, op: SyntaxOperation) -> Any:
    ins = _values(r, op, "ins")
    return True if ins and isinstance(ins[0], Prefetching) else _spelled(r, op, [], ins)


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
