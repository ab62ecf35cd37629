"""Where the elements of a `ConvTile` lie, and how they meet those of a view of global memory."""

from collections.abc import Mapping
from dataclasses import replace

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, all_of, any_of, ceil_div, maximum, product
from ptile.ir.tensor import MAX_RANK, View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext, spelled
from ptile.isa.declare.rules import A2A3, Rule
from ptile.isa.declare.views import flattened, global_access, require_strides, with_blocks
from ptile.machine.convolution import FILTERS, FRACTAL_ROWS, Convolution
from ptile.machine.enums import Layout

Extents = Mapping[str, Value]

# The axes of the views that a load can put in blocks, and the layouts that each can become.
_UNBLOCKED = {
    Layout.NHWC: ("-NHWC", ("NC1HWC0",)),
    Layout.NCHW: ("-NCHW", ("NC1HWC0", "FRACTAL_Z")),
    Layout.NCDHW: ("NCDHW", ("NDC1HWC0", "FRACTAL_Z_3D")),
}
STRIDES_IN_BLOCKS = Rule(
    A2A3,
    "npu/a2a3/TLoad.hpp",
    "For a `ConvTile`, the strides of the view are counted in blocks of 32 bytes, so each is a multiple of C0.",
    "pad the array",
    None,
    "alignment",
)


def convolution(tile: Tile) -> Convolution:
    assert tile.spec.conv is not None
    return tile.spec.conv


def extents(op: CallContext, tile: Tile) -> dict[str, Value]:
    """The size of each axis at this point, outermost first."""
    conv = convolution(tile)
    return {axis: op.state.get(tile, axis) if axis in conv.adjustable else n for axis, n in conv.extents.items()}


