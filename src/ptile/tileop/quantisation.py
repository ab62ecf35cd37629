"""Quantisation, and the two steps of an online softmax. They run on V."""

from collections.abc import Sequence

import ptile as pt
from ptile.ir.expr import Number, Value
from ptile.ir.tile_tensor import TileTensor
from ptile.machine.dtypes import FLOATS, f4e2m1x2, f32
from ptile.tileop.conversions import converted
from ptile.tileop.families import Tmp, broadcasts
from ptile.tileop.functions import exp
from ptile.tileop.loops import Scratch, barrier, for_each, plane, step
from ptile.tileop.operands import element, has_valid, local, number, one_dtype, options, padded, refuse, tileop
from ptile.tileop.terms import Term, compute, evaluate

_F32 = frozenset({f32})
_MX_GROUP = 32


def _per_row(name: str, dst: TileTensor, src: TileTensor, **parameters: TileTensor) -> None:
    local(name, dst=dst, src=src)
    one_dtype(name, _F32, **parameters)
    has_valid(name, "src", src, dst.valid)
    for role, parameter in parameters.items():
        has_valid(name, role, parameter, (*dst.valid[:-1], 1))


@tileop
def quant(
    dst: TileTensor, src: TileTensor, scale: TileTensor, offset: TileTensor | None = None, tmp: Tmp = None
) -> None:
    """The i8 `src * scale`, or the u8 `src * scale + offset`, rounded to even and saturated.

    `scale` and `offset` have one value for each row. A2A3 destroys `src`.
    """
    parameters = {"scale": scale} if offset is None else {"scale": scale, "offset": offset}
    _per_row("quant", dst, src, **parameters)
    room, kind = options("quant", tmp, dst, src, *parameters.values()), "INT8_SYM" if offset is None else "INT8_ASYM"

    def one(*at: Value) -> None:
        shift = None if offset is None else plane(offset, at)
        step(pt.tquant, plane(dst, at), plane(src, at), plane(scale, at), room, shift, quant_type=kind)

    for_each(padded(dst.valid)[:3], one)


@tileop
def dequant(dst: TileTensor, src: TileTensor, scale: TileTensor, offset: TileTensor) -> None:
    """The f32 `(src - offset) * scale`, from i8 or i16, with a scale and an offset for each row."""
    _per_row("dequant", dst, src, scale=scale, offset=offset)
    for_each(padded(dst.valid)[:3], lambda *at: pt.tdequant(*[plane(x, at) for x in (dst, src, scale, offset)]))


@tileop
def quant_mx(
    dst: TileTensor, exponent: TileTensor, src: TileTensor, tmp: Tmp = None, *, scale_alg: str = "OCP"
) -> None:
    """To e4m3 or e2m1, as the dtype of `dst` says, with an e8m0 exponent for each 32 elements of a row. Not on A2A3."""
    dtype = one_dtype("quant_mx", FLOATS, src=src)
    local("quant_mx", dst=dst, exponent=exponent)
    has_valid("quant_mx", "dst", dst, src.valid)
    has_valid("quant_mx", "exponent", exponent, (*src.valid[:-1], (src.valid[-1] + _MX_GROUP - 1) // _MX_GROUP))
    room, (rows, cols) = options("quant_mx", tmp, dst, exponent, src), padded(src.shape)[-2:]
    kind = "MXFP4_E2M1" if element(dst) is f4e2m1x2 else "MXFP8"

    def one(*at: Value) -> None:
        scratch = Scratch(room, (1, rows * -(-cols // _MX_GROUP)))
        tiles = plane(dst, at), plane(src, at), plane(exponent, at), scratch(dtype), scratch(dtype)
        step(pt.tquant, *tiles, quant_type=kind, scale_alg=scale_alg)

    for_each(padded(src.valid)[:3], one)


@tileop
def online_softmax(
    weights: TileTensor, peak: TileTensor, total: TileTensor, scores: TileTensor, scale: Number = 1.0, tmp: Tmp = None
) -> None:
    """Down each column of the f32 `scale * scores`: its maximum `peak`, `weights = exp(it - peak)`, and their `total`.

    `weights` may be f16 or bf16; `total` is summed before they are rounded.
    """
    name = "online_softmax"
    one_dtype(name, _F32, scores=scores, peak=peak, total=total)
    dtype, factor = one_dtype(name, FLOATS, weights=weights), number(name, scale)
    *outer, rows, cols = padded(scores.valid)
    has_valid(name, "weights", weights, scores.valid)
    for role, statistic in (("peak", peak), ("total", total)):
        has_valid(name, role, statistic, (*scores.valid[:-2], 1, cols))
    room = options(name, tmp, weights, peak, total, scores)

    def one(*at: Value) -> None:
        scratch = Scratch(room, padded(scores.shape)[-2:], (rows, cols))
        scaled, largest = scratch(f32), plane(peak, at)
        step(pt.tmuls, scaled, plane(scores, at), factor)
        step(pt.tcolmax, largest, scaled)
        step(pt.tcolexpandexpdif, scaled, scaled, largest)
        step(pt.tcolsum, plane(total, at), scaled)
        evaluate(scratch, plane(weights, at), lambda x: converted(x, dtype, "CAST_ROUND", "OFF"), scaled)

    for_each(outer, one)


@tileop
def online_softmax_update(
    updated: Sequence[TileTensor], previous: Sequence[TileTensor], current: Sequence[TileTensor], tmp: Tmp = None
) -> None:
    """Joins two parts of a softmax. Each operand is an f32 (peak, total, output); `updated` may be one of the others.

    The totals and the outputs are added, each scaled by `exp(its peak - the larger peak)`.
    """
    name, triples = "online_softmax_update", {"updated": updated, "previous": previous, "current": current}
    for role, triple in triples.items():
        if not isinstance(triple, tuple | list) or len(triple) != 3:
            refuse(name, f"`{role}` is not three tensors", "pass (peak, total, output)")
        one_dtype(name, _F32, **{f"{role}[{k}]": tensor for k, tensor in enumerate(triple)})
    room = options(name, tmp, *updated, *previous, *current)

    def joined(peak0: Term, peak1: Term, part0: Term, part1: Term) -> Term:
        peak = peak0.max(peak1)
        return part0 * exp(peak0 - peak) + part1 * exp(peak1 - peak)

    for k in (2, 1, 0):  # the peaks are replaced last
        sources = {"previous[0]": previous[0], "current[0]": current[0]}
        sources = sources | {f"previous[{k}]": previous[k], f"current[{k}]": current[k]}
        broadcasts(name, updated[k], **sources)
        compute(updated[k], joined if k else Term.max, *sources.values(), tmp=room, broadcast=True)
        barrier()
