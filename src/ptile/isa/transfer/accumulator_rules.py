"""What the devices demand of a move out of an accumulator."""

from ptile.ir.expr import Value, all_of, ceil_to
from ptile.ir.tile import Tile
from ptile.isa.cube.fixpipe import CONVERSIONS, ONLY_FROM_ACC
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.transfer.routes import COMMON, ROUTES, TEXTRACT, TINSERT, TMOV, route, starts_a_block
from ptile.machine.dtypes import bf16, f8e4m3, f16, f32, i32, u8
from ptile.machine.layouts import FRACTAL_BYTES


def _is_quantised(word: Value | None, fp: Tile | None) -> bool:
    return word is not None or fp is not None


def _has_written_fractals(op: CallContext, dst: Tile, src: Tile) -> bool:
    return dst.spec.dtype is f32 or dst.spec.fractal == (1024 if dst.spec.dtype is i32 else FRACTAL_BYTES)


def _splits_evenly(op: CallContext, dst: Tile, src: Tile, acc_mode: str) -> Value:
    rows, cols = op.valid(src)
    return dst.spec.boxed or {"DualModeSplitM": rows % 2 == 0, "DualModeSplitN": cols % 32 == 0}.get(acc_mode, True)


def _extracts_all(op: CallContext, dst: Tile, src: Tile, acc_mode: str) -> Value:
    if not acc_mode.startswith("Dual"):
        return True
    (rows, cols), (height, width), block = op.valid(dst), op.valid(src), dst.spec.dtype.per_block
    rows, cols = (2 * rows, cols) if acc_mode.endswith("M") else (rows, 2 * cols)
    return all_of(rows == height, ceil_to(cols, block) == ceil_to(width, block))


def _lies_inside(part: Tile, whole: Tile, row: Value, col: Value) -> Value:
    return all_of(row + part.spec.rows <= whole.spec.rows, col + part.spec.cols <= whole.spec.cols)


_FROM_ACC = (
    *ROUTES,
    ONLY_FROM_ACC,
    *CONVERSIONS,
    Rule(
        A2A3,
        COMMON,
        "Without a quantisation word, an accumulator goes only to f16 or bf16.",
        "declare `dst` as one of those, or give a quantisation word",
        route(
            "Acc",
            "Mat",
            lambda op, dst, src, pre_quant_scalar=None, fp=None: (
                _is_quantised(pre_quant_scalar, fp) or dst.spec.dtype in (f16, bf16)
            ),
        ),
    ),
    Rule(
        A5,
        COMMON,
        "An accumulator does not go to f32 with a quantisation word, because the scale would be ignored.",
        "scale it afterwards",
        lambda op, dst, pre_quant_scalar=None, fp=None: (
            dst.spec.dtype is not f32 or not _is_quantised(pre_quant_scalar, fp)
        ),
    ),
    Rule(
        A5,
        COMMON,
        "An accumulator does not go to e4m3 with a single word, because the device would read one for each column.",
        "repeat the word in a `Scaling` tile, and use the instruction that ends in _fp",
        lambda op, dst, pre_quant_scalar: pre_quant_scalar is None or dst.spec.dtype is not f8e4m3,
    ),
    Rule(
        A5,
        TMOV,
        "From an accumulator, an NZ `dst` has fractals of 1024 bytes for i32, and of 512 for elements of under 32 bits."
        " The device writes no others.",
        "declare `dst` with that `fractal`",
        route("Acc", "Mat:NZ Vec:NZ", _has_written_fractals),
    ),
    Rule(
        A5,
        COMMON,
        "A dual mode neither quantises nor converts, and does not write DN.",
        "use a single mode, or give `dst` the accumulator's dtype and another layout",
        lambda op, dst, src, acc_mode, pre_quant_scalar=None, fp=None: (
            not acc_mode.startswith("Dual")
            or (
                dst.spec.dtype is src.spec.dtype and dst.spec.layout != "DN" and not _is_quantised(pre_quant_scalar, fp)
            )
        ),
    ),
    Rule(
        A5,
        "npu/a5/TPush.hpp",
        "A dual mode splits an even number of valid rows, or a multiple of 32 valid columns, unless `dst` is NZ.",
        "round up that valid size of the accumulator",
        _splits_evenly,
        inferred=True,
    ),
    Rule(
        A2A3,
        COMMON,
        "An accumulator goes only to an NZ `Mat` tile with fractals of 512 bytes.",
        "leave the layout of `dst` at its default",
        route("Acc", "Mat", lambda op, dst, src: (dst.spec.layout, dst.spec.fractal) == ("NZ", FRACTAL_BYTES)),
    ),
    Rule(
        A2A3,
        COMMON,
        "An f32 accumulator is quantised into `Mat` as i8, and not as u8.",
        "declare `dst` as i8",
        route("Acc", "Mat", lambda op, dst, src: src.spec.dtype is not f32 or dst.spec.dtype is not u8),
    ),
    Rule(
        A5,
        COMMON,
        "An accumulator goes only to an ND, DN or NZ tile.",
        "declare `dst` with one of those layouts",
        route("Acc", "Mat Vec", lambda op, dst, src: dst.spec.layout in ("ND", "DN", "NZ")),
    ),
)


