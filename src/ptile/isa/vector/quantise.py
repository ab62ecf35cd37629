"""Quantisation of vector tiles: to bytes with a scale for each row, and to MX formats with one for each 32 elements."""

from ptile.ir.expr import all_of, any_of, ceil_to, select
from ptile.ir.formulas import Formula, load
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
from ptile.isa.declare.rules import A2A3, DEVICES, Rule
from ptile.isa.declare.scratch import OPTIONAL, ScratchOperand
from ptile.isa.declare.spelling import GROUP_AXIS, Attribute, CppSpelling, PtoSpelling
from ptile.isa.declare.table import also_without, instruction, obeying, on, overloaded, overrunning, scratching
from ptile.isa.numerics.formats import convert
from ptile.isa.transfer.move import tmov
from ptile.isa.vector import mx
from ptile.isa.vector.mx_rules import QUANTISING, REPACKING, MxCall, algorithm
from ptile.machine.dtypes import FLOATS, INTS, NONE, f32, i8, i16, u8
from ptile.machine.enums import Pipe, QuantType, TileType, VecStoreMode
from ptile.machine.option_names import MxQuantAlgName, QuantScaleAlgName, QuantTypeName, VecStoreModeName
from ptile.machine.targets import Target

_MX = on(NONE, FLOATS, NONE)
_TYPE = Attribute("quant_type", "quant_type", "#pto<quant_type {}>", snake=False, always=True)
_MX_OPTIONS = (
    _TYPE,
    Attribute("quantScaleAlg", "scale_alg", "#pto<quant_scale_alg {}>"),
    Attribute("storeMode", "store_mode", "#pto<vec_store_mode {}>"),
    GROUP_AXIS,
    Attribute("interleave", "interleave"),
)


def _row_parameter(op: CallContext, tile: Tile, model: Tile) -> Formula:
    op.placed(tile, TileType.Vec, among=frozenset({f32}) if op.on_device else FLOATS)
    return op.read(per_row(op, tile, model))


def _listed_parameter(op: CallContext, tile: Tile, model: Tile) -> Formula:
    """A device reads the values for the rows one after another, whatever the shape of their tile."""
    if not op.on_device:
        return _row_parameter(op, tile, model)
    op.placed(tile, TileType.Vec, among=frozenset({f32}))
    rows, cols = op.valid(model)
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


_ALONG_A_LINE = Rule(
    DEVICES,
    "npu/{}/TQuant.hpp",
    "The values in `scale` and `offset` are read one after another, so a row-major tile has them in one valid row.",
    "make it one column wide",
    lambda op, src, scale, offset: all_of(
        *(any_of(op.valid(t)[0] <= 1, op.valid(src)[0] <= 1) for t in (scale, offset) if t and t.spec.layout == "ND")
    ),
)


def _scratch(target: Target, **_: object) -> ScratchOperand:
    return ScratchOperand("src", like="src", any_dtype=True) if target.name == "a2a3" else OPTIONAL


@PtoSpelling("src scale offset? -> dst tmp?", (_TYPE,), generic="%ins %ins %ins* %tmp* %outs")
@PtoSpelling("src -> dst exp max scaling exp_zz?", _MX_OPTIONS, generic="%ins %outs*", name="tquant.mx")
@CppSpelling(
    "grp_axis! mx_alg! interleave? quant_type! store_mode? dst src exp max scaling scale_alg",
    one_type=("scale offset",),
    has_gaps=True,
)
@obeying(_one_type("npu/{}/TQuant.hpp"), _ALONG_A_LINE, *QUANTISING)
@overrunning(mx.result_reach, ("dst",))
@overrunning(mx.source_reach, ("src",))
@overrunning(mx.scaling_reach, ("scaling",))
@scratching(_scratch)
@also_without("tmp")
@overloaded(pipe=Pipe.V, dtypes=on(frozenset({f32}), generic=FLOATS), when=_is_to_bytes)
def tquant(
    op: CallContext,
    dst: Tile,
    src: Tile,
    scale: Tile,
    tmp: Tile | None,
    offset: Tile | None = None,
    *,
    quant_type: QuantTypeName = "INT8_SYM",
) -> None:
    """Quantises to bytes, or on A5 to an MX format.

    `INT8_SYM` gives the i8 `src * scale[i]`, and `INT8_ASYM` the u8 `src * scale[i] + offset[i]`, rounded to even and
    saturated. Note that it multiplies. A2A3
    destroys `src`, and needs a `tmp` of its size, and of 256 bytes for every 8 rows.

    `MXFP8` (e4m3) and `MXFP4_E2M1` work on groups of 32 elements of a row, or with `grp_axis=0` of a column. Each group
    is divided by a power of two, whose e8m0 code goes to `exp`.

    - `OCP` takes that power from the exponent of the group's largest magnitude, and so may clip. `NV` rounds it up.
    - `max` and `scaling` hold their values one after another, and so does an `exp` of one row. On A5 so does a `dst` of
      one row.
    - With `grp_axis=0`, `interleave` zips each pair of rows of codes.
    - A5 zeroes the columns of a 16-bit `src` beyond the valid ones. With an `exp` of one row, it then quantises the
      whole width, and with `grp_axis=0` whole groups of rows. So pad a short last group of rows, or of f32, with zeros.
    - On A5, `max` and `scaling` hold the dtype of `src` whatever their own is, except that f16 becomes bf16 in
      `scaling`, and with `OCP` in `max`. They are also work areas. Along rows, a 16-bit `src` with an `exp` of several
      rows spoils the start of `max`. An f32 `src` of over 1,024 elements with an `exp` of one row may spoil twice what
      `scaling` needs, past its end if need be. The planner leaves room.
    - `exp_zz` gets the codes in fractals of 16x2. A5's C++ lacks that form, so use `tmov` in a kernel that will be
      emitted.
    """
    op.vector(src)
    op.placed(dst, TileType.Vec, "ND", among=frozenset({i8 if quant_type == QuantType.INT8_SYM else u8}))
    if quant_type == QuantType.INT8_ASYM and offset is None:
        op.refuse("INT8_ASYM needs an offset for each row", fix='pass `offset`, or use "INT8_SYM"')
    value, (rows, cols) = op.read(op.region(src)) * _listed_parameter(op, scale, src), op.valid(src)
    if offset is not None:
        value = value + _listed_parameter(op, offset, src)
    if op.on_a2a3:
        op.scratch(tmp, spread_bytes(rows), src)
        scratch_rows(op, tmp, rows, cols * 4, pitch=row_bytes(src))
    op.write(op.part(dst, rows, cols) if op.on_a5 else op.like(dst, src), value.rint())
    if op.on_a2a3:
        destroy(op, src, dst)


