"""`pto::ConvTile`. Its settings can change in C++ and are fixed in the IR, so each use gets a tile that has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from ptile.cpp.reader.operands import HANDLERS, MAKERS, CallScope, TileOperand
from ptile.cpp.reader.tiles import PlainTile, handle_of
from ptile.cpp.reader.values import Datum
from ptile.cpp.reader.vocabulary import ENUMERATIONS
from ptile.errors import PtileError
from ptile.ir.conv_tile import ConvTile
from ptile.ir.expr import Expr, Value, any_of, ceil_div, constant
from ptile.ir.tile import Tile
from ptile.isa.control.scalar import tsubview
from ptile.isa.cube.img2col import set_conv
from ptile.machine import dtypes
from ptile.machine.convolution import AXES, FEATURE_MAPS, FRACTAL_ROWS, LARGEST, RARE_SETTINGS
from ptile.machine.dtypes import DType
from ptile.machine.enums import TileType
from ptile.machine.targets import BLOCK

_DYNAMIC = -1
_LAYOUTS = {number: name for name, number in ENUMERATIONS["Layout"].numbers.items()}
_MOST_PADDING = 255


@dataclass
class ConvType:
    """The C++ type of a `ConvTile`.

    `largest` has the greatest constant that each axis has been given, or -1. `size` is the type's own bound.
    """

    dtype: DType
    layout: str
    size: int
    largest: list[int]

    @property
    def axes(self) -> list[str]:
        return next(axes for order in AXES[self.layout] if len(axes := order.split()) == len(self.largest))

    def bounds(self, scope: CallScope, shape: Sequence[Value]) -> tuple[int, ...]:
        """A capacity for this shape. One axis that is never given a constant gets all the room that is left."""
        known = [most if isinstance(size, Expr) else size for size, most in zip(shape, self.largest)]
        if known.count(_DYNAMIC) > 1:
            fix = "call SetDynamicShape with the largest sizes, as constants, first"
            scope.state.refuse("a ConvTile with several sizes that are known only at run time", fix)
        room = self.size * 8 // self.dtype.bits // max(abs(prod(known)), 1)
        return tuple(min(max(room, 1), LARGEST) if size == _DYNAMIC else size for size in known)


class ConvSettings(NamedTuple):
    """The members of a `ConvTile` that describe its convolution.

    `fixed` has the filter, the stride and the dilation as (height, width), the pad value, and the rare settings.
    """

    shape: tuple[Value, ...]
    padding: tuple[Value, ...]
    feature_map: tuple[Value, ...]  # the height, width and channels that the unfolding assumes
    fixed: tuple[Value, ...]
    result_pitch: Datum


@dataclass
class ConvOperand(TileOperand):
    """A `ConvTile` that is passed to an instruction. `holder` has the address."""

    holder: PlainTile
    settings: ConvSettings

    @property
    def is_set(self) -> bool:
        return self.holder.is_set

    def require_set(self, scope: CallScope, only_address: bool = False) -> bool:
        return self.holder.require_set(scope)

    def resolved(self, scope: CallScope, call: str, operands: Sequence[Any]) -> Tile:
        holder, type = self.holder.tile, scope.objects["conv", self.holder.numbers[0]]
        sizes, options = dict(zip(type.axes, self.settings.shape)), dict[str, Any]()
        padding: tuple[Value, ...] = (0, 0, 0, 0)
        if call in ("setfmatrix", "timg2col") and type.layout in FEATURE_MAPS:
            (sizes["H"], sizes["W"], channels), padding = self.settings.feature_map, self.settings.padding
            if call == "timg2col":
                sizes["C1"] = ceil_div(channels, sizes["C0"] * sizes.get("D", 1))
            given = any_of(*(sizes[axis] == 0 for axis in ("H", "W", "C1"))) ^ True
            fix = "call SetFmapH, SetFmapW and SetChannelSize first"
            scope.state.check(given, "uninitialized", "the size of a feature map is used before it is set", fix=fix)
            sizes = {axis: size if isinstance(size, Expr) else max(size, 1) for axis, size in sizes.items()}
        if call in ("timg2col", "set_img2col_rpt", "set_img2col_padding"):
            options = self._fixed(scope, unfolds=call == "timg2col")
        if call == "timg2col" and scope.state.builder.target.name == "a5":
            self._check_pitch(scope, operands[0].tile, options)
        shape, conv = tuple(sizes.values()), holder.spec.conv
        is_fixed = not any(isinstance(value, Expr) for value in (*shape, *padding))
        if is_fixed and conv and conv.shape == shape and not any(padding) and not options:
            return holder
        most = tuple(_MOST_PADDING if isinstance(side, Expr) else side for side in padding)
        bounds = type.bounds(scope, shape)
        tile = ConvTile(type.dtype, bounds, layout=type.layout, loc=holder.loc, padding=most, addr=0, **options)  # type: ignore[arg-type]
        name = scope.state.builder.tiles[self.holder.numbers[0]].name
        handle_of(scope, tile, name, tile.shape if is_fixed else (None, None))
        tsubview(tile, holder, 0, 0)
        if not is_fixed:
            set_conv(tile, shape, padding)
        return tile

    def _fixed(self, scope: CallScope, unfolds: bool) -> dict[str, Any]:
        values = [constant(value) for value in self.settings.fixed]
        if None in values:
            what = "a ConvTile whose filter, stride, dilation, pad value or repeats are known only at run time"
            scope.state.refuse(what, "make them constants or template arguments")
        window = {"filter": values[0:2], "stride": values[2:4], "dilation": values[4:6]} if unfolds else {}
        return {**window, "pad_value": values[6], **dict(zip(RARE_SETTINGS, values[7:]))}

    def _check_pitch(self, scope: CallScope, dst: Tile, options: dict[str, Any]) -> None:
        """A5 is told how many fractals high the result is: just as high as it is, or as `dst` if that has parts."""
        axis = int(options["transpose"])
        repeats = options["repeat_time"] if options["repeat_mode"] == axis else 1
        pitch, needed = self.settings.result_pitch.value, ceil_div(dst.valid[axis], FRACTAL_ROWS) * repeats
        fits = any_of(pitch == needed, pitch == ceil_div(dst.spec.rows, FRACTAL_ROWS))
        message = "the result of TIMG2COL is {} fractals high, and its ConvTile says {}"
        scope.state.check(fits, "operand", message, needed, pitch, fix="call SetDstStride with that height")


@MAKERS.of("conv_tile")
def _conv_tile(scope: CallScope, holder: PlainTile, *settings: Any) -> ConvOperand:
    return ConvOperand(holder, ConvSettings(*settings))


@HANDLERS.of("new_conv_tile")
def _new_conv_tile(scope: CallScope, loc: TileType, dtype: str, *numbers: Datum) -> Datum:
    layout, size, is_automatic, rank, *shape = (int(number.value) for number in numbers)
    type, addr = ConvType(dtypes.BY_NAME[dtype], _LAYOUTS[layout], size, shape[:rank]), None if is_automatic else 0
    if _DYNAMIC not in shape:
        tile: Tile = ConvTile(type.dtype, tuple(type.largest), layout=type.layout, loc=loc, addr=addr)
    elif any(len(order.split()) == rank for order in AXES.get(type.layout, ())):
        room = ceil_div(size, BLOCK) * BLOCK if is_automatic else BLOCK
        tile = Tile(dtypes.u8, (1, room), loc=loc, blayout="RowMajor", slayout="NoneBox", addr=addr)
    else:
        raise PtileError("operand", f"there is no {type.layout} ConvTile of {rank} axes", "see `pt.ConvTile`")
    scope.objects["conv", tile.which] = type
    return handle_of(scope, tile, scope.state.names.current(), tile.shape)


@HANDLERS.of("note_conv_shape")
def _note_conv_shape(scope: CallScope, holder: PlainTile, *shape: Datum) -> None:
    for type in (scope.objects["conv", number] for number in holder.numbers):
        pairs = zip(type.largest, (size.value for size in shape))
        type.largest = [most if isinstance(size, Expr) else max(most, size) for most, size in pairs]
