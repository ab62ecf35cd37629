"""Reductions and running totals along any axis. They run on V; a reduction keeps its axis, with the valid extent 1."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ptile as pt
from ptile.ir.expr import Value, all_of, any_of
from ptile.ir.tile_tensor import TileTensor
from ptile.isa.declare.context import spelled
from ptile.isa.declare.table import on
from ptile.machine.dtypes import ARITHMETIC, FLOATS, NONE, DTypes, f64, i32, i64, u32
from ptile.tileop import terms
from ptile.tileop.elements import plus, times
from ptile.tileop.families import Tmp, dtypes_of, named
from ptile.tileop.logic import compared
from ptile.tileop.loops import (
    ScratchPool,
    copy,
    for_each,
    in_pieces,
    on_scalar_pipe,
    piece_of,
    plane,
    position_of,
    replaced,
    row_of,
    starts,
    step,
)
from ptile.tileop.operands import (
    axis_of,
    element,
    has_valid,
    is_empty,
    one_dtype,
    options,
    padded,
    require,
    target,
    tileop,
)
from ptile.tileop.terms import Term, evaluate

_INDICES = frozenset({i32, u32})
_CUMULATIVE = on(ARITHMETIC, ARITHMETIC | FLOATS, frozenset({f64, i64}))


class Fold(NamedTuple):
    """The instructions along a row, down a column, and between two planes."""

    word: str
    along: Any
    down: Any
    between: Any


_SUM = Fold("sum", pt.trowsum, pt.tcolsum, pt.tpartadd)
_PROD = Fold("product", pt.trowprod, pt.tcolprod, pt.tpartmul)
_MAX = Fold("maximum", pt.trowmax, pt.tcolmax, pt.tpartmax)
_MIN = Fold("minimum", pt.trowmin, pt.tcolmin, pt.tpartmin)
_ARG_MAX = Fold("maximum", pt.trowargmax, pt.tcolargmax, pt.tpartargmax)
_ARG_MIN = Fold("minimum", pt.trowargmin, pt.tcolargmin, pt.tpartargmin)


def _prepared(fold: Fold, src: TileTensor, axis: int, **results: TileTensor) -> tuple[int, tuple[Value, ...]]:
    """Checks the operands. Returns the axis as one of five, and the valid shape of a result."""
    one_dtype(src=src)
    along = axis_of(src, axis)
    one_dtype(_dtypes(fold.along) if along == 4 else _dtypes(fold.down, *[fold.between] * (along < 3)), src=src)
    kept = replaced(padded(src.valid), along, 1)
    for role, result in results.items():
        one_dtype(_INDICES, index=result) if role == "index" else one_dtype(src=src, **{role: result})
        if not is_empty(src):
            has_valid(role, result, kept[-src.ndim :])
    return along, kept


def _dtypes(*instructions: Any) -> DTypes:
    return NONE.union(*[dtypes_of(instruction)[target().name] for instruction in instructions])


def _widest(values: TileTensor, indices: TileTensor | None = None) -> int | None:
    """The columns that one of these instructions can take, where that is fewer than the tensor has."""
    bits, name = element(values).bits, target().name
    limited = (name == "a5" and bits == 64) or (name == "a2a3" and indices is not None and element(indices).bits > bits)
    return 64 if limited and values.shape[-1] > 64 else None


def _reduce(fold: Fold, dst: TileTensor, src: TileTensor, axis: int, tmp: Tmp, last_use: Any = None) -> None:
    along, kept = _prepared(fold, src, axis, dst=dst)
    room = options(tmp, dst, src, last_use=last_use)

    width = _widest(src)

    def one(*index: Value) -> None:
        out = plane(dst, index)
        if along >= 3:
            step(*((fold.along, out, plane(src, index), room) if along == 4 else (fold.down, out, plane(src, index))))
            return
        step(copy, out, plane(src, index))
        for position in range(1, padded(src.valid)[along]):
            step(fold.between, out, out, plane(src, replaced(index, along, position)))

    def wide_row(*index: Value) -> None:
        assert width is not None
        out, row = row_of(dst, index), row_of(src, index)
        if along < 4:
            step(copy, out, row)
            for position in range(1, padded(src.valid)[along]):
                step(in_pieces, width, fold.between, out, out, row_of(src, replaced(index, along, position)))
            return
        first, *others = [piece_of(row, 0, start, width) for start in starts(row, width)]
        folded = ScratchPool(None, first.shape, first.valid)(element(src))
        step(copy, folded, first)
        for piece in others:
            step(fold.between, folded, folded, piece)
        step(fold.along, out, folded)

    if not is_empty(src):
        for_each(*((kept[:3], one) if width is None else (kept[:4], wide_row)))


def _single(name: str, fold: Fold) -> Callable[..., None]:
    def function(dst: TileTensor, src: TileTensor, tmp: Tmp = None, *, last_use: Any = None) -> None:
        _reduce(fold, dst, src, -1, tmp, last_use)

    return named(name, f"The {fold.word} along the last axis.", function)


def _line(name: str, fold: Fold) -> Callable[..., None]:
    def function(dst: TileTensor, src: TileTensor, axis: int, tmp: Tmp = None) -> None:
        _reduce(fold, dst, src, axis, tmp)

    return named(name, f"The {fold.word} along an axis.", function)


row_sum_single, row_sum_line = _single("row_sum_single", _SUM), _line("row_sum_line", _SUM)
row_prod_single, row_prod_line = _single("row_prod_single", _PROD), _line("row_prod_line", _PROD)
row_max_single, row_max_line = _single("row_max_single", _MAX), _line("row_max_line", _MAX)
row_min_single, row_min_line = _single("row_min_single", _MIN), _line("row_min_line", _MIN)


def _choose(
    fold: Fold, value: TileTensor | None, index: TileTensor, src: TileTensor, axis: int, tmp: Tmp, last_use: Any
) -> None:
    results = {"index": index} if value is None else {"index": index, "value": value}
    along, kept = _prepared(fold, src, axis, **results)
    room, length = options(tmp, src, *results.values(), last_use=last_use), padded(src.valid)[along]

    dtype, plain, relation = element(src), *((_MAX, "GT") if fold is _ARG_MAX else (_MIN, "LT"))
    compares = target().is_device and dtype.is_integer  # the instructions are for floats, but for two on A5

    def in_plane(*at: Value) -> None:
        outputs = [plane(result, at) for result in results.values()][::-1]
        if value is None and dtype.bits == 64:  # the winning value has no room in the tile of the indices
            outputs = [ScratchPool(None, outputs[0].shape, outputs[0].valid)(dtype), *outputs]
        elif value is not None and along == 3 and dtype.bits < 32:  # beside values, the indices would be as narrow
            step(plain.down, outputs[0], plane(src, at))
            outputs = outputs[1:]
        step(fold.along if along == 4 else fold.down, *outputs, plane(src, at), room)

    def between_rows(*at: Value) -> None:
        scratch = ScratchPool(room, (1, src.shape[-1]), (1, src.valid[-1]))
        best = scratch(dtype) if value is None else row_of(value, at)
        winner, candidate = row_of(index, at), scratch(element(index))
        step(copy, best, row_of(src, at))
        step(pt.texpands, winner, 0)
        for position in range(1, length):
            row = row_of(src, replaced(at, along, position))
            step(pt.texpands, candidate, position)
            if compares:
                evaluate(scratch, winner, better, row, best, candidate, winner)
                evaluate(scratch, best, better, row, best, row, best)
            else:
                step(in_pieces, _widest(src, index), fold.between, best, best, row, winner, winner, candidate)

    def better(new: Term, old: Term, if_new: Term, if_old: Term) -> Term:
        return terms.where(compared(new, relation, old), if_new, if_old)

    if not is_empty(src):
        by_planes = along == 4 or (along == 3 and not (compares and target().name == "a2a3"))
        for_each(*((kept[:3], in_plane) if by_planes else (kept[:4], between_rows)))


def _arg_single(name: str, fold: Fold) -> Callable[..., None]:
    def function(
        value: TileTensor, index: TileTensor, src: TileTensor, tmp: Tmp = None, *, last_use: Any = None
    ) -> None:
        _choose(fold, value, index, src, -1, tmp, last_use)

    return named(name, f"The {fold.word} along the last axis, and its first position, as i32 or u32.", function)


def _arg_line(name: str, fold: Fold) -> Callable[..., None]:
    def function(value: TileTensor, index: TileTensor, src: TileTensor, axis: int, tmp: Tmp = None) -> None:
        _choose(fold, value, index, src, axis, tmp, None)

    return named(name, f"The {fold.word} along an axis, and its first position, as i32 or u32.", function)


row_arg_max_with_value_single = _arg_single("row_arg_max_with_value_single", _ARG_MAX)
row_arg_min_with_value_single = _arg_single("row_arg_min_with_value_single", _ARG_MIN)
row_arg_max_with_value_line = _arg_line("row_arg_max_with_value_line", _ARG_MAX)
row_arg_min_with_value_line = _arg_line("row_arg_min_with_value_line", _ARG_MIN)


@tileop
def row_arg_max_line(index: TileTensor, src: TileTensor, axis: int, tmp: Tmp = None) -> None:
    """The first position of the maximum along an axis, as i32 or u32."""
    _choose(_ARG_MAX, None, index, src, axis, tmp, None)


def _join(fold: Fold, *triples: dict[str, TileTensor]) -> None:
    """A triple is a result and its two sources, by role. The first has the values, and any other their indices."""
    dst, src0, src1 = triples[0].values()
    one_dtype(_dtypes(fold.between), **triples[0])
    for triple in triples[1:]:
        one_dtype(**triple)
        for (role, positions), values in zip(triple.items(), triples[0].values()):
            has_valid(role, positions, values.valid)
    for src in (src0, src1):
        has_valid(next(iter(triples[0])), dst, src.valid, at_least=True)
    covered = any_of(*[all_of(*[a == b for a, b in zip(padded(x.valid), padded(dst.valid))]) for x in (src0, src1)])
    message = f"the valid shape {spelled(dst.valid)} of the result is that of neither source"
    require(any_of(covered, is_empty(dst)), "operand", message, *dst.valid, fix="give it that of the larger")

    width = _widest(*[next(iter(triple.values())) for triple in triples])

    def one(*at: Value) -> None:
        first, second = (_has_plane(src, at) for src in (src0, src1))
        if all_of(first, second):
            in_pieces(width, fold.between, *[plane(x, at) for triple in triples for x in triple.values()])
        elif first:
            take(1, at)
        else:
            take(2, at)

    def take(side: int, at: Sequence[Value]) -> None:
        for triple in triples:
            operands = list(triple.values())
            copy(plane(operands[0], at), plane(operands[side], at))

    if not is_empty(dst):
        for_each(padded(dst.valid)[:3], one)


def _has_plane(tensor: TileTensor, at: Sequence[Value]) -> Value:
    return all_of(*[position < extent for position, extent in zip((*at, 0, 0), padded(tensor.valid))])


def _pair(name: str, fold: Fold) -> Callable[..., None]:
    def function(dst: TileTensor, src0: TileTensor, src1: TileTensor) -> None:
        _join(fold, {"dst": dst, "src0": src0, "src1": src1})

    doc = f"The {fold.word} where both are valid, else the one that is. One may be the shorter along any axes."
    return named(name, doc, function)


pair_sum, pair_prod = _pair("pair_sum", _SUM), _pair("pair_prod", _PROD)
pair_max, pair_min = _pair("pair_max", _MAX), _pair("pair_min", _MIN)


def _arg_pair(name: str, fold: Fold) -> Callable[..., None]:
    def function(
        value: TileTensor, index: TileTensor, src0: TileTensor, index0: TileTensor, src1: TileTensor, index1: TileTensor
    ) -> None:
        values = {"value": value, "src0": src0, "src1": src1}
        _join(fold, values, {"index": index, "index0": index0, "index1": index1})

    return named(name, f"The {fold.word} of a pair, as in `pair_max`, and its index. A tie goes to `src0`.", function)


pair_arg_max, pair_arg_min = _arg_pair("pair_arg_max", _ARG_MAX), _arg_pair("pair_arg_min", _ARG_MIN)


@tileop
def cum_operation(dst: TileTensor, src: TileTensor, axis: int, *, product: bool = False) -> None:
    """The running sum, or product, along an axis, rounded at each step. The last axis is done on the scalar pipe."""
    dtype = one_dtype(_CUMULATIVE[target().name], dst=dst, src=src)
    has_valid("src", src, dst.valid)
    along, valid = axis_of(src, axis), padded(dst.valid)
    part = row_of if along == 3 else plane

    def of_tiles(*at: Value) -> None:
        if at[along] == 0:
            step(copy, part(dst, at), part(src, at))
        else:
            before = part(dst, replaced(at, along, at[along] - 1))
            step(pt.tmul if product else pt.tadd, part(dst, at), before, part(src, at))

    def of_elements(*at: Value) -> None:
        value = src.storage[position_of(src, at)]
        if at[4] > 0:
            before = dst.storage[position_of(dst, replaced(at, 4, at[4] - 1))]
            value = (times if product else plus)(before, value, dtype)
        dst.storage[position_of(dst, at)] = value

    if along < 4:
        for_each(valid[: 4 if along == 3 else 3], of_tiles)
    else:
        on_scalar_pipe(valid, of_elements)