@CppSpelling(one_type=("scale offset",))
@obeying(_one_type("common/pto_instr.hpp"), handshakes(A2A3, "npu/a2a3/TDequant.hpp", **PARTLY))
@overrunning(rounded_rows)
@instruction(pipe=Pipe.V, dtypes=on(frozenset({i8, i16}), generic=INTS))
def tdequant(op: CallContext, dst: Tile, src: Tile, scale: Tile, offset: Tile) -> None:
    """The f32 `(src - offset[i]) * scale[i]`."""
    op.vector(src)
    op.placed(dst, TileType.Vec, "ND", among=frozenset({f32}) if op.on_device else FLOATS)
    centred = convert(load(op.like(src, dst)), f32) - _row_parameter(op, offset, dst)
    op.write(op.region(dst), centred * _row_parameter(op, scale, dst))
    if op.on_a5 and dst.spec.cols > 64:  # it makes the mask for the first repeat of a row, and uses it for all
        cols = op.valid(dst)[1]
        spill_to_repeat(op, dst, select(cols > 64, cols, 0))
        overrun_last_row(op, dst, ceil_to(cols, 64))


@tquant.form(dtypes=_MX, when=lambda quant_type, **_: quant_type.startswith("MX"))
def _mx_by_type(
    op: CallContext,
    dst: Tile,
    src: Tile,
    exp: Tile,
    max: Tile,
    scaling: Tile,
    exp_zz: Tile | None = None,
    *,
    quant_type: QuantTypeName = "MXFP8",
    scale_alg: QuantScaleAlgName = "OCP",
    store_mode: VecStoreModeName = "ND",
) -> None:
    if store_mode == VecStoreMode.NZ and exp_zz is None:
        op.refuse("the store mode NZ needs a tile for the exponents in boxes", fix="pass `exp_zz`")
    codes = mx.to_mx(op, MxCall(dst, src, exp, max, scaling, *algorithm(quant_type + scale_alg)))
    if exp_zz is not None:
        op.copy(mx.in_boxes(op, exp_zz, *codes.shape), codes)


@tquant.form(dtypes=_MX)
def _mx_by_axis(
    op: CallContext,
    dst: Tile,
    src: Tile,
    exp: Tile,
    max: Tile,
    scaling: Tile,
    *,
    mx_alg: MxQuantAlgName,
    grp_axis: int = 1,
    interleave: bool = False,
) -> None:
    _check_axis(op, grp_axis)
    if interleave and grp_axis:
        op.refuse("only groups that run down the rows can be interleaved", fix="use grp_axis=0")
    mx.to_mx(op, MxCall(dst, src, exp, max, scaling, *algorithm(mx_alg), grp_axis, interleave))


def _check_axis(op: CallContext, axis: int) -> None:
    if axis not in (0, 1):
        op.refuse("there is no group axis {}", axis, fix="use 1 for groups along a row, or 0 for down a column")


@tmov.form(pipe=Pipe.V, dtypes=on(NONE, mx.EXPONENTS, NONE), when=lambda src, **_: src.loc != TileType.Acc)
def _scales_to_boxes(op: CallContext, dst: Tile, src: Tile, tmp: Tile, *, grp_axis: int = 1) -> None:
    _check_axis(op, grp_axis)
    mx.repack_scales(op, dst, src, tmp, grp_axis)


overrunning(mx.scales_reach, ("src",))(obeying(*REPACKING)(tmov))
