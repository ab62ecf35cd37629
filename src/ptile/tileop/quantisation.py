"""Quantisation, and the two steps of an online softmax. They run on V."""

from collections.abc import Callable, Sequence
from functools import partial

import ptile as pt
from ptile.ir.expr import Number, Value, ceil_div, same
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor, view_tile
from ptile.machine.dtypes import FLOATS, f4e2m1x2, f32
from ptile.machine.layouts import MX_GROUP, round_up
from ptile.tileop import functions
from ptile.tileop.conversions import converted
from ptile.tileop.families import Tmp, broadcasts
from ptile.tileop.loops import ScratchPool, barrier, copy, for_each, plane, row_of, step
from ptile.tileop.operands import (
    axis_of,
    element,
    has_valid,
    is_empty,
    local,
    number,
    one_dtype,
    options,
    padded,
    refuse,
    tileop,
)
from ptile.tileop.terms import Term, compute, evaluate

_F32 = frozenset({f32})


def _is_list(parameter: TileTensor, src: TileTensor) -> bool:
    """Whether it is `[..., rows]`, and not `[..., rows, 1]`."""
    return parameter.ndim == src.ndim - 1 and parameter.shape[-1] > 1 and not same(parameter.valid[-1], 1)


def _per_row(dst: TileTensor, src: TileTensor, **parameters: TileTensor | None) -> list[TileTensor]:
    """Checks the operands, and returns the parameters that are given."""
    given = {role: x for role, x in parameters.items() if x is not None or role == "scale"}
    local(dst=dst, src=src, **given)
    tensors = {role: x for role, x in given.items() if x is not None}
    one_dtype(_F32, **tensors)
    has_valid("src", src, dst.valid)
    for role, parameter in tensors.items():
        has_valid(role, parameter, dst.valid[:-1] + (() if _is_list(parameter, src) else (1,)))
    return list(tensors.values())


def _column(parameter: TileTensor | None, src: TileTensor, at: Sequence[Value]) -> Tile:
    """The parameters of one plane, or zeros, as the column-major tile that a device reads one value a row from."""
    rows = padded(src.valid)[3]
    line = ScratchPool(None, (1, padded(src.shape)[3]), (1, rows))(f32)
    if parameter is None:
        step(pt.texpands, line, 0)
    elif _is_list(parameter, src):
        step(copy, line, row_of(parameter, (0, *at)))
    else:
        step(pt.ttrans, line, plane(parameter, at), None)
    column = view_tile(f32, line.shape[::-1], (rows, 1), blayout="ColMajor")
    pt.tsubview(column, line, 0, 0)
    return column


@tileop
def quant(
    dst: TileTensor, src: TileTensor, scale: TileTensor, offset: TileTensor | None = None, tmp: Tmp = None
) -> None:
    """The i8 `src * scale`, or the u8 `src * scale + offset`, rounded to even and saturated.

    `scale` and `offset` have one value for each row, as `[..., rows]` or `[..., rows, 1]`. A2A3 destroys `src`.
    """
    parameters = _per_row(dst, src, scale=scale, offset=offset)
    room, kind = options(tmp, dst, src, *parameters), "INT8_SYM" if offset is None else "INT8_ASYM"

    def one(*at: Value) -> None:
        factor, shift = _column(scale, src, at), None if offset is None else _column(offset, src, at)
        step(pt.tquant, plane(dst, at), plane(src, at), factor, room, shift, quant_type=kind)

    if not is_empty(dst):
        for_each(padded(dst.valid)[:3], one)


@tileop
def dequant(dst: TileTensor, src: TileTensor, scale: TileTensor, offset: TileTensor | None = None) -> None:
    """The f32 `(src - offset) * scale`, from i8 or i16, with parameters as for `quant`."""
    _per_row(dst, src, scale=scale, offset=offset)

    def one(*at: Value) -> None:
        step(pt.tdequant, plane(dst, at), plane(src, at), _column(scale, src, at), _column(offset, src, at))

    if not is_empty(dst):
        for_each(padded(dst.valid)[:3], one)


