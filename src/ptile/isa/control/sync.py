"""Ordering between the pipes of one core."""

from typing import Literal

from ptile.ir.expr import Value, all_of
from ptile.ir.steps import Order
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.table import instruction
from ptile.machine.enums import Pipe
from ptile.machine.option_names import PipeName
from ptile.machine.targets import EVENT_IDS

BUFFER_TOKENS = 32


def check_id(op: CallContext, what: str, number: Value, count: int) -> None:
    inside = all_of(number >= 0, number < count)
    op.require(inside, "flag", "there is no {} {}", what, number, fix=f"use an id from 0 to {count - 1}")


def _flag(op: CallContext, action: Literal["set", "wait"], src: str, dst: str, event_id: Value) -> None:
    if {src, dst} & {Pipe.ALL, Pipe.SDMA}:
        op.refuse("a flag joins two single pipes, not {} and {}", src, dst, fix='use pipe_barrier("ALL")')
    check_id(op, "event id", event_id, EVENT_IDS)
    op.pipe = Pipe(src if action == "set" else dst)
    op.steps.append(Order(action, (Pipe(src), Pipe(dst)), event_id))


@instruction(pipe=None, role="order")
def set_flag(op: CallContext, src_pipe: PipeName, dst_pipe: PipeName, event_id: Value = 0) -> None:
    """Raises a flag once all earlier work on `src_pipe` is complete. Each pair of pipes has the ids 0 to 7."""
    _flag(op, "set", src_pipe, dst_pipe, event_id)


@instruction(pipe=None, role="order")
def wait_flag(op: CallContext, src_pipe: PipeName, dst_pipe: PipeName, event_id: Value = 0) -> None:
    """Holds up `dst_pipe` until the flag is raised, and lowers it."""
    _flag(op, "wait", src_pipe, dst_pipe, event_id)


@instruction(pipe=None, role="order")
def set_wait_flag(op: CallContext, src_pipe: PipeName, dst_pipe: PipeName, event_id: Value = 0) -> None:
    """`set_flag` and then `wait_flag`: later work on `dst_pipe` follows earlier work on `src_pipe`."""
    _flag(op, "set", src_pipe, dst_pipe, event_id)
    _flag(op, "wait", src_pipe, dst_pipe, event_id)


@instruction(pipe=None, role="order")
def pipe_barrier(op: CallContext, pipe: PipeName) -> None:
    """Later work on the pipe starts after its earlier work is complete. `ALL` drains every pipe of the core."""
    op.pipe = Pipe(pipe)
    op.steps.append(Order("barrier", (op.pipe,)))


def _token(op: CallContext, action: Literal["get_buf", "rls_buf"], pipe: str, buf_id: Value) -> None:
    check_id(op, "buffer token", buf_id, BUFFER_TOKENS)
    op.pipe = Pipe(pipe)
    op.steps.append(Order(action, (op.pipe,), buf_id))


@instruction(pipe=None)
def get_buf(op: CallContext, pipe: PipeName, buf_id: Value, mode: int = 0) -> None:
    """Takes a buffer token: the pipe waits until the token's previous holder, in program order, has released it."""
    _token(op, "get_buf", pipe, buf_id)


@instruction(pipe=None)
def rls_buf(op: CallContext, pipe: PipeName, buf_id: Value, mode: int = 0) -> None:
    """Releases a buffer token once all earlier work on the pipe is complete."""
    _token(op, "rls_buf", pipe, buf_id)
