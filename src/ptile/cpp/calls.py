"""Instruction calls. Most follow from the instruction table, by the rule in `spellings.py`."""

from collections.abc import Callable
from dataclasses import replace
from inspect import Parameter
from typing import Any, get_args

from ptile.cpp import spellings
from ptile.cpp.operands import Operands
from ptile.cpp.scalars import Binding
from ptile.cpp.types import element_type
from ptile.errors import PtileError
from ptile.ir.access import tile_access
from ptile.ir.expr import Expr, Var
from ptile.ir.irregular import COUNT_BITS
from ptile.ir.program import Call
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.memory import oriented
from ptile.isa.table import TABLE
from ptile.machine.dtypes import DType, f32
from ptile.machine.enums import Choice, Layout, Phase, Pipe, Precision

Result = Callable[[], str] | None  # spells the call's scalar result, if that is needed
Writer = Callable[[Operands, Call], Result]
SPECIAL: dict[str, Writer] = {}


def write_call(out: Operands, call: Call) -> Result:
    try:
        return SPECIAL.get(call.op, regular)(out, call)
    except PtileError as error:
        raise error.at(call.location) from None


def regular(out: Operands, call: Call, **spelled: str) -> None:
    """`spelled` has the text of any operands that the caller has dealt with."""
    parameters = TABLE[call.op].forms[call.form].signature.parameters
    given = {name: value for name, value in call.arguments.items() if value is not None or name in spelled}
    if call.op not in spellings.ALGORITHMS:
        given.pop("precision", None)
    if "tmp" not in given:
        given.pop("is_binary", None)
    texts = {name: spelled.get(name) or _operand(out, call, parameters[name], value) for name, value in given.items()}
    options = [name for name in given if parameters[name].kind == Parameter.KEYWORD_ONLY or name == "core_type"]

    template: list[str] = []
    needed = 0
    for slot in spellings.TEMPLATES.get(call.op, "").split() or options:
        name = slot.rstrip("?!")
        if name in options:
            matters = given[name] != parameters[name].default or slot.endswith("!")
            template += [texts[name]] if matters or not slot.endswith("?") else []
            needed = len(template) if matters else needed
        elif isinstance(value := given.get(name), Tile):
            template.append(out.type_of(value))
        elif name in given:
            is_tensor = isinstance(value, GlobalTensor)
            template.append(f"decltype({texts[name]})" if is_tensor else element_type(_scalar_type(call)))
    function = call.op if call.op in spellings.INTRINSICS else call.op.upper()
    arguments = [text for name, text in texts.items() if name not in options]
    out.call(f"{function}<{', '.join(template[:needed])}>" if needed else function, *arguments)


def _operand(out: Operands, call: Call, parameter: Parameter, value: Any) -> str:
    name, types = parameter.name, get_args(parameter.annotation) or (parameter.annotation,)
    if isinstance(value, Tile):
        return out.tile(value).text
    if isinstance(value, GlobalTensor):
        return _tensor(out, call, value)
    if isinstance(value, str):
        return _enumerator(call, types[0], value)
    if float in types or name == "start":
        return out.scalars.element(value, f32 if name == "deq_scale" else _scalar_type(call))
    if name == "event_id":
        return f"event_t({out.scalars(value)})" if isinstance(value, Expr) else f"EVENT_ID{value}"
    if name in spellings.OPERAND_TYPES and (isinstance(value, Expr) or name == "pre_quant_scalar"):
        return f"{spellings.OPERAND_TYPES[name]}({out.scalars(value)})"
    return out.scalars(value)


def _enumerator(call: Call, choice: type[Choice], member: str) -> str:
    if choice is Pipe:
        return f"PIPE_{member}"
    if choice is Precision:
        return f"{spellings.ALGORITHMS[call.op]}Algorithm::{member}"
    if choice is Phase:
        return f"{'Acc' if TABLE[call.op].forms[call.form].pipe == Pipe.M else 'ST'}Phase::{member}"
    return f"{spellings.ENUMERATIONS.get(choice.__name__, choice.__name__)}::{member}"


def _scalar_type(call: Call) -> DType:
    """A scalar operand has the type of the source."""
    tiles = {name: value for name, value in call.arguments.items() if isinstance(value, Tile)}
    return (tiles.get("src") or tiles.get("src0") or next(iter(tiles.values()))).spec.dtype


