"""Formulas over tiles, for TileOps that take several instructions.

Each operator on a `Term` stands for one instruction. `evaluate` issues them in order, with a scratch tile for each
result that is still needed and with the barriers between them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import ptile as pt
from ptile.ir.analysis import reachable
from ptile.ir.expr import all_of, lift, select
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor, subview
from ptile.machine.dtypes import DType, bit, i32
from ptile.tileop.loops import ScratchPool, barrier, copy, sweep
from ptile.tileop.operands import element, held, target

Issue = Callable[..., None]
_made = itertools.count()


def subtract_scalar(out: Tile, src: Tile, scalar: Any, **options: Any) -> None:
    """`tsubs`, exact for every i32 on A2A3 too. A scalar that is out of range stays so, to be reported."""
    if out.spec.dtype is not i32 or target().name != "a2a3":
        pt.tsubs(out, src, scalar, **options)
        return
    value = lift(scalar)
    negated = select(value > 1 << 31, (1 << 32) - value, -value)
    pt.tadds(out, src, select(all_of(value >= -(1 << 31), value < 1 << 32), negated, value), **options)


def _operator(with_tile: Issue, with_scalar: Issue) -> Callable[[Term, Any], Term]:
    return lambda self, other: self.then(with_tile if isinstance(other, Term) else with_scalar, other)


def _comparison(mode: str) -> Callable[[Term, Any], Term]:
    return lambda self, other: Term(bit, pt.tcmp if isinstance(other, Term) else pt.tcmps, (self, other, mode))


class Term:
    """A node of a formula over tiles. `issue(result, *operands)` computes it. Without `issue` it is a source, or the
    bits of its one operand.
    """

    __array_ufunc__ = None

    def __init__(self, dtype: DType, issue: Issue | None = None, operands: tuple[Any, ...] = ()) -> None:
        self.dtype, self.issue, self.operands, self.order = dtype, issue, operands, next(_made)
        self.inputs = [operand for operand in operands if isinstance(operand, Term)]

    def then(self, issue: Issue, *others: Any) -> Term:
        return Term(self.dtype, issue, (self, *others))

    def bits_as(self, dtype: DType) -> Term:
        assert dtype.bits == self.dtype.bits
        return self if dtype is self.dtype else Term(dtype, None, (self,))

    def like(self, value: Any) -> Term:
        return value if isinstance(value, Term) else Term(self.dtype, pt.texpands, (value,))

    @property
    def holder(self) -> Term:
        """The term whose tile has this one's bits."""
        return self.inputs[0].holder if self.inputs and self.issue is None else self

    __add__ = __radd__ = _operator(pt.tadd, pt.tadds)
    __sub__ = _operator(pt.tsub, subtract_scalar)
    __mul__ = __rmul__ = _operator(pt.tmul, pt.tmuls)
    __truediv__ = _operator(pt.tdiv, pt.tdivs)
    __and__, __or__, __xor__ = _operator(pt.tand, pt.tands), _operator(pt.tor, pt.tors), _operator(pt.txor, pt.txors)
    __lshift__, __rshift__ = _operator(pt.tshl, pt.tshls), _operator(pt.tshr, pt.tshrs)
    max, min = _operator(pt.tmax, pt.tmaxs), _operator(pt.tmin, pt.tmins)
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    eq, ne = _comparison("EQ"), _comparison("NE")

    def __rsub__(self, other: Any) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Term:
        return Term(self.dtype, pt.tdivs, (other, self))

    def __neg__(self) -> Term:
        return self.then(pt.tneg)

    def __invert__(self) -> Term:
        return self.then(pt.tnot)

    def __abs__(self) -> Term:
        return self.then(pt.tabs) if self.dtype.is_float else self if self.dtype.kind != "signed" else self.max(-self)

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth value; choose with where()")


def where(mask: Term, a: Any, b: Any) -> Term:
    """`a` where a comparison holds, and else `b`. One of them may be a number."""
    model = a if isinstance(a, Term) else b
    return Term(model.dtype, pt.tsel, (mask, model.like(a), model.like(b)))


