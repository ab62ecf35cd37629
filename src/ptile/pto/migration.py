"""Rewrites a file in the dialect of April 2026 into today's, so that the reader proper knows only one dialect.

ptile's first release wrote that dialect too. Since then PTOAS has dropped some operations, and changed what these mean:

- `tcvt` without `sat_mode` left saturation to the device, and now switches it off.
- `sync.set` and `sync.wait` were intra-block flags on A5, and are now cross-core flags.
- The sizes of fp4 tiles and views counted values, and now count pairs.
- The valid K of an fp8 or fp4 operand of the cube was kept, and a constant one is now widened to the capacity.
- `tfillpad` had one mode, and now takes its mode from its operands.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ptile.errors import PtileError
from ptile.ir.steps import SECOND_CORE
from ptile.isa.declare.spelling import PtoSpelling
from ptile.pto.syntax.tree import Argument, SyntaxOperation, ValueUse
from ptile.pto.syntax.types import SINGLES, Pointer, Shaped, Signature, TileBuf, Type

APRIL, TODAY = "2026-04", "2026-08"
MARK = "ptile.dialect"  # the attribute of a module that states its dialect

_ASYNCHRONOUS = ("build_async_session", "tput_async", "tget_async", "wait_async_event", "test_async_event")
_RENAMED = {f"pto.{name}": f"pto.comm.{name}" for name in _ASYNCHRONOUS}
_RENAMED |= {"pto.tmov.fp": "pto.tmov", "pto.tstore_fp": "pto.tstore", "ptile.cast_ptr": "pto.castptr"}
_RENAMED |= {"pto.bind_tile": "pto.bitcast", "pto.pointer_cast": "pto.alloc_tile"}
_RENAMED |= {"pto.declare_tile_memref": "pto.declare_tile"}
_WINDOWS = ("pto.textract_fp", "pto.tinsert_fp")
_UNARY = ("pto.tfillpad_expand", "pto.tfillpad_inplace", "pto.tpack")
_DROPPED = {*_RENAMED, *_WINDOWS, *_UNARY, "pto.subset"}

_ARCHITECTURE = "pto.target_arch"
_CONSTANT = re.compile(r"(cm?\d+(_u?i\d+)?|cst|true|false|counts)(_\d+)?")
_SUFFIXES = {"pto.make_tensor_view": "_view", "pto.partition_view": "_part"}


def dropped_operations(known: Mapping[str, PtoSpelling | None]) -> dict[str, PtoSpelling | None]:
    """What the parser must know beside today's operations."""
    clauses = dict.fromkeys((*_WINDOWS, *_UNARY, "pto.tmov.fp", "pto.tstore_fp"), PtoSpelling())
    return {name: known.get(_RENAMED.get(name, "")) for name in _DROPPED} | clauses


def dialect_of(module: SyntaxOperation, stated: str | None, on_a5: bool) -> str:
    """The dialect that the caller states, or the module; or else April's if the file shows that age."""
    if stated is None and MARK not in module.attributes:
        return APRIL if is_from_first_release(module) or any(_is_old(op, on_a5) for op in module.walk()) else TODAY
    stated = module.get(MARK, str) if stated is None else stated
    if stated not in (APRIL, TODAY):
        fix = f'use "{APRIL}" or "{TODAY}"; a later one needs a later ptile'
        raise PtileError("operand", f"there is no dialect {stated!r:.60}", fix)
    return stated


def first_dropped(module: SyntaxOperation) -> SyntaxOperation | None:
    return next((op for op in module.walk() if op.name in _DROPPED), None)


def _is_old(op: SyntaxOperation, on_a5: bool) -> bool:
    """Whether today's PTOAS refuses what April's took."""
    if op.name in ("pto.sync.set", "pto.sync.wait") and on_a5:
        ids = [n for n in (*op.operands.get("id", ()), op.attributes.get("event_id")) if isinstance(n, int)]
        return op.attributes.get("pipe") in ("PIPE_S", "PIPE_M") or any(SECOND_CORE <= n < 2 * SECOND_CORE for n in ids)
    return op.name in _DROPPED


def _names_ptile(op: SyntaxOperation) -> bool:
    marks = op.attributes.get("arg_attrs")
    keys = [key for each in marks if isinstance(each, dict) for key in each] if isinstance(marks, list) else []
    return any(name.startswith("ptile.") for name in (op.name, *keys)) or op.attributes.get(_ARCHITECTURE) == "generic"


def is_from_first_release(module: SyntaxOperation) -> bool:
    """That release marked no dialect. A file of its own names ptile, or else has the one manner in which it wrote.

    There is an entry, and before it either nothing or a private function for each kind of core, named after it. The
    kernel reaches its arguments' memory.
    """
    operations, functions = list(module.walk()), [op for region in module.regions for op in region.operations]
    if MARK in module.attributes or any(map(_names_ptile, operations)):
        return MARK not in module.attributes
    if module.attributes not in ({_ARCHITECTURE: "a2a3"}, {_ARCHITECTURE: "a5"}) or not functions:
        return False
    *parts, (name, _) = ((op.attributes.get("sym_name"), op.attributes.get("sym_visibility")) for op in functions)
    is_laid_out = parts in ([], [(f"{name}_{kind}", "private") for kind in ("cube", "vector")])
    has_effect = any(op.name in ("pto.partition_view", "pto.store_scalar") for op in operations)
    return (
        is_laid_out and has_effect and "pto.entry" in functions[-1].attributes and all(map(_has_its_manner, functions))
    )


