"""Activations, addition and rotary embedding: operations in which no element depends on a distant one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ptile as pt
from ptile.ir.arrays import Array
from ptile.kernels.operands import broadcast, common_shape, keep_apart, merged, operand, output, refuse
from ptile.kernels.operation import LaunchPlan, Operation, blocks_for
from ptile.kernels.staging import Staging, band_shape
from ptile.kernels.tiling import each_tile

# The normal distribution has P(X > a) = exp(-a*a/2) * above(a) / below(a). These polynomials, highest power first, are
# a fit up to `_FAR`, where P is 0 in f32. It is off by (1 + a*a/2) / 2**24 of P at most, as rounding a*a is.
_ABOVE = (0.398820023, 2.98700135, 9.42249163, 13.7324807)
_BELOW = (1, 7.47694405, 24.7634082, 40.7587365, 27.4649638)
_FAR = 14.5


def _patches(shape: Sequence[Any], tile: tuple[int, int], work: Callable[[Any, slice, Any, Any], None]) -> None:
    """Calls `work` with the outer index and rows, and the first column and width, of each of this block's tiles."""

    def visit(coord: list[Any], valid: list[Any]) -> None:
        *index, row, col = coord
        work(index, slice(row, row + valid[-2]), col, valid[-1])

    each_tile(shape, (1,) * (len(shape) - 2) + tile, visit)


def _like(model: pt.Tile, number: int) -> list[pt.Tile]:
    return [pt.Tile(pt.f32, model.shape, valid=model.valid) for _ in pt.unroll(number)]


def _gate(x: pt.Tile, exponent: pt.Tile) -> None:
    """`x / (1 + exp(exponent))`."""
    pt.texp(exponent, exponent)
    pt.tadds(exponent, exponent, 1)
    pt.tdiv(x, x, exponent)


def _silu(x: pt.Tile) -> None:
    (exponent,) = _like(x, 1)
    pt.tneg(exponent, x)
    _gate(x, exponent)


def _gelu_tanh(x: pt.Tile) -> None:
    """`(1 + tanh(u)) / 2` is the logistic function of `2 * u`."""
    (exponent,), slope = _like(x, 1), -2 * math.sqrt(2 / math.pi)
    pt.tmul(exponent, x, x)
    pt.tmuls(exponent, exponent, 0.044715 * slope)
    pt.tadds(exponent, exponent, slope)
    pt.tmul(exponent, exponent, x)
    _gate(x, exponent)


def _gelu(x: pt.Tile) -> None:
    """`max(x, 0) - |x| * P(X > |x|)`, which loses no digits to cancellation."""
    size, above, below, bell = _like(x, 4)
    pt.tabs(size, x)
    pt.tmins(size, size, _FAR)
    pt.tmuls(bell, size, -0.5)
    pt.tmul(bell, bell, size)
    pt.texp(bell, bell)
    pt.tmuls(above, size, _ABOVE[0])
    for coefficient in _ABOVE[1:]:  # this ends with the factor |x|
        pt.tadds(above, above, coefficient)
        pt.tmul(above, above, size)
    pt.tadds(below, size, _BELOW[1])
    for coefficient in _BELOW[2:]:
        pt.tmul(below, below, size)
        pt.tadds(below, below, coefficient)
    pt.tdiv(above, above, below)
    pt.tmul(above, above, bell)
    pt.tmaxs(x, x, 0)
    pt.tsub(x, x, above)


def _add(a: pt.Tile, b: pt.Tile) -> None:
    pt.tadd(a, a, b)


@pt.kernel(target="generic", sync="auto")
def pointwise(out: Any, a: Any, b: Any, formula: pt.Const, shape: pt.Const) -> None:
    """Applies an elementwise formula to one array or two.

    `formula` takes an f32 tile of `a`, and one of `b` if there is a `b`. It leaves its result in the first.
    """
    sources = [a] if b is None else [a, b]
    tiles = [pt.Tile(pt.f32, shape) for _ in sources]
    transfers = {dtype: Staging(dtype, shape) for dtype in dict.fromkeys(x.dtype for x in (out, *sources))}

    def work(index: Any, rows: slice, col: Any, width: Any) -> None:
        where = (*index, rows, slice(col, col + width))
        for tile, source in zip(tiles, sources):
            transfers[source.dtype].load(tile, source[where])
        formula(*tiles)
        transfers[out.dtype].store(out[where], tiles[0])

    _patches(out.shape, shape, work)


def _plan(formula: Callable[..., None], result: Any, target: str, *arrays: Array) -> LaunchPlan:
    # A device needs the last axis of each view to be contiguous, so one of size 1 must not be merged away.
    flat = merged(arrays, keep=0, least=2)
    if target != "generic" and arrays[0].shape[-1:] == (1,) and any(x.strides[-1] != x.itemsize for x in flat):
        flat = merged(arrays, keep=1, least=2)
    shape = band_shape(flat[0].shape[-1], target)
    into, a, b = (*flat, None)[:3]
    return LaunchPlan(pointwise, (into, a, b, formula, shape), result, blocks_for(4 * arrays[0].size), repeats=True)


def _activation(formula: Callable[..., None], x: Any, out: Any, target: str) -> LaunchPlan:
    source = operand("x", x)
    result, into = output(out, x, source.shape, source.dtype)
    keep_apart(into, in_place=True, x=source)
    return _plan(formula, result, target, into, source)


