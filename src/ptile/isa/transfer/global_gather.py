"""Gathers and scatters between a tile and a table in global memory."""

from dataclasses import replace

from ptile.ir import formulas
from ptile.ir.access import Access, Axis
from ptile.ir.expr import all_of, any_of, maximum, product, same
from ptile.ir.formulas import Formula, load
from ptile.ir.indexed_steps import Scatter
from ptile.ir.steps import FOLDS, Fold, Order
from ptile.ir.tensor import GlobalTensor
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.footprints import stage
from ptile.isa.declare.handshakes import is_one_element
from ptile.isa.declare.indexing import FIRST_ROW, WORDS, gather, index_tile, verified
from ptile.isa.declare.spelling import Attribute, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on
from ptile.isa.declare.views import global_access
from ptile.isa.numerics.formats import convert, widen
from ptile.isa.transfer.global_gather_rules import GATHERS, SCATTERS
from ptile.machine.dtypes import EVERY, FP4, FP8, INTS, LONGS, NUMBERS, STANDARD, i64, listed, u64, unsigned
from ptile.machine.enums import Coalesce, GatherExec, Layout, Pipe, TileType
from ptile.machine.option_names import (
    CoalesceName,
    GatherExecName,
    GatherOOBName,
    ScatterAtomicOpName,
    ScatterConflictName,
    ScatterOOBName,
)

MOVABLE = on(STANDARD, STANDARD | FP8, EVERY - FP4)
_FOLDS: dict[str, Fold] = {"Add": "sum", "Max": "max", "Min": "min"}
_ATOMIC = Attribute("scatterAtomicOp", "atomic", "#pto<scatter_atomic_op {}>")
_COALESCE = Attribute("coalesce", "coalesce", "#pto<coalesce {}>", always=True)
_CONFLICT = Attribute("scatterConflict", "conflict", "#pto<scatter_conflict {}>")


def _table(op: CallContext, tensor: GlobalTensor, tile: Tile, by_row: bool) -> Access:
    """The rows of the table; or, for single elements, all of it as one row."""
    view, name = tensor.view, tensor.view.source.name
    if view.dtype is not op.dtype(tile):
        op.refuse("{} is {} and `{}` is {}", tile, tile.spec.dtype, name, view.dtype, fix="give them one dtype")
    (shape, strides), table = view.padded(), global_access(op, view, view.layout)
    if by_row:
        rows, cols = op.valid(tile)
        message = "the rows of `{}` have {} elements, and {} has {} valid columns"
        fits = any_of(cols <= table.cols.count, rows == 0)
        op.require(
            fits, "out-of-bounds", message, name, table.cols.count, tile, cols, fix="narrow it with pt.set_valid"
        )
        return table
    if view.layout == Layout.NZ:  # an index counts the elements of the matrix, and not of its storage
        shape, strides = (tuple(values[axis] for axis in (2, 3, 0, 1, 4)) for values in (shape, strides))
    line = Axis.merging(product(shape), list(zip(shape, strides)))
    return replace(table, rows=Axis(1, (0,)), cols=line)


def _indices(op: CallContext, indexes: Tile | GlobalTensor, tile: Tile, by_row: bool) -> tuple[Access, str]:
    """A column of one index for each valid row of the tile, or one for each element; and the name of their holder."""
    if isinstance(indexes, Tile):
        index_tile(op, indexes, WORDS, *(("ND",) if op.on_a2a3 else ("ND", "DN")))
        given, name = op.region(indexes), f"`{op.state.name(indexes)}`"
        is_row = indexes.spec.cols > 1 and (indexes.spec.rows == 1 or not same(given.cols.count, 1))
    else:
        given, name = global_access(op, indexes.view), f"`{indexes.view.source.name}`"
        is_row = not same(given.cols.count, 1)
        if given.dtype not in (WORDS if op.on_device else INTS | LONGS):
            op.refuse("the indices in {} are {}", name, given.dtype, fix="use i32 or u32")
    rows, cols = op.valid(tile)
    wanted = (rows, cols) if not by_row else (1, rows) if is_row else (rows, 1)
    enough = any_of(all_of(given.rows.count >= wanted[0], given.cols.count >= wanted[1]), wanted[0] * wanted[1] == 0)
    message = "{} has {}x{} indices, and {} ({}x{}) calls for {}x{}"
    fix = 'give one for each row, or with coalesce="Elem" one for each element'
    op.require(enough, "operand", message, name, *given.shape, tile, rows, cols, *wanted, fix=fix)
    given = given.sized(*wanted)
    return given.T if by_row and is_row else given, name


