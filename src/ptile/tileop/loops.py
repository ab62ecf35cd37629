"""Loops over the parts of TileTensors, the scratch that each part may use, and the order between inner steps."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import ptile as pt
from ptile.ir.context import current
from ptile.ir.expr import Value, maximum, minimum, same
from ptile.ir.tile import Tile
from ptile.ir.tile_tensor import TileTensor, subview
from ptile.machine.dtypes import DType, bit, signed, u8
from ptile.machine.layouts import round_up
from ptile.machine.targets import BLOCK
from ptile.tileop.operands import element, held, padded, target

EVENT_ID = 7
LONG_COLUMNS = 32  # the 64-bit integers of a row that every A5 instruction handles, and does not write past
_OWN_SCRATCH = 16 * 1024  # bytes that a TileOp aims to stay within on a device, where it is given no `tmp`


def barrier() -> None:
    """Between dependent vector instructions. A5 orders them itself."""
    if target().name == "a2a3":
        pt.pipe_barrier("V")


def step(instruction: Callable[..., Any], *operands: Any, **options: Any) -> None:
    """A vector instruction that later ones depend on."""
    instruction(*operands, **options)
    barrier()


def copy(out: Tile, src: Tile) -> None:
    """Over the smaller valid region. A2A3's TMOV needs equal capacities, and writes whole blocks."""
    if not target().is_device:
        pt.tmov(out, src)
        return
    (rows, cols), bits = [minimum(a, b) for a, b in zip(out.valid, src.valid)], out.spec.dtype.bits
    words, by_or = 2 if bits == 64 else 1, target().name == "a2a3" and bits >= 8  # neither moves 64 bits at once
    dtype = signed(bits // words) if by_or or words > 1 else None
    into, source = (subview(x, (x.shape[0], x.shape[1] * words), (rows, cols * words), 0, 0, dtype) for x in (out, src))
    if by_or:
        pt.tor(into, source, source)
    else:
        pt.tmov(into, source)


def gather_by_mask(out: Tile, src: Tile, pattern: pt.MaskPattern) -> None:
    """Gathers the positions of one row that a pattern selects. PTO wants the whole of `out` valid, although it writes
    only what is chosen.
    """
    pt.tgather(subview(out, out.shape, out.shape, 0), src, mask_pattern=pattern)


def handoff(*pipes: str) -> None:
    """Later work on each pipe follows earlier work on the one before it."""
    for earlier, later in zip(pipes, pipes[1:]):  # noqa: RUF007
        pt.set_wait_flag(pt.Pipe(earlier), pt.Pipe(later), EVENT_ID)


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


def piece_of(tile: Tile, row: Value, start: int, width: int) -> Tile:
    """Up to `width` columns of one row. It is empty where it lies outside the tile's valid region."""
    (rows, cols), (height, pitch) = tile.valid, tile.shape
    valid = minimum(maximum(rows - row, 0), 1), minimum(maximum(cols - start, 0), width)
    first = start if start < pitch else 0
    return subview(tile, (1, min(width, pitch - first)), valid, minimum(row, height - 1), first)


def starts(tile: Tile, width: int) -> list[int]:
    return list(range(0, tile.shape[1], width))


def in_pieces(width: int | None, instruction: Callable[..., Any], *tiles: Tile) -> None:
    """An instruction that takes at most `width` columns, over the valid region of the first tile."""
    if width is None or tiles[0].shape[1] <= width:
        instruction(*tiles)
        return
    for row in range(tiles[0].valid[0]):
        for start in starts(tiles[0], width):
            instruction(*[piece_of(tile, row, start, width) for tile in tiles])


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


class ScratchPool:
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


class _SweptOperand(NamedTuple):
    """An operand of a loop over parts. `repeats` says along which axes it is broadcast."""

    storage: Tile
    shape: tuple[int, ...]
    repeats: tuple[bool, ...]


def repeats(tensor: TileTensor, extents: Sequence[Value]) -> tuple[bool, ...]:
    """For each of five axes, whether the tensor is broadcast along it, which needs a size of 1 at compile time."""
    axes = zip(padded(tensor.shape), padded(tensor.valid), padded(extents))
    return tuple([(most == 1 or same(have, 1)) and not same(want, 1) for most, have, want in axes])


def _folded(operands: list[_SweptOperand], valid: tuple[Value, ...]) -> tuple[list[_SweptOperand], tuple[Value, ...]]:
    """Planes whose rows are all valid follow one another without a gap, so one instruction can take several."""
    if len(valid) < 3 or any(any(x.repeats[-3:-1]) or not same(x.shape[-2], valid[-2]) for x in operands):
        return operands, valid

    def fold(extents: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*extents[:-3], extents[-3] * extents[-2], extents[-1])

    return _folded(
        [_SweptOperand(x.storage, fold(x.shape), x.repeats[:-3] + x.repeats[-2:]) for x in operands], fold(valid)
    )


class _Run(NamedTuple):
    """A stretch of equal parts: `pieces` of one `size` along an axis, from `start`. A `whole` one is all of
    the axis.
    """

    start: int
    size: int
    pieces: int = 1
    whole: bool = False

    def needed(self, valid: Value) -> Value:
        return 1 if self.whole else minimum((valid - self.start + self.size - 1) // self.size, self.pieces)

    def extent(self, first: Value, valid: Value) -> Value:
        return valid if self.whole else 1 if self.size == 1 else minimum(self.size, valid - first)


def _cut(capacity: int, most: int, unit: int = 1) -> list[_Run]:
    """A short last piece has its own size, so that no view reaches past its tensor. A large divisor avoids one."""
    if capacity <= most:
        return [_Run(0, capacity, whole=True)]
    size = min(max(most // unit, 1) * unit, capacity)
    size = next((n for n in range(size, size // 2, -unit) if capacity % n == 0), size)
    pieces, rest = divmod(capacity, size)
    return [_Run(0, size, pieces)] + [_Run(pieces * size, rest)] * bool(rest)


def _bands(operands: list[_SweptOperand], elements: int | None) -> list[tuple[_Run, _Run]]:
    """Parts of a plane that have at most so many elements: several rows, or else pieces of one."""
    height, width = (min(x.shape[axis] for x in operands if not x.repeats[axis]) for axis in (-2, -1))
    pitch = operands[0].shape[-1]
    if elements is None or pitch <= elements:
        return [(rows, _Run(0, pitch, whole=True)) for rows in _cut(height, elements // pitch if elements else height)]
    unit = max(x.storage.spec.dtype.per_block for x in operands)
    return [(_cut(height, 1)[0], cols) for cols in _cut(width, elements, unit)]


def _spread(tile: Tile, rows: bool, cols: bool, scratch: ScratchPool) -> Tile:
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
        _SweptOperand(x.storage, padded(x.shape), repeats(x, valid) if broadcast and k else (False,) * len(valid))
        for k, x in enumerate(tensors)
    ]
    if tmp is None:  # the caller sizes it for one plane
        operands, valid = _folded(operands, valid)
    needs += sum([element(x).bits // 8 for x, operand in zip(tensors, operands) if any(operand.repeats[-2:])])
    on_device = target().is_device
    room = _OWN_SCRATCH * (1 if on_device else 4) if tmp is None else tmp.nbytes - reserved

    def part(rows: _Run, cols: _Run, *index: Value) -> None:
        row, col = rows.start + index[-2] * rows.size, cols.start + index[-1] * cols.size
        size = rows.extent(row, valid[-2]), cols.extent(col, valid[-1])
        scratch = ScratchPool(tmp, (rows.size, cols.size), size)

        def tile(x: _SweptOperand) -> Tile:
            *outer, first = [0 if repeat else at for repeat, at in zip(x.repeats, (*index[:-2], row, col))]
            (one_row, one_col), dtype = x.repeats[-2:], held(x.storage.spec.dtype)
            width = x.shape[-1] if cols.whole or one_col else round_up(cols.size, dtype.per_block if on_device else 1)
            extent = 1 if one_row else size[0], 1 if one_col else size[1]
            view = subview(
                x.storage, (1 if one_row else rows.size, width), extent, flat_index(outer, x.shape), first, dtype
            )
            return _spread(view, one_row, one_col, scratch)

        body(scratch, *[tile(x) for x in operands])
        if scratch.handed_out:
            barrier()

    elements = max(room // needs, 1) if needs else None
    if target().name == "a5" and operands[0].shape[-1] > LONG_COLUMNS and any(element(x).bits == 64 for x in tensors):
        elements = min(elements or LONG_COLUMNS, LONG_COLUMNS)
    for rows, cols in _bands(operands, elements):
        for_each((*valid[:-2], rows.needed(valid[-2]), cols.needed(valid[-1])), partial(part, rows, cols))
