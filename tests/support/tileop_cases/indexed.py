"""Gathers and scatters."""

from functools import partial

import numpy as np

from tests.support.tileop_cases.drawing import FLOATS, STANDARD, WIDE, Case, Global, case

ADDABLE = FLOATS + "i8 i16 i32 "


def with_extent(shape, axis, extent):
    return tuple(extent if k == axis % len(shape) else n for k, n in enumerate(shape))


def along(index, axis):
    return tuple(index if k == axis % index.ndim else grid for k, grid in enumerate(np.indices(index.shape)))


def larger(draw, shape):
    return tuple(n + draw.integer(0, 1) for n in shape)


@case("gather_element", WIDE + "bool", generic="f64")
def _gather_element(draw):
    axis, extent = draw.axis(), draw.integer(1, 4)
    x, index = draw.values(with_extent(larger(draw, draw.shape), axis, extent)), draw.indices(draw.shape, extent)
    return draw.result(x[along(index, axis)], x, index, call=partial(draw.op, axis=axis), index=(2, extent))


@case("scatter scatter_element_s", WIDE, generic="f64")
def _scatter(draw):
    axis, extent, mode = draw.axis(), draw.integer(1, 4), draw.choice("set", "add", "multiply")
    x, index = draw.values(with_extent(larger(draw, draw.shape), axis, extent)), draw.indices(draw.shape, extent)
    new = draw.values(larger(draw, index.shape)) if draw.name == "scatter" else np.full(index.shape, 3, draw.dtype)
    want, places, used = x.copy(), along(index, axis), new[tuple(map(slice, index.shape))]
    want.__setitem__(places, used) if mode == "set" else getattr(np, mode).at(want, places, used)
    operands = [x, index, new if draw.name == "scatter" else 3]
    return Case(partial(draw.op, axis=axis, mode=mode), operands, [want], index=(1, extent))


@case("one_hot", WIDE)
def _one_hot(draw):
    *outer, classes = draw.of_rank(2)
    index = draw.indices(outer, classes := max(classes, 1))
    return draw.result(np.eye(classes)[index].astype(draw.dtype), index, index=(1, classes))


@case("gather", WIDE + "bool", generic="f64")
def _gather(draw):
    shape = draw.of_rank(1, 4)
    axis, extent, coord = draw.axis(shape), draw.integer(1, 4), tuple(draw.integer(0, 1) for _ in shape)
    x = draw.values(tuple(n + start for n, start in zip(with_extent(shape, axis, extent), coord)))
    index = draw.indices((*draw.choice((), (2,)), min(shape[axis], 3)), extent)
    want = np.take(x[tuple(slice(start, None) for start in coord)], index.astype(int), axis)
    call = partial(draw.op, axis=axis, coord=coord)
    return draw.result(want, Global(x), draw.choice(index, Global(index)), call=call, pipe="MTE2", index=(2, extent))


def paged(draw, count, width):
    """A cache, the tokens and the table of its pages of four rows, and the rows that they name."""
    cache, tokens, pages = draw.small((20, width + 3)), draw.indices(count, 12), np.int32([4, 0, 2])
    return cache, tokens, pages, cache[pages[tokens // 4] * 4 + tokens.astype(int) % 4, :width]


@case("gather_in_ub", WIDE)
def _gather_in_ub(draw):
    cache, tokens, pages, rows = paged(draw, *draw.of_rank(2, 2))
    lists = draw.choice([tokens, pages], [Global(tokens[None]), Global(pages[None])])
    return draw.result(rows, Global(cache), *lists, call=partial(draw.op, block_size=4), pipe="MTE2", index=(2, 12))


@case("index_put", WIDE)
def _index_put(draw):
    count, *rest = shape = draw.of_rank(1, 4)
    extents, accumulate = [draw.integer(1, 3) for _ in range(draw.integer(1, 5 - len(shape)))], draw.coin()
    accumulate &= draw.is_float or draw.dtype.char in "bhi"
    coord = tuple(draw.integer(0, 1) for _ in (*extents, *rest))
    x, new = draw.small(tuple(np.add((*extents, *rest), coord))), draw.small(shape)
    lists, want = tuple(draw.indices(count, extent) for extent in extents), x.copy()
    part = want[tuple(slice(start, None) for start in coord)]
    np.add.at(part, lists, new) if accumulate else part.__setitem__(lists, new)

    def call(tensor, src, *indices):
        draw.op(tensor, src, indices, coord, accumulate=accumulate)

    return Case(call, [Global(x), new, *lists], [want], "MTE3", index=(2, extents[0]))


@case("index_add index_add_ub", ADDABLE)
def _index_add(draw):
    axis, extent, alpha = draw.axis(), draw.integer(1, 4), draw.choice(1, -3, 0.1 if draw.is_float else 100)
    new, index = draw.values(), draw.indices(draw.shape[axis], extent)
    coord = tuple(draw.integer(0, 1) * (draw.name == "index_add") for _ in draw.shape)
    x = draw.values(tuple(np.add(with_extent(draw.shape, axis, extent), coord)))
    want, places = x.copy(), (slice(None),) * (axis % x.ndim) + (index,)
    np.add.at(want[tuple(slice(start, None) for start in coord)], places, new * np.array(alpha).astype(draw.dtype))
    if draw.name == "index_add_ub":
        return Case(partial(draw.op, axis=axis, alpha=alpha), [x, new, index], [want], index=(2, extent))
    call = partial(draw.op, axis=axis, alpha=alpha, coord=coord)
    return Case(call, [Global(x), new, index], [want], "MTE3", index=(2, extent))


@case("index_outcast", STANDARD, may_be_empty=False)
def _index_outcast(draw):
    cache, new = draw.values((3, 4, 1, draw.shape[-1])), draw.values((2, 3, 1, draw.shape[-1]))
    slots, want = draw.rng.integers(0, 12, (2, 3)), cache.copy()
    want.reshape(12, 1, -1)[slots] = new
    return Case(partial(draw.op, block_size=4), [Global(cache), new, slots], [want], "MTE3", index=(2, 12))
