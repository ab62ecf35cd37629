"""Matrix products. M and K are the valid size of the left operand, and N the valid columns of the right."""

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, all_of, any_of, ceil_to
from ptile.ir.formulas import Formula, load, where
from ptile.ir.steps import Matmul
from ptile.ir.tile import Tile
from ptile.isa.cube.placement import SAME_PITCH, left_operand, packed
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.options import Phased
from ptile.isa.declare.rules import A5, DEVICES, Rule
from ptile.isa.declare.spelling import NO_FUNCTION, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import OverloadedInstruction, instruction, named_after, obeying, on, overloaded
from ptile.isa.numerics.formats import convert
from ptile.machine.dtypes import (
    EVERY,
    FLOATS,
    FP4,
    FP8,
    NONE,
    NUMBERS,
    DType,
    f8e8m0,
    f32,
    f64,
    hif8,
    i8,
    i32,
    i64,
    u32,
)
from ptile.machine.enums import Pipe, RoundMode, TileType
from ptile.machine.layouts import MX_GROUP
from ptile.machine.option_names import RoundModeName

INPUTS = on(FLOATS | {i8}, FLOATS | FP8 | {i8}, NUMBERS | FP4)
_MX_INPUTS = on(NONE, FP4 | FP8 - {hif8}, FP8)
_SCALE_SHIFT = 4
LARGEST_SIDE = 4095  # of M, K and N on a device
_TF32 = "tf32"  # the register, which holds 0 while the mode is off
_TF32_ROUNDING: dict[str, int] = {RoundMode.CAST_RINT: 1, RoundMode.CAST_ROUND: 2}
_PHASE = (Attribute("accPhase", "phase", "#pto<acc_phase {}>"),)


def _accumulator_type(op: CallContext, c: Tile, a: Tile, b: Tile) -> DType:
    dtype = op.dtype(a)
    mixes = op.dtype(b).is_float == dtype.is_float and (not op.on_device or {dtype, b.spec.dtype} <= FP8 - {hif8})
    if not mixes:
        op.dtype(a, b)
    wanted = (f32, f64) if dtype.is_float else (i32, i64)
    return op.dtype(c, among=frozenset(wanted[:1] if op.on_device else wanted))


def _regions(op: CallContext, c: Tile, a: Tile, b: Tile) -> tuple[Access, Access, Access]:
    """The checked regions of the result and the two operands."""
    (m, k), (depth, n) = op.valid(a), op.valid(b)
    if one_row := op.name.startswith("tgemv"):  # a released file's call has its target's name, but is not `on_device`
        m, k = 1 if op.on_a2a3 or op.on_a5 else m, k if op.on_device and op.name.endswith("_mx") else depth
    message = "{} has {} valid columns, and {} has only {} valid rows"
    op.require(k <= depth, "operand", message, a, k, b, depth, fix="give both the same K with pt.set_valid")
    if not op.on_device:
        return op.part(c, m, n), op.part(a, m, k), op.region(b).sized(k, n)
    op.placed(c, TileType.Acc, "NZ")
    op.placed(a, TileType.Left, op.target.left_layout)
    op.placed(b, TileType.Right, "ZN")
    _check_room(op, c, m, n)
    _check_room(op, a, m, k)
    return packed(op, c, m, n), left_operand(op, a, b, m, k, one_row), packed(op, b, k, n)


def _check_room(op: CallContext, tile: Tile, rows: Value, cols: Value) -> None:
    fits = all_of(rows <= tile.spec.rows, cols <= tile.spec.cols)
    message, fix = "{}x{} elements do not lie inside {}, which holds {}x{}", "use a larger tile, or a smaller size"
    op.require(fits, "out-of-bounds", message, rows, cols, tile, *tile.shape, fix=fix)


def _has_sizes(op: CallContext, a: Tile, b: Tile) -> Value:
    if max(*a.shape, *b.shape) <= LARGEST_SIDE:
        return True
    sizes = op.valid(b) if op.name.startswith("tgemv") else (*op.valid(a), op.valid(b)[1])
    return all_of(*(size <= LARGEST_SIDE for size in sizes))


def _has_depth(op: CallContext, tiles: list[Tile], a: Tile, b: Tile) -> Value:
    """The cube skips an empty product. That is the right result, unless it was to clear `c` or fill it with a bias."""
    if op.name.endswith("_acc") or tiles[1].loc == TileType.Acc:
        return True
    (m, k), (depth, n) = op.valid(a), op.valid(b)
    if op.name.startswith("tgemv"):
        m, k = 1, k if op.name.endswith("_mx") else depth
    return any_of(k >= 1, m == 0, n == 0)