def _picks(
    op: CallContext,
    tensor: GlobalTensor,
    table: Access,
    indexes: Tile | GlobalTensor,
    tile: Tile,
    by_row: bool,
    oob: str,
    by_scalar: bool = False,
) -> tuple[Formula, Formula | None]:
    """The row and the column of a lookup. A device reads an index as unsigned, so a negative one is very large."""
    given, holder = _indices(op, indexes, tile, by_row)
    index, size, name = load(replace(given, cached=by_scalar)), table.shape[not by_row], tensor.view.source.name
    if oob == "Undefined":
        what = f"`{name}` has $limit {'rows' if by_row else 'elements'}"
        fix = 'keep it inside the table, or choose a policy such as oob="Clamp"'
        verified(op, index, given.shape, size, holder, what, fix)
    elif oob in ("Clamp", "Wrap"):
        some = any_of(size > 0, given.is_empty)
        op.require(some, "out-of-bounds", "`{}` is empty", name, fix="pass a table that has elements")
        wide, count = (
            index.bitcast(unsigned(index.dtype.bits)).convert(u64),
            formulas.scalar(maximum(size, 1)).convert(u64),
        )
        index = formulas.minimum(wide, count - 1) if oob == "Clamp" else wide - wide / count * count
    return (index.convert(i64), None) if by_row else (FIRST_ROW, index.convert(i64))


def _moves_by_scalar(op: CallContext, tile: Tile) -> bool:
    """Whether single elements go between a `Vec` tile and the table through the scalar unit."""
    return op.on_a2a3 or (op.on_a5 and is_one_element(op, tile) is True)


def _handshakes(op: CallContext, *pairs: tuple[Pipe, Pipe]) -> None:
    """A2A3 follows indices on S, between flags of its own with id 0. So from outside it acts as an instruction on V."""
    if op.on_a2a3 and op.pipe == Pipe.V:
        op.steps += [Order(action, pair) for pair in pairs for action in ("set", "wait")]


def _enter(op: CallContext, *earlier: Pipe) -> None:
    _handshakes(op, *((pipe, Pipe.S) for pipe in (Pipe.V, *earlier)), (Pipe.S, Pipe.V))


def _leave(op: CallContext) -> None:
    _handshakes(op, (Pipe.V, Pipe.S), *((Pipe.S, pipe) for pipe in (Pipe.V, Pipe.MTE2, Pipe.MTE3)))


