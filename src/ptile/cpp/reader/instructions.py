"""Issues an instruction of the table, from the operands and the template arguments of its C++ call.

The table's forms take more than PTO's overloads do, such as a missing `tmp`. A call of one of PTO's functions, which
comes here under its name in capitals, must also fit the instruction's `CppSpelling`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any, cast

from ptile.cpp import spelling
from ptile.cpp.reader.built_ins import ATOMIC, ATOMIC_TYPE, ATOMIC_TYPES
from ptile.cpp.reader.operands import CallScope, SpelledType, TemplateArgument, TileOperand
from ptile.cpp.reader.tiles import PlainTile
from ptile.cpp.reader.values import Datum
from ptile.errors import PtileError
from ptile.ir import c_types
from ptile.ir.expr import Expr, Value, Var, kind_of, negate
from ptile.ir.tile import Tile
from ptile.isa.declare.context import Slot, TileState
from ptile.isa.declare.table import TABLE, Instruction, Overload, scalar_dtype
from ptile.machine.dtypes import DType
from ptile.machine.enums import AccToVecMode, AtomicType, Choice, ReluPreMode, TileType
from ptile.machine.targets import Target
from ptile.passes.supply_scratch import ScratchTrial

Spelled = TemplateArgument | SpelledType


def issue(scope: CallScope, function: str, operands: Sequence[Any]) -> Value | None:
    """Returns the instruction's scalar result, if it has one."""
    spelled = [operand for operand in operands if isinstance(operand, Spelled)]
    given = [operand for operand in operands if not isinstance(operand, Spelled)]
    entry = _entry(function, given, spelled)
    plain = [x.resolved(scope, entry.name, given) if isinstance(x, TileOperand) else x for x in given]
    if _is_left_to_the_cube(scope, entry, plain):
        return None
    reasons = []
    for number, form in enumerate(entry.forms):
        try:
            options = _options(entry, form, spelled, plain) if function.isupper() else _by_type(entry, form, spelled)
            arguments = form.bind(_positional(form, plain), options)
            if function.isupper():
                _check_overload(scope, function, entry, form, dict(zip(form.types, given)), arguments)
        except TypeError as error:
            reasons.append(str(error))
            continue
        if not all(_tiles_are_set(scope, entry, form, dict(zip(form.types, given)), arguments)):
            return None  # the fault is certain, and the made-up address would only lead to others
        if scope.state.builder.target.name == "a5" and _loses_relu(entry, options, arguments):
            arguments = {**arguments, "relu": ReluPreMode.NoRelu}
        if entry.name in ("tstore", "tstore_fp") and ATOMIC in scope.registers:
            _store_in_atomic_mode(scope, entry, arguments)
            return None
        return scope.state.builder.call(entry.name, number, arguments, form.result)
    reason = max(reasons, key=lambda text: (text.startswith("PTO"), text.startswith("`")))
    name = function.upper().removeprefix("COMM_")
    raise PtileError("operand", f"{name}: {reason}", f"see `ptile isa {entry.name}` for its forms")


def _is_left_to_the_cube(scope: CallScope, entry: Instruction[...], operands: Sequence[Any]) -> bool:
    """PTO compiles these writes to `Mat` only under `__DAV_CUBE__`, so a mixed kernel need not guard them."""
    builder = scope.state.builder
    is_guarded = entry.name in ("mgather", "tfillpad") or (entry.name, builder.target.name) == ("tload", "a5")
    is_into_mat = any(isinstance(dst, Tile) and dst.loc == TileType.Mat for dst in operands[:1])
    return is_guarded and is_into_mat and builder.current_section == "vector"


def _entry(function: str, operands: Sequence[Any], spelled: Sequence[Spelled]) -> Instruction[...]:
    """With an `AccToVecMode`, the plain name also stands for the instruction that takes a row of scales."""
    name = function.lower().removesuffix("_impl")
    has_mode = any(isinstance(item[0], AccToVecMode) for item in spelled)
    has_scales = any(isinstance(x, PlainTile) and x.tile.loc == TileType.Scaling for x in operands[2:3])
    return TABLE.get(f"{name}_fp", TABLE[name]) if has_mode and has_scales else TABLE[name]


