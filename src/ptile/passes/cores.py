"""Splits a program with sections into the cube core's and the vector cores'."""

from collections.abc import Iterator
from dataclasses import replace

from ptile.errors import PtileError
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Var
from ptile.ir.program import IDENTITY, Assign, Call, CoreKind, For, Program, Section, Stmt, transform, walk
from ptile.ir.ranks import Poll
from ptile.ir.steps import ExpandedCall, Read
from ptile.isa.declare.context import CallContext
from ptile.machine.enums import Pipe, SyncCoreType, TileType
from ptile.passes.static_sizes import static_axes

KINDS: tuple[CoreKind, ...] = ("cube", "vector")
PIPES: dict[CoreKind, frozenset[Pipe]] = {
    "cube": frozenset(Pipe) - {Pipe.V},
    "vector": frozenset({Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE3, Pipe.SDMA, Pipe.ALL}),
}


def has_sections(program: Program) -> bool:
    return any(isinstance(stmt, Section) for stmt in walk(program.body))


def for_core(program: Program, kind: CoreKind) -> Program:
    """Its calls are the same objects as the whole program's."""

    def inline(stmt: Stmt) -> tuple[Stmt, ...]:
        return (stmt,) if not isinstance(stmt, Section) else stmt.body if stmt.kind == kind else ()

    return replace(program, body=transform(program.body, inline), core=kind, static_axes=static_axes(program))


def split(program: Program) -> tuple[Program, ...]:
    return tuple(for_core(program, kind) for kind in KINDS) if has_sections(program) else (program,)


def settle_syncall(program: Program) -> Program:
    """A `syncall` that names no cores joins the kinds of core that have such a call."""

    def is_open(stmt: Stmt) -> bool:
        return isinstance(stmt, Call) and stmt.op == "syncall" and stmt.arguments["core_type"] is None

    kinds = [part.core for part in split(program) if any(map(is_open, walk(part.body)))]
    scope = SyncCoreType.Mix if len(kinds) > 1 else SyncCoreType.AICOnly if kinds == ["cube"] else SyncCoreType.AIVOnly

    def settle(stmt: Stmt) -> Iterator[Stmt]:
        yield replace(stmt, arguments={"core_type": scope}) if isinstance(stmt, Call) and is_open(stmt) else stmt

    return replace(program, body=transform(program.body, settle)) if kinds else program


def check_core(op: CallContext, core: CoreKind) -> None:
    """An instruction must run on a core that has its pipe and its buffers."""
    reads = {access.space for step in op.steps for access in step.reads if isinstance(access.space, TileType)}
    writes = {access.space for step in op.steps for access in step.writes if isinstance(access.space, TileType)}
    used = reads or writes  # only a move from one tile to another may write to the other core's buffer
    if used and (op.pipe not in PIPES[core] or any((loc == TileType.Vec) != (core == "vector") for loc in used)):
        other = KINDS[core == "cube"]
        message = "this would run on the {} core, and it works on {} tiles"
        op.refuse(message, core, " and ".join(sorted(used)), fix=f"put it inside `with pt.{other}():`")


def check_own_values(program: Program) -> None:
    """A core cannot use a value or a tile that only the other kind of core has made."""
    known: set[Var] = {*IDENTITY}
    for param in program.params:
        known |= (
            {param} if isinstance(param, Var) else {*param.shape, *param.strides, param.low, param.high, param.dense}
        )
    for stmt in walk(program.body):
        known |= {*stmt.targets} if isinstance(stmt, Assign) else {stmt.var} if isinstance(stmt, For) else set()
        known |= {
            step.target
            for step in (stmt.steps if isinstance(stmt, ExpandedCall) else ())
            if isinstance(step, Read | Poll) and step.target is not None
        }
    for stmt in walk(program.body):
        for var in variables_in(stmt):
            if var not in known:
                message = (
                    f"the {program.core} core uses `{var.name.partition('.')[0]}`, which only another core defines"
                )
                raise PtileError("operand", message, "define it outside the sections", stmt.location)