_RULES = (
    Rule(
        DEVICES,
        "npu/{}/TMatmul.hpp",
        "M, K and N are at most 4095.",
        "split the product",
        _has_sizes,
    ),
    Rule(
        DEVICES,
        "npu/{}/TMatmul.hpp",
        "K is at least 1, unless the product accumulates, or has no rows or columns.",
        "skip the product, and fill its result in another way",
        _has_depth,
    ),
    SAME_PITCH,
)
_FRACTAL_ROWS = Rule(
    DEVICES,
    "npu/{}/TMatmul.hpp",
    "`a` is read in fractals of 16 rows, so a tile of one row will do only if K fits one fractal.",
    "use tgemv, or declare `a` with 16 rows",
    lambda op, a: a.spec.rows > 1 or op.valid(a)[1] <= a.spec.box[1],
    inferred=True,
)
_ADDS_IN_PLACE = Rule(
    DEVICES,
    "npu/{}/TMatmul.hpp",
    "`c_in` has the address of `c_out`, because the cube ignores it and adds to what `c_out` holds.",
    "pass the same accumulator twice",
    lambda op, c_out, c_in: op.addr(c_in) == op.addr(c_out),
)
_MX_RULES = (
    _ADDS_IN_PLACE,
    Rule(
        A5,
        "npu/a5/TMatmul.hpp",
        "Both operands are fp8 or both are fp4, and `a` has a multiple of 64 columns.",
        "convert one operand, or widen `a`",
        lambda op, a, b: a.spec.dtype.bits == b.spec.dtype.bits and a.spec.cols % 64 == 0,
    ),
    Rule(
        A5,
        "npu/a5/TGetScaleAddr.hpp",
        "Each scale tile lies at a sixteenth of its operand's address, which is where the cube reads it.",
        "call pt.tget_scale_addr(scale, operand) before filling the scale tile",
        lambda op, a, a_scale, b, b_scale: all_of(
            op.addr(a_scale) == op.addr(a) >> _SCALE_SHIFT, op.addr(b_scale) == op.addr(b) >> _SCALE_SHIFT
        ),
        inferred=True,
    ),
)
_ONE_BIAS_ROW = Rule(
    DEVICES,
    "npu/{}/TMatmul.hpp",
    "`bias` has one row.",
    "declare it with one row",
    lambda op, bias: bias is None or bias.spec.rows == 1,
)


@NO_FUNCTION
@instruction(pipe=Pipe.S, role="cube setting")
def set_mad_tf32_mode(op: CallContext, tile: Tile, mode: RoundModeName = "CAST_ROUND") -> None:
    """Makes all of this core's products round their f32 operands first, until `reset_mad_mode`. The tile is ignored.

    They keep 11 bits of fraction on A2A3 (HF32), and 10 elsewhere (TF32). Ties go away from zero, or with `CAST_RINT`
    to even. A launch starts with the mode off, which a device does not promise: reset it before the kernel ends.
    """
    if mode not in _TF32_ROUNDING:
        op.refuse("the cube cannot round by {}", mode, fix="use CAST_ROUND or CAST_RINT")
    op.state.register(_TF32, _TF32_ROUNDING[mode])


@NO_FUNCTION
@instruction(pipe=Pipe.S, role="cube setting")
def reset_mad_mode(op: CallContext, tile: Tile) -> None:
    """Ends `set_mad_tf32_mode`."""
    op.state.register(_TF32, 0)


def _factor(op: CallContext, region: Access, dtype: DType) -> Formula:
    x = load(region)
    if x.dtype is f32 and op.state.may_be_set(_TF32, set_mad_tf32_mode.name):
        mode, bits, dropped = op.scalar(op.state.register(_TF32), u32), x.bitcast(u32), 12 if op.on_a2a3 else 13
        tie = where(mode.eq(_TF32_ROUNDING[RoundMode.CAST_ROUND]), 1, bits >> dropped & 1)
        short = (bits + ((1 << dropped - 1) - 1) + tie) >> dropped << dropped
        x = where(mode.eq(0) | x.ne(x), x, short.bitcast(f32))
    return convert(x, dtype)


