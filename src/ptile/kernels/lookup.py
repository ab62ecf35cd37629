"""Rows of a table, picked by index."""

import math
from functools import partial
from typing import Any

import ptile as pt
from ptile.kernels.operands import FLOATS, INDICES, keep_apart, merged, operand, output, refuse, within
from ptile.kernels.operation import LaunchPlan, Operation, blocks_for
from ptile.kernels.staging import TILE, Staging
from ptile.kernels.tiling import share
from ptile.machine.dtypes import from_numpy
from ptile.tileop.loops import split_index


@pt.kernel(target="generic", sync="auto")
def gather_rows(out: Any, table: Any, ids: Any) -> None:
    """Copies the rows of `table` that `ids` names. `ids` has a last axis of size 1."""
    shape, cols, converts = (1, TILE), table.shape[1], out.dtype != table.dtype
    tile = pt.Tile(pt.f32 if converts else table.dtype, shape)
    reader, writer = [Staging(x.dtype if converts else pt.f32, shape) for x in (table, out)]
    for item in share(math.prod(ids.shape)):
        index = split_index(item, ids.shape[:-1])
        row = ids[*index, 0]
        for col in range(0, cols, shape[1]):
            stop = col + min(shape[1], cols - col)
            reader.load(tile, table[row, None, col:stop])
            writer.store(out[*index, None, col:stop], tile)


@Operation
def embedding(table: Any, ids: Any, *, out: Any = None, target: str = "generic") -> LaunchPlan:
    """`table[ids]`, for a table of two dimensions and i32 or i64 `ids`. Floats are converted to the dtype of `out`."""
    rows, picks = operand("table", table, None), operand("ids", ids, INDICES)
    if rows.ndim != 2:
        refuse(f"`table` has the shape {rows.shape}", "pass an array of two dimensions, with a row for each id")
    (test := partial(within, "ids", picks, 0, len(rows) - 1))()
    name = from_numpy(rows.dtype).name
    result, into = output(out, table, picks.shape + rows.shape[1:], rows.dtype, FLOATS if name in FLOATS else (name,))
    keep_apart(into, table=rows, ids=picks)
    into, picks = merged((into, picks[..., None]), keep=1, least=2)
    return LaunchPlan(gather_rows, (into, rows, picks), result, blocks_for(into.nbytes), repeats=True, tests=(test,))
