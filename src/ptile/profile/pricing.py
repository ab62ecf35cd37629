"""The cost of one step, from the figures in the instruction table."""

from collections.abc import Callable
from typing import NamedTuple

from ptile.ir.access import Access
from ptile.ir.expr import Value, same
from ptile.ir.indexed_steps import Indexed
from ptile.ir.steps import ExpandedCall, Matmul, Reduce, Step
from ptile.ir.tensor import ArrayParam
from ptile.isa import costs
from ptile.isa.declare.table import TABLE
from ptile.machine.enums import Pipe, TileType
from ptile.machine.targets import REPEAT, SECOND_VEC, Target

Price = tuple[float, float, float]  # head, busy and tail


class Pricing(NamedTuple):
    """The price of a step as a function of its sizes. `price` takes the values of the `sizes`."""

    sizes: tuple[Value, ...]
    price: Callable[..., Price]


def pricer(issue: ExpandedCall, step: Step, target: Target) -> Pricing:
    """Settles what is fixed about a step's price."""
    if isinstance(step, Matmul):
        sizes, dtype = (step.dst.rows.count, step.depth, step.dst.cols.count), step.reads[0].dtype
        return Pricing(sizes, lambda m, k, n: (0, costs.product(m, k, n, dtype), 0))
    accesses = (*step.writes, *step.reads)
    on_chip = [access for access in accesses if not isinstance(access.space, ArrayParam)]
    area = step.reads[0] if isinstance(step, Reduce) else (on_chip or accesses)[0]
    shape = step.shape if isinstance(step, Indexed) else area.shape
    if issue.pipe == Pipe.V and len(on_chip) == len(accesses):
        return Pricing(shape, _vector(issue, step, area, target))
    if issue.pipe == Pipe.S:
        return Pricing(shape, lambda rows, cols: (0, max(rows, 0) * max(cols, 0), 0))
    if not step.reads and any(other.reads for other in issue.steps):  # a load pads as it goes
        return Pricing((), lambda: (0, 0, 0))
    sources = [_name(access) for access in step.reads if access.space != TileType.Scaling]
    destination = _name(step.writes[0]) if step.writes else ""
    source = costs.GM if costs.GM in sources and destination != costs.GM else next(reversed(sources), "")
    bits = (step.writes or accesses)[0].dtype.bits

    def move(rows: int, cols: int) -> Price:
        size = max(rows, 0) * max(cols, 0) * bits // 8
        return (0, *costs.transfer(source, destination, size)) if size else (0, 0, 0)

    return Pricing(shape, move)


def _name(access: Access) -> str:
    return costs.GM if isinstance(access.space, ArrayParam) else "Vec" if access.space == SECOND_VEC else access.space


def _vector(issue: ExpandedCall, step: Step, area: Access, target: Target) -> Callable[[int, int], Price]:
    in_place = any(same(read.base, write.base) for read in step.reads for write in step.writes)
    cost = (TABLE[issue.call.op].cost or costs.UNCALIBRATED).variant(area.dtype, in_place)
    bits = max(access.dtype.bits for access in (area, *step.reads))
    pitch = area.tile.spec.cols if area.tile else None

    def price(rows: int, cols: int) -> Price:
        if rows <= 0 or cols <= 0:
            return 0, 0, 0
        row_bytes = -(-cols * bits // 8)
        merged = cols == pitch and not (cost.row_by_row and row_bytes < REPEAT and target.name != "a5")
        repeats = -(-rows * row_bytes // REPEAT) if merged else rows * -(-row_bytes // REPEAT)
        if target.name == "a5":
            return 0, costs.A5_START + repeats * (cost.a5 or cost.slope), 0
        return cost.head, repeats * cost.slope + rows * cost.per_row, cost.tail

    return price
