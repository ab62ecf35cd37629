"""Ordering between cores."""

from dataclasses import replace

from ptile.ir.expr import Value, Var, select
from ptile.ir.program import BLOCK_NUM, SUBBLOCK_NUM, CoreKind
from ptile.ir.ranks import Far, Notify, Poll
from ptile.ir.steps import SECOND_CORE, Audience, Await, Order, Signal, Step
from ptile.ir.tensor import GlobalTensor
from ptile.isa.control.sync import check_id
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.spelling import NO_FUNCTION, CppSpelling
from ptile.isa.declare.table import instruction, on, overloaded
from ptile.isa.declare.views import global_access
from ptile.machine.dtypes import EVERY, NONE, i32
from ptile.machine.enums import Pipe, SyncCoreType, WaitCmp
from ptile.machine.option_names import PipeName, SyncCoreTypeName

FLAG_IDS = 16
_MODES: tuple[Audience, ...] = ("kind", "pair", "partners")
_CUBE_CORES, _ARRIVED, _RELEASED, _VECTOR_CORES = 11, 12, 13, 14  # the flags of `syncall`


@instruction(pipe=None, role="between cores")
def set_cross_core_flag(op: CallContext, pipe: PipeName, flag_id: Value, mode: int = 2) -> None:
    """Signals other cores once earlier work on the pipe is complete.

    In mode 2, a cube core's signal reaches both its vector cores, and its own wait passes only when both of them have
    signalled. In mode 1, a wait passes when both vector cores of the block have signalled, and in mode 0 when all cores
    of the caller's kind have.
    """
    if mode not in range(len(_MODES)):
        op.refuse("there is no mode {}", mode, fix="use 0, 1 or 2")
    check_id(op, "cross-core flag", flag_id, FLAG_IDS)
    op.pipe = Pipe(pipe)
    op.steps.append(Signal(_MODES[mode], op.pipe, flag_id))


@NO_FUNCTION
@instruction(pipe=None, role="between cores")
def wait_cross_core_flag(op: CallContext, flag_id: Value, pipe: PipeName = "S") -> None:
    """Waits for one signal on a cross-core flag, and consumes it. The whole core waits, or on A5 only the
    named pipe.
    """
    check_id(op, "cross-core flag", flag_id, FLAG_IDS)
    op.pipe = Pipe.S if op.on_a2a3 else Pipe(pipe)
    op.steps.append(Await(False, op.pipe, flag_id))


def _check_peer(op: CallContext, pipe: str, flag_id: Value) -> Pipe:
    on_cube = op.state.core == "cube" if op.state.core else pipe in (Pipe.MTE1, Pipe.M, Pipe.FIX)
    check_id(op, "intra-block flag", flag_id, FLAG_IDS + SECOND_CORE * on_cube)
    op.pipe = Pipe(pipe)
    return op.pipe


@instruction(pipe=None, dtypes=on(NONE, EVERY), role="between cores")
def set_intra_block(op: CallContext, pipe: PipeName, flag_id: Value) -> None:
    """Signals one core of the block. A cube core adds 16 to the id for its second vector core."""
    op.steps.append(Signal("peer", _check_peer(op, pipe, flag_id), flag_id))


@instruction(pipe=None, dtypes=on(NONE, EVERY), role="between cores")
def wait_intra_block(op: CallContext, pipe: PipeName, flag_id: Value) -> None:
    """Holds up the pipe until a `set_intra_block`. A cube core adds 16 to the id for its second vector core."""
    op.steps.append(Await(True, _check_peer(op, pipe, flag_id), flag_id))


def _meeting(audience: Audience, number: int) -> list[Step]:
    return [Signal(audience, Pipe.S, number), Await(False, Pipe.S, number)]


def _mixed_barrier(core: CoreKind, point_to_point: bool) -> list[Step]:
    """The vector cores report to their cube core, the cube cores meet, and each then releases its vector cores."""
    audience: Audience = "peer" if point_to_point else "partners"
    if core == "vector":
        return [Signal(audience, Pipe.S, _ARRIVED), Await(point_to_point, Pipe.S, _RELEASED)]
    offsets = (0, SECOND_CORE) if point_to_point else (0,)
    arrivals = [Await(point_to_point, Pipe.S, _ARRIVED + offset) for offset in offsets]
    releases = [Signal(audience, Pipe.S, _RELEASED + offset) for offset in offsets]
    return [*arrivals, *_meeting("kind", _CUBE_CORES), *releases]


@CppSpelling("core_type!", by_hand=True)
@overloaded(pipe=Pipe.S, role="between cores")
def syncall(op: CallContext, core_type: SyncCoreTypeName | None = None) -> None:
    """Drains every pipe, then waits for the cores of all blocks. It uses the cross-core flags 11 to 14.

    By default, the kinds of core that call it take part. A core of a kind that `core_type` leaves out only drains its
    pipes. On a device, the kernel must have each kind of core that `core_type` names.

    Given a `workspace`, it is PTO's software barrier, which uses no flag. The cores count their arrivals in its first
    i32, which must be 0 before the first use. `used_cores` says how many take part, and the others must not call it.
    With 0, a device takes all of them for `Mix`, and otherwise one for each block.
    """
    scope, core = SyncCoreType(core_type or "Mix"), op.state.core
    op.steps.append(Order("barrier", (Pipe.ALL,)))
    if scope == SyncCoreType.Mix and core and op.on_device:
        op.steps += _mixed_barrier(core, op.on_a5)
    elif scope == SyncCoreType.Mix:
        op.steps += _meeting("all", _RELEASED)
    elif (core, scope) not in (("cube", "AIVOnly"), ("vector", "AICOnly")):
        op.steps += _meeting("kind", _CUBE_CORES if scope == SyncCoreType.AICOnly else _VECTOR_CORES)


@syncall.form()
def _in_software(
    op: CallContext, workspace: GlobalTensor, used_cores: Value = 0, core_type: SyncCoreTypeName | None = None
) -> None:
    scope, core, view = SyncCoreType(core_type or "Mix"), op.state.core, workspace.view
    if view.dtype is not i32:
        op.refuse("the workspace `{}` is {}", view.source.name, view.dtype, fix="make it i32")
    op.require(used_cores >= 0, "operand", "{} cores cannot meet", used_cores, fix="pass 0, or how many take part")
    op.steps.append(Order("barrier", (Pipe.ALL,)))
    if (core, scope) not in (("cube", "AIVOnly"), ("vector", "AICOnly")):
        each = 3 if scope == SyncCoreType.Mix else 1 if op.on_device else SUBBLOCK_NUM
        total, before = select(used_cores == 0, BLOCK_NUM * each, used_cores), Var("arrived")
        word = global_access(op, replace(view, shape=(), strides=(), limits=(), raw=True))
        arrivals = 3 if scope == SyncCoreType.Mix and not core else 1  # without sections, one core stands for a block
        goal = (before // total + 1) * total
        op.steps += [Order("barrier", (Pipe.S,), flushes=True), Notify(Pipe.S, Far(word, 0), arrivals, True, before)]
        op.steps.append(Poll(False, Pipe.S, -1, words=word, comparison=WaitCmp.GE, value=goal, target=None))