def by_channel(op: CallContext, tile: Tile, stored: Extents, used: Extents, first: int = 0) -> Access:
    """A row for each position, and a column for each channel, from image or filter number `first`.

    `stored` has the axes as they lie in the tile. `used` has how much of each is meant, with the channels as C.
    """
    strides: dict[str, Value] = {}
    step: Value = 1
    for axis, size in reversed(list(stored.items())):
        strides[axis], step = step, step * size
    positions = [(maximum(used[axis], 1), strides[axis]) for axis in "GNDHW" if axis in strides]
    rows = Axis.merging(product(used[axis] for axis in "GNDHW" if axis in strides), positions)
    cols = Axis(used["C"], (strides["C"],)) if "C" in stored else Axis(used["C"], (1, strides["C1"]), (stored["C0"],))
    storage = op.storage(tile)
    return replace(storage, base=storage.base + first * strides["N"] * (storage.dtype.bits // 8), rows=rows, cols=cols)


def as_matrix(op: CallContext, filters: Tile) -> Access:
    """Filters as the right operand of a product: a column for each, and a row for each (c1, h, w, c0)."""
    sizes = extents(op, filters)
    count = sizes["N"] if "N" in sizes else sizes["N1"] * sizes["N0"]
    depth = product(size for axis, size in sizes.items() if not axis.startswith("N"))
    rows = Axis(depth, (1, count * sizes["C0"]), (sizes["C0"],))
    return replace(op.storage(filters), rows=rows, cols=Axis(count, (sizes["C0"],)))


def rearranges(view: View, tile: Tile) -> bool:
    """Whether the view has whole channels, in a layout that can become the tile's."""
    return view.layout in _UNBLOCKED and convolution(tile).layout in _UNBLOCKED[view.layout][1]


def sides(op: CallContext, view: View, tile: Tile) -> tuple[Access, Access]:
    """The elements that a transfer pairs up: those of the view, and those of the tile."""
    conv = convolution(tile)
    if rearranges(view, tile):
        return _rearranged(op, view, tile)
    if view.layout not in (Layout.ND, conv.layout):
        message = "the view of `{}` is {}, and {} is {}"
        op.refuse(message, view.source.name, view.layout, tile, conv.layout, fix="give them the same layout")
    return _alike(op, with_blocks(view, conv.shape[-1]), tile), op.region(tile)


def _alike(op: CallContext, view: View, tile: Tile) -> Access:
    """Both sides have one order. On `generic`, any view will do that has the tile's rows."""
    conv, sizes = convolution(tile), tuple(extents(op, tile).values())
    rank = max(len(sizes), MAX_RANK)
    inner = conv.inner if len(view.shape) == len(sizes) else 1
    access = flattened(op, view, range(rank - inner), range(rank - inner, rank))
    shape, strides = view.padded(rank)
    rows, cols = op.valid(tile)
    agree = all_of(access.rows.count == rows, access.cols.count == cols)
    if op.on_device:  # it takes the sizes from the tile, and only the strides from the view
        same_axes = all_of(*(a == b for a, b in zip(shape, (1,) * (rank - len(sizes)) + sizes)))
        agree = all_of(agree, any_of(same_axes, rows != product(sizes[:-1])))
    message = f"the view of `{{}}` has the shape {spelled(view.shape)}, and {{}} has {spelled(sizes)}"
    fix = "make them equal: slice the tensor, or call pt.set_conv"
    op.require(agree, "operand", message, view.source.name, *view.shape, tile, *sizes, fix=fix)
    if not op.on_device:
        return access.sized(rows, cols)
    if conv.axes[0] == "K1":
        dense = {4: 1, 3: shape[4], 2: shape[3] * shape[4]}
    elif conv.axes[0] == "C1" and op.on_a2a3:
        dense = {4: 1, 3: shape[4], 1: shape[2] * strides[2], 0: shape[1] * shape[2] * strides[2]}
    else:
        dense = {rank - 1: 1, rank - 2: shape[-1]}
    require_strides(op, view, dense, access.is_empty, conv.layout)
    for axis in sorted({*range(1, rank)} - dense.keys()):
        whole = any_of(strides[axis] % shape[-1] == 0, shape[axis] <= 1)
        STRIDES_IN_BLOCKS.demand(op, whole, "`{}` has the stride {}", view.source.name, strides[axis])
    return access.sized(rows, cols)


def _rearranged(op: CallContext, view: View, tile: Tile) -> tuple[Access, Access]:
    """The view may have fewer channels than the tile, a smaller depth, or fewer filters."""
    conv, stored = convolution(tile), extents(op, tile)
    shape = view.padded()[0]
    used = dict(zip(_UNBLOCKED[view.layout][0], shape))
    blocks = ceil_div(used["C"], conv.shape[-1])
    sizes, fits = tuple(stored.values()), used.get("-", 1) == 1
    if "K1" in stored:
        window = {axis: used[axis] for axis in "DHW" if axis in used}
        fits = all_of(fits, stored["K1"] == blocks * product(window.values()))
        stored = {"C1": blocks, **window, "N": stored["N1"] * FRACTAL_ROWS, "C0": stored["C0"]}
    spare = ("N", "D") if conv.layout in FILTERS else ("D",)
    agree = (used[a] <= stored[a] if a in spare else used[a] == stored[a] for a in "NDHW" if a in stored)
    message = f"the {{}} view of `{{}}` has the shape {spelled(view.shape)}, and {{}} is {{}} {spelled(sizes)}"
    values = (view.layout, view.source.name, *view.shape, tile, conv.layout, *sizes)
    fix = "make the axes agree: slice the tensor, or call pt.set_conv"
    op.require(all_of(fits, blocks <= stored["C1"], *agree), "operand", message, *values, fix=fix)
    outside = global_access(op, view, view.layout)
    if op.on_device:
        dense: dict[int, Value] = {4: 1}
        if conv.layout in FILTERS:  # a filter's window is one burst
            dense |= {axis: product(shape[axis + 1 :]) for axis in (2, 3)}
        require_strides(op, view, dense, outside.is_empty, view.layout)
    return outside, by_channel(op, tile, stored, used)
