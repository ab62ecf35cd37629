"""What the devices ask of `mgather` and `mscatter`."""

from collections.abc import Callable
from typing import NamedTuple

from ptile.ir.expr import Value, all_of, any_of, product
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.handshakes import BY_SCALAR, handshakes, in_vec, is_one_element
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.machine.enums import Coalesce, Layout, TileType


class GatherOperands(NamedTuple):
    """The operands of either instruction. `is_bounded` says that the device uses the size of the table."""

    op: CallContext
    table: View
    tile: Tile
    indexes: Tile | GlobalTensor
    by_row: bool
    is_bounded: bool


def _constant_sizes_agree(x: GatherOperands) -> Value:
    op, indexes = x.op, x.indexes
    if not isinstance(indexes, Tile):
        return True
    have, want = op.valid(indexes), op.valid(x.tile)
    if not x.by_row:
        axes = (k for k in (0, 1) if op.has_static_valid(indexes, k) and op.has_static_valid(x.tile, k))
        return all_of(*(have[k] == want[k] for k in axes))
    if not op.has_static_valid(indexes) or not op.has_static_valid(x.tile, 0):
        return True
    return any_of(all_of(have[0] == 1, have[1] == want[0]), all_of(op.on_a5, have[0] == want[0], have[1] == 1))


def _moves_whole_fractals(x: GatherOperands) -> Value:
    if x.table.layout != Layout.NZ:
        return True
    shape = x.table.padded()[0]
    whole = not x.by_row or x.op.valid(x.tile)[1] == shape[0] * shape[1] * shape[4]
    return all_of(shape[3] == 16, shape[4] == x.table.dtype.per_block, whole)


def _outer_dimensions_are_adjacent(x: GatherOperands) -> Value:
    if x.table.layout != Layout.ND:
        return True
    shape, strides = x.table.padded()
    pitch = strides[3] if x.by_row and (x.op.on_a2a3 or x.tile.loc == TileType.Mat) else shape[4]
    return all_of(*(any_of(shape[k] <= 1, strides[k] == pitch * product(shape[k + 1 : 4])) for k in range(3)))


def _indices_are_adjacent(x: GatherOperands) -> Value:
    if isinstance(x.indexes, Tile):
        return True
    shape, strides = x.indexes.view.padded()
    along = any_of(shape[4] <= 1, strides[4] == 1)
    return all_of(along, any_of(not x.by_row, shape[4] > 1, shape[3] <= 1, strides[3] == 1))


def _rule(targets: tuple[str, ...], header: str, text: str, fix: str, test: Callable[[GatherOperands], Value]) -> Rule:
    def holds(
        op: CallContext,
        dst: Tile | GlobalTensor,
        src: Tile | GlobalTensor,
        indexes: Tile | GlobalTensor,
        coalesce: str,
        oob: str,
    ) -> Value:
        tile, table = (dst, src) if isinstance(dst, Tile) else (src, dst)
        assert isinstance(tile, Tile) and isinstance(table, GlobalTensor)
        return test(
            GatherOperands(op, table.view, tile, indexes, coalesce == Coalesce.Row, oob != "Undefined" or tile is src)
        )

    return Rule(targets, header, text, fix, holds)


def _of_both(header: str) -> tuple[Rule, ...]:
    return (
        _rule(
            DEVICES,
            header,
            "Where the valid sizes are constants, there is exactly one index for each row, or for each element.",
            "give the indices that valid size",
            _constant_sizes_agree,
        ),
        _rule(
            DEVICES,
            header,
            "The rows of an ND table are evenly spaced across its outer dimensions, whose strides are ignored.",
            "pass a contiguous table",
            _outer_dimensions_are_adjacent,
        ),
        _rule(
            A2A3,
            header,
            "An NZ table has fractals of 16 rows by 32 bytes, and with `Row` all of its columns are valid in the tile.",
            "slice the table to the tile's valid width",
            _moves_whole_fractals,
        ),
        _rule(
            A5,
            header,
            "A `Vec` tile has no fractals and its table is ND, because both are addressed as plain matrices.",
            "use a row-major tile and a row-major table",
            lambda x: x.tile.loc != TileType.Vec or (not x.tile.spec.boxed and x.table.layout == Layout.ND),
        ),
        _rule(
            A5,
            header,
            "For a `Vec` tile, only the table's second-to-last dimension is counted as its rows. So a scatter by "
            "`Row`, or a gather with an `oob` policy, takes no outer dimensions.",
            "view the table in two dimensions",
            lambda x: (
                not (x.by_row and x.is_bounded and x.tile.loc == TileType.Vec) or product(x.table.padded()[0][:3]) <= 1
            ),
        ),
    )


