"""What a device asks of a transfer between global memory and a `ConvTile`."""

from collections.abc import Callable

from ptile.ir.expr import Value, all_of, any_of, product
from ptile.ir.tensor import MAX_RANK, GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.cube.conv_tiles import STRIDES_IN_BLOCKS, convolution, extents, rearranges
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.declare.views import with_blocks
from ptile.isa.transfer.load_store_rules import LONGEST_GAP
from ptile.machine.convolution import FILTERS
from ptile.machine.dtypes import LONGS, f8e8m0, hif8

_LOAD, _STORE = "npu/{}/TLoad.hpp", "npu/{}/TStore.hpp"
_LOOPS = "outer loops of loads into Mat"  # a register of A5: whether they are set to make more than one round


def _guard(targets: tuple[str, ...], header: str, text: str, fix: str, test: Callable[[View, Tile], bool]) -> Rule:
    def holds(op: CallContext, dst: Tile | GlobalTensor, src: Tile | GlobalTensor) -> bool:
        tile, tensor = (dst, src) if isinstance(dst, Tile) else (src, dst)
        assert isinstance(tile, Tile) and isinstance(tensor, GlobalTensor)
        return not tile.spec.conv or test(tensor.view, tile)

    return Rule(targets, header, text, fix, holds, guards=True)


def _of_both_directions(header: str) -> tuple[Rule, ...]:
    return (
        _guard(
            DEVICES,
            header,
            "A `ConvTile` is transferred only if it lies in `Mat` and its C0 is 32 bytes.",
            "treshape a plain tile onto it, and transfer that",
            lambda view, tile: tile.loc == "Mat" and convolution(tile).shape[-1] == tile.spec.dtype.per_block,
        ),
        _guard(
            A2A3,
            header,
            "The channels of a `ConvTile` are not put into blocks, or taken out of them, on the way.",
            "keep the array in the tile's layout, or change its layout with ttrans",
            lambda view, tile: not rearranges(view, tile),
        ),
        STRIDES_IN_BLOCKS,
    )


def _map_gaps_fit(op: CallContext, dst: Tile, src: GlobalTensor) -> Value:
    """A burst is a row of a feature map, or all the filters at one position."""
    if (conv := dst.spec.conv) is None:
        return True
    c0 = conv.shape[-1]
    shape, strides = with_blocks(src.view, c0).padded(max(len(conv.shape), MAX_RANK))
    axis = 1 if conv.axes[0] == "K1" else len(shape) - 3
    gap = strides[axis] - product(shape[axis + 1 :])
    return any_of(shape[axis] <= 1, all_of(gap >= 0, gap <= LONGEST_GAP * c0))


def _finds_loops_reset(op: CallContext, dst: Tile, src: GlobalTensor) -> Value:
    """Follows the register through each load. Only a kernel that unfolds feature maps is taken to load any."""
    if dst.loc != "Mat" or not (dst.spec.conv or op.state.may_be_set(_LOOPS, "timg2col")):
        return True
    view, is_set = src.view, op.state.register(_LOOPS) != 0
    if dst.spec.conv and not rearranges(view, dst):
        sizes = list(extents(op, dst).values())
        op.state.register(_LOOPS, sizes[0] * sizes[1] - 1 if len(sizes) == 5 else 0)
    elif view.layout.endswith(("NZ", "ZZ", "NN")):
        op.state.register(_LOOPS, 0)
    elif not dst.spec.conv and not dst.spec.boxed:
        op.state.register(_LOOPS, 0)
        return any_of(is_set ^ True, product(view.padded()[0][1:3]) != 1)
    return True


LOADS = (
    *_of_both_directions(_LOAD),
    _guard(
        A5,
        _LOAD,
        "An NDC1HWC0 or FRACTAL_Z_3D tile is filled only from an NCDHW view.",
        'give the view layout="NCDHW"',
        lambda view, tile: "D" not in convolution(tile).layout or view.layout == "NCDHW",
    ),
    _guard(
        A5,
        _LOAD,
        "Filters whose channels are put into blocks on the way go only to a tile of four axes.",
        "declare it as (C1 * H * W, N1, 16, C0)",
        lambda view, tile: (
            not rearranges(view, tile) or convolution(tile).layout not in FILTERS or "K1" in convolution(tile).axes
        ),
    ),
    Rule(
        DEVICES,
        _LOAD,
        "A `ConvTile` has elements of at most 32 bits, and not hif8 or f8e8m0.",
        "load it as integers of 8, 16 or 32 bits",
        lambda op, dst: not dst.spec.conv or dst.spec.dtype not in LONGS | {hif8, f8e8m0},
    ),
    Rule(
        A2A3,
        _LOAD,
        "For a `ConvTile`, the gap between the rows of a feature map, or between the positions of filters, is from 0 "
        "to 65,535 blocks of 32 bytes.",
        "load one row or position at a time",
        _map_gaps_fit,
    ),
    Rule(
        A5,
        _LOAD,
        "The load of a `ConvTile` of five axes leaves the device set to repeat a load into `Mat` for each position on"
        " the first two. A `Mat` tile without fractals is not loaded from a single matrix until that is reset, as it "
        "is by the load of an NZ view, or of filters with four axes.",
        "load this tile before the ConvTile, or load the filters between them",
        _finds_loops_reset,
        inferred=True,
    ),
)
STORES = (
    *_of_both_directions(_STORE),
    _guard(A5, _STORE, "A `ConvTile` is not stored.", 'use target="a2a3"', lambda view, tile: False),
)
