"""How large a kernel's arrays must be, from the views that its file makes of them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from ptile.errors import PtileError
from ptile.ir.analysis import steps_in
from ptile.ir.expr import Value, Var, evaluated
from ptile.ir.program import Call, Program, every
from ptile.ir.tensor import ArrayParam, GlobalTensor, View
from ptile.pto.reader.module import Reading


def _evaluated(value: Value, known: dict[Var, Any]) -> Any:
    """Raises KeyError if it depends on anything else."""

    def get(var: Var, _: int) -> Any:
        if var not in known and var.definition is not None:
            known[var] = evaluated(get, var.definition)
        return known[var]

    return evaluated(get, value)


def _needed(view: View, known: dict[Var, Any]) -> tuple[int, ...]:
    offset = _evaluated(view.offset, known)
    shape, strides = ([_evaluated(value, known) for value in values] for values in (view.shape, view.strides))
    end = offset + 1 + sum(max((extent - 1) * stride, 0) for extent, stride in zip(shape, strides))
    dense = all(extent == 1 or step == prod(shape[k + 1 :]) for k, (extent, step) in enumerate(zip(shape, strides)))
    count = -(-end * view.dtype.bits // view.source.dtype.bits) if min(shape, default=1) > 0 else 0
    if dense and count == prod(shape):
        return tuple(shape)
    transposed = len(shape) == 2 and strides == [1, shape[0]] and count == prod(shape)
    return tuple(shape[::-1]) if transposed else (max(count, 0),)


def implied_shape(reading: Reading, param: ArrayParam, scalars: Mapping[Var, Any]) -> tuple[int, ...] | None:
    """The smallest array that holds all the views of it, or None if one depends on more than these scalars."""
    views, known = [view for view in reading.views if view.source is param], dict(scalars)
    if not views:
        return None if param in _used(reading) else (1,) * (param.rank or 1)
    try:
        return max((_needed(view, known) for view in views), key=prod)
    except (KeyError, PtileError, RecursionError):
        return None


def read_arrays(lowered: Sequence[Program]) -> set[object]:
    return {access.space for step in steps_in(*lowered) for access in step.reads}


def _used(reading: Reading) -> list[Any]:
    calls = every(Call, reading.program)
    return [x.view.source for call in calls for x in call.arguments.values() if isinstance(x, GlobalTensor)]
