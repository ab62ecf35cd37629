"""Device rules of the reductions and the broadcasts."""

from dataclasses import replace

from ptile.ir.expr import Value, all_of, any_of, select
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import comes_first_by_column, comes_first_by_row
from ptile.isa.declare.footprints import row_bytes
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule, fits_field
from ptile.isa.vector.loop_rules import MAKE_DYNAMIC, long_results, long_sources, valid_bytes
from ptile.machine.targets import BLOCK, REPEAT


def _has_static_full_width(op: CallContext, tile: Tile) -> Value:
    full = op.valid(tile)[1] == tile.spec.cols
    return full is not False and op.has_static_valid(tile, 1) and full


def _tmp_takes_a_repeat(op: CallContext, src: Tile, tmp: Tile | None) -> Value:
    if tmp is None or row_bytes(tmp) >= REPEAT or not src.spec.dtype.is_float:
        return True
    if tmp.spec.layout != "ND" and tmp.spec.dtype is not src.spec.dtype:  # the writers view it as one row
        return True
    length = valid_bytes(op, src)
    return any_of(length <= REPEAT, length >= 2 * REPEAT, op.valid(src)[0] == 0)


def _tmp_takes_a_row(op: CallContext, src: Tile, tmp: Tile | None, is_binary: bool) -> Value:
    return tmp is None or not is_binary or any_of(valid_bytes(op, src) <= row_bytes(tmp), op.valid(src)[0] == 0)


