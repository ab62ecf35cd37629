"""What a device asks of a transfer between global memory and a tile."""

from collections.abc import Callable
from dataclasses import dataclass

from ptile.errors import Kind
from ptile.ir.expr import Value, all_of, any_of, product
from ptile.ir.tensor import MAX_RANK, GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.declare.views import oriented, with_blocks
from ptile.machine.dtypes import FP4, LONGS, f8e8m0, hif8
from ptile.machine.enums import Layout, PadValue, TileType
from ptile.machine.layouts import TileSpec

_LOAD_A2A3, _LOAD_A5 = "common/arch/memory/tload_common.hpp", "common/arch/register/tload_common.hpp"
_LONGEST_GAP = 0xFFFF  # blocks of 32 bytes


@dataclass(frozen=True)
class Transfer:
    """A tile and the view that it meets. A device moves it in bursts: runs of elements that are adjacent in both."""

    op: CallContext
    view: View
    tile: Tile
    storing: bool

    @property
    def spec(self) -> TileSpec:
        return self.tile.spec

    @property
    def keeps_layout(self) -> bool:
        return self.view.layout == self.spec.layout

    def bursts(self) -> tuple[Value, Value, Value]:
        """The number of bursts in one step of the outer dimensions, their length, and their stride in the view."""
        shape, strides = self.view.padded()
        if self.view.layout == Layout.NZ:
            return shape[1], product(shape[2:]), strides[1]
        along, across = (3, 4) if self.view.layout == Layout.DN else (4, 3)
        return shape[across], shape[along], strides[across]

    def is_in_blocks(self) -> bool:
        """Whether A2A3 counts in blocks of 32 bytes. It loads a single line into `Mat` as it does fractals."""
        is_line = not self.storing and not self.spec.boxed and 1 in self.tile.shape
        return self.spec.loc == TileType.Mat and self.keeps_layout and not is_line


def _rule(
    targets: tuple[str, ...],
    header: str,
    text: str,
    fix: str,
    test: Callable[[Transfer], Value],
    kind: Kind = "operand",
    inferred: bool = False,
) -> Rule:
    """A rule for either direction, on the tiles that are no `ConvTile`."""

    def holds(op: CallContext, dst: Tile | GlobalTensor, src: Tile | GlobalTensor) -> Value:
        tile, tensor = (dst, src) if isinstance(dst, Tile) else (src, dst)
        assert isinstance(tile, Tile) and isinstance(tensor, GlobalTensor)
        return bool(tile.spec.conv) or test(Transfer(op, oriented(tensor.view, tile), tile, tile is src))

    return Rule(targets, header, text, fix, holds, kind, inferred)


def _steps_forward(t: Transfer) -> Value:
    backward = (all_of(stride < 0, size > 1) for size, stride in zip(t.view.shape, t.view.strides))
    return any_of(*backward) ^ True


def _gaps_are_not_negative(t: Transfer) -> Value:
    if t.spec.loc == TileType.Acc or not t.keeps_layout:
        return True
    count, length, stride = t.bursts()
    return any_of(count <= 1, stride >= length)


def _lines_are_whole_blocks(t: Transfer) -> Value:
    return not t.is_in_blocks() or t.bursts()[1] % t.spec.dtype.per_block == 0


def _gaps_fit_in_blocks(t: Transfer) -> Value:
    if not t.is_in_blocks():
        return True
    (count, length, stride), block = t.bursts(), t.spec.dtype.per_block
    return any_of(count <= 1, length == 0, all_of(stride % block == 0, stride - length <= _LONGEST_GAP * block))


def _constant_sizes_agree(t: Transfer) -> Value:
    if (t.spec.loc, t.spec.layout) != (TileType.Vec, "ND"):
        return True
    shape = t.view.padded()[0]
    sizes = enumerate(zip((product(shape[:4]), shape[4]), t.op.valid(t.tile)))
    return all_of(*(a == b for axis, (a, b) in sizes if isinstance(a, int) and t.op.has_static_valid(t.tile, axis)))


def _strips_are_adjacent(t: Transfer) -> Value:
    if t.spec.loc != TileType.Acc or t.view.layout != Layout.NZ:
        return True
    shape, strides = t.view.padded()
    return all_of(*(any_of(shape[k] <= 1, strides[k] == product(shape[k + 1 :])) for k in (0, 1)))


