"""Lines up values, to merge those that several paths or loop iterations give a variable."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from ptile.ir.expr import Expr, Op, Value, constant, is_number, kind_of, lift
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor

Join = Callable[..., Value]  # of one number from each value
Copied = Callable[[Any, Sequence[Any]], None]


class Mismatch(Exception):
    """The values differ in something that is fixed at compile time."""


def joined(values: Sequence[Any], join: Join, copied: Copied = lambda new, originals: None) -> Any:
    """A value like all of these, in which the numbers at each position are replaced with their `join`.

    An object that is on every path, and in which nothing is replaced, stays itself. Any other is a new object that
    stands for its originals, and `copied` is told of it, as it is of each run-time number.
    """
    first = values[0]
    everywhere = all(value is first for value in values)
    if all(map(is_number, values)):
        lifted = lift(first)
        number = join(*(lifted if value is first else lift(value) for value in values))
        if constant(number) is not None and len(set(map(_narrow_type, values))) > 1:
            number = Op("defined", (number, True), kind_of(number))  # the path decides its type, so it is no constant
        if isinstance(number, Expr):
            copied(number, values)
        return first if number is lifted else number
    if all(type(value) is type(first) is str and value == first for value in values):
        return first
    form = _form(first)
    for other in values:
        if other is not first and (form is None or _form(other) != form):
            raise Mismatch(f"it is {first!r:.80} on one path and {other!r:.80} on another")
    if form is None:
        return first
    changed = not everywhere

    def number_of(*numbers: Value) -> Value:
        nonlocal changed
        changed |= (number := join(*numbers)) is not numbers[0]
        return number

    new = _rebuilt(values, number_of, copied)
    if not changed:
        return first
    copied(new, values)
    return new


def _narrow_type(number: Any) -> type | None:
    """The type of a NumPy scalar that computes otherwise than Python's own numbers."""
    is_narrow = isinstance(number, np.generic) and not isinstance(number, np.int64 | np.float64 | np.bool_)
    return type(number) if is_narrow else None


def _form(value: Any) -> object:
    """What two objects must share to be joined, or None if this one cannot be taken apart."""
    kind = type(value)
    if isinstance(value, Tile):
        return Tile, value.spec
    if isinstance(value, TileTensor):
        return TileTensor, value.shape
    if isinstance(value, GlobalTensor):
        return GlobalTensor
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return kind, len(value)
    if kind is dict:
        return kind, [(type(key), key) for key in value]
    if is_dataclass(kind) and hasattr(value, "__dict__") and not kind.__module__.startswith("ptile."):
        return kind, vars(value).keys()
    return None


def _rebuilt(values: Sequence[Any], join: Join, copied: Copied) -> Any:
    first = values[0]
    if isinstance(first, Tile):
        return Tile.numbered(first.spec, join(*(tile.which for tile in values)))
    if isinstance(first, TileTensor):
        storage = joined([tensor.storage for tensor in values], join, copied)
        return TileTensor.of(storage, first.shape, tuple(map(join, *(tensor.valid for tensor in values))))
    if isinstance(first, GlobalTensor):
        return GlobalTensor.of(_views([tensor.view for tensor in values], join))
    if isinstance(first, tuple | list):
        return getattr(first, "_make", type(first))(joined(items, join, copied) for items in zip(*values))
    if isinstance(first, dict):
        return {key: joined([value[key] for value in values], join, copied) for key in first}
    record = copy(first)
    vars(record).update({key: joined([vars(value)[key] for value in values], join, copied) for key in vars(first)})
    return record


def _views(views: list[View], join: Join) -> View:
    a = views[0]
    for b in views:
        if (a.source, a.dtype, a.layout, len(a.shape)) != (b.source, b.dtype, b.layout, len(b.shape)):
            raise Mismatch(f"it views `{a.source.name}` on one path, and `{b.source.name}` or another rank on another")
    merged = replace(
        a,
        offset=join(*(view.offset for view in views)),
        shape=tuple(map(join, *(view.shape for view in views))),
        strides=tuple(map(join, *(view.strides for view in views))),
    )
    forms = {(view.raw, *((limit.axis, limit.step, limit.parent_axis) for limit in view.limits)) for view in views}
    if len(forms) > 1:
        return replace(merged, limits=(), raw=True)  # still bounded by its argument
    limits = (
        same[0]._replace(start=join(*(x.start for x in same)), extent=join(*(x.extent for x in same)))
        for same in zip(*(view.limits for view in views))
    )
    return replace(merged, limits=tuple(limits))