@tileop
def quant_mx(
    dst: TileTensor, exponent: TileTensor, src: TileTensor, tmp: Tmp = None, *, scale_alg: str = "OCP", axis: int = -1
) -> None:
    """To e4m3 or e2m1, as the dtype of `dst` says, with an e8m0 exponent for each 32 elements. Not on A2A3.

    The groups lie along a row; or with `axis=-2` down a column, and then each two rows of exponents are zipped into
    one: `exponent` is `[..., ceil(rows / 64), 2 * cols]`.
    """
    dtype = one_dtype(FLOATS, src=src)
    local(dst=dst, exponent=exponent)
    along, algorithm = axis_of(src, axis), pt.QuantScaleAlg.parse(scale_alg)
    if along < 3:
        refuse(f"the groups cannot lie along axis {axis}", "give one of the last two")
    (*outer, height, width), (rows, cols) = padded(src.valid), padded(src.shape)[-2:]
    groups = (height, ceil_div(width, MX_GROUP)) if along == 4 else (ceil_div(height, 2 * MX_GROUP), 2 * width)
    has_valid("dst", dst, src.valid)
    has_valid("exponent", exponent, (*outer, *groups)[-src.ndim :])
    room, is_fp4 = options(tmp, dst, exponent, src), element(dst) is f4e2m1x2

    def along_rows(part: Callable[..., Tile], *at: Value) -> None:
        scratch, kind = ScratchPool(room, (1, rows * ceil_div(cols, MX_GROUP))), "MXFP4_E2M1" if is_fp4 else "MXFP8"
        tiles = [part(x, at) for x in (dst, src, exponent)]
        step(pt.tquant, *tiles, scratch(dtype), scratch(dtype), quant_type=kind, scale_alg=algorithm)

    def down_columns(*at: Value) -> None:
        """A device takes the shapes of the other tiles from that of the source."""
        shape = round_up(rows, 2 * MX_GROUP), round_up(cols, MX_GROUP)
        scratch = ScratchPool(room, shape, (height, width))
        values, codes = scratch(dtype), scratch(element(dst))
        zipped = scratch(element(exponent), (shape[0] // (2 * MX_GROUP), 2 * shape[1]), groups)
        spare = [scratch(dtype, (shape[0] // MX_GROUP, shape[1])) for _ in (0, 1)]
        kind = algorithm.title() + ("MxFp4E2M1" if is_fp4 else "MxFp8E4M3")
        step(copy, values, plane(src, at))
        step(pt.tquant, codes, values, zipped, *spare, mx_alg=kind, grp_axis=0, interleave=True)
        step(copy, plane(dst, at), codes)
        step(copy, plane(exponent, at), zipped)

    if along == 3:
        for_each(outer, down_columns)
    elif dst.shape[-1] == cols:
        for_each(outer, partial(along_rows, plane))
    else:  # a device gives `dst` the pitch of `src`
        for_each((*outer, height), partial(along_rows, row_of))


@tileop
def online_softmax(
    weights: TileTensor, peak: TileTensor, total: TileTensor, scores: TileTensor, scale: Number = 1.0, tmp: Tmp = None
) -> None:
    """Down each column of the f32 `scale * scores`: its maximum `peak`, `weights = exp(it - peak)`, and their `total`.

    `weights` may be f16 or bf16; `total` is summed before they are rounded.
    """
    one_dtype(_F32, scores=scores, peak=peak, total=total)
    dtype, factor = one_dtype(FLOATS, weights=weights), number(scale)
    *outer, rows, cols = padded(scores.valid)
    has_valid("weights", weights, scores.valid)
    for role, statistic in (("peak", peak), ("total", total)):
        has_valid(role, statistic, (*scores.valid[:-2], 1, cols))
    room = options(tmp, weights, peak, total, scores)

    def one(*at: Value) -> None:
        scratch = ScratchPool(room, padded(scores.shape)[-2:], (rows, cols))
        scaled, largest = scratch(f32), plane(peak, at)
        step(pt.tmuls, scaled, plane(scores, at), factor)
        step(pt.tcolmax, largest, scaled)
        step(pt.tcolexpandexpdif, scaled, scaled, largest)
        step(pt.tcolsum, plane(total, at), scaled)
        evaluate(scratch, plane(weights, at), lambda x: converted(x, dtype, "CAST_ROUND", "OFF"), scaled)

    if not is_empty(scores):
        for_each(outer, one)


@tileop
def online_softmax_update(
    updated: Sequence[TileTensor], previous: Sequence[TileTensor], current: Sequence[TileTensor], tmp: Tmp = None
) -> None:
    """Joins two parts of a softmax. Each operand is an f32 (peak, total, output); `updated` may be one of the others.

    The totals and the outputs are added, each scaled by `exp(its peak - the larger peak)`.
    """
    triples = {"updated": updated, "previous": previous, "current": current}
    for role, triple in triples.items():
        if not isinstance(triple, tuple | list) or len(triple) != 3:
            refuse(f"`{role}` is not three tensors", "pass (peak, total, output)")
        one_dtype(_F32, **{f"{role}[{k}]": tensor for k, tensor in enumerate(triple)})
    room = options(tmp, *updated, *previous, *current)

    def joined(peak0: Term, peak1: Term, part0: Term, part1: Term) -> Term:
        peak = peak0.max(peak1)
        return part0 * functions.exp(peak0 - peak) + part1 * functions.exp(peak1 - peak)

    for k in (2, 1, 0):  # the peaks are replaced last
        sources = {"previous[0]": previous[0], "current[0]": current[0]}
        sources = sources | {f"previous[{k}]": previous[k], f"current[{k}]": current[k]}
        broadcasts(updated[k], **sources)
        compute(updated[k], joined if k else Term.max, *sources.values(), tmp=room, broadcast=True)
        barrier()
