"""Reductions, fills, transfers, changes of order, and sorts."""

from functools import partial

import numpy as np

from tests.support.tileop import philox
from tests.support.tileop_cases.drawing import (
    ARITHMETIC,
    FLOATS,
    INTS,
    LONGS,
    STANDARD,
    WIDE,
    Case,
    F,
    Global,
    as_scalar,
    case,
    wide,
)

FOLDS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
EVERY = WIDE + "bool"


def fold_of(draw):
    return next(word for word in FOLDS if word in draw.name)


def foldable(draw, shape=None):
    """Floats whose sum or product is the same in any order."""
    if not draw.is_float or fold_of(draw) in ("max", "min"):
        return draw.choice(draw.values, draw.small)(shape)
    return draw.small(shape, most=1 if fold_of(draw) == "prod" else 3)


def reduced(draw, x, axis, *results, **options):
    """An empty source leaves the results alone."""
    call = partial(draw.op, axis=axis) if "line" in draw.name else draw.op
    shape = tuple(1 if k == axis % x.ndim else n for k, n in enumerate(x.shape))
    want = [(meaning(x) if x.size else np.ones(shape)).astype(dtype) for meaning, dtype in results]
    return draw.result(want, x, call=call, ulps=0.1 * draw.is_float, **options)


@case("row_sum_single", ARITHMETIC, ARITHMETIC + LONGS, WIDE)
@case("row_prod_single", ARITHMETIC, generic=WIDE)
@case("row_max_single row_min_single", ARITHMETIC, ARITHMETIC + LONGS + "i8 u8", WIDE)
@case("row_sum_line row_max_line row_min_line", ARITHMETIC, ARITHMETIC + LONGS, WIDE)
@case("row_prod_line", ARITHMETIC, generic=WIDE)
def _reduction(draw):
    axis = draw.axis() if "line" in draw.name else -1
    meaning = partial(FOLDS[fold_of(draw)].reduce, axis=axis, keepdims=True)
    return reduced(draw, foldable(draw), axis, (lambda x: meaning(wide(x)), draw.dtype))


@case("row_arg_max_with_value_single row_arg_min_with_value_single", ARITHMETIC, ARITHMETIC + "u16 u32", WIDE)
@case("row_arg_max_with_value_line row_arg_min_with_value_line row_arg_max_line", F + "u16 u32", F + INTS, WIDE)
def _arg_reduction(draw):
    shape, axis = draw.shape, -1
    if "line" in draw.name:
        shape = draw.of_rank(2)
        axis = draw.integer(0, len(shape) - 1 - (draw.dtype.char not in "ef"))
    fold = fold_of(draw)
    value = lambda x: getattr(wide(x), fold)(axis, keepdims=True), draw.dtype
    index = lambda x: getattr(wide(x), f"arg{fold}")(axis, keepdims=True), draw.choice("i4", "u4")
    return reduced(draw, foldable(draw, shape), axis, *[value] * ("value" in draw.name), index)


def unequal_pair(draw):
    """The shorter one's corner of the longer, and the two in either order."""
    axes = {draw.axis() % len(draw.shape) for _ in range(draw.choice(1, 2))}
    corner = tuple(slice(draw.integer(0, n) if k in axes else n) for k, n in enumerate(draw.shape))
    long = foldable(draw)
    return corner, long, foldable(draw, long[corner].shape), draw.coin()


@case("pair_sum pair_max pair_min", ARITHMETIC, WIDE, "f64")
@case("pair_prod", ARITHMETIC, STANDARD, WIDE)
def _pair(draw):
    corner, long, short, swapped = unequal_pair(draw)
    want = long.copy()
    want[corner] = FOLDS[fold_of(draw)](wide(long[corner]), wide(short))
    sources = (short, long) if swapped else (long, short)
    return draw.result(want, *sources, ulps=0.1 * draw.is_float, in_place=(1 + swapped,))


