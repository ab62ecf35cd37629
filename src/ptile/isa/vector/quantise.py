"""Quantisation of vector tiles: to bytes with a scale for each row, and to MX formats with one for each 32 elements."""

from collections.abc import Iterator
from dataclasses import replace

from ptile.ir import formulas
from ptile.ir.access import Access, Axis
from ptile.ir.expr import Value, all_of, any_of, ceil_to, maximum, select
from ptile.ir.formulas import Formula, load, where
from ptile.ir.steps import Reduce
from ptile.ir.tile import Tile
from ptile.isa.declare.context import CallContext
from ptile.isa.declare.families import per_row, spread_bytes
from ptile.isa.declare.footprints import (
    destroy,
    overrun_last_row,
    rounded_rows,
    row_bytes,
    scratch_rows,
    spill_to_repeat,
)
from ptile.isa.declare.handshakes import PARTLY, handshakes
from ptile.isa.declare.indexing import one_for_each_row
from ptile.isa.declare.rules import A2A3, A5, DEVICES, Rule
from ptile.isa.declare.scratch import OPTIONAL, ScratchOperand
from ptile.isa.declare.spelling import GROUP_AXIS, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import instruction, obeying, on, overloaded, overrunning, scratching
from ptile.isa.numerics.formats import convert, widen
from ptile.isa.transfer.move import tmov
from ptile.machine.dtypes import BYTES, FLOATS, INTS, NONE, DType, f4e2m1x2, f8e4m3, f8e8m0, f32, hif8, i8, i16, i32, u8
from ptile.machine.enums import MxQuantAlg, Pipe, QuantScaleAlg, QuantType, TileType, VecStoreMode
from ptile.machine.layouts import MX_GROUP
from ptile.machine.option_names import MxQuantAlgName, QuantScaleAlgName, QuantTypeName, VecStoreModeName
from ptile.machine.targets import Target

_MX = on(NONE, FLOATS, NONE)
_EXPONENTS = BYTES | {f8e8m0}
# The element's format, its largest value, and the exponent of that value
_FORMATS: dict[str, tuple[DType, float, int]] = {"MXFP8": (f8e4m3, 448.0, 8), "MXFP4_E2M1": (f4e2m1x2, 6.0, 2)}
_TYPE = Attribute("quant_type", "quant_type", "#pto<quant_type {}>", snake=False, always=True)
_MX_OPTIONS = (
    _TYPE,
    Attribute("quantScaleAlg", "scale_alg", "#pto<quant_scale_alg {}>"),
    Attribute("storeMode", "store_mode", "#pto<vec_store_mode {}>"),
    GROUP_AXIS,
    Attribute("interleave", "interleave"),
)


def _row_parameter(op: CallContext, tile: Tile, model: Tile) -> Formula:
    op.placed(tile, TileType.Vec)
    op.dtype(tile, among=frozenset({f32}) if op.on_device else FLOATS)
    return op.read(per_row(op, tile, model))


def _listed_parameter(op: CallContext, tile: Tile, model: Tile) -> Formula:
    """A device reads the values for the rows one after another, whatever the shape of their tile."""
    if not op.on_device:
        return _row_parameter(op, tile, model)
    op.placed(tile, TileType.Vec)
    op.dtype(tile, among=frozenset({f32}))
    rows, cols = op.valid(model)
    if tile.spec.layout == "ND":
        message, fix = "{} would read the values of {} along its first row", "make it one column wide"
        op.require(any_of(op.valid(tile)[0] <= 1, rows <= 1), "operand", message, op.target, tile, fix=fix)
    return load(one_for_each_row(op, tile, rows).repeat_col(cols))


def _is_to_bytes(quant_type: str, offset: Tile | None, **_: object) -> bool:
    return quant_type == QuantType.INT8_ASYM or (quant_type == QuantType.INT8_SYM and offset is None)


def _one_type(header: str) -> Rule:
    return Rule(
        DEVICES,
        header,
        "`scale` and `offset` have one shape and layout, because they have one C++ type.",
        "declare them alike",
        lambda op, scale, offset: (
            offset is None or (scale.shape, scale.spec.layout) == (offset.shape, offset.spec.layout)
        ),
    )


