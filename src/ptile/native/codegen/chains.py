"""The pass `merge`, for products: joins the shallow products that add to one accumulator into a deep one.

A small product takes less time than finding and packing its operands. So each is put off, as a *link* of a *chain*.
The next one extends the chain if it adds to the same sums, and its operands lie as far from the last link's as those
did from the link's before. Otherwise the chain is multiplied out, and a new one begins.

Every sum runs over K in order, so the deep product gives the same bits. Nothing can notice that it runs late: its
operands are never written, it is finished before any other work, and after a fault no one reads the accumulator.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby, pairwise
from math import prod
from typing import Any, TypeGuard

from ptile.ir.access import Access, Axis
from ptile.ir.analysis import assignments, steps_in, variables_in
from ptile.ir.expr import Expr, Op, Value, Var, all_of, any_of, apply, negate, same, select
from ptile.ir.formulas import load, scalar
from ptile.ir.program import Assign, Body, For, If, Stmt, While, bodies, transform, walk
from ptile.ir.steps import ExpandedCall, Map, Matmul, Step
from ptile.native.codegen.forms import StepForm
from ptile.native.codegen.matmul import JoinedMatmul
from ptile.native.codegen.row_merge import most_steps
from ptile.native.tuning.flow import INERT, assigned_in
from ptile.native.tuning.links import adds_in_place, link_depth, most_links, with_depth_axes
from ptile.native.tuning.steps import Hinted, Idle, Skipped, with_accesses, with_formulas

_MOST_CHAINS, _MOST_BREAKS = 16, 6  # in a stretch. At each call with other work, the code finishes every chain


def _assigning(values: Mapping[Var, Value]) -> Assign:
    return Assign(tuple(values), tuple(values.values()), location=None)


def _bytes(access: Access) -> int:
    return access.dtype.bits // 8


def _link(step: Matmul) -> Matmul:
    """What the links of a chain have in common: the product at its full depth, from any start."""
    depth = link_depth(step)
    return replace(with_depth_axes(step, lambda _, axis: replace(axis, count=depth)), depth=depth, start=None)


def _options(value: Value) -> list[Value]:
    """What a value is chosen from."""
    if isinstance(value, Op) and value.name in ("select", "pick"):
        return [option for arg in value.args[1:] for option in _options(arg)]
    return [value]


def _cases_of(step: Matmul) -> Iterator[Matmul]:
    """The product with each accumulator that it may choose from a list. They may take turns, so each needs a chain."""
    options = _options(step.dst.base)
    for base in dict.fromkeys(options) if all(isinstance(each, int) for each in options) else [step.dst.base]:
        dst = replace(step.dst, base=base)
        yield replace(step, dst=dst, start=load(dst) if adds_in_place(step) else step.start)


def _chain_key(step: Matmul) -> Hashable:
    """Equal for products that can be links of one chain."""
    link = _link(step)
    return StepForm(link).key, tuple(access.space for access in (link.dst, *link.reads)), _known_span(link.dst)


def _known_span(sums: Access) -> tuple[int, int] | None:
    """The first byte of an accumulator's tile and the one past it, unless it is placed at run time."""
    return (sums.base, sums.base + sums.tile.nbytes) if sums.tile and isinstance(sums.base, int) else None


