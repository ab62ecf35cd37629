"""Unfolding a feature map into the left operand of a matrix product, and the settings for that."""

import struct
from dataclasses import replace

from ptile.ir import formulas
from ptile.ir.access import Access, packed_shape, tile_access
from ptile.ir.expr import Value, all_of, any_of, ceil_to, maximum, product
from ptile.ir.formulas import COL, ROW, Formula, where
from ptile.ir.tile import Tile
from ptile.isa.cube.conv_tiles import convolution, extents
from ptile.isa.cube.placement import packed
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.indexing import gather, in_blocks
from ptile.isa.declare.rules import A2A3, DEVICES, Rule
from ptile.isa.declare.spelling import NO_FUNCTION, ONLY_READ, CppSpelling
from ptile.isa.declare.table import instruction, obeying, on
from ptile.machine.convolution import FEATURE_MAPS, FRACTAL_ROWS, LARGEST, SIDES, Convolution
from ptile.machine.dtypes import FLOATS, STANDARD, i8, i64
from ptile.machine.enums import Pipe, TileType
from ptile.machine.option_names import SetFmatrixModeName

_FMATRIX, _REPEAT, _PADDING = _REGISTERS = ("setfmatrix", "set_img2col_rpt", "set_img2col_padding")
_FIELD_BITS = {"H": 15, "W": 15} | dict.fromkeys(SIDES, 8)  # of the register that `setfmatrix` fills
_MOST = {"filter": 511, "stride": 63, "dilation": 255}
_HEADER = "npu/{}/TImg2col.hpp"

_MAP_FITS = Rule(
    DEVICES,
    _HEADER,
    "The height and the width of the feature map are at most 32,767, and each padding is at most 255.",
    "split the feature map",
    None,
)
_NO_POSITION = Rule(
    A2A3, _HEADER, "There is no `dst_m_position`.", "give each part a Left tile at its own address", None
)
_LATCHED = Rule(
    DEVICES,
    _HEADER,
    "In a MANUAL mode, what `setfmatrix`, `set_img2col_rpt` and `set_img2col_padding` last latched is the "
    "configuration of `src`. On A2A3, a move into `Left` or `Right` may overwrite the first.",
    'call that instruction on the tile first, or use mode="FMATRIX_A_AUTO"',
    None,
)
REPEATS_ONCE = Rule(
    A2A3,
    "common/arch/memory/textract_common.hpp",
    "Most moves into `Left` or `Right` are made by the unit that unfolds feature maps, and would be repeated as the "
    "last `timg2col` was. So its latched `repeat_time` is 1.",
    "call pt.set_img2col_rpt first, on a ConvTile with repeat_time=1",
    None,
)


@NO_FUNCTION
@instruction(pipe=Pipe.S, resizes=("tile",), role="tile state")
def set_conv(
    op: CallContext, tile: Tile, shape: tuple[Value, ...] | None = None, padding: tuple[Value, ...] | None = None
) -> None:
    """Gives a `ConvTile` in `Mat` another shape or padding, or both. They may be run-time values.

    No axis grows past its declared size, and C0 and N0 stay. No data moves: the elements lie densely in the new shape.
    """
    conv = tile.spec.conv
    if conv is None or tile.loc != TileType.Mat:
        op.refuse("{} is not a ConvTile in Mat", tile, fix="use pt.set_valid")
    for name, values, count in (("shape", shape, len(conv.shape)), ("padding", padding, len(SIDES))):
        if values is not None and len(values) != count:
            op.refuse("the {} has {} entries", name, len(values), fix=f"give {count}")
    for axis, size, most in zip(conv.axes, shape or (), conv.shape):
        least = 1 if axis in conv.adjustable else most
        message, fix = "{} cannot have {} = {}", f"keep it from {least} to the declared {most}"
        op.require(all_of(size >= least, size <= most), "out-of-bounds", message, tile, axis, size, fix=fix)
        if axis in conv.adjustable:
            op.state.set(tile, axis, size)
    if shape:
        op.state.set(tile, "rows", product(shape[:-1]))
    for side, size in zip(SIDES, padding or ()):
        message, fix = "the {} padding of {} cannot be {}", f"keep it from 0 to {LARGEST}, with max()"
        op.require(all_of(size >= 0, size <= LARGEST), "operand", message, side, tile, size, fix=fix)
        op.state.set(tile, side, size)


