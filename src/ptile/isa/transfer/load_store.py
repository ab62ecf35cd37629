"""Transfers between global memory and tiles."""

from dataclasses import replace
from typing import Unpack

from ptile.ir import formulas
from ptile.ir.access import Access
from ptile.ir.expr import Value, all_of, any_of, ceil_to, minimum, same, select
from ptile.ir.formulas import Formula
from ptile.ir.steps import Map, Order
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.cube import conv_tiles
from ptile.isa.cube.fixpipe import (
    CONVERSIONS,
    NO_I16_STORE,
    ONLY_FROM_ACC,
    WORDS_ALIGNED,
    column_words,
    outgoing,
    scalar_word,
)
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import spoil
from ptile.isa.declare.options import PhasedStoring, Storing
from ptile.isa.declare.spelling import (
    ATTRIBUTES_LAST,
    ONLY_READ,
    RELU,
    TYPED_ONE_BY_ONE,
    Attribute,
    CppSpelling,
    PtoSpelling,
)
from ptile.isa.declare.table import instruction, obeying, on
from ptile.isa.declare.views import PLAIN, avoid_overlap, global_access, oriented, require_strides, with_blocks
from ptile.isa.numerics.formats import convert, widen
from ptile.isa.transfer import conv_tile_rules
from ptile.isa.transfer.bursts import in_bursts
from ptile.isa.transfer.load_store_rules import LOADS, MX_ROUTES, ONE_RUN, STORES, TO_FRACTALS
from ptile.isa.vector.padding import pad_bits
from ptile.machine.dtypes import EVERY, NUMBERS, WIDE, boolean, f32, f64, i32, listed
from ptile.machine.enums import AtomicType, Layout, PadValue, Pipe, TileType

MOVABLE = on(WIDE | {boolean}, EVERY - {f64}, EVERY)

# A5 loads as many lines as the view has, each as long as the tile's valid size says. See `_size_givers`.
_A5_SIZE_GIVERS = (
    dict.fromkeys((("ND", "ND"), ("ND", "NZ"), ("DN", "NZ")), ("view", "tile"))
    | dict.fromkeys((("DN", "DN"), ("DN", "ZN"), ("NZ", "NZ")), ("tile", "view"))
    | {route: ("view", "view") if route[0].endswith(route[1]) else ("tile", "tile") for route in MX_ROUTES}
)

_SIZES_DIFFER = "the view of `{}` is {}x{}, and the valid size of {} is {}x{}"
_EQUALISE = "make them equal: slice the tensor, or call pt.set_valid"

# PTOAS parses these after a load, and its output does not depend on them.
_LOAD_CLAUSES = (
    "(? pad_mode = #pad_mode )? (? pad_value = %pad : :pad )? (? left_padding_num = %left : :left )? "
    "(? init_out_buffer = #init_out_buffer )? (? right_padding_num = %right : :right )? "
    "(? init_condition = %init : :init )?"
)
_ATOMIC = Attribute("atomicType", "atomic", "#pto<atomic_type {}>")
_STORE_ATTRIBUTES = _ATOMIC, Attribute("stPhase", "phase", "#pto<st_phase {}>"), RELU


def _in_blocks(view: View) -> View:
    return with_blocks(view, 16 if view.dtype is i32 else view.dtype.per_block)


def _transfer(
    op: CallContext, tensor: GlobalTensor, tile: Tile, storing: bool, converts: bool = False
) -> tuple[Access, Access]:
    """The global side of a transfer and the tile's, which have one shape."""
    view, spec = tensor.view, tile.spec
    op.dtype(tile)
    if view.dtype.bits != spec.dtype.bits and not converts:
        message = "{} is {} and `{}` is {}, but a transfer needs elements of one size"
        fix = f"declare the tile as {view.dtype}, and convert with tcvt"
        op.refuse(message, tile, spec.dtype, view.source.name, view.dtype, fix=fix)
    if spec.conv:
        return conv_tiles.sides(op, view, tile)
    view = _in_blocks(oriented(view, tile))
    view = (bursts := in_bursts(op, view, tile, storing)) or _start_of_row(op, view, tile, storing)
    by_tile = not spec.boxed and view.layout in PLAIN and spec.cols > 1
    access = global_access(op, view, Layout(spec.layout) if by_tile else view.layout)
    if bursts and op.is_forced:
        region = op.past_the_tile(op.region(tile).sized(*access.shape))
    else:
        region = op.part(tile, *access.shape) if bursts else _moved(op, view, access, tile, storing)
    if op.on_device:
        check_strides(op, view, access.is_empty)
    return access.sized(*region.shape), region


