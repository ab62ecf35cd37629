"""Python's built-in functions and lists, extended to run-time values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ptile.errors import PtileError
from ptile.ir.expr import Expr, Value, all_of, any_of, apply, cast, integer, lift, maximum, minimum, pick
from ptile.ir.join_values import Mismatch, zipped
from ptile.ir.tensor import GlobalTensor
from ptile.isa.control.scalar import check_index
from ptile.python.regions import MERGE_FIX

MUTATORS = frozenset(
    "append extend insert pop remove clear sort reverse update setdefault popitem add discard".split()  # noqa: SIM905
)


@dataclass(frozen=True, eq=False)
class Range:
    """A `range` with a run-time bound."""

    start: Value
    stop: Value
    step: Value

    @property
    def length(self) -> Value:
        return maximum(-((self.start - self.stop) // self.step), 0)

    def __reversed__(self) -> Any:
        return Range(self.start + (self.length - 1) * self.step, self.start - self.step, -self.step)

    def __iter__(self) -> NoReturn:
        message = "a range with a run-time bound cannot be unrolled"
        raise PtileError("syntax", message, "loop over it directly, with a `for` statement")


class RunTimeIndexed:
    """A list or tuple, while it is subscripted."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, Expr):
            return self.items[index]
        position = integer(index, "a list's index")
        check_index(position, len(self.items))
        position = position % len(self.items)
        try:
            return self._pick(position)
        except Mismatch as mismatch:
            raise PtileError("operand", f"a run-time index cannot choose this: {mismatch}", MERGE_FIX) from None

    def _pick(self, position: Value) -> Any:
        model = self.items[0]
        for item in self.items:  # the loosest form that all the items share
            model = zipped(model, item, lambda first, _: first)
        leaves: list[list[Value]] = [[] for _ in self.items]
        for item, found in zip(self.items, leaves):
            zipped(model, item, lambda _, leaf: found.append(leaf) or leaf)  # type: ignore[func-returns-value]  # noqa: B023
        options = zip(*leaves)
        return zipped(model, model, lambda *_: pick(position, next(options)))


def _range(*args: Any) -> range | Range:
    if not any(isinstance(arg, Expr) for arg in args):
        return range(*args)
    bounds = [integer(arg, "a bound of range()") for arg in args]
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, int) and not step:
        raise PtileError("operand", "the step of range() is 0", "use a step other than 0")
    return Range(start, stop, step)


def _over_items(builtin: Callable[..., Any], run_time: Callable[..., Value]) -> Callable[..., Any]:
    def function(*args: Any, **options: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else args
        return (
            run_time(*items) if any(isinstance(x, Expr) for x in items) and not options else builtin(items, **options)
        )

    return function


def _on_value(builtin: Callable[..., Any], run_time: Callable[[Expr], Value]) -> Callable[..., Any]:
    return lambda *args, **kw: run_time(args[0]) if args and isinstance(args[0], Expr) else builtin(*args, **kw)


def _truths(combine: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *items: combine(*(cast(lift(item), "bool") for item in items))


REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(len): lambda x: x.shape[0] if isinstance(x, GlobalTensor) else x.length if isinstance(x, Range) else len(x),
    id(min): _over_items(min, minimum),
    id(max): _over_items(max, maximum),
    id(all): _over_items(all, _truths(all_of)),
    id(any): _over_items(any, _truths(any_of)),
    id(int): _on_value(int, lambda x: cast(x, "int")),
    id(float): _on_value(float, lambda x: cast(x, "float")),
    id(bool): _on_value(bool, lambda x: cast(x, "bool")),
    id(math.sqrt): _on_value(math.sqrt, lambda x: apply("sqrt", cast(x, "float"))),
}
