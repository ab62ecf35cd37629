"""The calls of maps and reductions, as records of 64-bit words.

A record starts with the number of the call's form, its block, and its rows and columns. Then come the address of each
operand, the distance between the rows of each, and the scalars of its formula. The destination is the last operand.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ptile.ir.access import Access
from ptile.ir.expr import Value, Var, same
from ptile.ir.steps import Map, Reduce
from ptile.ir.tensor import ArrayParam
from ptile.native.tuning.steps import repeats

FORM, BLOCK, SHAPE = 0, 1, 2
AHEAD = BLOCK  # a plan has no blocks. Its word there says how many bytes further on a call is to prefetch
WORD = 8  # bytes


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
            if isinstance(step, Reduce) and step.axis == axis:
                return False
            if any(node.op == ("row", "col")[axis] for node in step.value.nodes):
                return False
            for _, access in self.placed(step):
                moves = varying_axes(step, access, axis)
                is_steady = isinstance(access.space, ArrayParam) and access.space not in self.written
                if not (moves[axis] or is_steady) or (moves[1] and not same(access.cols.strides, (1,))):
                    return False
        return True


def shape_of(step: Map | Reduce) -> tuple[Value, Value]:
    """The rows and columns that a step reads."""
    rows, cols = step.dst.shape
    return (rows, cols) if isinstance(step, Map) else (rows, step.length) if step.axis else (step.length, cols)


def varying_axes(step: Map | Reduce, access: Access, lane_axis: int) -> tuple[bool, ...]:
    """Whether an operand has several rows, and several columns, once its call has several lanes."""
    is_folded = isinstance(step, Reduce) and access is step.dst
    return tuple(
        not repeats(axis) and (k == lane_axis or not (is_folded or same(count, 1)))
        for k, (axis, count) in enumerate(zip((access.rows, access.cols), shape_of(step)))
    )


def is_recordable(step: Map | Reduce) -> bool:
    """Whether an address and a pitch say where each operand lies, and it writes no element twice."""
    operands, written = (*step.reads, step.dst), (step.dst.rows, step.dst.cols)
    return (
        all(access.dtype.bits >= 8 for access in operands)
        and all(not axis.sizes and same(axis.start, 0) for access in operands for axis in (access.rows, access.cols))
        and all(isinstance(a.space, ArrayParam) or isinstance(a.rows.strides[0], int) for a in operands)
        and all(same(axis.count, 1) or not repeats(axis) for axis in written)
    )
