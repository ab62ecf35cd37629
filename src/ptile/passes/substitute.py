"""Rebuilds a program with other values in its statements."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ptile.ir.analysis import WITHOUT_VALUES
from ptile.ir.expr import Expr, Op, Value
from ptile.ir.fifo import Fifo
from ptile.ir.program import Program, transform
from ptile.ir.ranks import Group
from ptile.ir.tensor import GlobalTensor, Limit, View
from ptile.ir.tile import Tile


def substitute(program: Program, value: Callable[[Expr], Value], view: Callable[[View], View] = lambda v: v) -> Program:
    """Each run-time value goes through `value`, from the inside out, and then each view through `view`."""
    fifos: dict[Fifo, Fifo] = {}

    def rebuilt(item: Any) -> Any:
        if isinstance(item, WITHOUT_VALUES):
            return item
        if isinstance(item, Expr):
            return value(Op(item.name, rebuilt(item.args), item.kind) if isinstance(item, Op) else item)
        if isinstance(item, tuple):
            return (Limit._make if isinstance(item, Limit) else tuple)(map(rebuilt, item))
        if isinstance(item, Mapping):
            return {name: rebuilt(entry) for name, entry in item.items()}
        if isinstance(item, Tile):
            return Tile.numbered(item.spec, rebuilt(item.which))
        if isinstance(item, GlobalTensor):
            return GlobalTensor.of(view(View(**rebuilt(vars(item.view)))))
        if isinstance(item, Group):
            return Group(rebuilt(item.tensors), rebuilt(item.root))
        if isinstance(item, Fifo) and item not in fifos:
            fifo = fifos[item] = object.__new__(Fifo)
            start = item.gm and GlobalTensor.of(replace(item.gm.view, shape=(), strides=(), limits=()))
            vars(fifo).update(rebuilt(vars(item) | {"gm": start}))  # a ring needs only the start of its memory
        return fifos[item] if isinstance(item, Fifo) else item

    return replace(program, body=transform(program.body, lambda stmt: (replace(stmt, **rebuilt(vars(stmt))),)))