def _is_converted_to_fractals(t: Transfer) -> bool:
    return t.view.layout in (Layout.ND, Layout.DN) and t.spec.layout in ("NZ", "ZN")


def _scales_come_in_pairs(t: Transfer) -> Value:
    layout = t.spec.layout
    if layout not in ("ZZ", "NN") or t.view.layout.endswith(layout) or t.spec.rows == 1:
        return True
    return t.op.valid(t.tile)[layout == "ZZ"] % 2 == 0


def _map_gaps_fit(op: CallContext, dst: Tile, src: GlobalTensor) -> Value:
    """A burst is a row of a feature map, or all the filters at one position."""
    if (conv := dst.spec.conv) is None:
        return True
    c0 = conv.shape[-1]
    shape, strides = with_blocks(src.view, c0).padded(max(len(conv.shape), MAX_RANK))
    axis = 1 if conv.axes[0] == "K1" else len(shape) - 3
    gap = strides[axis] - product(shape[axis + 1 :])
    return any_of(shape[axis] <= 1, all_of(gap >= 0, gap <= _LONGEST_GAP * c0))


def _fits_conversion(t: Transfer) -> Value:
    count, _, stride = t.bursts()
    return not _is_converted_to_fractals(t) or all_of(count <= 16384, any_of(count <= 1, stride <= 0xFFFF))


def _of_both_directions(header: str) -> tuple[Rule, ...]:
    return (
        _rule(
            DEVICES,
            header,
            "64-bit elements move only as ND or DN, or on A5 from NZ to NZ.",
            "use a tile without fractals",
            lambda t: t.spec.dtype.bits < 64 or not t.spec.boxed or (t.op.on_a5 and t.view.layout == Layout.NZ),
        ),
        _rule(
            A2A3,
            header,
            "A tile without fractals moves at most 4,095 lines for each step of the outer dimensions.",
            "split the transfer",
            lambda t: t.spec.boxed or max(t.tile.shape) <= 4095 or t.bursts()[0] <= 4095,
        ),
        _rule(
            DEVICES,
            header,
            "No stride of the view is negative, because strides go into unsigned fields.",
            'pass an array whose axes run forward, or use target="generic"',
            _steps_forward,
            inferred=True,
        ),
        _rule(
            A2A3,
            header,
            "If the tile and the view have the same layout, the lines of the view do not overlap or repeat, because "
            "the gap from the end of one to the start of the next is unsigned.",
            "move one line at a time, or load one and repeat it with tcolexpand",
            _gaps_are_not_negative,
            inferred=True,
        ),
        _rule(
            A2A3,
            header,
            "A `Mat` tile without fractals moves its lines in whole blocks of 32 bytes. Only the load of a tile of one "
            "row or column may have any length.",
            "round up the valid size",
            _lines_are_whole_blocks,
            "alignment",
        ),
        _rule(
            A2A3,
            header,
            "Between a `Mat` tile and a view of its own layout, the gap between lines, or between NZ strips, is a "
            "whole number of 32-byte blocks, and at most 65,535 of them.",
            "pad or shorten the lines of the array, or move one at a time",
            _gaps_fit_in_blocks,
        ),
    )