@PtoSpelling(
    "src indexes scratch? -> dst",
    (_COALESCE, Attribute("gatherOob", "oob", "#pto<gather_oob {}>")),
    generic="%ins %ins %outs %ins*",
)
@obeying(*GATHERS)
@instruction(pipe="V; MTE2 for Mat", dtypes=MOVABLE)
def mgather(
    op: CallContext,
    dst: Tile,
    src: GlobalTensor,
    indexes: Tile | GlobalTensor,
    scratch: GlobalTensor | None = None,
    *,
    coalesce: CoalesceName = "Row",
    oob: GatherOOBName = "Undefined",
    exec: GatherExecName = "Scalar",
) -> None:
    """Looks up rows or elements of a table in global memory.

    With `coalesce="Row"`, `dst[i] = src[indexes[i]]`, where `indexes` is one row or one column. With `"Elem"`, each
    element has its own index into the flattened table. An index outside the table is an error, unless `oob` clamps it,
    wraps it or gives zero; a negative index then counts as a very large one.

    For a `Mat` tile, the indices lie in global memory. With `Elem`, a device first builds the whole tile in `scratch`,
    which is in global memory too, with zeros outside the valid region. For a `Vec` tile, set flags as if the gather ran
    on V, on both devices.

    The scalar unit reads the indices for a `Mat` tile and fills `scratch`, so the pipes that last used those need a
    flag to S. It also reads the table for `Elem`, except in A5's SIMT code. Those reads go through
    [its cache](checking.md#the-scalar-units-cache).
    """
    in_l1, by_row = dst.loc == TileType.Mat, coalesce == Coalesce.Row
    op.pipe = Pipe.MTE2 if in_l1 else Pipe.V
    _enter(op, Pipe.MTE3, *(() if by_row else (Pipe.MTE2,)))
    op.placed(dst, *((TileType.Mat, "NZ") if in_l1 else (TileType.Vec, "ND", "DN", "NZ")))
    by_scalar = op.on_device and in_l1 and (by_row or op.on_a2a3 or exec == GatherExec.Scalar)
    cached = not by_row and (by_scalar if in_l1 else _moves_by_scalar(op, dst))
    table = replace(_table(op, src, dst, by_row), cached=cached)
    picks = _picks(op, src, table, indexes, dst, by_row, oob, by_scalar)
    staged = op.on_device and in_l1 and not by_row
    if staged and scratch is not None:
        stage(op, scratch, dst, by_scalar)
    if staged or (op.on_device and by_row and oob == "Zero" and dst.spec.boxed):
        op.fill(op.storage(dst), 0)
    gather(op, op.region(dst), table, *picks)
    _leave(op)


@PtoSpelling(attributes=(_COALESCE, _ATOMIC, Attribute("scatterOob", "oob", "#pto<scatter_oob {}>"), _CONFLICT))
@obeying(*SCATTERS)
@instruction(pipe=Pipe.V, dtypes=MOVABLE)
def mscatter(
    op: CallContext,
    dst: GlobalTensor,
    src: Tile,
    indexes: Tile,
    *,
    coalesce: CoalesceName = "Row",
    atomic: ScatterAtomicOpName = "None",
    oob: ScatterOOBName = "Undefined",
    conflict: ScatterConflictName = "Last",
) -> None:
    """The inverse of `mgather`: stores rows or elements of a tile at indices of a table, or combines them with it.

    If two indices are equal, the later value wins, but A5 does not promise that with `conflict="Default"`. `oob="Skip"`
    drops the values whose index is outside the table. A2A3 stores single elements
    through the scalar unit's cache, so with `Elem` each core needs its own 64-byte lines, even to `Add`.
    """
    by_row = coalesce == Coalesce.Row
    _enter(op, Pipe.MTE2, *(() if by_row else (Pipe.MTE3,)))
    op.placed(src, TileType.Vec, "ND", "DN", "NZ")
    table, combine = _table(op, dst, src, by_row), None
    if atomic in _FOLDS:
        if table.dtype not in NUMBERS:
            op.refuse("there is no atomic {} for {}", atomic, table.dtype, fix=f"use one of: {listed(NUMBERS)}")
        old, new = (widen(Formula(leaf, table.dtype)) for leaf in ("old", "new"))
        combine = convert(FOLDS[_FOLDS[atomic]](old, new), table.dtype)
    row, col = _picks(op, dst, table, indexes, src, by_row, oob)
    values = load(op.region(src))
    cached = not by_row and _moves_by_scalar(op, src) and (op.on_a2a3 or combine is None)
    table = replace(table, cached=cached)
    op.steps.append(Scatter(table, op.valid(src), row, col, values, combine, combine is not None))
    _leave(op)
