"""What a device asks of a transfer between global memory and a tile."""

from collections.abc import Callable
from dataclasses import replace

from ptile.errors import Kind
from ptile.ir.expr import Value, all_of, any_of, product
from ptile.ir.records import Frozen
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.declare.views import DENSE_BURSTS, oriented
from ptile.machine.dtypes import FLOATS, FP4, LONGS, f8e8m0, f32, i8, i16, i32, listed
from ptile.machine.enums import Layout, PadValue, TileType
from ptile.machine.layouts import TileSpec

_LOAD_A2A3, _LOAD_A5 = "common/arch/memory/tload_common.hpp", "common/arch/register/tload_common.hpp"
LONGEST_GAP = 0xFFFF  # blocks of 32 bytes
ATOMIC = FLOATS | {i8, i16, i32}

# For each buffer, the (tensor layout, tile layout) pairs that a device transfers.
_SAME = {("ND", "ND"), ("DN", "DN"), ("NZ", "NZ")}
TO_FRACTALS = {("ND", "NZ"), ("DN", "ZN")}
_TO_L1 = _SAME | TO_FRACTALS
MX_ROUTES = {(str(tag), "ZZ" if "_A_" in tag else "NN") for tag in Layout if tag.startswith("MX")}
_SCALE_ROUTES = MX_ROUTES | {(tag, layout) for tag in ("ND", "DN") for layout in ("ZZ", "NN")}
_LOAD_ROUTES = {
    "a2a3": {"Vec": _SAME, "Mat": _TO_L1},
    "a5": {"Vec": _SAME, "Mat": _TO_L1 | {("DN", "NZ")} | _SCALE_ROUTES},
}
_FROM_ACC = {("ND", "NZ"), ("NZ", "NZ")}
_STORE_ROUTES = {
    "a2a3": {"Vec": _SAME, "Mat": _SAME, "Acc": _FROM_ACC | {("NC1HWC0", "NZ"), ("NDC1HWC0", "NZ")}},
    "a5": {"Vec": _SAME, "Acc": _FROM_ACC | {(tag, "NZ") for tag in ("NHWC", "NCHW", "NCDHW")}},
}
# For each layout of a feature map, the axes along which one transfer does not step.
_SINGLE: dict[Layout, tuple[int, ...]] = {Layout.NCHW: (0, 1), Layout.NCDHW: (0, 2)}
_SINGLE |= dict.fromkeys((Layout.NC1HWC0, Layout.NDC1HWC0, Layout.NHWC), (0,))


class Transfer(Frozen):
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
    return any_of(count <= 1, length == 0, all_of(stride % block == 0, stride - length <= LONGEST_GAP * block))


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


def _fits_conversion(t: Transfer) -> Value:
    count, _, stride = t.bursts()
    return not _is_converted_to_fractals(t) or all_of(count <= 16384, any_of(count <= 1, stride <= 0xFFFF))


def _only_routes(target: str, header: str, routes: dict[str, set[tuple[str, str]]]) -> Rule:
    pairs = {loc: ", ".join(" with ".join(pair) for pair in sorted(own)) for loc, own in routes.items()}
    text = f"In a {'store' if 'Store' in header else 'load'}, the layouts of the view and the tile go in these pairs. "
    text += "".join(f"In `{loc}`: {own}. " for loc, own in pairs.items()) + "No other buffer has a path."
    fix = "go through another tile with tmov, or change the view: `.T` or GlobalTensor(layout=) makes it DN"
    return _rule((target,), header, text, fix, lambda t: (t.view.layout, t.spec.layout) in routes.get(t.spec.loc, ()))


def _has_whole_blocks(t: Transfer) -> Value:
    """An accumulator keeps its 16 columns of 32 bits, unless f32 is split."""
    if t.view.layout not in (Layout.NC1HWC0, Layout.NZ):
        return True
    shape, widths = t.view.padded()[0], (t.view.dtype.per_block,)
    sizes = {f32: (8, 16), i32: (16,)}.get(t.view.dtype, widths) if t.spec.box[1] == 16 else widths
    return all_of(any_of(*(shape[4] == n for n in sizes)), t.view.layout != Layout.NZ or shape[3] == 16)