def _start_of_row(op: CallContext, view: View, tile: Tile, storing: bool) -> View:
    """A device moves just the valid columns of a single row, so C++ kernels keep a wider view for their last tile."""
    is_plain = tile.loc == TileType.Vec and tile.spec.layout == view.layout == Layout.ND
    if not (op.state.is_from_cpp and op.on_device and is_plain and same(view.padded()[0][:4], (1, 1, 1, 1))):
        return view
    (rows, cols), width = op.valid(tile), view.padded()[0][4]
    fits = all_of(cols <= width, any_of(rows == 1, _size_givers(op, view, tile, storing)[0] == "view"))
    op.require(fits, "operand", _SIZES_DIFFER, view.source.name, 1, width, tile, rows, cols, fix=_EQUALISE)
    return replace(view, shape=(*view.shape[:-1], cols)) if view.shape else view


def _size_givers(op: CallContext, view: View, tile: Tile, storing: bool) -> tuple[str, str]:
    """Whether the "view" or the "tile" says how many rows, and how many columns, are moved; or "both" must agree."""
    route = view.layout, tile.spec.layout
    if op.on_a2a3 and not storing and route in TO_FRACTALS:
        return "view", "view"
    if op.on_a5 and not storing:
        return _A5_SIZE_GIVERS.get(route, ("both", "both"))
    return "tile" if op.on_a5 and tile.loc == TileType.Acc and view.layout == Layout.ND else "both", "both"


def _moved(op: CallContext, view: View, access: Access, tile: Tile, storing: bool) -> Access:
    """The part of the tile that is moved. A device never gets to go beyond the view or the tile."""
    givers, valid = _size_givers(op, view, tile, storing), op.valid(tile)
    sizes = list(zip(givers, access.shape, valid))
    agree = all_of(*(seen == own if giver == "both" else seen >= own for giver, seen, own in sizes if giver != "view"))
    op.require(agree, "operand", _SIZES_DIFFER, view.source.name, *access.shape, tile, *valid, fix=_EQUALISE)
    rows, cols = (seen if giver == "view" else own for giver, seen, own in sizes)
    return op.region(tile) if same((rows, cols), valid) else op.part(tile, rows, cols)


def check_strides(op: CallContext, view: View, empty: Value) -> None:
    """A device copies contiguous bursts, whatever the innermost strides say."""
    shape, strides = view.padded()
    dense: dict[int, Value] = {3: 1} if view.layout == Layout.DN else {4: 1}
    if view.layout in (Layout.NZ, Layout.NC1HWC0):
        dense = {4: 1, 3: shape[4], 2: shape[3] * shape[4]}
    elif view.layout == Layout.NDC1HWC0:
        dense = {4: shape[5], 3: shape[4] * shape[5], 1: shape[2] * strides[2]}
    elif view.layout == Layout.NHWC:
        dense = {4: 1, 2: shape[3] * strides[3], 1: shape[2] * shape[3] * strides[3]}
    elif view.layout in (Layout.NCHW, Layout.NCDHW):
        dense = {4: 1, 3: shape[4]}
    elif view.layout.startswith("MX"):
        dense = {4: 1, 3: shape[4]} | ({2: shape[3] * shape[4]} if view.layout.endswith(("ZZ", "NN")) else {})
    require_strides(op, view, dense, empty, view.layout)