def _wants_one_pitch(term: Term) -> bool:
    """A5 compares 32-bit tiles rightly only if they are equally wide, so others are first copied to scratch."""
    return term.issue is pt.tcmp and term.inputs[0].dtype.bits == 32 and target().name == "a5"


class Schedule:
    """The instructions of a formula in order. Each writes to a slot: a scratch tile that holds no term which is still
    needed.
    """

    def __init__(self, result: Term) -> None:
        found = reachable([result], lambda term: term.inputs)
        self.result = result.holder
        self.steps = sorted((term for term in found if term.issue), key=lambda term: term.order)
        last_use = {source.holder: term for term in self.steps for source in term.inputs}
        self.slots: dict[Term, int] = {}
        self.dtypes: list[DType] = []
        free: list[int] = []
        for term in self.steps[:-1]:
            fitting = [slot for slot in free if self.dtypes[slot].bits == term.dtype.bits]
            if fitting:
                free.remove(fitting[0])
            else:
                self.dtypes.append(term.dtype)
            self.slots[term] = fitting[0] if fitting else len(self.dtypes) - 1
            done = dict.fromkeys(source.holder for source in term.inputs if last_use[source.holder] is term)
            free += [self.slots[source] for source in done if source.issue]
        self.needs = sum(max(dtype.bits // 8, 1) for dtype in self.dtypes) + 8 * any(map(_wants_one_pitch, self.steps))

    def __call__(self, scratch: ScratchPool, out: Tile, sources: dict[Term, Tile]) -> None:
        slots = [scratch(dtype) for dtype in self.dtypes]
        tiles = sources | {term: slots[slot] for term, slot in self.slots.items()}

        def typed(tile: Tile, dtype: DType) -> Tile:
            return tile if dtype in (tile.spec.dtype, bit) else subview(tile, tile.shape, scratch.valid, 0, 0, dtype)

        spares: list[Tile] = []

        def repitched(term: Term, a: Tile, b: Tile) -> list[Tile]:
            spares.extend(scratch(term.inputs[0].dtype) for _ in range(2 - len(spares)))
            copies = [typed(spare, a.spec.dtype) for spare in spares]
            for duplicate, source in zip(copies, (a, b)):
                copy(duplicate, source)
            barrier()
            return copies

        if not self.steps:
            copy(typed(out, self.result.dtype), sources[self.result])
        for position, term in enumerate(self.steps):
            if position:
                barrier()
            operands = [typed(tiles[x.holder], x.dtype) if isinstance(x, Term) else x for x in term.operands]
            if _wants_one_pitch(term) and operands[0].spec.cols != operands[1].spec.cols:
                operands[:2] = repitched(term, *operands[:2])
            assert term.issue is not None
            term.issue(typed(tiles.get(term, out), term.dtype), *operands)


def evaluate(scratch: ScratchPool, out: Tile, formula: Callable[..., Term], *tiles: Tile) -> None:
    """`out = formula(*tiles)`, on tiles that have the valid size of the scratch."""
    sources = [Term(tile.spec.dtype) for tile in tiles]
    Schedule(formula(*sources))(scratch, out, dict(zip(sources, tiles)))
    barrier()


def compute(
    dst: TileTensor,
    formula: Callable[..., Term],
    *tensors: TileTensor,
    tmp: Tile | None = None,
    broadcast: bool = False,
) -> None:
    """`dst = formula(*tensors)`, over the valid region of `dst`."""
    sources = [Term(held(element(tensor))) for tensor in tensors]
    result = formula(*sources)
    assert result.dtype is held(element(dst))
    schedule = Schedule(result)

    def part(scratch: ScratchPool, out: Tile, *tiles: Tile) -> None:
        schedule(scratch, out, dict(zip(sources, tiles)))

    sweep((dst, *tensors), part, needs=schedule.needs, tmp=tmp, broadcast=broadcast)
