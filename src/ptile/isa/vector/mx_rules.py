"""What A5 asks of a quantisation to an MX format, and of the move that repacks its exponents."""

from collections.abc import Callable
from typing import NamedTuple

from ptile.ir.expr import Value, all_of, any_of, ceil_to
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.rules import A5, Rule
from ptile.machine.dtypes import f32
from ptile.machine.layouts import MX_GROUP


class MxCall(NamedTuple):
    """The operands of either MX form of `tquant`. It `rounds_up` each power of two with the `NV` algorithms."""

    dst: Tile
    src: Tile
    exp: Tile
    max: Tile
    scaling: Tile
    to_fp4: bool
    rounds_up: bool
    axis: int = 1
    interleaves: bool = False

    @property
    def is_one_run(self) -> bool:
        """Whether A5 takes all of the valid rows, over the whole width of `src`, as one run of groups."""
        return self.axis == 1 and self.exp.spec.rows == 1

    def groups(self, op: CallContext) -> Value:
        """In each valid row, or with `axis` 0 in each valid column."""
        return ceil_to(op.valid(self.src)[self.axis], MX_GROUP) // MX_GROUP


def algorithm(name: str) -> tuple[bool, bool]:
    """`to_fp4` and `rounds_up`, from an `mx_alg`, or from a `quant_type` and a `scale_alg` written together."""
    return "FP4" in name.upper(), "NV" in name.upper()


def is_packed(exp: Tile) -> bool:
    """Whether ptile takes the exponents in this tile to follow one another, whatever its shape."""
    return 1 in exp.shape or exp.spec.boxed


def _rule(text: str, fix: str, test: Callable[[CallContext, MxCall], Value], guards: bool = False) -> Rule:
    def holds(
        op: CallContext,
        dst: Tile,
        src: Tile,
        exp: Tile,
        quant_type: str = "",
        scale_alg: str = "",
        mx_alg: str = "",
        grp_axis: int = 1,
        interleave: bool = False,
    ) -> Value:
        options = *algorithm(quant_type + scale_alg + mx_alg), grp_axis, interleave
        return test(op, MxCall(dst, src, exp, exp, exp, *options))  # no rule looks at `max` or `scaling`

    return Rule(A5, "npu/a5/TQuant.hpp", text, fix, holds, guards=guards)


def _has_the_pitch(op: CallContext, call: MxCall) -> Value:
    ignored = (call.axis == 1 or call.to_fp4) and call.dst.spec.rows > 1
    return not ignored or call.dst.spec.cols == call.src.spec.cols or op.valid(call.src)[0] <= 1


def _finds_each_exponent(op: CallContext, call: MxCall) -> Value:
    exp, rows = call.exp, op.valid(call.src)[0]
    if call.axis == 1:
        return call.is_one_run or exp.spec.layout == "ND" or any_of(rows <= 1, call.groups(op) == exp.spec.cols)
    return call.interleaves or is_packed(exp) or exp.spec.cols == call.src.spec.cols or rows <= MX_GROUP


def _zips_whole_pairs(op: CallContext, call: MxCall) -> Value:
    if not call.interleaves:
        return True
    (rows, cols), spec, exp, pair = op.valid(call.src), call.src.spec, call.exp, 2 * MX_GROUP
    shaped = spec.rows % pair == 0 and exp.shape == (spec.rows // pair, ceil_to(2 * spec.cols, 32))
    return all_of(shaped, op.valid(exp)[0] * pair == rows, op.valid(exp)[1] == 2 * cols)


QUANTISING = (
    _rule(
        "f32 is not quantised to fp4.",
        "convert it to bf16 with tcvt",
        lambda op, call: not call.to_fp4 or call.src.spec.dtype is not f32,
        guards=True,
    ),
    _rule(
        "For groups along rows, the width of `src` is a multiple of 32, unless it is f32 and `exp` has several rows.",
        "widen `src` and `dst`, and keep their valid sizes",
        lambda op, call: (
            call.axis == 0 or call.src.spec.cols % MX_GROUP == 0 or (call.src.spec.dtype is f32 and not call.is_one_run)
        ),
    ),
    _rule(
        "Groups along rows go to fp4 by the `NV` algorithm only if `exp` has several rows. Otherwise the device uses "
        "`OCP`.",
        "declare `exp` with a row for each row of `src`, and at least two",
        lambda op, call: not (call.to_fp4 and call.rounds_up and call.is_one_run),
    ),
    _rule(
        "For groups along rows, and for fp4, the device steps through `dst` by the width of `src`. So a `dst` of "
        "several rows has that width.",
        "give them one width",
        _has_the_pitch,
    ),
    _rule(
        "An `exp` of several rows is row-major, or has exactly a column for each group. For groups down columns, it "
        "has the width of `src`, unless they are interleaved.",
        "declare `exp` so",
        _finds_each_exponent,
    ),
    _rule(
        "With `interleave`, the rows of `src` are a multiple of 64, and `exp` has one row for each 64 and twice the "
        "columns. That holds for the valid sizes, and for the shapes, where the columns are rounded up to 32.",
        "declare the tiles so",
        _zips_whole_pairs,
    ),
)


def _reads_dense_rows(op: CallContext, dst: Tile, src: Tile, grp_axis: int) -> Value:
    rows, cols = op.valid(dst if grp_axis else src)
    return is_packed(src) or any_of(rows <= 1, cols == src.spec.cols)


def _fills_whole_boxes(op: CallContext, dst: Tile, src: Tile, grp_axis: int) -> Value:
    rows, cols = op.valid(src)
    return op.valid(dst)[1] % 2 == 0 if grp_axis else all_of(rows % 2 == 0, cols % 16 == 0)


REPACKING = (
    Rule(
        A5,
        "npu/a5/TMov.hpp",
        "The form with `tmp` reads the exponents one after another, so a `src` of several rows has no column to spare.",
        "have tquant write them to a tile of one row",
        _reads_dense_rows,
    ),
    Rule(
        A5,
        "npu/a5/TMov.hpp",
        "The form with `tmp` moves an even number of groups, and with `grp_axis=0` a multiple of 16 columns of `src`.",
        "round up the valid sizes",
        _fills_whole_boxes,
    ),
)
