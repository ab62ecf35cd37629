"""Python's built-in functions, containers and comparisons, extended to run-time values."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, KeysView, Mapping, Sequence, ValuesView
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ptile.errors import PtileError
from ptile.ir.expr import Expr, Value, all_of, any_of, apply, cast, integer, is_number, lift, maximum, minimum, negate
from ptile.ir.records import Frozen
from ptile.ir.tensor import GlobalTensor
from ptile.python.choices import checked_key, chosen, chosen_by_index, drained, key_position, refuse_scalar
from ptile.python.messages import Message
from ptile.python.regions import Tracer
from ptile.python.stand_ins import CHOSEN

_TypesOf = Callable[[Any], Iterable[type]]


def _needs_loop(*_: object) -> NoReturn:
    message = "a range with a run-time bound cannot be unrolled"
    raise PtileError("syntax", message, "loop over it directly, with a `for` statement")


class Range(Frozen):
    """A `range` with a run-time bound."""

    start: Value
    stop: Value
    step: Value

    @property
    def length(self) -> Value:
        return maximum(-((self.start - self.stop) // self.step), 0)

    def __reversed__(self) -> Any:
        return Range(self.start + (self.length - 1) * self.step, self.start - self.step, -self.step)

    __iter__ = __len__ = __getitem__ = __eq__ = __hash__ = _needs_loop


class RunTimeIndexed:
    """A list, tuple or dict, while it is subscripted."""

    def __init__(self, items: Any, tracer: Tracer) -> None:
        self.items, self.tracer = items, tracer

    @staticmethod
    def takes(items: object) -> bool:
        return type(items) is dict or getattr(type(items), "__getitem__", None) in (list.__getitem__, tuple.__getitem__)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, Expr):
            return self.items[index]
        if isinstance(self.items, dict):
            return chosen(self.tracer, checked_key(self.items, index), [*self.items.values()])
        return chosen_by_index(self.tracer, index, self.items)


def look_up(tracer: Tracer, table: Mapping[Any, Any], key: Any, default: Any = None, /) -> Any:
    """`dict.get`."""
    if not isinstance(key, Expr):
        return table.get(key, default)
    return chosen(tracer, key_position(table, key), [*table.values(), default])


# Comparisons


def opposite(value: Any) -> Any:
    return negate(value) if isinstance(value, Expr) else not value


def _contains(item: Any, items: Any) -> Any:
    if isinstance(items, Range) or (isinstance(items, range) and isinstance(item, Expr)):
        span, number = Range(items.start, items.stop, items.step), integer(item, "a member of a range")
        steps = (number - span.start) // span.step
        return all_of((number - span.start) % span.step == 0, steps >= 0, steps < span.length)
    listed = type(items) in (tuple, list) or isinstance(items, ValuesView)
    hashed = type(items) in (set, frozenset, dict) or isinstance(items, KeysView)
    if (listed or hashed) and (isinstance(item, Expr) or (listed and any(isinstance(x, Expr) for x in items))):
        return any_of(*(other is item or item == other for other in items))
    return item in items


def _identical(tracer: Tracer, a: Any, b: Any) -> Any:
    for scalar, other in ((a, b), (b, a)):
        if isinstance(scalar, Expr) and is_number(other) and a is not b:
            is_bool = scalar.kind == "bool" and np.bool_ not in tracer.merger.numpy.noted(scalar)
            if is_bool and (type(other) is bool or getattr(other, "kind", None) == "bool"):
                return scalar == other
            refuse_scalar(scalar, "`is`", "compare it with `==`")
        if id(scalar) in tracer.merger.copies and a is not b and isinstance(other, type(scalar)):
            tracer.refuse(CHOSEN, "compare the index or the condition that chose it")
    return a is b


def comparisons(tracer: Tracer) -> dict[str, Callable[[Any, Any], Any]]:
    """By the names of their syntax nodes."""
    return {
        **{"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge, "Eq": operator.eq},
        "NotEq": operator.ne,
        "Is": partial(_identical, tracer),
        "IsNot": lambda a, b: opposite(_identical(tracer, a, b)),
        "In": _contains,
        "NotIn": lambda item, items: opposite(_contains(item, items)),
    }


# Functions


def _range(*args: Any) -> range | Range:
    if not any(isinstance(arg, Expr) for arg in args):
        return range(*args)
    bounds = [integer(arg, "a bound of range()") for arg in args]
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, int) and not step:
        raise PtileError("operand", "the step of range() is 0", "use a step other than 0")
    return Range(start, stop, step)


def _extreme(tracer: Tracer, builtin: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    items = list(args[0]) if len(args) == 1 else args
    scalars = any(isinstance(x, Expr) for x in items) and all(map(is_number, items))
    if not scalars or options.get("key") is not None:
        return builtin(items, **options)
    extreme = (minimum if builtin is min else maximum)(*items)
    return tracer.merger.joined(items, lambda *_: extreme)


def _until(tracer: Tracer, decisive: bool, items: Any, /) -> Any:
    """`any` or `all`. Python stops at the first decisive item, so making the later ones must have no effect."""
    iterator = iter(items)
    for item in iterator:
        if isinstance(item, Expr):
            rest = [*iterator] if iterator is not items else drained(tracer, iterator)
            truths = [cast(lift(x), "bool") if is_number(x) else bool(x) for x in (item, *rest)]
            return any_of(*truths) if decisive else all_of(*truths)
        if bool(item) is decisive:
            return decisive
    return not decisive


def _on_value(builtin: Callable[..., Any], run_time: Callable[[Expr], Any]) -> Callable[..., Any]:
    return lambda *args, **kw: run_time(*args) if len(args) == 1 and isinstance(args[0], Expr) else builtin(*args, **kw)


def _possible_types(scalar: Any, exact: Sequence[Any]) -> tuple[type, ...]:
    """A scalar has the widest kind of the values that were merged into it, so the run may give it a narrower type."""
    if isinstance(scalar, Range):
        return (range,)
    types = (bool, int, float)[: 1 + ("bool", "int", "float").index(scalar.kind)]
    return types[-1:] if any(scalar is other for other in exact) else types


def _by_type(types_of: _TypesOf, builtin: Callable[..., Any], value: Any, /, *rest: Any, **options: Any) -> Any:
    """A function whose answer depends only on the type of its first argument."""
    if isinstance(value, Message):
        return builtin("", *rest, **options)
    if not isinstance(value, Expr | Range) or (builtin is isinstance and isinstance(value, *rest)):
        return builtin(value, *rest, **options)
    first, *others = [builtin(range(0) if kind is range else kind(), *rest) for kind in types_of(value)]
    if any(other != first for other in others):
        refuse_scalar(value, f"{builtin.__name__}()", "convert it with int() or float(), or pass its type as pt.Const")
    return first


def _type(types_of: _TypesOf, value: Any, /, *rest: Any, **options: Any) -> Any:
    if len(rest) == 2:  # a new class belongs to the module of the caller
        rest = rest[0], {"__module__": sys._getframe(1).f_globals.get("__name__"), **rest[1]}
    return _by_type(types_of, type, value, *rest, **options)


def _without_scalars(builtin: Callable[..., Any], value: Any, *rest: Any) -> Any:
    if isinstance(value, Expr):
        refuse_scalar(value, f"{builtin.__name__}()", "use the value itself, in arithmetic or a comparison")
    return builtin(value, *rest)


def replacements(tracer: Tracer, parameters: Sequence[Any]) -> dict[int, Callable[..., Any]]:
    """What stands for each built-in function, by its id. `parameters` are the kernel's, whose types are exact."""
    compare, numpy = comparisons(tracer), tracer.merger.numpy

    def types_of(scalar: Any) -> Iterable[type]:
        return numpy.noted(scalar) or _possible_types(scalar, parameters)

    functions: dict[Any, Callable[..., Any]] = {
        range: _range,
        len: lambda x: x.shape[0] if isinstance(x, GlobalTensor) else x.length if isinstance(x, Range) else len(x),
        min: partial(_extreme, tracer, min),
        max: partial(_extreme, tracer, max),
        any: partial(_until, tracer, True),
        all: partial(_until, tracer, False),
        int: _on_value(int, lambda x: numpy.plain(cast(x, "int"))),
        float: _on_value(float, lambda x: numpy.plain(cast(x, "float"))),
        bool: _on_value(bool, lambda x: numpy.plain(cast(x, "bool"))),
        math.sqrt: _on_value(math.sqrt, lambda x: apply("sqrt", cast(x, "float"))),
        operator.is_: compare["Is"],
        operator.is_not: compare["IsNot"],
        operator.not_: opposite,
        **{f: partial(_by_type, types_of, f) for f in (isinstance, hasattr, np.isscalar)},
        type: partial(_type, types_of),
        **{f: partial(_without_scalars, f) for f in (id, getattr, dir, sys.getsizeof)},
    }
    return {id(builtin): replacement for builtin, replacement in functions.items()}