def _multiply(op: CallContext, c: Tile, a: Tile, b: Tile, onto: Tile | None = None, bias: Tile | None = None) -> None:
    dtype = _accumulator_type(op, c, a, b)
    out, left, right = _regions(op, c, a, b)
    factors = _factor(op, left, dtype), _factor(op, right, dtype)
    most = (a.spec.rows, a.spec.cols, b.spec.cols)
    op.steps.append(Matmul(out, *factors, left.cols.count, most, starting_value(op, c, out, onto, bias)))


def starting_value(op: CallContext, c: Tile, out: Access, onto: Tile | None, bias: Tile | None) -> Formula | None:
    rows, cols = out.shape
    if bias is not None:
        op.placed(bias, TileType.Bias)
        op.dtype(c, bias, among=frozenset({out.dtype}))
        return load(op.part(bias, 1, cols).repeat_row(rows))
    if onto is None:
        return None
    op.placed(onto, TileType.Acc)
    op.dtype(c, onto, among=frozenset({out.dtype}))
    return load(out if op.on_device else op.part(onto, rows, cols))


@PtoSpelling(attributes=_PHASE)
@obeying(*_RULES, _FRACTAL_ROWS)
@instruction(pipe=Pipe.M, dtypes=INPUTS)
def tmatmul(op: CallContext, c: Tile, a: Tile, b: Tile, **_: Unpack[Phased]) -> None:
    """`c = a @ b`, summed in f32 or i32.

    On a device, a tile whose valid size is a fractal or more below its shape usually has to be compact.
    """
    _multiply(op, c, a, b)


@PtoSpelling("c_in a b -> c_out | c a b -> c", _PHASE, name="tmatmul.acc")
@CppSpelling(one_type=("c_out c_in",))
@obeying(*_RULES, _FRACTAL_ROWS, _ADDS_IN_PLACE)
@overloaded(pipe=Pipe.M, dtypes=INPUTS)
def tmatmul_acc(op: CallContext, c_out: Tile, c_in: Tile, a: Tile, b: Tile, **_: Unpack[Phased]) -> None:
    """`c_out = c_in + a @ b`. `c_in` may be left out; on a device it must be `c_out`."""
    _multiply(op, c_out, a, b, onto=c_in)


@tmatmul_acc.form()
def _in_place(op: CallContext, c: Tile, a: Tile, b: Tile, **_: Unpack[Phased]) -> None:
    _multiply(op, c, a, b, onto=c)


@PtoSpelling(attributes=_PHASE, name="tmatmul.bias")
@obeying(*_RULES, _FRACTAL_ROWS, _ONE_BIAS_ROW)
@instruction(pipe=Pipe.M, dtypes=INPUTS)
def tmatmul_bias(op: CallContext, c: Tile, a: Tile, b: Tile, bias: Tile, **_: Unpack[Phased]) -> None:
    """`c = a @ b + bias[0]`."""
    _multiply(op, c, a, b, bias=bias)


@PtoSpelling(attributes=_PHASE)
@obeying(*_RULES)
@instruction(pipe=Pipe.M, dtypes=INPUTS)
def tgemv(op: CallContext, c: Tile, a: Tile, b: Tile, **_: Unpack[Phased]) -> None:
    """`tmatmul` for the first row of `a` (on `generic`, for its valid rows). K is the valid rows of `b`."""
    _multiply(op, c, a, b)


@PtoSpelling(attributes=_PHASE, name="tgemv.acc")
@CppSpelling(one_type=("c_out c_in",))
@obeying(*_RULES, _ADDS_IN_PLACE)
@instruction(pipe=Pipe.M, dtypes=INPUTS)
def tgemv_acc(op: CallContext, c_out: Tile, c_in: Tile, a: Tile, b: Tile, **_: Unpack[Phased]) -> None:
    """`tmatmul_acc` for the first row of `a`."""
    _multiply(op, c_out, a, b, onto=c_in)


@PtoSpelling(attributes=_PHASE, name="tgemv.bias")
@obeying(*_RULES, _ONE_BIAS_ROW)
@instruction(pipe=Pipe.M, dtypes=INPUTS)
def tgemv_bias(op: CallContext, c: Tile, a: Tile, b: Tile, bias: Tile, **_: Unpack[Phased]) -> None:
    """`tmatmul_bias` for the first row of `a`."""
    _multiply(op, c, a, b, bias=bias)