@PtoSpelling(format=f"{ATTRIBUTES_LAST} {_LOAD_CLAUSES}", generic="%ins %outs %pad* %left* %right* %init*")
@obeying(*LOADS, *conv_tile_rules.LOADS)
@instruction(pipe=Pipe.MTE2, dtypes=MOVABLE)
def tload(op: CallContext, dst: Tile, src: GlobalTensor) -> None:
    """Copies a view of global memory into the valid region of a tile.

    An ND view's first four dimensions flatten into rows; a DN view's first three and its last flatten into columns.
    With a pad value, each row is filled up to its next 32-byte boundary, and no further; without one, a device spoils
    those bytes. If the dtypes differ, a device copies bits and `generic` converts values.

    The view must have the tile's valid size, except where a device reads a size from only one of the two:

    - When A2A3 loads an ND or DN view into a tile with fractals, it takes both sizes from the view.
    - When A5 loads an ND view, or a DN view into an NZ tile, it takes the rows from the view and the columns from the
      tile.
    - In its other loads, A5 takes the columns from the view and the rows from the tile.
    - In a C++ kernel, a view of one row may be wider than a row-major `Vec` tile's valid size, here and in `tstore`.

    What is moved must lie within both the view and the tile's capacity.

    A `pt.ConvTile` takes an array of its own shape, or a view of its own layout; an `NDC1HWC0` view leaves out the C0
    axis. A5 also puts the channels in blocks as it loads, and fills the last block with zeros: `NHWC` or `NCHW` into
    NC1HWC0, `NCHW` into FRACTAL_Z, and `NCDHW` into NDC1HWC0 or into FRACTAL_Z_3D, as (C1 * D * H * W, N1, 16, C0). A5
    loads those last two in no other way.
    """
    (outside, region), spec = _transfer(op, src, dst, storing=False), dst.spec
    value = formulas.load(outside)
    op.write(region, value.bitcast(spec.dtype) if op.on_device else value)
    if spec.conv and conv_tiles.rearranges(src.view, dst):
        positions, channels = region.shape
        op.fill(region.window(0, channels, positions, ceil_to(channels, spec.cols) - channels), 0)
    elif _is_padded(op, dst):
        op.fill(_rest_of_blocks(op, dst, region), pad_bits(spec))
    elif spec.loc == TileType.Vec and not spec.boxed and op.on_device:
        spoil(op, _rest_of_blocks(op, dst, region))
    elif spec.loc == TileType.Mat and src.layout in PLAIN and spec.layout in ("NZ", "ZN"):
        op.fill(_rest_of_blocks(op, dst, region), 0)


def _is_padded(op: CallContext, tile: Tile) -> bool:
    """Whether a load puts the pad value after each line. In `Mat`, A5 takes a missing one for zero."""
    spec = tile.spec
    if spec.boxed or spec.conv:
        return False
    return spec.pad != PadValue.Null if spec.loc == TileType.Vec else op.on_a5


@instruction(pipe=Pipe.MTE2, dtypes=MOVABLE)
def tprefetch(op: CallContext, dst: Tile, src: GlobalTensor) -> None:
    """Warms the cache by reading a view. It really copies the bits into the tile, so order it like a `tload`.

    A device takes a view of any size and dtype, and packs its rows into the tile. When the tile is full, it starts
    again at the top. So the tile holds useful data only if the view is one row of it, or whole rows of it.
    """
    if not op.on_device:
        outside, region = _transfer(op, src, dst, storing=False)
        op.copy(region, outside)
        return
    op.placed(dst, TileType.Vec)
    outside, spec, room = global_access(op, src.view), dst.spec, op.storage(dst)
    check_strides(op, replace(src.view, layout=Layout.ND), outside.is_empty)
    rows, cols = outside.shape
    lands: Value = False
    if spec.layout == "ND" and outside.dtype.bits == spec.dtype.bits:
        is_matrix = all_of(rows == src.view.padded()[0][3], rows <= spec.rows, cols <= spec.cols)
        lands = all_of(is_matrix, any_of(cols == spec.cols, rows <= 1))
        op.copy(op.region(dst).sized(select(lands, rows, 0), cols), outside.sized(select(lands, rows, 0), cols))
    packed = rows * ceil_to(cols, outside.dtype.per_block) * outside.dtype.bits // spec.dtype.bits
    spoil(op, room.sized(1, select(lands, 0, minimum(packed, room.cols.count))))


@ONLY_READ
@obeying(ONE_RUN)
@instruction(pipe=Pipe.SDMA)
def tprefetch_async(op: CallContext, src: GlobalTensor, workspace: GlobalTensor | None = None) -> None:
    """Asks the DMA engine to bring a contiguous view into the L2 cache. No value changes, so nothing need wait.

    A device keeps its queue in `workspace`, which PTOAS needs and ptile leaves alone.
    """
    global_access(op, src.view)