def _is_one_matrix(t: Transfer) -> Value:
    if t.view.layout not in _SINGLE and (t.keeps_layout or t.view.layout.startswith("MX")):
        return True
    shape = t.view.padded()[0]
    return product(shape[axis] for axis in _SINGLE.get(t.view.layout, range(3))) <= 1


def _has_scale_shape(t: Transfer) -> Value:
    if not t.view.layout.startswith("MX") or t.spec.rows == 1:
        return True
    shape = t.view.padded()[0]
    return all_of(shape[4] == 2, shape[3] == 16 if t.view.layout.endswith(("ZZ", "NN")) else shape[0] * shape[1] <= 1)


def _has_constant_shape(t: Transfer) -> bool:
    axes = (3, 4) if t.view.layout == Layout.NZ else range(3) if t.spec.layout == "NZ" else ()
    return all(isinstance(t.view.padded()[0][axis], int) for axis in axes)


def _of_both_directions(header: str, routes: dict[str, dict[str, set[tuple[str, str]]]]) -> tuple[Rule, ...]:
    return (
        *(_only_routes(target, header, own) for target, own in routes.items()),
        _rule(
            DEVICES,
            header,
            "The last dimension of an NZ or NC1HWC0 view is 32 bytes, and the one before it is 16 in NZ. For an "
            "accumulator, it is 16 elements of i32, and 8 or 16 of f32.",
            "give the view those dimensions",
            _has_whole_blocks,
        ),
        _rule(
            DEVICES,
            header,
            "A transfer that changes the layout moves one matrix, or one image of a feature map, so the outer "
            "dimensions of the view are 1.",
            "split the transfer",
            _is_one_matrix,
        ),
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
    DENSE_BURSTS,
    *_of_both_directions("npu/{}/TLoad.hpp", _LOAD_ROUTES),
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
        "A `Mat` tile has at most 16,384 rows, and at most 524,288 elements even of fp4.",
        "use a smaller tile and a loop",
        lambda t: t.spec.loc != TileType.Mat or (t.spec.rows <= 1 << 14 and t.spec.rows * t.spec.cols <= 1 << 19),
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
    _rule(
        A5,
        "npu/a5/TLoad.hpp",
        "The last dimension of an MX view is 2. The one before it is 16 in a ZZ or NN view, and the others have no "
        "more than three dimensions.",
        "give the view that shape",
        _has_scale_shape,
    ),
    replace(
        _rule(
            A5,
            _LOAD_A5,
            "The last two dimensions of an NZ view are constants of its type. So are the first three of an ND or DN "
            "view that goes into an NZ tile.",
            "put those numbers in the view's Shape",
            _has_constant_shape,
        ),
        only_in_cpp=True,
    ),
)

STORES = (
    DENSE_BURSTS,
    *_of_both_directions("npu/{}/TStore.hpp", _STORE_ROUTES),
    Rule(
        DEVICES,
        "npu/{}/TStore.hpp",
        f"Only these are added atomically: {listed(ATOMIC)}.",
        "use one of those dtypes",
        lambda op, dst, atomic: atomic == "AtomicNone" or dst.view.dtype in ATOMIC,
    ),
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


def _is_one_run(op: CallContext, src: GlobalTensor) -> Value:
    axes = enumerate(zip(src.shape, src.stride), 1)
    adjacent = (any_of(stride == product(src.shape[after:]), size == 1) for after, (size, stride) in axes)
    return any_of(src.size == 0, all_of(*adjacent))


ONE_RUN = Rule(
    DEVICES,
    "comm/async/sdma/TPrefetchAsyncImpl.hpp",
    "The whole view is contiguous, or else nothing is fetched.",
    "prefetch its rows one by one",
    _is_one_run,
)
