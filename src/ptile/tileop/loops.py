"""Loops over the parts of TileTensors, the scratch that each part may use, and the order between inner steps."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ptile as pt
from ptile.ir.context import current
from ptile.ir.expr import Value, minimum, same
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor, subview
from ptile.machine.dtypes import DType, bit, signed, u8
from ptile.machine.layouts import round_up
from ptile.machine.targets import BLOCK
from ptile.tileop.operands import element, held, padded, target

EVENT_ID = 7
_OWN_SCRATCH = 16 * 1024  # bytes that a TileOp aims to stay within on a device, where it is given no `tmp`


def barrier() -> None:
    """Between dependent vector instructions. A5 orders them itself."""
    if target().name == "a2a3":
        pt.pipe_barrier("V")


def step(instruction: Callable[..., Any], *operands: Any, **options: Any) -> None:
    """A vector instruction that later ones depend on."""
    instruction(*operands, **options)
    barrier()


def handoff(*pipes: str) -> None:
    """Later work on each pipe follows earlier work on the one before it."""
    for earlier, later in zip(pipes, pipes[1:]):  # noqa: RUF007
        pt.set_wait_flag(earlier, later, EVENT_ID)


def for_each(extents: Sequence[Value], body: Callable[..., None], *outer: Value) -> None:
    """Calls `body` with every index below `extents`. An axis that is known to have one position gets no loop."""
    if len(outer) == len(extents):
        with current("a TileOp").scope():
            body(*outer)
    elif same(extents[len(outer)], 1):
        for_each(extents, body, *outer, 0)
    else:
        for index in range(extents[len(outer)]):
            for_each(extents, body, *outer, index)


def flat_index(index: Sequence[Value], extents: Sequence[Value]) -> Value:
    number: Value = 0
    for position, extent in zip(index, extents):
        number = number * extent + position
    return number


def split_index(number: Value, extents: Sequence[Value]) -> tuple[Value, ...]:
    """The inverse of `flat_index`, for a number that is in range."""
    if all(same(extent, 1) for extent in extents[:-1]):
        return (0,) * (len(extents) - 1) + (number,) * bool(extents)
    return (*split_index(number // extents[-1], extents[:-1]), number % extents[-1])


def on_scalar_pipe(extents: Sequence[Value], body: Callable[..., None]) -> None:
    """`for_each` over single elements, inside a TileOp that is work on V to flags."""
    handoff("V", "S")
    for_each(extents, body)
    handoff("S", "V")


def replaced(index: Sequence[Value], axis: int, value: Value) -> tuple[Value, ...]:
    return (*index[:axis], value, *index[axis + 1 :])


def plane(tensor: TileTensor, index: Sequence[Value], dtype: DType | None = None) -> Tile:
    """The last two axes, at an index along each of the three outer ones."""
    *outer, rows, cols = padded(tensor.shape)
    first = flat_index(index, outer) * rows
    return subview(tensor.storage, (rows, cols), padded(tensor.valid)[-2:], first, 0, dtype or held(element(tensor)))


def row_of(tensor: TileTensor, index: Sequence[Value], cols: Value | None = None, dtype: DType | None = None) -> Tile:
    """One row, at an index along each of the four outer axes."""
    valid, row = (1, tensor.valid[-1] if cols is None else cols), flat_index(index, padded(tensor.shape))
    return subview(tensor.storage, (1, tensor.shape[-1]), valid, row, 0, dtype or held(element(tensor)))


def position_of(tensor: TileTensor, index: Sequence[Value]) -> tuple[Value, Value]:
    """Where an element lies in the tensor's storage. Zeros at the start of the index may be left out."""
    *outer, col = padded(index, filler=0)
    return flat_index(outer, padded(tensor.shape)), col


def bits_of(tensor: TileTensor) -> Tile:
    """The storage as integers, through which the scalar pipe moves any element unchanged."""
    whole = tensor.storage
    return subview(whole, whole.shape, whole.shape, 0, 0, signed(whole.spec.dtype.bits))