@case("pair_arg_max pair_arg_min", F, generic=WIDE)
def _arg_pair(draw):
    corner, long, short, swapped = unequal_pair(draw)
    pairs = [(x, draw.values(x.shape, np.int32)) for x in (long, short)]
    want, order = [x.copy() for x in pairs[0]], pairs[::-1] if swapped else pairs
    winner = getattr(np.stack([wide(x[corner]) for x, _ in order]), f"arg{fold_of(draw)}")(0)
    for result, first, second in zip(want, *order):
        result[corner] = np.where(winner, second[corner], first[corner])
    return draw.result(want, *order[0], *order[1], in_place=(2 + 2 * swapped,))


@case("cum_operation", ARITHMETIC, ARITHMETIC + "bf16", "i64 f64")
def _running_total(draw):
    x, axis, product = draw.values(), draw.axis(), draw.coin()
    want = (np.multiply if product else np.add).accumulate(x, axis, x.dtype)
    return draw.result(want, x, call=partial(draw.op, axis=axis, product=product), in_place=(1,))


@case("online_softmax", FLOATS, may_be_empty=False)
def _online_softmax(draw):
    scores = draw.small(draw.of_rank(2), np.float32)
    peak = (scores / 2).max(-2, keepdims=True)
    weights = np.exp(wide(scores / 2 - peak))
    return draw.result(
        [weights.astype(draw.dtype), peak, np.float32(weights.sum(-2, keepdims=True))], scores, 0.5, ulps=3
    )


@case("online_softmax_update", "f32")
def _online_softmax_update(draw):
    shape = draw.of_rank(2)
    shapes = [(*shape[:-2], 1, shape[-1])] * 2 + [shape]
    old, new = ([np.abs(draw.small(shape)) for shape in shapes] for _ in range(2))
    peak = np.maximum(old[0], new[0])
    joined = [np.float32(sum(x[k] * np.exp(wide(x[0] - peak)) for x in (old, new))) for k in (1, 2)]
    return draw.result(
        [peak, *joined], *old, *new, call=lambda *x: draw.op(x[:3], x[3:6], x[6:]), ulps=3, in_place=(3, 6)
    )


@case("vec_dup", STANDARD + "bool", EVERY, "f64")
def _vec_dup(draw):
    value = draw.values((1,))
    return draw.result(np.broadcast_to(value, draw.shape), as_scalar(value))


@case("expand", STANDARD + "bool", EVERY, "f64")
def _expand(draw):
    x = draw.values(draw.narrower())
    return draw.result(np.broadcast_to(x, draw.shape), x)