class ProductChain:
    """The variables that describe the waiting product, and the statements that use them.

    `first` has the addresses and run-time values of its first link, and there is `room` for so many more. For each
    load, `jumps` has the bytes from one link to the next, and `expected` the address in the next link. A chain begins
    with the jumps of the one before it, and may learn others at its second link.
    """

    def __init__(self, model: Matmul, hints: Hinted, issue: ExpandedCall) -> None:
        self._link = link = _link(model)
        self._operands = StepForm(link).operands
        self._depth, self._room, self._first = Var("depth"), Var("room"), [Var("first") for _ in self._operands]
        self._accumulates = Var("accumulates", "bool")
        self._loads = {k: a for k, a in enumerate(self._operands) if isinstance(a, Access) and a is not link.dst}
        self._jumps, self._expected = ({k: Var(name) for k in self._loads} for name in ("jump", "expected"))
        self.clear = _assigning({self._depth: 0, self._room: 0, self._accumulates: True})
        step = self._deep_product()
        ahead, steady = (step.reads if wanted else () for wanted in (hints.ahead, hints.steady))
        call = replace(issue, checks=(), steps=(Hinted(step, ahead, near=True, steady=steady, thin=hints.thin),))
        self.finish = If(any_of(self._depth > 0, negate(self._accumulates)), (call,), location=None)

    def _deep_product(self) -> Matmul:
        """The waiting product. The jump is one more level of each load's axis along K."""

        def held(value: Any) -> Any:
            return next((var for var, each in zip(self._first, self._operands) if same(each, value)), value)

        def held_axis(axis: Axis) -> Axis:
            strides, sizes = (tuple(map(held, values)) for values in (axis.strides, axis.sizes))
            return Axis(held(axis.count), strides, sizes, held(axis.start), axis.usually_dense)

        def deep(access: Access, axis: Axis) -> Axis:
            jump = next(var for k, var in self._jumps.items() if self._first[k] is access.base)
            strides, sizes = (*axis.strides, jump // _bytes(access)), (*axis.sizes, axis.count // prod(axis.sizes))
            return replace(axis, count=self._depth, strides=strides, sizes=sizes)

        link, (rows, _, cols) = self._link, self._link.most
        step = with_accesses(link, lambda a: replace(a, base=held(a), rows=held_axis(a.rows), cols=held_axis(a.cols)))
        step = with_formulas(step, lambda node: scalar(held(node.data)) if node.op == "scalar" else node)
        most = rows, link_depth(link) * most_links(link), cols
        step = with_depth_axes(step, deep)
        return JoinedMatmul(step.dst, step.a, step.b, self._depth, most, load(step.dst), self._accumulates)

    def add(self, issue: ExpandedCall, step: Matmul) -> Body:
        """The statements that take the place of a link."""
        values = [each.base if isinstance(each, Access) else each for each in StepForm(_link(step)).operands]
        all_room = most_links(self._link) - 1

        def note(depth: Value, room: Value) -> Assign:
            expected = {var: apply("wadd", values[k], self._jumps[k]) for k, var in self._expected.items()}
            return _assigning(
                {self._depth: depth, self._room: select(step.depth == self._link.depth, room, 0), **expected}
            )

        first = _assigning({self._accumulates: step.start is not None, **dict(zip(self._first, values))})
        begin = self.finish, first, note(step.depth, all_room)
        if not adds_in_place(step):
            return *begin, replace(issue, checks=(), steps=() if step.start is None else (Map(step.dst, step.start),))
        others = [k for k, value in enumerate(values) if k not in self._loads and isinstance(value, Expr)]
        is_alike = all_of(*(values[k] == self._first[k] for k in others))
        is_expected = all_of(self._room > 0, is_alike, *(values[k] == var for k, var in self._expected.items()))
        jumps = {k: apply("wsub", values[k], self._first[k]) for k in self._loads}
        is_second = all_of(
            self._room == all_room, is_alike, *(jumps[k] % _bytes(a) == 0 for k, a in self._loads.items())
        )
        learn = _assigning({var: jumps[k] for k, var in self._jumps.items()})
        extend = note(apply("wadd", self._depth, step.depth), apply("wsub", self._room, 1))
        return (If(is_expected, (extend,), (If(is_second, (learn, extend), begin, location=None),), location=None),)


def _links(stmt: Stmt) -> list[Matmul]:
    return [step.step for step in steps_in((stmt,)) if _is_link(step)]


def _is_link(step: Step) -> TypeGuard[Any]:
    return isinstance(step, Hinted) and step.merges and isinstance(step.step, Matmul)


def has_links(body: Body) -> bool:
    return any(map(_is_link, steps_in(body)))


def _is_other_work(step: Step) -> bool:
    return not (_is_link(step) or isinstance(step, (Idle, *INERT)))


def _breaks(body: Body) -> int:
    """How often other work than links is sure to come: 0 if a branch may skip it, as it would a bias or a last store,
    1 if once, and 2 if in every trip of some loop.
    """
    most = 0
    for stmt in body:
        inner = [*map(_breaks, bodies(stmt))]
        if isinstance(stmt, ExpandedCall):
            most = max(most, any(map(_is_other_work, stmt.steps)))
        elif any(inner):
            most = max(most, min(inner) if isinstance(stmt, If) and 2 not in inner else 2)
    return most


def _is_stretch(run: Body) -> bool:
    """Whether it may have several links, and the accumulators of different chains lie apart in one buffer."""
    if most_steps(run, _links) < 2 or sum(map(_is_other_work, steps_in(run))) > _MOST_BREAKS:
        return False
    sums = {_chain_key(case): case.dst for stmt in run for link in _links(stmt) for case in _cases_of(link)}.values()
    if not set(assigned_in(run)).isdisjoint(variables_in(tuple(access.base for access in sums))):
        return False  # an accumulator that moves may end its chain at every link, which is slower than having none
    spans = sorted(filter(None, map(_known_span, sums)))
    are_apart = len({a.space for a in sums}) == 1 and all(end <= start for (_, end), (start, _) in pairwise(spans))
    return len(sums) == 1 or (are_apart and len(spans) == len(sums) <= _MOST_CHAINS)


def product_stretches(body: Body) -> Iterator[tuple[Body, bool]]:
    """Runs of statements, each with whether it is a *stretch*, whose products are worth joining."""
    others: list[Stmt] = []
    for breaks, group in groupby(body, lambda stmt: _breaks((stmt,)) > 0):
        run = tuple(group)
        for part in [run] if breaks or _is_stretch(run) else [(stmt,) for stmt in run]:
            if breaks or not _is_stretch(part):
                others += part
                continue
            yield from ((tuple(others), False), (part, True))
            others = []
    yield tuple(others), False


def whole_sizes(trip: Body) -> list[tuple[Value, int]]:
    """For an innermost loop with links: the run-time sizes of its tiles, each with its value for a whole tile."""
    if any(isinstance(stmt, For | While) for stmt in walk(trip)):
        return []
    links = [step.step for step in steps_in(trip) if isinstance(step, Skipped) and isinstance(step.step, Matmul)]
    pairs = [pair for link in links for pair in zip((link.dst.rows.count, link.depth, link.dst.cols.count), link.most)]
    if not (sizes := [(size, most) for size, most in pairs if isinstance(size, Expr)]):
        return []
    sides = {most for _, most in sizes}
    assigned = (value for values in assignments(trip).values() for value in values)  # as for the next trip's loads
    least = (value for value in assigned if isinstance(value, Op) and value.name == "min")
    return [*sizes, *((value, arg) for value in least for arg in value.args if isinstance(arg, int) and arg in sides)]


def chained(stretch: Body) -> Body:
    """A stretch of products, with each as a link of its chain."""
    chains: dict[Hashable, ProductChain] = {}
    for issue in (stmt for stmt in walk(stretch) if isinstance(stmt, ExpandedCall)):
        for hints in filter(_is_link, issue.steps):
            for case in _cases_of(hints.step):
                if (key := _chain_key(case)) not in chains:
                    chains[key] = ProductChain(case, hints, issue)
    clears, finishes = zip(*((chain.clear, chain.finish) for chain in chains.values()))

    def linked(stmt: Stmt) -> Iterator[Stmt]:
        if not isinstance(stmt, ExpandedCall):
            yield stmt
            return
        yield replace(stmt, steps=())
        for step in stmt.steps:
            if _is_link(step):
                yield replace(stmt, checks=(), steps=(Skipped(step.step),))  # an error in its scalars is the call's
                choice: Body = ()
                for case in _cases_of(step.step):
                    link = chains[_chain_key(case)].add(stmt, case)
                    choice = (If(step.step.dst.base == case.dst.base, link, choice, location=None),) if choice else link
                yield from choice
            else:
                yield from (*finishes, *clears) if _is_other_work(step) else ()
                yield replace(stmt, checks=(), steps=(step,))

    return *clears, *transform(stretch, linked), *finishes
