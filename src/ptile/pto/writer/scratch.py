"""Replaces the scratch tiles that a device would take and PTOAS would refuse.

The flags are in place already. So each old tile is replaced by bytes that no other tile has: the calls that meet there
also met in the old tile, and are ordered.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ptile.errors import PtileError
from ptile.ir.analysis import TileChoices, tiles_of
from ptile.ir.expr import same
from ptile.ir.program import Call, Stmt, transform
from ptile.isa.declare.scratch import ScratchOperand
from ptile.machine.dtypes import f16, u8
from ptile.machine.enums import Pipe, Precision, SaturationMode
from ptile.machine.targets import A2A3
from ptile.passes.export import Export
from ptile.passes.memory.place import place
from ptile.passes.static_sizes import static_valid_sizes
from ptile.passes.supply_scratch import ScratchSupplier
from ptile.pto.scratch import SOURCES, Need, need_of
from ptile.pto.syntax.types import TileBuf


def _unmet_need(call: Call, types: dict[str, TileBuf], export: Export) -> Need | None:
    given, tmp, target = call.arguments, types.get("tmp"), export.program.target
    if (call.op == "tcvt" and given["sat_mode"] != SaturationMode.OFF) or "k_value" in given or "dst" not in types:
        return None
    sources = [type for name, type in types.items() if name != "tmp" and not name.startswith("dst")]
    if tmp is None and target is not A2A3:  # A5 never touches it
        is_precise = call.op == "trowexpanddiv" and given["precision"] == Precision.HIGH_PRECISION
        return Need(types["dst"].spec.dtype) if is_precise else None
    if tmp is None:  # PTOAS would add one to these two. From f32, it would change what huge values wrap to.
        is_sound = not given.get("descending") or same(given["start"], 0)
        is_half = call.op == "tcvt" and given["src"].spec.dtype is f16 and None not in types["dst"].valid
        is_wanted = (call.op == "tci" and is_sound) or is_half
        return need_of(call.op, target, sources, types["dst"], None) if is_wanted else None
    need = need_of(call.op, target, sources, types["dst"], tmp)
    return need if need and any(need.unmet(tmp, types[need.like or "dst"])) else None


def with_scratch_for_ptoas(export: Export) -> Export:
    """Where there is no room for the new tiles, it stays as it is, and the file's notes say what PTOAS will refuse."""
    program = export.program
    supplier, choices = ScratchSupplier(program), TileChoices(program.body)

    def barrier(pipe: Pipe, call: Call) -> Call:
        return Call("pipe_barrier", 0, {"pipe": pipe}, location=call.location)

    def supply(stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, Call) or stmt.op not in (*SOURCES, "tmrgsort", "tquant"):
            yield stmt
            return
        types = {name: TileBuf.of(x.spec, export.valid[choices(x)[0]], program.target) for name, x in tiles_of(stmt)}
        need, tmp = _unmet_need(stmt, types, export), stmt.arguments.get("tmp")
        if need is None or (tmp and not isinstance(tmp.which, int)):
            yield stmt
            return
        rows, cols = (max(least, exact or 0) for least, exact in zip(need.valid, need.shape))
        dtype = need.dtype or (tmp.spec.dtype if tmp else u8)
        operand = ScratchOperand(dtype, need.like, shape=(max(rows, need.rows), cols), nbytes=need.nbytes)
        changes_pipe = stmt.op == "tci" and not tmp  # from S to V, for which the flags were not made
        yield from () if tmp or program.target is not A2A3 else (barrier(Pipe.ALL if changes_pipe else Pipe.V, stmt),)
        yield from supplier.supplied(stmt, operand, even_if_unused=True, owner=tmp.which if tmp else stmt.op)
        yield from (barrier(Pipe.ALL, stmt),) * changes_pipe

    with suppress(PtileError):
        body = transform(program.body, supply) if program.target.is_device else ()
        if supplier.declarations:
            program = place(supplier.finish(body), may_share=False)
            added = static_valid_sizes(program)[len(export.valid) :]
            return replace(export, program=program, valid=(*export.valid, *added))
    return export
