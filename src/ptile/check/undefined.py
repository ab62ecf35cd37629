"""Which elements of a step's results are undefined, given which of its inputs are."""

from collections.abc import Container, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ptile.ir.access import Access
from ptile.ir.analysis import variables_in
from ptile.ir.expr import Var
from ptile.ir.lanes import Lane
from ptile.ir.program import Stmt
from ptile.ir.steps import Issue, Map, Matmul, Read, Reduce, Step
from ptile.reference.core import CoreState

Mask = NDArray[np.bool_]
_DEFINED: Mask = np.zeros((1, 1), np.bool_)


def control_of(stmt: Stmt) -> Iterator[Var]:
    """The variables that decide what a statement does and where, as opposed to the values that it computes with."""
    if not isinstance(stmt, Issue):
        return variables_in(stmt)
    return variables_in(tuple((*step.reads, *step.writes) or step for step in stmt.steps))


class Undefined:
    """`loads` has the undefined elements of the accesses that have any. `computed` says that values can be trusted."""

    def __init__(
        self, core: CoreState, loads: Mapping[Access, Mask], variables: Container[Var], computed: bool
    ) -> None:
        self.core, self.loads, self.variables, self.computed = core, loads, variables, computed

    def results(self, step: Step) -> list[Mask]:
        """A mask for each access that the step writes, or for the variable that it sets."""
        if isinstance(step, Read):
            return [self.formula(step.value, (1, 1))]
        shapes = [self._shape(access) for access in step.writes]
        return [np.broadcast_to(self._result(step, shape), shape) for shape in shapes]

    def _shape(self, access: Access) -> tuple[int, int]:
        return max(self.core.value(access.rows.count), 0), max(self.core.value(access.cols.count), 0)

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
        # Nothing is known of what the step computes. An input with the rows of the output is taken to act row by row.
        result = _DEFINED | (not self.loads)
        for mask in self.loads.values():
            result = result | mask.any(1 if len(mask) == rows else None, keepdims=True)
        return result

    def formula(self, formula: Lane, shape: tuple[int, int]) -> Mask:
        masks: dict[Lane, Mask] = {}
        for node in formula.nodes:
            args = [masks[arg] for arg in node.args]
            if node.op == "load":
                masks[node] = self.loads.get(node.data, _DEFINED)
            elif node.op == "scalar" and any(var in self.variables for var in variables_in(node.data)):
                masks[node] = ~_DEFINED
            elif node.op == "select":
                masks[node] = self._select(node.args[0], shape, *args)
            else:
                masks[node] = _either(args)
        return masks[formula]

    def _select(self, condition: Lane, shape: tuple[int, int], unsure: Mask, a: Mask, b: Mask) -> Mask:
        """Choosing a defined value over an undefined one gives a defined one."""
        if a is b or not ((a | b) & ~unsure).any():
            return _either([unsure, a, b])
        if self.computed or not any(condition.loads()):
            with np.errstate(all="ignore"):
                return unsure | np.where(self.core.formula(condition, shape), a, b)
        return unsure | a & b


def _either(masks: list[Mask]) -> Mask:
    result = _DEFINED
    for mask in masks:
        if mask is not _DEFINED and mask is not result:
            result = mask if result is _DEFINED else result | mask
    return result
