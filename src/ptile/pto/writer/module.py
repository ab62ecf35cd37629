"""A module and its functions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ptile.ir.analysis import TileChoices, tiles_of
from ptile.ir.c_types import Size, TypedVar
from ptile.ir.expr import Var
from ptile.ir.program import Body, Call, If, Program, TileDecl, edited, every
from ptile.ir.tensor import ArrayParam
from ptile.isa.declare.table import TABLE
from ptile.isa.vector.convert import default_saturation
from ptile.machine.enums import FillPadMode, Phase, TileType
from ptile.machine.targets import A2A3, Target
from ptile.passes.cores import split
from ptile.passes.export import Export
from ptile.passes.prune import prune
from ptile.passes.tile_families import families
from ptile.pto.migration import MARK, TODAY
from ptile.pto.scalars import WIDEST
from ptile.pto.syntax.types import Pointer, widened_axis
from ptile.pto.writer.calls import scalar_dtype
from ptile.pto.writer.function import Drafts, FunctionWriter, Parameter, reads
from ptile.pto.writer.lines import identifier, listed
from ptile.pto.writer.notes import notes
from ptile.pto.writer.scratch import with_scratch_for_ptoas
from ptile.pto.writer.tile_state import followed


def _parameter_type(var: Var, body: Body) -> str:
    """A float that instructions only take as it is has their type. One that the kernel computes with is f64."""
    if isinstance(var, TypedVar) or var.kind != "float":
        return var.type if isinstance(var, TypedVar) else WIDEST[var.kind]
    calls = list(every(Call, body))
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
    calls = (call for call in every(Call, program) if TABLE[call.op].role != "tile state")
    kinds = {"vector" if tile.loc == TileType.Vec else "cube" for call in calls for _, tile in tiles_of(call)}
    return f", pto.kernel_kind = #pto.kernel_kind<{kinds.pop()}>" if len(kinds) == 1 else ""


def _in_ptoas_terms(target: Target, call: Call) -> Call:
    """The call with the same meaning, where PTOAS has another default for an option or no need of it."""
    given = dict(call.arguments)
    if call.op == "tcvt" and given["sat_mode"] is None:
        given["sat_mode"] = default_saturation(given["src"].spec.dtype, given["dst"].spec.dtype)
    elif call.op == "tfillpad":
        given["mode"] = FillPadMode.Normal  # it follows from the operands
    elif call.op == "get_local":
        given["value"] = None  # so the variables that held the elements are dropped
    elif given.get("k_fill") is not None:
        given["k_value"] = None  # PTOAS needs no tile for it
    elif call.op in ("tpow", "tpows") and given["dst"].spec.dtype.is_integer:
        given["tmp"] = None
    elif call.op in ("tcolmax", "tcolmin"):
        given["is_binary"] = False  # the order changes nothing
    elif call.op == "tmov" and "phase" in given and given["src"].loc != TileType.Acc:
        given["phase"] = Phase.Unspecified
    is_alike = target is A2A3 and call.op in ("tpow", "tpows", "trems", "tfmods")  # it has one algorithm for each
    if "precision" in given and (is_alike or not TABLE[call.op].cpp.algorithm):
        given["precision"] = TABLE[call.op].forms[call.form].signature.parameters["precision"].default
    return replace(call, arguments=given)


def _without_idle_sizes(program: Program) -> Program:
    """A tile that this function never works on needs no valid size."""
    choices = TileChoices(program.body)
    used = choices.among(call for call in every(Call, program) if call.op != "set_valid")
    program = edited(program, Call, lambda s: None if s.op == "set_valid" and not used & choices.among([s]) else s)
    return prune(edited(program, If, lambda stmt: stmt if stmt.body or stmt.orelse else None))


def _kept_size(tile: TileDecl, valid: tuple[int, int] | None) -> tuple[int, int] | None:
    """A constant valid size that PTOAS would widen is given at run time."""
    axis = widened_axis(tile.spec)
    return None if valid and axis is not None and valid[axis] < (tile.spec.rows, tile.spec.cols)[axis] else valid


def _with_families(program: Program) -> Program:
    """Each function allocates its own tiles, so those that both kinds of core use are marked as one."""
    family, choices, used = families(program), TileChoices(program.body), []
    for part in split(program):
        calls = (call for call in every(Call, part) if TABLE[call.op].role != "tile state")
        used.append(choices.among(call for call in calls if "fifo" not in call.arguments))
    marked = {family[k] for k, tile in enumerate(program.tiles) if tile.family is not None}
    marked |= {family[number] for number in used[0] & used[-1] if len(used) > 1}
    tiles = (replace(tile, family=family[k]) if family[k] in marked else tile for k, tile in enumerate(program.tiles))
    return replace(program, tiles=tuple(tiles))


def _function(export: Export, program: Program, heading: str, attributes: str, numbers: dict[int, int]) -> list[str]:
    """Each draft shows values that loops and branches need not carry. `numbers` are those of the families so far."""
    parameters = list(_signature(export))
    program, valid = followed(program, export.valid)
    program, export = _without_idle_sizes(program), replace(export, valid=valid)
    drafts = Drafts()
    while True:
        writer = FunctionWriter(program, parameters, export, numbered := dict(numbers), drafts)
        lines = writer.text(heading, attributes)
        if not writer.revise():
            numbers |= numbered
            return lines


def write(export: Export) -> str:
    """A kernel with sections becomes a function for each kind of core, and an entry that calls both."""
    program = edited(export.program, Call, partial(_in_ptoas_terms, export.program.target))
    export = with_scratch_for_ptoas(replace(export, program=program))
    program = _with_families(export.program)
    export = replace(export, program=program, valid=tuple(map(_kept_size, program.tiles, export.valid)))
    name, parts = identifier(program.name) or "kernel", split(program)
    numbers: dict[int, int] = {}
    if len(parts) == 1:
        lines = _function(export, program, f"@{name}", "pto.entry" + _kind(program), numbers)
    else:
        lines, entry = (
            [],
            FunctionWriter(replace(program, body=()), list(_signature(export)), export, numbers, Drafts()),
        )
        types = ", ".join(parameter.type for parameter in entry.parameters)
        for part in parts:
            kind = f"pto.kernel_kind = #pto.kernel_kind<{part.core}>"
            lines += [*_function(export, prune(part), f"private @{name}_{part.core}", kind, numbers), ""]
            entry.lines.add(f"func.call @{name}_{part.core}({listed(entry.parameters)}) : ({types}) -> ()")
        lines += entry.text(f"@{name}", "pto.entry")
    attributes = f'{MARK} = "{TODAY}"'
    if program.target.is_device:
        attributes = f'pto.target_arch = "{program.target.name.removeprefix("a2")}", {attributes}'
    else:  # PTOAS would take an architecture that it does not know for A3, whereas it refuses this
        lines.insert(0, f'ptile.target "{program.target}"')
    body = "".join(f"  {line}".rstrip() + "\n" for line in lines)
    heading = "".join(f"// {note}\n" for note in notes(lines, program.target))
    return f"{heading}module attributes {{{attributes}}} {{\n{body}}}\n"
