"""Transposes a program of column-major arrays, so that plans need know only of row-major ones.

The same elements get the same values. Its tiles become column-major, but a plan gives tiles a layout of its own.
"""

from dataclasses import fields, replace

from ptile.ir.access import Access
from ptile.ir.analysis import steps_in
from ptile.ir.expr import Expr, same
from ptile.ir.formulas import COL, ROW
from ptile.ir.program import Program, edited
from ptile.ir.steps import ExpandedCall, Map, Reduce, Step
from ptile.ir.tensor import ArrayParam
from ptile.native.tuning.steps import Expect, Hinted, repeats, with_accesses, with_formulas


class TransposedReduce(Reduce):
    """A `Reduce` that folds in the order of the other axis. No routine does it until it is transposed back."""


def transposed(step: Map | Reduce) -> Map | Reduce:
    step = with_formulas(step, lambda node: {"row": COL, "col": ROW}.get(node.op, node))
    step = with_accesses(step, lambda access: access.T)
    if isinstance(step, Map):
        return step
    kind = Reduce if isinstance(step, TransposedReduce) else TransposedReduce
    return kind(**{field.name: getattr(step, field.name) for field in fields(step)} | {"axis": 1 - step.axis})


def _is_line(access: Access) -> bool:
    return any(repeats(axis) or same(axis.count, 1) for axis in (access.rows, access.cols))


def row_major(program: Program) -> Program:
    """Transposed, if the columns of its arrays are contiguous and their rows are not."""
    work = [step.step for step in steps_in(program) if isinstance(step, Hinted)]
    accesses = (access for step in work for access in (*step.reads, *step.writes))
    matrices = (access for access in accesses if isinstance(access.space, ArrayParam) and not _is_line(access))
    if not any(same(a.rows.strides, (1,)) and not same(a.cols.strides, (1,)) for a in matrices):
        return program

    def change(call: ExpandedCall) -> ExpandedCall:
        steps: list[Step] = []

        def dense(access: Access) -> Access:
            """An array of one column has had the stride of its rows left open, which is most often 1."""
            stride, is_row = access.cols.strides[0], _is_line(access) and not same(access.cols.count, 1)
            if not (is_row and isinstance(stride, Expr)):
                return access
            steps.append(Expect(stride == 1, call.call))
            return replace(access, cols=replace(access.cols, strides=(1, *access.cols.strides[1:])))

        for step in call.steps:
            if isinstance(step, Hinted) and isinstance(step.step, Map | Reduce):
                step = replace(step, step=with_accesses(transposed(step.step), dense), ahead=())
            steps.append(step)
        return replace(call, steps=tuple(steps))

    return edited(program, ExpandedCall, change)
