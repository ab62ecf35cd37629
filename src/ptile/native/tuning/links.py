"""Which products can be links of a chain, as `codegen/chains.py` joins them."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from ptile.ir.access import Access, Axis
from ptile.ir.expr import same
from ptile.ir.formulas import Formula, load
from ptile.ir.steps import Matmul
from ptile.machine.dtypes import f64
from ptile.native.tuning.assumptions import Sharing
from ptile.native.tuning.flow import FlowEvent
from ptile.native.tuning.steps import identical

_DEEPEST = 1024  # of a chain
_LARGEST_OPERAND = 16 << 10  # elements. Two of them, and the next two, fit the second cache
_FEWEST_LINKS = 4  # that a chain has room for. A larger product is quick enough by itself


def link_depth(step: Matmul) -> int:
    """That of every link but the last."""
    return max(step.depth, 1) if isinstance(step.depth, int) else step.most[1]


def most_links(step: Matmul) -> int:
    rows, _, cols = step.most
    return min(_DEEPEST, _LARGEST_OPERAND // max(rows, cols)) // link_depth(step)


def adds_in_place(step: Matmul) -> bool:
    return step.start is not None and step.start.op == "load" and identical(step.start.data, step.dst)


def with_depth_axes(step: Matmul, function: Callable[[Access, Axis], Axis]) -> Matmul:
    """The product with `function` of each load in its factors, and of that load's axis along K, as the new axis."""

    def left(node: Formula) -> Formula:
        return load(replace(node.data, cols=function(node.data, node.data.cols))) if node.op == "load" else node

    def right(node: Formula) -> Formula:
        return load(replace(node.data, rows=function(node.data, node.data.rows))) if node.op == "load" else node

    return replace(step, a=step.a.rewritten(left), b=step.b.rewritten(right))


def can_link(event: FlowEvent, sharing: Sharing) -> bool:
    """Whether a product may wait, and its factors can be extended along K. Floats that are equal may differ in sign."""
    step = event.step
    assert isinstance(step, Matmul)
    nodes = (*step.a.nodes, *step.b.nodes)
    if any(node.op in ("row", "col") or (node.op, node.dtype) == ("scalar", f64) for node in nodes):
        return False
    if not all(sharing.is_steady(node.data) and node.dtype.bits >= 8 for node in nodes if node.op == "load"):
        return False
    for axis in (*(a.cols for a in step.a.loads()), *(b.rows for b in step.b.loads())):
        if not same((axis.start, link_depth(step) % prod(axis.sizes)), (0, 0)):
            return False
    starts_apart = step.start is None or all(access.space != step.dst.space for access in step.start.loads())
    is_private = all(map(sharing.is_private, event.writes))
    return most_links(step) >= _FEWEST_LINKS and is_private and (starts_apart or adds_in_place(step))
