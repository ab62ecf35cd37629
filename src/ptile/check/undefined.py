"""Which elements of a step's results are undefined, given which of its inputs are."""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptile.check.accesses import MemoryAccess, Picks
from ptile.check.byte_maps import Offsets
from ptile.ir.access import Access
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Value, Var, same
from ptile.ir.formulas import Formula
from ptile.ir.indexed_steps import SORT_GROUP, Gather, Indexed, Pack, Scatter, Sort, Verify
from ptile.ir.program import Stmt
from ptile.ir.steps import ExpandedCall, Map, Matmul, Read, Reduce, Step
from ptile.machine import dtypes
from ptile.reference.core import CoreState
from ptile.reference.memory import Place

Mask = NDArray[np.bool_]
_DEFINED: Mask = np.zeros((1, 1), np.bool_)


def control_of(stmt: Stmt) -> Iterator[Var]:
    """The variables that decide what a statement does and where, as opposed to the values that it computes with."""
    if not isinstance(stmt, ExpandedCall):
        return variables_in(stmt)
    return variables_in(tuple((*step.reads, *step.writes) or step for step in stmt.steps))


class DefinedBits(NamedTuple):
    """The elements of an access in its memory's map of defined bits. With `picks`, it is an indexed step's table."""

    core: CoreState
    touch: MemoryAccess
    picks: Picks | None

    def _place(self) -> Place:
        core, access = self.core, self.touch.access
        dtype = dtypes.unsigned(access.dtype.bits) if access.dtype.bits >= 8 else access.dtype
        base = self.touch.origin + core.value(access.base)
        return Place(self.touch.memory.defined, dtype, base, core.line(access.rows), core.line(access.cols))

    def undefined(self) -> Mask:
        place = self._place()
        if self.picks is None:
            bits = place.read()
            return np.asarray(bits.view(f"u{bits.itemsize}") != (1 << place.dtype.bits) - 1)
        mask = self.picks.chosen.copy()
        mask[self.picks.chosen] = (place.memory[_bytes_at(place, self.picks.offsets)] != 0xFF).any(axis=1)
        return mask

    def spoil(self, mask: Mask) -> None:
        """Marks elements, which had just been marked as defined, as undefined."""
        place = self._place()
        if self.picks is None:
            unsigned = np.dtype(f"u{place.dtype.storage.itemsize}").type
            place.write(np.where(mask, unsigned(0), unsigned((1 << place.dtype.bits) - 1)))
        else:
            place.memory[_bytes_at(place, self.picks.offsets[mask[self.picks.chosen]])] = 0


def _bytes_at(place: Place, offsets: Offsets) -> Offsets:
    size = place.dtype.storage.itemsize
    return place.base + offsets[:, None] * size + np.arange(size)


class Undefined:
    """Propagates undefined elements through one step, from its inputs to its results.

    `loads` has the undefined elements of the accesses that have any. `computed` says that values can be trusted.
    """

    def __init__(
        self, core: CoreState, loads: Mapping[Access, Mask], variables: Container[Var], computed: bool
    ) -> None:
        self.core, self.loads, self.variables, self.computed = core, loads, variables, computed

    def results(self, step: Step) -> list[Mask]:
        """A mask for each access that the step writes, or for the variable that it sets.

        The table of an indexed step has its mask, here as in `loads`, by the positions that pick from it.
        """
        if isinstance(step, Read):
            return [self.formula(step.value, (1, 1))]
        extents = [step.shape] if isinstance(step, Indexed) else [access.shape for access in step.writes]
        shapes = list(map(self._shape, extents))
        return [np.broadcast_to(self._result(step, shape), shape) for shape in shapes]

    def in_index(self, step: Step) -> bool:
        if not isinstance(step, Indexed | Verify):
            return False
        indices, shape = step.indices if isinstance(step, Indexed) else (step.index,), self._shape(step.shape)
        return 0 not in shape and any(self.formula(index, shape).any() for index in indices)

    def _shape(self, extent: tuple[Value, Value]) -> tuple[int, int]:
        return max(self.core.value(extent[0]), 0), max(self.core.value(extent[1]), 0)

    def _result(self, step: Step, shape: tuple[int, int]) -> Mask:
        rows, cols = shape
        if isinstance(step, Map):
            return self.formula(step.value, shape)
        if isinstance(step, Reduce):
            length = self.core.value(step.length)
            mask = self.formula(step.value, (rows, length) if step.axis else (length, cols))
            return np.asarray(mask.any(step.axis, keepdims=True))
        if isinstance(step, Matmul):
            depth = self.core.value(step.depth)
            a, b = self.formula(step.a, (rows, depth)), self.formula(step.b, (depth, cols))
            start = _DEFINED if step.start is None else self.formula(step.start, shape)
            return a.any(1, keepdims=True) | b.any(0, keepdims=True) | start
        if isinstance(step, Gather):
            return self.loads.get(step.table, _DEFINED)
        if isinstance(step, Scatter | Pack):
            return self.formula(step.value, shape) | self.loads.get(step.table, _DEFINED)
        if isinstance(step, Sort) and cols:
            mask = np.broadcast_to(self.formula(step.key, shape) | self.formula(step.value, shape), shape)
            groups = np.logical_or.reduceat(mask, np.arange(0, cols, SORT_GROUP), axis=1)
            return groups.repeat(SORT_GROUP, axis=1)[:, :cols]
        # Any element may decide any other. An input with the rows of the output is taken to act row by row.
        result = _DEFINED | (not self.loads)
        for mask in self.loads.values():
            result = result | mask.any(1 if len(mask) == rows else None, keepdims=True)
        return result

    def formula(self, formula: Formula, shape: tuple[int, int]) -> Mask:
        masks: dict[Formula, Mask] = {}
        for node in formula.nodes:
            args = [masks[arg] for arg in node.args]
            if node.op == "load":
                masks[node] = self.loads.get(node.data, _DEFINED)
            elif node.op == "scalar" and any(var in self.variables for var in variables_in(node.data)):
                masks[node] = ~_DEFINED
            elif node.op == "select":
                masks[node] = self._select(node.args[0], shape, *args)
            else:
                masks[node] = _DEFINED if _cancels(node) else _either(args)
        return masks[formula]

    def _select(self, condition: Formula, shape: tuple[int, int], unsure: Mask, a: Mask, b: Mask) -> Mask:
        """Choosing a defined value over an undefined one gives a defined one."""
        if a is b or not ((a | b) & ~unsure).any():
            return _either([unsure, a, b])
        if self.computed or not any(condition.loads()):
            return unsure | np.where(self.core.formula(condition, shape), a, b)
        return unsure | a & b


def _cancels(node: Formula) -> bool:
    """Whether it is `x - x` or `x ^ x` of integers. That is 0 whatever x holds, and kernels clear tiles with it."""
    if node.op not in ("sub", "xor") or node.dtype.is_float:
        return False
    a, b = node.args
    while a.op == b.op and a.op in ("convert", "bitcast") and a.dtype is b.dtype:
        (a,), (b,) = a.args, b.args
    if not (a.op == b.op == "load" and a.dtype is b.dtype and a.data.space == b.data.space):
        return False
    return same(a.data.base, b.data.base) and a.data.same_elements(b.data)


def _either(masks: list[Mask]) -> Mask:
    result = _DEFINED
    for mask in masks:
        if mask is not _DEFINED and mask is not result:
            result = mask if result is _DEFINED else result | mask
    return result
