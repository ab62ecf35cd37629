"""How large a kernel's arrays must be, from the views that its file makes of them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from ptile.errors import PtileError
from ptile.ir.expr import Float, Op, Value, Var
from ptile.ir.program import Call, Program, every
from ptile.ir.scalars import OPERATIONS
from ptile.ir.steps import ExpandedCall
from ptile.ir.tensor import ArrayParam, GlobalTensor, View
from ptile.pto.reader.module import Reading


def _evaluated(value: Value, known: dict[Var, Any]) -> Any:
    """Raises KeyError if it depends on anything else."""
    if isinstance(value, Var):
        if value not in known and value.definition is not None:
            known[value] = _evaluated(value.definition, known)
        return known[value]
    if not isinstance(value, Op):
        return value.value if isinstance(value, Float) else value
    if value.name in ("select", "pick"):
        key = _evaluated(value.args[0], known)
        return _evaluated(value.args[1 + (key if value.name == "pick" else not key)], known)
    return OPERATIONS[value.name](*(_evaluated(arg, known) for arg in value.args))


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
    issues = every(ExpandedCall, *lowered)
    return {access.space for issue in issues for step in issue.steps for access in step.reads}


def _used(reading: Reading) -> list[Any]:
    calls = every(Call, reading.program)
    return [x.view.source for call in calls for x in call.arguments.values() if isinstance(x, GlobalTensor)]