@case("brcb", STANDARD)
def _brcb(draw):
    column = draw.values((*draw.of_rank(1, 3), 1))
    want = np.repeat(column, 32 // column.itemsize, -1)
    return draw.result(want, draw.choice(column, column.swapaxes(-1, -2).copy()))


@case("range", ARITHMETIC + "bf16", ARITHMETIC + "bf16 i64", "f64")
def _range(draw):
    start, step = draw.integer(-9, 9), draw.choice(-3, 1, 0.25 if draw.is_float else 7)
    want = np.broadcast_to(start + step * np.arange(draw.shape[-1]), draw.shape).astype(draw.dtype)
    return draw.result(want, start, step, ulps=0.1 * draw.is_float)


@case("uniform", "", FLOATS)
def _uniform(draw):
    count, key, counter, rounds = draw.shape[-1], draw.integer(0, 2**62), draw.integer(0, 2**62), draw.choice(7, 10)
    words = np.array([philox(key, (5 << 64) + counter + n, rounds) for n in range(64)])
    steps = {"float32": 2**23, "float16": 2**10, "bfloat16": 2**7}[draw.dtype.name]
    want = (words if draw.target == "a5" else words.T).ravel()[:count] % steps / steps
    return draw.result(want.astype(draw.dtype), key, counter, 5, call=partial(draw.op, rounds=rounds))


@case("tri_ul", FLOATS + "i16 u16 i32 u32", generic=WIDE + "f64")
def _tri_ul(draw):
    x, diagonal, upper = draw.values(draw.of_rank(2)), draw.choice(-9, -1, 0, 2, 30, 99), draw.coin()
    want = (np.triu if upper else np.tril)(x, diagonal)
    return draw.result(want, x, diagonal, call=partial(draw.op, upper=upper), in_place=(1,))


@case("pad fill_pad", STANDARD)
def _pad(draw):
    x = draw.values()
    padding = [(0, draw.integer(0, 2) * (draw.name == "pad" or k >= x.ndim - 2)) for k in range(x.ndim)]
    value = -np.inf if draw.is_float else 7
    return draw.result(np.pad(x, padding, constant_values=value), x, call=partial(draw.op, value=value))


@case("trans", STANDARD)
def _trans(draw):
    x = draw.values(draw.of_rank(2))
    return draw.result(x.swapaxes(-1, -2), x)


@case("pack un_pack", WIDE)
def _pack(draw):
    x = draw.values()
    octets = np.frombuffer(x.tobytes(), np.uint8).reshape(*x.shape[:-1], x.shape[-1] * x.itemsize).copy()
    return draw.result(octets, x) if draw.name == "pack" else draw.result(x, octets)


@case("interleave de_interleave", "", STANDARD)
def _interleave(draw):
    whole = draw.values((*draw.shape[:-1], draw.shape[-1] // 2 * 4 + 4))
    halves, phases = [x.copy() for x in np.split(whole, 2, -1)], [whole[..., k::2].copy() for k in (0, 1)]
    if draw.name == "interleave":
        return draw.result(halves, *phases)
    return draw.result(phases, *draw.choice(halves, [whole]))


@case("gather_mask", FLOATS + "i16 u16 i32 u32")
def _gather_mask(draw):
    x, pattern = draw.values(), draw.choice("0101", "1010", "0001", "0010", "0100", "1000", "1111")
    chosen = np.resize([bit == "1" for bit in pattern[::-1]], x.shape[-1])
    return draw.result(x[..., chosen], x, call=partial(draw.op, pattern=f"P{pattern}"))


def window_in_tensor(draw, shape, dtype=None):
    """A larger tensor, the coordinate of a window of this shape in it, and the window's slices."""
    coord = tuple(draw.integer(0, 2) for _ in shape)
    tensor = draw.small(tuple(start + n + draw.integer(0, 1) for start, n in zip(coord, shape)), dtype, 99)
    return tensor, coord, tuple(slice(start, start + n) for start, n in zip(coord, shape))


def transposition(draw):
    """The order of the axes, and the arguments that say it."""
    rank = len(draw.shape)
    if "permute" in draw.name:
        order = tuple(map(int, draw.rng.permutation(rank)))
        return order, (order,)
    if "trans_move" not in draw.name:
        return tuple(range(rank)), ()
    keeps_last = draw.name == "trans_move_out" and draw.target != "generic"
    a, b = (draw.integer(0, max(rank - 1 - keeps_last, 0)) for _ in range(2))
    return tuple({a: b, b: a}.get(k, k) for k in range(rank)), (a, b)


@case("load reshape_load permute permute_elewise trans_move_in", EVERY, generic="f64")
def _load(draw):
    (tensor, coord, part), (order, axes) = window_in_tensor(draw, draw.shape), transposition(draw)
    source, axes = (tensor.ravel(), (tensor.shape,)) if "reshape" in draw.name else (tensor, axes)
    want = tensor[part].transpose(order).astype(np.float32 if "elewise" in draw.name and draw.coin() else draw.dtype)
    return draw.result(want, Global(source), *coord, call=lambda dst, x, *at: draw.op(dst, x, *axes, at), pipe="MTE2")


@case("store store_vec reshape_store trans_move_out", EVERY, generic="f64")
def _store(draw):
    x, (order, axes) = draw.small(), transposition(draw)
    tensor, coord, part = window_in_tensor(draw, x.transpose(order).shape)
    adds = not axes and draw.is_float and draw.coin()
    want, options = tensor.copy(), {"atomic": "AtomicAdd"} if adds else {}
    want[part] = x.transpose(order) + want[part] if adds else x.transpose(order)
    if "reshape" in draw.name:
        tensor, want, axes = tensor.ravel(), want.ravel(), (tensor.shape,)
    return Case(lambda out, x, *at: draw.op(out, x, *axes, at, **options), [Global(tensor), x, *coord], [want], "MTE3")


def records(keys, positions):
    pairs = np.stack([np.float32(keys).view(np.uint32), np.broadcast_to(positions, keys.shape).astype(np.uint32)], -1)
    return pairs.view(np.float32).reshape(*keys.shape[:-1], 2 * keys.shape[-1])


def ranked(keys, run=None):
    """The order in which each run falls. It is stable, and NaN comes first."""
    ranks = -np.nan_to_num(wide(keys), nan=np.inf, posinf=1e300, neginf=-1e300).astype(float)
    return np.lexsort((ranks, np.broadcast_to(np.arange(keys.shape[-1]) // (run or 2**30), keys.shape)))


def sorted_records(keys, run=None, first=0):
    order = ranked(keys, run)
    return records(np.take_along_axis(keys, order, -1), order + first)


def rows_to_sort(draw):
    shape = (*draw.of_rank(1, 3)[:-1], draw.shape[-1] * draw.choice(1, 3))
    return draw.choice(draw.values, draw.small)(shape)


@case("sort top_k", FLOATS)
@case("radix_select", STANDARD)
def _selection(draw):
    x, falling = rows_to_sort(draw), draw.coin()
    if draw.name == "radix_select" and draw.is_float:
        x = np.where((x != x) | (x == 0), 3, x).astype(x.dtype)
    order = ranked(x if falling else -x.astype(float))[..., : draw.choice(None, draw.integer(0, x.shape[-1]))]
    call = partial(draw.op, **{"descending" if draw.name == "sort" else "largest": falling})
    return draw.result(
        [np.take_along_axis(x, order, -1), order.astype(draw.choice("i4", "u4"))],
        x,
        call=call,
        in_place=(2,) * (order.shape == x.shape),
    )


@case("bit_sort", FLOATS)
def _bit_sort(draw):
    x, falling = rows_to_sort(draw), draw.coin()
    want = sorted_records(np.float32(x) if falling else -np.float32(x), 32, 1000)
    return draw.result(want, x, 1000, call=partial(draw.op, descending=falling))


@case("mrg_sort two_tile_mrg_sort", "f32")
def _merge_in_a_row(draw):
    x = rows_to_sort(draw)
    run = draw.choice(32, 96) if draw.name == "mrg_sort" else -(-x.shape[-1] // 8) * 4 + draw.choice(4, 32)
    call = partial(draw.op, run=run) if draw.name == "mrg_sort" else partial(draw.op, split=2 * run)
    return draw.result(sorted_records(x)[..., : 2 * draw.integer(0, x.shape[-1])], sorted_records(x, run), call=call)


@case("tiled_mrg_sort", "f32")
def _merge_of_tensors(draw):
    x = rows_to_sort(draw)
    cuts = sorted(draw.integer(0, x.shape[-1]) for _ in range(draw.integer(1, 3)))
    lists = [sorted_records(part, first=first) for part, first in zip(np.split(x, cuts, -1), (0, *cuts))]
    return draw.result(sorted_records(x)[..., : 2 * draw.integer(0, x.shape[-1])], *lists)


@case("extract extract_single", FLOATS + "i32 u32")
def _extract(draw):
    x, falling, count = draw.values(), draw.coin(), draw.integer(0, draw.shape[-1])
    source = records(x if falling else -x, 0) if draw.is_float else records(np.zeros(x.shape), x)
    return draw.result(x[..., :count], source, call=partial(draw.op, descending=falling))