def _has_its_manner(function: SyntaxOperation) -> bool:
    """All the constants come first, are used, and are named after their values. Each tile has an address.

    Each view is named after its argument, and one that is made states its layout and has no size in its type.
    """
    arguments = function.regions[0].arguments if function.name == "func.func" and function.regions else None
    if arguments is None or not all(isinstance(type, Pointer | str) for _, type in arguments):
        return False
    operations, names = list(function.walk())[1:], {name for name, _ in arguments}
    constants = [op for op in operations if op.name == "arith.constant"]
    used = {use.name for op in operations for use in op.uses()}

    def conforms(op: SyntaxOperation) -> bool:
        name, type = op.results[0] if op.results else "", op.types[0] if op.types else None
        if op.name in _SUFFIXES:
            is_open = "layout" in op.attributes and isinstance(type, Shaped) and not any(type.shape)
            is_named = name.rpartition(_SUFFIXES[op.name])[0] in names
            return is_named and type is not None and (is_open or op.name == "pto.partition_view")
        if op.name == "arith.constant":
            return name in used and bool(_CONSTANT.fullmatch(name))
        is_placed = op.name != "pto.alloc_tile" or bool(op.operands.get("addr"))
        return is_placed and not op.name.startswith(("pto.section", "memref."))

    return operations[: len(constants)] == constants and all(map(conforms, operations))


def migrate(module: SyntaxOperation, on_a5: bool) -> None:
    """Changes the tree in place. What it adds points at the line of the operation that it replaces."""
    for parent in list(module.walk()):
        for region in parent.regions:
            region.arguments = [Argument(name, _exact(type)) for name, type in region.arguments]
            region.operations = [new for op in region.operations for new in _migrated(op, on_a5)]


def _exact(type: Any) -> Any:
    """The type with its sizes meant as they are written."""
    if isinstance(type, Signature):
        return Signature(tuple(map(_exact, type.inputs)), tuple(map(_exact, type.results)))
    is_fp4 = isinstance(type, Pointer | Shaped) and type.dtype in SINGLES
    return replace(type, exact=True) if is_fp4 or isinstance(type, TileBuf) else type


def _migrated(op: SyntaxOperation, on_a5: bool) -> Iterator[SyntaxOperation]:
    op.name, op.types = _RENAMED.get(op.name, op.name), list(map(_exact, op.types))
    for use in op.uses():
        use.type = _exact(use.type)
    ins, outs = op.operands.get("ins", []), op.operands.get("outs", [])
    if op.name == "func.func":
        op.attributes["function_type"] = _exact(op.attributes.get("function_type"))
    elif op.name == "pto.tcvt":
        op.attributes.setdefault("sat_mode", None)
        if op.is_generic and len(ins) == 2:  # the scratch tile came last
            ins[1], outs[0] = outs[0], ins[1]
    elif op.name == "pto.mgather":
        op.attributes.setdefault("coalesce", "row")
    elif op.name in _WINDOWS:
        op.name, ins[1:] = op.name.removesuffix("_fp"), [*ins[2:], *ins[1:2]]
    elif op.name in (*_UNARY, "pto.tfillpad") and len(ins) == 1:
        op.name, op.operands = op.name.replace("pto.", "ptile."), {"dst": outs, "src": ins}
    elif op.name == "pto.subset":
        yield from _subset(op)
    elif op.name in ("pto.sync.set", "pto.sync.wait") and on_a5:
        yield from _intra_block(op)
        return
    yield op


def _made(op: SyntaxOperation, name: str, operation: str, **operands: Any) -> SyntaxOperation:
    """An operation that gives an `index`, whose name no file can hold."""
    uses: dict[str, list[ValueUse | int]] = {role: [operand] for role, operand in operands.items()}
    types: list[Type] = ["index"]
    return SyntaxOperation(operation, op.offset, [f"{op.offset} {name}"], types, uses)


def _result(op: SyntaxOperation) -> ValueUse:
    return ValueUse(op.results[0], op.offset)


def _subset(op: SyntaxOperation) -> Iterator[SyntaxOperation]:
    """Makes it a `subview`. It took its source's valid size as a period, so both halves of a double buffer had one."""
    op.name, sizes = "pto.subview", op.attributes.get("sizes")
    for role, start, size in zip(("rows", "cols"), op.operands["offsets"], sizes if isinstance(sizes, list) else ()):
        yield (have := _made(op, f"{role} had", f"pto.tile_valid_{role}", source=op.operands["source"][0]))
        yield (period := _made(op, f"{role} period", "arith.maxsi", a=_result(have), b=1))
        yield (skipped := _made(op, f"{role} skipped", "arith.remsi", a=start, b=_result(period)))
        yield (left := _made(op, f"{role} left", "arith.subi", a=_result(have), b=_result(skipped)))
        yield (valid := _made(op, role, "arith.minsi", a=_result(left), b=size if isinstance(size, int) else 0))
        op.operands[role] = [_result(valid)]


def _intra_block(op: SyntaxOperation) -> Iterator[SyntaxOperation]:
    """A signal from FIX went to both vector cores."""
    op.name = op.name.replace("sync.", "") + "_intra_block"
    op.attributes.pop("ffts_mode", None)
    yield op
    number = next(iter(op.operands.get("id", ())), op.attributes.get("event_id"))
    is_first = isinstance(number, ValueUse) or (isinstance(number, int) and number < SECOND_CORE)
    if op.name == "pto.set_intra_block" and op.attributes.get("pipe") == "PIPE_FIX" and is_first:
        yield (second := _made(op, "second", "arith.addi", a=number, b=SECOND_CORE))
        yield replace(op, operands={"id": [_result(second)]})
