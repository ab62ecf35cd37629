"""Flags, events, barriers and buffer tokens."""

import re
from dataclasses import replace

from ptile.errors import PtileError
from ptile.ir.expr import Value
from ptile.ir.tensor import GlobalTensor
from ptile.isa.control import cores, scalar, sync
from ptile.machine.enums import Pipe
from ptile.pto.reader.state import Reader, handles
from ptile.pto.spelling import CORE_TYPES, CREDIT, EVENT_PIPES
from ptile.pto.syntax.tree import SyntaxOperation

_FLAGS = [f"pto.{action}_flag{form}" for action in ("set", "wait") for form in ("", "_dyn")]
_EVENTS = ("pto.record_event", "pto.wait_event")
_TOKENS = ("pto.get_buf", "pto.rls_buf", "pto.get_buf_dyn", "pto.rls_buf_dyn")
_SIGNALS = ("pto.sync.set", "pto.set_cross_block", "pto.set_intra_block")
_WAITS = ("pto.sync.wait", "pto.wait_cross_block", "pto.wait_intra_block")
SYNC_OPERATIONS = {*_FLAGS, *_EVENTS, *_TOKENS, *_SIGNALS, *_WAITS, "pto.barrier", "pto.barrier_sync", "pto.tsync"}


def _pipe(op: SyntaxOperation, key: str) -> Pipe:
    name = op.get(key, str)
    if key.endswith("pipe") or name.startswith("PIPE_"):
        return Pipe.parse(name)
    if name not in EVENT_PIPES:
        raise PtileError("operand", f"there is no class of operation `{name}`", f"use: {', '.join(EVENT_PIPES)}")
    return EVENT_PIPES[name]


def _event_id(r: Reader, op: SyntaxOperation) -> Value:
    if op.operands.get("id"):
        return r.scalar(op, "id")
    if op.name in (*_SIGNALS, *_WAITS):
        return op.get("event_id", int)
    number = re.fullmatch(r"EVENT_ID(\d{1,9})", name := op.get("event_id", str))
    if not number:
        raise PtileError("flag", f"there is no event id `{name}`", "use EVENT_ID0 to EVENT_ID7")
    return int(number[1])


@handles(*_FLAGS, *_EVENTS)
def _flag(r: Reader, op: SyntaxOperation) -> None:
    ends = (_pipe(op, f"{end}_{'op' if op.name in _EVENTS else 'pipe'}") for end in ("src", "dst"))
    (sync.wait_flag if "wait" in op.name else sync.set_flag)(next(ends), next(ends), _event_id(r, op))


@handles("pto.barrier", "pto.barrier_sync")
def _barrier(r: Reader, op: SyntaxOperation) -> None:
    sync.pipe_barrier(_pipe(op, "pipe" if op.name == "pto.barrier" else "op_type"))


@handles("pto.fence.barrier_all")
def _fence(r: Reader, op: SyntaxOperation) -> None:
    scalar.dsb(fence=True)


@handles(*_TOKENS)
def _token(r: Reader, op: SyntaxOperation) -> None:
    number, *rest = r.integers(op, "id") or (op.get("buf_id", int),)
    instruction = sync.get_buf if op.name.startswith("pto.get_buf") else sync.rls_buf
    instruction(_pipe(op, "op_type"), number, rest[0] if rest else op.get("mode", int, 0))  # type: ignore[arg-type]


@handles("pto.tsync")
def _await_events(r: Reader, op: SyntaxOperation) -> None:
    """No operation of a `.pto` file makes an event, so there is none to wait for."""


@handles(*_SIGNALS, *_WAITS)
def _across_cores(r: Reader, op: SyntaxOperation) -> None:
    """Only A5 has intra-block flags. Elsewhere they are cross-core flags in the mode that joins a block's cores."""
    if CREDIT in op.attributes:
        return  # it cancels the credits that a device's FIFO starts with, and ptile's has none
    pipe, number = _pipe(op, "pipe"), _event_id(r, op)
    if op.name.endswith("intra_block") and r.target.name != "a2a3":
        (cores.set_intra_block if op.name in _SIGNALS else cores.wait_intra_block)(pipe, number)
    elif op.name in _WAITS:
        cores.wait_cross_core_flag(number, pipe)
    else:
        mode = op.get("ffts_mode", int, 2) if op.name == "pto.sync.set" else 0 if "cross" in op.name else 2
        cores.set_cross_core_flag(pipe, number, mode)


@handles("pto.syncall")
def _meet(r: Reader, op: SyntaxOperation) -> None:
    scope, mode, operands = CORE_TYPES.get(op.get("core_type", str)), op.get("mode", str), op.operands.get("values", [])
    if scope is None or len(operands) not in {"hard": (0,), "soft": (1, 2)}.get(mode, ()):
        fix = f"use one of {', '.join(CORE_TYPES)}, and `hard`, or `soft` with a workspace"
        raise PtileError("operand", "`pto.syncall` cannot take this mode, kind of core and operands", fix)
    if not operands:
        cores.syncall(scope)
        return
    parts = replace(op, operands={"workspace": operands[:1], "used": operands[1:]})
    cores.syncall(r.one(parts, "workspace", GlobalTensor), *r.integers(parts, "used"), core_type=scope)