def _scaled(op: CallContext, region: Access, scale: Tile, loc: TileType) -> Formula:
    """An operand times its scales. `region` is the left one, or the transpose of the right one."""
    left = loc == TileType.ScaleLeft
    op.placed(scale, loc, "ZZ" if left else "NN", among=frozenset({f8e8m0}))
    lines, depth = region.shape
    groups = ceil_to(depth, MX_GROUP) // MX_GROUP
    scales = op.part(scale, lines, groups) if left else op.part(scale, groups, lines).T
    if op.on_device and scale.spec.rows > 1:
        scales = packed(op, scale, lines, groups) if left else packed(op, scale, groups, lines).T
    spread = replace(scales, cols=Axis(depth, (0, *scales.cols.strides), (MX_GROUP, *scales.cols.sizes)))
    return op.read(region if left else region.T) * op.read(spread if left else spread.T)


def _multiply_mx(op: CallContext, c: Tile, operands: tuple[Tile, ...], onto: Tile | None, bias: Tile | None) -> None:
    a, a_scale, b, b_scale = operands
    op.dtype(a)
    op.dtype(b)
    op.dtype(c, among=frozenset({f32}))
    out, left, right = _regions(op, c, a, b)
    factors = _scaled(op, left, a_scale, TileType.ScaleLeft), _scaled(op, right.T, b_scale, TileType.ScaleRight)
    most = (a.spec.rows, a.spec.cols, b.spec.cols)
    op.steps.append(Matmul(out, *factors, left.cols.count, most, starting_value(op, c, out, onto, bias)))


def microscaled(member: Callable[[], None]) -> OverloadedInstruction:
    """Declares an MX product from its name and docstring. It has a form with a bias, and one that accumulates."""

    def plain(
        op: CallContext,
        c: Tile,
        a: Tile,
        a_scale: Tile,
        b: Tile,
        b_scale: Tile,
        bias: Tile | None = None,
        **_: Unpack[Phased],
    ) -> None:
        _multiply_mx(op, c, (a, a_scale, b, b_scale), None, bias)

    def accumulating(
        op: CallContext, c_out: Tile, c_in: Tile, a: Tile, a_scale: Tile, b: Tile, b_scale: Tile, **_: Unpack[Phased]
    ) -> None:
        _multiply_mx(op, c_out, (a, a_scale, b, b_scale), c_in, None)

    def is_plain(a: Tile, bias: Tile | None, **_: object) -> bool:
        return bias is None or a.spec.dtype.bits < 32

    declared = overloaded(pipe=Pipe.M, dtypes=_MX_INPUTS, when=is_plain)(named_after(member)(plain))
    declared.form()(accumulating)
    return declared


@PtoSpelling("a a_scale b b_scale -> c", _PHASE, name="tmatmul.mx")
@PtoSpelling("c_in a a_scale b b_scale -> c_out", _PHASE, name="tmatmul.mx.acc")
@PtoSpelling("a a_scale b b_scale bias -> c", name="tmatmul.mx.bias")
@CppSpelling(one_type=("c_out c_in",))
@obeying(*_RULES, _FRACTAL_ROWS, _ONE_BIAS_ROW, *_MX_RULES)
@microscaled
def tmatmul_mx() -> None:
    """`c = a @ b` in f32, where each group of 32 elements along K shares the e8m0 scale `2 ** (code - 127)`.

    `a_scale` is M by K/32, and `b_scale` K/32 by N. A5 ignores their addresses: see `tget_scale_addr`.
    """


@PtoSpelling("a a_scale b b_scale -> c", _PHASE, name="tgemv.mx")
@PtoSpelling("c_in a a_scale b b_scale -> c_out", _PHASE, name="tgemv.mx.acc")
@PtoSpelling("a a_scale b b_scale bias -> c", name="tgemv.mx.bias")
@CppSpelling(one_type=("c_out c_in",))
@obeying(*_RULES, _ONE_BIAS_ROW, *_MX_RULES)
@microscaled
def tgemv_mx() -> None:
    """`tmatmul_mx` for the first row of `a`. On A5, K is the valid columns of `a`."""


@PtoSpelling()
@instruction(pipe=Pipe.S, dtypes=on(NONE, EVERY), moves=("dst",), role="tile state")
def tget_scale_addr(op: CallContext, dst: Tile, src: Tile) -> None:
    """Puts the scale tile `dst` where the cube looks for the scales of the operand `src`: at 1/16 of its address."""
    op.placed(dst, TileType.ScaleRight if src.loc == TileType.Right else TileType.ScaleLeft)
    op.move(dst, op.addr(src) >> _SCALE_SHIFT)