def _positional(form: Overload, operands: Sequence[Any]) -> tuple[Any, ...]:
    """A scalar operand has the type of the source, to which C++ converts what it is given."""
    tiles = {name: operand for name, operand in zip(form.types, operands) if isinstance(operand, Tile)}
    values = [operand.value if isinstance(operand, Datum) else operand for operand in operands]
    for k, (operand, (name, types)) in enumerate(zip(operands, form.types.items())):
        if isinstance(operand, Datum) and float in types and tiles and name != "deq_scale":
            values[k] = _converted(operand, scalar_dtype(tiles))
    return tuple(values)


def _converted(datum: Datum, dtype: DType) -> Value:
    if not dtype.is_integer or dtype.bits < 8:
        return datum.value
    if kind_of(datum.value) == "float":
        return c_types.to_integer(datum.value, f"i{dtype.bits}", dtype.kind == "unsigned")
    return c_types.narrowed(datum.value, f"i{dtype.bits}")


def _takes(form: Overload, name: str, option: TemplateArgument) -> bool:
    wanted = (type(option.value),) if isinstance(option.value, Choice) else (int, bool)
    return Expr not in form.types[name] and any(kind in form.types[name] for kind in wanted)


def _value(option: TemplateArgument) -> Any:
    return option.value.value if isinstance(option.value, Datum) else option.value


def _by_type(entry: Instruction[...], form: Overload, spelled: Sequence[Any]) -> dict[str, Any]:
    """For the calls that ptile's headers make themselves. Each option goes to the parameter of its type."""
    names = spelling.options(entry, form)
    options = {name: _value(option) for option in spelled for name in names if _takes(form, name, option)}
    if len(options) < len(spelled):
        raise TypeError("it has no such template argument")
    return options


def _options(
    entry: Instruction[...], form: Overload, spelled: Sequence[Spelled], operands: Sequence[Any]
) -> dict[str, Any]:
    """Matches the template arguments with the slots of the instruction's template, in order."""
    names = [name for name in spelling.options(entry, form) if name != "precision" or entry.cpp.algorithm]
    positions = {name: k for k, (name, operand) in enumerate(zip(form.types, operands)) if operand is not None}
    rest, options = list(spelled), {}
    for slot in entry.cpp.template.split() or names:
        name, item = slot.rstrip("?!"), rest[0] if rest else None
        only_types = not any(isinstance(other, TemplateArgument) for other in rest)
        if name in names and isinstance(item, TemplateArgument) and _takes(form, name, item):
            options[name] = _value(item)
        elif name in names and (slot.endswith("!") or not (slot.endswith("?") or only_types)):
            raise TypeError(f"PTO takes `{name}` as its template argument {len(spelled) - len(rest) + 1}")
        elif name in names or name not in positions or only_types:
            continue
        elif not (isinstance(item, SpelledType) and item.fits >> positions[name] & 1):
            raise TypeError(f"PTO takes the type of `{name}` as its template argument {len(spelled) - len(rest) + 1}")
        rest.pop(0)
    for position, item in enumerate(rest, len(spelled) - len(rest) + 1):
        if not (isinstance(item, SpelledType) and item.fits):
            raise TypeError(f"its template argument {position} is no option of PTO's, nor the type of an operand")
    return options


