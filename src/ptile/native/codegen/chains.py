"""The pass `merge`, for products: joins the shallow products that add to one accumulator into a deep one.

A small product takes less time than finding and packing its operands. So each is put off, as a *link* of a *chain*.
The next one extends the chain if it adds to the same sums, and its operands lie as far from the last link's as those
did from the link's before. Otherwise the chain is multiplied out, and a new one begins.

Every sum runs over K in order, so the deep product gives the same bits. Nothing can notice that it runs late: its
operands are never written, a stretch has no other work, and after a fault no one reads the accumulator.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Var, all_of, any_of, apply, negate, same, select
from ptile.ir.formulas import Formula, const, load, scalar
from ptile.ir.program import Assign, Body, If, Stmt, transform
from ptile.ir.steps import ExpandedCall, Map, Matmul
from ptile.native.codegen.forms import StepForm
from ptile.native.tuning.links import adds_in_place, link_depth, most_links, with_depth_axes
from ptile.native.tuning.steps import Hinted, Skipped, with_accesses, with_formulas


def _link(step: Matmul) -> Matmul:
    """What the links of a chain have in common: the product at its full depth, from any start."""
    depth = link_depth(step)
    return replace(with_depth_axes(step, lambda _, axis: replace(axis, count=depth)), depth=depth, start=None)


def chain_key(step: Matmul) -> Hashable:
    """Equal for products that can be links of one chain."""
    link = _link(step)
    return StepForm(link).key, tuple(access.space for access in (link.dst, *link.reads)), known_span(link.dst)


def known_span(sums: Access) -> tuple[int, int] | None:
    """The first byte of an accumulator's tile and the one past it, unless it is placed at run time."""
    return (sums.base, sums.base + sums.tile.nbytes) if sums.tile and isinstance(sums.base, int) else None


class Chain:
    """The variables that describe the waiting product, and the statements that use them.

    `first` has the addresses and run-time values of its first link. For the operands, `last` has the addresses of the
    last link, and `jumps` the bytes from each link to the next.
    """

    def __init__(self, model: Hinted, issue: ExpandedCall) -> None:
        assert isinstance(model.step, Matmul)
        link = _link(model.step)
        operands = StepForm(link).operands
        self.depth, self._extends, self._first = Var("depth"), Var("extends", "bool"), [Var("first") for _ in operands]
        sources = {k: a for k, a in enumerate(operands) if isinstance(a, Access) and a is not link.dst}
        self._loads, self._sizes = [*sources], [access.dtype.bits // 8 for access in sources.values()]
        self._last, self._jumps = ([Var(name) for _ in self._loads] for name in ("last", "jump"))
        self._link_depth, self._most = link_depth(link), link_depth(link) * most_links(link)

        def held(value: Any) -> Any:
            return next((var for var, each in zip(self._first, operands) if same(each, value)), value)

        def held_axis(axis: Axis) -> Axis:
            strides, sizes = (tuple(map(held, values)) for values in (axis.strides, axis.sizes))
            return Axis(held(axis.count), strides, sizes, held(axis.start), axis.usually_dense)

        def deep(access: Access, axis: Axis) -> Axis:
            jump = next(var for k, var in zip(self._loads, self._jumps) if self._first[k] is access.base)
            strides = (*axis.strides, jump // (access.dtype.bits // 8))
            return replace(axis, count=self.depth, strides=strides, sizes=(*axis.sizes, axis.count // prod(axis.sizes)))

        step = with_accesses(link, lambda a: replace(a, base=held(a), rows=held_axis(a.rows), cols=held_axis(a.cols)))
        step = with_formulas(step, lambda node: scalar(held(node.data)) if node.op == "scalar" else node)
        rows, _, cols = link.most
        step = replace(with_depth_axes(step, deep), depth=self.depth, most=(rows, self._most, cols))
        loads = step.reads
        whole = replace(model, step=replace(step, start=load(step.dst)), merges=False, near=True)
        whole = replace(whole, ahead=loads if model.ahead else (), steady=loads if model.steady else ())
        self.finish = If(self.depth > 0, (replace(issue, checks=(), steps=(whole,)),), location=issue.location)

    def add(self, issue: ExpandedCall, step: Matmul) -> Iterator[Stmt]:
        """The statements that take the place of a link."""
        operands = StepForm(_link(step)).operands
        values = [each.base if isinstance(each, Access) else each for each in operands]
        addresses = [values[k] for k in self._loads]
        jumps = [apply("wsub", address, last) for address, last in zip(addresses, self._last)]
        extends = adds_in_place(step) and all_of(
            step.depth > 0,
            self.depth > 0,
            self.depth < self._most,
            self.depth % self._link_depth == 0,
            *(value == self._first[k] for k, value in enumerate(values) if k not in self._loads),
            *(jump % size == 0 for jump, size in zip(jumps, self._sizes)),
            any_of(self.depth == self._link_depth, all_of(*(new == old for new, old in zip(jumps, self._jumps)))),
        )
        kept = [select(extends, new, old) for new, old in zip(jumps, self._jumps)]
        yield Assign(
            (self._extends, self.depth, *self._last, *self._jumps),
            (extends, apply("wadd", self.depth, select(extends, step.depth, 0)), *addresses, *kept),
            location=issue.location,
        )
        start: Formula = const(0, step.dst.dtype) if step.start is None else step.start
        begin = replace(issue, checks=(), steps=() if adds_in_place(step) else (Map(step.dst, start),))
        note = Assign((self.depth, *self._first), (step.depth, *values), location=issue.location)
        yield If(negate(self._extends), (self.finish, begin, note), location=issue.location)


def chained(stretch: Body) -> Body:
    """A stretch of products, with each as a link of its chain."""
    chains: dict[Hashable, Chain] = {}

    def linked(stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, ExpandedCall) or not any(isinstance(step, Hinted) for step in stmt.steps):
            yield stmt
            return
        yield replace(stmt, steps=())
        for step in stmt.steps:
            if isinstance(step, Hinted) and isinstance(step.step, Matmul):
                if (key := chain_key(step.step)) not in chains:
                    chains[key] = Chain(step, stmt)
                yield replace(stmt, checks=(), steps=(Skipped(step.step),))  # an error in its scalars is the call's
                yield from chains[key].add(stmt, step.step)
            else:
                yield replace(stmt, checks=(), steps=(step,))

    body = transform(stretch, linked)
    depths = tuple(chain.depth for chain in chains.values())
    return Assign(depths, (0,) * len(depths), location=stretch[0].location), *body, *(c.finish for c in chains.values())
