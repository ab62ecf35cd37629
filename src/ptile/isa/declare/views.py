"""From a view of global memory to the elements that it names, with the checks that keep it inside its argument."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, all_of, any_of, maximum, minimum, product, same, select
from ptile.ir.steps import AvoidGaps, AvoidOverlap
from ptile.ir.tensor import MAX_RANK, ArrayParam, GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import DEVICES, Rule
from ptile.machine.enums import Layout

PLAIN = (Layout.ND, Layout.DN)
# Of the five dimensions, those that flatten into a tile's rows, and those that flatten into its columns.
FLATTENING = {
    Layout.ND: ((0, 1, 2, 3), (4,)),
    Layout.DN: ((3,), (0, 1, 2, 4)),
    Layout.NZ: ((2, 3), (0, 1, 4)),
    # MX scales. Each keeps two neighbouring groups along K together, in its last dimension.
    Layout.MX_A_ND: ((0, 1, 2), (3, 4)),
    Layout.MX_A_DN: ((3,), (0, 1, 2, 4)),
    Layout.MX_A_ZZ: ((0, 1, 3), (2, 4)),
    Layout.MX_B_ND: ((0, 1, 2, 4), (3,)),
    Layout.MX_B_DN: ((3, 4), (0, 1, 2)),
    Layout.MX_B_NN: ((2, 4), (0, 1, 3)),
    # Feature maps. A row is a position, and a column is a channel.
    Layout.NC1HWC0: ((0, 2, 3), (1, 4)),
    Layout.NDC1HWC0: ((0, 3, 4), (1, 2, 5)),  # see `with_blocks`
    Layout.NHWC: ((0, 1, 2, 3), (4,)),
    Layout.NCHW: ((0, 1, 3, 4), (2,)),
    Layout.NCDHW: ((0, 2, 3, 4), (1,)),
}


def with_blocks(view: View, c0: int) -> View:
    """An NDC1HWC0 view has only five dimensions, and each of its positions stands for C0 adjacent elements."""
    if view.layout != Layout.NDC1HWC0:
        return view
    shape, strides = view.padded()
    missing = len(shape) - len(view.shape)
    limits = tuple(x if x.axis is None else x._replace(axis=x.axis + missing) for x in view.limits)
    return replace(view, shape=(*shape, c0), strides=(*strides, 1), limits=limits)


def oriented(view: View, tile: Tile) -> View:
    """The view as this tile meets it. A single row or column is both ND and DN, and a 1-D view may be either."""
    spec = tile.spec
    if len(view.shape) == 1 and spec.cols == 1 and spec.rows > 1:
        view = GlobalTensor.of(view)[:, None].view
    shape = view.padded()[0]
    line = same(shape[:3], (1, 1, 1)) and (1 in (spec.rows, spec.cols) or same(shape[3], 1) or same(shape[4], 1))
    return replace(view, layout=Layout(spec.layout)) if line and not spec.boxed and view.layout in PLAIN else view


def global_access(op: CallContext, view: View, layout: Layout = Layout.ND) -> Access:
    """The whole view as rows and columns."""
    if layout not in FLATTENING:
        op.refuse("a {} view has no rows and columns", layout, fix="move it to or from a pt.ConvTile")
    return flattened(op, view, *FLATTENING[layout], by_column=layout == Layout.DN)


def flattened(
    op: CallContext, view: View, down: Sequence[int], across: Sequence[int], by_column: bool = False
) -> Access:
    """The view with these of its padded dimensions as rows, and those as columns."""
    source = view.source
    assert isinstance(source, ArrayParam)
    shape, strides = view.padded(len(down) + len(across))
    message = "the view of `{}` has the negative size {}"
    for extent in view.shape:
        op.require(extent >= 0, "out-of-bounds", message, source.name, extent, fix="start each slice before its end")
    rows, cols = (
        Axis.merging(product(shape[k] for k in axes), [(shape[k], strides[k]) for k in axes]) for axes in (down, across)
    )
    innermost = [any(same(axis.strides[0], s) for s in (1, *source.strides[-1:])) for axis in (rows, cols)]
    evident = innermost[0] != innermost[1] and view.layout == Layout.ND
    dense_rows = innermost[0] if evident else by_column
    rows, cols = replace(rows, usually_dense=dense_rows), replace(cols, usually_dense=not dense_rows)
    empty = any_of(*(extent == 0 for extent in view.shape))
    _check_limits(op, view, empty)
    if view.dtype.bits < 8:
        message = "a view of {} starts at the odd element {}"
        op.require(view.offset % 2 == 0, "alignment", message, view.dtype, view.offset, fix="start at a whole byte")
    access = Access(source, view.dtype, _bytes(view, view.offset), rows, cols)
    if view.raw:
        _check_span(op, view, source, empty)
        op.steps.append(AvoidGaps(access, source.dense))
    return access


def avoid_overlap(op: CallContext, view: View, access: Access, by_row: bool) -> None:
    """A store through the view must not put two elements in one place, where a device keeps either.

    They are certainly apart if each stride is larger than all that the strides up to its own size span together.
    """
    if not view.raw:
        return  # it is a part of its array, which a launch examines
    axes = [(n, maximum(step, -step)) for n, step in zip(view.shape, view.strides) if not same(n, 1)]
    tests = []
    for k, (count, stride) in enumerate(axes):
        spans = [select(step <= stride, (n - 1) * step, 0) for n, step in axes[:k] + axes[k + 1 :]]
        tests.append(any_of(count <= 1, stride > sum(spans)))
    if (sound := all_of(*tests)) is not True:
        op.steps.append(AvoidOverlap(access, sound, by_row))


DENSE_BURSTS = Rule(
    DEVICES,
    "npu/{}/TLoad.hpp",
    "A view is contiguous along the innermost axes of its layout, because a transfer copies contiguous bursts.",
    'pass an array that is contiguous along that axis, or use target="generic"',
    None,
)


def require_strides(op: CallContext, view: View, dense: Mapping[int, Value], empty: Value, layout: str) -> None:
    """Along these padded dimensions, a device steps by these strides."""
    shape, strides = view.padded(max(MAX_RANK, max(dense) + 1))
    for axis, stride in dense.items():
        here = "it ignores the stride {} of `{}`, and would step by {} as the {} layout implies"
        honoured = any_of(strides[axis] == stride, shape[axis] <= 1, empty)
        DENSE_BURSTS.demand(op, honoured, here, strides[axis], view.source.name, stride, layout)


def _bytes(view: View, elements: Value) -> Value:
    bits = view.dtype.bits
    return elements * (bits // 8) if bits >= 8 else elements // (8 // bits)


def _check_limits(op: CallContext, view: View, empty: Value) -> None:
    for limit in view.limits:
        count = 1 if limit.axis is None else view.shape[limit.axis]
        stop = limit.start + (count if limit.step == 1 else (count - 1) * limit.step + 1)
        inside = any_of(all_of(limit.start >= 0, stop <= limit.extent), empty)
        where = (view.source.name, limit.parent_axis, limit.extent)
        if limit.axis is None:
            message = "the index {} is outside `{}`, whose axis {} has size {}"
            op.require(inside, "out-of-bounds", message, limit.start, *where, fix="keep it from 0 to below the size")
        else:
            message = "the slice {}:{} is outside `{}`, whose axis {} has size {}"
            fix = "slices are never clipped: shorten the last one with min(), and the tile with pt.set_valid"
            op.require(inside, "out-of-bounds", message, limit.start, stop, *where, fix=fix)


def _check_span(op: CallContext, view: View, source: ArrayParam, empty: Value) -> None:
    reach = [(count - 1) * stride for count, stride in zip(view.shape, view.strides) if not same(count, 1)]
    first = _bytes(view, sum((minimum(r, 0) for r in reach), start=view.offset))
    end = _bytes(view, sum((maximum(r, 0) for r in reach), start=view.offset)) + max(view.dtype.bits // 8, 1)
    inside = any_of(all_of(first >= source.low, end <= source.high), empty)
    message = "the view covers bytes {} to {} of `{}`, which has bytes {} to {}"
    fix = "check the view's offset, shape and strides, or pass a larger array"
    op.require(inside, "out-of-bounds", message, first, end, source.name, source.low, source.high, fix=fix)