def _roles(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> tuple[Tile, Tile]:
    """The source that has the shape of `dst`, and the one that has a value or a block for each row."""
    return (src1, src0) if comes_first_by_row(op, dst, src0, src1) else (src0, src1)


def _is_one_column(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> Value:
    spread = _roles(op, dst, src0, src1)[1]
    return spread.spec.layout != "DN" or any_of(op.valid(spread)[1] == 1, op.region(dst).is_empty)


def _steps_down_the_column(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> Value:
    spread = _roles(op, dst, src0, src1)[1]
    return spread.spec.layout != "DN" or spread.spec.cols == 1 or op.valid(dst)[0] <= 1


def _has_blocks(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> bool:
    spread = _roles(op, dst, src0, src1)[1]
    return spread.spec.layout == "ND" and spread.spec.cols > 1


def _steps_by_a_block(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> Value:
    is_wider = _has_blocks(op, dst, src0, src1) and row_bytes(_roles(op, dst, src0, src1)[1]) != BLOCK
    return not is_wider or op.valid(dst)[0] <= 1


def _tells_the_sources_apart(op: CallContext, dst: Tile, src0: Tile, src1: Tile, tmp: Tile | None) -> Value:
    if not comes_first_by_row(op, dst, src0, src1) or (op.on_a2a3 and tmp is None):
        return True
    harmless = src0.spec.layout == "ND" and (row_bytes(src1) == BLOCK or op.valid(dst)[0] <= 1)
    return any_of(op.valid(src0)[1] != op.valid(dst)[1], harmless, op.region(dst).is_empty)


def _narrow_rows_have_one_pitch(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> Value:
    if row_bytes(dst) >= REPEAT or _roles(op, dst, src0, src1)[0].spec.cols == dst.spec.cols:
        return True
    return any_of(op.valid(dst)[0] <= 1, _has_static_full_width(op, dst) ^ True)


def _ends_inside_the_valid_rows(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> Value:
    rows = op.valid(dst)[0]
    return (
        dst.spec.rows < 256
        or _roles(op, dst, src0, src1)[1].spec.layout != "DN"
        or any_of(rows < 256, rows % 240 <= 232)
    )


def _rows_as_repeats(op: CallContext, dst: Tile, src0: Tile, src1: Tile) -> list[Value]:
    full = src1 if comes_first_by_column(op, dst, src0, src1) else src0
    rows, stride = op.valid(dst)[0], max(row_bytes(dst), row_bytes(full)) // BLOCK
    if max(dst.spec.rows, stride) < 256:
        return []
    repeated = all_of(rows > 1, _has_static_full_width(op, dst))
    return [select(repeated, value, 0) for value in (rows, stride)]


LONG_ROWS = long_sources("Int64Reduce")
FOLDS_THROUGH_TMP = Rule(
    A2A3,
    "npu/a2a3/TRowReduceOps.hpp",
    "If a row of floats has between 256 and 512 valid bytes, a row of `tmp` has at least 256 bytes, or nothing is "
    "computed.",
    "give `tmp` the shape of the source, or leave it out",
    _tmp_takes_a_repeat,
)
SUMS_IN_A_TREE = (
    Rule(
        DEVICES,
        "npu/{}/TColSum.hpp",
        "With `is_binary`, a row of the scratch tile is at least as long as a valid row of `src`.",
        "give `tmp` the shape of the source, or leave it out",
        _tmp_takes_a_row,
    ),
    Rule(
        A5,
        "npu/a5/TColSum.hpp",
        "64-bit integers are not summed with `is_binary`.",
        "leave out `is_binary`",
        lambda op, src, is_binary: not is_binary or src.spec.dtype.bits < 64,
    ),
)
LONG_EXPANSION = long_results("Int64Rearrange")
ROW_EXPANSION = (
    Rule(
        A5,
        "npu/a5/TRowExpand.hpp",
        "The valid width of `src` is 1 or `DYNAMIC`.",
        MAKE_DYNAMIC,
        lambda op, src: not op.has_static_valid(src, 1) or op.valid(src)[1] == 1,
        lifted_by=("src",),
        only_in_cpp=True,
    ),
    Rule(
        A5,
        "npu/a5/Int64Rearrange.hpp",
        "A source of 64-bit integers is row-major, because each row is loaded from a multiple of 32 bytes.",
        "keep the values in the first column of a row-major tile",
        lambda op, src: src.spec.dtype.bits < 64 or src.spec.layout == "ND" or op.valid(src)[0] <= 1,
        inferred=True,
    ),
    LONG_EXPANSION,
)
ROW_BROADCAST = (
    Rule(
        A2A3,
        "npu/a2a3/TRowExpandBinOp.hpp",
        "If the broadcast source is a column of 256 or more valid rows, they are processed in rounds of 240. Their "
        "number is not 1 to 7 short of a multiple of 240, because the device would then compute the missing rows too.",
        "round the valid rows up to the multiple of 240",
        _ends_inside_the_valid_rows,
    ),
    Rule(
        DEVICES,
        "npu/{}/TRowExpandAdd.hpp",
        "A column-major source has one valid column.",
        "give it the valid size (rows, 1)",
        _is_one_column,
    ),
    Rule(
        A5,
        "npu/a5/TRowExpandBinOp.hpp",
        "A column-major source holds one column, because its width is taken as the step from row to row.",
        "declare it with one column, or take that column with tsubview",
        _steps_down_the_column,
    ),
    Rule(
        DEVICES,
        "npu/{}/TRowExpandBinOp.hpp",
        "A row-major broadcast source of several rows is 32 bytes wide, because the device steps by one block.",
        "declare it one block wide, or as one column",
        _steps_by_a_block,
    ),
    Rule(
        A2A3,
        "npu/a2a3/TRowExpandBinOp.hpp",
        "With `tmp`, the broadcast source is a column, because blocks would be read as one.",
        "leave `tmp` out: blocks need none",
        lambda op, dst, src0, src1, tmp: tmp is None or not _has_blocks(op, dst, src0, src1),
    ),
    Rule(
        DEVICES,
        "npu/{}/TRowExpandAdd.hpp",
        "If `src0` has the valid size of `dst`, it is not the broadcast source, except on A2A3 without `tmp`.",
        "where the valid sizes are equal, use the elementwise instruction",
        _tells_the_sources_apart,
    ),
    Rule(
        A5,
        "npu/a5/TRowExpandBinOp.hpp",
        "If the rows of `dst` have under 256 bytes and its type says that they are wholly valid, the full source has "
        "their pitch. In a Python kernel, ptile makes the valid width `DYNAMIC` instead.",
        MAKE_DYNAMIC,
        _narrow_rows_have_one_pitch,
        lifted_by=("dst",),
    ),
)
COLUMN_BROADCAST = replace(
    fits_field(
        A2A3,
        "npu/a2a3/TColExpandBinOp.hpp",
        "In a Python kernel, ptile avoids this limit. If the type of `dst` says that all columns are valid, the "
        "number of valid rows, like each pitch in blocks of 32 bytes,",
        8,
        MAKE_DYNAMIC,
        _rows_as_repeats,
    ),
    lifted_by=("dst",),
)