LOADS = (
    *_of_both_directions("npu/{}/TLoad.hpp"),
    _rule(
        A2A3,
        _LOAD_A2A3,
        "A row-major `Vec` tile has fewer than 4,096 rows, however many are valid.",
        "declare it with fewer and longer rows",
        lambda t: (t.spec.loc, t.spec.layout) != (TileType.Vec, "ND") or t.spec.rows < 4096,
    ),
    _rule(
        A2A3,
        _LOAD_A2A3,
        "A `Mat` tile of one row or column takes at most 65,535 elements, from a view of one line.",
        "split the transfer",
        lambda t: (
            t.spec.loc != TileType.Mat
            or 1 not in t.tile.shape
            or all_of(t.bursts()[1] <= 0xFFFF, product(t.view.padded()[0][:3]) <= 1)
        ),
    ),
    _rule(
        A2A3,
        _LOAD_A2A3,
        "A view that is put in fractals has at most 16,384 lines, and a row or column stride of at most 65,535.",
        "split the transfer",
        _fits_conversion,
    ),
    _rule(
        A2A3,
        _LOAD_A2A3,
        "If a view is loaded into fractals, its lines do not all lie in one place, as they would with a stride of 0.",
        "repeat the line in the array",
        lambda t: (
            not _is_converted_to_fractals(t) or any_of(t.bursts()[0] <= 1, t.bursts()[1] == 0, t.bursts()[2] != 0)
        ),
    ),
    _rule(
        DEVICES,
        "npu/{}/TLoad.hpp",
        "An ND or DN view is put in fractals of 512 bytes only.",
        "declare the tile with fractal=512",
        lambda t: not _is_converted_to_fractals(t) or t.spec.fractal == 512,
    ),
    _rule(
        A5,
        _LOAD_A5,
        "A tile of 64-bit integers has no pad value other than zero.",
        'declare it with pad="Zero"',
        lambda t: t.spec.dtype not in LONGS or t.spec.pad in (PadValue.Null, PadValue.Zero),
    ),
    _rule(
        A5,
        _LOAD_A5,
        "Where a size of the view and the valid size of a row-major `Vec` tile are both constants, they are equal.",
        "make them equal: slice the tensor, or call pt.set_valid",
        _constant_sizes_agree,
    ),
    _rule(
        A5,
        _LOAD_A5,
        "A DN view of fp4 does not go into an NZ tile.",
        "load it into a ZN tile",
        lambda t: t.spec.dtype not in FP4 or (t.view.layout, t.spec.layout) != ("DN", "NZ"),
    ),
    _rule(
        A5,
        _LOAD_A5,
        "A `Mat` tile has at most 524,288 elements, even of fp4.",
        "use a smaller tile and a loop",
        lambda t: t.spec.loc != TileType.Mat or t.spec.rows * t.spec.cols <= 1 << 19,
    ),
    _rule(
        A5,
        "npu/a5/TLoad.hpp",
        "A ZZ or NN tile holds MX scales: it and the view are f8e8m0, and its fractals have 32 bytes.",
        "give both the dtype pt.f8e8m0, and declare the tile with fractal=32",
        lambda t: (
            t.spec.layout not in ("ZZ", "NN") or (t.spec.dtype, t.view.dtype, t.spec.fractal) == (f8e8m0, f8e8m0, 32)
        ),
    ),
    _rule(
        A5,
        "npu/a5/TLoad.hpp",
        "Scales that are put in boxes as they are loaded move in pairs, so the valid size along K is even.",
        "round up the valid size",
        _scales_come_in_pairs,
    ),
    Rule(
        DEVICES,
        "npu/{}/TLoad.hpp",
        "A `ConvTile` has elements of at most 32 bits, and not hif8 or f8e8m0.",
        "load it as integers of 8, 16 or 32 bits",
        lambda op, dst: not dst.spec.conv or dst.spec.dtype not in LONGS | {hif8, f8e8m0},
    ),
    Rule(
        A2A3,
        "npu/a2a3/TLoad.hpp",
        "For a `ConvTile`, the gap between the rows of a feature map, or between the positions of filters, is from 0 "
        "to 65,535 blocks of 32 bytes.",
        "load one row or position at a time",
        _map_gaps_fit,
    ),
)

STORES = (
    *_of_both_directions("npu/{}/TStore.hpp"),
    _rule(
        A5,
        "npu/a5/TStore.hpp",
        "An accumulator has at most 4,095 columns, however many are valid.",
        "use a narrower tile",
        lambda t: t.spec.loc != TileType.Acc or t.spec.cols <= 4095,
    ),
    _rule(
        DEVICES,
        "npu/{}/TStore.hpp",
        "An accumulator is stored to an NZ view without gaps between its strips, whatever the outer strides say.",
        "store whole strips, or one strip at a time",
        _strips_are_adjacent,
    ),
    _rule(
        A2A3,
        "npu/a2a3/TStore.hpp",
        "An accumulator that is stored to an NZ view has a multiple of 16 valid columns.",
        "round up the valid size",
        lambda t: t.spec.loc != TileType.Acc or t.view.layout != Layout.NZ or t.op.valid(t.tile)[1] % 16 == 0,
    ),
)
