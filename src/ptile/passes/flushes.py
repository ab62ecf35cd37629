"""Adds what a kernel needs because some of its instructions reach global memory from the scalar unit."""

from dataclasses import replace
from typing import Any

from ptile.ir.analysis import written_arrays
from ptile.ir.program import Call, Program, Stmt, every, transform
from ptile.ir.steps import ExpandedCall
from ptile.isa.control.scalar import dcci, dsb, load_scalar, store_scalar
from ptile.isa.control.sync import pipe_barrier
from ptile.isa.declare.table import TABLE
from ptile.machine.enums import Pipe

_SUBSCRIPTS = (load_scalar.name, store_scalar.name)


def _call(name: str, beside: Stmt, *operands: Any) -> Call:
    return Call(name, *TABLE[name].match(operands, {}), location=beside.location)


def with_flushes(program: Program, lowered: tuple[Program, ...], from_python: bool) -> Program:
    """The program as it is checked and emitted. `lowered` is its expansion.

    A Python kernel never meets a stale line. So the whole cache is flushed before an instruction that uses it inside,
    and again after one that stores. A subscript flushes its own line, but a load from an array that the kernel never
    writes needs no flush, and is marked to have none.

    Flag insertion takes each instruction to be on one pipe. So with automatic flags, the core also drains its pipes
    before a transfer whose scalar part may meet the kernel's own writes.
    """
    if not program.target.is_device or not (from_python or program.sync == "auto"):
        return program
    written = written_arrays(*lowered)
    changes: dict[Stmt, list[Stmt]] = {}
    for issue in every(ExpandedCall, *lowered):
        call = issue.call
        if call.op == load_scalar.name and from_python and call.arguments["src"].view.source not in written:
            changes[call] = [replace(call, arguments={**call.arguments, "cached": True})]
        if call.op in _SUBSCRIPTS:
            continue
        if used := [(access, mode) for step in issue.steps for access, mode in step.accesses() if access.cached]:
            drains = program.sync == "auto" and issue.pipe is Pipe.MTE2 and any(a.space in written for a, _ in used)
            before = [_call(pipe_barrier.name, call, Pipe.ALL)] * drains + [_call(dcci.name, call)] * from_python
            stores = from_python and any(mode == "line" for _, mode in used)
            changes[call] = [*before, call, *[_call(dcci.name, call), _call(dsb.name, call)] * stores]

    return replace(program, body=transform(program.body, lambda s: changes.get(s, (s,)))) if changes else program