@Operation
def gelu(x: Any, *, approximate: str = "none", out: Any = None, target: str = "generic") -> LaunchPlan:
    """`x` times the normal distribution function of `x`. `approximate="tanh"` is the form that GPT-2 uses."""
    if approximate not in ("none", "tanh"):
        refuse(f"there is no approximation {approximate!r}", 'use "none" or "tanh"')
    return _activation(_gelu if approximate == "none" else _gelu_tanh, x, out, target)


@Operation
def silu(x: Any, *, out: Any = None, target: str = "generic") -> LaunchPlan:
    """`x / (1 + exp(-x))`."""
    return _activation(_silu, x, out, target)


@Operation
def add(a: Any, b: Any, *, out: Any = None, target: str = "generic") -> LaunchPlan:
    """`a + b`, with broadcasting. The result has the wider of their dtypes unless `out` has another."""
    left, right = operand("a", a), operand("b", b)
    shape = common_shape(left.shape, right.shape)
    result, into = output(out, a, shape, left.dtype if left.dtype == right.dtype else np.dtype(np.float32))
    left, right = broadcast("a", left, shape), broadcast("b", right, shape)
    keep_apart(into, in_place=True, a=left, b=right)
    return _plan(_add, result, target, into, left, right)


@pt.kernel(target="generic", sync="auto")
def rotate(out: Any, x: Any, cos: Any, sin: Any, interleaved: pt.Const, shape: pt.Const) -> None:
    """The kernel of `rope`.

    `shape` is that of a tile of angles, each of which turns a pair of elements.
    """
    first, second, cosine, sine, product = [pt.Tile(pt.f32, shape) for _ in range(5)]
    angles = Staging(cos.dtype, shape)
    pairs = (shape[0], 2 * shape[1]) if interleaved else shape
    reader, writer = Staging(x.dtype, pairs), Staging(out.dtype, pairs)
    evens, odds = [pt.Tile(pt.f32, pairs) for _ in range(2)] if interleaved else (first, second)
    half = cos.shape[-1]

    def work(index: Any, rows: slice, col: Any, width: Any) -> None:
        source, target = x[*index, rows], out[*index, rows]
        height = source.shape[0]
        angles.load(cosine, cos[*index, rows, col : col + width])
        angles.load(sine, sin[*index, rows, col : col + width])
        if interleaved:
            reader.load(evens, source[:, 2 * col : 2 * col + 2 * width])
            pt.set_valid(evens, height, pairs[1])  # a gather packs its rows, so only whole ones keep their pitch
            for tile, pattern in ((first, pt.MaskPattern.P0101), (second, pt.MaskPattern.P1010)):
                pt.set_valid(tile, height, shape[1])
                pt.tgather(tile, evens, mask_pattern=pattern)
                pt.set_valid(tile, height, width)
        else:
            reader.load(first, source[:, col : col + width])
            reader.load(second, source[:, half + col : half + col + width])

        pt.set_valid(product, height, width)
        pt.tmul(product, second, sine)
        pt.tmul(sine, first, sine)
        pt.tmul(first, first, cosine)
        pt.tsub(first, first, product)
        pt.tmul(second, second, cosine)
        pt.tadd(second, second, sine)

        if interleaved:
            for spread, tile, pattern in ((evens, first, pt.MaskPattern.P0101), (odds, second, pt.MaskPattern.P1010)):
                pt.set_valid(spread, height, 2 * width)
                pt.tscatter(spread, tile, mask_pattern=pattern)
            pt.tadd(evens, evens, odds)
            writer.store(target[:, 2 * col : 2 * col + 2 * width], evens)
        else:
            writer.store(target[:, col : col + width], first)
            writer.store(target[:, half + col : half + col + width], second)

    _patches(cos.shape, shape, work)


@Operation
def rope(
    x: Any, cos: Any, sin: Any, *, interleaved: bool = False, out: Any = None, target: str = "generic"
) -> LaunchPlan:
    """Rotary position embedding: turns each pair of elements along the last axis of `x`, whose length is D.

    `cos` and `sin` have D/2 angles in their last axis, and broadcast over the others. Angle i turns the elements i and
    i + D/2, as in Llama; or if `interleaved`, the elements 2i and 2i + 1, as in GPT-J.
    """
    source, cosine, sine = operand("x", x, rank=1), operand("cos", cos, rank=1), operand("sin", sin, rank=1)
    half = cosine.shape[-1]
    if source.shape[-1] != 2 * half or sine.shape[-1] != half:
        message = f"the last axes of `x`, `cos` and `sin` are {source.shape[-1]}, {half} and {sine.shape[-1]} long"
        refuse(message, "pass one angle for each two elements; of a table that repeats them, pass the first half")
    if cosine.dtype != sine.dtype:
        refuse(f"`cos` is {cosine.dtype} and `sin` is {sine.dtype}", "give both one dtype")
    result, into = output(out, x, source.shape, source.dtype)
    keep_apart(into, in_place=True, x=source)
    keep_apart(into, cos=cosine, sin=sine)
    angles = (*source.shape[:-1], half)
    arrays = merged((into, source, broadcast("cos", cosine, angles), broadcast("sin", sine, angles)), keep=1, least=2)
    return LaunchPlan(rotate, (*arrays, bool(interleaved), (32, 64)), result, blocks_for(4 * source.size), repeats=True)