def _feature_map(op: CallContext, tile: Tile) -> Convolution:
    if tile.spec.conv is None or tile.loc != TileType.Mat or tile.spec.conv.layout not in FEATURE_MAPS:
        fix = f"declare it with pt.ConvTile, as {' or '.join(FEATURE_MAPS)}"
        op.refuse("{} does not describe a feature map in Mat", tile, fix=fix)
    return tile.spec.conv


# A device's registers


def _key(op: CallContext, register: str, mode: str) -> tuple[str, bool]:
    """A5 has an A and a B of each. A2A3 has two only of the first."""
    return register, "_B_" in mode and (register == _FMATRIX or not op.on_a2a3)


def _contents(op: CallContext, register: str, tile: Tile) -> Value:
    """A number for what the tile puts in a register. It is 0 for what the register holds at first."""
    conv = convolution(tile)
    if register == _PADDING:
        return int.from_bytes(struct.pack("<d", conv.pad_value), "little", signed=True)
    if register == _REPEAT:
        _NO_POSITION.demand(op, not conv.dst_m_position, "that of {} is {}", tile, conv.dst_m_position)
        repeats = conv.repeat_time != 1 and 1 | conv.repeat_mode << 1 | conv.repeat_time << 2 | conv.repeat_stride << 10
        return conv.dst_m_position << 32 | repeats << 1 | (not op.on_a2a3)  # A5's also holds the pitch of the result
    packed: Value = 0
    for name, bits in _FIELD_BITS.items():
        value, what = op.state.get(tile, name), f"the {name} padding" if name in SIDES else name
        _MAP_FITS.demand(op, value < 1 << bits, "{} of {} is {}", what, tile, value)
        packed = packed * (1 << bits) + value
    return packed


def _latch(op: CallContext, src: Tile, mode: str) -> None:
    _feature_map(op, src)
    if op.on_device and mode.endswith("MANUAL"):
        op.state.register(_key(op, op.name, mode), _contents(op, op.name, src))


@CppSpelling("src mode")
@obeying(_MAP_FITS)
@instruction(pipe=Pipe.S, role="cube setting")
def setfmatrix(op: CallContext, src: Tile, *, mode: SetFmatrixModeName = "FMATRIX_A_MANUAL") -> None:
    """Latches the height, width and padding of a `ConvTile` for `timg2col`. An AUTO mode does nothing.

    On A2A3, most moves into `Left` overwrite the A register, and most from an NZ tile into `Right` overwrite B.
    """
    _latch(op, src, mode)


@CppSpelling("src mode")
@obeying(_NO_POSITION)
@instruction(pipe=Pipe.S, role="cube setting")
def set_img2col_rpt(op: CallContext, src: Tile, *, mode: SetFmatrixModeName = "FMATRIX_A_MANUAL") -> None:
    """Latches the repeat settings of a `ConvTile` for `timg2col`.

    A5 always needs it. A2A3 starts with a single repeat, and needs that again before the moves named in `setfmatrix`.
    """
    _latch(op, src, mode)


@CppSpelling("src mode")
@instruction(pipe=Pipe.S, role="cube setting")
def set_img2col_padding(op: CallContext, src: Tile, *, mode: SetFmatrixModeName = "FMATRIX_A_MANUAL") -> None:
    """Latches the pad value of a `ConvTile` for `timg2col`. A launch starts with 0, which a device does not promise."""
    _latch(op, src, mode)


def borrow_registers(op: CallContext, dst: Tile, src: Tile) -> None:
    """A2A3 makes most moves from `Mat` to the cube's operands by unfolding for a filter of 1x1."""
    turns, of_bytes, is_left = dst.spec.slayout != src.spec.slayout, src.spec.dtype.bits == 8, dst.loc == TileType.Left
    if not src.spec.boxed or (of_bytes if turns else not is_left):
        return

    def in_use(key: tuple[str, bool]) -> bool:
        return op.state.may_be_set(key, key[0]) or op.state.may_be_set(key, timg2col.name)

    if in_use(key := (_FMATRIX, not is_left)):
        op.state.register(key, 0)
    if in_use(key := (_REPEAT, False)):
        REPEATS_ONCE.demand(op, op.state.register(key) == 0, "it is another when {} is moved", src)


def _use_registers(op: CallContext, src: Tile, mode: str) -> None:
    for register in _REGISTERS:
        key, value = _key(op, register, mode), _contents(op, register, src)
        if mode.endswith("AUTO"):
            op.state.register(key, value)
        else:
            _LATCHED.demand(op, op.state.register(key) == value, "{} has not latched that of {}", register, src)


