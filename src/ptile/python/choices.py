"""Chooses among the items of a list, tuple or dict at run time."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from types import GeneratorType
from typing import Any, NoReturn

from ptile.errors import PtileError
from ptile.ir.expr import Expr, Op, Value, integer, is_number, pick, select
from ptile.ir.join_values import Mismatch
from ptile.ir.program import Assign, Call, If, Stmt, walk
from ptile.isa.control.scalar import check_index, check_that
from ptile.isa.declare.table import TABLE
from ptile.python.merge import MERGE_FIX
from ptile.python.regions import Tracer
from ptile.python.snapshot import Snapshot

_LONGEST_INLINE = 8  # a longer choice is computed once, as a tile's number is tested again for each option


def refuse_scalar(scalar: object, what: str, fix: str) -> NoReturn:
    raise PtileError("syntax", f"`{scalar}` is known only at run time, and {what} needs it at compile time", fix)


def chosen(tracer: Tracer, position: Value, items: Sequence[Any]) -> Any:
    """`items[position]`, where the position is known to lie in range."""
    if not items:
        raise PtileError("operand", "a run-time index has no items to choose from", "test the length with `if` first")

    def picked(*options: Value) -> Value:
        value = pick(position, options)
        return tracer.builder.hold(value) if isinstance(value, Op) and len(options) > _LONGEST_INLINE else value

    try:
        return tracer.merger.joined(items, picked)
    except Mismatch as mismatch:
        raise PtileError("syntax", f"a run-time index cannot choose this: {mismatch}", MERGE_FIX) from None


def chosen_by_index(tracer: Tracer, index: Expr, items: Sequence[Any]) -> Any:
    position = integer(index, "a list's index")
    check_index(position, len(items))
    return chosen(tracer, position % max(len(items), 1), items)


def key_position(table: Mapping[Any, Any], key: Expr) -> Value:
    """Where a key is among those of a dict, or the dict's length if it is not there."""
    if not all(is_number(other) or isinstance(other, str | tuple | None) for other in table):
        refuse_scalar(key, "a look-up among these keys", "use a dict whose keys are ints or floats")
    position: Value = len(table)
    for place, other in enumerate(table):
        position = select(key == other, place, position)
    return position


def checked_key(table: Mapping[Any, Any], key: Expr) -> Value:
    position = key_position(table, key)
    check_that(position < len(table), f"`{key}` is not in the dict", "use dict.get with a default", name="KeyError")
    return position


def _only_reads(stmt: Stmt) -> bool:
    is_query = isinstance(stmt, Call) and stmt.result is not None and TABLE[stmt.op].role in ("element", "tile state")
    return is_query or isinstance(stmt, Assign | If)


def drained(tracer: Tracer, iterator: Iterator[Any]) -> list[Any]:
    """The items of a generator that a run may stop short of. It is refused unless making them only reads."""
    fix = "pass a list, or write a `for` loop with a `break`"
    if not isinstance(iterator, GeneratorType | map):
        tracer.refuse("any() and all() cannot leave an iterator at a position that depends on the run", fix)
    snapshot = Snapshot([item for item in gc.get_referents(iterator) if callable(item)])
    with tracer.builder.block() as statements:
        items = [*iterator]
    if snapshot.opaque or snapshot.change() is not None or not all(map(_only_reads, walk(tuple(statements)))):
        tracer.refuse("any() or all() may stop at run time, but making its later items has an effect", fix)
    tracer.builder.include(statements)
    return items