def _check_overload(
    scope: CallScope,
    function: str,
    entry: Instruction[...],
    form: Overload,
    given: Mapping[str, Any],
    arguments: Mapping[str, Any],
) -> None:
    """Raises `TypeError` unless PTO has an overload with these operands."""
    target, tmp = scope.state.builder.target, given.get("tmp")
    for name, parameter in form.signature.parameters.items():
        has_default = parameter.kind == Parameter.KEYWORD_ONLY or parameter.default is None
        is_implied = (name == "is_binary" and tmp is None) or arguments.get("mode") in ("SPLIT2", "SPLIT4")
        if not (name in given or has_default or is_implied or entry.name in ("textract", "timg2col")):
            raise TypeError(f"PTO has no default for `{name}`")
    if not target.is_device:
        return
    use = entry.scratch_operand(target, arguments).use
    takes_tmp = any(other.types.keys() == {"tmp", *form.types} for other in entry.forms)
    if tmp is None and takes_tmp and use == "required":
        raise TypeError("PTO needs a scratch tile, `tmp`, here")
    if tmp is not None and use == "absent" and entry.name != "tcolsum":
        raise TypeError("PTO takes no scratch tile here")
    for group in () if function.endswith("_IMPL") else entry.cpp.one_type:
        tiles = {name: given[name] for name in group.split() if isinstance(given.get(name), PlainTile)}
        if len({tile.type(scope) for tile in tiles.values()}) > 1:
            raise TypeError(f"PTO needs `{'` and `'.join(tiles)}` to have one type")


def _loses_relu(entry: Instruction[...], options: Mapping[str, Any], arguments: Mapping[str, Any]) -> bool:
    """Whether it is A5's short overload of `TEXTRACT`, which does not hand the ReLU on if `dst` is in Vec."""
    is_short = entry.name == "textract" and "acc_mode" not in options and "pre_quant_scalar" not in arguments
    return is_short and "relu" in options and arguments["dst"].loc == TileType.Vec


def _tiles_are_set(
    scope: CallScope, entry: Instruction[...], form: Overload, given: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Iterator[bool]:
    """A view takes only the address of its source, and an MX quantisation only that of its result. Scratch needs an
    address only where the target touches it.
    """
    target = scope.state.builder.target
    for name, operand in given.items():
        if not isinstance(operand, TileOperand) or operand.is_set:
            continue
        if name != "tmp":
            is_codes = entry.name == "tquant" and name == "dst" and "exp" in given
            yield operand.require_set(scope, only_address=is_codes or (bool(entry.moves) and entry.name != "tpop"))
        elif _touches_scratch(target, entry, form, arguments):
            yield operand.require_set(scope, only_address=not entry.scratch_operand(target, arguments).like)


class _AnyPlace:
    """As much of a `TileState` as shows which tiles a meaning touches: whole tiles, at unknown addresses."""

    core = None

    def get(self, tile: Tile, slot: Slot) -> Value:
        return {"rows": tile.spec.rows, "cols": tile.spec.cols, **tile.spec.adjustable}.get(slot) or Var(slot)

    def is_static(self, tile: Tile, axis: int) -> bool:
        return False

    def name(self, tile: Tile) -> str:
        return "the tile"


def _touches_scratch(target: Target, entry: Instruction[...], form: Overload, arguments: Mapping[str, Any]) -> bool:
    op = ScratchTrial(entry.name, target, cast(TileState, _AnyPlace()), form.dtypes, Var("result"))
    with suppress(PtileError):  # expanding the call reports that
        form.meaning(op, **arguments)
    return op.reserved is not None


def _store_in_atomic_mode(scope: CallScope, entry: Instruction[...], arguments: Mapping[str, Any]) -> None:
    """A plain store follows the mode that the kernel has set. An atomic one sets it, and then switches it off."""
    state, dtype = scope.state, arguments["dst"].view.dtype
    adds = scope.read(ATOMIC) != 0 if arguments["atomic"] == AtomicType.AtomicNone else False
    if adds is not False:
        with state.when(adds):
            is_alike = dtype in ATOMIC_TYPES and scope.read(ATOMIC_TYPE) == ATOMIC_TYPES.index(dtype)
            message = f"a store of {dtype} adds atomically, and the atomic mode is not set to that type"
            state.check(is_alike, "operand", message, fix="use TSTORE with AtomicType::AtomicAdd")
            state.builder.call(entry.name, 0, {**arguments, "atomic": AtomicType.AtomicAdd}, None)
    if adds is not True:
        with state.when(negate(adds)):
            state.builder.call(entry.name, 0, arguments, None)
    if arguments["atomic"] != AtomicType.AtomicNone:
        scope.write(ATOMIC, 0)