# The unfolding


def _lane(value: Value) -> int | Formula:
    return value if isinstance(value, int) else formulas.scalar(value)


def _divided(number: Formula, *sizes: Value) -> list[Formula]:
    """The digits of a number that is not negative, outermost first. The outermost has no size."""
    digits = []
    for size in (_lane(maximum(size, 1)) for size in reversed(sizes)):
        rest = number / size
        digits.append(number - rest * size)
        number = rest
    return [number, *reversed(digits)]


def _repeated(position: Formula, length: Value, step: int) -> Formula:
    """Each run of `length` positions starts `step` after the one before."""
    repeat, within = _divided(position, length)
    return repeat * step + within


def _destination(op: CallContext, dst: Tile, conv: Convolution, rows: Value, cols: Value) -> Access:
    region = op.part(dst, rows, cols, conv.dst_m_position * FRACTAL_ROWS)
    # The pitch is that of the result, unless the tile is put together from parts.
    in_parts = any(convolution(call.arguments["src"]).dst_m_position for call in op.state.uses(dst, op.name))
    packs = op.on_device and not in_parts
    if not conv.transpose:
        return packed(op, dst, rows, cols) if packs else region
    turned = replace(dst.spec, rows=dst.spec.cols, cols=dst.spec.rows)
    if turned.rows % turned.box[0] or turned.cols % turned.box[1] or turned.nbytes != dst.nbytes:
        message, fix = "the transpose of {} is not in whole fractals of {}x{}", "round up its rows and columns"
        op.refuse(message, dst, *turned.box, fix=fix)
    if conv.dst_m_position:
        op.refuse("a transposed result cannot have a dst_m_position", fix="leave out one of the two")
    stored = packed_shape(turned, (cols, rows)) if packs else None
    access = tile_access(Tile.numbered(turned, dst.which), op.addr(dst), (cols, rows), stored)
    return replace(access, tile=dst).T


def _room(op: CallContext, src: Tile) -> tuple[Value, Value]:
    """How far the filter can move down and across the padded feature map."""
    conv, sizes = convolution(src), extents(op, src)
    left, right, top, bottom = (op.state.get(src, side) for side in SIDES)
    return sizes["H"] + top + bottom - conv.reach(0), sizes["W"] + left + right - conv.reach(1)


