"""The calls of maps and reductions, as records of 64-bit words.

A record starts with the number of the call's form, its block, and its rows and columns. Then come the address of each
operand, the distance between the rows of each, and the scalars of its formula. The destination is the last operand.

Only the search for strands needs the block, so other stages put that word to uses of their own.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.ir.access import Access
from ptile.ir.expr import Op, Value, Var, apply, same
from ptile.ir.program import Assign, Body
from ptile.ir.steps import ExpandedCall, Map, Reduce
from ptile.ir.tensor import ArrayParam
from ptile.native.tuning.steps import Log, repeats

Words = NDArray[np.int64]
FORM, BLOCK, SHAPE = 0, 1, 2
AHEAD = BLOCK  # in a sliced plan, how many bytes further on the call is to prefetch
HEIGHT = BLOCK  # in a plan without lanes, how many rows a turned call takes from each of the kernel's calls at a time
NEXT = BLOCK  # in a survey that joins calls, the address of the record that was touched after this one
WORD = 8  # bytes
LOG, CURSOR = Var("log"), Var("cursor")  # in a survey, the addresses of its first record and of its next
BLANKS = 2  # records that a log starts with. They are the end and the head of the list that `NEXT` makes


class CallForm(NamedTuple):
    """The steps that differ only in the words of their records. `step` is one of them, with `scalars` in its formulas
    for the words that vary, and `streams` is its hint of that name.
    """

    step: Map | Reduce
    scalars: tuple[Var, ...]
    streams: Value


class RecordLayout:
    """Where the words of a record lie, with room for the longest of these forms. The first form has the number 1."""

    def __init__(self, forms: Sequence[CallForm]) -> None:
        self.forms = forms
        self.operands = 1 + max(len(form.step.reads) for form in forms)
        self.bases = slice(SHAPE + 2, SHAPE + 2 + self.operands)
        self.pitches = slice(self.bases.stop, self.bases.stop + self.operands)
        self.words = self.pitches.stop + max(len(form.scalars) for form in forms)
        self.spaces = list(dict.fromkeys(access.space for form in forms for _, access in self.placed(form.step)))
        self.written: set[Hashable] = {form.step.dst.space for form in forms}

    def placed(self, step: Map | Reduce) -> Iterator[tuple[int, Access]]:
        """The operands of a step, each with its position in the record."""
        yield from enumerate(step.reads)
        yield self.operands - 1, step.dst

    def has_lanes(self, axis: int) -> bool:
        """Whether every step works on each position along that axis by itself, and so do the steps that follow it."""
        for step, _, _ in self.forms:
            if not works_by(step, axis):
                return False
            for _, access in self.placed(step):
                moves, in_array = varying_axes(step, access, axis), isinstance(access.space, ArrayParam)
                if not (moves[axis] or (in_array and access.space not in self.written)):
                    return False
                keeps_layout = in_array or not axis  # lanes along the columns get tiles of another
                if (axis and period_of(access)) or (moves[1] and keeps_layout and not same(access.cols.strides[0], 1)):
                    return False
        return True


def plus(start: Value, *factors: Value) -> Value:
    """`start` and a product. The survey has tested for overflow, so this does not."""
    if any(same(factor, 0) for factor in factors):
        return start
    return apply("wadd", start, reduce(partial(apply, "wmul"), factors))


def word(address: Value, position: int) -> Value:
    """One of the words of the record at an address."""
    return Op("word", (plus(address, WORD * position),), "int")


def storing(model: ExpandedCall, address: Value, position: int, *values: Value) -> Body:
    """Statements that set words of the record at an address."""
    at = Var("at")
    return Assign((at,), (plus(address, WORD * position),), location=None), replace(
        model, checks=(), steps=(Log(at, values),)
    )


def works_by(step: Map | Reduce, axis: int) -> bool:
    """Whether a step works on each position along that axis by itself, and alike on all."""
    is_folded = isinstance(step, Reduce) and step.axis == axis
    return not is_folded and all(node.op != ("row", "col")[axis] for node in step.value.nodes)


def period_of(access: Access) -> int:
    """The columns after which an operand starts again, as the block of a row does in a broadcast. Otherwise 0."""
    cols = access.cols
    is_block = len(cols.sizes) == 1 and same(cols.strides, (1, 0)) and not isinstance(access.space, ArrayParam)
    return cols.sizes[0] if is_block and isinstance(cols.sizes[0], int) else 0


def shape_of(step: Map | Reduce) -> tuple[Value, Value]:
    """The rows and columns that a step reads."""
    rows, cols = step.dst.shape
    return (rows, cols) if isinstance(step, Map) else (rows, step.length) if step.axis else (step.length, cols)


def varying_axes(step: Map | Reduce, access: Access, lane_axis: int | None) -> tuple[bool, ...]:
    """Whether an operand has several rows, and several columns, once its call has several lanes."""
    folded = step.axis if isinstance(step, Reduce) and access is step.dst else None
    return tuple(
        not repeats(axis) and (k == lane_axis or not (k == folded or same(count, 1)))
        for k, (axis, count) in enumerate(zip((access.rows, access.cols), shape_of(step)))
    )


def is_recordable(step: Map | Reduce) -> bool:
    """Whether an address and a pitch say where each operand lies, and it writes no element twice."""

    def is_plain(access: Access) -> bool:
        rows, cols = access.rows, access.cols
        if access.dtype.bits < 8 or rows.sizes or (cols.sizes and not period_of(access)):
            return False
        if not isinstance(access.space, ArrayParam):
            is_known = all(isinstance(axis.strides[0], int) for axis in (rows, cols))
        else:
            is_known = same(cols.strides, (1,)) or not varying_axes(step, access, None)[1]
        return is_known and same((rows.start, cols.start), (0, 0))

    written = step.dst.rows, step.dst.cols
    is_once = all(not axis.sizes and (same(axis.count, 1) or not repeats(axis)) for axis in written)
    return is_once and all(map(is_plain, (*step.reads, step.dst)))
