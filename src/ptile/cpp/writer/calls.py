"""Instruction calls. They follow from the instruction table, by the rule that `CppSpelling` states."""

from dataclasses import replace
from typing import Any

from ptile.cpp import spelling
from ptile.cpp.writer.convolution import conv_view
from ptile.cpp.writer.operands import Operands
from ptile.cpp.writer.types import element_type
from ptile.errors import PtileError
from ptile.ir.expr import Expr
from ptile.ir.program import Call
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.table import TABLE, scalar_dtype
from ptile.isa.declare.views import oriented
from ptile.machine.dtypes import f32
from ptile.machine.enums import Layout

# Operands that are converted, because their types choose among overloads.
_OPERAND_TYPES = {
    "pre_quant_scalar": "uint64_t",
    "block_len": "uint32_t",
    **dict.fromkeys(("index_row", "index_col", "index_row0", "index_col0", "index_row1", "index_col1"), "uint16_t"),
    **dict.fromkeys(("row_idx", "col_idx", "pos_m", "pos_k"), "uint16_t"),
}


def regular(out: Operands, call: Call, slots: str = "", /, **spelled: str) -> None:
    function, arguments = spelled_call(out, call, slots, **spelled)
    out.call(function, *arguments)


def spelled_call(out: Operands, call: Call, slots: str = "", /, **spelled: str) -> tuple[str, list[str]]:
    """`slots` stands in for the record's `template`, and `spelled` has operands that the caller has dealt with."""
    entry = TABLE[call.op]
    parameters = entry.forms[call.form].signature.parameters
    given = {name: value for name, value in call.arguments.items() if value is not None or name in spelled}
    if not entry.cpp.algorithm:
        given.pop("precision", None)
    if "tmp" not in given:
        given.pop("is_binary", None)
    texts = {name: spelled.get(name) or _operand(out, call, name, value) for name, value in given.items()}
    options = [name for name in spelling.options(entry, entry.forms[call.form]) if name in given]

    template: list[str] = []
    needed = 0
    for slot in (slots or entry.cpp.template).split() or options:
        name = slot.rstrip("?!")
        if name in options:
            matters = given[name] != parameters[name].default or slot.endswith("!")
            template += [texts[name]] if matters or not slot.endswith("?") else []
            needed = len(template) if matters else needed
        elif isinstance(value := given.get(name), Tile):
            template.append(out.type_of(value))
        elif name in given:
            is_tensor = isinstance(value, GlobalTensor)
            template.append(f"decltype({texts[name]})" if is_tensor else element_type(scalar_dtype(call.arguments)))
    function = spelling.function_name(entry)
    arguments = [text for name, text in texts.items() if name not in options]
    return f"{function}<{', '.join(template[:needed])}>" if needed else function, arguments


def _operand(out: Operands, call: Call, name: str, value: Any) -> str:
    types = TABLE[call.op].forms[call.form].types[name]
    if isinstance(value, Tile):
        if value.spec.conv and value.loc == "Vec" and call.op not in ("ttrans", "tassign"):
            raise PtileError("operand", f"{call.op}: C++ takes no Vec ConvTile", "treshape a plain tile onto it")
        return out.tile(value).text
    if isinstance(value, GlobalTensor):
        return _tensor(out, call, value)
    if isinstance(value, str):
        return spelling.enumerator(TABLE[call.op], types[0], value)
    if float in types or name == "start":
        return out.scalars.element(value, f32 if name == "deq_scale" else scalar_dtype(call.arguments))
    if name == "event_id":
        return f"event_t({out.scalars(value)})" if isinstance(value, Expr) else f"EVENT_ID{value}"
    if name in _OPERAND_TYPES and (isinstance(value, Expr) or name == "pre_quant_scalar"):
        return f"{_OPERAND_TYPES[name]}({out.scalars(value)})"
    return out.scalars(value)


def _tensor(out: Operands, call: Call, tensor: GlobalTensor) -> str:
    view = tensor.view
    if call.op in ("tload", "tprefetch", "tstore", "tstore_fp"):
        tile = next(operand for operand in call.arguments.values() if isinstance(operand, Tile))
        if tile.spec.conv:
            return out.tensor(*conv_view(out, call, view, tile))
        view = oriented(view, tile)
        if view.layout == Layout.NC1HWC0 and isinstance(view.shape[-1], Expr) and out.target.is_device:
            fix = "give pt.GlobalTensor a constant last dimension"
            raise PtileError("operand", f"{call.op}: C++ needs the C0 of an NC1HWC0 view at compile time", fix)
        plain = view.layout in (Layout.ND, Layout.DN)
        if plain and call.op == "tload" and out.target.is_device and tile.spec.layout in ("ZZ", "NN"):
            return out.tensor(_as_scales(view, tile))
        if plain and not tile.spec.boxed and tile.spec.cols > 1:
            view = replace(view, layout=Layout(tile.spec.layout))
        if plain and out.target.is_device and view.layout != tile.spec.layout:  # a converting transfer has one matrix
            view = replace(view, shape=view.shape[-2:], strides=view.strides[-2:])
    return out.tensor(view)


def _as_scales(view: View, tile: Tile) -> View:
    """A matrix of MX scales as A5 loads it: in pairs that are adjacent along K. A single row needs no such tag."""
    (*_, rows, cols), (*_, down, across) = view.padded()
    if (view.layout, tile.spec.layout) == (Layout.DN, "NN"):
        return replace(view, shape=(cols, rows // 2, 2), strides=(across, 2, 1), layout=Layout.MX_B_DN)
    if (view.layout, tile.spec.layout) != (Layout.ND, "ZZ"):
        message = f"tload: C++ has no way from the layout {view.layout} to {tile.spec.layout}"
        raise PtileError("operand", message, "keep the scales adjacent along K, or give the view an MX layout")
    if tile.spec.rows == 1:
        return replace(view, shape=(1, cols), strides=(down, across))
    return replace(view, shape=(rows, cols // 2, 2), strides=(down, 2, 1), layout=Layout.MX_A_ND)