def _zips_whole_pairs(op: CallContext, src: Tile, exp: Tile, interleave: bool) -> Value:
    if not interleave:
        return True
    (rows, cols), spec, pair = op.valid(src), src.spec, 2 * MX_GROUP
    shaped = spec.rows % pair == 0 and exp.shape == (spec.rows // pair, ceil_to(2 * spec.cols, 32))
    return all_of(shaped, op.valid(exp)[0] * pair == rows, op.valid(exp)[1] == 2 * cols)


_ZIPPED = Rule(
    A5,
    "npu/a5/TQuant.hpp",
    "With `interleave`, the rows of `src` are a multiple of 64, and `exp` has one row for each 64 and twice the "
    "columns. That holds for the valid sizes, and for the shapes, where the columns are rounded up to 32.",
    "declare the tiles so",
    _zips_whole_pairs,
)


def _scratch(target: Target, **_: object) -> ScratchOperand:
    return ScratchOperand("src", like="src", any_dtype=True) if target.name == "a2a3" else OPTIONAL


def _has_whole_groups(src: Tile, exp: Tile) -> bool:
    return exp.spec.rows > 1 or src.spec.cols % MX_GROUP == 0


_WHOLE_GROUPS = tuple(
    Rule(
        A5,
        "npu/a5/TQuant.hpp",
        f"With {form} and an `exp` of one row, all of `src` is one run of groups, so its width is a multiple of 32.",
        "widen `src` and `dst`, and keep their valid sizes",
        holds,
    )
    for form, holds in (
        ("`quant_type`", lambda op, src, exp, quant_type: _has_whole_groups(src, exp)),
        ("`grp_axis=1`", lambda op, src, exp, grp_axis: not grp_axis or _has_whole_groups(src, exp)),
    )
)


@PtoSpelling("src scale offset? -> dst tmp?", (_TYPE,), generic="%ins %ins %ins* %tmp* %outs")
@PtoSpelling("src -> dst exp max scaling exp_zz?", _MX_OPTIONS, generic="%ins %outs*", name="tquant.mx")
@CppSpelling(
    "grp_axis! mx_alg! interleave? quant_type! store_mode? dst src exp max scaling scale_alg",
    one_type=("scale offset",),
)
@obeying(_one_type("npu/{}/TQuant.hpp"), _ZIPPED, *_WHOLE_GROUPS)
@scratching(_scratch)
@overloaded(pipe=Pipe.V, dtypes=on(frozenset({f32}), generic=FLOATS), when=_is_to_bytes)
def tquant(
    op: CallContext,
    dst: Tile,
    src: Tile,
    scale: Tile,
    offset: Tile | None = None,
    *,
    quant_type: QuantType | QuantTypeName = "INT8_SYM",
) -> None:
    """Quantises to bytes, or on A5 to an MX format.

    `INT8_SYM` gives the i8 `src * scale[i]`, and `INT8_ASYM` the u8 `src * scale[i] + offset[i]`, rounded to even and
    saturated. Note that it multiplies. On a device, `scale` and `offset` are one column wide, or else one row. A2A3
    destroys `src`, and needs a `tmp` of its size, and of 256 bytes for every 8 rows.

    `MXFP8` (e4m3) and `MXFP4_E2M1` work on groups of 32 elements of a row, or with `grp_axis=0` of a column. Each group
    is divided by a power of two, whose e8m0 code goes to `exp`.

    - `OCP` takes that power from the exponent of the group's largest magnitude, and so may clip. `NV` rounds it up.
    - `max` and `scaling` hold their values one after another, and so does an `exp` of one row.
    - With `grp_axis=0`, `interleave` zips each pair of rows of codes.
    - A5 zeroes the columns of a 16-bit `src` beyond the valid ones. An `exp` of one row has places for their groups
      too.
    - `exp_zz` gets the codes in fractals of 16x2. A5's C++ lacks that form, so use `tmov` in a kernel that will be
      emitted.
    """
    _to_bytes(op, dst, src, scale, None, offset, quant_type=quant_type)


@tquant.form(when=_is_to_bytes)
def _to_bytes(
    op: CallContext,
    dst: Tile,
    src: Tile,
    scale: Tile,
    tmp: Tile | None,
    offset: Tile | None = None,
    *,
    quant_type: QuantType | QuantTypeName = "INT8_SYM",
) -> None:
    op.vector(src)
    op.placed(dst, TileType.Vec, "ND")
    op.dtype(dst, among=frozenset({i8 if quant_type == QuantType.INT8_SYM else u8}))
    if quant_type == QuantType.INT8_ASYM and offset is None:
        op.refuse("INT8_ASYM needs an offset for each row", fix='pass `offset`, or use "INT8_SYM"')
    value, (rows, cols) = op.read(op.region(src)) * _listed_parameter(op, scale, src), op.valid(src)
    if offset is not None:
        value = value + _listed_parameter(op, offset, src)
    if op.on_a2a3:
        op.scratch(tmp, spread_bytes(rows), src)
        scratch_rows(op, tmp, rows, cols * 4, pitch=row_bytes(src))
    op.write(op.like(dst, src), value.rint())
    if op.on_a2a3:
        destroy(op, src, dst)


@CppSpelling(one_type=("scale offset",))
@obeying(_one_type("common/pto_instr.hpp"), handshakes(A2A3, "npu/a2a3/TDequant.hpp", **PARTLY))
@overrunning(rounded_rows)
@instruction(pipe=Pipe.V, dtypes=on(frozenset({i8, i16}), generic=INTS))
def tdequant(op: CallContext, dst: Tile, src: Tile, scale: Tile, offset: Tile) -> None:
    """The f32 `(src - offset[i]) * scale[i]`."""
    op.vector(src)
    op.placed(dst, TileType.Vec, "ND")
    op.dtype(dst, among=frozenset({f32}) if op.on_device else FLOATS)
    centred = convert(load(op.like(src, dst)), f32) - _row_parameter(op, offset, dst)
    op.write(op.region(dst), centred * _row_parameter(op, scale, dst))
    if op.on_a5 and dst.spec.cols > 64:  # it makes the mask for the first repeat of a row, and uses it for all
        cols = op.valid(dst)[1]
        spill_to_repeat(op, dst, select(cols > 64, cols, 0))
        overrun_last_row(op, dst, ceil_to(cols, 64))


def _packed(op: CallContext, tile: Tile, rows: Value, cols: Value, pitch: Value | None = None) -> Access:
    """A matrix whose rows follow one another in the tile's storage, or start every `pitch` elements."""
    line, pitch = op.storage(tile), cols if pitch is None else pitch
    message = "{} holds {} elements, and {}x{} groups need one each, in rows of {}"
    fits = (rows - 1) * pitch + cols <= line.cols.count
    op.require(fits, "out-of-bounds", message, tile, line.cols.count, rows, cols, pitch, fix="use a larger tile")
    return replace(line, rows=Axis(rows, (pitch,)), cols=Axis(cols, (1,)))


def _exponents(op: CallContext, tile: Tile, rows: Value, cols: Value, pitch: Value | None = None) -> Access:
    op.placed(tile, TileType.Vec)
    op.dtype(tile, among=_EXPONENTS | {hif8})
    flat = 1 in tile.shape or tile.spec.boxed
    return (_packed(op, tile, rows, cols, pitch) if flat else op.part(tile, rows, cols)).viewed_as(u8)


def _in_boxes(op: CallContext, tile: Tile, rows: Value, cols: Value) -> Access:
    """Scales as the cube reads them: ZZ, in boxes of 16 rows by 2 groups."""
    op.placed(tile, TileType.Vec)
    op.dtype(tile, among=_EXPONENTS | {hif8})
    if (tile.spec.layout, tile.spec.fractal) == ("ZZ", 32):
        return op.part(tile, rows, cols).viewed_as(u8)
    room = _packed(op, tile, ceil_to(rows, 16), ceil_to(cols, 2)).viewed_as(u8)
    return replace(room, rows=Axis(rows, (2, 16 * ceil_to(cols, 2)), (16,)), cols=Axis(cols, (1, 32), (2,)))


def _groups(region: Access, axis: int, first: Value, count: Value, length: Value, pitch: int) -> Access:
    """`count` groups from each line of a matrix, as one group for each row, or for axis 0 as one for each column.

    They start every `pitch` elements. With a pitch of 1, an element stands for a whole group and is repeated.
    """
    lines, along = (region.rows, region.cols) if axis else (region.cols, region.rows)
    levels = [(lines.count, lines.strides[0]), (count, along.strides[0] * pitch)][:: 1 if axis else -1]
    groups = Axis(lines.count * count, (levels[1][1], levels[0][1]), (maximum(levels[1][0], 1),))
    members = Axis(length, (along.strides[0] * (pitch > 1),))
    base = region.base + first * pitch * along.strides[0] * region.dtype.bits // 8
    result = replace(region, base=base, rows=groups, cols=members)
    return result if axis else result.T


def _shared_exponent(peak: Formula, quant_type: str, scale_alg: str) -> Formula:
    _, largest, its_exponent = _FORMATS[quant_type]
    if scale_alg == QuantScaleAlg.OCP:
        exponent = formulas.maximum((peak.bitcast(i32) >> 23) - its_exponent, 0)
    else:  # the smallest power of two that is at least the ratio; 2 ** -127 is a subnormal f32
        ratio = formulas.minimum((peak * (1 / largest)).bitcast(i32) & i32.highest, 254 << 23)
        exponent = where(ratio <= 1 << 22, 0, ratio + (1 << 23) - 1 >> 23)
    return where(peak.ne(peak), 255, exponent).convert(u8)


def _reciprocal(exponent: Formula) -> Formula:
    return widen((254 - exponent).bitcast(f8e8m0))


def _to_mx(
    op: CallContext, tiles: tuple[Tile, ...], quant_type: str, scale_alg: str, axis: int = 1, interleave: bool = False
) -> Access:
    """Returns the exponents."""
    dst, src, exp, peak, scaling = tiles
    dtype, largest, _ = _FORMATS[quant_type]
    if op.vector(src) is f32 and op.on_device and dtype is f4e2m1x2:
        op.refuse("{} cannot quantise the f32 {} to fp4", op.target, src, fix="convert it to bf16 with tcvt")
    op.placed(dst, TileType.Vec, "ND")
    op.dtype(dst, among=frozenset({dtype}) | (BYTES if dtype is f8e4m3 else NONE))
    for tile in (dst, src):
        if tile.spec.boxed:
            op.refuse("{} has fractals", tile, fix="use a row-major tile")
    for tile in (peak, scaling):
        op.placed(tile, TileType.Vec)
        op.dtype(tile, among=FLOATS)
    if op.on_device and axis and dst.spec.cols != src.spec.cols:
        message = "{} ignores the width {} of {}, and would step by that of {}"
        shown = op.target, dst.spec.cols, dst, src
        op.require(op.valid(src)[0] <= 1, "operand", message, *shown, fix="give them one width")
    op.apart(peak, src)
    op.apart(exp, src, dst)
    size = op.valid(src)[axis]
    whole, count = size // MX_GROUP, ceil_to(size, MX_GROUP) // MX_GROUP
    shape = (op.valid(src)[0], count) if axis else (count, op.valid(src)[1])
    pitch = shape[1]
    if op.on_device and (not axis or exp.spec.rows == 1):  # it then has a place for every group of the whole width
        pitch = -(-src.spec.cols // MX_GROUP) if axis else src.spec.cols
    peaks, out = _packed(op, peak, *shape, pitch), op.part(dst, *op.valid(src)).viewed_as(dtype)

    def parts(region: Access, pitch: int) -> Iterator[Access]:
        """The whole groups, and then the short last ones."""
        yield _groups(region, axis, 0, whole, MX_GROUP, pitch)
        yield _groups(region, axis, whole, count - whole, size % MX_GROUP, pitch)

    for values, totals in zip(parts(op.region(src), MX_GROUP), parts(peaks, 1)):
        if values.is_empty is not True:  # as integers, magnitudes keep their order, and NaN is above them all
            magnitude, total = op.read(values).bitcast(i32) & i32.highest, Formula("total", i32).bitcast(f32)
            one = totals.sized(totals.rows.count, 1) if axis else totals.sized(1, totals.cols.count)
            op.steps.append(Reduce(one, "max", axis, values.shape[axis], magnitude, convert(total, one.dtype)))
    for values, totals, results in zip(parts(op.region(src), MX_GROUP), parts(peaks, 1), parts(out, MX_GROUP)):
        scaled = op.read(values) * _reciprocal(_shared_exponent(op.read(totals), quant_type, scale_alg))
        op.write(results, formulas.minimum(formulas.maximum(scaled, -largest), largest))
    if op.on_device and src.spec.dtype is not f32:
        rows, cols = op.valid(src)
        op.fill(op.region(src).window(0, cols, rows, src.spec.cols - cols), 0)
    codes = _zipped(op, exp, *shape) if interleave else _exponents(op, exp, *shape, pitch)
    op.write(codes, _shared_exponent(op.read(peaks), quant_type, scale_alg))
    op.write(_packed(op, scaling, *shape, pitch), _reciprocal(load(codes)))
    return codes


def _zipped(op: CallContext, exp: Tile, rows: Value, cols: Value) -> Access:
    """Each two rows share one of twice the width. A last row without a partner has zeros beside it."""
    pairs = _exponents(op, exp, (rows + 1) // 2, 2 * cols)
    op.fill(pairs.window(rows // 2, 0, rows % 2, 2 * cols), 0)
    step = pairs.cols.strides[0]
    return replace(pairs, rows=Axis(rows, (step, pairs.rows.strides[0]), (2,)), cols=Axis(cols, (2 * step,)))


@tquant.form(dtypes=_MX, when=lambda quant_type, **_: quant_type in _FORMATS)
def _mx_by_type(
    op: CallContext,
    dst: Tile,
    src: Tile,
    exp: Tile,
    max: Tile,
    scaling: Tile,
    exp_zz: Tile | None = None,
    *,
    quant_type: QuantType | QuantTypeName = "MXFP8",
    scale_alg: QuantScaleAlg | QuantScaleAlgName = "OCP",
    store_mode: VecStoreMode | VecStoreModeName = "ND",
) -> None:
    if store_mode == VecStoreMode.NZ and exp_zz is None:
        op.refuse("the store mode NZ needs a tile for the exponents in boxes", fix="pass `exp_zz`")
    codes = _to_mx(op, (dst, src, exp, max, scaling), quant_type, scale_alg)
    if exp_zz is not None:
        op.copy(_in_boxes(op, exp_zz, *codes.shape), codes)


@tquant.form(dtypes=_MX)
def _mx_by_axis(
    op: CallContext,
    dst: Tile,
    src: Tile,
    exp: Tile,
    max: Tile,
    scaling: Tile,
    *,
    mx_alg: MxQuantAlg | MxQuantAlgName,
    grp_axis: int = 1,
    interleave: bool = False,
) -> None:
    _check_axis(op, grp_axis)
    if interleave and grp_axis:
        op.refuse("only groups that run down the rows can be interleaved", fix="use grp_axis=0")
    quant_type = QuantType.MXFP8 if "Fp8" in mx_alg else QuantType.MXFP4_E2M1
    scale_alg = QuantScaleAlg.OCP if mx_alg.startswith("Ocp") else QuantScaleAlg.NV
    _to_mx(op, (dst, src, exp, max, scaling), quant_type, scale_alg, grp_axis, interleave)


def _check_axis(op: CallContext, axis: int) -> None:
    if axis not in (0, 1):
        op.refuse("there is no group axis {}", axis, fix="use 1 for groups along a row, or 0 for down a column")


@tmov.form(pipe=Pipe.V, dtypes=on(NONE, _EXPONENTS | {hif8}, NONE), when=lambda src, **_: src.loc != TileType.Acc)
def _scales_to_boxes(op: CallContext, dst: Tile, src: Tile, tmp: Tile, *, grp_axis: int = 1) -> None:
    _check_axis(op, grp_axis)
    by_source = not grp_axis and (op.on_device or dst.spec.rows == 1)  # one row of bytes does not give the size
    rows, cols = op.valid(src)[::-1] if by_source else op.valid(dst)
    codes = _exponents(op, src, rows, cols) if grp_axis else _exponents(op, src, cols, rows).T
    if op.on_device and grp_axis:
        op.scratch(tmp, 2 * (32 + ceil_to(rows, 16) // 16 * (cols // 2)), dst, src)
    op.copy(_in_boxes(op, dst, rows, cols), codes)