def _rest_of_blocks(op: CallContext, tile: Tile, loaded: Access) -> Access:
    """What follows each loaded row or column in its last 32 bytes."""
    by_column = tile.spec.layout in ("DN", "ZN")
    lines = loaded.T if by_column else loaded
    count, length = lines.shape
    end = minimum(ceil_to(length, tile.spec.dtype.per_block), op.capacity(tile)[not by_column])
    return lines.window(0, length, count, end - length)


def store(op: CallContext, dst: GlobalTensor, src: Tile, word: Formula | None, atomic: str, relu: str) -> None:
    from_acc = src.loc == TileType.Acc
    op.pipe = Pipe.FIX if from_acc else Pipe.MTE3
    out, region = _transfer(op, dst, src, storing=True, converts=from_acc or word is not None)
    if op.on_device and not from_acc:
        value = outgoing(op, src, region, src.spec.dtype, word, relu).bitcast(out.dtype)
    else:
        value = outgoing(op, src, region, out.dtype, word, relu)
    if atomic == AtomicType.AtomicAdd:
        if out.dtype not in NUMBERS:
            op.refuse("{} cannot be added atomically", out.dtype, fix=f"use one of: {listed(NUMBERS)}")
        value = convert(op.read(out) + widen(value), out.dtype)
    avoid_overlap(op, _in_blocks(dst.view), out, by_row=atomic == AtomicType.AtomicAdd)
    op.steps.append(Map(out, value, atomic=atomic == AtomicType.AtomicAdd))


@PtoSpelling("src pre_quant_scalar?:i64 -> dst", _STORE_ATTRIBUTES, TYPED_ONE_BY_ONE, "%ins %outs %ins* %ins*")
@CppSpelling("phase? src dst atomic relu")
@obeying(*STORES, *conv_tile_rules.STORES, ONLY_FROM_ACC, *CONVERSIONS, NO_I16_STORE)
@instruction(pipe="MTE3; FIX from Acc", dtypes=MOVABLE)
def tstore(
    op: CallContext,
    dst: GlobalTensor,
    src: Tile,
    pre_quant_scalar: Value | None = None,
    **options: Unpack[PhasedStoring],
) -> None:
    """Copies the valid region of a tile to a view of global memory, or adds it there. Shapes flatten as for `tload`.

    The view has the tile's valid size, but on A5 an ND view may have more rows than an accumulator fills.

    An `Acc` tile goes through FIX, which converts it to the view's dtype and can quantise it and apply ReLU. The
    quantisation word has an f32 scale in bits 0-31, an offset in bits 37-45, and a 1 in bit 46 for signed bytes.

    A view with the layout `NC1HWC0` or `NDC1HWC0` (A2A3), or `NHWC`, `NCHW` or `NCDHW` (A5), takes an accumulator that
    has a row for each position and a column for each channel. Except in `NHWC`, a device stores one image at a time,
    and in `NCDHW` one depth. An `NDC1HWC0` view is (N, D, C1, H, W), of blocks of 32 bytes or of 16 i32, and its
    columns are (d, c1, c0).
    """
    store(op, dst, src, scalar_word(op, pre_quant_scalar), options["atomic"], options["relu"])


@PtoSpelling("src fp -> dst", (_ATOMIC, RELU), "ins ( %src : :src fp %fp : :fp ) outs(%:) {}", name="tstore")
@CppSpelling("src dst fp atomic relu")
@obeying(*STORES, *CONVERSIONS[1:], NO_I16_STORE, WORDS_ALIGNED)
@instruction(pipe="FIX", dtypes=on(frozenset({f32, i32})))
def tstore_fp(op: CallContext, dst: GlobalTensor, src: Tile, fp: Tile, **options: Unpack[Storing]) -> None:
    """`tstore` of an accumulator, quantised with the u64 word that the `Scaling` row `fp` has for each column.

    On A2A3 it begins with a barrier on FIX, so it may directly follow the `tmov` that fills `fp`.
    """
    if op.on_a2a3:
        op.steps.append(Order("barrier", (Pipe.FIX,)))
    store(op, dst, src, column_words(op, fp, op.region(src)), **options)
