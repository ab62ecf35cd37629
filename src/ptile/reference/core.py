"""One core's variables and memory, and how each step acts on them."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from typing import Any

import numpy as np

from ptile.errors import PtileError
from ptile.ir import steps
from ptile.ir.access import Access, Axis
from ptile.ir.arrays import Array, HostArray
from ptile.ir.expr import Var, evaluated
from ptile.ir.formulas import Formula
from ptile.ir.scalars import Overflow
from ptile.ir.steps import REDUCE_LANES, ExpandedCall, Step
from ptile.ir.tensor import ArrayParam
from ptile.reference import indexed_steps, ranks
from ptile.reference.formulas import evaluate
from ptile.reference.memory import ConcreteAxis, Place
from ptile.runtime.buffers import Buffers


class CoreState:
    """The variables, buffers and arguments of one core. It evaluates scalars and carries out steps."""

    def __init__(
        self, variables: MutableMapping[Var, Any], buffers: Buffers, arrays: Mapping[ArrayParam, HostArray]
    ) -> None:
        self.variables, self.buffers, self.arrays = variables, buffers, arrays
        self.value = partial(evaluated, variables.get)

    def line(self, axis: Axis) -> ConcreteAxis:
        value = self.value
        return ConcreteAxis(
            value(axis.count), tuple(map(value, axis.strides)), tuple(map(value, axis.sizes)), value(axis.start)
        )

    def place(self, access: Access) -> Place:
        base = self.value(access.base)
        if isinstance(access.space, ArrayParam):
            array = self.arrays[access.space]
            memory, base = array.bytes, base - array.span[0]
        else:
            memory = self.buffers[access.space]
        return Place(memory, access.dtype, base, self.line(access.rows), self.line(access.cols))

    def check(self, issue: ExpandedCall) -> None:
        try:
            for check in issue.checks:
                if not self.value(check.condition):
                    raise check.error(tuple(v if isinstance(v, str) else self.value(v) for v in check.values))
        except Overflow as overflow:
            raise overflow.of_address() from None

    def execute(self, step: Step) -> None:
        if (action := _ACTIONS.get(type(step))) is not None:
            with np.errstate(all="ignore"):
                action(self, step)

    def formula(self, formula: Formula, shape: tuple[int, int], **given: Array) -> Array:
        """The value of a formula over a rectangle.

        `given` has the leaves that a step supplies, by name.
        """

        def leaf(node: Formula) -> Array:
            if node.op == "load":
                return self.place(node.data).read()
            if node.op == "scalar":
                return np.array([[self.value(node.data)]], node.dtype.storage)
            if node.op in ("row", "col"):
                index = np.arange(shape[node.op == "col"], dtype=node.dtype.storage)
                return index[None] if node.op == "col" else index[:, None]
            return given[node.op]

        return evaluate(formula, leaf)


def _map(core: CoreState, step: steps.Map) -> None:
    dst = core.place(step.dst)
    if 0 in dst.shape:
        return
    if not (step.atomic and dst.overlaps_itself()):
        dst.write(core.formula(step.value, dst.shape))
        return
    # Rows of an atomic add may land on each other, as with a row stride of 0, and each must count.
    for row in range(dst.shape[0]):
        dst.row(row).write(np.broadcast_to(core.formula(step.value, dst.shape), dst.shape)[row : row + 1])


def _reduce(core: CoreState, step: steps.Reduce) -> None:
    dst, length, dtype = core.place(step.dst), core.value(step.length), step.value.dtype
    if 0 in dst.shape:
        return
    shape = (dst.shape[0], length) if step.axis else (length, dst.shape[1])
    values = np.broadcast_to(core.formula(step.value, shape), shape)
    folding = steps.FOLDS[step.fold](Formula("a", dtype), Formula("b", dtype))
    neutral = evaluate(steps.neutral(step.fold, dtype), NotImplemented)

    def fold(a: Array, b: Array) -> Array:
        return core.formula(folding, shape, a=a, b=b)

    if step.axis:
        padded = np.full((shape[0], -(-length // REDUCE_LANES) * REDUCE_LANES), neutral[0, 0])
        padded[:, :length] = values
        values = padded.reshape(shape[0], -1, REDUCE_LANES).swapaxes(0, 1)
    total = neutral
    for part in values:
        total = fold(total, part)
    while step.axis and total.shape[1] > 1:
        total = fold(total[:, 0::2], total[:, 1::2])
    dst.write(core.formula(step.result, dst.shape, total=total))


def _matmul(core: CoreState, step: steps.Matmul) -> None:
    dst, depth = core.place(step.dst), core.value(step.depth)
    rows, cols = dst.shape
    if not rows or not cols:
        return
    a, b = core.formula(step.a, (rows, depth)), core.formula(step.b, (depth, cols))
    if a.dtype.kind == "i" and float(np.abs(a).max(initial=0)) * float(np.abs(b).max(initial=0)) * depth < 2**53:
        product = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(a.dtype)  # exact, and fast
    else:
        product = a @ b
    dst.write(product if step.start is None else core.formula(step.start, dst.shape) + product)


def _read(core: CoreState, step: steps.Read) -> None:
    core.variables[step.target] = core.formula(step.value, (1, 1)).item()


def _host(core: CoreState, step: steps.Host) -> None:
    inputs = [core.place(access).read().copy() for access in step.inputs]
    results = step.function(*inputs, *map(core.value, step.scalars))
    for access, result in zip(step.outputs, results or (), strict=True):
        core.place(access).write(np.asarray(result, access.dtype.storage))


def _avoid_gaps(core: CoreState, step: steps.AvoidGaps) -> None:
    source = step.area.space
    assert isinstance(source, ArrayParam)
    array = core.arrays[source]
    if array.dense or 0 in (place := core.place(step.area)).shape:
        return
    first = core.value(step.area.base) + place.offsets() * place.dtype.bits // 8
    touched = first[..., None] + np.arange(max(place.dtype.bits // 8, 1))
    if not (owned := array.owns(touched)).all():
        message = f"the view reaches byte {touched[~owned][0]} of `{source.name}`, which lies between its elements"
        fix = f"follow the array's own strides {array.strides}, or pass a contiguous array"
        raise PtileError("out-of-bounds", message, fix)


def _avoid_overlap(core: CoreState, step: steps.AvoidOverlap) -> None:
    place = core.place(step.area)
    if 0 in place.shape or not place.overlaps_itself():
        return
    offsets = (place.row(0) if step.by_row else place).offsets()
    if lost := offsets.size - np.unique(offsets).size:
        assert isinstance(step.area.space, ArrayParam)
        message = f"the view of `{step.area.space.name}` overlaps itself, so this store would lose {lost} elements"
        raise PtileError("operand", message, "give the view strides that keep its elements apart")


_ACTIONS: dict[type[Step], Callable[[CoreState, Any], object]] = {
    steps.Map: _map,
    steps.Reduce: _reduce,
    steps.Matmul: _matmul,
    steps.Read: _read,
    steps.Host: _host,
    steps.AvoidGaps: _avoid_gaps,
    steps.AvoidOverlap: _avoid_overlap,
    steps.Reach: lambda core, step: core.buffers.reach(step.space, core.value(step.end)),
    **indexed_steps.ACTIONS,
    **ranks.ACTIONS,
}
