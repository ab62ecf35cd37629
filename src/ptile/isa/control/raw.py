"""What only C++ can say: addresses in place of tiles, the life of a `TPipe`, and printing.

The C++ front end issues these. They have no Python spelling, and `emit` has none for most of them.
"""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

from ptile.ir.access import Access, Axis, flat
from ptile.ir.expr import Number, Value, all_of, any_of, ceil_div, maximum, select
from ptile.ir.fifo import Fifo
from ptile.ir.records import Frozen
from ptile.ir.steps import Host, Reach
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.control.fifo import End
from ptile.isa.control.scalar import read_element
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.spelling import NO_FUNCTION
from ptile.isa.declare.table import instruction
from ptile.isa.declare.views import global_access
from ptile.machine import dtypes
from ptile.machine.enums import Pipe, TileType
from ptile.machine.option_names import TileSplitAxisName
from ptile.machine.targets import BLOCK, SECOND_VEC


class BufferBursts(Frozen):
    """Runs of bytes in an on-chip buffer, `pitch` bytes apart."""

    space: str
    start: Value
    pitch: Value


@NO_FUNCTION
@instruction(pipe=Pipe.S, result="int", role="tile state")
def get_address(op: CallContext, tile: Tile) -> None:
    """`tile.data()`."""
    op.answer = op.addr(tile)


def _reach(op: CallContext, space: str, start: Value, end: Value, unit: int, empty: Value = False) -> None:
    loc = TileType.Vec if space == SECOND_VEC else TileType(space)
    capacity, fix = op.target.capacity[loc], "check the address and the length"
    message = "bytes {} to {} lie outside the {} buffer, which has {}"
    inside = any_of(all_of(start >= 0, end <= capacity), empty)
    op.require(inside, "out-of-bounds", message, start, end, loc, capacity, fix=fix)
    message = "the address {} is not a multiple of {}"
    op.require(start % unit == 0, "alignment", message, start, unit, fix=f"round it up to {unit} bytes")
    op.steps.append(Reach(loc, select(empty, 0, end)))


def _element(op: CallContext, addr: Value, dtype: str) -> Access:
    type = dtypes.BY_NAME[dtype]
    _reach(op, TileType.Vec, addr, addr + type.bits // 8, type.bits // 8)
    return flat(TileType.Vec, type, addr, 1)


@instruction(pipe=Pipe.S, role="unwritten")
def load_buffer(op: CallContext, addr: Value, dtype: str) -> None:
    """`*pointer`, in the vector buffer."""
    read_element(op, _element(op, addr, dtype))


@instruction(pipe=Pipe.S, role="unwritten")
def store_buffer(op: CallContext, addr: Value, dtype: str, value: Number) -> None:
    """`*pointer = value`, in the vector buffer."""
    element = _element(op, addr, dtype)
    op.write(element, op.scalar(value, element.dtype))


def _bursts(op: CallContext, side: BufferBursts | GlobalTensor, count: Value, length: Value) -> Access:
    if isinstance(side, GlobalTensor):
        return global_access(op, replace(side.view, shape=(count, length)))
    end, empty = side.start + (count - 1) * side.pitch + length, any_of(count == 0, length == 0)
    _reach(op, side.space, side.start, end, BLOCK, empty)
    space = side.space if side.space == SECOND_VEC else TileType(side.space)
    return Access(space, dtypes.u8, side.start, Axis(count, (side.pitch,)), Axis(length, (1,)))


@instruction(pipe="MTE2 from global memory, MTE1 from Mat to Vec, V within Vec, and otherwise MTE3", role="unwritten")
def copy_bursts(
    op: CallContext, dst: BufferBursts | GlobalTensor, src: BufferBursts | GlobalTensor, count: Value, length: Value
) -> None:
    """Copies `count` runs of `length` bytes. A view gives its start and its strides."""
    to, source = (side.space if isinstance(side, BufferBursts) else None for side in (dst, src))
    within = Pipe.V if source == TileType.Vec else Pipe.MTE1
    op.pipe = Pipe.MTE2 if source is None else Pipe.MTE3 if to in (None, TileType.Mat) else within
    op.copy(_bursts(op, dst, count, length), _bursts(op, src, count, length))


@instruction(pipe=Pipe.MTE2, role="unwritten")
def fill_bursts(op: CallContext, dst: BufferBursts, count: Value, length: Value, word: Value) -> None:
    """Fills `count` runs of `length` bytes with a word of 32 bits."""
    area = _bursts(op, dst, count, length)
    words = replace(area, dtype=dtypes.u32, rows=Axis(count, (dst.pitch // 4,)), cols=Axis(length // 4, (1,)))
    op.write(words, op.scalar(word, dtypes.u32))


def _end(op: CallContext, fifo: Fifo, split: str, producing: bool) -> End | None:
    """This core's end, unless the FIFO runs the other way."""
    end = End(op, fifo, split, producing)
    return end if op.state.core and (fifo.c2v if end.to_vector else fifo.v2c) else None


@instruction(pipe=Pipe.S, role="unwritten")
def signal_fifo(op: CallContext, fifo: Fifo, action: str, split: TileSplitAxisName) -> None:
    """The producer can `allocate` a slot and `record` an item, and the consumer `wait` for one and `free` its slot."""
    producing = action in ("allocate", "record")
    if end := _end(op, fifo, split, producing):
        op.pipe = end.pipe
        act = end.wait if action in ("allocate", "wait") else end.signal
        act(end.ready + (action in ("allocate", "free")))


@instruction(pipe=Pipe.S, role="implied")
def open_fifo(op: CallContext, fifo: Fifo, split: TileSplitAxisName) -> None:
    """A `TPipe`'s constructor. On A5 the consumer gives credits on top of the free slots."""
    for role in ("push", "pop", "free"):
        op.state.register((fifo, role), 0)
    if op.on_a5 and (end := _end(op, fifo, split, producing=False)):
        op.pipe = end.pipe
        for _ in range(end.fifo.period):
            end.signal(end.ready + 1)


@instruction(pipe=Pipe.S, role="implied")
def close_fifo(op: CallContext, fifo: Fifo, split: TileSplitAxisName) -> None:
    """A `TPipe`'s destructor. The producer takes as many credits as it started with on A5, and all others elsewhere."""
    if end := _end(op, fifo, split, producing=True):
        op.pipe, pushed, period = end.pipe, end.item("push", advance=False), end.fifo.period
        taken = maximum(ceil_div(pushed, period) - ceil_div(fifo.slot_num, period), 0)
        for k in range(period if op.on_a5 else ceil_div(fifo.slot_num, period)):
            end.wait(end.ready + 1, op.on_a5 or k < pushed // period - taken)


def _print(format: str, *values: Any) -> None:
    sys.stdout.write(format % values)


@instruction(pipe=Pipe.S, role="unwritten")
def print_text(op: CallContext, format: str, values: tuple[Value, ...]) -> None:
    """`printf`, with a format for Python's `%` operator."""
    op.steps.append(Host(partial(_print, format), (), (), values))