_GATHER_HANDSHAKES = (
    handshakes(
        A2A3,
        "npu/a2a3/MGather.hpp",
        "For rows into Vec",
        lambda op, dst, coalesce: in_vec(dst) and coalesce == Coalesce.Row,
        first="V->S MTE3->S",
        last="S->MTE2 MTE2->V MTE2->MTE3 S->V S->MTE3",
    ),
    handshakes(
        A2A3,
        "npu/a2a3/MGather.hpp",
        "For elements into Vec",
        lambda op, dst, coalesce: in_vec(dst) and coalesce == Coalesce.Elem,
        first="V->S MTE3->S MTE2->S",
        last="S->V S->MTE2 S->MTE3",
    ),
    handshakes(DEVICES, "npu/{}/MGather.hpp", "Into Mat", lambda op, dst: not in_vec(dst), first="S->MTE2"),
    handshakes(
        A5,
        "npu/a5/MGather.hpp",
        "For elements into Vec, where the type of `dst` gives it one valid element",
        lambda op, dst, coalesce: in_vec(dst) and coalesce == Coalesce.Elem and is_one_element(op, dst),
        **BY_SCALAR,
    ),
)
_SCATTER_HANDSHAKES = (
    handshakes(
        A2A3,
        "npu/a2a3/MScatter.hpp",
        "For rows",
        lambda op, coalesce: coalesce == Coalesce.Row,
        first="V->S MTE2->S S->MTE3",
        amid="MTE3->S",
        last="MTE3->V MTE3->MTE2",
    ),
    handshakes(
        A2A3,
        "npu/a2a3/MScatter.hpp",
        "For rows that it adds",
        lambda op, coalesce, atomic: coalesce == Coalesce.Row and atomic == "Add",
        last="S->V S->MTE2",
    ),
    handshakes(
        A2A3,
        "npu/a2a3/MScatter.hpp",
        "For elements",
        lambda op, coalesce: coalesce == Coalesce.Elem,
        first="V->S MTE2->S MTE3->S",
        last="S->V S->MTE2 S->MTE3",
    ),
    handshakes(
        A5,
        "npu/a5/MScatter.hpp",
        "For elements, where the type of `src` gives it one valid element",
        lambda op, src, coalesce: coalesce == Coalesce.Elem and is_one_element(op, src),
        **BY_SCALAR,
    ),
)
SCATTERS = (*_of_both("npu/{}/MScatter.hpp"), *_SCATTER_HANDSHAKES)
GATHERS = (
    *_of_both("npu/{}/MGather.hpp"),
    _rule(
        DEVICES,
        "npu/{}/MGather.hpp",
        "A `Mat` tile has fractals of 512 bytes, and its table is ND.",
        "use a row-major table, and the usual layout of Mat",
        lambda x: x.tile.loc != TileType.Mat or (x.tile.spec.fractal, x.table.layout) == (512, Layout.ND),
    ),
    _rule(
        DEVICES,
        "npu/{}/MGather.hpp",
        "Indices in global memory are adjacent to one another. With `Elem`, that holds only within each row.",
        "pass a contiguous array of indices",
        _indices_are_adjacent,
    ),
    Rule(
        DEVICES,
        "npu/{}/MGather.hpp",
        "`scratch` has the dtype of `dst`.",
        "view it with pt.GlobalTensor(dtype=)",
        lambda op, dst, scratch: scratch is None or scratch.view.dtype is dst.spec.dtype,
    ),
    *_GATHER_HANDSHAKES,
)
