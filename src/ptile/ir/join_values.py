"""Lines up two values, to merge those that two branches or two loop iterations give a variable."""

from collections.abc import Callable
from copy import copy
from dataclasses import is_dataclass, replace
from typing import Any

from ptile.ir.expr import Value, is_number, lift
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor

Join = Callable[[Value, Value], Value]


class Mismatch(Exception):
    """The values differ in something that is fixed at compile time."""


def zipped(a: Any, b: Any, join: Join) -> Any:
    """A value like both, in which each pair of numbers is replaced with their `join`."""
    if is_number(a) and is_number(b):
        first = lift(a)
        merged = join(first, first if b is a else lift(b))
        return a if merged is first else merged
    if isinstance(a, Tile) and isinstance(b, Tile) and a.spec == b.spec:
        return Tile.numbered(a.spec, join(a.which, b.which))
    if isinstance(a, TileTensor) and isinstance(b, TileTensor) and a.shape == b.shape:
        return TileTensor.of(zipped(a.storage, b.storage, join), a.shape, tuple(map(join, a.valid, b.valid)))
    if isinstance(a, GlobalTensor) and isinstance(b, GlobalTensor):
        return GlobalTensor.of(_views(a.view, b.view, join))
    if isinstance(a, tuple | list) and type(a) is type(b) and len(a) == len(b):
        items = [zipped(x, y, join) for x, y in zip(a, b)]
        return a._make(items) if hasattr(a, "_make") else type(a)(items)
    if type(a) is dict and type(b) is dict and a.keys() == b.keys():
        return {key: zipped(a[key], b[key], join) for key in a}
    if (
        type(a) is type(b)
        and is_dataclass(a)
        and hasattr(a, "__dict__")
        and not type(a).__module__.startswith("ptile.")
    ):
        record = copy(a)
        vars(record).update(zipped(vars(a), vars(b), join))
        return record
    if a is b or (isinstance(a, str) and a == b):
        return a
    raise Mismatch(f"it is {a!r:.80} on one path and {b!r:.80} on another")


def _views(a: View, b: View, join: Join) -> View:
    if (a.source, a.dtype, a.layout, len(a.shape)) != (b.source, b.dtype, b.layout, len(b.shape)):
        raise Mismatch(f"it views `{a.source.name}` on one path, and `{b.source.name}` or another rank on another")
    merged = replace(
        a,
        offset=join(a.offset, b.offset),
        shape=tuple(map(join, a.shape, b.shape)),
        strides=tuple(map(join, a.strides, b.strides)),
    )
    forms = [[(limit.axis, limit.step, limit.parent_axis) for limit in view.limits] for view in (a, b)]
    if forms[0] != forms[1] or a.raw != b.raw:
        return replace(merged, limits=(), raw=True)  # still bounded by its argument
    limits = (
        x._replace(start=join(x.start, y.start), extent=join(x.extent, y.extent)) for x, y in zip(a.limits, b.limits)
    )
    return replace(merged, limits=tuple(limits))
