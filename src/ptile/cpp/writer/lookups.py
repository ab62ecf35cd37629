"""`mgather` and `mscatter`, whose operands A5 wants in types that agree."""

from dataclasses import replace

from ptile.cpp.writer.calls import regular
from ptile.cpp.writer.operands import Operands
from ptile.cpp.writer.scalars import Binding
from ptile.cpp.writer.types import element_type
from ptile.ir.expr import Var
from ptile.ir.program import Call
from ptile.ir.tile import Tile


def write_lookup(out: Operands, call: Call) -> None:
    tile, table = ("dst", "src") if call.op == "mgather" else ("src", "dst")
    by_row, in_vec = call.arguments["coalesce"] == "Row", call.arguments[tile].loc == "Vec"
    spelled = {}
    if out.target.name == "a5" and in_vec:
        spelled["indexes"] = _indexes_like(out, call.arguments["indexes"], call.arguments[tile], by_row)
        if by_row:
            spelled[table] = _table_like(out, call, table, call.arguments[tile])
    regular(out, call, **spelled)


def _table_like(out: Operands, call: Call, name: str, tile: Tile) -> str:
    """A5 compares the widths in the two types, where DYNAMIC counts as a number."""
    view, valid = call.arguments[name].view, out.export.valid[out.choices(tile)[0]]
    width = Var("width")
    out.scalars.names[width] = out.scalars(view.shape[-1])
    return out.tensor(replace(view, shape=(*view.shape[:-1], valid[1] if valid else width)))


def _indexes_like(out: Operands, indexes: Tile, tile: Tile, by_row: bool) -> str:
    """The indices, through a type whose valid size is constant or DYNAMIC just where that of `tile` is."""
    valid, own = (out.export.valid[out.choices(each)[0]] for each in (tile, indexes))
    if (valid and own) or not (valid or own or by_row):
        return out.tile(indexes).text
    spec, text = indexes.spec, out.tile(tile).within(Binding.ATOM)
    sizes = [str(size) for size in valid or ("DYNAMIC", "DYNAMIC")]
    given = [] if valid else [f"{text}.GetValidRow()", f"{text}.GetValidCol()"]
    if by_row:
        sizes, given = ["1", sizes[0]] if spec.layout == "ND" else [sizes[0], "1"], given[:1]
    name = out.names.fresh("indexes")
    kind = f"TileType::Vec, {element_type(spec.dtype)}, {spec.rows}, {spec.cols}, BLayout::{spec.blayout}"
    out.line(f"Tile<{kind}, {', '.join(sizes)}> {name}" + (f"({', '.join(given)});" if given else ";"))
    out.call("TRESHAPE", name, out.tile(indexes).text)
    return name