def _within_one_image(op: CallContext, dst: Tile, src: Tile, pos_m: Value) -> Value:
    conv, sizes = convolution(src), extents(op, src)
    repeats = 0 if conv.repeat_mode else (conv.repeat_time - 1) * conv.repeat_stride * FRACTAL_ROWS
    positions = product(n // stride + 1 for n, stride in zip(_room(op, src), conv.stride))
    return any_of(sizes["N"] * sizes.get("D", 1) <= 1, pos_m + repeats + op.valid(dst)[0] <= positions)


_UNFOLDING = (
    Rule(
        DEVICES,
        _HEADER,
        "A side of the filter is at most 511, a stride at most 63, and a dilation at most 255.",
        "use a smaller one",
        lambda op, src: all(max(getattr(convolution(src), name)) <= most for name, most in _MOST.items()),
    ),
    Rule(
        A2A3,
        _HEADER,
        "Bytes are not transposed as they are unfolded.",
        "leave out transpose=",
        lambda op, src: not convolution(src).transpose or src.spec.dtype.bits > 8,
        inferred=True,
    ),
    Rule(
        DEVICES,
        _HEADER,
        "The unfolded rows end within the first image and depth of `src`, as a device is told only one height and "
        "width.",
        "unfold one image at a time, from a ConvTile of its own",
        _within_one_image,
        inferred=True,
    ),
    _MAP_FITS,
    _NO_POSITION,
    _LATCHED,
)


def _source(op: CallContext, src: Tile, row: Formula, block: Formula) -> Formula:
    """The row of `src` that is at a row, and a block of C0 columns, of the unfolded matrix; or -1 in the padding."""
    conv, sizes = convolution(src), extents(op, src)
    left, _, top, _ = (op.state.get(src, side) for side in SIDES)
    room = _room(op, src)
    message = "the filter is larger than the padded feature map of {}"
    op.require(all_of(room[0] >= 0, room[1] >= 0), "operand", message, src, fix="add padding")
    depth, blocks = sizes.get("D", 1), sizes["C1"]
    image, plane, *output = _divided(row, depth, *(n // stride + 1 for n, stride in zip(room, conv.stride)))
    channel, *tap = _divided(block, *conv.filter)
    channel += plane * _lane(blocks)
    index = image * _lane(depth * blocks) + channel
    found = (image < _lane(sizes["N"])) & (channel < _lane(depth * blocks))
    for axis, (size, before) in enumerate(((sizes["H"], top), (sizes["W"], left))):
        position = output[axis] * conv.stride[axis] + tap[axis] * conv.dilation[axis] - _lane(before)
        index, found = index * _lane(size) + position, found & (position >= 0) & (position < _lane(size))
    return where(found, index, -1)


@ONLY_READ
@CppSpelling("dst src mode")
@obeying(*_UNFOLDING)
@instruction(pipe=Pipe.MTE1, dtypes=on(FLOATS | {i8}, STANDARD))
def timg2col(
    op: CallContext,
    dst: Tile,
    src: Tile,
    pos_m: Value = 0,
    pos_k: Value = 0,
    *,
    mode: SetFmatrixModeName = "FMATRIX_A_MANUAL",
) -> None:
    """Fills a `Left` tile from (`pos_m`, `pos_k`) of the unfolded feature map of a `pt.ConvTile`.

    A row is an output position (n, oh, ow), and a column is (c1, kh, kw, c0). For NDC1HWC0 a row is (n, d, oh, ow),
    and the columns go on into the following depths. Whatever lies outside the map reads the pad value. Columns are
    filled to a whole block. In a MANUAL mode, a device uses what `setfmatrix`, `set_img2col_rpt` and
    `set_img2col_padding` latched. The rest of the tile's settings are inferred from the hardware's manuals:

    - With a `repeat_time` other than 1, the valid size of `dst` is that of one repeat. In `repeat_mode` 0, each starts
      16 * `repeat_stride` rows after the one before, and lands below it. In mode 1, each starts `repeat_stride` blocks
      of 32 bytes further along, and lands on its right.
    - On A5, the result starts at row 16 * `dst_m_position` of `dst`.
    - With `transpose`, the bytes of `dst` get the transposed result. Unless it is square, read them through a `Left`
      tile of the swapped shape, with `treshape`.
    """
    conv, dtype = _feature_map(op, src), op.dtype(dst, src)
    conv.verify_blocks(dtype)
    op.placed(dst, TileType.Left, op.target.left_layout)
    width, c0 = dtype.per_block, conv.shape[-1]
    if dst.spec.layout not in ("ND", "NZ", "ZZ") or dst.spec.box[1] not in (1, width):
        op.refuse("{} is {}, whose rows are not in blocks", dst, dst.spec, fix="use the usual layout of Left")
    if op.on_device:
        _use_registers(op, src, mode)
    message = "the position ({}, {}) is outside 0 to 65535"
    inside = all_of(pos_m >= 0, pos_k >= 0, pos_m < 1 << 16, pos_k < 1 << 16)
    op.require(inside, "out-of-bounds", message, pos_m, pos_k, fix="split the feature map")
    message = "the column {} is not a multiple of {}"
    op.require(pos_k % width == 0, "alignment", message, pos_k, width, fix="start at a whole block")

    rows, cols = op.valid(dst)
    cols = ceil_to(cols, width)
    down, across = (1, conv.repeat_time) if conv.repeat_mode else (conv.repeat_time, 1)
    rows = ceil_to(rows, FRACTAL_ROWS) if down > 1 else rows
    out = _destination(op, dst, conv, rows * down, cols * across)
    within: Formula | None = None
    if c0 == width and not conv.transpose:  # whole blocks can be copied
        count = cols * across // width
        out, (row, block) = in_blocks(out, width, count), _divided(ROW.convert(i64), count)
    else:
        row, (block, within) = ROW.convert(i64), _divided(COL.convert(i64), c0)
    if down > 1:
        row = _repeated(row, rows, conv.repeat_stride * FRACTAL_ROWS)
    if across > 1:
        block = _repeated(block, cols // c0, conv.repeat_stride * width // c0)
    picked = _source(op, src, row + formulas.scalar(pos_m), block + formulas.scalar(pos_k // c0))
    gather(op, out, op.whole(src), picked, within, op.scalar(conv.pad_value, dtype))