def _tensor(out: Operands, call: Call, tensor: GlobalTensor) -> str:
    view = tensor.view
    if call.op in ("tload", "tprefetch", "tstore", "tstore_fp"):
        tile = next(operand for operand in call.arguments.values() if isinstance(operand, Tile))
        view = oriented(view, tile)
        if not tile.spec.boxed and view.layout != Layout.NZ and tile.spec.cols > 1:
            view = replace(view, layout=Layout(tile.spec.layout))
        if out.target.is_device and view.layout != tile.spec.layout:  # a converting transfer has one matrix
            view = replace(view, shape=view.shape[-2:], strides=view.strides[-2:])
    return out.tensor(view)


def _special(function: Writer) -> Writer:
    SPECIAL[function.__name__.lstrip("_")] = function
    return function


def _member(out: Operands, call: Call, name: str) -> str:
    return f"{out.tile(call.arguments['tile']).within(Binding.ATOM)}.{name}"


def _number(out: Operands, call: Call, text: str, dtype: DType) -> str:
    """An element, as a run-time scalar."""
    assert call.result is not None
    return text if dtype.is_integer or dtype.name == "f32" else f"{out.scalars.type(call.result.kind)}({text})"


def _position(out: Operands, call: Call) -> str:
    """Of a tile's element, from the first."""
    valid = Var("rows"), Var("cols")
    out.scalars.names |= dict(zip(valid, (f"int64_t({_member(out, call, f'GetValid{a}()')})" for a in ("Row", "Col"))))
    access = tile_access(call.arguments["tile"], 0, valid)
    return out.scalars(access.rows.offset(call.arguments["row"]) + access.cols.offset(call.arguments["col"]))


@_special
def _set_valid(out: Operands, call: Call) -> None:
    out.call(_member(out, call, "SetValidShape"), *(out.scalars(call.arguments[name]) for name in ("rows", "cols")))


@_special
def _get_valid(out: Operands, call: Call) -> Result:
    return lambda: _member(out, call, "GetValidCol()" if call.arguments["axis"] else "GetValidRow()")


@_special
def _get_value(out: Operands, call: Call) -> Result:
    dtype = call.arguments["tile"].spec.dtype
    return lambda: _number(out, call, f"{_member(out, call, 'GetValue')}({_position(out, call)})", dtype)


@_special
def _set_value(out: Operands, call: Call) -> None:
    value = out.scalars.element(call.arguments["value"], call.arguments["tile"].spec.dtype)
    out.call(_member(out, call, "SetValue"), _position(out, call), value)


@_special
def _load_scalar(out: Operands, call: Call) -> Result:
    view = call.arguments["src"].view

    def spell() -> str:
        if view.source in out.export.written:
            return _number(out, call, out.scalars.helper("load", out.pointer(view).text), view.dtype)
        base = out.pointer(replace(view, offset=0)).within(Binding.ATOM)
        return _number(out, call, f"{base}[{out.scalars(view.offset)}]", view.dtype)

    return spell


@_special
def _store_scalar(out: Operands, call: Call) -> None:
    view = call.arguments["dst"].view
    text = out.scalars.element(call.arguments["value"], view.dtype)
    out.scalars.helpers.add("store")
    out.call("ptile::store", out.pointer(view).text, text)


@_special
def _tmrgsort(out: Operands, call: Call) -> Result:
    """The result packs how many records each list gave. PTO counts them only where a list may run out."""
    if "executed" not in call.arguments:
        regular(out, call)
        return None
    executed = out.names.fresh("executed")
    out.line(f"MrgSortExecutedNumList {executed};")
    regular(out, call, executed=executed)
    lists = [tile for name, tile in call.arguments.items() if name.startswith("src") and tile]
    counts = [f"{executed}.mrgSortList{k}" for k in range(len(lists))]
    if not call.arguments["exhausted"]:
        counts = [f"{out.tile(t).within(Binding.ATOM)}.GetValidCol() / {64 // t.spec.dtype.bits}" for t in lists]
    return lambda: " | ".join(f"int64_t({count}) << {COUNT_BITS * k}" for k, count in enumerate(counts))


@_special
def _set_wait_flag(out: Operands, call: Call) -> None:
    for half in ("set_flag", "wait_flag"):
        regular(out, replace(call, op=half))


@_special
def _set_cross_core_flag(out: Operands, call: Call) -> None:
    pipe, flag_id, mode = (call.arguments[name] for name in ("pipe", "flag_id", "mode"))
    out.call("ffts_cross_core_sync", f"PIPE_{pipe}", f"getFFTSMsg({mode}, {out.scalars(flag_id)})")


@_special
def _wait_cross_core_flag(out: Operands, call: Call) -> None:
    pipe = [] if out.target.name == "a2a3" else [f"PIPE_{call.arguments['pipe']}"]
    out.call("wait_flag_dev", *pipe, out.scalars(call.arguments["flag_id"]))
