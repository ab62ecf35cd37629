"""Flags, events, barriers and buffer tokens."""

import re
from dataclasses import dataclass

from ptile.errors import PtileError
from ptile.ir.expr import Value, Var, pick, select
from ptile.ir.steps import SECOND_CORE
from ptile.isa.control import cores, scalar, sync
from ptile.machine.enums import Pipe
from ptile.pto.reader.state import Inferred, Reader, handles, result_type
from ptile.pto.spelling import EVENT_PIPES
from ptile.pto.syntax.tree import SyntaxOperation
from ptile.pto.syntax.types import EventIds

_FLAGS = [f"pto.{action}_flag{form}" for action in ("set", "wait") for form in ("", "_dyn")]
_EVENTS = ("pto.record_event", "pto.wait_event")
_TOKENS = ("pto.get_buf", "pto.rls_buf")
SYNC_OPERATIONS = {*_FLAGS, *_EVENTS, *_TOKENS, "pto.barrier", "pto.barrier_sync", "pto.tsync"}
SYNC_OPERATIONS |= {"pto.sync.set", "pto.sync.wait"}
_MOST_EVENT_IDS = 64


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


@dataclass(frozen=True, eq=False)
class _Array:
    slots: list[Var]


@handles("pto.declare_eventid_array")
def _declare(r: Reader, op: SyntaxOperation) -> _Array:
    size = result_type(op, EventIds).size
    if not 1 <= size <= _MOST_EVENT_IDS:
        raise PtileError("limit", f"an array of event ids has {size} entries", f"use 1 to {_MOST_EVENT_IDS}")
    array = _Array([Var(f"event{k}") for k in range(size)])
    r.builder.assign(array.slots, [0] * size)
    return array


@handles("pto.eventid_array_get", "pto.eventid_array_set")
def _entry(r: Reader, op: SyntaxOperation) -> Inferred | None:
    slots, index = r.one(op, "source", _Array).slots, r.scalar(op, "index")
    scalar.check_index(index, len(slots))
    index = index % len(slots)
    if op.name.endswith("get"):
        copy = Var("")
        r.builder.assign([copy], [pick(index, slots)])
        return Inferred(copy, "index")
    r.builder.assign(slots, [select(index == k, r.scalar(op, "value"), slot) for k, slot in enumerate(slots)])
    return None