def _has_room(op: CallContext, dst: Tile, src: Tile, acc_mode: str) -> Value:
    rows, cols = op.valid(src)
    rows = src.spec.rows if dst.spec.layout == "NZ" else rows
    height, width = dst.spec.rows * (1 + acc_mode.endswith("M")), dst.spec.cols * (1 + acc_mode.endswith("N"))
    return all_of(rows <= height, cols <= width)


_ROOM_FOR_ACC = Rule(
    DEVICES,
    TMOV,
    "`dst` has room for the valid region of an accumulator. If `dst` is NZ, it has room for all the accumulator's "
    "rows.",
    "declare `dst` that large, or take a part with textract",
    route("Acc", "Mat Vec", _has_room),
)
_ACC_TO_NZ_MAT = Rule(
    A5,
    TEXTRACT,
    "A part of an accumulator goes to `Mat` only as NZ.",
    "declare `dst` as NZ, or move all of the accumulator with tmov",
    route("Acc", "Mat", lambda op, dst, src: dst.spec.layout == "NZ"),
)
MOVE_FP_RULES = (*_FROM_ACC, _ROOM_FOR_ACC)
EXTRACT_FP_RULES = (
    *_FROM_ACC,
    _ACC_TO_NZ_MAT,
    Rule(
        A5,
        TEXTRACT,
        "A part of an accumulator goes to an f32 `Mat` tile only if that has fractals of 1024 bytes, because the "
        "device does not split them here.",
        "declare `dst` with fractal=1024, or use tmov or tinsert",
        route("Acc", "Mat:NZ", lambda op, dst, src: dst.spec.dtype is not f32 or dst.spec.fractal == 1024),
    ),
    Rule(
        A5,
        TEXTRACT,
        "In a dual mode the device takes the size from `src`, so the valid size of `dst` is half of that.",
        "give `src` the valid size of both halves together",
        _extracts_all,
    ),
    Rule(
        DEVICES,
        TEXTRACT,
        "A window of an accumulator starts at a multiple of 16 columns.",
        "start at such a column",
        lambda op, src, index_col: src.loc != "Acc" or index_col % 16 == 0,
        "alignment",
    ),
    Rule(
        A5,
        TEXTRACT,
        "A part of an accumulator goes to `Vec` only as ND.",
        "declare `dst` as row-major, or move all of the accumulator with tmov",
        route("Acc", "Vec", lambda op, dst, src: dst.spec.layout == "ND"),
    ),
    Rule(
        A2A3,
        TEXTRACT,
        "From `Mat` or `Acc`, the whole shape of `dst` lies inside `src`, even if `dst` is compact.",
        "declare `dst` with a smaller shape, or `src` with a larger one",
        route(
            "Mat Acc",
            "Left Right Mat",
            lambda op, dst, src, index_row, index_col: _lies_inside(dst, src, index_row, index_col),
        ),
        "out-of-bounds",
    ),
)
INSERT_FP_RULES = (
    Rule(
        DEVICES,
        TINSERT,
        "Nothing is inserted from a `Mat` tile.",
        "use textract or tmov",
        lambda op, src: src.loc != "Mat",
    ),
    *_FROM_ACC,
    _ACC_TO_NZ_MAT,
    Rule(
        DEVICES,
        TINSERT,
        "What comes from another buffer lands at the start of a fractal's row, or at a multiple of 32 bytes in a line"
        " of a tile without fractals.",
        "start at such a place",
        lambda op, dst, src, index_row, index_col: dst.loc == src.loc or starts_a_block(dst, src, index_row, index_col),
        "alignment",
        inferred=True,
    ),
    Rule(
        A2A3,
        TINSERT,
        "The whole shape of an accumulator lies inside `dst`, whatever its valid size is.",
        "declare the accumulator with a smaller shape, or `dst` with a larger one",
        route("Acc", "Mat", lambda op, dst, src, index_row, index_col: _lies_inside(src, dst, index_row, index_col)),
        "out-of-bounds",
    ),
)