class Scratch:
    """Hands out tiles, by default of one shape: from the caller's `tmp` while it lasts, and then placed by ptile."""

    def __init__(self, tmp: Tile | None, shape: tuple[int, int], valid: tuple[Value, Value] | None = None) -> None:
        self.tmp, self.shape, self.valid, self.used = tmp, shape, valid or shape, 0
        self.handed_out = False

    def __call__(self, dtype: DType, shape: tuple[int, int] | None = None, valid: Any = None) -> Tile:
        (rows, cols), valid = shape or self.shape, valid or shape or self.valid
        if dtype is bit:
            dtype, cols, valid = u8, -(-cols // 8), (valid[0], (valid[1] + 7) // 8)
        shape, self.handed_out = (rows, round_up(cols, dtype.per_block)), True
        start, end = self.used, self.used + math.prod(shape) * dtype.bits // 8
        if self.tmp is None or end > self.tmp.nbytes:
            return Tile(dtype, shape, valid=valid, blayout="RowMajor")
        self.used = round_up(end, BLOCK)
        row, col = divmod(start * 8 // self.tmp.spec.dtype.bits, self.tmp.spec.cols)
        return subview(self.tmp, shape, valid, row, col, dtype)


class _Operand(NamedTuple):
    """`repeats` says along which axes one position stands for all."""

    storage: Tile
    shape: tuple[int, ...]
    repeats: tuple[bool, ...]


def repeats(tensor: TileTensor, extents: Sequence[Value]) -> tuple[bool, ...]:
    """Of five axes, those that broadcast: the tensor is known at compile time to have one position there."""
    axes = zip(padded(tensor.shape), padded(tensor.valid), padded(extents))
    return tuple([(most == 1 or same(have, 1)) and not same(want, 1) for most, have, want in axes])


def _folded(operands: list[_Operand], valid: tuple[Value, ...]) -> tuple[list[_Operand], tuple[Value, ...]]:
    """Planes whose rows are all valid follow one another without a gap, so one instruction can take several."""
    if len(valid) < 3 or any(any(x.repeats[-3:-1]) or not same(x.shape[-2], valid[-2]) for x in operands):
        return operands, valid

    def fold(extents: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*extents[:-3], extents[-3] * extents[-2], extents[-1])

    return _folded([_Operand(x.storage, fold(x.shape), x.repeats[:-3] + x.repeats[-2:]) for x in operands], fold(valid))


def _largest_divisor(number: int, most: int, unit: int = 1) -> int:
    multiples = reversed(tuple(range(unit, min(most, number) + 1, unit)))
    return next((n for n in multiples if number % n == 0), min(unit, number))


def _band(operands: list[_Operand], elements: int | None) -> tuple[int, int]:
    """The part of a plane that is taken at once. It divides each operand, so that no view reaches past its tensor."""
    heights, widths = ([x.shape[axis] for x in operands if not x.repeats[axis]] for axis in (-2, -1))
    if elements is None or min(heights) * widths[0] <= elements:
        return min(heights), widths[0]
    if widths[0] <= elements:
        return _largest_divisor(math.gcd(*heights), elements // widths[0]), widths[0]
    unit = max([x.storage.spec.dtype.per_block for x in operands]) if target().is_device else 1
    return 1, _largest_divisor(math.gcd(*widths), elements, unit)


def _spread(tile: Tile, rows: bool, cols: bool, scratch: Scratch) -> Tile:
    """A tile with one row or one column, repeated to the shape of the scratch."""
    dtype = tile.spec.dtype
    if rows:
        tall = scratch(dtype, (scratch.shape[0], 1), (scratch.valid[0], 1)) if cols else scratch(dtype)
        step(pt.tcolexpand, tall, tile)
        tile = tall
    if cols:
        wide = scratch(dtype)
        step(pt.trowexpand, wide, tile)
        tile = wide
    return tile


def sweep(
    tensors: Sequence[TileTensor],
    body: Callable[..., None],
    *,
    needs: int = 0,
    tmp: Tile | None = None,
    reserved: int = 0,
    broadcast: bool = False,
) -> None:
    """Calls `body(scratch, *tiles)` on matching parts of the tensors, which cover the valid region of the first.

    `needs` is the body's scratch, in bytes for each element, beside the `reserved` bytes. The parts are as large as
    that allows.
    """
    valid = padded(tensors[0].valid)
    operands = [
        _Operand(x.storage, padded(x.shape), repeats(x, valid) if broadcast and k else (False,) * len(valid))
        for k, x in enumerate(tensors)
    ]
    if tmp is None:  # the caller sizes it for one plane
        operands, valid = _folded(operands, valid)
    needs += sum([element(x).bits // 8 for x, operand in zip(tensors, operands) if any(operand.repeats[-2:])])
    room = _OWN_SCRATCH * (1 if target().is_device else 4) if tmp is None else tmp.nbytes - reserved
    height, width = _band(operands, room // needs if needs else None)
    whole = height == min([x.shape[-2] for x in operands if not x.repeats[-2]]), width == operands[0].shape[-1]

    def part(*index: Value) -> None:
        row, col = index[-2] * height, index[-1] * width
        size = (
            valid[-2] if whole[0] else 1 if height == 1 else minimum(height, valid[-2] - row),
            valid[-1] if whole[1] else minimum(width, valid[-1] - col),
        )
        scratch = Scratch(tmp, (height, width), size)

        def tile(x: _Operand) -> Tile:
            *outer, first = [0 if repeat else at for repeat, at in zip(x.repeats, (*index[:-2], row, col))]
            one_row, one_col = x.repeats[-2:]
            shape = 1 if one_row else height, x.shape[-1] if whole[1] or one_col else width
            extent = 1 if one_row else size[0], 1 if one_col else size[1]
            view = subview(x.storage, shape, extent, flat_index(outer, x.shape), first, held(x.storage.spec.dtype))
            return _spread(view, one_row, one_col, scratch)

        body(scratch, *[tile(x) for x in operands])
        if scratch.handed_out:
            barrier()

    counts = [1 if once else (n + unit - 1) // unit for once, n, unit in zip(whole, valid[-2:], (height, width))]
    for_each((*valid[:-2], *counts), part)
