"""Flags, events, barriers and buffer tokens."""

import re

from ptile.errors import PtileError
from ptile.ir.expr import Value
from ptile.ir.steps import SECOND_CORE
from ptile.isa.control import cores, scalar, sync
from ptile.machine.enums import Pipe
from ptile.pto.reader.state import Reader, handles
from ptile.pto.spelling import EVENT_PIPES
from ptile.pto.syntax.tree import SyntaxOperation

_FLAGS = [f"pto.{action}_flag{form}" for action in ("set", "wait") for form in ("", "_dyn")]
_EVENTS = ("pto.record_event", "pto.wait_event")
_TOKENS = ("pto.get_buf", "pto.rls_buf")
SYNC_OPERATIONS = {*_FLAGS, *_EVENTS, *_TOKENS, "pto.barrier", "pto.barrier_sync", "pto.tsync"}
SYNC_OPERATIONS |= {"pto.sync.set", "pto.sync.wait"}


def _pipe(op: SyntaxOperation, key: str) -> Pipe:
    name = op.get(key, str)
    if key.endswith("pipe"):
        return Pipe.parse(name)
    if name not in EVENT_PIPES:
        raise PtileError("operand", f"there is no class of operation `{name}`", f"use: {', '.join(EVENT_PIPES)}")
    return EVENT_PIPES[name]


def _event_id(r: Reader, op: SyntaxOperation) -> Value:
    if op.operands.get("id"):
        return r.scalar(op, "id")
    if op.name.startswith("pto.sync"):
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
    instruction = sync.get_buf if op.name == "pto.get_buf" else sync.rls_buf
    instruction(_pipe(op, "op_type"), op.get("buf_id", int), op.get("mode", int, 0))


@handles("pto.tsync")
def _await_events(r: Reader, op: SyntaxOperation) -> None:
    """No operation of a `.pto` file makes an event, so there is none to wait for."""


@handles("pto.sync.set")
def _signal(r: Reader, op: SyntaxOperation) -> None:
    pipe, number = _pipe(op, "pipe"), _event_id(r, op)
    if r.target.name != "a5":
        cores.set_cross_core_flag(pipe, number, op.get("ffts_mode", int, 2))
        return
    cores.set_intra_block(pipe, number)
    if pipe == Pipe.FIX:  # PTOAS signals both vector cores from this pipe
        cores.set_intra_block(pipe, number + SECOND_CORE)


@handles("pto.sync.wait")
def _wait(r: Reader, op: SyntaxOperation) -> None:
    if r.target.name == "a5":
        cores.wait_intra_block(_pipe(op, "pipe"), _event_id(r, op))
    else:
        cores.wait_cross_core_flag(_event_id(r, op), _pipe(op, "pipe"))
