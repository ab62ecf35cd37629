"""What the devices ask of `mgather` and `mscatter`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ptile.ir.expr import Value, all_of, any_of, product
from ptile.ir.tensor import GlobalTensor, View
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.handshakes import BY_SCALAR, handshakes, in_vec, is_one_element
from ptile.isa.declare.indexing import WORDS
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.machine.dtypes import FLOATS, NONE, DTypes, f32, i8, i16, i32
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


def _are_dynamic_alike(x: GatherOperands) -> Value:
    if not isinstance(x.indexes, Tile):
        return True
    tile, indexes = ([x.op.has_static_valid(each, axis) for axis in (0, 1)] for each in (x.tile, x.indexes))
    if not x.by_row:
        return tile == indexes
    has_width = not tile[1] or isinstance(x.table.padded()[0][4], int)
    return has_width and sorted(indexes) == [tile[0], True]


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


def _lines_are_dense(x: GatherOperands) -> Value:
    if x.table.layout != Layout.ND:
        return True
    shape, strides = x.table.padded()
    axes = (4,) if x.by_row and (x.op.on_a2a3 or x.tile.loc == TileType.Mat) else (3, 4)
    dense = (any_of(shape[k] <= 1, strides[k] == product(shape[k + 1 :])) for k in axes)
    return any_of(all_of(*dense), product(shape) == 0)


def _takes_whole_rows(x: GatherOperands) -> Value:
    if not x.by_row or x.tile.loc != TileType.Vec:
        return True
    rows, cols = x.op.valid(x.tile)
    return any_of(cols == x.table.padded()[0][4], rows == 0, cols == 0)


def _lists_rows_along_a_line(x: GatherOperands) -> Value:
    if not x.by_row or not isinstance(x.indexes, Tile) or x.indexes.spec.layout != "ND":
        return True
    return any_of(x.op.valid(x.indexes)[0] <= 1, x.op.valid(x.indexes)[1] > 1, x.op.valid(x.tile)[0] <= 1)


def _leaves_room_for_the_cache(x: GatherOperands) -> bool:
    tiles = (tile for tile in (x.tile, x.indexes) if isinstance(tile, Tile) and tile.loc == TileType.Vec)
    return sum(tile.nbytes for tile in tiles) <= 216 << 10


def _atomics(targets: tuple[str, ...], text: str, dtypes: Mapping[str, DTypes]) -> Rule:
    def holds(op: CallContext, src: Tile, atomic: str) -> bool:
        return atomic == "None" or src.spec.dtype in dtypes.get(atomic, NONE)

    return Rule(targets, "npu/{}/MScatter.hpp", text, "use one of those dtypes", holds)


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
            A2A3,
            header,
            "A `Vec` tile and its table are both ND, or both NZ.",
            "give them one of those layouts",
            lambda x: x.tile.loc != TileType.Vec or x.table.layout == x.tile.spec.layout != Layout.DN,
        ),
        _rule(
            DEVICES,
            header,
            "Where the valid sizes are constants, there is exactly one index for each row, or for each element.",
            "give the indices that valid size",
            _constant_sizes_agree,
        ),
        replace(
            _rule(
                A5,
                header,
                "Sizes that must be equal are both constants or both `DYNAMIC`, because the types are compared as "
                "numbers. With `Row`, the other valid size of the indices is the constant 1.",
                "declare the tile, the indices and the table's width alike",
                _are_dynamic_alike,
            ),
            only_in_cpp=True,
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
            DEVICES,
            header,
            "The elements of a row of an ND table are adjacent, whatever its strides say. So are the rows themselves "
            "with `Elem`, and on A5 for a `Vec` tile.",
            'pass a contiguous table, or use target="generic"',
            _lines_are_dense,
        ),
        _rule(
            A5,
            header,
            "With `Row`, the valid width of a `Vec` tile is the width of the table, because the device steps by it.",
            'take whole rows, or use coalesce="Elem"',
            _takes_whole_rows,
        ),
        _rule(
            DEVICES,
            header,
            "With `Row`, the indices in a row-major tile are read along its first row, and not down its first column.",
            "put them in one row",
            _lists_rows_along_a_line,
        ),
        _rule(
            A5,
            header,
            "A `Vec` tile and its indices take at most 216 KiB together, because the rest of the buffer serves as a "
            "cache. Above 128 KiB the launch must also ask for that much, which ptile does not check.",
            "work on fewer rows at a time",
            _leaves_room_for_the_cache,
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
SCATTERS = (
    *_of_both("npu/{}/MScatter.hpp"),
    _atomics(
        A2A3, "The only atomic operation is `Add`, of i8, i16, i32, f16, bf16 or f32.", {"Add": FLOATS | {i8, i16, i32}}
    ),
    _atomics(
        A5,
        "The atomic operations take i32, u32 and f32, and `Add` also takes f16 and bf16.",
        {"Add": FLOATS | WORDS, "Max": WORDS | {f32}, "Min": WORDS | {f32}},
    ),
    *_SCATTER_HANDSHAKES,
)
GATHERS = (
    replace(
        _rule(
            DEVICES,
            "npu/{}/MGather.hpp",
            "The indices for a `Mat` tile lie in global memory, and those for a `Vec` tile in another `Vec` tile.",
            "pass them from there",
            lambda x: (x.tile.loc == TileType.Mat) != isinstance(x.indexes, Tile),
        ),
        guards=True,
    ),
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
        "`scratch` is given for `Elem` into `Mat`, and it has the dtype of `dst`.",
        "pass an array of the tile's shape, and view it with pt.GlobalTensor(dtype=) if need be",
        lambda op, dst, scratch, coalesce: (
            scratch.view.dtype is dst.spec.dtype if scratch is not None else in_vec(dst) or coalesce == Coalesce.Row
        ),
    ),
    *_GATHER_HANDSHAKES,
)
