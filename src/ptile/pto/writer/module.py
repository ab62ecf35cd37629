"""A module and its functions."""

from collections.abc import Iterator
from dataclasses import replace

from ptile.ir.analysis import tiles_of
from ptile.ir.c_types import Size, TypedVar
from ptile.ir.expr import Var
from ptile.ir.program import Body, Call, Program, walk
from ptile.ir.tensor import ArrayParam
from ptile.machine.enums import TileType
from ptile.passes.cores import split
from ptile.passes.export import Export
from ptile.passes.prune import prune
from ptile.pto.scalars import WIDEST
from ptile.pto.syntax.types import Pointer
from ptile.pto.writer.calls import scalar_dtype
from ptile.pto.writer.function import FunctionWriter, Parameter, reads
from ptile.pto.writer.lines import identifier, listed
from ptile.pto.writer.tile_state import followed


def _parameter_type(var: Var, body: Body) -> str:
    """A float that instructions only take as it is has their type. One that the kernel computes with is f64."""
    if isinstance(var, TypedVar) or var.kind != "float":
        return var.type if isinstance(var, TypedVar) else WIDEST[var.kind]
    calls = [stmt for stmt in walk(body) if isinstance(stmt, Call)]
    dtypes = [scalar_dtype(call) for call in calls for operand in call.arguments.values() if operand is var]
    alike = len(dtypes) == reads(body)[var] and len(set(dtypes)) == 1
    return dtypes[0].name if alike and dtypes[0] and dtypes[0].is_float else "f64" if reads(body)[var] else "f32"


def _signature(export: Export) -> Iterator[Parameter]:
    """Each parameter with its type and attributes. One that is an array's size says so, and `load` can fill it in."""
    program = export.program
    sizes: dict[ArrayParam | Var, Size] = {}
    for position, array in enumerate(program.params):
        for of in ("shape", "strides") if isinstance(array, ArrayParam) else ():
            sizes |= {var: Size(of, position, axis) for axis, var in enumerate(getattr(array, of))}
    for param in (*program.params, *export.sizes):
        size = param.size_of if isinstance(param, TypedVar) else sizes.get(param)
        type = str(Pointer(param.dtype)) if isinstance(param, ArrayParam) else _parameter_type(param, program.body)
        yield Parameter(param, type, size)


def _kind(program: Program) -> str:
    calls = (stmt for stmt in walk(program.body) if isinstance(stmt, Call))
    kinds = {"vector" if tile.loc == TileType.Vec else "cube" for call in calls for _, tile in tiles_of(call)}
    return f", pto.kernel_kind = #pto.kernel_kind<{kinds.pop()}>" if len(kinds) == 1 else ""


def _function(export: Export, program: Program, heading: str, attributes: str) -> list[str]:
    """A first draft shows which of the values that loops and branches carry are never used."""
    parameters = list(_signature(export))
    program, valid = followed(program, export.valid)
    export = replace(export, valid=valid)
    draft = FunctionWriter(program, parameters, export)
    lines, unused = draft.text(heading, attributes), draft.unused()
    return FunctionWriter(program, parameters, export, unused).text(heading, attributes) if unused else lines


def write(export: Export) -> str:
    """A kernel with sections becomes a function for each kind of core, and an entry that calls both."""
    program, name = export.program, identifier(export.program.name) or "kernel"
    parts = split(program)
    if len(parts) == 1:
        lines = _function(export, program, f"@{name}", "pto.entry" + _kind(program))
    else:
        lines, entry = [], FunctionWriter(replace(program, body=()), list(_signature(export)), export)
        types = ", ".join(parameter.type for parameter in entry.parameters)
        for part in parts:
            kind = f"pto.kernel_kind = #pto.kernel_kind<{part.core}>"
            lines += [*_function(export, prune(part), f"private @{name}_{part.core}", kind), ""]
            entry.lines.add(f"func.call @{name}_{part.core}({listed(entry.parameters)}) : ({types}) -> ()")
        lines += entry.text(f"@{name}", "pto.entry")
    body = "".join(f"  {line}".rstrip() + "\n" for line in lines)
    return f'module attributes {{pto.target_arch = "{program.target}"}} {{\n{body}}}\n'
