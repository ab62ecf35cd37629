"""Splits a program with sections into the cube core's and the vector cores'."""

from collections.abc import Sequence
from dataclasses import replace

from ptile.errors import PtileError
from ptile.ir.analysis import tiles_of, variables_in, variables_set
from ptile.ir.program import Call, CoreKind, Program, Section, Stmt, edited, every, transform, walk
from ptile.ir.steps import Step
from ptile.isa.declare.context import CallContext
from ptile.machine.enums import Pipe, SyncCoreType, TileType
from ptile.passes.static_sizes import static_axes

KINDS: tuple[CoreKind, ...] = ("cube", "vector")
PIPES: dict[CoreKind, frozenset[Pipe]] = {
    "cube": frozenset(Pipe) - {Pipe.V},
    "vector": frozenset({Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE3, Pipe.SDMA, Pipe.ALL}),
}
_JOINED: dict[SyncCoreType, set[CoreKind]] = {
    SyncCoreType.AICOnly: {"cube"},
    SyncCoreType.AIVOnly: {"vector"},
    SyncCoreType.Mix: {"cube", "vector"},
}


def has_sections(program: Program) -> bool:
    return any(every(Section, program))


def for_core(program: Program, kind: CoreKind) -> Program:
    """Its calls are the same objects as the whole program's."""

    def inline(stmt: Stmt) -> tuple[Stmt, ...]:
        return (stmt,) if not isinstance(stmt, Section) else stmt.body if stmt.kind == kind else ()

    return replace(program, body=transform(program.body, inline), core=kind, static_axes=static_axes(program))


def parts(program: Program) -> tuple[CoreKind | None, ...]:
    """The kinds of core that have code of their own, or None alone for a program without sections."""
    return KINDS if has_sections(program) else (None,)


def split(program: Program) -> tuple[Program, ...]:
    return tuple(for_core(program, kind) if kind else program for kind in parts(program))


def core_kinds(program: Program) -> set[CoreKind]:
    """The kinds of core that a device runs a kernel on. Without sections, its tiles tell, or else its barrier."""
    if has_sections(program):
        return set(KINDS)
    calls = list(every(Call, program))
    kinds = {core_with(tile.loc) for call in calls for _, tile in tiles_of(call)}
    for_cubes = any(call.op == "syncall" and call.arguments["core_type"] == SyncCoreType.AICOnly for call in calls)
    return kinds or {program.core or ("cube" if for_cubes else "vector")}


def settle_syncall(program: Program) -> Program:
    """A `syncall` that names no cores joins the kinds of core that have such a call, or a `Mix` one.

    Any other must have its cores.
    """
    if not any(call.op == "syncall" for call in every(Call, program)):
        return program
    present = calling = core_kinds(program)
    if has_sections(program):
        calls = ((k, call) for k in KINDS for call in every(Call, for_core(program, k)) if call.op == "syncall")
        calling = {kind for kind, call in calls if call.arguments["core_type"] in (None, "Mix")}

    def settled(call: Call) -> Call:
        scope = call.arguments["core_type"] or next(s for s, kinds in _JOINED.items() if kinds == calling)
        if program.target.is_device and (missing := _JOINED[scope] - present):
            message = f"syncall: {scope} joins the {missing.pop()} cores, and this kernel does not run on any"
            raise PtileError("operand", message, "leave out core_type, to join the cores that it has", call.location)
        return replace(call, arguments={**call.arguments, "core_type": scope})

    return edited(program, Call, lambda call: settled(call) if call.op == "syncall" else call)


def core_with(buffer: TileType) -> CoreKind:
    return "vector" if buffer == TileType.Vec else "cube"


def buffers_of(steps: Sequence[Step]) -> set[TileType]:
    """Those that the core which runs an instruction must have. Only a move between tiles writes to another core's."""
    reads = {access.space for step in steps for access in step.reads if isinstance(access.space, TileType)}
    return reads or {access.space for step in steps for access in step.writes if isinstance(access.space, TileType)}


def check_core(op: CallContext, core: CoreKind) -> None:
    """An instruction must run on a core that has its pipe and its buffers."""
    used = buffers_of(op.steps)
    if used and (op.pipe not in PIPES[core] or any(core_with(loc) != core for loc in used)):
        other = KINDS[core == "cube"]
        message = "this would run on the {} core, and it works on {} tiles"
        op.refuse(message, core, " and ".join(sorted(used)), fix=f"put it inside `with pt.{other}():`")


def check_own_values(program: Program) -> None:
    """A core cannot use a value or a tile that only the other kind of core has made."""
    known = program.given.union(*map(variables_set, walk(program.body)))
    for stmt in walk(program.body):
        for var in variables_in(stmt):
            if var not in known:
                message = (
                    f"the {program.core} core uses `{var.name.partition('.')[0]}`, which only another core defines"
                )
                raise PtileError("operand", message, "define it outside the sections", stmt.location)
